//! The step function: it takes each input to the group that it concerns.

use std::collections::BTreeMap;
use std::iter;
use std::net::IpAddr;
use std::sync::Arc;

use crate::address::{Address, Directory, Host};
use crate::commands::Waiting;
use crate::events::Subject;
use crate::group::Group;
use crate::hello::Hello;
use crate::link::Purpose;
use crate::peer::Contacts;
use crate::settings::Environment;
use crate::state::{GroupState, ID_LEN, State};
use crate::step::{Action, Input, LinkId, Ticket};
use crate::timing::{Millis, Timing};
use crate::world::{Owner, World};

pub struct Sentinel {
    pub(crate) world: World,
    pub(crate) groups: BTreeMap<Arc<str>, Group>,
    pub(crate) contacts: Contacts,
    /// Requests whose replies wait for a store.
    pub(crate) waiting: Vec<Waiting>,
    /// What waits for the lookup of a name.
    parked: Vec<(Host, Parked)>,
}

pub(crate) enum Parked {
    Hello(Hello),
    Request(Ticket, Vec<Vec<u8>>),
}

/// Past this, a hello with a new name is dropped and a request with one fails.
const MAX_PARKED: usize = 256;
/// Past this, the names that are no longer in use are forgotten.
const MAX_NAMES: usize = 4096;

impl Sentinel {
    /// `now` may be on any monotonic clock. The first actions come with the first step.
    pub fn new(state: State, environment: Environment, mut rng: fastrand::Rng, now: Millis) -> Self {
        let id = state.id.unwrap_or_else(|| iter::repeat_with(|| rng.digit(16)).take(ID_LEN).collect());
        let world = World {
            now,
            next_tick: now,
            actions: Vec::new(),
            rng,
            id,
            epoch: state.epoch,
            voted_at: 0,
            environment,
            settings: state.settings,
            timing: Timing::DEFAULT,
            directory: Directory::default(),
            revisions: Default::default(),
            scripts: Default::default(),
            tilt: Default::default(),
            crashes: Default::default(),
            owners: BTreeMap::new(),
            last_link: LinkId(0),
        };
        let (groups, contacts) = Default::default();
        let mut sentinel = Self { world, groups, contacts, waiting: Vec::new(), parked: Vec::new() };
        state.groups.into_iter().for_each(|(name, group)| sentinel.monitor(&name, group));
        sentinel
    }

    pub fn id(&self) -> &str {
        &self.world.id
    }

    /// A driver stores this before the first step, since the id may be new.
    pub fn state(&self) -> State {
        let Self { world, groups, contacts, .. } = self;
        let groups = groups.iter().map(|(name, group)| (name.to_string(), group.state(world, contacts))).collect();
        State { id: Some(world.id.clone()), epoch: world.epoch, settings: world.settings.clone(), groups }
    }

    /// When [`Input::Tick`] is due. Any step may bring it forward.
    pub fn next_tick(&self) -> Millis {
        self.world.next_tick
    }

    pub fn step(&mut self, now: Millis, input: Input, actions: &mut Vec<Action>) {
        self.world.advance(now);
        match input {
            Input::Tick => {
                self.world.begin_tick();
                self.review_all();
            }
            Input::Connected { link, .. } | Input::Reply { link, .. } | Input::Closed { link } => {
                match self.world.owners.get(&link).cloned() {
                    Some(Owner::Group(name)) => self.hear_node(&name, link, input),
                    Some(Owner::Peer(id)) => self.hear_peer(&id, input),
                    None => {}
                }
            }
            Input::Request { ticket, words } => self.serve(ticket, words, true),
            Input::Stored(receipt) => {
                let revision = self.world.revisions.succeed(self.world.now, &receipt);
                for (name, vote) in receipt.votes() {
                    self.groups
                        .get_mut(&*name)
                        .into_iter()
                        .for_each(|it| it.note_stored(&mut self.world, vote.clone()));
                }
                self.answer_waiting(Some(revision));
                self.review_all();
            }
            Input::StoreFailed => {
                self.world.revisions.fail(self.world.now);
                self.answer_waiting(None);
            }
            Input::Resolved { host, ip } => self.note_resolved(host, ip),
            Input::ScriptStarted { script, pid } => self.world.scripts.note_started(script, pid),
            Input::ScriptEnded { script, end } => self.world.end_script(script, end),
        }
        self.world.review_scripts();
        if self.world.revisions.due_at().is_some_and(|time| self.world.is_due(time)) {
            let votes = self.groups.iter().map(|(name, group)| (name.to_string(), group.vote.clone())).collect();
            let state = self.state();
            self.world.actions.push(Action::Store(self.world.revisions.begin(self.world.now, state, votes)));
        }
        actions.append(&mut self.world.actions);
    }

    pub(crate) fn monitor(&mut self, name: &str, state: GroupState) {
        let group = Group::new(&self.world, &mut self.contacts, name, state);
        let detail = format!("quorum {}", group.settings.quorum);
        group.announce_with(&mut self.world, "+monitor", Subject::Primary, &detail);
        self.groups.insert(Arc::clone(&group.name), group);
    }

    pub(crate) fn review(&mut self, name: &str) {
        self.groups.get_mut(name).into_iter().for_each(|group| group.review(&mut self.world, &mut self.contacts));
    }

    pub(crate) fn review_all(&mut self) {
        self.groups.values_mut().for_each(|group| group.review(&mut self.world, &mut self.contacts));
    }

