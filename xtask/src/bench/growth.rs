//! What ten times the keys, or ten times the connections, cost for each request and each key.
//!
//! One contestant runs at a time, to spare memory, as a small and a large server that take turns. So the ratios are
//! sound, but the times of two contestants are from different minutes.

use std::thread;
use std::time::Instant;

use anyhow::{Context, ensure};
use ochre_testkit::Server;

use super::load::{Fill, Load};
use super::memory::SETTLING;
use super::report::{Table, Verdict};
use super::rounds::{Rounds, rate_by};
use super::speed::CONNECTIONS;
use super::workloads::{GET, SET};
use super::{Bench, CONTESTANTS};
use crate::machine::{cpu_time, on_cores, resident_bytes};

const MAX_ROUNDS: u16 = 9;
const DEPTH: usize = 16;
const FACTOR: u32 = 10;
const MAX_TIME_RATIO: f64 = 1.25;
const MAX_MEMORY_RATIO: f64 = 1.1;

/// A row of one contestant's column.
struct Figure {
    name: String,
    value: f64,
    /// The most that a ratio may be. Other figures have none.
    bound: Option<f64>,
}

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let rounds = bench.options.rounds.min(MAX_ROUNDS);
    let title = format!(
        "Nanoseconds of the server's CPU time per request at depth {DEPTH}, and resident bytes per key, with \
         {CONNECTIONS} connections unless stated.\nMedians of {rounds} rounds."
    );
    let wanted = |&index: &usize| bench.wants(&format!("growth {}", CONTESTANTS[index]));
    let contestants = Vec::from_iter((0..CONTESTANTS.len()).filter(wanted));
    let mut table = Table::new(title, &[&Vec::from_iter(contestants.iter().map(|&index| CONTESTANTS[index]))]);
    let mut columns = Vec::new();
    for &index in &contestants {
        eprintln!("growing {}", CONTESTANTS[index]);
        columns.push(on_cores(&[bench.cores.load], || figures(bench, index, rounds)).context(CONTESTANTS[index])?);
    }
    for (row, Figure { name, value, bound }) in columns.first().into_iter().flatten().enumerate() {
        let decimals = if bound.is_some() { 2 } else { 0 };
        let cells = columns.iter().map(|column| format!("{:.decimals$}", column[row].value));
        table.add(name, cells, bound.filter(|_| contestants[0] == 0).map(|bound| Verdict::at_most(bound, *value)));
    }
    Ok(table)
}

fn figures(bench: &Bench, contestant: usize, rounds: u16) -> anyhow::Result<Vec<Figure>> {
    let keys = [bench.options.keys, FACTOR * bench.options.keys];
    let [few, many] = keys.map(|keys| format!("{}M keys", f64::from(keys) / 1e6));
    let start = || bench.start_contestant(contestant, &[bench.cores.server], &[]);
    let servers = [start()?, start()?];
    let mut figures = Vec::new();
    let mut add = |name, value, bound| figures.push(Figure { name, value, bound });

    let bytes = fill_and_weigh(&servers, keys, contestant > 0)?;
    add(format!("bytes per key, {few}"), bytes[0], None);
    add(format!("bytes per key, {many}"), bytes[1], None);
    add(format!("bytes per key, {many} / {few}"), bytes[1] / bytes[0], Some(MAX_MEMORY_RATIO));

    let crowd = FACTOR as usize * CONNECTIONS;
    let connect = |server: usize, connections| anyhow::Ok((server, Load::connect(&servers[server], connections)?));
    let mut loads = [connect(0, CONNECTIONS)?, connect(1, CONNECTIONS)?, connect(0, crowd)?];
    for (command, request) in [("GET", GET), ("SET", SET)] {
        let times = Rounds::<3>::play(rounds, |index| {
            let (server, load) = &mut loads[index];
            let run = |duration| load.run_for(duration, request, keys[*server], DEPTH);
            Ok(1e9 / rate_by(|| cpu_time(&servers[*server]), bench.turn(), run)?)
        })?;
        let [usual, large, crowded] = times.medians();
        add(format!("{command}, {few}"), usual, None);
        add(format!("{command}, {many}"), large, None);
        add(format!("{command}, {few}, {crowd} connections"), crowded, None);
        add(format!("{command}, {many} / {few}"), times.ratio(1, 0).median, Some(MAX_TIME_RATIO));
        add(format!("{command}, {crowd} / {CONNECTIONS} connections"), times.ratio(2, 0).median, Some(MAX_TIME_RATIO));
    }
    Ok(figures)
}

/// The resident bytes per key of each, as the section on memory weighs them.
fn fill_and_weigh(servers: &[Server; 2], keys: [u32; 2], is_peer: bool) -> anyhow::Result<[f64; 2]> {
    let empty = [resident_bytes(&servers[0])?, resident_bytes(&servers[1])?];
    servers.iter().zip(keys).try_for_each(|(server, keys)| Fill::once(SET, keys).send_to(server))?;
    let filled = Instant::now();
    if is_peer {
        // Lookups finish the move to a larger table, which would take an idle peer minutes.
        servers.iter().zip(keys).try_for_each(|(server, keys)| Fill::once(GET, keys / 2).send_to(server))?;
    }
    thread::sleep(SETTLING.saturating_sub(filled.elapsed()));
    let weigh = |index: usize| {
        ensure!(!is_peer || !servers[index].client().run("MEMORY PURGE").is_error(), "a peer refused MEMORY PURGE");
        Ok((resident_bytes(&servers[index])? - empty[index]) / f64::from(keys[index]))
    };
    Ok([weigh(0)?, weigh(1)?])
}
