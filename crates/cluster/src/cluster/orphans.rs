//! Replica migration: a spare replica moves to a primary that has lost its last one.
//!
//! Nobody coordinates this. Each replica applies one rule to its own view, so usually just one of them moves.

use super::Cluster;
use crate::node::{Key, ME, Node};
use crate::step::Millis;

/// After a failover the other replicas need a moment to find their new primary.
const DELAY: Millis = 5000;

impl Cluster {
    pub(super) fn review_orphans(&mut self) {
        let Some(own) = self.me().primary().filter(|_| self.settings.allows_migration) else { return };
        let nodes = &mut self.record.nodes;
        let mut working = vec![0; nodes.places()];
        let working_replicas = nodes.iter().filter(|(_, node)| !node.has_failed());
        working_replicas.filter_map(|(_, node)| node.primary()).for_each(|primary| working[primary.index()] += 1);

        let is_orphan =
            |key: Key, it: &Node| it.is_voter() && it.wants_replica && !it.has_failed() && working[key.index()] == 0;
        let changed = nodes.iter().filter(|&(key, node)| is_orphan(key, node) != node.orphaned_at.is_some());
        for key in Vec::from_iter(changed.map(|(key, _)| key)) {
            nodes[key].orphaned_at = nodes[key].orphaned_at.xor(Some(self.now));
        }
        let orphans = nodes.iter().filter(|(_, node)| node.orphaned_at.is_some_and(|at| self.now - at > DELAY));
        let Some((orphan, _)) = orphans.min_by_key(|(_, node)| node.id) else { return };

        // The lowest ID among the replicas of the best-provided primaries goes.
        let spare = working[own.index()];
        let is_peer = |node: &Node| !node.has_failed() && node.primary().is_some_and(|it| working[it.index()] == spare);
        let is_chosen = spare > self.settings.migration_barrier.max(1)
            && working.iter().all(|&count| count <= spare)
            && nodes.others().all(|(_, node)| !is_peer(node) || node.id > nodes[ME].id);
        if is_chosen && !self.availability.is_down {
            self.follow(orphan);
        }
    }
}
