//! CLUSTER.

mod keys;

use super::containers::{container, help};
use crate::command::{Command, commands};

pub(super) fn all() -> impl Iterator<Item = Command> {
    commands().into_iter().chain(keys::commands())
}

commands! {
    group: "cluster";

    /// Inspects and changes the cluster.
    "CLUSTER" => container { since: "3.0.0", complexity: "That of the subcommand", arity: -2 }

    /// Lists these subcommands.
    "CLUSTER|HELP" => help { since: "5.0.0", complexity: "O(1)", flags: LOADING | STALE }
}
