//! COMMAND: the command table, as clients read it.

use ochre_values::glob;

use super::containers::help;
use crate::args::{Args, Keyword};
use crate::command::key_spec::{Begin, Extent, KeyFlags, KeySpec, legacy_range};
use crate::command::syntax::{Argument, Kind};
use crate::command::{Categories, Command, Flags, Names, commands};
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::reply::Reply;

commands! {
    group: "server";

    /// Describes every command: its arity, flags, keys and ACL categories.
    "COMMAND" => info { since: "2.8.13", complexity: "O(N) for N commands", arity: -1, flags: LOADING | STALE,
        acl: CONNECTION, tips: "nondeterministic_output_order" }

    /// Counts the commands.
    "COMMAND|COUNT" => count { since: "2.8.13", complexity: "O(1)", flags: LOADING | STALE, acl: CONNECTION }

    /// Describes some commands, or all.
    "COMMAND|INFO [command-name...]" => info { since: "2.8.13", complexity: "O(N) for N commands",
        flags: LOADING | STALE, acl: CONNECTION, tips: "nondeterministic_output_order" }

    /// Gives the summary and the arguments of some commands, or all.
    "COMMAND|DOCS [command-name...]" => docs { since: "7.0.0", complexity: "O(N) for N commands",
        flags: LOADING | STALE, acl: CONNECTION, tips: "nondeterministic_output_order" }

    /// Names the commands and subcommands.
    "COMMAND|LIST [FILTERBY (MODULE module-name|ACLCAT category|PATTERN pattern:pattern)]" => list { since: "7.0.0",
        complexity: "O(N) for N commands", flags: LOADING | STALE, acl: CONNECTION, tips: "nondeterministic_output_order" }

    /// Picks the keys out of a request.
    "COMMAND|GETKEYS command [arg...]" => getkeys(false) { since: "2.8.13", complexity: "O(N) for N arguments",
        flags: LOADING | STALE, acl: CONNECTION }

    /// Picks the keys out of a request, with what it does to each.
    "COMMAND|GETKEYSANDFLAGS command [arg...]" => getkeys(true) { since: "7.0.0", complexity: "O(N) for N arguments",
        flags: LOADING | STALE, acl: CONNECTION }

    /// Lists these subcommands.
    "COMMAND|HELP" => help { since: "5.0.0", complexity: "O(1)", flags: LOADING | STALE, acl: CONNECTION }
}

fn count(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.integer(cx.config.names.commands().count());
    Ok(())
}

