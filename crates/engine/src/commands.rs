//! The commands, a family to a module. Each keeps its rows, handlers and tests together.

mod acl;
mod bitmaps;
mod bloom;
mod cache;
mod client;
mod cluster;
mod collections;
mod config;
mod connection;
mod containers;
mod deadlines;
mod debug;
mod geo;
mod hashes;
mod hot_keys;
mod hyperloglog;
mod info;
mod introspection;
mod keys;
mod latency;
mod lists;
mod lolwut;
mod memory;
mod memory_stats;
mod migrate;
mod modules;
mod monitoring;
mod multi_pop;
mod origin;
mod persistence;
mod pubsub;
pub(crate) mod raft;
mod replication;
mod routing;
mod scan;
mod scripting;
pub(crate) mod sentinel;
mod server;
mod sets;
mod sort;
mod sorted_sets;
mod streams;
mod strings;
mod top_keys;
mod transactions;

pub(crate) use self::client::describe_client;
use crate::command::Command;

pub(crate) fn all() -> impl Iterator<Item = Command> {
    std::iter::empty()
        // Data types
        .chain(strings::all())
        .chain(bitmaps::all())
        .chain(hyperloglog::commands())
        .chain(geo::all())
        .chain(bloom::commands())
        .chain(sorted_sets::all())
        .chain(lists::all())
        .chain(sets::all())
        .chain(hashes::all())
        .chain(streams::all())
        // Keys
        .chain(keys::all())
        .chain(cache::commands())
        .chain(origin::commands())
        .chain(sort::commands())
        .chain(migrate::commands())
        // Connections and the server
        .chain(transactions::commands())
        .chain(scripting::all())
        .chain(pubsub::commands())
        .chain(connection::commands())
        .chain(client::all())
        .chain(acl::commands())
        .chain(config::commands())
        .chain(info::commands())
        .chain(introspection::commands())
        .chain(server::commands())
        .chain(persistence::all())
        .chain(replication::all())
        .chain(raft::commands())
        .chain(routing::commands())
        .chain(cluster::all())
        .chain(monitoring::commands())
        .chain(hot_keys::commands())
        .chain(top_keys::commands())
        .chain(latency::commands())
        .chain(memory::commands())
        .chain(memory_stats::commands())
        .chain(debug::commands())
        .chain(modules::commands())
        .chain(lolwut::commands())
}
