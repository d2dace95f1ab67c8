//! Pub/sub, over private links.
//!
//! A client's subscriptions may be spread over several links, so the proxy keeps the list and writes the confirmations
//! with their counts itself. If a link that holds any is lost, so are messages: the client is then closed, as it would
//! be by a server, and subscribes again.

use std::collections::{BTreeMap, VecDeque};

use ochre_engine::Signature;
use ochre_resp::{Protocol, encode};

use super::dispatch::Keys;
use super::{Answer, Client, Context, Errand, NotYet, Phase};
use crate::call::{Call, Expects, Manner, Target};
use crate::class::Topic;
use crate::links::{LinkId, Tenancy};
use crate::merge::is_error;

/// For each topic, the link that holds each name.
#[derive(Default)]
pub(super) struct Subscriptions([BTreeMap<Vec<u8>, LinkId>; 3]);

pub(super) struct Change {
    topic: Topic,
    is_subscribing: bool,
    /// Those that are still to be confirmed. They are subscribed to all at once, and left one at a time.
    names: VecDeque<Vec<u8>>,
}

impl Subscriptions {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(BTreeMap::is_empty)
    }

    fn of(&mut self, topic: Topic) -> &mut BTreeMap<Vec<u8>, LinkId> {
        &mut self.0[topic as usize]
    }

    /// Shard channels are counted apart.
    fn count(&self, topic: Topic) -> usize {
        let [channels, patterns, shard_channels] = self.0.each_ref().map(BTreeMap::len);
        if topic == Topic::ShardChannel { shard_channels } else { channels + patterns }
    }
}

impl Change {
    /// The name of the command, which is also that of its confirmations.
    fn word(&self) -> String {
        let prefix = ["", "p", "s"][self.topic as usize];
        format!("{prefix}{}", if self.is_subscribing { "subscribe" } else { "unsubscribe" })
    }
}

impl Client {
    pub(super) fn subscribe(
        &mut self,
        topic: Topic,
        command: Signature,
        words: &[&[u8]],
        cx: &mut Context<'_>,
    ) -> Result<(), NotYet> {
        self.traffic.go_alone()?;
        let Some(target) = Keys::of(command, words, cx.plan).target() else {
            self.refuse(cx.plan.scattered());
            return Ok(());
        };
        let names = VecDeque::from_iter(words[1..].iter().map(|name| name.to_vec()));
        let expects = Expects::Confirmations(names.len());
        let call = self.errand_to(target, Errand::Subscription(Change { topic, is_subscribing: true, names }));
        self.send_words(Call { manner: Manner::Subscription, expects, ..call }, words, cx);
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, topic: Topic, names: &[&[u8]], cx: &mut Context<'_>) -> Result<(), NotYet> {
        self.traffic.go_alone()?;
        let names: VecDeque<_> = match names {
            [] => self.subscriptions.of(topic).keys().cloned().collect(),
            _ => names.iter().map(|name| name.to_vec()).collect(),
        };
        let change = Change { topic, is_subscribing: false, names };
        if change.names.is_empty() {
            self.confirm(&change, None);
        }
        self.leave_next(change, cx);
        Ok(())
    }

    pub(super) fn finish_change(&mut self, mut change: Change, answer: Answer<'_>, cx: &mut Context<'_>) {
        let Some(id) = answer.link.filter(|_| !is_error(answer.reply)) else {
            return self.reply(|out| out.extend_from_slice(answer.reply));
        };
        if !change.is_subscribing {
            change.names.front().and_then(|name| self.subscriptions.of(change.topic).remove(name));
            return self.leave_next(change, cx);
        }
        if let Some(link) = cx.links.all.get_mut(id) {
            link.is_pinned = true;
        }
        while let Some(name) = change.names.pop_front() {
            self.subscriptions.of(change.topic).insert(name.clone(), id);
            self.confirm(&change, Some(&name));
        }
    }

    /// Passes a message on, unless the subscription that it is for is now held by another link, or by none.
    pub(crate) fn push_message(&mut self, message: &[u8], link: LinkId, cx: &Context<'_>) {
        let Some((topic, name)) = subject_of(message) else { return };
        if self.subscriptions.of(topic).get(name) != Some(&link) || self.phase != Phase::Serving {
            return;
        }
        let output = self.wire.output.tail();
        output.push(if self.identity.protocol() == Protocol::Resp3 { b'>' } else { b'*' });
        output.extend_from_slice(&message[1..]);
        if self.wire.output.len() > cx.limits.subscriber_output_bytes {
            self.drop_for("client-output-buffer-limit");
        }
    }

    pub(crate) fn lose_subscriptions(&mut self, link: LinkId) {
        if self.phase == Phase::Serving && self.subscriptions.0.iter().flat_map(BTreeMap::values).any(|&id| id == link)
        {
            self.phase = Phase::Closing;
        }
    }

    /// Confirms the names that are not held, up to the first that is, which its server must confirm first.
    fn leave_next(&mut self, mut change: Change, cx: &mut Context<'_>) {
        while let Some(name) = change.names.front().cloned() {
            if let Some(&id) = self.subscriptions.of(change.topic).get(&name) {
                let word = change.word();
                let call = self.errand_to(Target::Link(id), Errand::Subscription(change));
                let call = Call { manner: Manner::Subscription, expects: Expects::Confirmations(1), ..call };
                return self.send_words(call, &[word.as_bytes(), &name], cx);
            }
            change.names.pop_front();
            self.confirm(&change, Some(&name));
        }
        if self.subscriptions.is_empty() {
            for &id in &self.own_links {
                if cx.links.all.get(id).is_some_and(|link| matches!(link.tenancy, Tenancy::Subscriber(_))) {
                    cx.links.close(id);
                }
            }
        }
    }

    fn confirm(&mut self, change: &Change, name: Option<&[u8]>) {
        let (protocol, count) = (self.identity.protocol(), self.subscriptions.count(change.topic));
        self.reply(|out| {
            encode::push(out, protocol, 3);
            encode::bulk(out, change.word().as_bytes());
            match name {
                Some(name) => encode::bulk(out, name),
                None => encode::null(out, protocol),
            }
            encode::integer(out, count as i64);
        });
    }
}

/// The subscription through which a message came.
fn subject_of(message: &[u8]) -> Option<(Topic, &[u8])> {
    let (kind, name) = crate::merge::head_of_push(message)?;
    let topic = match kind {
        b"message" => Topic::Channel,
        b"pmessage" => Topic::Pattern,
        b"smessage" => Topic::ShardChannel,
        _ => return None,
    };
    Some((topic, name))
}
