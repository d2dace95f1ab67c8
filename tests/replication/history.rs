//! Going on without a full sync: after a promotion, a restart, and along a chain.

use ochre_testkit::{Peer, Server, free_port, wait_until};

use crate::{assert_same, attach, catch_up, figure, info, ochre, pair, peer, point, run, show, syncs, wait_for_log};

#[test]
fn after_a_promotion_the_other_replica_and_the_old_primary_go_on_from_the_backlog() {
    let Some(redis) = peer(Peer::Redis) else { return };
    for [first, second, third] in
        [[ochre(), ochre(), redis.clone()], [redis.clone(), ochre(), ochre()], [ochre(), redis, ochre()]]
    {
        let [old, new, other] = [first, second, third].map(|builder| builder.start());
        [&new, &other].into_iter().for_each(|replica| attach(replica, &old));
        run(&old, "SELECT 2; SET before 1; RPUSH list a b");
        [&new, &other].into_iter().for_each(|replica| catch_up(replica, &old));

        run(&new, "REPLICAOF NO ONE; SELECT 2; RPUSH list c");
        assert_eq!(info(&new, "master_replid2"), info(&old, "master_replid"));
        [&old, &other].into_iter().for_each(|replica| attach(replica, &new));
        [&old, &other].into_iter().for_each(|replica| assert_same(replica, &new));
        assert_eq!(syncs(&new), [0, 2, 0]);
    }
}

#[test]
fn an_old_primary_with_writes_of_its_own_gets_a_full_sync() {
    let (old, new) = pair();
    run(&new, "REPLICAOF NO ONE; SET kept 1; SET padding beyond-the-offset-of-the-other");
    run(&old, "SET lost 1");
    attach(&old, &new);
    assert_same(&old, &new);
    assert_eq!((syncs(&new), show(&old, "GET lost")), ([1, 0, 1], "$-1".into()));
}

#[test]
fn a_promotion_in_the_middle_of_the_stream_is_at_an_exact_offset() {
    let (primary, promoted) = pair();
    let other = ochre().start();
    // It hangs behind the promoted server, so whatever that has applied must be in its backlog.
    attach(&other, &promoted);
    for _ in 0..5 {
        let mut writer = primary.client();
        let batch = ["INCR a", "MULTI", "INCR b", "SELECT 1", "INCR c", "SELECT 0", "EXEC"].repeat(1000);
        batch.iter().for_each(|line| writer.send(line.split(' ')));
        run(&promoted, "REPLICAOF NO ONE; INCR own");
        assert_same(&other, &promoted);
        assert_eq!(syncs(&promoted)[2], 0);
        batch.iter().for_each(|_| drop(writer.read()));
        attach(&promoted, &primary);
        assert_same(&other, &promoted);
        run(&promoted, "CONFIG RESETSTAT");
    }
}

#[test]
fn either_side_goes_on_after_a_clean_restart_with_a_snapshot_or_a_log() {
    for (files, exit) in [(["--appendonly", "no"], "SHUTDOWN SAVE"), (["--appendonly", "yes"], "SHUTDOWN")] {
        let mut primary = ochre().args(files).start();
        let mut replica = ochre().args(files).args(["--replicaof", "127.0.0.1", &primary.port().to_string()]).start();
        let stop = |server: &Server| assert!(server.client().try_call(exit.split(' ')).is_err());
        catch_up(&replica, &primary);
        run(&primary, "SELECT 3; INCR counter");
        catch_up(&replica, &primary);

        stop(&replica);
        // The stream has this without a SELECT, so the replica must remember the database.
        run(&primary, "SELECT 3; INCR counter");
        replica.restart(&[]);
        assert_same(&replica, &primary);
        assert_eq!(syncs(&primary), [1, 1, 0]);

        run(&primary, "DEBUG SET-ACTIVE-EXPIRE 0; INCR counter; SET dying 1 PX 1");
        stop(&primary);
        primary.restart(&[]);
        wait_until(|| show(&replica, "DBSIZE") == ":1" && syncs(&primary) == [0, 1, 0]);
        assert_same(&replica, &primary);
    }
}

#[test]
fn a_noted_position_does_not_outlive_a_later_write() {
    let (primary, mut replica) =
        (ochre().start(), ochre().args(["--appendonly", "yes", "--appendfsync", "always"]).start());
    attach(&replica, &primary);
    _ = replica.client().try_call(["SHUTDOWN"]);
    replica.restart(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    catch_up(&replica, &primary);
    assert_eq!(crate::run_on(&mut primary.client(), "INCR counter; WAITAOF 0 1 0").to_string(), "[:0, :1]");
    replica.kill();
    replica.restart(&[]);
    assert_same(&replica, &primary);
    assert_eq!(syncs(&primary), [2, 1, 0]);
}

#[test]
fn a_chain_relays_the_exact_stream_and_follows_a_change_at_its_top() {
    let Some(redis) = peer(Peer::Redis) else { return };
    let [top, middle, end] = [redis.start(), ochre().start(), redis.start()];
    attach(&middle, &top);
    run(&top, "SELECT 5; SET early 1");
    catch_up(&middle, &top);
    attach(&end, &middle);
    // No SELECT precedes this, so the snapshot of the middle must have named the database.
    run(&top, "SELECT 5; SET late 1");
    catch_up(&middle, &top);
    assert_same(&end, &middle);
    assert_eq!(run(&end, "SELECT 5; DBSIZE").integer(), 2);

    let other = ochre().start();
    run(&other, "SET elsewhere 1");
    attach(&middle, &other);
    assert_same(&end, &middle);
    assert_eq!(show(&end, "KEYS *"), r#"["elsewhere"]"#);
}

#[test]
fn the_backlog_goes_when_no_replica_has_come_for_its_time() {
    let (primary, replica) = pair();
    let id = info(&primary, "master_replid");
    run(&primary, "CONFIG SET repl-backlog-ttl 1");
    run(&replica, &format!("REPLICAOF 127.0.0.1 {}", free_port()));
    wait_for_log(&primary, "The backlog is freed");
    run(&primary, "SET unrecorded 1");
    assert_eq!(figure(&primary, "repl_backlog_active"), 0);
    assert_ne!(info(&primary, "master_replid"), id);
    point(&replica, &primary);
    assert_same(&replica, &primary);
}
