//! `maxmemory-clients` and `client-output-buffer-limit`.

use ochre_engine::Next;
use ochre_testkit::{Client, Server, wait_until};

use crate::local::{Local, engine};
use crate::{Connection, ochre};

const MB: usize = 1 << 20;

fn named(server: &Server, name: &str) -> Client {
    let mut client = server.client();
    client.ok(&format!("CLIENT SETNAME {name}"));
    client
}

/// A figure in CLIENT LIST, unless the client is gone.
fn listed(operator: &mut impl Connection, name: &str, field: &str) -> Option<usize> {
    let list = operator.run("CLIENT LIST");
    let line = list.text().lines().find(|line| line.contains(&format!(" name={name} ")))?;
    line.split(' ').find_map(|pair| pair.strip_prefix(field)?.strip_prefix('=')?.parse().ok())
}

/// The connection that saw the server start may not be gone yet.
fn memory_when_alone(operator: &mut Client) -> usize {
    wait_until(|| operator.figure("connected_clients") == 1);
    operator.figure("mem_clients_normal")
}

/// Sends this much of a request that never ends. The server may close the connection meanwhile.
fn half_send(client: &mut Client, bytes: usize) {
    _ = client.try_send_raw(format!("*1\r\n${}\r\n{}", 100 * MB, "x".repeat(bytes)));
}

#[test]
fn the_largest_clients_go_first_but_for_those_with_no_evict() {
    let server = ochre().start();
    let mut operator = server.client();
    let idle = memory_when_alone(&mut operator);
    let sizes = [("small", MB), ("large", 3 * MB), ("medium", 2 * MB), ("exempt", 4 * MB)];
    let clients = sizes.map(|(name, bytes)| {
        let mut client = named(&server, name);
        client.ok(if name == "exempt" { "CLIENT NO-EVICT ON" } else { "CLIENT NO-EVICT OFF" });
        half_send(&mut client, bytes);
        wait_until(|| listed(&mut operator, name, "tot-mem") > Some(bytes));
        client
    });
    wait_until(|| operator.figure("mem_clients_normal").abs_diff(10 * MB) < MB / 8);
    for (limit, survivors) in
        [("8mb", &["small", "medium", "exempt"][..]), ("6% maxmemory 100mb", &["small", "exempt"]), ("1", &["exempt"])]
    {
        operator.ok(&format!("CONFIG SET maxmemory-clients {limit}"));
        let left = sizes.iter().map(|(name, _)| *name).filter(|name| listed(&mut operator, name, "id").is_some());
        assert_eq!(Vec::from_iter(left), survivors, "at {limit}");
    }
    assert_eq!(operator.figure("evicted_clients"), 3);
    drop(clients);
    wait_until(|| operator.figure("mem_clients_normal") == idle);
    operator.ok("CONFIG RESETSTAT");
    assert_eq!(operator.figure("evicted_clients"), 0);
}

#[test]
fn every_way_of_holding_memory_counts() {
    let server = ochre().args(["--maxmemory-clients", "1mb"]).start();
    let mut operator = server.client();
    let idle = memory_when_alone(&mut operator);
    operator.run("SETRANGE long 100000 x");
    let ways = [
        ("MULTI", "SET key #"),
        ("PING", "WATCH #"),
        ("PING", "SUBSCRIBE #"),
        ("PING", "PSUBSCRIBE #"),
        ("PING", "CLIENT TRACKING ON BCAST PREFIX #"),
    ];
    for (first, repeated) in ways {
        let mut client = server.client();
        client.run(first);
        let request = |number| repeated.replace('#', &format!("{number:010000}"));
        let answered = (0..200).take_while(|&number| client.try_call(request(number).split(' ')).is_ok()).count();
        assert!((20..110).contains(&answered), "{answered} of `{repeated}` were answered");
    }
    let mut client = server.client();
    half_send(&mut client, 2 * MB);
    assert_eq!(client.read_until_closed(), b"");
    let mut client = server.client();
    client.send_raw("GET long\r\n".repeat(500));
    wait_until(|| operator.figure("evicted_clients") == ways.len() + 2);
    wait_until(|| operator.figure("mem_clients_normal") == idle);
}

