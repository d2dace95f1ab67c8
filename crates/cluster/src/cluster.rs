//! One node's state, and the step that leads to each part of the protocol.

mod duties;
mod election;
mod failures;
mod handover;
mod heartbeats;
mod links;
mod membership;
mod orphans;
mod ownership;
mod store;

use std::collections::{BTreeMap, HashMap};

use ochre_config::Primary;

pub use self::duties::{Duties, Endpoint};
use self::election::Election;
use self::failures::Availability;
pub use self::handover::Failover;
use self::handover::{Handover, Request};
pub(crate) use self::links::Link;
use self::store::Store;
pub use self::store::{Draft, Receipt};
use crate::address::Address;
use crate::file::Record;
use crate::id::NodeId;
use crate::message::{Body, KINDS, Message, Publication};
use crate::node::{Health, Key, ME, Node};
use crate::settings::Settings;
use crate::slots::{SLOTS, SlotSet};
use crate::step::{Action, Input, LinkId, Millis, Progress};

pub struct Cluster {
    pub(crate) record: Record,
    /// Each slot's owner. It agrees with the nodes' own sets.
    pub(crate) owners: Vec<Option<Key>>,
    pub(crate) settings: Settings,
    pub(crate) links: HashMap<LinkId, Link>,
    pub(crate) counts: Counts,
    pub(crate) availability: Availability,
    pub(crate) rng: fastrand::Rng,
    /// Forgotten nodes, with the time until which gossip cannot bring them back.
    pub(crate) banned: BTreeMap<NodeId, Millis>,
    store: Store,
    election: Option<Election>,
    /// A manual failover, on the replica and on the primary.
    request: Option<Request>,
    handover: Option<Handover>,
    /// When the link to this replica's primary last worked.
    synced_at: Option<Millis>,
    /// Slots whose keys have yet to be deleted.
    pub(crate) lost_slots: SlotSet,
    /// Until when another node may be taking slots from this one.
    pub(crate) offers_until: Millis,
    has_new_duties: bool,
    last_link: u64,
    ticks: u64,
    ticked_at: Millis,
    now: Millis,
    actions: Vec<Action>,
}

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) sent: [u64; KINDS.len()],
    pub(crate) received: [u64; KINDS.len()],
    pub(crate) overflows: u64,
}

impl Cluster {
    /// The record must be stored already, at least its own ID.
    pub fn new(mut record: Record, settings: Settings, rng: fastrand::Rng, now: Millis) -> Self {
        let mut owners = vec![None; SLOTS.into()];
        for (key, node) in record.nodes.iter() {
            node.slots.iter().for_each(|slot| owners[usize::from(slot)] = Some(key));
        }
        record.nodes.iter_mut().filter(|it| it.has_failed()).for_each(|it| it.health = Health::Failed { since: now });
        let mut cluster = Self {
            store: Store::new(&record),
            availability: Availability::new(now),
            record,
            owners,
            settings: settings.clone(),
            links: HashMap::new(),
            counts: Counts::default(),
            rng,
            banned: BTreeMap::new(),
            election: None,
            request: None,
            handover: None,
            synced_at: None,
            lost_slots: SlotSet::default(),
            offers_until: 0,
            has_new_duties: true,
            last_link: 0,
            ticks: 0,
            ticked_at: now,
            now,
            actions: vec![Action::Apply],
        };
        cluster.configure(settings);
        cluster.review_availability();
        cluster
    }

    pub fn step(&mut self, now: Millis, input: Input, actions: &mut Vec<Action>) {
        self.act(now, actions, |this| match input {
            Input::Tick => this.tick(),
            Input::Connected(link) => this.greet(link),
            Input::Received(link, message) => this.receive(link, message),
            Input::Closed(link) => this.lose_link(link),
            Input::Overflowed(link) => {
                this.counts.overflows += 1;
                this.warn("A link of the cluster bus is closed, since too much was waiting to be sent on it".into());
                this.close(link);
            }
            Input::Stored(receipt) => this.take_receipt(receipt),
            Input::StoreFailed => this.store.fail(this.now),
            Input::Progress(progress) => this.note_progress(progress),
            Input::LinkLost(primary, age) => this.note_lost_link(primary, age),
            Input::Paused { failover, offset } => this.note_pause(failover, offset),
            Input::Publish(publication) => this.publish(publication),
            Input::Configured(settings) => this.configure(settings),
        });
    }

    pub fn id(&self) -> NodeId {
        self.me().id
    }

    /// Of a node that is a member.
    pub fn address_of(&self, id: &NodeId) -> Option<&Address> {
        self.member(id).map(|key| &self.record.nodes[key].address)
    }

    pub fn owner_of(&self, slot: u16) -> Option<NodeId> {
        self.owner(slot).map(|key| self.record.nodes[key].id)
    }

    pub fn reset_counts(&mut self) {
        self.counts = Counts::default();
    }

    /// Every change goes through here, so that what follows from it is never forgotten.
    pub(crate) fn act<R>(&mut self, now: Millis, actions: &mut Vec<Action>, work: impl FnOnce(&mut Self) -> R) -> R {
        self.now = self.now.max(now);
        let result = work(self);
        if self.availability.is_stale {
            self.review_availability();
        }
        self.review_store();
        actions.append(&mut self.actions);
        result
    }

    pub(crate) fn me(&self) -> &Node {
        &self.record.nodes[ME]
    }

    pub(crate) fn member(&self, id: &NodeId) -> Option<Key> {
        self.record.nodes.find(id).filter(|&key| self.record.nodes[key].is_member())
    }

