//! ACL: managing users.

use std::path::PathBuf;

use super::containers::{container, help};
use crate::acl::{DEFAULT_USER, RuleError, Selector, User, Users};
use crate::args::{Args, integer};
use crate::command::{Categories, Table, commands};
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::reply::Reply;

commands! {
    group: "server";

    /// Manages users and their permissions.
    "ACL" => container { since: "6.0.0", complexity: "That of the subcommand", arity: -2 }

    /// Creates a user or changes one, by rules such as `on`, `>password`, `~cache:*` and `+@read`.
    "ACL|SETUSER username [rule...]" => setuser { since: "6.0.0", complexity: "O(N+M) for N users and M rules",
        flags: ADMIN | NOSCRIPT | LOADING | STALE | ROAMS, tips: "request_policy:all_nodes response_policy:all_succeeded" }

    /// Describes a user.
    "ACL|GETUSER username" => getuser { since: "6.0.0", complexity: "O(N) for N rules",
        flags: ADMIN | NOSCRIPT | LOADING | STALE }

    /// Deletes users and closes their connections.
    "ACL|DELUSER username..." => deluser { since: "6.0.0", complexity: "O(N) for N users and connections",
        flags: ADMIN | NOSCRIPT | LOADING | STALE | ROAMS, tips: "request_policy:all_nodes response_policy:all_succeeded" }

    /// Gives each user as a line of an ACL file.
    "ACL|LIST" => list { since: "6.0.0", complexity: "O(N) for N rules", flags: ADMIN | NOSCRIPT | LOADING | STALE }

    /// Names the users.
    "ACL|USERS" => users { since: "6.0.0", complexity: "O(N) for N users", flags: ADMIN | NOSCRIPT | LOADING | STALE }

    /// Names this connection's user.
    "ACL|WHOAMI" => whoami { since: "6.0.0", complexity: "O(1)", flags: NOSCRIPT | LOADING | STALE }

    /// Names the categories, or the commands in one.
    "ACL|CAT [category]" => cat { since: "6.0.0", complexity: "O(N) for N commands", flags: NOSCRIPT | LOADING | STALE }

    /// Gives the latest refusals, ten unless told, or forgets them.
    "ACL|LOG [count:int|RESET]" => log { since: "6.0.0", complexity: "O(N) for N entries given",
        flags: ADMIN | NOSCRIPT | LOADING | STALE }

    /// Says whether a user may make a request, without running it.
    "ACL|DRYRUN username command [arg...]" => dryrun { since: "7.0.0", complexity: "O(N) for N rules",
        flags: ADMIN | NOSCRIPT | LOADING | STALE }

    /// Makes a random password, of 256 bits unless told.
    "ACL|GENPASS [bits:int]" => genpass { since: "6.0.0", complexity: "O(1)", flags: NOSCRIPT | LOADING | STALE }

    /// Replaces all users with those of the ACL file, unless that has a mistake.
    "ACL|LOAD" => load { since: "6.0.0", complexity: "O(N) for N rules",
        flags: ADMIN | NOSCRIPT | LOADING | STALE | ROAMS }

    /// Writes the users to the ACL file.
    "ACL|SAVE" => save { since: "6.0.0", complexity: "O(N) for N rules", flags: ADMIN | NOSCRIPT | LOADING | STALE,
        tips: "request_policy:all_nodes response_policy:all_succeeded" }

    /// Lists these subcommands.
    "ACL|HELP" => help { since: "6.0.0", complexity: "O(1)", flags: LOADING | STALE }
}

/// Applying a rule takes about as long as visiting this many elements.
const RULE_COST: usize = 100;

/// Stops all other commands, and gives the users to change.
fn begin_change(cx: &mut Context<'_>) -> Result<Users, crate::lock::Obstacle> {
    cx.barrier()?;
    if !cx.is_nested {
        cx.db.pass_gate();
    }
    Ok(Users::clone(&cx.engine.users()))
}

fn setuser(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if !User::is_good_name(args[2]) {
        return Err(if args[2].is_empty() { CommandError::EmptyUserName } else { CommandError::BadUserName }.into());
    }
    cx.db.expect_work(args.len() * RULE_COST);
    let (mut users, channels) = (begin_change(cx)?, cx.config.acl_pubsub_default);
    let mut user = users.get(args[2]).map_or_else(|| User::new(args[2], channels), |user| User::clone(user));
    user.apply(&args[3..], channels).map_err(|(error, rule)| match (error, RuleError::shown(&rule)) {
        (RuleError::Unmatched, rule) => {
            CommandError::quoting(&[b"ERR Unmatched parenthesis in acl selector starting at '", rule, b"'."])
        }
        (_, rule) => {
            CommandError::quoting(&[b"ERR Error in ACL SETUSER modifier '", rule, b"': ", error.text().as_bytes()])
        }
    })?;
    users.insert(user);
    cx.replace_users(users);
    cx.reply.ok();
    Ok(())
}

fn deluser(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args[2..].contains(&DEFAULT_USER) {
        return Err(CommandError::DefaultUserStays.into());
    }
    let mut users = begin_change(cx)?;
    let deleted = args[2..].iter().filter(|name| users.remove(name)).count();
    cx.replace_users(users);
    cx.reply.integer(deleted);
    Ok(())
}

