//! The `ochre` command.
#![forbid(unsafe_code)]

use std::env;
use std::error::Error;
use std::process::ExitCode;

const USAGE: &str = "\
Usage: ochre [FILE] [--PARAMETER VALUE...]...
       ochre sentinel FILE [--PARAMETER VALUE...]...
       ochre proxy --cluster HOST:PORT --listen HOST:PORT | -c nutcracker.yml
       ochre cluster create|check|add-node|del-node|rebalance|demo ...
       ochre check-rdb FILE
       ochre check-aof [--fix] FILE|MANIFEST|FOLDER

Serves the Redis protocol. FILE is a redis.conf, or - for standard input. Any of its
parameters can be given as an option, which overrules the file.

  ochre
  ochre --port 7000 --bind 127.0.0.1 --workers 4
  ochre /etc/redis/redis.conf --loglevel verbose

With `sentinel` first, or the option --sentinel, it is a sentinel: it watches the primaries
in FILE, fails them over, and keeps what it learns there.

The proxy and the tools have their own --help. A configuration file with a tool's name is ./check-rdb.

  -h, --help     Show this text
  -v, --version  Show the version";

fn main() -> ExitCode {
    if let Some(status) = ochre_tools::run(env::args_os().collect()) {
        return status;
    }
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ochre: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    match arguments.first().and_then(|first| first.to_str()) {
        Some("-h" | "--help") => println!("{USAGE}"),
        Some("-v" | "--version") => println!("ochre {}", env!("CARGO_PKG_VERSION")),
        Some("proxy") => ochre_node::proxy(arguments.into_iter().skip(1))?,
        _ => ochre_node::serve(ochre_config::load(arguments)?)?,
    }
    Ok(())
}
