//! What the topology asks of the rest of the server.

use ochre_config::{EndpointType, Primary};

use super::{Cluster, Failover};
use crate::node::{Key, ME, Node};
use crate::slots::SlotSet;
use crate::step::Action;

/// Nodes are named by their index in `endpoints`.
pub struct Duties {
    /// Whom to replicate.
    pub primary: Option<Primary>,
    /// The manual failover for which writes must stand still.
    pub pause: Option<Failover>,
    /// Slots whose keys must go. Each is told once.
    pub lost_slots: SlotSet,
    pub is_down: bool,
    /// This node's is at [`Duties::MYSELF`].
    pub endpoints: Vec<Endpoint>,
    pub primary_index: Option<u16>,
    /// For each slot.
    pub owners: Vec<Option<u16>>,
    /// Slots, with where they are going.
    pub migrating: Vec<(u16, u16)>,
    pub importing: Vec<u16>,
}

/// Where clients are sent.
#[derive(Clone, Default)]
pub struct Endpoint {
    /// As `cluster-preferred-endpoint-type` says. It may be empty.
    pub host: String,
    pub port: u16,
    pub tls_port: u16,
}

impl Duties {
    pub const MYSELF: u16 = 0;
}

impl Cluster {
    pub fn has_new_duties(&self) -> bool {
        self.has_new_duties
    }

    /// Whoever takes them must carry them out before anyone takes the next.
    pub fn take_duties(&mut self) -> Duties {
        self.has_new_duties = false;
        let (record, index) = (&self.record, |key: Key| key.index() as u16);
        let mut endpoints = vec![Endpoint::default(); record.nodes.places()];
        for (key, node) in record.nodes.iter() {
            let (host, address) = (self.endpoint_of(node).unwrap_or_default().to_owned(), &node.address);
            endpoints[key.index()] = Endpoint { host, port: address.port, tls_port: address.tls_port };
        }
        Duties {
            primary: self.primary(),
            pause: self.handover.as_ref().map(|handover| handover.failover),
            is_down: self.availability.is_down,
            endpoints,
            primary_index: record.nodes[ME].primary().map(index),
            owners: self.owners.iter().map(|owner| owner.map(index)).collect(),
            migrating: record.migrating.iter().map(|(&slot, &to)| (slot, index(to))).collect(),
            importing: record.importing.keys().copied().collect(),
            lost_slots: std::mem::take(&mut self.lost_slots),
        }
    }

    /// Whom this node replicates. While that has no address it is one at which nobody can answer, since whoever has its
    /// old address now would replace the data.
    pub fn primary(&self) -> Option<Primary> {
        let known = self.me().primary().map(|key| &self.record.nodes[key]).filter(|node| node.has_address());
        self.me().is_replica().then(|| match known.map(|node| &node.address) {
            Some(it) => Primary { host: it.ip.to_string(), port: it.client_port(self.settings.replicates_over_tls) },
            None => Primary { host: "127.0.0.1".into(), port: 0 },
        })
    }

    pub(crate) fn endpoint_of<'a>(&self, node: &'a Node) -> Option<&'a str> {
        match self.settings.endpoint_type {
            EndpointType::Ip => Some(&node.address.ip),
            EndpointType::Hostname if node.hostname.is_empty() => Some("?"),
            EndpointType::Hostname => Some(&node.hostname),
            EndpointType::Unknown => None,
        }
    }

    pub(crate) fn drop_keys_of(&mut self, slot: u16) {
        self.lost_slots.insert(slot);
    }

    pub(super) fn renew_duties(&mut self) {
        if !std::mem::replace(&mut self.has_new_duties, true) {
            self.actions.push(Action::Apply);
        }
    }
}
