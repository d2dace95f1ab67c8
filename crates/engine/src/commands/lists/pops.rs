//! Taking elements off the ends of lists, at once or as they arrive. Replicas see each as LPOP or RPOP.

use ochre_values::{End, Kind};

use super::{SEARCH_SPEEDUP, parse_end, pop_event, view, write_range};
use crate::args::{self, Args};
use crate::blocking::Timeout;
use crate::command::commands;
use crate::commands::multi_pop::{IfEmpty, MultiPop, serve_first};
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::key::Key;

commands! {
    group: "list";

    /// Removes elements from the left end of a list, and gives them.
    "LPOP key [count:int]" => pop(End::Left) { since: "1.0.0", complexity: "O(M) for M elements", flags: WRITE | FAST,
        acl: LIST, keys: [at(1, RW | ACCESS | DELETE)] }

    /// Removes elements from the right end of a list, and gives them.
    "RPOP key [count:int]" => pop(End::Right) { since: "1.0.0", complexity: "O(M) for M elements", flags: WRITE | FAST,
        acl: LIST, keys: [at(1, RW | ACCESS | DELETE)] }

    /// Pops from the left end of the first list that has an element, or waits until one does.
    "BLPOP key... timeout:float" => blocking_pop(End::Left) { since: "2.0.0", complexity: "O(K) for K keys",
        flags: WRITE | BLOCKING, acl: LIST, keys: [range(1, -2, RW | ACCESS | DELETE)] }

    /// Pops from the right end of the first list that has an element, or waits until one does.
    "BRPOP key... timeout:float" => blocking_pop(End::Right) { since: "2.0.0", complexity: "O(K) for K keys",
        flags: WRITE | BLOCKING, acl: LIST, keys: [range(1, -2, RW | ACCESS | DELETE)] }

    /// Pops several elements from the first list that has any.
    "LMPOP numkeys:int key... (LEFT|RIGHT) [COUNT count:int]" => multi_pop(IfEmpty::GiveUp) { since: "7.0.0",
        complexity: "O(K + M) for K keys and M elements", flags: WRITE, acl: LIST,
        keys: [counted(1, RW | ACCESS | DELETE)] }

    /// Pops several elements from the first list that has any, or waits until one does.
    "BLMPOP timeout:float numkeys:int key... (LEFT|RIGHT) [COUNT count:int]" => multi_pop(IfEmpty::Block) {
        since: "7.0.0", complexity: "O(K + M) for K keys and M elements", flags: WRITE | BLOCKING, acl: LIST,
        keys: [counted(2, RW | ACCESS | DELETE)] }
}

#[inline]
fn pop(cx: &mut Context<'_>, args: Args<'_>, end: End) -> Outcome {
    let key = args.key(1);
    let count = match args[2..] {
        [] => return pop_one(cx, key, end),
        [count] => args::count(count, 0, CommandError::NotPositive)?,
        _ => return Err(cx.arity_error()),
    };
    match cx.db.list_mut(key)? {
        None => cx.reply.null_array(),
        Some(_) if count == 0 => cx.reply.array(0),
        Some(_) => _ = pop_many(cx, key, end, count),
    }
    Ok(())
}

fn blocking_pop(cx: &mut Context<'_>, args: Args<'_>, end: End) -> Outcome {
    let last = args.len() - 1;
    let timeout = Timeout::seconds(args[last], cx.db.now_ms())?;
    serve_first(cx, args, 1..last, Kind::List, Some(timeout), move |cx, key| {
        cx.reply.array(2);
        cx.reply.bulk(key);
        cx.db.journal(key, |effect| _ = effect.word(command_name(end)).word(key));
        pop_one(cx, key, end)
    })
}

fn multi_pop(cx: &mut Context<'_>, args: Args<'_>, if_empty: IfEmpty) -> Outcome {
    let MultiPop { keys, end, count, timeout } = MultiPop::parse(cx, args, if_empty, parse_end)?;
    serve_first(cx, args, keys, Kind::List, timeout, move |cx, key| {
        cx.reply.array(2);
        cx.reply.bulk(key);
        let popped = pop_many(cx, key, end, count);
        cx.db.journal(key, |effect| _ = effect.word(command_name(end)).word(key).integer(popped));
        Ok(())
    })
}

