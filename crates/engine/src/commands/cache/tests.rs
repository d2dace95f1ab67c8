use crate::transcript::Terminal;

/// Like a transcript, in which `T1`, `T2` and so on stand for the tokens in the order in which they were given out.
#[track_caller]
fn story(script: &str) {
    let (mut terminal, mut tokens) = (Terminal::new(), Vec::<String>::new());
    let mut lines = script.lines().map(str::trim).filter(|line| !line.is_empty()).peekable();
    let is_action = |line: &str| line.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(['>', '@']);
    while let Some(action) = lines.next() {
        let expected = Vec::from_iter(std::iter::from_fn(|| lines.next_if(|line| !is_action(line))));
        let line =
            tokens.iter().zip(1..).fold(action.to_owned(), |line, (token, n)| line.replace(&format!("T{n}"), token));
        let mut output = terminal.act(&line);
        for line in &mut output {
            if let Some(token) = token_in(line) {
                *line = line.replace(&format!("\"{token}\""), &format!("T{}", tokens.len() + 1));
                tokens.push(token);
            }
        }
        assert_eq!(output, expected, "after `{action}`");
    }
}

fn token_in(reply: &str) -> Option<String> {
    let has_token = reply.starts_with(r#"["miss""#) || reply.starts_with(r#"["refresh""#);
    has_token.then(|| reply.rsplit('"').nth(1).unwrap().into())
}

fn lease(terminal: &mut Terminal, key: &str) -> String {
    let reply = terminal.act(&format!("> CACHE.GET {key} REFRESH 99999999")).remove(0);
    token_in(&reply).unwrap_or_else(|| panic!("{reply}"))
}

fn integer(terminal: &mut Terminal, line: &str) -> i64 {
    terminal.act(line)[0].strip_prefix("(integer) ").unwrap().parse().unwrap()
}

#[test]
fn one_client_loads_and_the_others_wake_with_its_fill() {
    story(
        r#"
        > CACHE.GET k
        ["miss", (nil), T1]
        2> CACHE.GET k
        3> CACHE.GET k REFRESH 99999
        4> CACHE.GET k WAIT 0
        ["busy", (nil), (nil)]
        > CACHE.FILL k nonsense VALUE v
        (integer) 0
        > CACHE.FILL other T1 VALUE v
        (integer) 0
        > CACHE.FILL k T1 VALUE v EX 10
        (integer) 1
        2>
        ["hit", "v", (nil)]
        3>
        ["hit", "v", (nil)]
        > CACHE.FILL k T1 VALUE again
        (integer) 0
        @journal
        SELECT 0
        SET k v PXAT 1700000010000
    "#,
    );
}

#[test]
fn a_lapse_a_release_and_a_deletion_each_admit_exactly_one_waiter() {
    story(
        r#"
        > CACHE.GET k LEASE 100
        ["miss", (nil), T1]
        2> CACHE.GET k
        3> CACHE.GET k
        4> CACHE.GET k
        5> CACHE.GET k WAIT 150
        @advance 99ms
        2>
        @advance 1ms
        4>
        2>
        ["miss", (nil), T2]
        3>
        > CACHE.RELEASE k T2
        (integer) 1
        > CACHE.FILL k T2 VALUE released
        (integer) 0
        3>
        ["miss", (nil), T3]
        4>
        > DEL k
        (integer) 0
        4>
        ["miss", (nil), T4]
        @advance 50ms
        5>
        ["busy", (nil), (nil)]
        > CACHE.FILL k T1 VALUE voided
        (integer) 0
        > CACHE.FILL k T4 VALUE v
        (integer) 1
    "#,
    );
}

#[test]
fn a_slow_load_lands_first_and_expiry_voids_nothing() {
    story(
        r#"
        > SET k old PX 50
        OK
        > CACHE.GET k REFRESH 50
        ["hit", "old", (nil)]
        > CACHE.GET k REFRESH 51 LEASE 100
        ["refresh", "old", T1]
        2> CACHE.GET k REFRESH 51
        ["hit", "old", (nil)]
        @advance 60ms
        @housekeeping
        2> CACHE.GET k
        @advance 40ms
        @housekeeping
        2>
        ["miss", (nil), T2]
        > CACHE.FILL k T1 VALUE slow
        (integer) 1
        2> CACHE.FILL k T2 VALUE late
        (integer) 0
        > CACHE.GET k REFRESH 99999
        ["hit", "slow", (nil)]
    "#,
    );
}

#[test]
fn nobody_waits_in_a_transaction_or_a_script_or_while_owing_a_fill() {
    story(
        r#"
        > CACHE.GET a
        ["miss", (nil), T1]
        2> CACHE.GET b LEASE 100
        ["miss", (nil), T2]
        2> CACHE.GET a
        ["busy", (nil), (nil)]
        3> EVAL "return redis.call('CACHE.GET', 'a')" 0
        ["busy", (nil), (nil)]
        @quietly 3> MULTI
        @quietly 3> CACHE.GET a
        3> EXEC
        [["busy", (nil), (nil)]]
        @advance 100ms
        2> CACHE.GET a
        3> CACHE.FILL a T1 VALUE v
        (integer) 1
        2>
        ["hit", "v", (nil)]
        2> CACHE.GET c
        ["miss", (nil), T3]
        > CACHE.GET c
        2> FLUSHALL
        OK
        >
        ["miss", (nil), T4]
    "#,
    );
}

#[test]
fn an_absence_is_seen_by_no_other_command_and_ends_with_a_write_or_its_time() {
    story(
        r#"
        > SET k v EX 1
        OK
        > CACHE.GET k REFRESH 2000
        ["refresh", "v", T1]
        > CACHE.FILL k T1 ABSENT
        (error) ERR ABSENT needs EX or PX
        > CACHE.FILL k T1 ABSENT PX 100
        (integer) 1
        > DBSIZE
        (integer) 0
        @advance 99ms
        > CACHE.GET k
        ["absent", (nil), (nil)]
        @advance 1ms
        > CACHE.GET k
        ["miss", (nil), T2]
        2> CACHE.GET k
        > CACHE.FILL k T2 ABSENT EX 100
        (integer) 1
        2>
        ["absent", (nil), (nil)]
        > UNLINK k
        (integer) 0
        > CACHE.GET k
        ["miss", (nil), T3]
        @journal
        SELECT 0
        SET k v PXAT 1700000001000
        DEL k
    "#,
    );
}

#[test]
fn every_write_deletion_and_flush_voids_a_token_and_nothing_else_does() {
    let voiding = "SET k v; DEL k; UNLINK x k; GETDEL k; DELEX k; EXPIRE k 0; SET k v PXAT 1; LPUSH k v; RENAME x k; \
        COPY x k; SINTERSTORE k none; ZUNIONSTORE k 1 none; SORT none STORE k; XGROUP CREATE k g $ MKSTREAM; SETBIT k 1 1; \
        CACHE.INVALIDATE k; FLUSHDB; FLUSHALL; SWAPDB 0 1; EVAL \"return redis.call('DEL','k')\" 0";
    let harmless = "GET k; SET k v XX; EXPIRE k 10; DEL x; LPOP k; SWAPDB 1 2; COPY x k DB 1; EVAL \"redis.call('SELECT',1) \
        return redis.call('FLUSHDB')\" 0";
    for (lines, lands) in [(voiding, 0), (harmless, 1)] {
        for line in lines.split("; ") {
            let mut terminal = Terminal::new();
            terminal.act("> SET x v");
            let token = lease(&mut terminal, "k");
            assert!(!terminal.act(&format!("2> {line}"))[0].starts_with("(error)"), "{line}");
            assert_eq!(integer(&mut terminal, &format!("> CACHE.FILL k {token} VALUE v")), lands, "{line}");
        }
    }
}

#[test]
fn what_is_stored_during_a_holdoff_ends_with_it() {
    story(
        r#"
        > CACHE.INVALIDATE k HOLDOFF 100
        (integer) 0
        > CACHE.INVALIDATE k HOLDOFF 10
        (integer) 0
        > SET k a PX 50
        OK
        > SET k b
        OK
        > CACHE.GET k REFRESH 1000
        ["hit", "b", (nil)]
        > FLUSHALL
        OK
        2> BLMOVE list k LEFT LEFT 0
        > LPUSH list c
        (integer) 1
        > PTTL k
        (integer) 100
        > DEL k
        (integer) 1
        > CACHE.GET k
        ["miss", (nil), T1]
        @advance 100ms
        > CACHE.FILL k T1 VALUE lagging
        (integer) 0
        > SET k d
        OK
        @journal
        SELECT 0
        SET k a PXAT 1700000000050
        MULTI
        SET k b
        PEXPIREAT k 1700000000100
        EXEC
        FLUSHALL
        MULTI
        LPUSH list c
        LMOVE list k LEFT LEFT
        PEXPIREAT k 1700000000100
        EXEC
        DEL k
        SET k d
    "#,
    );
}

#[test]
fn a_holdoff_covers_every_way_to_a_lasting_value() {
    for line in
        ["HSET k f v", "RENAME x k", "SWAPDB 0 1", "SET k v EX 9; PERSIST k", "MULTI; SET k v; EXPIRE k 9; EXEC"]
    {
        let mut terminal = Terminal::new();
        let lines = ["SET x v", "COPY x k DB 1", "CACHE.INVALIDATE k HOLDOFF 100"].into_iter().chain(line.split("; "));
        lines.for_each(|line| _ = terminal.act(&format!("> {line}")));
        assert_eq!(integer(&mut terminal, "> PTTL k"), 100, "{line}");
    }
}

#[test]
fn plain_gets_wait_for_the_first_that_missed() {
    story(
        r#"
        > CONFIG SET cache-policy "user:lock:*\nuser:* coalesce 100"
        OK
        > GET user:1
        (nil)
        2> GET user:1
        3> GET user:2
        (nil)
        3> GET user:1
        (nil)
        > DEL user:1
        (integer) 0
        2>
        > SET user:1 v
        OK
        2>
        "v"
        @advance 40ms
        > GET user:2
        2> GET user:2
        4> CLIENT NO-COALESCE ON
        OK
        4> GET user:2
        (nil)
        @advance 60ms
        >
        (nil)
        2>
        (nil)
        > GET user:lock:1
        (nil)
        2> GET user:lock:1
        (nil)
    "#,
    );
}

#[test]
fn jitter_lengthens_each_relative_ttl_of_matching_keys() {
    let mut terminal = Terminal::new();
    terminal.act(r#"> CONFIG SET cache-policy "j* jitter 20""#);
    let relative = "SET $ v EX 100; SETEX $ 100 v; PSETEX $ 100000 v; MSETEX 1 $ v EX 100; EXPIRE $ 100; GETEX $ EX 100; \
        INCREX $ EX 100; CACHE.FILL $ % VALUE v EX 100";
    let mut range = |line: &str, key: &str| {
        let ttls = Vec::from_iter((0..200).map(|_| {
            terminal.act(&format!("> SET {key} 1 PX 1"));
            let token = lease(&mut terminal, key);
            terminal.act(&format!("> {}", line.replace('$', key).replace('%', &token)));
            integer(&mut terminal, &format!("> PTTL {key}"))
        }));
        [*ttls.iter().min().unwrap(), *ttls.iter().max().unwrap()]
    };
    for line in relative.split("; ") {
        assert!(matches!(range(line, "j"), [100_000..104_000, 116_000..=120_000]), "{line}");
        assert_eq!(range(line, "k"), [100_000; 2], "{line}");
    }
    assert!(matches!(range("CACHE.FILL $ % VALUE v EX 100 JITTER 50", "k"), [100_000..110_000, 140_000..=150_000]));
    for line in ["EXPIREAT $ 1700000100", "SET $ v PXAT 1700000100000", "CACHE.FILL $ % VALUE v EX 100 JITTER 0"] {
        assert_eq!(range(line, "j"), [100_000; 2], "{line}");
    }
}

#[test]
fn absences_make_room_and_leases_are_refused_at_the_limit() {
    let mut terminal = Terminal::new();
    terminal.act("> CONFIG SET cache-max-memory 200kb");
    for n in 0..3000 {
        let token = lease(&mut terminal, &format!("gone{n}"));
        assert_eq!(integer(&mut terminal, &format!("> CACHE.FILL gone{n} {token} ABSENT EX 100")), 1);
    }
    terminal.act("@housekeeping");
    assert!((50 << 10..=100 << 10).contains(&terminal.engine.note_volume.bytes()));

    let granted = (0..3000).take_while(|n| token_in(&terminal.act(&format!("> CACHE.GET k{n}"))[0]).is_some()).count();
    assert!((200..500).contains(&granted), "{granted}");
    let held_off = (0..3000).take_while(|n| {
        terminal.act(&format!("> SET h{n} old"));
        terminal.act(&format!("> CACHE.INVALIDATE h{n} HOLDOFF 5")) == ["(integer) 1"]
    });
    assert!((50..200).contains(&held_off.count()));
    assert_eq!(integer(&mut terminal, "> DBSIZE"), 0);
    assert!(terminal.engine.note_volume.bytes() <= 201 << 10);

    terminal.act("@advance 310000ms");
    terminal.act("@housekeeping");
    assert_eq!(terminal.engine.note_volume.bytes(), 0);
}

#[test]
fn bad_requests_name_their_cause_and_info_counts() {
    story(
        r##"
        > CACHE.GET k LEASE 0
        (error) ERR LEASE must be from 1 to 86400000
        > CACHE.GET k WAIT
        (error) ERR syntax error
        > CACHE.FILL k t VALUE v EX 0
        (error) ERR invalid expire time in 'cache.fill' command
        > CACHE.FILL k t VALUE v EX 1 PX 1
        (error) ERR syntax error
        > CACHE.FILL k t VALUE v JITTER 5
        (error) ERR JITTER needs EX or PX
        > CACHE.INVALIDATE k HOLDOFF -1
        (error) ERR HOLDOFF must be from 0 to 86400000
        @quietly > LPUSH list v
        > CACHE.GET list
        (error) WRONGTYPE Operation against a key holding the wrong kind of value
        > CACHE.GET k
        ["miss", (nil), T1]
        2> CACHE.GET k
        @quietly > CACHE.FILL k T1 ABSENT EX 1
        @quietly > CACHE.FILL k T1 ABSENT EX 1
        @quietly > FLUSHALL
        > INFO cache
        "# Cache\r\ncache_leases:1\r\ncache_coalesced_waits:1\r\ncache_refused_fills:1\r\ncache_absent_hits:1\r\ncache_memory:0\r\n"
    "##,
    );
}

#[test]
fn a_client_side_cache_hears_of_changes_to_what_it_got() {
    story(
        r#"
        @quietly > HELLO 3
        @quietly > CLIENT TRACKING ON
        @quietly 2> SET k v
        > CACHE.GET k
        ["hit", "v", (nil)]
        @quietly 2> CACHE.INVALIDATE k
        >
        ["invalidate", ["k"]]
        2> CACHE.GET k
        ["miss", (nil), T1]
        @quietly 2> CACHE.FILL k T1 ABSENT EX 100
        > CACHE.GET k
        ["absent", (nil), (nil)]
        @quietly 2> DEL k
        >
        ["invalidate", ["k"]]
    "#,
    );
}
