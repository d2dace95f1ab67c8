//! The state that all threads share.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bitflags::bitflags;
use crossbeam_utils::CachePadded;
use ochre_config::{AppendFsync, Config};
use ochre_values::Table;
use parking_lot::{Mutex, RwLock};

use crate::acl::{self, Users};
use crate::backing::BackingLink;
use crate::client::Clients;
use crate::command::Names;
use crate::diagnostics::Diagnostics;
use crate::error::CommandError;
use crate::gate::Gate;
use crate::group::GroupLink;
use crate::host::Host;
use crate::hot_keys::Profile;
use crate::journal::Readers;
use crate::key::CHANNEL_SHARD;
use crate::lane::LaneShare;
use crate::leases::Volume;
use crate::lock::Locks;
use crate::memory::{Budget, Scheme, Tuning};
use crate::migration::Migrations;
use crate::observers::Registration;
use crate::pause::Pause;
use crate::pubsub::Broker;
use crate::replication::ReplicationLink;
use crate::routing::{Fates, Routes};
use crate::script::Scripts;
use crate::shard::Shard;
use crate::stats::Gauges;
use crate::stopwatch::Stopwatch;
use crate::storage::StorageLink;
use crate::tracking::Trackers;

/// One server's keys, clients and parameters.
pub struct Engine {
    pub(crate) locks: Locks<Shard>,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) sentinel: OnceLock<Arc<dyn crate::Sentinel>>,
    pub(crate) cluster: OnceLock<Arc<dyn crate::Cluster>>,
    pub(crate) group: GroupLink,
    pub(crate) backing: BackingLink,
    pub(crate) hot: Hot,
    pub(crate) config: Mutex<Arc<Config>>,
    pub(crate) users: Mutex<Arc<Users>>,
    pub(crate) acl_log: Mutex<acl::Log>,
    /// Held while the configuration file or the ACL file is written.
    pub(crate) rewriting: Mutex<()>,
    /// For clients and for replays, if any command is renamed.
    pub(crate) names: OnceLock<&'static [Names; 2]>,
    /// One for each lane that has existed at the same time.
    pub(crate) lanes: RwLock<Vec<Arc<LaneShare>>>,
    pub(crate) clients: Clients,
    pub(crate) broker: Broker,
    pub(crate) gauges: Gauges,
    pub(crate) stopwatch: CachePadded<Stopwatch>,
    pub(crate) diagnostics: Diagnostics,
    /// The current or the last session of HOTKEYS.
    pub(crate) profile: Mutex<Option<Profile>>,
    pub(crate) trackers: Trackers,
    pub(crate) note_volume: Volume,
    pub(crate) pause: Mutex<Option<Pause>>,
    pub(crate) scripts: Scripts,
    /// Registrations whose shards were busy when their clients were done with them.
    pub(crate) abandoned: Mutex<Vec<Registration>>,
    /// How many threads are patient, and so may be blocked on a lock.
    pub(crate) patient_threads: AtomicUsize,
    /// How many [`WriteStop`](crate::WriteStop)s there are.
    pub(crate) write_stops: AtomicUsize,
    pub(crate) readers: Mutex<Readers>,
    pub(crate) gate: Gate,
    pub(crate) budget: Budget,
    pub(crate) tuning: Tuning,
    pub(crate) storage: StorageLink,
    pub(crate) replication: ReplicationLink,
    /// Present in cluster mode.
    pub(crate) routes: Mutex<Option<Arc<Routes>>>,
    pub(crate) fates: Fates,
    pub(crate) migrations: Mutex<Migrations>,
    /// What a flush has taken out of the shards while a snapshot still needs it.
    pub(crate) flushed_tables: Mutex<Vec<Table>>,
    pub(crate) run_id: String,
    pub(crate) started_at: Duration,
}

