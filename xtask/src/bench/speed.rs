//! Throughput on one core.
//!
//! The rate is per second of the server's CPU time rather than of the clock: on loopback a request costs the load
//! generator about as much as the server, and a faster server would otherwise only wait longer.

use std::time::Duration;

use anyhow::Context;
use ochre_testkit::Server;

use super::load::{Load, Request};
use super::machine::{cpu_time, on_cores};
use super::report::{Table, Verdict};
use super::rounds::Rounds;
use super::workloads::{SPEED, Workload};
use super::{Bench, CONTESTANTS};

const CONNECTIONS: usize = 50;

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let title = format!(
        "Thousands of requests per second of the server's CPU time, on one core with {CONNECTIONS} connections.\n\
         Medians (and quartiles) of {} rounds.",
        bench.options.rounds
    );
    let mut table = Table::new(title, &[&CONTESTANTS, &["ochre / faster peer"]]);
    let cases = cases(bench, SPEED);
    for cases in cases.chunk_by(|one, next| one.servers() == next.servers()) {
        on_cores(&[bench.cores.load], || {
            let servers = bench.start_contestants(&[bench.cores.server], cases[0].workload.arguments)?;
            let mut loads = cases[0].prepare(&servers)?;
            for case in cases {
                eprintln!("timing {}", case.name);
                let rounds = Rounds::<3>::play(bench.options.rounds, |contestant| {
                    case.rate(&mut loads[contestant], bench.turn(), || cpu_time(&servers[contestant]))
                        .context(CONTESTANTS[contestant])
                })?;
                // Picking the faster peer in each round instead would count the noise of both against ochre.
                let ratio =
                    std::cmp::min_by(rounds.ratio(0, 1), rounds.ratio(0, 2), |a, b| a.median.total_cmp(&b.median));
                let figures = rounds.thousands().chain([ratio.to_string()]);
                table.add(&case.name, figures, Verdict::at_least(case.target, ratio.median));
            }
            Ok(())
        })?;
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

/// Those that were asked for.
pub(super) fn cases(bench: &Bench, workloads: &'static [Workload]) -> Vec<Case> {
    let all = workloads.iter().flat_map(|workload| {
        let case =
            move |&(depth, target)| Case { name: format!("{}, depth {depth}", workload.name), workload, depth, target };
        workload.targets.iter().map(case)
    });
    all.filter(|case| bench.wants(&case.name)).collect()
}

impl Case {
    /// What its servers must be like.
    fn servers(&self) -> impl PartialEq {
        (self.workload.data, self.workload.arguments)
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
        let mut run = |duration| load.run_for(duration, request, self.workload.data[0].numbers, self.depth);
        // The previous turn was another server's, and the caches are full of it.
        run(turn / 10)?;
        let start = clock()?;
        let requests = run(turn)?;
        Ok(requests as f64 / (clock()? - start).as_secs_f64())
    }
}
