//! Unions, intersections and differences. They work on frozen views, so a large read needs no lock.

use std::collections::HashSet;
use std::ops::Range;

use ochre_values::number::parse_i64;
use ochre_values::{Collection, Entry, Kind, Member, Set, SetLimits};

use super::LOOKUP_COST;
use crate::args::{self, Args};
use crate::command::commands;
use crate::commands::collections::{Family, Sets, Shape, write_all, write_when_unlocked};
use crate::context::Context;
use crate::db::Event;
use crate::error::{CommandError, Outcome};
use crate::reply::Reply;

commands! {
    group: "set";

    /// Gives the members that are in any of several sets.
    "SUNION key..." => combine(Operation::Union) { since: "1.0.0", complexity: "O(N log N) for N members in all",
        flags: READONLY, acl: SET, keys: [range(1, -1, RO | ACCESS)], tips: "nondeterministic_output_order" }

    /// Gives the members that are in all of several sets.
    "SINTER key..." => combine(Operation::Intersection) { since: "1.0.0",
        complexity: "O(K M log N) for K sets of M to N members", flags: READONLY, acl: SET,
        keys: [range(1, -1, RO | ACCESS)], tips: "nondeterministic_output_order" }

    /// Gives the members of the first set that are in none of the others.
    "SDIFF key..." => combine(Operation::Difference) { since: "1.0.0", complexity: "O(N log N) for N members in all",
        flags: READONLY, acl: SET, keys: [range(1, -1, RO | ACCESS)], tips: "nondeterministic_output_order" }

    /// Stores the union of sets at a key, and gives its size.
    "SUNIONSTORE destination:key key..." => store(Operation::Union, "sunionstore") { since: "1.0.0",
        complexity: "O(N log N) for N members in all", flags: WRITE | DENYOOM, acl: SET,
        keys: [at(1, OW | UPDATE), range(2, -1, RO | ACCESS)] }

    /// Stores the intersection of sets at a key, and gives its size.
    "SINTERSTORE destination:key key..." => store(Operation::Intersection, "sinterstore") { since: "1.0.0",
        complexity: "O(K M log N) for K sets of M to N members", flags: WRITE | DENYOOM, acl: SET,
        keys: [at(1, OW | UPDATE), range(2, -1, RO | ACCESS)] }

    /// Stores the difference of sets at a key, and gives its size.
    "SDIFFSTORE destination:key key..." => store(Operation::Difference, "sdiffstore") { since: "1.0.0",
        complexity: "O(N log N) for N members in all", flags: WRITE | DENYOOM, acl: SET,
        keys: [at(1, OW | UPDATE), range(2, -1, RO | ACCESS)] }

    /// Counts the members that are in all of several sets, up to a limit.
    "SINTERCARD numkeys:int key... [LIMIT limit:int]" => sintercard { since: "7.0.0",
        complexity: "O(K M log N) for K sets of M to N members", flags: READONLY, acl: SET,
        keys: [counted(1, RO | ACCESS)] }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Union,
    Intersection,
    Difference,
}

/// An operation with the sets that bear on its result.
struct Expression {
    operation: Operation,
    /// Frozen views, none if the result is plainly empty. An intersection's start with the smallest.
    sets: Vec<Entry>,
    limits: SetLimits,
}

/// With more keys than this, each is frozen only once however often it is named.
const FEW_KEYS: usize = 8;

fn combine(cx: &mut Context<'_>, args: Args<'_>, operation: Operation) -> Outcome {
    let expression = Expression::freeze(cx, args, 1..args.len(), operation)?;
    write_when_unlocked(cx.reply, expression.work(), expression.memory_bytes(), move |reply| {
        if operation == Operation::Union {
            return write_all::<Sets>(reply, Some(&expression.to_entry(b"")), Shape::Name, Reply::set);
        }
        let members = Vec::from_iter(expression.filtered());
        reply.set(members.len());
        members.iter().for_each(|member| reply.bulk(member));
    });
    Ok(())
}

fn store(cx: &mut Context<'_>, args: Args<'_>, operation: Operation, event: &'static str) -> Outcome {
    let (destination, expression) = (args.key(1), Expression::freeze(cx, args, 2..args.len(), operation)?);
    let work = expression.work() * LOOKUP_COST;
    let result = cx.speculate(work, args.keys(2..args.len()), move || expression.to_entry(&destination))?;
    cx.reply.integer(Sets::view(&result).len());
    cx.db.store(destination, result, Event::set(event));
    Ok(())
}

fn sintercard(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let count = args::count(args[1], 1, CommandError::NumKeysNotPositive)?;
    if count > args.len() - 2 {
        return Err(CommandError::MoreKeysThanArguments.into());
    }
    let (mut options, mut limit) = (args.options(2 + count), 0);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"LIMIT" => limit = args::count(options.value()?, 0, CommandError::LimitNegative)?,
            _ => return Err(CommandError::Syntax.into()),
        }
    }
    let expression = Expression::freeze(cx, args, 2..2 + count, Operation::Intersection)?;
    write_when_unlocked(cx.reply, expression.work(), expression.memory_bytes(), move |reply| {
        reply.integer(expression.filtered().take(if limit == 0 { usize::MAX } else { limit }).count());
    });
    Ok(())
}

