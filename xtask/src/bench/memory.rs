//! Resident memory per key, element or connection: the growth of a fresh server, as the kernel sees it.

use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ochre_testkit::Client;

use super::report::{Table, Verdict};
use super::rounds::geometric_mean;
use super::workloads::{MEMORY, OTHER_MEMORY};
use super::{Bench, CONTESTANTS};
use crate::machine::resident_bytes;

const MEAN_TARGET: f64 = 0.70;
const CONNECTIONS: u32 = 10_000;
/// ochre's bytes for each.
const CONNECTION_TARGET: f64 = 8000.0;

/// Idle time in which a server may finish resizing its tables. All three use jemalloc, which takes ten seconds to give
/// free pages back.
pub(super) const SETTLING: Duration = Duration::from_secs(12);

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let title = "Resident bytes per key, element or connection.";
    let mut table = Table::new(title, &[&CONTESTANTS, &["ochre / leaner peer"]]);
    let mut ratios = Vec::new();
    for (name, fill) in MEMORY.iter().chain(OTHER_MEMORY).filter(|(name, _)| bench.wants(name)) {
        eprintln!("weighing {name}");
        let servers = bench.start_contestants(&[bench.cores.server], &[])?;
        let mut bytes = [0.0; 3];
        for (index, server) in servers.iter().enumerate() {
            bytes[index] = resident_bytes(server)?;
            fill.send_to(server).context(CONTESTANTS[index])?;
        }
        std::thread::sleep(SETTLING);
        // An idle Redis keeps some free pages for longer, which must not count against it.
        for peer in &servers[1..] {
            ensure!(!peer.client().run("MEMORY PURGE").is_error(), "a peer refused MEMORY PURGE");
        }
        for (bytes, server) in bytes.iter_mut().zip(&servers) {
            *bytes = (resident_bytes(server)? - *bytes) / f64::from(fill.numbers);
        }
        let ratio = bytes[0] / bytes[1].min(bytes[2]);
        let figures = bytes.iter().map(|bytes| format!("{bytes:.1}")).chain([format!("{ratio:.2}")]);
        table.add(name, figures, Verdict::at_most(1.0, ratio));
        ratios.push(ratio);
        if ratios.len() == MEMORY.len() && bench.options.only.is_empty() {
            let mean = geometric_mean(&ratios);
            let figures = CONTESTANTS.iter().map(|_| String::new()).chain([format!("{mean:.2}")]);
            table.add("geometric mean of the above", figures, Verdict::at_most(MEAN_TARGET, mean));
        }
    }
    let name = "idle connection";
    if bench.wants(name) {
        eprintln!("weighing {name}");
        let weigh = |index| weigh_connections(bench, index).context(CONTESTANTS[index]);
        let bytes = [weigh(0)?, weigh(1)?, weigh(2)?];
        let ratio = format!("{:.2}", bytes[0] / bytes[1].min(bytes[2]));
        let figures = bytes.iter().map(|bytes| format!("{bytes:.0}")).chain([ratio]);
        table.add(name, figures, Verdict::at_most(CONNECTION_TARGET, bytes[0]));
    }
    Ok(table)
}

/// One contestant at a time, to spare descriptors. Each connection has sent one command.
fn weigh_connections(bench: &Bench, contestant: usize) -> anyhow::Result<f64> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    ensure!(hard > u64::from(CONNECTIONS) + 500, "'ulimit -Hn' is {hard}, too low for {CONNECTIONS} connections");
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    let arguments = ["--maxclients", &(CONNECTIONS + 10).to_string()];
    let server = &bench.start_contestant(contestant, &[bench.cores.server], &arguments)?;
    let before = resident_bytes(server)?;
    let connect = |_| {
        let mut client = Client::connect(server.address())?;
        ensure!(client.try_call(["SET", "key", "value"])?.raw == b"+OK\r\n", "a connection was refused");
        Ok(client)
    };
    let mut clients = (0..CONNECTIONS).map(connect).collect::<anyhow::Result<Vec<_>>>()?;
    std::thread::sleep(SETTLING);
    ensure!(contestant == 0 || !clients[0].run("MEMORY PURGE").is_error(), "a peer refused MEMORY PURGE");
    Ok((resident_bytes(server)? - before) / f64::from(CONNECTIONS))
}
