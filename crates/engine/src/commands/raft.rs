//! The commands of strong mode. The rows are here, and what they do is behind [`Group`](crate::Group).

use super::containers::{container, help};
use super::info::Report;
use super::sentinel::answer;
use crate::args::Args;
use crate::command::{Command, Flags, commands};
use crate::context::Context;
use crate::error::{CommandError, Outcome};

commands! {
    group: "raft";

    /// Inspects and changes the group of nodes in strong mode.
    "RAFT" => container { since: "8.8.0", complexity: "That of the subcommand", arity: -2 }

    /// Makes the nodes of raft-peers a group, with the data of the snapshot that one of them may have.
    "RAFT|INIT" => forward { since: "8.8.0", complexity: "O(N) for N keys in the snapshot",
        flags: ADMIN | NOSCRIPT | NO_MULTI | STALE }

    /// Describes this node and its group.
    "RAFT|STATUS" => forward { since: "8.8.0", complexity: "O(N) for N nodes",
        flags: ADMIN | NOSCRIPT | NO_MULTI | LOADING | STALE | ALLOW_BUSY, tips: "nondeterministic_output" }

    /// Makes the node at host:port a member once it has caught up, in place of any other that had the address.
    "RAFT|ADD address" => forward { since: "8.8.0", complexity: "O(N) for N keys", flags: ADMIN | NOSCRIPT | NO_MULTI | STALE }

    /// Takes a node out of the group, by its address or its ID.
    "RAFT|REMOVE node" => forward { since: "8.8.0", complexity: "O(1)", flags: ADMIN | NOSCRIPT | NO_MULTI | STALE }

    /// Pauses writes until they have all committed, and makes another node the leader.
    "RAFT|TRANSFER [node]" => forward { since: "8.8.0", complexity: "O(N) for N connections",
        flags: ADMIN | NOSCRIPT | NO_MULTI | STALE }

    /// Turns the connection into a link between two nodes. Only nodes send this.
    "RAFT|LINK" => link { since: "8.8.0", complexity: "O(1)",
        flags: ADMIN | NOSCRIPT | NO_MULTI | LOADING | STALE | ALLOW_BUSY | SKIP_MONITOR }

    /// Lists these subcommands.
    "RAFT|HELP" => help { since: "8.8.0", complexity: "O(1)", flags: LOADING | STALE }
}

/// The row that a node in strong mode has for a command. Of SENTINEL it has what clients find a primary by.
pub(crate) fn adapt(command: Command) -> Option<Command> {
    match command.name.strip_prefix("sentinel|") {
        Some("get-master-addr-by-name" | "master" | "masters" | "replicas" | "slaves" | "sentinels") => {
            let flags = Flags::NOSCRIPT | Flags::NO_MULTI | Flags::LOADING | Flags::STALE | Flags::ALLOW_BUSY;
            Some(Command { handler: forward, flags: command.flags | flags, ..command })
        }
        Some("help") | None => Some(command),
        Some(_) => None,
    }
}

pub(super) fn report(cx: &Context<'_>, report: &mut Report) {
    cx.engine.group().iter().flat_map(|group| group.report()).for_each(|(name, value)| report.add(name, value));
}

fn forward(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let group = cx.engine.group().ok_or(CommandError::NotStrong)?;
    if args.len() > 3 {
        return Err(cx.arity_error());
    }
    cx.db.leave();
    answer(cx, group.call(&args, cx.session.client.id.0))
}

fn link(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.group().ok_or(CommandError::NotStrong)?;
    (cx.session.is_group_link, cx.session.is_closing) = (true, true);
    cx.reply.ok();
    Ok(())
}