#[inline]
fn pop_one(cx: &mut Context<'_>, key: Key<'_>, end: End) -> Outcome {
    match cx.db.list_mut(key)? {
        Some(mut list) => {
            list.pop(end, 1, cx.config.list_limits, |element| cx.reply.bulk(element));
            cx.db.changed(key, pop_event(end));
        }
        None => cx.reply.null(),
    }
    Ok(())
}

/// Moves up to `count` elements of a list that exists into an array in the reply, and says how many.
fn pop_many(cx: &mut Context<'_>, key: Key<'_>, end: End, count: usize) -> usize {
    let entry = cx.db.get_mut(key).expect("the caller found the list");
    let len = view(entry).len();
    let count = count.min(len);
    let (popped, kept) = if end == End::Left { (0..count, count..len) } else { (len - count..len, 0..len - count) };
    cx.engine.expect_work(count / SEARCH_SPEEDUP);
    write_range(cx.reply, entry, popped, end);
    entry.as_list_mut().expect("the caller checked the type").trim(kept, cx.config.list_limits);
    cx.db.changed(key, pop_event(end));
    count
}

fn command_name(end: End) -> &'static str {
    if end == End::Left { "LPOP" } else { "RPOP" }
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn waiters_are_served_in_order_of_arrival_after_the_whole_push() {
        transcript(
            r#"
            3> BLPOP q 0
            2> BRPOP q 0
            4> BLMPOP 0 1 q LEFT COUNT 5
            5> BLPOP q 0
            > RPUSH q a b c d
            (integer) 4
            3>
            ["q", "a"]
            2>
            ["q", "d"]
            4>
            ["q", ["b", "c"]]
            5>
            > LLEN q
            (integer) 0
            @journal
            MULTI
            SELECT 0
            RPUSH q a b c d
            LPOP q
            RPOP q
            LPOP q 2
            EXEC
        "#,
        );
    }

    #[test]
    fn a_waiter_for_several_keys_is_served_once() {
        transcript(
            r#"
            2> BLPOP a b b c 0
            > RPUSH b 1 2
            (integer) 2
            > RPUSH a 3
            (integer) 1
            2>
            ["b", "1"]
            2> BRPOP c b a 0
            ["b", "2"]
            2> LMPOP 3 c b a RIGHT COUNT 9
            ["a", ["3"]]
        "#,
        );
    }

    #[test]
    fn a_transaction_wakes_waiters_at_its_end_on_the_key_that_they_prefer() {
        transcript(
            r#"
            2> BLPOP urgent normal 0
            3> BLPOP gone 0
            > MULTI
            OK
            > RPUSH normal n
            QUEUED
            > RPUSH urgent u
            QUEUED
            > RPUSH gone g
            QUEUED
            > BLPOP gone 0
            QUEUED
            > BLPOP gone 0
            QUEUED
            2>
            > EXEC
            [(integer) 1, (integer) 1, (integer) 1, ["gone", "g"], (nil)]
            2>
            ["urgent", "u"]
            3>
            > LLEN normal
            (integer) 1
        "#,
        );
    }

    #[test]
    fn a_waiter_that_timed_out_or_left_takes_nothing() {
        transcript(
            r#"
            2> BLPOP q 0.5
            3> BLPOP q 0
            4> BLPOP q 2
            2> LLEN q
            @advance 499ms
            2>
            @advance 2ms
            2>
            (nil)
            (integer) 0
            @disconnect 3
            > RPUSH q a b
            (integer) 2
            4>
            ["q", "a"]
            > LRANGE q 0 -1
            ["b"]
        "#,
        );
    }

    #[test]
    fn a_value_of_another_type_wakes_nobody() {
        transcript(
            r#"
            2> BLPOP q 0
            > SADD q a
            (integer) 1
            2>
            > SORT q ALPHA STORE q
            (integer) 1
            2>
            ["q", "a"]
        "#,
        );
    }

    #[test]
    fn a_list_that_arrives_whole_wakes_waiters() {
        transcript(
            r#"
            2> BLPOP q 0
            3> BLPOP q 0
            > RPUSH staged a b
            (integer) 2
            > RENAME staged q
            OK
            2>
            ["q", "a"]
            3>
            ["q", "b"]
            > RPUSH q d e
            (integer) 2
            > MOVE q 1
            (integer) 1
            2> BRPOP q 0
            > SWAPDB 0 1
            OK
            2>
            ["q", "e"]
            > LRANGE q 0 -1
            ["d"]
        "#,
        );
    }
}