impl Expression {
    fn freeze(
        cx: &mut Context<'_>,
        args: Args<'_>,
        keys: Range<usize>,
        operation: Operation,
    ) -> Result<Self, CommandError> {
        cx.db.expect_work(keys.len() * LOOKUP_COST);
        let (mut sets, mut seen, mut is_empty) = (Vec::new(), HashSet::new(), false);
        for (index, key) in args.keys(keys.clone()).enumerate() {
            let is_minuend = operation == Operation::Difference && index == 0;
            match cx.db.entry(key, Kind::Set)? {
                None => is_empty |= is_minuend || operation == Operation::Intersection,
                Some(entry) if is_minuend || keys.len() <= FEW_KEYS || seen.insert(key.name) => {
                    sets.push(entry.clone())
                }
                Some(_) => {}
            }
        }
        if is_empty {
            sets.clear();
        }
        if operation == Operation::Intersection {
            sets.sort_by_key(|entry| Sets::view(entry).len());
        }
        Ok(Self { operation, sets, limits: cx.config.set_limits })
    }

    fn views(&self) -> impl Iterator<Item = Set<'_>> {
        self.sets.iter().map(Sets::view)
    }

    fn memory_bytes(&self) -> usize {
        self.sets.iter().map(Entry::memory_bytes).sum()
    }

    fn total_len(&self) -> usize {
        self.views().map(Set::len).sum()
    }

    /// How many lookups it takes to try each member of the first set in every set.
    fn probes(&self) -> usize {
        self.views().next().map_or(0, Set::len).saturating_mul(self.sets.len())
    }

    /// About how many members the operation looks up or inserts.
    fn work(&self) -> usize {
        if self.operation == Operation::Union { self.total_len() } else { self.probes().min(self.total_len()) }
    }

    /// The members of an intersection or a difference.
    fn filtered(&self) -> impl Iterator<Item = Member<'_>> {
        let (is_wanted, others) = (self.operation == Operation::Intersection, self.sets.get(1..).unwrap_or_default());
        // Many small sets are subtracted as one, or the time would grow with the product of their number and the first.
        let merged = (!is_wanted && self.probes() > 4 * self.total_len()).then(|| [union(b"", others, self.limits)]);
        self.views().take(1).flat_map(Set::iter).filter(move |member| {
            let others = merged.as_ref().map_or(others, |merged| merged);
            others.iter().all(|other| Sets::view(other).contains(member) == is_wanted)
        })
    }

    fn to_entry(&self, key: &[u8]) -> Entry {
        if self.operation == Operation::Union {
            return union(key, &self.sets, self.limits);
        }
        let (mut result, members) = (Entry::new_set(key), Vec::from_iter(self.filtered()));
        if self.operation == Operation::Intersection {
            // Redis chooses this encoding for the finished result, and that of the others member by member.
            let witness = members.iter().find(|member| parse_i64(member).is_none()).or(members.first());
            let mut set = result.as_set_mut().expect("the entry is a new set");
            witness.into_iter().for_each(|witness| set.prepare(witness, members.len(), self.limits));
        }
        extended(result, members.into_iter(), self.limits)
    }
}

fn union(key: &[u8], sets: &[Entry], limits: SetLimits) -> Entry {
    let len = |index: &usize| Sets::view(&sets[*index]).len();
    // A result that must be a table starts as a view of the largest set, and shares the chunks that gain nothing.
    let base =
        (0..sets.len()).max_by_key(len).filter(|largest| len(largest) > limits.entries.max(limits.intset_entries));
    let mut result = base.map_or_else(|| Entry::new_set(key), |base| sets[base].with_key(key));
    result.set_deadline_ms(None);
    let rest = (0..sets.len()).filter(|&index| Some(index) != base);
    extended(result, rest.flat_map(|index| Sets::view(&sets[index]).iter()), limits)
}

fn extended<'a>(mut entry: Entry, members: impl Iterator<Item = Member<'a>>, limits: SetLimits) -> Entry {
    let mut set = entry.as_set_mut().expect("the entry is a set");
    members.for_each(|member| _ = set.insert(&member, limits));
    entry
}

#[cfg(test)]
mod tests {
    use super::super::tests::{add, numbers};
    use crate::transcript::Terminal;

    #[test]
    fn large_results_are_those_of_the_sets_as_they_were() {
        for len in [1500, 15_000] {
            let mut terminal = Terminal::new();
            add(&mut terminal, "a", 0..2 * len);
            add(&mut terminal, "b", len..3 * len);
            let output = terminal.act("> SUNION a b\nSINTER a b\nSDIFF a b\nSINTERCARD 2 a b\nSINTERSTORE a a none");
            for (output, expected) in output.iter().zip([0..3 * len, len..2 * len, 0..len, len..len + 1, 0..1]) {
                assert_eq!(numbers(output), Vec::from_iter(expected));
            }
            assert_eq!(output.len(), 5);
        }
    }

    #[test]
    fn a_stored_union_is_independent_of_the_set_that_it_started_from() {
        let mut terminal = Terminal::new();
        add(&mut terminal, "a", 0..2000);
        add(&mut terminal, "b", 2000..2002);
        terminal.act("> SUNIONSTORE u b a\nSREM u 0\nSREM a 1999");
        assert_eq!(numbers(&terminal.act("> SMEMBERS u")[0]), Vec::from_iter(1..2002));
        assert_eq!(numbers(&terminal.act("> SMEMBERS a")[0]), Vec::from_iter(0..1999));
    }

    #[test]
    fn many_small_or_repeated_sets_are_subtracted() {
        let mut terminal = Terminal::new();
        add(&mut terminal, "a", 0..1000);
        let keys = Vec::from_iter((0..50).map(|index| format!("k{index}")));
        keys.iter().zip(0..).for_each(|(key, member)| add(&mut terminal, key, member..member + 1));
        let keys = keys.join(" ");
        assert_eq!(numbers(&terminal.act(&format!("> SDIFF a {keys} {keys}"))[0]), Vec::from_iter(50..1000));
        assert_eq!(terminal.act(&format!("> SDIFF a {keys} a")), ["[]"]);
    }
}
