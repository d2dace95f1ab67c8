//! Drives nodes from one queue of events, with the disk, the engine and replication that a server would give them.

use std::collections::{BTreeMap, VecDeque};

use ochre_cluster::{
    Action, Cluster, Draft, Duties, Input, Keys, LinkId, Message, Millis, Progress, Receipt, Record, Settings, TICK,
};
use ochre_config::Config;

use crate::network::{Host, Network, Socket, Weather, host_at};
use crate::safety::Ledger;

pub(crate) struct World {
    pub(crate) now: Millis,
    pub(crate) rng: fastrand::Rng,
    pub(crate) config: Config,
    pub(crate) weather: Weather,
    pub(crate) network: Network,
    pub(crate) machines: Vec<Machine>,
    pub(crate) ledger: Ledger,
    /// The fault that the simulation must catch.
    pub(crate) forgets_votes: bool,
    pub(crate) is_verbose: bool,
    queue: BTreeMap<Millis, VecDeque<Event>>,
}

/// Where a node runs. Its file and its offset outlive a crash.
#[derive(Default)]
pub(crate) struct Machine {
    pub(crate) cluster: Option<Cluster>,
    pub(crate) file: String,
    /// A primary takes one write a tick.
    pub(crate) offset: u64,
    pub(crate) applied: Applied,
    pub(crate) sockets: BTreeMap<LinkId, Socket>,
    pub(crate) stalled_until: Millis,
    /// It has lost its power, and so does not even refuse connections.
    pub(crate) is_dark: bool,
    starts: u32,
}

/// What the engine has been told.
#[derive(Default)]
pub(crate) struct Applied {
    pub(crate) is_up: bool,
    pub(crate) is_paused: bool,
    pub(crate) primary: Option<ochre_config::Primary>,
    /// All slots, as runs: how many, and where their clients are sent.
    pub(crate) routes: Vec<(usize, Option<Host>)>,
}

pub(crate) enum Event {
    Arrive(Socket),
    Start(Host),
    /// For the process of the given start, and no later one.
    Process(Host, u32, Happening),
}

pub(crate) enum Happening {
    Tick,
    Apply,
    Write(Box<Draft>),
    Written(Box<Receipt>),
    Crash,
}

struct NoKeys;

/// Gossip counts in seconds since 1970.
const START: Millis = 1_000_000_000_000;

impl World {
    pub(crate) fn empty(seed: u64, node_timeout: Millis) -> Self {
        let (network, machines, ledger, forgets_votes, is_verbose, queue) = Default::default();
        let config = Config { cluster_node_timeout: node_timeout, ..Config::default() };
        let (rng, weather) = (fastrand::Rng::with_seed(seed), Weather::calm());
        Self { now: START, rng, config, weather, network, machines, ledger, forgets_votes, is_verbose, queue }
    }

    pub(crate) fn add(&mut self, file: String) -> Host {
        self.machines.push(Machine { file, ..Machine::default() });
        self.start(self.machines.len() - 1);
        self.machines.len() - 1
    }

    pub(crate) fn start(&mut self, host: Host) {
        let machine = &mut self.machines[host];
        if machine.cluster.is_some() {
            return;
        }
        if self.forgets_votes {
            machine.file = format!("{}lastVoteEpoch 0", machine.file.split("lastVoteEpoch").next().unwrap());
        }
        let record = Record::parse(machine.file.as_bytes(), false).unwrap().expect("the file is not blank");
        machine.cluster = Some(Cluster::new(record, Settings::of(&self.config), self.rng.fork(), self.now));
        (machine.is_dark, machine.starts) = (false, machine.starts + 1);
        self.say(host, "starts");
        let phase = self.rng.u64(..TICK);
        self.soon(host, phase, Happening::Tick);
    }

    pub(crate) fn crash(&mut self, host: Host, is_power_cut: bool) {
        let machine = &mut self.machines[host];
        (machine.cluster, machine.applied, machine.stalled_until) = Default::default();
        (machine.is_dark, machine.starts) = (is_power_cut, machine.starts + 1);
        std::mem::take(&mut machine.sockets).into_values().for_each(|socket| self.close(socket, !is_power_cut));
        self.say(host, if is_power_cut { "loses its power" } else { "crashes" });
    }

    /// Gives a subcommand of CLUSTER to a node, and says whether it was accepted.
    pub(crate) fn order(&mut self, host: Host, line: &str) -> bool {
        if self.machines[host].stalled_until > self.now {
            return false;
        }
        self.say(host, line);
        let words = Vec::from_iter(line.split(' ').map(str::as_bytes));
        self.drive(host, |it, now, actions| it.change(now, &words, &mut NoKeys, actions).is_ok()) == Some(true)
    }

    pub(crate) fn run_for(&mut self, span: Millis) {
        let end = self.now + span;
        while let Some(entry) = self.queue.first_entry().filter(|entry| *entry.key() <= end) {
            let (time, events) = entry.remove_entry();
            self.now = time;
            events.into_iter().for_each(|event| self.handle(event));
        }
        self.now = end;
    }

    pub(crate) fn after(&mut self, delay: Millis, event: Event) {
        self.queue.entry(self.now + delay).or_default().push_back(event);
    }

    pub(crate) fn happens(&mut self, in_ten_thousand: u32) -> bool {
        self.rng.u32(..10_000) < in_ten_thousand
    }

    pub(crate) fn say(&self, host: Host, text: &str) {
        if self.is_verbose {
            println!("{:7} {host:3} {text}", self.now - START);
        }
    }

