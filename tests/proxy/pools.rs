//! In twemproxy's place.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::Duration;

use ochre_testkit::{Client, Server, Value, free_port, wait_until};

use crate::commands::{passes_messages, scan_all, scan_watching};
use crate::{OCHRE, converse, fill, keys, ochre, pool, proxy_for_file, with_keys};

fn three() -> [Server; 3] {
    [(); 3].map(|()| ochre().start())
}

fn a_key_of(server: &Server) -> String {
    server.client().run("RANDOMKEY").text().into()
}

/// Waits for `line` in the log.
fn reload(proxy: &mut Server, file: &str, line: &str) {
    let before = proxy.log().matches(line).count();
    fs::write(proxy.config_path(), file.replace("{port}", &proxy.port().to_string())).unwrap();
    proxy.signal("HUP");
    wait_until(|| proxy.log().matches(line).count() > before);
}

#[test]
fn a_pool_is_one_server_for_keys_that_lie_together() {
    let servers = three();
    let proxy = proxy_for_file(&pool(&servers, "hash: md5, hash_tag: \"{}\", server_connections: 4")).start();
    let (mut client, keys) = (proxy.client(), keys(1000));
    fill(&mut client, &keys);
    assert_eq!(client.call(with_keys("MGET", &keys)).items(), Vec::from_iter(keys.iter().map(Value::bulk)));
    assert_eq!(scan_all(&mut client), BTreeSet::from_iter(keys));
    let [one, other] = [0, 1].map(|index| a_key_of(&servers[index]));
    let lines = format!(
        r#"DBSIZE => :1000
           RENAME {one} {other} => -CROSSSLOT Keys in request don't hash to the same server
           EVAL return(redis.call('EXISTS',unpack(KEYS))) 2 {one} {other} => :1
           FLUSHALL => -ERR the proxy does not pass on 'flushall'...
           AUTH x => -ERR Client sent AUTH, but no password is set
           WATCH {{t}}a => +OK
           MULTI => +OK
           RPUSH {{t}}b x => +QUEUED
           EXEC => [:1]
           BLMOVE {{t}}b {{t}}c LEFT LEFT 0 => "x""#
    );
    converse(&mut client, &lines);
    passes_messages(&proxy);
}

#[test]
fn a_dead_or_silent_server_fails_its_own_keys_and_gets_no_write_twice() {
    let mut servers = three();
    let proxy = proxy_for_file(&pool(&servers, "hash: md5, timeout: 2000")).start();
    let mut client = proxy.client();
    fill(&mut client, &keys(100));
    let [live, dead, silent] = servers.each_ref().map(a_key_of);
    servers[1].kill();
    wait_until(|| client.call(["GET", &dead]).to_string().starts_with("-ERR the proxy cannot reach"));
    servers[2].signal("STOP");
    let replies = client.pipeline([["APPEND", &silent, "!"], ["APPEND", &dead, "!"], ["APPEND", &live, "!"]]);
    assert!(replies[0].to_string().ends_with("may or may not have run the command: it timed out"), "{replies:?}");
    assert_eq!((replies[1].is_error(), replies[2].integer()), (true, live.len() as i64 + 1));

    servers[2].signal("CONT");
    wait_until(|| client.call(["GET", &silent]) == Value::bulk(format!("{silent}!")));
    servers[1].restart(&[]);
    assert!(client.call(["GET", &dead]).is_null());
    assert_eq!(client.call(["GET", &silent]).text(), format!("{silent}!"));
}

#[test]
fn a_server_that_keeps_failing_is_ejected_and_later_taken_back() {
    let mut servers = three();
    let settings = "hash: md5, auto_eject_hosts: true, server_failure_limit: 3, server_retry_timeout: 1500";
    let proxy = proxy_for_file(&pool(&servers, settings)).start();
    let (mut client, keys) = (proxy.client(), keys(100));
    fill(&mut client, &keys);
    let (orphan, others) = (a_key_of(&servers[1]), 100 - servers[1].client().run("DBSIZE").integer());
    servers[1].kill();
    let mut failures = 0;
    wait_until(|| {
        let has_failed = client.call(["SET", &orphan, "elsewhere"]).is_error();
        failures += usize::from(has_failed);
        !has_failed
    });
    assert_eq!(failures, 3);
    // Under ketama no other key has moved.
    wait_until(|| client.call(with_keys("EXISTS", &keys)) == Value::Integer(others + 1));
    servers[1].restart(&[]);
    wait_until(|| client.call(["GET", &orphan]).is_null());
}

