//! A cluster of any mix of servers, and a client that follows its redirections.

use std::collections::HashMap;
use std::io;

use crate::{Client, Server, ServerBuilder, Value, free_port, poll, wait_until};

/// Its node timeout is long until [`Cluster::set_node_timeout`], so a busy machine causes no failover.
#[derive(Default)]
pub struct Cluster {
    pub nodes: Vec<Server>,
    /// Those that the nodes had when they were added.
    pub ids: Vec<String>,
}

/// It learns where slots are from redirections alone.
pub struct ClusterClient {
    seeds: Vec<String>,
    connections: HashMap<String, Client>,
    current: String,
}

impl Cluster {
    /// The first `primaries` nodes share the slots evenly and in order, and the others are dealt out to them as replicas.
    #[track_caller]
    pub fn start(programs: &[ServerBuilder], primaries: usize) -> Self {
        let mut cluster = Self::apart(programs);
        for (index, node) in cluster.nodes.iter().enumerate() {
            cluster.ok(index, &format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index < primaries {
                let [start, end] = [index, index + 1].map(|part| 16384 * part / primaries);
                assert_eq!(node.client().run(&format!("CLUSTER ADDSLOTSRANGE {start} {}", end - 1)).text(), "OK");
            }
        }
        (1..programs.len()).for_each(|index| cluster.meet(0, index));
        (primaries..programs.len()).for_each(|index| cluster.replicate(index, index % primaries));
        cluster.wait_until_settled();
        cluster
    }

    /// Empty nodes that have not met.
    #[track_caller]
    pub fn apart(programs: &[ServerBuilder]) -> Self {
        let mut cluster = Self::default();
        programs.iter().for_each(|program| _ = cluster.add(program));
        cluster
    }

    /// Starts an empty node that has met nobody, and gives its index.
    #[track_caller]
    pub fn add(&mut self, program: &ServerBuilder) -> usize {
        let settings = "save \"\"\ncluster-enabled yes\ncluster-node-timeout 30000\ncluster-ping-interval 100\n\
            repl-diskless-sync-delay 0\nrepl-ping-replica-period 1\n";
        let node = program.clone().config(format!("{settings}cluster-port {}\n", free_port())).start();
        self.ids.push(node.client().run("CLUSTER MYID").text().into());
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    #[track_caller]
    pub fn meet(&self, node: usize, other: usize) {
        self.ok(node, &format!("CLUSTER MEET 127.0.0.1 {} {}", self.nodes[other].port(), self.bus_port(other)));
    }

    /// Waits until the two know each other, and returns when the replica is in sync.
    #[track_caller]
    pub fn replicate(&self, replica: usize, primary: usize) {
        wait_until(|| !self.run(replica, &format!("CLUSTER REPLICATE {}", self.ids[primary])).is_error());
        wait_until(|| self.follows(replica, primary) && self.flags(primary, replica).contains("slave"));
    }

    /// Whether a node is a replica of another, and in sync.
    #[track_caller]
    pub fn follows(&self, replica: usize, primary: usize) -> bool {
        let info = self.run(replica, "INFO replication");
        info.info_field("master_link_status") == Some("up")
            && self.line(replica, replica).is_some_and(|line| line[3] == self.ids[primary])
    }

    /// Waits until the nodes that are running all know each other, are up, and agree on the roles and the slots.
    #[track_caller]
    pub fn wait_until_settled(&mut self) {
        let running = self.running();
        let view = |node| {
            let lines = running.iter().map(|&other| self.line(node, other));
            let lines = lines.map(|line| line.map(|it| [&it[3..4], &it[6..7], &it[8..]].concat()));
            lines.collect::<Option<Vec<_>>>().filter(|_| self.info(node, "cluster_state") == "ok")
        };
        let agree = || view(running[0]).filter(|first| running[1..].iter().all(|&it| view(it).as_ref() == Some(first)));
        if poll(agree).is_none() {
            let views = running.iter().map(|&node| self.run(node, "CLUSTER NODES").text().to_owned());
            panic!("the cluster does not settle:\n{}", Vec::from_iter(views).join("\n"));
        }
    }

    /// On every node that is running.
    #[track_caller]
    pub fn set_node_timeout(&mut self, milliseconds: u32) {
        for node in self.running() {
            self.ok(node, &format!("CONFIG SET cluster-node-timeout {milliseconds}"));
        }
    }

    /// Runs a command, whose words are separated by spaces, on one node.
    #[track_caller]
    pub fn run(&self, node: usize, line: &str) -> Value {
        self.nodes[node].client().run(line)
    }

    #[track_caller]
    pub fn ok(&self, node: usize, line: &str) {
        assert_eq!(self.run(node, line).to_string(), "+OK", "{line}");
    }

    /// A field of CLUSTER INFO.
    #[track_caller]
    pub fn info(&self, node: usize, field: &str) -> String {
        self.run(node, "CLUSTER INFO").info_field(field).unwrap_or_default().into()
    }

    /// The fields of one node's line in another's CLUSTER NODES.
    #[track_caller]
    pub fn line(&self, viewer: usize, node: usize) -> Option<Vec<String>> {
        let lines = self.run(viewer, "CLUSTER NODES");
        let line = lines.text().lines().find(|line| line.starts_with(&self.ids[node]))?;
        Some(line.split(' ').map(String::from).collect())
    }

    /// Empty if the viewer does not know the node.
    #[track_caller]
    pub fn flags(&self, viewer: usize, node: usize) -> String {
        self.line(viewer, node).map(|mut line| line.swap_remove(2)).unwrap_or_default()
    }

    #[track_caller]
    pub fn bus_port(&self, node: usize) -> u16 {
        self.run(node, "CONFIG GET cluster-port").items()[1].text().parse().expect("it is a port")
    }

    pub fn client(&self) -> ClusterClient {
        let seeds = Vec::from_iter(self.nodes.iter().map(|node| node.address().to_string()));
        ClusterClient { current: seeds[0].clone(), seeds, connections: HashMap::new() }
    }

    fn running(&mut self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].exit_status().is_none()).collect()
    }
}

