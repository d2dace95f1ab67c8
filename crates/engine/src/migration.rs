//! Moves of whole slots between two ochre nodes.
//!
//! The source sends a snapshot of the slots as commands, then their part of the journal, and at last pauses its writes
//! and has the target take over. Until then the source serves the slots as ever, and the target hides what it has of them.
//! So a move that fails or is cancelled has changed nothing: the target just deletes its copy.
//!
//! | From the source | The target |
//! | --- | --- |
//! | `CLUSTER IMPORTSLOTS BEGIN name source-id first last...` | deletes what it has in the slots, and from then on replays all that the connection sends, answering only these three and an error |
//! | `CLUSTER IMPORTSLOTS SYNC` | answers once all so far is in its append-only file and on its replicas |
//! | `CLUSTER IMPORTSLOTS COMMIT ms epoch` | does that too, and takes the slots under a higher epoch, unless its last answer is over `ms` old |
//!
//! The pause begins after that last answer and lasts at least twice as long, so no commit begins after its end. One that
//! has begun can still go unanswered: the target may die or stall with its claim stored and untold. The source then stays
//! paused until the bus brings the claim, or most primaries have spoken without knowing of it. In that case it takes an
//! epoch above the one that the target can have taken, so that a late claim loses.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::args::Args;
use crate::client::Client;
use crate::cluster::Cluster;
use crate::command::Command;
use crate::context::Context;
use crate::engine::Engine;
use crate::error::CommandError;
use crate::key::{SLOTS, Slot};
use crate::replication::Barrier;
use crate::routing::{Fate, Route, Routes};

/// One move, on either of its two nodes.
pub struct SlotMigration {
    pub name: String,
    pub source: String,
    pub target: String,
    pub slots: SlotSet,
    /// On the target, the source's connection.
    pub(crate) importer: Option<Weak<Client>>,
    pub(crate) created_ms: i64,
    pub(crate) progress: Mutex<Progress>,
}

#[derive(Clone)]
pub struct SlotSet(Box<[bool]>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MigrationPhase {
    /// For its turn, or for the target.
    Waiting,
    Snapshot,
    Streaming,
    /// Writes are paused. It can no longer be cancelled.
    HandingOver,
    Receiving,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Clone)]
pub(crate) struct Progress {
    pub(crate) phase: MigrationPhase,
    pub(crate) message: String,
    pub(crate) updated_ms: i64,
    /// When the target last answered, in Unix milliseconds and on the monotonic clock.
    pub(crate) answered: (i64, Duration),
    pub(crate) waiting_bytes: u64,
    /// Whether the target has given up its copy. Its slots may be arriving from another move by now.
    is_abandoned: bool,
}

/// The newest first.
#[derive(Default)]
pub(crate) struct Migrations(VecDeque<Arc<SlotMigration>>);

impl SlotSet {
    #[inline]
    pub fn contains(&self, slot: Slot) -> bool {
        self.0[usize::from(slot.number())]
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        (0..SLOTS).filter_map(Slot::new).filter(|&slot| self.contains(slot))
    }

    /// The first and the last of each run.
    pub fn ranges(&self) -> Vec<[u16; 2]> {
        let numbers = Vec::from_iter(self.iter().map(Slot::number));
        numbers.chunk_by(|one, next| one + 1 == *next).map(|run| [run[0], run[run.len() - 1]]).collect()
    }

    /// Says whether it is new.
    pub(crate) fn insert(&mut self, slot: Slot) -> bool {
        !mem::replace(&mut self.0[usize::from(slot.number())], true)
    }
}

impl Default for SlotSet {
    fn default() -> Self {
        Self(vec![false; SLOTS.into()].into())
    }
}