    /// Says whether `host` is being looked up, with room for one more to wait for it.
    pub(crate) fn can_await(&mut self, host: &Host) -> bool {
        self.parked.len() < MAX_PARKED && self.world.look_up(host)
    }

    pub(crate) fn park(&mut self, host: Host, parked: Parked) {
        self.parked.push((host, parked));
    }

    pub(crate) fn hear_hello(&mut self, hello: Hello) {
        let Some(group) = self.groups.get(&*hello.group).filter(|_| hello.id != self.world.id) else { return };
        let news = (hello.config_epoch > group.config_epoch).then_some(&hello.primary);
        let stranger = news.into_iter().chain([&hello.sender]).find(|it| !self.world.knows(&it.host)).cloned();
        if let Some(Address { host, .. }) = stranger {
            if self.can_await(&host) {
                self.park(host, Parked::Hello(hello));
            }
            return;
        }
        self.settle_address(&hello);
        let group = self.groups.get_mut(&*hello.group).expect("it was there just now");
        group.note_hello(&mut self.world, &mut self.contacts, &hello);
        self.review(&hello.group);
    }

    /// Follows a sentinel that has moved, and forgets one whose address another has taken.
    fn settle_address(&mut self, hello: &Hello) {
        let Self { world, groups, contacts, .. } = self;
        let is_sender = |id: &str| *id == hello.id;
        let misplaced =
            contacts.all().filter(|(id, it)| is_sender(id) != world.directory.are_same(&it.address, &hello.sender));
        for (id, old) in Vec::from_iter(misplaced.map(|(id, contact)| (Arc::clone(id), contact.address.clone()))) {
            if is_sender(&id) {
                let contact = contacts.of_mut(&id);
                contact.link.close(world);
                contact.address = hello.sender.clone();
                world.revisions.note_change();
                let (group, others) = (&groups[&*hello.group], contact.users - 1);
                let detail = format!("ip {} port {} for {id}", hello.sender.host, hello.sender.port);
                group.announce_with(world, "+sentinel-address-switch", Subject::Primary, &detail);
                if others > 0 {
                    let (subject, detail) =
                        (Subject::Peer(&id, &hello.sender), format!("{others} additional matching instances"));
                    group.announce_with(world, "+sentinel-address-update", subject, &detail);
                }
                continue;
            }
            for group in groups.values_mut().filter(|group| group.peer(&id).is_some()) {
                group.announce(world, "+sentinel-invalid-addr", Subject::Peer(&id, &old));
                // The newcomer takes its place at once, so that the majority never shrinks.
                group.remove_peer(world, contacts, &id);
                if group.peer(&hello.id).is_none() && *group.name != hello.group {
                    group.peers.push(contacts.join(&hello.id, hello.sender.clone(), world.now));
                    group.announce(world, "+sentinel", Subject::Peer(&hello.id, &hello.sender));
                }
            }
        }
    }

    fn hear_node(&mut self, name: &str, link: LinkId, input: Input) {
        let (world, group) = (&mut self.world, self.groups.get_mut(name).expect("a group closes its links"));
        let seat = group.seat_of(|node| node.has(link)).expect("a node closes its links");
        let ((node, settings), mut hello) = (group.node_mut(seat), None);
        match input {
            Input::Connected { local_ip, .. } => node.note_connected(world, settings, link, local_ip),
            Input::Reply { value, .. } => hello = group.note_reply(world, seat, link, value),
            _ => node.note_closed(world, link),
        }
        // Groups that share a node hear each other's messages.
        match hello.filter(|hello| hello.group == name) {
            Some(hello) => self.hear_hello(hello),
            None => self.review(name),
        }
    }

    fn hear_peer(&mut self, id: &str, input: Input) {
        let (world, contact) = (&mut self.world, self.contacts.of_mut(id));
        match input {
            Input::Connected { local_ip, .. } => contact.note_connected(world, local_ip),
            Input::Reply { value, .. } => match contact.link.receive(world, &contact.address, &value) {
                Some(Purpose::Ping) => contact.pulse.note_reply(world.now, &value),
                Some(Purpose::Opinion { group: name, about, election }) => {
                    let group = self.groups.get_mut(&name).into_iter();
                    group.for_each(|group| group.note_opinion(world.now, id, &about, election, &value));
                    return self.review(&name);
                }
                Some(_) => return,
                None => contact.link.close(world),
            },
            _ => contact.link.close(world),
        }
        self.review_all();
    }

    fn note_resolved(&mut self, name: String, ip: Option<IpAddr>) {
        if self.world.directory.len() >= MAX_NAMES {
            let in_use = self.state().host_names();
            self.world.directory.keep_only(&in_use);
        }
        let host = Host::Name(name.clone());
        let is_news = ip.is_some() && ip != self.world.directory.ip_of(&host);
        self.world.directory.learn(&name, ip);
        let ready = Vec::from_iter(self.parked.extract_if(.., |(awaited, _)| *awaited == host));
        for (_, parked) in ready {
            match parked {
                Parked::Hello(hello) if ip.is_some() => self.hear_hello(hello),
                Parked::Hello(_) => {}
                Parked::Request(ticket, words) => self.serve(ticket, words, false),
            }
        }
        if is_news {
            self.groups.values_mut().for_each(|group| group.discover_replicas(&mut self.world, false));
            self.world.tick_by(self.world.now);
        }
    }
}
