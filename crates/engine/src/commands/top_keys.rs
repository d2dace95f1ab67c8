//! TOPKEYS, which is ochre's own.

use super::containers::{container, help};
use crate::args::{Args, integer_in};
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::survey;

commands! {
    group: "server";

    /// Names the keys that stand out, in all databases.
    "TOPKEYS" => container { since: "8.8.0", complexity: "That of the subcommand", arity: -2 }

    /// Lists the most used keys of the last minute, with their reads and writes per second.
    "TOPKEYS|HOT [COUNT count:int]" => hot { since: "8.8.0", complexity: "O(1)", flags: READONLY,
        acl: KEYSPACE | DANGEROUS, tips: "nondeterministic_output request_policy:all_nodes response_policy:special" }

    /// Lists the largest keys, with their types, sizes and TTLs.
    "TOPKEYS|BIG [COUNT count:int]" => big { since: "8.8.0", complexity: "O(N) for N keys, beside other commands",
        flags: READONLY | NOSCRIPT | NO_MULTI, acl: KEYSPACE | DANGEROUS,
        tips: "nondeterministic_output request_policy:all_shards response_policy:special" }

    /// Lists these subcommands.
    "TOPKEYS|HELP" => help { since: "8.8.0", complexity: "O(1)", flags: LOADING | STALE }
}

const DEFAULT_COUNT: usize = 10;
const MAX_COUNT: i64 = 1000;

/// Reads the `[COUNT count]` after a subcommand.
pub(super) fn wanted_count(args: Args<'_>) -> Result<usize, CommandError> {
    match args[2..] {
        [] => Ok(DEFAULT_COUNT),
        [keyword, count] if keyword.eq_ignore_ascii_case(b"COUNT") => Ok(integer_in(count, 1..=MAX_COUNT)? as usize),
        _ => Err(CommandError::Syntax),
    }
}

/// An estimate, without the digits that mean nothing.
pub(super) fn rounded(estimate: f64) -> f64 {
    (estimate * 1000.0).round() / 1000.0
}

fn hot(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let keys = cx.engine.hot_keys(cx.db.now_ms(), wanted_count(args)?);
    cx.reply.array(keys.len());
    for key in keys {
        cx.reply.map(4);
        cx.reply.field("db").integer(key.db.0);
        cx.reply.field("key").bulk(key.name);
        cx.reply.field("reads-per-second").double(rounded(key.reads_per_second));
        cx.reply.field("writes-per-second").double(rounded(key.writes_per_second));
    }
    Ok(())
}

