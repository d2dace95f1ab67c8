//! The subcommands of CLUSTER that change the topology. Each request has the arity that COMMAND INFO gives.

mod describe;
mod slots;

use std::net::IpAddr;

use ochre_resp::Value;
use ochre_values::number::parse_i64;

use crate::address::{Address, BUS_OFFSET};
use crate::cluster::Cluster;
use crate::id::NodeId;
use crate::node::{Key, ME};
use crate::step::{Action, Millis};

/// The text of an error reply, without its code. Tools match on these, which are Redis's.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

/// What a command needs to know of the keyspace, which stands still meanwhile.
pub trait Keys {
    fn is_empty(&mut self) -> bool;
    fn has_any_in(&mut self, slot: u16) -> bool;
}

type Outcome<T = ()> = Result<T, Refusal>;

impl<T: Into<String>> From<T> for Refusal {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl Cluster {
    /// `words` start with the subcommand. With a refusal, nothing has changed.
    pub fn change(
        &mut self,
        now: Millis,
        words: &[&[u8]],
        keys: &mut dyn Keys,
        actions: &mut Vec<Action>,
    ) -> Outcome<Value> {
        self.act(now, actions, |this| {
            let (name, args) = words.split_first().ok_or("syntax error")?;
            match (&name.to_ascii_lowercase()[..], args) {
                (b"addslots", _) => this.add_slots(args, 1),
                (b"addslotsrange", _) => this.add_slots(args, 2),
                (b"delslots", _) => this.delete_slots(args, 1),
                (b"delslotsrange", _) => this.delete_slots(args, 2),
                (b"flushslots", []) => this.flush_slots(keys),
                (b"setslot", [slot, action, rest @ ..]) => {
                    return this.set_slot(slot, action, rest, keys).map(|()| ok());
                }
                (b"meet", [ip, port]) => this.meet(ip, port, None),
                (b"meet", [ip, port, bus_port]) => this.meet(ip, port, Some(bus_port)),
                (b"forget", [id]) => this.forget_by_name(id),
                (b"replicate", [id]) => this.replicate(id, keys),
                (b"failover", [] | [_]) => this.fail_over(args.first().copied()),
                (b"reset", [] | [_]) => this.reset_by_name(args.first().copied(), keys),
                (b"set-config-epoch", [epoch]) => this.set_config_epoch(epoch),
                (b"saveconfig", []) => {
                    this.save();
                    Ok(())
                }
                (b"bumpepoch", []) => {
                    let verdict = if this.bump_epoch() { "BUMPED" } else { "STILL" };
                    this.promise();
                    return Ok(Value::Simple(format!("{verdict} {}", this.me().config_epoch).into()));
                }
                _ => Err(bad_subcommand(name)),
            }?;
            this.promise();
            Ok(ok())
        })
    }

    fn meet(&mut self, ip: &[u8], port: &[u8], bus_port: Option<&[u8]>) -> Outcome {
        let number =
            |kind, word| parse_i64(word).ok_or_else(|| format!("Invalid {kind} port specified: {}", shown(word)));
        let base = number("base", port)?;
        let bus = bus_port.map_or(Ok(base.saturating_add(BUS_OFFSET.into())), |word| number("bus", word))?;
        let valid = |port| u16::try_from(port).ok().filter(|&port| port > 0);
        let parsed = str::from_utf8(ip).ok().and_then(|ip| ip.parse::<IpAddr>().ok());
        let (Some(parsed), Some(base), Some(bus_port)) = (parsed, valid(base), valid(bus)) else {
            return Err(format!("Invalid node address specified: {}:{}", shown(ip), shown(port)).into());
        };
        let address = Address { ip: parsed.to_string().into(), port: base, tls_port: 0, bus_port };
        self.start_handshake(address.swapped_if(self.settings.is_tls), true);
        Ok(())
    }

    fn forget_by_name(&mut self, name: &[u8]) -> Outcome {
        match self.named(name) {
            Err(_) if NodeId::parse(name).is_some_and(|id| self.banned.contains_key(&id)) => {}
            Err(refusal) => return Err(refusal),
            Ok(ME) => return Err("I tried hard but I can't forget myself...".into()),
            Ok(key) if self.me().primary() == Some(key) => return Err("Can't forget my master!".into()),
            Ok(key) => self.forget(key),
        }
        Ok(())
    }

    fn replicate(&mut self, name: &[u8], keys: &mut dyn Keys) -> Outcome {
        let key = self.named(name)?;
        if key == ME {
            return Err("Can't replicate myself".into());
        } else if !self.record.nodes[key].is_primary() {
            return Err("I can only replicate a master, not a replica.".into());
        } else if self.me().is_primary() && (self.me().is_voter() || !keys.is_empty()) {
            return Err("To set a master the node must be empty and without assigned slots.".into());
        }
        self.follow(key);
        Ok(())
    }

    fn fail_over(&mut self, option: Option<&[u8]>) -> Outcome {
        let option = keyword(option, ["force", "takeover"])?;
        if self.me().is_primary() {
            return Err("You should send CLUSTER FAILOVER to a replica".into());
        }
        let key = self.me().primary().ok_or("I'm a replica but my master is unknown to me")?;
        let primary = &self.record.nodes[key];
        match option {
            None if primary.has_failed() || primary.outbound.is_none() => {
                return Err("Master is down or failed, please use CLUSTER FAILOVER FORCE".into());
            }
            Some("takeover") => self.take_over(),
            _ => self.request_failover(key, option.is_some()),
        }
        Ok(())
    }

    /// The caller empties a replica.
    fn reset_by_name(&mut self, option: Option<&[u8]>, keys: &mut dyn Keys) -> Outcome {
        let option = keyword(option, ["hard", "soft"])?;
        if self.me().is_primary() && !keys.is_empty() {
            return Err("CLUSTER RESET can't be called with master nodes containing keys".into());
        }
        self.reset(option == Some("hard"));
        Ok(())
    }

    fn set_config_epoch(&mut self, word: &[u8]) -> Outcome {
        let epoch = parse_i64(word).ok_or("value is not an integer or out of range")?;
        let epoch = u64::try_from(epoch).map_err(|_| format!("Invalid config epoch specified: {epoch}"))?;
        if self.record.nodes.len() > 1 {
            return Err("The user can assign a config epoch only when the node does not know any other node.".into());
        } else if self.me().config_epoch != 0 {
            return Err("Node config epoch is already non-zero".into());
        }
        self.set_epoch(ME, epoch);
        Ok(())
    }

    fn named(&self, name: &[u8]) -> Outcome<Key> {
        let key = NodeId::parse(name).and_then(|id| self.record.nodes.find(&id));
        key.ok_or_else(|| format!("Unknown node {}", shown(name)).into())
    }
}

fn ok() -> Value {
    Value::Simple(b"OK".into())
}

fn keyword(word: Option<&[u8]>, choices: [&'static str; 2]) -> Outcome<Option<&'static str>> {
    let find = |word: &[u8]| choices.into_iter().find(|choice| word.eq_ignore_ascii_case(choice.as_bytes()));
    word.map(|word| find(word).ok_or("syntax error".into())).transpose()
}

fn bad_subcommand(name: &[u8]) -> Refusal {
    format!("unknown subcommand or wrong number of arguments for '{}'. Try CLUSTER HELP.", shown(name)).into()
}

/// As much of a client's word as an error repeats.
fn shown(word: &[u8]) -> String {
    String::from_utf8_lossy(&word[..word.len().min(128)]).replace(['\r', '\n'], " ")
}
