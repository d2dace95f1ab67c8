//! Builds values from their stored forms.

use ochre_values::number::{parse_f64, parse_i64};
use ochre_values::{End, Entry, FieldTtl, Hash};

use super::{Form, Limits, bloom, stream};
use crate::fault::{Fault, ensure};
use crate::packed::{Unpack, intset, listpack, ziplist, zipmap};
use crate::wire::{Reader, Word};

/// The two kinds of node in a list of listpacks.
pub(super) const PLAIN_NODE: u64 = 1;
pub(super) const PACKED_NODE: u64 = 2;
/// Building a set at once is faster, but takes about 100 bytes for each member meanwhile.
const MAX_BUILT_AT_ONCE: usize = 1 << 20;

/// A name, a value and a deadline.
type Field<'a> = (Word<'a>, Word<'a>, Option<u64>);

impl Form {
    /// Reads a value. It may be an empty collection, which old versions of Redis have stored by mistake.
    #[inline]
    pub(crate) fn read(
        self,
        reader: &mut Reader<'_>,
        key: &[u8],
        deadline_ms: Option<i64>,
        limits: &Limits,
    ) -> Result<Entry, Fault> {
        if self == Self::String {
            return Ok(Entry::new_string(key, &reader.string()?, deadline_ms));
        }
        let mut entry = self.read_other(reader, key, limits)?;
        entry.set_deadline_ms(deadline_ms);
        Ok(entry)
    }

    /// Finds the end of a value, and looks at no more of it than that takes.
    #[inline]
    pub(crate) fn skip(self, reader: &mut Reader<'_>) -> Result<(), Fault> {
        let element: fn(&mut Reader<'_>) -> Result<(), Fault> = match self {
            Self::List | Self::Set | Self::ListOfZiplists => |it| it.stored().map(drop),
            Self::Hash => |it| it.stored().and_then(|_| it.stored()).map(drop),
            Self::TextSortedSet => |it| it.stored().and_then(|_| text_score(it)).map(drop),
            Self::SortedSet => |it| it.stored().and_then(|_| it.bytes(8)).map(drop),
            Self::ListOfListpacks => |it| it.length().and_then(|_| it.stored()).map(drop),
            Self::DraftExpiringHash | Self::ExpiringHash => {
                |it| it.length().and_then(|_| it.stored()).and_then(|_| it.stored()).map(drop)
            }
            Self::ValkeyExpiringHash => |it| it.stored().and_then(|_| it.stored()).and_then(|_| it.bytes(8)).map(drop),
            Self::Stream1 | Self::Stream2 | Self::Stream3 | Self::Stream4 | Self::Stream5 => {
                return stream::Parts::read(reader, self).map(drop);
            }
            Self::Module => return bloom::read_parts(reader).map(drop),
            Self::String
            | Self::Intset
            | Self::SetListpack
            | Self::ListZiplist
            | Self::SortedSetZiplist
            | Self::SortedSetListpack
            | Self::HashZipmap
            | Self::HashZiplist
            | Self::HashListpack
            | Self::DraftExpiringHashListpack
            | Self::ExpiringHashListpack => {
                return self.earliest_deadline(reader).and_then(|_| reader.stored()).map(drop);
            }
        };
        self.earliest_deadline(reader)?;
        (0..reader.count()?).try_for_each(|_| element(reader))
    }

