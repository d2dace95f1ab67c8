//! Writes keys as the commands that would build them, for a base without a snapshot.

use std::collections::BTreeSet;
use std::io;

use ochre_resp::encode;
use ochre_values::number::format_f64;
use ochre_values::stream::{Group, Retention, Stream, StreamId};
use ochre_values::{Collection, Entry, Value};

use crate::payload;
use crate::value::Style;
use crate::version::Dialect;
use crate::wire::{Drain, PIECE_BYTES};

/// Turns keys into commands. The commands of several rewriters may follow each other in one file.
pub struct Rewriter {
    retention: Retention,
    selected: Option<u32>,
}

const ELEMENTS_PER_COMMAND: usize = 64;

struct Commands<'a> {
    key: &'a [u8],
    out: &'a mut Vec<u8>,
    drain: Drain<'a>,
}

/// The words of a command, from things of any types that are bytes.
macro_rules! words {
    ($($word:expr),+) => { &[$(AsRef::<[u8]>::as_ref(&$word)),+] };
}

impl Rewriter {
    /// `retention` is what a stream gets that is created without its own.
    pub fn new(retention: Retention) -> Self {
        Self { retention, selected: None }
    }

    pub fn function(&mut self, source: &[u8], out: &mut Vec<u8>) {
        encode::command(out, words!["FUNCTION", "LOAD", source]);
    }

    pub fn key(&mut self, db: u32, entry: &Entry, out: &mut Vec<u8>, drain: Drain<'_>) -> io::Result<()> {
        let key = entry.key();
        let mut commands = Commands { key, out, drain };
        if self.selected.replace(db) != Some(db) {
            commands.one(words!["SELECT", db.to_string()])?;
        }
        match entry.value() {
            Value::String(text) => commands.one(words!["SET", key, *text])?,
            Value::List(list) => {
                commands.batches("RPUSH", list.iter(), 1, |element, out| encode::bulk(out, &element))?
            }
            Value::Set(set) => commands.batches("SADD", set.iter(), 1, |member, out| encode::bulk(out, &member))?,
            Value::SortedSet(set) => commands.batches("ZADD", set.range(0..set.len()), 2, |(member, score), out| {
                words![format_f64(score), member].iter().for_each(|word| encode::bulk(out, word));
            })?,
            Value::Hash(hash) => {
                commands.batches("HSET", hash.iter(), 2, |it, out| {
                    [it.name, it.value].iter().for_each(|word| encode::bulk(out, word))
                })?;
                for (name, deadline_ms) in hash.iter().filter_map(|field| Some((field.name, field.deadline_ms?))) {
                    commands.one(words!["HPEXPIREAT", key, deadline_ms.to_string(), "FIELDS", "1", name])?;
                }
            }
            Value::Stream(stream) => {
                let gone = gone_entries(stream);
                if has_commands(stream, &gone) {
                    commands.stream(stream, gone, self.retention)?;
                } else {
                    let style = Style { dialect: Dialect::Redis, retention: self.retention, compresses: false };
                    commands.one(words!["RESTORE", key, "0", payload::dump(entry, style)])?;
                }
            }
            Value::Bloom(bloom) => {
                for (cursor, chunk) in (1_u64..).zip((0..).map_while(|number| bloom.dump(number))) {
                    commands.one(words!["BF.LOADCHUNK", key, cursor.to_string(), chunk])?;
                }
            }
        }
        entry
            .deadline_ms()
            .map_or(Ok(()), |deadline_ms| commands.one(words!["PEXPIREAT", key, deadline_ms.to_string()]))
    }
}