#[test]
fn sighup_changes_the_pools_under_their_clients_or_else_nothing() {
    let (servers, second_port) = (three(), free_port());
    let mut proxy = proxy_for_file(&pool(&servers[..1], "")).start();
    let mut client = proxy.client();
    let mut reload = |file: String, line| reload(&mut proxy, &file, line);
    let second = |listen: &str| pool(&servers[2..], "").replace("pool:", "two:").replace("127.0.0.1:{port}", listen);
    let with_second = |listen: String| pool(&servers[1..2], "") + &second(&listen);
    converse(&mut client, "SET a 1 => +OK");

    reload(pool(&servers[1..2], "hash: none"), "line 4: hash");
    reload(with_second(servers[0].address().to_string()), "cannot listen on");
    converse(&mut client, r#"GET a => "1""#);

    reload(with_second(format!("127.0.0.1:{second_port}")), "Reloaded");
    let mut other = Client::connect(("127.0.0.1", second_port)).unwrap();
    converse(&mut client, "INCR a => :1");
    converse(&mut other, "INCR a => :1");
    assert!(servers.iter().all(|server| server.client().run("GET a").text() == "1"));

    let socket = servers[0].dir().join("two.sock");
    reload(with_second(format!("{} 0600", socket.display())), "Reloaded");
    assert_eq!(other.read_until_closed(), b"");
    converse(&mut Client::connect_unix(&socket).unwrap(), "INCR a => :2");
    proxy.signal("TERM");
    assert!(proxy.wait_for_exit().success() && !socket.exists());
}

#[test]
fn a_server_under_two_names_counts_once() {
    let server = ochre().start();
    let proxy = proxy_for_file(&pool([&server; 2], "")).start();
    converse(&mut proxy.client(), "SET a 1 => +OK \n DBSIZE => :1 \n KEYS * => [\"a\"]");
}

#[test]
fn a_scan_misses_no_key_of_the_servers_that_stay() {
    let servers = three();
    let mut proxy = proxy_for_file(&pool(&servers, "hash: md5")).start();
    let (mut client, keys) = (proxy.client(), keys(3000));
    fill(&mut client, &keys);
    let mut samples = Some(servers.each_ref().map(|server| scan_all(&mut server.client())));
    let found = scan_watching(&mut client, |found| {
        let is_begun = |keys: &BTreeSet<String>| !keys.is_disjoint(found);
        // The server that is done leaves while the second is being scanned.
        if let Some(samples) = samples.take_if(|samples| samples.iter().filter(|keys| is_begun(keys)).count() == 2) {
            let staying = servers.iter().zip(samples).filter(|(_, keys)| !keys.is_subset(found));
            reload(&mut proxy, &pool(staying.map(|(server, _)| server), ""), "Reloaded");
        }
    });
    assert_eq!((found.len(), samples), (keys.len(), None));
}

#[test]
fn a_blocked_client_is_told_when_its_key_has_gone_to_another_server() {
    let servers = [(); 2].map(|()| ochre().start());
    let settings = "hash: md5, auto_eject_hosts: true, server_failure_limit: 1";
    let mut proxy = proxy_for_file(&pool(&servers[..1], settings)).start();
    let mut waiters = Vec::from_iter(keys(10).into_iter().map(|key| (proxy.client(), key)));
    waiters.iter_mut().for_each(|(waiter, key)| waiter.send(["BLPOP", key, "0"]));
    wait_until(|| servers[0].client().info("blocked_clients") == "10");
    reload(&mut proxy, &pool(&servers, settings), "Reloaded");
    for (mut waiter, key) in waiters {
        proxy.client().call(["RPUSH", &key, "job"]);
        let (reply, has_gone) = (waiter.read(), servers[1].client().call(["EXISTS", &key]).integer() == 1);
        let end = if has_gone { "another server has the key now" } else { "\"job\"]" };
        assert!(reply.to_string().ends_with(end), "{reply}");
    }
    assert!((1..10).contains(&servers[1].client().run("DBSIZE").integer()));
    assert!(!proxy.log().contains("Ejecting"));
}

#[test]
fn what_any_server_can_answer_stops_going_to_a_silent_one() {
    let mut servers = [(); 2].map(|()| ochre().start());
    let proxy = proxy_for_file(&pool(&servers, "")).args(["--workers", "1"]).start();
    servers[0].signal("STOP");
    wait_until(|| {
        let mut client = proxy.client();
        client.send(["MULTI"]);
        !client.is_silent_for(Duration::from_millis(100)) && !client.read().is_error()
    });
}

#[test]
fn a_mistake_on_the_command_line_or_a_pool_for_memcached_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let file = "cache:\n  listen: 127.0.0.1:1\n  servers:\n   - 127.0.0.1:2:1\n";
    fs::write(folder.path().join("memcached.yml"), file).unwrap();
    fs::write(folder.path().join("redis.yml"), format!("{file}  redis: true\n")).unwrap();
    for (arguments, is_sound, message) in [
        ("-t -c redis.yml", true, "The file is sound"),
        ("-c memcached.yml", false, "line 1: the pool \"cache\" lacks 'redis: true', so it is for memcached"),
        ("-c none.yml", false, "cannot use \"none.yml\": No such file"),
        ("-t -c redis.yml --requirepass x", false, "unexpected argument '--requirepass'"),
        ("-t -c redis.yml --workers none", false, "workers"),
        ("-t -c redis.yml --tls-cert-file x", false, "no effect without --tls-clients"),
        ("--cluster 127.0.0.1:1", false, "--listen"),
        ("--cluster nowhere --listen 127.0.0.1:1", false, "neither HOST:PORT nor"),
    ] {
        let output = Command::new(OCHRE).arg("proxy").args(arguments.split(' ')).current_dir(&folder).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success() == is_sound && text.contains(message), "{arguments}: {text}");
    }
}
