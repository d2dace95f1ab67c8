//! `cargo xtask test`: everything that must pass before a change lands.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, ensure};
use ochre_testkit::{Chromium, DatabaseKind, Nutcracker, Packages, Peer, Runtime, is_ci};

use crate::{HOW_TO_GET_PEERS, cargo, in_workspace, output_of, run_cargo};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Passed on to `cargo test`, such as a part of the names of the tests to run
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

const TEST: &str = "test --workspace --locked --no-fail-fast";
const CLIPPY: &str = "clippy --workspace --all-targets --locked -- --deny warnings";

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    run_cargo("fmt --all --check")?;
    // Installing mostly waits for the network and the disk.
    let (missing, built) = side_by_side(install_and_lint, || run_cargo(&format!("{TEST} --no-run")));
    let missing = built.and(missing)?.join("\n  ");
    ensure!(missing.is_empty() || !is_ci(), "under CI=true the tests need:\n  {missing}");

    eprintln!("$ cargo {TEST}");
    let mut tests = cargo(TEST).args(&options.arguments).stderr(Stdio::piped()).spawn().context("cannot run cargo")?;
    let mut messages = BufReader::new(tests.stderr.take().expect("it is piped"));
    // Once it has spoken it has had its turn at the build folder, which clippy would keep to itself.
    messages.fill_buf()?;
    // clippy takes the time that the tests leave idle.
    let clippy = || output_of(&mut in_workspace("nice".as_ref(), &format!("-n 19 cargo {CLIPPY}")));
    let (linted, left_out) = side_by_side(clippy, || relay(messages, io::stderr()));
    let status = tests.wait()?;
    if !missing.is_empty() {
        eprintln!("\nLeft out:");
        left_out?.iter().for_each(|test| eprintln!("  {test}"));
        eprintln!("For lack of:\n  {missing}");
    }
    linted.with_context(|| format!("`cargo {CLIPPY}` failed"))?;
    ensure!(status.success(), "some tests failed");
    Ok(())
}

fn side_by_side<T: Send, U>(one: impl FnOnce() -> T + Send, other: impl FnOnce() -> U) -> (T, U) {
    thread::scope(|scope| {
        let (one, other) = (scope.spawn(one), other());
        (one.join().expect("a chore does not panic"), other)
    })
}

/// Installs what the tests need, lints the Python and JavaScript, and says what could not be had.
fn install_and_lint() -> anyhow::Result<Vec<String>> {
    let mut missing = Vec::new();
    for peer in Peer::ALL {
        if !is_there(peer.install()) {
            missing.push(format!("{peer}: {HOW_TO_GET_PEERS}"));
        }
    }
    for database in DatabaseKind::ALL {
        if !is_there(database.install()) {
            missing.push(format!("{database:?}: {HOW_TO_GET_PEERS}"));
        }
    }
    for (name, installed) in [
        ("nutcracker", Nutcracker::install()),
        ("Chromium", Chromium::install()),
        ("Prometheus", Packages::PROMETHEUS.install()),
    ] {
        if !is_there(installed) {
            missing.push(format!("{name}: it takes {}", Packages::PREREQUISITES));
        }
    }
    for runtime in Runtime::ALL {
        if is_there(runtime.install()) {
            lint(runtime, &["examples"])?;
            if runtime == Runtime::Node {
                lint(runtime, &["crates/web/page", "tests/web"])?;
            }
        } else {
            let tools = runtime.prerequisites();
            missing.push(format!("{runtime}, with its linters: put {tools} on the PATH, and run this again"));
        }
    }
    Ok(missing)
}

fn lint(runtime: Runtime, folders: &[&str]) -> anyhow::Result<()> {
    let checks: &[&str] = match runtime {
        Runtime::Python => &["ruff check", "ruff format --check", "mypy --strict ."],
        Runtime::Node => &["eslint --max-warnings 0", "tsc"],
    };
    let stage = runtime.stage_folders(folders)?;
    for check in checks {
        eprintln!("$ {check}");
        let mut words = check.split(' ');
        let mut command = Command::new(runtime.tool(words.next().expect("a check names its tool")));
        output_of(command.args(words).current_dir(&stage))
            .with_context(|| format!("lints in {}", folders.join(" or ")))?;
    }
    Ok(())
}

/// Whether an installation worked. A machine without a network can still run all the other tests.
fn is_there(installed: anyhow::Result<bool>) -> bool {
    installed.unwrap_or_else(|error| {
        eprintln!("warning: {error:#}");
        false
    })
}

/// Copies cargo's messages, and returns the tests that reported themselves as skipped, each with its suite.
fn relay(messages: impl BufRead, mut output: impl Write) -> io::Result<Vec<String>> {
    let mut suite = String::new();
    let mut left_out = Vec::new();
    for line in messages.split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        writeln!(output, "{line}")?;
        if let Some((_, running)) = line.split_once("Running") {
            suite = running.rsplit_once(" (").and_then(|(file, _)| file.rsplit(' ').next()).unwrap_or("").to_owned();
        } else if let Some((test, _)) = line.strip_prefix("skipped ").and_then(|rest| rest.split_once(": ")) {
            left_out.push(format!("{suite}: {test}"));
        }
    }
    left_out.sort();
    left_out.dedup();
    Ok(left_out)
}