    pub(crate) fn step(&mut self, host: Host, input: Input) {
        self.drive(host, |cluster, now, actions| cluster.step(now, input, actions));
    }

    pub(crate) fn receive(&mut self, host: Host, link: LinkId, message: Message) {
        let election = message.vote().map(|epoch| (epoch, self.voters_known_to(host)));
        let is_replica = |world: &Self| world.machines[host].cluster.as_ref().unwrap().primary().is_some();
        let was_replica = is_replica(self);
        self.step(host, Input::Received(link, message));
        if let Some((epoch, voters)) = election.filter(|_| was_replica && !is_replica(self)) {
            self.ledger.note_victory(host, epoch, &voters);
        }
    }

    /// Gives `None` if the node is not running.
    pub(crate) fn drive<R>(
        &mut self,
        host: Host,
        work: impl FnOnce(&mut Cluster, Millis, &mut Vec<Action>) -> R,
    ) -> Option<R> {
        let mut actions = Vec::new();
        let result = work(self.machines[host].cluster.as_mut()?, self.now, &mut actions);
        actions.into_iter().for_each(|action| self.perform(host, action));
        Some(result)
    }

    fn perform(&mut self, host: Host, action: Action) {
        match action {
            Action::Connect { link, host: ip, .. } => self.connect(host, link, host_at(&ip).unwrap()),
            Action::Send { links, message } => {
                let frame = message.encode();
                self.ledger.note_message(host, &frame);
                for link in links {
                    let socket = self.machines[host].sockets[&link];
                    if let Some(epoch) = message.vote() {
                        self.ledger.note_vote(host, epoch, self.peer_of(socket));
                    }
                    self.send(socket, &frame);
                }
                if message.vote().is_some() && self.happens(self.weather.crashes_after_votes) {
                    self.soon(host, 0, Happening::Crash);
                }
            }
            Action::Close(link) => {
                let socket = self.machines[host].sockets.remove(&link).expect("a link is closed once");
                self.close(socket, true);
            }
            Action::Store(draft) => {
                let delay = self.rng.u64(1..10 + self.weather.max_delay);
                self.soon(host, delay, Happening::Write(Box::new(draft)));
            }
            Action::Apply => self.soon(host, 5, Happening::Apply),
            Action::Deliver(_) => unreachable!("nothing is published"),
            Action::Note(line) | Action::Warn(line) => self.say(host, &line),
        }
    }

    fn soon(&mut self, host: Host, delay: Millis, happening: Happening) {
        self.after(delay, Event::Process(host, self.machines[host].starts, happening));
    }

    fn handle(&mut self, event: Event) {
        let (host, happening) = match event {
            Event::Arrive(socket) => return self.arrive(socket),
            Event::Start(host) => return self.start(host),
            Event::Process(host, start, _) if start != self.machines[host].starts => return,
            Event::Process(host, _, happening) => (host, happening),
        };
        let stall = self.machines[host].stalled_until.saturating_sub(self.now);
        match happening {
            _ if stall > 0 => {
                // Either the timer or the sockets may be served first.
                let delay = stall + self.rng.u64(..2);
                self.soon(host, delay, happening);
            }
            Happening::Tick => {
                self.soon(host, TICK, Happening::Tick);
                self.replicate(host);
                self.step(host, Input::Tick);
            }
            Happening::Apply => self.apply(host),
            Happening::Write(_) if self.happens(self.weather.failed_stores) => self.step(host, Input::StoreFailed),
            Happening::Write(draft) => {
                draft.text().clone_into(&mut self.machines[host].file);
                self.soon(host, 1, Happening::Written(Box::new(draft.stored())));
            }
            Happening::Written(receipt) => self.step(host, Input::Stored(*receipt)),
            Happening::Crash => {
                self.crash(host, false);
                self.start(host);
            }
        }
    }

    fn apply(&mut self, host: Host) {
        let machine = &mut self.machines[host];
        let Duties { primary, pause, is_down, endpoints, owners, .. } = machine.cluster.as_mut().unwrap().take_duties();
        let place =
            |node: u16| if node == Duties::MYSELF { Some(host) } else { host_at(&endpoints[node as usize].host) };
        let routes = owners.chunk_by(|one, next| one == next).map(|run| (run.len(), run[0].and_then(place))).collect();
        machine.applied = Applied { is_up: !is_down, is_paused: pause.is_some(), primary, routes };
        if let Some(failover) = pause {
            let offset = machine.offset;
            self.step(host, Input::Paused { failover, offset });
        }
    }

    fn replicate(&mut self, host: Host) {
        let is_serving = |it: &Machine| it.cluster.is_some() && it.applied.primary.is_none();
        let source = self.primary_of(host).filter(|&it| is_serving(&self.machines[it]) && self.has_path(host, it));
        let (copied, machine) = (source.map(|it| self.machines[it].offset), &mut self.machines[host]);
        let is_written = is_serving(machine) && machine.applied.is_up && !machine.applied.is_paused;
        machine.offset = copied.unwrap_or(machine.offset + u64::from(is_written));
        let link = machine.applied.primary.clone().filter(|_| source.is_some()).map(|primary| (primary, 0));
        let progress = Progress { offset: machine.offset, link };
        self.step(host, Input::Progress(progress));
    }
}

impl Keys for NoKeys {
    fn is_empty(&mut self) -> bool {
        true
    }

    fn has_any_in(&mut self, _: u16) -> bool {
        false
    }
}
