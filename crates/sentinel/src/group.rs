//! One primary with its replicas and peers: keeping in touch with them, and judging who is down.

mod choice;
mod election;
mod failover;
mod membership;
mod reports;

use std::sync::Arc;

pub(crate) use self::failover::{Failover, Stage};
use crate::address::Address;
use crate::events::Subject;
use crate::hello::HELLO_CHANNEL;
use crate::link::{Purpose, note_verdict};
use crate::node::{Node, Part};
use crate::peer::{Contacts, Peer, spell};
use crate::report::Role;
use crate::settings::GroupSettings;
use crate::state::GroupState;
use crate::store::{Epoch, StoredVote, Vote};
use crate::timing::{Millis, eager_period};
use crate::world::{Owner, World};

pub(crate) struct Group {
    pub(crate) name: Arc<str>,
    pub(crate) settings: GroupSettings,
    /// It stays the old one until a failover has ended. See [`Group::current_primary`].
    pub(crate) primary: Node,
    pub(crate) replicas: Vec<Node>,
    pub(crate) peers: Vec<Peer>,
    pub(crate) config_epoch: Epoch,
    /// The last that this sentinel has cast. Only `stored_vote` is ever shown.
    pub(crate) vote: Vote,
    pub(crate) stored_vote: StoredVote,
    /// Since when a quorum has held the primary to be down.
    pub(crate) condemned_since: Option<Millis>,
    /// The one that this sentinel leads, or hopes to.
    pub(crate) failover: Option<Failover>,
    /// It starts none before this time.
    next_attempt_at: Millis,
    /// How many of its elections in a row nobody has won.
    ties: u32,
}

/// Which node of a group.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Seat {
    Primary,
    Replica(usize),
}

/// Between two INFOs to a node while something is amiss.
const ALERT_INFO_PERIOD: Millis = 1000;

impl Group {
    pub(crate) fn new(world: &World, contacts: &mut Contacts, name: &str, state: GroupState) -> Self {
        let mut group = Self {
            name: name.into(),
            stored_vote: StoredVote::remembered(&state),
            vote: Vote { epoch: state.vote_epoch, leader: None },
            settings: state.settings,
            primary: Node::new(state.primary, Role::Primary, world.now),
            replicas: Vec::new(),
            peers: Vec::new(),
            config_epoch: state.config_epoch,
            condemned_since: None,
            failover: None,
            next_attempt_at: 0,
            ties: 0,
        };
        state.replicas.into_iter().for_each(|address| _ = group.add_replica(world, address));
        for (id, address) in state.peers {
            // Counted twice, or as its own peer, a sentinel would have two votes.
            let is_known = |peer: &Peer| *peer.id == id || contacts.of(&peer.id).address == address;
            if id != world.id && !group.peers.iter().any(is_known) {
                group.peers.push(contacts.join(&id, address, world.now));
            }
        }
        group
    }

    /// A failover that has promoted its replica is stored as if it had ended.
    pub(crate) fn state(&self, world: &World, contacts: &Contacts) -> GroupState {
        let written = |address: &Address| match world.settings.resolves_names {
            true => address.clone(),
            false => Address { host: world.directory.numeric(&address.host), port: address.port },
        };
        let primary = self.current_primary();
        GroupState {
            settings: self.settings.clone(),
            primary: written(primary),
            config_epoch: self.config_epoch,
            vote_epoch: self.vote.epoch,
            replicas: self.nodes().map(|node| &node.address).filter(|it| *it != primary).map(written).collect(),
            peers: self.peers.iter().map(|it| (it.id.to_string(), written(&contacts.of(&it.id).address))).collect(),
        }
    }

    /// The one that clients and peers are told of.
    pub(crate) fn current_primary(&self) -> &Address {
        let is_promoted = self.failover.as_ref().is_some_and(|failover| failover.stage == Stage::Reconfiguring);
        &self.promoted().filter(|_| is_promoted).map_or(&self.primary, |index| &self.replicas[index]).address
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        [&self.primary].into_iter().chain(&self.replicas)
    }