#[test]
fn mail_that_is_never_collected_is_bounded() {
    let listeners = [
        (&["SUBSCRIBE #"][..], "PUBLISH # item", "pubsub"),
        (&["MONITOR"], "GET #", "normal"),
        (&["HELLO 3", "CLIENT TRACKING ON BCAST"], "INCR #", "normal"),
    ];
    for (listen, cause, class) in listeners {
        let limits = [
            ("client-output-buffer-limit", format!("{class} 200kb 0 0"), "client_output_buffer_limit_disconnections"),
            ("maxmemory-clients", "200kb".into(), "evicted_clients"),
        ];
        for (parameter, limit, counter) in limits {
            let (engine, name) = (engine(), "n".repeat(2000));
            let [mut listener, mut writer] = [(); 2].map(|()| Local::new(&engine));
            writer.send_raw(format!("CONFIG SET {parameter} \"{limit}\"\r\n").as_bytes());
            assert_eq!(writer.read().text(), "OK");
            listen.iter().for_each(|line| _ = listener.run(&line.replace('#', &name)));
            // Like a session in a long command, the listener does not run meanwhile.
            let mut write = |times| {
                (0..times).for_each(|_| _ = writer.run(&cause.replace('#', &name)));
                (writer.figure(counter), writer.figure("mem_clients_normal") / 100_000)
            };
            assert_eq!([write(60), write(60)], [(0, 1), (1, 0)], "{listen:?} under {parameter}");
            assert_eq!(listener.execute(), Next::Abort);
        }
    }
}

#[test]
fn the_soft_limit_closes_a_silent_client_that_does_not_read() {
    let server = ochre().start();
    let (mut operator, mut client) = (server.client(), named(&server, "slow"));
    operator.run(&format!("SETRANGE long {MB} x"));
    client.send_raw("GET long\r\n".repeat(100));
    wait_until(|| listed(&mut operator, "slow", "omem") > Some(10 * MB));
    assert_eq!(operator.call(["CONFIG", "SET", "client-output-buffer-limit", "normal 0 1mb 1"]).text(), "OK");
    wait_until(|| operator.figure("client_output_buffer_limit_disconnections") == 1);
    assert_eq!(listed(&mut operator, "slow", "id"), None);
}

#[test]
fn a_frozen_view_counts_once_its_reader_lags() {
    let server = ochre().args(["--maxmemory-clients", "5mb"]).start();
    let (mut operator, mut client) = (server.client(), server.client());
    let elements = format!(" {}", "x".repeat(1000)).repeat(1000);
    (0..30).for_each(|_| _ = operator.run(&format!("RPUSH list{elements}")));
    client.send(["LRANGE", "list", "0", "-1"]);
    wait_until(|| operator.figure("evicted_clients") == 1);
}

#[test]
fn a_reply_that_could_never_fit_is_refused_or_meets_the_output_limit() {
    let server = ochre().start();
    let mut client = server.client();
    ["SADD set a", "HSET hash a 1", "ZADD zset 1 a"].into_iter().for_each(|line| _ = client.run(line));
    for command in ["SRANDMEMBER set", "HRANDFIELD hash", "ZRANDMEMBER zset"] {
        let reply = client.run(&format!("{command} -1000000000000"));
        assert!(reply.is_error() && reply.text().contains("proto-max-bulk-len"), "{reply}");
    }
    assert_eq!(client.call(["CONFIG", "SET", "client-output-buffer-limit", "normal 1mb 0 0"]).text(), "OK");
    assert_eq!(client.run("HRANDFIELD hash -50000").items().len(), 50_000);
    client.send(["HRANDFIELD", "hash", "-999999999"]);
    assert_eq!(client.read_until_closed(), b"");
}
