//! From a command to its calls.

use foldhash::HashMap;
use ochre_engine::Signature;

use super::calls::Access;
use super::{Client, Context, NotYet, Phase};
use crate::call::{Call, HUB, Manner, Target};
use crate::class::{Class, Connection, Step};
use crate::cursor::Cursor;
use crate::merge::{Gather, Merge};
use crate::plan::{Place, Plan};

/// Where the keys of a command are.
pub(super) enum Keys {
    None,
    One(Place),
    Together(Place),
    Scattered,
}

/// Clients that can do either tell by this text that they face a single server.
const NO_CLUSTER: &[u8] = b"ERR This instance has cluster support disabled";
/// For a scan whose remaining servers have all left.
const LAST_PAGE: &[u8] = b"*2\r\n$1\r\n0\r\n*0\r\n";

impl Keys {
    #[inline]
    pub(super) fn of(command: Signature, words: &[&[u8]], plan: &Plan) -> Self {
        let is_pool = plan.slots().is_none();
        let mut keys = Self::None;
        command.for_each_key(words, |index| {
            keys = match keys {
                Self::None => Self::One(plan.place_of(words[index])),
                // As in twemproxy, a script runs where its first key is.
                Self::One(place) if is_pool && command.runs_script() => Self::One(place),
                Self::One(place) | Self::Together(place) if plan.place_of(words[index]) == place => {
                    Self::Together(place)
                }
                _ => Self::Scattered,
            }
        });
        // Independent servers do not pass messages on, so all of a pool's are at its hub.
        if is_pool && matches!(command.name(), "spublish" | "ssubscribe") { Self::None } else { keys }
    }

    pub(super) fn target(&self) -> Option<Target> {
        match *self {
            Self::None => Some(HUB),
            Self::One(place) | Self::Together(place) => Some(Target::Place(place)),
            Self::Scattered => None,
        }
    }
}

impl Client {
    #[inline]
    pub(super) fn dispatch(&mut self, words: &[&[u8]], cx: &mut Context<'_>) -> Result<(), NotYet> {
        if words.is_empty() {
            return Ok(());
        }
        let command = match Signature::of(words) {
            Ok(command) => command,
            Err(error) => {
                self.refuse_unknown(words[0], &error);
                return Ok(());
            }
        };
        let class = Class::of(command);
        let ends_state = matches!(class, Class::Connection(Connection::Quit | Connection::Reset));
        if !self.is_admitted()
            && !ends_state
            && !matches!(class, Class::Connection(Connection::Auth | Connection::Hello))
        {
            self.learn_admission(cx)?;
            self.refuse_stranger("NOAUTH Authentication required.");
            return Ok(());
        }
        if !self.subscriptions.is_empty() && !self.identity.is_resp3 && !ends_state && !is_for_subscribers(class) {
            let allowed = "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
            self.refuse(format!("ERR Can't execute '{}': {allowed}", command.name()));
            return Ok(());
        }
        let steers = matches!(class, Class::Transaction(step) if step != Step::Unwatch);
        if self.transactions.is_queueing() && !ends_state && !steers {
            if class == Class::Fill {
                self.debts.settle(words);
            }
            self.enqueue(command, class, words, cx);
            return Ok(());
        }
        match class {
            Class::Keyed => self.forward(command, words, Manner::Shared, cx)?,
            Class::Blocking => {
                let waits =
                    !command.name().starts_with("xread") || words.iter().any(|it| it.eq_ignore_ascii_case(b"block"));
                self.forward(command, words, if waits { Manner::Blocking } else { Manner::Shared }, cx)?;
            }
            Class::Lease => self.get_or_lease(words, cx)?,
            Class::Fill => self.forward(command, words, Manner::Shared, cx).map(|()| self.debts.settle(words))?,
            Class::Split(merge) => self.split(command, words, merge, cx)?,
            Class::Hub | Class::Anywhere => {
                let call = self.call_to(if class == Class::Hub { HUB } else { Target::Any(*cx.preferred) });
                self.send_words(call, words, cx);
            }
            Class::Everywhere(merge) => self.broadcast(words, merge, cx)?,
            Class::Flush if cx.plan.slots().is_some() => self.broadcast(words, Merge::Same, cx)?,
            Class::Scan => self.scan(words, cx)?,
            Class::Info => self.info(&words[1..], cx),
            Class::Connection(which) => self.run_connection_command(which, words, cx)?,
            Class::Transaction(step) => self.run_transaction_step(step, command, words, cx)?,
            Class::Subscribe(topic) => self.subscribe(topic, command, words, cx)?,
            Class::Unsubscribe(topic) => self.unsubscribe(topic, &words[1..], cx)?,
            Class::Flush | Class::Refused => self.refuse_unsupported(words[0], command),
        }
        Ok(())
    }

