//! Drives sentinels from one queue of events, and watches who is elected.

use std::collections::BTreeMap;

use ochre_config::{LogLevel, SentinelLine};
use ochre_resp::Value;
use ochre_sentinel::{Action, Draft, Environment, Input, LinkId, Millis, Sentinel, State, Ticket};

use crate::network::{Connection, Host, PORT, Weather, host_at, ip_of};
use crate::node::Node;

pub(crate) struct World {
    pub(crate) now: Millis,
    pub(crate) rng: fastrand::Rng,
    pub(crate) weather: Weather,
    pub(crate) nodes: Vec<Node>,
    pub(crate) machines: BTreeMap<Host, Machine>,
    pub(crate) connections: BTreeMap<u64, Connection>,
    /// The fault that the simulation must catch.
    pub(crate) forgets_votes: bool,
    /// By epoch.
    pub(crate) leaders: BTreeMap<u64, Host>,
    pub(crate) violation: Option<String>,
    pub(crate) log: Vec<(Millis, Host, &'static str, String)>,
    queue: BTreeMap<(Millis, u64), Event>,
    serial: u64,
}

/// Where a sentinel runs. Only its file outlives a crash.
#[derive(Default)]
pub(crate) struct Machine {
    pub(crate) sentinel: Option<Sentinel>,
    pub(crate) stalled_until: Millis,
    file: Vec<Vec<Vec<u8>>>,
    starts: u32,
    links: BTreeMap<LinkId, u64>,
    /// The time for which a tick is in the queue.
    tick_at: Option<Millis>,
    /// The epoch of its last vote.
    epoch: u64,
}

pub(crate) enum Event {
    Request(u64),
    Response(u64),
    Replicate,
    Start(Host),
    /// For the process of the given start, and no later one.
    Process(Host, u32, Happening),
}

pub(crate) enum Happening {
    Tick(Millis),
    Write(Draft),
    Input(Input),
    Crash,
}

pub(crate) const DOWN_AFTER: Millis = 1000;
const REPLICATION_PERIOD: Millis = 200;

impl World {
    /// Node 0 is the primary. The sentinels know nothing else yet.
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (node_count, sentinel_count) = (rng.usize(2..=4), [3, 3, 4, 5][rng.usize(..4)]);
        let nodes = Vec::from_iter((0..node_count).map(|host| Node::new((host > 0).then_some(0), &mut rng)));
        let text = format!(
            "monitor m {} {PORT} {};down-after-milliseconds m {DOWN_AFTER};failover-timeout m {};parallel-syncs m {}",
            ip_of(0),
            rng.usize(1..sentinel_count),
            [1000, 3000][rng.usize(..2)],
            rng.usize(1..=2),
        );
        let file = Vec::from_iter(text.split(';').map(|line| line.split(' ').map(Vec::from).collect()));
        let hosts = node_count..node_count + sentinel_count;
        let machines = hosts.clone().map(|host| (host, Machine { file: file.clone(), ..Machine::default() })).collect();
        let (now, connections, forgets_votes, leaders, violation, log, queue, serial) = Default::default();
        let weather = Weather::calm();
        let mut world = Self {
            now,
            rng,
            weather,
            nodes,
            machines,
            connections,
            forgets_votes,
            leaders,
            violation,
            log,
            queue,
            serial,
        };
        world.after(0, Event::Replicate);
        for host in hosts {
            let delay = world.rng.u64(..300);
            world.after(delay, Event::Start(host));
        }
        world
    }

    pub(crate) fn hosts(&self) -> usize {
        self.nodes.len() + self.machines.len()
    }

    pub(crate) fn after(&mut self, delay: Millis, event: Event) {
        self.serial += 1;
        self.queue.insert((self.now + delay, self.serial), event);
    }

