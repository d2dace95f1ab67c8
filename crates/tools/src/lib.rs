//! The subcommands of `ochre` that do not serve.
#![forbid(unsafe_code)]

mod check_aof;
mod check_rdb;
mod cli;
mod client;
mod cluster;
mod completions;
mod tls;
mod wire;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Runs the tool that a command line names, if it names one.
pub fn run(command_line: Vec<OsString>) -> Option<ExitCode> {
    if command_line.get(1)?.to_str().filter(|name| Tool::has_subcommand(name))? == "cli" {
        return Some(cli::run(&command_line[1..]));
    }
    let out = &mut io::stdout();
    let verdict = match Tool::parse_from(command_line) {
        Tool::Cli => unreachable!("it reads its own command line"),
        Tool::Completions { shell } => completions::run(shell, out),
        Tool::CheckRdb { file } => check_rdb::run(&file, out),
        Tool::CheckAof { fix, path } => check_aof::run(&path, fix, out),
        Tool::Cluster { command, access } => cluster::run(command, &access, out),
    };
    Some(match verdict {
        Ok(Verdict::Sound) => ExitCode::SUCCESS,
        Ok(Verdict::Faulty) => ExitCode::FAILURE,
        Err(error) => {
            _ = writeln!(io::stderr(), "ochre: {error:#}");
            ExitCode::from(2)
        }
    })
}

const EXIT_STATUS: &str = "The exit status is 0 if all is sound, 1 for a fault, and 2 if the work could not be done.";

#[derive(Parser)]
#[command(name = "ochre")]
enum Tool {
    /// Sends commands to a server, as redis-cli does
    Cli,
    /// Decodes all of a snapshot, and says what it holds or where it is at fault
    #[command(after_help = EXIT_STATUS)]
    CheckRdb { file: PathBuf },
    /// Reads all of an append-only file, and says what it holds or where it is at fault
    #[command(after_help = EXIT_STATUS)]
    CheckAof {
        /// Cut off all from the fault on, and keep a copy of it beside the file
        #[arg(long)]
        fix: bool,
        /// The folder, the manifest, one of the parts, or an old single file
        path: PathBuf,
    },
    /// Builds, checks and reshapes a cluster of ochre or Redis nodes
    #[command(after_help = EXIT_STATUS)]
    Cluster {
        #[command(subcommand)]
        command: cluster::Command,
        #[command(flatten)]
        access: Box<client::Access>,
    },
    /// Prints a script with which a shell completes ochre's options
    Completions { shell: clap_complete::Shell },
}

enum Verdict {
    Sound,
    Faulty,
}
