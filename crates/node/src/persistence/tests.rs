//! A server in this process, on a disk that fails, stalls and loses power when a test says so.

mod disk;
mod faults;
mod gate;
mod snapshots;
mod switching;

use std::io::IoSlice;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use ochre_config::{Config, SetError};
use ochre_engine::{Engine, Host, Lane, Loading, Next, Peer, Session};
use ochre_testkit::{PATIENCE, Value, encode, wait_until};

use self::disk::SimulatedDisk;
use super::Persistence;
use crate::Error;

const ALWAYS: &str = "--appendonly yes --appendfsync always";

struct Node {
    disk: Arc<SimulatedDisk>,
    persistence: Arc<Persistence>,
}

/// Like a worker, it tries again only when it is woken.
struct Client {
    lane: Lane,
    session: Session,
    input: Vec<u8>,
    output: Vec<u8>,
}

struct Process(OnceLock<Weak<Persistence>>);

struct Unpark(Thread);

impl Node {
    fn new(options: &str) -> Self {
        Self::start(Arc::default(), options).expect("the server starts")
    }

    fn start(disk: Arc<SimulatedDisk>, options: &str) -> Result<Self, Error> {
        let options = format!("--workers 1 --enable-debug-command yes {options}");
        let arguments = ["--save", ""].into_iter().chain(options.split_whitespace());
        let config = ochre_config::load(arguments.map(Into::into)).expect("the options are valid").config;
        let process = Arc::new(Process(OnceLock::new()));
        let engine = Engine::new(config, process.clone());
        let persistence = Persistence::attach(&engine, Arc::new(Arc::clone(&disk)));
        process.0.get_or_init(|| Arc::downgrade(&persistence));
        persistence.open(&Loading::begin(&engine).expect("the engine is new"))?;
        Ok(Self { disk, persistence })
    }

    /// Another server, on no more than what this one has synced.
    fn after_power_cut(&self, options: &str) -> Self {
        Self::start(self.disk.image().synced_only().into(), options).expect("the files load")
    }

    fn client(&self) -> Client {
        let engine = &self.persistence.engine;
        let (mut lane, waker) = (Lane::new(engine), Waker::from(Arc::new(Unpark(thread::current()))));
        let session = Session::new(engine, &mut lane, Peer::default(), waker).expect("the client is admitted");
        Client { lane, session, input: Vec::new(), output: Vec::new() }
    }
}

impl Client {
    /// Executes commands that are separated by `;`, and takes no reply. `~` stands for a space inside a word.
    fn send(&mut self, lines: &str) -> &mut Self {
        for line in lines.split(';') {
            self.input.extend(encode(line.split(' ').filter(|it| !it.is_empty()).map(|word| word.replace('~', " "))));
        }
        while !self.input.is_empty() && (self.execute() == Next::Yield || self.session.is_delayed()) {
            thread::yield_now();
        }
        self
    }

    fn execute(&mut self) -> Next {
        let progress = self.session.execute(&mut self.lane, &self.input);
        self.input.drain(..progress.consumed);
        progress.next
    }

    /// The next reply or push, if it is let out now.
    fn poll(&mut self) -> Option<Value> {
        while self.execute() == Next::Yield {}
        loop {
            let mut slices = [IoSlice::new(&[])];
            if self.session.output(&mut slices) == 0 {
                break;
            }
            let len = slices[0].len();
            self.output.extend_from_slice(&slices[0]);
            self.session.sent(&mut self.lane, len);
        }
        let mut raw = Vec::new();
        Value::read(&mut &self.output[..], &mut raw).ok().inspect(|_| drop(self.output.drain(..raw.len())))
    }

    #[track_caller]
    fn read(&mut self) -> Value {
        let start = Instant::now();
        loop {
            if let Some(reply) = self.poll() {
                return reply;
            }
            thread::park_timeout(PATIENCE);
            assert!(start.elapsed() < PATIENCE, "no reply came, or nothing woke the session for it");
        }
    }

    /// Gives the last reply.
    #[track_caller]
    fn run(&mut self, lines: &str) -> Value {
        self.send(lines);
        for _ in lines.matches(';') {
            self.read();
        }
        self.read()
    }

    #[track_caller]
    fn expect(&mut self, lines: &str, reply: &str) {
        assert_eq!(self.run(lines).to_string(), reply, "{lines:.200}");
    }

    /// Whether the Persistence section of INFO has all these lines at one moment.
    fn shows(&mut self, lines: &str) -> bool {
        let report = self.run("INFO persistence");
        lines.split(' ').all(|wanted| report.text().lines().any(|line| line == wanted))
    }

    #[track_caller]
    fn wait_for(&mut self, lines: &str) {
        wait_until(|| self.shows(lines));
    }
}

/// An append-only file that is on is a whole copy once INFO shows this.
const NO_REWRITE: &str = "aof_rewrite_in_progress:0 aof_rewrite_scheduled:0";

impl Host for Process {
    fn reconfigure(&self, old: &Config, new: &Config, _: &[&[u8]]) -> Result<(), SetError> {
        let persistence = self.0.get().and_then(Weak::upgrade).expect("the server runs");
        let reservation = persistence.prepare(old, new)?;
        persistence.reconfigure(old, new, reservation);
        Ok(())
    }
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
