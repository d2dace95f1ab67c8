//! Each limit is crossed in a process that the kernel would refuse more memory, while a bystander is served.

mod numbers;
mod payloads;

use std::process::Command;

use ochre_testkit::{Client, Server, ServerBuilder, encode, wait_until};

use crate::scripts::wait_until_busy;
use crate::{Connection, ochre};

const MB: usize = 1 << 20;
/// Stacks count, and so does each thread's share of the allocator at its largest.
const CAP_BYTES: usize = 500 * MB;
const LIMITS: &str = "
    maxmemory 48mb
    maxmemory-clients 24mb
    proto-max-bulk-len 4mb
    client-query-buffer-limit 6mb
    client-output-buffer-limit normal 16mb 0 0 pubsub 4mb 0 0
    script-memory-limit 8mb
    save ''";
const TOO_LARGE: &str = "OOM the value would be larger than 'maxmemory'";

/// A server that must outlast the test.
struct Capped {
    server: Server,
    bystander: Client,
}

impl Capped {
    fn start() -> Self {
        let server = start_capped(ochre().config(LIMITS));
        let mut bystander = server.client();
        bystander.ok("SET bystander safe");
        Self { server, bystander }
    }

    #[track_caller]
    fn assert_serves(&mut self, case: &str) {
        let reply = self.bystander.try_call(["GET", "bystander"]).map(|reply| reply.value.to_string());
        assert_eq!(reply.ok().as_deref(), Some("\"safe\""), "after {case:.200}");
        // A debug build survives a panic on a worker.
        assert!(!self.server.log().contains("panicked"), "after {case:.200}");
    }

    #[track_caller]
    fn assert_refuses(&mut self, command: impl IntoIterator<Item: AsRef<[u8]>>, cause: &str) {
        let request = encode(command);
        let (mut client, case) = (self.server.client(), request[..request.len().min(150)].escape_ascii().to_string());
        client.send_raw(request);
        let reply = client.try_read().map(|reply| reply.value.to_string());
        assert!(
            reply.as_ref().is_ok_and(|it| it.starts_with('-') && it.contains(cause)),
            "{case}: {:.200}",
            format!("{reply:?}")
        );
        self.assert_serves(&case);
    }

    /// Waits for the log to say that `client` is closed for `parameter`.
    #[track_caller]
    fn assert_closes(&mut self, parameter: &str, provoke: impl FnOnce(&mut Client)) {
        let mut client = self.server.client();
        let start = format!("Closing client {} at", client.run("CLIENT ID").integer());
        provoke(&mut client);
        wait_until(|| self.server.exit_status().is_some() || self.server.log().contains(&start));
        assert!(self.server.log().lines().any(|line| line.contains(&start) && line.ends_with(parameter)));
        client.read_until_closed();
        self.assert_serves(parameter);
    }
}

fn start_capped(builder: ServerBuilder) -> Server {
    let server = builder.args(["--workers", "2"]).start();
    let limits = [format!("--pid={}", server.pid()), format!("--data={CAP_BYTES}"), "--core=0".into()];
    assert!(Command::new("prlimit").args(limits).status().expect("util-linux is installed").success());
    server
}

#[test]
fn the_cap_ends_a_server_without_limits() {
    let mut server = start_capped(ochre());
    server.client().send(["SETRANGE", "key", &CAP_BYTES.to_string(), "x"]);
    assert!(!server.wait_for_exit().success() && server.log().contains("memory allocation"));
}

