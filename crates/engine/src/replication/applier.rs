//! Executes the stream from a primary.
//!
//! Its commands are effects that the primary has decided: nothing expires for them, and no limit applies. Unlike those of a
//! file they are journaled, announced and paused as a client's are.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use crate::client::Peer;
use crate::context::Context;
use crate::engine::Engine;
use crate::key::DbId;
use crate::lane::Lane;
use crate::session::{Progress, Session};

/// A session that clients see as the primary's connection. Only one may be in use at a time.
pub struct Applier {
    engine: Arc<Engine>,
    lane: Lane,
    session: Session,
}

/// A command that had no effect here, though it had one on the primary.
#[derive(Debug)]
pub struct ApplyFailure {
    pub error: Box<[u8]>,
    /// Whether nothing was applied after it. On a writable replica, the stream goes on past what the data is to blame for.
    pub is_fatal: bool,
}

impl Applier {
    /// The stream goes on from `offset`, with `db` selected. `waker` is woken when a wait is over, or the link is killed.
    pub fn new(engine: &Arc<Engine>, peer: Peer, waker: Waker, offset: u64, db: DbId) -> Self {
        engine.replication.note_applied(offset, db);
        let session = Session::for_primary(engine, peer, waker, offset, db);
        Self { engine: Arc::clone(engine), lane: Lane::new(engine), session }
    }

    /// Like [`Session::execute`].
    pub fn apply(&mut self, input: &[u8]) -> (Progress, Option<ApplyFailure>) {
        let progress = self.session.execute(&mut self.lane, input);
        let state = self.session.drop_output(&mut self.lane);
        let is_fatal = state.blocked.is_some() || state.is_closing;
        let error = state.replay_error.take().or_else(|| is_fatal.then(|| b"a command blocks or quits"[..].into()));
        (progress, error.map(|error| ApplyFailure { error, is_fatal }))
    }

    /// Where the last whole unit that was applied ends, and the database selected there.
    pub fn position(&self) -> (u64, DbId) {
        self.session.state().whole_position()
    }

    /// Whether the primary has asked for the offset since the last call.
    pub fn take_request_for_offset(&mut self) -> bool {
        std::mem::take(&mut self.session.drop_output(&mut self.lane).is_asked_for_offset)
    }

    /// The cut of the journal that has all that was applied, for [`Applier::is_stored`].
    pub fn written_cut(&self) -> u64 {
        self.session.state().written_cut
    }

    /// Whether the append-only file is whole, and synced up to a cut.
    pub fn is_stored(&self, cut: u64) -> bool {
        self.engine.gate.is_stored(cut)
    }
}

impl super::ReplicationLink {
    fn note_applied(&self, offset: u64, db: DbId) {
        self.applied_offset.store(offset, Ordering::Relaxed);
        self.applied_db.store(db.0, Ordering::Relaxed);
    }
}

impl Context<'_> {
    /// Where the request at hand starts in the session's input.
    pub(crate) fn request_offset(&self) -> u64 {
        self.session.input_offset() + self.consumed as u64
    }

    /// Call this when a replayed request has run, before it unlocks. A barrier then knows exactly what has been applied.
    #[inline(never)]
    pub(crate) fn note_applied(&mut self) {
        let holds_any = self.db.held.has_token() || self.db.held.iter_mut().next().is_some();
        if holds_any
            && !self.db.is_loading
            && self.session.import.is_none()
            && self.session.transaction.is_none()
            && !self.session.is_closing
        {
            self.engine.replication.note_applied(self.request_offset() + self.request_len as u64, self.db.id);
        }
    }
}