impl MigrationPhase {
    pub(crate) fn is_final(self) -> bool {
        self >= Self::Succeeded
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Snapshot => "snapshot",
            Self::Streaming => "streaming",
            Self::HandingOver => "handing-over",
            Self::Receiving => "receiving",
            Self::Succeeded => "success",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl Progress {
    pub(crate) fn new(phase: MigrationPhase, engine: &Engine) -> Self {
        let (now_ms, message) = (engine.read_clock_ms(), String::new());
        let answered = (now_ms, engine.host.monotonic_time());
        Self { phase, message, updated_ms: now_ms, answered, waiting_bytes: 0, is_abandoned: false }
    }
}

impl SlotMigration {
    /// Gives the reason if it is over.
    pub fn check(&self) -> Result<(), String> {
        let progress = self.progress.lock();
        if progress.phase.is_final() { Err(progress.message.clone()) } else { Ok(()) }
    }

    /// Goes on to a later phase, unless it is over.
    pub fn advance(&self, engine: &Engine, phase: MigrationPhase, message: &str) -> Result<(), String> {
        self.advance_if(engine, phase, message, |_| true)
    }

    pub fn note_answer(&self, engine: &Engine) {
        self.progress.lock().answered = (engine.read_clock_ms(), engine.host.monotonic_time());
    }

    pub fn note_waiting(&self, bytes: u64) {
        self.progress.lock().waiting_bytes = bytes;
    }

    /// Whether this node still has each of the slots, and moves none of them key by key.
    pub fn is_owned(&self, engine: &Engine) -> bool {
        let routes = engine.routes.lock().clone();
        routes.is_some_and(|routes| self.slots.iter().all(|slot| routes.of(slot) == Route::Own))
    }

    /// Whether the bus has the target as the owner.
    pub fn has_arrived(&self, engine: &Engine) -> bool {
        self.slots.iter().all(|slot| bus(engine).owner_of(slot).as_ref() == Some(&self.target))
    }

    /// The epoch for a COMMIT that is settled within `time`.
    pub fn offer(&self, engine: &Engine, time: Duration) -> u64 {
        bus(engine).offer(time)
    }

    /// Whether a claim that the target has made before the last `time` would have come to light.
    pub fn is_informed(&self, engine: &Engine, time: Duration) -> bool {
        bus(engine).hears_majority(time)
    }

    /// The target has said that it has taken over.
    pub fn hand_over(&self, barrier: &mut Barrier<'_, '_>) -> Result<(), String> {
        let (engine, slots) = (barrier.db.engine, Vec::from_iter(self.slots.iter()));
        // If the bus was faster this fails, but it still brings the routes up to date before the pause ends.
        let outcome = bus(engine).transfer(barrier, &slots, self.target.as_bytes(), 0);
        if self.is_owned(engine) { outcome } else { Ok(()) }
    }

    /// Outbids the claim that the target may have stored, unless it is known by now.
    pub fn reclaim(&self, barrier: &mut Barrier<'_, '_>) -> Result<(), String> {
        let cluster = bus(barrier.db.engine);
        cluster.settle(barrier);
        if !self.is_owned(barrier.db.engine) {
            return Ok(());
        }
        cluster.transfer(barrier, &[], self.source.as_bytes(), cluster.offer(Duration::ZERO) + 1)?;
        cluster.await_stored()
    }

    /// Says whether it did. Once the target may have taken over, only its answer counts.
    pub(crate) fn stop(&self, engine: &Engine, phase: MigrationPhase, message: &str) -> bool {
        self.advance_if(engine, phase, message, |phase| phase != MigrationPhase::HandingOver).is_ok()
    }

    /// Call this when the source's connection writes no more.
    pub(crate) fn end_import(&self, engine: &Engine, message: &str) {
        self.stop(engine, MigrationPhase::Failed, message);
        let mut progress = self.progress.lock();
        if progress.phase != MigrationPhase::Succeeded && !mem::replace(&mut progress.is_abandoned, true) {
            let arriving = self.slots.iter().filter(|&slot| engine.fates.is(slot, Fate::Arriving));
            arriving.for_each(|slot| engine.fates.set(slot, Fate::Doomed));
        }
    }

    /// Ends an import from outside its connection, which runs nothing more once a new term has begun. Call this inside a barrier.
    pub(crate) fn abort_import(&self, engine: &Engine, phase: MigrationPhase, message: &str) {
        self.stop(engine, phase, message);
        if self.check().is_err() {
            self.importer.iter().filter_map(Weak::upgrade).for_each(|client| client.kill(engine));
            self.end_import(engine, message);
        }
    }

    /// Whether the source has each of the slots, and the target moves none of them key by key.
    pub(crate) fn is_importable(&self, engine: &Engine, routes: &Routes) -> bool {
        let is_theirs = |slot| bus(engine).owner_of(slot).as_ref() == Some(&self.source);
        self.slots.iter().all(|slot| matches!(routes.of(slot), Route::Foreign { .. }) && is_theirs(slot))
    }

    fn advance_if(
        &self,
        engine: &Engine,
        phase: MigrationPhase,
        message: &str,
        may_leave: impl FnOnce(MigrationPhase) -> bool,
    ) -> Result<(), String> {
        let mut progress = self.progress.lock();
        if progress.phase.is_final() || !may_leave(progress.phase) {
            return Err(progress.message.clone());
        }
        (progress.phase, progress.message, progress.updated_ms) = (phase, message.into(), engine.read_clock_ms());
        let Self { name, source, target, .. } = self;
        match phase {
            MigrationPhase::Succeeded => tracing::info!("The slots of move {name} have gone from {source} to {target}"),
            _ if phase.is_final() => tracing::warn!("The slots of move {name} stay with {source}: {message}"),
            _ => {}
        }
        Ok(())
    }
}

fn bus(engine: &Engine) -> &dyn Cluster {
    engine.cluster().expect("only a cluster moves slots")
}

impl Migrations {
    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<SlotMigration>> {
        self.0.iter()
    }

    pub(crate) fn active(&self) -> impl Iterator<Item = &Arc<SlotMigration>> {
        self.all().filter(|migration| migration.check().is_ok())
    }

    /// Of those that are over, `kept` stay listed.
    pub(crate) fn add(&mut self, migration: &Arc<SlotMigration>, kept: usize) {
        let mut ended = 0..;
        self.0.retain(|it| it.check().is_ok() || ended.next().is_some_and(|earlier| earlier < kept));
        self.0.push_front(Arc::clone(migration));
    }
}

impl Engine {
    /// Call this inside the barrier of a change that the other node of a move would not learn of.
    pub(crate) fn fail_migrations(&self, reason: &str) {
        for migration in self.migrations.lock().active() {
            migration.stop(self, MigrationPhase::Failed, reason);
        }
    }

    /// Ends the moves whose slots have changed hands, or are now moved key by key. Call this inside the barrier of that.
    pub(crate) fn review_migrations(&self, routes: &Routes) {
        const REASON: &str = "a slot has another owner by now, or is being moved key by key";
        let is_open = |progress: &Progress| progress.phase != MigrationPhase::Succeeded && !progress.is_abandoned;
        for migration in self.migrations.lock().all().filter(|it| is_open(&it.progress.lock())) {
            if migration.importer.is_none() && migration.slots.iter().any(|slot| routes.of(slot) != Route::Own) {
                migration.stop(self, MigrationPhase::Failed, REASON);
            } else if migration.importer.is_some() && !migration.is_importable(self, routes) {
                migration.abort_import(self, MigrationPhase::Failed, REASON);
            }
        }
    }

    /// Such a client is silent for as long as its snapshot takes.
    pub(crate) fn is_importer(&self, client: &Client) -> bool {
        self.migrations
            .lock()
            .active()
            .filter_map(|it| it.importer.as_ref())
            .any(|it| std::ptr::eq(it.as_ptr(), client))
    }

    /// Call this inside the barrier of a change of role.
    pub(crate) fn kill_importers(&self) {
        let migrations = self.migrations.lock();
        migrations.all().filter_map(|it| it.importer.as_ref()?.upgrade()).for_each(|client| client.kill(self));
    }
}

impl Context<'_> {
    /// An importer has its user's rights, and only in the slots that it brings.
    #[cold]
    pub(crate) fn admit_import(&mut self, command: &Command, args: Args<'_>) -> Result<(), CommandError> {
        let mut slots = args.places().iter().flatten().map(|place| place.slot).peekable();
        let is_own = |slot| self.session.import.as_ref().is_some_and(|import| import.slots.contains(slot));
        let is_within = slots.peek().is_some() && slots.all(is_own) && !command.runs_script();
        if !is_within && !["select", "cluster|importslots"].contains(&&*command.name) {
            return Err(CommandError::NoEffect);
        }
        self.authorize(command, &args, self.setting())
            .map_err(|denial| denial.error(b"NOPERM ", command, &self.session.user.name))
    }
}
