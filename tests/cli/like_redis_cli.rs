//! Both clients get the same arguments and input, and must give the same output, messages and exit status.

use std::fs;
use std::process::Command;

use fastrand::Rng;
use ochre_testkit::{Authority, Cluster, Peer, Server, free_port};

use crate::terminal::Terminal;
use crate::{Outcome, cli, ochre, run};

const FORMATS: [&str; 9] =
    ["", "--no-raw", "--no-raw -3", "--raw -3", "--csv", "--csv -3", "--json", "--json -2", "--quoted-json"];

fn both(port: u16) -> [Command; 2] {
    let mut real = Command::new(Peer::Redis.program("cli"));
    real.args(["-p", &port.to_string()]).env_remove("REDISCLI_AUTH");
    [cli(port), real]
}

#[track_caller]
fn compare(port: u16, line: &str, input: &str) -> Outcome {
    let [ours, theirs] = both(port).map(|client| run(client, line, input));
    let difference = ours.out.lines().zip(theirs.out.lines()).find(|(ours, theirs)| ours != theirs);
    assert_eq!(difference, None, "{line}");
    assert_eq!(ours, theirs, "{line} < {input:.200}");
    ours
}

fn redis() -> Option<Server> {
    Some(Server::peer(Peer::Redis)?.args(["--enable-debug-command", "yes", "--unixsocket", "redis.sock"]).start())
}

/// Lua for a reply. The order of a table's keys is not fixed, so a map has one that is not a number.
fn random_reply(rng: &mut Rng, depth: u32) -> String {
    let len = [0, 1, 1, 2, 3, 11][rng.usize(..6)];
    let bytes = Vec::from_iter((0..len).map(|_| rng.u8(b'#'..).to_string())).join(",");
    match rng.u8(..if depth == 0 { 7 } else { 14 }) {
        0 => rng.i32(..).to_string(),
        1 => "{double=-1.5e300}".into(),
        2 => rng.bool().to_string(),
        3 => "{ok='all is well'}".into(),
        4 => "{err='E went wrong'}".into(),
        5 | 6 => format!("string.char({bytes})"),
        7 => format!("{{set={{[string.char({bytes})]=true}}}}"),
        8 => format!("{{map={{[string.char({bytes})]={}}}}}", random_reply(rng, depth - 1)),
        kind => {
            let items = Vec::from_iter((0..len).map(|_| random_reply(rng, depth - 1))).join(",");
            if kind < 11 { format!("{{map={{{items}}}}}") } else { format!("{{{items}}}") }
        }
    }
}

