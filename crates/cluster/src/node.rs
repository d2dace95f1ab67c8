//! What is known of each node.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use crate::address::Address;
use crate::id::NodeId;
use crate::slots::SlotSet;
use crate::step::{LinkId, Millis};

/// A node's place in [`Nodes`]. Places are used again, so whoever removes a node clears every mention of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key(u16);

pub(crate) const ME: Key = Key(0);
/// Further nodes are not met. Redis Cluster is meant for about a thousand.
pub(crate) const MAX_NODES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Only its address is known, and its ID is made up.
    Handshake {
        since: Millis,
    },
    Primary,
    /// Its primary may be unknown.
    Replica(Option<Key>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Fine,
    /// PFAIL: it has not answered this node in time.
    Suspected,
    /// FAIL: most primaries have agreed on that.
    Failed {
        since: Millis,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) id: NodeId,
    /// That of a replica's primary counts, if that is known.
    pub(crate) shard: NodeId,
    pub(crate) address: Address,
    pub(crate) hostname: Arc<str>,
    pub(crate) human_name: Arc<str>,
    pub(crate) role: Role,
    pub(crate) health: Health,
    pub(crate) never_fails_over: bool,
    pub(crate) config_epoch: u64,
    pub(crate) slots: SlotSet,
    /// Those of its slots that it has stopped claiming. Anyone may take them, under any epoch.
    pub(crate) disowned: SlotSet,
    pub(crate) offset: u64,

    pub(crate) outbound: Option<LinkId>,
    pub(crate) inbound: Option<LinkId>,
    pub(crate) dial_at: Millis,
    /// When the next ping is to be a MEET. It is set until the node has shown that it knows this one.
    pub(crate) meet_at: Option<Millis>,
    pub(crate) takes_extensions: bool,
    /// Since when a pong is owed.
    pub(crate) pinged_at: Option<Millis>,
    /// Its last pong, to this node or to one that gossiped about it.
    pub(crate) answered_at: Millis,
    pub(crate) heard_at: Millis,
    /// It comes from nodes.conf, and has not answered since.
    pub(crate) is_unconfirmed: bool,
    /// Who says that it is down, and when they last did.
    pub(crate) reports: Vec<(Key, Millis)>,

    /// To which of its replicas this node last gave a vote, and when.
    pub(crate) last_vote: Option<(NodeId, Millis)>,
    /// Whether it is meant to have a replica, and so may be sent one.
    pub(crate) wants_replica: bool,
    pub(crate) orphaned_at: Option<Millis>,
}

#[derive(Clone, Debug)]
pub(crate) struct Nodes {
    places: Vec<Option<Node>>,
    keys: HashMap<NodeId, Key>,
}

impl Node {
    /// Until it names its shard, it is taken to be alone in one.
    pub(crate) fn new(id: NodeId, address: Address, role: Role) -> Self {
        Self {
            id,
            shard: id,
            address,
            hostname: Arc::default(),
            human_name: Arc::default(),
            role,
            health: Health::Fine,
            never_fails_over: false,
            config_epoch: 0,
            slots: SlotSet::default(),
            disowned: SlotSet::default(),
            offset: 0,
            outbound: None,
            inbound: None,
            dial_at: 0,
            meet_at: None,
            takes_extensions: false,
            pinged_at: None,
            answered_at: 0,
            heard_at: 0,
            is_unconfirmed: false,
            reports: Vec::new(),
            last_vote: None,
            wants_replica: false,
            orphaned_at: None,
        }
    }

    pub(crate) fn is_member(&self) -> bool {
        !matches!(self.role, Role::Handshake { .. })
    }

    pub(crate) fn is_primary(&self) -> bool {
        self.role == Role::Primary
    }

    pub(crate) fn is_replica(&self) -> bool {
        matches!(self.role, Role::Replica(_))
    }

    pub(crate) fn primary(&self) -> Option<Key> {
        if let Role::Replica(primary) = self.role { primary } else { None }
    }

    /// Only primaries have slots, and only those that do count for a majority.
    pub(crate) fn is_voter(&self) -> bool {
        !self.slots.is_empty()
    }

    /// The slots that it is known to claim under its `config_epoch`. Only these are passed on, stored or inherited: any
    /// other could win, under that epoch, against its true owner, which would delete its keys.
    pub(crate) fn claimed(&self) -> SlotSet {
        self.slots.without(&self.disowned)
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.health, Health::Failed { .. })
    }

    pub(crate) fn has_address(&self) -> bool {
        !self.address.ip.is_empty()
    }
}

/// For the log.
impl std::fmt::Display for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &*self.human_name {
            "" => write!(f, "{} ({}:{})", self.id, self.address.ip, self.address.client_port(self.address.port == 0)),
            name => write!(f, "{} ({name})", self.id),
        }
    }
}

impl Key {
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

impl Nodes {
    pub(crate) fn new(myself: Node) -> Self {
        Self { keys: HashMap::from([(myself.id, ME)]), places: vec![Some(myself)] }
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    /// More than the index of any key.
    pub(crate) fn places(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn find(&self, id: &NodeId) -> Option<Key> {
        self.keys.get(id).copied()
    }

    /// Its ID must be new. Gives `None` if there are too many.
    pub(crate) fn insert(&mut self, node: Node) -> Option<Key> {
        if self.len() == self.places.len() && self.len() < MAX_NODES {
            self.places.push(None);
        }
        let index = self.places.iter().rposition(Option::is_none)?;
        self.keys.insert(node.id, Key(index as u16));
        self.places[index] = Some(node);
        Some(Key(index as u16))
    }

    pub(crate) fn remove(&mut self, key: Key) {
        self.places[key.index()].take().map(|node| self.keys.remove(&node.id));
    }

    pub(crate) fn rename(&mut self, key: Key, id: NodeId) {
        let old = std::mem::replace(&mut self[key].id, id);
        self.keys.remove(&old);
        self.keys.insert(id, key);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Key, &Node)> + Clone {
        self.places.iter().zip(0..).filter_map(|(node, index)| Some((Key(index), node.as_ref()?)))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        self.places.iter_mut().flatten()
    }

    /// All but this node.
    pub(crate) fn others(&self) -> impl Iterator<Item = (Key, &Node)> + Clone {
        self.iter().skip(1)
    }

    pub(crate) fn replicas_of(&self, primary: Key) -> impl Iterator<Item = (Key, &Node)> {
        self.iter().filter(move |(_, node)| node.primary() == Some(primary))
    }

    /// Another node, unless the place that is drawn is empty.
    pub(crate) fn draw(&self, rng: &mut fastrand::Rng) -> Option<Key> {
        let index = rng.choice(1..self.places.len())?;
        self.places[index].as_ref().map(|_| Key(index as u16))
    }

    /// The node whose slots and configuration epoch a node stands for: its primary, or itself.
    pub(crate) fn head(&self, key: Key) -> Key {
        self[key].primary().unwrap_or(key)
    }

    pub(crate) fn shard_of(&self, key: Key) -> NodeId {
        self[self.head(key)].shard
    }
}

impl Index<Key> for Nodes {
    type Output = Node;

    fn index(&self, key: Key) -> &Node {
        self.places[key.index()].as_ref().expect("a key is forgotten with its node")
    }
}

impl IndexMut<Key> for Nodes {
    fn index_mut(&mut self, key: Key) -> &mut Node {
        self.places[key.index()].as_mut().expect("a key is forgotten with its node")
    }
}
