//! What a thread needs to execute commands without writing to memory that other threads write.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ochre_config::{Config, RdbDialect};
use ochre_rdb::{Dialect, Limits, Style};
use ochre_values::stream::{NodeLimits, Retention};
use ochre_values::{HashLimits, ListLimits, SetLimits, SortedSetLimits};
use parking_lot::Mutex;

use crate::acl::Users;
use crate::command::{Names, Table};
use crate::db::Db;
use crate::engine::Engine;
use crate::hot_keys::{ProfileShare, Sampler};
use crate::journal::{Buffer, Recorder};
use crate::key::DbId;
use crate::memory::Evictor;
use crate::replication::Standing;
use crate::routing::Routes;
use crate::session::Lookahead;
use crate::snapshot::HandOver;
use crate::stats::{Resolution, Stats};

/// One thread's statistics, journal buffer and copy of the parameters.
pub struct Lane {
    pub(crate) share: Arc<LaneShare>,
    pub(crate) settings: Settings,
    pub(crate) recorder: Recorder,
    pub(crate) rng: fastrand::Rng,
    /// Lent to each connection in turn for its replies, so that the buffer stays in the cache and idle ones hold none.
    pub(crate) spare_output: Vec<u8>,
    pub(crate) lookahead: Lookahead,
}

/// The part of a lane that other threads read. It outlives the lane, and passes to a later one.
#[repr(align(128))]
pub(crate) struct LaneShare {
    pub(crate) stats: Stats,
    pub(crate) journal: Buffer,
    pub(crate) hand_over: HandOver,
    pub(crate) sampler: Sampler,
    pub(crate) profile: Mutex<Option<ProfileShare>>,
    /// Only the lane itself locks this.
    pub(crate) evictor: Mutex<Evictor>,
    /// False for [`Lane::unseen`].
    pub(crate) is_seen: bool,
    is_taken: AtomicBool,
}

/// The parameters, and what derives from them.
pub(crate) struct Settings {
    config: Arc<Config>,
    version: u64,
    pub(crate) users: Arc<Users>,
    /// Whether a new connection must log in.
    pub(crate) needs_login: bool,
    pub(crate) names: &'static Names,
    pub(crate) standing: Standing,
    /// Present in cluster mode.
    pub(crate) routes: Option<Arc<Routes>>,
    /// `maxmemory`, or zero where that is not enforced.
    pub(crate) memory_limit: u64,
    /// Whether a write may have to take the dispatcher's careful path, for that limit or for the role.
    pub(crate) guards_writes: bool,
    /// A command that takes this long may belong in the slow log or the latency monitor.
    pub(crate) slow_ticks: u64,
    pub(crate) resolution: Resolution,
    pub(crate) hash_limits: HashLimits,
    pub(crate) list_limits: ListLimits,
    pub(crate) set_limits: SetLimits,
    pub(crate) sorted_set_limits: SortedSetLimits,
}

impl Lane {
    pub fn new(engine: &Engine) -> Self {
        Self::take(engine, true)
    }

    /// One whose commands are left out of the statistics, the slow log, MONITOR and ACL LOG.
    pub(crate) fn unseen(engine: &Engine) -> Self {
        Self::take(engine, false)
    }

    fn take(engine: &Engine, is_seen: bool) -> Self {
        let settings = Settings::load(engine);
        let mut lanes = engine.lanes.write();
        let mut alike = lanes.iter().filter(|share| share.is_seen == is_seen);
        let share = alike.find(|share| !share.is_taken.swap(true, Ordering::Acquire)).cloned();
        let share = share.unwrap_or_else(|| {
            let stats = Stats::new(settings.databases);
            Arc::clone(lanes.push_mut(Arc::new(LaneShare {
                stats,
                journal: Buffer::default(),
                hand_over: HandOver::default(),
                sampler: Sampler::default(),
                profile: Mutex::default(),
                evictor: Mutex::default(),
                is_seen,
                is_taken: true.into(),
            })))
        });
        Self {
            share,
            settings,
            recorder: Recorder::default(),
            rng: fastrand::Rng::new(),
            spare_output: Vec::new(),
            lookahead: Lookahead::default(),
        }
    }