    fn read_other(self, reader: &mut Reader<'_>, key: &[u8], limits: &Limits) -> Result<Entry, Fault> {
        let earliest_ms = self.earliest_deadline(reader)?;
        match self {
            Self::List | Self::ListZiplist | Self::ListOfZiplists | Self::ListOfListpacks => {
                self.list(reader, key, limits)
            }
            Self::Set => set(key, each(reader, Reader::string)?, limits),
            Self::Intset | Self::SetListpack => {
                set(key, self.unpack(&reader.string()?, limits)?.into_iter().map(Ok), limits)
            }
            Self::TextSortedSet => sorted_set(key, each(reader, |it| Ok((it.string()?, text_score(it)?)))?, limits),
            Self::SortedSet => {
                sorted_set(key, each(reader, |it| Ok((it.string()?, f64::from_le_bytes(it.array()?))))?, limits)
            }
            Self::SortedSetZiplist | Self::SortedSetListpack => {
                let blob = reader.string()?;
                let members = grouped(self.unpack(&blob, limits)?)?.map(|[member, text]| Ok((member, score(&text)?)));
                sorted_set(key, members, limits)
            }
            Self::Hash | Self::DraftExpiringHash | Self::ExpiringHash | Self::ValkeyExpiringHash => {
                hash(key, each(reader, |it| self.field(it, earliest_ms))?, limits)
            }
            Self::HashZipmap | Self::HashZiplist | Self::HashListpack => {
                let blob = reader.string()?;
                hash(key, grouped(self.unpack(&blob, limits)?)?.map(|[name, value]| Ok((name, value, None))), limits)
            }
            Self::DraftExpiringHashListpack | Self::ExpiringHashListpack => {
                let blob = reader.string()?;
                let fields = grouped(self.unpack(&blob, limits)?)?.map(|[name, value, deadline]| {
                    let deadline_ms =
                        parse_i64(&deadline).ok_or(Fault::Malformed("a field's deadline is no number"))?;
                    Ok((name, value, Some(deadline_ms as u64).filter(|&ms| ms != 0)))
                });
                hash(key, fields, limits)
            }
            Self::Stream1 | Self::Stream2 | Self::Stream3 | Self::Stream4 | Self::Stream5 => {
                stream::Parts::read(reader, self)?.build(key, limits)
            }
            Self::Module => bloom::read(reader, key),
            Self::String => self.read(reader, key, None, limits),
        }
    }

    fn unpack<'a>(self, bytes: &'a [u8], limits: &Limits) -> Result<Vec<Word<'a>>, Fault> {
        let unpack: Unpack = match self {
            Self::HashZipmap => zipmap,
            Self::Intset => intset,
            Self::ListZiplist | Self::ListOfZiplists | Self::SortedSetZiplist | Self::HashZiplist => ziplist,
            _ => listpack,
        };
        unpack(bytes, limits.max_words())
    }

    #[inline]
    fn earliest_deadline(self, reader: &mut Reader<'_>) -> Result<u64, Fault> {
        let has_one = matches!(self, Self::ExpiringHash | Self::ExpiringHashListpack);
        if has_one { reader.array().map(u64::from_le_bytes) } else { Ok(0) }
    }

    fn field<'a>(self, reader: &mut Reader<'a>, earliest_ms: u64) -> Result<Field<'a>, Fault> {
        let before = if matches!(self, Self::DraftExpiringHash | Self::ExpiringHash) { reader.length()? } else { 0 };
        let (name, value) = (reader.string()?, reader.string()?);
        let deadline_ms = match self {
            Self::ValkeyExpiringHash => Some(u64::from_le_bytes(reader.array()?)).filter(|&ms| ms != u64::MAX),
            Self::ExpiringHash => before.checked_sub(1).map(|distance| earliest_ms.saturating_add(distance)),
            _ => Some(before).filter(|&ms| ms != 0),
        };
        Ok((name, value, deadline_ms))
    }

    fn list(self, reader: &mut Reader<'_>, key: &[u8], limits: &Limits) -> Result<Entry, Fault> {
        let mut entry = Entry::new_list(key);
        let mut list = entry.as_list_mut().expect("it is a list");
        for _ in 0..if self == Self::ListZiplist { 1 } else { reader.count()? } {
            let kind = match self {
                Self::ListOfListpacks => reader.length()?,
                Self::List => PLAIN_NODE,
                _ => PACKED_NODE,
            };
            let node = reader.string()?;
            match kind {
                PLAIN_NODE => list.push(End::Right, [&*node], limits.list),
                PACKED_NODE => {
                    list.push(End::Right, self.unpack(&node, limits)?.iter().map(|word| &**word), limits.list)
                }
                _ => return Err(Fault::Malformed("a list has a node of an unknown kind")),
            }
        }
        Ok(entry)
    }
}

