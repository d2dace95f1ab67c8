//! The project's chores: `cargo xtask test`, `conformance`, `crash`, `fuzz`, `soak`, `sanitize`, `bench`, `docs`
//! and `package`.
#![forbid(unsafe_code)]

#[cfg(target_os = "linux")]
mod bench;
mod conformance;
mod fuzz;
#[cfg(target_os = "linux")]
mod machine;
mod package;
mod sanitize;
#[cfg(target_os = "linux")]
mod soak;
mod test;

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "The project's chores")]
enum Chore {
    /// Check formatting and lints, install missing peers and client libraries, and run every test
    Test(test::Options),
    /// Run upstream's Tcl suite against ochre and Redis, and print the share that ochre passes
    Conformance(conformance::Options),
    /// Kill ochre at random moments under writers, and check after each restart that nothing acknowledged is lost
    Crash {
        #[arg(long, default_value_t = 300)]
        rounds: u32,
    },
    /// Renew docs/commands.md, docs/parameters.md and docs/speed.svg from their tables
    Docs,
    /// Build a tarball and a .deb
    Package(package::Options),
    /// Run the parsers' fuzz targets
    Fuzz(fuzz::Options),
    /// Keep a primary and its replica under a mixed load, and check that they stay level and end equal
    #[cfg(target_os = "linux")]
    Soak(soak::Options),
    /// Run the tests of the unsafe code under AddressSanitizer, with the nightly toolchain
    Sanitize(sanitize::Options),
    /// Measure ochre beside Redis and Valkey, and print the ratios
    #[cfg(target_os = "linux")]
    Bench(bench::Options),
}

fn main() -> ExitCode {
    let outcome = match Chore::parse() {
        Chore::Test(options) => test::run(&options),
        Chore::Conformance(options) => conformance::run(&options),
        Chore::Crash { rounds } => crash(rounds),
        Chore::Docs => docs(),
        Chore::Package(options) => package::run(&options),
        Chore::Fuzz(options) => fuzz::run(&options),
        #[cfg(target_os = "linux")]
        Chore::Soak(options) => soak::run(&options),
        Chore::Sanitize(options) => sanitize::run(&options),
        #[cfg(target_os = "linux")]
        Chore::Bench(options) => bench::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn crash(rounds: u32) -> anyhow::Result<()> {
    let mut test = cargo("test --workspace --locked --test durability -- crash:: --nocapture");
    let status = test.env("OCHRE_CRASH_ROUNDS", rounds.to_string()).status().context("cannot run cargo")?;
    ensure!(status.success(), "the campaign failed");
    Ok(())
}

fn docs() -> anyhow::Result<()> {
    output_of(cargo("test --workspace --locked --test references").env("OCHRE_RENEW_DOCS", "1")).map(drop)
}

/// The cargo that started this program, at the root of the workspace, with these arguments separated by spaces.
fn cargo(arguments: &str) -> Command {
    in_workspace(&env::var_os("CARGO").unwrap_or_else(|| "cargo".into()), arguments)
}

fn in_workspace(program: &OsStr, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split(' ')).current_dir(ochre_testkit::workspace_root());
    // These describe xtask. Build scripts that watch them would run again each time that plain cargo took a turn.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}

fn run_cargo(arguments: &str) -> anyhow::Result<()> {
    eprintln!("$ cargo {arguments}");
    let status = cargo(arguments).status().context("cannot run cargo")?;
    ensure!(status.success(), "`cargo {arguments}` failed");
    Ok(())
}

/// Builds a target in the release profile, and returns the path of `product` there.
#[cfg(target_os = "linux")]
fn build(target: &str, product: &str) -> anyhow::Result<PathBuf> {
    run_cargo(&format!("build --release {target}"))?;
    built("release", product)
}

/// Where cargo puts `product` in a profile's folder.
fn built(folder: &str, product: &str) -> anyhow::Result<PathBuf> {
    // Wherever the target folder is, this program is in the folder of one of its profiles.
    let this = env::current_exe()?;
    Ok(this.ancestors().nth(2).context("xtask is not in a target folder")?.join(folder).join(product))
}

/// Runs a program and returns what it printed. If it fails, that goes into the error.
fn output_of(command: &mut Command) -> anyhow::Result<String> {
    let program = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("cannot run {}", program.display()))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{} ended with {}:\n{stdout}{stderr}", program.display(), output.status);
    Ok(stdout.into_owned())
}

/// What to tell someone whose machine could not install a peer.
const HOW_TO_GET_PEERS: &str = "put micromamba or conda on the PATH, with access to conda-forge, and run this again";
