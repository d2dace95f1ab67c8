//! Saves and rewrites, asked for and due.

use std::{fs, thread};

use ochre_testkit::wait_until;

use crate::{ALWAYS, Home, IDLE, Operator};

/// A job that has read this runs until it is cancelled.
const ENDLESS: &str = "CONFIG SET rdb-key-save-delay 2000000000";

#[test]
fn a_save_point_saves_once_enough_has_changed() {
    let home = Home::new();
    let (server, mut client) = home.start("--save 3600 1 1 3");
    let started = client.run("LASTSAVE").integer();
    client.expect("MSET a 1 b 2", "+OK");
    wait_until(|| client.run("TIME").items()[0].text().parse::<i64>().is_ok_and(|now| now > started + 2));
    assert!(client.shows("rdb_saves:0 rdb_changes_since_last_save:2"));
    client.expect("SET c 3", "+OK");
    client.wait_for("rdb_saves:1 rdb_bgsave_in_progress:0 rdb_changes_since_last_save:0");
    assert!(client.run("LASTSAVE").integer() > started);
    drop(server);
    assert_eq!(home.ask("", "DBSIZE"), ":3");
}

#[test]
fn one_job_runs_at_a_time_and_the_other_can_be_scheduled() {
    let home = Home::new();
    let (_server, mut client) = home.start("--appendonly yes");
    client.expect(&format!("SET key value; {ENDLESS}; BGSAVE"), "+Background saving started");
    for save in ["BGSAVE", "BGSAVE SCHEDULE", "SAVE"] {
        client.expect(save, "-ERR Background save already in progress");
    }
    client.expect("BGREWRITEAOF", "+Background append only file rewriting scheduled");
    assert!(client.shows("rdb_bgsave_in_progress:1 aof_rewrite_scheduled:1"));
    client.expect("MULTI; FLUSHALL; SET key value; EXEC", "[+OK, +OK]");
    client.wait_for("rdb_bgsave_in_progress:0 rdb_last_bgsave_status:ok aof_rewrite_in_progress:1");
    client.wait_for("current_save_keys_processed:1");

    client.expect("BGREWRITEAOF", "-ERR Background append only file rewriting already in progress");
    assert!(client.run("BGSAVE").text().contains("BGSAVE SCHEDULE"));
    client.expect("BGSAVE SCHEDULE", "+Background saving scheduled");
    client.expect("CONFIG SET rdb-key-save-delay 0 appendonly no", "+OK");
    client.wait_for(&format!("{IDLE} rdb_saves:2 rdb_changes_since_last_save:0"));
}

#[test]
fn the_save_of_a_flush_refuses_no_other() {
    let home = Home::new();
    let (_server, mut client) = home.start("--save 3600 1");
    for (count, save, reply) in [(1, "SAVE", "+OK"), (3, "BGSAVE", "+Background saving started")] {
        client.expect("CONFIG SET rdb-key-save-delay 200000; MULTI; FLUSHALL; SET key value; EXEC", "[+OK, +OK]");
        client.wait_for(&format!("rdb_saves:{count}"));
        client.expect(save, reply);
        client.wait_for(IDLE);
    }
}

#[test]
fn a_job_in_a_transaction_starts_after_all_of_it() {
    let home = Home::new();
    let (server, mut client) = home.start("");
    let replies = "[+OK, +Background saving scheduled, +Background append only file rewriting scheduled, +OK]";
    client.expect("MULTI; SET a 1; BGSAVE; BGREWRITEAOF; SET b 2; EXEC", replies);
    client.wait_for(&format!("{IDLE} rdb_saves:1 aof_rewrites:1"));
    drop(server);
    assert_eq!(home.ask("", "DBSIZE"), ":2");
    fs::remove_file(home.path().join("dump.rdb")).expect("it was saved");
    assert_eq!(home.ask(ALWAYS, "DBSIZE"), ":2");
}

