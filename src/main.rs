//! The `ochre` command.
#![forbid(unsafe_code)]

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use ochre_node::REDIS_VERSION;

const VERSION: &str = env!("CARGO_PKG_VERSION");

const USAGE: &str = "\
Usage: ochre [FILE] [--PARAMETER VALUE...]...    Serve
       ochre sentinel FILE [--PARAMETER VALUE]   Watch primaries, and fail them over
       ochre proxy OPTIONS                       Be one endpoint for a cluster, or for twemproxy's pools
       ochre cli [OPTIONS] [COMMAND...]          Send a command, or give a prompt
       ochre cluster SUBCOMMAND                  Build, check and reshape a cluster
       ochre check-rdb FILE                      Check a snapshot
       ochre check-aof [--fix] PATH              Check or repair an append-only file
       ochre completions SHELL                   Print completions for a shell

FILE is a redis.conf, or - for standard input. Any of its parameters can be given as an
option, which overrules the file. A file with the name of a mode is ./cli.

  ochre
  ochre --port 7000 --bind 127.0.0.1 --workers 4
  ochre /etc/redis/redis.conf --loglevel verbose
  ochre cli -p 7000 set greeting hello

The modes from proxy on have their own --help. Through a link named redis-server,
redis-sentinel, redis-cli, redis-check-rdb or redis-check-aof, ochre acts as that program.

  -h, --help     Show this text
  -v, --version  Show the version";

fn main() -> ExitCode {
    let mut command_line = Vec::from_iter(env::args_os());
    let program = command_line.first().and_then(|path| Path::new(path).file_name()?.to_str());
    let link = program.and_then(|name| name.strip_prefix("redis-")).map(str::to_owned);
    match (link.as_deref(), command_line.get(1).and_then(|first| first.to_str())) {
        // Scripts look for `v=`, or take the third word.
        (Some("server" | "sentinel"), Some("-v" | "--version")) => {
            println!(
                "Redis server v={REDIS_VERSION} sha=00000000:0 malloc=jemalloc bits={} build=ochre-{VERSION}",
                usize::BITS
            );
            return ExitCode::SUCCESS;
        }
        (Some(mode @ ("check-rdb" | "check-aof")), Some("-v" | "--version")) => {
            println!("redis-{mode} {REDIS_VERSION} (ochre {VERSION})");
            return ExitCode::SUCCESS;
        }
        (Some("sentinel"), Some("-h" | "--help")) => {}
        (Some(mode @ ("sentinel" | "cli" | "check-rdb" | "check-aof")), _) => command_line.insert(1, mode.into()),
        _ => {}
    }
    ochre_tools::run(command_line.clone()).unwrap_or_else(|| match run(command_line.into_iter().skip(1).collect()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ochre: {error}");
            ExitCode::FAILURE
        }
    })
}

fn run(arguments: Vec<OsString>) -> Result<(), Box<dyn Error>> {
    match Vec::from_iter(arguments.iter().map(|word| word.to_str()))[..] {
        [Some("-h" | "--help"), ..] | [Some("sentinel"), Some("-h" | "--help")] => println!("{USAGE}"),
        [Some("-v" | "--version"), ..] => println!("ochre {VERSION} (as Redis {REDIS_VERSION})"),
        [Some("proxy"), ..] => ochre_node::proxy(arguments.into_iter().skip(1))?,
        _ => ochre_node::serve(ochre_config::load(arguments)?)?,
    }
    Ok(())
}
