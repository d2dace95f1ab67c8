//! Strings: reading them, and editing parts of them.

mod conditional;
mod counters;
mod lcs;
mod set;

use ochre_values::{Entry, Text};

pub(super) use self::set::store_string;
use super::cache::policies;
use crate::args::{Args, index_range, integer};
use crate::command::{Command, commands};
use crate::context::Context;
use crate::db::{Event, Ttl};
use crate::error::{CommandError, Outcome};

pub(super) fn all() -> impl Iterator<Item = Command> {
    [commands(), set::commands(), conditional::commands(), counters::commands(), lcs::commands()].into_iter().flatten()
}

commands! {
    group: "string";

    /// Gives the string at a key.
    "GET key" => get { since: "1.0.0", complexity: "O(1)", flags: READONLY | FAST, acl: STRING, keys: [at(1, RO | ACCESS)] }

    /// Gives the strings at several keys, with a null for each that holds none.
    "MGET key..." => mget { since: "1.0.0", complexity: "O(N) for N keys", flags: READONLY | FAST, acl: STRING,
        keys: [range(1, -1, RO | ACCESS)], tips: "request_policy:multi_shard" }

    /// Gives the string at a key, and deletes the key.
    "GETDEL key" => getdel { since: "6.2.0", complexity: "O(1)", flags: WRITE | FAST, acl: STRING,
        keys: [at(1, RW | ACCESS | DELETE)] }

    /// Gives the length of a string in bytes.
    "STRLEN key" => strlen { since: "2.2.0", complexity: "O(1)", flags: READONLY | FAST, acl: STRING, keys: [at(1, RO)] }

    /// Gives the bytes of a string between two offsets, both included.
    "GETRANGE key start:int end:int" => getrange { since: "2.4.0", complexity: "O(N) for N bytes returned",
        flags: READONLY, acl: STRING, keys: [at(1, RO | ACCESS)] }

    /// The old name of GETRANGE.
    "SUBSTR key start:int end:int" => getrange { since: "1.0.0", complexity: "O(N) for N bytes returned",
        flags: READONLY, acl: STRING, keys: [at(1, RO | ACCESS)], deprecated: ("2.0.0", "`GETRANGE`") }

    /// Writes bytes into a string at an offset, padding it with zeros up to there.
    "SETRANGE key offset:int value" => setrange { since: "2.2.0", complexity: "O(N) for N bytes written or padded",
        flags: WRITE | DENYOOM, acl: STRING, keys: [at(1, RW | UPDATE)] }

    /// Adds bytes to the end of a string. A missing key counts as empty.
    "APPEND key value" => append { since: "2.0.0", complexity: "O(N) for N bytes added, amortized",
        flags: WRITE | DENYOOM | FAST, acl: STRING, keys: [at(1, RW | INSERT)] }
}

fn get(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match cx.db.string(args.key(1))? {
        None if !cx.config.cache_policy.is_empty() => return policies::miss(cx, args),
        text => cx.reply.text(text),
    }
    Ok(())
}

fn mget(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.db.expect_work(args.len() * 10);
    cx.reply.array(args.len() - 1);
    for key in args.keys(1..args.len()) {
        cx.reply.text(cx.db.get(key).and_then(Entry::as_string));
    }
    Ok(())
}

fn getdel(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.text(cx.db.string(args.key(1))?);
    cx.db.delete_as_del(args.key(1));
    Ok(())
}

fn strlen(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.integer(cx.db.string(args.key(1))?.map_or(0, |text| text.len()));
    Ok(())
}

fn getrange(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (start, end) = (integer(args[2])?, integer(args[3])?);
    let bytes = cx.db.string(args.key(1))?.map_or(&[][..], Text::bytes);
    // Unlike a list's, a string's range that ends before the first byte still includes it.
    let range =
        if start < 0 && end < start { 0..0 } else { index_range(start, end.max(-(bytes.len() as i64)), bytes.len()) };
    cx.reply.bulk(&bytes[range]);
    Ok(())
}

fn setrange(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, value) = (args.key(1), args[3]);
    let offset = usize::try_from(integer(args[2])?).map_err(|_| CommandError::OffsetOutOfRange)?;
    let mut len = cx.db.string_for_write(key)?.map_or(0, |text| text.len());
    if !value.is_empty() {
        let end = allowed_len(cx, offset + value.len())?;
        cx.db.expect_work(end.saturating_sub(len) / 64);
        let bytes = cx.db.string_or_new(key, end)?;
        bytes[offset..end].copy_from_slice(value);
        len = bytes.len();
        cx.db.changed(key, Event::string("setrange"));
    }
    cx.reply.integer(len);
    Ok(())
}

fn append(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, value) = (args.key(1), args[2]);
    let old_len = cx.db.string_for_write(key)?.map(|text| text.len());
    let len = allowed_len(cx, old_len.unwrap_or(0) + value.len())?;
    match old_len {
        Some(old_len) => cx.db.string_or_new(key, len)?[old_len..].copy_from_slice(value),
        None => cx.db.set_string(key, value, Ttl::Clear),
    }
    cx.db.changed(key, Event::string("append"));
    cx.reply.integer(len);
    Ok(())
}

/// Refuses a length that a client could not send in one piece.
pub(super) fn allowed_len(cx: &Context<'_>, len: usize) -> Result<usize, CommandError> {
    if len <= cx.max_string_len() { Ok(len) } else { Err(CommandError::StringTooLong) }
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn edits_keep_the_deadline_and_pad_with_zeros() {
        transcript(
            r#"
            > SET k ab PX 500
            OK
            > SETRANGE k 3 d
            (integer) 4
            > APPEND k e
            (integer) 5
            > GETRANGE k 1 -1
            "b\x00de"
            > SETRANGE k 536870912 x
            (error) ERR string exceeds maximum allowed size (proto-max-bulk-len)
            @advance 501ms
            > APPEND k new
            (integer) 3
            @journal
            SELECT 0
            SET k ab PXAT 1700000000500
            SETRANGE k 3 d
            APPEND k e
            MULTI
            DEL k
            APPEND k new
            EXEC
        "#,
        );
    }
}
