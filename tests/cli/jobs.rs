//! What `ochre cli` does otherwise than redis-cli, or in addition.

use std::collections::BTreeSet;

use ochre_testkit::{Peer, Server, free_port};

use crate::{cli, ochre, run};

#[test]
fn big_and_hot_keys_come_as_tables_with_their_names_escaped() {
    let server = ochre().start();
    let ask = |line: &str| run(cli(server.port()), line, "").out;
    assert_eq!(ask("--bigkeys"), "There are no keys.\n");
    let mut client = server.client();
    client.call(["SET", "big\x1b[2J", &"x".repeat(100_000), "EX", "1000"]);
    client.pipeline([["GET", "hot"]; 20]);
    let table = ask("--bigkeys");
    let rows = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    assert_eq!(rows[0], ["SIZE", "ELEMENTS", "TYPE", "TTL", "DB", "KEY"]);
    assert!(matches!(rows[1][..], [_, "KiB", _, "string", _, "s", "0", r#""big\x1b[2J""#]), "{table}");
    let table = ask("--hotkeys -3 --count 1");
    assert!(table.starts_with("READS/S") && table.ends_with("0  \"hot\"\n") && table.lines().count() == 2, "{table}");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&ask("--hotkeys --json")).unwrap()[0]["key"], "hot");

    let Some(redis) = Server::peer(Peer::Redis).map(|redis| redis.start()) else { return };
    let refusal = run(cli(redis.port()), "--bigkeys", "");
    assert!(refusal.status == 1 && refusal.err.contains("has no TOPKEYS"), "{refusal:?}");
}

#[test]
fn expire_missing_spreads_ttls_over_the_matching_keys_that_have_none() {
    let server = ochre().start();
    let (mut client, ask) = (server.client(), |line: &str| run(cli(server.port()), line, ""));
    let requests = String::from_iter((0..3000).map(|number| format!("SET s:{number} x\r\n")));
    assert_eq!(run(cli(server.port()), "--pipe", requests + "SET other x\r\nSET s:timed x EX 50000").status, 0);

    let dry = ask("--expire-missing s:* 1000 --dry-run").out;
    assert!(dry.ends_with("\n3000 of 3001 matching keys would get a TTL of 1000 to 1100 seconds.\n"), "{dry}");
    assert_eq!(dry.lines().count(), 11);
    for line in ["s:* 0", "s:* -5", "s:* 1.5", "s:* 1h", "s:*", "s:* 10 --pattern x", "s:* 10 --user ann -a wrong"] {
        assert_eq!(ask(&format!("--expire-missing {line}")).status, 1, "{line}");
    }
    assert!(client.info("db0").contains("expires=1,"));

    assert_eq!(ask("--expire-missing s:* 1000").out, "3000 of 3001 matching keys got a TTL of 1000 to 1100 seconds.\n");
    let ttls = client.pipeline((0..3000).map(|number| ["TTL".into(), format!("s:{number}")]));
    let ttls = BTreeSet::from_iter(ttls.iter().map(|ttl| ttl.integer()));
    assert!(ttls.len() > 90 && ttls.iter().all(|ttl| (940..=1100).contains(ttl)), "{ttls:?}");
    assert_eq!(client.run("TTL other").integer(), -1);
    assert!(client.run("TTL s:timed").integer() > 40_000);
}

#[test]
fn a_command_never_reaches_another_database_than_the_one_named() {
    let server = ochre().start();
    server.client().run("SET precious 1");
    assert_eq!(run(cli(server.port()), "-n 99 flushdb", "").status, 1);
    assert_eq!(run(cli(server.port()), "-n 99", "flushdb\n").status, 1);
    assert_eq!(run(cli(server.port()), "-n 1 -a needless flushdb", "").out, "OK\n");
    let outcome = run(cli(server.port()), "", "\u{feff}select 1\nclient kill skipme no type normal\nping\nflushdb\n");
    assert!(outcome.status == 1 && outcome.out.starts_with("OK\n") && outcome.out.ends_with("OK\n"), "{outcome:?}");
    server.client().run("CONFIG SET requirepass secret");
    assert_eq!(run(cli(server.port()), "-n 1", "auth secret\nflushdb\nselect 0\ndbsize\n").out, "OK\nOK\nOK\n1\n");
}

#[test]
fn refusals_name_their_cause() {
    let port = free_port();
    for (line, cause) in [
        ("", "Could not connect"),
        ("--pipe", "Could not connect"),
        ("--cluster check 127.0.0.1:1", "`ochre cluster`"),
        ("--latency", "no option --latency"),
        ("-p 70000", "70000"),
        ("-i soon ping", "expected seconds"),
        ("--dry-run flushall", "--dry-run"),
        ("-u http://secret@127.0.0.1", "starts with redis://"),
        ("-u redis://:secret@127.0.0.1/x", "number of a database"),
    ] {
        let outcome = run(cli(port), line, "ping\n");
        assert!(
            outcome.status == 1 && outcome.err.contains(cause) && !outcome.err.contains("secret"),
            "{line}: {outcome:?}"
        );
    }
}
