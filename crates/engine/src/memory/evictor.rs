//! Chooses the keys to evict.
//!
//! Each lane keeps a pool of victims. It fills that by sampling `maxmemory-samples` keys for each, in runs of
//! neighbours whose cache misses overlap, and keeping the coldest. A table is sampled in proportion to its size, so keys
//! compete on equal terms across databases, and also when hash tags put most of them in a few shards.
//!
//! A victim is remembered by its position, not its name. Whatever lies there later is evicted only if it is as cold.

use ochre_config::MaxmemoryPolicy;
use ochre_values::{Entry, Position};

use super::{Meter, Scheme};
use crate::db::Db;
use crate::engine::Conditions;
use crate::key::{DbId, KEY_SHARDS};
use crate::lane::Settings;
use crate::lock::ShardId;

#[derive(Default)]
pub(crate) struct Evictor {
    /// Each table that may have victims, with the number of keys in it and in those before.
    tables: Vec<(u64, ShardId, DbId)>,
    /// The policy and the time of that survey.
    surveyed: Option<(MaxmemoryPolicy, i64)>,
    evicted_since: u64,
    spared_in_a_row: u64,
    /// The coldest comes last.
    pool: Vec<Victim>,
    rng: fastrand::Rng,
}

pub(super) enum Outcome {
    Evicted {
        bytes: usize,
    },
    /// The next try may do better.
    Missed,
    /// The keys are locked or paused, the journal is full, or the parameters have changed.
    Obstructed,
    /// There is no key that the policy may evict.
    Exhausted,
}

struct Victim {
    coldness: i64,
    shard: ShardId,
    db: DbId,
    position: Position,
}

/// How a policy ranks keys.
#[derive(Clone, Copy)]
struct Judge {
    only_expiring: bool,
    order: Order,
}

#[derive(Clone, Copy)]
enum Order {
    Use(Meter),
    Deadline,
    Chance,
}

const POOL_LEN: usize = 16;
/// How many neighbours are sampled under one lock.
const RUN_LEN: usize = 10;
/// A survey is repeated after this long, or after evicting this share of the keys.
const SURVEY_MS: u64 = 100;
const SURVEY_SHARE: u64 = 8;
const MIN_ADAPTIVE_SAMPLES: u32 = 8;
/// After this many victims that may not go, it is taken that there are no others.
const MAX_SPARED_IN_A_ROW: u64 = 256;

impl Evictor {
    /// Leaves `db` with some database selected.
    pub(super) fn evict_one(&mut self, db: &mut Db<'_>, settings: &Settings) -> Outcome {
        let (policy, now_ms) = (settings.maxmemory_policy, db.now_ms());
        let judge = Judge::of(policy, db.engine.meter(now_ms));
        if self.surveyed.is_none_or(|(old, time_ms)| old != policy || now_ms.abs_diff(time_ms) > SURVEY_MS) {
            self.pool.clear();
            self.surveyed = None;
        }
        if self.pool.is_empty() {
            if self.surveyed.is_none() || self.evicted_since * SURVEY_SHARE >= self.keys() {
                // This is far cheaper than a survey, and a server that is out of memory gets here with every write.
                let mut censuses = (0..settings.databases).map(|id| db.engine.census(DbId(id)));
                if censuses.all(|census| if judge.only_expiring { census.expiring } else { census.keys } == 0) {
                    return Outcome::Exhausted;
                }
                self.survey(db, judge);
                self.surveyed = Some((policy, now_ms));
            }
            self.fill_pool(db, judge, settings);
        }
        let Some(victim) = self.pool.pop() else {
            self.surveyed = None;
            return Outcome::Obstructed;
        };
        if db.must_wait(None) {
            return Outcome::Obstructed;
        }
        self.evicted_since += 1;
        if db.held.lock(&[victim.shard]).is_err() {
            return Outcome::Missed;
        }
        db.id = victim.db;
        db.begin(settings.notify_keyspace_events);
        let entry = db.held.get(victim.shard).table(victim.db).and_then(|table| table.try_get(victim.position));
        // The owner of a slot that is arriving goes on changing its keys here.
        let is_spared =
            entry.is_some_and(|entry| db.engine.fates.is_arriving(entry.key()) || db.engine.is_reserved(entry.key()));
        self.spared_in_a_row = if is_spared { self.spared_in_a_row + 1 } else { 0 };
        let is_cold = entry.and_then(|entry| judge.coldness(entry)).is_some_and(|it| it >= victim.coldness);
        let outcome =
            if db.conditions.intersects(Conditions::FROZEN | Conditions::LOADING) || settings.is_stale(db.engine) {
                Outcome::Obstructed
            } else if self.spared_in_a_row > MAX_SPARED_IN_A_ROW {
                Outcome::Exhausted
            } else if is_cold && !is_spared {
                Outcome::Evicted { bytes: db.evict_at(victim.shard, victim.position) }
            } else {
                Outcome::Missed
            };
        db.leave();
        outcome
    }

