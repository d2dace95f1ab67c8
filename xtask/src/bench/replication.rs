//! Each server with a replica of its own kind: whether that keeps up, and how long a full sync takes.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ochre_testkit::Server;

use super::load::Load;
use super::report::{Table, Verdict};
use super::rounds::Rounds;
use super::workloads::{REPLICATED, STORED};
use super::{Bench, CONTESTANTS};
use crate::machine::{cpu_time, on_cores};

/// The peers would wait five seconds for more replicas.
pub(super) const ARGUMENTS: &[&str] = &["--repl-diskless-sync-delay", "0"];
/// A round takes seconds here.
const MAX_ROUNDS: u16 = 5;
const CONNECTIONS: usize = 50;
const DEPTH: usize = 64;
const WRITING_TIME: Duration = Duration::from_secs(2);
const SYNC_PATIENCE: Duration = Duration::from_secs(120);

/// A replica that were slower than its primary by a twentieth would be this far behind.
const MAX_LAG_MS: f64 = 100.0;

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let rounds = bench.options.rounds.min(MAX_ROUNDS);
    let mut table = Table::new(format!("A primary and its replica. Medians of {rounds} rounds."), &[&CONTESTANTS]);
    let cells = |figures: [f64; 3]| figures.map(|figure| format!("{figure:.2}"));

    for (name, fill) in REPLICATED.iter().filter(|(name, _)| bench.wants(&format!("{name} stream"))) {
        eprintln!("streaming {name}");
        let primaries = bench.start_contestants(&[bench.cores.server], ARGUMENTS)?;
        let replicas = bench.start_contestants(&[bench.cores.load], ARGUMENTS)?;
        for (primary, replica) in primaries.iter().zip(&replicas) {
            fill.send_to(primary)?;
            seconds_to_sync(primary, replica)?;
        }
        let mut turns: [Vec<Turn>; 3] = Default::default();
        let rates = on_cores(&[bench.cores.load], || {
            Rounds::<3>::play(rounds, |index| {
                let mut load = Load::connect(&primaries[index], CONNECTIONS)?;
                let write = || load.run_for(WRITING_TIME, fill.request, fill.numbers, DEPTH);
                let turn = Turn::of(&primaries[index], &replicas[index], write).context(CONTESTANTS[index])?;
                Ok(turns[index].push_mut(turn).writes_per_second / 1e6)
            })
        })?
        .medians();
        let median = |figure: fn(&Turn) -> f64| {
            turns.each_ref().map(|turns| {
                let mut figures = Vec::from_iter(turns.iter().map(figure));
                figures.sort_by(f64::total_cmp);
                figures[figures.len() / 2]
            })
        };
        let (lags, headrooms) = (median(|turn| turn.lag_ms), median(|turn| turn.headroom));
        table.add(
            &format!("{name}: millions a second"),
            cells(rates),
            Verdict::at_least(rates[1].max(rates[2]), rates[0]),
        );
        table.add(&format!("{name}: lag at the end, ms"), cells(lags), Verdict::at_most(MAX_LAG_MS, lags[0]));
        table.add(
            &format!("{name}: primary's CPU time / replica's"),
            cells(headrooms),
            Verdict::at_least(1.0, headrooms[0]),
        );
    }

    for (name, fills) in STORED.iter().filter(|(name, _)| bench.wants(&format!("full sync of {name}"))) {
        eprintln!("syncing {name}");
        let primaries = bench.start_contestants(&bench.cores.both(), ARGUMENTS)?;
        primaries.iter().try_for_each(|server| fills.iter().try_for_each(|fill| fill.send_to(server)))?;
        let seconds = Rounds::<3>::play(rounds, |index| {
            let replica = bench.start_contestant(index, &bench.cores.both(), ARGUMENTS)?;
            seconds_to_sync(&primaries[index], &replica).context(CONTESTANTS[index])
        })?
        .medians();
        table.add(&format!("full sync of {name}: seconds"), cells(seconds), Verdict::at_most(seconds[1], seconds[0]));
    }
    Ok(table)
}

struct Turn {
    writes_per_second: f64,
    /// From the last reply until the replica has confirmed everything.
    lag_ms: f64,
    /// How many times over a replica with a core of its own could apply the writes of a primary on one.
    headroom: f64,
}

impl Turn {
    fn of(primary: &Server, replica: &Server, write: impl FnOnce() -> anyhow::Result<u64>) -> anyhow::Result<Self> {
        let (mut client, start) = (primary.client(), Instant::now());
        let (syncs, before) = (client.info("sync_full"), [cpu_time(primary)?, cpu_time(replica)?]);
        let writes = write()?;
        let writing = start.elapsed();
        client.run("SET last write");
        ensure!(client.run("WAIT 1 20000").integer() == 1, "the replica has not caught up");
        let lag = start.elapsed() - writing;
        let times = [cpu_time(primary)? - before[0], cpu_time(replica)? - before[1]];
        ensure!(client.info("sync_full") == syncs, "the replica has needed another full sync");
        ensure!(client.run("DBSIZE") == replica.client().run("DBSIZE"), "the replica has other keys");
        Ok(Self {
            writes_per_second: writes as f64 / writing.as_secs_f64(),
            lag_ms: 1e3 * lag.as_secs_f64(),
            headroom: times[0].div_duration_f64(times[1]),
        })
    }
}

/// From REPLICAOF until the replica serves the data.
pub(super) fn seconds_to_sync(primary: &Server, replica: &Server) -> anyhow::Result<f64> {
    let (mut client, start) = (replica.client(), Instant::now());
    client.run(&format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    while client.run("INFO replication").info_field("master_link_status") != Some("up") {
        ensure!(start.elapsed() < SYNC_PATIENCE, "the sync has not ended:\n{}", replica.log());
        thread::sleep(Duration::from_millis(5));
    }
    let seconds = start.elapsed().as_secs_f64();
    ensure!(client.run("DBSIZE") == primary.client().run("DBSIZE"), "the replica has other keys");
    Ok(seconds)
}
