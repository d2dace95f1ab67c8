//! The commands for rows of a database. [`crate::backing`] has the design.

use super::containers::{container, help};
use super::info::Report;
use super::sentinel::answer;
use crate::args::{Args, Keyword, count};
use crate::backing::reserved::{REASON, Shelf};
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::key::Key;

commands! {
    group: "origin";

    /// Works with the databases behind the cache.
    "ORIGIN" => container { since: "8.8.0", complexity: "That of the subcommand", arity: -2 }

    /// Deletes a row from its database, with its cached copy and its pending changes. Counts the rows that the database had.
    "ORIGIN|DELETE key" => unmapped { since: "8.8.0", complexity: "One statement", flags: WRITE | NOSCRIPT,
        acl: KEYSPACE | DANGEROUS, keys: [at(2, RM | DELETE)] }

    /// Starts loading the rows of a mapping in the background, in the order of their keys.
    "ORIGIN|WARM pattern [LIMIT rows:int]" => warm { since: "8.8.0", complexity: "O(N) in the background for N rows",
        flags: ADMIN | NOSCRIPT }

    /// Describes each origin and mapping: its lag, pending writes and errors.
    "ORIGIN|STATUS" => status { since: "8.8.0", complexity: "O(N) for N pending rows", flags: ADMIN | LOADING | STALE,
        tips: "nondeterministic_output" }

    /// Lists rows of the selected database whose changes were rejected, each with those and the reason.
    "ORIGIN|FAILED [COUNT count:int]" => failed { since: "8.8.0", complexity: "O(N) for N such rows", flags: ADMIN | ROAMS }

    /// Has the rejected changes of a row written again, or with DISCARD forgets them. Says whether there were any.
    "ORIGIN|RETRY key [DISCARD]" => retry { since: "8.8.0", complexity: "O(N) for N columns", flags: WRITE | ADMIN,
        keys: [at(2, RW | UPDATE)] }

    /// Lists these subcommands.
    "ORIGIN|HELP" => help { since: "8.8.0", complexity: "O(1)", flags: LOADING | STALE }
}

const DEFAULT_COUNT: usize = 100;

pub(super) fn report(cx: &Context<'_>, report: &mut Report) {
    cx.engine.backing().iter().flat_map(|backing| backing.report()).for_each(|(name, value)| report.add(name, value));
}

/// A key that is a row does not get here.
fn unmapped(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.backing()?;
    Err(CommandError::NotMapped.into())
}

/// Reads `[KEYWORD n]` at the end of a request.
fn amount(words: &[&[u8]], keyword: &[u8]) -> Result<Option<usize>, CommandError> {
    match words {
        [] => Ok(None),
        [name, amount] if *Keyword::of(name) == *keyword => count(amount, 1, CommandError::NotPositive).map(Some),
        _ => Err(CommandError::Syntax),
    }
}

fn warm(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (backing, limit) = (cx.engine.backing()?, amount(&args[3..], b"LIMIT")?.unwrap_or(usize::MAX));
    let mut maps = cx.config.origin_map.iter();
    let map = maps.position(|map| map.db == cx.db.id.0 && map.pattern().as_bytes() == args[2]);
    if cx.config.standing.is_replica {
        return Err(CommandError::ReadOnlyReplica.into());
    }
    let started = backing.warm(map.ok_or(CommandError::NotMapped)?, limit as u64);
    started.map_err(|text| CommandError::quoting(&[text.as_bytes()]))?;
    cx.reply.ok();
    Ok(())
}

fn status(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    answer(cx, cx.engine.backing()?.status())
}

fn failed(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.engine.backing()?;
    let (limit, id) = (amount(&args[2..], b"COUNT")?.unwrap_or(DEFAULT_COUNT), cx.db.id);
    let mut rows = Vec::new();
    for (_, name) in cx.engine.backing.index.rows(Shelf::Failed).into_iter().filter(|(db, _)| *db == id).take(limit) {
        cx.db.visit(Key::new(&name).shard())?;
        rows.push((cx.db.shelved(Shelf::Failed, Key::new(&name)), name));
    }
    rows.retain(|(changes, _)| !changes.is_empty());
    cx.reply.array(rows.len());
    for (mut changes, name) in rows {
        cx.reply.map(3);
        cx.reply.field("key").bulk(name);
        cx.reply.field("error").bulk_or_null(changes.remove(REASON).flatten());
        cx.reply.field("changes").map(changes.len());
        for (column, value) in changes {
            cx.reply.bulk(column);
            cx.reply.bulk_or_null(value);
        }
    }
    Ok(())
}

fn retry(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.engine.backing()?;
    let discards = match args[3..] {
        [] => false,
        [word] if *Keyword::of(word) == *b"DISCARD" => true,
        _ => return Err(CommandError::Syntax.into()),
    };
    let (key, mut changes) = (args.key(2), cx.db.shelved(Shelf::Failed, args.key(2)));
    changes.remove(REASON);
    cx.db.unshelve(Shelf::Failed, key, |_, _| true);
    if !discards && !changes.is_empty() {
        cx.db.shelve(Shelf::Pending, key, &changes, cx.config.hash_limits);
        cx.db.delete_as_del(key);
    }
    cx.reply.integer(!changes.is_empty());
    Ok(())
}
