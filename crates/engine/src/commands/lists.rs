//! Lists: pushing, reading and editing them.

mod moves;
mod pops;

use std::ops::Range;

use ochre_values::{End, Entry, Kind, List, ListLimits, ListMut};

use super::collections::write_some;
use crate::args::{self, Args, Keyword, index_range, integer, integer_in};
use crate::command::{Command, commands};
use crate::context::Context;
use crate::db::Event;
use crate::error::{CommandError, Outcome};
use crate::key::Key;
use crate::lock::Obstacle;
use crate::reply::{MAX_EAGER_ELEMENTS, Reply};

pub(super) fn all() -> impl Iterator<Item = Command> {
    [commands(), pops::commands(), moves::commands()].into_iter().flatten()
}

commands! {
    group: "list";

    /// Adds elements, one after another, to the left end of a list. A missing key counts as empty.
    "LPUSH key element..." => push(End::Left) { since: "1.0.0", complexity: "O(M) for M elements",
        flags: WRITE | DENYOOM | FAST, acl: LIST, keys: [at(1, RW | INSERT)] }

    /// Adds elements to the right end of a list. A missing key counts as empty.
    "RPUSH key element..." => push(End::Right) { since: "1.0.0", complexity: "O(M) for M elements",
        flags: WRITE | DENYOOM | FAST, acl: LIST, keys: [at(1, RW | INSERT)] }

    /// Adds elements, one after another, to the left end of a list that exists already.
    "LPUSHX key element..." => push_if_exists(End::Left) { since: "2.2.0", complexity: "O(M) for M elements",
        flags: WRITE | DENYOOM | FAST, acl: LIST, keys: [at(1, RW | INSERT)] }

    /// Adds elements to the right end of a list that exists already.
    "RPUSHX key element..." => push_if_exists(End::Right) { since: "2.2.0", complexity: "O(M) for M elements",
        flags: WRITE | DENYOOM | FAST, acl: LIST, keys: [at(1, RW | INSERT)] }

    /// Gives the number of elements in a list.
    "LLEN key" => llen { since: "1.0.0", complexity: "O(1)", flags: READONLY | FAST, acl: LIST, keys: [at(1, RO)] }

    /// Gives the element at an index, which counts from the right if it is negative.
    "LINDEX key index:int" => lindex { since: "1.0.0", complexity: "O(log N) in a list of N", flags: READONLY,
        acl: LIST, keys: [at(1, RO | ACCESS)] }

    /// Gives the elements between two indexes, both included.
    "LRANGE key start:int stop:int" => lrange { since: "1.0.0", complexity: "O(log N + M) for M elements of N",
        flags: READONLY, acl: LIST, keys: [at(1, RO | ACCESS)] }

    /// Gives the indexes at which an element occurs.
    "LPOS key element [RANK rank:int] [COUNT num-matches:int] [MAXLEN len:int]" => lpos { since: "6.0.6",
        complexity: "O(N) for N elements searched", flags: READONLY, acl: LIST, keys: [at(1, RO | ACCESS)] }

    /// Replaces the element at an index.
    "LSET key index:int element" => lset { since: "1.0.0", complexity: "O(log N) in a list of N",
        flags: WRITE | DENYOOM, acl: LIST, keys: [at(1, RW | UPDATE)] }

    /// Adds an element next to the first occurrence of another.
    "LINSERT key (BEFORE|AFTER) pivot element" => linsert { since: "2.2.0",
        complexity: "O(N) for N elements before the pivot", flags: WRITE | DENYOOM, acl: LIST, keys: [at(1, RW | INSERT)] }

    /// Removes occurrences of an element: the first few, the last few for a negative count, or all for 0.
    "LREM key count:int element" => lrem { since: "1.0.0", complexity: "O(N) for N elements searched", flags: WRITE,
        acl: LIST, keys: [at(1, RW | DELETE)] }

    /// Keeps only the elements between two indexes, both included.
    "LTRIM key start:int stop:int" => ltrim { since: "1.0.0", complexity: "O(M) for M elements removed", flags: WRITE,
        acl: LIST, keys: [at(1, RW | DELETE)] }
}

/// A search passes over this many packed elements in the time that other work takes for one.
const SEARCH_SPEEDUP: usize = 4;

