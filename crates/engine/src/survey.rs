//! Walks over all databases that find what fills the memory.
//!
//! Writes keep no index of sizes. Instead a walk goes through the tables' buckets, where an entry's handle gives a bound
//! on its size, and reads only the entries that may matter. It holds one shard for one segment at a time, so it has
//! SCAN's guarantee, and cannot be part of a transaction or a script.

mod prefixes;

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ochre_values::{Entry, Kind};

pub(crate) use self::prefixes::{Group, groups};
use crate::context::Context;
use crate::key::{DbId, KEY_SHARDS};
use crate::lock::{Obstacle, ShardId};
use crate::stats::Census;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BigKey {
    pub(crate) bytes: usize,
    pub(crate) db: DbId,
    pub(crate) name: Box<[u8]>,
    pub(crate) kind: Kind,
    pub(crate) elements: u64,
    pub(crate) ttl_ms: Option<i64>,
}

/// A key's part of a bucket: 64 bytes for eight.
const SLOT_BYTES: usize = 8;
/// The handles of small entries rarely leave room for a size above this.
pub(crate) const LARGE_BYTES: usize = 16 * 1024 + SLOT_BYTES;
/// A search looks above each of these sizes in turn, until it has enough keys. Each step reads many more entries.
const FLOORS: [usize; 3] = [LARGE_BYTES, 1024 + SLOT_BYTES, 0];
/// A walk over more keys than this leaves the worker.
const MAX_QUICK_KEYS: i64 = 1000;

/// What MEMORY USAGE gives.
pub(crate) fn bytes_of(entry: &Entry) -> usize {
    entry.memory_bytes() + SLOT_BYTES
}

/// The keys of all databases, and how many of them have a deadline.
pub(crate) fn key_counts(cx: &Context<'_>) -> (i64, i64) {
    let censuses = (0..cx.config.databases).map(|db| cx.engine.census(DbId(db)));
    censuses.fold((0, 0), |sums, Census { keys, expiring, .. }| (sums.0 + keys, sums.1 + expiring))
}

/// The `count` largest keys, in descending order.
pub(crate) fn largest(cx: &mut Context<'_>, count: usize) -> Result<Vec<BigKey>, Obstacle> {
    let mut found = Vec::new();
    for floor in FLOORS {
        found = largest_above(cx, floor, count)?;
        if found.len() == count {
            break;
        }
    }
    Ok(found)
}

/// The same among the keys of more than `floor` bytes.
pub(crate) fn largest_above(cx: &mut Context<'_>, floor: usize, count: usize) -> Result<Vec<BigKey>, Obstacle> {
    let (floor, mut found, mut walk) = (Cell::new(floor), BinaryHeap::new(), Walk::start(cx));
    while walk.has_more() {
        let select = |max_bytes| (max_bytes > floor.get()).then_some(());
        walk.step(cx, select, |(), db, entry, ttl_ms| {
            let bytes = bytes_of(entry);
            if bytes <= floor.get() {
                return;
            }
            if found.len() == count {
                found.pop();
            }
            let (name, kind, elements) = (entry.key().into(), entry.kind(), entry.elements());
            found.push(Reverse(BigKey { bytes, db, name, kind, elements, ttl_ms }));
            if let Some(Reverse(least)) = found.peek().filter(|_| found.len() == count) {
                floor.set(least.bytes);
            }
        })?;
    }
    let mut found = Vec::from_iter(found.into_iter().map(|Reverse(key)| key));
    found.sort_by(|one, other| other.bytes.cmp(&one.bytes).then_with(|| one.cmp(other)));
    Ok(found)
}

/// A place in the order of shards, databases and hashes.
struct Walk {
    shard: u16,
    db: DbId,
    cursor: u32,
    is_long: bool,
}

impl Walk {
    fn start(cx: &mut Context<'_>) -> Self {
        assert!(!cx.is_nested, "a walk lets go of its locks");
        // An earlier try may have left this one the token, with which no shard would be let go.
        cx.db.leave();
        let is_long = key_counts(cx).0 > MAX_QUICK_KEYS;
        if is_long {
            cx.engine.host.hand_off();
        }
        Self { shard: 0, db: DbId(0), cursor: 0, is_long }
    }

    fn has_more(&self) -> bool {
        self.shard < KEY_SHARDS
    }

    /// Surveys one segment under its lock. `select` picks entries by a bound on [`bytes_of`], and `visit` gets the live
    /// ones among them, with their TTLs in milliseconds.
    fn step<T: Copy>(
        &mut self,
        cx: &mut Context<'_>,
        mut select: impl FnMut(usize) -> Option<T>,
        mut visit: impl FnMut(T, DbId, &Entry, Option<i64>),
    ) -> Result<(), Obstacle> {
        let (shard, was_patient) = (ShardId(self.shard), cx.db.held.patient);
        // A long walk waits rather than start again.
        cx.db.held.patient |= self.is_long;
        let locked = cx.db.visit(shard).map(drop);
        cx.db.held.patient = was_patient;
        locked?;
        let now_ms = cx.db.now_ms();
        let mut tables = cx.db.held.get(shard).tables().skip_while(|(db, _)| *db < self.db);
        let next = tables.next().and_then(|(db, table)| {
            let cursor = if db == self.db { self.cursor } else { 0 };
            let select = |max_bytes: usize| select(max_bytes.saturating_add(SLOT_BYTES));
            let rest = table.survey(cursor, select, |reason, entry| {
                let ttl_ms = entry.deadline_ms().map(|deadline_ms| deadline_ms.saturating_sub(now_ms));
                if ttl_ms.is_none_or(|ttl_ms| ttl_ms >= 0) {
                    visit(reason, db, entry, ttl_ms);
                }
            });
            rest.map(|cursor| (db, cursor)).or_else(|| Some((tables.next()?.0, 0)))
        });
        drop(tables);
        self.shard += u16::from(next.is_none());
        (self.db, self.cursor) = next.unwrap_or_default();
        cx.db.leave();
        Ok(())
    }
}
