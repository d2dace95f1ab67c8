//! What the engine and a cluster's bus need from each other. `routing` has what follows from the topology.

use std::time::Duration;

use std::sync::Arc;

use ochre_resp::Value;

use crate::engine::{Conditions, Engine};
use crate::error::CommandError;
use crate::key::Slot;
use crate::pubsub::Scope;
use crate::replication::Barrier;
use crate::routing::Endpoint;

/// Any of these may be called under the engine's locks, so none waits for one. Nodes are named by their IDs, `words` start
/// with the subcommand of CLUSTER, and an error is a reply's text without its code.
pub trait Cluster: Send + Sync {
    /// Answers a subcommand that only reads.
    fn describe(&self, words: &[&[u8]], is_tls: bool) -> Result<Value, String>;
    /// Whether the routes or the role have yet to follow what has been described.
    fn is_ahead(&self) -> bool;
    /// Has them follow, unless the server is loading.
    fn settle(&self, barrier: &mut Barrier<'_, '_>);
    /// Answers any other subcommand. The routes and the role are up to date when it returns.
    fn change(&self, barrier: &mut Barrier<'_, '_>, words: &[&[u8]]) -> Result<Value, String>;
    /// Gives an epoch above which another node can take slots from this one within `time`.
    fn offer(&self, time: Duration) -> u64;
    /// Whether most of the primaries have spoken within `time`.
    fn hears_majority(&self, time: Duration) -> bool;
    /// Makes a primary the owner of some slots. If that is this node, it takes an epoch above `floor` and all that it knows,
    /// and tells all once that is stored. If not, its keys in them are dropped, and without any slot left it may become that
    /// node's replica.
    fn transfer(&self, barrier: &mut Barrier<'_, '_>, slots: &[Slot], owner: &[u8], floor: u64) -> Result<(), String>;
    /// Blocks until nodes.conf has what commands and transfers have changed, or has failed to take them. It hands the worker off first.
    fn await_stored(&self) -> Result<(), String>;
    fn id(&self) -> String;
    /// With its IP address, whatever clients are told.
    fn address_of(&self, node: &[u8]) -> Option<Endpoint>;
    fn owner_of(&self, slot: Slot) -> Option<String>;
    /// Passes a message on to every other node, or to those of this shard.
    fn publish(&self, is_sharded: bool, channel: &[u8], message: &[u8]);
    /// The parameters have changed.
    fn reconfigure(&self, barrier: &mut Barrier<'_, '_>);
    fn reset_counts(&self);
}

impl Engine {
    /// Call this once, before any client connects, if `cluster-enabled` is set.
    pub fn attach_cluster(&self, cluster: Arc<dyn Cluster>) {
        assert!(self.cluster.set(cluster).is_ok(), "an engine is in one cluster");
    }

    /// Gives this node's subscribers a message that was published on another.
    pub fn deliver(&self, is_sharded: bool, channel: &[u8], message: &[u8]) {
        self.broker.publish(if is_sharded { Scope::ShardChannel } else { Scope::Channel }, channel, message);
    }

    /// The role must not change meanwhile. A load starts only in a barrier.
    pub fn is_loading(&self) -> bool {
        self.hot.conditions().contains(Conditions::LOADING)
    }

    pub(crate) fn cluster(&self) -> Result<&dyn Cluster, CommandError> {
        self.cluster.get().map(|cluster| &**cluster).ok_or(CommandError::NoCluster)
    }
}
