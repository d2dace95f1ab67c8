//! Which words of a request are keys: Redis's key specifications.

use std::iter::StepBy;
use std::ops::Range;

use bitflags::bitflags;
use ochre_values::number::parse_i64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct KeySpec {
    pub(crate) flags: KeyFlags,
    pub(crate) begin: Begin,
    pub(crate) extent: Extent,
    pub(crate) step: usize,
}

/// Where the search for keys starts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Begin {
    Index(usize),
    /// After the first such word from this index on. That is for clients alone, and any argument that is spelled like
    /// the keyword misleads it, so the server goes by the command's `exact_keys`.
    Keyword {
        keyword: &'static str,
        start_from: isize,
    },
    /// Only the handler can tell.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Extent {
    /// Up to the word this far after the first key or, if negative, from the end. With a `limit` of 2, only the
    /// first half of those words are keys.
    Range { last: isize, limit: usize },
    /// The first word is the number of keys that follow.
    Counted,
}

bitflags! {
    /// What a command does to a key, in the order in which COMMAND lists them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct KeyFlags: u16 {
        const RO = 1;
        const RW = 1 << 1;
        const OW = 1 << 2;
        const RM = 1 << 3;
        const ACCESS = 1 << 4;
        const UPDATE = 1 << 5;
        const INSERT = 1 << 6;
        const DELETE = 1 << 7;
        /// A shard channel, which is routed like a key.
        const NOT_KEY = 1 << 8;
        const INCOMPLETE = 1 << 9;
        const VARIABLE_FLAGS = 1 << 10;
    }
}

/// The words in which a command's row gives its keys.
pub(crate) mod notation {
    use super::{Begin, Extent, KeyFlags, KeySpec};

    macro_rules! bare {
        ($($flag:ident)+) => { $(pub(crate) const $flag: KeyFlags = KeyFlags::$flag;)+ };
    }
    bare!(RO RW OW RM ACCESS UPDATE INSERT DELETE NOT_KEY INCOMPLETE VARIABLE_FLAGS);

    pub(crate) fn at(index: usize, flags: KeyFlags) -> KeySpec {
        range(index, 0, flags)
    }

    pub(crate) fn range(first: usize, last: isize, flags: KeyFlags) -> KeySpec {
        KeySpec { flags, begin: Begin::Index(first), extent: Extent::Range { last, limit: 0 }, step: 1 }
    }

    /// The key after a keyword. The row must also have `exact_keys`.
    pub(crate) fn after(keyword: &'static str, start_from: isize, flags: KeyFlags) -> KeySpec {
        KeySpec { begin: Begin::Keyword { keyword, start_from }, ..at(0, flags) }
    }

    pub(crate) fn counted(count_at: usize, flags: KeyFlags) -> KeySpec {
        KeySpec { extent: Extent::Counted, ..at(count_at, flags) }
    }

    pub(crate) fn unknown(flags: KeyFlags) -> KeySpec {
        KeySpec { begin: Begin::Unknown, ..at(0, flags) }
    }
}

impl KeySpec {
    pub(crate) fn step(self, step: usize) -> Self {
        Self { step, ..self }
    }

    /// Makes the keys all the remaining words.
    pub(crate) fn to_the_end(self) -> Self {
        Self { extent: Extent::Range { last: -1, limit: 0 }, ..self }
    }

    /// Makes the keys the first half of the remaining words.
    pub(crate) fn first_half(self) -> Self {
        Self { extent: Extent::Range { last: -1, limit: 2 }, ..self }
    }

    /// The indexes of the keys, or `None` if the request claims keys that it does not have.
    #[inline]
    pub(crate) fn locate(&self, words: &[&[u8]]) -> Option<StepBy<Range<usize>>> {
        let indexes = match (self.begin, self.extent) {
            (Begin::Unknown | Begin::Keyword { .. }, _) => 0..0,
            (Begin::Index(first), Extent::Range { last: last @ 0.., .. }) => first..first + last as usize + 1,
            (Begin::Index(first), Extent::Range { last, .. }) => first..words.len().checked_add_signed(last + 1)?,
            (Begin::Index(count_at), Extent::Counted) => {
                let count = usize::try_from(parse_i64(words.get(count_at)?)?).ok()?;
                count_at + 1..count.checked_mul(self.step)?.checked_add(count_at + 2)? - self.step
            }
        };
        (indexes.end <= words.len()).then(|| indexes.step_by(self.step))
    }
}

/// The first key, last key and step of clients older than key specs, and whether there are keys that these miss.
pub(crate) fn legacy_range(specs: &[KeySpec]) -> ([isize; 3], bool) {
    let (mut covered, mut misses_some) = (None::<[isize; 3]>, false);
    for spec in specs {
        let (Begin::Index(first), Extent::Range { last, .. }) = (spec.begin, spec.extent) else {
            misses_some = true;
            continue;
        };
        let (first, step) = (first as isize, spec.step as isize);
        let last = if last < 0 { last } else { first + last };
        match &mut covered {
            None => covered = Some([first, last, step]),
            Some([_, end, 1]) if first == *end + 1 && step == 1 => *end = last,
            Some(_) => misses_some = true,
        }
    }
    (covered.unwrap_or_default(), misses_some)
}
