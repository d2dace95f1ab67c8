//! CLUSTER.

mod keys;
mod moves;
mod topology;

use super::containers::{container, help};
use crate::args::Args;
use crate::command::{Command, commands};
use crate::context::Context;
use crate::error::Outcome;

pub(super) fn all() -> impl Iterator<Item = Command> {
    commands().into_iter().chain(topology::commands()).chain(keys::commands()).chain(moves::commands())
}

commands! {
    group: "cluster";

    /// Inspects and changes the cluster.
    "CLUSTER" => container { since: "3.0.0", complexity: "That of the subcommand", arity: -2 }

    /// Lists these subcommands.
    "CLUSTER|HELP" => help_in_cluster { since: "5.0.0", complexity: "O(1)", flags: LOADING | STALE }
}

fn help_in_cluster(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.require_cluster()?;
    help(cx, args)
}
