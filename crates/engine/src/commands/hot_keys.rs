//! HOTKEYS.

use std::ops::RangeInclusive;

use ochre_values::number::parse_i64;

use super::containers::{container, help};
use crate::args::{Args, Keyword};
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::hot_keys::Plan;
use crate::key::SLOTS;
use crate::reply::Reply;

commands! {
    group: "server";

    /// Finds the keys that take the most CPU time or network traffic.
    "HOTKEYS" => container { since: "8.6.0", complexity: "That of the subcommand", arity: -2 }

    /// Starts to charge commands to their keys, and drops any earlier results.
    "HOTKEYS|START METRICS (count:int [CPU] [NET]) [COUNT k:int] [DURATION seconds:int] [SAMPLE ratio:int] \
        [SLOTS (count:int slot:int...)]" => start { since: "8.6.0", complexity: "O(1)", arity: -2,
        flags: ADMIN | NOSCRIPT, tips: "request_policy:special" }

    /// Ends the session, and keeps its results.
    "HOTKEYS|STOP" => stop { since: "8.6.0", complexity: "O(1)", flags: ADMIN | NOSCRIPT,
        tips: "request_policy:special" }

    /// Gives the results of the current or the last session.
    "HOTKEYS|GET" => get { since: "8.6.0", complexity: "O(1)", flags: ADMIN | NOSCRIPT,
        tips: "nondeterministic_output request_policy:special response_policy:special" }

    /// Drops the results of a session that has ended.
    "HOTKEYS|RESET" => reset { since: "8.6.0", complexity: "O(1)", flags: ADMIN | NOSCRIPT,
        tips: "request_policy:special" }

    /// Lists these subcommands.
    "HOTKEYS|HELP" => help { since: "8.6.1", complexity: "O(1)", flags: LOADING | STALE }
}

fn start(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let now_ms = cx.db.now_ms();
    let is_running = cx.engine.profile(now_ms).is_some_and(|profile| profile.is_active());
    if is_running || !cx.engine.replace_profile(Some(plan(&args[2..], now_ms)?), now_ms) {
        return Err(CommandError::HotKeysRunning.into());
    }
    cx.reply.ok();
    Ok(())
}

fn plan(words: &[&[u8]], now_ms: i64) -> Result<Plan, CommandError> {
    let number = |word, range: RangeInclusive<i64>, error| parse_i64(word).filter(|it| range.contains(it)).ok_or(error);
    let (count, rest) = match words {
        [keyword, count, rest @ ..] if keyword.eq_ignore_ascii_case(b"METRICS") => (count, rest),
        _ => return Err(CommandError::MetricsMissing),
    };
    let count = number(count, 1..=2, CommandError::MetricsCount)? as usize;
    let (metrics, options) = rest.split_at_checked(count).ok_or(CommandError::MetricsTooFew)?;
    let tracks = |name: &[u8], twice| match metrics.iter().filter(|word| word.eq_ignore_ascii_case(name)).count() {
        2 => Err(twice),
        times => Ok(times == 1),
    };
    let tracks_cpu = tracks(b"CPU", CommandError::MetricCpuTwice)?;
    let tracks_net = tracks(b"NET", CommandError::MetricNetTwice)?;
    if !tracks_cpu && !tracks_net {
        return Err(CommandError::MetricsUnknown);
    }
    let mut plan = Plan { tracks_cpu, tracks_net, count: 10, sample_ratio: 1, ends_ms: i64::MAX };
    for option in options.chunks(2) {
        let &[keyword, value] = option else { return Err(CommandError::Syntax) };
        match &*Keyword::of(keyword) {
            b"COUNT" => plan.count = number(value, 1..=64, CommandError::HotKeysCount)? as usize,
            b"DURATION" => plan.ends_ms = now_ms + 1000 * number(value, 1..=1_000_000, CommandError::HotKeysDuration)?,
            b"SAMPLE" => plan.sample_ratio = number(value, 1..=i32::MAX.into(), CommandError::HotKeysSample)? as u32,
            b"SLOTS" => return Err(CommandError::HotKeysSlots),
            _ => return Err(CommandError::Syntax),
        }
    }
    Ok(plan)
}

