//! Resharding and failover under the proxy's clients.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use ochre_testkit::{Client, Server, ServerBuilder, Value, wait_until};

use crate::shards::{Shards, TAGS};
use crate::{converse, ochre, proxy_for_cluster, redis};

#[test]
fn no_command_is_lost_doubled_or_reordered_while_redis_reshards() {
    let Some(redis) = redis() else { return };
    follows_resharding(&redis);
}

#[test]
fn no_command_is_lost_doubled_or_reordered_while_ochre_reshards() {
    follows_resharding(&ochre());
}

#[test]
fn writes_go_on_through_failovers_of_redis() {
    let Some(redis) = redis() else { return };
    follows_failovers(&redis);
}

#[test]
fn writes_go_on_through_failovers_of_ochre() {
    follows_failovers(&ochre());
}

#[test]
fn each_kind_of_command_follows_a_slot_that_redis_has_half_moved() {
    let Some(redis) = redis() else { return };
    follows_a_half_moved_slot(&redis);
}

#[test]
fn each_kind_of_command_follows_a_slot_that_ochre_has_half_moved() {
    follows_a_half_moved_slot(&ochre());
}

#[test]
fn each_kind_of_command_follows_atomic_moves() {
    let mut shards = Shards::start(&ochre());
    let proxy = proxy_for_cluster(&shards.nodes[0]).args(["--workers", "2"]).start();
    let bystanders = Bystanders::start(&proxy, &shards);
    Load::during(&proxy, |load| {
        for (tag, from, to) in [(0, 0, 1), (1, 1, 2), (2, 2, 0), (0, 1, 2), (1, 2, 1)] {
            shards.move_atomically(TAGS[tag], from, to);
            load.wait_for_progress();
            shards.wait_until_settled();
        }
    });
    bystanders.check(&proxy);
    wait_until(|| proxy.client().run("DBSIZE").integer() == 18);
}

/// Clients that have state at the node of the tag `{b}`.
struct Bystanders {
    waiter: Client,
    watcher: Client,
    subscriber: Client,
}

