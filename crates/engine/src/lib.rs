//! The keyspace, the dispatcher and the commands. Nothing here touches a socket or a file.
//!
//! An [`Engine`] is the state that all threads share. Each thread that executes commands has a [`Lane`], and each
//! connection a [`Session`], which turns request bytes into reply bytes.
#![forbid(unsafe_code)]

mod acl;
mod args;
mod backing;
mod blocking;
mod client;
mod cluster;
mod command;
mod commands;
mod context;
mod db;
mod diagnostics;
mod engine;
mod error;
mod gate;
mod group;
mod host;
mod hot_keys;
mod housekeeping;
mod journal;
mod key;
mod lane;
mod leases;
mod loading;
mod lock;
mod memory;
mod migration;
mod observers;
mod pause;
mod pubsub;
mod reclaim;
mod replication;
mod reply;
mod routing;
mod script;
mod sentinel;
mod session;
mod shard;
mod snapshot;
mod stats;
mod stopwatch;
mod storage;
mod survey;
mod tracking;
#[cfg(test)]
mod transcript;

pub use acl::Policy;
pub use backing::{Backing, Changes, Edit, Fields, Lease, Load, RowId, Rows, Ticket};
pub use client::Peer;
pub use cluster::Cluster;
pub use command::{Signature, Usage, reference};
pub use engine::Engine;
pub use group::{Group, Moment};
pub use host::{CpuTime, Embedded, Exchange, ExchangeError, ExchangeOutcome, Host, Memory};
pub use housekeeping::Housekeeper;
pub use journal::{Audience, Cut, Effect, Encoder, Sequencer, Unit};
pub use key::{DbId, Slot};
pub use lane::Lane;
pub use loading::{Arrival, Inserter, Loading, ReplayFailure, Replayer};
pub use memory::{Defragmenter, Meter, Overhead};
pub use migration::{MigrationPhase, SlotMigration, SlotSet};
pub use pause::WriteStop;
pub use replication::{
    Applier, ApplyFailure, BacklogStatus, Barrier, Contents, Copies, FailoverPhase, FailoverPlan, LinkPhase,
    LinkStatus, Position, ReplicaPhase, ReplicaStatus, Replication, ReplicationCounts, ReplicationId,
    ReplicationStatus, SyncRequest, SyncStart,
};
pub use routing::{Endpoint, Route, Routes};
pub use sentinel::Sentinel;
pub use session::{Inspector, Next, Progress, Refusal, Session};
pub use snapshot::{DbSize, Snapshot};
pub use storage::{
    Exit, Job, JobRecord, LoadProgress, LogStatus, Reload, RunningJob, Storage, StorageError, StorageStatus,
};

/// The version of Redis that ochre matches. Clients choose features by it.
pub const REDIS_VERSION: &str = "8.8.0";

/// What the lock protocol is built from. The model checker compiles `lock.rs` against its own version of this.
mod sync {
    pub(crate) use std::hint::spin_loop;
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicU16, Ordering, fence};

    pub(crate) use parking_lot::{Mutex, MutexGuard};

    /// A few microseconds, which outlasts nearly every command.
    pub(crate) const SPINS: u32 = 200;

    /// Waits for less time than a hand-off to another thread would cost the worker's other connections.
    pub(crate) fn linger<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
        mutex.try_lock_for(std::time::Duration::from_micros(500))
    }

    /// Waits for as long as a blocked request may take to notice an interruption.
    pub(crate) fn doze<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
        mutex.try_lock_for(std::time::Duration::from_millis(10))
    }

    /// A sequentially consistent fence. On x86 the locked instruction of the unlock has been one already.
    #[inline(always)]
    pub(crate) fn fence_after_unlock() {
        if cfg!(target_arch = "x86_64") {
            std::sync::atomic::compiler_fence(Ordering::SeqCst);
        } else {
            fence(Ordering::SeqCst);
        }
    }
}
