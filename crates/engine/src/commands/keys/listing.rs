//! KEYS, SCAN and RANDOMKEY, which look at every shard.
//!
//! All three rest on one walk over the shards in order, and over each table in hash order. A cursor is a place in that
//! order: the shard above bit 32 and the table's cursor below it, 42 bits in all, which a double holds exactly.

use ochre_values::{Entry, Table};

use crate::args::Args;
use crate::command::commands;
use crate::commands::scan::{self, Page, ScanOptions, Scanned, selects};
use crate::context::Context;
use crate::db::Db;
use crate::engine::Engine;
use crate::error::Outcome;
use crate::key::{KEY_SHARDS, Key};
use crate::lock::{Obstacle, ShardId};

commands! {
    group: "generic";

    /// Lists the keys that match a pattern.
    "KEYS pattern:pattern" => keys { since: "1.0.0", complexity: "O(N) for N keys in the database",
        flags: READONLY | ROAMS, acl: KEYSPACE | DANGEROUS,
        tips: "request_policy:all_shards nondeterministic_output_order" }

    /// Lists the keys of a database, a page at a time.
    "SCAN cursor:int [MATCH pattern:pattern] [COUNT count:int] [TYPE type]" => scan { since: "2.8.0",
        complexity: "O(N) for a COUNT of N", flags: READONLY | ROAMS, acl: KEYSPACE,
        tips: "nondeterministic_output request_policy:special response_policy:special" }

    /// Gives a key at random.
    "RANDOMKEY" => randomkey { since: "1.0.0", complexity: "O(1), or O(N) while nearly all of N keys have just expired",
        flags: READONLY | ROAMS, acl: KEYSPACE,
        tips: "request_policy:all_shards response_policy:special nondeterministic_output" }
}

/// Looking at this many keys takes under a millisecond, for which a worker, or even the whole server, may be held.
const MAX_QUICK_KEYS: usize = 10_000;
/// How many buckets a walk reads before it lets go of their shard.
const BUCKETS_PER_STEP: usize = 64;
/// How many expired keys RANDOMKEY draws before it searches for the live ones.
const MAX_DRAWS: usize = 100;
/// The cursor after the last shard.
const END: u64 = (KEY_SHARDS as u64) << 32;

fn keys(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut page = Page::default();
    walk(cx, 0, usize::MAX, |entry| {
        if selects(args[1], entry.key()) {
            page.push(entry.key());
        }
    })?;
    page.reply_alone(cx.reply);
    Ok(())
}

fn scan(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (cursor, options) = (scan::cursor(args[1])?, ScanOptions::parse(args.options(2), Scanned::Keys)?);
    let mut page = Page::default();
    let cursor = walk(cx, cursor, options.count, |entry| {
        let has_type = |name: &[u8]| name.eq_ignore_ascii_case(entry.kind().name().as_bytes());
        if options.type_name.is_none_or(has_type) && options.matches(entry.key()) {
            page.push(entry.key());
        }
    })?;
    page.reply(cx.reply, if cursor < END { cursor } else { 0 });
    Ok(())
}

fn randomkey(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    // Hash tags can put most keys in one shard, so each is drawn by its size. With the token, this locks them all.
    let (mut total, mut running_totals) = (0, Vec::with_capacity(KEY_SHARDS.into()));
    for shard in (0..KEY_SHARDS).map(ShardId) {
        total += cx.db.visit(shard)?.map_or(0, Table::len);
        running_totals.push(total);
    }
    if total == 0 {
        cx.reply.null();
        return Ok(());
    }
    let mut expired = None;
    for _ in 0..MAX_DRAWS {
        let rank = cx.rng.usize(..total);
        let shard = ShardId(running_totals.partition_point(|&total| total <= rank) as u16);
        let name = cx.db.visit(shard)?.and_then(|table| table.random(cx.rng)).map(|entry| entry.key().to_vec());
        let name = name.filter(|name| is_listed(cx.engine, name));
        if let Some(name) = name.as_ref().filter(|name| cx.db.peek(Key::new(name)).is_some()) {
            cx.reply.bulk(name);
            return Ok(());
        }
        expired = expired.or(name);
    }
    // The nth live key replaces the choice with a chance of 1/n, which leaves each as likely as any other.
    let (mut rng, mut seen, mut choice) = (cx.rng.fork(), 0, None);
    walk(cx, 0, usize::MAX, |entry| {
        seen += 1;
        if rng.usize(..seen) == 0 {
            choice = Some(entry.key().to_vec());
        }
    })?;
    // A pause or a replica keeps expired keys, and Redis names one of them rather than call the database empty.
    cx.reply.bulk_or_null(choice.or(expired.filter(|_| cx.db.hides_expired())));
    Ok(())
}

