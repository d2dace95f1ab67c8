//! A stream.
//!
//! ```text
//! nodes      count, (base ID, listpack)...
//! counters   length, last ID; from form 2: first ID, greatest deleted ID, entries added
//! groups     count, (name, last ID, from form 2: entries read, deliveries, consumers, from form 5: released IDs)...
//! producers  from form 4: retention, count, (name, count, (message, ID)...)..., records added, duplicates
//! ```
//!
//! A node's listpack starts with its numbers of live and deleted entries, a count of names, the names, and a zero. Each
//! entry is then its flags, its ID as a difference from the base, either values for those names or a count and pairs,
//! and the number of words that it took.

use std::collections::BTreeMap;
use std::io;

use ochre_values::Entry;
use ochre_values::number::parse_i64;
use ochre_values::stream::{Counters, Delivery, Group, Log, Retention, Stream, StreamEntry, StreamId};

use super::{Form, Limits};
use crate::fault::{Fault, ensure, ensure_room};
use crate::packed::{Listpack, listpack};
use crate::wire::{Reader, Stored, Word, Writer};

const DELETED: i64 = 1;
const SAME_NAMES: i64 = 2;
/// Redis's defaults for a node.
pub(super) const NODE_ENTRIES: usize = 100;
pub(super) const NODE_BYTES: usize = 4096;
/// Entries share their node's names, so a crafted node could stand for far more than it takes. This is the bound.
const MAX_EXPANSION: usize = 256;
const DAMAGED: &str = "a node of a stream is damaged";

/// A stored stream, split up but not checked.
pub(super) struct Parts<'a> {
    nodes: Vec<[Stored<'a>; 2]>,
    len: u64,
    counters: Counters,
    groups: Vec<GroupParts<'a>>,
    idempotency: Option<IdempotencyParts<'a>>,
}

struct GroupParts<'a> {
    name: Stored<'a>,
    last_id: StreamId,
    entries_read: Option<u64>,
    /// Each with its time and count.
    deliveries: Vec<(StreamId, (i64, u64))>,
    consumers: Vec<ConsumerParts<'a>>,
    released: Vec<StreamId>,
}

struct ConsumerParts<'a> {
    name: Stored<'a>,
    seen_ms: i64,
    active_ms: i64,
    pending: Vec<StreamId>,
}

struct IdempotencyParts<'a> {
    retention: [u64; 2],
    producers: Vec<(Stored<'a>, Vec<(Stored<'a>, StreamId)>)>,
    added: u64,
    duplicates: u64,
}

impl<'a> Parts<'a> {
    pub(super) fn read(reader: &mut Reader<'a>, form: Form) -> Result<Self, Fault> {
        let nodes = several(reader, |it| Ok([it.stored()?, it.stored()?]))?;
        let (len, last_id) = (reader.length()?, read_id(reader)?);
        let mut counters = Counters { last_id, max_deleted_id: StreamId::ZERO, entries_added: len };
        if form >= Form::Stream2 {
            let _first_id = read_id(reader)?;
            (counters.max_deleted_id, counters.entries_added) = (read_id(reader)?, reader.length()?);
        }
        let groups = several(reader, |it| GroupParts::read(it, form))?;
        let idempotency = (form >= Form::Stream4).then(|| IdempotencyParts::read(reader)).transpose()?;
        Ok(Self { nodes, len, counters, groups, idempotency })
    }