#[test]
fn half_sent_requests() {
    let mut capped = Capped::start();
    let mut client = capped.server.client();
    client.send_raw(format!("*1\r\n${}\r\n", 4 * MB + 1));
    assert_eq!(client.read_until_closed(), b"-ERR Protocol error: invalid bulk length\r\n");

    let claim = format!("*2147483647\r\n${}\r\n", 4 * MB);
    let mut claimants = Vec::from_iter((0..200).map(|_| capped.server.client()));
    claimants.iter_mut().for_each(|client| client.send_raw(&claim));
    capped.assert_serves("claims");
    assert_eq!(capped.bystander.figure("evicted_clients"), 0);
    let part = vec![b'x'; 3 * MB];
    claimants.iter_mut().for_each(|client| _ = client.try_send_raw(&part));
    wait_until(|| capped.bystander.figure("evicted_clients") >= claimants.len() - 24 / 3);
    drop(claimants);
    wait_until(|| capped.bystander.figure("connected_clients") == 1);

    let words = "$0\r\n\r\n".repeat(MB + 1000);
    capped.assert_closes("client-query-buffer-limit", |client| {
        _ = client.try_send_raw("*9999999\r\n".to_owned() + &words)
    });
    let queued = encode([&b"ECHO"[..], &part]).repeat(3);
    capped.assert_closes("client-query-buffer-limit", |client| {
        _ = client.try_send_raw([b"MULTI\r\n", &queued[..]].concat())
    });
}

#[test]
fn listeners_that_never_read() {
    let mut capped = Capped::start();
    let (mut talker, message) = (capped.server.client(), "m".repeat(MB / 4));
    for listen in ["SUBSCRIBE news", "PSUBSCRIBE n*", "MONITOR"] {
        let closed = talker.figure("client_output_buffer_limit_disconnections");
        capped.assert_closes("client-output-buffer-limit", |listener| {
            listener.run(listen);
            wait_until(|| {
                talker.pipeline([["PUBLISH", "news", &message]; 4]);
                talker.figure("client_output_buffer_limit_disconnections") > closed
            });
        });
    }
}

#[test]
fn short_requests_for_long_replies() {
    let mut capped = Capped::start();
    let (mut client, long) = (capped.server.client(), "x".repeat(2 * MB));
    for line in ["SET long", "HSET hash f", "RPUSH list", "XADD stream * f"] {
        assert!(!client.call(line.split(' ').chain([&*long])).is_error());
    }
    client.ok(&format!("SET short {:.16000}", long));
    let lines = |text: &str| Vec::from_iter(text.split(';').flat_map(|line| encode(line.split(' '))));
    let repeated = ["GETRANGE long 0 -1", "HGETALL hash", "LINDEX list 0", "XRANGE stream - +"];
    let transactions = repeated.map(|line| format!("MULTI;{}EXEC", format!("{line};").repeat(400)));
    let mut requests = Vec::from_iter(transactions.iter().map(|text| lines(text)));
    requests.push(lines(&format!("MGET{}", " short".repeat(50_000))));
    requests.push(lines(&format!("HMGET hash{}", " f".repeat(1000))));
    requests.push(lines("SRANDMEMBER set -4000000"));
    client.run("SADD set member");
    requests.push(lines(&format!("MULTI;{}EXEC", "EVAL return(redis.call('GET','long')) 0;".repeat(300))));
    for request in &requests {
        capped.assert_closes("client-output-buffer-limit", |client| client.send_raw(request));
    }

    let mut muted = capped.server.client();
    muted.send_raw([lines("CLIENT REPLY SKIP"), requests[5].clone(), lines("PING")].concat());
    assert_eq!(muted.read().text(), "PONG");
    let script = "return redis.call('HMGET', 'hash', unpack(ARGV))";
    capped.assert_refuses(["EVAL", script, "0"].into_iter().chain(["f"; 1000]), "script-memory-limit");

    assert_eq!(client.call(["CONFIG", "SET", "client-output-buffer-limit", "normal 0 0 0"]).text(), "OK");
    capped.assert_closes("maxmemory-clients", |client| client.send_raw(&requests[0]));
}

