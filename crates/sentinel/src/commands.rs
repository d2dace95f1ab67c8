//! SENTINEL, and the ROLE and PUBLISH of a sentinel. A reply that reports a change waits until that is stored.

mod describe;
mod options;

use std::sync::Arc;

use ochre_resp::Value;
use ochre_values::glob;

use crate::address::{Address, Host, number};
use crate::events::Subject;
use crate::group::Group;
use crate::hello::{HELLO_CHANNEL, Hello};
use crate::sentinel::{Parked, Sentinel};
use crate::settings::GroupSettings;
use crate::state::{GroupState, id_of};
use crate::step::{Action, Ticket};
use crate::store::Revision;
use crate::world::Crashes;

pub(crate) struct Waiting {
    ticket: Ticket,
    revision: Revision,
    reply: Deferred,
}

enum Deferred {
    /// It becomes an error if the store fails.
    Value(Value),
    /// Of the group with this name, with whichever vote is stored by then.
    Opinion(Arc<str>),
}

enum Reply {
    Now(Value),
    OnceStored(Deferred),
    /// The request is served again when this has been looked up.
    OnceResolved(Host),
}

/// The error is a whole text for the wire.
type Outcome = Result<Reply, Vec<u8>>;

const NO_SUCH_GROUP: &str = "ERR No such master with that name";
const NOT_INTEGER: &str = "ERR value is not an integer or out of range";
const CRASHES: [&str; 2] = ["crash-after-election", "crash-after-promotion"];

impl Sentinel {
    /// `may_wait` says whether a name that is not known may yet be looked up.
    pub(crate) fn serve(&mut self, ticket: Ticket, words: Vec<Vec<u8>>, may_wait: bool) {
        let value = match self.run(&Vec::from_iter(words.iter().map(Vec::as_slice)), may_wait) {
            Ok(Reply::Now(value)) => value,
            Ok(Reply::OnceStored(reply)) => match self.world.revisions.hurry() {
                Some(revision) => return self.waiting.push(Waiting { ticket, revision, reply }),
                None => self.complete(reply, true),
            },
            Ok(Reply::OnceResolved(host)) => return self.park(host, Parked::Request(ticket, words)),
            Err(text) => Value::Error(text),
        };
        self.world.actions.push(Action::Answer { ticket, value });
    }

    /// `stored` is `None` after a failure.
    pub(crate) fn answer_waiting(&mut self, stored: Option<Revision>) {
        let is_ready = |waiting: &mut Waiting| stored.is_none_or(|stored| waiting.revision <= stored);
        for Waiting { ticket, reply, .. } in Vec::from_iter(self.waiting.extract_if(.., is_ready)) {
            let value = self.complete(reply, stored.is_some());
            self.world.actions.push(Action::Answer { ticket, value });
        }
    }

    fn complete(&self, reply: Deferred, is_stored: bool) -> Value {
        match reply {
            Deferred::Value(value) if is_stored => value,
            Deferred::Value(_) => Value::Error("ERR Failed to save config file. Check server logs.".into()),
            Deferred::Opinion(name) => {
                let group = self.groups.get(&name);
                Group::opinion(group.is_some_and(|group| self.holds_down(group)), group.map(|it| &it.stored_vote))
            }
        }
    }

