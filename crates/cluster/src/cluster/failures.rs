//! Which nodes are down, and whether the cluster is.

use super::Cluster;
use crate::id::NodeId;
use crate::message::Body;
use crate::node::{Health, Key, ME, Node};
use crate::slots::SLOTS;
use crate::step::Millis;

pub(crate) struct Availability {
    pub(crate) is_down: bool,
    pub(super) is_stale: bool,
    /// Present until this node has heard enough, after its start, to trust its file.
    started_at: Option<Millis>,
    in_minority_at: Option<Millis>,
}

/// How long a primary that has started waits for nodes that do not answer, which may have taken its slots.
const START_DELAY: Millis = 2000;

impl Availability {
    pub(super) fn new(now: Millis) -> Self {
        Self { is_down: true, is_stale: true, started_at: Some(now), in_minority_at: None }
    }
}

impl Cluster {
    pub(crate) fn reports_on(&self, key: Key) -> usize {
        let is_valid = |(reporter, at): &&(Key, Millis)| {
            self.since(*at) <= 2 * self.settings.node_timeout && self.record.nodes[*reporter].is_voter()
        };
        self.record.nodes[key].reports.iter().filter(is_valid).count()
    }

    pub(super) fn review_health(&mut self) {
        let (now, timeout, mut suspects) = (self.now, self.settings.node_timeout, Vec::new());
        for node in self.record.nodes.iter_mut().filter(|node| node.is_member()) {
            node.reports.retain(|&(_, at)| now - at <= 2 * timeout);
            // Any message counts, since a pong may be queued behind publications.
            if node.health == Health::Fine && node.pinged_at.is_some_and(|at| now - at.max(node.heard_at) > timeout) {
                node.health = Health::Suspected;
                suspects.push(node.id);
            }
        }
        // Redis waits for the next pings to spread this, which takes up to half a timeout.
        if !suspects.is_empty() && self.me().is_voter() {
            self.announce(Node::is_voter);
        }
        for key in Vec::from_iter(suspects.iter().filter_map(|id| self.member(id))) {
            self.judge(key);
        }
    }

    pub(super) fn take_answer(&mut self, key: Key) {
        let node = &mut self.record.nodes[key];
        (node.pinged_at, node.answered_at) = (None, self.now);
        self.availability.is_stale |= std::mem::take(&mut node.is_unconfirmed);
        match node.health {
            Health::Fine => {}
            Health::Suspected => (node.health, self.availability.is_stale) = (Health::Fine, true),
            // Its replicas get time to finish an election.
            Health::Failed { since } if node.is_voter() && self.now - since <= 2 * self.settings.node_timeout => {}
            Health::Failed { .. } => self.acquit(key),
        }
    }

    pub(super) fn acquit(&mut self, key: Key) {
        self.record.nodes[key].health = Health::Fine;
        self.note(format!("The node {} is back", self.record.nodes[key]));
        self.touch();
    }

    pub(super) fn take_report(&mut self, reporter: Key, key: Key, is_down: bool) {
        let counts = is_down && self.record.nodes[reporter].is_voter();
        let reports = &mut self.record.nodes[key].reports;
        reports.retain(|report| report.0 != reporter);
        if counts {
            reports.push((reporter, self.now));
            self.judge(key);
        }
    }

    pub(super) fn take_verdict(&mut self, sender: Key, id: &NodeId) {
        if let Some(key) = self.member(id).filter(|&key| key != ME && !self.record.nodes[key].has_failed()) {
            self.condemn(key, &format!("says {}", self.record.nodes[sender]));
        }
    }

    fn judge(&mut self, key: Key) {
        let node = &self.record.nodes[key];
        if node.health == Health::Suspected && self.reports_on(key) + usize::from(self.me().is_voter()) >= self.quorum()
        {
            self.broadcast(self.message(Body::Fail(node.id)));
            self.condemn(key, "as most primaries agree");
        }
    }

    fn condemn(&mut self, key: Key, source: &str) {
        self.record.nodes[key].health = Health::Failed { since: self.now };
        self.warn(format!("The node {} has failed, {source}", self.record.nodes[key]));
        self.touch();
        self.review_election();
    }

    pub(super) fn review_availability(&mut self) {
        let (mut voters, mut reachable, mut confirmed, mut served_slots) = (0, 0, 0, 0);
        for (_, node) in self.voters() {
            voters += 1;
            reachable += usize::from(node.health == Health::Fine);
            confirmed += usize::from(!node.is_unconfirmed);
            served_slots += if node.has_failed() { 0 } else { node.slots.len() };
        }
        let has_majority = reachable > voters / 2;
        if !has_majority && voters > 0 {
            self.availability.in_minority_at = Some(self.now);
        }
        if let Some(started_at) = self.availability.started_at
            && (self.record.nodes.iter().all(|(_, node)| !node.is_unconfirmed)
                || self.since(started_at) >= START_DELAY && confirmed > voters / 2)
        {
            self.availability.started_at = None;
        }
        // A primary that was cut off must have time to hear that it has been replaced.
        let rejoin_delay = self.settings.node_timeout.clamp(500, 5000);
        let is_rejoining = self.availability.in_minority_at.is_some_and(|at| self.since(at) < rejoin_delay);
        let cause = if !has_majority {
            Some("this node cannot reach most of the primaries")
        } else if self.settings.needs_full_coverage && served_slots < SLOTS.into() {
            Some("some slots have no working owner")
        } else if self.me().is_voter() && self.availability.is_down {
            (is_rejoining || self.availability.started_at.is_some()).then_some("this node may have been replaced")
        } else {
            None
        };
        self.availability.is_stale = false;
        if std::mem::replace(&mut self.availability.is_down, cause.is_some()) != cause.is_some() {
            match cause {
                Some(cause) => self.warn(format!("The cluster is down: {cause}")),
                None => self.note("The cluster is up".into()),
            }
            self.renew_duties();
        }
    }
}
