//! The faults, for a group and for a primary with replicas alike.

use std::thread;
use std::time::Duration;

use fastrand::Rng;
use ochre_testkit::{Group, Server, Value, wait_until};

use crate::relay::Relays;
use crate::wipe;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    Kill,
    Stop,
    Isolate,
    /// It hears nobody.
    Deafen,
    Mute,
    /// It and one other cannot reach each other, but both reach the rest.
    Bridge,
    RestartAll,
    /// Those from here on exist only for a group.
    Replace,
    ShrinkWhileIsolated,
    Transfer,
}

pub(crate) const FAULTS: [Fault; 10] = {
    use Fault::*;
    [Kill, Stop, Isolate, Deafen, Mute, Bridge, RestartAll, Replace, ShrinkWhileIsolated, Transfer]
};

pub(crate) struct Nemesis {
    pub(crate) group: Group,
    pub(crate) relays: Relays,
    /// With asynchronous replication, the primary. This then does a sentinel's work too.
    pub(crate) primary: Option<usize>,
    pub(crate) rng: Rng,
}

impl Nemesis {
    pub(crate) fn strike(&mut self, fault: Fault) {
        let (leader, count) = (self.primary.unwrap_or_else(|| self.group.leader()), self.group.nodes.len());
        let victim = if self.rng.u8(..4) == 0 { self.rng.usize(..count) } else { leader };
        let (others, time) = (self.group.others(victim), Duration::from_millis(self.rng.u64(100..700)));
        let other = *self.rng.choice(&others).unwrap();
        let Self { group, relays, .. } = self;
        match fault {
            Fault::Kill => group.nodes[victim].kill(),
            Fault::Stop => group.nodes[victim].signal("STOP"),
            Fault::Isolate => relays.isolate(victim),
            Fault::Deafen => others.iter().for_each(|&other| relays.cut(other, victim)),
            Fault::Mute => others.iter().for_each(|&other| relays.cut(victim, other)),
            Fault::Bridge => [(victim, other), (other, victim)].into_iter().for_each(|(from, to)| relays.cut(from, to)),
            Fault::RestartAll => group.nodes.iter_mut().for_each(Server::kill),
            Fault::Replace => {
                if self.rng.bool() {
                    group.run(leader, &format!("RAFT REMOVE {}", relays.address(victim)));
                }
                // A node may lose its folder only while the rest are a majority of every set of voters.
                self.readmit();
                wipe(&mut self.group.nodes[victim]);
            }
            Fault::ShrinkWhileIsolated => {
                relays.isolate(leader);
                for other in group.others(leader) {
                    group.run(leader, &format!("RAFT REMOVE {}", relays.address(other)));
                }
            }
            Fault::Transfer => _ = group.run(leader, &format!("RAFT TRANSFER {}", relays.address(other))),
        }
        thread::sleep(time / 2);
        if self.primary == Some(victim) && fault != Fault::RestartAll {
            self.primary = Some(other);
            self.point_at_primary(&others);
        }
        thread::sleep(time / 2);

        self.relays.heal();
        for node in &mut self.group.nodes {
            if node.exit_status().is_some() { node.restart(&[]) } else { node.signal("CONT") }
        }
        match self.primary {
            Some(_) => self.point_at_primary(&Vec::from_iter(0..count)),
            None => self.readmit(),
        }
        thread::sleep(Duration::from_millis(self.rng.u64(50..200)));
    }

    pub(crate) fn point_at_primary(&self, nodes: &[usize]) {
        let primary = self.primary.unwrap();
        for &node in nodes {
            let target = if node == primary {
                "NO ONE".into()
            } else {
                self.relays.address(primary).to_string().replace(':', " ")
            };
            wait_until(|| !self.group.run(node, &format!("REPLICAOF {target}")).is_error());
        }
    }

    /// Waits until each node is a voter under its present ID, and no other is.
    fn readmit(&self) {
        let (group, count) = (&self.group, self.group.nodes.len());
        wait_until(|| {
            let leader = group.leader();
            let members = group.status(leader, "members");
            let members = members.as_items().unwrap_or_default();
            let is_voter = |node: &usize| {
                let id = group.status(*node, "id");
                members.iter().any(|it| it.get("id") == Some(&id) && it.get("voter") == Some(&Value::Integer(1)))
            };
            let missing = Vec::from_iter((0..count).filter(|node| !is_voter(node)));
            let ids = Vec::from_iter((0..count).map(|node| group.status(node, "id")));
            if let Some(&node) = missing.first() {
                group.run(leader, &format!("RAFT ADD {}", self.relays.address(node)));
            } else if let Some(id) = members.iter().filter_map(|it| it.get("id")).find(|id| !ids.contains(id)) {
                group.run(leader, &format!("RAFT REMOVE {}", id.text()));
            }
            missing.is_empty()
                && members.len() == count
                && group.run(leader, "INCR settled").to_string().starts_with(':')
        });
    }
}
