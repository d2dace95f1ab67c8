//! The entries of a stream: packed nodes, in a map by the ID that each started with. No node is empty.

use std::iter;
use std::ops::RangeInclusive;

use triomphe::Arc;

use super::StreamId;
use super::map::Map;
use super::node::{Entries, Node, NodeLimits, StreamEntry};

#[derive(Clone, Default)]
pub struct Log {
    nodes: Map<StreamId, Arc<Node>>,
    len: usize,
    node_bytes: usize,
    counters: Counters,
}

/// What a stream remembers of entries that may be gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// New entries must come after this.
    pub last_id: StreamId,
    /// Trimming does not count as deleting.
    pub max_deleted_id: StreamId,
    pub entries_added: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Trim {
    pub threshold: Threshold,
    /// Whether to stop at a node of which a part would stay.
    pub is_approximate: bool,
    /// Stop at a node with which more entries than this might go.
    pub limit: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    MaxLen(usize),
    MinId(StreamId),
}

/// Looks entries up by ID, and goes on from the previous one when the IDs ascend.
pub struct Finder<'a> {
    log: &'a Log,
    /// An entry that was found, the last ID of its node, and the entries in between.
    place: Option<(StreamId, StreamId, Entries<'a>)>,
}

/// A new node starts with room for as much as the one before it took, up to this.
const MAX_RESERVED_BYTES: usize = 4096;

impl Log {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Offers the node after `last` to be moved, notes it there, and says whether there was one.
    pub(crate) fn move_node(&mut self, last: &mut Option<StreamId>, should_move: crate::ShouldMove<'_>) -> bool {
        let Some(&(id, _)) = self.nodes.iter_past(|&id| Some(id) <= *last).next() else { return false };
        *last = Some(id);
        self.nodes.get_mut(&id).and_then(Arc::get_mut).into_iter().for_each(|node| node.relocate(should_move));
        true
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    #[inline]
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Refuses, by returning false, a last ID below that of the last entry.
    #[must_use]
    pub fn set_counters(&mut self, counters: Counters) -> bool {
        let is_valid = self.last().is_none_or(|last| last.id <= counters.last_id);
        if is_valid {
            self.counters = counters;
        }
        is_valid
    }

    pub fn first(&self) -> Option<StreamEntry<'_>> {
        self.nodes.iter().next()?.1.entries().next()
    }

    /// The ID of the first entry, or zero.
    pub fn first_id(&self) -> StreamId {
        self.first().map_or(StreamId::ZERO, |entry| entry.id)
    }

