//! A connection that is kept open, and the pings that show whether its other end lives.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use ochre_resp::Value;

use crate::address::Address;
use crate::settings::Login;
use crate::step::{Action, LinkId};
use crate::store::Epoch;
use crate::timing::Millis;
use crate::world::{Owner, World};

#[derive(Default)]
pub(crate) struct Link {
    id: Option<LinkId>,
    /// Known once it is connected.
    pub(crate) local_ip: Option<IpAddr>,
    /// When the last attempt to connect began.
    pub(crate) opened_at: Option<Millis>,
    /// When it was connected, or last received anything.
    pub(crate) heard_at: Millis,
    pending: VecDeque<Purpose>,
    /// The commands whose last reply was an error. Only the first of a run is logged.
    refused: BTreeSet<&'static str>,
}

/// What a reply will answer.
#[derive(Clone, PartialEq)]
pub(crate) enum Purpose {
    Ping,
    Info,
    /// IS-MASTER-DOWN-BY-ADDR, perhaps with a request for a vote.
    Opinion {
        group: Arc<str>,
        about: Address,
        election: Option<Epoch>,
    },
    /// A command whose failure belongs in the log.
    Order(&'static str),
    Nothing,
}

pub(crate) struct Pulse {
    /// Since when a good reply to PING has been owed.
    pub(crate) silent_since: Option<Millis>,
    pub(crate) good_reply_at: Millis,
    pub(crate) reply_at: Millis,
    /// `None` if one is due at once.
    pub(crate) pinged_at: Option<Millis>,
    is_waiting: bool,
}

/// With this many commands unanswered, a link gets no more hello messages.
const MAX_PENDING: usize = 1024;
/// The least time that an attempt to connect is given.
const MIN_CONNECT_TIME: Millis = 2000;

impl Link {
    pub(crate) fn is(&self, id: LinkId) -> bool {
        self.id == Some(id)
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.local_ip.is_some()
    }

    pub(crate) fn pending(&self) -> usize {
        self.pending.len()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.is_connected() && self.pending.len() < MAX_PENDING
    }

    /// Connects if it is closed. One that has served for a while is replaced at once, since a failover closes the
    /// links of every sentinel.
    pub(crate) fn keep_open(&mut self, world: &mut World, address: &Address, down_after: Millis, owner: &Owner) {
        if self.is_connected() {
            return;
        }
        let timing = world.timing;
        let (pause, patience) =
            (timing.ping_period.min(down_after) / 4 + 1, down_after.min(timing.min_link_age).max(MIN_CONNECT_TIME));
        if self.opened_at.is_some_and(|at| !world.is_due(at + if self.id.is_some() { patience } else { pause })) {
            return;
        }
        self.close(world);
        self.opened_at = Some(world.now);
        // A host that cannot be reached may have moved.
        world.look_up(&address.host);
        let Some(ip) = world.directory.ip_of(&address.host) else { return world.tick_by(world.now + pause) };
        world.last_link.0 += 1;
        self.id = Some(world.last_link);
        world.owners.insert(world.last_link, owner.clone());
        world.actions.push(Action::Connect { link: world.last_link, address: (ip, address.port).into() });
    }

    /// Logs in and names the connection. `command` spells a command for the other end.
    pub(crate) fn introduce(
        &mut self,
        world: &mut World,
        local_ip: IpAddr,
        login: &Login,
        kind: &str,
        command: impl Fn(&str, &[&str]) -> Vec<Vec<u8>>,
    ) {
        (self.local_ip, self.heard_at) = (Some(local_ip.to_canonical()), world.now);
        if !login.password.is_empty() {
            let mut words = command("AUTH", &[]);
            words.extend([&login.user, &login.password].into_iter().filter(|word| !word.is_empty()).cloned());
            self.send(world, Purpose::Order("AUTH"), words);
        }
        let name = format!("sentinel-{:.8}-{kind}", world.id);
        self.send(world, Purpose::Nothing, command("CLIENT", &["SETNAME", &name]));
    }

    /// Does nothing unless it is connected.
    pub(crate) fn send(&mut self, world: &mut World, purpose: Purpose, words: Vec<Vec<u8>>) {
        if let Some(link) = self.id.filter(|_| self.is_connected()) {
            self.pending.push_back(purpose);
            world.actions.push(Action::Send { link, words });
        }
    }