    pub(super) fn build(self, key: &[u8], limits: &Limits) -> Result<Entry, Fault> {
        let retention = self.idempotency.as_ref().map_or(Ok(limits.retention), IdempotencyParts::retention)?;
        let mut entry = Entry::new_stream(key, retention);
        let stream = entry.as_stream_mut().expect("it is a stream");
        for [base, node] in self.nodes {
            let base = <[u8; 16]>::try_from(&*base.word()?).map_err(|_| Fault::Malformed(DAMAGED))?;
            read_node(u128::from_be_bytes(base).into(), &node.word()?, stream.log_mut(), limits)?;
            ensure_room(stream.heap_bytes(), limits.max_bytes)?;
        }
        ensure(stream.log().len() as u64 == self.len, "a stream's length is wrong")?;
        ensure(stream.log_mut().set_counters(self.counters), "a stream has an entry past its last ID")?;
        for group in self.groups {
            let name = group.name.word()?;
            ensure(stream.create_group(&name, group.last_id, group.entries_read), "a stream has a group twice")?;
            stream.edit_group(&name, |target, log| group.fill(target, log)).expect("the group exists")?;
        }
        if let Some(parts) = self.idempotency {
            let idempotency = stream.idempotency_mut();
            for (producer, messages) in parts.producers {
                let producer = producer.word()?;
                for (message, id) in messages {
                    idempotency.record(&producer, &message.word()?, id);
                }
            }
            (idempotency.added, idempotency.duplicates) = (parts.added, parts.duplicates);
        }
        Ok(entry)
    }
}

impl<'a> GroupParts<'a> {
    fn read(reader: &mut Reader<'a>, form: Form) -> Result<Self, Fault> {
        let (name, last_id) = (reader.stored()?, read_id(reader)?);
        let entries_read = (form >= Form::Stream2).then(|| reader.length()).transpose()?;
        let deliveries = several(reader, |it| Ok((read_raw_id(it)?, (it.integer(8)?, it.length()?))))?;
        let consumers = several(reader, |it| {
            let (name, seen_ms) = (it.stored()?, it.integer(8)?);
            let active_ms = if form >= Form::Stream3 { it.integer(8)? } else { seen_ms };
            Ok(ConsumerParts { name, seen_ms, active_ms, pending: several(it, read_raw_id)? })
        })?;
        let released = if form >= Form::Stream5 { several(reader, read_raw_id)? } else { Vec::new() };
        Ok(Self { name, last_id, entries_read, deliveries, consumers, released })
    }

    fn fill(&self, group: &mut Group, log: &Log) -> Result<(), Fault> {
        group.entries_read = match self.entries_read {
            None => log.position_of(self.last_id),
            known => known.filter(|&read| read != u64::MAX),
        };
        let names: Vec<_> = self.consumers.iter().map(|consumer| consumer.name.word()).collect::<Result<_, _>>()?;
        let mut owners = BTreeMap::new();
        for (parts, name) in self.consumers.iter().zip(&names) {
            ensure(group.consumer(name).is_none(), "a group has a consumer twice")?;
            group.consumer_or_new(name, parts.seen_ms).active_ms = Some(parts.active_ms).filter(|&ms| ms != -1);
            owners.extend(parts.pending.iter().map(|&id| (id, &**name)));
        }
        let deliveries = BTreeMap::from_iter(self.deliveries.iter().copied());
        // Released entries are handed out again in the order in which they are stored.
        let claims =
            self.released.iter().map(|&id| (id, None)).chain(owners.iter().map(|(&id, &name)| (id, Some(name))));
        for (id, consumer) in claims {
            let &(time_ms, count) = deliveries.get(&id).ok_or(Fault::Malformed("a consumer's entry is not pending"))?;
            group.set_delivery(id, Delivery { consumer, time_ms, count });
        }
        let claimed = self.released.len() + self.consumers.iter().map(|it| it.pending.len()).sum::<usize>();
        ensure([self.deliveries.len(), claimed] == [group.pending_count(); 2], "a pending entry has no single owner")
    }
}

impl<'a> IdempotencyParts<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Fault> {
        let retention = [reader.length()?, reader.length()?];
        let producers = several(reader, |it| Ok((it.stored()?, several(it, |it| Ok((it.stored()?, read_id(it)?)))?)))?;
        Ok(Self { retention, producers, added: reader.length()?, duplicates: reader.length()? })
    }

    fn retention(&self) -> Result<Retention, Fault> {
        match self.retention {
            [seconds @ 1..=86_400, records @ 1..=10_000] => {
                Ok(Retention { seconds: seconds as u32, records: records as u32 })
            }
            _ => Err(Fault::Malformed("a stream's settings for idempotency are out of range")),
        }
    }
}

fn several<'a, T>(
    reader: &mut Reader<'a>,
    mut read: impl FnMut(&mut Reader<'a>) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    (0..reader.count()?).map(|_| read(reader)).collect()
}

