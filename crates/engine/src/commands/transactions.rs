//! MULTI, EXEC and WATCH.

use std::sync::Arc;
use std::time::Duration;

use crate::acl::Setting;
use crate::args::Args;
use crate::client::memory::registration_bytes;
use crate::command::{Flags, commands};
use crate::context::Context;
use crate::db::EffectState;
use crate::error::{CommandError, Outcome};
use crate::host::Host;
use crate::session::Transaction;

commands! {
    group: "transactions";

    /// Starts queueing commands, to run them as one.
    "MULTI" => multi { since: "1.2.0", complexity: "O(1)",
        flags: NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY | UNQUEUED, acl: TRANSACTION }

    /// Runs the queued commands with nothing between them, unless a watched key has changed.
    "EXEC" => exec { since: "1.2.0", complexity: "That of the queued commands",
        flags: NOSCRIPT | LOADING | STALE | SKIP_SLOWLOG | UNQUEUED | MAY_REPLICATE, acl: TRANSACTION }

    /// Drops the queued commands and forgets the watched keys.
    "DISCARD" => discard { since: "2.0.0", complexity: "O(N) for N queued commands",
        flags: NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY | UNQUEUED, acl: TRANSACTION }

    /// Makes the next EXEC fail if any of these keys changes before it.
    "WATCH key..." => watch { since: "2.2.0", complexity: "O(1) for each key",
        flags: NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY | UNQUEUED, acl: TRANSACTION, keys: [range(1, -1, RO)] }

    /// Forgets the watched keys.
    "UNWATCH" => unwatch { since: "2.2.0", complexity: "O(N) for N watched keys",
        flags: NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY, acl: TRANSACTION }
}

fn multi(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    if cx.session.transaction.is_some() {
        return Err(CommandError::NestedMulti.into());
    }
    cx.session.transaction = Some(Box::new(Transaction::starting_at(cx.request_offset())));
    cx.session.is_unusual = true;
    cx.reply.ok();
    Ok(())
}

fn exec(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let transaction = cx.session.transaction.as_ref().ok_or(CommandError::ExecWithoutMulti)?;
    if transaction.is_spoiled {
        cx.session.discard();
        return Err(CommandError::TransactionSpoiled.into());
    }
    // All locks are taken before anything runs, since a transaction cannot start again.
    let watched = cx.session.watch.iter().flat_map(|watch| &watch.registrations);
    let mut shards: Vec<_> = watched.map(|watched| watched.key.key().shard()).collect();
    shards.extend_from_slice(&transaction.shards);
    shards.sort_unstable();
    shards.dedup();
    let flags = transaction.flags();
    if flags.contains(Flags::ROAMS) {
        cx.db.hold_messages();
        cx.db.held.take_token()?;
    }
    cx.lock(&shards, flags.contains(Flags::WRITE))?;
    cx.check_pause(cx.command)?;
    cx.route_keys(cx.command, args).inspect_err(|_| cx.session.discard())?;
    if cx.is_backed() {
        cx.require_queued_rows()?;
    }

    for watched in cx.session.watch.iter().flat_map(|watch| &watch.registrations) {
        // A key that has expired since WATCH has changed, though nobody may have noticed yet.
        cx.db.within(watched.db, |db| _ = db.peek(watched.key.key()));
    }
    let transaction = cx.session.transaction.take().unwrap_or_default();
    if cx.session.unwatch() {
        cx.reply.null_array();
        return Ok(());
    }
    cx.reply.array(transaction.len());
    cx.is_nested = true;
    let mut pace = Pace::default();
    transaction.for_each(|command, args| {
        if cx.db.is_replaying && cx.session.is_closing {
            return;
        }
        pace.step(&*cx.engine.host);
        let allowed = cx.authorize(command, &args, Setting::Transaction).map_err(|it| it.error_in_transaction());
        match allowed.and_then(|()| if cx.db.is_replaying { Ok(()) } else { cx.recheck_role(command) }) {
            Ok(()) => cx.call(command, args).expect("a transaction has its locks, or the token"),
            Err(error) => cx.refuse(&error),
        }
    });
    cx.is_nested = false;
    cx.db.effect = EffectState::Recorded;
    Ok(())
}