#[inline]
fn push(cx: &mut Context<'_>, args: Args<'_>, end: End) -> Outcome {
    let key = args.key(1);
    cx.db.expect_work(args.len());
    let mut list = cx.db.list_or_new(key)?;
    list.push(end, args[2..].iter().copied(), cx.config.list_limits);
    cx.reply.integer(list.view().len());
    cx.db.changed(key, push_event(end));
    Ok(())
}

fn push_if_exists(cx: &mut Context<'_>, args: Args<'_>, end: End) -> Outcome {
    if cx.db.list_mut(args.key(1))?.is_some() {
        return push(cx, args, end);
    }
    cx.reply.integer(0);
    Ok(())
}

fn llen(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.integer(cx.db.list(args.key(1))?.map_or(0, List::len));
    Ok(())
}

fn lindex(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match cx.db.list(args.key(1))? {
        Some(list) => cx.reply.bulk_or_null(list.get(integer(args[2])?)),
        None => cx.reply.null(),
    }
    Ok(())
}

fn lrange(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (start, stop) = (integer(args[2])?, integer(args[3])?);
    match cx.db.entry(args.key(1), Kind::List)? {
        Some(entry) => write_range(cx.reply, entry, index_range(start, stop, view(entry).len()), End::Left),
        None => cx.reply.array(0),
    }
    Ok(())
}

fn lpos(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (mut rank, mut count, mut max_len) = (1, None, usize::MAX);
    let limit = |word, error| args::count(word, 0, error).map(|limit| if limit == 0 { usize::MAX } else { limit });
    let mut options = args.options(3);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"RANK" => match integer_in(options.value()?, -i64::MAX..=i64::MAX)? {
                0 => return Err(CommandError::RankZero.into()),
                given => rank = given,
            },
            b"COUNT" => count = Some(limit(options.value()?, CommandError::CountNegative)?),
            b"MAXLEN" => max_len = limit(options.value()?, CommandError::MaxLenNegative)?,
            _ => return Err(CommandError::Syntax.into()),
        }
    }
    let (mut to_skip, mut found) = (rank.unsigned_abs() - 1, smallvec::SmallVec::<[usize; 8]>::new());
    if let Some(list) = cx.db.list(args.key(1))? {
        cx.engine.expect_work(list.len().min(max_len) / SEARCH_SPEEDUP);
        list.find(args[2], if rank < 0 { End::Right } else { End::Left }, max_len, |index| {
            match to_skip {
                0 => found.push(index),
                _ => to_skip -= 1,
            }
            found.len() < count.unwrap_or(1)
        });
    }
    match count {
        Some(_) => cx.reply.array(found.len()),
        None if found.is_empty() => cx.reply.null(),
        None => {}
    }
    found.into_iter().for_each(|index| cx.reply.integer(index));
    Ok(())
}

fn lset(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let key = args.key(1);
    let mut list = cx.db.list_mut(key)?.ok_or(CommandError::NoSuchKey)?;
    // Redis reads only the low 32 bits of this index, unlike that of LINDEX.
    let index = integer(args[2])? as i32;
    if !list.set(index.into(), args[3], cx.config.list_limits) {
        return Err(CommandError::IndexOutOfRange.into());
    }
    cx.db.changed(key, Event::list("lset"));
    cx.reply.ok();
    Ok(())
}

fn linsert(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let key = args.key(1);
    let side = match &*Keyword::of(args[2]) {
        b"BEFORE" => End::Left,
        b"AFTER" => End::Right,
        _ => return Err(CommandError::Syntax.into()),
    };
    let Some(len) = cx.db.list_mut(key)?.map(|list| list.view().len()) else {
        cx.reply.integer(0);
        return Ok(());
    };
    if edit(cx, key, len, |list, limits| list.insert(side, args[3], args[4], limits))? {
        cx.reply.integer(len + 1);
        cx.db.changed(key, Event::list("linsert"));
    } else {
        cx.reply.integer(-1);
    }
    Ok(())
}

fn lrem(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, count) = (args.key(1), integer_in(args[2], -i64::MAX..=i64::MAX)?);
    let from = if count < 0 { End::Right } else { End::Left };
    let limit = if count == 0 { usize::MAX } else { count.unsigned_abs() as usize };
    let removed = match cx.db.list_mut(key)?.map(|list| list.view().len()) {
        Some(len) => edit(cx, key, len, |list, limits| list.remove(args[3], from, limit, limits))?,
        None => 0,
    };
    if removed > 0 {
        cx.db.changed(key, Event::list("lrem"));
    }
    cx.reply.integer(removed);
    Ok(())
}

