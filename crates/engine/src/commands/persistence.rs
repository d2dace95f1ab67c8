//! Saving, and moving single values between servers.

use std::sync::Arc;

use ochre_rdb::{Fault, Limits, Usage, payload};

use crate::args::{Args, Keyword, integer};
use crate::command::commands;
use crate::context::Context;
use crate::db::Event;
use crate::error::{CommandError, Outcome};
use crate::storage::{Job, Storage, StorageError};

pub(super) fn all() -> impl Iterator<Item = crate::command::Command> {
    commands().into_iter().chain(values::commands()).chain(asking::commands())
}

commands! {
    group: "server";

    /// Writes a snapshot, and replies when it is safe. Other clients go on meanwhile.
    "SAVE" => save { since: "1.0.0", complexity: "O(N) for N keys", flags: ADMIN | NOSCRIPT | NO_ASYNC_LOADING | NO_MULTI }

    /// Starts writing a snapshot of this moment.
    "BGSAVE [SCHEDULE]" => bgsave { since: "1.0.0", complexity: "O(1)", flags: ADMIN | NOSCRIPT | NO_ASYNC_LOADING }

    /// Starts replacing the append-only file with a shorter one.
    "BGREWRITEAOF" => bgrewriteaof { since: "1.0.0", complexity: "O(1)", flags: ADMIN | NOSCRIPT | NO_ASYNC_LOADING }

    /// Gives the Unix time of the last snapshot.
    "LASTSAVE" => lastsave { since: "1.0.0", complexity: "O(1)", flags: LOADING | STALE | FAST, acl: ADMIN | DANGEROUS,
        tips: "nondeterministic_output" }
}

mod values {
    use super::*;

    commands! {
        group: "generic";

        /// Gives a value in the form that RESTORE takes.
        "DUMP key" => dump { since: "2.6.0", complexity: "O(N) for N bytes", flags: READONLY, acl: KEYSPACE,
            keys: [at(1, RO | ACCESS)], tips: "nondeterministic_output" }

        /// Creates a key from what DUMP gave.
        "RESTORE key ttl:int serialized-value [REPLACE] [ABSTTL] [IDLETIME seconds:int] [FREQ frequency:int]" => restore {
            since: "2.6.0", complexity: "O(N) for N bytes, or O(N log N) for a large collection",
            flags: WRITE | DENYOOM, acl: KEYSPACE | DANGEROUS, keys: [at(1, OW | UPDATE)] }
    }
}

mod asking {
    use super::*;

    commands! {
        group: "server";

        /// RESTORE, as if after ASKING. MIGRATE sends it in a cluster.
        "RESTORE-ASKING key ttl:int serialized-value [REPLACE] [ABSTTL] [IDLETIME seconds:int] [FREQ frequency:int]" => restore {
            since: "3.0.0", complexity: "That of RESTORE", flags: WRITE | DENYOOM | ASKING, acl: KEYSPACE | DANGEROUS,
            keys: [at(1, OW | UPDATE)] }
    }
}

/// Bytes that take about as long to encode or decode as one element takes to visit.
const BYTES_PER_ELEMENT: usize = 4;
/// A larger value is dumped from a frozen view, off the worker.
const MAX_EAGER_BYTES: usize = 256 * 1024;

impl Context<'_> {
    /// Lets go of all locks and of the worker, for a call that blocks. The command must not be nested.
    pub(in crate::commands) fn storage_unlocked(&mut self) -> Result<Arc<dyn Storage>, CommandError> {
        let storage = self.engine.storage()?;
        self.db.leave();
        self.engine.host.hand_off();
        Ok(storage)
    }
}

fn save(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.storage_unlocked()?.save().map_err(|error| match error {
        StorageError::SaveInProgress => CommandError::SaveInProgress,
        StorageError::Failed => CommandError::SaveFailed,
    })?;
    cx.reply.ok();
    Ok(())
}

fn bgsave(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let may_wait = match args[1..] {
        [] => false,
        [word] if &*Keyword::of(word) == b"SCHEDULE" => true,
        _ => return Err(CommandError::Syntax.into()),
    };
    let has_started = start(cx, Job::Save, may_wait)?;
    cx.reply.simple(if has_started { "Background saving started" } else { "Background saving scheduled" });
    Ok(())
}

fn bgrewriteaof(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let state = if start(cx, Job::Rewrite, true)? { "started" } else { "scheduled" };
    cx.reply.simple(format!("Background append only file rewriting {state}"));
    Ok(())
}

