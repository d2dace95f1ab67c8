//! Changes of role: at the start, by REPLICAOF and by FAILOVER. Each happens inside a barrier.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ochre_config::{Config, Primary};
use ochre_engine::{
    Barrier, DbId, FailoverPhase, FailoverPlan, LinkPhase, LinkStatus, Position, Replication, ReplicationId, WriteStop,
};
use ochre_replication::{Failover, Verdict};
use tracing::{info, warn};

use super::{Replicator, State};

/// Whom the follower is to follow. It may change nothing once the term is over.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) primary: Primary,
    pub(super) term: u64,
}

/// A replica's link to its primary.
pub(super) struct Upstream {
    primary: Primary,
    pub(super) phase: LinkPhase,
    /// When it last went up or down.
    pub(super) changed_at: Option<Instant>,
    pub(super) has_been_up: bool,
    pub(super) heard_at: Instant,
    pub(super) read_offset: u64,
    /// What the applier is working on, and the offset at which that starts.
    pub(super) input: Option<(Arc<Vec<u8>>, u64)>,
}

/// A FAILOVER that is under way.
pub(super) struct Handover {
    /// Absent once the successor is chosen.
    choice: Option<Failover>,
    _pause: WriteStop,
}

impl Upstream {
    pub(super) fn new(primary: Primary) -> Self {
        let (phase, heard_at) = (LinkPhase::Waiting, Instant::now());
        Self { primary, phase, changed_at: None, has_been_up: false, heard_at, read_offset: 0, input: None }
    }

    pub(super) fn status(&self) -> LinkStatus {
        LinkStatus {
            primary: self.primary.clone(),
            phase: self.phase,
            age: self.changed_at.map(|at| at.elapsed()),
            has_been_up: self.has_been_up,
            silence: self.heard_at.elapsed(),
            read_offset: self.read_offset,
        }
    }
}

impl Handover {
    pub(super) fn phase(&self) -> FailoverPhase {
        if self.choice.is_some() { FailoverPhase::CatchingUp } else { FailoverPhase::HandingOver }
    }
}

impl State {
    /// Adds what the applier has got through to the stream, as the exact bytes of the primary.
    pub(super) fn relay(&mut self, now: Duration, (offset, db): (u64, DbId), config: &Config) {
        let (end, input) = (self.source.offset(), self.upstream.as_ref().and_then(|upstream| upstream.input.as_ref()));
        if let Some((bytes, start)) = input.filter(|_| offset > end) {
            self.source.append(now, &bytes[(end - start) as usize..(offset - start) as usize], config);
            self.source.select(db);
        }
    }
}

impl Replicator {
    /// Takes the configured role, with data that stands at `position`.
    pub(super) fn take_up(&self, barrier: &mut Barrier<'_, '_>, position: Option<Position>) {
        let (mut feed, primary) = (self.feed.lock(), self.engine.config().replicaof.clone());
        if let Some(position) = position {
            self.change(|state, _| state.source.adopt(self.now(), position));
            if primary.is_none() {
                // The server may have got further before it ended, and a replica with it.
                self.change(|state, _| state.source.branch(self.now(), ReplicationId::random()));
                self.start_feed(&mut feed, barrier);
            }
        }
        self.target.send_replace(primary.map(|primary| Target { primary, term: 0 }));
    }

    pub(super) fn change_role(&self, barrier: &mut Barrier<'_, '_>, primary: Option<Primary>) {
        let mut feed = self.lock_feed();
        self.settle(&mut feed, barrier);
        self.stop_feed(&mut feed, barrier);
        let (term, position) = self.change(|state, _| {
            let down_since =
                |old: Upstream| if old.phase == LinkPhase::Up { Some(Instant::now()) } else { old.changed_at };
            let changed_at = state.upstream.take().and_then(down_since);
            state.upstream = primary.clone().map(|primary| Upstream { changed_at, ..Upstream::new(primary) });
            state.term += 1;
            if primary.is_none() {
                state.source.branch(self.now(), ReplicationId::random());
            }
            (state.term, state.source.position())
        });
        match (&primary, position) {
            (Some(primary), _) => info!("This server is now a replica of {primary}"),
            (None, None) => info!("This server is now a primary"),
            (None, Some(Position { id, offset, .. })) => {
                info!("This server is now a primary, with the replication ID {id} from offset {offset} on");
                self.start_feed(&mut feed, barrier);
            }
        }
        drop(feed);
        // The term comes first: a follower that has not seen the new one has its client listed, and is killed here.
        barrier.set_primary(primary.clone());
        self.target.send_replace(primary.map(|primary| Target { primary, term }));
        self.wake_feeder();
    }

    pub(super) fn start_handover(&self, barrier: &mut Barrier<'_, '_>, plan: FailoverPlan) {
        match &plan.target {
            Some(target) => info!("FAILOVER: writes are paused until {target} has them all"),
            None => info!("FAILOVER: writes are paused until a replica has them all"),
        }
        let pause = barrier.stop_writes(&self.engine);
        self.settle(&mut self.lock_feed(), barrier);
        self.change(|state, _| {
            let choice = Some(Failover::new(self.now(), plan));
            state.handover = Some(Handover { choice, _pause: pause });
        });
        self.request_confirmations();
        self.wake_feeder();
    }

    pub(super) fn advance_handover(&self) {
        if self.verdict() == Verdict::Wait {
            return;
        }
        // FAILOVER ABORT may come first, and a transaction around FAILOVER may have written after it.
        let settled_verdict = |barrier: &mut Barrier<'_, '_>| {
            self.settle(&mut self.feed.lock(), barrier);
            self.verdict()
        };
        self.engine.in_barrier(|barrier| match settled_verdict(barrier) {
            Verdict::Wait => self.request_confirmations(),
            Verdict::GiveUp => self.abort_handover(barrier, "no replica has caught up in time"),
            Verdict::HandOver(successor) => {
                self.state.lock().handover.iter_mut().for_each(|handover| handover.choice = None);
                self.change_role(barrier, Some(successor));
            }
        });
    }

    pub(super) fn abort_handover(&self, barrier: &mut Barrier<'_, '_>, reason: &str) {
        let Some(handover) = self.state.lock().handover.take() else { return };
        warn!("FAILOVER is aborted: {reason}");
        if handover.phase() == FailoverPhase::HandingOver {
            self.change_role(barrier, None);
        }
    }

    fn verdict(&self) -> Verdict {
        let (state, now) = (self.state.lock(), self.now());
        let choice = state.handover.as_ref().and_then(|handover| handover.choice.as_ref());
        choice
            .map_or(Verdict::Wait, |choice| choice.step(now, state.written_offset, &state.source.status(now).replicas))
    }
}
