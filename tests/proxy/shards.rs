//! A small cluster, whose slots the tests move by hand.

use ochre_testkit::{Client, Server, ServerBuilder, free_port, wait_until};

pub(crate) struct Shards {
    /// The primaries with slots come first.
    pub(crate) nodes: Vec<Server>,
    builder: ServerBuilder,
    first_bus_port: String,
}

/// Tags of a slot on each of three primaries, which are 3300, 7365 and 15495.
pub(crate) const TAGS: [&str; 3] = ["{b}", "{c}", "{a}"];

impl Shards {
    pub(crate) fn start(builder: &ServerBuilder) -> Self {
        let builder = builder.clone().args(["--cluster-enabled", "yes", "--repl-diskless-sync-delay", "0"]);
        let builder =
            builder.args(["--cluster-require-full-coverage", "no", "--cluster-allow-replica-migration", "no"]);
        let mut shards = Self { nodes: Vec::new(), builder, first_bus_port: String::new() };
        for index in 0..3 {
            let [first, next] = [index, index + 1].map(|index| index * 16384 / 3);
            shards.add(&[
                &format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1),
                &format!("CLUSTER ADDSLOTSRANGE {first} {}", next - 1),
            ]);
        }
        shards.wait_until_settled();
        shards
    }

    /// A primary without slots, or the replica of one with.
    pub(crate) fn join(&mut self, primary: Option<usize>) -> usize {
        let index = self.add(&[]);
        self.wait_until_settled();
        if let Some(primary) = primary {
            let (mut replica, id) = (self.nodes[index].client(), self.id(primary));
            wait_until(|| !replica.call(["CLUSTER", "REPLICATE", &id]).is_error());
            wait_until(|| replica.info("master_link_status") == "up");
            for node in &self.nodes {
                wait_until(|| node.client().call(["CLUSTER", "REPLICAS", &id]).items().len() == 1);
            }
        }
        index
    }

    pub(crate) fn on_all(&self, command: &str) {
        for node in &self.nodes {
            ok(&mut node.client(), command);
        }
    }

    pub(crate) fn begin_move(&self, tag: &str, from: usize, to: usize) {
        let slot = self.slot(tag);
        ok(&mut self.nodes[to].client(), &format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        ok(&mut self.nodes[from].client(), &format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
    }

    pub(crate) fn move_key(&self, key: &str, from: usize, to: usize) {
        ok(&mut self.nodes[from].client(), &format!("MIGRATE 127.0.0.1 {} {key} 0 30000", self.nodes[to].port()));
    }

    pub(crate) fn finish_move(&self, tag: &str, from: usize, to: usize) {
        let (slot, mut source) = (self.slot(tag), self.nodes[from].client());
        while let [key] = source.run(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).items() {
            self.move_key(key.text(), from, to);
        }
        let assignment = format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to));
        ok(&mut self.nodes[to].client(), &assignment);
        ok(&mut source, &assignment);
    }

    /// Until all nodes know each other, and agree on the slots and the epoch.
    pub(crate) fn wait_until_settled(&self) {
        let view = |node: &Server| {
            let (info, nodes) = (node.client().run("CLUSTER INFO"), node.client().run("CLUSTER NODES"));
            let is_well = info.info_field("cluster_state") == Some("ok")
                && info.info_field("cluster_slots_ok") == Some("16384")
                && nodes.text().lines().filter(|line| !line.contains("handshake")).count() == self.nodes.len();
            let slots = node.client().run("CLUSTER SLOTS");
            let owners = Vec::from_iter(slots.items().iter().map(|range| range.items()[..3].to_vec()));
            is_well.then(|| (owners, info.info_field("cluster_current_epoch").map(str::to_owned)))
        };
        wait_until(|| {
            let first = view(&self.nodes[0]);
            first.is_some() && self.nodes[1..].iter().all(|node| view(node) == first)
        });
    }

    fn add(&mut self, commands: &[&str]) -> usize {
        let bus_port = free_port().to_string();
        let node = self.builder.clone().args(["--cluster-port", &bus_port]).start();
        commands.iter().for_each(|command| ok(&mut node.client(), command));
        match self.nodes.first() {
            None => self.first_bus_port = bus_port,
            Some(first) => {
                ok(&mut node.client(), &format!("CLUSTER MEET 127.0.0.1 {} {}", first.port(), self.first_bus_port));
                // Gossip would take longer.
                for other in &self.nodes[1..] {
                    ok(&mut other.client(), &format!("CLUSTER MEET 127.0.0.1 {} {bus_port}", node.port()));
                }
            }
        }
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn id(&self, index: usize) -> String {
        self.nodes[index].client().run("CLUSTER MYID").text().into()
    }

    fn slot(&self, tag: &str) -> i64 {
        self.nodes[0].client().call(["CLUSTER", "KEYSLOT", tag]).integer()
    }
}

#[track_caller]
fn ok(client: &mut Client, command: &str) {
    let reply = client.run(command);
    assert!(!reply.is_error(), "{command}: {reply}");
}
