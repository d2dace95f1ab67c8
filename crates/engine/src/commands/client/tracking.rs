//! The subcommands of CLIENT for client-side caching.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use super::switch;
use crate::args::{Args, Keyword, integer};
use crate::client::ClientId;
use crate::client::memory::registration_bytes;
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::tracking::{Mode, Route, Tracking};

commands! {
    group: "connection";

    /// Has the server say when keys change that this connection has read, or that start with some prefixes.
    "CLIENT|TRACKING (ON|OFF) [REDIRECT client-id:int] [(PREFIX prefix)...] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]" => tracking {
        since: "6.0.0", complexity: "O(N log N) for N prefixes", flags: NOSCRIPT | LOADING | STALE, acl: CONNECTION }

    /// Says whether to track the keys of the next command or transaction, in OPTIN or OPTOUT mode.
    "CLIENT|CACHING (YES|NO)" => caching { since: "6.0.0", complexity: "O(1)", flags: NOSCRIPT | LOADING | STALE,
        acl: CONNECTION }

    /// Gives the connection that gets this one's invalidations: 0 for itself, and -1 with tracking off.
    "CLIENT|GETREDIR" => getredir { since: "6.0.0", complexity: "O(1)", flags: NOSCRIPT | LOADING | STALE, acl: CONNECTION }

    /// Gives this connection's options for tracking.
    "CLIENT|TRACKINGINFO" => trackinginfo { since: "6.2.0", complexity: "O(N) for N prefixes",
        flags: NOSCRIPT | LOADING | STALE, acl: CONNECTION }
}

/// The number that stands for a route in replies.
pub(super) fn redirect_id(route: Option<&Route>) -> i64 {
    route.map_or(-1, |route| route.redirect.as_ref().map_or(0, |(id, _)| id.0 as i64))
}

fn tracking(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut route = Route { redirect: None, is_broken: false, is_broadcast: false, skips_own_writes: false };
    let (mut options, mut prefixes, mut opts_in, mut opts_out) = (args.options(3), Vec::new(), false, false);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"REDIRECT" => {
                let word = options.value()?;
                if route.redirect.is_some() {
                    return Err(CommandError::SeveralRedirects.into());
                }
                let target =
                    cx.engine.clients.get(ClientId(integer(word)? as u64)).ok_or(CommandError::NoSuchRedirect)?;
                route.redirect = Some((target.id, Arc::downgrade(&target)));
            }
            b"PREFIX" => prefixes.push(options.value()?),
            b"BCAST" => route.is_broadcast = true,
            b"OPTIN" => opts_in = true,
            b"OPTOUT" => opts_out = true,
            b"NOLOOP" => route.skips_own_writes = true,
            _ => return Err(CommandError::Syntax.into()),
        }
    }
    if !switch(args[2])? {
        cx.session.stop_tracking(cx.engine);
        cx.reply.ok();
        return Ok(());
    }
    let old = cx.session.tracking.as_deref();
    let mode = match (old.map(|old| old.mode), route.is_broadcast, opts_in, opts_out) {
        (_, false, ..) if !prefixes.is_empty() => Err(CommandError::PrefixWithoutBroadcast),
        (Some(old), is_broadcast, ..) if (old == Mode::Broadcast) != is_broadcast => {
            Err(CommandError::BroadcastSwitched)
        }
        (_, true, false, false) => Ok(Mode::Broadcast),
        (_, true, ..) => Err(CommandError::OptingWithBroadcast),
        (_, _, true, true) => Err(CommandError::OptInAndOut),
        (Some(Mode::OptOut), _, true, _) | (Some(Mode::OptIn), _, _, true) => Err(CommandError::OptingSwitched),
        (_, _, true, _) => Ok(Mode::OptIn),
        (_, _, _, true) => Ok(Mode::OptOut),
        _ => Ok(Mode::Default),
    }?;
    cx.db.expect_work(prefixes.len() * 100);
    check_overlap(old.map_or(&BTreeSet::new(), |old| &old.prefixes), &prefixes)?;
    if mode == Mode::Broadcast && prefixes.is_empty() {
        prefixes.push(b"");
    }
    cx.engine.start_tracking(&cx.session.client, route, prefixes.iter().copied());
    let new = || Box::new(Tracking { mode, is_reversed: false, prefixes: BTreeSet::new(), bytes: 0 });
    let tracking = cx.session.tracking.get_or_insert_with(new);
    tracking.mode = mode;
    let added = prefixes.into_iter().filter(|&prefix| tracking.prefixes.insert(prefix.into()));
    tracking.bytes += added.map(registration_bytes).sum::<usize>();
    cx.session.is_unusual = true;
    cx.reply.ok();
    Ok(())
}

