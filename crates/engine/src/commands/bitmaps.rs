//! Strings as arrays of bits.
//!
//! A long count or search works on a frozen view, with no lock. A string is one piece, so a write that comes meanwhile
//! copies all of it. A transaction could make any number of such copies, and so counts and searches under its locks.

mod fields;
mod operations;

use std::ops::Range;

use ochre_values::number::parse_i64;
use ochre_values::{Text, bitmap};

use crate::args::{Args, Keyword, index_range, integer};
use crate::command::{Command, commands};
use crate::context::Context;
use crate::db::{Db, Event};
use crate::engine::Engine;
use crate::error::{CommandError, Outcome};
use crate::key::Key;
use crate::reply::Reply;

pub(super) fn all() -> impl Iterator<Item = Command> {
    [commands(), fields::commands(), operations::commands()].into_iter().flatten()
}

commands! {
    group: "bitmap";

    /// Sets or clears one bit of a string, padding it with zeros up to there, and gives what the bit was.
    "SETBIT key offset:int value:int" => setbit { since: "2.2.0", complexity: "O(1), and O(N) for N bytes padded",
        flags: WRITE | DENYOOM, acl: BITMAP, keys: [at(1, RW | ACCESS | UPDATE)] }

    /// Gives one bit of a string. Those past its end are zero.
    "GETBIT key offset:int" => getbit { since: "2.2.0", complexity: "O(1)", flags: READONLY | FAST, acl: BITMAP,
        keys: [at(1, RO | ACCESS)] }

    /// Counts the ones in a string, or between two of its bytes or bits.
    "BITCOUNT key [start:int end:int [BYTE|BIT]]" => bitcount { since: "2.6.0", complexity: "O(N) for N bytes",
        flags: READONLY, acl: BITMAP, keys: [at(1, RO | ACCESS)] }

    /// Finds the first one or zero in a string, or between two of its bytes or bits.
    "BITPOS key bit:int [start:int [end:int [BYTE|BIT]]]" => bitpos { since: "2.8.7", complexity: "O(N) for N bytes",
        flags: READONLY, acl: BITMAP, keys: [at(1, RO | ACCESS)] }
}

const SETBIT: Event = Event::string("setbit");
/// How many bytes are read or written for one unit of `Db::expect_work`.
const BYTES_PER_WORK: usize = 64;
/// Reading this much takes under a millisecond.
const MAX_LOCKED_BYTES: usize = 6 << 20;

/// Two indexes, both included, in units of `unit_bits`. Negative ones count from the end.
struct Span {
    start: i64,
    end: i64,
    unit_bits: usize,
}

impl Span {
    const WHOLE: Self = Self { start: 0, end: -1, unit_bits: 8 };

    /// As with GETRANGE, a span that ends before the string still includes its first unit.
    fn bits(&self, bytes: &[u8]) -> Range<usize> {
        let len = bytes.len() * 8 / self.unit_bits;
        let units = index_range(self.start, self.end.max(-(len as i64)), len);
        units.start * self.unit_bits..units.end * self.unit_bits
    }
}

fn unit_bits(words: &[&[u8]]) -> Result<usize, CommandError> {
    match words.first().map(|word| Keyword::of(word)).as_deref() {
        None | Some(b"BYTE") => Ok(8),
        Some(b"BIT") => Ok(1),
        Some(_) => Err(CommandError::Syntax),
    }
}

/// Reads a number of steps of `step_bits` as the offset of a bit that a string may have.
#[inline]
fn offset(cx: &Context<'_>, word: &[u8], step_bits: usize) -> Result<usize, CommandError> {
    parse_i64(word)
        .and_then(|steps| usize::try_from(steps).ok()?.checked_mul(step_bits))
        .filter(|offset| offset / 8 < cx.max_string_len())
        .ok_or(CommandError::BitOffset)
}

/// The string to change, padded to `min_len`, and whether that made it longer.
#[inline]
fn padded<'a>(db: &'a mut Db<'_>, key: Key<'_>, min_len: usize) -> Result<(&'a mut [u8], bool), CommandError> {
    let (len, copied) = match db.get_mut(key) {
        Some(entry) => (entry.as_string().ok_or(CommandError::WrongType)?.len(), entry.string_edit_bytes(min_len)),
        None => (0, min_len),
    };
    db.expect_work(copied / BYTES_PER_WORK);
    Ok((db.string_or_new(key, min_len)?, len < min_len))
}

