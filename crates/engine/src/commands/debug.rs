//! DEBUG, for test suites. As in Redis, its subcommands have no rows, and so do not show in COMMAND.

mod digest;

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ochre_values::number::{parse_f64, parse_i64};
use ochre_values::{Entry, glob};

use super::config::permits;
use super::strings::allowed_len;
use crate::args::{Args, Keyword, count};
use crate::command::{Command, Handler, commands};
use crate::context::Context;
use crate::engine::Conditions;
use crate::error::{CommandError, Outcome};
use crate::key::Key;
use crate::storage::Reload;

commands! {
    group: "server";

    /// Inspects and disturbs the server, for tests. It is off unless enable-debug-command allows it.
    "DEBUG" => debug { since: "1.0.0", complexity: "That of the subcommand", arity: -2,
        flags: ADMIN | NOSCRIPT | LOADING | STALE | ROAMS }
}

/// The usage, how many arguments it takes, the handler and the summary.
const SUBCOMMANDS: &[(&str, RangeInclusive<usize>, Handler, &str)] = &[
    ("CHANGE-REPL-ID", 0..=0, change_repl_id, "Draws a new replication ID."),
    ("DIGEST", 0..=0, digest::everything, "Gives a checksum of all the data."),
    ("DIGEST-VALUE [key ...]", 0..=usize::MAX, digest::values, "Gives a checksum of each key's value."),
    ("ERROR text", 1..=1, error, "Replies with this error."),
    ("LOADAOF", 0..=0, load_log, "Replaces the data with that of the append-only file."),
    ("LOG text", 1..=1, log, "Writes this to the log."),
    ("OBJECT key", 1..=1, object, "Describes how a value is stored."),
    ("PAUSE-CRON 0|1", 1..=1, pause_cron, "Stops or resumes all periodic work."),
    ("POPULATE count [prefix [size]]", 1..=3, populate, "Creates the strings key:0, key:1 and so on, unjournaled."),
    ("PROTOCOL type", 1..=1, protocol, "Replies with an example of a type of RESP3."),
    ("QUICKLIST-PACKED-THRESHOLD size", 1..=1, packed_threshold, "Does nothing: lists pack elements of any size."),
    (
        "RELOAD [MERGE] [NOFLUSH] [NOSAVE]",
        0..=usize::MAX,
        reload,
        "Saves a snapshot, and loads it in place of the data.",
    ),
    ("REPLYBUFFER (PEAK-RESET-TIME|RESIZING) value", 2..=2, replybuffer, "Does nothing: clients own no reply buffer."),
    ("SET-ACTIVE-EXPIRE 0|1", 1..=1, set_active_expire, "Stops or resumes removing expired keys that nobody reads."),
    ("SLEEP seconds", 1..=1, sleep, "Stops every command for this long."),
    ("STRINGMATCH-LEN", 0..=0, stringmatch, "The same as STRINGMATCH-TEST."),
    ("STRINGMATCH-TEST", 0..=0, stringmatch, "Matches random patterns against random strings."),
    ("HELP", 0..=0, help, "Lists these subcommands."),
];

impl Context<'_> {
    /// As in Redis, DEBUG is refused before authentication is looked at, and before it could be queued.
    pub(crate) fn check_debug(&self, command: &Command) -> Result<(), CommandError> {
        let is_locked = command.name == "debug" && !permits(self, self.config.enable_debug_command);
        if is_locked { Err(CommandError::DebugForbidden) } else { Ok(()) }
    }
}

fn debug(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.check_debug(cx.command)?;
    let name = Keyword::of(args[1]);
    let is_named = |usage: &str| usage.split(' ').next().is_some_and(|first| first.as_bytes() == &*name);
    match SUBCOMMANDS.iter().find(|(usage, arity, ..)| is_named(usage) && arity.contains(&(args.len() - 2))) {
        Some((_, _, handler, _)) => handler(cx, args),
        None => Err(CommandError::subcommand_syntax(&args).into()),
    }
}

