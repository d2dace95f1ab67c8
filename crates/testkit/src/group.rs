//! Nodes in strong mode.

use crate::{Client, Server, ServerBuilder, Value, poll, wait_until};

pub struct Group {
    pub nodes: Vec<Server>,
}

impl Group {
    /// Nodes that are in no group yet.
    pub fn apart(builder: &ServerBuilder, count: usize) -> Self {
        Self { nodes: (0..count).map(|_| builder.clone().args(["--consistency", "strong"]).start()).collect() }
    }

    /// Returns when all know the leader.
    #[track_caller]
    pub fn start(builder: &ServerBuilder, count: usize) -> Self {
        let group = Self::apart(builder, count);
        assert_eq!(group.init(0).text(), "OK");
        wait_until(|| (0..count).all(|node| !group.status(node, "leader").is_null()));
        group
    }

    pub fn address(&self, node: usize) -> String {
        self.nodes[node].address().to_string()
    }

    /// Has one node form a group of all.
    #[track_caller]
    pub fn init(&self, node: usize) -> Value {
        let peers = Vec::from_iter((0..self.nodes.len()).map(|node| self.address(node))).join(",");
        assert_eq!(self.run(node, &format!("CONFIG SET raft-peers {peers}")).text(), "OK");
        self.run(node, "RAFT INIT")
    }

    /// Runs a command on a new connection. If that fails, the reply is a null.
    pub fn run(&self, node: usize, line: &str) -> Value {
        let reply = Client::connect(self.nodes[node].address()).and_then(|mut client| client.try_call(line.split(' ')));
        reply.map_or(Value::Null, |reply| reply.value)
    }

    /// A field of RAFT STATUS.
    pub fn status(&self, node: usize, field: &str) -> Value {
        let status = self.run(node, "RAFT STATUS");
        status.as_items().and_then(|_| status.get(field).cloned()).unwrap_or(Value::Null)
    }

    /// Waits for one of these nodes to lead.
    #[track_caller]
    pub fn leader_among(&self, nodes: &[usize]) -> usize {
        let leads = |node: &usize| self.status(*node, "role") == Value::bulk("leader");
        poll(|| nodes.iter().copied().find(leads)).expect("a leader is elected")
    }

    #[track_caller]
    pub fn leader(&self) -> usize {
        self.leader_among(&Vec::from_iter(0..self.nodes.len()))
    }

    pub fn others(&self, node: usize) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&other| other != node).collect()
    }
}
