//! MODULE. None can be loaded, but tools ask for the list to learn what a server can do.

use super::containers::{container, help};
use crate::args::Args;
use crate::command::commands;
use crate::context::Context;
use crate::error::Outcome;

commands! {
    group: "server";

    /// Reports on loadable modules.
    "MODULE" => container { since: "4.0.0", complexity: "That of the subcommand", arity: -2 }

    /// Lists the loaded modules, of which there are never any.
    "MODULE|LIST" => list { since: "4.0.0", complexity: "O(1)", flags: ADMIN | NOSCRIPT,
        tips: "nondeterministic_output_order" }

    /// Lists these subcommands.
    "MODULE|HELP" => help { since: "5.0.0", complexity: "O(1)", flags: LOADING | STALE }
}

fn list(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.array(0);
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn there_are_no_modules_and_rules_for_loading_them_are_kept() {
        transcript(
            r#"
            > MODULE LIST
            []
            > MODULE LOAD bloom.so
            (error) ERR unknown subcommand 'LOAD'. Try MODULE HELP.
            > ACL SETUSER ann +module -module|load -cluster|slot-stats
            OK
            > ACL DRYRUN ann MODULE LIST
            OK
            "#,
        );
    }
}