    pub fn last(&self) -> Option<StreamEntry<'_>> {
        self.nodes.last_where(|_| true)?.1.entries().last()
    }

    pub fn finder(&self) -> Finder<'_> {
        Finder { log: self, place: None }
    }

    pub fn range(&self, ids: RangeInclusive<StreamId>) -> impl Iterator<Item = StreamEntry<'_>> {
        let (start, end) = ids.into_inner();
        let entries = self.nodes_in(start, end).flat_map(Node::entries);
        entries.skip_while(move |entry| entry.id < start).take_while(move |entry| entry.id <= end)
    }

    /// The entries after `id`.
    pub fn after(&self, id: StreamId) -> impl Iterator<Item = StreamEntry<'_>> {
        let start = id.next().filter(|_| id < self.counters.last_id);
        start.into_iter().flat_map(|start| self.range(start..=StreamId::MAX))
    }

    /// [`Log::range`] from its end.
    pub fn range_reversed(&self, ids: RangeInclusive<StreamId>) -> impl Iterator<Item = StreamEntry<'_>> {
        let (start, end) = ids.into_inner();
        let last = self.nodes.last_where(|&base| base <= end);
        iter::successors(last, |(later, _)| self.nodes.last_where(|base| base < later))
            .flat_map(move |(_, node)| Vec::from_iter(node.entries().take_while(|it| it.id <= end)).into_iter().rev())
            .take_while(move |entry| entry.id >= start)
    }

    /// How many entries are in a range, up to `max`. This reads the entries of at most two nodes.
    pub fn count(&self, ids: RangeInclusive<StreamId>, max: usize) -> usize {
        let (mut count, (start, end)) = (0, ids.into_inner());
        for node in self.nodes_in(start, end) {
            count += if start <= node.base && node.last <= end {
                node.len()
            } else {
                node.entries().skip_while(|it| it.id < start).take_while(|it| it.id <= end).take(max - count).count()
            };
            if count >= max {
                return max;
            }
        }
        count
    }

    /// Adds an entry of names and values, each shorter than 4 GiB. Refuses, by returning false, an ID that is not new.
    #[inline]
    #[must_use]
    pub fn append(&mut self, id: StreamId, fields: &[[&[u8]; 2]], limits: NodeLimits) -> bool {
        if id <= self.counters.last_id {
            return false;
        }
        match self.nodes.last_mut() {
            Some(node) if node.has_room(fields, limits) => edit(node, &mut self.node_bytes, |it| it.push(id, fields)),
            full => {
                // One that a frozen view shares is not worth a copy.
                let full = full.filter(|node| node.is_unique());
                let size = full.map_or(0, |node| edit(node, &mut self.node_bytes, Node::seal));
                let mut node = Node::new(id, fields, size.min(MAX_RESERVED_BYTES));
                node.push(id, fields);
                self.node_bytes += node.heap_bytes();
                self.nodes.insert(id, Arc::new(node));
            }
        }
        self.len += 1;
        self.counters.last_id = id;
        self.counters.entries_added = self.counters.entries_added.wrapping_add(1);
        true
    }

    /// Says whether there was such an entry.
    pub fn delete(&mut self, id: StreamId) -> bool {
        let Some(base) = self.node_of(id).map(|node| node.base) else { return false };
        let existed = self.delete_in(base, |other| (other <= id).then_some(other == id)) > 0;
        if existed {
            self.counters.max_deleted_id = self.counters.max_deleted_id.max(id);
        }
        existed
    }

    /// Removes the oldest entries, and returns how many. `progress` is told how many it has come across so far.
    #[inline]
    pub fn trim(&mut self, trim: Trim, mut progress: impl FnMut(usize)) -> usize {
        let old_len = self.len;
        while let Some((base, node)) = self.node_to_trim(trim, StreamId::ZERO, old_len) {
            if !trim.threshold.excludes_all(node, self.len) {
                if !trim.is_approximate {
                    self.trim_in(base, trim.threshold, &mut |_| true);
                }
                break;
            }
            self.len -= node.len();
            self.remove_node(base);
            progress(old_len - self.len);
        }
        old_len - self.len
    }

    /// Like [`Log::trim`], but asks about each entry and is never approximate. It ends soon after `end` and, as in Redis,
    /// with the first node of which the threshold alone would keep a part.
    pub fn trim_if(
        &mut self,
        trim: Trim,
        end: StreamId,
        mut may_remove: impl FnMut(StreamId) -> bool,
        mut progress: impl FnMut(usize),
    ) -> usize {
        let (old_len, mut passed, mut visited) = (self.len, StreamId::ZERO, 0);
        while let Some((base, node)) = self.node_to_trim(trim, passed, old_len).filter(|(base, _)| *base <= end) {
            (passed, visited) = (base, visited + node.len());
            let is_last = !trim.threshold.excludes_all(node, self.len);
            self.trim_in(base, trim.threshold, &mut may_remove);
            if is_last {
                break;
            }
            progress(visited);
        }
        old_len - self.len
    }

    /// How many entries had been added up to `id`, where that can be known.
    pub fn position_of(&self, id: StreamId) -> Option<u64> {
        let Counters { last_id, max_deleted_id, entries_added } = self.counters;
        if entries_added == 0 || self.is_empty() && id <= last_id {
            return Some(entries_added);
        }
        if id > last_id || id != StreamId::ZERO && id < max_deleted_id {
            return None;
        }
        if id == last_id {
            return Some(entries_added);
        }
        let first_id = self.first_id();
        let removed = entries_added.wrapping_sub(self.len as u64);
        (max_deleted_id < first_id && id <= first_id).then(|| removed.wrapping_add((id == first_id).into()))
    }

    /// Whether an entry from `id` on may have been deleted.
    pub(super) fn has_gaps_from(&self, id: StreamId) -> bool {
        !self.is_empty() && self.counters.max_deleted_id != StreamId::ZERO && id <= self.counters.max_deleted_id
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.nodes.heap_bytes() + self.node_bytes
    }

    fn node_of(&self, id: StreamId) -> Option<&Node> {
        self.nodes.last_where(|&base| base <= id).map(|(_, node)| &**node).filter(|node| id <= node.last)
    }

    fn nodes_in(&self, start: StreamId, end: StreamId) -> impl Iterator<Item = &Node> {
        let first = self.node_of(start).map_or(start, |node| node.base);
        let nodes = self.nodes.iter_past(move |&base| base < first);
        nodes.take_while(move |(base, _)| *base <= end).map(|(_, node)| &**node)
    }

    /// The node after the one at `passed`, unless trimming ends before it.
    #[inline]
    fn node_to_trim(&self, trim: Trim, passed: StreamId, old_len: usize) -> Option<(StreamId, &Node)> {
        if matches!(trim.threshold, Threshold::MaxLen(max_len) if self.len <= max_len) {
            return None;
        }
        let (base, node) = self.nodes.iter_past(|&base| base <= passed).next()?;
        let is_due = trim.threshold.excludes(*base, self.len) && old_len - self.len + node.len() <= trim.limit;
        is_due.then_some((*base, node))
    }

    fn trim_in(&mut self, base: StreamId, threshold: Threshold, may_remove: &mut impl FnMut(StreamId) -> bool) {
        let mut len = self.len;
        self.delete_in(base, |id| {
            threshold.excludes(id, len).then(|| may_remove(id)).inspect(|&removes| len -= usize::from(removes))
        });
    }

    /// [`Node::delete`] in the node at `base`. Returns how many entries went.
    fn delete_in(&mut self, base: StreamId, decide: impl FnMut(StreamId) -> Option<bool>) -> usize {
        let node = self.nodes.get_mut(&base).expect("the caller found the node");
        let old_len = node.len();
        edit(node, &mut self.node_bytes, |node| node.delete(decide));
        let deleted = old_len - node.len();
        if deleted == old_len {
            self.remove_node(base);
        }
        self.len -= deleted;
        deleted
    }

    fn remove_node(&mut self, base: StreamId) {
        self.node_bytes -= self.nodes.remove(&base).map_or(0, |node| node.heap_bytes());
    }
}

