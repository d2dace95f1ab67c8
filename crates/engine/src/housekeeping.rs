//! The work that no request asks for: expiry by deadline, idle clients, rates and the memory limit.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ochre_values::DueCursor;

use crate::client::Part;
use crate::db::Db;
use crate::diagnostics::Diagnostics;
use crate::engine::{Conditions, Engine};
use crate::key::{DbId, KEY_SHARDS, Key};
use crate::lane::Lane;
use crate::lock::ShardId;
use crate::memory::{Ghosts, Room, Scheme};
use crate::stats::{Counter, RATED};

/// Does an engine's chores. It never waits for a lock: a busy shard is left for the next pass.
pub struct Housekeeper {
    engine: Arc<Engine>,
    lane: Lane,
    /// When the rates were last sampled, and the totals then.
    sample: (Duration, [i64; RATED.len()]),
}

/// A step holds one shard for at most 128 keys, and removes at most this many fields from each.
const FIELDS_PER_STEP: usize = 64;
/// The steps that one table gets in a pass, so that a backlog in one does not hold up the rest.
const STEPS_PER_PASS: usize = 256;
const EVICTION_TURNS_PER_PASS: usize = 16;
const SAMPLE_PERIOD: Duration = Duration::from_secs(1);
/// The shared time may be this far ahead of the clock before it is taken that the clock was set back.
const MAX_CLOCK_LEAD_MS: i64 = 1000;

