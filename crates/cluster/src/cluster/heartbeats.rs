//! Pings and pongs, and the gossip in them.

use super::Cluster;
use crate::address::Address;
use crate::message::{Beat, Body, Extensions, Gossip, Message, flags};
use crate::node::{Health, Key, ME, Node, Role};
use crate::step::{LinkId, Millis, TICK};

/// Once a second, the one of so many random nodes that has been silent longest is pinged.
const PING_CANDIDATES: usize = 5;
/// How far ahead a peer's clock may be for its times to be believed.
const CLOCK_SLACK: Millis = 500;

impl Cluster {
    pub(super) fn send_pings(&mut self) {
        let is_idle = |node: &Node| node.outbound.is_some() && node.pinged_at.is_none();
        let nodes = &self.record.nodes;
        let due =
            nodes.others().filter(|(_, it)| is_idle(it) && self.since(it.answered_at) > self.settings.ping_interval);
        let mut due = Vec::from_iter(due.map(|(key, _)| key));
        if self.ticks.is_multiple_of(1000 / TICK) {
            let drawn = (0..PING_CANDIDATES).filter_map(|_| nodes.draw(&mut self.rng));
            let idle = drawn.filter(|key| is_idle(&nodes[*key]) && !due.contains(key));
            let oldest = idle.min_by_key(|&key| nodes[key].answered_at);
            due.extend(oldest);
        }
        due.into_iter().for_each(|key| self.ping(key));
    }

    pub(super) fn send_heartbeat(&mut self, link: LinkId, beat: Beat, with_extensions: bool) {
        let message = self.heartbeat(beat, self.links.get(&link).and_then(|link| link.node), with_extensions);
        self.send(vec![link], message);
    }

    /// Tells some members the news at once, by a pong that nobody has asked for.
    pub(super) fn announce(&mut self, is_concerned: impl Fn(&Node) -> bool) {
        for with_extensions in [false, true] {
            let receivers = self.record.nodes.others().map(|(_, node)| node);
            let receivers = receivers.filter(|it| it.is_member() && it.takes_extensions == with_extensions);
            let links = Vec::from_iter(receivers.filter(|it| is_concerned(it)).filter_map(|it| it.outbound));
            if !links.is_empty() {
                let message = self.heartbeat(Beat::Pong, None, with_extensions);
                self.send(links, message);
            }
        }
    }

    /// It tells of a tenth of the nodes, so that each is mentioned often enough within a timeout, and of every suspect.
    fn heartbeat(&mut self, beat: Beat, receiver: Option<Key>, with_extensions: bool) -> Message {
        let nodes = &self.record.nodes;
        let wanted = (nodes.len() / 10).max(3);
        let is_news = |key: Key, node: &Node| {
            Some(key) != receiver
                && node.is_member()
                && node.has_address()
                && node.health != Health::Suspected
                && (node.outbound.is_some() || node.is_voter())
        };
        let mut chosen = Vec::with_capacity(wanted);
        for key in (0..3 * wanted).filter_map(|_| nodes.draw(&mut self.rng)) {
            if chosen.len() < wanted && is_news(key, &nodes[key]) && !chosen.contains(&key) {
                chosen.push(key);
            }
        }
        chosen.extend(nodes.others().filter(|(_, node)| node.health == Health::Suspected).map(|(key, _)| key));
        let gossip = chosen.into_iter().map(|key| self.gossip_about(&nodes[key])).collect();
        let extensions = if with_extensions { self.extensions() } else { Extensions::default() };
        self.message(Body::Heartbeat(beat, gossip, extensions))
    }

    fn gossip_about(&self, node: &Node) -> Gossip {
        let flags = [
            (flags::PRIMARY, node.is_primary()),
            (flags::REPLICA, node.is_replica()),
            (flags::SUSPECTED, node.health == Health::Suspected),
            (flags::FAILED, node.has_failed()),
            (flags::NO_ADDRESS, !node.has_address()),
            (flags::NO_FAILOVER, node.never_fails_over),
        ];
        Gossip {
            id: node.id,
            pinged_at_seconds: (node.pinged_at.unwrap_or(0) / 1000) as u32,
            answered_at_seconds: (node.answered_at / 1000) as u32,
            address: node.address.swapped_if(self.settings.is_tls),
            flags: flags.iter().map(|&(bit, is_set)| bit * u16::from(is_set)).sum(),
        }
    }