    /// Blocks until no command is under way, and then runs `work`.
    pub(crate) fn in_barrier<R>(&mut self, engine: &Engine, work: impl FnOnce(&mut Db<'_>, &Settings) -> R) -> R {
        let mut db = Db::new(engine, &self.share, &mut self.recorder, DbId::default());
        db.held.patient = true;
        db.barrier().expect("a patient thread that holds nothing waits");
        self.settings.refresh(engine);
        let result = work(&mut db, &self.settings);
        db.finish();
        result
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.share.is_taken.store(false, Ordering::Release);
    }
}

impl Settings {
    #[inline]
    pub(crate) fn refresh(&mut self, engine: &Engine) {
        if self.is_stale(engine) {
            *self = Self::load(engine);
        }
    }

    #[inline]
    pub(crate) fn is_stale(&self, engine: &Engine) -> bool {
        self.version != engine.hot.config_version.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn stream_node_limits(&self) -> NodeLimits {
        NodeLimits { entries: self.stream_node_max_entries, bytes: self.stream_node_max_bytes }
    }

    /// For a new stream.
    #[inline]
    pub(crate) fn retention(&self) -> Retention {
        Retention { seconds: self.stream_idmp_duration, records: self.stream_idmp_maxsize }
    }

    /// For reading stored values.
    pub(crate) fn limits(&self) -> Limits {
        Limits {
            hash: self.hash_limits,
            list: self.list_limits,
            set: self.set_limits,
            sorted_set: self.sorted_set_limits,
            stream_node: self.stream_node_limits(),
            retention: self.retention(),
            max_bytes: usize::MAX,
        }
    }

    /// For storing values.
    pub(crate) fn style(&self) -> Style {
        let dialect = if self.rdb_dialect == RdbDialect::Valkey { Dialect::Valkey } else { Dialect::Redis };
        Style { dialect, retention: self.retention(), compresses: self.rdbcompression }
    }

    #[cold]
    fn load(engine: &Engine) -> Self {
        let version = engine.hot.config_version.load(Ordering::Acquire);
        // Before the role and the routes, so that a term is never seen with older ones.
        let term = engine.term();
        // The role and the routes must be of one moment, or a write could be sent to a replica's refusal.
        let (config, routes) = loop {
            let config = engine.config();
            let routes = engine.routes.lock().clone();
            if Arc::ptr_eq(&config, &engine.config()) {
                break (config, routes);
            }
        };
        let users = engine.users();
        let thresholds = [
            u64::try_from(config.slowlog_log_slower_than).ok().map(Duration::from_micros),
            Some(Duration::from_millis(config.latency_monitor_threshold)).filter(|threshold| !threshold.is_zero()),
        ];
        let standing = Standing::of(term, &config, engine.follows_group());
        let memory_limit = crate::memory::limit_of(&config, standing);
        Self {
            version,
            standing,
            routes,
            memory_limit,
            guards_writes: memory_limit != 0 || standing.is_replica,
            needs_login: !users.default_user().is_open(),
            users,
            names: engine.names.get().map_or(&Table::of(&config).names, |[for_clients, _]| for_clients),
            slow_ticks: thresholds.into_iter().flatten().min().map_or(u64::MAX, |least| engine.stopwatch.ticks(least)),
            resolution: Resolution::new(config.latency_tracking),
            hash_limits: HashLimits {
                entries: config.hash_max_listpack_entries,
                value: config.hash_max_listpack_value,
            },
            list_limits: ListLimits { max_listpack_size: config.list_max_listpack_size },
            set_limits: SetLimits {
                intset_entries: config.set_max_intset_entries,
                entries: config.set_max_listpack_entries,
                value: config.set_max_listpack_value,
            },
            sorted_set_limits: SortedSetLimits {
                entries: config.zset_max_listpack_entries,
                value: config.zset_max_listpack_value,
            },
            config,
        }
    }
}

impl Deref for Settings {
    type Target = Config;

    #[inline]
    fn deref(&self) -> &Config {
        &self.config
    }
}
