//! A large list: a B-tree of chunks, ordered by position, in which each link counts the elements below it.
//!
//! Every node is shared and copied on write. So a clone is O(1), and the first write after one copies a chunk and the
//! few branches above it. A flat deque of chunks would make the clone, and seeking, linear.
//!
//! All leaves are equally deep, and only the root may be empty. Neighbours merge once they fit in three quarters of a
//! node. A record larger than a chunk is alone in its own, which is never written to, and so never copied.

use std::ops::Range;

use triomphe::Arc;

use super::chunk::{CHUNK_BYTES, Chunk};
use super::packed::{Packed, Record};
use crate::entry::size_class;

const FANOUT: usize = if cfg!(test) { 8 } else { 64 };
const MERGED_FILL: usize = CHUNK_BYTES / 4 * 3;
/// A node and its reference count.
const NODE_BYTES: usize = size_of::<Node>() + size_of::<usize>();

#[derive(Clone)]
pub(crate) struct LargeList {
    root: Link,
}

#[derive(Clone)]
struct Link {
    weight: Weight,
    /// How full the node is, where [`CHUNK_BYTES`] is full for a branch too.
    fill: usize,
    node: Arc<Node>,
}

#[derive(Clone)]
enum Node {
    Leaf(Chunk),
    Branch(Vec<Link>),
}

/// Totals over a subtree.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Weight {
    count: usize,
    packed_bytes: usize,
    heap_bytes: usize,
}

/// The new siblings that must follow a node after a change to it. Almost always none, which allocates nothing.
type Overflow = Vec<Link>;

impl LargeList {
    pub(super) fn new(run: Packed<'_>) -> Self {
        let mut list = Self { root: Link::leaf(&[], 0) };
        run.records().for_each(|record| list.insert_parts(list.len(), &[record], record.len()));
        list
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.root.weight.count
    }

    /// The size of all the records.
    #[inline]
    pub(super) fn packed_bytes(&self) -> usize {
        self.root.weight.packed_bytes
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.root.weight.heap_bytes
    }

    /// The chunk that has the element at `index`, and the element's index in it.
    #[inline]
    pub(super) fn run_at(&self, mut index: usize) -> (Packed<'_>, usize) {
        let mut link = &self.root;
        loop {
            match &*link.node {
                Node::Leaf(chunk) => return (chunk.packed(), index),
                Node::Branch(children) => {
                    let slot;
                    (slot, index) = locate(children, link.weight.count, index);
                    link = &children[slot];
                }
            }
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, index: usize, record: &Record<'_>) {
        self.insert_parts(index, &record.parts(), record.len());
    }

    #[inline]
    pub(super) fn remove(&mut self, range: Range<usize>) {
        let len = self.len() - range.len();
        while self.len() > len {
            let excess = self.len() - len;
            self.edit(range.start, |leaf, index| {
                let range = index..leaf.weight.count.min(index + excess);
                if range.len() == leaf.weight.count {
                    leaf.weight = Weight::default();
                } else {
                    leaf.edit_chunk(|chunk| chunk.remove(range));
                }
                Overflow::new()
            });
        }
    }

    /// Offers the chunk at `index` to be moved, advances `index` past it, and says whether there was one.
    pub(crate) fn move_chunk(&mut self, index: &mut usize, should_move: crate::ShouldMove<'_>) -> bool {
        let exists = *index < self.len();
        if exists {
            self.edit(*index, |leaf, within| {
                *index += leaf.weight.count - within;
                if let Node::Leaf(chunk) = &*leaf.node
                    && leaf.node.is_unique()
                    && (should_move(chunk.packed().bytes.as_ptr().addr()) || should_move(leaf.node.as_ptr().addr()))
                {
                    leaf.node = Arc::new(Node::Leaf(chunk.clone()));
                }
                Overflow::new()
            });
        }
        exists
    }

    /// Replaces the chunk that has the element at `index` with a run that is no larger.
    pub(super) fn replace_run(&mut self, index: usize, run: Packed<'_>) {
        self.edit(index, |leaf, _| {
            *leaf = Link::leaf(&[run.bytes], run.count);
            Overflow::new()
        });
    }

    #[inline]
    fn insert_parts(&mut self, index: usize, parts: &[&[u8]], len: usize) {
        self.edit(index, |leaf, index| {
            if leaf.fill + len > CHUNK_BYTES {
                return leaf.split_around(index, Link::leaf(parts, 1));
            }
            leaf.edit_chunk(|chunk| chunk.insert(index, parts, 1));
            Overflow::new()
        });
    }

    /// Lets `change` work on the leaf at `index`, then repairs the tree. A leaf left without weight is dropped.
    #[inline]
    fn edit(&mut self, index: usize, change: impl FnOnce(&mut Link, usize) -> Overflow) {
        let mut overflow = self.root.edit(index, change);
        if !overflow.is_empty() {
            overflow.insert(0, self.root.clone());
            self.root = Link::branch(overflow);
        } else if self.len() == 0 {
            self.root = Link::leaf(&[], 0);
        }
        while let Node::Branch(children) = &*self.root.node
            && let [only] = &children[..]
        {
            self.root = only.clone();
        }
    }
}

impl Link {
    fn leaf(parts: &[&[u8]], count: usize) -> Self {
        let chunk = Chunk::new(parts, count);
        Self { weight: Weight::of_chunk(&chunk), fill: chunk.capacity(), node: Arc::new(Node::Leaf(chunk)) }
    }

