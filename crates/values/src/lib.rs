//! The data structures behind ochre's keys. Nothing here knows RESP, locks or the time of day.
//!
//! An [`Entry`] is a key with its value and deadline. Cloning one gives a *frozen view*: a small value is copied,
//! and a large one is shared until either side writes to it.

pub mod bitmap;
pub mod bloom;
mod collection;
mod cpu;
mod entry;
pub mod geo;
pub mod glob;
mod hash;
mod hashing;
pub mod hyperloglog;
mod large;
mod list;
mod members;
pub mod number;
mod pairs;
mod ranked;
mod relocation;
mod set;
mod sorted_set;
pub mod stream;
mod string;
mod table;
mod value;

pub use collection::Collection;
pub use cpu::{prefetch, prefetch_whole};
pub use entry::{Entry, size_class};
pub use hash::{Field, FieldTtl, Hash, HashLimits, HashMut};
pub use hashing::KeyHash;
pub use list::{End, List, ListElement, ListIter, ListLimits, ListMut};
pub use relocation::{ChunkCursor, ShouldMove};
pub use set::{Member, Set, SetLimits, SetMut};
pub use sorted_set::{LexBound, SortedSet, SortedSetLimits, SortedSetMut};
pub use string::{SharedBytes, Text};
pub use table::{DueCursor, Outline, Position, SweepCursor, Table};
pub use value::{Kind, Value};
