//! What each role answers and refuses, beside Redis, and FAILOVER.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use ochre_testkit::{Peer, Server, ServerBuilder, free_port, wait_until};

use crate::{assert_same, attach, catch_up, figure, info, ochre, pair, peer, point, run, run_on, show, syncs};

/// `P` is the primary and `R` its replica. A bar separates the words, and `$P` is the primary's port.
const SCRIPT: &str = "
    P FAILOVER|ABORT; P REPLICAOF|NO|ONE; P REPLICAOF|x|y; P REPLICAOF|x|70000; P WAIT|a|1; P WAIT|1|a; P WAIT|-1|0
    P WAIT|0|-1; P SET|k|v; P WAITAOF|0|0|0; P WAITAOF|1|0|0; P REPLCONF; P REPLCONF|a; P REPLCONF|a|b; P REPLCONF|listening-port|x
    P REPLCONF|rdb-only|2; P PSYNC|a|b; P REPLCONF|rdb-filter-only|keys; P PSYNC|a|1|FAILOVER; P FAILOVER|TIMEOUT|0
    P FAILOVER|TIMEOUT|x; P FAILOVER|FORCE; P FAILOVER|TO|127.0.0.1|1; P FAILOVER|TO|a; P FAILOVER|ABORT|FORCE
    P MULTI; P SYNC; P DISCARD; P SHUTDOWN|ABORT
    R REPLICAOF|127.0.0.1|$P; R GET|k; R SET|k|w; R WAIT|0|0; R WAITAOF|0|0|0; R FAILOVER; R PSYNC|a|1|FAILOVER
    R PUBLISH|a|b; R PFCOUNT|none; R BLPOP|q|0; R FLUSHALL; R FUNCTION|FLUSH; R SCRIPT|FLUSH; R MULTI; R SET|k|w; R EXEC
    R EVAL|return redis.call('GET','k')|0; R EVAL|return redis.call('SET','k','w')|0; R EVAL|#!lua\\nreturn 1|0
    R CONFIG|SET|replica-read-only|no; R SET|own|1; R MULTI; R SET|own|2; r CONFIG|SET|replica-read-only|yes; R EXEC
    P CONFIG|SET|min-replicas-to-write|2; P SET|k|w; P GET|k; P PUBLISH|a|b; P EVAL|return redis.call('SET','k','w')|0
    P EVAL|#!lua\\nreturn 1|0; P CONFIG|SET|min-replicas-to-write|1; P SET|k|w
    P CONFIG|SET|min-replicas-to-write|2|min-replicas-max-lag|0; P SET|k|w
    R CONFIG|SET|replica-serve-stale-data|no; R EXISTS|k; R REPLICAOF|127.0.0.1|$X; R GET|k; R PING; R SET|k|w; R ECHO|a
    R EVAL|return 1|0; R EVAL|#!lua flags=no-writes\\nreturn 1|0; R EVAL|#!lua flags=no-writes,allow-stale\\nreturn 1|0
    R EVAL|#!lua flags=no-writes,allow-stale\\nreturn redis.call('GET','k')|0; R PSYNC|?|-1; R SELECT|0; R REPLICAOF|no|one
    R EXISTS|k; R FAILOVER";

#[test]
fn the_replies_of_both_roles_and_the_fields_of_info_are_those_of_redis() {
    let Some(redis) = peer(Peer::Redis) else { return };
    let play = |builder: ServerBuilder| {
        let (primary, replica, nowhere) = (builder.start(), builder.start(), free_port());
        attach(&replica, &primary);
        assert_eq!(run(&primary, "SET k v; WAIT 1 0").integer(), 1);
        let fields = [&primary, &replica].map(|server| {
            let report = run(server, "INFO replication");
            BTreeSet::from_iter(report.text().lines().filter_map(|line| Some(line.split_once(':')?.0.to_owned())))
        });
        let mut clients = [primary.client(), replica.client(), replica.client()];
        let replies = Vec::from_iter(ochre_testkit::workload::forms(SCRIPT).into_iter().map(|step| {
            let (client, line) = step.split_once(' ').unwrap();
            let line = line.replace("$P", &primary.port().to_string()).replace("$X", &nowhere.to_string());
            (step, clients["PRr".find(client).unwrap()].call(line.replace("\\n", "\n").split('|')).to_string())
        }));
        (replies, fields)
    };
    let ((found, our_fields), (expected, their_fields)) = (play(ochre()), play(redis));
    found.into_iter().zip(expected).for_each(|(found, expected)| assert_eq!(found, expected));
    let missing =
        Vec::from_iter([0, 1].into_iter().flat_map(|role| &their_fields[role] ^ &our_fields[role]).collect::<Vec<_>>());
    let internals = "master_client_io_thread master_current_sync_attempts master_total_sync_attempts \
        replica_full_sync_buffer_peak replica_full_sync_buffer_size total_disconnect_time_sec";
    assert_eq!(missing.join(" "), internals);
}

