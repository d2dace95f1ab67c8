//! Unions, intersections and differences. A plain set takes part with a score of 1 for each member.
//!
//! Floating-point addition is not associative, so the order of the inputs shows in the scores. It is Redis's: from the
//! smallest input to the largest.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ochre_values::number::{format_f64, parse_f64};
use ochre_values::{Collection, Entry, Kind, Member, Set, SortedSet};

use super::MEMBER_WORK;
use crate::args::{Args, Keyword, count, integer};
use crate::command::commands;
use crate::commands::collections::{Element, Family, Shape, SortedSets, write_when_unlocked};
use crate::context::Context;
use crate::db::{Db, Event};
use crate::error::{CommandError, Outcome};
use crate::key::Key;
use crate::reply::Reply;

commands! {
    group: "sorted-set";

    /// Gives the members that are in any of several sets, ordered by their combined scores.
    "ZUNION numkeys:int key... [WEIGHTS weight:int...] [AGGREGATE (SUM|MIN|MAX|COUNT)] [WITHSCORES]"
        => list(Operation::Union) { since: "6.2.0", complexity: "O(N + M log M) for N members in all and M in the result",
        flags: READONLY, acl: SORTEDSET, keys: [counted(1, RO | ACCESS)] }

    /// Replaces a key with the result of ZUNION.
    "ZUNIONSTORE destination:key numkeys:int key... [WEIGHTS weight:int...] [AGGREGATE (SUM|MIN|MAX|COUNT)]"
        => store(Operation::Union, "zunionstore") { since: "2.0.0",
        complexity: "O(N + M log M) for N members in all and M in the result", flags: WRITE | DENYOOM, acl: SORTEDSET,
        keys: [at(1, OW | UPDATE), counted(2, RO | ACCESS)] }

    /// Gives the members that are in all of several sets, ordered by their combined scores.
    "ZINTER numkeys:int key... [WEIGHTS weight:int...] [AGGREGATE (SUM|MIN|MAX|COUNT)] [WITHSCORES]"
        => list(Operation::Intersection) { since: "6.2.0",
        complexity: "O(K*M log N) for K sets, of which the smallest has M members and the largest N", flags: READONLY,
        acl: SORTEDSET, keys: [counted(1, RO | ACCESS)] }

    /// Replaces a key with the result of ZINTER.
    "ZINTERSTORE destination:key numkeys:int key... [WEIGHTS weight:int...] [AGGREGATE (SUM|MIN|MAX|COUNT)]"
        => store(Operation::Intersection, "zinterstore") { since: "2.0.0",
        complexity: "O(K*M log N) for K sets, of which the smallest has M members and the largest N",
        flags: WRITE | DENYOOM, acl: SORTEDSET, keys: [at(1, OW | UPDATE), counted(2, RO | ACCESS)] }

    /// Counts the members that are in all of several sets, and may stop at a limit.
    "ZINTERCARD numkeys:int key... [LIMIT limit:int]" => zintercard { since: "7.0.0",
        complexity: "O(K*M log N) for K sets, of which the smallest has M members and the largest N", flags: READONLY,
        acl: SORTEDSET, keys: [counted(1, RO | ACCESS)] }

    /// Gives the members of the first set that are in none of the others.
    "ZDIFF numkeys:int key... [WITHSCORES]" => list(Operation::Difference) { since: "6.2.0",
        complexity: "O(N log N) at most, for N members in all", flags: READONLY, acl: SORTEDSET,
        keys: [counted(1, RO | ACCESS)] }

    /// Replaces a key with the result of ZDIFF.
    "ZDIFFSTORE destination:key numkeys:int key..." => store(Operation::Difference, "zdiffstore") { since: "6.2.0",
        complexity: "O(N log N) at most, for N members in all", flags: WRITE | DENYOOM, acl: SORTEDSET,
        keys: [at(1, OW | UPDATE), counted(2, RO | ACCESS)] }
}

/// The most members in one ZADD of the journal.
const MAX_EFFECT_MEMBERS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Union,
    Intersection,
    Difference,
}

