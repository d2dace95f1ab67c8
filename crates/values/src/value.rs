//! What can be asked of a value of any type.

use crate::entry::{Body, Form};
use crate::large::Large;
use crate::{Entry, Hash, List, Set, SortedSet};

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String,
    Bloom,
    List,
    Hash,
    Set,
    SortedSet,
    Stream,
}

enum AnyCollection<'a> {
    List(List<'a>),
    Hash(Hash<'a>),
    Set(Set<'a>),
    SortedSet(SortedSet<'a>),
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

    /// The name that Redis gives to the representation of such a value.
    pub fn encoding(&self) -> &'static str {
        match self.collection() {
            Some(AnyCollection::List(list)) => list.encoding(),
            Some(AnyCollection::Hash(hash)) => hash.encoding(),
            Some(AnyCollection::Set(set)) => set.encoding(),
            Some(AnyCollection::SortedSet(set)) => set.encoding(),
            None if self.kind() == Kind::Stream => "stream",
            None => self.string_encoding(),
        }
    }

    /// Whether this is a collection without elements, which the keyspace must not keep.
    #[inline]
    pub fn is_empty_collection(&self) -> bool {
        self.collection().is_some_and(|collection| match collection {
            AnyCollection::List(list) => list.is_empty(),
            AnyCollection::Hash(hash) => hash.is_empty(),
            AnyCollection::Set(set) => set.is_empty(),
            AnyCollection::SortedSet(set) => set.is_empty(),
        })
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
        let len = match self.collection() {
            Some(AnyCollection::List(list)) => Some(list.len()),
            Some(AnyCollection::Hash(hash)) => Some(hash.len()),
            Some(AnyCollection::Set(set)) => Some(set.len()),
            Some(AnyCollection::SortedSet(set)) => Some(set.len()),
            None => self.as_stream().map(|stream| stream.log().len()).or(self.as_string().map(|text| text.len())),
        };
        len.map(|len| len as u64).or(self.as_bloom().map(|filter| filter.items())).unwrap_or(0)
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
        match self.as_stream() {
            Some(stream) => stream.idempotency().deadline_ms(),
            None => self.as_hash()?.next_deadline_ms(),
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

    #[inline]
    fn collection(&self) -> Option<AnyCollection<'_>> {
        match self.kind() {
            Kind::String | Kind::Stream | Kind::Bloom => None,
            Kind::List => self.as_list().map(AnyCollection::List),
            Kind::Hash => self.as_hash().map(AnyCollection::Hash),
            Kind::Set => self.as_set().map(AnyCollection::Set),
            Kind::SortedSet => self.as_sorted_set().map(AnyCollection::SortedSet),
        }
    }
}
