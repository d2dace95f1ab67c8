//! Two ways to a cluster. In both, the first hosts share the slots, and the others are dealt out to them as replicas.

use std::fmt::Write;

use ochre_cluster::{Millis, Record, SLOTS};

use crate::network::{Host, ip_of};
use crate::world::World;

impl World {
    /// From files in which all know each other.
    pub(crate) fn restore(&mut self, nodes: usize, shards: usize) -> Result<Millis, String> {
        let ids = Vec::from_iter((0..nodes).map(|host| format!("{:032x}{host:08}", self.rng.u128(..))));
        for own in 0..nodes {
            let mut file = String::new();
            for (host, id) in ids.iter().enumerate() {
                let (head, myself) = (&ids[host % shards], if host == own { "myself," } else { "" });
                _ = write!(file, "{id} {}:6379@16379,,shard-id={head} {myself}", ip_of(host));
                let [first, last] = share(host % shards, shards);
                _ = match host < shards {
                    true => writeln!(file, "master - 0 0 {} connected {first}-{last}", host + 1),
                    false => writeln!(file, "slave {head} 0 0 0 connected"),
                };
            }
            self.add(format!("{file}vars currentEpoch {shards} lastVoteEpoch 0\n"));
        }
        self.converge()
    }

    /// By commands to new nodes, each of which meets only the first. All start in epoch 0.
    pub(crate) fn create(&mut self, nodes: usize, shards: usize) -> Result<Millis, String> {
        let start = self.now;
        (0..nodes).for_each(|_| _ = self.add_newcomer());
        for host in 0..shards {
            let [first, last] = share(host, shards);
            assert!(self.order(host, &format!("addslotsrange {first} {last}")));
        }
        self.converge()?;
        for host in shards..nodes {
            assert!(self.order(host, &format!("replicate {}", self.id(host % shards))));
        }
        self.converge().map(|_| self.now - start)
    }

    pub(crate) fn add_newcomer(&mut self) -> Host {
        let file = Record::new(&mut self.rng).to_string();
        let host = self.add(file);
        assert!(host == 0 || self.order(host, &format!("meet {} 6379", ip_of(0))));
        host
    }
}

fn share(shard: usize, shards: usize) -> [usize; 2] {
    let slots = usize::from(SLOTS);
    [slots * shard / shards, slots * (shard + 1) / shards - 1]
}
