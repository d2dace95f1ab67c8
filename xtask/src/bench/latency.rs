//! The longest waits of SETs that arrive on a fixed schedule, at half the rate that the faster peer can sustain.
//!
//! While the keyspace grows, each server has one core and the load the other. A save needs a core of its own, so there
//! each server may use both, ochre still with one worker, and the load sleeps between pipelines to leave room.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ochre_testkit::Server;

use super::load::{Fill, Load, Schedule};
use super::persistence::during_save;
use super::report::{Table, Verdict};
use super::rounds::{Rounds, rate_by};
use super::speed::CONNECTIONS;
use super::workloads::SET;
use super::{Bench, CONTESTANTS};
use crate::machine::on_cores;

/// A round takes seconds here.
const MAX_ROUNDS: u16 = 5;
const DEPTH: usize = 16;
/// Each with the share of the waits that are no longer. The first has the target.
const QUANTILES: [(&str, f64); 4] = [("p99.9", 0.999), ("median", 0.5), ("p99", 0.99), ("longest", 1.0)];

type Waits = [Rounds<3>; QUANTILES.len()];
/// Plays so many rounds, and describes them.
type Situation = fn(&Bench, u16) -> anyhow::Result<(String, Waits)>;

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let rounds = bench.options.rounds.min(MAX_ROUNDS);
    let title = format!(
        "Milliseconds from when a pipeline of {DEPTH} SETs was due until its last reply, at half the faster peer's top \
         rate.\nMedians of {rounds} rounds."
    );
    let mut table = Table::new(title, &[&CONTESTANTS]);
    let situations: [(&str, Situation); 2] = [("growing", while_growing), ("BGSAVE", while_saving)];
    for (name, play) in situations.into_iter().filter(|(name, _)| bench.wants(name)) {
        eprintln!("timing waits: {name}");
        let (circumstances, waits) = on_cores(&[bench.cores.load], || play(bench, rounds))?;
        for (index, ((quantile, _), waits)) in QUANTILES.iter().zip(waits).enumerate() {
            let [ochre, redis, valkey] = waits.medians();
            let figures = [ochre, redis, valkey].map(|wait| format!("{wait:.2}"));
            let verdict = (index == 0).then(|| Verdict::at_most(redis.min(valkey), ochre));
            table.add(&format!("{name} {circumstances}: {quantile}"), figures, verdict);
        }
    }
    Ok(table)
}

fn while_growing(bench: &Bench, rounds: u16) -> anyhow::Result<(String, Waits)> {
    // By default this passes 2^20, where the peers double their tables.
    let keys = bench.options.keys / 8 * 5;
    let start = |index| bench.start_contestant(index, &[bench.cores.server], &[]);
    let schedule = half_of_top_rate(rounds.min(2), false, |index| {
        let server = start(index)?;
        let (mut load, mut numbers, start) = (Load::connect(&server, CONNECTIONS)?, 0..keys, Instant::now());
        let requests = load.run(SET, DEPTH, |batch| batch.extend(numbers.by_ref().take(DEPTH)))?;
        Ok(requests as f64 / start.elapsed().as_secs_f64())
    })?;
    let waits = Rounds::play_for_several(rounds, |index| {
        let (server, mut numbers) = (start(index)?, 0..);
        let next_number = || numbers.next().expect("the range has no end");
        let waits = connect(&server)?.run_on_schedule(schedule, next_number, |sent| sent < keys as usize);
        ensure!(server.client().run("DBSIZE").integer() >= keys.into(), "{} lacks keys", CONTESTANTS[index]);
        quantiles_ms(waits.context(CONTESTANTS[index])?)
    })?;
    Ok((format!("to {}", circumstances(keys, schedule)), waits))
}

fn while_saving(bench: &Bench, rounds: u16) -> anyhow::Result<(String, Waits)> {
    let (keys, cores) = (bench.options.keys / 2 * 3, bench.cores.both());
    let start_peer = |index| bench.start_contestant(index, &cores, &[]);
    let servers = [bench.start_ochre(&cores, &["--workers", "1"])?, start_peer(1)?, start_peer(2)?];
    servers.iter().try_for_each(|server| Fill::once(SET, keys).send_to(server))?;
    let schedule = half_of_top_rate(rounds, true, |index| {
        let (mut load, start) = (Load::connect(&servers[index], CONNECTIONS)?, Instant::now());
        rate_by(|| Ok(start.elapsed()), 2 * bench.turn(), |duration| load.run_for(duration, SET, keys, DEPTH))
    })?;
    let waits = Rounds::play_for_several(rounds, |index| {
        let mut load = connect(&servers[index])?;
        let write =
            |is_saving: &dyn Fn() -> bool| load.run_on_schedule(schedule, || fastrand::u32(..keys), |_| is_saving());
        quantiles_ms(during_save(&servers[index], || Ok(()), write).context(CONTESTANTS[index])?)
    })?;
    Ok((format!("of {}", circumstances(keys, schedule)), waits))
}

/// `top_rate` is given a peer's place among the contestants.
fn half_of_top_rate(
    rounds: u16,
    shares_core: bool,
    top_rate: impl Fn(usize) -> anyhow::Result<f64>,
) -> anyhow::Result<Schedule<'static>> {
    let [redis, valkey] = Rounds::play(rounds, |peer| top_rate(1 + peer).context(CONTESTANTS[1 + peer]))?.medians();
    Ok(Schedule { request: SET, depth: DEPTH, requests_per_second: redis.max(valkey) / 2.0, shares_core })
}

/// Each connection has been served once, so that accepting it is no part of a wait.
fn connect(server: &Server) -> anyhow::Result<Load> {
    let (mut load, mut numbers) = (Load::connect(server, CONNECTIONS)?, std::iter::repeat_n(0, CONNECTIONS));
    load.run(SET, 1, |batch| batch.extend(numbers.next()))?;
    Ok(load)
}

fn circumstances(keys: u32, schedule: Schedule) -> String {
    format!("{}M keys, {:.0}k a second", f64::from(keys) / 1e6, schedule.requests_per_second / 1e3)
}

fn quantiles_ms(mut waits: Vec<Duration>) -> anyhow::Result<[f64; QUANTILES.len()]> {
    ensure!(waits.len() >= 1000, "{} pipelines are too few for a p99.9; raise --keys", waits.len());
    waits.sort();
    Ok(QUANTILES.map(|(_, share)| 1e3 * waits[(share * (waits.len() - 1) as f64) as usize].as_secs_f64()))
}
