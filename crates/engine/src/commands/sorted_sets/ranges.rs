//! Ranges of a sorted set, by rank, by score or by member.
//!
//! A range by member is undefined where scores differ, and servers disagree on it. So a write of one is journaled by
//! the ranks that it had here.

use std::ops::{Bound, Range};

use ochre_values::number::parse_f64_bound;
use ochre_values::{Entry, Kind, LexBound, SortedSet};

use super::{MEMBER_WORK, ranks};
use crate::args::{Args, index_range, integer};
use crate::command::commands;
use crate::commands::collections::{Family, Order, Shape, SortedSets};
use crate::context::Context;
use crate::db::Event;
use crate::error::{CommandError, Outcome};
use crate::journal::Words;

commands! {
    group: "sorted-set";

    /// Gives the members between two ranks, scores or names, in either direction.
    "ZRANGE key start stop [BYSCORE|BYLEX] [REV] [LIMIT (offset:int count:int)] [WITHSCORES]" => zrange(None) {
        since: "1.2.0", complexity: "O(log N + M) for M members returned", flags: READONLY, acl: SORTEDSET,
        keys: [at(1, RO | ACCESS)] }

    /// Gives the members between two ranks, counted from the highest score down.
    "ZREVRANGE key start:int stop:int [WITHSCORES]" => zrange(Some((By::Rank, Order::Reverse))) { since: "1.2.0",
        complexity: "O(log N + M) for M members returned", flags: READONLY, acl: SORTEDSET, keys: [at(1, RO | ACCESS)],
        deprecated: ("6.2.0", "`ZRANGE` with `REV`") }

    /// Gives the members between two scores, lowest first.
    "ZRANGEBYSCORE key min:float max:float [WITHSCORES] [LIMIT (offset:int count:int)]"
        => zrange(Some((By::Score, Order::Forward))) { since: "1.0.5",
        complexity: "O(log N + M) for M members returned", flags: READONLY, acl: SORTEDSET, keys: [at(1, RO | ACCESS)],
        deprecated: ("6.2.0", "`ZRANGE` with `BYSCORE`") }

    /// Gives the members between two scores, highest first.
    "ZREVRANGEBYSCORE key max:float min:float [WITHSCORES] [LIMIT (offset:int count:int)]"
        => zrange(Some((By::Score, Order::Reverse))) { since: "2.2.0",
        complexity: "O(log N + M) for M members returned", flags: READONLY, acl: SORTEDSET, keys: [at(1, RO | ACCESS)],
        deprecated: ("6.2.0", "`ZRANGE` with `BYSCORE` and `REV`") }

    /// Gives the members between two names in byte order, where all scores are equal.
    "ZRANGEBYLEX key min max [LIMIT (offset:int count:int)]" => zrange(Some((By::Lex, Order::Forward))) {
        since: "2.8.9", complexity: "O(log N + M) for M members returned", flags: READONLY, acl: SORTEDSET,
        keys: [at(1, RO | ACCESS)], deprecated: ("6.2.0", "`ZRANGE` with `BYLEX`") }

    /// Gives the members between two names in reverse byte order, where all scores are equal.
    "ZREVRANGEBYLEX key max min [LIMIT (offset:int count:int)]" => zrange(Some((By::Lex, Order::Reverse))) {
        since: "2.8.9", complexity: "O(log N + M) for M members returned", flags: READONLY, acl: SORTEDSET,
        keys: [at(1, RO | ACCESS)], deprecated: ("6.2.0", "`ZRANGE` with `BYLEX` and `REV`") }

    /// Replaces a key with the members that ZRANGE would give, and their scores.
    "ZRANGESTORE dst:key src:key min max [BYSCORE|BYLEX] [REV] [LIMIT (offset:int count:int)]" => zrangestore {
        since: "6.2.0", complexity: "O(log N + M log M) for M members stored", flags: WRITE | DENYOOM, acl: SORTEDSET,
        keys: [at(1, OW | UPDATE), at(2, RO | ACCESS)] }

    /// Counts the members between two scores.
    "ZCOUNT key min:float max:float" => zcount(By::Score) { since: "2.0.0", complexity: "O(log N)",
        flags: READONLY | FAST, acl: SORTEDSET, keys: [at(1, RO | ACCESS)] }

    /// Counts the members between two names, where all scores are equal.
    "ZLEXCOUNT key min max" => zcount(By::Lex) { since: "2.8.9", complexity: "O(log N)", flags: READONLY | FAST,
        acl: SORTEDSET, keys: [at(1, RO | ACCESS)] }

    /// Takes out the members between two ranks.
    "ZREMRANGEBYRANK key start:int stop:int" => zremrange(By::Rank, "zremrangebyrank") { since: "2.0.0",
        complexity: "O(M log N) for M members removed", flags: WRITE, acl: SORTEDSET, keys: [at(1, RW | DELETE)] }

    /// Takes out the members between two scores.
    "ZREMRANGEBYSCORE key min:float max:float" => zremrange(By::Score, "zremrangebyscore") { since: "1.2.0",
        complexity: "O(M log N) for M members removed", flags: WRITE, acl: SORTEDSET, keys: [at(1, RW | DELETE)] }

    /// Takes out the members between two names, where all scores are equal.
    "ZREMRANGEBYLEX key min max" => zremrange(By::Lex, "zremrangebylex") { since: "2.8.9",
        complexity: "O(M log N) for M members removed", flags: WRITE, acl: SORTEDSET, keys: [at(1, RW | DELETE)] }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum By {
    Rank,
    Score,
    Lex,
}

#[derive(Clone, Copy)]
enum Bounds<'a> {
    Rank(i64, i64),
    Score(Bound<f64>, Bound<f64>),
    Lex(LexBound<'a>, LexBound<'a>),
}

