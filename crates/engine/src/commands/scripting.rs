//! EVAL and SCRIPT.

mod functions;
#[cfg(test)]
mod tests;

use ochre_lua::Dialect;

use super::containers::{container, help};
use crate::args::{Args, Keyword, integer};
use crate::command::{Command, commands};
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::reclaim;
use crate::script::{Invocation, sha_of};

pub(super) fn all() -> impl Iterator<Item = Command> {
    commands().into_iter().chain(functions::commands())
}

commands! {
    group: "scripting";

    /// Runs a Lua script, with nothing between its commands.
    "EVAL script numkeys:int [key...] [arg...]" => eval { since: "2.6.0", complexity: "That of the script",
        flags: NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS | ROAMS | RUNS_SCRIPT | MAY_REPLICATE, acl: SCRIPTING,
        keys: [counted(2, RW | ACCESS | UPDATE)] }

    /// Runs a cached script, by its SHA-1.
    "EVALSHA sha1 numkeys:int [key...] [arg...]" => evalsha { since: "2.6.0", complexity: "That of the script",
        flags: NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS | ROAMS | RUNS_SCRIPT | MAY_REPLICATE, acl: SCRIPTING,
        keys: [counted(2, RW | ACCESS | UPDATE)] }

    /// EVAL for a script that may not write.
    "EVAL_RO script numkeys:int [key...] [arg...]" => eval { since: "7.0.0", complexity: "That of the script",
        flags: READONLY | NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS | ROAMS | RUNS_SCRIPT, acl: SCRIPTING,
        keys: [counted(2, RO | ACCESS)] }

    /// EVALSHA for a script that may not write.
    "EVALSHA_RO sha1 numkeys:int [key...] [arg...]" => evalsha { since: "7.0.0", complexity: "That of the script",
        flags: READONLY | NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS | ROAMS | RUNS_SCRIPT, acl: SCRIPTING,
        keys: [counted(2, RO | ACCESS)] }

    /// Manages the cache of scripts, and the script that is running.
    "SCRIPT" => container { since: "2.6.0", complexity: "That of the subcommand", arity: -2 }

    /// Compiles a script, keeps it until SCRIPT FLUSH, and gives its SHA-1.
    "SCRIPT|LOAD script" => load { since: "2.6.0", complexity: "O(N) for a script of N bytes",
        flags: NOSCRIPT | STALE | ROAMS, acl: SCRIPTING, tips: "request_policy:all_nodes response_policy:all_succeeded" }

    /// Says for each SHA-1 whether its script is cached.
    "SCRIPT|EXISTS sha1..." => exists { since: "2.6.0", complexity: "O(1) for each SHA-1",
        flags: NOSCRIPT | ROAMS, acl: SCRIPTING, tips: "request_policy:all_shards response_policy:agg_logical_and" }

    /// Gives the source of a cached script, such as one that the slow log or an error names by its SHA-1.
    "SCRIPT|SHOW sha1" => show { since: "8.0.0", complexity: "O(N) for a script of N bytes",
        flags: NOSCRIPT | STALE | ROAMS, acl: SCRIPTING }

    /// Forgets all scripts.
    "SCRIPT|FLUSH [ASYNC|SYNC]" => flush { since: "2.6.0", complexity: "O(1), and O(N) in the background",
        flags: NOSCRIPT | ROAMS, acl: SCRIPTING, tips: "request_policy:all_nodes response_policy:all_succeeded" }

    /// Ends a script that has run past busy-reply-threshold, unless it has written.
    "SCRIPT|KILL" => kill(Dialect::Scripts) { since: "2.6.0", complexity: "O(1)", flags: NOSCRIPT | ALLOW_BUSY | ROAMS,
        acl: SCRIPTING, tips: "request_policy:all_shards response_policy:one_succeeded" }

    /// Accepts NO. There is no debugger to turn on.
    "SCRIPT|DEBUG (YES|SYNC|NO)" => debug { since: "3.2.0", complexity: "O(1)", flags: NOSCRIPT, acl: SCRIPTING }

    /// Lists the subcommands.
    "SCRIPT|HELP" => help { since: "5.0.0", complexity: "O(1)", flags: LOADING | STALE, acl: SCRIPTING }
}

fn eval(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let invocation = Invocation::new(args, integer(args[2])?)?;
    cx.engine.scripts.cache.with(cx, |cx, cache| {
        let sha = cache.add(cx, args[1], false)?;
        cache.run(cx, &sha, invocation)
    })
}

fn evalsha(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let sha = sha_of(args[1]).ok_or(CommandError::NoScript)?;
    let invocation = Invocation::new(args, integer(args[2])?)?;
    cx.engine.scripts.cache.with(cx, |cx, cache| cache.run(cx, &sha, invocation))
}

fn load(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.engine.scripts.cache.with(cx, |cx, cache| {
        let sha = cache.add(cx, args[2], true)?;
        cx.reply.bulk(sha);
        Ok(())
    })
}

fn exists(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.engine.scripts.cache.with(cx, |cx, cache| {
        cx.reply.array(args.len() - 2);
        args[2..].iter().for_each(|word| cx.reply.integer(sha_of(word).is_some_and(|sha| cache.contains(&sha))));
        Ok(())
    })
}

fn show(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.engine.scripts.cache.with(cx, |cx, cache| {
        cx.reply.bulk(sha_of(args[2]).and_then(|sha| cache.source(&sha)).ok_or(CommandError::NoScript)?);
        Ok(())
    })
}

fn flush(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() > 3 || !is_flush_mode(args) {
        return Err(CommandError::ScriptFlushMode.into());
    }
    cx.engine.scripts.cache.with(cx, |cx, cache| {
        reclaim::later(std::mem::take(cache));
        cx.reply.ok();
        Ok(())
    })
}

fn is_flush_mode(args: Args<'_>) -> bool {
    args.get(2).is_none_or(|mode| matches!(&*Keyword::of(mode), b"SYNC" | b"ASYNC"))
}

fn kill(cx: &mut Context<'_>, _: Args<'_>, dialect: Dialect) -> Outcome {
    cx.engine.scripts.kill(cx, dialect)
}

/// YES promises that the next script's writes are rolled back, so it must not be accepted and ignored.
fn debug(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match &*Keyword::of(args[2]) {
        b"NO" => cx.reply.ok(),
        b"YES" | b"SYNC" => return Err(CommandError::NoDebugger.into()),
        _ => return Err(CommandError::ScriptDebugMode.into()),
    }
    Ok(())
}
