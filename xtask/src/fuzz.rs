//! `cargo xtask fuzz`: the targets in `fuzz/`, under libFuzzer. Their corpora are kept in `target/fuzz`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};

use crate::{built, cargo, output_of};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Names of programs in fuzz/src/bin [default: all]
    targets: Vec<String>,
    /// How long to run each target
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

const INSTALL: &str = "install cargo-fuzz --version ^0.13 --locked --debug --root";
/// Stable Rust has no sanitizers, so the checks are debug assertions and those for overflow.
const RUN: &str = "run --sanitizer none --debug-assertions --codegen-units 16";
/// An input of a few kilobytes that takes more than this is a finding.
const BOUNDS: [&str; 3] = ["-max_len=4096", "-timeout=20", "-malloc_limit_mb=64"];

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let (home, tool) = (built("fuzz", "")?, built("fuzz", "bin/cargo-fuzz")?);
    if !tool.exists() {
        ensure!(cargo(INSTALL).arg(&home).status().context("cannot run cargo")?.success(), "cannot install cargo-fuzz");
    }
    let known = output_of(cargo_fuzz(&tool).arg("list"))?;
    let known = Vec::from_iter(known.lines().map(str::to_owned));
    let targets = if options.targets.is_empty() { &known } else { &options.targets };
    for target in targets {
        ensure!(known.contains(target), "there is no target '{target}', only {}", known.join(", "));
    }

    let mut failed = Vec::new();
    for target in targets {
        let corpus = home.join("corpus").join(target);
        fs::create_dir_all(&corpus)?;
        let mut command = cargo_fuzz(&tool);
        command.args(RUN.split(' ')).arg("--target-dir").arg(&home).arg(target).arg(&corpus).arg("--").args(BOUNDS);
        command.arg(format!("-max_total_time={}", options.seconds)).env("OCHRE_FUZZ_CORPUS", &corpus);
        if !command.status().context("cannot run cargo-fuzz")?.success() {
            failed.push(target.as_str());
        }
    }
    ensure!(failed.is_empty(), "these targets failed, and left any finding in fuzz/artifacts: {}", failed.join(", "));
    Ok(())
}

fn cargo_fuzz(tool: &Path) -> Command {
    let mut command = Command::new(tool);
    command.current_dir(ochre_testkit::workspace_root());
    // The release profile would take far longer to build than it saves.
    command.envs([("CARGO_PROFILE_RELEASE_LTO", "off"), ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1")]);
    command
}