    pub(crate) fn run_for(&mut self, span: Millis) {
        let end = self.now + span;
        while let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= end) {
            let event;
            ((self.now, _), event) = next.remove_entry();
            self.handle(event);
        }
        self.now = end;
    }

    pub(crate) fn is_up(&self, host: Host) -> bool {
        self.nodes.get(host).map_or_else(|| self.machines[&host].sentinel.is_some(), |node| node.is_up)
    }

    pub(crate) fn crash(&mut self, host: Host) {
        self.log.push((self.now, host, "crash", String::new()));
        match self.machines.get_mut(&host) {
            Some(machine) => {
                *machine = Machine { file: machine.file.clone(), starts: machine.starts, ..Machine::default() }
            }
            None => self.nodes[host].is_up = false,
        }
        self.connections.retain(|_, connection| connection.from != host);
        self.close_where(|connection| connection.to == host);
    }

    pub(crate) fn start(&mut self, host: Host) {
        if self.is_up(host) {
            return;
        }
        self.log.push((self.now, host, "start", String::new()));
        let Some(machine) = self.machines.get_mut(&host) else { return self.nodes[host].restart(&mut self.rng) };
        let kept = machine.file.iter().filter(|words| !(self.forgets_votes && words[0] == b"leader-epoch"));
        let lines = Vec::from_iter(kept.map(|words| SentinelLine {
            words: words.clone(),
            place: String::new(),
            is_rewritten: true,
        }));
        let environment =
            Environment { port: PORT, password: Vec::new(), log_level: LogLevel::Notice, is_executable: |_| false };
        let sentinel =
            Sentinel::new(State::read(&lines, &environment).unwrap(), environment, self.rng.fork(), self.now);
        (machine.file, machine.starts) = (sentinel.state().lines(), machine.starts + 1);
        machine.sentinel = Some(sentinel);
        self.step(host, Input::Tick);
    }

    /// The primary that a sentinel's file names.
    pub(crate) fn stored_primary(&self, host: Host) -> Host {
        let line = self.machines[&host].file.iter().find(|words| words[0] == b"monitor").unwrap();
        host_at(str::from_utf8(&line[2]).unwrap().parse().unwrap())
    }

    /// Whether every sentinel's file lists all the other hosts.
    pub(crate) fn is_acquainted(&self) -> bool {
        let known = |machine: &Machine| machine.file.iter().filter(|words| words[0].starts_with(b"known-")).count();
        self.machines.values().all(|machine| known(machine) == self.hosts() - 2)
    }

    /// Gives every sentinel a command.
    pub(crate) fn order(&mut self, line: &str) {
        for host in self.nodes.len()..self.hosts() {
            self.step(host, Input::Request { ticket: Ticket(0), words: line.split(' ').map(Vec::from).collect() });
        }
    }

    pub(crate) fn happens(&mut self, per_ten_thousand: u32) -> bool {
        self.rng.u32(..10_000) < per_ten_thousand
    }

    pub(crate) fn step(&mut self, host: Host, input: Input) {
        let (machine, mut actions) = (self.machines.get_mut(&host).unwrap(), Vec::new());
        let sentinel = machine.sentinel.as_mut().unwrap();
        sentinel.step(self.now, input, &mut actions);
        let tick_at = sentinel.next_tick().max(self.now);
        if machine.tick_at.replace(tick_at) != Some(tick_at) {
            self.tell(host, tick_at - self.now, Happening::Tick(tick_at));
        }
        actions.into_iter().for_each(|action| self.perform(host, action));
    }

    pub(crate) fn tell(&mut self, host: Host, delay: Millis, happening: Happening) {
        self.after(delay, Event::Process(host, self.machines[&host].starts, happening));
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Request(id) => self.deliver_request(id),
            Event::Response(id) => self.deliver_response(id),
            Event::Replicate => self.replicate(),
            Event::Start(host) => self.start(host),
            Event::Process(host, start, happening) => {
                let machine = &self.machines[&host];
                if machine.stalled_until > self.now {
                    self.after(machine.stalled_until - self.now, Event::Process(host, start, happening));
                } else if machine.starts == start && machine.sentinel.is_some() {
                    self.befall(host, happening);
                }
            }
        }
    }

    fn befall(&mut self, host: Host, happening: Happening) {
        match happening {
            Happening::Tick(at) if self.machines[&host].tick_at == Some(at) => self.step(host, Input::Tick),
            Happening::Tick(_) => {}
            Happening::Write(_) if self.happens(self.weather.failed_stores) => self.step(host, Input::StoreFailed),
            Happening::Write(draft) => {
                self.machines.get_mut(&host).unwrap().file = draft.state().lines();
                self.tell(host, 1, Happening::Input(Input::Stored(draft.stored())));
            }
            Happening::Input(input) => self.step(host, input),
            Happening::Crash => {
                self.crash(host);
                let delay = self.rng.u64(..100);
                self.after(delay, Event::Start(host));
            }
        }
    }

    fn perform(&mut self, host: Host, action: Action) {
        let machine = self.machines.get_mut(&host).unwrap();
        match action {
            Action::Connect { link, address } => {
                self.serial += 1;
                machine.links.insert(link, self.serial);
                self.connections.insert(self.serial, Connection::new(host, host_at(address.ip()), link));
                self.transmit(Event::Request(self.serial));
            }
            Action::Send { link, words } => {
                let id = machine.links[&link];
                if let [_, _, _, _, epoch, candidate] = &words[..] {
                    self.check_stored(host, candidate, number(epoch));
                }
                self.request(id, words.into_iter().map(|word| String::from_utf8(word).unwrap()).collect());
            }
            Action::Close { link } => _ = self.connections.remove(&machine.links.remove(&link).unwrap()),
            Action::Answer { ticket: Ticket(id), value } => {
                assert!(!matches!(value, Value::Error(_)), "a sentinel answers {value:?}");
                if let Value::Array(items) = &value
                    && let [_, Value::Bulk(leader), Value::Integer(epoch)] = &items[..]
                {
                    self.check_stored(host, leader, *epoch);
                }
                self.answer(id, value);
            }
            Action::Store(draft) => {
                let delay = self.rng.u64(..=5 + self.weather.max_delay);
                self.tell(host, delay, Happening::Write(draft));
            }
            Action::Event { name, text, .. } => self.note_event(host, name, text),
            Action::Warn(_) => {}
            _ => panic!("there are no host names or scripts here"),
        }
    }

    /// A vote that leaves a sentinel must be in its file.
    fn check_stored(&mut self, host: Host, leader: &[u8], epoch: i64) {
        let line = self.machines[&host].file.iter().find(|words| words[0] == b"leader-epoch").unwrap();
        if leader != b"*" && number(&line[2]) < epoch {
            self.violation.get_or_insert(format!("{host} shows its vote in epoch {epoch} before it is stored"));
        }
    }

    fn note_event(&mut self, host: Host, name: &'static str, text: String) {
        if name == "+vote-for-leader" {
            self.machines.get_mut(&host).unwrap().epoch = text.rsplit(' ').next().unwrap().parse().unwrap();
            if self.happens(self.weather.crashes_after_votes) {
                let delay = self.rng.u64(..=2 * self.weather.max_delay);
                self.tell(host, delay, Happening::Crash);
            }
        } else if name == "+elected-leader" {
            let epoch = self.machines[&host].epoch;
            if let Some(other) = self.leaders.insert(epoch, host) {
                self.violation.get_or_insert(format!("epoch {epoch} has two leaders, {other} and {host}"));
            }
        }
        self.log.push((self.now, host, name, text));
    }

    fn replicate(&mut self) {
        for host in 0..self.nodes.len() {
            let upstream = self.nodes[host].upstream.filter(|&it| it != host && self.weather.joins(host, it));
            let source =
                upstream.map(|it| &self.nodes[it]).filter(|it| it.is_up && (it.upstream.is_none() || it.is_linked));
            let offset = source.map(|source| source.offset);
            self.nodes[host].replicate(self.now, offset);
        }
        self.after(REPLICATION_PERIOD, Event::Replicate);
    }
}

fn number(word: &[u8]) -> i64 {
    str::from_utf8(word).unwrap().parse().unwrap()
}