    fn run(&mut self, words: &[&[u8]], may_wait: bool) -> Outcome {
        let lower = |index| words.get(index).map_or(Vec::new(), |word: &&[u8]| word.to_ascii_lowercase());
        let value = match (&*lower(0), &*lower(1), words.get(2..).unwrap_or_default()) {
            (b"role", ..) => {
                let names = self.groups.keys().map(|name| Value::bulk(&**name));
                Value::Array(vec![Value::bulk("sentinel"), Value::Array(names.collect())])
            }
            (b"publish", _, [message]) if words[1] == HELLO_CHANNEL.as_bytes() => {
                Hello::parse(message).into_iter().for_each(|hello| self.hear_hello(hello));
                Value::Integer(1)
            }
            (b"publish", ..) => return Err("ERR Only HELLO messages are accepted by Sentinel instances.".into()),
            (_, b"myid", []) => Value::bulk(self.id()),
            (_, b"masters", []) => Value::Array(self.groups.values().map(|it| self.describe_primary(it)).collect()),
            (_, b"master", [name]) => self.describe_primary(self.group(name)?),
            (_, b"replicas" | b"slaves", [name]) => self.describe_replicas(self.group(name)?),
            (_, b"sentinels", [name]) => self.describe_peers(self.group(name)?),
            (_, b"info-cache", names) => self.describe_infos(names),
            (_, b"pending-scripts", []) => self.world.scripts.describe(self.world.now),
            (_, b"get-master-addr-by-name", [name]) => self.group(name).map_or(Value::NullArray, |group| {
                let Address { host, port } = group.current_primary();
                Value::Array([self.world.shown(host), port.to_string()].map(Value::bulk).into())
            }),
            (_, b"ckquorum", [name]) => check_quorum(self.group(name)?)?,
            (_, b"failover", [name]) => self.force_failover(name)?,
            (_, b"simulate-failure", kinds) => self.simulate_failure(kinds)?,
            (_, b"debug", pairs) => self.debug(pairs)?,
            (_, b"config", [action, rest @ ..]) => return self.config(action, rest),
            (_, b"set", [name, rest @ ..]) => return self.set(name, rest),
            (_, b"is-master-down-by-addr", &[host, port, epoch, id]) => {
                return self.give_opinion([host, port, epoch, id], may_wait);
            }
            (_, b"monitor", &[name, host, port, quorum]) => {
                return self.add_group([name, host, port, quorum], may_wait);
            }
            (_, b"remove", [name]) => {
                let name = Arc::clone(&self.group(name)?.name);
                let mut group = self.groups.remove(&name).expect("it was there just now");
                group.announce(&mut self.world, "-monitor", Subject::Primary);
                group.reset(&mut self.world, &mut self.contacts);
                return Ok(self.once_stored(ok()));
            }
            (_, b"reset", [pattern]) => return Ok(self.reset(pattern)),
            (_, b"flushconfig", []) => return Ok(self.once_stored(ok())),
            _ => return Err("ERR syntax error".into()),
        };
        Ok(Reply::Now(value))
    }

