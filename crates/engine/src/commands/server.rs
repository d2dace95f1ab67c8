//! Small commands about the server as a whole.

use crate::args::Args;
use crate::command::commands;
use crate::context::Context;
use crate::engine::Conditions;
use crate::error::{CommandError, Outcome};
use crate::storage::Exit;

commands! {
    group: "server";

    /// Gives the server's clock, in Unix seconds and microseconds.
    "TIME" => time { since: "2.6.0", complexity: "O(1)", flags: LOADING | STALE | FAST, tips: "nondeterministic_output" }

    /// Ends the server.
    "SHUTDOWN [NOSAVE|SAVE] [NOW] [FORCE] [ABORT]" => shutdown { since: "1.0.0", complexity: "O(1)",
        flags: ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI | ALLOW_BUSY }
}

fn time(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let now = cx.engine.host.wall_time();
    let now = cx.session.script.as_mut().map_or(now, |script| *script.time.get_or_insert(now));
    cx.reply.bulks([now.as_secs().to_string(), now.subsec_micros().to_string()]);
    Ok(())
}

fn shutdown(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (mut saves, mut is_forced, mut is_now, mut aborts) = (None, false, false, false);
    let mut options = args.options(1);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"SAVE" if saves != Some(false) => saves = Some(true),
            b"NOSAVE" if saves != Some(true) => saves = Some(false),
            b"NOW" => is_now = true,
            b"FORCE" => is_forced = true,
            b"ABORT" => aborts = true,
            _ => return Err(CommandError::Syntax.into()),
        }
    }
    if aborts {
        if saves.is_some() || is_now || is_forced {
            return Err(CommandError::Syntax.into());
        }
        cx.engine.replication.shutdown_deadline.lock().take().ok_or(CommandError::NoShutdown)?;
        cx.reply.ok();
        return Ok(());
    }
    if saves != Some(false) && cx.engine.hot.conditions().contains(Conditions::BUSY) {
        cx.engine.scripts.refuse_if_busy()?;
    }
    if let Ok(storage) = cx.storage_unlocked() {
        storage.prepare_to_exit(Exit { saves, is_forced, is_now }).map_err(|_| CommandError::ShutdownFailed)?;
    }
    cx.engine.host.shut_down();
    cx.session.is_closing = true;
    Ok(())
}