/// What becomes of the result.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    List,
    Store,
    Count,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights of the inputs that have the member.
    Count,
}

/// A request with frozen views of its inputs, of which there is at least one.
struct Job {
    operation: Operation,
    inputs: Vec<Input>,
    aggregate: Aggregate,
    with_scores: bool,
    limit: usize,
    held_bytes: usize,
}

struct Input {
    /// A key that is named several times is frozen once.
    frozen: Option<Arc<Entry>>,
    len: usize,
    weight: f64,
}

type Scored<'a> = (Member<'a>, f64);

/// A member as the key of a hash table.
struct Name<'a>(Member<'a>);

fn list(cx: &mut Context<'_>, args: Args<'_>, operation: Operation) -> Outcome {
    Job::parse(cx, args, operation, Purpose::List)?.answer(cx.reply, |job, reply| {
        let (mut members, shape) = (job.members(), Shape::with_values(job.with_scores, reply));
        // Adding zero makes the two zeros equal.
        members.sort_unstable_by(|a, b| (a.1 + 0.0).total_cmp(&(b.1 + 0.0)).then_with(|| a.0[..].cmp(&b.0[..])));
        shape.array(reply, members.len());
        members.into_iter().for_each(|(member, score)| (&member[..], score).write(reply, shape));
    });
    Ok(())
}

fn zintercard(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let job = Job::parse(cx, args, Operation::Intersection, Purpose::Count)?;
    job.answer(cx.reply, |job, reply| reply.integer(job.intersection().take(job.limit).count()));
    Ok(())
}

fn store(cx: &mut Context<'_>, args: Args<'_>, operation: Operation, event: &'static str) -> Outcome {
    let (destination, job) = (args.key(1), Job::parse(cx, args, operation, Purpose::Store)?);
    let (work, sources) = (job.visits().saturating_mul(MEMBER_WORK), args.keys(3..3 + job.inputs.len()));
    let (limits, aggregate) = (cx.config.sorted_set_limits, job.aggregate);
    // The destination may be an input, so the job goes first, or its view would be left as the last owner of a large value.
    let compute = move || Entry::sorted_set_from(&destination, job.members(), |score, _| score, limits);
    let result = cx.speculate(work, sources, compute)?;
    // Valkey does not know AGGREGATE COUNT.
    let spelled_out = (aggregate == Aggregate::Count && cx.db.is_journaling()).then(|| result.clone());
    cx.reply.integer(SortedSets::view(&result).len());
    if result.is_empty_collection() {
        cx.db.delete_as_del(destination);
        return Ok(());
    }
    cx.db.store(destination, result, Event::sorted_set(event));
    if let Some(result) = spelled_out {
        journal_members(&mut cx.db, destination, SortedSets::view(&result));
    }
    Ok(())
}

/// Records that `key` now holds exactly `set`.
fn journal_members(db: &mut Db<'_>, key: Key<'_>, set: SortedSet<'_>) {
    db.journal(key, |effect| _ = effect.word("DEL").word(key));
    for start in (0..set.len()).step_by(MAX_EFFECT_MEMBERS) {
        db.journal(key, |effect| {
            effect.word("ZADD").word(key);
            for (member, score) in set.range(start..start + MAX_EFFECT_MEMBERS) {
                effect.word(format_f64(score)).word(member);
            }
        });
    }
}