impl Housekeeper {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self { engine: Arc::clone(engine), lane: Lane::new(engine), sample: (engine.started_at, [0; RATED.len()]) }
    }

    /// Does one pass, and says how long to rest before the next.
    pub fn pass(&mut self) -> Duration {
        self.lane.settings.refresh(&self.engine);
        let (engine, rest) = (&self.engine, Duration::from_secs(1) / self.lane.settings.hz.max(1));
        if engine.diagnostics.is_housekeeping_off.load(Ordering::Relaxed) {
            return rest;
        }
        let latest_ms = engine.hot.latest_ms.load(Ordering::Relaxed);
        let now_ms = engine.read_clock_ms();
        if latest_ms - now_ms > MAX_CLOCK_LEAD_MS {
            engine.hot.latest_ms.store(now_ms, Ordering::Relaxed);
        }
        let abandoned = mem::take(&mut *engine.abandoned.lock());
        engine.withdraw(abandoned);
        engine.used_and_peak_bytes();
        let unshared = Vec::from_iter(engine.budget.lingering.lock().extract_if(.., |it| !it.entry.has_views()));
        drop(unshared);
        if engine.host.monotonic_time() >= self.sample.0 + SAMPLE_PERIOD {
            self.sample_rates();
            self.close_idle_clients(now_ms);
        }
        let tracks_too_many = self.engine.trim_tracking(self.lane.settings.tracking_table_max_keys);
        let has_due_keys = self.engine.current_pause().is_none() && self.expire();
        let has_due_notes = self.tidy_notes();
        let must_evict = self.evict();
        let Lane { share, recorder, settings, .. } = &mut self.lane;
        let has_lost_keys = Db::new(&self.engine, share, recorder, DbId::default()).sweep_slots(settings);
        if tracks_too_many || has_due_keys || has_due_notes || must_evict || has_lost_keys {
            Duration::ZERO
        } else {
            rest
        }
    }

    /// Says whether there is more to do.
    fn tidy_notes(&mut self) -> bool {
        let Lane { share, recorder, settings, .. } = &mut self.lane;
        let (mut db, mut has_more) = (Db::new(&self.engine, share, recorder, DbId::default()), false);
        for shard in (0..KEY_SHARDS).map(ShardId).take_while(|_| self.engine.note_volume.bytes() > 0) {
            if db.held.lock(&[shard]).is_ok() {
                has_more |= db.tidy_notes(shard, settings);
                db.held.release();
            }
        }
        has_more
    }

    /// Says whether it made headway, and there is more to evict.
    fn evict(&mut self) -> bool {
        let Lane { share, recorder, settings, .. } = &mut self.lane;
        if self.engine.hot.scheme() == Scheme::Adaptive {
            let keys = (0..settings.databases).map(|db| self.engine.census(DbId(db)).keys.unsigned_abs());
            self.engine.tuning.adaptive.resize(keys.sum());
        }
        let (mut db, evicted) =
            (Db::new(&self.engine, share, recorder, DbId::default()), share.stats.get(Counter::EvictedKeys));
        (0..EVICTION_TURNS_PER_PASS).all(|_| db.evict(settings, 0) == Room::Coming)
            && share.stats.get(Counter::EvictedKeys) > evicted
    }

    /// Says whether it left due keys behind for lack of time.
    fn expire(&mut self) -> bool {
        let Lane { share, recorder, settings, .. } = &mut self.lane;
        let mut db = Db::new(&self.engine, share, recorder, DbId::default());
        if settings.standing.is_replica {
            return db.expire_local_keys(settings);
        }
        let (mut due_tables, mut has_backlog) = (Vec::new(), false);
        for shard in (0..KEY_SHARDS).map(ShardId) {
            if db.held.lock(&[shard]).is_ok() {
                let now_ms = db.now_ms();
                let tables = db.held.get(shard).tables();
                due_tables
                    .extend(tables.filter_map(|(id, table)| (table.earliest_deadline_ms()? < now_ms).then_some(id)));
                let shard = db.held.get(shard);
                if self.engine.hot.scheme() != Scheme::Adaptive || shard.tables().next().is_none() {
                    shard.ghosts = Ghosts::default();
                }
                db.held.release();
            }
            for id in due_tables.drain(..) {
                db.id = id;
                let mut cursor = DueCursor::default();
                has_backlog |= (0..STEPS_PER_PASS).all(|_| {
                    if db.must_wait(None) || db.held.lock(&[shard]).is_err() {
                        return false;
                    }
                    settings.refresh(&self.engine);
                    db.begin(settings.notify_keyspace_events);
                    if db.hides_expired()
                        || db.conditions.contains(Conditions::LOADING)
                        || db.engine.fates.has_arrivals(shard)
                    {
                        db.leave();
                        return false;
                    }
                    let Diagnostics { is_expiry_off, is_housekeeping_off, .. } = &self.engine.diagnostics;
                    let is_off = [is_expiry_off, is_housekeeping_off].iter().any(|it| it.load(Ordering::Relaxed));
                    if is_off {
                        db.leave();
                        return false;
                    }
                    db.restart_lap();
                    let has_more = expire_step(&mut db, shard, &mut cursor);
                    let ticks = self.engine.stopwatch.now().saturating_sub(db.lap_start);
                    self.engine.note_latency(settings, "expire-cycle", self.engine.stopwatch.duration(ticks));
                    has_more
                });
            }
        }
        has_backlog
    }

    fn sample_rates(&mut self) {
        let new = (self.engine.host.monotonic_time(), RATED.map(|counter| self.engine.lifetime_counter(counter)));
        let old = mem::replace(&mut self.sample, new);
        for ((rate, new_total), old_total) in self.engine.gauges.per_second.iter().zip(new.1).zip(old.1) {
            rate.store(((new_total - old_total) as f64 / (new.0 - old.0).as_secs_f64()) as i64, Ordering::Relaxed);
        }
    }

    fn close_idle_clients(&self, now_ms: i64) {
        let timeout_ms = i64::from(self.lane.settings.timeout) * 1000;
        for client in if timeout_ms > 0 { self.engine.clients.all() } else { Vec::new() } {
            let details = client.details();
            let is_waiting = details.is_subscribed() || details.is_blocked() || details.is_monitor;
            if now_ms - details.active_ms > timeout_ms && !is_waiting && details.part == Part::Client {
                drop(details);
                if !self.engine.is_importer(&client) {
                    client.kill(&self.engine);
                }
            }
        }
    }
}

/// Removes one group's due keys from the locked shard, unlocks it, and says whether there may be more.
fn expire_step(db: &mut Db<'_>, shard: ShardId, cursor: &mut DueCursor) -> bool {
    let (now_ms, id, mut names) = (db.now_ms(), db.id, Vec::<Box<[u8]>>::new());
    let table = db.held.get(shard).table(id);
    let has_more = table.is_some_and(|table| table.visit_due(now_ms, cursor, |entry| names.push(entry.key().into())));
    for name in names {
        db.reap(Key::new(&name), FIELDS_PER_STEP);
    }
    db.leave();
    has_more
}

#[cfg(test)]
mod tests {
    use crate::transcript::{Terminal, transcript};

    // DBSIZE and the journal show what is gone without looking a key up, which would remove it too.

