//! XREAD and XREADGROUP, which may wait for entries.

mod request;

use std::sync::Arc;

use ochre_values::Entry;
use ochre_values::stream::{Group, Log, StreamId};
use smallvec::SmallVec;

use self::request::{Member, Request, Start, exact_keys};
use super::deleting::WORK_PER_ID;
use super::delivery::{Turn, take_turn};
use super::entries::{Pick, write_picks, write_range};
use crate::args::Args;
use crate::blocking::{Follower, Readiness};
use crate::command::commands;
use crate::commands::collections::Order;
use crate::context::Context;
use crate::db::Db;
use crate::engine::Engine;
use crate::error::Outcome;
use crate::key::{Key, OwnedKey};
use crate::reply::Reply;

commands! {
    group: "stream";

    /// Gives the entries of streams after an ID in each, and can wait until there are some.
    "XREAD [COUNT count:int] [BLOCK milliseconds:int] STREAMS (key... id...)" => xread(false) { since: "5.0.0",
        complexity: "O(log N + M) for M entries of N, in each stream", flags: READONLY | BLOCKING, acl: STREAM,
        keys: [after("STREAMS", 1, RO | ACCESS).first_half()], exact_keys: exact_keys }

    /// Delivers to a consumer the entries that its group has not read, and can wait for some. With an ID, gives those
    /// that the consumer has pending.
    "XREADGROUP GROUP (group consumer) [COUNT count:int] [BLOCK milliseconds:int] [CLAIM min-idle-time:int] [NOACK] STREAMS (key... id...)" => xread(true) {
        since: "5.0.0", complexity: "O(M log N) for M entries of N, in each stream", flags: WRITE | BLOCKING,
        acl: STREAM, keys: [after("STREAMS", 4, RO | ACCESS).first_half()], exact_keys: exact_keys }
}

/// A stream's part of a reply.
enum Batch {
    From(StreamId),
    Picked(Vec<Pick>),
}

type Sources<'a> = SmallVec<[(Key<'a>, Start); 2]>;

fn xread(cx: &mut Context<'_>, args: Args<'_>, in_group: bool) -> Outcome {
    let (request, keys) = Request::parse(args, in_group, cx.db.now_ms())?;
    cx.db.expect_work(keys.len() * WORK_PER_ID);
    let mut sources = Sources::new();
    for (key, &word) in args.keys(keys.clone()).zip(&args[keys.end..]) {
        let stream = cx.db.stream(key)?;
        request.check_group(stream, key)?;
        sources.push((key, Start::parse(word, stream, in_group)?));
    }
    if read(cx, &request, &sources) {
        return Ok(());
    }
    let Some(timeout) = request.timeout else {
        cx.reply.null_array();
        return Ok(());
    };

    let alarms = sources.iter().map(|&(key, start)| readiness(&mut cx.db, &request, key, start));
    let alarm_ms = alarms.filter_map(Readiness::alarm_ms).min();
    let owned = Vec::from_iter(sources.iter().map(|&(key, start)| (OwnedKey::from(key), start)));
    let tested = Arc::new((request.into_owned(), owned));
    let served = Arc::clone(&tested);
    let test = move |db: &mut Db<'_>, key: Key<'_>| {
        let starts = tested.1.iter().filter(|(other, _)| other.key().name == key.name);
        starts.map(|&(_, start)| readiness(db, &tested.0, key, start)).min().unwrap_or(Readiness::NotYet)
    };
    let serve = move |cx: &mut Context<'_>, filled: Key<'_>| {
        // The writer holds the keys that it has written, and the others have nothing new.
        let sources = served.1.iter().map(|(key, start)| (key.key(), *start));
        let mut sources: Sources<'_> =
            sources.filter(|(key, _)| key.name == filled.name || cx.db.is_ready(*key)).collect();
        sources.retain(|&mut (key, start)| readiness(&mut cx.db, &served.0, key, start) == Readiness::Ready);
        for &(key, _) in &sources {
            served.0.check_group(cx.db.stream(key)?, key)?;
        }
        assert!(read(cx, &served.0, &sources), "a key that is ready has something to read");
        Ok(())
    };
    cx.follow(args.keys(keys), Follower { timeout, alarm_ms, give_up: Reply::null_array, test, serve })
}

