//! CLIENT PAUSE.
//!
//! A pause begins inside a barrier, and a command tests for one both before it locks and after, so nothing that the
//! pause holds back runs once CLIENT PAUSE has replied. It ends without a barrier, by whoever first sees that it is over.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::command::Command;
use crate::context::Context;
use crate::engine::{Conditions, Engine};

#[derive(Clone, Copy)]
pub(crate) struct Pause {
    pub(crate) scope: PauseScope,
    /// On the monotonic clock.
    pub(crate) end: Duration,
}

/// A pause of writes that lasts until this is dropped.
pub struct WriteStop {
    pub(crate) engine: Arc<Engine>,
    is_complete: bool,
}

/// How often the writers that a [`WriteStop`] holds back look whether it is over.
const STOP_RECHECK: Duration = Duration::from_millis(50);

/// The stricter comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PauseScope {
    Writes,
    All,
}

impl Engine {
    /// Call this inside a barrier. A pause that is on gets neither shorter nor milder.
    pub(crate) fn begin_pause(&self, new: Pause) {
        let mut pause = self.pause.lock();
        let old = pause.filter(|old| old.end > self.host.monotonic_time()).unwrap_or(new);
        *pause = Some(Pause { scope: old.scope.max(new.scope), end: old.end.max(new.end) });
        self.hot.set_condition(Conditions::PAUSED, true);
    }

    pub(crate) fn end_pause(&self) {
        self.pause.lock().iter_mut().for_each(|pause| pause.end = Duration::ZERO);
        self.review_pause();
    }

    fn review_pause(&self) {
        self.current_pause();
        // A client marks itself before it looks at the pause, so none is missed.
        let postponed = self.clients.all().into_iter().filter(|client| client.details().is_postponed);
        postponed.for_each(|client| client.waker().wake_by_ref());
    }

    pub(crate) fn current_pause(&self) -> Option<Pause> {
        let mut pause = self.pause.lock();
        *pause = pause.filter(|pause| pause.end > self.host.monotonic_time());
        let stop = self
            .has_stopped_writes()
            .then(|| Pause { scope: PauseScope::Writes, end: self.host.monotonic_time() + STOP_RECHECK });
        self.hot.set_condition(Conditions::PAUSED, pause.or(stop).is_some());
        pause.or(stop)
    }

    /// Holds writes back, whatever CLIENT UNPAUSE says, and blocks until those under way have ended, or one
    /// of them is a busy script that is not to be waited for.
    pub fn stop_writes(self: &Arc<Self>, waits_for_script: bool) -> WriteStop {
        let (mut stop, mut held) = (WriteStop::new(self), self.locks.hold());
        (held.patient, held.is_interruptible) = (true, !waits_for_script);
        stop.is_complete = held.barrier().is_ok();
        stop
    }

    /// Whether there is a [`WriteStop`].
    pub fn has_stopped_writes(&self) -> bool {
        self.write_stops.load(Ordering::Relaxed) > 0
    }
}

impl WriteStop {
    /// Writes that are under way go on.
    pub(crate) fn new(engine: &Arc<Engine>) -> Self {
        engine.write_stops.fetch_add(1, Ordering::Relaxed);
        engine.current_pause();
        Self { engine: Arc::clone(engine), is_complete: true }
    }

    /// False if a busy script, which may yet write, could not be waited for.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }
}

impl Drop for WriteStop {
    fn drop(&mut self) {
        self.engine.write_stops.fetch_sub(1, Ordering::Relaxed);
        self.engine.review_pause();
    }
}

impl Context<'_> {
    /// How much longer a pause holds the command back, if one does.
    pub(crate) fn pause_for(&self, command: &Command) -> Option<Duration> {
        let pause = self.engine.current_pause().filter(|_| !self.db.is_loading)?;
        let is_exempt = self.engine.hot.is_strong && command.opens_group_link();
        let is_held = pause.scope == PauseScope::All && !is_exempt || self.may_write(command);
        is_held.then(|| pause.end.saturating_sub(self.engine.host.monotonic_time()))
    }
}
