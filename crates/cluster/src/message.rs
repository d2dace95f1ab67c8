//! The messages of the bus. `wire` has their bytes.

mod wire;

use std::sync::Arc;

pub use self::wire::{Frame, Malformed};
use crate::address::Address;
use crate::id::NodeId;
use crate::slots::SlotSet;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub(crate) claim: Claim,
    pub(crate) offset: u64,
    /// In the wire's order of ports. It has an IP address only if the sender announces one.
    pub(crate) address: Address,
    pub(crate) never_fails_over: bool,
    pub(crate) is_down: bool,
    /// The sender has stopped its writes for a manual failover.
    pub(crate) is_paused: bool,
    /// The sender asks for a vote although its primary has not failed.
    pub(crate) is_forced: bool,
    pub(crate) takes_extensions: bool,
    pub(crate) body: Body,
}

/// What a node says of itself in every message. A replica gives its primary's slots and configuration epoch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) id: NodeId,
    pub(crate) is_replica: bool,
    pub(crate) primary: Option<NodeId>,
    pub(crate) current_epoch: u64,
    pub(crate) config_epoch: u64,
    pub(crate) slots: SlotSet,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Body {
    Heartbeat(Beat, Vec<Gossip>, Extensions),
    Fail(NodeId),
    Publish(Publication),
    VoteRequest,
    Vote,
    Update { owner: NodeId, config_epoch: u64, slots: SlotSet },
    StartFailover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Beat {
    Ping,
    Pong,
    /// A ping that has the receiver accept the sender into its cluster.
    Meet,
}

/// What the sender knows of a third node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gossip {
    pub(crate) id: NodeId,
    pub(crate) pinged_at_seconds: u32,
    pub(crate) answered_at_seconds: u32,
    /// In the wire's order of ports.
    pub(crate) address: Address,
    /// From [`flags`].
    pub(crate) flags: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extensions {
    pub(crate) hostname: Option<Arc<str>>,
    pub(crate) human_name: Option<Arc<str>>,
    /// Each with the seconds for which it stays banned.
    pub(crate) forgotten: Vec<(NodeId, u64)>,
    pub(crate) shard: Option<NodeId>,
}

/// A message of PUBLISH or SPUBLISH. Its bytes are shared by all links.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publication {
    pub is_sharded: bool,
    channel_len: usize,
    bytes: Arc<Vec<u8>>,
}

/// The bits that describe a node on the wire.
pub(crate) mod flags {
    pub(crate) const PRIMARY: u16 = 1;
    pub(crate) const REPLICA: u16 = 1 << 1;
    pub(crate) const SUSPECTED: u16 = 1 << 2;
    pub(crate) const FAILED: u16 = 1 << 3;
    pub(crate) const MYSELF: u16 = 1 << 4;
    pub(crate) const NO_ADDRESS: u16 = 1 << 6;
    pub(crate) const NO_FAILOVER: u16 = 1 << 9;
}

/// As CLUSTER INFO calls them, in the order of their numbers on the wire.
pub(crate) const KINDS: [&str; 11] =
    ["ping", "pong", "meet", "fail", "publish", "auth-req", "auth-ack", "update", "mfstart", "module", "publishshard"];

impl Body {
    /// Its index in [`KINDS`].
    pub(crate) fn kind(&self) -> u16 {
        match self {
            Self::Heartbeat(Beat::Ping, ..) => 0,
            Self::Heartbeat(Beat::Pong, ..) => 1,
            Self::Heartbeat(Beat::Meet, ..) => 2,
            Self::Fail(_) => 3,
            Self::Publish(Publication { is_sharded: false, .. }) => 4,
            Self::VoteRequest => 5,
            Self::Vote => 6,
            Self::Update { .. } => 7,
            Self::StartFailover => 8,
            Self::Publish(Publication { is_sharded: true, .. }) => 10,
        }
    }
}

impl Message {
    /// The epoch in which it grants a vote, if it does.
    pub fn vote(&self) -> Option<u64> {
        (self.body == Body::Vote).then_some(self.claim.current_epoch)
    }
}

impl Publication {
    /// Gives `None` for one that is too long for a message.
    pub fn new(is_sharded: bool, channel: &[u8], message: &[u8]) -> Option<Self> {
        (channel.len() + message.len() <= wire::MAX_PUBLICATION_BYTES).then(|| Self {
            is_sharded,
            channel_len: channel.len(),
            bytes: Arc::new([channel, message].concat()),
        })
    }

    pub fn channel(&self) -> &[u8] {
        &self.bytes[..self.channel_len]
    }

    pub fn message(&self) -> &[u8] {
        &self.bytes[self.channel_len..]
    }
}