    pub(crate) fn owner(&self, slot: u16) -> Option<Key> {
        self.owners[usize::from(slot)]
    }

    pub(crate) fn voters(&self) -> impl Iterator<Item = (Key, &Node)> {
        self.record.nodes.iter().filter(|(_, node)| node.is_voter())
    }

    /// Something has changed that the file holds, and on which routes and the cluster's state may depend.
    pub(crate) fn touch(&mut self) {
        self.save();
        self.availability.is_stale = true;
        self.renew_duties();
    }

    pub(crate) fn note(&mut self, line: String) {
        self.actions.push(Action::Note(line));
    }

    fn warn(&mut self, line: String) {
        self.actions.push(Action::Warn(line));
    }

    pub(crate) fn quorum(&self) -> usize {
        self.voters().count() / 2 + 1
    }

    fn since(&self, time: Millis) -> Millis {
        self.now.saturating_sub(time)
    }

    fn tick(&mut self) {
        let gap = self.since(self.ticked_at);
        (self.ticks, self.ticked_at) = (self.ticks + 1, self.now);
        self.review_members();
        self.review_links();
        self.send_pings();
        // After a stall of this process, the pongs that seem overdue may be waiting to be read.
        if gap < (self.settings.node_timeout / 2).max(5 * crate::TICK) {
            self.review_health();
        }
        self.review_handover();
        self.review_request();
        self.review_election();
        self.review_orphans();
        self.review_availability();
    }

    fn receive(&mut self, link: LinkId, mut message: Message) {
        if !self.links.contains_key(&link) {
            return;
        }
        self.counts.received[usize::from(message.body.kind())] += 1;
        let body = std::mem::replace(&mut message.body, Body::Vote);
        if let Body::Heartbeat(beat, gossip, extensions) = body {
            return self.take_heartbeat(link, &message, beat, &gossip, extensions);
        }
        let Some(sender) = self.member(&message.claim.id).filter(|&sender| sender != ME) else { return };
        self.hear(sender, link, &message);
        match body {
            Body::Heartbeat(..) => {}
            Body::Fail(id) => self.take_verdict(sender, &id),
            Body::Publish(publication) => self.actions.push(Action::Deliver(publication)),
            Body::VoteRequest => self.consider_vote(sender, &message),
            Body::Vote => self.count_vote(sender, message.claim.current_epoch),
            Body::Update { owner, config_epoch, slots } => self.take_update(&owner, config_epoch, &slots),
            Body::StartFailover => self.start_handover(sender),
        }
    }

    /// Takes in what any message from a member tells.
    fn hear(&mut self, sender: Key, link: LinkId, message: &Message) {
        self.attach(link, sender);
        let node = &mut self.record.nodes[sender];
        (node.heard_at, node.offset, node.dial_at) = (self.now, message.offset, 0);
        node.takes_extensions |= message.takes_extensions;
        // It could win slots before it answers a ping, and would then keep the cluster down as a failed primary.
        if node.has_failed() && !node.is_voter() {
            self.acquit(sender);
        }
        self.raise_current_epoch(message.claim.current_epoch);
        if message.is_paused {
            self.note_final_offset(sender, message.offset);
        }
    }

    pub(crate) fn raise_current_epoch(&mut self, epoch: u64) {
        if epoch > self.record.current_epoch {
            self.record.current_epoch = epoch;
            self.save();
        }
    }

    fn publish(&mut self, publication: Publication) {
        let nodes = &self.record.nodes;
        let is_concerned = |key| !publication.is_sharded || nodes.shard_of(key) == nodes.shard_of(ME);
        let receivers = nodes.others().filter(|(key, node)| node.is_member() && is_concerned(*key));
        let links = Vec::from_iter(receivers.filter_map(|(_, node)| node.outbound));
        self.send(links, self.message(Body::Publish(publication)));
    }

    fn note_progress(&mut self, progress: Progress) {
        self.record.nodes[ME].offset = progress.offset;
        let silence = progress.link.filter(|(primary, _)| Some(primary) == self.primary().as_ref()).map(|link| link.1);
        if let Some(silence) = silence {
            self.synced_at = Some(self.now.saturating_sub(silence));
            self.note_own_offset(progress.offset);
        }
    }

    fn note_lost_link(&mut self, primary: Primary, age: Millis) {
        if Some(primary) == self.primary() {
            self.synced_at.get_or_insert(self.now.saturating_sub(age));
        }
    }

    fn configure(&mut self, settings: Settings) {
        let me = &mut self.record.nodes[ME];
        // An address that is no longer announced is learned anew from the next ping.
        let keeps_ip = settings.address.ip.is_empty() && self.settings.address.ip.is_empty();
        let ip = if keeps_ip { me.address.ip.clone() } else { settings.address.ip.clone() };
        let new = (Address { ip, ..settings.address.clone() }, settings.hostname.clone(), settings.human_name.clone());
        let is_same = (&me.address, &me.hostname, &me.human_name) == (&new.0, &new.1, &new.2)
            && me.never_fails_over == settings.never_fails_over;
        ((me.address, me.hostname, me.human_name), me.never_fails_over) = (new, settings.never_fails_over);
        if !is_same || settings != self.settings {
            self.settings = settings;
            self.touch();
        }
        if !is_same {
            // Only a ping changes an address, and gossip can put the next one off for minutes.
            Vec::from_iter(self.record.nodes.others().map(|(key, _)| key)).into_iter().for_each(|key| self.ping(key));
        }
    }
}