    fn branch(children: Vec<Link>) -> Self {
        Self {
            weight: Weight::of_branch(&children),
            fill: branch_fill(&children),
            node: Arc::new(Node::Branch(children)),
        }
    }

    fn edit(&mut self, index: usize, change: impl FnOnce(&mut Link, usize) -> Overflow) -> Overflow {
        if matches!(*self.node, Node::Leaf(_)) {
            return change(self, index);
        }
        let Node::Branch(children) = Arc::make_mut(&mut self.node) else { unreachable!() };
        let (slot, index) = locate(children, self.weight.count, index);
        let (old_weight, old_fill) = (children[slot].weight, children[slot].fill);
        let overflow = children[slot].edit(index, change);

        let child = &children[slot];
        let can_merge = |other: usize| children.get(other).is_some_and(|other| child.fill + other.fill <= MERGED_FILL);
        let needs_merging = child.fill < old_fill && (can_merge(slot + 1) || can_merge(slot.wrapping_sub(1)));
        if overflow.is_empty() && child.weight.count > 0 && !needs_merging {
            self.weight = self.weight.plus(child.weight).minus(old_weight);
            return overflow;
        }

        let changed = slot..slot + 1 + overflow.len();
        if child.weight.count == 0 {
            children.splice(slot..=slot, overflow);
        } else {
            children.splice(slot + 1..slot + 1, overflow);
        }
        merge_neighbours(children, changed);
        let mut overflow = Overflow::new();
        if children.len() > FANOUT {
            overflow.push(Self::branch(children.split_off(children.len() / 2)));
            children.shrink_to_fit();
        }
        (self.weight, self.fill) = (Weight::of_branch(children), branch_fill(children));
        overflow
    }

    #[inline]
    fn edit_chunk(&mut self, change: impl FnOnce(&mut Chunk)) {
        let Node::Leaf(chunk) = Arc::make_mut(&mut self.node) else { unreachable!("edits end at a leaf") };
        change(chunk);
        self.weight = Weight::of_chunk(chunk);
        self.fill = self.weight.packed_bytes;
    }

    /// Puts the leaf `new` at `index` of this one, which has no room for it.
    fn split_around(&mut self, index: usize, new: Link) -> Overflow {
        let Node::Leaf(chunk) = &*self.node else { unreachable!("edits end at a leaf") };
        let run = chunk.packed();
        let (left, right) = run.bytes.split_at(run.offset(index));
        // A chunk that pushes have moved on from gives back its spare room, if that is worth a copy.
        let whole = || {
            let is_tight = chunk.capacity() - run.bytes.len() <= CHUNK_BYTES / 8;
            if is_tight { self.clone() } else { Self::leaf(&[run.bytes], run.count) }
        };
        let overflow;
        (*self, overflow) = match (left, right) {
            ([], []) => (new, vec![]),
            ([], _) => (new, vec![whole()]),
            (_, []) => (whole(), vec![new]),
            _ => (Self::leaf(&[left], index), vec![new, Self::leaf(&[right], run.count - index)]),
        };
        overflow
    }

