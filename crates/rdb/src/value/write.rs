//! Stores a value in the oldest form that holds it.
//!
//! Hashes and sets are written element by element, which every version reads and packs again by its own limits. Lists
//! go in listpacks, so that compression works across their elements.

use std::io;

use ochre_values::stream::Retention;
use ochre_values::{Collection, Entry, Hash, List, Value};

use super::read::{PACKED_NODE, PLAIN_NODE};
use super::{Form, bloom, stream};
use crate::packed::Listpack;
use crate::version::Dialect;
use crate::wire::Writer;

/// Redis's default for a node of a list.
const NODE_BYTES: usize = 8192;
/// The most that a listpack adds to an element shorter than a node.
const ELEMENT_OVERHEAD: usize = 7;

/// The parameters that decide how a value is stored.
#[derive(Clone, Copy)]
pub struct Style {
    pub dialect: Dialect,
    /// What a stream gets that is loaded without its own. One that has this, and has never used it, need not store it.
    pub retention: Retention,
    pub compresses: bool,
}

impl Form {
    #[inline]
    pub(crate) fn choose(entry: &Entry, style: Style) -> Self {
        match entry.value() {
            Value::String(_) => Self::String,
            Value::List(_) => Self::ListOfListpacks,
            Value::Set(_) => Self::Set,
            Value::SortedSet(_) => Self::SortedSet,
            Value::Hash(hash) if earliest_deadline_ms(hash).is_none() => Self::Hash,
            Value::Hash(_) if style.dialect == Dialect::Valkey => Self::ValkeyExpiringHash,
            Value::Hash(_) => Self::ExpiringHash,
            Value::Stream(stream) => stream::choose(stream, style.retention),
            Value::Bloom(_) => Self::Module,
        }
    }

    /// Writes a value in the form that was chosen for it.
    #[inline]
    pub(crate) fn write(self, entry: &Entry, writer: &mut Writer<'_>) -> io::Result<()> {
        match entry.value() {
            Value::String(text) => writer.string(&text),
            Value::Hash(hash) => self.write_hash(hash, writer),
            Value::List(list) => write_list(list, writer),
            Value::Set(set) => {
                writer.count(set.len());
                set.iter().try_for_each(|member| writer.string(&member))
            }
            Value::SortedSet(set) => {
                writer.count(set.len());
                // Redis builds its skip list fastest from the top.
                set.range(0..set.len())
                    .rev()
                    .try_for_each(|(member, score)| writer.string(member).map(|()| writer.bytes(score.to_le_bytes())))
            }
            Value::Stream(stream) => stream::write(stream, self, writer),
            Value::Bloom(filter) => bloom::write(filter, writer),
        }
    }

    fn write_hash(self, hash: Hash<'_>, writer: &mut Writer<'_>) -> io::Result<()> {
        let earliest_ms = hash.next_deadline_ms().unwrap_or_default();
        if self == Self::ExpiringHash {
            writer.bytes(earliest_ms.to_le_bytes());
        }
        writer.count(hash.len());
        for field in hash.iter() {
            if self == Self::ExpiringHash {
                writer.length(field.deadline_ms.map_or(0, |ms| ms.abs_diff(earliest_ms) + 1));
            }
            writer.string(field.name)?;
            writer.string(field.value)?;
            if self == Self::ValkeyExpiringHash {
                writer.bytes(field.deadline_ms.unwrap_or(-1).to_le_bytes());
            }
        }
        Ok(())
    }
}

fn earliest_deadline_ms(hash: Hash<'_>) -> Option<i64> {
    hash.next_deadline_ms().filter(|_| hash.iter().any(|field| field.deadline_ms.is_some()))
}

fn write_list(list: List<'_>, writer: &mut Writer<'_>) -> io::Result<()> {
    // Whether each element starts a node. The number of nodes comes first, so this is asked twice.
    let starts = || {
        list.iter().scan(usize::MAX, |used, element| {
            let size = element.len() + ELEMENT_OVERHEAD;
            let starts = used.saturating_add(size) > NODE_BYTES;
            *used = if starts { size } else { *used + size };
            Some((element, starts))
        })
    };
    let mut nodes = 0;
    for _ in starts().filter(|&(_, starts)| starts) {
        nodes += 1;
        writer.pause_at(nodes)?;
    }
    writer.count(nodes);
    let mut node = Listpack::new();
    let close = |node: &mut Listpack, writer: &mut Writer<'_>| {
        if node.is_empty() {
            return Ok(());
        }
        writer.length(PACKED_NODE);
        node.finish(|bytes| writer.string(bytes))
    };
    for (element, starts) in starts() {
        if starts {
            close(&mut node, writer)?;
        }
        if element.len() > NODE_BYTES {
            writer.length(PLAIN_NODE);
            writer.string(&element)?;
        } else {
            node.push(&element);
        }
    }
    close(&mut node, writer)
}