/// The arguments of ZRANGE and its kin.
struct Query<'a> {
    bounds: Bounds<'a>,
    order: Order,
    offset: usize,
    count: usize,
    with_scores: bool,
}

impl<'a> Bounds<'a> {
    #[inline]
    fn parse(by: By, min: &'a [u8], max: &'a [u8]) -> Result<Self, CommandError> {
        Ok(match by {
            By::Rank => Self::Rank(integer(min)?, integer(max)?),
            By::Score => Self::Score(score_bound(min)?, score_bound(max)?),
            By::Lex => Self::Lex(lex_bound(min)?, lex_bound(max)?),
        })
    }

    #[inline]
    fn ranks(self, set: SortedSet<'_>, order: Order) -> Range<usize> {
        match self {
            Self::Rank(start, stop) => {
                let indexes = index_range(start, stop, set.len());
                ranks::select(0..set.len(), order, indexes.start, indexes.len())
            }
            Self::Score(min, max) => set.ranks_by_score(min, max),
            Self::Lex(min, max) => set.ranks_by_lex(min, max),
        }
    }
}

fn score_bound(word: &[u8]) -> Result<Bound<f64>, CommandError> {
    let bound = match word {
        [b'(', score @ ..] => parse_f64_bound(score).map(Bound::Excluded),
        score => parse_f64_bound(score).map(Bound::Included),
    };
    bound.ok_or(CommandError::InvalidScoreRange)
}

fn lex_bound(word: &[u8]) -> Result<LexBound<'_>, CommandError> {
    match word {
        [b'-'] | [b'-', 0, ..] => Ok(LexBound::Lowest),
        [b'+'] | [b'+', 0, ..] => Ok(LexBound::Highest),
        [b'[', member @ ..] => Ok(LexBound::Included(member)),
        [b'(', member @ ..] => Ok(LexBound::Excluded(member)),
        _ => Err(CommandError::InvalidLexRange),
    }
}

impl<'a> Query<'a> {
    /// Reads the words from the bounds on. `preset` is what the name of an older command has already chosen.
    #[inline]
    fn parse(args: Args<'a>, bounds_at: usize, preset: Option<(By, Order)>) -> Result<Self, CommandError> {
        let (mut by, mut order) = preset.unzip();
        let (mut offset, mut count, mut with_scores) = (0, -1, false);
        let (mut options, has_destination) = (args.options(bounds_at + 2), bounds_at > 2);
        while let Some(keyword) = options.keyword() {
            match &*keyword {
                b"WITHSCORES" if !has_destination => with_scores = true,
                b"LIMIT" => {
                    let words = (options.value()?, options.value()?);
                    (offset, count) = (integer(words.0)?, integer(words.1)?);
                }
                b"REV" if order.is_none() => order = Some(Order::Reverse),
                b"BYSCORE" if by.is_none() => by = Some(By::Score),
                b"BYLEX" if by.is_none() => by = Some(By::Lex),
                _ => return Err(CommandError::Syntax),
            }
        }
        let (by, order) = (by.unwrap_or(By::Rank), order.unwrap_or(Order::Forward));
        let (mut min, mut max) = (args[bounds_at], args[bounds_at + 1]);
        match by {
            By::Rank if count != -1 => return Err(CommandError::LimitByRank),
            // Redis takes a count of -1 for the absence of LIMIT, and ignores the offset.
            By::Rank => offset = 0,
            By::Lex if with_scores => return Err(CommandError::ScoresByLex),
            _ if order == Order::Reverse => (min, max) = (max, min),
            _ => {}
        }
        // A negative offset skips everything, and a negative count keeps everything.
        let [offset, count] = [offset, count].map(|number| usize::try_from(number).unwrap_or(usize::MAX));
        Ok(Self { bounds: Bounds::parse(by, min, max)?, order, offset, count, with_scores })
    }

    #[inline]
    fn ranks(&self, set: SortedSet<'_>) -> Range<usize> {
        ranks::select(self.bounds.ranks(set, self.order), self.order, self.offset, self.count)
    }
}

fn zrange(cx: &mut Context<'_>, args: Args<'_>, preset: Option<(By, Order)>) -> Outcome {
    let query = Query::parse(args, 2, preset)?;
    let shape = Shape::with_values(query.with_scores, cx.reply);
    match cx.db.entry(args.key(1), Kind::SortedSet)? {
        Some(entry) => ranks::list(cx.reply, entry, query.ranks(SortedSets::view(entry)), query.order, shape),
        None => cx.reply.array(0),
    }
    Ok(())
}

