//! The journal of concurrent random work gives the same data in ochre, Redis and Valkey.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use ochre_config::Config;
use ochre_engine::{Encoder, Engine, Host, Housekeeper, Sequencer};
use ochre_testkit::workload::{
    self, Contents, RARE_WRITES, REDIS_STREAM_WRITES, STREAM_WAITS, STREAM_WRITES, WAITS, WRITES, fill, forms,
};
use ochre_testkit::{Client, Peer, Server, Value, encode};

use crate::local::Local;
use crate::{Connection, in_parallel, meanwhile, ochre};

/// The data is compared after each round, before later writes can cover a difference up.
const ROUNDS: u64 = 40;
const THREADS: usize = 4;
const STEPS: usize = 150;

/// Runs decades ahead, so that nothing expires in a copy unless the journal says so.
#[derive(Default)]
struct Clock {
    elapsed_ms: AtomicU64,
}

impl Host for Clock {
    fn wall_time(&self) -> Duration {
        Duration::from_secs(4_000_000_000) + Duration::from_millis(self.elapsed_ms.load(Ordering::Relaxed))
    }
}

#[test]
fn the_journal_of_concurrent_random_work_rebuilds_the_data_in_ochre_redis_and_valkey() {
    let mut original = check_copies(&Peer::ALL, ROUNDS, [WRITES, WAITS]);
    assert!(original.figure("expired_keys") > 0 && original.figure("expired_subkeys") > 0);
}

#[test]
fn that_of_streams_does_too() {
    check_copies(&Peer::ALL, ROUNDS / 4, [STREAM_WRITES, STREAM_WAITS]);
    check_copies(&[Peer::Redis], ROUNDS / 4, [&[STREAM_WRITES, REDIS_STREAM_WRITES].join(";"), STREAM_WAITS]);
}

/// Replays rounds of `writes` and `waits` into ochre and `peers`. Returns a connection to the original.
fn check_copies(peers: &[Peer], rounds: u64, [writes, waits]: [&str; 2]) -> Local {
    let peers = peers.iter().copied().filter_map(|peer| Some((peer.name(), Server::peer(peer)?)));
    let mut copies = Vec::from_iter([("ochre", ochre())].into_iter().chain(peers).map(|(name, builder)| {
        let server = builder.start();
        (name, server.client(), server)
    }));
    let clock = Arc::new(Clock::default());
    let engine = Engine::new(Config::default(), clock.clone());
    let (mut sequencer, mut encoder) = (Sequencer::start(&engine).unwrap(), Encoder::default());
    let (mut housekeeper, mut original) = (Housekeeper::new(&engine), Local::new(&engine));
    let mut succeeded = BTreeSet::new();

    for round in 0..rounds {
        let mut stream = Vec::new();
        let mut chores = || {
            while housekeeper.pass().is_zero() {}
            sequencer.cut().for_each(|unit| encoder.encode(unit, &mut stream));
        };
        let work = |_, rng: &mut Rng| work(&engine, &clock, [writes, waits], &mut Rng::with_seed(rng.u64(..) ^ round));
        succeeded.extend(meanwhile(&mut chores, || in_parallel(THREADS, work)).into_iter().flatten());
        chores();
        let expected = contents(&mut original);
        for (name, replayer, server) in &mut copies {
            replay(replayer, &stream);
            let found = contents(&mut server.client());
            for key in expected.keys().chain(found.keys()) {
                assert_eq!(found.get(key), expected.get(key), "{key:?} in {name} after round {round}");
            }
        }
    }
    let idle = Vec::from_iter([writes, waits].into_iter().flat_map(forms).filter(|form| !succeeded.contains(form)));
    assert!(idle.is_empty(), "these never succeeded: {idle:?}");
    original
}

/// Gives the forms that ran without an error, and of those that can wait, the ones that did.
fn work<'a>(engine: &Arc<Engine>, clock: &Clock, [writes, waits]: [&'a str; 2], rng: &mut Rng) -> Vec<&'a str> {
    let [writes, rare_writes, waits] = [writes, RARE_WRITES, waits].map(forms);
    let (mut client, mut waiter) = (Local::new(engine), Local::new(engine));
    let (mut succeeded, mut waiting) = (Vec::new(), None);
    let select = fill("SELECT $d", rng);
    [&mut client, &mut waiter].into_iter().for_each(|connection| connection.ok(&select));
    for _ in 0..STEPS {
        clock.elapsed_ms.fetch_add(1, Ordering::Relaxed);
        let choices = if rng.u16(..400) == 0 { &rare_writes } else { &writes };
        let form = *rng.choice(choices).unwrap();
        if rng.u8(..8) == 0 {
            client.ok(&fill("WATCH $k", rng));
            let others = [&writes, &writes, &waits].map(|forms| *rng.choice(forms).unwrap());
            let reply = client.transaction(others.into_iter().chain([form]).map(|form| fill(form, rng)));
            assert!(!reply.is_error(), "{reply}");
        } else if !client.run(&fill(form, rng)).is_error() {
            succeeded.push(form);
        }

        if waiting.is_none() {
            let form = *rng.choice(&waits).unwrap();
            waiter.send(&fill(form, rng));
            waiting = waiter.poll().is_none().then_some(form);
        } else if let Some(reply) = waiter.poll() {
            succeeded.extend(waiting.take().filter(|_| !reply.is_error()));
        }
    }
    succeeded
}

#[track_caller]
fn replay(client: &mut Client, stream: &[u8]) {
    const END: &str = "the end of the stream";
    client.send_raw([stream, &encode(["ECHO", END])].concat());
    for reply in std::iter::repeat_with(|| client.read()).take_while(|reply| reply != &Value::bulk(END)) {
        assert!(!reply.is_error() && !reply.as_items().unwrap_or_default().iter().any(Value::is_error), "{reply}");
    }
}

fn contents(connection: &mut impl Connection) -> Contents {
    workload::contents(|line| connection.run(line))
}
