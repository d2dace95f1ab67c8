//! The subcommands of CLUSTER that only read.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use ochre_config::EndpointType;
use ochre_resp::Value;

use super::{Outcome, bad_subcommand};
use crate::cluster::Cluster;
use crate::file::Audience;
use crate::message::KINDS;
use crate::node::{Health, Key, ME, Node};
use crate::step::LinkId;

impl Cluster {
    /// `words` start with the subcommand. A client over TLS is told TLS ports. `queued_bytes` is what a link has yet to send.
    pub fn describe(&self, words: &[&[u8]], is_tls: bool, queued_bytes: &dyn Fn(LinkId) -> usize) -> Outcome<Value> {
        let (name, args) = words.split_first().ok_or("syntax error")?;
        let nodes = &self.record.nodes;
        Ok(match (&name.to_ascii_lowercase()[..], args) {
            (b"myid", []) => Value::bulk(self.id().as_bytes()),
            (b"myshardid", []) => Value::bulk(nodes.shard_of(ME).as_bytes()),
            (b"info", []) => verbatim(self.report()),
            (b"nodes", []) => verbatim(nodes.iter().map(|(key, _)| self.line(key, is_tls) + "\n").collect()),
            (b"slots", []) => self.slots(is_tls),
            (b"shards", []) => self.shards(),
            (b"links", []) => self.links(queued_bytes),
            (b"count-failure-reports", [id]) => integer(self.reports_on(self.named(id)?)),
            (b"replicas" | b"slaves", [id]) => match self.named(id)? {
                key if nodes[key].is_replica() => return Err("The specified node is not a master".into()),
                key => {
                    Value::Array(nodes.replicas_of(key).map(|(key, _)| Value::bulk(self.line(key, is_tls))).collect())
                }
            },
            _ => return Err(bad_subcommand(name)),
        })
    }

    fn line(&self, key: Key, is_tls: bool) -> String {
        let mut line = String::new();
        _ = self.record.write_line(&mut line, key, Audience::Client { is_tls });
        line
    }

    fn report(&self) -> String {
        let mut text = String::new();
        let mut add = |name: &str, value: &dyn Display| _ = write!(text, "{name}:{value}\r\n");
        let slots = |counts: fn(&Node) -> bool| -> usize {
            self.voters().filter(|(_, node)| counts(node)).map(|(_, node)| node.slots.len()).sum()
        };
        let nodes = &self.record.nodes;
        add("cluster_state", &if self.availability.is_down { "fail" } else { "ok" });
        add("cluster_slots_assigned", &slots(|_| true));
        add("cluster_slots_ok", &slots(|node| node.health == Health::Fine));
        add("cluster_slots_pfail", &slots(|node| node.health == Health::Suspected));
        add("cluster_slots_fail", &slots(Node::has_failed));
        add("cluster_known_nodes", &nodes.len());
        add("cluster_size", &self.voters().count());
        add("cluster_current_epoch", &self.record.current_epoch);
        add("cluster_my_epoch", &nodes[nodes.head(ME)].config_epoch);
        for (direction, counts) in [("sent", &self.counts.sent), ("received", &self.counts.received)] {
            for (kind, count) in KINDS.iter().zip(counts).filter(|(_, count)| **count > 0) {
                add(&format!("cluster_stats_messages_{kind}_{direction}"), count);
            }
            add(&format!("cluster_stats_messages_{direction}"), &counts.iter().sum::<u64>());
        }
        add("total_cluster_links_buffer_limit_exceeded", &self.counts.overflows);
        text
    }

    fn slots(&self, is_tls: bool) -> Value {
        let mut ranges = BTreeMap::new();
        for (key, owner) in self.voters() {
            // A replica without data is of no use to readers.
            let replicas = self.record.nodes.replicas_of(key).map(|(_, node)| node);
            let replicas = replicas.filter(|node| !node.has_failed() && node.offset != 0);
            let servers = Vec::from_iter([owner].into_iter().chain(replicas).map(|node| self.server(node, is_tls)));
            for range in owner.slots.ranges() {
                let ends = [*range.start(), *range.end()].map(integer);
                ranges.insert(*range.start(), Value::Array([&ends[..], &servers].concat()));
            }
        }
        Value::Array(ranges.into_values().collect())
    }

