//! The binary as operators meet it: the client, beside the real redis-cli and at a terminal, and the service.

mod jobs;
mod like_redis_cli;
mod prompt;
mod service;
mod terminal;

use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;

use ochre_testkit::{Server, ServerBuilder};

const OCHRE: &str = env!("CARGO_BIN_EXE_ochre");

fn ochre() -> ServerBuilder {
    Server::ochre(OCHRE).args(["--workers", "1", "--enable-debug-command", "yes"])
}

fn cli(port: u16) -> Command {
    let mut command = Command::new(OCHRE);
    command.args(["cli", "-p", &port.to_string()]).env_remove("REDISCLI_AUTH").env("REDISCLI_HISTFILE", "");
    command
}

/// Bytes that are not UTF-8 are given as `\xHH` between `‹` and `›`.
#[derive(Debug, PartialEq)]
struct Outcome {
    status: i32,
    out: String,
    err: String,
}

/// `line` is further arguments, separated by spaces. A `~` in one stands for a space.
fn run(mut command: Command, line: &str, input: impl AsRef<[u8]>) -> Outcome {
    command.args(line.split_whitespace().map(|word| word.replace('~', " ")));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
    let output = thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| {
        let piece = |chunk: std::str::Utf8Chunk<'_>| match chunk.invalid() {
            [] => chunk.valid().to_owned(),
            invalid => format!("{}‹{}›", chunk.valid(), invalid.escape_ascii()),
        };
        bytes.utf8_chunks().map(piece).collect()
    };
    Outcome {
        status: output.status.code().expect("no signal ends it"),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}
