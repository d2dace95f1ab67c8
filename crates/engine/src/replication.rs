//! What the engine and whatever replicates its data need from each other.
//!
//! The role is a parameter, `replicaof`, and changes inside a barrier. A request that finds a new role once it has its
//! locks starts again, so no write is accepted under one role and applied under another.

mod applier;
mod local_deadlines;
mod role;
mod status;

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use ochre_config::Primary;
use parking_lot::Mutex;

pub use self::applier::{Applier, ApplyFailure};
pub(crate) use self::local_deadlines::LocalDeadlines;
pub use self::role::Barrier;
pub(crate) use self::role::Standing;
pub use self::status::{
    BacklogStatus, FailoverPhase, LinkPhase, LinkStatus, Position, ReplicaPhase, ReplicaStatus, ReplicationCounts,
    ReplicationId, ReplicationStatus,
};
use crate::blocking::Waiter;
use crate::engine::Engine;
use crate::error::CommandError;
use crate::pause::WriteStop;

/// Any of these may be called under the engine's locks, so none waits for one.
pub trait Replication: Any + Send + Sync {
    /// The offset in it covers every write that has been answered, unless the append-only file lags far behind.
    fn status(&self) -> ReplicationStatus;
    /// How many replicas have confirmed a cut of the journal.
    fn copies(&self, cut: u64) -> Copies;
    /// Has the replicas say at once how far they are.
    fn request_confirmations(&self);
    /// Where a snapshot that starts now stands, if a replica could go on from there.
    fn position(&self, barrier: &mut Barrier<'_, '_>) -> Option<Position>;
    /// Changes the role.
    fn follow(&self, barrier: &mut Barrier<'_, '_>, primary: Option<Primary>);
    /// The server is a primary, and no failover is under way.
    fn start_failover(&self, barrier: &mut Barrier<'_, '_>, plan: FailoverPlan);
    fn abort_failover(&self, barrier: &mut Barrier<'_, '_>);
    /// Disowns all that was replicated so far.
    fn change_id(&self);
    /// The parameters have changed.
    fn reconfigure(&self);
    fn reset_counts(&self);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Copies {
    pub applied: usize,
    /// In an append-only file that is synced.
    pub stored: usize,
}

#[derive(Clone, Debug, Default)]
pub struct FailoverPlan {
    /// By default, the first replica that has everything.
    pub target: Option<Primary>,
    pub timeout: Option<Duration>,
    /// Whether to go ahead at the time-out, rather than give up.
    pub is_forced: bool,
}

/// What a connection has said of itself by REPLCONF, and asks for by SYNC or PSYNC.
#[derive(Clone, Debug, Default)]
pub struct SyncRequest {
    pub start: SyncStart,
    pub listening_port: u16,
    pub announced_host: Option<String>,
    /// Whether it can learn a new replication ID from a partial resync.
    pub takes_new_id: bool,
    pub is_ochre: bool,
    /// Only Valkey and ochre announce a version.
    pub major_version: Option<u8>,
    /// Whether no stream is to follow the snapshot.
    pub is_snapshot_only: bool,
    pub contents: Contents,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SyncStart {
    /// SYNC, whose client knows no offsets and confirms nothing.
    #[default]
    Untracked,
    Fresh,
    /// After `offset` bytes of a history. Either is absent if the request has nonsense in its place.
    Resume {
        id: Option<ReplicationId>,
        offset: Option<u64>,
    },
}

/// What a snapshot is to have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Contents {
    #[default]
    Everything,
    Functions,
    Nothing,
}

/// The engine's side.
#[derive(Default)]
pub(crate) struct ReplicationLink {
    replication: OnceLock<Weak<dyn Replication>>,
    /// How often the role or the routes have changed.
    term: AtomicU64,
    /// Where the primary's last write ends in its stream, and the database then. They change under that write's locks.
    applied_offset: AtomicU64,
    applied_db: AtomicU32,
    is_link_up: AtomicBool,
    pub(crate) good_replicas: AtomicUsize,
    /// Clients in WAIT or WAITAOF.
    waiters: Mutex<Vec<Weak<Waiter>>>,
    /// Until when, on the monotonic clock, a shutdown waits for replicas.
    pub(crate) shutdown_deadline: Mutex<Option<Duration>>,
    pub(crate) local_deadlines: Mutex<LocalDeadlines>,
}

/// How often a shutdown looks whether the replicas have caught up.
const SHUTDOWN_RECHECK: Duration = Duration::from_millis(2);

impl Engine {
    /// An engine without one is a primary that has no replicas.
    pub fn attach_replication(&self, replication: Weak<dyn Replication>) {
        assert!(self.replication.replication.set(replication).is_ok(), "an engine has one replication");
    }

