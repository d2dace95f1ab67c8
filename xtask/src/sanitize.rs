//! `cargo xtask sanitize`: tests under AddressSanitizer, built in `target/sanitize`.

use std::process::Command;

use anyhow::{Context, ensure};
use clap::ValueEnum;

use crate::{built, in_workspace, output_of};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Whose tests to run
    #[arg(default_values = ["values", "engine"])]
    crates: Vec<Crate>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Crate {
    /// The entries and the prefetching
    Values,
    /// Every command, and through the scripts ochre-lua, which has no tests of its own, and the interpreter's C code
    Engine,
    /// The allocator and the system calls. Its heap is jemalloc's, in which the sanitizer sees no bounds
    Node,
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let host = output_of(&mut nightly("rustc --print host-tuple"))
        .context("AddressSanitizer needs the nightly toolchain: run `rustup toolchain install nightly`")?;
    let (node, others): (Vec<_>, Vec<_>) = options.crates.iter().partition(|&&it| it == Crate::Node);
    // A misuse of Lua's stack goes wrong inside the interpreter, so that is checked too. The allocator must not be.
    for (crates, c_flags) in [(others, "-fsanitize=address"), (node, "")] {
        if crates.is_empty() {
            continue;
        }
        let names = crates.iter().filter_map(|it: &Crate| it.to_possible_value());
        let packages = String::from_iter(names.map(|name| format!(" --package ochre-{}", name.get_name())));
        // Naming the target keeps the flags away from build scripts and macros.
        let test = format!("cargo test --locked --no-fail-fast --lib --target {}{packages}", host.trim());
        eprintln!("$ {test}");
        let mut command = nightly(&test);
        command.env("CARGO_TARGET_DIR", built("sanitize", "")?).env("RUSTFLAGS", "-Zsanitizer=address");
        command.env("CFLAGS", c_flags);
        ensure!(command.status().context("cannot run cargo")?.success(), "some tests failed under AddressSanitizer");
    }
    Ok(())
}

fn nightly(command: &str) -> Command {
    in_workspace("rustup".as_ref(), &format!("run nightly {command}"))
}
