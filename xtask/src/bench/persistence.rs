//! Snapshots, by the clock. Each server may use both cores, which it shares with the load.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ochre_testkit::{Client, Server};

use super::load::Load;
use super::memory::SETTLING;
use super::report::{Table, Verdict};
use super::rounds::Rounds;
use super::workloads::{SAVED_HASH, SAVED_STRINGS, STORED};
use super::{Bench, CONTESTANTS};
use crate::machine::family_bytes;

const ARGUMENTS: &[&str] = &["--enable-debug-command", "yes"];
/// A round takes seconds here.
const MAX_ROUNDS: u16 = 5;
const SAMPLE_PERIOD: Duration = Duration::from_millis(40);
const CONNECTIONS: usize = 50;
const DEPTH: usize = 16;

const MAX_GROWTH_PERCENT: f64 = 10.0;
const MIN_RATE_PERCENT: f64 = 50.0;
const MAX_WAIT_MS: f64 = 10.0;

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let rounds = bench.options.rounds.min(MAX_ROUNDS);
    let mut table = Table::new(format!("Snapshots, on two cores. Medians of {rounds} rounds."), &[&CONTESTANTS]);
    let start = || bench.start_contestants(&bench.cores.both(), ARGUMENTS);
    let cells = |figures: [f64; 3]| figures.map(|figure| format!("{figure:.2}"));

    if bench.wants("BGSAVE under overwrites") {
        eprintln!("saving under overwrites");
        let servers = start()?;
        servers.iter().try_for_each(|server| SAVED_STRINGS.send_to(server))?;
        // Free pages that the filling left would hide growth.
        thread::sleep(SETTLING);
        let (mut sizes, mut growth) = (Vec::new(), [0.0_f64; 3]);
        servers.iter().try_for_each(|server| family_bytes(server).map(|bytes| sizes.push(bytes)))?;
        let kept = Rounds::<3>::play(rounds, |index| {
            let (kept, peak_bytes) = save_under_overwrites(&servers[index]).context(CONTESTANTS[index])?;
            growth[index] = growth[index].max(100.0 * (peak_bytes / sizes[index] - 1.0));
            Ok(100.0 * kept)
        })?
        .medians();
        let name = "BGSAVE of 3M keys under overwrites";
        table.add(
            &format!("{name}: most memory added, %"),
            cells(growth),
            Verdict::at_most(MAX_GROWTH_PERCENT, growth[0]),
        );
        table.add(&format!("{name}: write rate kept, %"), cells(kept), Verdict::at_least(MIN_RATE_PERCENT, kept[0]));
    }

    let name = "HSET into 2M fields during BGSAVE: p99.9, ms";
    if bench.wants(name) {
        eprintln!("saving a large hash");
        let servers = start()?;
        servers.iter().try_for_each(|server| SAVED_HASH.send_to(server))?;
        let waits =
            Rounds::<3>::play(rounds, |index| tail_wait_ms(&servers[index]).context(CONTESTANTS[index]))?.medians();
        table.add(name, cells(waits), Verdict::at_most(MAX_WAIT_MS, waits[0]));
    }

    for (name, fills) in STORED.iter().filter(|(name, _)| bench.wants(&format!("saving loading {name}"))) {
        eprintln!("saving and loading {name}");
        let servers = start()?;
        servers.iter().try_for_each(|server| fills.iter().try_for_each(|fill| fill.send_to(server)))?;
        let saving = Rounds::<3>::play(rounds, |index| seconds_of(&mut servers[index].client(), "SAVE"))?;
        let loading = Rounds::<3>::play(rounds, |index| seconds_to_load(&mut servers[index].client()))?;
        for (verb, [ochre, redis, valkey]) in [("saving", saving.medians()), ("loading", loading.medians())] {
            let verdict = Verdict::at_most(redis.min(valkey), ochre);
            table.add(&format!("{verb} {name}: seconds"), cells([ochre, redis, valkey]), verdict);
        }
    }
    Ok(table)
}

/// The share of the write rate that stays during a save, and the most memory that is in use.
fn save_under_overwrites(server: &Server) -> anyhow::Result<(f64, f64)> {
    let mut load = Load::connect(server, CONNECTIONS)?;
    let mut rate_while = |goes_on: &dyn Fn() -> bool| {
        let start = Instant::now();
        let requests = load.run_while(goes_on, SAVED_STRINGS.request, SAVED_STRINGS.numbers, DEPTH)?;
        anyhow::Ok(requests as f64 / start.elapsed().as_secs_f64())
    };
    let end = Instant::now() + Duration::from_millis(500);
    let usual = rate_while(&|| Instant::now() < end)?;
    let mut peak_bytes = 0.0_f64;
    let weigh = || family_bytes(server).map(|bytes| peak_bytes = peak_bytes.max(bytes));
    let rate = during_save(server, weigh, rate_while)?;
    Ok((rate / usual, peak_bytes))
}

/// Of one client that sends a request as soon as the last is answered.
fn tail_wait_ms(server: &Server) -> anyhow::Result<f64> {
    let mut client = server.client();
    let mut waits = during_save(
        server,
        || Ok(()),
        |goes_on| {
            let mut waits = Vec::new();
            while goes_on() {
                let request =
                    format!("HSET hash key:{:08} changed:{:08}", fastrand::u32(..SAVED_HASH.numbers), waits.len());
                waits.push(1e3 * seconds_of(&mut client, &request)?);
            }
            Ok(waits)
        },
    )?;
    ensure!(waits.len() >= 1000, "the save was over after {} requests", waits.len());
    waits.sort_by(f64::total_cmp);
    Ok(waits[waits.len() * 999 / 1000])
}

/// Runs `work` from just before a BGSAVE until it has ended, and `sample` now and then beside it.
pub(super) fn during_save<T>(
    server: &Server,
    mut sample: impl FnMut() -> anyhow::Result<()> + Send,
    work: impl FnOnce(&dyn Fn() -> bool) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let (mut client, is_over) = (server.client(), AtomicBool::new(false));
    let mut watch = || {
        seconds_of(&mut client, "BGSAVE")?;
        loop {
            thread::sleep(SAMPLE_PERIOD);
            sample()?;
            let status = client.run("INFO persistence");
            if status.text().contains("rdb_bgsave_in_progress:0") {
                ensure!(status.text().contains("rdb_last_bgsave_status:ok"), "the save failed");
                return Ok(());
            }
        }
    };
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let outcome = watch();
            is_over.store(true, Ordering::Relaxed);
            outcome
        });
        let result = work(&|| !is_over.load(Ordering::Relaxed))?;
        watcher.join().expect("the watcher does not panic").map(|()| result)
    })
}

/// Loads the server's own last snapshot, which the page cache holds.
fn seconds_to_load(client: &mut Client) -> anyhow::Result<f64> {
    let keys = client.run("DBSIZE");
    seconds_of(client, "FLUSHALL SYNC")?;
    // ochre frees the keys in the background.
    thread::sleep(Duration::from_millis(500));
    let seconds = seconds_of(client, "DEBUG RELOAD NOSAVE")?;
    ensure!(client.run("DBSIZE") == keys, "the snapshot had other keys");
    Ok(seconds)
}

fn seconds_of(client: &mut Client, command: &str) -> anyhow::Result<f64> {
    let start = Instant::now();
    let reply = client.run(command);
    ensure!(!reply.is_error(), "{command} failed: {reply}");
    Ok(start.elapsed().as_secs_f64())
}