fn big(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let keys = survey::largest(cx, wanted_count(args)?)?;
    cx.reply.array(keys.len());
    for key in keys {
        cx.reply.map(6);
        cx.reply.field("db").integer(key.db.0);
        cx.reply.field("key").bulk(key.name);
        cx.reply.field("type").bulk(key.kind.name());
        cx.reply.field("bytes").integer(key.bytes);
        cx.reply.field("elements").integer(key.elements);
        cx.reply.field("ttl").integer(key.ttl_ms.map_or(-1, |ttl_ms| ttl_ms.saturating_add(500) / 1000));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use ochre_testkit::Zipf;

    use crate::lock::ShardId;
    use crate::transcript::{Terminal, transcript};

    /// The keys in a reply, in order.
    fn names(terminal: &mut Terminal, command: &str) -> Vec<String> {
        let reply = terminal.act(&format!("> {command}")).concat();
        reply.split("\"key\": \"").skip(1).map(|rest| rest.split('"').next().unwrap().to_owned()).collect()
    }

    #[test]
    fn a_quiet_server_counts_every_use_for_a_minute() {
        transcript(
            r#"
            @quietly > HELLO 3
            > TOPKEYS HOT
            []
            @quietly > MGET missing missing missing missing missing
            @quietly > EVAL "redis.call('INCR', KEYS[1]) return redis.call('GET', KEYS[1])" 1 n
            @quietly > MULTI
            @quietly > COPY n copy
            @quietly > SELECT 2
            @quietly > SET n 1
            @quietly > EXEC
            @quietly > SPUBLISH channel hello
            @advance 10000ms
            > TOPKEYS HOT COUNT 2
            [{"db": (integer) 0, "key": "missing", "reads-per-second": (double) 0.5, "writes-per-second": (double) 0}, {"db": (integer) 0, "key": "n", "reads-per-second": (double) 0.2, "writes-per-second": (double) 0.1}]
            @quietly > DEL n
            @advance 50000ms
            > TOPKEYS HOT
            [{"db": (integer) 2, "key": "n", "reads-per-second": (double) 0, "writes-per-second": (double) 0.018}]
            @advance 10000ms
            > TOPKEYS HOT
            []
        "#,
        );
    }

    #[test]
    fn the_top_of_a_zipf_load_is_found_by_sampling() {
        // A lane's generator derives from its thread's.
        fastrand::seed(1);
        let (mut terminal, zipf, mut rng) = (Terminal::new(), Zipf::new(1_000_000, 0.9), fastrand::Rng::with_seed(2));
        terminal.act("> HELLO 3");
        for _ in 0..25 {
            for _ in 0..5000 {
                let keys = String::from_iter((0..20).map(|_| format!(" {}", zipf.draw(&mut rng))));
                terminal.act(&format!("> EXISTS{keys}"));
            }
            terminal.act("@advance 1000ms");
        }
        let found = names(&mut terminal, "TOPKEYS HOT");
        assert!(found.iter().filter(|rank| rank.len() == 1).count() >= 9, "{found:?}");
        // The first rank has 3.3% of 100,000 uses a second.
        let first = terminal.act("> TOPKEYS HOT COUNT 1").concat();
        let rate: f64 = first.split("(double) ").nth(1).unwrap().split(',').next().unwrap().parse().unwrap();
        assert!((3000.0..3600.0).contains(&rate), "{first}");
    }

    #[test]
    fn a_lane_that_was_busy_counts_every_use_again_and_cuts_long_names() {
        let mut terminal = Terminal::new();
        terminal.act("> HELLO 3");
        (0..5000).for_each(|number| _ = terminal.act(&format!("> GET cold:{number}")));
        terminal.act("@advance 61000ms");
        let long = "x".repeat(256);
        terminal.act(&format!("> EXISTS {long}a {long}b {long}b short short short"));
        let cut = format!("{long}... (1 more bytes)");
        assert_eq!(names(&mut terminal, "TOPKEYS HOT"), ["short", &cut, &cut]);
    }

    #[test]
    fn big_keys_are_described_until_they_expire() {
        transcript(
            r#"
            @quietly > HELLO 3
            @quietly > SET small 1
            @quietly > SELECT 3
            @quietly > RPUSH list 0123456789 0123456789 0123456789
            @quietly > EXPIRE list 100
            > TOPKEYS BIG
            [{"db": (integer) 3, "key": "list", "type": "list", "bytes": (integer) 72, "elements": (integer) 3, "ttl": (integer) 100}, {"db": (integer) 0, "key": "small", "type": "string", "bytes": (integer) 24, "elements": (integer) 1, "ttl": (integer) -1}]
            @advance 100001ms
            > TOPKEYS BIG COUNT 1
            [{"db": (integer) 0, "key": "small", "type": "string", "bytes": (integer) 24, "elements": (integer) 1, "ttl": (integer) -1}]
            > TOPKEYS BIG COUNT 0
            (error) ERR value is out of range, value must between 1 and 1000
            > TOPKEYS BIG 5
            (error) ERR syntax error
            @quietly > MULTI
            > TOPKEYS BIG
            (error) ERR Command not allowed inside a transaction
        "#,
        );
    }

    #[test]
    fn the_largest_are_exact_at_every_size_inside_or_outside_their_entries() {
        let mut terminal = Terminal::new();
        terminal.act("> HELLO 3");
        terminal.act("> DEBUG POPULATE 8000 {crowded}");
        let mut expected = Vec::new();
        for (index, len) in [100, 300, 900, 1100, 3000, 9000, 15_000, 20_000].into_iter().enumerate() {
            terminal.act(&format!("> SELECT {}", index % 3));
            terminal.act(&format!("> SETRANGE {{crowded}}{len} {len} x"));
            expected.insert(0, format!("{{crowded}}{len}"));
        }
        // A packed hash can be larger than a string that is out of line.
        (0..400).for_each(|field| _ = terminal.act(&format!("> HSET packed {field:064} {field:064}")));
        assert_eq!(terminal.act("> OBJECT ENCODING packed"), ["\"listpack\""]);
        expected.insert(0, "packed".into());
        for count in 1..=expected.len() {
            assert_eq!(names(&mut terminal, &format!("TOPKEYS BIG COUNT {count}")), expected[..count]);
        }
    }

    #[test]
    fn a_walk_that_meets_a_busy_shard_holds_nothing_and_answers_later() {
        let mut terminal = Terminal::new();
        terminal.act("> HELLO 3");
        terminal.act("> SET k v");
        let engine = Arc::clone(&terminal.engine);
        let busy = engine.locks.try_lock(ShardId(1000));
        assert_eq!(terminal.act("> TOPKEYS BIG"), [""; 0]);
        assert_eq!(terminal.act("2> RENAME k renamed"), ["OK"]);
        drop(busy);
        assert_eq!(names(&mut terminal, ""), ["renamed"]);
    }
}
