//! Connections. Each node dials every other, and sends all but pongs and updates on the links that it has dialled.

use std::net::IpAddr;
use std::sync::Arc;

use super::Cluster;
use crate::message::{Beat, Body, Message};
use crate::node::{Key, MAX_NODES};
use crate::step::{Action, LinkId, Millis, TICK};

pub(crate) struct Link {
    /// Absent until a member has spoken on a link that it dialled.
    pub(crate) node: Option<Key>,
    pub(crate) created_at: Millis,
    /// For a link that was accepted: the other end's address, and this one's.
    pub(super) ends: Option<(Arc<str>, Arc<str>)>,
}

/// How many accepted links there may be on which no member has spoken.
const MAX_STRANGERS: usize = 256;
const MAX_REDIAL_PAUSE: Millis = 1000;

impl Cluster {
    /// Names a connection from `peer`, or refuses it.
    pub fn accept(&mut self, now: Millis, peer: IpAddr, local: IpAddr) -> Option<LinkId> {
        self.now = self.now.max(now);
        // Every member may be dialling at once.
        let limit = (2 * self.record.nodes.len()).min(2 * MAX_NODES) + MAX_STRANGERS;
        let text = |ip: IpAddr| Arc::from(ip.to_canonical().to_string());
        (self.links.len() < limit).then(|| self.add_link(None, Some((text(peer), text(local)))))
    }

    pub(super) fn message(&self, body: Body) -> Message {
        let final_offset = self.handover.as_ref().and_then(|handover| handover.offset);
        Message {
            claim: self.store.claim().clone(),
            offset: final_offset.unwrap_or(self.me().offset),
            address: self.settings.address.swapped_if(self.settings.is_tls),
            never_fails_over: self.settings.never_fails_over,
            is_down: self.availability.is_down,
            is_paused: final_offset.is_some(),
            is_forced: false,
            takes_extensions: true,
            body,
        }
    }

    pub(super) fn send(&mut self, links: Vec<LinkId>, message: Message) {
        if !links.is_empty() {
            self.counts.sent[usize::from(message.body.kind())] += links.len() as u64;
            self.actions.push(Action::Send { links, message });
        }
    }

    pub(super) fn broadcast(&mut self, message: Message) {
        let members = self.record.nodes.others().filter(|(_, node)| node.is_member());
        self.send(members.filter_map(|(_, node)| node.outbound).collect(), message);
    }

    pub(super) fn greet(&mut self, link: LinkId) {
        let Some(key) = self.links.get(&link).and_then(|link| link.node) else { return };
        let node = &mut self.record.nodes[key];
        node.meet_at = node.meet_at.map(|_| 0);
        self.ping(key);
    }

    pub(super) fn ping(&mut self, key: Key) {
        let (now, again_at) = (self.now, self.now + self.handshake_time());
        let node = &mut self.record.nodes[key];
        let (Some(link), takes_extensions) = (node.outbound, node.takes_extensions) else { return };
        node.pinged_at.get_or_insert(now);
        let is_meet = node.meet_at.as_mut().filter(|due| **due <= now).map(|due| *due = again_at).is_some();
        self.send_heartbeat(link, if is_meet { Beat::Meet } else { Beat::Ping }, takes_extensions);
    }

    /// Notes who has dialled a link. A node that dials anew has given up the link before.
    pub(super) fn attach(&mut self, link: LinkId, key: Key) {
        let Some(owner @ None) = self.links.get_mut(&link).map(|link| &mut link.node) else { return };
        *owner = Some(key);
        let node = &mut self.record.nodes[key];
        node.meet_at = None;
        node.inbound.replace(link).into_iter().for_each(|old| self.close(old));
    }

    pub(super) fn close(&mut self, link: LinkId) {
        self.actions.push(Action::Close(link));
        self.lose_link(link);
    }

    pub(super) fn hang_up(&mut self, key: Key) {
        self.record.nodes[key].outbound.into_iter().for_each(|link| self.close(link));
    }

    pub(super) fn lose_link(&mut self, link: LinkId) {
        let Some(key) = self.links.remove(&link).and_then(|link| link.node) else { return };
        let node = &mut self.record.nodes[key];
        node.inbound.take_if(|it| *it == link);
        if node.outbound.take_if(|it| *it == link).is_some() {
            // The time that it has to answer runs from now, whether or not it can be dialled.
            node.pinged_at.get_or_insert(self.now);
        }
    }

    pub(super) fn review_links(&mut self) {
        let timeout = self.settings.node_timeout;
        let mut stale = Vec::new();
        for (&id, link) in &self.links {
            let is_stale = match link.node.map(|key| &self.record.nodes[key]) {
                // One that has been forgotten may go on dialling.
                None => self.since(link.created_at) > 2 * self.handshake_time(),
                // The link may be at fault and not the node, so it gets a new one before its time is up.
                Some(node) => {
                    link.ends.is_none()
                        && self.since(link.created_at) > timeout.max(2 * TICK)
                        && node.pinged_at.is_some_and(|at| self.since(at.max(node.heard_at)) > timeout / 2)
                }
            };
            stale.extend(is_stale.then_some(id));
        }
        stale.sort_unstable();
        stale.into_iter().for_each(|link| self.close(link));

        let due = self.record.nodes.others().filter(|(_, it)| it.outbound.is_none() && it.dial_at <= self.now);
        for key in Vec::from_iter(due.map(|(key, _)| key)) {
            self.dial(key);
        }
    }

    pub(super) fn dial(&mut self, key: Key) {
        let node = &mut self.record.nodes[key];
        node.pinged_at.get_or_insert(self.now);
        node.dial_at = self.now + (self.settings.node_timeout / 20).min(MAX_REDIAL_PAUSE);
        if node.has_address() {
            let (host, port) = (node.address.ip.to_string(), node.address.bus_port);
            let link = self.add_link(Some(key), None);
            self.record.nodes[key].outbound = Some(link);
            self.actions.push(Action::Connect { link, host, port });
        }
    }

    fn add_link(&mut self, node: Option<Key>, ends: Option<(Arc<str>, Arc<str>)>) -> LinkId {
        self.last_link += 1;
        self.links.insert(LinkId(self.last_link), Link { node, created_at: self.now, ends });
        LinkId(self.last_link)
    }
}