    fn keys(&self) -> u64 {
        self.tables.last().map_or(0, |&(keys, ..)| keys)
    }

    fn survey(&mut self, db: &Db<'_>, judge: Judge) {
        self.tables.clear();
        self.evicted_since = 0;
        for id in (0..KEY_SHARDS).map(ShardId) {
            let Some(shard) = db.engine.locks.try_lock(id) else { continue };
            for (number, table) in shard.tables() {
                if !table.is_empty() && (!judge.only_expiring || table.earliest_deadline_ms().is_some()) {
                    self.tables.push((self.keys() + table.len() as u64, id, number));
                }
            }
        }
        if db.engine.hot.scheme() == Scheme::Adaptive {
            db.engine.tuning.adaptive.resize(self.keys());
        }
    }

    fn fill_pool(&mut self, db: &Db<'_>, judge: Judge, settings: &Settings) {
        let samples = match judge.order {
            Order::Chance => 1,
            _ if db.engine.hot.scheme() == Scheme::Adaptive => settings.maxmemory_samples.max(MIN_ADAPTIVE_SAMPLES),
            _ => settings.maxmemory_samples,
        } as usize;
        let (wanted, keys) = (POOL_LEN * samples, self.keys());
        let Self { tables, pool, rng, .. } = self;
        // Few tables are all looked at, which makes the choice among a few keys exact.
        let is_thorough = tables.len() <= wanted && (judge.only_expiring || keys <= wanted as u64);
        for turn in 0..if is_thorough { tables.len() } else { wanted } {
            let index = if is_thorough {
                turn
            } else if pool.len() < wanted {
                let key = rng.u64(..keys);
                tables.partition_point(|&(end, ..)| end <= key)
            } else {
                break;
            };
            let (_, shard, id) = tables[index];
            if let Some(table) = db.engine.locks.try_lock(shard).as_mut().and_then(|shard| shard.table(id)) {
                let run_len = if is_thorough { (wanted / tables.len()).max(RUN_LEN) } else { RUN_LEN };
                table.sample(rng, run_len, judge.only_expiring, |position, entry| {
                    pool.extend(judge.coldness(entry).map(|coldness| Victim { coldness, shard, db: id, position }));
                });
            }
        }
        // Keys often tie, and those of no table should lose more ties than others.
        rng.shuffle(pool);
        let spared = pool.len() - pool.len().div_ceil(samples).min(POOL_LEN);
        if spared > 0 {
            pool.select_nth_unstable_by_key(spared, |victim| victim.coldness);
            pool.drain(..spared);
        }
        pool.sort_unstable_by_key(|victim| victim.coldness);
    }
}

impl Judge {
    fn of(policy: MaxmemoryPolicy, meter: Meter) -> Self {
        use MaxmemoryPolicy::{AllKeysRandom, VolatileLfu, VolatileLrm, VolatileLru, VolatileRandom, VolatileTtl};
        let order = match policy {
            AllKeysRandom | VolatileRandom => Order::Chance,
            VolatileTtl => Order::Deadline,
            _ => Order::Use(meter),
        };
        let only_expiring = matches!(policy, VolatileLru | VolatileLfu | VolatileLrm | VolatileRandom | VolatileTtl);
        Self { only_expiring, order }
    }

    /// `None` for a key that the policy spares.
    #[inline]
    fn coldness(self, entry: &Entry) -> Option<i64> {
        let deadline_ms = if self.only_expiring { entry.deadline_ms()? } else { 0 };
        Some(match self.order {
            Order::Use(meter) => meter.coldness(entry.access()),
            Order::Deadline => !deadline_ms,
            Order::Chance => 0,
        })
    }
}
