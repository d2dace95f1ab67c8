//! A replica leaves expiry and eviction to its primary, until it is one.

use std::thread::sleep;
use std::time::Duration;

use ochre_testkit::wait_until;

use crate::{assert_same, catch_up, figure, flood, pair, run, show};

#[test]
fn an_expired_key_or_field_is_hidden_until_the_primary_deletes_or_renews_it() {
    let (mut primary, replica) = pair();
    run(&primary, "DEBUG SET-ACTIVE-EXPIRE 0; SET k v PX 1; HSET h lasting 1; HSETEX h PX 1 FIELDS 1 brief 1");
    catch_up(&replica, &primary);
    sleep(Duration::from_millis(250));
    let seen = ["GET k", "EXISTS k", "KEYS *", "HKEYS h", "DBSIZE"].map(|line| show(&replica, line));
    assert_eq!(seen, ["$-1", ":0", r#"["h"]"#, r#"["lasting"]"#, ":2"]);
    run(&primary, "GET k; HKEYS h");
    assert_same(&replica, &primary);
    assert_eq!((show(&replica, "DBSIZE"), figure(&replica, "expired_keys")), (":1".into(), 0));

    // The renewal arrives after the deadline has passed on the replica.
    run(&replica, "CLIENT PAUSE 60000 WRITE");
    run(&primary, "MULTI; SET renewed 1 PX 100; INCR renewed; PERSIST renewed; EXEC");
    sleep(Duration::from_millis(150));
    run(&replica, "CLIENT UNPAUSE");
    run(&primary, "SET orphan 1 PX 1");
    catch_up(&replica, &primary);
    assert_eq!(show(&replica, "GET renewed"), r#""2""#);

    primary.kill();
    run(&replica, "REPLICAOF NO ONE");
    wait_until(|| figure(&replica, "expired_keys") == 1);
}

#[test]
fn a_writable_replica_expires_the_keys_of_its_own_clients() {
    let (primary, replica) = pair();
    run(&primary, "DEBUG SET-ACTIVE-EXPIRE 0; SET theirs 5 PX 1; SET taken 5 PX 1");
    catch_up(&replica, &primary);
    sleep(Duration::from_millis(5));
    run(&replica, "CONFIG SET replica-read-only no; SET own 1 PX 1; EVAL redis.call('SET','scripted',1,'PX',1) 0");
    assert_eq!(run(&replica, "INCR taken").integer(), 1);
    wait_until(|| figure(&replica, "expired_keys") == 3);
    assert_eq!(show(&replica, "DBSIZE"), ":2");
}

#[test]
fn a_replica_evicts_nothing_until_it_is_promoted() {
    let (primary, replica) = pair();
    run(&replica, "CONFIG SET maxmemory-policy allkeys-lru maxmemory 1");
    flood(&primary, 1600);
    assert_same(&replica, &primary);
    assert_eq!(figure(&replica, "evicted_keys"), 0);
    run(&replica, "REPLICAOF NO ONE");
    wait_until(|| show(&replica, "DBSIZE") == ":0");
}

#[test]
fn the_evictions_of_a_primary_reach_its_replica() {
    let (primary, replica) = pair();
    flood(&primary, 1600);
    let limit = figure(&primary, "used_memory") - figure(&primary, "mem_not_counted_for_evict") - 500_000;
    run(&primary, &format!("CONFIG SET maxmemory-policy allkeys-random maxmemory {limit}; SET one more"));
    wait_until(|| figure(&primary, "evicted_keys") > 0);
    run(&primary, "CONFIG SET maxmemory 0");
    assert_same(&replica, &primary);
}
