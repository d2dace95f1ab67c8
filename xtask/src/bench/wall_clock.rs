//! The ranking as users would find it: with the real redis-benchmark, by the clock.
//!
//! The program has one core. A server with one thread has the other, and one with two threads has both.

use std::process::Command;

use anyhow::{Context, ensure};
use ochre_testkit::{Peer, Server};

use super::Bench;
use super::load::{Fill, Request};
use super::report::{Table, Verdict};
use super::rounds::Rounds;
use super::speed::CONNECTIONS;
use crate::machine::on_cores;
use crate::output_of;

/// Each contestant with one thread, and then with two.
const ENTRANTS: [&str; 6] = ["ochre", "2 workers", "Redis", "io-threads 2", "Valkey", "io-threads 2"];
const MAX_ROUNDS: u16 = 5;
/// The keys as redis-benchmark names them.
const SET: Request = Request { words: "SET key:############ <32>", reply: "+OK" };
const DEPTHS: [usize; 3] = [1, 16, 64];
/// For each connection, in a first run that is not counted.
const TRIAL_PIPELINES: usize = 20;

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let (rounds, keys) = (bench.options.rounds.min(MAX_ROUNDS), bench.options.keys);
    let title = format!(
        "Thousands of requests per second (and rank) by redis-benchmark, on {keys} keys with {CONNECTIONS} \
         connections.\nMedians of {rounds} rounds."
    );
    let mut table = Table::new(title, &[&ENTRANTS, &["best ochre / best peer"]]);
    let case = |command| DEPTHS.map(|depth| (format!("{command}, -P {depth}"), command, depth));
    let cases = ["GET", "SET"].into_iter().flat_map(case);
    let cases = Vec::from_iter(cases.filter(|(name, ..)| bench.wants(name)));
    if cases.is_empty() {
        return Ok(table);
    }
    on_cores(&[bench.cores.load], || {
        eprintln!("loading the data for redis-benchmark");
        let servers = (0..ENTRANTS.len()).map(|entrant| start(bench, entrant)).collect::<anyhow::Result<Vec<_>>>()?;
        for (name, command, depth) in cases {
            eprintln!("timing {name}");
            let run = |entrant: usize, requests| rate(&servers[entrant], command, keys, depth, requests);
            // The program takes a count and no time, so a trial finds the count that lasts for two turns.
            let trial = TRIAL_PIPELINES * CONNECTIONS * depth;
            let paces = Rounds::<6>::play(1, |entrant| run(entrant, trial))?.medians();
            let counts = paces.map(|pace| trial.max((2.0 * pace * bench.turn().as_secs_f64()) as usize));
            let rounds = Rounds::<6>::play(rounds, |entrant| run(entrant, counts[entrant]))?;
            let rates = rounds.medians();
            let rank = |rate: f64| 1 + rates.iter().filter(|&&other| other > rate).count();
            let best = |one: usize, other: usize| if rates[other] > rates[one] { other } else { one };
            let ratio = rounds.ratio(best(0, 1), best(best(2, 3), best(4, 5)));
            let figures = rates.iter().map(|&rate| format!("{:.0} ({})", rate / 1e3, rank(rate)));
            table.add(&name, figures.chain([ratio.to_string()]), Verdict::at_least(1.0, ratio.median));
        }
        Ok(table)
    })
}

fn start(bench: &Bench, entrant: usize) -> anyhow::Result<Server> {
    let (contestant, threads) = (entrant / 2, 1 + entrant % 2);
    let arguments: &[&str] = if contestant > 0 && threads == 2 { &["--io-threads", "2"] } else { &[] };
    let server = bench.start_contestant(contestant, &bench.cores.both()[..threads], arguments)?;
    Fill::once(SET, bench.options.keys).send_to(&server)?;
    Ok(server)
}

fn rate(server: &Server, command: &str, keys: u32, depth: usize, requests: usize) -> anyhow::Result<f64> {
    let port = server.port();
    let arguments =
        format!("-h 127.0.0.1 -p {port} -t {command} -r {keys} -d 32 -c {CONNECTIONS} -P {depth} -n {requests} --csv");
    let report = output_of(Command::new(Peer::Redis.program("benchmark")).args(arguments.split(' ')))?;
    // The program stops at an error, but takes a miss for an answer.
    let mut client = server.client();
    ensure!(client.try_figure("keyspace_misses")? == 0.0, "redis-benchmark has read keys that are not there");
    ensure!(client.run("DBSIZE").integer() == i64::from(keys), "redis-benchmark has written other keys");
    let rate = report.lines().find_map(|line| line.strip_prefix(&format!("\"{command}\",\""))?.split('"').next());
    rate.and_then(|rate| rate.parse().ok()).with_context(|| format!("redis-benchmark gave no rate:\n{report}"))
}