impl Threshold {
    /// Whether the entry with this ID must go while there are `len`.
    #[inline]
    fn excludes(self, id: StreamId, len: usize) -> bool {
        match self {
            Self::MaxLen(max_len) => len > max_len,
            Self::MinId(min_id) => id < min_id,
        }
    }

    #[inline]
    fn excludes_all(self, node: &Node, len: usize) -> bool {
        self.excludes(node.last, len - node.len() + 1)
    }
}

impl<'a> Finder<'a> {
    pub fn get(&mut self, id: StreamId) -> Option<StreamEntry<'a>> {
        let (last, mut entries) = match self.place {
            Some((previous, last, entries)) if previous < id && id <= last => (last, entries),
            _ => self.log.node_of(id).map(|node| (node.last, node.entries()))?,
        };
        entries
            .find(|entry| entry.id >= id)
            .filter(|entry| entry.id == id)
            .inspect(|_| self.place = Some((id, last, entries)))
    }

    pub fn contains(&mut self, id: StreamId) -> bool {
        self.get(id).is_some()
    }
}

#[inline]
fn edit<R>(node: &mut Arc<Node>, total_bytes: &mut usize, change: impl FnOnce(&mut Node) -> R) -> R {
    *total_bytes -= node.heap_bytes();
    let result = change(Arc::make_mut(node));
    *total_bytes += node.heap_bytes();
    result
}