fn stop(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    if cx.engine.stop_profile(cx.db.now_ms()) {
        cx.reply.ok();
    } else {
        cx.reply.null();
    }
    Ok(())
}

fn reset(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    if !cx.engine.replace_profile(None, cx.db.now_ms()) {
        return Err(CommandError::HotKeysNotStopped.into());
    }
    cx.reply.ok();
    Ok(())
}

fn get(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let Some(report) = cx.engine.profile_report(cx.db.now_ms()) else {
        cx.reply.null();
        return Ok(());
    };
    let (reply, plan) = (&mut *cx.reply, report.profile.plan);
    // Many commands take less than a microsecond, and a key that is listed must not show none.
    let micros = |ticks| cx.engine.stopwatch.duration(ticks).as_nanos().div_ceil(1000) as u64;
    reply.array(1);
    reply.map(7 + 3 * usize::from(plan.tracks_cpu) + 2 * usize::from(plan.tracks_net));
    reply.field("tracking-active").integer(report.profile.is_active());
    reply.field("sample-ratio").integer(plan.sample_ratio);
    reply.field("selected-slots").array(1);
    reply.array(2);
    reply.integer(0);
    reply.integer(SLOTS - 1);
    reply.field("all-commands-all-slots-us").integer(micros(report.totals.ticks));
    reply.field("net-bytes-all-commands-all-slots").integer(report.totals.bytes);
    reply.field("collection-start-time-unix-ms").integer(report.profile.started_ms);
    reply.field("collection-duration-ms").integer(report.duration_ms);
    if plan.tracks_cpu {
        reply.field("total-cpu-time-user-ms").integer(report.cpu_user.as_millis());
        reply.field("total-cpu-time-sys-ms").integer(report.cpu_system.as_millis());
    }
    if plan.tracks_net {
        reply.field("total-net-bytes").integer(report.totals.sampled_bytes);
    }
    if plan.tracks_cpu {
        ranking(reply.field("by-cpu-time-us"), &report.ticks_by_key, micros);
    }
    if plan.tracks_net {
        ranking(reply.field("by-net-bytes"), &report.bytes_by_key, |bytes| bytes);
    }
    Ok(())
}

fn ranking(reply: &mut Reply, keys: &[(Vec<u8>, u64)], convert: impl Fn(u64) -> u64) {
    reply.array(2 * keys.len());
    for (name, amount) in keys {
        reply.bulk(name);
        reply.integer(convert(*amount));
    }
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn a_session_ends_when_its_time_is_up() {
        transcript(
            r##"
            > HOTKEYS START METRICS 1 NET COUNT 1 DURATION 2
            OK
            @quietly > MGET a a b
            @advance 3000ms
            @quietly > GET late:and:longer:than:all:the:others:together
            > HOTKEYS GET
            [["tracking-active", (integer) 0, "sample-ratio", (integer) 1, "selected-slots", [[(integer) 0, (integer) 16383]], "all-commands-all-slots-us", (integer) 0, "net-bytes-all-commands-all-slots", (integer) 54, "collection-start-time-unix-ms", (integer) 1700000000000, "collection-duration-ms", (integer) 2000, "total-net-bytes", (integer) 54, "by-net-bytes", ["a", (integer) 36]]]
            > HOTKEYS STOP
            (nil)
            > INFO hotkeys
            "# Hotkeys\r\nhotkeys-tracking-active:0\r\nhotkeys-cmd-cpu-time:0\r\n"
            > HOTKEYS RESET
            OK
            > INFO hotkeys
            "# Hotkeys\r\n"
        "##,
        );
    }
}