fn setbit(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, bit) = (args.key(1), offset(cx, args[2], 1)?);
    let value = match args[3] {
        b"0" => false,
        b"1" => true,
        _ => return Err(CommandError::BitValue.into()),
    };
    let (bytes, has_grown) = padded(&mut cx.db, key, bit / 8 + 1)?;
    let old = bitmap::set(bytes, bit, value);
    if has_grown || old != value {
        cx.db.changed(key, SETBIT);
    }
    cx.reply.integer(old);
    Ok(())
}

fn getbit(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let bit = offset(cx, args[2], 1)?;
    cx.reply.integer(cx.db.string(args.key(1))?.is_some_and(|text| bitmap::get(&text, bit)));
    Ok(())
}

fn bitcount(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let span = match args[2..] {
        [] => Span::WHOLE,
        [start, end] | [start, end, _] => {
            Span { start: integer(start)?, end: integer(end)?, unit_bits: unit_bits(&args[4..])? }
        }
        _ => return Err(CommandError::Syntax.into()),
    };
    let text = cx.db.string(args.key(1))?.unwrap_or(Text::Inline(&[]));
    let bits = if span.start < 0 && span.end < span.start { 0..0 } else { span.bits(&text) };
    answer(cx.engine, cx.reply, cx.is_nested, text, bits, |bytes, bits| bitmap::count(bytes, bits) as i64);
    Ok(())
}

fn bitpos(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let value = match integer(args[2])? {
        bit @ (0 | 1) => bit == 1,
        _ => return Err(CommandError::BitSought.into()),
    };
    let (span, has_end) = match args[3..] {
        [] => (Span::WHOLE, false),
        [start] => (Span { start: integer(start)?, ..Span::WHOLE }, false),
        [start, end] | [start, end, _] => {
            (Span { start: integer(start)?, unit_bits: unit_bits(&args[5..])?, end: integer(end)? }, true)
        }
        _ => return Err(CommandError::Syntax.into()),
    };
    let Some(text) = cx.db.string(args.key(1))? else {
        cx.reply.integer(if value { -1 } else { 0 });
        return Ok(());
    };
    answer(cx.engine, cx.reply, cx.is_nested, text, span.bits(&text), move |bytes, bits| {
        // Without an end, the search goes on into the zeros after the string.
        let beyond = (!value && !has_end && !bits.is_empty()).then_some(bits.end);
        bitmap::position(bytes, bits, value).or(beyond).map_or(-1, |bit| bit as i64)
    });
    Ok(())
}

/// Replies with what `read` finds in `bits` of a string.
#[inline]
fn answer(
    engine: &Engine,
    reply: &mut Reply,
    is_nested: bool,
    text: Text<'_>,
    bits: Range<usize>,
    read: impl FnOnce(&[u8], Range<usize>) -> i64 + Send + 'static,
) {
    match text {
        Text::Shared(bytes) if bits.len() / 8 > MAX_LOCKED_BYTES && !is_nested => {
            let frozen = bytes.clone();
            reply.compute(frozen.len(), move |reply| reply.integer(read(&frozen, bits)));
        }
        _ => {
            engine.expect_work(bits.len() / 8 / BYTES_PER_WORK);
            reply.integer(read(&text, bits));
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn a_write_is_journaled_if_it_changes_a_bit_or_the_length() {
        transcript(
            r#"
            > SETBIT days 9 1
            (integer) 0
            > SETBIT days 9 1
            (integer) 1
            > SETBIT days 23 0
            (integer) 0
            > BITFIELD days SET u8 #1 64 INCRBY u8 0 0
            [(integer) 64, (integer) 0]
            > BITFIELD days OVERFLOW FAIL SET u2 24 9
            [(nil)]
            > SETBIT days 4294967296 1
            (error) ERR bit offset is not an integer or out of range
            > BITFIELD days SET i64 #288230376151711744 1
            (error) ERR bit offset is not an integer or out of range
            > GET days
            "\x00@\x00\x00"
            @journal
            SELECT 0
            SETBIT days 9 1
            SETBIT days 23 0
            BITFIELD days OVERFLOW FAIL SET u2 24 9
        "#,
        );
    }
}