#[test]
fn a_file_that_has_grown_is_rewritten_and_its_old_parts_go() {
    let home = Home::new();
    let (server, mut client) = home.start("--appendonly yes --auto-aof-rewrite-min-size 20kb");
    client.pipeline([["INCR", "count"]; 500]);
    client.expect("WAITAOF 1 0 0", "[:1, :0]");
    assert!(client.shows(&format!("{IDLE} aof_rewrites:1")));
    client.pipeline([["INCR", "count"]; 500]);
    client.wait_for(&format!("{IDLE} aof_rewrites:2"));
    let parts = ["2.base.rdb", "2.incr.aof", "manifest"].map(|part| format!("appendonly.aof.{part}"));
    assert_eq!(home.names_in("appendonlydir"), parts);
    client.expect("WAITAOF 1 0 0", "[:1, :0]");
    drop(server);
    assert_eq!(home.ask(ALWAYS, "GET count"), r#""1000""#);
}

#[test]
fn the_file_can_be_turned_on_and_off_in_quick_succession() {
    let (home, mut rng) = (Home::new(), fastrand::Rng::with_seed(1));
    let (server, mut client) = home.start("--appendfsync always");
    let mut writer = server.client();
    let acknowledged = thread::scope(|scope| {
        let writer = scope.spawn(move || std::iter::from_fn(|| writer.try_call(["INCR", "count"]).ok()).count());
        for _ in 0..100 {
            client.expect("CONFIG SET appendonly no; CONFIG SET appendonly yes", "+OK");
            match rng.u8(..8) {
                0 => client.wait_for(IDLE),
                1 => _ = client.run("BGREWRITEAOF"),
                _ => thread::sleep(std::time::Duration::from_micros(rng.u64(..5000))),
            }
        }
        client.wait_for(IDLE);
        assert!(!server.log().contains("failed"));
        drop(server);
        writer.join().expect("it only counts")
    });
    let kept: usize = home.ask(ALWAYS, "INCRBY count 0")[1..].parse().expect("a number");
    assert!((acknowledged..=acknowledged + 1).contains(&kept), "{kept} of {acknowledged}");
}

#[test]
fn two_servers_cannot_append_to_one_file() {
    let home = Home::new();
    let (_first, mut first) = home.start(ALWAYS);
    let refusal = home.ochre(ALWAYS).try_start().err().expect("the second does not start").to_string();
    assert!(refusal.contains("another server is using it"), "{refusal}");
    let (_second, mut second) = home.start("");
    assert!(second.run("CONFIG SET appendonly yes").text().contains("Unable to turn on AOF"));
    second.run("BGREWRITEAOF");
    second.wait_for("aof_last_bgrewrite_status:err");
    first.expect("SET key value; DEBUG LOADAOF; GET key", r#""value""#);
    first.expect("CONFIG SET appendonly no", "+OK");
    wait_until(|| !second.run("CONFIG SET appendonly yes").is_error());
}

#[test]
fn rdb_keep_makes_dated_copies_and_prunes_only_its_own() {
    let home = Home::new();
    let pruned = ["dump.rdb.daily-2020-01-02", "dump.rdb.hourly-2020-01-01T00", "dump.rdb.hourly-2020-01-01T09"];
    let left = [
        "dump.rdb.daily-2020-01-01.mine",
        "dump.rdb.daily-2020-1-1",
        "dump.rdb.hourly-2020-01-01",
        "dump.rdb.weekly-2020-01-01",
        "other.rdb.daily-2020-01-01",
    ];
    let newest = "dump.rdb.hourly-2020-01-01T10";
    for name in pruned.iter().chain(&left).chain([&newest]) {
        fs::write(home.path().join(name), name).expect("the folder is writable");
    }
    let (server, mut client) = home.start("--rdb-keep hourly 2 daily 1");
    client.expect("SET key value", "+OK");
    client.wait_for("rdb_saves:1 rdb_bgsave_in_progress:0");
    drop(server);
    let (old, new): (Vec<_>, Vec<_>) = home.names_in("").into_iter().partition(|name| name.contains("-2020-"));
    assert!(old.iter().filter(|&name| name != newest).eq(left) && old.len() == left.len() + 1, "{old:?}");
    assert_eq!(new.len(), 3, "{new:?}");
    new.iter().for_each(|name| assert_eq!(home.ask(&format!("--dbfilename {name}"), "GET key"), r#""value""#));
}
