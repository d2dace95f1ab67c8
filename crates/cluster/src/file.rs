//! nodes.conf and CLUSTER NODES, which have the same lines:
//!
//! `id ip:port@bus[,hostname[,name=value...]] flags primary|- pinged answered epoch link slots... [slot->-id] [slot-<-id]`
//!
//! Only the file has the `name=value` fields, and a last line with the node's own epochs. Comments are skipped.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::str::FromStr;

use crate::address::{self, Address, BUS_OFFSET};
use crate::id::NodeId;
use crate::node::{Health, Key, MAX_NODES, ME, Node, Nodes, Role};
use crate::slots::{SLOTS, SlotSet};

/// All that a node keeps across a restart.
#[derive(Clone, Debug)]
pub struct Record {
    pub(crate) nodes: Nodes,
    pub(crate) migrating: BTreeMap<u16, Key>,
    pub(crate) importing: BTreeMap<u16, Key>,
    pub(crate) current_epoch: u64,
    pub(crate) last_vote_epoch: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("line {0}: {1}")]
    Line(usize, String),
    #[error("no line has the flag 'myself'")]
    NoSelf,
    #[error("it is binary or UTF-16; save it as UTF-8 text")]
    NotText,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Audience {
    File,
    Client { is_tls: bool },
}

pub(crate) const MAX_EPOCH: u64 = 1 << 63;

/// A node's line, before the IDs in it are looked up.
struct Line {
    node: Node,
    is_myself: bool,
    primary: Option<NodeId>,
    /// The slot, whether it is leaving, and the other node.
    marks: Vec<(u16, bool, NodeId)>,
}

impl Record {
    /// That of a node that has just been made.
    pub fn new(rng: &mut fastrand::Rng) -> Self {
        let myself = Node::new(NodeId::random(rng), Address::default(), Role::Primary);
        Self::of(Node { shard: NodeId::random(rng), ..myself })
    }

    /// Gives `None` for a blank file. Under `tls-cluster`, the one port of an old file is for TLS.
    pub fn parse(text: &[u8], is_tls: bool) -> Result<Option<Self>, FileError> {
        let text = str::from_utf8(text).map_err(|_| FileError::NotText)?.replace("\r\n", "\n").replace('\u{feff}', "");
        let (mut lines, mut epochs, mut is_blank) = (Vec::new(), [0, 0], true);
        for (line, number) in text.split(['\n', '\r']).zip(1..) {
            let at = |reason| FileError::Line(number, reason);
            match Vec::from_iter(line.split_whitespace().take_while(|word| !word.starts_with('#')))[..] {
                [] => continue,
                _ if line.contains('\0') => return Err(FileError::NotText),
                ["vars", ref pairs @ ..] => read_epochs(pairs, &mut epochs).map_err(at)?,
                _ if lines.len() == MAX_NODES => return Err(at(format!("there are more than {MAX_NODES} nodes"))),
                ref words => lines.extend(Line::parse(words, is_tls).map_err(at)?.map(|line| (number, line))),
            }
            is_blank = false;
        }
        let Some((_, own)) = lines.iter().find(|(_, line)| line.is_myself) else {
            return if is_blank { Ok(None) } else { Err(FileError::NoSelf) };
        };
        let (mut record, mut assigned) = (Self::of(own.node.clone()), SlotSet::default());
        lines.sort_by_key(|(_, line)| !line.is_myself);
        for (index, (number, line)) in lines.iter().enumerate() {
            record.admit(line, index == 0, &mut assigned).map_err(|reason| FileError::Line(*number, reason))?;
        }
        for (number, line) in &lines {
            record.link_up(line).map_err(|reason| FileError::Line(*number, reason))?;
        }
        record.last_vote_epoch = epochs[1];
        record.current_epoch = record.nodes.iter().map(|(_, node)| node.config_epoch).chain(epochs).max().unwrap_or(0);
        Ok(Some(record))
    }