    fn group(&self, name: &[u8]) -> Result<&Group, &'static str> {
        str::from_utf8(name).ok().and_then(|name| self.groups.get(name)).ok_or(NO_SUCH_GROUP)
    }

    fn once_stored(&mut self, value: Value) -> Reply {
        self.world.revisions.note_change();
        self.review_all();
        Reply::OnceStored(Deferred::Value(value))
    }

    fn holds_down(&self, group: &Group) -> bool {
        group.primary.down_since.is_some() && !self.world.is_tilted()
    }

    fn give_opinion(&mut self, [host, port, epoch, id]: [&[u8]; 4], may_wait: bool) -> Outcome {
        let (Some(_), Some(epoch)) = (number::<i64>(port), number::<i64>(epoch)) else {
            return Err(NOT_INTEGER.into());
        };
        let Some(address) = Address::parse(host, port) else { return Ok(Reply::Now(Group::opinion(false, None))) };
        let directory = &self.world.directory;
        let groups = self.groups.values().filter(|it| directory.are_same(&it.primary.address, &address));
        // Of groups that share a primary, the one that voted last holds the vote, or there could be two in an epoch.
        let Some(name) = groups.max_by_key(|group| group.vote.epoch).map(|group| Arc::clone(&group.name)) else {
            let waits = may_wait && !self.world.knows(&address.host) && self.can_await(&address.host);
            return Ok(if waits { Reply::OnceResolved(address.host) } else { Reply::Now(Group::opinion(false, None)) });
        };
        let group = self.groups.get_mut(&name).expect("it was there just now");
        let candidate = id_of(id).filter(|id| id != "*");
        if let Some(candidate) = &candidate {
            group.consider_vote(&mut self.world, epoch.try_into().unwrap_or(0), candidate);
        }
        group.review(&mut self.world, &mut self.contacts);
        let group = &self.groups[&name];
        Ok(match candidate {
            None => Reply::Now(Group::opinion(self.holds_down(group), None)),
            Some(_) if group.vote.epoch > group.stored_vote.get().epoch => Reply::OnceStored(Deferred::Opinion(name)),
            Some(_) => Reply::Now(self.complete(Deferred::Opinion(name), true)),
        })
    }

    fn add_group(&mut self, [name, host, port, quorum]: [&[u8]; 4], may_wait: bool) -> Outcome {
        const BAD_HOST: &str = "ERR Invalid IP address or hostname specified";
        let quorum: i64 = number(quorum).ok_or("ERR Invalid quorum")?;
        let port: i64 = number(port).ok_or("ERR Invalid port")?;
        let quorum = quorum.try_into().ok().filter(|&quorum| quorum > 0).ok_or("ERR Quorum must be 1 or greater.")?;
        let host = Host::parse(host).ok_or(BAD_HOST)?;
        if !self.world.knows(&host) {
            return if may_wait && self.can_await(&host) {
                Ok(Reply::OnceResolved(host))
            } else {
                Err(BAD_HOST.into())
            };
        }
        let port = port.try_into().map_err(|_| "ERR Invalid port number.")?;
        let name = str::from_utf8(name).map_err(|_| "ERR The name of a master must be UTF-8")?;
        if self.groups.contains_key(name) {
            return Err("ERR Duplicate master name.".into());
        }
        let state = GroupState::new(Address { host, port }, GroupSettings::new(quorum, &self.world.timing));
        // It may have voted in any epoch so far, if the group was here before.
        self.monitor(name, GroupState { vote_epoch: self.world.epoch, ..state });
        Ok(self.once_stored(ok()))
    }

    fn reset(&mut self, pattern: &[u8]) -> Reply {
        let mut count = 0;
        for group in self.groups.values_mut().filter(|group| glob::matches(pattern, group.name.as_bytes())) {
            group.reset(&mut self.world, &mut self.contacts);
            group.announce(&mut self.world, "+reset-master", Subject::Primary);
            count += 1;
        }
        self.once_stored(Value::Integer(count))
    }

    fn force_failover(&mut self, name: &[u8]) -> Result<Value, &'static str> {
        let name = Arc::clone(&self.group(name)?.name);
        let group = self.groups.get_mut(&name).expect("it was there just now");
        if group.failover.is_some() {
            return Err("INPROG Failover already in progress");
        }
        group.best_replica(&self.world).ok_or("NOGOODSLAVE No suitable replica to promote")?;
        if !group.stand(&mut self.world, true) {
            return Err("ERR The epoch cannot grow any further");
        }
        self.review(&name);
        Ok(ok())
    }

    fn simulate_failure(&mut self, kinds: &[&[u8]]) -> Result<Value, &'static str> {
        self.world.crashes = Crashes::default();
        for kind in kinds.iter().map(|kind| kind.to_ascii_lowercase()) {
            match CRASHES.iter().position(|known| known.as_bytes() == kind) {
                Some(0) => self.world.crashes.after_election = true,
                Some(_) => self.world.crashes.after_promotion = true,
                None if kind == b"help" => return Ok(Value::Array(CRASHES.map(Value::bulk).into())),
                None => return Err("ERR Unknown failure simulation specified"),
            }
        }
        Ok(ok())
    }
}

fn ok() -> Value {
    Value::Simple("OK".into())
}

fn check_quorum(group: &Group) -> Result<Value, String> {
    let usable = 1 + group.peers.iter().filter(|peer| peer.down_since.is_none()).count();
    let goals = [
        (group.settings.quorum, "the specified quorum for this master"),
        (group.majority(), "the majority and authorize a failover"),
    ];
    let missed = goals.iter().filter(|(needed, _)| usable < *needed);
    let missed = Vec::from_iter(missed.map(|(_, goal)| format!("Not enough available Sentinels to reach {goal}")));
    if missed.is_empty() {
        Ok(Value::Simple(
            format!("OK {usable} usable Sentinels. Quorum and failover authorization can be reached").into(),
        ))
    } else {
        Err(format!("NOQUORUM {usable} usable Sentinels. {}", missed.join(". ")))
    }
}