fn zrangestore(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (destination, source, query) = (args.key(1), args.key(2), Query::parse(args, 3, None)?);
    let found = cx.db.entry(source, Kind::SortedSet)?.map(|entry| (entry, query.ranks(SortedSets::view(entry))));
    let Some((entry, ranks)) = found.filter(|(_, ranks)| !ranks.is_empty()) else {
        cx.reply.integer(0);
        cx.db.delete_as_del(destination);
        return Ok(());
    };
    let (frozen, limits, wanted) = (entry.clone(), cx.config.sorted_set_limits, ranks.clone());
    let result = cx.speculate(ranks.len() * MEMBER_WORK, [source], move || {
        Entry::sorted_set_from(&destination, SortedSets::view(&frozen).range(wanted), |score, _| score, limits)
    })?;
    cx.reply.integer(ranks.len());
    cx.db.store(destination, result, Event::sorted_set("zrangestore"));
    if let Bounds::Lex(..) = query.bounds {
        cx.db.journal(destination, |effect| by_rank(effect.word("ZRANGESTORE").word(destination).word(source), ranks));
    }
    Ok(())
}

fn zcount(cx: &mut Context<'_>, args: Args<'_>, by: By) -> Outcome {
    let bounds = Bounds::parse(by, args[2], args[3])?;
    cx.reply.integer(cx.db.sorted_set(args.key(1))?.map_or(0, |set| bounds.ranks(set, Order::Forward).len()));
    Ok(())
}

fn zremrange(cx: &mut Context<'_>, args: Args<'_>, by: By, event: &'static str) -> Outcome {
    let (key, bounds) = (args.key(1), Bounds::parse(by, args[2], args[3])?);
    let found = cx.db.sorted_set_mut(key)?.map(|set| (set.view().len(), bounds.ranks(set.view(), Order::Forward)));
    let (len, ranks) = found.unwrap_or_default();
    let work = ranks.len() * MEMBER_WORK;
    if ranks.len() < len && cx.may_unlock_for(work) {
        cx.edit_value(work, key, |entry| entry.as_sorted_set_mut().map(|mut set| set.remove_range(ranks.clone())))?;
        cx.db.changed(key, Event::sorted_set(event));
    } else {
        ranks::remove(&mut cx.db, key, len, ranks.clone(), event);
    }
    cx.reply.integer(ranks.len());
    if by == By::Lex && !ranks.is_empty() {
        cx.db.journal(key, |effect| by_rank(effect.word("ZREMRANGEBYRANK").word(key), ranks));
    }
    Ok(())
}

/// Ends an effect with the first and last of `ranks`, which is not empty.
fn by_rank(effect: &mut Words<'_>, ranks: Range<usize>) {
    effect.integer(ranks.start).integer(ranks.end - 1);
}

#[cfg(test)]
mod tests {
    use crate::transcript::{Terminal, transcript};

    #[test]
    fn writes_by_member_are_journaled_by_rank() {
        transcript(
            r#"
            > ZADD names 0 ann 0 bo 0 cy 0 di
            (integer) 4
            > ZRANGESTORE some names + [bo BYLEX REV LIMIT 1 5
            (integer) 2
            > ZREMRANGEBYLEX names (ann [cy
            (integer) 2
            > ZREMRANGEBYLEX names (ann [cy
            (integer) 0
            > ZRANGESTORE some names [x + BYLEX
            (integer) 0
            @journal
            SELECT 0
            ZADD names 0 ann 0 bo 0 cy 0 di
            ZRANGESTORE some names 1 2
            ZREMRANGEBYRANK names 1 2
            DEL some
        "#,
        );
    }

    #[test]
    fn long_replies_stay_as_they_were_under_later_writes() {
        let mut terminal = Terminal::new();
        let pairs: String = (0..3000).map(|number| format!(" {number} {number}")).collect();
        terminal.act(&format!("> ZADD z{pairs}"));
        let listed = |numbers: Vec<i32>| format!("{:?}", Vec::from_iter(numbers.iter().map(i32::to_string)));
        let twice = |number| [number; 2];
        let steps = [
            ("ZRANGE z 5 -1", listed((5..3000).collect())),
            ("ZREVRANGEBYSCORE z (2900 -inf LIMIT 10 2000", listed((890..2890).rev().collect())),
            ("ZUNION 2 z z", listed((0..3000).collect())),
            ("ZPOPMAX z 1100", listed((1900..3000).rev().flat_map(twice).collect())),
            ("ZINTERCARD 2 z z", "(integer) 1900".into()),
            ("ZPOPMIN z 5000", listed((0..1900).flat_map(twice).collect())),
            ("ZCARD z", "(integer) 0".into()),
            ("GET z", "(nil)".into()),
        ];
        let (commands, replies): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
        let output = terminal.act(&format!("> MULTI\n{}\nEXEC", commands.join("\n")));
        assert!(output.last() == Some(&format!("[{}]", replies.join(", "))));
    }
}