    #[test]
    fn unread_keys_go_just_after_their_deadlines() {
        transcript(
            r#"
            > SET early 1 PX 10
            OK
            > SET late 1 PX 20
            OK
            > SET lasting 1
            OK
            @advance 10ms
            @housekeeping
            > DBSIZE
            (integer) 3
            @advance 1ms
            @housekeeping
            > DBSIZE
            (integer) 2
            @advance 10ms
            @housekeeping
            @journal
            SELECT 0
            SET early 1 PXAT 1700000000010
            SET late 1 PXAT 1700000000020
            SET lasting 1
            DEL early
            DEL late
        "#,
        );
    }

    #[test]
    fn only_the_current_deadline_counts() {
        let mut terminal = Terminal::new();
        for line in [
            "> MSETEX 4 extended 1 persisted 1 overwritten 1 recreated 1 PX 10",
            "> PEXPIRE extended 30",
            "> PERSIST persisted",
            "> SET overwritten 2",
            "> DEL recreated",
            "> SET recreated 2",
            "> SET shortened 1 EX 100",
            "> PEXPIRE shortened 20",
            "@journal",
        ] {
            terminal.act(line);
        }
        assert_eq!(expired_after(&mut terminal, 11), [""; 0]);
        assert_eq!(expired_after(&mut terminal, 10), ["DEL shortened"]);
        assert_eq!(expired_after(&mut terminal, 10), ["DEL extended"]);
        assert_eq!(expired_after(&mut terminal, 200_000), [""; 0]);
        assert_eq!(terminal.act("> DBSIZE"), ["(integer) 3"]);
    }

    #[test]
    fn unread_fields_go_and_the_hash_with_the_last() {
        let mut terminal = Terminal::new();
        for line in [
            "> HSET old early 1 extended 1 persisted 1",
            "> HPEXPIRE old 10 FIELDS 3 early extended persisted",
            "> HPEXPIRE old 30 FIELDS 1 extended",
            "> HPERSIST old FIELDS 1 persisted",
            "> RENAME old h",
            "@journal",
        ] {
            terminal.act(line);
        }
        assert_eq!(expired_after(&mut terminal, 10), [""; 0]);
        assert_eq!(expired_after(&mut terminal, 1), ["HDEL h early"]);
        assert_eq!(terminal.act("> HDEL h persisted"), ["(integer) 1"]);
        assert_eq!(expired_after(&mut terminal, 20), ["HDEL h persisted", "HDEL h extended"]);
        assert_eq!(terminal.act("> DBSIZE"), ["(integer) 0"]);
    }

    #[test]
    fn each_database_expires_its_own_key_of_one_name() {
        let mut terminal = Terminal::new();
        for line in ["> SET k 1 PX 10", "> COPY k k DB 3", "> COPY k k DB 15", "> PEXPIRE k 20", "@journal"] {
            terminal.act(line);
        }
        assert_eq!(expired_after(&mut terminal, 11), ["SELECT 3", "DEL k", "SELECT 15", "DEL k"]);
        assert_eq!(expired_after(&mut terminal, 10), ["SELECT 0", "DEL k"]);
    }

    #[test]
    fn a_backlog_of_more_than_one_pass_is_cleared_in_bounded_effects() {
        const FIELDS: usize = super::FIELDS_PER_STEP * super::STEPS_PER_PASS + 1000;
        let mut terminal = Terminal::new();
        for n in 0..FIELDS {
            assert_eq!(terminal.act(&format!("> HSETEX h PX 10 FIELDS 1 f{n} v")), ["(integer) 1"]);
        }
        for n in 0..3000 {
            assert_eq!(terminal.act(&format!("> SET {{h}}{n} v PX {}", 10 + n % 3 * 1000)), ["OK"]);
        }
        terminal.act("@journal");
        let effects = expired_after(&mut terminal, 11);
        let batches = effects.iter().filter_map(|effect| Some(effect.strip_prefix("HDEL h ")?.split(' ').count()));
        assert_eq!((batches.clone().sum(), batches.max()), (FIELDS, Some(super::FIELDS_PER_STEP)));
        assert_eq!(effects.iter().filter(|effect| effect.starts_with("DEL ")).count(), 1000);
        assert_eq!(terminal.act("> DBSIZE"), ["(integer) 2000"]);
    }

    /// Moves the clock, runs the housekeeper, and gives the journal.
    fn expired_after(terminal: &mut Terminal, ms: u32) -> Vec<String> {
        terminal.act(&format!("@advance {ms}ms"));
        terminal.act("@housekeeping");
        terminal.act("@journal")
    }
}
