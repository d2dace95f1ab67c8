//! Whether TOPKEYS finds what was planted among a million keys. The peers have no such command.

use std::time::Instant;

use anyhow::{Context, ensure};
use ochre_testkit::{Server, Value, Zipf};

use super::Bench;
use super::load::{Fill, Load, Request};
use super::report::{Table, Verdict};

const KEYS: u32 = 1_000_000;
const SMALL: Fill =
    Fill::once(Request { words: "SET key:######## 0123456789abcdefghijklmnopqrstuv", reply: "+OK" }, KEYS);
const READ: Request = Request { words: "GET key:########", reply: "$32" };
const READS: usize = 3_000_000;
const CONNECTIONS: usize = 50;
const DEPTH: usize = 16;

/// Each adds an element to `big:TYPE`.
const PLANTED: [Request; 7] = [
    Request { words: "APPEND big:string ########", reply: ":" },
    Request { words: "RPUSH big:list ########", reply: ":" },
    Request { words: "HSET big:hash ######## value", reply: ":1" },
    Request { words: "SADD big:set member:########", reply: ":1" },
    Request { words: "ZADD big:zset 1 ########", reply: ":1" },
    Request { words: "XADD big:stream * field ########", reply: "$" },
    Request { words: "BF.ADD big:MBbloom-- ########", reply: ":" },
];
const ELEMENTS: u32 = 50_000;

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let title = format!("What TOPKEYS finds among {KEYS} small keys, and the milliseconds that it takes.");
    let mut table = Table::new(title, &[&["found", "ms"]]);
    let (hot, big) = ("HOT: of the top 10 under Zipf 0.9", "BIG: of one key of each type");
    if !bench.wants("hot") && !bench.wants("big") {
        return Ok(table);
    }
    let server = bench.start_ochre(&bench.cores.both(), &[])?;
    SMALL.send_to(&server)?;
    let mut add = |name: &str, (found, ms): (u32, f64), verdict: fn(f64, f64) -> Verdict, target: f64| {
        table.add(name, [found.to_string(), format!("{ms:.1}")], verdict(target, found.into()));
    };

    if bench.wants("hot") {
        eprintln!("looking for hot keys");
        add(hot, find_hot(&server)?, Verdict::at_least, 9.0);
    }
    if bench.wants("big") {
        eprintln!("looking for big keys");
        let types = PLANTED.len() as f64;
        PLANTED.iter().try_for_each(|&request| Fill::once(request, ELEMENTS).send_to(&server))?;
        add(big, find_big(&server)?, Verdict::at_least, types);

        ensure!(!server.client().run("SAVE").is_error(), "SAVE failed");
        let folder = server.dir().to_str().context("the folder's name is not text")?;
        let restarted = bench.start_ochre(&bench.cores.both(), &["--dir", folder])?;
        add("BIG: after a restart", find_big(&restarted)?, Verdict::at_least, types);

        for key in PLANTED.iter().filter_map(|request| request.words.split(' ').nth(1)) {
            ensure!(restarted.client().call(["DEL", key]).integer() == 1, "{key} was missing");
        }
        add("BIG: after deleting them", find_big(&restarted)?, Verdict::at_most, 0.0);
    }
    Ok(table)
}

fn find_hot(server: &Server) -> anyhow::Result<(u32, f64)> {
    let (zipf, mut rng) = (Zipf::new(KEYS, 0.9), fastrand::Rng::with_seed(1));
    let mut ranks = (0..READS).map(|_| zipf.draw(&mut rng));
    Load::connect(server, CONNECTIONS)?.run(READ, DEPTH, |batch| batch.extend(ranks.by_ref().take(DEPTH)))?;
    count_listed(server, "HOT", 10, |key| Some(key.get("key")?.text() < "key:00000010"))
}

fn find_big(server: &Server) -> anyhow::Result<(u32, f64)> {
    let is_planted = |key: &Value| Some(key.get("key")?.text().strip_prefix("big:") == Some(key.get("type")?.text()));
    count_listed(server, "BIG", PLANTED.len(), is_planted)
}

/// How many of the listed keys are wanted, and the milliseconds that the list took.
fn count_listed(
    server: &Server,
    subcommand: &str,
    count: usize,
    is_wanted: impl Fn(&Value) -> Option<bool>,
) -> anyhow::Result<(u32, f64)> {
    let (mut client, start) = (server.client(), Instant::now());
    let reply = client.run(&format!("TOPKEYS {subcommand} COUNT {count}"));
    let ms = start.elapsed().as_secs_f64() * 1000.0;
    let keys = reply.as_items().filter(|keys| keys.len() == count);
    let found = keys.and_then(|keys| keys.iter().map(|key| is_wanted(key).map(u32::from)).sum());
    Ok((found.with_context(|| format!("TOPKEYS {subcommand} gave {reply}"))?, ms))
}