fn help(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.array(1 + 2 * SUBCOMMANDS.len());
    cx.reply.simple("DEBUG <subcommand> [<argument> ...], where the subcommand is one of:");
    for (usage, _, _, summary) in SUBCOMMANDS {
        cx.reply.simple(usage);
        cx.reply.simple(format!("    {summary}"));
    }
    Ok(())
}

fn change_repl_id(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.replication()?.change_id();
    cx.reply.ok();
    Ok(())
}

fn error(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    // The command succeeds, so this is counted as no error.
    cx.reply.error(&CommandError::Quoting(Box::new(args[2].into())));
    Ok(())
}

fn log(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    tracing::warn!("DEBUG LOG: {}", String::from_utf8_lossy(args[2]).replace(char::is_control, " "));
    cx.reply.ok();
    Ok(())
}

fn object(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.db.held.take_token()?;
    let key = args.key(2);
    let idle_seconds = if let Some(ochre_rdb::Usage::IdleSeconds(seconds)) = cx.db.usage(key) { seconds } else { 0 };
    let entry = cx.db.peek(key).ok_or(CommandError::NoSuchKey)?;
    let (address, encoding, bytes, clock) =
        (entry.key().as_ptr(), entry.encoding(), entry.memory_bytes(), entry.access());
    cx.reply.simple(format!(
        "Value at:{address:p} refcount:1 encoding:{encoding} serializedlength:{bytes} lru:{clock} lru_seconds_idle:{idle_seconds}"
    ));
    Ok(())
}

fn reload(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (mut saves, mut flushes, mut merges) = (true, true, false);
    for word in &args[2..] {
        match &*Keyword::of(word) {
            b"NOSAVE" => saves = false,
            b"NOFLUSH" => flushes = false,
            b"MERGE" => merges = true,
            _ => return Err(CommandError::ReloadOption.into()),
        }
    }
    load(cx, Reload::Snapshot { saves, flushes, merges }, CommandError::ReloadFailed)
}

fn load_log(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    load(cx, Reload::Log, CommandError::LoadLogFailed)
}

fn load(cx: &mut Context<'_>, reload: Reload, failure: CommandError) -> Outcome {
    if cx.is_nested {
        return Err(CommandError::ForbiddenInTransaction.into());
    }
    cx.storage_unlocked()?.reload(reload).map_err(|_| failure)?;
    cx.reply.ok();
    Ok(())
}

fn pause_cron(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    set_switch(cx, &cx.engine.diagnostics.is_housekeeping_off, is_on(args[2]))
}

fn set_active_expire(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    set_switch(cx, &cx.engine.diagnostics.is_expiry_off, !is_on(args[2]))
}

fn is_on(word: &[u8]) -> bool {
    parse_i64(word).is_some_and(|number| number != 0)
}

fn set_switch(cx: &mut Context<'_>, switch: &AtomicBool, value: bool) -> Outcome {
    // The housekeeper looks again whenever it has locked a shard.
    cx.barrier()?;
    switch.store(value, Ordering::Relaxed);
    cx.reply.ok();
    Ok(())
}

fn populate(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if cx.engine.hot.is_strong {
        return Err(CommandError::Unlogged.into());
    }
    let keys = count(args[2], 0, CommandError::NotPositive)?;
    let prefix = args.get(3).copied().unwrap_or(b"key");
    let size = allowed_len(cx, args.get(4).map_or(Ok(0), |size| count(size, 0, CommandError::NotPositive))?)?;
    let system_bytes = cx.engine.host.memory().system_bytes;
    if system_bytes > 0 && keys.saturating_mul(prefix.len() + size + 32) as u64 > system_bytes {
        return Err(CommandError::PopulateTooLarge.into());
    }
    cx.db.expect_work(keys.saturating_mul(10 + size / 100));
    cx.barrier()?;
    cx.db.stop_hiding();
    for number in 0..keys {
        let (name, mut value) =
            ([prefix, format!(":{number}").as_bytes()].concat(), format!("value:{number}").into_bytes());
        value.resize(if size == 0 { value.len() } else { size }, 0);
        let key = Key::new(&name);
        if cx.db.peek(key).is_none() {
            cx.db.put(key, Entry::new_string(&name, &value, None));
            cx.db.alert_observers(key);
        }
    }
    cx.reply.ok();
    Ok(())
}