/// Reads a count, and then as many elements as the caller takes.
fn each<'a, T>(
    reader: &mut Reader<'a>,
    mut element: impl FnMut(&mut Reader<'a>) -> Result<T, Fault>,
) -> Result<impl ExactSizeIterator<Item = Result<T, Fault>>, Fault> {
    Ok((0..reader.count()?).map(move |_| element(reader)))
}

fn grouped<const N: usize>(words: Vec<Word<'_>>) -> Result<impl ExactSizeIterator<Item = [Word<'_>; N]>, Fault> {
    ensure(words.len().is_multiple_of(N), "a packed collection ends in the middle of an element")?;
    let (groups, mut words) = (words.len() / N, words.into_iter());
    Ok((0..groups).map(move |_| std::array::from_fn(|_| words.next().expect("the words were counted"))))
}

fn score(text: &[u8]) -> Result<f64, Fault> {
    parse_f64(text).ok_or(Fault::Malformed("a score is not a number"))
}

fn text_score(reader: &mut Reader<'_>) -> Result<f64, Fault> {
    match reader.byte()? {
        253 => Ok(f64::NAN),
        254 => Ok(f64::INFINITY),
        255 => Ok(f64::NEG_INFINITY),
        len => score(reader.bytes(len.into())?),
    }
}

fn set<'a>(
    key: &[u8],
    members: impl ExactSizeIterator<Item = Result<Word<'a>, Fault>>,
    limits: &Limits,
) -> Result<Entry, Fault> {
    const REPEATED: &str = "a set has a member twice";
    let count = members.len();
    if (limits.set.entries.max(limits.set.intset_entries).saturating_add(1)..=MAX_BUILT_AT_ONCE).contains(&count) {
        let members: Vec<_> = members.collect::<Result<_, _>>()?;
        return Entry::large_set(key, members.iter().map(|member| &**member)).ok_or(Fault::Malformed(REPEATED));
    }
    let mut entry = Entry::new_set(key);
    let mut set = entry.as_set_mut().expect("it is a set");
    for (index, member) in members.enumerate() {
        let member = member?;
        if index == 0 {
            set.prepare(&member, count, limits.set);
        }
        ensure(set.insert(&member, limits.set), REPEATED)?;
    }
    Ok(entry)
}

fn sorted_set<'a>(
    key: &[u8],
    members: impl Iterator<Item = Result<(Word<'a>, f64), Fault>>,
    limits: &Limits,
) -> Result<Entry, Fault> {
    let members: Vec<_> = members.collect::<Result<_, _>>()?;
    ensure(members.iter().all(|(_, score)| !score.is_nan()), "a score is not a number")?;
    let count = members.len();
    let entry = Entry::sorted_set_from(key, members, f64::max, limits.sorted_set);
    ensure(entry.as_sorted_set().is_some_and(|set| set.len() == count), "a sorted set has a member twice")?;
    Ok(entry)
}

fn hash<'a>(
    key: &[u8],
    fields: impl ExactSizeIterator<Item = Result<Field<'a>, Fault>>,
    limits: &Limits,
) -> Result<Entry, Fault> {
    let mut entry = Entry::new_hash(key);
    let mut hash = entry.as_hash_mut().expect("it is a hash");
    hash.prepare(fields.len(), 0, limits.hash);
    for field in fields {
        let (name, value, deadline_ms) = field?;
        ensure(hash.insert(&name, &value, FieldTtl::Clear, limits.hash), "a hash has a field twice")?;
        if let Some(deadline_ms) = deadline_ms {
            let deadline_ms =
                i64::try_from(deadline_ms).map_err(|_| Fault::Malformed("a field's deadline is negative"))?;
            // Valkey allows later ones.
            hash.set_deadline_ms(&name, Some(deadline_ms.min(Hash::MAX_DEADLINE_MS)));
        }
    }
    Ok(entry)
}