fn read_id(reader: &mut Reader<'_>) -> Result<StreamId, Fault> {
    Ok(StreamId { ms: reader.length()?, sequence: reader.length()? })
}

fn read_raw_id(reader: &mut Reader<'_>) -> Result<StreamId, Fault> {
    Ok(u128::from_be_bytes(reader.array()?).into())
}

fn read_node(base: StreamId, bytes: &[u8], log: &mut Log, limits: &Limits) -> Result<(), Fault> {
    let words = listpack(bytes, limits.max_words())?;
    append_entries(base, &words, bytes.len().saturating_mul(MAX_EXPANSION).min(limits.max_bytes), log, limits)
        .ok_or(Fault::Malformed(DAMAGED))
}

fn append_entries(
    base: StreamId,
    mut rest: &[Word<'_>],
    mut budget: usize,
    log: &mut Log,
    limits: &Limits,
) -> Option<()> {
    fn integer(rest: &mut &[Word<'_>]) -> Option<i64> {
        parse_i64(rest.split_off_first()?)
    }
    fn counted<'a, 'w>(rest: &mut &'a [Word<'w>], width: usize) -> Option<&'a [Word<'w>]> {
        let count = usize::try_from(integer(rest)?).ok()?;
        rest.split_off(..count.checked_mul(width)?)
    }
    let (mut live, _deleted) = (integer(&mut rest)?, integer(&mut rest)?);
    let (names, _zero) = (counted(&mut rest, 1)?, integer(&mut rest)?);
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let flags = integer(&mut rest)?;
        let ms = base.ms.wrapping_add_signed(integer(&mut rest)?);
        let id = StreamId { ms, sequence: base.sequence.wrapping_add_signed(integer(&mut rest)?) };
        fields.clear();
        if flags & SAME_NAMES == 0 {
            fields.extend(counted(&mut rest, 2)?.as_chunks().0.iter().map(|[name, value]| [&**name, &**value]));
        } else {
            fields.extend(names.iter().zip(rest.split_off(..names.len())?).map(|(name, value)| [&**name, &**value]));
        }
        integer(&mut rest)?;
        if flags & DELETED == 0 {
            budget = budget.checked_sub(fields.iter().map(|[name, _]| name.len()).sum())?;
            live = live.checked_sub(1)?;
            (!fields.is_empty() && log.append(id, &fields, limits.stream_node)).then_some(())?;
        }
    }
    (live == 0).then_some(())
}

pub(super) fn choose(stream: &Stream, default_retention: Retention) -> Form {
    let idempotency = stream.idempotency();
    if stream.groups().any(|(_, group)| group.released_count() > 0) {
        Form::Stream5
    } else if idempotency.added > 0 || idempotency.record_count() > 0 || idempotency.retention() != default_retention {
        Form::Stream4
    } else {
        Form::Stream3
    }
}

pub(super) fn write(stream: &Stream, form: Form, writer: &mut Writer<'_>) -> io::Result<()> {
    let (log, counters) = (stream.log(), stream.log().counters());
    let mut nodes = 0;
    for_each_node(log, |_| {
        nodes += 1;
        writer.pause_at(nodes)
    })?;
    writer.count(nodes);
    let mut listpack = Listpack::new();
    for_each_node(log, |entries| {
        writer.count(size_of::<u128>());
        write_raw_id(entries[0].id, writer);
        pack_node(entries, &mut listpack);
        listpack.finish(|bytes| writer.string(bytes))
    })?;
    writer.count(log.len());
    [counters.last_id, log.first_id(), counters.max_deleted_id].into_iter().for_each(|id| write_id(id, writer));
    writer.length(counters.entries_added);
    writer.count(stream.group_count());
    for (name, group) in stream.groups() {
        writer.string(name)?;
        write_group(group, form, writer)?;
    }
    if form >= Form::Stream4 {
        let idempotency = stream.idempotency();
        writer.length(idempotency.retention().seconds.into());
        writer.length(idempotency.retention().records.into());
        writer.count(idempotency.producer_count());
        for (name, messages) in idempotency.producers() {
            let messages = Vec::from_iter(messages);
            writer.string(name)?;
            writer.count(messages.len());
            messages.into_iter().try_for_each(|(message, id)| writer.string(message).map(|()| write_id(id, writer)))?;
        }
        writer.length(idempotency.added);
        writer.length(idempotency.duplicates);
    }
    Ok(())
}

