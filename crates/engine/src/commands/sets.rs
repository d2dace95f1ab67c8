//! Sets: adding, removing and reading members.

mod algebra;

use ochre_values::{Collection, Entry, Kind, Set, SetLimits};
use smallvec::SmallVec;

use super::collections::{Family, Sets, Shape, random, scan, write_all};
use crate::args::{self, Args};
use crate::command::{Command, commands};
use crate::context::Context;
use crate::db::Event;
use crate::error::{CommandError, Outcome};
use crate::key::Key;
use crate::reclaim;
use crate::reply::Reply;

pub(super) fn all() -> impl Iterator<Item = Command> {
    commands().into_iter().chain(algebra::commands())
}

commands! {
    group: "set";

    /// Adds members to a set, and counts the new ones. A missing key counts as empty.
    "SADD key member..." => sadd { since: "1.0.0", complexity: "O(M log N) for M members in a set of N",
        flags: WRITE | DENYOOM | FAST, acl: SET, keys: [at(1, RW | INSERT)] }

    /// Removes members from a set, and counts those that were there.
    "SREM key member..." => srem { since: "1.0.0", complexity: "O(M log N) for M members in a set of N",
        flags: WRITE | FAST, acl: SET, keys: [at(1, RW | DELETE)] }

    /// Moves a member from one set to another.
    "SMOVE source:key destination:key member" => smove { since: "1.0.0", complexity: "O(log N) in sets of N",
        flags: WRITE | FAST, acl: SET, keys: [at(1, RW | ACCESS | DELETE), at(2, RW | INSERT)] }

    /// Removes random members from a set, and gives them.
    "SPOP key [count:int]" => spop { since: "1.0.0", complexity: "O(M log N) for M members in a set of N",
        flags: WRITE | FAST, acl: SET, keys: [at(1, RW | ACCESS | DELETE)], tips: "nondeterministic_output" }

    /// Gives the number of members in a set.
    "SCARD key" => scard { since: "1.0.0", complexity: "O(1)", flags: READONLY | FAST, acl: SET, keys: [at(1, RO)] }

    /// Says whether a set has a member.
    "SISMEMBER key member" => sismember { since: "1.0.0", complexity: "O(log N) in a set of N", flags: READONLY | FAST,
        acl: SET, keys: [at(1, RO)] }

    /// Says of each of several members whether a set has it.
    "SMISMEMBER key member..." => smismember { since: "6.2.0", complexity: "O(M log N) for M members in a set of N",
        flags: READONLY | FAST, acl: SET, keys: [at(1, RO | ACCESS)] }

    /// Gives every member of a set.
    "SMEMBERS key" => smembers { since: "1.0.0", complexity: "O(N) for N members", flags: READONLY, acl: SET,
        keys: [at(1, RO | ACCESS)], tips: "nondeterministic_output_order" }

    /// Gives random members of a set: distinct ones, or for a negative count ones that may repeat.
    "SRANDMEMBER key [count:int]" => srandmember { since: "1.0.0", complexity: "O(M log N) for M members in a set of N",
        flags: READONLY, acl: SET, keys: [at(1, RO | ACCESS)], tips: "nondeterministic_output" }

    /// Gives some members of a set, and the cursor from which to go on.
    "SSCAN key cursor:int [MATCH pattern:pattern] [COUNT count:int]" => sscan { since: "2.8.0",
        complexity: "O(log N + M) for M members in a set of N", flags: READONLY, acl: SET, keys: [at(1, RO | ACCESS)],
        tips: "nondeterministic_output" }
}

const SADD: Event = Event::set("sadd");
const SREM: Event = Event::set("srem");
const SPOP: Event = Event::set("spop");
/// Changing or finding a member of a large set costs about as much as visiting this many elements.
const LOOKUP_COST: usize = 10;
/// When SPOP takes this many members for each that it leaves, Redis builds a new set of those left.
const REBUILD_RATIO: usize = 5;