impl Bystanders {
    fn start(proxy: &Server, shards: &Shards) -> Self {
        let [mut waiter, mut watcher, mut subscriber] = [(); 3].map(|()| proxy.client());
        converse(&mut watcher, "WATCH {b}other => +OK \n MULTI => +OK \n INCR {b}other => +QUEUED");
        converse(&mut subscriber, r#"SSUBSCRIBE {b}news => ["ssubscribe", "{b}news", :1]"#);
        waiter.send(["BLPOP", "{b}queue", "0"]);
        wait_until(|| shards.nodes[0].client().info("blocked_clients") == "1");
        Self { waiter, watcher, subscriber }
    }

    /// Once the slot has moved.
    fn check(mut self, proxy: &Server) {
        converse(&mut proxy.client(), "RPUSH {b}queue job => :1");
        converse(&mut self.waiter, r#"=> ["{b}queue", "job"]"#);
        converse(&mut self.watcher, "EXEC => *-1 \n GET {b}other => $-1");
        assert_eq!(self.subscriber.read_until_closed(), b"");
    }
}

fn follows_a_half_moved_slot(node: &ServerBuilder) {
    let shards = Shards::start(node);
    let proxy = proxy_for_cluster(&shards.nodes[0]).start();
    let (mut client, bystanders) = (proxy.client(), Bystanders::start(&proxy, &shards));
    converse(&mut client, "MSET {b}gone 1 {b}left 1 => +OK");
    shards.begin_move("{b}", 0, 1);
    shards.move_key("{b}gone", 0, 1);
    converse(
        &mut client,
        "INCR {b}gone => :2
         MULTI => +OK
         INCR {b}gone => +QUEUED
         INCR {b}gone => +QUEUED
         EXEC => [:3, :4]
         WATCH {b}gone => +OK
         MULTI => +OK
         INCR {b}gone => +QUEUED
         EXEC => [:5]",
    );

    // The source puts the first off, and would run the second at once.
    client.send_raw("MSET {b}gone 10 {b}left 10\r\nINCR {b}left\r\n");
    let refusals = || shards.nodes[0].client().run("INFO errorstats").info_field("errorstat_TRYAGAIN").is_some();
    wait_until(refusals);
    shards.finish_move("{b}", 0, 1);
    converse(&mut client, "=> +OK \n => :11");
    bystanders.check(&proxy);

    // A script's own errors send nothing anywhere, and run nothing twice.
    let script = "redis.call('INCR', KEYS[1]) return redis.error_reply(ARGV[1])";
    for error in ["TRYAGAIN later", &format!("MOVED 1 {}", shards.nodes[0].address())] {
        assert_eq!(client.call(["EVAL", script, "1", "{a}runs", error]).to_string(), format!("-{error}"));
    }
    converse(&mut client, r#"GET {a}runs => "2""#);
}

/// Clients that count on keys of each tag, in pipelines of plain, split, scripted and queued commands.
#[derive(Default)]
struct Load {
    is_over: AtomicBool,
    rounds: [AtomicU64; 3],
}

/// Ends the load also when the test fails.
struct Ending<'a>(&'a Load);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

impl Load {
    fn during(proxy: &Server, work: impl FnOnce(&Self)) {
        let load = &Self::default();
        thread::scope(|scope| {
            let _ending = Ending(load);
            (0..load.rounds.len()).for_each(|number| _ = scope.spawn(move || load.count(proxy, number)));
            load.wait_for_progress();
            work(load);
            load.wait_for_progress();
        });
    }

    fn wait_for_progress(&self) {
        for rounds in &self.rounds {
            let goal = rounds.load(Relaxed) + 2;
            wait_until(|| rounds.load(Relaxed) >= goal);
        }
    }

    fn count(&self, proxy: &Server, number: usize) {
        const BOTH: &str = "redis.call('INCR',KEYS[2])return(redis.call('INCR',KEYS[1]))";
        let (mut client, mut count) = (proxy.client(), 0);
        while !self.is_over.load(Relaxed) {
            let mut steps = Vec::new();
            for tag in TAGS {
                let [x, y] = ["x", "y"].map(|name| format!("{tag}{number}{name}"));
                let at = |more: i64| count + more;
                steps.extend([
                    (format!("INCR {x}"), format!(":{}", at(1))),
                    (format!("INCR {y}"), format!(":{}", at(1))),
                    (format!("EVAL {BOTH} 2 {x} {y}"), format!(":{}", at(2))),
                    (format!("INCR {y}"), format!(":{}", at(3))),
                    ("MULTI".into(), "+OK".into()),
                    (format!("INCR {x}"), "+QUEUED".into()),
                    ("EXEC".into(), format!("[:{}]", at(3))),
                    (format!("MGET {x} elsewhere {y}"), format!("[\"{0}\", $-1, \"{0}\"]", at(3))),
                ]);
            }
            let replies = client.pipeline(steps.iter().map(|(command, _)| command.split(' ')));
            for ((command, expected), reply) in steps.iter().zip(replies) {
                assert_eq!(&reply.to_string(), expected, "{command}");
            }
            count += 3;
            self.rounds[number].fetch_add(1, Relaxed);
        }
    }
}

fn follows_resharding(node: &ServerBuilder) {
    let mut shards = Shards::start(node);
    let proxy = proxy_for_cluster(&shards.nodes[0]).args(["--workers", "2"]).start();
    Load::during(&proxy, |load| {
        let newcomer = shards.join(None);
        for (tag, from, to) in [(0, 0, newcomer), (1, 1, 0), (2, 2, newcomer), (0, newcomer, 1)] {
            shards.begin_move(TAGS[tag], from, to);
            // One client's keys are now all at the target, and the others' all at the source.
            ["0x", "0y"].iter().for_each(|name| shards.move_key(&format!("{}{name}", TAGS[tag]), from, to));
            load.wait_for_progress();
            shards.finish_move(TAGS[tag], from, to);
            shards.wait_until_settled();
        }
    });
    wait_until(|| proxy.client().run("DBSIZE").integer() == 18);
}

fn follows_failovers(node: &ServerBuilder) {
    let mut shards = Shards::start(node);
    let replica = shards.join(Some(0));
    let proxy = proxy_for_cluster(&shards.nodes[0]).args(["--workers", "2"]).start();

    // A planned failover costs no command.
    Load::during(&proxy, |_| {
        shards.ok(replica, "CLUSTER FAILOVER");
        wait_until(|| shards.follows(0, replica));
    });
    shards.wait_until_settled();

    // A primary that freezes closes no connection. The proxy must give it up once the cluster has.
    let [mut writer, mut other, mut subscriber] = [(); 3].map(|()| proxy.client());
    converse(&mut writer, "INCR {b}once => :1");
    converse(&mut subscriber, r#"SUBSCRIBE news => ["subscribe", "news", :1]"#);
    let mut standby = shards.nodes[0].client();
    standby.run("READONLY");
    wait_until(|| standby.run("GET {b}once") == Value::bulk("1"));
    shards.nodes[replica].signal("STOP");
    writer.send(["INCR", "{b}once"]);
    shards.nodes[..replica].iter().for_each(|node| _ = node.client().run("CONFIG SET cluster-node-timeout 1500"));
    converse(&mut other, "SET {a}unharmed 1 => +OK");
    let error = writer.read().to_string();
    assert!(error.contains("may or may not have run the command"), "{error}");
    assert_eq!(subscriber.read_until_closed(), b"");
    shards.nodes[replica].kill();
    wait_until(|| !writer.run("GET {b}once").is_error());
    converse(&mut writer, "INCR {b}once => :2");

    // With no replica left, only the dead primary's keys fail.
    shards.nodes[1].kill();
    wait_until(|| writer.run("GET {c}x").to_string().starts_with("-ERR the proxy cannot reach"));
    converse(&mut proxy.client(), "INCR {b}once => :3 \n MGET {a}x {c}x => -... \n GET {a}unharmed => \"1\"");
}
