//! Throughput on one core.
//!
//! The rate is per second of the server's CPU time rather than of the clock: on loopback a request costs the load
//! generator about as much as the server, and a faster server would otherwise only wait longer.

use std::time::Duration;

use anyhow::Context;
use ochre_testkit::Server;

use super::load::{Load, Request};
use super::report::{Table, Verdict};
use super::rounds::{Rounds, geometric_mean, rate_by};
use super::stand::Stand;
use super::workloads::{SPEED, Workload};
use super::{Bench, CONTESTANTS};
use crate::machine::on_cores;

pub(super) const CONNECTIONS: usize = 50;
const MEAN_TARGET: f64 = 1.5;

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let title = format!(
        "Thousands of requests per second of the server's CPU time, on one core with {CONNECTIONS} connections.\n\
         Medians (and quartiles) of {} rounds.",
        bench.options.rounds
    );
    let has_baseline = bench.options.baseline.is_some();
    let (names, heading) = match has_baseline {
        true => (["ochre", "baseline", "Valkey"], "ochre / baseline"),
        false => (CONTESTANTS, "ochre / faster peer"),
    };
    let verdict = |target, ratio| Verdict::at_least(if has_baseline { 1.0 } else { target }, ratio);
    let (mut table, mut in_mean) = (Table::new(title, &[&names, &[heading]]), Vec::new());
    let cases = cases(bench, SPEED);
    for cases in cases.chunk_by(|one, next| one.servers() == next.servers()) {
        on_cores(&[bench.cores.load], || {
            eprintln!("loading the data for {}", cases[0].workload.name);
            let set_up = |index| Stand::set_up(bench, index, cases[0].workload).context(names[index]);
            let mut stands = [set_up(0)?, set_up(1)?, set_up(2)?];
            for case in cases {
                eprintln!("timing {}", case.name);
                let rounds = Rounds::<3>::play(bench.options.rounds, |index| {
                    stands[index].rate(case.workload, case.depth, bench.turn()).context(names[index])
                })?;
                let ratio = if has_baseline { rounds.ratio(0, 1) } else { rounds.lead() };
                let figures = rounds.thousands().chain([ratio.to_string()]);
                table.add(&case.name, figures, verdict(case.target, ratio.median));
                in_mean.extend(case.workload.is_in_mean.then_some(ratio.median));
            }
            Ok(())
        })?;
    }
    if in_mean.len() == SPEED.iter().filter(|workload| workload.is_in_mean).count() {
        let mean = geometric_mean(&in_mean);
        let figures = names.iter().map(|_| String::new()).chain([format!("{mean:.2}")]);
        table.add("mean of collections, stream, script, AOF", figures, verdict(MEAN_TARGET, mean));
    }
    Ok(table)
}

/// A workload at one depth.
pub(super) struct Case {
    pub(super) name: String,
    workload: &'static Workload,
    depth: usize,
    pub(super) target: f64,
}

/// Those that were asked for. The word "mean" asks for all that make it up.
pub(super) fn cases(bench: &Bench, workloads: &'static [Workload]) -> Vec<Case> {
    let all = workloads.iter().flat_map(|workload| {
        let case =
            move |&(depth, target)| Case { name: format!("{}, depth {depth}", workload.name), workload, depth, target };
        workload.targets.iter().map(case)
    });
    all.filter(|case| bench.wants(&case.name) || case.workload.is_in_mean && bench.wants("mean")).collect()
}

impl Case {
    /// What its servers must be like.
    fn servers(&self) -> impl PartialEq {
        (self.workload.data, self.workload.arguments, self.workload.setting)
    }

    /// Fills each server with the data, and connects to it.
    pub(super) fn prepare(&self, servers: &[Server]) -> anyhow::Result<Vec<Load>> {
        eprintln!("loading the data for {}", self.workload.name);
        let prepare = |server| {
            self.workload.data.iter().try_for_each(|fill| fill.send_to(server))?;
            Load::connect(server, CONNECTIONS)
        };
        servers.iter().map(prepare).collect()
    }

    /// One turn: requests per second of `clock`.
    pub(super) fn rate(
        &self,
        load: &mut Load,
        turn: Duration,
        clock: impl Fn() -> anyhow::Result<Duration>,
    ) -> anyhow::Result<f64> {
        self.rate_of(self.request(), load, turn, clock)
    }

    pub(super) fn request(&self) -> Request<'static> {
        self.workload.request
    }

    /// The same with another request.
    pub(super) fn rate_of(
        &self,
        request: Request,
        load: &mut Load,
        turn: Duration,
        clock: impl Fn() -> anyhow::Result<Duration>,
    ) -> anyhow::Result<f64> {
        rate_by(clock, turn, |duration| load.run_for(duration, request, self.workload.data[0].numbers, self.depth))
    }
}
