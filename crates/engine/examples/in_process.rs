//! Drives an engine without sockets, with the journal on, and prints the requests per second.
//!
//! `in_process THREADS get|set SECONDS`. Each thread also takes its turn as the sequencer, so that with one thread
//! the whole job runs on one core.
//!
//! `in_process LANES merge SECONDS` times the sequencer alone. One thread fills the lanes' buffers with SETs, and only
//! its cutting, merging and encoding count. Each SET goes to a random lane, which is the hardest order to merge, but
//! no record has to come from another core's cache.

use std::io::IoSlice;
use std::sync::{Arc, Barrier};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{env, thread};

use ochre_config::Config;
use ochre_engine::{Embedded, Encoder, Engine, Lane, Peer, Sequencer, Session};
use ochre_resp::encode;
use parking_lot::Mutex;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const KEYS: usize = 2_000_000;
const DEPTH: usize = 64;
const PIPELINES_PER_CUT: usize = 32;
/// What 16 million SETs a second leave in a millisecond.
const RECORDS_PER_MERGE: usize = 16_000;

struct Driver {
    lane: Lane,
    session: Session,
}

impl Driver {
    fn new(engine: &Arc<Engine>) -> Self {
        let mut lane = Lane::new(engine);
        let session = Session::new(engine, &mut lane, Peer::default(), Waker::noop().clone()).expect("it is admitted");
        Self { lane, session }
    }

    fn run(&mut self, mut input: &[u8]) {
        while !input.is_empty() {
            input = &input[self.session.execute(&mut self.lane, input).consumed..];
        }
        let mut output = [IoSlice::new(&[])];
        self.session.output(&mut output);
        assert!(output[0].starts_with(b"+OK") || output[0].starts_with(b"$32"));
        let len = output[0].len();
        self.session.sent(&mut self.lane, len);
    }
}

fn pipelines(command: &str, keys: &[usize], depth: usize) -> Vec<Vec<u8>> {
    let pipeline = |keys: &[usize]| {
        let mut wire = Vec::new();
        for key in keys {
            let words = [command, &format!("key:{key:08}"), "0123456789abcdef0123456789abcdef"];
            encode::command(&mut wire, &words[..if command == "set" { 3 } else { 2 }]);
        }
        wire
    };
    keys.chunks(depth).map(pipeline).collect()
}

fn main() {
    let [lanes, command, seconds] = Vec::from_iter(env::args().skip(1)).try_into().expect("three arguments");
    let lanes = lanes.parse().expect("a number of lanes");
    let duration = Duration::from_secs_f64(seconds.parse().expect("a number of seconds"));

    let engine = Engine::new(Config::default(), Arc::new(Embedded));
    let rate = match command.as_str() {
        "merge" => merge(&engine, lanes, duration),
        command => serve(&engine, lanes, command, duration),
    };
    println!("{rate:.0}");
}

fn merge(engine: &Arc<Engine>, lanes: usize, duration: Duration) -> f64 {
    let mut drivers = Vec::from_iter((0..lanes).map(|_| Driver::new(engine)));
    let mut sequencer = Sequencer::start(engine).expect("the journal is off");
    let (mut encoder, mut stream) = (Encoder::default(), Vec::new());
    let requests = pipelines("set", &Vec::from_iter(0..RECORDS_PER_MERGE), 1);
    let mut time_a_cut = || {
        requests.iter().for_each(|request| drivers[fastrand::usize(..lanes)].run(request));
        stream.clear();
        let start = Instant::now();
        let units = sequencer.cut().map(|unit| encoder.encode(unit, &mut stream)).count();
        assert_eq!(units, RECORDS_PER_MERGE);
        start.elapsed()
    };
    // The first cut makes the stream's buffer.
    time_a_cut();
    let (start, mut times) = (Instant::now(), vec![time_a_cut()]);
    while start.elapsed() < duration {
        times.push(time_a_cut());
    }
    // The median leaves out the cuts in which the thread lost its core, so this is the sequencer's CPU time.
    times.sort();
    RECORDS_PER_MERGE as f64 / times[times.len() / 2].as_secs_f64()
}

fn serve(engine: &Arc<Engine>, threads: usize, command: &str, duration: Duration) -> f64 {
    let mut loader = Driver::new(engine);
    pipelines("set", &Vec::from_iter(0..KEYS), DEPTH).iter().for_each(|pipeline| loader.run(pipeline));
    let journal = Mutex::new((Sequencer::start(engine).expect("the journal is off"), Encoder::default(), Vec::new()));

    let start_line = Barrier::new(threads);
    let work = || {
        let pipelines = pipelines(command, &Vec::from_iter((0..KEYS / 2).map(|_| fastrand::usize(..KEYS))), DEPTH);
        let (mut driver, mut requests) = (Driver::new(engine), 0);
        start_line.wait();
        let start = Instant::now();
        for turn in pipelines.chunks(PIPELINES_PER_CUT).cycle().take_while(|_| start.elapsed() < duration) {
            turn.iter().for_each(|pipeline| driver.run(pipeline));
            requests += turn.len() * DEPTH;
            if let Some(mut journal) = journal.try_lock() {
                let (sequencer, encoder, stream) = &mut *journal;
                stream.clear();
                sequencer.cut().for_each(|unit| encoder.encode(unit, stream));
            }
        }
        requests as f64 / start.elapsed().as_secs_f64()
    };
    let rate: f64 = thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
        workers.into_iter().map(|worker| worker.join().expect("it finishes")).sum()
    });
    assert_eq!(journal.lock().1.offset() > 0, command == "set");
    rate
}