    /// What a reply answers. A refusal is logged, since a wrong password would otherwise look like a dead node.
    pub(crate) fn receive(&mut self, world: &mut World, from: &Address, value: &Value) -> Option<Purpose> {
        self.heard_at = world.now;
        let purpose = self.pending.pop_front()?;
        let nested = if let Value::Array(items) = value { &items[..] } else { &[] };
        let error =
            [value].into_iter().chain(nested).find_map(|it| if let Value::Error(it) = it { Some(it) } else { None });
        let command = match purpose {
            Purpose::Order(command) => command,
            Purpose::Ping if error.is_none_or(|error| error.starts_with(b"NO")) => "PING",
            Purpose::Info => "INFO",
            Purpose::Opinion { .. } => "SENTINEL IS-MASTER-DOWN-BY-ADDR",
            Purpose::Ping | Purpose::Nothing => return Some(purpose),
        };
        match error {
            None => _ = self.refused.remove(command),
            Some(error) if self.refused.insert(command) => {
                // The refusal of a renamed command quotes its name and arguments, which may be secret.
                let error = String::from_utf8_lossy(error.split(|&byte| byte == b'\'').next().unwrap_or_default());
                world.actions.push(Action::Warn(format!("{} refuses {command}: {error:.200}", world.spaced(from))));
            }
            Some(_) => {}
        }
        Some(purpose)
    }

    pub(crate) fn close(&mut self, world: &mut World) {
        if let Some(link) = self.id.take() {
            world.owners.remove(&link);
            world.actions.push(Action::Close { link });
        }
        self.local_ip = None;
        self.pending.clear();
    }
}

impl Pulse {
    pub(crate) fn new(now: Millis) -> Self {
        Self { silent_since: Some(now), good_reply_at: now, reply_at: now, pinged_at: None, is_waiting: false }
    }

    /// Pings if that is due, and closes a link that has stopped answering: it may have died without a word.
    pub(crate) fn keep(
        &mut self,
        world: &mut World,
        link: &mut Link,
        down_after: Millis,
        ping: impl FnOnce() -> Vec<Vec<u8>>,
    ) {
        if let (true, Some(pinged_at), Some(opened_at)) = (self.is_waiting, self.pinged_at, link.opened_at)
            && world.is_due((pinged_at + down_after / 2).max(opened_at + world.timing.min_link_age))
        {
            link.close(world);
        }
        let period = world.timing.ping_period.min(down_after);
        if !link.is_connected() {
            (self.pinged_at, self.is_waiting) = (None, false);
            self.silent_since.get_or_insert(world.now);
        } else if !self.is_waiting && self.pinged_at.is_none_or(|at| world.is_due(at + period)) {
            (self.pinged_at, self.is_waiting) = (Some(world.now), true);
            self.silent_since.get_or_insert(world.now);
            link.send(world, Purpose::Ping, ping());
        }
    }

    /// Has the next ping sent at once, unless one is under way.
    pub(crate) fn hurry(&mut self) {
        self.pinged_at = self.pinged_at.filter(|_| self.is_waiting);
    }

    pub(crate) fn note_reply(&mut self, now: Millis, value: &Value) {
        (self.reply_at, self.is_waiting) = (now, false);
        let is_good = match value {
            Value::Simple(text) => text == b"PONG",
            Value::Error(text) => text.starts_with(b"LOADING") || text.starts_with(b"MASTERDOWN"),
            _ => false,
        };
        if is_good {
            (self.good_reply_at, self.silent_since) = (now, None);
        }
    }

    pub(crate) fn is_overdue(&self, world: &mut World, down_after: Millis) -> bool {
        self.silent_since.is_some_and(|since| world.is_due(since + down_after))
    }
}

/// Follows a verdict, and gives the event if it is news.
pub(crate) fn note_verdict(down_since: &mut Option<Millis>, is_down: bool, now: Millis) -> Option<&'static str> {
    (down_since.is_some() != is_down).then(|| {
        *down_since = is_down.then_some(now);
        if is_down { "+sdown" } else { "-sdown" }
    })
}