fn protocol(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let reply = &mut *cx.reply;
    match &*Keyword::of(args[2]) {
        b"STRING" => reply.bulk("Hello World"),
        b"INTEGER" => reply.integer(12345),
        b"DOUBLE" => reply.double_digits(b"3.141"),
        b"BIGNUM" => reply.big_number(b"1234567999999999999999999999999999999"),
        b"NULL" => reply.null(),
        kind @ (b"ARRAY" | b"SET") => {
            if kind == b"SET" {
                reply.set(3)
            } else {
                reply.array(3)
            }
            (0..3).for_each(|number| reply.integer(number));
        }
        b"MAP" => {
            reply.map(3);
            for number in 0..3 {
                reply.integer(number);
                reply.boolean(number == 1);
            }
        }
        b"ATTRIB" => {
            if reply.is_resp3() {
                reply.attributes(1);
                reply.bulk("key-popularity");
                reply.array(2);
                reply.bulk("key:123");
                reply.integer(90);
            }
            reply.bulk("Some real reply following the attribute");
        }
        b"PUSH" if reply.is_resp3() => {
            reply.bulk("Some real reply following the push reply");
            cx.session.client.post(|mail| {
                mail.push(2);
                mail.bulk("server-cpu-usage");
                mail.integer(42);
            });
        }
        b"PUSH" => return Err(CommandError::NeedsResp3.into()),
        b"VERBATIM" => reply.verbatim("This is a verbatim\nstring"),
        truth @ (b"TRUE" | b"FALSE") => reply.boolean(truth == b"TRUE"),
        _ => return Err(CommandError::UnknownProtocolType.into()),
    }
    Ok(())
}

fn packed_threshold(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    ochre_config::bytes_with_unit(args[2]).filter(|&bytes| bytes < 4 << 30).ok_or(CommandError::PackedThreshold)?;
    cx.reply.ok();
    Ok(())
}

fn replybuffer(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if !matches!(&*Keyword::of(args[2]), b"PEAK-RESET-TIME" | b"RESIZING") {
        return Err(CommandError::subcommand_syntax(&args).into());
    }
    cx.reply.ok();
    Ok(())
}

fn sleep(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let duration = parse_f64(args[2]).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    cx.barrier()?;
    // The barrier alone would let commands without keys through.
    cx.engine.hot.set_condition(Conditions::ASLEEP, true);
    cx.engine.host.sleep(duration.unwrap_or_default());
    cx.engine.hot.set_condition(Conditions::ASLEEP, false);
    cx.reply.ok();
    Ok(())
}

fn stringmatch(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.host.hand_off();
    let mut word = || Vec::from_iter((0..cx.rng.usize(..32)).filter_map(|_| cx.rng.choice(*b"ab*?[]^-\\\xff")));
    (0..100_000).for_each(|_| _ = std::hint::black_box(glob::matches(&word(), &word())));
    cx.reply.simple("Apparently Redis did not crash: test passed");
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn expiry_in_the_background_can_be_switched_off() {
        for (off, on) in [("SET-ACTIVE-EXPIRE 0", "SET-ACTIVE-EXPIRE 1"), ("PAUSE-CRON 1", "PAUSE-CRON 0")] {
            transcript(&format!(
                "> DEBUG {off}\nOK\n> SET k v PX 1\nOK\n@advance 2ms\n@housekeeping\n> DBSIZE\n(integer) 1
                 > DEBUG {on}\nOK\n@housekeeping\n> DBSIZE\n(integer) 0"
            ));
        }
    }

    #[test]
    fn populating_keeps_what_exists_and_is_not_journaled() {
        transcript(
            r#"
            @quietly > SET p:0 mine
            @quietly @journal
            > DEBUG POPULATE 2 p 8
            OK
            > MGET p:0 p:1 p:2
            ["mine", "value:1\x00", (nil)]
            @journal
        "#,
        );
    }
}
