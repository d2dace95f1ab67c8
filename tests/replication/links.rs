//! Passwords, TLS, announced addresses and time-outs.

use std::fs;

use ochre_testkit::{Authority, Peer, free_port, wait_until};

use crate::{assert_same, attach, catch_up, figure, info, ochre, pair, peer, point, run, run_on, show, wait_for_log};

#[test]
fn a_replica_logs_in_as_a_user_with_just_the_rights_that_redis_documents() {
    let (primary, replica) = (ochre().start(), ochre().start());
    let mut admin = primary.client();
    run_on(&mut admin, "SET k v; ACL SETUSER copier on >secret +psync +replconf +ping; CONFIG SET requirepass other");
    point(&replica, &primary);
    wait_for_log(&replica, "it refuses to sync: NOAUTH");
    run(&replica, "CONFIG SET masteruser copier masterauth wrong-guess");
    wait_for_log(&replica, "it refuses masteruser and masterauth: WRONGPASS");
    run(&replica, "CONFIG SET masterauth secret");
    wait_until(|| show(&replica, "GET k") == r#""v""#);
    assert!(!replica.log().contains("wrong-guess"));

    run_on(&mut admin, "ACL DELUSER copier");
    wait_until(|| info(&replica, "master_link_status") == "down");
}

#[test]
fn the_link_runs_over_tls_to_and_from_redis() {
    let Some(redis) = peer(Peer::Redis) else { return };
    let authority = Authority::new("ours");
    for builders in [[ochre(), redis.clone()], [redis, ochre()]] {
        let [(primary, port), (replica, replica_port)] = builders.map(|builder| {
            let port = free_port();
            let tls = authority.server_args(&authority.issue("node"), port);
            (builder.args(tls).args(["--tls-replication", "yes"]).start(), port)
        });
        run(&primary, "DEBUG POPULATE 2000 key 1000");
        run(&replica, &format!("REPLICAOF 127.0.0.1 {port}"));
        crate::flood(&primary, 2048);
        // Redis counts a replica that is still loading for writes that came before its snapshot.
        catch_up(&replica, &primary);
        assert_eq!(run(&primary, "SET k v; WAIT 1 0").integer(), 1);
        assert_same(&replica, &primary);
        assert!(info(&primary, "slave0").contains(&format!("port={replica_port},")));
    }
}

#[test]
fn a_replica_is_listed_under_the_address_that_it_announces() {
    let announced = ["--replica-announce-ip", "cache-2.example", "--replica-announce-port", "7"];
    let (primary, replica) = (ochre().start(), ochre().args(announced).start());
    attach(&replica, &primary);
    assert!(info(&primary, "slave0").starts_with("ip=cache-2.example,port=7,state=online,offset=0,lag="));
    assert_eq!(show(&primary, "ROLE"), r#"["master", :0, [["cache-2.example", "7", "0"]]]"#);
    for option in ["ip-address a,port=1", "ip-address a\r\nrole:master"] {
        assert!(primary.client().call(["REPLCONF"].into_iter().chain(option.split(' '))).is_error());
    }
}

#[test]
fn each_side_gives_up_a_silent_other_and_pings_keep_an_idle_link() {
    let (mut primary, mut replica) = pair();
    for server in [&primary, &replica] {
        run(server, "CONFIG SET repl-timeout 2 repl-ping-replica-period 1 timeout 1");
    }
    wait_until(|| figure(&replica, "master_repl_offset") >= 3 * 14);

    replica.signal("STOP");
    wait_for_log(&primary, "nothing has come from it for repl-timeout");
    replica.signal("CONT");
    wait_until(|| figure(&primary, "sync_partial_ok") > 0);
    catch_up(&replica, &primary);
    primary.signal("STOP");
    wait_for_log(&replica, "it has not answered for repl-timeout");
    primary.signal("CONT");
    assert_same(&replica, &primary);
    assert_eq!(figure(&primary, "sync_full"), 1);
}

#[test]
fn the_role_is_written_to_the_configuration_file_and_taken_out_again() {
    let (primary, replica) = (ochre().start(), ochre().config("# mine\n").start());
    let line = format!("replicaof localhost {}", primary.port());
    run(&replica, &format!("{line}; CONFIG REWRITE"));
    catch_up(&replica, &primary);
    assert!(fs::read_to_string(replica.config_path()).unwrap().contains(&line));
    // As Sentinel does it.
    run(
        &replica,
        "MULTI; SLAVEOF NO ONE; CONFIG REWRITE; CLIENT KILL TYPE normal; CLIENT KILL TYPE pubsub; EXEC; SET k v",
    );
    assert!(!fs::read_to_string(replica.config_path()).unwrap().contains("replicaof localhost"));
}
