//! The options of SORT, and the patterns by which it reaches other keys.

use std::ops::Range;

use ochre_values::Text;

use crate::args::{Args, Keyword, integer};
use crate::command::key_spec::KeyFlags;
use crate::db::Db;
use crate::error::CommandError;
use crate::key::{Key, Slot};

pub(super) struct SortOptions<'a> {
    pub(super) ordering: Ordering,
    /// Where the weights are, unless they are the elements themselves.
    pub(super) by: Option<KeyPattern<'a>>,
    /// What to give for each element. There is at least one.
    pub(super) outputs: Vec<Output<'a>>,
    pub(super) destination: Option<Key<'a>>,
}

/// Which elements are wanted, and in what order.
#[derive(Clone, Copy)]
pub(super) struct Ordering {
    /// `None` keeps the order of the collection.
    pub(super) comparison: Option<Comparison>,
    pub(super) is_descending: bool,
    offset: usize,
    count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    Numeric,
    Bytes,
}

#[derive(Clone, Copy)]
pub(super) enum Output<'a> {
    /// `#`
    Element,
    /// A pattern without a `*`, which names nothing.
    Null,
    Lookup(KeyPattern<'a>),
}

/// `prefix*suffix` for a string, or `prefix*suffix->field` for a field of a hash.
#[derive(Clone, Copy)]
pub(super) struct KeyPattern<'a> {
    prefix: &'a [u8],
    suffix: &'a [u8],
    field: Option<&'a [u8]>,
}

impl<'a> SortOptions<'a> {
    pub(super) fn parse(
        args: Args<'a>,
        may_store: bool,
        may_look_up: bool,
        is_cluster: bool,
    ) -> Result<Self, CommandError> {
        let strays = |prefix: &[u8]| is_cluster && Slot::of_prefix(prefix) != Some(args.key(1).place.slot);
        let (mut by, mut outputs, mut destination) = (None, Vec::new(), None);
        let (mut comparison, mut sorts) = (Comparison::Numeric, true);
        let mut ordering = Ordering { comparison: None, is_descending: false, offset: 0, count: usize::MAX };
        let mut options = args.options(2);
        while let Some(keyword) = options.keyword() {
            match &*keyword {
                b"ASC" => ordering.is_descending = false,
                b"DESC" => ordering.is_descending = true,
                b"ALPHA" => comparison = Comparison::Bytes,
                b"LIMIT" => {
                    let (offset, count) = (options.value()?, options.value()?);
                    ordering.offset = integer(offset)?.try_into().unwrap_or(0);
                    ordering.count = integer(count)?.try_into().unwrap_or(usize::MAX);
                }
                b"BY" => {
                    by = KeyPattern::parse(options.value()?);
                    sorts &= by.is_some();
                    if by.is_some_and(|by| strays(by.prefix)) {
                        return Err(CommandError::SortByInCluster);
                    }
                    if by.is_some() && !may_look_up {
                        return Err(CommandError::SortByDenied);
                    }
                }
                b"GET" if !may_look_up => return options.value().and(Err(CommandError::SortGetDenied)),
                b"GET" => match outputs.push_mut(Output::parse(options.value()?)) {
                    Output::Lookup(pattern) if strays(pattern.prefix) => return Err(CommandError::SortGetInCluster),
                    _ => {}
                },
                b"STORE" if may_store => destination = Some(Key::new(options.value()?)),
                _ => return Err(CommandError::Syntax),
            }
        }
        if outputs.is_empty() {
            outputs.push(Output::Element);
        }
        ordering.comparison = sorts.then_some(comparison);
        Ok(Self { ordering, by: by.filter(|_| sorts), outputs, destination })
    }

    /// Whether the command touches keys other than the one that it sorts.
    pub(super) fn roams(&self) -> bool {
        self.destination.is_some() || self.looks_up()
    }

    /// Whether it reads keys that its elements name.
    pub(super) fn looks_up(&self) -> bool {
        self.by.is_some() || self.outputs.iter().any(|output| matches!(output, Output::Lookup(_)))
    }
}

impl Ordering {
    /// The places, among `len` in order, that LIMIT selects.
    pub(super) fn window(self, len: usize) -> Range<usize> {
        self.offset.min(len)..self.offset.saturating_add(self.count).min(len)
    }
}

impl<'a> Output<'a> {
    fn parse(pattern: &'a [u8]) -> Self {
        if syntax_of(pattern) == b"#" {
            Self::Element
        } else {
            KeyPattern::parse(pattern).map_or(Self::Null, Self::Lookup)
        }
    }

    /// `name` is space in which to spell a key.
    pub(super) fn of<'v>(self, element: &'v [u8], db: &'v mut Db<'_>, name: &mut Vec<u8>) -> Option<Text<'v>> {
        match self {
            Self::Element => Some(Text::Inline(element)),
            Self::Null => None,
            Self::Lookup(pattern) => pattern.look_up(element, db, name),
        }
    }
}

impl<'a> KeyPattern<'a> {
    fn parse(pattern: &'a [u8]) -> Option<Self> {
        let star = memchr::memchr(b'*', syntax_of(pattern))?;
        let (prefix, rest) = (&pattern[..star], &pattern[star + 1..]);
        let syntax = syntax_of(rest);
        Some(match memchr::memmem::find(syntax, b"->").filter(|arrow| arrow + 2 < syntax.len()) {
            Some(arrow) => Self { prefix, suffix: &rest[..arrow], field: Some(&rest[arrow + 2..]) },
            None => Self { prefix, suffix: rest, field: None },
        })
    }

    /// A key of another type counts as missing. `name` is space in which to spell the key.
    pub(super) fn look_up<'v>(self, element: &[u8], db: &'v mut Db<'_>, name: &mut Vec<u8>) -> Option<Text<'v>> {
        name.clear();
        [self.prefix, element, self.suffix].into_iter().for_each(|part| name.extend_from_slice(part));
        let entry = db.get(Key::new(name))?;
        match self.field {
            Some(field) => entry.as_hash()?.get(field).map(Text::Inline),
            None => entry.as_string(),
        }
    }
}

/// The keys that SORT names outright: its source, and the last destination.
pub(super) fn exact_keys(words: &[&[u8]]) -> Vec<(usize, KeyFlags)> {
    let (mut index, mut destination) = (2, None);
    while index + 1 < words.len() {
        match &*Keyword::of(words[index]) {
            b"LIMIT" => index += 2,
            b"BY" | b"GET" => index += 1,
            b"STORE" => destination = Some((index + 1, KeyFlags::OW | KeyFlags::UPDATE)),
            _ => {}
        }
        index += 1;
    }
    source_key(words).into_iter().chain(destination).collect()
}

pub(super) fn source_key(_: &[&[u8]]) -> Vec<(usize, KeyFlags)> {
    vec![(1, KeyFlags::RO | KeyFlags::ACCESS)]
}

/// As in Redis, nothing after a zero byte has a special meaning.
fn syntax_of(pattern: &[u8]) -> &[u8] {
    &pattern[..memchr::memchr(0, pattern).unwrap_or(pattern.len())]
}
