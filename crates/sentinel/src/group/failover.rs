//! The stages of a failover that this sentinel leads.

use super::election::Outcome;
use super::{Group, Seat};
use crate::address::Address;
use crate::events::Subject;
use crate::node::{Node, Part};
use crate::peer::Contacts;
use crate::report::Role;
use crate::step::Action;
use crate::store::Epoch;
use crate::timing::Millis;
use crate::world::World;

#[derive(Clone, Copy)]
pub(crate) struct Failover {
    pub(crate) epoch: Epoch,
    /// By SENTINEL FAILOVER.
    pub(crate) is_forced: bool,
    pub(crate) stage: Stage,
    pub(crate) stage_since: Millis,
    started_at: Millis,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Electing,
    Choosing,
    /// The chosen replica has been told to be a primary.
    Promoting,
    /// It is one, and the others are being told to follow it. From here on the failover cannot be undone.
    Reconfiguring,
}

/// How long a leader waits for the replicas' latest offsets before it chooses without some.
const REPORT_PATIENCE: Millis = 1000;

impl Failover {
    pub(super) fn new(epoch: Epoch, is_forced: bool, now: Millis) -> Self {
        Self { epoch, is_forced, stage: Stage::Electing, stage_since: now, started_at: now }
    }
}

impl Stage {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Electing => "wait_start",
            Self::Choosing => "select_slave",
            Self::Promoting => "wait_promotion",
            Self::Reconfiguring => "reconf_slaves",
        }
    }
}

impl Group {
    /// Says whether the next stage has begun.
    pub(super) fn advance_failover(&mut self, world: &mut World, contacts: &Contacts) -> bool {
        let Some(failover) = self.failover else { return false };
        let next = match (failover.stage, self.promoted()) {
            (Stage::Electing, _) => self.await_votes(world, contacts, failover),
            (Stage::Choosing, _) | (_, None) => self.choose(world, failover),
            (Stage::Promoting, Some(index)) => self.await_promotion(world, failover, index),
            (Stage::Reconfiguring, Some(index)) => {
                self.reconfigure(world, failover, index);
                None
            }
        };
        next.map(|stage| self.failover = Some(Failover { stage, stage_since: world.now, ..failover })).is_some()
    }

    pub(super) fn abort_failover(&mut self, world: &mut World, event: &'static str) {
        self.announce(world, event, Subject::Primary);
        self.forget_failover();
    }

    pub(super) fn forget_failover(&mut self) {
        self.failover = None;
        self.replicas.iter_mut().for_each(|replica| replica.part = Part::None);
    }

    fn await_votes(&mut self, world: &mut World, contacts: &Contacts, failover: Failover) -> Option<Stage> {
        let timeout = world.timing.election_timeout.min(self.settings.failover_timeout);
        match self.count_votes(world, contacts, failover.is_forced) {
            Outcome::Won => {
                self.ties = 0;
                self.announce(world, "+elected-leader", Subject::Primary);
                world.actions.extend(world.crashes.after_election.then_some(Action::Crash));
                self.announce(world, "+failover-state-select-slave", Subject::Primary);
                return Some(Stage::Choosing);
            }
            Outcome::Open if !world.is_due(failover.started_at + timeout) => return None,
            Outcome::Open => {}
            Outcome::Tied => self.stand_again_soon(world),
        }
        self.abort_failover(world, "-failover-abort-not-elected");
        None
    }

    fn choose(&mut self, world: &mut World, failover: Failover) -> Option<Stage> {
        let is_awaited = |node: &Node| node.is_usable() && node.reported_at() < Some(failover.started_at);
        if self.replicas.iter().any(is_awaited) && !world.is_due(failover.stage_since + REPORT_PATIENCE) {
            return None;
        }
        let Some(index) = self.best_replica(world) else {
            self.abort_failover(world, "-failover-abort-no-good-slave");
            return None;
        };
        let chosen = &mut self.replicas[index];
        chosen.reassign(world, &self.settings, None);
        // Only a report that follows the order can confirm it.
        (chosen.part, chosen.report.role) = (Part::Promoted, None);
        for event in ["+selected-slave", "+failover-state-send-slaveof-noone", "+failover-state-wait-promotion"] {
            self.announce(world, event, self.subject(Seat::Replica(index)));
        }
        Some(Stage::Promoting)
    }

