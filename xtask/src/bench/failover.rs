//! How long writes stop when a primary is killed, for each server under three of its own sentinels.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ochre_testkit::{Client, Deployment, Peer, Server, ServerBuilder, Value};

use super::report::{Table, Verdict};
use super::{Bench, CONTESTANTS};

const ROW: &str = "failover after kill -9";
const TARGET_SECONDS: f64 = 2.0;
/// A round takes some fifteen seconds, so `--rounds` can only lower this.
const MAX_ROUNDS: u16 = 9;
/// The timeout bounds the pause after an election that nobody wins, which by default is six minutes in Redis.
const SETTINGS: &str = "sentinel down-after-milliseconds m 1000\nsentinel failover-timeout m 5000\n";
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const LIMIT: Duration = Duration::from_secs(90);

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let rounds = bench.options.rounds.min(MAX_ROUNDS);
    let title = format!(
        "Seconds from kill -9 of a primary until a client that asks the sentinels has written again, with \
         down-after-milliseconds 1000. The median, and the range of {rounds} rounds; the target is for ochre's slowest."
    );
    let mut table = Table::new(title, &[&CONTESTANTS]);
    if !bench.wants(ROW) {
        return Ok(table);
    }
    let [redis, valkey] = Peer::ALL.map(|peer| Server::peer(peer).with_context(|| format!("{peer} is gone")));
    let programs = [Server::ochre(&bench.ochre), redis?, valkey?];
    let (mut order, mut times) = ([0, 1, 2], [const { Vec::new() }; 3]);
    for round in 1..=rounds {
        eprintln!("failing over, round {round} of {rounds}");
        fastrand::shuffle(&mut order);
        for index in order {
            times[index].push(outage(&programs[index]).context(CONTESTANTS[index])?.as_secs_f64());
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    let last = usize::from(rounds) - 1;
    let figures = times.iter().map(|times| format!("{:.2} ({:.2}-{:.2})", times[last / 2], times[0], times[last]));
    table.add(ROW, figures, Verdict::at_most(TARGET_SECONDS, times[0][last]));
    Ok(table)
}

fn outage(program: &ServerBuilder) -> anyhow::Result<Duration> {
    let three = [program; 3].map(Clone::clone);
    let mut deployment = Deployment::start(&three, &three, "127.0.0.1", SETTINGS);
    let mut sentinels = Vec::from_iter(deployment.sentinels.iter().map(Server::client));
    let mut writer = deployment.nodes[0].client();
    writer.run("SET confirmed 1");
    ensure!(writer.run("WAIT 2 0") == Value::Integer(2), "the replicas did not confirm a write");
    // The kill falls anywhere between two pings.
    sleep(Duration::from_millis(fastrand::u64(..1000)));

    let start = Instant::now();
    deployment.nodes[0].kill();
    for turn in 0.. {
        let primary = deployment.primary_named_by(&mut sentinels[turn % 3]);
        let reply =
            Client::connect(deployment.nodes[primary].address()).and_then(|mut it| it.try_call(["INCR", "confirmed"]));
        if let Ok(Value::Integer(count)) = reply.map(|reply| reply.value) {
            ensure!(count >= 2, "a confirmed write was lost");
            break;
        }
        ensure!(start.elapsed() < LIMIT, "there was no primary for {LIMIT:?}");
        sleep(POLL_INTERVAL);
    }
    Ok(start.elapsed())
}