#[test]
fn replies_of_any_shape_in_each_format() {
    let Some(server) = redis() else { return };
    let mut rng = Rng::with_seed(1);
    let mut script = String::from_iter((0..150).map(|_| format!("EVAL \"return {}\" 0\n", random_reply(&mut rng, 3))));
    for kind in ["string", "integer", "double", "null", "array", "set", "map", "push", "verbatim", "true", "false"] {
        script += &format!("DEBUG PROTOCOL {kind}\n");
    }
    script += &format!("ECHO \"{}\"\n", String::from_iter((0..=255).map(|byte| format!("\\x{byte:02x}"))));
    script += "HGETALL none\nSMEMBERS none\nINFO cluster\nINFO none\nLATENCY GRAPH x\nMULTI\nPING\nEXEC\nnope\n";
    for format in FORMATS {
        // There redis-cli leaves a double quote unescaped, which is not JSON.
        let script = if format == "--quoted-json" { script.replace("\\x22", "") } else { script.clone() };
        assert!(compare(server.port(), format, &script).out.len() > 5000);
    }
    let json = run(cli(server.port()), "--quoted-json echo a\"b", "").out;
    assert_eq!(serde_json::from_str::<String>(&json).unwrap(), r#"a\"b"#);
}

#[test]
fn options_and_failures() {
    let Some(server) = redis() else { return };
    let (port, dir) = (server.port(), server.dir().display());
    fs::write(server.dir().join("a.lua"), "return {KEYS, ARGV}").unwrap();
    server.client().run("SET a\u{e9} 1");
    for (line, input) in [
        ("nope x", ""),
        ("-e nope x", ""),
        ("-e --json ping", ""),
        ("-e", "nope\nping\n"),
        ("echo -x", ""),
        ("echo --raw", ""),
        ("--csv --raw --no-raw echo x", ""),
        ("-r 3 -i 0.001 ping", ""),
        ("-r 0 ping", ""),
        ("-x echo", "two\nlines\n"),
        ("-X tag echo tag", "text"),
        ("-X tag echo other", "text"),
        ("-d , -D ; mget a\u{e9} b", ""),
        (r#"--quoted-input echo "\x00\n""#, ""),
        ("--name tester client getname", ""),
        ("-n 3 dbsize", ""),
        ("-a wrong ping", ""),
        (&format!("-s {dir}/redis.sock dbsize"), ""),
        (&format!("-s {dir}/none.sock ping"), ""),
        (&format!("-h 127.0.0.1 -t 5 -p {} ping", free_port()), ""),
        (&format!("-u redis://127.0.0.1:{port}/3 dbsize"), ""),
        (&format!("--no-raw --eval {dir}/a.lua k1 k2 , a1"), ""),
        (&format!("--no-raw --eval {dir}/a.lua k1"), ""),
        (&format!("--eval {dir}/none.lua"), ""),
        ("--scan", ""),
        ("--scan --no-raw --pattern a* --count 5", ""),
        ("--scan --pattern b*", ""),
        ("--pipe", "PING\r\nnope\r\n*2\r\n$4\r\nECHO\r\n$1\r\nx\r\n"),
        ("--pipe", "PING"),
        ("", "2 ping\r\n\"open\n\n0 ping\necho 'a b'\nselect 1\ndbsize\nquit\nping\n"),
        ("--no-raw", "subscribe a b\nping\nget a\nunsubscribe a b\nping"),
        ("--no-raw -3", "psubscribe a*\nping\npunsubscribe a*\nping"),
        ("--no-raw -3 --show-pushes yes", "client tracking on\nget k\nset k 1\nping\ndel k\nping\n"),
        ("subscribe", ""),
        ("unsubscribe a b", ""),
        ("shutdown abort", ""),
    ] {
        compare(port, line, input);
    }
}

#[test]
fn logging_in() {
    let Some(server) = redis() else { return };
    let port = server.port();
    server.client().pipeline([
        &["ACL", "SETUSER", "ann", "on", ">p@ss", "+@all"][..],
        &["CONFIG", "SET", "requirepass", "-secret"],
    ]);
    for (line, input) in [
        ("ping", ""),
        ("-e ping", ""),
        ("-a -secret ping", ""),
        ("-a wrong --no-auth-warning ping", ""),
        ("--user ann --pass p@ss acl whoami", ""),
        ("--askpass ping", "-secret\n"),
        (&format!("-u redis://ann:p%40ss@127.0.0.1:{port} acl whoami"), ""),
        ("", "ping\nauth -secret\nping\n"),
    ] {
        compare(port, line, input);
    }
    for mut client in both(port) {
        client.env("REDISCLI_AUTH", "-secret");
        assert_eq!(run(client, "ping", ""), Outcome { status: 0, out: "PONG\n".into(), err: String::new() });
    }
}

#[test]
fn on_a_terminal_and_while_listening() {
    let Some(server) = redis() else { return };
    let mut publisher = server.client();
    let mut screens = |line: &str, ready: &str, end: &str| {
        both(server.port()).map(|mut client| {
            client.args(line.split(' '));
            let mut terminal = Terminal::open(client);
            let start = terminal.see(ready);
            publisher.run("PUBLISH news caf\u{e9}!");
            // The real client marks that it waits, and rubs that out.
            (start + &terminal.see(end))
                .replace("Reading messages... (press Ctrl-C to quit or any key to type command)\r\x1b[K", "")
        })
    };
    for (line, ready, end) in [
        ("mget a b", "1)", "2) (nil)\r\n"),
        ("subscribe news", "(integer) 1\r\n", "!"),
        ("-3 psubscribe n*", "(integer) 1\r\n", "!"),
        ("--raw subscribe news", "1\r\n", "!"),
    ] {
        let [ours, theirs] = screens(line, ready, end);
        assert_eq!(ours, theirs, "{line}");
    }
    assert!(screens("monitor", "OK\r\n", "!").iter().all(|it| it.ends_with(r#"] "PUBLISH" "news" "caf\xc3\xa9"#)));
}

#[test]
fn redirections() {
    let Some(_) = Peer::Redis.require() else { return };
    let cluster = Cluster::start(&[ochre(), ochre()], 2);
    let (port, script) = (cluster.nodes[0].port(), "set a 1\nset b 2\nget a\nget b\n");
    assert!(compare(port, "", script).out.contains("MOVED"));
    assert!(compare(port, "-c", script).out.contains("Redirected"));
    assert_eq!(compare(port, "-c get a", "").out, "1\n");

    // The slot of b starts to move to the second node.
    cluster.ok(1, &format!("CLUSTER SETSLOT 3300 IMPORTING {}", cluster.ids[0]));
    cluster.ok(0, &format!("CLUSTER SETSLOT 3300 MIGRATING {}", cluster.ids[1]));
    assert_eq!(compare(port, "-c set {b}new 3", "").out, "OK\n");
}

#[test]
fn tls() {
    let Some(_) = Peer::Redis.require() else { return };
    let (authority, stranger, port) = (Authority::new("ours"), Authority::new("theirs"), free_port());
    let _server = ochre().args(authority.server_args(&authority.issue("server"), port)).start();
    let own = authority.issue("client");
    let login = format!("--cert {} --key {}", own.file.display(), own.key_file.display());
    let trust = format!("--cacert {}", authority.file().display());
    for line in [
        format!("--tls {trust} --sni localhost"),
        "--tls --insecure".into(),
        format!("-u rediss://127.0.0.1:{port} {trust}"),
    ] {
        assert_eq!(compare(port, &format!("{line} {login} ping"), "").out, "PONG\n");
    }
    let requests = format!("ECHO {}\r\n", "x".repeat(10_000)).repeat(1000);
    assert!(
        compare(port, &format!("--tls {trust} {login} --pipe"), &requests).out.ends_with("errors: 0, replies: 1000\n")
    );

    let mut system = cli(port);
    system.env("SSL_CERT_FILE", authority.file());
    assert!(run(system, &format!("--tls {login} --sni elsewhere ping"), "").err.contains("not valid for name"));
    for line in
        [format!("--tls --cacert {} {login}", stranger.file().display()), format!("--tls {trust}"), String::new()]
    {
        let [ours, theirs] = both(port).map(|client| run(client, &format!("{line} ping"), ""));
        assert_eq!((ours.status, theirs.status, &*ours.out), (1, 1, ""), "{line}: {ours:?}");
    }
}
