//! What can be asked of a value of any type.

use crate::bloom::Bloom;
use crate::entry::{Body, Form};
use crate::large::Large;
use crate::stream::Stream;
use crate::{Entry, Hash, List, Set, SortedSet, Text};

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    String,
    Bloom,
    List,
    Hash,
    Set,
    SortedSet,
    Stream,
}

/// A read view of a value of any type.
///
/// Code that must handle every type matches on this or on [`Kind`], with no wildcard arm and no chain of `as_*` calls.
/// So the compiler leads whoever adds a type to all of it.
pub enum Value<'a> {
    String(Text<'a>),
    Bloom(&'a Bloom),
    List(List<'a>),
    Hash(Hash<'a>),
    Set(Set<'a>),
    SortedSet(SortedSet<'a>),
    Stream(&'a Stream),
}

impl Kind {
    /// The name that TYPE gives.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Bloom => "MBbloom--",
            Self::List => "list",
            Self::Hash => "hash",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Stream => "stream",
        }
    }
}

impl Entry {
    #[inline]
    pub fn kind(&self) -> Kind {
        match self.body() {
            Body::Inline(Form::String | Form::EditedString, _) | Body::Large(Large::String(_)) => Kind::String,
            Body::Large(Large::Bloom(_)) => Kind::Bloom,
            Body::Inline(Form::List, _) | Body::Large(Large::List(_)) => Kind::List,
            Body::Inline(Form::Hash, _) | Body::Large(Large::Hash(_) | Large::ExpiringHash(_)) => Kind::Hash,
            Body::Inline(Form::Set | Form::IntegerSet, _) | Body::Large(Large::Set(_)) => Kind::Set,
            Body::Inline(Form::SortedSet, _) | Body::Large(Large::SortedSet(_)) => Kind::SortedSet,
            Body::Large(Large::Stream(_)) => Kind::Stream,
        }
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        match self.kind() {
            Kind::String => self.as_string().map(Value::String),
            Kind::Bloom => self.as_bloom().map(Value::Bloom),
            Kind::List => self.as_list().map(Value::List),
            Kind::Hash => self.as_hash().map(Value::Hash),
            Kind::Set => self.as_set().map(Value::Set),
            Kind::SortedSet => self.as_sorted_set().map(Value::SortedSet),
            Kind::Stream => self.as_stream().map(Value::Stream),
        }
        .expect("a value has the view of its kind")
    }

    /// The name that Redis gives to the representation of such a value.
    pub fn encoding(&self) -> &'static str {
        match self.value() {
            Value::String(_) => self.string_encoding(),
            Value::Bloom(_) => "raw",
            Value::List(list) => list.encoding(),
            Value::Hash(hash) => hash.encoding(),
            Value::Set(set) => set.encoding(),
            Value::SortedSet(set) => set.encoding(),
            Value::Stream(_) => "stream",
        }
    }

    /// Whether this is a collection without elements, which the keyspace must not keep.
    #[inline]
    pub fn is_empty_collection(&self) -> bool {
        match self.kind() {
            Kind::String | Kind::Bloom | Kind::Stream => false,
            Kind::List => self.as_list().is_some_and(|list| list.is_empty()),
            Kind::Hash => self.as_hash().is_some_and(|hash| hash.is_empty()),
            Kind::Set => self.as_set().is_some_and(|set| set.is_empty()),
            Kind::SortedSet => self.as_sorted_set().is_some_and(|set| set.is_empty()),
        }
    }

    /// Whether no write has changed the value since `view` was cloned from it. A large value that a view shares moves
    /// when it is written to, so this is O(1) for those, and false after any write.
    pub fn has_value_of(&self, view: &Self) -> bool {
        match (self.body(), view.body()) {
            (Body::Inline(form, bytes), Body::Inline(old_form, old_bytes)) => form == old_form && bytes == old_bytes,
            (Body::Large(value), Body::Large(old_value)) => std::ptr::eq(value, old_value),
            _ => false,
        }
    }

    /// The members of a collection, the entries of a stream, the items of a filter or the bytes of a string.
    pub fn elements(&self) -> u64 {
        match self.value() {
            Value::String(text) => text.len() as u64,
            Value::Bloom(filter) => filter.items(),
            Value::List(list) => list.len() as u64,
            Value::Hash(hash) => hash.len() as u64,
            Value::Set(set) => set.len() as u64,
            Value::SortedSet(set) => set.len() as u64,
            Value::Stream(stream) => stream.log().len() as u64,
        }
    }

    /// The bytes that the key and its value take, in O(1).
    pub fn memory_bytes(&self) -> usize {
        self.allocation_size() + self.heap_bytes()
    }

    /// The bytes that a large value takes outside its entry, or zero.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self.body() {
            Body::Inline(..) => 0,
            Body::Large(Large::String(bytes)) => bytes.0.capacity(),
            Body::Large(Large::Bloom(filter)) => filter.heap_bytes(),
            Body::Large(Large::List(list)) => list.heap_bytes(),
            Body::Large(Large::Hash(table)) => table.heap_bytes(),
            Body::Large(Large::ExpiringHash(hash)) => hash.heap_bytes(),
            Body::Large(Large::Set(members)) => members.heap_bytes(),
            Body::Large(Large::SortedSet(ranking)) => ranking.heap_bytes(),
            Body::Large(Large::Stream(stream)) => stream.heap_bytes(),
        }
    }

    /// No field of this hash, or idempotency record of this stream, has an earlier deadline.
    #[inline]
    pub fn field_deadline_ms(&self) -> Option<i64> {
        match self.kind() {
            Kind::Hash => self.as_hash()?.next_deadline_ms(),
            Kind::Stream => self.as_stream()?.idempotency().deadline_ms(),
            Kind::String | Kind::Bloom | Kind::List | Kind::Set | Kind::SortedSet => None,
        }
    }

    /// Neither the key nor any of its fields has an earlier deadline.
    #[inline]
    pub fn earliest_deadline_ms(&self) -> Option<i64> {
        if !self.may_have_deadlines() {
            return None;
        }
        self.deadline_ms().into_iter().chain(self.field_deadline_ms()).min()
    }
}