    pub(crate) fn write_line(&self, out: &mut impl Write, key: Key, audience: Audience) -> fmt::Result {
        let node = &self.nodes[key];
        let (Address { ip, tls_port, bus_port, .. }, hostname) = (&node.address, &node.hostname);
        let port = node.address.client_port(audience == Audience::Client { is_tls: true });
        write!(out, "{} {ip}:{port}@{bus_port}", node.id)?;
        if audience == Audience::File {
            write!(out, ",{hostname},tls-port={tls_port}")?;
            if !node.human_name.is_empty() {
                write!(out, ",nodename={}", node.human_name)?;
            }
            write!(out, ",shard-id={}", self.nodes.shard_of(key))?;
        } else if !hostname.is_empty() {
            write!(out, ",{hostname}")?;
        }
        let flags = [
            ("myself", key == ME),
            ("master", node.is_primary()),
            ("slave", node.is_replica()),
            ("fail?", node.health == Health::Suspected),
            ("fail", node.has_failed()),
            ("handshake", !node.is_member()),
            ("noaddr", key != ME && !node.has_address()),
            ("nofailover", node.never_fails_over),
        ];
        for (index, (name, _)) in flags.iter().filter(|(_, is_set)| *is_set).enumerate() {
            write!(out, "{}{name}", if index == 0 { ' ' } else { ',' })?;
        }
        match node.primary() {
            Some(primary) => write!(out, " {}", self.nodes[primary].id)?,
            None => out.write_str(" -")?,
        }
        let link = if key == ME || node.outbound.is_some() { "connected" } else { "disconnected" };
        let epoch = self.nodes[self.nodes.head(key)].config_epoch;
        let slots = if audience == Audience::File { node.claimed() } else { node.slots.clone() };
        write!(out, " {} {} {epoch} {link}{slots}", node.pinged_at.unwrap_or(0), node.answered_at)?;
        if key == ME {
            let mut marks = BTreeMap::from_iter(self.importing.iter().map(|(slot, from)| (slot, ('<', from))));
            marks.extend(self.migrating.iter().map(|(slot, to)| (slot, ('>', to))));
            for (slot, (arrow, &other)) in marks {
                write!(out, " [{slot}-{arrow}-{}]", self.nodes[other].id)?;
            }
        }
        Ok(())
    }

    fn of(myself: Node) -> Self {
        let (migrating, importing) = Default::default();
        Self { nodes: Nodes::new(myself), migrating, importing, current_epoch: 0, last_vote_epoch: 0 }
    }

    fn admit(&mut self, line: &Line, is_present: bool, assigned: &mut SlotSet) -> Result<(), String> {
        if let Some(slot) = line.node.slots.iter().find(|&slot| !assigned.insert(slot)) {
            return Err(format!("slot {slot} has an owner already"));
        } else if is_present {
            return Ok(());
        } else if line.is_myself {
            return Err("a second line has the flag 'myself'".into());
        } else if self.nodes.find(&line.node.id).is_some() {
            return Err(format!("{} has a line already", line.node.id));
        }
        self.nodes.insert(Node { is_unconfirmed: true, ..line.node.clone() });
        Ok(())
    }

    fn link_up(&mut self, line: &Line) -> Result<(), String> {
        let key = self.nodes.find(&line.node.id).expect("every line has been admitted");
        if line.primary == Some(line.node.id) {
            return Err("a node cannot be its own primary".into());
        } else if let Some(primary) = line.primary.and_then(|id| self.nodes.find(&id)) {
            self.nodes[key].role = Role::Replica(Some(primary));
            self.nodes[primary].wants_replica = true;
        }
        for (slot, is_leaving, id) in line.marks.iter().filter(|_| key == ME) {
            let other = self.nodes.find(id).ok_or_else(|| format!("slot {slot} is moving, but {id} has no line"))?;
            if *is_leaving { &mut self.migrating } else { &mut self.importing }.insert(*slot, other);
        }
        Ok(())
    }
}

/// The text of the file.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (key, _) in self.nodes.iter().filter(|(_, node)| node.is_member()) {
            self.write_line(f, key, Audience::File)?;
            f.write_char('\n')?;
        }
        writeln!(f, "vars currentEpoch {} lastVoteEpoch {}", self.current_epoch, self.last_vote_epoch)
    }
}

impl Line {
    /// A handshake is left out.
    fn parse(words: &[&str], is_tls: bool) -> Result<Option<Self>, String> {
        let [name, place, flags, primary, _pinged, _answered, config_epoch, _link, slots @ ..] = words else {
            return Err(format!("a node has at least 8 fields, and here are {}", words.len()));
        };
        let node = Node::new(id(name)?, Address::default(), Role::Primary);
        let primary = Some(primary).filter(|&&name| name != "-").map(|name| id(name)).transpose()?;
        let mut line = Self { node, is_myself: false, primary, marks: Vec::new() };
        line.read_place(place, is_tls)?;
        for flag in flags.split(',') {
            match flag {
                "myself" => line.is_myself = true,
                "slave" => line.node.role = Role::Replica(None),
                "fail" => line.node.health = Health::Failed { since: 0 },
                "nofailover" => line.node.never_fails_over = true,
                "noaddr" => line.node.address.ip = "".into(),
                "handshake" => return Ok(None),
                "master" | "fail?" | "noflags" => {}
                _ => return Err(invalid("flag", flag)),
            }
        }
        if line.is_myself {
            line.node.health = Health::Fine;
        }
        if primary.is_some() {
            line.node.role = Role::Replica(None);
        } else {
            line.node.config_epoch = epoch(config_epoch)?;
        }
        slots.iter().try_for_each(|word| line.read_slots(word).ok_or_else(|| invalid("slot or range", word)))?;
        if line.node.is_replica() {
            line.node.slots = SlotSet::default();
        }
        Ok(Some(line))
    }

