//! The replies that describe nodes and peers, with Redis's fields in Redis's order.

use ochre_resp::Value;

use crate::address::Address;
use crate::events::replica_name;
use crate::group::Group;
use crate::link::{Link, Pulse};
use crate::node::{Node, Part};
use crate::peer::Peer;
use crate::sentinel::Sentinel;
use crate::timing::Millis;
use crate::world::World;

struct Fields<'a> {
    world: &'a World,
    pairs: Vec<(Value, Value)>,
}

impl Sentinel {
    /// The lines of INFO's Sentinel section.
    pub fn report(&self) -> Vec<(String, String)> {
        let world = &self.world;
        let figures = [
            ("masters", self.groups.len() as i64),
            ("tilt", world.is_tilted().into()),
            ("tilt_since_seconds", world.tilt.since.map_or(-1, |since| (world.now - since) as i64 / 1000)),
            ("total_tilt", world.tilt.count as i64),
            ("running_scripts", world.scripts.running() as i64),
            ("scripts_queue_length", world.scripts.len() as i64),
            (
                "simulate_failure_flags",
                i64::from(world.crashes.after_election) + 2 * i64::from(world.crashes.after_promotion),
            ),
        ];
        let summary = |(index, group): (usize, &Group)| {
            let (Group { name, primary, .. }, replicas, voters) = (group, group.replicas.len(), group.peers.len() + 1);
            let status =
                group.condemned_since.and(Some("odown")).or(primary.down_since.and(Some("sdown"))).unwrap_or("ok");
            let address = format!("{}:{}", world.shown(&primary.address.host), primary.address.port);
            (
                format!("master{index}"),
                format!("name={name},status={status},address={address},slaves={replicas},sentinels={voters}"),
            )
        };
        let figures = figures.into_iter().map(|(name, value)| (format!("sentinel_{name}"), value.to_string()));
        figures.chain(self.groups.values().enumerate().map(summary)).collect()
    }

    pub(super) fn describe_primary(&self, group: &Group) -> Value {
        let (node, settings) = (&group.primary, &group.settings);
        let mut fields = Fields::new(&self.world, &group.name, &node.address, &node.report.run_id);
        fields.flags(&[
            ("s_down", node.down_since.is_some()),
            ("o_down", group.condemned_since.is_some()),
            ("master", true),
            ("disconnected", !node.is_connected()),
            ("failover_in_progress", group.failover.is_some()),
            ("force_failover", group.failover.is_some_and(|failover| failover.is_forced)),
            ("script_kill_sent", node.is_script_kill_sent),
            ("master_reboot", node.rebooted_at.is_some()),
        ]);
        fields.link(&node.commands, 1);
        group.failover.iter().for_each(|failover| fields.add("failover-state", failover.stage.name()));
        fields.health(group, &node.pulse, node.down_since, group.condemned_since);
        fields.role(node);
        fields.add("config-epoch", group.config_epoch);
        fields.add("num-slaves", group.replicas.len());
        fields.add("num-other-sentinels", group.peers.len());
        fields.add("quorum", settings.quorum);
        fields.add("failover-timeout", settings.failover_timeout);
        fields.add("parallel-syncs", settings.parallel_syncs);
        let scripts =
            settings.listed().into_iter().filter(|(name, path)| name.ends_with("-script") && !path.is_empty());
        fields.pairs.extend(scripts.map(|(name, path)| (Value::bulk(name), Value::Bulk(path))));
        Value::Map(fields.pairs)
    }

