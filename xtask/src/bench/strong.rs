//! Strong mode beside the peers' nearest: two replicas, `appendfsync always` on all three, and WAITAOF after each batch.

use std::time::{Duration, Instant};

use anyhow::Context;
use ochre_testkit::{Group, Server, wait_until};

use super::load::{Load, Request};
use super::report::{Table, Verdict};
use super::rounds::Rounds;
use super::workloads::SET;
use super::{Bench, CONTESTANTS};

const CONNECTIONS: usize = 50;
const KEYS: u32 = 1_000_000;
const TURN: Duration = Duration::from_secs(1);
const MAX_ROUNDS: u16 = 9;
/// A rewrite would run in a child process, and ochre's compaction does count against it.
const SAFEST: &str =
    "--appendonly yes --appendfsync always --auto-aof-rewrite-percentage 0 --repl-diskless-sync-delay 0";

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let rounds = bench.options.rounds.min(MAX_ROUNDS);
    let title = format!(
        "Thousands of SETs a second that three nodes have synced, by the clock, with {CONNECTIONS} connections.\n\
         Medians (and quartiles) of {rounds} rounds."
    );
    let mut table = Table::new(title, &[&CONTESTANTS, &["ochre / Redis"]]);
    let rows = [1, 16, 64].map(|depth| (format!("strong SET, depth {depth}"), depth));
    let rows = Vec::from_iter(rows.into_iter().filter(|(name, _)| bench.wants(name)));
    if rows.is_empty() {
        return Ok(table);
    }
    let group = Group::start(&Server::ochre(&bench.ochre), 3);
    let peers = [replicated(bench, 1)?, replicated(bench, 2)?];
    for (name, depth) in rows {
        eprintln!("timing {name}");
        let rounds = Rounds::<3>::play(rounds, |index| {
            let server = index.checked_sub(1).map_or_else(|| &group.nodes[group.leader()], |peer| &peers[peer][0]);
            let mut load = Load::connect(server, CONNECTIONS)?;
            load.trailer = (index > 0).then_some(Request { words: "WAITAOF 1 2 0", reply: "*2\r\n:1\r\n:2" });
            let start = Instant::now();
            let writes = load.run_for(TURN, SET, KEYS, depth).context(CONTESTANTS[index])?;
            Ok(writes as f64 / start.elapsed().as_secs_f64())
        })?;
        let ratio = rounds.ratio(0, 1);
        table.add(&name, rounds.thousands().chain([ratio.to_string()]), Verdict::at_least(1.0, ratio.median));
    }
    Ok(table)
}

/// The primary comes first.
fn replicated(bench: &Bench, contestant: usize) -> anyhow::Result<Vec<Server>> {
    let start = |_| bench.start_contestant(contestant, &bench.cores.both(), &Vec::from_iter(SAFEST.split(' ')));
    let servers = (0..3).map(start).collect::<anyhow::Result<Vec<_>>>()?;
    servers[1..]
        .iter()
        .for_each(|replica| _ = replica.client().run(&format!("REPLICAOF 127.0.0.1 {}", servers[0].port())));
    let mut client = servers[0].client();
    wait_until(|| client.run("INCR synced").integer() > 0 && client.run("WAITAOF 1 2 100").items()[1].integer() == 2);
    Ok(servers)
}
