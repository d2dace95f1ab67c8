//! Who is subscribed to what.
//!
//! One mutex covers a whole delivery, so all subscribers see messages in one order. Its holder waits for nothing but
//! mailboxes, which lets a command publish a notification while it holds shards.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ochre_resp::encode;
use ochre_values::{SharedBytes, glob};
use parking_lot::Mutex;

use crate::client::memory::registration_bytes;
use crate::client::{Client, ClientId};

/// The three separate kinds of subscription.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Channel,
    Pattern,
    ShardChannel,
}

#[derive(Default)]
pub(crate) struct Broker(Mutex<[Topics; 3]>);

type Topics = HashMap<Box<[u8]>, BTreeMap<ClientId, Arc<Client>>>;

/// One client's subscriptions.
#[derive(Default)]
pub(crate) struct Subscriptions {
    topics: [BTreeSet<Box<[u8]>>; 3],
    bytes: usize,
}

/// A longer message is shared among its receivers, not copied for each.
const MAX_COPIED_LEN: usize = 4096;

impl Broker {
    pub(crate) fn subscriptions(&self) -> Vec<(Scope, Box<[u8]>, Arc<Client>)> {
        let (scopes, mut all) = (self.0.lock(), Vec::new());
        for scope in [Scope::Channel, Scope::Pattern, Scope::ShardChannel] {
            for (topic, subscribers) in &scopes[scope as usize] {
                all.extend(subscribers.values().map(|client| (scope, topic.clone(), Arc::clone(client))));
            }
        }
        all
    }

    /// Delivers a message to a channel or a shard channel, and returns the number of deliveries.
    pub(crate) fn publish(&self, scope: Scope, channel: &[u8], message: &[u8]) -> usize {
        let shared = (message.len() > MAX_COPIED_LEN).then(|| SharedBytes::from(message.to_vec()));
        let (mut deliveries, mut encoded) = (0, Vec::new());
        let mut deliver = |subscribers: &BTreeMap<ClientId, Arc<Client>>, head: &[&[u8]]| {
            deliveries += subscribers.len();
            // Both protocols differ only in what comes before the parts.
            encoded.clear();
            head.iter().chain(shared.is_none().then_some(&message)).for_each(|part| encode::bulk(&mut encoded, part));
            for subscriber in subscribers.values() {
                subscriber.post(|mail| {
                    mail.push(head.len() + 1);
                    mail.wire().extend_from_slice(&encoded);
                    shared.iter().for_each(|message| mail.shared(message));
                });
            }
        };
        let topics = self.0.lock();
        if let Some(subscribers) = topics[scope as usize].get(channel) {
            deliver(subscribers, &[if scope == Scope::Channel { b"message" } else { b"smessage" }, channel]);
        }
        if scope == Scope::Channel {
            let matching =
                topics[Scope::Pattern as usize].iter().filter(|(pattern, _)| glob::matches(pattern, channel));
            matching.for_each(|(pattern, subscribers)| deliver(subscribers, &[b"pmessage", pattern, channel]));
        }
        deliveries
    }

    /// The channels or patterns that have subscribers.
    pub(crate) fn topics(&self, scope: Scope) -> Vec<Box<[u8]>> {
        self.0.lock()[scope as usize].keys().cloned().collect()
    }

    pub(crate) fn topic_count(&self, scope: Scope) -> usize {
        self.0.lock()[scope as usize].len()
    }

    pub(crate) fn subscriber_count(&self, scope: Scope, topic: &[u8]) -> usize {
        self.0.lock()[scope as usize].get(topic).map_or(0, BTreeMap::len)
    }
}

impl Subscriptions {
    pub(crate) fn add(&mut self, broker: &Broker, client: &Arc<Client>, scope: Scope, topic: &[u8]) {
        if self.topics[scope as usize].insert(topic.into()) {
            self.bytes += registration_bytes(topic);
            broker.0.lock()[scope as usize].entry(topic.into()).or_default().insert(client.id, Arc::clone(client));
        }
    }

    pub(crate) fn remove(&mut self, broker: &Broker, client: ClientId, scope: Scope, topic: &[u8]) {
        if self.topics[scope as usize].remove(topic) {
            self.bytes -= registration_bytes(topic);
        }
        let topics = &mut broker.0.lock()[scope as usize];
        if let Some(subscribers) = topics.get_mut(topic) {
            subscribers.remove(&client);
            if subscribers.is_empty() {
                topics.remove(topic);
            }
        }
    }

    pub(crate) fn clear(&mut self, broker: &Broker, client: ClientId) {
        for scope in [Scope::Channel, Scope::Pattern, Scope::ShardChannel] {
            self.topics(scope).iter().for_each(|topic| self.remove(broker, client, scope, topic));
        }
    }

    pub(crate) fn topics(&self, scope: Scope) -> Vec<Box<[u8]>> {
        self.topics[scope as usize].iter().cloned().collect()
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn counts(&self) -> [usize; 3] {
        self.topics.each_ref().map(BTreeSet::len)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.topics.iter().all(BTreeSet::is_empty)
    }
}