    pub(crate) fn nodes_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        [&mut self.primary].into_iter().chain(&mut self.replicas)
    }

    pub(crate) fn seat_of(&self, is_it: impl Fn(&Node) -> bool) -> Option<Seat> {
        if is_it(&self.primary) { Some(Seat::Primary) } else { self.replicas.iter().position(is_it).map(Seat::Replica) }
    }

    pub(crate) fn node(&self, seat: Seat) -> &Node {
        if let Seat::Replica(index) = seat { &self.replicas[index] } else { &self.primary }
    }

    /// With the settings, which most of its methods need.
    pub(crate) fn node_mut(&mut self, seat: Seat) -> (&mut Node, &GroupSettings) {
        (if let Seat::Replica(index) = seat { &mut self.replicas[index] } else { &mut self.primary }, &self.settings)
    }

    /// Does whatever is due.
    pub(crate) fn review(&mut self, world: &mut World, contacts: &mut Contacts) {
        self.keep_in_touch(world, contacts);
        if world.is_tilted() {
            return;
        }
        self.judge_nodes(world);
        self.judge_peers(world, contacts);
        self.judge_quorum(world);
        self.consider_standing(world, contacts);
        let is_active = self.failover.is_some() || self.primary.down_since.is_some();
        while self.advance_failover(world, contacts) {}
        self.ask_peers(world, contacts);
        if is_active {
            // For the INFOs and hello messages that have just become due.
            self.keep_in_touch(world, contacts);
        }
    }

    /// Has hello messages sent at once.
    pub(crate) fn hurry_hellos(&mut self) {
        self.nodes_mut().for_each(|node| node.greeted_at = None);
        self.peers.iter_mut().for_each(|peer| peer.greeted_at = None);
    }

    fn seats(&self) -> impl Iterator<Item = Seat> + use<> {
        [Seat::Primary].into_iter().chain((0..self.replicas.len()).map(Seat::Replica))
    }

    fn subject(&self, seat: Seat) -> Subject<'_> {
        if seat == Seat::Primary { Subject::Primary } else { Subject::Replica(&self.node(seat).address) }
    }

    fn promoted(&self) -> Option<usize> {
        self.replicas.iter().position(|node| node.part == Part::Promoted)
    }

    fn keep_in_touch(&mut self, world: &mut World, contacts: &mut Contacts) {
        let (owner, period) = (Owner::Group(Arc::clone(&self.name)), world.timing.hello_period);
        for seat in self.seats() {
            let info_period = self.info_period(world, seat);
            let (node, settings) = self.node_mut(seat);
            node.watch(world, settings, &owner, info_period);
            if let Some(ip) = node.commands.local_ip.filter(|_| node.commands.has_room())
                && node.greeted_at.is_none_or(|at| world.is_due(at + period))
            {
                let hello = self.hello(world, ip);
                let (node, settings) = self.node_mut(seat);
                node.greeted_at = Some(world.now);
                node.commands.send(world, Purpose::Nothing, settings.command("PUBLISH", &[HELLO_CHANNEL, &hello]));
            }
        }
        for index in 0..self.peers.len() {
            let contact = contacts.of_mut(&self.peers[index].id);
            contact.watch(world, self.settings.down_after);
            if let Some(ip) = contact.link.local_ip.filter(|_| contact.link.has_room())
                && self.peers[index].greeted_at.is_none_or(|at| at < contact.connected_at || world.is_due(at + period))
            {
                self.peers[index].greeted_at = Some(world.now);
                let words = spell("PUBLISH", &[HELLO_CHANNEL, &self.hello(world, ip)]);
                contact.link.send(world, Purpose::Nothing, words);
            }
        }
    }

    fn info_period(&self, world: &World, seat: Seat) -> Millis {
        let (node, calm) = (self.node(seat), world.timing.info_period);
        let is_amiss = match seat {
            Seat::Primary => node.role != Role::Primary,
            Seat::Replica(_) => {
                self.primary.down_since.is_some()
                    || !node.report.is_linked
                    || !node.follows(world, &self.primary.address)
            }
        };
        match &self.failover {
            Some(failover) if seat != Seat::Primary => {
                eager_period(world.now - failover.stage_since, ALERT_INFO_PERIOD)
            }
            _ if is_amiss => ALERT_INFO_PERIOD,
            // A primary that has just started, or been promoted, is about to gain replicas.
            _ if seat == Seat::Primary => (world.now - node.role_since).max(ALERT_INFO_PERIOD),
            _ => calm,
        }
        .min(calm)
    }

    fn judge_nodes(&mut self, world: &mut World) {
        for seat in self.seats() {
            let (node, settings) = self.node_mut(seat);
            let mut is_down = node.pulse.is_overdue(world, settings.down_after);
            if seat == Seat::Primary {
                // The wait lets news of a failover come first.
                let patience = settings.down_after + 2 * world.timing.info_period;
                is_down |= node.role == Role::Replica && world.is_due(node.role_since + patience);
                is_down |= node.rebooted_at.is_some_and(|at| world.is_due(at + settings.reboot_down_after));
            }
            let Some(event) = note_verdict(&mut node.down_since, is_down, world.now) else { continue };
            (node.recovered_at, node.is_script_kill_sent) = (world.now, false);
            self.announce(world, event, self.subject(seat));
        }
    }

    fn judge_peers(&mut self, world: &mut World, contacts: &Contacts) {
        for index in 0..self.peers.len() {
            let contact = contacts.of(&self.peers[index].id);
            let is_down = contact.pulse.is_overdue(world, self.settings.down_after);
            if let Some(event) = note_verdict(&mut self.peers[index].down_since, is_down, world.now) {
                self.announce(world, event, Subject::Peer(&self.peers[index].id, &contact.address));
            }
        }
    }

    fn judge_quorum(&mut self, world: &mut World) {
        let (is_down, validity) = (self.primary.down_since.is_some(), 5 * world.timing.ask_period);
        for peer in &mut self.peers {
            peer.agreed_at = peer.agreed_at.filter(|at| is_down && !world.is_due(at + validity));
        }
        let agreeing = 1 + self.peers.iter().filter(|peer| peer.agreed_at.is_some()).count();
        match (self.condemned_since, is_down && agreeing >= self.settings.quorum) {
            (None, true) => {
                self.condemned_since = Some(world.now);
                let detail = format!("#quorum {agreeing}/{}", self.settings.quorum);
                self.announce_with(world, "+odown", Subject::Primary, &detail);
            }
            (Some(_), false) => {
                (self.condemned_since, self.ties) = (None, 0);
                self.announce(world, "-odown", Subject::Primary);
            }
            _ => {}
        }
    }
}
