//! Failures and failovers among ochre's nodes.

use std::thread;

use ochre_testkit::{Cluster, Server, Value, wait_until};

use crate::load::Writers;
use crate::{fail_over, hand_over, ochre, times};

#[test]
fn a_replica_replaces_a_dead_primary_which_comes_back_as_a_replica() {
    let mut cluster = Cluster::start(&times(4, &ochre()), 3);
    let mut client = cluster.nodes[0].client();
    client.run("SET b 1");
    assert_eq!(client.run("WAIT 1 0"), Value::Integer(1));
    client.run("SAVE");
    fail_over(&mut cluster, 0, 3);
    assert_eq!(cluster.run(3, "INCR b"), Value::Integer(2));

    // Its file says that it is a primary, but it never acts as one.
    cluster.nodes[0].restart(&[]);
    assert!(cluster.run(0, "SET b 0").is_error());
    wait_until(|| cluster.follows(0, 3));
    hand_over(&mut cluster, 3, 0);
    assert_eq!(cluster.run(0, "GET b"), Value::bulk("2"));
}

#[test]
fn a_replica_whose_link_was_up_for_only_a_moment_takes_over() {
    let mut cluster = Cluster::start(&times(3, &ochre()), 3);
    let replica = cluster.add(&ochre());
    cluster.meet(0, replica);
    cluster.wait_until_settled();
    cluster.ok(replica, &format!("CLUSTER REPLICATE {}", cluster.ids[0]));
    wait_until(|| cluster.follows(replica, 0));
    fail_over(&mut cluster, 0, replica);
}

#[test]
fn manual_failovers_lose_no_write_and_need_no_full_sync() {
    let mut cluster = Cluster::start(&times(3, &ochre()), 1);
    let writers = Writers::start(&cluster);
    for round in 0..6 {
        hand_over(&mut cluster, round % 3, (round + 1) % 3);
        wait_until(|| cluster.follows((round + 2) % 3, (round + 1) % 3));
        writers.wait_for_writes(50);
    }
    writers.check(&cluster);
    assert_eq!([0, 1, 2].map(|node| cluster.nodes[node].client().info("sync_full")), ["2", "0", "0"]);
}

#[test]
fn force_needs_no_primary_and_takeover_no_majority() {
    let mut cluster = Cluster::start(&times(5, &ochre()), 3);
    cluster.nodes[0].kill();
    cluster.ok(3, "CLUSTER FAILOVER FORCE");
    wait_until(|| cluster.flags(2, 3) == "master");
    cluster.wait_until_settled();

    cluster.nodes[1].kill();
    cluster.nodes[2].kill();
    cluster.set_node_timeout(300);
    wait_until(|| cluster.run(3, "SET b 1").text() == "CLUSTERDOWN The cluster is down");
    assert_eq!(cluster.flags(3, 1), "master,fail?");
    cluster.ok(4, "CLUSTER FAILOVER TAKEOVER");
    assert_eq!(cluster.nodes[4].client().info("role"), "master");

    // Two of three agree on the third, whose slots then decide.
    wait_until(|| cluster.flags(3, 2) == "master,fail");
    assert_eq!(cluster.info(3, "cluster_state"), "fail");
    cluster.ok(3, "CONFIG SET cluster-require-full-coverage no");
    wait_until(|| cluster.run(3, "SET b 1").text() == "OK");
}

#[test]
fn a_busy_primary_stays_on_the_bus() {
    let cluster = Cluster::start(&times(2, &ochre().args(["--busy-reply-threshold", "10"])), 2);
    let mut busy = cluster.nodes[0].client();
    busy.send(["EVAL", "while true do end", "1", "b"]);
    wait_until(|| cluster.run(0, "PING").is_error());
    // This gives it news, which it cannot apply while the script runs.
    cluster.ok(1, "CONFIG SET cluster-announce-hostname other");
    let pongs = || cluster.info(1, "cluster_stats_messages_pong_received").parse::<u32>().unwrap();
    let before = pongs();
    wait_until(|| pongs() > before + 3);
    cluster.ok(0, "SCRIPT KILL");
}

#[test]
fn a_primary_drops_the_keys_of_a_slot_that_it_loses() {
    let mut cluster = Cluster::start(&times(3, &ochre()), 2);
    cluster.ok(0, "SET b 1");
    cluster.ok(0, "SET f 1");
    let mut client = cluster.nodes[1].client();
    let take = format!("CLUSTER SETSLOT 3300 NODE {}", cluster.ids[1]);
    ["MULTI", &take, "CLUSTER BUMPEPOCH"].into_iter().for_each(|line| _ = client.run(line));
    assert_eq!(client.run("EXEC").items()[0].text(), "OK");
    wait_until(|| [0, 2].map(|node| cluster.run(node, "DBSIZE").integer()) == [1, 1]);
    cluster.wait_until_settled();
    assert!(cluster.client().run("GET b").is_null());
}

#[test]
fn a_write_that_meets_a_failover_is_served_or_redirected() {
    let mut cluster = Cluster::start(&times(2, &ochre()), 1);
    let writers = [0, 1].map(|node| {
        let mut client = cluster.nodes[node].client();
        thread::spawn(move || {
            while let Ok(reply) = client.try_call(["SET", "b", "1"]).map(|reply| reply.value) {
                assert!(!reply.is_error() || reply.text().starts_with("MOVED"), "{reply}");
            }
        })
    });
    (0..10).for_each(|round| hand_over(&mut cluster, round % 2, 1 - round % 2));
    cluster.nodes.iter_mut().for_each(Server::kill);
    writers.into_iter().for_each(|writer| writer.join().unwrap());
}