impl Commands<'_> {
    fn one(&mut self, words: &[&[u8]]) -> io::Result<()> {
        encode::array(self.out, words.len());
        for word in words {
            encode::bulk_start(self.out, word.len());
            for piece in word.chunks(PIECE_BYTES) {
                self.out.extend_from_slice(piece);
                self.offer()?;
            }
            encode::bulk_end(self.out);
        }
        Ok(())
    }

    /// `write` writes `width` words for an element.
    fn batches<T>(
        &mut self,
        command: &str,
        mut elements: impl ExactSizeIterator<Item = T>,
        width: usize,
        write: impl Fn(T, &mut Vec<u8>),
    ) -> io::Result<()> {
        while let count @ 1.. = elements.len().min(ELEMENTS_PER_COMMAND) {
            encode::array(self.out, 2 + count * width);
            words![command, self.key].iter().for_each(|word| encode::bulk(self.out, word));
            for element in elements.by_ref().take(count) {
                write(element, self.out);
                self.offer()?;
            }
        }
        Ok(())
    }

    fn offer(&mut self) -> io::Result<()> {
        if self.out.len() >= PIECE_BYTES { (self.drain)(self.out) } else { Ok(()) }
    }

    /// Only an entry that exists can be made pending or be recorded for a producer. So each that is gone comes back as a
    /// stand-in, and leaves again afterwards.
    fn stream(
        &mut self,
        stream: &Stream,
        mut gone: BTreeSet<StreamId>,
        default_retention: Retention,
    ) -> io::Result<()> {
        let (key, log, idempotency) = (self.key, stream.log(), stream.idempotency());
        if log.is_empty() && gone.is_empty() {
            gone.extend(StreamId::ZERO.next());
        }
        let mut stand_ins = gone.iter().peekable();
        for entry in log.range(StreamId::ZERO..=StreamId::MAX).map(Some).chain([None]) {
            while let Some(id) = stand_ins.next_if(|&&id| entry.is_none_or(|entry| id < entry.id)) {
                self.one(words!["XADD", key, id.text(), "", ""])?;
            }
            let Some(entry) = entry else { break };
            let (id, fields) = (entry.id.text(), Vec::from_iter(entry.fields().flatten()));
            self.one(&Vec::from_iter(
                words!["XADD", key, id].iter().copied().chain(fields.iter().map(|word| &**word)),
            ))?;
        }
        stream.groups().try_for_each(|(name, group)| self.group(name, group))?;
        let Retention { seconds, records } = idempotency.retention();
        if idempotency.retention() != default_retention || idempotency.record_count() > 0 {
            self.one(words![
                "XCFGSET",
                key,
                "IDMP-DURATION",
                seconds.to_string(),
                "IDMP-MAXSIZE",
                records.to_string()
            ])?;
        }
        for (producer, mut messages) in idempotency.producers() {
            messages
                .try_for_each(|(message, id)| self.one(words!["XIDMPRECORD", key, producer, message, id.text()]))?;
        }
        // Unlike deleting, trimming leaves no trace.
        for id in gone.iter().filter(|&&id| !log.is_empty() && id > log.first_id()) {
            self.one(words!["XDEL", key, id.text()])?;
        }
        if !gone.is_empty() {
            self.one(words!["XTRIM", key, "MAXLEN", log.len().to_string()])?;
        }
        let counters = log.counters();
        let (added, deleted) = (counters.entries_added.to_string(), counters.max_deleted_id.text());
        self.one(words!["XSETID", key, counters.last_id.text(), "ENTRIESADDED", added, "MAXDELETEDID", deleted])?;
        // A group cannot have read more entries than were added, so this comes last.
        for (name, group) in stream.groups() {
            let read = group.entries_read.map_or(-1, u64::cast_signed).to_string();
            self.one(words!["XGROUP", "SETID", key, name, group.last_id.text(), "ENTRIESREAD", read])?;
        }
        Ok(())
    }

    fn group(&mut self, name: &[u8], group: &Group) -> io::Result<()> {
        let key = self.key;
        self.one(words!["XGROUP", "CREATE", key, name, "0"])?;
        group.consumers().try_for_each(|it| self.one(words!["XGROUP", "CREATECONSUMER", key, name, it.name()]))?;
        for (id, delivery) in group.pending_by_time().filter_map(|(id, _)| Some((id.text(), group.delivery(id)?))) {
            let (time, count) = (delivery.time_ms.to_string(), delivery.count.to_string());
            match delivery.consumer {
                Some(consumer) => self.one(words![
                    "XCLAIM",
                    key,
                    name,
                    consumer,
                    "0",
                    id,
                    "TIME",
                    time,
                    "RETRYCOUNT",
                    count,
                    "JUSTID",
                    "FORCE"
                ]),
                None => self.one(words!["XNACK", key, name, "FAIL", "IDS", "1", id, "RETRYCOUNT", count, "FORCE"]),
            }?;
        }
        Ok(())
    }
}

/// The entries that are pending or recorded for a producer, but no longer in the log.
fn gone_entries(stream: &Stream) -> BTreeSet<StreamId> {
    let pending = stream.groups().flat_map(|(_, group)| group.pending_from(StreamId::ZERO).map(|(id, _)| id));
    let recorded = stream.idempotency().producers().flat_map(|(_, messages)| messages.map(|(_, id)| id));
    let mut finder = stream.log().finder();
    pending.chain(recorded).filter(|&id| !finder.contains(id)).collect()
}

/// XSETID, a counter that has wrapped, or RESTORE can leave a stream in a state that the commands for building one refuse.
fn has_commands(stream: &Stream, gone: &BTreeSet<StreamId>) -> bool {
    const MAX_COUNT: u64 = i64::MAX as u64;
    let (log, counters) = (stream.log(), stream.log().counters());
    let can_leave = |&id: &StreamId| {
        id != StreamId::ZERO && (log.is_empty() || id < log.first_id() || id <= counters.max_deleted_id)
    };
    (log.len() as u64..=MAX_COUNT).contains(&counters.entries_added)
        && counters.max_deleted_id <= counters.last_id
        && gone.iter().all(can_leave)
        && stream.groups().all(|(_, group)| {
            group.entries_read.is_none_or(|read| read <= counters.entries_added)
                && group.pending_from(StreamId::ZERO).all(|(_, delivery)| delivery.count <= MAX_COUNT)
        })
        && stream
            .idempotency()
            .producers()
            .all(|(name, mut messages)| !name.is_empty() && messages.all(|(message, _)| !message.is_empty()))
}