/// Says whether the job has started, or else is scheduled. Inside a transaction it always is.
fn start(cx: &mut Context<'_>, job: Job, may_wait: bool) -> Result<bool, CommandError> {
    let running = if cx.is_nested {
        cx.engine.storage()?.status().running.map(|running| running.job)
    } else {
        let Err(running) = cx.storage_unlocked()?.start(job) else { return Ok(true) };
        Some(running)
    };
    match (running, job) {
        (Some(Job::Save), Job::Save) => Err(CommandError::SaveInProgress),
        (Some(Job::Rewrite), Job::Rewrite) => Err(CommandError::RewriteInProgress),
        _ if !may_wait && !cx.is_nested => Err(CommandError::SaveDuringRewrite),
        _ => cx.engine.storage().map(|storage| storage.schedule(job)).and(Ok(false)),
    }
}

fn lastsave(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.integer(cx.engine.storage()?.status().last_save_s);
    Ok(())
}

fn dump(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let style = cx.config.style();
    match cx.db.get(args.key(1)) {
        None => cx.reply.null(),
        Some(entry) if entry.memory_bytes() <= MAX_EAGER_BYTES => cx.reply.bulk(payload::dump(entry, style)),
        Some(entry) => {
            let view = entry.clone();
            cx.reply.compute(view.memory_bytes(), move |reply| reply.shared(&payload::dump(&view, style).into()));
        }
    }
    Ok(())
}

fn restore(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, mut options) = (args.key(1), args.options(4));
    let (mut replaces, mut is_absolute, mut idle_seconds, mut frequency) = (false, false, None, None);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"REPLACE" => replaces = true,
            b"ABSTTL" => is_absolute = true,
            b"IDLETIME" if frequency.is_none() => {
                idle_seconds = Some(u64::try_from(integer(options.value()?)?).map_err(|_| CommandError::BadIdleTime)?);
            }
            b"FREQ" if idle_seconds.is_none() => {
                frequency = Some(u8::try_from(integer(options.value()?)?).map_err(|_| CommandError::BadFrequency)?);
            }
            _ => return Err(CommandError::Syntax.into()),
        }
    }
    if !replaces && cx.db.peek(key).is_some() {
        return Err(CommandError::BusyKey.into());
    }
    let deadline_ms = match integer(args[2])? {
        ..0 => return Err(CommandError::BadTtl.into()),
        0 => None,
        time => Some(time.saturating_add(if is_absolute { 0 } else { cx.db.now_ms() })),
    };
    let limits = Limits { max_bytes: cx.max_value_bytes(), ..cx.config.limits() };
    let (style, is_journaling) = (cx.config.style(), cx.db.is_journaling());
    let restored = cx.speculate(args[3].len() / BYTES_PER_ELEMENT, (!replaces).then_some(key), || {
        let entry = payload::restore(args[3], &key, deadline_ms, &limits)?;
        // The payload may be in a version that only one of Redis and Valkey reads.
        let stored = is_journaling.then(|| payload::dump(&entry, style));
        Ok((entry, stored))
    })?;
    let (entry, stored) = restored.map_err(|fault| match fault {
        Fault::Checksum => CommandError::BadPayloadSeal,
        Fault::TooLarge => CommandError::ValueTooLarge,
        _ => CommandError::BadPayload,
    })?;
    if deadline_ms.is_some_and(|deadline_ms| cx.db.has_passed(deadline_ms)) {
        cx.db.delete_as_del(key);
        crate::reclaim::entry(entry);
    } else {
        let stored = stored.or_else(|| cx.db.is_journaling().then(|| payload::dump(&entry, style)));
        let (old, kind) = (cx.db.take(key), entry.kind());
        cx.db.put(key, entry);
        cx.db.changed(key, Event::generic("restore"));
        cx.db.notify_overwritten(key, old.as_ref().map(|old| old.kind()), kind);
        old.into_iter().for_each(crate::reclaim::entry);
        cx.db.journal(key, |effect| {
            effect.word("RESTORE").word(key).integer(deadline_ms.unwrap_or(0)).word(stored.unwrap_or_default());
            effect.word("REPLACE").word("ABSTTL");
        });
        // Its lookup may remove expired fields, which the journal must have after the value.
        let usage = idle_seconds.map(Usage::IdleSeconds).or(frequency.map(Usage::Frequency));
        usage.into_iter().for_each(|usage| cx.db.set_usage(key, usage));
    }
    cx.reply.ok();
    Ok(())
}