fn ltrim(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, start, stop) = (args.key(1), integer(args[2])?, integer(args[3])?);
    if let Some(len) = cx.db.list_mut(key)?.map(|list| list.view().len()) {
        let kept = index_range(start, stop, len);
        edit(cx, key, len - kept.len(), |list, limits| list.trim(kept, limits))?;
        // As in Redis, a trim that removes nothing still notifies and spoils watches.
        cx.db.changed(key, Event::list("ltrim"));
    }
    cx.reply.ok();
    Ok(())
}

/// Makes a change that passes over up to `elements` of the list at `key`.
fn edit<R>(
    cx: &mut Context<'_>,
    key: Key<'_>,
    elements: usize,
    change: impl FnOnce(&mut ListMut<'_>, ListLimits) -> R,
) -> Result<R, Obstacle> {
    let limits = cx.config.list_limits;
    cx.edit_value(elements / SEARCH_SPEEDUP, key, |entry| {
        change(&mut entry.as_list_mut().expect("the caller checked the type"), limits)
    })
}

/// An array of the elements at `indexes`, starting at one end of them. Many are streamed from a frozen view.
#[inline]
fn write_range(reply: &mut Reply, entry: &Entry, mut indexes: Range<usize>, from: End) {
    reply.array(indexes.len());
    let is_eager = indexes.len() <= MAX_EAGER_ELEMENTS;
    let mut step = move |reply: &mut Reply, entry: &Entry| {
        let elements = view(entry).range(indexes.clone());
        match from {
            End::Left => indexes.start += write_some(reply, elements, Reply::bulk),
            End::Right => indexes.end -= write_some(reply, elements.rev(), Reply::bulk),
        }
        !indexes.is_empty()
    };
    if is_eager {
        while step(reply, entry) {}
    } else {
        let frozen = entry.clone();
        reply.stream(frozen.memory_bytes(), move |reply| step(reply, &frozen));
    }
}

#[inline]
fn view(entry: &Entry) -> List<'_> {
    entry.as_list().expect("the lookup checked the type")
}

fn parse_end(word: &[u8]) -> Result<End, CommandError> {
    match &*Keyword::of(word) {
        b"LEFT" => Ok(End::Left),
        b"RIGHT" => Ok(End::Right),
        _ => Err(CommandError::Syntax),
    }
}

#[inline]
fn push_event(end: End) -> Event {
    Event::list(if end == End::Left { "lpush" } else { "rpush" })
}

#[inline]
fn pop_event(end: End) -> Event {
    Event::list(if end == End::Left { "lpop" } else { "rpop" })
}

#[cfg(test)]
mod tests {
    use crate::transcript::{Terminal, transcript};

    #[test]
    fn an_edit_that_finds_nothing_is_not_journaled() {
        transcript(
            r#"
            > RPUSH l a b a
            (integer) 3
            > LPUSHX missing a
            (integer) 0
            > LINSERT l BEFORE x y
            (integer) -1
            > LREM l 0 x
            (integer) 0
            > LSET l 3 x
            (error) ERR index out of range
            > LPOS l a RANK -1 COUNT 0
            [(integer) 2, (integer) 0]
            > LREM l -1 a
            (integer) 1
            @journal
            SELECT 0
            RPUSH l a b a
            LREM l -1 a
        "#,
        );
    }

    #[test]
    fn long_replies_show_the_list_as_it_was() {
        let mut terminal = Terminal::new();
        let numbers = || (0..9000).map(|number| number.to_string());
        let shown = |numbers: Vec<String>| format!("{numbers:?}");
        terminal.act(&format!("> RPUSH l {}", Vec::from_iter(numbers()).join(" ")));
        // One batch runs to its end before any of its replies is rendered.
        assert_eq!(
            terminal.act("> LRANGE l 1 -2\nRPOP l 4000\nLPOP l 4999\nLSET l 0 x\nLRANGE l 0 -1"),
            [
                shown(numbers().skip(1).take(8998).collect()),
                shown(numbers().rev().take(4000).collect()),
                shown(numbers().take(4999).collect()),
                "OK".into(),
                r#"["x"]"#.into(),
            ]
        );
    }
}
