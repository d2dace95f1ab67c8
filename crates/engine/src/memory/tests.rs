//! In a transcript the server takes 1000 bytes, and each key one more.

use crate::transcript::{Terminal, transcript};

const OOM: &str = "(error) OOM command not allowed when used memory > 'maxmemory'.";

fn perform(terminal: &mut Terminal, lines: &str) {
    for line in lines.split("; ") {
        let output = terminal.act(line);
        assert!(!output.concat().starts_with("(error)"), "{line}: {output:?}");
    }
}

/// Lowers the limit to `keys`, and gives the keys that this evicts, in order.
fn evicted_down_to(terminal: &mut Terminal, keys: usize) -> Vec<String> {
    perform(terminal, &format!("@journal; > CONFIG SET maxmemory {}; @housekeeping", 1000 + keys));
    terminal.act("@journal").iter().filter_map(|effect| effect.strip_prefix("DEL ")).map(String::from).collect()
}

#[test]
fn each_policy_evicts_in_its_own_order() {
    for (policy, order) in [
        ("allkeys-lru", "plain often late soon"),
        ("volatile-lru", "often late soon"),
        ("allkeys-lrm", "soon plain often late"),
        ("volatile-lrm", "soon often late"),
        ("allkeys-lfu", "plain late soon often"),
        ("volatile-lfu", "late soon often"),
        ("allkeys-adaptive", "plain late soon often"),
        ("volatile-ttl", "soon often late"),
        ("noeviction", ""),
    ] {
        let mut terminal = Terminal::new();
        perform(&mut terminal, &format!("> CONFIG SET maxmemory-policy {policy} lfu-log-factor 0"));
        for line in [
            "> SET soon 1 EX 100; > SET late 1 EX 300",
            "> SET plain 1",
            "> SET often 1 EX 200; > GET often; > GET often; > GET often; > GET often",
            "> INCR late; > SET soon 2 NX",
            "> GET soon; > GET soon",
        ] {
            perform(&mut terminal, &format!("{line}; @advance 2000ms"));
        }
        assert_eq!(evicted_down_to(&mut terminal, 0).join(" "), order, "{policy}");
    }
}

#[test]
fn the_random_policies_spare_only_what_they_must() {
    for (policy, fewest_lasting) in [("volatile-random", 200), ("allkeys-random", 100)] {
        let mut terminal = Terminal::new();
        (0..200).for_each(|n| perform(&mut terminal, &format!("> SET lasting{n} 1; > SET brief{n} 1 EX 9")));
        perform(&mut terminal, &format!("> CONFIG SET maxmemory-policy {policy}"));
        let evicted = evicted_down_to(&mut terminal, 300);
        let lasting = 200 - evicted.iter().filter(|key| key.starts_with("lasting")).count();
        assert_eq!(evicted.len(), 100);
        assert!(lasting >= fewest_lasting && (lasting == 200) == (fewest_lasting == 200), "{policy}: {lasting}");
    }
}

#[test]
fn cold_keys_go_first_wherever_they_are() {
    // All in one shard, or in another database.
    for (select, prefix) in [(0, "{tag}"), (7, "")] {
        let mut terminal = Terminal::new();
        perform(&mut terminal, &format!("> CONFIG SET maxmemory-policy allkeys-lru; > SELECT {select}"));
        (0..3000).for_each(|n| perform(&mut terminal, &format!("> SET {prefix}cold{n} 1")));
        perform(&mut terminal, "@advance 5000ms; > SELECT 0");
        (0..3000).for_each(|n| perform(&mut terminal, &format!("> SET warm{n} 1")));
        let cold = evicted_down_to(&mut terminal, 5000).iter().filter(|key| key.contains("cold")).count();
        assert!(cold > 800, "{cold} of 1000");
    }
}

#[test]
fn an_eviction_is_journaled_announced_and_seen_by_all_who_observe_the_key() {
    transcript(
        r#"
        > CONFIG SET maxmemory-policy allkeys-lru notify-keyspace-events Ee
        OK
        > XGROUP CREATE s g $ MKSTREAM
        OK
        @quietly 2> SUBSCRIBE __keyevent@0__:evicted
        3> XREADGROUP GROUP g c BLOCK 0 STREAMS s >
        4> WATCH s
        OK
        @quietly 5> HELLO 3
        @quietly 5> CLIENT TRACKING on
        5> XLEN s
        (integer) 0
        @quietly @journal
        > CONFIG SET maxmemory 1000
        OK
        > DBSIZE
        (integer) 0
        @journal
        DEL s
        2>
        ["message", "__keyevent@0__:evicted", "s"]
        3>
        (error) NOGROUP No such key 's' or consumer group 'g' in XREADGROUP with GROUP option
        4> MULTI
        OK
        4> EXEC
        (nil)
        5>
        ["invalidate", ["s"]]
    "#,
    );
}