    pub fn attached_replication(&self) -> Option<Arc<dyn Replication>> {
        self.replication.replication.get().and_then(Weak::upgrade)
    }

    /// While a replica's link is down, it serves only if `replica-serve-stale-data` says so.
    pub fn set_link_up(&self, is_up: bool) {
        self.replication.is_link_up.store(is_up, Ordering::Relaxed);
        self.review_role();
    }

    /// Blocks until no command is under way, and gives [`Replication::position`].
    pub fn position(&self) -> Option<Position> {
        self.in_barrier(|barrier| self.replication().ok()?.position(barrier))
    }

    /// The replicas that count for `min-replicas-to-write`.
    pub fn set_good_replicas(&self, count: usize) {
        if self.replication.good_replicas.swap(count, Ordering::Relaxed) != count {
            self.review_role();
        }
    }

    /// Answers the clients whose writes now have enough copies. It calls [`Replication::copies`].
    pub fn review_copies(&self) {
        let mut waiters = Vec::new();
        self.replication.waiters.lock().retain(|waiter| {
            waiter.upgrade().filter(|waiter| waiter.is_waiting()).map(|waiter| waiters.push(waiter)).is_some()
        });
        waiters.iter().for_each(|waiter| waiter.review(self));
    }

    pub(crate) fn replication(&self) -> Result<Arc<dyn Replication>, CommandError> {
        self.attached_replication().ok_or(if self.hot.is_strong {
            CommandError::ReplicationInGroup
        } else {
            CommandError::NoReplication
        })
    }

    pub(crate) fn replication_status(&self) -> ReplicationStatus {
        let of_group = self.group().map(|group| group.status());
        of_group.or_else(|| Some(self.replication().ok()?.status())).unwrap_or_default()
    }

    pub(crate) fn copies(&self, cut: u64) -> Copies {
        let of_group =
            self.group().map(|group| group.copies(cut)).map(|count| Copies { applied: count, stored: count });
        of_group.or_else(|| Some(self.replication().ok()?.copies(cut))).unwrap_or_default()
    }

    pub(crate) fn await_copies(&self, waiter: &Arc<Waiter>) {
        let mut waiters = self.replication.waiters.lock();
        if waiters.len() == waiters.capacity() {
            waiters.retain(|waiter| waiter.strong_count() > 0);
        }
        waiters.push(Arc::downgrade(waiter));
        drop(waiters);
        self.replication().iter().for_each(|replication| replication.request_confirmations());
        // The confirmation may have come before the waiter was listed.
        waiter.review(self);
    }
}

impl WriteStop {
    /// Blocks until the replicas have all writes, or `shutdown-timeout` has passed. False means SHUTDOWN ABORT.
    pub fn wait_for_replicas(&self) -> bool {
        let (engine, Ok(replication)) = (&*self.engine, self.engine.replication()) else { return true };
        let (cut, slot) = (engine.gate.next_cut(), &engine.replication.shutdown_deadline);
        let timeout = Duration::from_secs(engine.config().shutdown_timeout.into());
        slot.lock().get_or_insert(engine.host.monotonic_time() + timeout);
        replication.request_confirmations();
        loop {
            let Some(deadline) = *slot.lock() else {
                tracing::warn!("The shutdown is aborted");
                return false;
            };
            let replicas = replication.status().replicas.iter().filter(|replica| replica.confirms).count();
            let lagging = replicas.saturating_sub(replication.copies(cut).applied);
            if lagging == 0 || engine.host.monotonic_time() >= deadline {
                if lagging > 0 {
                    tracing::warn!("{lagging} of {replicas} replicas have not confirmed the last writes");
                }
                *slot.lock() = None;
                return true;
            }
            engine.host.sleep(SHUTDOWN_RECHECK);
        }
    }
}