impl Job {
    fn parse(
        cx: &mut Context<'_>,
        args: Args<'_>,
        operation: Operation,
        purpose: Purpose,
    ) -> Result<Self, CommandError> {
        let first_key = if purpose == Purpose::Store { 3 } else { 2 };
        let key_count = match usize::try_from(integer(args[first_key - 1])?) {
            Err(_) | Ok(0) => {
                let name = cx.command.name.as_bytes();
                return Err(CommandError::quoting(&[b"ERR at least 1 input key is needed for '", name, b"' command"]));
            }
            Ok(key_count) if key_count > args.len() - first_key => return Err(CommandError::Syntax),
            Ok(key_count) => key_count,
        };
        let (inputs, held_bytes) = freeze(&mut cx.db, args.keys(first_key..first_key + key_count))?;
        let mut job =
            Self { operation, inputs, aggregate: Aggregate::Sum, with_scores: false, limit: usize::MAX, held_bytes };
        let combines_scores = operation != Operation::Difference && purpose != Purpose::Count;
        let mut options = args.options(first_key + key_count);
        while let Some(keyword) = options.keyword() {
            match &*keyword {
                b"WEIGHTS" if combines_scores && options.rest().len() >= key_count => {
                    for input in &mut job.inputs {
                        input.weight = parse_f64(options.value()?).ok_or(CommandError::WeightNotFloat)?;
                    }
                }
                b"AGGREGATE" if combines_scores => job.aggregate = Aggregate::parse(options.value()?)?,
                b"WITHSCORES" if purpose == Purpose::List => job.with_scores = true,
                b"LIMIT" if purpose == Purpose::Count => {
                    let limit = count(options.value()?, 0, CommandError::LimitNegative)?;
                    job.limit = if limit == 0 { usize::MAX } else { limit };
                }
                _ => return Err(CommandError::Syntax),
            }
        }
        if operation != Operation::Difference {
            job.inputs.sort_by_key(|input| input.len);
        }
        Ok(job)
    }

    /// How many members are read or looked up, at most.
    fn visits(&self) -> usize {
        let most = if self.operation == Operation::Union { usize::MAX } else { self.inputs[0].len };
        self.inputs.iter().map(|input| input.len.min(most)).sum()
    }

    /// Calls `write` now, or outside the locks if it has much to do.
    fn answer(self, reply: &mut Reply, write: fn(&Self, &mut Reply)) {
        write_when_unlocked(reply, self.visits(), self.held_bytes, move |reply| write(&self, reply));
    }

    /// The result, in no particular order.
    fn members(&self) -> Vec<Scored<'_>> {
        match self.operation {
            Operation::Union => self.union(),
            Operation::Intersection => self.intersection().collect(),
            Operation::Difference => self.difference(),
        }
    }

    fn union(&self) -> Vec<Scored<'_>> {
        let mut totals = HashMap::with_capacity(self.inputs.last().map_or(0, |largest| largest.len));
        for input in &self.inputs {
            for (member, score) in input.members() {
                let term = nan_to_zero(self.aggregate.term(score, input.weight));
                totals
                    .entry(Name(member))
                    .and_modify(|total| *total = self.aggregate.fold(*total, term))
                    .or_insert(term);
            }
        }
        totals.into_iter().map(|(Name(member), total)| (member, total)).collect()
    }

    fn intersection(&self) -> impl Iterator<Item = Scored<'_>> {
        let (smallest, others, aggregate) = (&self.inputs[0], &self.inputs[1..], self.aggregate);
        smallest.members().filter_map(move |(member, score)| {
            let first = nan_to_zero(aggregate.term(score, smallest.weight));
            let total = others.iter().try_fold(first, |total, input| {
                Some(aggregate.fold(total, aggregate.term(input.score(&member)?, input.weight)))
            });
            Some((member, total?))
        })
    }

    /// Smaller inputs are read and larger ones are asked, so that each costs the lesser of its size and the first's.
    fn difference(&self) -> Vec<Scored<'_>> {
        let first = &self.inputs[0];
        let (smaller, larger): (Vec<_>, Vec<_>) = self.inputs[1..].iter().partition(|input| input.len < first.len);
        let excluded: HashSet<_> = smaller.into_iter().flat_map(Input::members).map(|scored| Name(scored.0)).collect();
        let is_kept = |&(member, _): &Scored<'_>| {
            !excluded.contains(&member[..]) && larger.iter().all(|input| input.score(&member).is_none())
        };
        first.members().filter(is_kept).collect()
    }
}

