//! What the nodes hold, and show.

use std::time::Duration;
use std::{fs, thread};

use ochre_testkit::workload::{self, REDIS_STREAM_WRITES, STREAM_WRITES, WRITES, forms};
use ochre_testkit::{Group, Peer, Server, Value, wait_until};

use crate::{catch_up, expect, ochre, reader};

const LIBRARY: &str = "#!lua name=library\nredis.register_function('one', function() return 1 end)";

#[test]
fn every_kind_of_write_reaches_each_node_by_log_or_snapshot_and_outlasts_a_restart() {
    let mut group = Group::start(&ochre(), 3);
    let (leader, lagging) = (group.leader(), group.others(group.leader())[0]);
    let script = "EVAL redis.set_repl(redis.REPL_NONE)redis.call('INCR',KEYS[1]) 1 counter";
    let lists = [WRITES, STREAM_WRITES, REDIS_STREAM_WRITES, script];
    let writes = Vec::from_iter(lists.into_iter().flat_map(forms).filter(|form| !form.starts_with("CONFIG")));
    group.nodes[lagging].kill();
    assert!(!group.nodes[leader].client().call(["FUNCTION", "LOAD", LIBRARY]).is_error());
    workload::run(&group.nodes[leader], &writes, 1, 200);
    wait_until(|| group.nodes[leader].log().contains("The log is compacted"));
    group.nodes[lagging].restart(&[]);
    workload::run(&group.nodes[leader], &writes, 2, 100);
    // The longest of the short deadlines is a second.
    thread::sleep(Duration::from_millis(1050));

    let contents = |group: &Group, node: usize| {
        let mut client = reader(&group.nodes[node]);
        (client.run("FUNCTION LIST"), workload::contents(|line| client.run(line)))
    };
    let expected = contents(&group, leader);
    assert!(expected.1.len() > 5 && group.nodes[leader].log().contains("Sending"));
    for is_restarted in [false, true] {
        if is_restarted {
            group.nodes.iter_mut().for_each(Server::kill);
            group.nodes.iter_mut().for_each(|node| node.restart(&[]));
        }
        for node in 0..3 {
            catch_up(&group, node, group.leader());
            assert!(contents(&group, node) == expected, "node {node}");
        }
    }
}

#[test]
fn a_follower_refuses_writes_and_reads_until_it_is_asked_for_stale_ones() {
    let group = Group::start(&ochre(), 3);
    let (leader, follower) = (group.leader(), group.others(group.leader())[0]);
    let mut subscriber = group.nodes[follower].client();
    subscriber.run("SUBSCRIBE news");
    let replies = group.nodes[leader]
        .client()
        .pipeline(["SET k v", "WAIT 2 0", "WAITAOF 1 2 0", "PUBLISH news hi"].map(|it| it.split(' ')));
    assert_eq!([replies[1].integer(), replies[2].items()[0].integer(), replies[2].items()[1].integer()], [2, 1, 2]);
    assert_eq!(subscriber.read().items()[2].text(), "hi");

    for line in ["SET k w", "GET k", "DBSIZE", "SCAN 0", "EVAL return 0", "WATCH k", "CACHE.GET k"] {
        expect(&group, follower, line, "-READONLY");
    }
    let mut client = reader(&group.nodes[follower]);
    assert_eq!(client.run("GET k").text(), "v");
    for line in ["SET k w", "EVAL redis.call('DEL','k') 0", "READWRITE", "GET k"] {
        assert_eq!(client.run(line).text().starts_with("READONLY"), line != "READWRITE", "{line}");
    }
    assert_eq!(group.run(leader, "ROLE").items()[2].items().len(), 2);
    assert_eq!(group.run(follower, "ROLE").items()[2].integer(), i64::from(group.nodes[leader].port()));

    // Its applier is a client, which an operator may hit.
    let writer = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let batch = (0..3000).flat_map(|_| [&["MULTI"][..], &["INCR", "a"], &["INCR", "b"], &["EXEC"]]);
            group.nodes[leader].client().pipeline(batch).len()
        });
        while !writer.is_finished() {
            group.run(follower, "CLIENT KILL TYPE master");
        }
        writer.join().unwrap()
    });
    catch_up(&group, follower, leader);
    assert_eq!(
        (writer, reader(&group.nodes[follower]).run("MGET a b").items()),
        (12_000, &[Value::bulk("3000"), Value::bulk("3000")][..])
    );
}

#[test]
fn a_group_starts_from_redis_s_snapshot_and_gives_one_back() {
    let Some(redis) = Server::peer(Peer::Redis) else { return };
    let (mut redis, mut group) = (redis.args(["--enable-debug-command", "yes"]).start(), Group::apart(&ochre(), 3));
    ["DEBUG POPULATE 1000", "HSET h f v", "SAVE"].iter().for_each(|line| _ = redis.client().run(line));
    let [theirs, first, second] =
        [&redis, &group.nodes[1], &group.nodes[2]].map(|server| server.dir().join("dump.rdb"));
    fs::copy(&theirs, &first).unwrap();
    fs::write(&second, "REDIS0011 other").unwrap();
    assert!(group.init(0).text().contains("have different snapshots"));
    fs::rename(&first, first.with_extension("kept")).unwrap();
    assert!(group.init(0).text().contains("dump.rdb"));
    fs::remove_file(second).and_then(|()| fs::rename(first.with_extension("kept"), &first)).unwrap();

    // Until then the node is empty, which must not replace the file.
    assert!(group.run(1, "SAVE").is_error());
    group.nodes[1].signal("TERM");
    group.nodes[1].restart(&[]);
    assert_eq!(group.init(0).text(), "OK");
    let leader = group.leader();
    for node in 0..3 {
        catch_up(&group, node, leader);
        assert_eq!(reader(&group.nodes[node]).run("DBSIZE").integer(), 1001);
    }

    expect(&group, leader, "SET new 1", "OK");
    expect(&group, leader, "BGSAVE", "started");
    wait_until(|| group.nodes[leader].log().contains("Saving the snapshot is done"));
    redis.kill();
    fs::copy(group.nodes[leader].dir().join("dump.rdb"), theirs).unwrap();
    redis.restart(&[]);
    assert_eq!(redis.client().run("DBSIZE").integer(), 1002);
}

#[test]
fn other_ways_of_copying_data_are_refused() {
    for other in ["--cluster-enabled yes", "--replicaof 127.0.0.1 1", "--appendonly yes"] {
        let error = ochre().args(["--consistency", "strong"]).args(other.split(' ')).try_start().err().unwrap();
        assert!(error.to_string().contains("strong mode"), "{error}");
    }
    let group = Group::start(&ochre(), 1);
    let own = format!("REPLICAOF 127.0.0.1 {}", group.nodes[0].port());
    for line in [&*own, "FAILOVER", "PSYNC ? -1", "CONFIG SET appendonly yes"] {
        expect(&group, 0, line, "strong mode");
    }
    expect(&group, 0, "INCR n", ":1");
    assert!(ochre().start().client().run("RAFT STATUS").text().contains("--consistency strong"));
}