#[test]
fn a_replica_serves_watchers_subscribers_and_readers_of_streams() {
    let (primary, replica) = pair();
    run(&replica, "CONFIG SET notify-keyspace-events KA");
    let [mut subscriber, mut reader, mut watcher] = [(); 3].map(|()| replica.client());
    run_on(&mut subscriber, "PSUBSCRIBE *");
    run_on(&mut watcher, "WATCH log");
    reader.send("XREAD BLOCK 0 STREAMS log $".split(' '));
    wait_until(|| figure(&replica, "blocked_clients") == 1);
    run(&primary, "PUBLISH news hello; XADD log 1-1 f v");
    assert_eq!(subscriber.read().to_string(), r#"["pmessage", "*", "news", "hello"]"#);
    assert_eq!(subscriber.read().to_string(), r#"["pmessage", "*", "__keyspace@0__:log", "xadd"]"#);
    assert_eq!(reader.read().to_string(), r#"[["log", [["1-1", ["f", "v"]]]]]"#);
    assert!(run_on(&mut watcher, "MULTI; EXEC").is_null());
    assert!(run(&replica, "CLIENT LIST TYPE master").text().contains(" flags=M "));
    assert!(run(&primary, "CLIENT LIST TYPE replica").text().contains(" flags=S "));
    assert_eq!(run(&replica, "CLIENT KILL TYPE master").integer(), 1);
    wait_until(|| syncs(&primary) == [1, 1, 0]);
}

#[test]
fn a_demotion_ends_waits_and_the_rest_of_its_transaction() {
    let (server, primary) = (ochre().start(), ochre().start());
    let mut waiter = server.client();
    waiter.send(["BLPOP", "queue", "0"]);
    wait_until(|| figure(&server, "blocked_clients") == 1);
    let replies = run(&server, &format!("MULTI; REPLICAOF 127.0.0.1 {}; SET k v; EXEC", primary.port()));
    assert!(replies.items()[1].to_string().contains("READONLY"));
    assert!(waiter.read_until_closed().starts_with(b"-UNBLOCKED force unblock"));
}

/// Increments a counter on whichever server takes it, and gives how often that was acknowledged.
pub(crate) fn count_until(servers: [&Server; 2], is_over: &AtomicBool) -> i64 {
    let (mut clients, mut count) = (servers.map(Server::client), 0);
    while !is_over.load(Ordering::Relaxed) {
        count += clients
            .iter_mut()
            .filter_map(|client| client.try_call(["INCR", "counter"]).ok())
            .filter(|reply| reply.raw[0] == b':')
            .count();
    }
    count as i64
}

#[test]
fn failover_swaps_the_roles_under_load_and_loses_nothing() {
    let others = [Some(ochre()), peer(Peer::Redis), peer(Peer::Valkey)];
    for other in others.into_iter().flatten() {
        let (ours, other, is_over) = (ochre().start(), other.start(), AtomicBool::new(false));
        attach(&other, &ours);
        let count = thread::scope(|scope| {
            let counter = scope.spawn(|| count_until([&ours, &other], &is_over));
            let swap = || {
                for (old, new) in [(&ours, &other), (&other, &ours)] {
                    wait_until(|| run(old, "INCR progress; WAIT 1 100").integer() == 1);
                    run(old, &format!("FAILOVER TO 127.0.0.1 {}", new.port()));
                    wait_until(|| info(new, "role") == "master" && info(old, "master_link_status") == "up");
                }
            };
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(swap));
            is_over.store(true, Ordering::Relaxed);
            outcome.map(|()| counter.join().unwrap()).unwrap()
        });
        assert_same(&other, &ours);
        assert_eq!(run(&ours, "GET counter").text(), count.to_string());
        assert_eq!((syncs(&ours)[0], syncs(&other)[0]), (1, 0));
    }
}

#[test]
fn a_failover_to_a_stopped_replica_times_out_is_aborted_or_is_forced() {
    let (primary, mut replica) = pair();
    let state = || info(&primary, "master_failover_state");
    replica.signal("STOP");
    run(&primary, "SET k 1; FAILOVER TIMEOUT 50; SET k 2");
    assert_eq!(state(), "no-failover");

    let mut writer = primary.client();
    run(&primary, "FAILOVER; CLIENT UNPAUSE");
    writer.send(["SET", "k", "3"]);
    wait_until(|| figure(&primary, "blocked_clients") == 1);
    assert_eq!((state(), show(&primary, "GET k")), ("waiting-for-sync".into(), r#""2""#.into()));
    assert!(show(&primary, "REPLICAOF NO ONE").contains("not allowed while failing over"));
    run(&primary, "FAILOVER ABORT");
    assert_eq!(writer.read().text(), "OK");

    run(&primary, &format!("FAILOVER TO 127.0.0.1 {} FORCE TIMEOUT 1", replica.port()));
    wait_until(|| state() == "failover-in-progress");
    replica.signal("CONT");
    catch_up(&primary, &replica);
    assert_eq!((state(), info(&replica, "role")), ("no-failover".into(), "master".into()));
}

#[test]
fn a_primary_goes_on_as_such_if_its_successor_refuses() {
    let (primary, successor) = pair();
    run(&successor, "ACL SETUSER default -psync");
    run(&primary, "FAILOVER");
    wait_until(|| primary.log().contains("does not take over, as it refuses to sync: NOPERM"));
    wait_until(|| info(&primary, "role") == "master");
    run(&primary, "SET k v");
    point(&successor, &primary);
    assert_same(&successor, &primary);
    assert_eq!(syncs(&primary)[0], 1);
}

#[test]
fn a_failover_waits_for_the_rest_of_its_transaction() {
    let (primary, successor) = pair();
    run(&primary, &format!("SET k v; WAIT 1 0; MULTI; FAILOVER; SET long {}; SET last 1; EXEC", "x".repeat(30 << 20)));
    catch_up(&primary, &successor);
    assert_eq!((show(&successor, "GET last"), syncs(&successor)), (r#""1""#.into(), [0, 1, 0]));
}
