//! The server as its users meet it: the real binary over sockets, and the engine in this process where a test needs
//! what no socket offers, such as the journal or a clock of its own.

mod access;
mod bad_input;
mod bank;
mod big_keys;
mod blocking;
mod capped;
mod client_memory;
mod concurrency;
mod descriptors;
mod exposure;
mod incidents;
mod journal;
mod limits;
mod local;
mod memory;
mod observing;
mod pubsub;
mod replay;
mod sandbox;
mod scripts;
mod start_up;
mod tls;
mod tls_files;
mod users;

use std::thread;

use fastrand::Rng;
use ochre_testkit::{Client, Server, ServerBuilder, Value};

fn ochre() -> ServerBuilder {
    Server::ochre(env!("CARGO_BIN_EXE_ochre")).args(["--workers", "4"])
}

/// A connection, with or without a socket. Commands are words separated by spaces.
trait Connection {
    fn run(&mut self, line: &str) -> Value;

    #[track_caller]
    fn ok(&mut self, line: &str) {
        assert_eq!(self.run(line).to_string(), "+OK", "{line:.200}");
    }

    /// Runs `lines` between MULTI and EXEC, and gives the reply of EXEC.
    #[track_caller]
    fn transaction(&mut self, lines: impl IntoIterator<Item: AsRef<str>>) -> Value {
        self.ok("MULTI");
        for line in lines {
            assert_eq!(self.run(line.as_ref()).text(), "QUEUED");
        }
        self.run("EXEC")
    }

    /// A field of INFO.
    #[track_caller]
    fn info(&mut self, field: &str) -> String {
        self.run("INFO").info_field(field).expect("INFO has the field").to_owned()
    }

    #[track_caller]
    fn figure(&mut self, field: &str) -> usize {
        self.info(field).parse().expect("the field is a number")
    }
}

impl Connection for Client {
    #[track_caller]
    fn run(&mut self, line: &str) -> Value {
        Client::run(self, line)
    }
}

/// Runs `work` on several threads, each with its number and a generator seeded by that, and collects the results.
fn in_parallel<T: Send>(threads: usize, work: impl Fn(usize, &mut Rng) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let start = |number| scope.spawn(move || work(number, &mut Rng::with_seed(number as u64)));
        let running = Vec::from_iter((0..threads).map(start));
        running.into_iter().map(|thread| thread.join().expect("the thread's checks hold")).collect()
    })
}

/// Repeats `chore` for as long as `work` runs on another thread.
fn meanwhile<T: Send>(mut chore: impl FnMut(), work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            chore();
            thread::yield_now();
        }
        work.join().expect("the work's checks hold")
    })
}
