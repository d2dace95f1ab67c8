//! The two parts of the write path that more workers do not speed up, each alone: the sequencer and a replica.

use anyhow::{Context, ensure};
use ochre_testkit::Server;

use super::load::{Fill, Load};
use super::replication::{ARGUMENTS, seconds_to_sync};
use super::report::{Table, Verdict};
use super::rounds::Rounds;
use super::scaling::{build_driver, drive};
use super::speed::CONNECTIONS;
use super::workloads::SET;
use super::{Bench, CONTESTANTS};
use crate::machine::{cpu_time, on_cores};

const MAX_ROUNDS: u16 = 7;
const LANES: [usize; 3] = [2, 16, 64];
const DEPTH: usize = 64;
/// 30 MB, which the default limit on a replica's output allows.
const MAX_WRITES: u32 = 500_000;

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let rounds = bench.options.rounds.min(MAX_ROUNDS);
    let title = format!("Thousands of SETs per second of that part's time on one core. Medians of {rounds} rounds.");
    let mut table = Table::new(title, &[&CONTESTANTS, &["ochre / faster peer"]]);

    // This takes the workspace's engine, which says nothing about another binary.
    if bench.wants("sequencer") && bench.options.ochre.is_none() {
        let driver = build_driver()?;
        eprintln!("timing the sequencer");
        let turn = |index: usize| drive(&driver, LANES[index], "merge", 2 * bench.turn());
        let rates = on_cores(&[bench.cores.server], || Rounds::<3>::play(rounds, turn))?;
        for (lanes, rate) in LANES.iter().zip(rates.thousands()) {
            table.add(&format!("sequencer, {lanes} lanes"), [rate, String::new(), String::new(), String::new()], None);
        }
    }

    if bench.wants("replica") {
        eprintln!("timing replicas");
        let keys = bench.options.keys;
        let primaries = bench.start_contestants(&[bench.cores.load], ARGUMENTS)?;
        let mut replicas = bench.start_contestants(&[bench.cores.server], ARGUMENTS)?;
        for (primary, replica) in primaries.iter().zip(&replicas) {
            Fill::once(SET, keys).send_to(primary)?;
            seconds_to_sync(primary, replica)?;
        }
        let turn = |index: usize| catch_up(&primaries[index], &mut replicas[index], keys).context(CONTESTANTS[index]);
        let rates = Rounds::<3>::play(rounds, turn)?;
        let lead = rates.lead();
        table.add("replica", rates.thousands().chain([lead.to_string()]), Verdict::at_least(1.0, lead.median));
    }
    Ok(table)
}

/// Writes per second of the replica's CPU time. It is stopped while they are made, so that it never waits for more.
fn catch_up(primary: &Server, replica: &mut Server, keys: u32) -> anyhow::Result<f64> {
    let mut client = primary.client();
    let links = [client.info("sync_full"), client.info("sync_partial_ok")];
    replica.signal("STOP");
    let mut numbers = (0..keys.min(MAX_WRITES)).map(|_| fastrand::u32(..keys));
    let writes =
        Load::connect(primary, CONNECTIONS)?.run(SET, DEPTH, |batch| batch.extend(numbers.by_ref().take(DEPTH)))?;
    let mark = fastrand::u64(..).to_string();
    client.call(["SET", "last", &mark]);
    let before = cpu_time(replica)?;
    replica.signal("CONT");
    ensure!(client.run("WAIT 1 20000").integer() == 1, "the replica has not caught up");
    ensure!(replica.client().run("GET last").text() == mark, "the replica has confirmed what it has not applied");
    let time = cpu_time(replica)? - before;
    ensure!([client.info("sync_full"), client.info("sync_partial_ok")] == links, "the replica has lost its link");
    Ok(writes as f64 / time.as_secs_f64())
}