    #[cold]
    fn refuse_unknown(&mut self, name: &[u8], error: &[u8]) {
        // A browser has been made to send a request, whose body may hold commands.
        if name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:") {
            self.phase = Phase::Dropped;
        }
        self.transactions.spoil();
        self.refuse(if name.eq_ignore_ascii_case(b"cluster") { NO_CLUSTER } else { error });
    }

    #[cold]
    fn refuse_unsupported(&mut self, name: &[u8], command: Signature) {
        if name.eq_ignore_ascii_case(b"cluster") {
            self.refuse(NO_CLUSTER);
        } else {
            self.refuse(format!("ERR the proxy does not pass on '{}': send it to a server", command.name()));
        }
    }

    #[inline]
    fn forward(
        &mut self,
        command: Signature,
        words: &[&[u8]],
        manner: Manner,
        cx: &mut Context<'_>,
    ) -> Result<(), NotYet> {
        let (keys, access) = (Keys::of(command, words, cx.plan), access_of(command));
        let Some(target) = keys.target() else {
            self.refuse(cx.plan.scattered());
            return Ok(());
        };
        if manner == Manner::Blocking {
            self.traffic.go_alone()?;
            command.for_each_key(words, |index| self.traffic.awaited_keys.push(words[index].to_vec()));
        } else if let Target::Place(place) = target {
            self.traffic.pass_guard(place, access)?;
            if matches!(keys, Keys::Together(_)) {
                self.traffic.guard(place, access, cx);
            }
        }
        let call = Call { manner, ..self.call_to(target) };
        self.send_words(call, words, cx);
        Ok(())
    }

    fn split(&mut self, command: Signature, words: &[&[u8]], merge: Merge, cx: &mut Context<'_>) -> Result<(), NotYet> {
        // MSET has a value with each key.
        let (step, access) = (if merge == Merge::Same { 2 } else { 1 }, access_of(command));
        if !(words.len() - 1).is_multiple_of(step) {
            self.refuse(format!("ERR wrong number of arguments for '{}' command", command.name()));
            return Ok(());
        }
        if words.len() == 1 + step {
            return self.forward(command, words, Manner::Shared, cx);
        }
        let (mut parts, mut parts_of_places) = (Vec::<(Place, Vec<&[u8]>)>::new(), HashMap::default());
        let mut parts_of_keys = Vec::with_capacity(words.len() / step);
        for item in words[1..].chunks(step) {
            let place = cx.plan.place_of(item[0]);
            self.traffic.pass_guard(place, access)?;
            let part = *parts_of_places.entry(place).or_insert_with(|| {
                parts.push((place, vec![words[0]]));
                parts.len() - 1
            });
            parts[part].1.extend(item);
            parts_of_keys.push(part as u16);
        }
        let ticket = if parts.len() == 1 {
            self.replies.reserve()
        } else {
            let mut gather = Gather::new(merge, parts.len());
            gather.parts_of_keys = parts_of_keys;
            self.replies.reserve_for(gather)
        };
        for (part, (place, words)) in (0..).zip(parts) {
            if words.len() > 1 + step {
                self.traffic.guard(place, access, cx);
            }
            self.send_words(Call { part, ..Call::new(self.id, ticket, Target::Place(place)) }, &words, cx);
        }
        Ok(())
    }

    fn broadcast(&mut self, words: &[&[u8]], merge: Merge, cx: &mut Context<'_>) -> Result<(), NotYet> {
        self.traffic.go_alone()?;
        // The script that is to be killed may be holding up the shared link.
        let manner = if merge == Merge::AnySuccess { Manner::Private } else { Manner::Shared };
        // Without any server, the one call gets the error for that.
        let servers = cx.plan.servers.len().max(1);
        let ticket = self.replies.reserve_for(Gather::new(merge, servers));
        for index in 0..servers {
            let call = Call { part: index as u16, manner, ..Call::new(self.id, ticket, Target::Server(index)) };
            self.send_words(call, words, cx);
        }
        Ok(())
    }

    fn scan(&mut self, words: &[&[u8]], cx: &mut Context<'_>) -> Result<(), NotYet> {
        self.traffic.go_alone()?;
        let Some(given) = Cursor::parse(words[1]) else {
            self.refuse("ERR invalid cursor");
            return Ok(());
        };
        let mut remainder = given.remainder(cx.plan);
        // Without any server, the call gets the error for that.
        let Some((server, cursor)) = remainder.next().or(cx.plan.servers.is_empty().then_some((0, given))) else {
            self.reply(|out| out.extend_from_slice(LAST_PAGE));
            return Ok(());
        };
        let is_last = remainder.next().is_none();
        let ticket = self.replies.reserve_for(Gather::new(Merge::Scan { cursor, is_last }, 1));
        let cursor = cursor.own.to_string();
        let words = [&[words[0], cursor.as_bytes()], &words[2..]].concat();
        self.send_words(Call::new(self.id, ticket, Target::Server(server)), &words, cx);
        Ok(())
    }
}

fn access_of(command: Signature) -> Access {
    if command.is_read_only() { Access::Read } else { Access::Write }
}

fn is_for_subscribers(class: Class) -> bool {
    matches!(class, Class::Subscribe(_) | Class::Unsubscribe(_) | Class::Connection(Connection::Ping))
}
