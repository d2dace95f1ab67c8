//! One endpoint for many servers: a Redis Cluster, or a pool of independent ones as twemproxy describes it.
//!
//! A [`Service`] is what one listener offers. It publishes an immutable *plan*, which says where each key lives. Each
//! [`Worker`] is one task that owns its clients and its *links* to the servers, so a request crosses no thread and takes
//! no lock. A client's command becomes one or more *calls* on links, and the answers become its reply.
//!
//! The host process opens the sockets: it hands clients to a [`Door`], and connects to servers through a [`Dial`].
#![forbid(unsafe_code)]

mod address;
mod call;
mod class;
mod client;
mod cluster;
mod cursor;
mod links;
mod merge;
mod plan;
mod pool;
mod service;
mod wire;
mod worker;

pub use address::Address;
pub use cluster::{Cluster, Watcher};
pub use plan::Credentials;
pub use pool::{FileError, Pool, read_pools};
pub use service::{Seat, Service};
pub use wire::{Dial, Dialing, Stream};
pub use worker::{Door, Limits, Worker};