impl ClusterClient {
    /// Sends a command until some node serves it, also again after a broken connection.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        poll(|| self.try_run(line).ok()).unwrap_or_else(|| panic!("no node serves {line}: {:?}", self.try_run(line)))
    }

    /// Follows a few redirections. It fails if the connection does, or with a reply that asks for another try.
    pub fn try_run(&mut self, line: &str) -> io::Result<Value> {
        let (mut address, mut is_asking) = (self.current.clone(), false);
        for _ in 0..5 {
            let reply = self.send(&address, is_asking, line).inspect_err(|_| {
                self.connections.remove(&address);
                self.seeds.rotate_left(1);
                self.current = self.seeds[0].clone();
            })?;
            match if reply.is_error() { Vec::from_iter(reply.text().split(' ')) } else { Vec::new() }[..] {
                ["MOVED", _, to] => (self.current, address, is_asking) = (to.into(), to.into(), false),
                ["ASK", _, to] => (address, is_asking) = (to.into(), true),
                ["TRYAGAIN" | "CLUSTERDOWN" | "LOADING", ..] => return Err(io::Error::other(reply.text())),
                _ => return Ok(reply),
            }
        }
        Err(io::Error::other("too many redirections"))
    }

    fn send(&mut self, address: &str, is_asking: bool, line: &str) -> io::Result<Value> {
        let mut client = self.connections.remove(address).map_or_else(|| Client::connect(address), Ok)?;
        if is_asking {
            client.try_call(["ASKING"])?;
        }
        let reply = client.try_call(line.split_ascii_whitespace())?;
        self.connections.insert(address.into(), client);
        Ok(reply.value)
    }
}