fn for_each_node<'a>(log: &'a Log, mut visit: impl FnMut(&[StreamEntry<'a>]) -> io::Result<()>) -> io::Result<()> {
    let (mut entries, mut size) = (Vec::new(), 0);
    for entry in log.range(StreamId::ZERO..=StreamId::MAX) {
        // Names count even where they will be shared, or long ones that differ could overflow a listpack.
        let entry_size: usize = entry.fields().map(|[name, value]| name.len() + value.len() + 2).sum();
        if entries.len() == NODE_ENTRIES || !entries.is_empty() && size + entry_size > NODE_BYTES {
            visit(&entries)?;
            entries.clear();
            size = 0;
        }
        entries.push(entry);
        size += entry_size;
    }
    if entries.is_empty() { Ok(()) } else { visit(&entries) }
}

fn pack_node(entries: &[StreamEntry<'_>], listpack: &mut Listpack) {
    let (base, names) = (entries[0].id, Vec::from_iter(entries[0].fields().map(|[name, _]| name)));
    [entries.len(), 0, names.len()].into_iter().for_each(|count| listpack.push_integer(count as i64));
    names.iter().for_each(|name| listpack.push(name));
    listpack.push_integer(0);
    for entry in entries {
        let count = entry.fields().len() as i64;
        let has_same_names =
            count == names.len() as i64 && entry.fields().zip(&names).all(|([name, _], known)| *name == **known);
        listpack.push_integer(if has_same_names { SAME_NAMES } else { 0 });
        listpack.push_integer(entry.id.ms.wrapping_sub(base.ms).cast_signed());
        listpack.push_integer(entry.id.sequence.wrapping_sub(base.sequence).cast_signed());
        if has_same_names {
            entry.fields().for_each(|[_, value]| listpack.push(&value));
        } else {
            listpack.push_integer(count);
            entry.fields().flatten().for_each(|word| listpack.push(&word));
        }
        listpack.push_integer(if has_same_names { count + 3 } else { 2 * count + 4 });
    }
}

fn write_group(group: &Group, form: Form, writer: &mut Writer<'_>) -> io::Result<()> {
    write_id(group.last_id, writer);
    writer.length(group.entries_read.unwrap_or(u64::MAX));
    writer.count(group.pending_count());
    for (id, delivery) in group.pending_from(StreamId::ZERO) {
        write_raw_id(id, writer);
        writer.bytes(delivery.time_ms.to_le_bytes());
        writer.length(delivery.count);
        writer.offer()?;
    }
    writer.count(group.consumer_count());
    for consumer in group.consumers() {
        writer.string(consumer.name())?;
        writer.bytes(consumer.seen_ms.to_le_bytes());
        writer.bytes(consumer.active_ms.unwrap_or(-1).to_le_bytes());
        write_raw_ids(consumer.pending_count(), group.pending_of(consumer, StreamId::ZERO).map(|(id, _)| id), writer)?;
    }
    if form < Form::Stream5 {
        return Ok(());
    }
    let is_released = |&id: &StreamId| group.delivery(id).is_some_and(|delivery| delivery.consumer.is_none());
    write_raw_ids(group.released_count(), group.pending_by_time().map(|(id, _)| id).filter(is_released), writer)
}

fn write_id(id: StreamId, writer: &mut Writer<'_>) {
    writer.length(id.ms);
    writer.length(id.sequence);
}

fn write_raw_id(id: StreamId, writer: &mut Writer<'_>) {
    writer.bytes(u128::from(id).to_be_bytes());
}

fn write_raw_ids(count: usize, ids: impl Iterator<Item = StreamId>, writer: &mut Writer<'_>) -> io::Result<()> {
    writer.count(count);
    ids.take(count).try_for_each(|id| {
        write_raw_id(id, writer);
        writer.offer()
    })
}
