//! Moves values to new allocations, so that the allocator can give up the pages that they leave.
//!
//! What another entry or a frozen view shares stays where it is: moving it would make a second copy.

use crate::Entry;
use crate::entry::Body;
use crate::large::Large;
use crate::stream::StreamId;

/// Judges an allocation by an address inside it. It is told of nothing but live allocations of the global allocator.
pub type ShouldMove<'a> = &'a mut dyn FnMut(usize) -> bool;

/// How far the chunks of a value have been offered. Changes to the value meanwhile only make it miss some.
#[derive(Default)]
pub struct ChunkCursor {
    /// For each of the value's trees.
    ranks: [usize; 2],
    stream_node: Option<StreamId>,
}

impl Entry {
    /// Moves the entry's own allocation.
    pub fn move_entry(&mut self) {
        *self = self.clone();
    }

    /// Moves what a large value has besides its chunks, if that should move.
    pub fn move_head(&mut self, should_move: ShouldMove<'_>) {
        if let Body::Large(large) = self.body()
            && !self.has_views()
            && should_move(std::ptr::from_ref(large).addr())
        {
            self.set_large(large.clone());
        }
    }

    /// Offers the next chunk of each of a large value's trees, and says whether there may be more.
    pub fn move_chunk(&mut self, cursor: &mut ChunkCursor, should_move: ShouldMove<'_>) -> bool {
        let [first, second] = &mut cursor.ranks;
        match if self.has_views() { None } else { self.large_mut() } {
            Some(Large::List(list)) => list.move_chunk(first, should_move),
            Some(Large::Hash(table)) => table.move_leaves([first, second], should_move),
            Some(Large::Set(members)) => members.move_leaf(first, should_move),
            Some(Large::SortedSet(ranking)) => ranking.move_leaves([first, second], should_move),
            Some(Large::Stream(stream)) => stream.log_mut().move_node(&mut cursor.stream_node, should_move),
            // These lie in whole pages, or are all head.
            Some(Large::String(_) | Large::Bloom(_) | Large::ExpiringHash(_)) | None => false,
        }
    }
}
