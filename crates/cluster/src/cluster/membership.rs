//! How nodes come to be known, move, and are forgotten.

use super::Cluster;
use crate::address::Address;
use crate::id::NodeId;
use crate::message::Message;
use crate::node::{Key, MAX_NODES, ME, Node, Role};
use crate::step::{LinkId, Millis};

/// Long enough for every node to hear of it.
const BAN_SECONDS: u64 = 60;

impl Cluster {
    /// `introduces` is whether the other node has yet to be asked to accept this one.
    pub(crate) fn start_handshake(&mut self, address: Address, introduces: bool) {
        if !self.record.nodes.iter().any(|(_, node)| !node.is_member() && node.address == address) {
            let node = Node::new(NodeId::random(&mut self.rng), address, Role::Handshake { since: self.now });
            self.add_node(Node { meet_at: introduces.then_some(0), ..node });
        }
    }

    pub(crate) fn forget(&mut self, key: Key) {
        self.ban(key, BAN_SECONDS);
    }

    pub(crate) fn remove_node(&mut self, key: Key) {
        if self.record.nodes[key].is_member() {
            self.touch();
        }
        self.vacate(key);
        let Node { inbound, outbound, .. } = self.record.nodes[key];
        inbound.into_iter().chain(outbound).for_each(|link| self.close(link));
        self.record.migrating.retain(|_, other| *other != key);
        self.record.importing.retain(|_, other| *other != key);
        self.handover.take_if(|handover| handover.replica == key);
        let shard = self.record.nodes[key].shard;
        for node in self.record.nodes.iter_mut() {
            node.reports.retain(|&(reporter, _)| reporter != key);
            if node.primary() == Some(key) {
                (node.role, node.shard) = (Role::Replica(None), shard);
            }
        }
        self.record.nodes.remove(key);
    }

    /// Leaves the cluster. With `is_hard`, this becomes another node.
    pub(crate) fn reset(&mut self, is_hard: bool) {
        let leaves_shard = is_hard || self.me().is_replica();
        self.set_role(ME, Role::Primary);
        self.abandon_failovers();
        Vec::from_iter(self.record.nodes.others().map(|(key, _)| key))
            .into_iter()
            .for_each(|key| self.remove_node(key));
        self.vacate(ME);
        self.banned.clear();
        (self.record.migrating, self.record.importing) = Default::default();
        if leaves_shard {
            self.record.nodes[ME].shard = NodeId::random(&mut self.rng);
        }
        if is_hard {
            (self.record.current_epoch, self.record.last_vote_epoch, self.record.nodes[ME].config_epoch) = (0, 0, 0);
            self.record.nodes.rename(ME, NodeId::random(&mut self.rng));
            self.store.pending_vote = None;
        }
        self.note(format!("This node has left its cluster, and its ID is {}", self.id()));
        self.touch();
    }

    pub(super) fn handshake_time(&self) -> Millis {
        self.settings.node_timeout.max(1000)
    }

    pub(super) fn add_node(&mut self, node: Node) {
        let (is_member, name) = (node.is_member(), node.to_string());
        match self.record.nodes.insert(node) {
            Some(key) => self.dial(key),
            None => return self.warn(format!("The node {name} is ignored, since {MAX_NODES} are known already")),
        }
        if is_member {
            self.touch();
        }
    }

    /// Says whether the node that has answered on a link that this one dialled is a member, and the one expected.
    pub(super) fn identify(&mut self, link: LinkId, message: &Message, told: &Address) -> bool {
        let (Some(key), id) = (self.links[&link].node, message.claim.id) else { return false };
        let node = &mut self.record.nodes[key];
        if node.is_member() {
            if node.id != id {
                let line = format!("The node {node} has lost its address, at which {id} answers now");
                node.address = Address::default();
                self.warn(line);
                self.hang_up(key);
                self.touch();
            }
            return self.links.contains_key(&link);
        }
        let ip = if told.ip.is_empty() { &node.address.ip } else { &told.ip };
        let address = Address { ip: ip.clone(), ..told.clone() };
        match self.record.nodes.find(&id) {
            Some(known) => {
                self.remove_node(key);
                if known != ME && known != key {
                    self.relocate(known, address);
                }
                false
            }
            None => {
                self.record.nodes.rename(key, id);
                let node = &mut self.record.nodes[key];
                (node.address, node.shard) = (address, id);
                node.role = if message.claim.is_replica { Role::Replica(None) } else { Role::Primary };
                let line = format!("Met the node {node}");
                self.banned.remove(&id);
                self.note(line);
                self.touch();
                true
            }
        }
    }

    pub(super) fn relocate(&mut self, key: Key, address: Address) {
        let node = &mut self.record.nodes[key];
        if node.address != address {
            let has_moved = (&node.address.ip, node.address.bus_port) != (&address.ip, address.bus_port);
            (node.address, node.dial_at) = (address, 0);
            let line = format!("The node {node} has a new address");
            self.note(line);
            if has_moved {
                self.hang_up(key);
            }
            self.touch();
        }
    }

    /// Another node has been told to forget one.
    pub(super) fn take_ban(&mut self, id: &NodeId, seconds: u64) {
        if let Some(key) = self.member(id).filter(|&key| key != ME && self.me().primary() != Some(key)) {
            self.ban(key, seconds.min(BAN_SECONDS));
        }
    }

    pub(super) fn review_members(&mut self) {
        self.banned.retain(|_, until| *until > self.now);
        let is_overdue = |role| matches!(role, Role::Handshake { since } if self.since(since) > self.handshake_time());
        let overdue = self.record.nodes.others().filter(|(_, node)| is_overdue(node.role));
        for key in Vec::from_iter(overdue.map(|(key, _)| key)) {
            let Address { ip, bus_port, .. } = &self.record.nodes[key].address;
            self.warn(format!("No node has answered on the cluster bus at {ip}:{bus_port}"));
            self.remove_node(key);
        }
    }

    fn ban(&mut self, key: Key, seconds: u64) {
        self.note(format!("The node {} is forgotten", self.record.nodes[key]));
        if self.banned.len() < MAX_NODES {
            self.banned.insert(self.record.nodes[key].id, self.now + 1000 * seconds);
        }
        self.remove_node(key);
    }
}
