//! Checksums of data that equal Redis's, so that a copy in either server can be checked against the other.
//!
//! What has an order is *chained*: the SHA-1 of each part is XORed in, and the result hashed again. What has none is
//! only XORed in. A deadline counts by its presence, not its time.

use std::collections::BTreeMap;

use ochre_values::number::format_f64_for_digest;
use ochre_values::stream::StreamId;
use ochre_values::{Collection, Entry, Value};
use sha1::{Digest, Sha1};

use crate::args::Args;
use crate::context::Context;
use crate::error::Outcome;
use crate::key::{DbId, KEY_SHARDS};
use crate::lock::ShardId;

#[derive(Clone, Copy, Default)]
struct Checksum([u8; 20]);

pub(super) fn everything(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.host.hand_off();
    cx.barrier()?;
    let mut databases = BTreeMap::<DbId, Checksum>::new();
    for shard in (0..KEY_SHARDS).map(ShardId) {
        for (db, table) in cx.db.held.get(shard).tables().filter(|(_, table)| !table.is_empty()) {
            let sum = databases.entry(db).or_default();
            *sum = table.iter().fold(*sum, |sum, entry| sum.add(Checksum::default().chain(entry.key()).value(entry).0));
        }
    }
    let total =
        databases.into_iter().fold(Checksum::default(), |total, (db, sum)| total.chain(db.0.to_be_bytes()).xor(sum.0));
    cx.reply.simple(total.hex());
    Ok(())
}

pub(super) fn values(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.db.held.take_token()?;
    cx.reply.array(args.len() - 2);
    for key in args.keys(2..args.len()) {
        // No lookup, which would remove a key that has expired: tests compare such keys too.
        let table = cx.db.held.get(key.shard()).table(cx.db.id);
        let entry = table.and_then(|table| table.find_mut(key.place.hash, &key));
        cx.engine.expect_work(entry.as_ref().map_or(0, |entry| entry.memory_bytes()));
        cx.reply.simple(entry.map_or_else(Checksum::default, |entry| Checksum::default().value(entry)).hex());
    }
    Ok(())
}

impl Checksum {
    fn value(self, entry: &Entry) -> Self {
        let typed = |number: u32| self.chain(number.to_be_bytes());
        let pair = |first: &[u8], second: &[u8]| Self::default().chain(first).chain(second);
        let sum = match entry.value() {
            Value::String(text) => typed(0).chain(text.bytes()),
            Value::List(list) => list.iter().fold(typed(1), Self::chain),
            Value::Set(set) => set.iter().fold(typed(2), Self::add),
            Value::SortedSet(set) => set
                .iter()
                .map(|(member, score)| pair(member, format_f64_for_digest(score).as_ref()).0)
                .fold(typed(3), Self::add),
            Value::Hash(hash) => hash.iter().fold(typed(4), |sum, field| {
                let own = pair(field.name, field.value);
                sum.add(if field.deadline_ms.is_some() { own.add("!!hexpire!!") } else { own }.0)
            }),
            Value::Stream(stream) => stream.log().after(StreamId::ZERO).fold(typed(6), |sum, entry| {
                let id = format!("{}.{}", entry.id.ms, entry.id.sequence);
                entry.fields().flatten().fold(sum.chain(id), Self::chain)
            }),
            // Redis's number for a module's type. The bits, and so the checksum, are ochre's own.
            Value::Bloom(filter) => (0..).map_while(|number| filter.dump(number)).fold(typed(5), Self::chain),
        };
        if entry.deadline_ms().is_some() { sum.add("!!expire!!") } else { sum }
    }

    fn chain(self, part: impl AsRef<[u8]>) -> Self {
        Self(Sha1::digest(self.add(part).0).into())
    }

    fn add(self, part: impl AsRef<[u8]>) -> Self {
        self.xor(Sha1::digest(part).into())
    }

    fn xor(self, other: [u8; 20]) -> Self {
        Self(std::array::from_fn(|index| self.0[index] ^ other[index]))
    }

    fn hex(self) -> String {
        self.0.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
