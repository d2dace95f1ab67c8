//! The commands of a sentinel. The rows are here, and what they do is behind [`Sentinel`](crate::Sentinel).

use ochre_resp::Value;

use super::containers::{container, help};
use super::info::Report;
use crate::args::Args;
use crate::command::{Command, commands};
use crate::context::Context;
use crate::error::{CommandError, Outcome};

commands! {
    group: "sentinel";

    /// Inspects and directs a sentinel.
    "SENTINEL" => container { since: "2.8.4", complexity: "That of the subcommand", arity: -2, flags: ADMIN }

    /// Says whether enough sentinels can be reached for a failover.
    "SENTINEL|CKQUORUM master-name" => forward { since: "2.8.4", complexity: "O(N) for N sentinels", flags: ADMIN }

    /// Reads or changes the options of the sentinel as a whole.
    "SENTINEL|CONFIG (SET (parameter value)...|GET parameter...)" => forward { since: "6.2.0",
        complexity: "O(N) for N parameters", arity: -4, flags: ADMIN }

    /// Gives the periods of the protocol, or changes some until the next start.
    "SENTINEL|DEBUG [(parameter value)...]" => forward { since: "7.0.0", complexity: "O(N) for N parameters", flags: ADMIN }

    /// Promotes a replica now, without the agreement of other sentinels.
    "SENTINEL|FAILOVER master-name" => forward { since: "2.8.4", complexity: "O(N) for N replicas", flags: ADMIN }

    /// Writes the configuration file, also if it has been removed.
    "SENTINEL|FLUSHCONFIG" => forward { since: "2.8.4", complexity: "O(N) for a file of N lines", flags: ADMIN }

    /// Gives the host and port of a primary.
    "SENTINEL|GET-MASTER-ADDR-BY-NAME master-name" => forward { since: "2.8.4", complexity: "O(1)", flags: ADMIN }

    /// Gives the last reply to INFO of some primaries and their replicas, each with its age.
    "SENTINEL|INFO-CACHE nodename..." => forward { since: "3.2.0", complexity: "O(N) for N nodes", flags: ADMIN }

    /// Says whether a primary is down. With an id in place of *, also asks for a vote.
    "SENTINEL|IS-MASTER-DOWN-BY-ADDR ip port:int current-epoch:int runid" => forward { since: "2.8.4",
        complexity: "O(N) for N primaries", flags: ADMIN }

    /// Describes a primary.
    "SENTINEL|MASTER master-name" => forward { since: "2.8.4", complexity: "O(1)", flags: ADMIN }

    /// Describes every primary.
    "SENTINEL|MASTERS" => forward { since: "2.8.4", complexity: "O(N) for N primaries", flags: ADMIN }

    /// Starts to watch a primary.
    "SENTINEL|MONITOR name ip port:int quorum:int" => forward { since: "2.8.4", complexity: "O(1)", flags: ADMIN }

    /// Gives the id of this sentinel.
    "SENTINEL|MYID" => forward { since: "6.2.0", complexity: "O(1)", flags: ADMIN }

    /// Lists the scripts that are running or waiting to.
    "SENTINEL|PENDING-SCRIPTS" => forward { since: "2.8.4", complexity: "O(N) for N scripts", flags: ADMIN }

    /// Stops watching a primary.
    "SENTINEL|REMOVE master-name" => forward { since: "2.8.4", complexity: "O(1)", flags: ADMIN }

    /// Describes the replicas of a primary.
    "SENTINEL|REPLICAS master-name" => forward { since: "5.0.0", complexity: "O(N) for N replicas", flags: ADMIN }

    /// Forgets the replicas, the sentinels and any failover of the primaries whose names match.
    "SENTINEL|RESET pattern:pattern" => forward { since: "2.8.4", complexity: "O(N) for N primaries", flags: ADMIN }

    /// Describes the other sentinels that watch a primary.
    "SENTINEL|SENTINELS master-name" => forward { since: "2.8.4", complexity: "O(N) for N sentinels", flags: ADMIN }

    /// Changes options of a primary.
    "SENTINEL|SET master-name (option value)..." => forward { since: "2.8.4", complexity: "O(N) for N options", flags: ADMIN }

    /// Has the process end at a stage of the next failover that it leads.
    "SENTINEL|SIMULATE-FAILURE [CRASH-AFTER-ELECTION|CRASH-AFTER-PROMOTION|HELP]..." => forward { since: "3.2.0",
        complexity: "O(1)", arity: -3, flags: ADMIN }

    /// Describes the replicas of a primary.
    "SENTINEL|SLAVES master-name" => forward { since: "2.8.0", complexity: "O(N) for N replicas", flags: ADMIN,
        deprecated: ("5.0.0", "`SENTINEL REPLICAS`") }

    /// Lists these subcommands.
    "SENTINEL|HELP" => help { since: "6.2.0", complexity: "O(1)", flags: LOADING | STALE }
}

pub(crate) fn all() -> Vec<Command> {
    commands()
}

/// The row that a sentinel has for a command, if it has one.
pub(crate) fn adapt(command: Command) -> Option<Command> {
    match command.name.split('|').next()? {
        _ if ["client|no-touch", "client|no-coalesce"].contains(&&*command.name) => None,
        "role" | "publish" => Some(Command { handler: forward, ..command }),
        "acl" | "auth" | "client" | "command" | "hello" | "info" | "ping" | "sentinel" | "shutdown" => Some(command),
        "subscribe" | "unsubscribe" | "psubscribe" | "punsubscribe" => Some(command),
        _ => None,
    }
}

/// Whether INFO has a section in this mode.
pub(super) fn shows(cx: &Context<'_>, title: &str) -> bool {
    match title {
        "Server" | "Clients" | "Stats" | "CPU" => true,
        "Origin" => !cx.config.origin_map.is_empty(),
        "Raft" => cx.config.is_strong(),
        _ => (title == "Sentinel") == cx.config.sentinel.is_some(),
    }
}

pub(super) fn report(cx: &Context<'_>, report: &mut Report) {
    cx.engine.sentinel.get().iter().flat_map(|it| it.report()).for_each(|(name, value)| report.add(name, value));
}

fn forward(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.db.leave();
    answer(cx, cx.engine.sentinel.get().expect("a sentinel is attached before clients come").call(&args))
}

pub(super) fn answer(cx: &mut Context<'_>, value: Value) -> Outcome {
    match value {
        Value::Error(text) => return Err(CommandError::quoting(&[&text]).into()),
        value => {
            let protocol = cx.reply.protocol;
            value.encode(cx.reply.wire(), protocol);
        }
    }
    cx.reply.trim();
    Ok(())
}
