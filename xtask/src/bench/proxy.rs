//! The proxy beside twemproxy, in front of the same servers.

use anyhow::{Context, ensure};
use ochre_testkit::{Nutcracker, Server};

use super::Bench;
use super::load::{Fill, Load, Request};
use super::report::{Table, Verdict};
use super::rounds::{Rounds, rate_by};
use crate::machine::{cpu_time, on_cores};

const CONNECTIONS: usize = 50;
const SERVERS: usize = 3;
const KEYS: u32 = 100_000;
const GET: Request = Request { words: "GET key:########", reply: "$32\r" };
const SET: Request = Request { words: "SET key:######## 0123456789abcdef0123456789abcdef", reply: "+OK" };
const MGET: Request =
    Request { words: "MGET key:0000#### key:0001#### key:0002#### key:0003####", reply: "*4\r\n$32\r" };
const ROWS: [(&str, Request); 3] = [("GET", GET), ("SET", SET), ("MGET of 4", MGET)];

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let title = format!(
        "Thousands of requests per second of the proxy's CPU time, on one core with {CONNECTIONS} connections and \
         {SERVERS} servers.\nMedians (and quartiles) of {} rounds.",
        bench.options.rounds
    );
    let mut table = Table::new(title, &[&["ochre", "nutcracker", "ochre / nutcracker"]]);
    let cases = ROWS.into_iter().flat_map(|(name, request)| {
        [1, 16].map(|depth| (format!("{name} through the proxy, depth {depth}"), request, depth))
    });
    let cases = Vec::from_iter(cases.filter(|(name, ..)| bench.wants(name)));
    if cases.is_empty() {
        return Ok(table);
    }
    ensure!(
        Nutcracker::install()?,
        "the benchmark needs nutcracker, which takes {}",
        ochre_testkit::Packages::PREREQUISITES
    );
    on_cores(&[bench.cores.load], || {
        let servers =
            (0..SERVERS).map(|_| bench.start_ochre(&[bench.cores.load], &[])).collect::<Result<Vec<_>, _>>()?;
        let lines = String::from_iter(servers.iter().map(|server| format!("   - {}:1\n", server.address())));
        let file = format!("pool:\n  listen: 127.0.0.1:{{port}}\n  redis: true\n  timeout: 10000\n  servers:\n{lines}");
        let ochre = Server::proxy(&bench.ochre).config(&*file).args(["proxy", "-c", "{config}", "--workers", "1"]);
        let nutcracker = Nutcracker::with_file(&file).context("nutcracker is gone")?;
        let [ochre, nutcracker] = [ochre, nutcracker].map(|proxy| proxy.pin_to(&[bench.cores.server]).try_start());
        let proxies = [ochre?, nutcracker?];
        Fill::once(SET, KEYS).send_to(&proxies[1])?;
        let mut loads = [Load::connect(&proxies[0], CONNECTIONS)?, Load::connect(&proxies[1], CONNECTIONS)?];
        for (name, request, depth) in cases {
            eprintln!("timing {name}");
            let rounds = Rounds::<2>::play(bench.options.rounds, |contestant| {
                let run = |duration| loads[contestant].run_for(duration, request, KEYS, depth);
                rate_by(|| cpu_time(&proxies[contestant]), bench.turn(), run)
            })?;
            let ratio = rounds.ratio(0, 1);
            table.add(&name, rounds.thousands().chain([ratio.to_string()]), Verdict::at_least(1.0, ratio.median));
        }
        Ok(table)
    })
}
