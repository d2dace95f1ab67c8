//! One cluster of ochre's nodes and those of Redis or Valkey.

use std::collections::BTreeSet;
use std::net::TcpListener;

use ochre_testkit::{Authority, Client, Cluster, Peer, Server, ServerBuilder, Value, free_port, wait_until};

use crate::load::Writers;
use crate::{fail_over, hand_over, ochre, redis, times};

#[test]
fn ochre_replaces_the_nodes_of_a_redis_cluster_under_writers() {
    let Some(redis) = redis() else { return };
    let mut cluster = Cluster::start(&times(3, &redis), 3);
    let newcomers = [0, 1, 2].map(|old| (old, cluster.add(&ochre())));
    let writers = Writers::start(&cluster);
    for (old, new) in newcomers {
        cluster.meet(new, old);
        cluster.replicate(new, old);
    }
    cluster.wait_until_settled();
    for (old, new) in newcomers {
        hand_over(&mut cluster, old, new);
        writers.wait_for_writes(100);
    }
    // The way back is open too.
    hand_over(&mut cluster, 3, 0);
    hand_over(&mut cluster, 0, 3);
    assert_eq!(cluster.nodes[0].client().info("sync_full"), "1");

    // One node's word is enough for all to forget.
    for (old, new) in newcomers {
        cluster.ok(new, &format!("CLUSTER FORGET {}", cluster.ids[old]));
        wait_until(|| (old + 1..6).all(|node| cluster.line(node, old).is_none()));
        cluster.nodes[old].kill();
    }
    cluster.wait_until_settled();
    let keys = writers.check(&cluster);
    assert_eq!((3..6).map(|node| cluster.run(node, "DBSIZE").integer()).sum::<i64>(), keys);
}

#[test]
fn ochre_and_redis_elect_each_others_replicas() {
    redis().into_iter().for_each(elect_each_other);
}

/// Valkey and Redis cannot be in one cluster, since Valkey takes Redis's extension 4 for an address.
#[test]
fn ochre_and_valkey_elect_each_others_replicas() {
    Server::peer(Peer::Valkey).into_iter().for_each(elect_each_other);
}

fn elect_each_other(peer: ServerBuilder) {
    let mut cluster = Cluster::start(&[peer.clone(), peer.clone(), peer, ochre()], 3);
    cluster.ok(0, "SET b 1");
    wait_until(|| cluster.run(3, "DBSIZE") == Value::Integer(1));
    fail_over(&mut cluster, 0, 3);
    cluster.nodes[0].restart(&[]);
    wait_until(|| cluster.follows(0, 3));

    // This majority needs ochre's report and its vote.
    cluster.replicate(0, 1);
    cluster.wait_until_settled();
    fail_over(&mut cluster, 1, 0);
    assert_eq!(cluster.client().run("GET b"), Value::bulk("1"));
}

#[test]
fn messages_reach_each_subscriber_once() {
    let Some(redis) = redis() else { return };
    let cluster = Cluster::start(&[ochre(), redis.clone(), redis, ochre(), ochre()], 2);
    // A node can know another by its pings before it has a link of its own to it, on which it would publish.
    wait_until(|| (0..5).all(|node| !cluster.run(node, "CLUSTER NODES").text().contains("disconnected")));
    let long = "x".repeat(300_000);
    for (verb, channel, nodes) in [("", "news", &[0, 1, 2, 3, 4][..]), ("S", "b", &[0, 2, 4]), ("S", "a", &[1, 3])] {
        let mut subscribers = Vec::from_iter(nodes.iter().map(|&node| cluster.nodes[node].client()));
        subscribers.iter_mut().for_each(|it| assert!(!it.run(&format!("{verb}SUBSCRIBE {channel}")).is_error()));
        for (&node, text) in nodes[..if verb.is_empty() { 5 } else { 1 }].iter().flat_map(|it| [(it, ""), (it, &long)])
        {
            let reply = cluster.nodes[node].client().call([&format!("{verb}PUBLISH"), channel, text]);
            assert_eq!(reply, Value::Integer(1));
            subscribers.iter_mut().for_each(|it| assert!(it.read().items()[1..] == [channel, text].map(Value::bulk)));
        }
        subscribers.iter_mut().for_each(|it| assert_eq!(it.run("PING").items()[0].text(), "pong"));
    }
    assert_eq!(cluster.info(0, "cluster_stats_messages_publishshard_sent"), "4");
}

#[test]
fn the_bus_runs_over_tls_and_wants_a_certificate() {
    let Some(redis) = redis() else { return };
    let (authority, ports) = (Authority::new("ca"), [(); 3].map(|()| free_port()));
    let certificate = authority.issue("node");
    let options = ["--tls-cluster", "yes", "--tls-replication", "yes", "--tls-auth-clients", "no"];
    let programs = [ochre(), redis, ochre()].into_iter().zip(ports);
    let programs =
        programs.map(|(program, port)| program.args(authority.server_args(&certificate, port)).args(options));
    let mut cluster = Cluster::start(&Vec::from_iter(programs), 2);
    hand_over(&mut cluster, 0, 2);

    let anonymous = authority.client_config(None);
    for (node, key, slot, owner) in [(1, "b", 3300, 2), (2, "a", 15495, 1)] {
        let moved = |port| format!("MOVED {slot} 127.0.0.1:{port}");
        assert_eq!(cluster.run(node, &format!("GET {key}")).text(), moved(cluster.nodes[owner].port()));
        let mut secure = Client::connect_tls(ports[node], &anonymous).unwrap();
        assert_eq!(secure.call(["GET", key]).text(), moved(ports[owner]));
        assert!(secure.run("CLUSTER NODES").text().contains(&format!(":{}@", ports[owner])));
    }
    assert!(Client::connect_tls(cluster.bus_port(0), &anonymous).unwrap().try_call(["PING"]).is_err());
    wait_until(|| cluster.nodes[0].log().contains("it sent no certificate"));
}

#[test]
fn primaries_that_meet_in_one_epoch_each_get_their_own() {
    let Some(redis) = redis() else { return };
    let mut cluster = Cluster::apart(&[ochre(), redis.clone(), ochre(), redis]);
    for node in 0..4 {
        cluster.ok(node, &format!("CLUSTER ADDSLOTSRANGE {} {}", 4096 * node, 4096 * node + 4095));
        cluster.meet(node, (node + 1) % 4);
    }
    wait_until(|| BTreeSet::from_iter((0..4).map(|node| cluster.info(node, "cluster_my_epoch"))).len() == 4);
    cluster.wait_until_settled();
}

#[test]
fn clients_and_nodes_are_sent_to_an_announced_address() {
    let Some(redis) = redis() else { return };
    for programs in [[ochre(), redis.clone()], [redis, ochre()]] {
        let cluster = Cluster::start(&programs, 2);
        let gateway = TcpListener::bind("127.0.0.1:0").unwrap();
        gateway.set_nonblocking(true).unwrap();
        let (port, bus_port) = (free_port(), gateway.local_addr().unwrap().port());
        let ports = format!("cluster-announce-port {port} cluster-announce-bus-port {bus_port}");
        cluster.ok(0, &format!("CONFIG SET cluster-announce-ip localhost {ports}"));
        let address = format!("localhost:{port}@{bus_port}");
        wait_until(|| (0..2).all(|viewer| cluster.line(viewer, 0).unwrap()[1] == address));
        assert_eq!(cluster.run(1, "GET b").text(), format!("MOVED 3300 localhost:{port}"));
        wait_until(|| gateway.accept().is_ok());
    }
}
