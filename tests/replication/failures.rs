//! What a replica cannot hold or load is named in both logs, and does no harm.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use ochre_testkit::{Peer, wait_until};

use crate::{assert_same, attach, figure, info, ochre, peer, point, run, show, wait_for_log};

#[test]
fn a_peer_is_told_what_it_cannot_hold_and_syncs_once_that_is_gone() {
    for (kind, write, command, cause) in [
        (
            Peer::Redis,
            "BF.ADD odd a",
            "Redis cannot apply BF.RESERVE odd",
            r#"cannot hold the key "odd", which is a Bloom filter"#,
        ),
        (
            Peer::Valkey,
            "XADD odd IDMP p 1 * f v",
            "Valkey cannot apply XIDMPRECORD odd",
            r#"cannot hold the key "odd", which is a stream"#,
        ),
    ] {
        let Some(replica) = peer(kind) else { continue };
        let (primary, replica) = (ochre().start(), replica.start());
        run(&primary, "SET before 1");
        attach(&replica, &primary);
        run(&primary, &format!("{write}; SET after 1"));
        wait_for_log(&primary, command);
        [&primary, &replica].into_iter().for_each(|server| wait_for_log(server, cause));
        assert_eq!(
            (show(&replica, "KEYS *"), info(&replica, "master_link_status")),
            (r#"["before"]"#.into(), "down".into())
        );
        run(&primary, "DEL odd");
        assert_same(&replica, &primary);
    }
}

#[test]
fn what_ochre_cannot_hold_stops_it_and_is_named_in_both_logs() {
    let Some(redis) = peer(Peer::Redis) else { return };
    let (primary, replica) = (redis.start(), ochre().start());
    run(&primary, "SET before 1");
    attach(&replica, &primary);
    run(&primary, "ARSET odd 0 a");
    for cause in ["unknown command 'ARSET'", "an array"] {
        [&primary, &replica].into_iter().for_each(|server| wait_for_log(server, cause));
    }
    assert_eq!(
        (show(&replica, "KEYS *"), info(&replica, "master_link_status")),
        (r#"["before"]"#.into(), "down".into())
    );
    assert_eq!(figure(&replica, "unexpected_error_replies"), 1);
    run(&primary, "DEL odd");
    assert_same(&replica, &primary);
}

#[test]
fn nothing_is_applied_past_a_database_that_the_replica_lacks() {
    for (is_read_only, writes) in
        [("yes", "SELECT 9; FLUSHDB; SET k wrong"), ("no", "MULTI; SET j 1; SELECT 9; SET k wrong; EXEC")]
    {
        let (primary, replica) =
            (ochre().start(), ochre().args(["--databases", "4", "--replica-read-only", is_read_only]).start());
        attach(&replica, &primary);
        run(&primary, &format!("SET k right; {writes}"));
        for cause in ["DB index is out of range", "it uses database 9, which needs 'databases' raised from 4"] {
            [&primary, &replica].into_iter().for_each(|server| wait_for_log(server, cause));
        }
        assert_eq!(show(&replica, "GET k"), r#""right""#);
    }
}

#[test]
fn a_stream_that_has_selected_such_a_database_is_not_joined() {
    let ((primary, middle), replica) = (crate::pair(), ochre().args(["--databases", "4"]).start());
    run(&primary, "SELECT 9; SET k v; DEL k");
    assert_same(&middle, &primary);
    point(&replica, &middle);
    wait_for_log(&replica, "it uses database 9");
}

#[test]
fn a_snapshot_that_fails_to_load_leaves_the_files_and_their_data() {
    for (files, path) in
        [(["--save", "3600 1"], "dump.rdb"), (["--appendonly", "yes"], "appendonlydir/appendonly.aof.manifest")]
    {
        let (primary, mut replica) =
            (ochre().start(), ochre().args(files).args(["--script-memory-limit", "2mb"]).start());
        run(&replica, "SET own 1; SAVE");
        let before = fs::read(replica.dir().join(path)).unwrap();
        let library =
            format!("#!lua name=large\nredis.register_function('f', function() return '{}' end)", "x".repeat(4 << 20));
        assert!(!primary.client().call(["FUNCTION", "LOAD", &library]).is_error());
        run(&primary, "DEBUG POPULATE 100");
        point(&replica, &primary);
        [&primary, &replica].into_iter().for_each(|server| wait_for_log(server, "a library fails"));
        assert_eq!(fs::read(replica.dir().join(path)).unwrap(), before);
        wait_until(|| !replica.client().run("REPLICAOF NO ONE").is_error());
        assert_eq!(show(&replica, "KEYS *"), r#"["own"]"#);
        _ = replica.client().try_call(["SHUTDOWN"]);
        replica.restart(&[]);
        assert_eq!(show(&replica, "KEYS *"), r#"["own"]"#);
    }
}

#[test]
fn functions_from_one_peers_dump_reach_the_other_and_long_strings_any_replica() {
    let (Some(redis), Some(valkey)) = (peer(Peer::Redis), peer(Peer::Valkey)) else { return };
    let [source, primary, replica, strict] =
        [redis, ochre(), valkey, ochre().args(["--proto-max-bulk-len", "1mb"])].map(|it| it.start());
    [&replica, &strict].into_iter().for_each(|replica| attach(replica, &primary));
    source.client().call(["FUNCTION", "LOAD", "#!lua name=l\nredis.register_function('f', function() end)"]);
    assert!(!primary.client().call([&b"FUNCTION"[..], b"RESTORE", run(&source, "FUNCTION DUMP").bytes()]).is_error());
    assert_eq!(run(&primary, "SETRANGE long 2000000 x; WAIT 2 0").integer(), 2);
    assert_eq!((run(&replica, "FUNCTION LIST").items().len(), figure(&primary, "sync_full")), (1, 2));
}

#[test]
fn a_transfer_that_is_cut_short_or_damaged_changes_nothing() {
    let (source, replica) = (ochre().start(), ochre().start());
    run(&source, "DEBUG POPULATE 1000; SAVE");
    run(&replica, "SET saved 1; SAVE; SET unsaved 1");
    let [sound, before] = [&source, &replica].map(|server| fs::read(server.dir().join("dump.rdb")).unwrap());
    let mut damaged = sound.clone();
    let place = damaged.windows(7).position(|bytes| bytes == b"value:5").unwrap();
    damaged[place] ^= 1;

    for (sent, cause) in [(&sound[..sound.len() / 2], "closed the connection"), (&damaged[..], "checksum")] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        run(&replica, &format!("REPLICAOF 127.0.0.1 {}", listener.local_addr().unwrap().port()));
        let (mut link, _) = listener.accept().unwrap();
        link.write_all(b"+OK\r\n+OK\r\n+OK\r\n").unwrap();
        // The last word of PSYNC.
        assert!(BufReader::new(&link).lines().any(|line| line.unwrap() == "-1"));
        write!(link, "+FULLRESYNC {} 0\r\n\n${}\r\n", "a".repeat(40), sound.len()).unwrap();
        link.write_all(sent).unwrap();
        drop(link);
        wait_for_log(&replica, cause);
        assert_eq!(show(&replica, "DBSIZE"), ":2");
        assert_eq!(fs::read(replica.dir().join("dump.rdb")).unwrap(), before);
        wait_until(|| fs::read_dir(replica.dir()).unwrap().count() == 2);
    }
}

#[test]
fn a_primary_that_cannot_write_the_snapshot_says_so_and_goes_on_taking_writes() {
    let folder = tempfile::tempdir().unwrap();
    let (primary, replica) =
        (ochre().args(["--save", "3600 1", "--dir"]).args([folder.path()]).start(), ochre().start());
    fs::remove_dir(folder.path()).unwrap();
    point(&replica, &primary);
    [&primary, &replica].into_iter().for_each(|server| wait_for_log(server, "the snapshot cannot be written"));
    run(&primary, "SET k v");
    fs::create_dir(folder.path()).unwrap();
    assert_same(&replica, &primary);
}
