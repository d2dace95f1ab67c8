//! sentinel.conf: starting from it, and rewriting it.

use std::fs;
use std::process::Command;

use ochre_testkit::{Deployment, Server, Value, free_port, wait_until};

use crate::{LOOPBACK, fail_over, ochre, ok, redis, sentinel};

#[test]
fn each_kind_of_sentinel_resumes_from_the_file_of_the_other() {
    let Some(redis) = redis() else { return };
    let lines =
        "# Be quick.\nSENTINEL failover-timeout m 3000\nsentinel rename-command m \"a b\" c\nuser u on >p +@all\n";
    let mut deployment = Deployment::start(&[redis.clone(), redis.clone()], &[ochre(), ochre()], LOOPBACK, lines);
    fail_over(&mut deployment);
    let facts = |server: &Server| {
        let mut client = server.client();
        assert_eq!(client.run("AUTH u p").text(), "OK");
        let primary = client.run("SENTINEL MASTER m");
        let fields = ["port", "config-epoch", "num-slaves", "num-other-sentinels", "failover-timeout"];
        (client.run("SENTINEL MYID"), fields.map(|field| primary.get(field).cloned()))
    };
    let expected = facts(&deployment.sentinels[0]);
    deployment.sentinels.iter_mut().for_each(Server::kill);
    for program in [redis, ochre()] {
        let file = fs::read_to_string(deployment.sentinels[0].config_path()).unwrap();
        assert!(file.contains("# Be quick.\n") && file.contains("rename-command m \"a b\" c\n"), "{file}");
        deployment.sentinels.insert(0, sentinel(&program, &file).0);
        assert_eq!(facts(&deployment.sentinels[0]), expected);
        deployment.sentinels[0].kill();
    }
}

#[test]
fn a_vote_outlives_a_kill_and_is_not_given_unless_it_is_stored() {
    let port = free_port();
    let ask = |epoch, id| format!("SENTINEL IS-MASTER-DOWN-BY-ADDR {LOOPBACK} {port} {epoch} {id}");
    let vote = |id, epoch| [Value::bulk(id), Value::Integer(epoch)];
    let (mut first, mut client) = sentinel(&ochre(), &format!("sentinel monitor m {LOOPBACK} {port} 2\n"));
    assert_eq!(client.run(&ask(7, "a")).items()[1..], vote("a", 7));
    first.kill();

    let (second, mut client) = sentinel(&ochre(), &fs::read_to_string(first.config_path()).unwrap());
    assert_eq!(client.run(&ask(7, "b")).items()[1..], vote("*", 7));
    let file = second.config_path();
    fs::remove_file(&file).and(fs::create_dir(&file)).unwrap();
    assert_eq!(client.run(&ask(8, "b")).items()[1..], vote("*", 7));
    assert_eq!(client.run("SENTINEL FLUSHCONFIG").text(), "ERR Failed to save config file. Check server logs.");
    assert!(second.log().contains("and so cannot vote"));

    fs::remove_dir(&file).unwrap();
    wait_until(|| fs::read_to_string(&file).is_ok_and(|text| text.contains("leader-epoch m 8")));
    assert_eq!(client.run(&ask(8, "c")).items()[1..], vote("b", 8));
}

#[test]
fn a_rewrite_changes_only_what_has_changed() {
    let port = free_port();
    let head = |quorum| {
        format!(
            "\u{feff}# Ours\r\n\r\n  Sentinel  down-after-milliseconds 'm' 5000\r\n# Why\r\nsentinel monitor m {LOOPBACK} {port} {quorum}\r\nsentinel parallel-syncs m 1\r\n# End\r\n"
        )
    };
    let (server, mut client) = sentinel(&ochre(), &head(2));
    let read = || fs::read_to_string(server.config_path()).unwrap();
    let first = read();
    ok(&mut client, "SENTINEL SET m quorum 3 auth-pass secret");
    ok(&mut client, "SENTINEL SET m quorum 4");
    assert_eq!(read(), first.replace(&head(2), &head(4)) + "sentinel auth-pass m secret\r\n");
    assert!(first.starts_with(&head(2)) && !server.log().contains("secret"));

    // Someone is in the middle of an edit.
    fs::write(server.config_path(), read() + "requirepass \"unfini").unwrap();
    ok(&mut client, "SENTINEL REMOVE m");
    assert!(read().contains("unfini") && !read().contains(" m "), "{}", read());
}

#[test]
fn a_start_that_cannot_work_names_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("good.conf"), "sentinel announce-port 1\n").unwrap();
    fs::write(folder.path().join("bad.conf"), "\nsentinel monitor m localhost 1 1\n").unwrap();
    for (arguments, cause) in [
        ("--sentinel", "it needs a configuration file"),
        ("sentinel", "it needs a configuration file"),
        ("sentinel none.conf", "none.conf: No such file"),
        ("good.conf", "good.conf:1: a 'sentinel' line needs the option --sentinel"),
        ("sentinel bad.conf", "bad.conf:2: bad 'sentinel monitor': expected an IP address, since a host name needs"),
        ("--sentinel bad.conf", "bad.conf:2: "),
        ("good.conf --sentinel --sentinel announce-port x", "command line: bad 'sentinel announce-port'"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ochre"));
        command.args(arguments.split(' ')).args(["--bind", LOOPBACK, "--port", &free_port().to_string()]);
        let output = command.current_dir(&folder).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(cause), "{arguments}: {message}");
    }
}

#[test]
fn shutdown_and_sigterm_end_it_and_leave_no_data_file() {
    for by_signal in [false, true] {
        let (mut server, mut client) = sentinel(&ochre(), "appendonly yes\n");
        if by_signal {
            server.signal("TERM")
        } else {
            client.send(["SHUTDOWN"])
        }
        assert!(server.wait_for_exit().success());
        assert_eq!(fs::read_dir(server.dir()).unwrap().count(), 2, "only the log and the configuration are there");
    }
}