    fn read_place(&mut self, place: &str, is_tls: bool) -> Result<(), String> {
        let (mut parts, node) = (place.split(','), &mut self.node);
        let (ip, ports) = parts.next().and_then(|it| it.rsplit_once(':')).ok_or_else(|| invalid("address", place))?;
        let text = |check: fn(&[u8]) -> Option<&str>, what, text: &str| {
            check(text.as_bytes()).map(std::sync::Arc::from).ok_or_else(|| invalid(what, text))
        };
        node.address.ip = text(address::ip, "address", ip)?;
        node.hostname = text(address::hostname, "host name", parts.next().unwrap_or_default())?;
        let (port, bus_port) = ports.split_once('@').map_or((ports, None), |(port, bus_port)| (port, Some(bus_port)));
        let (port, mut plain_port, mut tls_port) = (number::<u16>("port", port)?, None, None);
        node.address.bus_port = bus_port.map_or(Ok(port.saturating_add(BUS_OFFSET)), |it| number("port", it))?;
        for field in parts {
            match field.split_once('=').ok_or_else(|| invalid("field", field))? {
                ("tcp-port", value) => plain_port = Some(number("port", value)?),
                ("tls-port", value) => tls_port = Some(number("port", value)?),
                ("shard-id", value) => node.shard = id(value)?,
                ("nodename", value) => node.human_name = text(address::human_name, "name", value).unwrap_or_default(),
                // Valkey has more.
                _ => {}
            }
        }
        (node.address.port, node.address.tls_port) = match (plain_port, tls_port) {
            (None, None) if is_tls => (0, port),
            (None, None) => (port, 0),
            _ => (plain_port.unwrap_or(port), tls_port.unwrap_or(port)),
        };
        Ok(())
    }

    fn read_slots(&mut self, word: &str) -> Option<()> {
        let slot = |text: &str| text.parse().ok().filter(|&slot| slot < SLOTS);
        if let Some(mark) = word.strip_prefix('[') {
            let (moving, other) = mark.split_once("->-").or_else(|| mark.split_once("-<-"))?;
            self.marks.push((slot(moving)?, mark.contains('>'), id(other.strip_suffix(']')?).ok()?));
            return Some(());
        }
        let (start, end) = word.split_once('-').unwrap_or((word, word));
        let mut range = Some(slot(start)?..=slot(end)?).filter(|range| !range.is_empty())?;
        range.all(|slot| self.node.slots.insert(slot)).then_some(())
    }
}

fn read_epochs(words: &[&str], epochs: &mut [u64; 2]) -> Result<(), String> {
    let (pairs, []) = words.as_chunks() else { return Err("a variable lacks its value".into()) };
    for [name, value] in pairs {
        if let Some(index) = ["currentEpoch", "lastVoteEpoch"].iter().position(|it| it.eq_ignore_ascii_case(name)) {
            epochs[index] = epoch(value)?;
        }
    }
    Ok(())
}

fn id(text: &str) -> Result<NodeId, String> {
    NodeId::parse(text.as_bytes()).ok_or_else(|| invalid("ID", text))
}

fn epoch(text: &str) -> Result<u64, String> {
    number("epoch", text).map(|epoch: u64| epoch.min(MAX_EPOCH))
}

fn number<T: FromStr>(what: &str, text: &str) -> Result<T, String> {
    text.parse().map_err(|_| invalid(what, text))
}

fn invalid(what: &str, text: &str) -> String {
    format!("{:?} is not a valid {what}", String::from_iter(text.chars().take(100)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_an_editor_has_saved_reads_the_same() {
        let text = Record::new(&mut fastrand::Rng::with_seed(0)).to_string().replace("connected", "connected 1-5 9");
        let edited = format!("\u{feff}# Größe\n\n{}", text.replace(' ', " \t").replace('\n', " # note\r\n"));
        assert_eq!(Record::parse(edited.as_bytes(), false).unwrap().unwrap().to_string(), text);
    }
}