fn check_overlap(existing: &BTreeSet<Box<[u8]>>, given: &[&[u8]]) -> Result<(), CommandError> {
    let refusal = |first: &[u8], kind: &[u8], second: &[u8]| {
        let rule = b"'. Prefixes for a single client must not overlap.";
        Err(CommandError::quoting(&[b"ERR Prefix '", first, b"' overlaps with ", kind, b" prefix '", second, rule]))
    };
    let mut earlier = BTreeSet::new();
    for &prefix in given {
        if let Some(other) = overlapping(existing, prefix) {
            return refusal(prefix, b"an existing", other);
        }
        if let Some(other) = overlapping(&earlier, prefix) {
            return refusal(other, b"another provided", prefix);
        }
        earlier.insert(prefix.into());
    }
    Ok(())
}

/// Only the empty prefix can overlap others of the set, so an overlap is with that or with a neighbour in order.
fn overlapping<'a>(set: &'a BTreeSet<Box<[u8]>>, prefix: &[u8]) -> Option<&'a [u8]> {
    let before = set.range::<[u8], _>((Bound::Unbounded, Bound::Included(prefix))).next_back();
    let after = set.range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded)).next();
    let candidates = [set.first(), before, after].into_iter().flatten();
    candidates.map(|other| &**other).find(|other| other.starts_with(prefix) || prefix.starts_with(other))
}

fn caching(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let tracking = cx.session.tracking.as_mut().ok_or(CommandError::CachingWithoutTracking)?;
    match (&*Keyword::of(args[2]), tracking.mode) {
        (b"YES", Mode::OptIn) | (b"NO", Mode::OptOut) => tracking.is_reversed = true,
        (b"YES", _) => return Err(CommandError::CachingYesMisplaced.into()),
        (b"NO", _) => return Err(CommandError::CachingNoMisplaced.into()),
        _ => return Err(CommandError::Syntax.into()),
    }
    cx.reply.ok();
    Ok(())
}

fn getredir(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.integer(redirect_id(cx.session.client.route().as_ref()));
    Ok(())
}