/// What every command reads, on a cache line that is written at most once a millisecond.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Hot {
    /// The latest wall time that any thread has used. A key that one saw expire is then dead for all.
    pub(crate) latest_ms: AtomicI64,
    pub(crate) config_version: AtomicU64,
    recording: AtomicU8,
    scheme: AtomicU8,
    /// Whether any client tracks keys by prefix.
    pub(crate) is_broadcasting: AtomicBool,
    pub(crate) is_replica: AtomicBool,
    pub(crate) is_cluster: bool,
    pub(crate) is_strong: bool,
    /// Whether there is an `origin-map`.
    pub(crate) is_backed: bool,
    conditions: AtomicU32,
}

bitflags! {
    /// Unusual states of the whole server. They share a word, so that while there is none a request tests them all at once.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) struct Conditions: u32 {
        /// CLIENT PAUSE, which may have run out.
        const PAUSED = 1 << 1;
        const MONITORED = 1 << 2;
        /// HOTKEYS has a session, which may have run out.
        const PROFILED = 1 << 16;
        /// DEBUG SLEEP, which holds the token.
        const ASLEEP = 1 << 3;
        /// A script has run for longer than `busy-reply-threshold`.
        const BUSY = 1 << 4;
        const LOADING = 1 << 5;
        /// The last snapshot could not be written.
        const SAVE_FAILED = 1 << 6;
        /// The append-only file cannot be written.
        const LOG_FAILED = 1 << 7;
        /// A replica has lost its primary, and must not serve meanwhile.
        const STALE = 1 << 8;
        /// Fewer replicas keep up than `min-replicas-to-write` asks for.
        const LACKS_REPLICAS = 1 << 9;
        /// Only in a command's own copy: it is a client's write, for which keys expire even on a replica.
        const WRITING = 1 << 10;
        /// There is an `origin-map`, so any request may concern a row.
        const BACKED = 1 << 11;
        /// Those under which expiry only hides keys.
        const FROZEN = Self::PAUSED.bits() | Self::LOG_FAILED.bits();
    }

    /// What a command must do at its end for those who keep the data. Each begins inside a barrier.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) struct Recording: u8 {
        const JOURNAL = 1;
        /// Output waits until what it depends on is safe.
        const GATE = 1 << 1;
        const SNAPSHOT = 1 << 2;
    }
}

impl Hot {
    #[inline(always)]
    pub(crate) fn recording(&self) -> Recording {
        Recording::from_bits_retain(self.recording.load(Ordering::Acquire))
    }

    pub(crate) fn set_recording(&self, recording: Recording, is_on: bool) {
        if is_on {
            self.recording.fetch_or(recording.bits(), Ordering::Release);
        } else {
            self.recording.fetch_and(!recording.bits(), Ordering::Release);
        }
    }

    #[inline(always)]
    pub(crate) fn scheme(&self) -> Scheme {
        Scheme::from_number(self.scheme.load(Ordering::Relaxed))
    }

    pub(crate) fn set_scheme(&self, scheme: Scheme) {
        self.scheme.store(scheme as u8, Ordering::Relaxed);
    }

