//! FCALL and FUNCTION.

use std::time::Duration;

use ochre_lua::Dialect;
use ochre_rdb::{Fault, payload};
use ochre_values::glob;
use ochre_values::number::parse_i64;

use super::{container, help, is_flush_mode, kill};
use crate::args::{Args, Keyword};
use crate::command::commands;
use crate::context::Context;
use crate::db::EffectState;
use crate::error::{CommandError, Outcome, Stop};
use crate::journal::Audience;
use crate::reclaim;
use crate::reply::Reply;
use crate::script::{Invocation, Libraries, Library, OnClash};

/// How long a library's code may run when it is loaded, as in Redis.
const MAX_LOAD_TIME: Duration = Duration::from_millis(500);

commands! {
    group: "scripting";

    /// Runs a function of a library, with nothing between its commands.
    "FCALL function numkeys:int [key...] [arg...]" => fcall { since: "7.0.0", complexity: "That of the function",
        flags: NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS | ROAMS | RUNS_SCRIPT | MAY_REPLICATE, acl: SCRIPTING,
        keys: [counted(2, RW | ACCESS | UPDATE)] }

    /// FCALL for a function with the flag no-writes.
    "FCALL_RO function numkeys:int [key...] [arg...]" => fcall { since: "7.0.0", complexity: "That of the function",
        flags: READONLY | NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS | ROAMS | RUNS_SCRIPT, acl: SCRIPTING,
        keys: [counted(2, RO | ACCESS)] }

    /// Manages the libraries of functions, and the function that is running.
    "FUNCTION" => container { since: "7.0.0", complexity: "That of the subcommand", arity: -2 }

    /// Adds a library, or replaces the one of its name.
    "FUNCTION|LOAD [REPLACE] function-code" => load { since: "7.0.0", complexity: "O(N) for N bytes of code",
        flags: WRITE | DENYOOM | NOSCRIPT | ROAMS, acl: SCRIPTING,
        tips: "request_policy:all_shards response_policy:all_succeeded" }

    /// Removes a library and its functions.
    "FUNCTION|DELETE library-name" => delete { since: "7.0.0", complexity: "O(N) for its N functions",
        flags: WRITE | NOSCRIPT | ROAMS, acl: SCRIPTING, tips: "request_policy:all_shards response_policy:all_succeeded" }

    /// Removes all libraries.
    "FUNCTION|FLUSH [ASYNC|SYNC]" => flush { since: "7.0.0", complexity: "O(1), and O(N) in the background",
        flags: WRITE | NOSCRIPT | ROAMS, acl: SCRIPTING, tips: "request_policy:all_shards response_policy:all_succeeded" }

    /// Gives all libraries in the form that FUNCTION RESTORE takes.
    "FUNCTION|DUMP" => dump { since: "7.0.0", complexity: "O(N) for N bytes of code", flags: NOSCRIPT | ROAMS, acl: SCRIPTING }

    /// Loads all the libraries of a dump, or none: beside those there are, or in place of some or all of them.
    "FUNCTION|RESTORE serialized-value [FLUSH|APPEND|REPLACE]" => restore { since: "7.0.0",
        complexity: "O(N) for N bytes of code", flags: WRITE | DENYOOM | NOSCRIPT | ROAMS, acl: SCRIPTING,
        tips: "request_policy:all_shards response_policy:all_succeeded" }

    /// Describes the libraries and their functions.
    "FUNCTION|LIST [LIBRARYNAME library-name-pattern] [WITHCODE]" => list { since: "7.0.0",
        complexity: "O(N) for N functions", flags: NOSCRIPT | ROAMS, acl: SCRIPTING, tips: "nondeterministic_output_order" }

    /// Counts the libraries and functions, and describes the function that is busy.
    "FUNCTION|STATS" => stats { since: "7.0.0", complexity: "O(1)", flags: NOSCRIPT | ALLOW_BUSY | ROAMS, acl: SCRIPTING,
        tips: "nondeterministic_output request_policy:all_shards response_policy:special" }

    /// Ends a function that has run past busy-reply-threshold, unless it has written.
    "FUNCTION|KILL" => kill(Dialect::Functions) { since: "7.0.0", complexity: "O(1)", flags: NOSCRIPT | ALLOW_BUSY | ROAMS,
        acl: SCRIPTING, tips: "request_policy:all_shards response_policy:one_succeeded" }

    /// Lists the subcommands.
    "FUNCTION|HELP" => help { since: "7.0.0", complexity: "O(1)", flags: LOADING | STALE, acl: SCRIPTING }
}

fn fcall(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let invocation = parse_i64(args[2]).ok_or(CommandError::BadKeyCount).and_then(|keys| Invocation::new(args, keys));
    cx.engine.scripts.libraries.with(cx, |cx, libraries| libraries.call(cx, args[1], invocation))
}