#[test]
fn writes_are_refused_only_when_nothing_may_be_evicted() {
    let mut terminal = Terminal::new();
    perform(&mut terminal, "> CONFIG SET maxmemory 1002 maxmemory-policy volatile-lru; > SET brief 1 EX 9");
    perform(&mut terminal, "> SET a 1; > SET b 1; > SET c 1");
    assert_eq!(terminal.act("> SET d 1"), [OOM]);
    assert_eq!(terminal.act("> EVAL \"#!lua\\nreturn 1\" 0"), [OOM]);
    perform(&mut terminal, "> GET a; > MULTI");
    assert_eq!(terminal.act("> GET a"), [OOM]);
    perform(&mut terminal, "> DISCARD; > EXPIRE a 9; > SET d 1; > DEL b; > SET e 1");
    assert_eq!(terminal.act("> MGET brief a b c d e"), [r#"[(nil), (nil), (nil), "1", "1", "1"]"#]);
}

#[test]
fn nothing_is_evicted_during_a_pause() {
    let mut terminal = Terminal::new();
    perform(&mut terminal, "> SET a 1; > CONFIG SET maxmemory-policy allkeys-random; > CLIENT PAUSE 100 WRITE");
    assert_eq!(evicted_down_to(&mut terminal, 0), [""; 0]);
    perform(&mut terminal, "@advance 101ms; @housekeeping");
    assert_eq!(terminal.act("@journal"), ["DEL a"]);
}

#[test]
fn a_turn_at_evicting_is_short_and_the_housekeeper_does_the_rest() {
    let mut terminal = Terminal::new();
    (0..2000).for_each(|n| perform(&mut terminal, &format!("> SET k{n} 1")));
    perform(&mut terminal, "> CONFIG SET maxmemory-policy allkeys-lru maxmemory-eviction-tenacity 0 maxmemory 1100");
    perform(&mut terminal, "> SET new 1");
    let keys: usize = terminal.act("> DBSIZE")[0]["(integer) ".len()..].parse().unwrap();
    assert!((1900..2000).contains(&keys), "{keys}");
    perform(&mut terminal, "@housekeeping");
    assert_eq!(terminal.act("> DBSIZE"), ["(integer) 100"]);
}

#[test]
fn a_frequency_counts_each_command_once_moves_with_its_value_and_decays() {
    transcript(
        r#"
        > CONFIG SET maxmemory-policy allkeys-lfu lfu-log-factor 0 lfu-decay-time 2
        OK
        > HSET h f 1
        (integer) 1
        > OBJECT FREQ h
        (integer) 5
        > SET n 1
        OK
        > INCR n
        (integer) 2
        > SET n 3 GET
        "2"
        > EXISTS n
        (integer) 1
        > RENAME n m
        OK
        > OBJECT FREQ m
        (integer) 8
        @advance 240000ms
        > OBJECT FREQ m
        (integer) 6
        > OBJECT IDLETIME m
        (error) ERR An LFU maxmemory policy is selected, idle time not tracked. Please note that when switching between policies at runtime LRU and LFU data will take some time to adjust.
    "#,
    );
}

/// Reads a key as a cache does, and says whether it was there.
fn fetch(terminal: &mut Terminal, key: &str) -> bool {
    let is_hit = terminal.act(&format!("> GET {key}")) != ["(nil)"];
    if !is_hit {
        perform(terminal, &format!("> SET {key} 1"));
    }
    is_hit
}

fn adaptive_cache(keys: usize) -> Terminal {
    let mut terminal = Terminal::new();
    perform(&mut terminal, &format!("> CONFIG SET maxmemory-policy allkeys-adaptive maxmemory {}", 1000 + keys));
    terminal
}

#[test]
fn the_adaptive_policy_keeps_popular_keys_through_a_scan() {
    let mut terminal = adaptive_cache(1000);
    let popular = |terminal: &mut Terminal| (0..500).filter(|n| fetch(terminal, &format!("popular{n}"))).count();
    (0..6).for_each(|_| _ = popular(&mut terminal));
    (0..2500).for_each(|n| _ = fetch(&mut terminal, &format!("scanned{n}")));
    let hits = popular(&mut terminal);
    assert!(hits > 450, "{hits} of 500");
}

#[test]
fn the_adaptive_policy_learns_to_forget_when_the_hot_set_moves() {
    let (mut terminal, mut rng) = (adaptive_cache(2000), fastrand::Rng::with_seed(1));
    // Each key is read about eight times and then never again. At best 7 reads in 8 hit, and with LFU under half do.
    let mut read = |step: usize| fetch(&mut terminal, &format!("k{}", step / 8 + rng.usize(..1500)));
    (0..40_000).for_each(|step| _ = read(step));
    let hits = (40_000..60_000).filter(|&step| read(step)).count();
    assert!(hits > 14_000, "{hits} of 20,000");
}
