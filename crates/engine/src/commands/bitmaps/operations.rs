//! BITOP.

use ochre_values::bitmap::{self, Operation};
use ochre_values::{Entry, Kind, Text};

use super::BYTES_PER_WORK;
use crate::args::{Args, Keyword};
use crate::command::commands;
use crate::context::Context;
use crate::db::{Db, Event};
use crate::error::{CommandError, Outcome};

commands! {
    group: "bitmap";

    /// Replaces a key with a bitwise combination of strings, and gives its length.
    "BITOP (AND|OR|XOR|NOT|DIFF|DIFF1|ANDOR|ONE) destkey:key key..." => bitop { since: "2.6.0",
        complexity: "O(N) for N bytes in all sources", flags: WRITE | DENYOOM, acl: BITMAP,
        keys: [at(2, OW | UPDATE), range(3, -1, RO | ACCESS)] }
}

fn bitop(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (operation, destination) = (operation(args)?, args.key(2));
    cx.db.expect_work(args.len() * 10);
    let views = args.keys(3..args.len()).map(|key| Ok(cx.db.entry(key, Kind::String)?.cloned()));
    let views = views.collect::<Result<Vec<_>, CommandError>>()?;
    let work = views.iter().map(|view| bytes_of(view.as_ref()).len()).sum::<usize>() / BYTES_PER_WORK;
    let result = cx.speculate(work, args.keys(3..args.len()), move || {
        bitmap::combine(operation, &Vec::from_iter(views.iter().map(|view| bytes_of(view.as_ref()))))
    })?;
    cx.reply.integer(result.len());
    if result.is_empty() {
        cx.db.delete_as_del(destination);
        return Ok(());
    }
    cx.db.put(destination, Entry::computed_string(&destination, result));
    cx.db.changed(destination, Event::string("set"));
    if cx.db.is_journaling() {
        journal(&mut cx.db, args, operation);
    }
    Ok(())
}

fn bytes_of(string: Option<&Entry>) -> &[u8] {
    string.and_then(Entry::as_string).map_or(&[], Text::bytes)
}

fn operation(args: Args<'_>) -> Result<Operation, CommandError> {
    let (name, has_one_source) = (Keyword::of(args[1]), args.len() == 4);
    Ok(match &*name {
        b"NOT" if !has_one_source => return Err(CommandError::NotOfSeveral),
        b"DIFF" | b"DIFF1" | b"ANDOR" if has_one_source => {
            let reason = b" must be called with at least two source keys.";
            return Err(CommandError::quoting(&[b"ERR BITOP ", &name, reason]));
        }
        b"AND" => Operation::And,
        b"OR" => Operation::Or,
        b"XOR" => Operation::Xor,
        b"NOT" => Operation::Not,
        b"DIFF" => Operation::Diff,
        b"DIFF1" => Operation::Diff1,
        b"ANDOR" => Operation::AndOr,
        b"ONE" => Operation::One,
        _ => return Err(CommandError::Syntax),
    })
}

/// Valkey has only AND, OR, XOR and NOT. The other operations are spelled with those where the destination is all the
/// room that it takes, and otherwise as their result, which may be long.
fn journal(db: &mut Db<'_>, args: Args<'_>, operation: Operation) {
    let (destination, sources) = (args.key(2), &args[3..]);
    let (first, others) = (sources[0], &sources[1..]);
    // The first step combines some sources, and each further one combines its result with the first source.
    let (start, operands, steps): (_, _, &[_]) = match operation {
        Operation::And | Operation::Or | Operation::Xor | Operation::Not => return,
        Operation::One if sources.len() <= 2 => ("XOR", sources, &[]),
        Operation::Diff if destination.name != first => ("OR", others, &["AND", "XOR"]),
        Operation::Diff1 if destination.name != first => ("OR", sources, &["XOR"]),
        Operation::AndOr if destination.name != first => ("OR", others, &["AND"]),
        _ => {
            let stored = db.peek(destination).cloned();
            let result = stored.as_ref().and_then(Entry::as_string).map(Text::bytes);
            return db.journal(destination, |effect| _ = effect.word("SET").word(destination).words(result));
        }
    };
    db.journal(destination, |effect| _ = effect.words(["BITOP", start]).word(destination).words(operands));
    for step in steps {
        db.journal(destination, |effect| _ = effect.words(["BITOP", step]).words([destination; 2]).word(first));
    }
}

#[cfg(test)]
mod tests {
    use crate::transcript::Terminal;

    #[test]
    fn the_newer_operations_are_journaled_as_older_commands_with_the_same_result() {
        for operation in ["DIFF", "DIFF1", "ANDOR", "ONE"] {
            for sources in ["a b", "b a c", "d a b", "a d c", "a a", "none b", "b none", "none none"] {
                let [mut primary, mut replica] = [(); 2].map(|()| Terminal::new());
                primary.act("> MSET a 1az b Qk c u7Hmm d 9xyZ");
                primary.act("> EXPIRE d 100");
                primary.act(&format!("> BITOP {operation} d {sources}"));
                for effect in primary.act("@journal") {
                    assert!(!effect.starts_with(&format!("BITOP {operation}")));
                    let value = effect.strip_prefix("SET d ").map(|value| format!("SET d \"{value}\""));
                    replica.act(&format!("> {}", value.unwrap_or(effect)));
                }
                let [expected, found] = [primary, replica].map(|mut server| server.act("> GET d\nTTL d"));
                assert_eq!(found, expected, "{operation} of {sources}");
            }
        }
    }
}