/// Notices when commands that are each too short to leave the worker add up to a long transaction.
#[derive(Default)]
struct Pace {
    commands: usize,
    started_at: Option<Duration>,
    has_left: bool,
}

impl Pace {
    const COMMANDS_PER_LOOK: usize = 8;
    const MAX_STAY: Duration = Duration::from_millis(1);

    fn step(&mut self, host: &dyn Host) {
        self.commands += 1;
        if self.commands.is_multiple_of(Self::COMMANDS_PER_LOOK) && !self.has_left {
            let now = host.monotonic_time();
            self.has_left = now - *self.started_at.get_or_insert(now) > Self::MAX_STAY;
            if self.has_left {
                host.hand_off();
            }
        }
    }
}

fn discard(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    if cx.session.transaction.is_none() {
        return Err(CommandError::DiscardWithoutMulti.into());
    }
    cx.session.discard();
    cx.reply.ok();
    Ok(())
}

fn watch(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if cx.session.transaction.is_some() {
        return Err(CommandError::WatchInMulti.into());
    }
    let watch = cx.session.watch.get_or_insert_default();
    for key in args.keys(1..args.len()) {
        if watch.names.insert((cx.db.id, key.name.into())) {
            watch.bytes += registration_bytes(&key);
            // A key that is dead already goes now, or its removal would count as a change.
            cx.db.peek(key);
            watch.registrations.push(cx.db.held.get(key.shard()).add_watcher(cx.db.id, key, Arc::clone(&watch.flag)));
        }
    }
    cx.reply.ok();
    Ok(())
}

fn unwatch(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.session.unwatch();
    cx.reply.ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn a_run_time_error_does_not_roll_back_and_the_effects_are_one_unit() {
        transcript(
            r#"
            > MULTI
            OK
            > SET a text
            QUEUED
            > INCR a
            QUEUED
            > SET b 2
            QUEUED
            > EXEC
            [OK, (error) ERR value is not an integer or out of range, OK]
            @journal
            MULTI
            SELECT 0
            SET a text
            SET b 2
            EXEC
        "#,
        );
    }

    #[test]
    fn a_queueing_error_discards_everything() {
        transcript(
            r#"
            > MULTI
            OK
            > SET a 1
            QUEUED
            > GET
            (error) ERR wrong number of arguments for 'get' command
            > EXEC
            (error) EXECABORT Transaction discarded because of previous errors.
            > GET a
            (nil)
        "#,
        );
    }

    /// Whether EXEC runs after `between`, when `k` was watched with 100 ms to live and `dead` when already expired.
    #[track_caller]
    fn check_watch(between: &str, runs: bool) {
        let result = if runs { "[]" } else { "(nil)" };
        let prelude = "> SET k v PX 110\nOK\n> SET dead v PX 5\nOK\n@advance 10ms\n> WATCH k dead none\nOK";
        transcript(&format!("{prelude}\n{between}\n> MULTI\nOK\n> EXEC\n{result}\n> MULTI\nOK\n> EXEC\n[]"));
    }

    #[test]
    fn watch_notices_exactly_the_changes_to_its_keys() {
        check_watch("2> SET k v\nOK", false);
        check_watch("2> SET none v\nOK", false);
        check_watch("@advance 101ms", false);
        check_watch("@advance 101ms\n@housekeeping", false);
        check_watch("2> FLUSHALL\nOK", false);
        check_watch("2> SWAPDB 0 1\nOK", false);
        check_watch("@housekeeping\n2> DEL dead none\n(integer) 0", true);
        check_watch("2> SELECT 1\nOK\n2> SET k v\nOK\n2> FLUSHDB\nOK", true);
        check_watch("2> SET k w\nOK\n> UNWATCH\nOK", true);
    }
}