fn getuser(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    fn write_selector(reply: &mut Reply, selector: &Selector) {
        reply.field("commands").bulk(selector.command_rules().join(&b' '));
        reply.field("keys").bulk(selector.key_rules().join(&b' '));
        reply.field("channels").bulk(selector.channel_rules().join(&b' '));
    }
    let (reply, user) = (&mut *cx.reply, cx.config.users.get(args[2]));
    let Some(user) = user else {
        reply.null();
        return Ok(());
    };
    reply.map(6);
    reply.field("flags").set(user.flags().len());
    user.flags().into_iter().for_each(|flag| reply.bulk(flag));
    reply.field("passwords").bulks(user.password_digests());
    write_selector(reply, &user.root);
    reply.field("selectors").array(user.selectors.len());
    for selector in &user.selectors {
        reply.map(3);
        write_selector(reply, selector);
    }
    Ok(())
}

fn list(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.db.expect_work(cx.config.users.all().len() * RULE_COST);
    cx.reply.bulks(cx.config.users.all().map(|user| user.line()));
    Ok(())
}

fn users(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.bulks(cx.config.users.all().map(|user| &user.name));
    Ok(())
}

fn whoami(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.bulk(&cx.session.user.name);
    Ok(())
}

/// The one optional argument of a subcommand.
fn optional<'a>(args: Args<'a>) -> Result<Option<&'a [u8]>, CommandError> {
    if args.len() > 3 { Err(CommandError::subcommand_syntax(&args)) } else { Ok(args.words().get(2).copied()) }
}

fn cat(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let Some(name) = optional(args)? else {
        cx.reply.bulks(Vec::from_iter(Categories::all().iter_names().map(|(name, _)| name.to_lowercase())));
        return Ok(());
    };
    let unknown = || CommandError::quoting(&[b"ERR Unknown category '", &name[..name.len().min(128)], b"'"]);
    let category = Categories::named(name).ok_or_else(unknown)?;
    let members = Table::of(cx.config).all().filter(|command| command.categories.contains(category));
    cx.reply.bulks(Vec::from_iter(members.map(|command| &command.name)));
    Ok(())
}

fn log(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let count = match optional(args)? {
        None => 10,
        Some(word) if word.eq_ignore_ascii_case(b"RESET") => {
            cx.engine.acl_log.lock().clear();
            cx.reply.ok();
            return Ok(());
        }
        Some(word) => integer(word)?.try_into().unwrap_or(0),
    };
    cx.engine.acl_log.lock().write(cx.reply, count, cx.db.now_ms());
    Ok(())
}

fn dryrun(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (name, words) = (args[2], &args[3..]);
    let missing = |kind: &[u8], name| CommandError::quoting(&[b"ERR ", kind, b" '", name, b"' not found"]);
    let user = cx.config.users.get(name).ok_or_else(|| missing(b"User", name))?;
    let command = cx.config.names.find_called(words).ok_or_else(|| missing(b"Command", words[0]))?;
    if !command.accepts(words.len()) {
        return Err(CommandError::arity(&command.name).into());
    }
    match user.check(command, words) {
        Ok(()) => cx.reply.ok(),
        Err(denial) => cx.reply.bulk(denial.explain(command, words, name)),
    }
    Ok(())
}

fn genpass(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let bits @ 1..=4096 = optional(args)?.map_or(Ok(256), integer)? else {
        return Err(CommandError::PasswordBits.into());
    };
    let mut digits = vec![0; (bits as usize).div_ceil(4)];
    getrandom::fill(&mut digits).expect("the operating system provides random bytes");
    cx.reply.bulk(Vec::from_iter(digits.into_iter().map(|byte| b"0123456789abcdef"[usize::from(byte & 15)])));
    Ok(())
}

fn acl_file(cx: &Context<'_>) -> Result<PathBuf, CommandError> {
    cx.config.aclfile.clone().ok_or(CommandError::NoAclFile)
}

fn load(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let refusal = |text: String| CommandError::quoting(&[b"ERR ", text.as_bytes()]);
    let unchanged = |errors: String| {
        refusal(format!(
            "{errors} WARNING: ACL errors detected, no change to the previously active ACL rules was performed"
        ))
    };
    let lines = cx
        .engine
        .host
        .read_acl_file(&acl_file(cx)?)
        .map_err(|error| refusal(format!("Error loading ACLs, {error}")))?;
    let old = begin_change(cx)?;
    let users =
        Users::declared(&cx.engine.config(), &lines, Some(&old)).map_err(|errors| unchanged(errors.join(" ")))?;
    cx.replace_users(users);
    cx.reply.ok();
    Ok(())
}

fn save(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let path = acl_file(cx)?;
    cx.engine.host.hand_off();
    // Whoever writes last has read last.
    let _alone = cx.engine.rewriting.lock();
    cx.engine.users().save(cx.engine, &path).map_err(|error| {
        tracing::warn!("Cannot write the ACL file {path:?}: {error}");
        CommandError::AclNotSaved
    })?;
    cx.reply.ok();
    Ok(())
}