    fn extensions(&self) -> Extensions {
        let me = self.me();
        let seconds_left = |until: Millis| until.saturating_sub(self.now) / 1000;
        Extensions {
            hostname: Some(me.hostname.clone()).filter(|name| !name.is_empty()),
            human_name: Some(me.human_name.clone()).filter(|name| !name.is_empty()),
            forgotten: self.banned.iter().map(|(&id, &until)| (id, seconds_left(until))).collect(),
            shard: Some(self.store.shard()),
        }
    }

    pub(super) fn take_heartbeat(
        &mut self,
        link: LinkId,
        message: &Message,
        beat: Beat,
        gossip: &[Gossip],
        extensions: Extensions,
    ) {
        let mut address = message.address.swapped_if(self.settings.is_tls);
        if let Some((peer, local)) = self.links[&link].ends.clone() {
            if address.ip.is_empty() {
                address.ip = peer;
            }
            let is_told = beat == Beat::Meet || beat == Beat::Ping && !self.me().has_address();
            if is_told && self.settings.address.ip.is_empty() && self.me().address.ip != local {
                self.record.nodes[ME].address.ip = local;
                self.touch();
            }
        } else if !self.identify(link, message, &address) {
            return;
        }
        match self.member(&message.claim.id) {
            Some(ME) => {}
            Some(sender) => {
                self.hear(sender, link, message);
                if self.links[&link].ends.is_none() {
                    self.take_answer(sender);
                } else if beat != Beat::Pong {
                    self.relocate(sender, address);
                }
                if !self.is_outdated(sender, &message.claim) {
                    self.take_description(sender, message, &extensions);
                    self.take_claim(sender, &message.claim);
                }
                // A node that claims too much must hear so before it takes the pong for a sign that all is well.
                self.correct(link, sender, &message.claim);
                gossip.iter().for_each(|entry| self.take_gossip(sender, entry));
                extensions.forgotten.iter().for_each(|(id, seconds)| self.take_ban(id, *seconds));
            }
            None if beat == Beat::Meet => self.start_handshake(address, false),
            None => {}
        }
        if beat != Beat::Pong && self.links.contains_key(&link) {
            self.send_heartbeat(link, Beat::Pong, message.takes_extensions);
        }
    }

    fn take_description(&mut self, sender: Key, message: &Message, extensions: &Extensions) {
        let node = &mut self.record.nodes[sender];
        let mut has_changed =
            std::mem::replace(&mut node.never_fails_over, message.never_fails_over) != node.never_fails_over;
        // Until the sender knows that this node takes extensions, their absence means nothing.
        if *extensions != Extensions::default() {
            for (known, told) in
                [(&mut node.hostname, &extensions.hostname), (&mut node.human_name, &extensions.human_name)]
            {
                let told = told.clone().unwrap_or_default();
                has_changed |= std::mem::replace(known, told) != *known;
            }
            let shard = extensions.shard.unwrap_or(node.shard);
            has_changed |= std::mem::replace(&mut node.shard, shard) != shard;
        }
        if has_changed {
            self.touch();
        }
    }

    fn take_gossip(&mut self, sender: Key, entry: &Gossip) {
        let is_down = entry.flags & (flags::SUSPECTED | flags::FAILED) != 0;
        let has_address = entry.flags & flags::NO_ADDRESS == 0 && !entry.address.ip.is_empty();
        let is_tls = self.settings.is_tls;
        let address = || -> Address { entry.address.swapped_if(is_tls) };
        let key = match self.record.nodes.find(&entry.id) {
            Some(key) if key == ME || key == sender || !self.record.nodes[key].is_member() => return,
            Some(key) => key,
            None if has_address && !self.banned.contains_key(&entry.id) => {
                let role = if entry.flags & flags::REPLICA == 0 { Role::Primary } else { Role::Replica(None) };
                return self.add_node(Node::new(entry.id, address(), role));
            }
            None => return,
        };
        self.take_report(sender, key, is_down);
        if is_down {
            return;
        }
        // Another node's word that it is well saves a ping, but only its own pong clears a failure.
        let (node, answered_at) = (&mut self.record.nodes[key], 1000 * Millis::from(entry.answered_at_seconds));
        let is_above_doubt = node.health == Health::Fine && node.pinged_at.is_none() && node.reports.is_empty();
        if is_above_doubt && answered_at <= self.now + CLOCK_SLACK {
            node.answered_at = node.answered_at.max(answered_at);
        }
        if node.health != Health::Fine && has_address {
            self.relocate(key, address());
        }
    }
}
