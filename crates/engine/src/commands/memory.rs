//! MEMORY.

mod doctor;

use self::doctor::doctor;
use super::containers::{container, help};
use super::top_keys::{rounded, wanted_count};
use crate::args::{Args, integer};
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::survey::{self, Group};

commands! {
    group: "server";

    /// Reports on memory.
    "MEMORY" => container { since: "4.0.0", complexity: "That of the subcommand", arity: -2 }

    /// Gives the bytes that a key and its value take. Every value knows its size, so nothing is sampled.
    "MEMORY|USAGE key [SAMPLES count:int]" => usage { since: "4.0.0", complexity: "O(1)", flags: READONLY,
        keys: [at(2, RO)] }

    /// Estimates the keys, the bytes and the share without a TTL of each key prefix, the largest first.
    "MEMORY|PREFIXES [COUNT count:int]" => prefixes { since: "8.8.0", complexity: "O(N) for N keys, beside other commands",
        flags: READONLY | NOSCRIPT | NO_MULTI, acl: KEYSPACE | DANGEROUS,
        tips: "nondeterministic_output request_policy:all_shards response_policy:special" }

    /// Says in words what fills the memory, and what to do about it.
    "MEMORY|DOCTOR" => doctor { since: "4.0.0", complexity: "O(N) for N keys, beside other commands",
        tips: "nondeterministic_output request_policy:all_shards response_policy:special" }

    /// Lists these subcommands.
    "MEMORY|HELP" => help { since: "4.0.0", complexity: "O(1)", flags: LOADING | STALE }
}

fn usage(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut options = args.options(3);
    while let Some(keyword) = options.keyword() {
        if &*keyword != b"SAMPLES" || integer(options.value()?)? < 0 {
            return Err(CommandError::Syntax.into());
        }
    }
    match cx.db.peek(args.key(2)).map(survey::bytes_of) {
        Some(bytes) => cx.reply.integer(bytes),
        None => cx.reply.null(),
    }
    Ok(())
}

fn prefixes(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let count = wanted_count(args)?;
    let mut groups = survey::groups(cx)?;
    groups.truncate(count);
    cx.reply.array(groups.len());
    for Group { prefix, tally } in groups {
        cx.reply.map(4);
        cx.reply.field("prefix").bulk(prefix);
        cx.reply.field("keys").integer(tally.keys);
        cx.reply.field("bytes").integer(tally.bytes);
        cx.reply.field("without-ttl").double(rounded(tally.share_without_ttl()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::{Terminal, transcript};

    #[test]
    fn prefixes_of_a_small_keyspace_are_exact() {
        transcript(
            r#"
            @quietly > HELLO 3
            > MEMORY PREFIXES
            []
            @quietly > MSET user:1:name a user:2:name b user:alice:name c cache/items/7 d
            @quietly > SET expired:1 v PX 1
            @quietly > SELECT 1
            @quietly > SET user:1:cart e EX 9
            @advance 2ms
            > MEMORY PREFIXES
            [{"prefix": "user:", "keys": (integer) 4, "bytes": (integer) 128, "without-ttl": (double) 0.75}, {"prefix": "cache/items/", "keys": (integer) 1, "bytes": (integer) 40, "without-ttl": (double) 1}]
        "#,
        );
    }

    #[test]
    fn usage_is_close_to_the_size_of_the_data() {
        let mut terminal = Terminal::new();
        (0..100).for_each(|_| _ = terminal.act(&format!("> RPUSH list {}", "x".repeat(1000))));
        let bytes: usize = terminal.act("> MEMORY USAGE list SAMPLES 0")[0]["(integer) ".len()..].parse().unwrap();
        assert!((100_000..150_000).contains(&bytes), "{bytes}");
        assert_eq!(terminal.act("> MEMORY USAGE missing"), ["(nil)"]);
    }
}
