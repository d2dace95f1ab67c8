//! CLUSTER FAILOVER. The primary stops its writes and tells its last offset, and the replica stands for election once it
//! has got there. The primary waits twice as long as the replica tries, so that it hears of a success before it goes on.

use super::Cluster;
use crate::message::Body;
use crate::node::{Key, ME};
use crate::step::Millis;

/// Tells one manual failover from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failover {
    started_at: Millis,
}

/// The replica's side.
pub(super) struct Request {
    started_at: Millis,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    AwaitingPause,
    CatchingUp { offset: u64 },
    Cleared,
}

/// The primary's side.
pub(super) struct Handover {
    pub(super) replica: Key,
    pub(super) failover: Failover,
    /// Present once the writes have stopped.
    pub(super) offset: Option<u64>,
}

const TIME_LIMIT: Millis = 5000;

impl Cluster {
    /// Whether clients are kept waiting until this replica has reached an offset.
    pub fn is_catching_up(&self) -> bool {
        self.request.as_ref().is_some_and(|request| request.stage != Stage::Cleared)
    }

    /// With `is_forced`, the primary is not asked.
    pub(crate) fn request_failover(&mut self, primary: Key, is_forced: bool) {
        self.abandon_failovers();
        let stage = if is_forced { Stage::Cleared } else { Stage::AwaitingPause };
        self.request = Some(Request { started_at: self.now, stage });
        self.note(format!("A {} failover starts", if is_forced { "forced" } else { "manual" }));
        if !is_forced {
            self.send(Vec::from_iter(self.record.nodes[primary].outbound), self.message(Body::StartFailover));
        }
        self.review_election();
    }

    pub(crate) fn take_over(&mut self) {
        let epoch = self.next_epoch();
        self.promote(epoch);
    }

    pub(super) fn is_cleared_to_stand(&self) -> bool {
        self.request.as_ref().is_some_and(|request| request.stage == Stage::Cleared)
    }

    pub(super) fn abandon_failovers(&mut self) {
        (self.election, self.request, self.handover) = (None, None, None);
        self.renew_duties();
    }

    pub(super) fn review_request(&mut self) {
        if self.request.as_ref().is_some_and(|request| self.since(request.started_at) > TIME_LIMIT) {
            self.warn("The manual failover has timed out".into());
            self.abandon_failovers();
        }
    }

    pub(super) fn note_final_offset(&mut self, sender: Key, offset: u64) {
        let is_primary = self.me().primary() == Some(sender);
        if let Some(request) = self.request.as_mut().filter(|it| is_primary && it.stage == Stage::AwaitingPause) {
            request.stage = Stage::CatchingUp { offset };
        }
    }

    /// The link to the primary is up.
    pub(super) fn note_own_offset(&mut self, own: u64) {
        let has_caught_up = |stage| matches!(stage, Stage::CatchingUp { offset } if own >= offset);
        if let Some(request) = self.request.as_mut().filter(|request| has_caught_up(request.stage)) {
            (request.stage, self.election) = (Stage::Cleared, None);
            self.review_election();
        }
    }

    pub(super) fn start_handover(&mut self, replica: Key) {
        if self.record.nodes[replica].primary() == Some(ME) && self.me().is_primary() {
            self.note(format!("Writes are paused, so that {} can take over", self.record.nodes[replica]));
            self.handover = Some(Handover { replica, failover: Failover { started_at: self.now }, offset: None });
            self.renew_duties();
        }
    }

    pub(super) fn note_pause(&mut self, failover: Failover, offset: u64) {
        if let Some(handover) = self.handover.as_mut().filter(|it| it.failover == failover && it.offset.is_none()) {
            handover.offset = Some(offset);
            self.review_handover();
        }
    }

    pub(super) fn review_handover(&mut self) {
        let Some(Handover { replica, failover, offset }) = self.handover else { return };
        if self.since(failover.started_at) > 2 * TIME_LIMIT {
            self.warn("Writes go on, since the replica has not taken over".into());
            self.abandon_failovers();
        } else if offset.is_some() {
            self.ping(replica);
        }
    }
}
