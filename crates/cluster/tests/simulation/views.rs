//! What the nodes believe, and whether they agree.

use std::collections::BTreeSet;

use ochre_cluster::{Millis, NodeId};
use ochre_resp::Value;

use crate::network::{Host, host_at};
use crate::world::World;

const POLL_INTERVAL: Millis = 50;

impl World {
    pub(crate) fn running(&self) -> impl Iterator<Item = Host> {
        (0..self.machines.len()).filter(|&host| self.machines[host].cluster.is_some())
    }

    pub(crate) fn id(&self, host: Host) -> NodeId {
        let line = self.machines[host].file.lines().find(|line| line.contains("myself")).unwrap();
        NodeId::parse(&line.as_bytes()[..40]).unwrap()
    }

    pub(crate) fn primary_of(&self, host: Host) -> Option<Host> {
        host_at(&self.machines[host].applied.primary.as_ref()?.host)
    }

    pub(crate) fn replicas_of(&self, primary: Host) -> Vec<Host> {
        self.running().filter(|&host| self.primary_of(host) == Some(primary)).collect()
    }

    /// Whether it takes itself for the owner of any slot.
    pub(crate) fn is_owner(&self, host: Host) -> bool {
        self.machines[host].applied.routes.iter().any(|run| run.1 == Some(host))
    }

    pub(crate) fn owners(&self) -> Vec<Host> {
        self.running().filter(|&host| self.is_owner(host)).collect()
    }

    /// CLUSTER NODES.
    pub(crate) fn nodes(&self, viewer: Host) -> String {
        match self.machines[viewer].cluster.as_ref().unwrap().describe(&[b"nodes"], false, &|_| 0) {
            Ok(Value::Verbatim { text, .. }) => String::from_utf8(text.to_vec()).unwrap(),
            other => panic!("CLUSTER NODES gives {other:?}"),
        }
    }

    pub(crate) fn voters_known_to(&self, viewer: Host) -> Vec<Host> {
        let has_slots = |line: &&str| line.split(' ').nth(8).is_some_and(|word| !word.starts_with('['));
        self.nodes(viewer).lines().filter(has_slots).map(|line| host_of(line).unwrap_or(viewer)).collect()
    }

    /// Gives the time that it took.
    pub(crate) fn run_until(
        &mut self,
        limit: Millis,
        goal: impl Fn(&Self) -> Result<(), String>,
    ) -> Result<Millis, String> {
        let start = self.now;
        loop {
            self.run_for(POLL_INTERVAL);
            self.ledger.violation.take().map_or(Ok(()), Err)?;
            match goal(self) {
                Ok(()) => return Ok(self.now - start),
                Err(cause) if self.now - start > limit => return Err(format!("after {limit} ms, {cause}")),
                Err(_) => {}
            }
        }
    }

    /// The limit covers connections that have died in silence, a pause that runs out, and several elections.
    pub(crate) fn converge(&mut self) -> Result<Millis, String> {
        self.run_until(40_000 + 8 * self.config.cluster_node_timeout, Self::agreement)
    }

    /// All running nodes are up and send each slot's clients to the same running node, and know each other's roles.
    pub(crate) fn agreement(&self) -> Result<(), String> {
        let first = self.running().next().unwrap();
        let routes = &self.machines[first].applied.routes;
        if !routes.iter().all(|run| run.1.is_some_and(|owner| self.machines[owner].cluster.is_some())) {
            return Err(format!("{first} has slots without an owner: {routes:?}"));
        }
        for host in self.running() {
            let applied = &self.machines[host].applied;
            if applied.routes != *routes {
                return Err(format!("{first} routes by {routes:?}, but {host} by {:?}", applied.routes));
            } else if !applied.is_up || applied.is_paused {
                return Err(format!("{host} does not serve"));
            } else if applied.primary.is_some() && self.primary_of(host).is_none_or(|it| self.primary_of(it).is_some())
            {
                return Err(format!("{host} follows no primary"));
            }
        }
        let (roles, mut epochs) = (self.roles(first), BTreeSet::new());
        if roles.len() != self.running().count() {
            return Err(format!("{first} knows only {roles:?}"));
        } else if let Some(odd) = roles.iter().find(|(_, flags, ..)| !["master", "slave"].contains(&&**flags)) {
            return Err(format!("{first} sees {odd:?}"));
        } else if !roles.iter().all(|(_, flags, _, epoch)| flags == "slave" || epochs.insert(epoch)) {
            return Err(format!("two primaries have one epoch in {roles:?}"));
        }
        self.running().try_for_each(|host| match self.roles(host) {
            other if other == roles => Ok(()),
            other => {
                Err(format!("{first} and {host} differ in {:?}", Vec::from_iter(roles.symmetric_difference(&other))))
            }
        })
    }

    /// Of each running node: its flags, its primary and its epoch.
    fn roles(&self, viewer: Host) -> BTreeSet<(Host, String, String, String)> {
        let role = |line: &str| {
            let (words, host) = (Vec::from_iter(line.split(' ')), host_of(line).unwrap_or(viewer));
            let flags = words[2].trim_start_matches("myself,").trim_end_matches(",nofailover");
            self.machines[host].cluster.as_ref().map(|_| (host, flags.into(), words[3].into(), words[6].into()))
        };
        self.nodes(viewer).lines().filter_map(role).collect()
    }
}

/// A node's own line has no address until another has pinged it.
fn host_of(line: &str) -> Option<Host> {
    host_at(line.split([' ', ':']).nth(1)?)
}
