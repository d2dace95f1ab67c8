//! The resident size of a full cache whose values keep changing size, while some of each size stay in use.

use std::time::Instant;

use anyhow::Context;
use ochre_testkit::Server;

use super::load::{Fill, Request};
use super::report::{Table, Verdict};
use super::{Bench, CONTESTANTS};
use crate::machine::{on_cores, peak_resident_bytes, resident_bytes};

const LIMIT_BYTES: usize = 1 << 30;
const TARGET: f64 = 1.25;
/// The length of the values in each phase. A phase writes as many bytes as the limit.
const PHASES: [usize; 8] = [100, 1500, 300, 20_000, 180, 5000, 700, 2500];
/// One key in this many is read again and again, through the next two phases.
const LASTING: u32 = 10;

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let title = "Resident size over a maxmemory of 1 GB, under allkeys-lfu and otherwise default settings.";
    let mut table = Table::new(title, &[&CONTESTANTS]);
    if !bench.wants("churn") {
        return Ok(table);
    }
    let arguments = ["--maxmemory", &LIMIT_BYTES.to_string(), "--maxmemory-policy", "allkeys-lfu"];
    let mut outcomes = Vec::new();
    for (server, name) in bench.start_contestants(&[bench.cores.server], &arguments)?.into_iter().zip(CONTESTANTS) {
        let start = Instant::now();
        // Redis refuses some of the writes with OOM.
        outcomes.push(
            on_cores(&[bench.cores.load], || churn(&server, if name == "ochre" { "+OK" } else { "" })).context(name)?,
        );
        eprintln!("{name} went through the churn in {:.0?}", start.elapsed());
    }
    for (index, name) in ["highest", "at the end"].into_iter().enumerate() {
        let ratios = Vec::from_iter(outcomes.iter().map(|outcome| outcome[index] / LIMIT_BYTES as f64));
        table.add(name, ratios.iter().map(|ratio| format!("{ratio:.2}")), Verdict::at_most(TARGET, ratios[0]));
    }
    Ok(table)
}

/// The highest resident size, as the kernel recorded it, and the last.
fn churn(server: &Server, reply: &str) -> anyhow::Result<[f64; 2]> {
    const SLICES: u32 = 10;
    let keys_per_slice = |phase: usize| (LIMIT_BYTES / (PHASES[phase] + 40)) as u32 / SLICES;
    for (phase, len) in PHASES.into_iter().enumerate() {
        for slice in 0..SLICES {
            let write = format!("SET {phase}:{slice}:####### {}", "v".repeat(len));
            Fill::once(Request { words: &write, reply }, keys_per_slice(phase)).send_to(server)?;
            // These are the keys that end in zero.
            for (phase, slice) in (phase.saturating_sub(2)..=phase).map(|phase| (phase, slice)) {
                let read = format!("TOUCH {phase}:{slice}:######0");
                Fill::once(Request { words: &read, reply: ":" }, keys_per_slice(phase) / LASTING).send_to(server)?;
            }
        }
    }
    Ok([peak_resident_bytes(server)?, resident_bytes(server)?])
}
