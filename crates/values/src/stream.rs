//! A stream: a log of entries, the groups that read it, and what it remembers of its producers.
//!
//! Every part is a copy-on-write tree, so a frozen view is O(1) however many entries, groups or pending entries there
//! are. A stream is always a large value, and stays in the keyspace when it is empty.
//!
//! To save one, read [`Stream::log`], [`Stream::groups`] and [`Stream::idempotency`]. To rebuild it, go through
//! [`Log::append`] and then [`Log::set_counters`], [`Stream::create_group`] and [`Stream::edit_group`], and
//! [`Idempotency::record`] and then its counters.

mod group;
mod id;
mod idempotency;
mod log;
mod map;
mod name;
mod node;
#[cfg(test)]
mod tests;

pub use self::group::{Consumer, Delivery, Group};
pub use self::id::{IdText, StreamId};
pub use self::idempotency::{Idempotency, Retention};
pub use self::log::{Counters, Finder, Log, Threshold, Trim};
use self::map::Map;
use self::name::Name;
pub use self::node::{NodeLimits, StreamEntry};
use crate::Entry;
use crate::entry::Body;
use crate::large::Large;

#[derive(Clone)]
pub struct Stream {
    log: Log,
    groups: Map<Name, Group>,
    /// What the groups and their names take outside the map.
    group_bytes: usize,
    idempotency: Idempotency,
}

impl Entry {
    pub fn new_stream(key: &[u8], retention: Retention) -> Self {
        let idempotency = Idempotency::new(retention);
        let stream = Stream { log: Log::default(), groups: Map::default(), group_bytes: 0, idempotency };
        Self::large(key, Large::Stream(Box::new(stream)), None)
    }

    #[inline]
    pub fn as_stream(&self) -> Option<&Stream> {
        if let Body::Large(Large::Stream(stream)) = self.body() { Some(stream) } else { None }
    }

    #[inline]
    pub fn as_stream_mut(&mut self) -> Option<&mut Stream> {
        self.as_stream()?;
        if let Large::Stream(stream) = self.large_mut()? { Some(stream) } else { None }
    }
}

impl Stream {
    #[inline]
    pub fn log(&self) -> &Log {
        &self.log
    }

    #[inline]
    pub fn log_mut(&mut self) -> &mut Log {
        &mut self.log
    }

    pub fn idempotency(&self) -> &Idempotency {
        &self.idempotency
    }

    /// A new record may bring [`Entry::field_deadline_ms`] forward.
    pub fn idempotency_mut(&mut self) -> &mut Idempotency {
        &mut self.idempotency
    }

    pub fn group(&self, name: &[u8]) -> Option<&Group> {
        self.groups.get(name)
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// In the order of their names.
    pub fn groups(&self) -> impl Iterator<Item = (&[u8], &Group)> {
        self.groups.iter().map(|(name, group)| (&**name, group))
    }

    /// Adds a group that has read up to `last_id`, and says whether the name was free.
    pub fn create_group(&mut self, name: &[u8], last_id: StreamId, entries_read: Option<u64>) -> bool {
        let is_free = self.group(name).is_none();
        if is_free {
            self.groups.insert(name.into(), Group::new(last_id, entries_read));
            self.group_bytes += Name::heap_bytes(name);
        }
        is_free
    }

    /// Takes a group out, so that the caller decides where it is freed.
    pub fn remove_group(&mut self, name: &[u8]) -> Option<Group> {
        self.groups.remove(name).inspect(|group| self.group_bytes -= Name::heap_bytes(name) + group.heap_bytes())
    }

    /// Lets `edit` change a group, if there is one of that name.
    pub fn edit_group<R>(&mut self, name: &[u8], edit: impl FnOnce(&mut Group, &Log) -> R) -> Option<R> {
        let group = self.groups.get_mut(name)?;
        self.group_bytes -= group.heap_bytes();
        let result = edit(group, &self.log);
        self.group_bytes += group.heap_bytes();
        Some(result)
    }

    /// Whether some group has yet to read or to acknowledge this ID.
    pub fn is_referenced(&self, id: StreamId) -> bool {
        is_referenced(&self.groups, id)
    }

    /// Like [`Log::trim`], but spares the entries that are referenced. If an entry went after one that stayed, this also
    /// returns the last that did.
    pub fn trim_acknowledged(&mut self, trim: Trim, progress: impl FnMut(usize)) -> (usize, Option<StreamId>) {
        let groups = &self.groups;
        let read_by_all = groups.iter().map(|(_, group)| group.last_id).min().unwrap_or(StreamId::MAX);
        let (mut has_spared, mut last_gap) = (false, None);
        let may_remove = |id| {
            let is_spared = is_referenced(groups, id);
            has_spared |= is_spared;
            if has_spared && !is_spared {
                last_gap = Some(id);
            }
            !is_spared
        };
        (self.log.trim_if(trim, read_by_all, may_remove, progress), last_gap)
    }

    pub fn heap_bytes(&self) -> usize {
        let groups = self.groups.heap_bytes() + self.group_bytes;
        size_of::<Self>() + self.log.heap_bytes() + groups + self.idempotency.heap_bytes()
    }
}

fn is_referenced(groups: &Map<Name, Group>, id: StreamId) -> bool {
    groups.iter().any(|(_, group)| group.last_id < id || group.delivery(id).is_some())
}
