//! Roles, slots and configuration epochs. A slot belongs to whoever has claimed it under the highest epoch.

use super::Cluster;
use crate::file::MAX_EPOCH;
use crate::id::NodeId;
use crate::message::{Body, Claim};
use crate::node::{Key, ME, Role};
use crate::slots::SlotSet;
use crate::step::LinkId;

impl Cluster {
    pub(crate) fn assign(&mut self, slot: u16, owner: Option<Key>) {
        let nodes = &mut self.record.nodes;
        if let Some(old) = std::mem::replace(&mut self.owners[usize::from(slot)], owner) {
            nodes[old].slots.remove(slot);
            nodes[old].disowned.remove(slot);
        }
        if let Some(new) = owner {
            // A new shard is meant to have replicas if the others have.
            if nodes[new].slots.is_empty() && nodes.iter().any(|(_, node)| node.is_replica()) {
                nodes[new].wants_replica = true;
            }
            nodes[new].slots.insert(slot);
        }
        if owner != Some(ME) {
            self.record.migrating.remove(&slot);
        }
        self.touch();
    }

    /// Leaves a node's slots without an owner.
    pub(crate) fn vacate(&mut self, key: Key) {
        self.record.nodes[key].slots.clone().iter().for_each(|slot| self.assign(slot, None));
    }

    /// Makes this node a replica.
    pub(crate) fn follow(&mut self, primary: Key) {
        if self.me().primary() != Some(primary) {
            self.note(format!("This node now follows {}", self.record.nodes[primary]));
            self.set_role(ME, Role::Replica(Some(primary)));
            (self.record.migrating, self.record.importing, self.lost_slots) = Default::default();
            self.synced_at = None;
            self.abandon_failovers();
        }
    }

    /// Takes an epoch above all others without asking anyone, unless this node has one. Says whether it did.
    pub(crate) fn bump_epoch(&mut self) -> bool {
        let own = self.me().config_epoch;
        let is_highest = own > 0
            && own >= self.record.current_epoch
            && self.record.nodes.others().all(|(_, node)| !node.is_primary() || node.config_epoch < own);
        if !is_highest {
            self.record.nodes[ME].config_epoch = self.next_epoch();
            self.touch();
        }
        !is_highest
    }

    pub(crate) fn set_epoch(&mut self, key: Key, epoch: u64) {
        if epoch > self.record.nodes[key].config_epoch {
            self.record.nodes[key].config_epoch = epoch;
            self.raise_current_epoch(epoch);
            self.save();
        }
    }

    pub(crate) fn next_epoch(&mut self) -> u64 {
        self.raise_current_epoch((self.record.current_epoch + 1).min(MAX_EPOCH));
        self.record.current_epoch
    }

    pub(super) fn set_role(&mut self, key: Key, role: Role) {
        let (old, shard) = (self.record.nodes[key].role, self.record.nodes.shard_of(key));
        if old == role {
            return;
        }
        self.vacate(key);
        let node = &mut self.record.nodes[key];
        (node.role, node.wants_replica) = (role, role == Role::Primary && old != Role::Replica(None));
        if key == ME {
            node.shard = shard;
        }
        if let Role::Replica(Some(primary)) = role {
            self.record.nodes[primary].wants_replica = true;
        }
        self.touch();
    }

    /// Makes this replica the owner of its primary's slots.
    pub(super) fn promote(&mut self, epoch: u64) {
        let Some(primary) = self.me().primary() else { return };
        self.set_role(ME, Role::Primary);
        self.record.nodes[ME].config_epoch = epoch;
        self.record.nodes[primary].claimed().iter().for_each(|slot| self.assign(slot, Some(ME)));
        self.abandon_failovers();
        self.note(format!("This node has replaced {} in epoch {epoch}", self.record.nodes[primary]));
    }

    /// Two nodes have two links, so a message from before a failover can come after one from after it.
    pub(super) fn is_outdated(&self, sender: Key, claim: &Claim) -> bool {
        let (nodes, node) = (&self.record.nodes, &self.record.nodes[sender]);
        match (node.primary(), claim.primary.and_then(|id| self.member(&id))) {
            (None, Some(told)) => {
                node.is_voter() && claim.config_epoch < node.config_epoch && nodes.shard_of(told) == node.shard
            }
            (Some(known), None) if !claim.is_replica => {
                claim.config_epoch < nodes[known].config_epoch
                    && claim.slots.without(&nodes[known].claimed()) != claim.slots
            }
            _ => false,
        }
    }

    pub(super) fn take_claim(&mut self, sender: Key, claim: &Claim) {
        if claim.is_replica {
            let primary = claim.primary.and_then(|id| self.member(&id)).filter(|&primary| primary != sender);
            return self.take_replica(sender, primary, claim);
        }
        self.take_primary(sender, claim.config_epoch, &claim.slots);
        let (me, node) = (self.me(), &self.record.nodes[sender]);
        // Of two primaries with one epoch, the one with the lower ID moves on.
        if me.is_primary()
            && me.config_epoch == claim.config_epoch
            && node.config_epoch == me.config_epoch
            && me.id < node.id
            && self.now >= self.offers_until
        {
            self.record.nodes[ME].config_epoch = self.next_epoch();
            self.save();
        }
    }