fn sadd(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, members, limits) = (args.key(1), &args[2..], cx.config.set_limits);
    cx.db.expect_work(members.len() * LOOKUP_COST);
    let mut set = cx.db.set_or_new(key)?;
    set.prepare(members[0], members.len(), limits);
    let added = members.iter().filter(|member| set.insert(member, limits)).count();
    if added > 0 {
        cx.db.changed(key, SADD);
    }
    cx.reply.integer(added);
    Ok(())
}

fn srem(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, members) = (args.key(1), &args[2..]);
    cx.db.expect_work(members.len() * LOOKUP_COST);
    let removed = cx.db.set_mut(key)?.map_or(0, |mut set| members.iter().filter(|member| set.remove(member)).count());
    if removed > 0 {
        cx.db.changed(key, SREM);
    }
    cx.reply.integer(removed);
    Ok(())
}

fn smove(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (source, destination, member) = (args.key(1), args.key(2), args[3]);
    let is_member = cx.db.set_mut(source)?.map(|set| set.view().contains(member));
    let is_member = match (is_member, cx.db.set_mut(destination)) {
        (None, _) => false,
        (Some(is_member), destination) => destination.map(|_| is_member)?,
    };
    if is_member && source.name != destination.name {
        cx.db.set_or_new(source)?.remove(member);
        cx.db.changed(source, SREM);
        if cx.db.set_or_new(destination)?.insert(member, cx.config.set_limits) {
            cx.db.changed(destination, SADD);
        }
    }
    cx.reply.integer(is_member);
    Ok(())
}

fn spop(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let key = args.key(1);
    let count = match args[2..] {
        [] => return pop_one(cx, key),
        [count] => args::count(count, 0, CommandError::NotPositive)?,
        _ => return Err(CommandError::Syntax.into()),
    };
    match cx.db.set_mut(key)?.map(|set| set.view().len()) {
        Some(len) if count >= len => {
            write_all::<Sets>(cx.reply, cx.db.peek(key), Shape::Name, Reply::set);
            cx.db.notify(key, SPOP);
            cx.db.delete_as_del(key);
        }
        Some(len) if count > 0 => pop_some(cx, key, count, len - count)?,
        _ => cx.reply.set(0),
    }
    Ok(())
}

fn pop_one(cx: &mut Context<'_>, key: Key<'_>) -> Outcome {
    let member = cx.db.set_mut(key)?.and_then(|mut set| set.pop_random(cx.rng, SmallVec::<[u8; 128]>::from_slice));
    if let Some(member) = &member {
        cx.db.changed(key, SPOP);
        cx.db.journal(key, |effect| _ = effect.word("SREM").word(key).word(member));
    }
    cx.reply.bulk_or_null(member);
    Ok(())
}

/// Pops `count` members of a set, which has `left` more.
fn pop_some(cx: &mut Context<'_>, key: Key<'_>, count: usize, left: usize) -> Outcome {
    let frozen = cx.db.peek(key).expect("the caller found the set").clone();
    let (before, limits) = (Sets::view(&frozen), cx.config.set_limits);
    let (mut rng, mut members) = (cx.rng.fork(), Reply::new(cx.reply.protocol));
    let popped = cx.edit_value(count * LOOKUP_COST, key, |entry| {
        let popped = before.sample(&mut rng, count);
        let mut set = entry.as_set_mut().expect("the caller checked the type");
        popped.iter().for_each(|member| _ = set.remove(member));
        if !before.is_packed() && count >= left * REBUILD_RATIO {
            repack(entry, limits);
        }
        popped.iter().for_each(|member| members.bulk(member));
        popped
    })?;
    cx.reply.set(count);
    cx.reply.append(&mut members);
    cx.db.changed(key, SPOP);
    cx.db.journal_in_batches("SREM", key, popped.into_iter());
    reclaim::entry(frozen);
    Ok(())
}

/// Turns a table into a `listpack`, if its members fit one.
fn repack(entry: &mut Entry, limits: SetLimits) {
    let table = Sets::view(entry);
    if table.len() > limits.entries {
        return;
    }
    let mut packed = Entry::new_set(entry.key());
    let mut set = packed.as_set_mut().expect("the entry is a new set");
    set.prepare(b"", table.len(), limits);
    table.iter().for_each(|member| _ = set.insert(&member, limits));
    packed.set_deadline_ms(entry.deadline_ms());
    packed.set_access(entry.access());
    *entry = packed;
}