#[inline]
fn is_listed(engine: &Engine, name: &[u8]) -> bool {
    engine.fates.shows(name) && !engine.is_reserved(name)
}

/// Shows `visit` the live ones among about `count` keys from `cursor` on, and gives the cursor after them.
fn walk(cx: &mut Context<'_>, cursor: u64, count: usize, visit: impl FnMut(&Entry)) -> Result<u64, Obstacle> {
    let size = cx.engine.census(cx.db.id).keys as usize;
    let (takes_all, is_quick) = (count >= size, count.min(size) <= MAX_QUICK_KEYS);
    let mut walk = Walk { cursor, budget: count, visit };
    if !is_quick {
        cx.engine.host.hand_off();
    }
    if cx.is_nested || (takes_all && is_quick) {
        cx.barrier()?;
        if !cx.is_nested {
            cx.db.read_clock();
            cx.db.begin(cx.config.notify_keyspace_events);
        }
        // Going on through the empty shards after the last key spares the client a call for an empty page.
        walk.budget = if takes_all { usize::MAX } else { count };
        walk.run(&mut cx.db)?;
        return Ok(walk.cursor);
    }
    // An earlier try may have left this one the token, with which no shard would be let go.
    cx.db.leave();
    let was_patient = cx.db.held.patient;
    cx.db.held.patient |= !is_quick;
    let outcome = walk.run(&mut cx.db);
    cx.db.held.patient = was_patient;
    // A page may end at an obstacle. A whole walk meets one only beside a busy script, and starts again.
    let must_restart = takes_all || walk.cursor == cursor;
    outcome.or_else(|obstacle| if must_restart { Err(obstacle) } else { Ok(()) }).map(|()| walk.cursor)
}

struct Walk<V> {
    cursor: u64,
    /// How many more keys to look at, live or not.
    budget: usize,
    visit: V,
}

impl<V: FnMut(&Entry)> Walk<V> {
    fn run(&mut self, db: &mut Db<'_>) -> Result<(), Obstacle> {
        let mut doubtful = Vec::new();
        while self.cursor < END && self.budget > 0 {
            let shard = ShardId((self.cursor >> 32) as u16);
            db.visit(shard)?;
            let (id, now_ms) = (db.id, db.now_ms());
            let table = db.held.get(shard).table(id);
            let next = table.and_then(|table| self.step(table, now_ms, db.engine, &mut doubtful));
            self.cursor = (u64::from(shard.0) << 32) + next.map_or(1 << 32, u64::from);
            for name in doubtful.drain(..) {
                db.peek(Key::new(&name)).into_iter().for_each(&mut self.visit);
            }
        }
        Ok(())
    }

