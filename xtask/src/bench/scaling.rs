//! What a second core adds, by the clock.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::report::{Table, Verdict};
use super::rounds::Rounds;
use super::workloads::SCALING;
use super::{Bench, speed};
use crate::build;
use crate::machine::on_cores;

const IN_PROCESS_TARGET: f64 = 1.6;

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let title = format!(
        "Thousands of requests per second of ochre on one core and on two.\nMedians (and quartiles) of {} rounds.",
        bench.options.rounds
    );
    let mut table = Table::new(title, &[&["one core", "two cores", "ratio"]]);
    let mut add = |name: &str, rounds: Rounds<2>, target| {
        let ratio = rounds.ratio(1, 0);
        table.add(name, rounds.thousands().chain([ratio.to_string()]), Verdict::at_least(target, ratio.median));
    };
    let cores = bench.cores.both();

    for case in speed::cases(bench, SCALING) {
        let servers = [bench.start_ochre(&cores[..1], &[])?, bench.start_ochre(&cores, &[])?];
        let mut loads = case.prepare(&servers)?;
        eprintln!("timing {}", case.name);
        let start = Instant::now();
        // The load stays off the single worker's core, lest it lower the figure that the gain is measured against.
        let load_cores = [&cores[1..], &cores[..]];
        let turn = |index: usize| {
            on_cores(load_cores[index], || case.rate(&mut loads[index], bench.turn(), || Ok(start.elapsed())))
        };
        add(&case.name, Rounds::play(bench.options.rounds, turn)?, case.target);
    }

    // Cheap commands would need two more cores for the load, so they are driven without sockets. That takes the
    // workspace's engine, which says nothing about another binary.
    for command in ["GET", "SET"] {
        let name = format!("{command}, in-process with the journal on");
        if bench.wants(&name) && bench.options.ochre.is_none() {
            let driver = build_driver()?;
            eprintln!("timing {name}");
            let turn = |index| on_cores(&cores[..=index], || drive(&driver, index + 1, command, bench.turn()));
            add(&name, Rounds::play(bench.options.rounds, turn)?, IN_PROCESS_TARGET);
        }
    }
    Ok(table)
}

pub(super) fn build_driver() -> anyhow::Result<PathBuf> {
    build("--package ochre-engine --example in_process", "examples/in_process")
}

pub(super) fn drive(driver: &Path, lanes: usize, command: &str, duration: Duration) -> anyhow::Result<f64> {
    let arguments = [lanes.to_string(), command.to_lowercase(), duration.as_secs_f64().to_string()];
    let output = Command::new(driver).args(arguments).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{} ended with {}", driver.display(), output.status);
    String::from_utf8(output.stdout)?.trim().parse().with_context(|| format!("{} printed no rate", driver.display()))
}