/// Makes a change that is journaled as it came. The barrier gives it its place among all other effects.
fn change<R>(
    cx: &mut Context<'_>,
    work: impl FnOnce(&Context<'_>, &mut Libraries) -> Result<R, CommandError>,
) -> Result<R, Stop> {
    cx.engine.scripts.libraries.with(cx, |cx, libraries| {
        let result = work(cx, libraries)?;
        cx.barrier().expect("the token is held");
        cx.db.count_change();
        Ok(result)
    })
}

/// What was loaded once must load again, however busy the machine is.
fn load_time(cx: &Context<'_>) -> Duration {
    if cx.db.is_replaying { MAX_LOAD_TIME * 1000 } else { MAX_LOAD_TIME }
}

fn load(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (options, source) = (&args[2..args.len() - 1], args[args.len() - 1]);
    if let Some(unknown) = options.iter().find(|option| !option.eq_ignore_ascii_case(b"REPLACE")) {
        return Err(CommandError::quoting(&[b"ERR Unknown option given: ", unknown]).into());
    }
    let on_clash = if options.is_empty() { OnClash::Refuse } else { OnClash::Replace };
    let name = change(cx, |cx, libraries| libraries.load(cx, source, on_clash, load_time(cx)))?;
    cx.reply.bulk(name);
    Ok(())
}

fn delete(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    change(cx, |cx, libraries| libraries.delete(cx, args[2]).then_some(()).ok_or(CommandError::NoSuchLibrary))?;
    cx.reply.ok();
    Ok(())
}

fn flush(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() > 3 {
        return Err(CommandError::subcommand_syntax(&args).into());
    }
    if !is_flush_mode(args) {
        return Err(CommandError::FunctionFlushMode.into());
    }
    reclaim::later(change(cx, |_, libraries| Ok(std::mem::take(libraries)))?);
    cx.reply.ok();
    Ok(())
}

fn dump(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.scripts.libraries.with(cx, |cx, libraries| {
        cx.reply.bulk(payload::dump_functions(libraries.iter().map(|(_, library)| &*library.source)));
        Ok(())
    })
}

fn restore(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (flushes, on_clash) = match args.get(3).map(|policy| Keyword::of(policy)).as_deref() {
        _ if args.len() > 4 => return Err(CommandError::subcommand_syntax(&args).into()),
        None | Some(b"APPEND") => (false, OnClash::Refuse),
        Some(b"REPLACE") => (false, OnClash::Replace),
        Some(b"FLUSH") => (true, OnClash::Refuse),
        Some(_) => return Err(CommandError::RestorePolicy.into()),
    };
    let sources = payload::restore_functions(args[2], cx.config.script_memory_limit).map_err(|fault| match fault {
        Fault::Checksum => CommandError::FunctionPayload,
        Fault::TooLarge => CommandError::PastScriptMemory,
        other => CommandError::quoting(&[format!("ERR {other}").as_bytes()]),
    })?;
    change(cx, |cx, libraries| {
        let mut fresh = Libraries::default();
        let target = if flushes { &mut fresh } else { &mut *libraries };
        target.load_all(cx, sources.iter().map(Vec::as_slice), on_clash, load_time(cx))?;
        if flushes {
            reclaim::later(std::mem::replace(libraries, fresh));
        }
        Ok(())
    })?;
    // The payload may be in a version that only one of Redis and Valkey reads.
    let shared = payload::dump_functions(sources.iter().map(Vec::as_slice));
    let words = [&args[..2], &[&shared[..]], &args[3..]].concat();
    cx.db.journal_request(Args::new(&words, args.places()), Audience::All);
    cx.db.effect = EffectState::Recorded;
    cx.reply.ok();
    Ok(())
}

fn list(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (mut pattern, mut with_code, mut words) = (None, false, args[2..].iter());
    while let Some(word) = words.next() {
        match &*Keyword::of(word) {
            b"WITHCODE" if !with_code => with_code = true,
            b"LIBRARYNAME" if pattern.is_none() => {
                pattern = Some(words.next().ok_or(CommandError::LibraryPatternMissing)?)
            }
            _ => return Err(CommandError::quoting(&[b"ERR Unknown argument ", word]).into()),
        }
    }
    cx.engine.scripts.libraries.with(cx, |cx, libraries| {
        let is_wanted = |name| pattern.is_none_or(|pattern| glob::matches_ignoring_case(pattern, name));
        let wanted = Vec::from_iter(libraries.iter().filter(|(name, _)| is_wanted(name)));
        cx.reply.array(wanted.len());
        for (name, library) in wanted {
            cx.reply.map(3 + usize::from(with_code));
            [b"library_name", name, b"engine", b"LUA", b"functions"].into_iter().for_each(|text| cx.reply.bulk(text));
            describe_functions(cx.reply, libraries, library);
            if with_code {
                cx.reply.bulk("library_code");
                cx.reply.bulk(&library.source);
            }
        }
        Ok(())
    })
}

fn describe_functions(reply: &mut Reply, libraries: &Libraries, library: &Library) {
    let functions = libraries.functions_of(library);
    reply.array(functions.len());
    for function in functions {
        reply.map(3);
        [b"name", &*function.name, b"description"].into_iter().for_each(|text| reply.bulk(text));
        reply.bulk_or_null(function.description.as_ref());
        reply.bulk("flags");
        let flags = function.flags.words();
        reply.set(flags.len());
        flags.into_iter().for_each(|flag| reply.simple(flag));
    }
}

fn stats(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let (scripts, reply) = (&cx.engine.scripts, &mut *cx.reply);
    let busy = scripts.busy.lock();
    match &*busy {
        Some(script) if script.dialect == Dialect::Scripts => return Err(script.refusal().into()),
        Some(function) => {
            reply.map(2);
            reply.bulk("running_script");
            reply.map(3);
            [b"name", &*function.name, b"command"].into_iter().for_each(|text| reply.bulk(text));
            reply.bulks(&function.words);
            reply.bulk("duration_ms");
            reply.integer((cx.engine.host.monotonic_time() - function.started).as_millis());
        }
        None => {
            drop(busy);
            cx.db.held.take_token()?;
            reply.map(2);
            reply.bulk("running_script");
            reply.null();
        }
    }
    let figures = scripts.libraries.figures();
    for name in ["engines", "LUA"] {
        reply.bulk(name);
        reply.map(if name == "LUA" { 2 } else { 1 });
    }
    for (name, count) in [("libraries_count", figures.sources), ("functions_count", figures.functions)] {
        reply.bulk(name);
        reply.integer(count);
    }
    Ok(())
}