#[test]
fn short_requests_for_large_values() {
    let mut capped = Capped::start();
    let mut client = capped.server.client();
    client.call(["RPUSH", "long", &"x".repeat(2 * MB)]);
    client.run(&format!("RPUSH ones{}", " 1".repeat(1000)));
    client.run(&format!("SETRANGE value:1 {} x", 4 * MB - 1));
    client.ok("BF.RESERVE filter 0.000000001 2000 EXPANSION 32768");
    let items = String::from_iter((0..2100).map(|item| format!(" {item}")));
    for (line, cause) in [
        ("SETRANGE key 4194304 x", "proto-max-bulk-len"),
        ("APPEND value:1 x", "proto-max-bulk-len"),
        ("SETBIT key 33554432 1", "bit offset"),
        ("BITFIELD key SET u8 #4194304 1", "bit offset"),
        ("LCS value:1 value:1", "proto-max-bulk-len"),
        ("BF.RESERVE key 0.01 1000000000", TOO_LARGE),
        ("BF.INSERT key CAPACITY 1000000000 ITEMS a", TOO_LARGE),
        (&format!("BF.MADD filter{items}"), TOO_LARGE),
        (&format!("SORT long ALPHA{} STORE key", " GET #".repeat(1000)), TOO_LARGE),
        ("SORT ones GET value:* STORE key", TOO_LARGE),
        ("SORT ones BY value:* ALPHA", TOO_LARGE),
    ] {
        capped.assert_refuses(line.split(' '), cause);
    }
    assert_eq!(client.run("EXISTS key").integer() + client.run("BF.CARD filter").integer(), 0);

    client.ok("BF.RESERVE dumped 0.01 10000000");
    let header = client.run("BF.SCANDUMP dumped 0").items()[1].clone();
    client.run("DEL long dumped value:1");
    client.ok("CONFIG SET maxmemory 11mb");
    wait_until(|| !client.run("SET key value").is_error());
    capped.assert_refuses([&b"BF.LOADCHUNK"[..], b"dumped", b"1", header.bytes()], TOO_LARGE);
}

#[test]
fn deep_nesting_and_runaway_scripts() {
    let mut capped = Capped::start();
    for (script, cause) in [
        ("cjson.decode(('['):rep(1e6))", "too many nested"),
        ("local t = {} t[1] = t cjson.encode(t)", "excessive nesting"),
        ("cmsgpack.unpack(('\\145'):rep(1e6))", "stack overflow"),
        ("string.find(('a'):rep(1e6), ('a?'):rep(1e6))", "pattern too complex"),
        ("local function f() return 1 + f() end f()", "stack overflow"),
        ("local function f() coroutine.wrap(f)() end f()", "stack overflow"),
        ("local t = {} while true do t = {t} end", "script-memory-limit"),
        ("local s = 'x' while true do s = s .. s end", "script-memory-limit"),
        ("return ('x'):rep(2^31 - 1)", "script-memory-limit"),
        ("local t = {('x'):rep(1000)} for i = 1, 15 do t = {t, t, t, t} end return t", "script-memory-limit"),
    ] {
        capped.assert_refuses(["EVAL", script, "0"], cause);
    }
    capped.assert_refuses(["FUNCTION", "LOAD", "#!lua name=spin\nwhile true do end"], "FUNCTION LOAD timeout");

    let mut client = capped.server.client();
    client.send(["EVAL", "local t = {} t[1] = t return t", "0"]);
    client.close_for_writing();
    assert!(client.read_until_closed().ends_with(b"*1\r\n-ERR reached lua stack limit\r\n"));

    let mut client = capped.server.client();
    client.ok(&format!("SET {} value", "a".repeat(100_000)));
    for pattern in ["a*".repeat(900) + "b", "a*".repeat(50_000), "[".repeat(100_000)] {
        assert!(client.call(["KEYS", &pattern]).items().is_empty());
    }

    client.ok("CONFIG SET busy-reply-threshold 20");
    client.send(["EVAL", "while true do end", "0"]);
    wait_until_busy(&mut capped.bystander);
    capped.bystander.ok("SCRIPT KILL");
    assert!(client.read().text().contains("Script killed"));
    capped.assert_serves("a kill");
}
