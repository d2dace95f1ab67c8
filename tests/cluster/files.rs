//! nodes.conf, and what a node does at its start.

use std::fs;

use ochre_testkit::{Cluster, ServerBuilder, Value, free_port, wait_until};

use crate::{ochre, redis, times};

fn refusal(args: &[&str]) -> String {
    let program = ochre().args(["--cluster-enabled", "yes", "--cluster-port", &free_port().to_string()]).args(args);
    format!("{:#}", program.try_start().err().expect("the server does not start"))
}

/// Starts another program in a node's place, from its file.
fn replace(cluster: &mut Cluster, node: usize, program: &ServerBuilder) {
    cluster.ok(node, "CLUSTER SAVECONFIG");
    cluster.nodes[node].kill();
    let file = cluster.nodes[node].dir().join("nodes.conf");
    let new = cluster.add(&program.clone().args(["--cluster-config-file", file.to_str().unwrap()]));
    assert_eq!(cluster.ids[new], cluster.ids[node]);
}

#[test]
fn ochre_and_redis_start_from_each_others_files_at_new_addresses() {
    let Some(redis) = redis() else { return };
    let named = |program: &ServerBuilder| {
        program.clone().args(["--cluster-announce-hostname", "a.example", "--cluster-announce-human-nodename", "a"])
    };
    let mut cluster = Cluster::start(&[named(&ochre()), named(&redis), redis.clone(), ochre()], 2);
    cluster.ok(0, &format!("CLUSTER SETSLOT 7 MIGRATING {}", cluster.ids[1]));
    cluster.ok(1, &format!("CLUSTER SETSLOT 7 IMPORTING {}", cluster.ids[0]));
    let facts = |cluster: &Cluster, node| {
        (cluster.line(node, node).unwrap().split_off(6), cluster.run(node, "CLUSTER MYSHARDID"))
    };
    for (node, program) in [(0, redis), (1, ochre())] {
        let before = facts(&cluster, node);
        replace(&mut cluster, node, &program);
        assert_eq!(facts(&cluster, node + 4), before);
        let port = cluster.nodes[node + 4].port().to_string();
        wait_until(|| cluster.nodes[node + 2].client().info("master_port") == port && cluster.follows(node + 2, node));
        cluster.ok(node + 4, "CLUSTER SETSLOT 7 STABLE");
    }
    cluster.wait_until_settled();
}

#[test]
fn the_role_is_in_nodes_conf_and_never_in_the_configuration() {
    let mut cluster = Cluster::start(&times(2, &ochre().args(["--appendonly", "yes"])), 1);
    cluster.ok(0, "SET b 1");
    cluster.ok(1, "CONFIG REWRITE");
    assert!(!fs::read_to_string(cluster.nodes[1].config_path()).unwrap().contains("replicaof"));
    cluster.nodes[1].kill();
    cluster.nodes[1].restart(&[]);
    wait_until(|| cluster.follows(1, 0) && cluster.run(1, "DBSIZE") == Value::Integer(1));

    // A replica that is reset is empty for good.
    wait_until(|| cluster.nodes[1].client().info("aof_rewrite_in_progress") == "0");
    cluster.ok(1, "CLUSTER RESET HARD");
    let id = cluster.run(1, "CLUSTER MYID");
    assert_ne!(id.text(), cluster.ids[1]);
    wait_until(|| cluster.flags(0, 1).contains("noaddr"));
    cluster.nodes[1].signal("TERM");
    cluster.nodes[1].restart(&[]);
    assert_eq!((cluster.run(1, "CLUSTER MYID"), cluster.run(1, "DBSIZE")), (id, Value::Integer(0)));

    let address = cluster.nodes[0].port().to_string();
    assert!(
        refusal(&["--replicaof", "127.0.0.1", &address]).contains("in cluster mode, CLUSTER REPLICATE sets the role")
    );
}

#[test]
fn keys_in_slots_that_are_not_the_nodes_own_fare_as_in_redis() {
    let Some(redis) = redis() else { return };
    let [own, other] = ["a", "b"].map(|letter| letter.repeat(40));
    let [ours, theirs] = [ochre(), redis].map(|program| {
        let mut server = program.start();
        // One is in a slot of its own, one in another node's, one in a slot that it imports, and one in a free slot.
        server.client().run("MSET b 1 c 2 d 3 a 4");
        server.client().run("SAVE");
        server.kill();
        let lines = [
            format!("{own} 127.0.0.1:1@2 myself,master - 0 0 1 connected 0-4000 [11298-<-{other}]\n"),
            format!("{other} :0@0 master,noaddr - 0 0 2 disconnected 4001-12000\n"),
        ];
        fs::write(server.dir().join("nodes.conf"), lines.concat()).unwrap();
        server.restart(&["--cluster-enabled", "yes", "--cluster-port", &free_port().to_string()]);
        let mut client = server.client();
        wait_until(|| client.run("DBSIZE") == Value::Integer(3));
        let keys =
            [3300, 7365, 11298, 15495].map(|slot| client.run(&format!("CLUSTER COUNTKEYSINSLOT {slot}")).integer());
        let nodes = client.run("CLUSTER NODES");
        let line = nodes.text().lines().find(|line| line.starts_with(&own)).unwrap();
        (keys, line.split_once("connected").unwrap().1.to_owned())
    });
    assert_eq!(ours, theirs);
}

#[test]
fn a_file_that_is_taken_or_damaged_stops_the_start_and_stays_as_it_is() {
    let mut cluster = Cluster::start(&[ochre()], 1);
    let path = cluster.nodes[0].dir().join("nodes.conf");
    let args = ["--cluster-config-file", path.to_str().unwrap()];
    assert!(refusal(&args).contains("another server is using it"));
    cluster.nodes[0].kill();
    let damaged = fs::read_to_string(&path).unwrap().replace("0-16383", "0-16384");
    fs::write(&path, &damaged).unwrap();
    assert!(refusal(&args).contains(r#"line 1: "0-16384" is not a valid slot or range"#));
    assert_eq!(fs::read_to_string(&path).unwrap(), damaged);
}

#[test]
fn a_change_that_cannot_be_stored_is_reported_and_not_announced() {
    let cluster = Cluster::start(&times(2, &ochre()), 2);
    let obstacle = cluster.nodes[0].dir().join("nodes.conf.draft");
    wait_until(|| fs::create_dir(&obstacle).is_ok());
    assert!(cluster.run(0, "CLUSTER BUMPEPOCH").text().starts_with("ERR error saving the cluster node config: "));
    let pongs = || cluster.info(1, "cluster_stats_messages_pong_received").parse::<u32>().unwrap();
    let before = pongs();
    wait_until(|| pongs() > before + 2);
    assert_eq!(cluster.line(1, 0).unwrap()[6], "1");
    cluster.ok(0, "SET b 1");
    fs::remove_dir(obstacle).unwrap();
    wait_until(|| cluster.line(1, 0).unwrap()[6] == "3");
}
