//! A hit of CACHE.GET beside one of GET, on the same server.

use super::Bench;
use super::report::{Table, Verdict};
use super::rounds::Rounds;
use super::speed::cases;
use super::workloads::{GET, LEASES};
use crate::machine::{cpu_time, on_cores};

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let title = format!(
        "Thousands of hits per second of ochre's CPU time, on one core. Medians (and quartiles) of {} rounds.",
        bench.options.rounds
    );
    let mut table = Table::new(title, &[&["GET", "CACHE.GET", "cost of CACHE.GET / GET"]]);
    let cases = cases(bench, LEASES);
    let Some(first) = cases.first() else { return Ok(table) };
    on_cores(&[bench.cores.load], || {
        let servers = [bench.start_ochre(&[bench.cores.server], &[])?];
        let mut load = first.prepare(&servers)?.remove(0);
        for case in &cases {
            eprintln!("timing {}", case.name);
            let rounds = Rounds::<2>::play(bench.options.rounds, |index| {
                case.rate_of([GET, case.request()][index], &mut load, bench.turn(), || cpu_time(&servers[0]))
            })?;
            let cost = rounds.ratio(0, 1);
            table.add(
                &case.name,
                rounds.thousands().chain([cost.to_string()]),
                Verdict::at_most(case.target, cost.median),
            );
        }
        Ok(table)
    })
}
