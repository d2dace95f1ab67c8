//! The subcommands of CLIENT that hold back requests or replies.

use std::time::Duration;

use ochre_values::number::parse_i64;

use crate::args::{Args, Keyword};
use crate::blocking::Timeout;
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::pause::{Pause, PauseScope};
use crate::session::Replies;

commands! {
    group: "connection";

    /// Holds back all clients' commands, or only their writes, for some milliseconds.
    "CLIENT|PAUSE timeout:int [WRITE|ALL]" => pause { since: "3.0.0", complexity: "O(1)",
        flags: ADMIN | NOSCRIPT | LOADING | STALE | ROAMS, acl: CONNECTION }

    /// Ends a pause.
    "CLIENT|UNPAUSE" => unpause { since: "6.2.0", complexity: "O(N) for N connections",
        flags: ADMIN | NOSCRIPT | LOADING | STALE, acl: CONNECTION }

    /// Turns this connection's replies on or off, or skips the next.
    "CLIENT|REPLY (ON|OFF|SKIP)" => reply { since: "3.2.0", complexity: "O(1)", flags: NOSCRIPT | LOADING | STALE,
        acl: CONNECTION }
}

fn pause(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let scope = match args[3..] {
        [] => PauseScope::All,
        [scope] if scope.eq_ignore_ascii_case(b"ALL") => PauseScope::All,
        [scope] if scope.eq_ignore_ascii_case(b"WRITE") => PauseScope::Writes,
        [_] => return Err(CommandError::PauseMode.into()),
        _ => return Err(CommandError::subcommand_syntax(&args).into()),
    };
    let ms = parse_i64(args[2]).ok_or(CommandError::PauseNotInteger)?;
    Timeout::milliseconds(ms, cx.db.now_ms())?;
    cx.barrier()?;
    let end = cx.engine.host.monotonic_time() + Duration::from_millis(ms.unsigned_abs());
    cx.engine.begin_pause(Pause { scope, end });
    cx.reply.ok();
    Ok(())
}

fn unpause(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.end_pause();
    cx.reply.ok();
    Ok(())
}

fn reply(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.session.replies = match (&*Keyword::of(args[2]), cx.session.replies) {
        (b"ON", _) => Replies::On,
        (b"OFF", _) | (b"SKIP", Replies::Off) => Replies::Off,
        (b"SKIP", _) => Replies::SkipNext,
        _ => return Err(CommandError::Syntax.into()),
    };
    cx.session.is_unusual = true;
    // A transaction's reply is sent whole or not at all.
    if cx.is_nested {
        cx.reply.ok();
    } else if cx.session.replies == Replies::On {
        cx.reply.is_muted = false;
        cx.reply.ok();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn a_pause_of_writes_lets_reads_through_and_can_be_ended() {
        transcript(
            r#"
            @quietly 3> MULTI
            @quietly 3> INCR n
            > CLIENT PAUSE 100 WRITE
            OK
            2> INCR n
            2> GET n
            3> EXEC
            4> FLUSHALL
            5> PUBLISH news x
            @quietly > MULTI
            @quietly > GET n
            > EXEC
            [(nil)]
            > CLIENT UNPAUSE
            OK
            2>
            (integer) 1
            "1"
            3>
            [(integer) 2]
        "#,
        );
    }

    #[test]
    fn a_later_pause_never_shortens_one_and_a_transaction_that_pauses_runs_to_its_end() {
        transcript(
            r#"
            @quietly > MULTI
            @quietly > CLIENT PAUSE 100
            @quietly > CLIENT PAUSE 10 WRITE
            @quietly > SET k v
            > EXEC
            [OK, OK, OK]
            @advance 99ms
            > PING
            @advance 1ms
            >
            PONG
        "#,
        );
    }

    #[test]
    fn what_expires_during_a_pause_is_hidden_and_removed_only_afterwards() {
        transcript(
            r#"
            @quietly > SET k v PX 10
            @quietly > HSET h kept 1
            @quietly > HSETEX h PX 10 FIELDS 1 gone 1
            @quietly @journal
            @quietly > CLIENT PAUSE 100 WRITE
            @advance 50ms
            @housekeeping
            > GET k
            (nil)
            > HGETALL h
            ["kept", "1"]
            > KEYS *
            ["h"]
            > DBSIZE
            (integer) 2
            @journal
            @advance 50ms
            > EXISTS k
            (integer) 0
            @housekeeping
            @journal
            DEL k
            HDEL h gone
        "#,
        );
    }

    #[test]
    fn replies_are_dropped_but_messages_are_not() {
        transcript(
            r#"
            > CLIENT REPLY SKIP
            > INCR n
            > INCR n
            (integer) 2
            @quietly > HELLO 3
            > CLIENT REPLY OFF
            > NOSUCHCOMMAND
            > SUBSCRIBE news
            ["subscribe", "news", (integer) 1]
            > MULTI
            > PUBLISH news x
            > EXEC
            ["message", "news", "x"]
            > BLPOP q 0
            @quietly 2> RPUSH q x
            > CLIENT REPLY SKIP
            > PING
            > CLIENT REPLY ON
            OK
            > CLIENT REPLY OFF
            > RESET
            RESET
            > LLEN q
            (integer) 0
        "#,
        );
    }
}