/// Gives the inputs, and the memory that they keep alive.
fn freeze<'k>(
    db: &mut Db<'_>,
    keys: impl ExactSizeIterator<Item = Key<'k>>,
) -> Result<(Vec<Input>, usize), CommandError> {
    db.expect_work(keys.len() * MEMBER_WORK);
    let (mut inputs, mut views) = (Vec::with_capacity(keys.len()), HashMap::new());
    for key in keys {
        let entry = db.get(key);
        let len = match entry {
            None => 0,
            Some(entry) if entry.kind() == Kind::Set => entry.as_set().map_or(0, Set::len),
            Some(entry) => entry.as_sorted_set().ok_or(CommandError::WrongType)?.len(),
        };
        let frozen = entry.map(|entry| Arc::clone(views.entry(key.name).or_insert_with(|| Arc::new(entry.clone()))));
        inputs.push(Input { frozen, len, weight: 1.0 });
    }
    Ok((inputs, views.values().map(|entry| entry.memory_bytes()).sum()))
}

impl Input {
    fn members(&self) -> impl Iterator<Item = Scored<'_>> {
        let entry = self.frozen.as_deref();
        let scored = entry.and_then(Entry::as_sorted_set).into_iter().flat_map(Collection::iter);
        let plain = entry.and_then(Entry::as_set).into_iter().flat_map(Collection::iter);
        scored.map(|(member, score)| (member.into(), score)).chain(plain.map(|member| (member, 1.0)))
    }

    fn score(&self, member: &[u8]) -> Option<f64> {
        let entry = self.frozen.as_deref()?;
        match entry.as_sorted_set() {
            Some(set) => set.score(member),
            None => entry.as_set()?.contains(member).then_some(1.0),
        }
    }
}

impl Aggregate {
    fn parse(word: &[u8]) -> Result<Self, CommandError> {
        match &*Keyword::of(word) {
            b"SUM" => Ok(Self::Sum),
            b"MIN" => Ok(Self::Min),
            b"MAX" => Ok(Self::Max),
            b"COUNT" => Ok(Self::Count),
            _ => Err(CommandError::Syntax),
        }
    }

    /// What one input contributes. This is NaN for zero times an infinity.
    fn term(self, score: f64, weight: f64) -> f64 {
        if self == Self::Count { weight } else { score * weight }
    }

    /// Never gives NaN, though `term` may be: it then resets a sum, and loses every comparison.
    fn fold(self, total: f64, term: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => nan_to_zero(total + term),
            Self::Min if term < total => term,
            Self::Max if term > total => term,
            Self::Min | Self::Max => total,
        }
    }
}

fn nan_to_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

impl PartialEq for Name<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0[..] == other.0[..]
    }
}

impl Eq for Name<'_> {}

impl Hash for Name<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0[..].hash(state);
    }
}

impl Borrow<[u8]> for Name<'_> {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn no_weight_or_sum_gives_a_score_that_is_not_a_number() {
        transcript(
            r#"
            > ZADD z inf a
            (integer) 1
            > ZUNION 2 z z WEIGHTS 1 -1 WITHSCORES
            ["a", "0"]
            > ZUNION 2 z z WEIGHTS 1 0 WITHSCORES
            ["a", "inf"]
            > ZINTER 2 z z WEIGHTS 1 0 WITHSCORES
            ["a", "0"]
            > ZINTER 2 z z WEIGHTS 1 0 AGGREGATE MIN WITHSCORES
            ["a", "inf"]
            > ZINTER 2 z z WEIGHTS inf -inf AGGREGATE COUNT WITHSCORES
            ["a", "0"]
            > ZINTERSTORE z 1 z WEIGHTS 0
            (integer) 1
            > ZSCORE z a
            "0"
        "#,
        );
    }

    #[test]
    fn a_count_is_journaled_as_its_result() {
        transcript(
            r#"
            > ZADD z 7 a 8 b
            (integer) 2
            > ZUNIONSTORE sum 2 z z
            (integer) 2
            > ZUNIONSTORE z 2 z sum WEIGHTS 1 0.5 AGGREGATE COUNT
            (integer) 2
            > ZINTERSTORE sum 2 z none AGGREGATE COUNT
            (integer) 0
            @journal
            SELECT 0
            ZADD z 7 a 8 b
            ZUNIONSTORE sum 2 z z
            MULTI
            DEL z
            ZADD z 1.5 a 1.5 b
            EXEC
            DEL sum
        "#,
        );
    }
}
