//! The real `redis-cli --cluster`, and unmodified clients.

use std::io::Write;
use std::process::Command;

use ochre_testkit::{Cluster, Peer, Runtime, Value, wait_until};

use crate::load::Writers;
use crate::{fail_over, hand_over, ochre, times};

/// `@N` stands for a node's address, and `#N` for its ID.
#[track_caller]
fn cli(cluster: &Cluster, line: &str) -> String {
    let words = line.split(' ').map(|word| match word.split_at(1) {
        ("@", node) => cluster.nodes[node.parse::<usize>().unwrap()].address().to_string(),
        ("#", node) => cluster.ids[node.parse::<usize>().unwrap()].clone(),
        _ => word.into(),
    });
    // `fix` asks in spite of --cluster-yes.
    let (answers, mut typist) = std::io::pipe().unwrap();
    typist.write_all(b"yes\n").unwrap();
    drop(typist);
    let mut command = Command::new(Peer::Redis.program("cli"));
    let output = command.arg("--cluster").args(words).arg("--cluster-yes").stdin(answers).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{line}:\n{}", &text[text.ceil_char_boundary(text.len().saturating_sub(3000))..]);
    text
}

fn slot_count(cluster: &Cluster, node: usize) -> i64 {
    let ranges = cluster.run(node, "CLUSTER SLOTS");
    let own = ranges.items().iter().map(Value::items).filter(|range| range[2].items()[2].text() == cluster.ids[node]);
    own.map(|range| range[1].integer() - range[0].integer() + 1).sum()
}

#[test]
fn redis_cli_creates_reshards_rebalances_and_shrinks_a_cluster_under_writers() {
    let Some(_) = Peer::Redis.require() else { return };
    let mut cluster = Cluster::apart(&times(6, &ochre()));
    cli(&cluster, "create @0 @1 @2 @3 @4 @5 --cluster-replicas 1");
    cluster.wait_until_settled();
    let writers = Writers::start(&cluster);

    cli(&cluster, "reshard @0 --cluster-from #0 --cluster-to #1 --cluster-slots 60");
    cluster.wait_until_settled();
    assert_eq!([0, 1].map(|node| slot_count(&cluster, node)), [5401, 5522]);
    cli(&cluster, "rebalance @0 --cluster-threshold 0.5");
    cluster.wait_until_settled();
    assert!((0..3).all(|node| slot_count(&cluster, node).abs_diff(5461) <= 1));

    // A primary that gives its last slot away becomes a replica.
    cluster.add(&ochre());
    cli(&cluster, "add-node @6 @0");
    cluster.wait_until_settled();
    cli(&cluster, "reshard @0 --cluster-from #2 --cluster-to #6 --cluster-slots 10");
    cluster.wait_until_settled();
    cli(&cluster, "reshard @0 --cluster-from #6 --cluster-to #1 --cluster-slots 10");
    wait_until(|| cluster.follows(6, 1));
    cluster.wait_until_settled();
    cli(&cluster, "del-node @0 #6");
    assert!((0..6).all(|node| cluster.info(node, "cluster_known_nodes") == "6"));
    assert_eq!(cluster.run(6, "DBSIZE"), Value::Integer(0));

    cluster.nodes.pop();
    let keys = writers.check(&cluster);
    let report = cli(&cluster, "check @0 --cluster-search-multiple-owners");
    assert!(
        report.contains(&format!("{keys} keys in 3 masters")) && report.contains("All 16384 slots covered"),
        "{report}"
    );
}

#[test]
fn redis_cli_fixes_an_open_slot_and_an_uncovered_one() {
    let Some(_) = Peer::Redis.require() else { return };
    let mut cluster = Cluster::start(&times(2, &ochre()), 2);
    cluster.ok(0, "MSET {b}1 1 {b}2 2");
    cluster.ok(1, &format!("CLUSTER SETSLOT 3300 IMPORTING {}", cluster.ids[0]));
    cluster.ok(0, &format!("CLUSTER SETSLOT 3300 MIGRATING {}", cluster.ids[1]));
    cluster.ok(0, &format!("MIGRATE 127.0.0.1 {} {{b}}1 0 30000", cluster.nodes[1].port()));
    cli(&cluster, "fix @0");
    cluster.wait_until_settled();
    assert_eq!(cluster.client().run("MGET {b}1 {b}2").items(), ["1", "2"].map(Value::bulk));

    // A node that still claims the slot has it back in the other's view.
    let owner = usize::from(cluster.run(0, "GET b").is_error());
    cluster.ok(owner, "CLUSTER DELSLOTS 3300");
    let pongs = || cluster.info(1 - owner, "cluster_stats_messages_pong_received").parse::<u32>().unwrap();
    let before = pongs();
    wait_until(|| pongs() > before + 2);
    cluster.ok(1 - owner, "CLUSTER DELSLOTS 3300");
    assert_eq!(cluster.info(1 - owner, "cluster_state"), "fail");
    cli(&cluster, "fix @0");
    cluster.wait_until_settled();
    assert_eq!(cluster.client().run("GET {b}2"), Value::bulk("2"));
}

#[test]
fn redis_py_ioredis_and_bullmq_go_on_through_a_reshard_and_failovers() {
    let (Some(python), Some(node), Some(_)) =
        (Runtime::Python.require(), Runtime::Node.require(), Peer::Redis.require())
    else {
        return;
    };
    let mut cluster = Cluster::start(&times(4, &ochre()), 3);
    let stages = [python, node].map(|runtime| runtime.stage().unwrap());
    let addresses = Vec::from_iter(cluster.nodes.iter().map(|node| node.address().to_string())).join(",");
    let scripts = [(python, 0, "cluster_counters.py"), (node, 1, "cluster_counters.js"), (node, 1, "cluster_jobs.js")];
    let mut applications =
        scripts.map(|(runtime, stage, script)| runtime.start(&stages[stage], script, ("NODES", &addresses)));
    let mut client = cluster.client();
    let mut progress = || {
        for name in ["redis-py", "ioredis", "bullmq"] {
            let start = client.run(&format!("INCRBY rounds:{name} 0")).integer();
            wait_until(|| {
                assert!(applications.iter_mut().all(|it| it.is_running()), "an application has ended");
                client.run(&format!("INCRBY rounds:{name} 0")).integer() > start + 1
            });
        }
    };

    // The applications all use {w347}, which is in one of the first slots.
    assert!(cluster.run(0, "CLUSTER KEYSLOT w347").integer() < 100);
    progress();
    cli(&cluster, "reshard @0 --cluster-from #0 --cluster-to #1 --cluster-slots 100");
    cluster.wait_until_settled();
    progress();
    cli(&cluster, "reshard @0 --cluster-from #1 --cluster-to #0 --cluster-slots 100");
    cluster.wait_until_settled();
    hand_over(&mut cluster, 0, 3);
    progress();
    // Replication is asynchronous, so the replica gets all that has been answered before its primary dies.
    cluster.ok(3, "CLIENT PAUSE 60000 WRITE");
    let offset = |node: usize| cluster.nodes[node].client().info("master_repl_offset");
    wait_until(|| offset(0) == offset(3));
    fail_over(&mut cluster, 3, 0);
    progress();
    cluster.client().run("SET stop 1");
    for application in &mut applications {
        assert!(application.wait().success());
    }
}