fn trackinginfo(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let (tracking, route) = (cx.session.tracking.as_deref(), cx.session.client.route());
    let mut flags = match tracking.map(|tracking| (tracking.mode, tracking.is_reversed)) {
        None => vec!["off"],
        Some((Mode::Default, _)) => vec!["on"],
        Some((Mode::Broadcast, _)) => vec!["on", "bcast"],
        Some((Mode::OptIn, false)) => vec!["on", "optin"],
        Some((Mode::OptIn, true)) => vec!["on", "optin", "caching-yes"],
        Some((Mode::OptOut, false)) => vec!["on", "optout"],
        Some((Mode::OptOut, true)) => vec!["on", "optout", "caching-no"],
    };
    if let Some(route) = &route {
        flags.extend(route.skips_own_writes.then_some("noloop"));
        flags.extend(route.is_broken.then_some("broken_redirect"));
    }
    cx.reply.map(3);
    cx.reply.bulk("flags");
    cx.reply.set(flags.len());
    flags.into_iter().for_each(|flag| cx.reply.bulk(flag));
    cx.reply.bulk("redirect");
    cx.reply.integer(redirect_id(route.as_ref()));
    cx.reply.bulk("prefixes");
    cx.reply.bulks(tracking.map_or(&BTreeSet::new(), |tracking| &tracking.prefixes));
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::{Terminal, transcript};

    /// The first connection speaks RESP3, and has sent `CLIENT TRACKING ON` with these options.
    #[track_caller]
    fn tracked(options: &str, script: &str) {
        transcript(&format!("@quietly > HELLO 3\n> CLIENT TRACKING ON {options}\nOK\n{script}"));
    }

    #[test]
    fn a_read_is_invalidated_once_by_a_write_an_expiry_or_a_flush() {
        tracked(
            "",
            r#"
            > MGET a b c
            [(nil), (nil), (nil)]
            @quietly 2> MSETEX 2 a 1 unread 1 PX 10
            @quietly 2> SET a 2 KEEPTTL
            > GET a
            ["invalidate", ["a"]]
            "2"
            @advance 11ms
            @housekeeping
            >
            ["invalidate", ["a"]]
            @quietly 2> FLUSHDB
            @quietly 2> SET b 1
            >
            ["invalidate", (nil)]
            @quietly 2> SWAPDB 0 1
            >
            ["invalidate", (nil)]
        "#,
        );
    }

    #[test]
    fn a_read_that_removes_an_expired_key_tracks_it_anew() {
        tracked(
            "",
            r#"
            @quietly > SET k v PX 10
            @quietly > GET k
            @advance 11ms
            > GET k
            (nil)
            ["invalidate", ["k"]]
            > SET k v
            OK
            ["invalidate", ["k"]]
        "#,
        );
    }

    #[test]
    fn what_serving_a_blocked_client_invalidates_follows_its_answer() {
        tracked(
            "",
            r#"
            @quietly > LLEN done
            > BLMOVE todo done LEFT LEFT 0
            @quietly 2> RPUSH todo job
            >
            "job"
            ["invalidate", ["done"]]
        "#,
        );
    }

    #[test]
    fn a_script_tracks_what_it_reads_and_not_what_it_declares() {
        tracked(
            "",
            r#"
            @quietly > EVAL_RO "return redis.call('GET', 'read')" 1 declared
            > EVAL "redis.call('MSET', 'declared', 1, 'read', 1); return 7" 0
            (integer) 7
            ["invalidate", ["read"]]
        "#,
        );
    }

    #[test]
    fn opting_in_covers_one_command_or_transaction_whose_reply_stays_whole() {
        tracked(
            "OPTIN",
            r#"
            @quietly > CLIENT CACHING YES
            @quietly > MULTI
            @quietly > GET a
            @quietly > SET a 1
            @quietly > GET b
            > EXEC
            [(nil), OK, (nil)]
            ["invalidate", ["a"]]
            @quietly > GET c
            > MSET b 1 c 1
            OK
            ["invalidate", ["b"]]
        "#,
        );
    }

    #[test]
    fn a_broadcast_groups_a_unit_by_prefix_and_may_skip_its_writer() {
        tracked(
            "BCAST PREFIX a: PREFIX b: NOLOOP",
            r#"
            @quietly 2> MSET a:2 x b:1 x c:1 x a:1 x a:2 y
            > SET a:3 x PX 1
            ["invalidate", ["a:1", "a:2"]]
            ["invalidate", ["b:1"]]
            OK
            @advance 2ms
            > GET a:3
            (nil)
            ["invalidate", ["a:3"]]
            > RESET
            RESET
            @quietly > HELLO 3
            @quietly 2> DEL a:1
            >
        "#,
        );
    }

    #[test]
    fn a_redirect_reaches_a_resp2_subscriber_and_its_loss_is_reported() {
        tracked(
            "",
            r#"
            @quietly 2> PING
            @quietly > CLIENT TRACKING ON REDIRECT 2
            @quietly > MGET a b c
            @quietly > SET a 1
            2> SUBSCRIBE __redis__:invalidate
            ["subscribe", "__redis__:invalidate", (integer) 1]
            > SET b 1
            OK
            2>
            ["message", "__redis__:invalidate", ["b"]]
            @quietly 2> QUIT
            > SET c 1
            OK
            ["tracking-redir-broken", (integer) 2]
            > CLIENT TRACKINGINFO
            {"flags": ["on", "broken_redirect"], "redirect": (integer) 2, "prefixes": []}
        "#,
        );
    }

    #[test]
    fn keys_past_the_limit_are_invalidated_and_the_rest_stay_tracked() {
        let mut terminal = Terminal::new();
        ["> HELLO 3", "> CLIENT TRACKING ON", "> CONFIG SET tracking-table-max-keys 50"]
            .into_iter()
            .for_each(|line| _ = terminal.act(line));
        let mut messages: Vec<_> = (0..200).flat_map(|n| terminal.act(&format!("> GET k{n}")).split_off(1)).collect();
        assert_eq!(messages.len(), 150);
        ["2> CONFIG SET tracking-table-max-keys 10", "@housekeeping"]
            .into_iter()
            .for_each(|line| _ = terminal.act(line));
        messages.extend(terminal.act(">"));
        assert_eq!(messages.len(), 190);
        messages.extend((0..200).flat_map(|n| terminal.act(&format!("> SET k{n} v")).split_off(1)));
        let mut expected: Vec<_> = (0..200).map(|n| format!(r#"["invalidate", ["k{n}"]]"#)).collect();
        [&mut messages, &mut expected].into_iter().for_each(|list| list.sort());
        assert_eq!(messages, expected);
    }
}
