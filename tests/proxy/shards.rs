//! A small cluster, whose slots the tests move.

use std::ops::{Deref, DerefMut};

use ochre_testkit::{Cluster, ServerBuilder, wait_until};

pub(crate) struct Shards {
    cluster: Cluster,
    builder: ServerBuilder,
}

/// Tags of a slot on each of three primaries, which are 3300, 7365 and 15495.
pub(crate) const TAGS: [&str; 3] = ["{b}", "{c}", "{a}"];

impl Shards {
    pub(crate) fn start(builder: &ServerBuilder) -> Self {
        let settings = ["--cluster-require-full-coverage", "no", "--cluster-allow-replica-migration", "no"];
        let builder = builder.clone().args(settings);
        Self { cluster: Cluster::start(&[(); 3].map(|()| builder.clone()), 3), builder }
    }

    /// A primary without slots, or the replica of one with.
    pub(crate) fn join(&mut self, primary: Option<usize>) -> usize {
        let index = self.cluster.add(&self.builder);
        (0..index).for_each(|other| self.meet(index, other));
        primary.into_iter().for_each(|primary| self.replicate(index, primary));
        self.wait_until_settled();
        index
    }

    pub(crate) fn on_all(&self, command: &str) {
        (0..self.nodes.len()).for_each(|node| self.ok(node, command));
    }

    pub(crate) fn begin_move(&self, tag: &str, from: usize, to: usize) {
        let slot = self.slot(tag);
        self.ok(to, &format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.ids[from]));
        self.ok(from, &format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.ids[to]));
    }

    pub(crate) fn move_key(&self, key: &str, from: usize, to: usize) {
        self.ok(from, &format!("MIGRATE 127.0.0.1 {} {key} 0 30000", self.nodes[to].port()));
    }

    pub(crate) fn finish_move(&self, tag: &str, from: usize, to: usize) {
        let slot = self.slot(tag);
        while let [key] = self.run(from, &format!("CLUSTER GETKEYSINSLOT {slot} 1")).items() {
            self.move_key(key.text(), from, to);
        }
        for node in [to, from] {
            self.ok(node, &format!("CLUSTER SETSLOT {slot} NODE {}", self.ids[to]));
        }
    }

    /// Only between ochre nodes.
    pub(crate) fn move_atomically(&self, tag: &str, from: usize, to: usize) {
        self.ok(from, &format!("CLUSTER MIGRATESLOTS SLOTSRANGE {0} {0} NODE {1}", self.slot(tag), self.ids[to]));
        wait_until(|| {
            let moves = self.run(from, "CLUSTER GETSLOTMIGRATIONS");
            let state = moves.items()[0].get("state").unwrap().text();
            assert_ne!(state, "failed", "{moves}");
            state == "success"
        });
    }

    fn slot(&self, tag: &str) -> i64 {
        self.run(0, &format!("CLUSTER KEYSLOT {tag}")).integer()
    }
}

impl Deref for Shards {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Shards {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}
