//! Long commands leave their shards to other clients, and are atomic all the same.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ochre_config::{Access, Config};
use ochre_engine::{Encoder, Engine, Host, Sequencer};
use ochre_testkit::{Value, encode};

use crate::Connection;
use crate::local::Local;

/// Each with a write to one of its sources. All keys share a shard.
const HEAVY: &[(&str, &str)] = &[
    ("ZUNIONSTORE {k}out 2 {k}zset {k}small", "ZADD {k}small 5 new"),
    ("ZINTERSTORE {k}out 2 {k}zset {k}set", "ZINCRBY {k}zset 1 7"),
    ("ZDIFFSTORE {k}zset 2 {k}zset {k}none", "ZADD {k}none 1 7"),
    ("ZRANGESTORE {k}out {k}zset 1 -1", "ZREM {k}zset 0"),
    ("ZREMRANGEBYRANK {k}zset 1 -5", "ZREM {k}zset 0"),
    ("GEOSEARCHSTORE {k}out {k}zset FROMMEMBER 1 BYRADIUS 900 km", "ZREM {k}zset 7"),
    ("SUNIONSTORE {k}out {k}set {k}none", "SADD {k}none new"),
    ("SINTERSTORE {k}out {k}set {k}set", "SREM {k}set 7"),
    ("SDIFFSTORE {k}out {k}set {k}none", "DEL {k}set"),
    ("SORT {k}set DESC STORE {k}out", "SADD {k}set nan"),
    ("BITOP NOT {k}out {k}bits", "SETBIT {k}bits 9 1"),
];
const SOURCES: [&str; 4] = ["{k}zset", "{k}set", "{k}small", "{k}bits"];
const MEMBERS: usize = 10_500;

/// Runs another client's commands at the moment when a command leaves its worker.
#[derive(Default)]
struct Meddler(Mutex<Option<(Local, Vec<String>)>>);

impl Host for Meddler {
    fn hand_off(&self) {
        let Some((mut client, lines)) = self.0.lock().unwrap().take() else { return };
        for line in lines {
            client.send(&line);
            assert!(client.poll().is_some_and(|reply| !reply.is_error()), "`{line}` was held up, or failed");
        }
        // Any deadline of a millisecond passes.
        thread::sleep(Duration::from_millis(3));
    }
}

struct Rig {
    engine: Arc<Engine>,
    host: Arc<Meddler>,
    client: Local,
}

impl Rig {
    fn new() -> Self {
        let host = Arc::new(Meddler::default());
        let engine = Engine::new(Config { enable_debug_command: Access::Yes, ..Config::default() }, host.clone());
        let mut client = Local::new(&engine);
        client.ok("SELECT 9");
        client.run(&format!("SADD {{k}}set{}", String::from_iter((0..MEMBERS).map(|n| format!(" {n}")))));
        client.run(&format!("ZADD {{k}}zset{}", String::from_iter((0..MEMBERS).map(|n| format!(" {n} {n}")))));
        client.run("ZADD {k}small 1 a");
        client.run("SETBIT {k}bits 56000000 1");
        let mut rig = Self { engine, host, client };
        rig.reset();
        rig
    }

    fn reset(&mut self) {
        ["SELECT 1", "FLUSHDB", "SELECT 0", "FLUSHDB", "SELECT 9"].into_iter().for_each(|line| self.client.ok(line));
        SOURCES.iter().for_each(|key| assert_eq!(self.client.run(&format!("COPY {key} {key} DB 0")).integer(), 1));
        self.client.ok("SELECT 0");
    }

    fn meddle(&self, lines: &[&str]) {
        let lines = lines.iter().map(|&line| line.to_owned()).collect();
        *self.host.0.lock().unwrap() = Some((Local::new(&self.engine), lines));
    }

    /// The reply to `command`, with `lines` running in the middle of it.
    fn interrupted(&mut self, command: &str, lines: &[&str]) -> Value {
        self.meddle(lines);
        let reply = self.client.run(command);
        assert!(self.host.0.lock().unwrap().is_none(), "`{command}` never left its worker");
        reply
    }

