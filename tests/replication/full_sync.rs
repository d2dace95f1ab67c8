//! Snapshots for replicas and tools.

use std::process::Command;

use ochre_testkit::{Peer, Server, encode, wait_until};

use crate::{assert_same, attach, figure, flood, info, is_ochre, ochre, pair, peer, point, run, show, syncs};

/// Each key then takes this long, so that a test can act in the middle of a snapshot or a load.
const SLOWLY: &str = "20000";

#[test]
fn replicas_that_come_during_a_snapshot_share_it() {
    let [primary, first, second] = [(); 3].map(|()| ochre().start());
    run(&primary, &format!("DEBUG POPULATE 100; CONFIG SET rdb-key-save-delay {SLOWLY}"));
    point(&first, &primary);
    wait_until(|| figure(&primary, "current_save_keys_processed") > 0);
    run(&primary, "INCR meanwhile");
    point(&second, &primary);
    wait_until(|| figure(&primary, "connected_slaves") == 2);
    let is_shared = figure(&primary, "rdb_bgsave_in_progress") == 1;
    // A walk of its own would now take minutes.
    run(&primary, if is_shared { "CONFIG SET rdb-key-save-delay 10000000" } else { "PING" });
    [&first, &second].into_iter().for_each(|replica| assert_same(replica, &primary));
    assert_eq!((syncs(&primary), figure(&primary, "rdb_saves")), ([2, 0, 0], 0));
    wait_until(|| std::fs::read_dir(primary.dir()).unwrap().count() == 1);
}

#[test]
fn heavy_writes_during_a_full_sync_do_not_restart_it() {
    const LIMIT: [&str; 5] = ["--client-output-buffer-limit", "replica", "24mb", "0", "0"];
    let Some(redis) = peer(Peer::Redis) else { return };
    for (primary, replica) in [(ochre(), ochre()), (ochre(), redis.clone()), (redis, ochre())] {
        let primary = primary.args(LIMIT).start();
        let mut replica =
            replica.args(["--key-load-delay", SLOWLY, "--loading-process-events-interval-bytes", "1024"]).start();
        run(&primary, "DEBUG POPULATE 100");
        point(&replica, &primary);
        wait_until(|| info(&replica, "loading") == "1");
        if is_ochre(&primary) {
            replica.signal("STOP");
            flood(&primary, 100 << 10);
            wait_until(|| figure(&primary, "mem_total_replication_buffers") < 16 << 20);
            replica.signal("CONT");
        } else {
            // Redis keeps to its limit, so the replica must read on while it loads.
            for _ in 0..10 {
                flood(&primary, 8 << 10);
                wait_until(|| figure(&primary, "mem_total_replication_buffers") < 4 << 20);
            }
        }
        assert_same(&replica, &primary);
        assert_eq!(syncs(&primary)[..2], [1, 0]);
    }
}

#[test]
fn a_replica_that_has_caught_up_and_then_stops_is_dropped_at_the_limit() {
    let (primary, mut replica) = pair();
    primary.client().call(["CONFIG", "SET", "client-output-buffer-limit", "replica 2mb 0 0"]);
    assert_eq!(run(&primary, "SET k v; WAIT 1 0").integer(), 1);
    replica.signal("STOP");
    flood(&primary, 32 << 10);
    crate::wait_for_log(&primary, "lags by more than client-output-buffer-limit");
    wait_until(|| figure(&primary, "mem_total_replication_buffers") < 2 << 20);
    replica.signal("CONT");
    assert_same(&replica, &primary);
}

#[test]
fn a_replica_with_a_log_keeps_the_new_data_and_none_of_the_old() {
    let (primary, mut replica) = (ochre().start(), ochre().args(["--appendonly", "yes"]).start());
    // A rewrite would take minutes.
    run(&replica, "SET old 1; CONFIG SET rdb-key-save-delay 100000000");
    run(&primary, "RPUSH list a");
    attach(&replica, &primary);
    assert_eq!(run(&primary, "RPUSH list b; WAITAOF 0 1 0").items()[1].integer(), 1);
    replica.kill();
    replica.restart(&[]);
    assert_eq!([show(&replica, "KEYS *"), show(&replica, "LRANGE list 0 -1")], [r#"["list"]"#, r#"["a", "b"]"#]);
}

#[test]
fn redis_cli_fetches_a_snapshot_or_its_functions_and_leaves_no_backlog() {
    let Some(redis) = Peer::Redis.require() else { return };
    let primary = ochre().start();
    run(&primary, "DEBUG POPULATE 1000");
    primary.client().call(["FUNCTION", "LOAD", "#!lua name=l\nredis.register_function('f', function() end)"]);
    for (option, keys) in [("--rdb", 1000), ("--functions-rdb", 0)] {
        let folder = tempfile::tempdir().unwrap();
        let mut cli = Command::new(redis.program("cli"));
        let output = cli.args(["-p", &primary.port().to_string(), option]).arg(folder.path().join("dump.rdb")).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
        let copy = Server::peer(redis).unwrap().args(["--dir"]).args([folder.path()]).start();
        assert_eq!((run(&copy, "DBSIZE").integer(), run(&copy, "FUNCTION LIST").items().len()), (keys, 1));
    }
    assert_eq!(figure(&primary, "repl_backlog_active"), 0);
}

#[test]
fn sync_gives_a_snapshot_and_then_the_effects() {
    use std::io::{BufRead, BufReader, Read, Write};
    let primary = ochre().start();
    let mut stream = BufReader::new(std::net::TcpStream::connect(primary.address()).unwrap());
    stream.get_mut().write_all(b"SYNC\r\n").unwrap();
    let header = stream.by_ref().lines().map(Result::unwrap).find(|line| !line.is_empty()).unwrap();
    let mut snapshot = vec![0; header.strip_prefix('$').unwrap().parse().unwrap()];
    stream.read_exact(&mut snapshot).unwrap();
    assert!(snapshot.starts_with(b"REDIS0011"));

    run(&primary, "SADD s a; SPOP s; PUBLISH news hello");
    let expected =
        ["SELECT 0", "SADD s a", "SREM s a", "PUBLISH news hello"].map(|line| encode(line.split(' '))).concat();
    let mut effects = vec![0; expected.len()];
    stream.read_exact(&mut effects).unwrap();
    assert_eq!(effects.escape_ascii().to_string(), expected.escape_ascii().to_string());
}
