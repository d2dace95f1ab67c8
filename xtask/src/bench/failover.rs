//! How long writes stop when a primary is killed, for each server under three of its own sentinels and in a cluster.

use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ochre_testkit::{Client, Cluster, Deployment, Group, Peer, Server, ServerBuilder, Value};

use super::report::{Table, Verdict};
use super::{Bench, CONTESTANTS};

type Outage = fn(&ServerBuilder) -> anyhow::Result<Duration>;

/// Each with its target in seconds.
const ROWS: [(&str, Outage, f64); 2] =
    [("failover after kill -9", under_sentinels, 2.0), ("cluster failover after kill -9", in_a_cluster, 3.0)];
const STRONG_ROW: &str = "strong failover after kill -9";
/// A round takes some fifteen seconds, so `--rounds` can only lower this.
const MAX_ROUNDS: u16 = 9;
/// The timeout bounds the pause after an election that nobody wins, which by default is six minutes in Redis.
const SETTINGS: &str = "sentinel down-after-milliseconds m 1000\nsentinel failover-timeout m 5000\n";
/// In a cluster, it is on the first node.
const KEY: &str = "{b}confirmed";
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const LIMIT: Duration = Duration::from_secs(90);

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let rounds = bench.options.rounds.min(MAX_ROUNDS);
    let title = format!(
        "Seconds from kill -9 of a primary until a client has written again, with down-after-milliseconds or \
         cluster-node-timeout 1000. The median, and the range of {rounds} rounds; the target is for ochre's slowest."
    );
    let mut table = Table::new(title, &[&CONTESTANTS]);
    for (row, outage, target) in ROWS.into_iter().filter(|(row, ..)| bench.wants(row)) {
        let [redis, valkey] = Peer::ALL.map(|peer| Server::peer(peer).with_context(|| format!("{peer} is gone")));
        let programs = [Server::ochre(&bench.ochre), redis?, valkey?];
        let (mut order, mut times) = ([0, 1, 2], [const { Vec::new() }; 3]);
        for round in 1..=rounds {
            eprintln!("{row}, round {round} of {rounds}");
            fastrand::shuffle(&mut order);
            for index in order {
                times[index].push(outage(&programs[index]).context(CONTESTANTS[index])?.as_secs_f64());
            }
        }
        times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
        let last = usize::from(rounds) - 1;
        let figures = times.iter().map(|times| range(times));
        table.add(row, figures, Verdict::at_most(target, times[0][last]));
    }
    if bench.wants(STRONG_ROW) {
        let outage = |_| in_strong_mode(&Server::ochre(&bench.ochre)).map(|time| time.as_secs_f64());
        let mut times = (0..rounds).map(outage).collect::<anyhow::Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        let figures = [range(&times), String::new(), String::new()];
        table.add(STRONG_ROW, figures, Verdict::at_most(2.0, times[times.len() - 1]));
    }
    Ok(table)
}

/// Of sorted times.
fn range(times: &[f64]) -> String {
    format!("{:.2} ({:.2}-{:.2})", times[(times.len() - 1) / 2], times[0], times[times.len() - 1])
}

/// With the default `raft-election-timeout`.
fn in_strong_mode(program: &ServerBuilder) -> anyhow::Result<Duration> {
    let mut group = Group::start(program, 3);
    let (leader, mut others) = (group.leader(), group.others(group.leader()));
    let start = write_and_kill(&mut group.nodes[leader], 1)?;
    await_write(start, || {
        others.rotate_left(1);
        Ok(group.run(others[0], &format!("INCR {KEY}")))
    })
}

fn under_sentinels(program: &ServerBuilder) -> anyhow::Result<Duration> {
    let three = [program; 3].map(Clone::clone);
    let mut deployment = Deployment::start(&three, &three, "127.0.0.1", SETTINGS);
    let mut sentinels = Vec::from_iter(deployment.sentinels.iter().map(Server::client));
    let start = write_and_kill(&mut deployment.nodes[0], 2)?;
    await_write(start, || {
        sentinels.rotate_left(1);
        let primary = deployment.primary_named_by(&mut sentinels[0]);
        Ok(Client::connect(deployment.nodes[primary].address())?.try_call(["INCR", KEY])?.value)
    })
}

/// Three primaries, with a replica each.
fn in_a_cluster(program: &ServerBuilder) -> anyhow::Result<Duration> {
    let mut cluster = Cluster::start(&[program; 6].map(Clone::clone), 3);
    cluster.set_node_timeout(1000);
    // Pings come at their usual pace, and not at that of the tests.
    (0..6).for_each(|node| cluster.ok(node, "CONFIG SET cluster-ping-interval 0"));
    let mut client = cluster.client();
    let start = write_and_kill(&mut cluster.nodes[0], 1)?;
    await_write(start, || client.try_run(&format!("INCR {KEY}")))
}

/// Gives the moment of the kill.
fn write_and_kill(primary: &mut Server, replicas: i64) -> anyhow::Result<Instant> {
    let mut writer = primary.client();
    ensure!(writer.call(["INCR", KEY]) == Value::Integer(1), "the primary did not take a write");
    ensure!(writer.run(&format!("WAIT {replicas} 0")).integer() >= replicas, "the replicas did not confirm it");
    // The kill falls anywhere between two pings.
    sleep(Duration::from_millis(fastrand::u64(..1000)));
    let start = Instant::now();
    primary.kill();
    Ok(start)
}

fn await_write(start: Instant, mut increment: impl FnMut() -> io::Result<Value>) -> anyhow::Result<Duration> {
    loop {
        if let Ok(Value::Integer(count)) = increment() {
            ensure!(count >= 2, "a confirmed write was lost");
            return Ok(start.elapsed());
        }
        ensure!(start.elapsed() < LIMIT, "there was no primary for {LIMIT:?}");
        sleep(POLL_INTERVAL);
    }
}
