//! The subcommands of CLUSTER reply as Redis's do.

use ochre_testkit::{Cluster, ServerBuilder, Value, wait_until};

use crate::{ochre, redis, times};

/// Each line is a node, and subcommands for it. `#N` is a node's ID.
const ALONE: &str = "
    0 nodes|slots|shards|info|links|addslots x|addslots 16384|addslots -1|addslots 1 1|addslots 1 2 3|addslots 1 x
    0 addslots 1|delslots 9|delslots 1 1|delslots 1|addslotsrange 1 2 3|addslotsrange 9 8 x 1|addslotsrange 10 20 15 30
    0 addslotsrange 2 4|delslotsrange 100 200|delslotsrange 1 2 3|nodes|flushslots|set-config-epoch x|set-config-epoch -1
    0 bumpepoch|bumpepoch|set-config-epoch 5|meet a 1|meet 127.0.0.1 x|meet 127.0.0.1 1 x|meet 127.0.0.1 60000
    0 meet 127.0.0.1 0|meet 127.0.0.1 1 70000|meet a b c d|forget x|forget #0|replicate x|replicate #0|replicas x
    0 replicas #0|count-failure-reports x|count-failure-reports #0|failover|failover x|failover force x|reset x
    0 reset hard x|saveconfig|addslotsrange 0 5000|setslot x stable|setslot 1 x|setslot 1 stable x|setslot 1 node
    0 setslot 1 migrating x|setslot 6000 migrating x|setslot 1 importing x|setslot 6000 importing x|setslot 1 node x
    0 setslot 1 migrating #0|setslot 6000 importing #0|nodes|setslot 1 stable|setslot 6000 node #0|nodes|slots|shards
    0 reset|nodes|info|myid|frobnicate";

const TOGETHER: &str = "
    0 nodes|slots|shards|info|replicas #0|slaves #1|replicas #2|replicate #1|replicate #2|flushslots|reset
    0 set-config-epoch 9|setslot 3300 node #1|setslot 1 node #2|setslot 1 migrating #2|setslot 9000 importing #2
    0 setslot 1 migrating #1|setslot 9000 importing #1|nodes|setslot 1 stable|setslot 9000 stable
    2 nodes|info|setslot 1 stable|addslots 1|forget #0|replicate #0|replicate #2|flushslots";

/// The replies in both protocols, without what differs from run to run.
fn replies(cluster: &Cluster, script: &str) -> Vec<String> {
    let (mut all, ids) = (Vec::new(), || cluster.ids.iter().enumerate().map(|(node, id)| (format!("#{node}"), id)));
    for (node, lines) in script.lines().filter_map(|line| line.trim().split_once(' ')) {
        let node = &cluster.nodes[node.parse::<usize>().unwrap()];
        for line in lines.split('|') {
            let request = ids().fold(format!("CLUSTER {line}"), |request, (name, id)| request.replace(&name, id));
            let only_reads =
                ["nodes", "slots", "shards", "info", "links", "replicas"].iter().any(|it| line.starts_with(it));
            for mut client in [node.client()].into_iter().chain(only_reads.then(|| node.client().resp3())) {
                let mut text = outline(&client.run(&request));
                for (node, (name, id)) in ids().enumerate() {
                    text = text.replace(id, &name).replace(&cluster.nodes[node].port().to_string(), &name);
                    text = text.replace(&format!("@{}", cluster.bus_port(node)), "@bus");
                }
                let mut lines = Vec::from_iter(text.split('\n'));
                lines.sort_unstable();
                all.push(format!("{line}: {}", lines.join("\n")));
            }
        }
    }
    all
}

/// Its types and texts. Times, counters and offsets are left out, and the order of shards and their nodes.
fn outline(value: &Value) -> String {
    let join = |items: Vec<&Value>| {
        let is_offset = |index: usize| index > 0 && *items[index - 1] == Value::bulk("replication-offset");
        let mut parts = Vec::from_iter((0..items.len()).filter(|&it| !is_offset(it)).map(|it| outline(items[it])));
        if parts.iter().all(|part| part.contains("health")) {
            parts.sort();
        }
        parts.join(" ")
    };
    match value {
        Value::Array(items) => format!("[{}]", join(items.iter().collect())),
        Value::Map(pairs) => format!("{{{}}}", join(pairs.iter().flat_map(|(name, value)| [name, value]).collect())),
        _ if value.as_bytes().is_some() => {
            let lines =
                value.text().split('\n').filter(|it| !it.contains("_stats_") && !it.contains("_slot_migration_"));
            let timeless = |line: &str| match Vec::from_iter(line.split(' ')) {
                words if line.contains('@') => [&words[..4], &words[6..]].concat().join(" "),
                _ => line.into(),
            };
            format!("{:?}\n{}", std::mem::discriminant(value), Vec::from_iter(lines.map(timeless)).join("\n"))
        }
        _ => value.to_string(),
    }
}

fn compare(run: impl Fn(&ServerBuilder) -> Vec<String>) {
    let Some(redis) = redis() else { return };
    let (ours, theirs) = (run(&ochre()), run(&redis));
    assert!(ours.len() > 30);
    ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
}

#[test]
fn on_a_node_that_is_alone() {
    compare(|program| replies(&Cluster::apart(&times(1, program)), ALONE));
}

#[test]
fn in_a_cluster() {
    compare(|program| {
        let named = program.clone().args(["--cluster-announce-hostname", "one.example"]);
        let cluster = Cluster::start(&[program.clone(), named, program.clone()], 2);
        cluster.ok(0, "SET b 1");
        wait_until(|| cluster.run(0, "CLUSTER SLOTS").items()[0].items().len() == 4);
        wait_until(|| [0, 2].iter().all(|&node| cluster.line(node, 1).unwrap()[1].ends_with("one.example")));
        wait_until(|| cluster.run(0, "CLUSTER SHARDS").items().len() == 2);
        assert_eq!(cluster.run(0, "CLUSTER MYSHARDID"), cluster.run(2, "CLUSTER MYSHARDID"));
        assert_eq!(cluster.run(2, "HELLO").get("mode"), Some(&Value::bulk("cluster")));
        assert_eq!(["redis_mode", "cluster_enabled"].map(|it| cluster.nodes[0].client().info(it)), ["cluster", "1"]);
        let mut all = replies(&cluster, TOGETHER);
        for kind in ["hostname", "unknown-endpoint"] {
            cluster.ok(0, &format!("CONFIG SET cluster-preferred-endpoint-type {kind}"));
            all.extend(replies(&cluster, "0 slots|shards"));
            all.push(cluster.run(0, "GET a").text().replace(&cluster.nodes[1].port().to_string(), ""));
        }
        all
    });
}

#[test]
fn without_cluster_support() {
    compare(|program| {
        let server = program.start();
        let mut client = server.client();
        let lines = ALONE.split(['|', '\n']).map(|line| line.trim().trim_start_matches("0 ")).chain(["help"]);
        lines.map(|line| format!("{line}: {}", client.run(&format!("CLUSTER {line}")))).collect()
    });
}
