//! OBJECT: how a value is stored and used.

use ochre_rdb::Usage;
use ochre_values::Entry;

use crate::args::Args;
use crate::command::commands;
use crate::commands::containers::{container, help};
use crate::context::Context;
use crate::error::{CommandError, Outcome};

commands! {
    group: "generic";

    /// Tells how the value at a key is stored and used.
    "OBJECT" => container { since: "2.2.3", complexity: "That of the subcommand", arity: -2 }

    /// Gives Redis's name for the representation of a value.
    "OBJECT|ENCODING key" => encoding { since: "2.2.3", complexity: "O(1)", flags: READONLY, acl: KEYSPACE,
        keys: [at(2, RO)], tips: "nondeterministic_output" }

    /// Gives a measure of how often a key is used, under an LFU policy or the adaptive one.
    "OBJECT|FREQ key" => freq { since: "4.0.0", complexity: "O(1)", flags: READONLY, acl: KEYSPACE,
        keys: [at(2, RO)], tips: "nondeterministic_output" }

    /// Gives the seconds since a key was last used.
    "OBJECT|IDLETIME key" => idletime { since: "2.2.3", complexity: "O(1)", flags: READONLY, acl: KEYSPACE,
        keys: [at(2, RO)], tips: "nondeterministic_output" }

    /// Gives 1 for a key that exists: every value behaves as if it had one owner.
    "OBJECT|REFCOUNT key" => refcount { since: "2.2.3", complexity: "O(1)", flags: READONLY, acl: KEYSPACE,
        keys: [at(2, RO)], tips: "nondeterministic_output" }

    /// Lists the subcommands of OBJECT.
    "OBJECT|HELP" => help { since: "6.2.0", complexity: "O(1)", flags: LOADING | STALE, acl: KEYSPACE }
}

fn encoding(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.bulk_or_null(cx.db.peek(args.key(2)).map(Entry::encoding));
    Ok(())
}

fn freq(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match cx.db.usage(args.key(2)) {
        Some(Usage::Frequency(counter)) => cx.reply.integer(counter),
        Some(Usage::IdleSeconds(_)) => return Err(CommandError::PolicyNotLfu.into()),
        None => cx.reply.null(),
    }
    Ok(())
}

fn idletime(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match cx.db.usage(args.key(2)) {
        Some(Usage::IdleSeconds(seconds)) => cx.reply.integer(seconds),
        Some(Usage::Frequency(_)) => return Err(CommandError::PolicyIsLfu.into()),
        None => cx.reply.null(),
    }
    Ok(())
}

fn refcount(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match cx.db.peek(args.key(2)) {
        Some(_) => cx.reply.integer(1),
        None => cx.reply.null(),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn asking_about_a_key_is_not_using_it() {
        transcript(
            r#"
            > SET a 1
            OK
            @advance 5000ms
            > EXISTS a a b
            (integer) 2
            > TYPE a
            string
            > TTL a
            (integer) -1
            > OBJECT ENCODING a
            "int"
            > OBJECT IDLETIME a
            (integer) 5
            > TOUCH a b
            (integer) 1
            > OBJECT IDLETIME a
            (integer) 0
        "#,
        );
    }
}