    fn state(&mut self) -> [Value; 4] {
        let is_string = self.client.run("TYPE {k}out").text() == "string";
        let result = if is_string { "BITCOUNT {k}out" } else { "DEBUG DIGEST-VALUE {k}out" };
        [result, "ZRANGE {k}zset 0 9", "EXPIRETIME {k}zset", "DBSIZE"].map(|line| self.client.run(line))
    }

    /// Checks that all is as if `lines` had run before `command`.
    fn check(&mut self, command: &str, lines: &[&str]) {
        let found = (self.interrupted(command, lines), self.state());
        self.reset();
        lines.iter().for_each(|line| _ = self.client.run(line));
        thread::sleep(Duration::from_millis(3));
        let expected = (self.client.transaction([command]).items()[0].clone(), self.state());
        assert_eq!(found, expected, "`{command}` around {lines:?}");
        self.reset();
    }
}

#[test]
fn a_heavy_write_leaves_its_shard_free_and_computes_once() {
    let mut rig = Rig::new();
    for (command, _) in HEAVY {
        rig.check(command, &["SET {k}out other", "EXPIREAT {k}zset 9999999999"]);
    }
    rig.client.ok("CONFIG RESETSTAT");
    rig.interrupted("ZRANGESTORE {k}out {k}zset 1 -1", &["SET {k}other 1"]);
    assert_eq!(rig.client.figure("keyspace_hits"), 1);
}

#[test]
fn a_heavy_write_whose_source_changes_runs_again() {
    let mut rig = Rig::new();
    for (command, write) in HEAVY {
        rig.check(command, &[write]);
    }
    for change in ["PEXPIRE {k}zset 1", "SET {k}zset text", "FLUSHDB", "SWAPDB 0 1", "RENAME {k}small {k}zset"] {
        rig.check("ZREMRANGEBYRANK {k}zset 1 -5", &[change]);
    }
}

#[test]
fn heavy_reads_and_pops_leave_their_shard_free() {
    let mut rig = Rig::new();
    assert_eq!(rig.interrupted("BITCOUNT {k}bits", &["SETBIT {k}bits 9 1"]).integer(), 1);
    assert_eq!(rig.interrupted("BITPOS {k}bits 1", &["SETBIT {k}bits 2 1"]).integer(), 9);
    let page = rig.interrupted("SSCAN {k}set 0 COUNT 99999 MATCH 777*", &["SADD {k}set 777x"]);
    assert_eq!(page.items()[1].items().len(), 11);
    let popped = rig.interrupted(&format!("SPOP {{k}}set {}", MEMBERS - 1), &["SREM {k}set 777x"]);
    let left = rig.client.run("SMEMBERS {k}set");
    assert_eq!((popped.items().len(), left.items().len()), (MEMBERS - 1, 1));
    assert!(!popped.items().contains(&left.items()[0]));
}

#[test]
fn a_heavy_write_waits_for_a_pause_that_began_meanwhile_and_is_journaled_when_it_stores() {
    let mut rig = Rig::new();
    let (mut sequencer, mut operator) = (Sequencer::start(&rig.engine).unwrap(), Local::new(&rig.engine));
    rig.meddle(&["SET {k}out other", "CLIENT PAUSE 600000 WRITE"]);
    rig.client.send("SUNIONSTORE {k}out {k}set");
    assert_eq!(rig.client.poll(), None);
    assert_eq!(operator.run("GET {k}out").text(), "other");
    operator.ok("CLIENT UNPAUSE");
    assert_eq!(rig.client.read().integer(), MEMBERS as i64);

    let (mut encoder, mut journal) = (Encoder::default(), Vec::new());
    sequencer.cut().for_each(|unit| encoder.encode(unit, &mut journal));
    let expected = ["SELECT 0", "SET {k}out other", "SUNIONSTORE {k}out {k}set"].map(|line| encode(line.split(' ')));
    assert_eq!(journal, expected.concat());
}