    fn server(&self, node: &Node, is_tls: bool) -> Value {
        let kind = self.settings.endpoint_type;
        let other_names = [
            (kind != EndpointType::Ip).then(|| ("ip", Value::bulk(&*node.address.ip))),
            hostname(node).filter(|_| kind != EndpointType::Hostname),
        ];
        Value::Array(vec![
            self.endpoint_of(node).map_or(Value::Null, Value::bulk),
            integer(node.address.client_port(is_tls)),
            Value::bulk(node.id.as_bytes()),
            Value::map(other_names.into_iter().flatten()),
        ])
    }

    /// In the order of their first slots.
    fn shards(&self) -> Value {
        let (nodes, mut shards) = (&self.record.nodes, BTreeMap::<_, Vec<&Node>>::new());
        for (key, node) in nodes.iter().filter(|(_, node)| node.is_member()) {
            shards.entry(nodes.shard_of(key)).or_default().push(node);
        }
        let mut shards = Vec::from_iter(shards.into_values());
        shards.iter_mut().for_each(|members| members.sort_by_key(|node| (!node.is_voter(), node.is_replica())));
        shards.sort_by_cached_key(|members| members[0].slots.iter().next().unwrap_or(u16::MAX));
        let describe = |members: Vec<&Node>| {
            let ends = members.iter().flat_map(|node| node.slots.ranges()).flat_map(|it| [*it.start(), *it.end()]);
            let slots = Value::Array(ends.map(integer).collect());
            Value::map([
                ("slots", slots),
                ("nodes", Value::Array(members.iter().map(|node| self.member_of_shard(node)).collect())),
            ])
        };
        Value::Array(shards.into_iter().map(describe).collect())
    }

    fn member_of_shard(&self, node: &Node) -> Value {
        let port = |name, port: u16| (port != 0).then(|| (name, integer(port)));
        let is_loading = node.is_replica() && node.offset == 0;
        let health = if node.has_failed() {
            "fail"
        } else if is_loading {
            "loading"
        } else {
            "online"
        };
        let fields = [
            Some(("id", Value::bulk(node.id.as_bytes()))),
            port("port", node.address.port),
            port("tls-port", node.address.tls_port),
            Some(("ip", Value::bulk(&*node.address.ip))),
            Some(("endpoint", Value::bulk(self.endpoint_of(node).unwrap_or_default()))),
            hostname(node),
            Some(("role", Value::bulk(if node.is_replica() { "replica" } else { "master" }))),
            Some(("replication-offset", integer(node.offset))),
            Some(("health", Value::bulk(health))),
        ];
        Value::map(fields.into_iter().flatten())
    }

    fn links(&self, queued_bytes: &dyn Fn(LinkId) -> usize) -> Value {
        let describe = |node: &Node, direction, link: Option<LinkId>| {
            let (link, queued) = link.map(|link| (&self.links[&link], queued_bytes(link)))?;
            Some(Value::map([
                ("direction", Value::bulk(direction)),
                ("node", Value::bulk(node.id.as_bytes())),
                ("create-time", integer(link.created_at)),
                ("events", Value::bulk(if queued == 0 { "r" } else { "rw" })),
                ("send-buffer-allocated", integer(queued)),
                ("send-buffer-used", integer(queued)),
            ]))
        };
        let both =
            |(_, node): (Key, &Node)| [describe(node, "to", node.outbound), describe(node, "from", node.inbound)];
        Value::Array(self.record.nodes.others().flat_map(both).flatten().collect())
    }
}

fn hostname(node: &Node) -> Option<(&'static str, Value)> {
    (!node.hostname.is_empty()).then(|| ("hostname", Value::bulk(&*node.hostname)))
}

fn integer(number: impl TryInto<i64>) -> Value {
    Value::Integer(number.try_into().unwrap_or(i64::MAX))
}

fn verbatim(text: String) -> Value {
    Value::Verbatim { format: *b"txt", text: text.into() }
}