    fn merged_with(&self, next: &Self) -> Self {
        match (&*self.node, &*next.node) {
            (Node::Leaf(left), Node::Leaf(right)) => {
                Self::leaf(&[left.packed().bytes, right.packed().bytes], self.weight.count + next.weight.count)
            }
            (Node::Branch(left), Node::Branch(right)) => {
                let mut children = [&left[..], right].concat();
                merge_neighbours(&mut children, left.len()..left.len());
                Self::branch(children)
            }
            _ => unreachable!("all leaves are equally deep"),
        }
    }
}

/// Merges what fits together among the `changed` children and their two neighbours.
fn merge_neighbours(children: &mut Vec<Link>, changed: Range<usize>) {
    for slot in (changed.start.max(1)..=changed.end).rev() {
        if slot < children.len() && children[slot - 1].fill + children[slot].fill <= MERGED_FILL {
            let next = children.remove(slot);
            children[slot - 1] = children[slot - 1].merged_with(&next);
        }
    }
}

/// The child that has the element at `index` of `count`, and its index there. `count` itself is the last child's end.
#[inline]
fn locate(children: &[Link], count: usize, mut index: usize) -> (usize, usize) {
    if index < count / 2 {
        let mut slot = 0;
        while index >= children[slot].weight.count {
            index -= children[slot].weight.count;
            slot += 1;
        }
        (slot, index)
    } else {
        let mut slot = children.len() - 1;
        let mut start = count - children[slot].weight.count;
        while index < start {
            slot -= 1;
            start -= children[slot].weight.count;
        }
        (slot, index - start)
    }
}

fn branch_fill(children: &[Link]) -> usize {
    children.len() * (CHUNK_BYTES / FANOUT)
}

impl Weight {
    #[inline]
    fn of_chunk(chunk: &Chunk) -> Self {
        let Packed { bytes, count } = chunk.packed();
        Self { count, packed_bytes: bytes.len(), heap_bytes: size_class(NODE_BYTES) + size_class(chunk.capacity()) }
    }

    fn of_branch(children: &[Link]) -> Self {
        let own = Self { heap_bytes: size_class(NODE_BYTES) + size_class(size_of_val(children)), ..Self::default() };
        children.iter().fold(own, |sum, child| sum.plus(child.weight))
    }

    #[inline]
    fn plus(self, other: Self) -> Self {
        self.combine(other, |left, right| left + right)
    }

    #[inline]
    fn minus(self, other: Self) -> Self {
        self.combine(other, |left, right| left - right)
    }

    #[inline]
    fn combine(self, other: Self, operation: impl Fn(usize, usize) -> usize) -> Self {
        Self {
            count: operation(self.count, other.count),
            packed_bytes: operation(self.packed_bytes, other.packed_bytes),
            heap_bytes: operation(self.heap_bytes, other.heap_bytes),
        }
    }
}

#[cfg(test)]
impl LargeList {
    /// Checks the invariants, and returns the tree's height.
    pub(super) fn verify(&self) -> usize {
        fn verify(link: &Link) -> usize {
            match &*link.node {
                Node::Leaf(chunk) => {
                    assert_eq!((link.weight, link.fill), (Weight::of_chunk(chunk), chunk.packed().bytes.len()));
                    assert_eq!(chunk.packed().records().count(), link.weight.count);
                    assert!(chunk.capacity() <= CHUNK_BYTES || link.weight.count == 1);
                    1
                }
                Node::Branch(children) => {
                    assert_eq!((link.weight, link.fill), (Weight::of_branch(children), branch_fill(children)));
                    assert!(children.len() <= FANOUT && children.iter().all(|child| child.weight.count > 0));
                    let heights: Vec<_> = children.iter().map(verify).collect();
                    assert!(heights.iter().all(|&height| height == heights[0]));
                    heights[0] + 1
                }
            }
        }
        verify(&self.root)
    }
}