    /// Gives the table's next cursor. Hashes that may have lost their last field go to `doubtful`.
    fn step(&mut self, table: &Table, now_ms: i64, engine: &Engine, doubtful: &mut Vec<Box<[u8]>>) -> Option<u32> {
        let has_passed = |deadline_ms: Option<i64>| deadline_ms.is_some_and(|deadline_ms| deadline_ms < now_ms);
        let mut cursor = self.cursor as u32;
        for _ in 0..BUCKETS_PER_STEP {
            cursor = table.scan(cursor, |entry| {
                self.budget = self.budget.saturating_sub(1);
                if !is_listed(engine, entry.key()) {
                    return;
                }
                if !has_passed(entry.earliest_deadline_ms()) {
                    (self.visit)(entry);
                } else if !has_passed(entry.deadline_ms()) {
                    doubtful.push(entry.key().into());
                }
            })?;
            if self.budget == 0 {
                break;
            }
        }
        Some(cursor)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::sync::Arc;

    use crate::lock::ShardId;
    use crate::transcript::{Terminal, transcript};

    /// Stores a key for each number, in one shard if `prefix` has a hash tag.
    fn fill(terminal: &mut Terminal, prefix: &str, numbers: Range<usize>, options: &str) {
        numbers.for_each(|n| assert_eq!(terminal.act(&format!("> SET {prefix}{n} v {options}")), ["OK"]));
    }

    fn strings(terminal: &mut Terminal, command: &str) -> Vec<String> {
        terminal.act(&format!("> {command}"))[0].split('"').skip(1).step_by(2).map(str::to_owned).collect()
    }

    #[test]
    fn during_a_pause_randomkey_falls_back_on_an_expired_key() {
        transcript(
            r#"
            @quietly > SET brief 1 PX 5
            @quietly > CLIENT PAUSE 1000 WRITE
            @advance 10ms
            > RANDOMKEY
            "brief"
            @quietly > CLIENT UNPAUSE
            > RANDOMKEY
            (nil)
        "#,
        );
    }

    #[test]
    fn a_small_keyspace_comes_in_one_page_without_its_expired_keys() {
        transcript(
            r#"
            > SET live 1
            OK
            > SET dead 1 PX 5
            OK
            > HSETEX emptied PX 5 FIELDS 1 f v
            (integer) 1
            @advance 6ms
            > KEYS *
            ["live"]
            > SCAN 0 COUNT 2
            ["0", ["live"]]
            > SCAN 0 TYPE list
            ["0", []]
            > SCAN 18446744073709551615
            ["0", []]
            > MULTI
            OK
            > RENAME live new
            QUEUED
            > KEYS *
            QUEUED
            > SCAN 0 TYPE STRING
            QUEUED
            > RANDOMKEY
            QUEUED
            > EXEC
            [OK, ["new"], ["0", ["new"]], "new"]
        "#,
        );
    }

    #[test]
    fn a_large_keyspace_gives_each_lasting_key_once() {
        let mut terminal = Terminal::new();
        fill(&mut terminal, "kept:", 0..6000, "");
        fill(&mut terminal, "kept:{tag}", 0..6000, "");
        fill(&mut terminal, "kept:{tag}dead", 0..500, "PX 1");
        terminal.act("@advance 2ms");
        let mut expected = Vec::from_iter((0..6000).flat_map(|n| [format!("kept:{n}"), format!("kept:{{tag}}{n}")]));
        expected.sort();
        let mut listed = strings(&mut terminal, "KEYS *");
        listed.sort();
        assert!(listed == expected);

        let mut added = 0;
        for count in [100, 11_000] {
            let (mut cursor, mut seen) = ("0".to_owned(), Vec::new());
            loop {
                let mut page = strings(&mut terminal, &format!("SCAN {cursor} COUNT {count} MATCH kept:*"));
                cursor = page.remove(0);
                assert!(page.len() < count + 50 && cursor.parse::<u64>().unwrap() < 1 << 53);
                seen.extend(page);
                if cursor == "0" {
                    break;
                }
                fill(&mut terminal, "new:{tag}", added..added + 20, "");
                added += 20;
            }
            seen.sort();
            assert!(seen == expected, "with COUNT {count}");
        }
    }

    #[test]
    fn a_page_ends_at_a_busy_shard_and_the_next_waits_for_it() {
        let mut terminal = Terminal::new();
        fill(&mut terminal, "k", 0..100, "");
        let (engine, cursor) = (Arc::clone(&terminal.engine), (500_u64 << 32).to_string());
        let busy = engine.locks.try_lock(ShardId(500));
        let first = strings(&mut terminal, "SCAN 0 COUNT 99");
        assert_eq!(first[0], cursor);
        assert_eq!(terminal.act(&format!("> SCAN {cursor} COUNT 99")), [""; 0]);
        drop(busy);
        let second = strings(&mut terminal, "");
        assert_eq!((second[0].as_str(), first[1..].len() + second[1..].len()), ("0", 100));
    }

    #[test]
    fn random_keys_are_fair_when_a_tag_crowds_one_shard() {
        let mut terminal = Terminal::new();
        fill(&mut terminal, "{tag}", 0..90, "");
        fill(&mut terminal, "alone", 0..10, "");
        let alone = (0..1000).filter(|_| strings(&mut terminal, "RANDOMKEY")[0].starts_with("alone")).count();
        // The mean is 100 and the deviation 9.5. Drawing shards evenly would give 909.
        assert!((30..180).contains(&alone), "{alone}");
    }

    #[test]
    fn a_random_key_is_never_an_expired_one() {
        let mut terminal = Terminal::new();
        fill(&mut terminal, "dead", 0..5000, "PX 1");
        terminal.act("@advance 2ms");
        assert_eq!(terminal.act("> RANDOMKEY"), ["(nil)"]);
        fill(&mut terminal, "live", 0..1, "");
        (0..5).for_each(|_| assert_eq!(strings(&mut terminal, "RANDOMKEY"), ["live0"]));
    }
}
