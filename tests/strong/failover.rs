//! What clients see when a leader is lost.

use ochre_testkit::{Group, Runtime, wait_until};

use crate::relay::Relays;
use crate::{catch_up, expect, ochre, reader};

#[test]
fn a_leader_that_is_cut_off_shows_nothing_uncommitted_and_then_forgets_it() {
    let (group, relays) = Relays::group(&ochre().args(["--notify-keyspace-events", "KA"]), 3);
    let old = group.leader();
    expect(&group, old, "SET k committed", "OK");
    let [mut writer, mut peeker, mut waiter, mut subscriber, mut tracker, mut saver] =
        [(); 6].map(|()| group.nodes[old].client());
    subscriber.run("PSUBSCRIBE __keyspace*");
    ["HELLO 3", "CLIENT TRACKING ON", "GET k"].iter().for_each(|line| _ = tracker.run(line));
    waiter.send(["BLPOP", "queue", "0"]);
    wait_until(|| group.nodes[old].client().info("blocked_clients") == "1");

    relays.isolate(old);
    writer.send_raw("SET k lost\r\nLPUSH queue lost\r\nSET gone 1\r\n");
    wait_until(|| group.nodes[old].client().info("blocked_clients") == "0");
    peeker.send(["GET", "k"]);
    saver.send(["SAVE"]);
    for mut client in [writer, peeker, waiter, subscriber, tracker, saver] {
        assert_eq!(client.read_until_closed(), b"");
    }
    assert!(!group.nodes[old].dir().join("dump.rdb").exists());
    wait_until(|| group.run(old, "SET k refused").to_string().starts_with("-READONLY"));
    wait_until(|| group.nodes[old].client().info("loading") == "0");
    assert_eq!(reader(&group.nodes[old]).run("MGET k gone").to_string(), r#"["committed", $-1]"#);

    let new = group.leader_among(&group.others(old));
    expect(&group, new, "APPEND k !", ":10");
    relays.heal();
    catch_up(&group, old, new);
    assert_eq!(reader(&group.nodes[old]).run("MGET k gone").to_string(), r#"["committed!", $-1]"#);
}

#[test]
fn a_leader_that_wakes_up_deposed_answers_no_read() {
    let (mut group, relays) = Relays::group(&ochre(), 3);
    let old = group.leader();
    let mut client = group.nodes[old].client();
    assert_eq!(client.run("SET k old").text(), "OK");
    relays.isolate(old);
    group.nodes[old].signal("STOP");
    let new = group.leader_among(&group.others(old));
    // The first answer of a new leader already has all that was committed.
    expect(&group, new, "GETSET k new", "old");
    client.send(["GET", "k"]);
    group.nodes[old].signal("CONT");
    assert!(client.try_read().ok().is_none_or(|reply| reply.value.is_error()));
}

#[test]
fn a_transfer_and_a_shutdown_pass_the_lead_on_without_loading_anything() {
    let mut group = Group::start(&ochre(), 3);
    let (first, second) = (group.leader(), group.others(group.leader())[1]);
    let mut writer = group.nodes[first].client();
    let acknowledged = std::thread::scope(|scope| {
        let count = scope.spawn(move || {
            let replies = (0..1_000_000).map_while(|_| writer.try_call(["INCR", "n"]).ok());
            replies.take_while(|reply| !reply.value.is_error()).count()
        });
        wait_until(|| !group.run(first, "GET n").is_null());
        expect(&group, second, "RAFT TRANSFER", &format!("send that to {}", group.address(first)));
        expect(&group, first, &format!("RAFT TRANSFER {}", group.address(second)), "OK");
        count.join().unwrap()
    });
    assert_eq!(group.leader(), second);
    let stored: usize = group.run(second, "GET n").text().parse().unwrap();
    assert!((acknowledged..=acknowledged + 1).contains(&stored));
    assert!(!group.nodes[first].log().contains("loads its data again"));

    group.nodes[second].signal("TERM");
    assert!(group.nodes[second].wait_for_exit().success());
    assert!(!group.nodes[second].log().contains("not handed over"));
    expect(&group, group.leader(), "GET n", &stored.to_string());
}

#[test]
fn sentinel_clients_find_and_follow_the_leader() {
    for (runtime, script, key) in
        [(Runtime::Python, "sentinel_failover.py", "redis-py"), (Runtime::Node, "sentinel_failover.js", "ioredis")]
    {
        let Some(runtime) = runtime.require() else { return };
        let mut group = Group::start(&ochre().args(["--raft-group", "m", "--raft-election-timeout", "500"]), 3);
        let (stage, addresses) = (runtime.stage().unwrap(), [0, 1, 2].map(|node| group.address(node)).join(","));
        let mut application = runtime.start(&stage, script, ("SENTINELS", &addresses));
        let (old, other) = (group.leader(), group.others(group.leader())[0]);
        let mut listener = group.nodes[other].client();
        listener.run("SUBSCRIBE +switch-master");
        for kind in ["REPLICAS", "SENTINELS"] {
            assert_eq!(group.run(other, &format!("SENTINEL {kind} m")).items().len(), 2);
        }
        assert!(group.run(other, "SENTINEL GET-MASTER-ADDR-BY-NAME other").is_null());
        wait_until(|| !group.run(old, &format!("GET {key}")).is_null());
        group.nodes[old].kill();
        assert!(application.wait().success());
        expect(&group, group.leader(), &format!("GET {key}:followed"), "1");
        assert!(listener.read().items()[2].text().starts_with(&format!("m 127.0.0.1 {} ", group.nodes[old].port())));
    }
}