    pub(super) fn take_update(&mut self, owner: &NodeId, epoch: u64, slots: &SlotSet) {
        if let Some(key) = self.member(owner).filter(|&key| key != ME && self.record.nodes[key].config_epoch < epoch) {
            self.record.nodes[key].shard = self.record.nodes.shard_of(key);
            self.take_primary(key, epoch, slots);
        }
    }

    /// Tells a node that stands for slots under an old epoch who has them now.
    pub(super) fn correct(&mut self, link: LinkId, sender: Key, claim: &Claim) {
        let head = claim.primary.and_then(|id| self.member(&id)).unwrap_or(sender);
        self.tell_of_newer_owner(link, &claim.slots.without(&self.record.nodes[head].slots), claim.config_epoch);
    }

    pub(super) fn tell_of_newer_owner(&mut self, link: LinkId, slots: &SlotSet, epoch: u64) {
        let Some(owner) = self.newer_owner(slots, epoch) else { return };
        let (node, stored) = (&self.record.nodes[owner], self.store.claim());
        let body = match owner {
            ME if stored.is_replica => return,
            ME => Body::Update { owner: stored.id, config_epoch: stored.config_epoch, slots: stored.slots.clone() },
            _ => Body::Update { owner: node.id, config_epoch: node.config_epoch, slots: node.claimed() },
        };
        self.send(vec![link], self.message(body));
    }

    /// A node that holds one of `slots` under a later epoch.
    pub(super) fn newer_owner(&self, slots: &SlotSet, epoch: u64) -> Option<Key> {
        slots.iter().find_map(|slot| self.owner(slot).filter(|&owner| !self.yields(owner, slot, epoch + 1)))
    }

    fn yields(&self, owner: Key, slot: u16, epoch: u64) -> bool {
        let owner = &self.record.nodes[owner];
        owner.config_epoch < epoch || owner.disowned.contains(slot)
    }

    fn take_primary(&mut self, key: Key, epoch: u64, slots: &SlotSet) {
        let (nodes, head) = (&self.record.nodes, self.record.nodes.head(ME));
        let former_primary = nodes[key].primary();
        let is_sibling = former_primary == Some(head) || nodes[key].shard == nodes[head].shard;
        self.set_role(key, Role::Primary);
        self.set_epoch(key, epoch);
        let node = &mut self.record.nodes[key];
        let (gained, is_current) = (slots.without(&node.slots), epoch == node.config_epoch);
        if is_current && std::mem::replace(&mut node.disowned, node.slots.without(slots)) != node.disowned {
            self.save();
        }
        let (mut has_robbed_head, mut lost) = (false, Vec::new());
        for slot in gained.iter() {
            let owner = self.owner(slot);
            if owner.is_none_or(|owner| self.yields(owner, slot, epoch)) {
                has_robbed_head |= owner == Some(head);
                lost.extend((owner == Some(ME)).then_some(slot));
                self.assign(slot, Some(key));
                if !is_current {
                    self.record.nodes[key].disowned.insert(slot);
                }
            }
        }
        if let Some(former) =
            former_primary.filter(|&former| !self.record.nodes[former].is_voter() && !slots.is_empty())
        {
            let others = self.record.migrating.values_mut().chain(self.record.importing.values_mut());
            others.filter(|other| **other == former).for_each(|other| *other = key);
        }
        self.note_rival(epoch);
        let has_emptied_head = has_robbed_head && self.record.nodes[head].claimed().is_empty();
        if has_emptied_head && (is_sibling || self.settings.allows_migration) {
            // The keys stay, since they may be all that a partial resync needs.
            self.follow(key);
        } else if !lost.is_empty() {
            self.note(format!("{} has taken {} of this node's slots", self.record.nodes[key], lost.len()));
            lost.into_iter().for_each(|slot| _ = self.lost_slots.insert(slot));
        }
    }

    fn take_replica(&mut self, key: Key, primary: Option<Key>, claim: &Claim) {
        let slots = self.record.nodes[key].slots.clone();
        // Its successor's own word may be on its way, and the slots should not be without an owner until then.
        if let Some(heir) = primary.filter(|&heir| heir != ME && !slots.is_empty()) {
            self.set_role(heir, Role::Primary);
            if !self.record.nodes[heir].is_voter() {
                self.set_epoch(heir, claim.config_epoch);
            }
            if claim.config_epoch >= self.record.nodes[heir].config_epoch {
                slots.iter().filter(|&slot| claim.slots.contains(slot)).for_each(|slot| self.assign(slot, Some(heir)));
            }
        }
        self.set_role(key, Role::Replica(primary));
        // Replicas form no chains.
        if let Some(primary) =
            primary.filter(|&it| self.me().primary() == Some(key) && self.record.nodes[it].is_primary())
        {
            self.follow(primary);
        }
    }
}
