//! WAIT, WAITAOF, `min-replicas-to-write` and the wait at a shutdown.

use ochre_testkit::{Peer, wait_until};

use crate::{attach, figure, info, ochre, pair, peer, run, run_on, show};

#[test]
fn wait_counts_the_replicas_that_have_this_clients_writes() {
    let Some(redis) = peer(Peer::Redis) else { return };
    let (primary, mut ours) = pair();
    let theirs = redis.start();
    attach(&theirs, &primary);
    let (mut early, mut late) = (primary.client(), primary.client());
    assert_eq!(run_on(&mut early, "SET a 1; WAIT 2 0").integer(), 2);

    ours.signal("STOP");
    assert_eq!(run_on(&mut late, "SET b 1; WAIT 1 0; WAIT 2 50").integer(), 1);
    assert_eq!(run_on(&mut early, "WAIT 2 0").integer(), 2);
    assert_eq!(run_on(&mut early, "PUBLISH news hello; WAIT 1 0; WAIT 2 50").integer(), 1);
    assert_eq!(run_on(&mut late, "MULTI; WAIT 2 0; EXEC").to_string(), "[:1]");
    late.send(["WAIT", "2", "0"]);
    wait_until(|| figure(&primary, "blocked_clients") == 1);
    ours.signal("CONT");
    assert_eq!(late.read().integer(), 2);
    assert_eq!(show(&ours, "GET b"), r#""1""#);
}

#[test]
fn waitaof_counts_the_replicas_that_have_synced_them() {
    let Some(redis) = peer(Peer::Redis) else { return };
    for (primary, replica) in [(ochre(), ochre()), (ochre(), redis.clone()), (redis, ochre())] {
        let (primary, replica) = (primary.args(["--appendonly", "yes"]).start(), replica.start());
        attach(&replica, &primary);
        let mut client = primary.client();
        let mut copies = |lines| Vec::from_iter(run_on(&mut client, lines).items().iter().map(|it| it.integer()));
        assert_eq!(copies("SET k 1; WAIT 1 0; WAITAOF 1 0 0; WAITAOF 1 1 50"), [1, 0]);
        run(&replica, "CONFIG SET appendonly yes");
        assert_eq!(copies("SET k 2; WAITAOF 1 1 0"), [1, 1]);
        run(&replica, "CONFIG SET appendfsync no");
        assert_eq!(copies("SET k 3; WAIT 1 0; WAITAOF 0 1 50")[1], 0);
    }
}

#[test]
fn writes_stop_while_too_few_replicas_are_heard_from() {
    let (primary, mut replica) = pair();
    let is_refused = || show(&primary, "SET k v").contains("NOREPLICAS");
    run(&primary, "CONFIG SET min-replicas-to-write 1 min-replicas-max-lag 1");
    wait_until(|| !is_refused());
    replica.signal("STOP");
    wait_until(is_refused);
    assert_eq!(figure(&primary, "min_slaves_good_slaves"), 0);
    replica.signal("CONT");
    wait_until(|| !is_refused());
}

#[test]
fn a_shutdown_waits_for_a_lagging_replica_unless_it_is_aborted() {
    let (mut primary, mut replica) = pair();
    let is_waiting = || run(&primary, "INFO server").info_field("shutdown_in_milliseconds").is_some();
    let mut operator = primary.client();
    replica.signal("STOP");
    run_on(&mut operator, "CONFIG SET shutdown-timeout 600; SET k 1");
    operator.send(["SHUTDOWN"]);
    wait_until(is_waiting);
    run(&primary, "SHUTDOWN ABORT");
    assert!(operator.read().is_error());

    // More than the sockets hold.
    crate::flood(&primary, 16 << 10);
    run_on(&mut operator, "SET k 2");
    operator.send(["SHUTDOWN"]);
    wait_until(is_waiting);
    replica.signal("CONT");
    assert!(primary.wait_for_exit().success());
    assert_eq!(show(&replica, "GET k"), r#""2""#);
    wait_until(|| info(&replica, "master_link_status") == "down");
}

#[test]
fn a_shutdown_waits_for_a_full_sync() {
    let (mut primary, replica) = (ochre().start(), ochre().start());
    run(&primary, "DEBUG POPULATE 40; CONFIG SET rdb-key-save-delay 20000 shutdown-timeout 600");
    crate::point(&replica, &primary);
    wait_until(|| figure(&primary, "connected_slaves") == 1);
    run(&primary, "SET last 1");
    _ = primary.client().try_call(["SHUTDOWN"]);
    assert!(primary.wait_for_exit().success());
    assert_eq!(show(&replica, "DBSIZE"), ":41");
}
