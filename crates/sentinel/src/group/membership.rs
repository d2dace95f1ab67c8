//! Changes to who is in a group, and to who is its primary.

use std::mem;

use super::{Group, Seat};
use crate::address::Address;
use crate::events::Subject;
use crate::hello::Hello;
use crate::node::Node;
use crate::peer::{Contacts, Peer};
use crate::report::Role;
use crate::world::World;

/// Further ones are ignored. Each costs descriptors, and whoever can reach a node can claim to be one.
const MAX_REPLICAS: usize = 1024;
const MAX_PEERS: usize = 256;

impl Group {
    /// Says whether it is new.
    pub(super) fn add_replica(&mut self, world: &World, address: Address) -> bool {
        let is_new = self.replicas.len() < MAX_REPLICAS
            && !self.nodes().any(|node| world.directory.are_same(&node.address, &address));
        self.replicas.extend(is_new.then(|| Node::new(address, Role::Replica, world.now)));
        is_new
    }

    /// Takes in a hello whose hosts are known, and from whose address no other sentinel is.
    pub(crate) fn note_hello(&mut self, world: &mut World, contacts: &mut Contacts, hello: &Hello) {
        let sender = Subject::Peer(&hello.id, &hello.sender);
        if let Some(peer) = self.peers.iter_mut().find(|peer| *peer.id == hello.id) {
            peer.heard_at = world.now;
        } else if self.peers.len() < MAX_PEERS {
            self.peers.push(contacts.join(&hello.id, hello.sender.clone(), world.now));
            world.revisions.note_change();
            self.announce(world, "+sentinel", sender);
        }
        self.learn_epoch(world, hello.epoch.max(hello.config_epoch));
        if hello.config_epoch <= self.config_epoch {
            return;
        }
        let old = self.current_primary().clone();
        self.config_epoch = hello.config_epoch;
        world.revisions.note_change();
        self.forget_failover();
        if !world.directory.are_same(&hello.primary, &self.primary.address) {
            self.announce(world, "+config-update-from", sender);
            self.switch_to(world, hello.primary.clone());
        }
        if !world.directory.are_same(&old, &hello.primary) {
            self.reconfigure_clients(world, "observer", &old, &hello.primary);
        }
    }

    pub(crate) fn peer(&self, id: &str) -> Option<&Peer> {
        self.peers.iter().find(|peer| *peer.id == *id)
    }

    pub(crate) fn remove_peer(&mut self, world: &mut World, contacts: &mut Contacts, id: &str) {
        self.peers.extract_if(.., |peer| *peer.id == *id).for_each(|peer| contacts.leave(world, peer));
        world.revisions.note_change();
    }

    /// Forgets all but the settings, the epochs and the address of the primary.
    pub(crate) fn reset(&mut self, world: &mut World, contacts: &mut Contacts) {
        self.nodes_mut().for_each(|node| node.close(world));
        self.primary = Node::new(self.current_primary().clone(), Role::Primary, world.now);
        self.replicas.clear();
        self.peers.drain(..).for_each(|peer| contacts.leave(world, peer));
        self.start_afresh(world);
    }

    /// Makes another node the primary, and the old one a replica.
    pub(super) fn switch_to(&mut self, world: &mut World, address: Address) {
        let text = format!("{} {} {}", self.name, world.spaced(&self.primary.address), world.spaced(&address));
        self.announce_text(world, "+switch-master", text);
        let known = self.replicas.iter().position(|node| world.directory.are_same(&node.address, &address));
        let mut new = known.map_or_else(|| Node::new(address, Role::Primary, world.now), |at| self.replicas.remove(at));
        new.recast(Role::Primary, world.now);
        // It gets the whole of `down-after-milliseconds` to show itself.
        new.pulse.silent_since = new.pulse.silent_since.map(|_| world.now);
        let old = mem::replace(&mut self.primary, new);
        if self.replicas.len() >= MAX_REPLICAS {
            self.replicas.remove(0).close(world);
        }
        self.replicas.push(old);
        for index in 0..self.replicas.len() {
            self.replicas[index].recast(Role::Replica, world.now);
            self.announce(world, "+slave", self.subject(Seat::Replica(index)));
        }
        self.peers.iter_mut().for_each(|peer| (peer.question, peer.agreed_at, peer.greeted_at) = (None, None, None));
        self.start_afresh(world);
    }

    fn start_afresh(&mut self, world: &mut World) {
        (self.failover, self.condemned_since, self.next_attempt_at, self.ties) = (None, None, 0, 0);
        world.revisions.note_change();
    }
}