fn scard(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.integer(cx.db.set(args.key(1))?.map_or(0, Set::len));
    Ok(())
}

fn sismember(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.integer(cx.db.set(args.key(1))?.is_some_and(|set| set.contains(args[2])));
    Ok(())
}

fn smismember(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.db.expect_work(args.len() * LOOKUP_COST);
    let set = cx.db.set(args.key(1))?;
    cx.reply.array(args.len() - 2);
    args[2..].iter().for_each(|member| cx.reply.integer(set.is_some_and(|set| set.contains(member))));
    Ok(())
}

fn smembers(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    write_all::<Sets>(cx.reply, cx.db.entry(args.key(1), Kind::Set)?, Shape::Name, Reply::set);
    Ok(())
}

fn srandmember(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    random::<Sets>(cx, args)
}

fn sscan(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    scan::<Sets>(cx, args)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::ops::Range;

    use crate::transcript::{Terminal, transcript};

    pub(super) fn add(terminal: &mut Terminal, key: &str, members: Range<u32>) {
        for chunk in Vec::from_iter(members.map(|member| member.to_string())).chunks(5000) {
            terminal.act(&format!("> SADD {key} {}", chunk.join(" ")));
        }
    }

    /// The numbers in some output, in ascending order.
    pub(super) fn numbers(output: &str) -> Vec<u32> {
        let mut numbers = Vec::from_iter(output.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u32>));
        numbers.sort_unstable();
        numbers
    }

    #[test]
    fn spop_is_journaled_as_its_outcome() {
        transcript(
            r#"
            > SADD s a
            (integer) 1
            > SADD s a
            (integer) 0
            > SMOVE s s a
            (integer) 1
            > SPOP s 0
            []
            > SPOP s
            "a"
            > SADD s 1 2
            (integer) 2
            > SPOP s 2
            ["1", "2"]
            @journal
            SELECT 0
            SADD s a
            SREM s a
            SADD s 1 2
            DEL s
        "#,
        );
    }

    #[test]
    fn a_large_spop_journals_what_it_replied_and_keeps_the_rest() {
        let mut terminal = Terminal::new();
        add(&mut terminal, "s", 0..3000);
        terminal.act("@journal");
        let popped = numbers(&terminal.act("> SPOP s 2990")[0]);
        let journal = terminal.act("@journal");
        assert_eq!(journal.iter().filter(|line| line.starts_with("SREM s ")).count(), 3);
        assert_eq!((popped.len(), &popped), (2990, &numbers(&journal.join(" "))));
        let rest = Vec::from_iter((0..3000).filter(|member| popped.binary_search(member).is_err()));
        assert_eq!(numbers(&terminal.act("> SMEMBERS s")[0]), rest);
    }

    #[test]
    fn long_replies_show_the_set_as_it_was() {
        let mut terminal = Terminal::new();
        add(&mut terminal, "s", 0..20_000);
        let output = terminal.act("> SMEMBERS s\nSRANDMEMBER s 19000\nSRANDMEMBER s -50000\nSPOP s 20000\nSCARD s");
        let [all, sample, draws, popped, left] = [0, 1, 2, 3, 4].map(|index| numbers(&output[index]));
        assert_eq!((&all, &popped, left), (&Vec::from_iter(0..20_000), &all, vec![0]));
        assert_eq!((sample.len(), BTreeSet::from_iter(&sample).len()), (19_000, 19_000));
        assert_eq!(draws.len(), 50_000);
        assert!(BTreeSet::from_iter(&draws).len() > 15_000, "each step draws afresh");
    }

    #[test]
    fn a_random_reply_that_could_never_fit_is_refused() {
        transcript(
            r#"
            > SADD s a
            (integer) 1
            > SRANDMEMBER s -536870913
            (error) ERR value is out of range, the reply would be longer than 'proto-max-bulk-len'
            > SRANDMEMBER s 9223372036854775807
            ["a"]
        "#,
        );
    }
}