    pub(crate) fn is_replica(&self) -> bool {
        self.is_replica.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn conditions(&self) -> Conditions {
        Conditions::from_bits_retain(self.conditions.load(Ordering::Relaxed))
    }

    pub(crate) fn set_condition(&self, condition: Conditions, holds: bool) {
        match (self.conditions().contains(condition), holds) {
            (false, true) => _ = self.conditions.fetch_or(condition.bits(), Ordering::Relaxed),
            (true, false) => _ = self.conditions.fetch_and(!condition.bits(), Ordering::Relaxed),
            _ => {}
        }
    }
}

/// Forty hexadecimal digits.
fn random_id() -> String {
    (0..40).map(|_| fastrand::digit(16)).collect()
}

impl Engine {
    pub fn new(config: Config, host: Arc<dyn Host>) -> Arc<Self> {
        let shards = (0..=CHANNEL_SHARD.0).map(|_| Shard::new(config.cluster_enabled));
        let blocking_host = Arc::clone(&host);
        let engine = Arc::new(Self {
            locks: Locks::new(shards, move || blocking_host.hand_off()),
            sentinel: OnceLock::new(),
            cluster: OnceLock::new(),
            group: GroupLink::default(),
            backing: BackingLink::default(),
            hot: Hot {
                is_cluster: config.cluster_enabled,
                is_strong: config.is_strong(),
                is_backed: !config.origin_map.is_empty(),
                ..Hot::default()
            },
            routes: Mutex::new(config.cluster_enabled.then(Arc::default)),
            migrations: Mutex::default(),
            fates: Fates::new(config.cluster_enabled),
            users: Mutex::new(Arc::new(Users::of(&config))),
            acl_log: Mutex::default(),
            rewriting: Mutex::default(),
            names: OnceLock::new(),
            config: Mutex::new(Arc::new(config)),
            lanes: RwLock::default(),
            clients: Clients::default(),
            broker: Broker::default(),
            gauges: Gauges::default(),
            stopwatch: Stopwatch::new(host.cycle_counter()).into(),
            diagnostics: Diagnostics::default(),
            profile: Mutex::default(),
            trackers: Trackers::default(),
            note_volume: Volume::default(),
            pause: Mutex::default(),
            scripts: Scripts::default(),
            abandoned: Mutex::default(),
            patient_threads: AtomicUsize::new(0),
            write_stops: AtomicUsize::new(0),
            readers: Mutex::default(),
            gate: Gate::default(),
            budget: Budget::default(),
            tuning: Tuning::default(),
            storage: StorageLink::default(),
            replication: ReplicationLink::default(),
            flushed_tables: Mutex::default(),
            run_id: random_id(),
            started_at: host.monotonic_time(),
            host,
        });
        engine.hot.set_condition(Conditions::BACKED, engine.hot.is_backed);
        engine.tune_eviction(&engine.config());
        engine.review_role();
        engine.budget.start_up_bytes.store(engine.host.used_bytes(), Ordering::Relaxed);
        engine
    }

    /// The parameters now in effect.
    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.config.lock())
    }

    /// Call this inside a barrier.
    pub(crate) fn set_config(&self, config: Config) {
        self.tune_eviction(&config);
        *self.config.lock() = Arc::new(config);
        self.hot.config_version.fetch_add(1, Ordering::Release);
        self.review_role();
        self.review_gate();
        self.review_waiters();
        self.review_clients();
    }

    /// Ends each WAITAOF if there is no append-only file to wait for.
    pub(crate) fn review_waiters(&self) {
        // The lock keeps a verdict on old parameters from reaching a client that waits under the new.
        let config = self.config.lock();
        let waiters =
            if config.appendonly || config.is_strong() { Vec::new() } else { self.gate.take_waiters(u64::MAX) };
        drop(config);
        waiters.iter().for_each(|waiter| _ = waiter.answer(self, |reply| reply.error(&CommandError::WaitWithoutLog)));
    }

    /// Call this inside a barrier.
    pub(crate) fn review_gate(&self) {
        let is_always = self.config().appendfsync == AppendFsync::Always || self.hot.is_strong;
        self.hot.set_recording(Recording::GATE, is_always && self.gate.is_backed.load(Ordering::Relaxed));
    }

    /// Reads the wall clock, in Unix milliseconds.
    #[inline]
    pub(crate) fn read_clock_ms(&self) -> i64 {
        let wall_ms = self.host.wall_time().as_millis() as i64;
        if wall_ms > self.hot.latest_ms.load(Ordering::Relaxed) {
            self.hot.latest_ms.fetch_max(wall_ms, Ordering::Relaxed);
        }
        wall_ms
    }

    /// Removes the records of watches and waits that are over. The caller must hold no lock.
    pub(crate) fn withdraw(&self, registrations: impl IntoIterator<Item = Registration>) {
        for registration in registrations {
            match self.locks.try_lock(registration.key.key().shard()) {
                Some(mut shard) => shard.withdraw(&registration),
                None => self.abandoned.lock().push(registration),
            }
        }
    }
}