    pub(super) fn describe_replicas(&self, group: &Group) -> Value {
        let describe = |node: &Node| {
            let (name, report) = (replica_name(&self.world, &node.address), &node.report);
            let mut fields = Fields::new(&self.world, &name, &node.address, &report.run_id);
            fields.flags(&[
                ("s_down", node.down_since.is_some()),
                ("slave", true),
                ("disconnected", !node.is_connected()),
                ("promoted", node.part == Part::Promoted),
                ("reconf_sent", matches!(node.part, Part::Told(_))),
                ("reconf_inprog", node.part == Part::Syncing),
                ("reconf_done", node.part == Part::Done),
                ("script_kill_sent", node.is_script_kill_sent),
            ]);
            fields.link(&node.commands, 1);
            fields.health(group, &node.pulse, node.down_since, None);
            fields.role(node);
            fields.add("master-link-down-time", report.link_down_ms);
            fields.add("master-link-status", if report.is_linked { "ok" } else { "err" });
            fields.add("master-host", report.upstream.as_ref().map_or("?".into(), |it| it.host.to_string()));
            fields.add("master-port", report.upstream.as_ref().map_or(0, |it| it.port));
            fields.add("slave-priority", report.priority);
            fields.add("slave-repl-offset", report.offset);
            fields.add("replica-announced", u8::from(report.is_announced));
            Value::Map(fields.pairs)
        };
        Value::Array(group.replicas.iter().filter(|node| node.report.is_announced).map(describe).collect())
    }

    pub(super) fn describe_peers(&self, group: &Group) -> Value {
        let describe = |peer: &Peer| {
            let contact = self.contacts.of(&peer.id);
            let mut fields = Fields::new(&self.world, &peer.id, &contact.address, &peer.id);
            fields.flags(&[
                ("s_down", peer.down_since.is_some()),
                ("sentinel", true),
                ("disconnected", !contact.link.is_connected()),
                ("master_down", peer.agreed_at.is_some()),
            ]);
            fields.link(&contact.link, contact.users);
            fields.health(group, &contact.pulse, peer.down_since, None);
            fields.age("last-hello-message", Some(peer.heard_at));
            fields.add("voted-leader", peer.vote.leader.as_deref().unwrap_or("?"));
            fields.add("voted-leader-epoch", peer.vote.epoch);
            Value::Map(fields.pairs)
        };
        Value::Array(group.peers.iter().map(describe).collect())
    }

    /// The reply to SENTINEL INFO-CACHE.
    pub(super) fn describe_infos(&self, names: &[&[u8]]) -> Value {
        let describe = |node: &Node| match &node.info {
            Some((at, info)) => Value::Array(vec![Value::Integer((self.world.now - at) as i64), Value::bulk(&**info)]),
            None => Value::Array(vec![Value::Integer(0), Value::Null]),
        };
        let groups = self.groups.values().filter(|group| names.contains(&group.name.as_bytes()));
        let items = groups.flat_map(|it| [Value::bulk(&*it.name), Value::Array(it.nodes().map(describe).collect())]);
        Value::Array(items.collect())
    }
}

impl<'a> Fields<'a> {
    fn new(world: &'a World, name: &str, address: &Address, run_id: &str) -> Self {
        let mut fields = Self { world, pairs: Vec::new() };
        fields.add("name", name);
        fields.add("ip", world.shown(&address.host));
        fields.add("port", address.port);
        fields.add("runid", run_id);
        fields
    }

    fn add(&mut self, name: &str, value: impl ToString) {
        self.pairs.push((Value::bulk(name), Value::bulk(value.to_string())));
    }

    /// What has not happened has the age 0.
    fn age(&mut self, name: &str, time: Option<Millis>) {
        self.add(name, time.map_or(0, |time| self.world.now - time));
    }

    fn flags(&mut self, flags: &[(&str, bool)]) {
        self.add("flags", Vec::from_iter(flags.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| *name)).join(","));
    }

    fn link(&mut self, link: &Link, users: usize) {
        self.add("link-pending-commands", link.pending());
        self.add("link-refcount", users);
    }

    fn health(&mut self, group: &Group, pulse: &Pulse, down_since: Option<Millis>, condemned_since: Option<Millis>) {
        self.age("last-ping-sent", pulse.silent_since);
        self.age("last-ok-ping-reply", Some(pulse.good_reply_at));
        self.age("last-ping-reply", Some(pulse.reply_at));
        for (name, since) in [("s-down-time", down_since), ("o-down-time", condemned_since)] {
            since.into_iter().for_each(|since| self.age(name, Some(since)));
        }
        self.add("down-after-milliseconds", group.settings.down_after);
    }

    fn role(&mut self, node: &Node) {
        self.age("info-refresh", node.reported_at());
        self.add("role-reported", node.role.name());
        self.age("role-reported-time", Some(node.role_since));
    }
}