/// The commands that a request names after its subcommand, or all if it names none.
fn named(names: &Names, args: Args<'_>) -> Vec<Option<&'static Command>> {
    match args.get(2..).unwrap_or_default() {
        [] => names.commands().map(Some).collect(),
        given => given.iter().map(|name| names.find_by_full_name(name)).collect(),
    }
}

fn info(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut commands = named(cx.config.names, args).into_iter();
    cx.reply.array(commands.len());
    cx.reply.stream(0, move |reply| {
        commands
            .next()
            .map(|command| if let Some(command) = command { write_info(reply, command) } else { reply.null() })
            .is_some()
    });
    Ok(())
}

fn write_info(reply: &mut Reply, command: &Command) {
    reply.array(10);
    reply.bulk(&command.name);
    reply.integer(command.arity);
    write_names(reply, (command.flags & Flags::PUBLIC).iter_names().map(|(name, _)| name.to_lowercase()));
    legacy_range(&command.keys).0.into_iter().for_each(|index| reply.integer(index));
    write_names(reply, command.categories.iter_names().map(|(name, _)| format!("@{}", name.to_lowercase())));
    reply.set(command.docs.tips.split_whitespace().count());
    command.docs.tips.split_whitespace().for_each(|tip| reply.bulk(tip));
    reply.set(command.keys.len());
    command.keys.iter().for_each(|spec| write_key_spec(reply, spec));
    if command.subcommands.is_empty() {
        reply.set(0)
    } else {
        reply.array(command.subcommands.len())
    }
    command.subcommands.iter().for_each(|subcommand| write_info(reply, subcommand));
}

fn write_names(reply: &mut Reply, names: impl Iterator<Item: AsRef<[u8]>>) {
    let names: Vec<_> = names.collect();
    reply.set(names.len());
    names.into_iter().for_each(|name| reply.simple(name));
}

fn write_key_flags(reply: &mut Reply, flags: KeyFlags) {
    // The four kinds of access are abbreviations, and stay in upper case.
    write_names(
        reply,
        flags.iter_names().map(|(name, _)| if name.len() == 2 { name.into() } else { name.to_lowercase() }),
    );
}

fn write_key_spec(reply: &mut Reply, spec: &KeySpec) {
    fn start_search(reply: &mut Reply, title: &str, kind: &str, fields: usize) {
        reply.bulk(title);
        reply.map(2);
        ["type", kind, "spec"].into_iter().for_each(|word| reply.bulk(word));
        reply.map(fields);
    }
    fn write_search(reply: &mut Reply, title: &str, kind: &str, numbers: &[(&str, isize)]) {
        start_search(reply, title, kind, numbers.len());
        for (name, number) in numbers {
            reply.bulk(name);
            reply.integer(*number);
        }
    }
    reply.map(3);
    reply.bulk("flags");
    write_key_flags(reply, spec.flags);
    match spec.begin {
        Begin::Index(index) => write_search(reply, "begin_search", "index", &[("index", index as isize)]),
        Begin::Keyword { keyword, start_from } => {
            start_search(reply, "begin_search", "keyword", 2);
            ["keyword", keyword, "startfrom"].into_iter().for_each(|word| reply.bulk(word));
            reply.integer(start_from);
        }
        Begin::Unknown => write_search(reply, "begin_search", "unknown", &[]),
    }
    let step = ("keystep", spec.step as isize);
    match (spec.begin, spec.extent) {
        (Begin::Unknown, _) => write_search(reply, "find_keys", "unknown", &[]),
        (_, Extent::Range { last, limit }) => {
            write_search(reply, "find_keys", "range", &[("lastkey", last), step, ("limit", limit as isize)])
        }
        (_, Extent::Counted) => write_search(reply, "find_keys", "keynum", &[("keynumidx", 0), ("firstkey", 1), step]),
    }
}

fn docs(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut commands = Vec::from_iter(named(cx.config.names, args).into_iter().flatten()).into_iter();
    cx.reply.map(commands.len());
    cx.reply.stream(0, move |reply| commands.next().map(|command| write_docs(reply, command)).is_some());
    Ok(())
}

fn write_docs(reply: &mut Reply, command: &Command) {
    let (docs, arguments) = (&command.docs, command.arguments());
    let optional = 3 * usize::from(docs.deprecated.is_some()) + usize::from(!arguments.is_empty());
    reply.bulk(&command.name);
    reply.map(4 + optional + usize::from(!command.subcommands.is_empty()));
    let fields = ["summary", docs.summary, "since", docs.since, "group", docs.group, "complexity", docs.complexity];
    fields.into_iter().for_each(|word| reply.bulk(word));
    if let Some((since, replacement)) = docs.deprecated {
        reply.bulk("doc_flags");
        write_names(reply, ["deprecated"].into_iter());
        ["deprecated_since", since, "replaced_by", replacement].into_iter().for_each(|word| reply.bulk(word));
    }
    // Key arguments take the specs in turn, and the last spec covers any that remain.
    let mut spec_indexes = (0..).map(|index| command.keys.len().saturating_sub(1).min(index));
    write_arguments(reply, &arguments, &mut spec_indexes);
    if !command.subcommands.is_empty() {
        reply.bulk("subcommands");
        reply.map(command.subcommands.len());
        command.subcommands.iter().for_each(|subcommand| write_docs(reply, subcommand));
    }
}

fn write_arguments(reply: &mut Reply, arguments: &[Argument], spec_indexes: &mut dyn Iterator<Item = usize>) {
    if !arguments.is_empty() {
        reply.bulk("arguments");
        reply.array(arguments.len());
    }
    for argument in arguments {
        let flags = [
            ("optional", argument.is_optional),
            ("multiple", argument.repeats),
            ("multiple_token", argument.repeats_token),
        ];
        let flags: Vec<_> = flags.into_iter().filter_map(|(name, applies)| applies.then_some(name)).collect();
        let is_key = argument.kind == Kind::Key;
        reply.map(3 + usize::from(is_key) + usize::from(argument.token.is_some()) + usize::from(!flags.is_empty()));
        ["name", &argument.name, "type", argument.kind.name()].into_iter().for_each(|word| reply.bulk(word));
        if argument.children.is_empty() {
            ["display_text", &argument.name].into_iter().for_each(|word| reply.bulk(word));
        }
        if is_key {
            reply.bulk("key_spec_index");
            reply.integer(spec_indexes.next().unwrap_or_default());
        }
        argument.token.into_iter().flat_map(|token| ["token", token]).for_each(|word| reply.bulk(word));
        if !flags.is_empty() {
            reply.bulk("flags");
            write_names(reply, flags.into_iter());
        }
        write_arguments(reply, &argument.children, spec_indexes);
    }
}

fn list(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut commands: Vec<_> = cx.config.names.commands().flat_map(Command::with_subcommands).collect();
    match args[2..] {
        [] => {}
        [filter_by, kind, value] if filter_by.eq_ignore_ascii_case(b"FILTERBY") => match &*Keyword::of(kind) {
            b"MODULE" => commands.clear(),
            b"PATTERN" => commands.retain(|command| glob::matches_ignoring_case(value, command.name.as_bytes())),
            b"ACLCAT" => {
                let category = Categories::named(value);
                commands.retain(|command| category.is_some_and(|category| command.categories.contains(category)));
            }
            _ => return Err(CommandError::Syntax.into()),
        },
        _ => return Err(CommandError::Syntax.into()),
    }
    cx.reply.bulks(commands.into_iter().map(|command| &command.name));
    Ok(())
}

fn getkeys(cx: &mut Context<'_>, args: Args<'_>, with_flags: bool) -> Outcome {
    let words = &args[2..];
    let command = cx.config.names.find_called(words).ok_or(CommandError::GetKeysUnknown)?;
    if command.keys.iter().all(|spec| spec.flags.contains(KeyFlags::NOT_KEY)) {
        return Err(CommandError::GetKeysNone.into());
    }
    if !command.accepts(words.len()) {
        return Err(CommandError::GetKeysArity.into());
    }
    let keys = command.keys_of(words).filter(|keys| !keys.is_empty() || command.is(Flags::NO_MANDATORY_KEYS));
    let keys = keys.ok_or(CommandError::GetKeysInvalid)?;
    cx.reply.array(keys.len());
    for (index, flags) in keys {
        if with_flags {
            cx.reply.array(2);
        }
        cx.reply.bulk(words[index]);
        if with_flags {
            write_key_flags(cx.reply, flags);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn keys_are_found_by_spec_or_by_option() {
        transcript(
            r#"
            > COMMAND GETKEYS MSETEX 2 a 1 b 2 NX
            ["a", "b"]
            > COMMAND GETKEYS MSETEX 3 a 1 b 2
            (error) ERR Invalid arguments specified for command
            > COMMAND GETKEYSANDFLAGS SET k v
            [["k", [OW, update]]]
            > COMMAND GETKEYSANDFLAGS SET k v GET
            [["k", [RW, access, update]]]
            > COMMAND GETKEYS SPUBLISH channel message
            (error) ERR The command has no key arguments
            > COMMAND LIST FILTERBY ACLCAT Transaction
            ["multi", "exec", "discard", "watch", "unwatch"]
        "#,
        );
    }
}