    fn await_promotion(&mut self, world: &mut World, failover: Failover, index: usize) -> Option<Stage> {
        let chosen = &mut self.replicas[index];
        if chosen.report.role == Some(Role::Primary) {
            self.config_epoch = failover.epoch;
            world.revisions.note_change();
            self.announce(world, "+promoted-slave", self.subject(Seat::Replica(index)));
            world.actions.extend(world.crashes.after_promotion.then_some(Action::Crash));
            self.announce(world, "+failover-state-reconf-slaves", Subject::Primary);
            self.reconfigure_clients(world, "leader", &self.primary.address, &self.replicas[index].address);
            self.hurry_hellos();
            return Some(Stage::Reconfiguring);
        }
        if world.is_due(failover.stage_since + self.settings.failover_timeout) {
            self.abort_failover(world, "-failover-abort-slave-timeout");
        } else if chosen.commands.is_connected() && chosen.commands.opened_at > Some(chosen.upstream_since) {
            // The order may have been lost with the last link.
            chosen.reassign(world, &self.settings, None);
        }
        None
    }

    fn reconfigure(&mut self, world: &mut World, failover: Failover, promoted: usize) {
        let primary = self.replicas[promoted].address.clone();
        for index in 0..self.replicas.len() {
            while let Some((part, event)) = progress(world, &self.replicas[index], &primary) {
                self.replicas[index].part = part;
                self.announce(world, event, self.subject(Seat::Replica(index)));
            }
        }
        let is_late = world.is_due(failover.stage_since + self.settings.failover_timeout);
        if is_late {
            self.announce(world, "+failover-end-for-timeout", Subject::Primary);
        }
        // While this failover lasts, the sentinel could take no part in the next.
        let is_moot = self.replicas[promoted].down_since.is_some();
        let is_busy = |node: &&Node| matches!(node.part, Part::Told(_) | Part::Syncing) && node.down_since.is_none();
        for index in 0..self.replicas.len() {
            let has_room = is_late || self.replicas.iter().filter(is_busy).count() < self.settings.parallel_syncs;
            let replica = &mut self.replicas[index];
            if replica.part == Part::None && replica.commands.is_connected() && has_room && !is_moot {
                replica.reassign(world, &self.settings, Some(&primary));
                replica.part = Part::Told(world.now);
                let event = if is_late { "+slave-reconf-sent-be" } else { "+slave-reconf-sent" };
                self.announce(world, event, self.subject(Seat::Replica(index)));
            }
        }
        let is_settled = |node: &Node| matches!(node.part, Part::Promoted | Part::Done) || node.down_since.is_some();
        if is_late || is_moot || self.replicas.iter().all(is_settled) {
            self.announce(world, "+failover-end", Subject::Primary);
            let old = self.primary.address.clone();
            let takes_writes = self.primary.is_usable() && !is_moot;
            self.switch_to(world, primary.clone());
            // Whatever the old primary still accepts will be lost, so it is not left to be noticed later.
            if let Some(seat) = self.seat_of(|node| node.address == old && takes_writes) {
                let (node, settings) = self.node_mut(seat);
                node.reassign(world, settings, Some(&primary));
                self.announce(world, "+convert-to-slave", self.subject(seat));
            }
        }
    }
}

/// The next part of a replica that has been told to follow `primary`, with its event.
fn progress(world: &mut World, node: &Node, primary: &Address) -> Option<(Part, &'static str)> {
    match node.part {
        Part::Told(_) if node.follows(world, primary) => Some((Part::Syncing, "+slave-reconf-inprog")),
        Part::Told(at) if world.is_due(at + world.timing.reconfigure_timeout) => {
            Some((Part::Done, "-slave-reconf-sent-timeout"))
        }
        Part::Syncing if node.report.is_linked => Some((Part::Done, "+slave-reconf-done")),
        _ => None,
    }
}
