//! Moving a third of a node's slots: atomically in ochre and Valkey, and key by key with redis-cli in Redis.

use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ochre_testkit::{Cluster, Peer, Server, ServerBuilder};

use super::load::Fill;
use super::report::{Table, Verdict};
use super::rounds::Rounds;
use super::workloads::SET;
use super::{Bench, CONTESTANTS};

const ROW: &str = "resharding 5461 slots of 1M keys";
const KEYS: u32 = 1_000_000;
const SLOTS: u16 = 5461;
const TARGET: f64 = 3.0;
/// A round takes seconds here.
const MAX_ROUNDS: u16 = 3;
const LIMIT: Duration = Duration::from_secs(300);

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let rounds = bench.options.rounds.min(MAX_ROUNDS);
    let title = format!(
        "Seconds until the target has the slots and the source has deleted their keys. Medians of {rounds} rounds."
    );
    let mut table = Table::new(title, &[&CONTESTANTS, &["Redis / ochre"]]);
    if bench.wants(ROW) {
        let [redis, valkey] = Peer::ALL.map(|peer| Server::peer(peer).with_context(|| format!("{peer} is gone")));
        let programs = [Server::ochre(&bench.ochre), redis?, valkey?];
        let seconds = Rounds::<3>::play(rounds, |index| {
            eprintln!("resharding {}", CONTESTANTS[index]);
            reshard(&programs[index], index != 1).context(CONTESTANTS[index])
        })?;
        let (ratio, medians) = (seconds.ratio(1, 0), seconds.medians().map(|seconds| format!("{seconds:.2}")));
        table.add(ROW, medians.into_iter().chain([ratio.to_string()]), Verdict::at_least(TARGET, ratio.median));
    }
    Ok(table)
}

/// The first of two primaries has all slots and keys at the start.
fn reshard(program: &ServerBuilder, is_atomic: bool) -> anyhow::Result<f64> {
    let mut cluster = Cluster::apart(&[program.clone(), program.clone()]);
    cluster.ok(0, "CLUSTER ADDSLOTSRANGE 0 16383");
    cluster.meet(0, 1);
    cluster.wait_until_settled();
    Fill::once(SET, KEYS).send_to(&cluster.nodes[0])?;

    let (start, [source, target]) = (Instant::now(), [&cluster.ids[0], &cluster.ids[1]]);
    if is_atomic {
        cluster.ok(0, &format!("CLUSTER MIGRATESLOTS SLOTSRANGE 0 {} NODE {target}", SLOTS - 1));
    } else {
        let address = cluster.nodes[0].address();
        let line = format!(
            "--cluster reshard {address} --cluster-from {source} --cluster-to {target} --cluster-slots {SLOTS} --cluster-yes"
        );
        let status = Command::new(Peer::Redis.program("cli")).args(line.split(' ')).stdout(Stdio::null()).status()?;
        ensure!(status.success(), "redis-cli has failed");
    }
    let keys = |node| cluster.run(node, "DBSIZE").integer();
    let has_moved = || cluster.line(1, 1).is_some_and(|line| line[8..] == [format!("0-{}", SLOTS - 1)]);
    while !(has_moved() && keys(0) + keys(1) == i64::from(KEYS)) {
        ensure!(start.elapsed() < LIMIT, "the slots have not moved:\n{}", cluster.nodes[0].log());
        thread::sleep(Duration::from_millis(5));
    }
    ensure!(keys(1) > i64::from(KEYS / 4), "too few keys have moved");
    Ok(start.elapsed().as_secs_f64())
}
