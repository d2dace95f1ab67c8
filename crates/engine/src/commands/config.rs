//! CONFIG.

use std::collections::BTreeMap;

use ochre_config::Access;
use ochre_values::glob;

use super::containers::{container, help};
use crate::acl::Users;
use crate::args::Args;
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::replication::Barrier;

commands! {
    group: "server";

    /// Reads and changes parameters.
    "CONFIG" => container { since: "2.0.0", complexity: "That of the subcommand", arity: -2 }

    /// Gives the parameters whose names match any of some patterns.
    "CONFIG|GET parameter..." => get { since: "2.0.0", complexity: "O(N) for N patterns",
        flags: ADMIN | NOSCRIPT | LOADING | STALE }

    /// Changes some parameters, all or none.
    "CONFIG|SET (parameter value)..." => set { since: "2.0.0", complexity: "O(N) for N parameters",
        flags: ADMIN | NOSCRIPT | LOADING | STALE | ROAMS, tips: "request_policy:all_nodes response_policy:all_succeeded" }

    /// Writes the parameters in effect to the configuration file.
    "CONFIG|REWRITE" => rewrite { since: "2.8.0", complexity: "O(N) for a file of N lines",
        flags: ADMIN | NOSCRIPT | LOADING | STALE, tips: "request_policy:all_nodes response_policy:all_succeeded" }

    /// Sets the statistics in INFO back to zero.
    "CONFIG|RESETSTAT" => resetstat { since: "2.0.0", complexity: "O(1)", flags: ADMIN | NOSCRIPT | LOADING | STALE,
        tips: "request_policy:all_nodes response_policy:all_succeeded" }

    /// Lists these subcommands.
    "CONFIG|HELP" => help { since: "5.0.0", complexity: "O(1)", flags: LOADING | STALE }
}

/// Whether this client may do what a parameter like `enable-protected-configs` guards.
pub(super) fn permits(cx: &Context<'_>, access: Access) -> bool {
    access == Access::Yes || access == Access::Local && cx.session.client.peer.is_local()
}

fn get(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.db.expect_work(args.len() * 5000);
    // An exact name is answered as the client spelled it.
    let mut found = BTreeMap::<&str, (&[u8], Vec<u8>)>::new();
    for &pattern in &args[2..] {
        if pattern.iter().any(|byte| b"*?[".contains(byte)) {
            for (name, value) in
                cx.config.get_all().filter(|(name, _)| glob::matches_ignoring_case(pattern, name.as_bytes()))
            {
                found.entry(name).or_insert((name.as_bytes(), value));
            }
        } else if let Some((name, value)) = cx.config.get(pattern) {
            found.entry(name).or_insert((pattern, value));
        }
    }
    cx.reply.map(found.len());
    for (name, value) in found.into_values() {
        cx.reply.bulk(name);
        cx.reply.bulk(value);
    }
    Ok(())
}

fn set(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (pairs, []) = args[2..].as_chunks() else { return Err(CommandError::Syntax.into()) };
    let pairs: Vec<_> = pairs.iter().map(|&[name, value]| (name, value)).collect();
    cx.barrier()?;
    if !cx.is_nested {
        cx.db.pass_gate();
    }
    let old = cx.engine.config();
    let changed = old.with_changes(&pairs, permits(cx, old.enable_protected_configs));
    let named: Vec<_> = pairs.iter().map(|&(name, _)| name).collect();
    let applied =
        changed.and_then(|(new, notices)| cx.engine.host.reconfigure(&old, &new, &named).map(|()| (new, notices)));
    let (new, notices) = applied.map_err(|error| CommandError::quoting(&[b"ERR ", &error.message()]))?;
    notices.iter().for_each(|notice| tracing::warn!("{notice}"));
    cx.db.notifications = new.notify_keyspace_events;
    let password = (new.requirepass != old.requirepass).then(|| new.requirepass.clone());
    cx.engine.set_config(new);
    cx.engine.replication().iter().for_each(|replication| replication.reconfigure());
    if let Ok(cluster) = cx.engine.cluster() {
        cluster.reconfigure(&mut Barrier { db: &mut cx.db });
    }
    if let Some(password) = password {
        let mut users = Users::clone(&cx.engine.users());
        users.insert(users.default_user().with_password(&password));
        cx.replace_users(users);
    }
    cx.config.refresh(cx.engine);
    cx.session.follow_user(cx.config);
    cx.reply.ok();
    Ok(())
}

fn rewrite(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.host.config_file().ok_or(CommandError::NoConfigFile)?;
    cx.engine.host.hand_off();
    // Whoever writes last has read last.
    let _alone = cx.engine.rewriting.lock();
    let rewritten = cx.engine.host.rewrite_config(&cx.engine.config_to_write());
    rewritten
        .map_err(|error| CommandError::quoting(&[b"ERR Rewriting config file: ", error.to_string().as_bytes()]))?;
    cx.reply.ok();
    Ok(())
}

fn resetstat(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.reset_counters();
    cx.engine.replication().iter().for_each(|replication| replication.reset_counts());
    cx.engine.cluster().iter().for_each(|cluster| cluster.reset_counts());
    cx.reply.ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn a_change_is_all_or_nothing_and_holds_from_the_next_command_of_a_transaction() {
        transcript(
            r#"
            > CONFIG SET hz 20 port-typo 1
            (error) ERR Unknown option or number of arguments for CONFIG SET - 'port-typo'
            > CONFIG GET HZ h? MAXCLIENT?
            ["HZ", "10", "maxclients", "10000"]
            > MULTI
            OK
            > CONFIG SET hash-max-ziplist-entries 0
            QUEUED
            > HSET h f v
            QUEUED
            > EXEC
            [OK, (integer) 1]
            2> OBJECT ENCODING h
            "hashtable"
        "#,
        );
    }
}
