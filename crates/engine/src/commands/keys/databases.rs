//! Counting, emptying and swapping databases.

use crate::args::{Args, Keyword, integer};
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::journal::Audience;
use crate::key::DbId;

commands! {
    group: "server";

    /// Counts the keys in the selected database.
    "DBSIZE" => dbsize { since: "1.0.0", complexity: "O(1)", flags: READONLY | FAST | ROAMS, acl: KEYSPACE,
        tips: "request_policy:all_shards response_policy:agg_sum" }

    /// Deletes every key in the selected database.
    "FLUSHDB [ASYNC|SYNC]" => flushdb { since: "1.0.0", complexity: "O(1), then O(N) in the background for N keys",
        flags: WRITE | ROAMS, acl: KEYSPACE | DANGEROUS, tips: "request_policy:all_shards response_policy:all_succeeded" }

    /// Deletes every key in every database.
    "FLUSHALL [ASYNC|SYNC]" => flush(None) { since: "1.0.0", complexity: "O(1), then O(N) in the background for N keys",
        flags: WRITE | ROAMS, acl: KEYSPACE | DANGEROUS, tips: "request_policy:all_shards response_policy:all_succeeded" }

    /// Exchanges the keys of two databases.
    "SWAPDB index1:int index2:int" => swapdb { since: "4.0.0", complexity: "O(N) for N keys that are watched or awaited",
        flags: WRITE | FAST | ROAMS, acl: KEYSPACE | DANGEROUS }
}

fn dbsize(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    if cx.is_nested || cx.db.is_gated() {
        cx.barrier()?;
    }
    cx.reply.integer(cx.engine.unreserved_census(cx.db.id).keys);
    Ok(())
}

fn flushdb(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    flush(cx, args, Some(cx.db.id))
}

fn flush(cx: &mut Context<'_>, args: Args<'_>, only: Option<DbId>) -> Outcome {
    match args[1..] {
        [] => {}
        [mode] if matches!(&*Keyword::of(mode), b"ASYNC" | b"SYNC") => {}
        _ => return Err(CommandError::Syntax.into()),
    }
    let kept = if cx.is_backed() { cx.db.flush_unreserved(only)? } else { cx.db.flush(only).and(Ok(Vec::new()))? };
    if !kept.is_empty() {
        cx.db.journal_request(args, Audience::All);
        cx.db.restore_reserved(kept, cx.config.hash_limits);
    }
    if only.is_none() && !cx.db.is_loading {
        cx.engine.storage().into_iter().for_each(|storage| storage.note_emptied());
    }
    cx.reply.ok();
    Ok(())
}

fn swapdb(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.refuse_in_cluster(CommandError::SwapInCluster)?;
    let number = |word| integer(word).ok().filter(|&number| i32::try_from(number).is_ok());
    let first = number(args[1]).ok_or(CommandError::InvalidFirstDb)?;
    let second = number(args[2]).ok_or(CommandError::InvalidSecondDb)?;
    let (first, second) = (cx.existing_db(first)?, cx.existing_db(second)?);
    // The position of a change feed is in the first.
    if cx.is_backed()
        && cx
            .config
            .origin_map
            .iter()
            .any(|map| [first.0, second.0].iter().any(|&db| db == map.db || db == 0 && map.follows))
    {
        return Err(CommandError::SwapOfMapped.into());
    }
    cx.db.swap(first, second)?;
    cx.reply.ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn counts_and_deadlines_follow_a_swap_and_a_flush() {
        transcript(
            r#"
            > MSET a 1 b 2
            OK
            > PEXPIRE a 10
            (integer) 1
            > SWAPDB 0 1
            OK
            > SET c 3
            OK
            > DBSIZE
            (integer) 1
            > FLUSHDB ASYNC
            OK
            @advance 11ms
            @housekeeping
            > SWAPDB 1 0
            OK
            > MULTI
            OK
            > DBSIZE
            QUEUED
            > FLUSHALL
            QUEUED
            > DBSIZE
            QUEUED
            > EXEC
            [(integer) 1, OK, (integer) 0]
            @journal
            SELECT 0
            MSET a 1 b 2
            PEXPIREAT a 1700000000010
            SWAPDB 0 1
            SET c 3
            FLUSHDB ASYNC
            SELECT 1
            DEL a
            SELECT 0
            SWAPDB 1 0
            FLUSHALL
        "#,
        );
    }

    #[test]
    fn a_flush_spoils_only_the_watches_of_keys_that_existed() {
        transcript(
            r#"
            > SET a 1
            OK
            2> WATCH a
            OK
            3> WATCH b
            OK
            > FLUSHDB
            OK
            2> MULTI
            OK
            2> EXEC
            (nil)
            3> MULTI
            OK
            3> EXEC
            []
        "#,
        );
    }
}