/// Whether a client that waits has something to read at `key`, or has lost its group.
fn readiness(db: &mut Db<'_>, request: &Request<'_>, key: Key<'_>, start: Start) -> Readiness {
    let now_ms = db.now_ms();
    let entry = db.peek(key);
    let stream = entry.and_then(Entry::as_stream);
    let Some(member) = &request.member else {
        return if stream.is_some_and(|it| first_unread(it.log(), start).is_some()) {
            Readiness::Ready
        } else {
            Readiness::NotYet
        };
    };
    let Some((log, group)) = stream.and_then(|stream| Some((stream.log(), stream.group(&member.group)?))) else {
        return Readiness::Ready;
    };
    let claim_ms =
        member.min_idle_ms.and_then(|idle_ms| Some(claimable(group, log, i64::MAX).next()?.1.saturating_add(idle_ms)));
    if log.after(group.last_id).next().is_some() || claim_ms.is_some_and(|claim_ms| claim_ms <= now_ms) {
        return Readiness::Ready;
    }
    let expiry_ms = entry.and_then(Entry::deadline_ms).map(|deadline_ms| deadline_ms.saturating_add(1));
    claim_ms.into_iter().chain(expiry_ms).min().map_or(Readiness::NotYet, Readiness::At)
}

/// Writes the reply, unless there is nothing to read, and says whether it did. The keys have been checked.
fn read(cx: &mut Context<'_>, request: &Request<'_>, sources: &[(Key<'_>, Start)]) -> bool {
    let mut batches = SmallVec::<[_; 2]>::new();
    let mut min_idle_ms = request.member.as_ref().and_then(|member| member.min_idle_ms);
    for &(key, start) in sources {
        let Ok(Some(stream)) = cx.db.stream(key) else { continue };
        let batch = match &request.member {
            None => first_unread(stream.log(), start).map(Batch::From),
            Some(member) => take_turn(&mut cx.db, key, [&member.group, &member.consumer], |turn| match start {
                Start::After(id) => {
                    // In Redis this also turns CLAIM off for the streams that follow.
                    min_idle_ms = None;
                    Some(redeliver(turn, id, request.count, cx.engine))
                }
                _ => {
                    Some(deliver(turn, member, min_idle_ms, request.count, cx.engine)).filter(|picks| !picks.is_empty())
                }
            })
            .map(Batch::Picked),
        };
        batches.extend(batch.map(|batch| (key, batch)));
    }
    match batches.len() {
        0 => return false,
        len if cx.reply.is_resp3() => cx.reply.map(len),
        len => cx.reply.array(len),
    }
    for (key, batch) in batches {
        if !cx.reply.is_resp3() {
            cx.reply.array(2);
        }
        cx.reply.bulk(key);
        let entry = cx.db.peek(key).expect("the stream was just read");
        match batch {
            Batch::From(id) => {
                write_range(cx.reply, cx.engine, entry, id..=StreamId::MAX, Order::Forward, request.count)
            }
            Batch::Picked(picks) => write_picks(cx.reply, entry, picks),
        }
    }
    true
}

/// Where XREAD's reply starts.
fn first_unread(log: &Log, start: Start) -> Option<StreamId> {
    if let Start::After(id) = start { log.after(id).next() } else { log.last() }.map(|entry| entry.id)
}

/// The entries of the log that have been pending since `latest_ms` or earlier, longest first, with that time.
fn claimable<'a>(group: &'a Group, log: &'a Log, latest_ms: i64) -> impl Iterator<Item = (StreamId, i64)> {
    let mut finder = log.finder();
    group
        .pending_by_time()
        .take_while(move |&(_, time_ms)| time_ms <= latest_ms)
        .filter(move |&(id, _)| finder.contains(id))
}

/// Delivers what may be claimed, and then what is new.
fn deliver(
    turn: &mut Turn<'_>,
    member: &Member<'_>,
    min_idle_ms: Option<i64>,
    max: usize,
    engine: &Engine,
) -> Vec<Pick> {
    let (now_ms, mut picks, mut meter) = (turn.now_ms, Vec::new(), engine.work_meter());
    if let Some(idle_ms) = min_idle_ms {
        let idle =
            claimable(turn.group, turn.log, now_ms - idle_ms).zip(0..max).inspect(|it| meter(it.1 * WORK_PER_ID));
        for ((id, time_ms), _) in idle.collect::<Vec<_>>() {
            let count = turn.group.delivery(id).map_or(0, |old| old.count);
            turn.deliver(id, now_ms, count.saturating_add(1));
            turn.is_active = true;
            picks.push(Pick { id, history: Some((now_ms.saturating_sub(time_ms), count)) });
        }
    }
    for id in turn.group.advance(turn.log, max - picks.len(), |count| meter(count * WORK_PER_ID)) {
        if member.awaits_acknowledgement {
            turn.deliver(id, now_ms, 1);
            turn.is_active = true;
        }
        picks.push(Pick { id, history: min_idle_ms.map(|_| (0, 0)) });
    }
    picks
}

/// Delivers again what the consumer has pending after `after`.
fn redeliver(turn: &mut Turn<'_>, after: StreamId, max: usize, engine: &Engine) -> Vec<Pick> {
    let (Some(consumer), Some(start)) = (turn.group.consumer(turn.consumer), after.next()) else { return Vec::new() };
    engine.expect_work(consumer.pending_count().min(max) * WORK_PER_ID);
    let pending: Vec<_> = turn.group.pending_of(consumer, start).take(max).map(|(id, old)| (id, old.count)).collect();
    let mut finder = turn.log.finder();
    for &(id, count) in pending.iter().filter(|(id, _)| finder.contains(*id)) {
        turn.deliver(id, turn.now_ms, count.saturating_add(1));
    }
    pending.into_iter().map(|(id, _)| id.into()).collect()
}

#[cfg(test)]
mod tests {
    use crate::transcript::{Terminal, transcript};

    #[test]
    fn a_reader_waits_for_its_own_ids_and_gets_all_that_a_transaction_added() {
        transcript(
            r#"
            1> XREAD BLOCK 0 STREAMS s t 5 $
            2> XREAD BLOCK 0 STREAMS s 0
            3> XREAD BLOCK 50 STREAMS s 9
            > SET s text
            OK
            > DEL s
            (integer) 1
            > XADD s 5 a 1
            "5-0"
            1>
            2>
            [["s", [["5-0", ["a", "1"]]]]]
            > MULTI
            OK
            > XADD t 1 a 2
            QUEUED
            > XADD s 6 a 3
            QUEUED
            > EXEC
            ["1-0", "6-0"]
            1>
            [["s", [["6-0", ["a", "3"]]]], ["t", [["1-0", ["a", "2"]]]]]
            @advance 50ms
            3>
            (nil)
        "#,
        );
    }

    #[test]
    fn a_group_gives_an_entry_to_the_consumer_that_came_first() {
        transcript(
            r#"
            > XGROUP CREATE s g $ MKSTREAM
            OK
            1> XREADGROUP GROUP g ann BLOCK 0 STREAMS s >
            2> XREADGROUP GROUP g bo BLOCK 0 NOACK STREAMS s >
            > XADD s 1 a 1
            "1-0"
            2>
            1>
            [["s", [["1-0", ["a", "1"]]]]]
            > XADD s 2 a 2
            "2-0"
            2>
            [["s", [["2-0", ["a", "2"]]]]]
            @journal
            SELECT 0
            XGROUP CREATE s g $ MKSTREAM
            XGROUP CREATECONSUMER s g ann
            XGROUP CREATECONSUMER s g bo
            MULTI
            XADD s 1-0 a 1
            XCLAIM s g ann 0 1-0 TIME 1700000000000 RETRYCOUNT 1 FORCE JUSTID
            XGROUP SETID s g 1-0 ENTRIESREAD 1
            EXEC
            MULTI
            XADD s 2-0 a 2
            XGROUP SETID s g 2-0 ENTRIESREAD 2
            EXEC
        "#,
        );
    }

    #[test]
    fn a_consumer_is_told_when_its_group_goes() {
        let no_group = "NOGROUP No such key 's' or consumer group 'g' in XREADGROUP with GROUP option";
        for (loss, error) in [
            ("> XGROUP DESTROY s g\n(integer) 1", no_group),
            ("> DEL s\n(integer) 1", no_group),
            ("> FLUSHALL\nOK", no_group),
            ("> SWAPDB 0 1\nOK", no_group),
            ("> PEXPIRE s 5\n(integer) 1\n1>\n@advance 6ms\n@housekeeping", no_group),
            ("> SET s text\nOK", "WRONGTYPE Operation against a key holding the wrong kind of value"),
        ] {
            let wait = "> XGROUP CREATE s g $ MKSTREAM\nOK\n1> XREADGROUP GROUP g ann BLOCK 0 STREAMS s >";
            transcript(&format!("{wait}\n{loss}\n1>\n(error) {error}"));
        }
    }

    #[test]
    fn a_consumer_that_claims_wakes_when_an_entry_has_been_idle_or_is_released() {
        transcript(
            r#"
            > XGROUP CREATE s g $ MKSTREAM
            OK
            1> XREADGROUP GROUP g ann BLOCK 0 STREAMS s >
            2> XREADGROUP GROUP g bo BLOCK 0 CLAIM 100 STREAMS s >
            3> XREADGROUP GROUP g cy BLOCK 0 CLAIM 100 STREAMS s >
            > XADD s 1 a 1
            "1-0"
            @advance 99ms
            2>
            @advance 1ms
            3>
            2>
            [["s", [["1-0", ["a", "1"], (integer) 100, (integer) 1]]]]
            > XNACK s g FAIL IDS 1 1
            (integer) 1
            3>
            [["s", [["1-0", ["a", "1"], (integer) 1700000000100, (integer) 2]]]]
        "#,
        );
    }

    #[test]
    fn info_counts_each_awaited_key_once() {
        let mut terminal = Terminal::new();
        terminal.act("> XGROUP CREATE s g $ MKSTREAM");
        terminal.act("1> XREAD BLOCK 0 STREAMS s t $ $");
        terminal.act("2> XREADGROUP GROUP g ann BLOCK 0 STREAMS s >");
        let info = terminal.act("> INFO clients").concat();
        assert!(info.contains(r"total_blocking_keys:2\r\ntotal_blocking_keys_on_nokey:1\r"), "{info}");
    }

    #[test]
    fn names_that_look_like_the_keyword_do_not_hide_the_keys() {
        transcript(
            r#"
            > XGROUP CREATE s STREAMS $ MKSTREAM
            OK
            > XADD s 1 a 1
            "1-0"
            > XREADGROUP COUNT 1 GROUP STREAMS streams STREAMS s >
            [["s", [["1-0", ["a", "1"]]]]]
            > XREADGROUP NOACK STREAMS s s s > > >
            (error) ERR Missing GROUP option for XREADGROUP
            > XREAD STREAMS STREAMS s 0 0
            [["s", [["1-0", ["a", "1"]]]]]
            > COMMAND GETKEYS XREADGROUP COUNT 1 GROUP STREAMS streams STREAMS s >
            ["s"]
        "#,
        );
    }
}
