//! What a client cannot do with its text, and what it, or another user of the machine, cannot see.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::task::Waker;

use ochre_config::{Access, Config};
use ochre_engine::{Embedded, Engine, Lane, Peer, Session};
use ochre_testkit::{Client, Value, wait_until};

use crate::{Connection, ochre};

/// Each thing that some reader takes for the end of a line.
const BREAKS: [&str; 9] = ["\r\n", "\n", "\r", "\x0b", "\x0c", "\x1e", "\u{85}", "\0\n", "\x1b[E"];

#[track_caller]
fn assert_unforged(text: &str) {
    let is_forged = |end: &str| text.contains(&format!("{end}forged"));
    assert!(!BREAKS.into_iter().any(is_forged), "{text}");
}

/// Sends `line` with `text` in place of `$`, and expects exactly one reply, even from a reader that ends lines at CR or LF.
#[track_caller]
fn call_with(client: &mut Client, line: &str, text: &str) -> Value {
    let [reply, next] = &client
        .pipeline([Vec::from_iter(line.split(' ').map(|word| word.replace('$', text))), vec!["PING".into()]])[..]
    else {
        unreachable!()
    };
    let is_line = matches!(reply, Value::Error(_) | Value::Simple(_));
    assert!(
        next.text() == "PONG" && !(is_line && reply.bytes().iter().any(|byte| b"\r\n".contains(byte))),
        "{line}: {reply}"
    );
    reply.clone()
}

#[test]
fn no_text_forges_a_line() {
    let arguments = ["--enable-debug-command", "yes", "--enable-protected-configs", "yes", "--loglevel", "debug"];
    let server = ochre().config("save ''\n").args(arguments).start();
    let mut client = server.client();
    for text in BREAKS.map(|end| format!("a{end}forged:1")) {
        for line in [
            "$ $",
            "CLIENT $",
            "CLIENT SETNAME $",
            "CLIENT SETINFO lib-name $",
            "CLIENT SETINFO $ a",
            "HELLO 2 SETNAME $",
            "HELLO 2 $",
            "EXPIRE key 1 $",
            "XREADGROUP GROUP $ $ STREAMS $ >",
            "CONFIG SET $ 1",
            "CONFIG SET dir $",
            "CONFIG SET proc-title-template $ masterauth $",
            "CONFIG SET dbfilename $",
            "SAVE",
            "DEBUG LOG $",
            "DEBUG ERROR $",
            "EVAL $ 0",
            "EVAL return{ok=ARGV[1]} 0 $",
            "EVAL return{err=ARGV[1]..'\\32reason'} 0 $",
            "EVAL error(ARGV[1]) 0 $",
            "EVAL redis.log(redis.LOG_WARNING,ARGV[1]) 0 $",
            "FUNCTION LOAD #!$",
        ] {
            call_with(&mut client, line, &text);
        }
        let mut monitor = server.client();
        monitor.ok("MONITOR");
        call_with(&mut client, "SET $ $", &text);
        client.ok("CONFIG REWRITE");
        let shown = ["CLIENT LIST", "INFO everything", "MEMORY DOCTOR"].map(|line| client.run(line));
        shown.iter().chain([&monitor.read()]).for_each(|reply| assert_unforged(reply.text()));
        assert_unforged(&fs::read_to_string(server.config_path()).unwrap());
        let reloaded = ochre_config::load([server.config_path().into()]).unwrap().config;
        assert_eq!(Value::Bulk(reloaded.masterauth), client.run("CONFIG GET masterauth").items()[1]);
    }
    assert!(
        client.run("INFO errorstats").text().contains("errorstat_a_forged_1:") && server.log().contains("a forged")
    );
    assert_unforged(&server.log());
}

#[test]
fn no_command_in_the_body_of_an_http_request_runs() {
    let server = ochre().start();
    let starts =
        ["GET", "HEAD", "PUT", "DELETE", "OPTIONS"].map(|method| format!("{method} /a HTTP/1.1\r\nHost: localhost"));
    let others = ["POST / HTTP/1.0", "PUT / HTTP/1.1\r\nAccept: */*\r\nhost:localhost"];
    for start in starts.iter().map(String::as_str).chain(others) {
        let mut client = server.client();
        client.send_raw(format!("{start}\r\nContent-Length: 15\r\n\r\nSET key value\r\n"));
        client.read_until_closed();
    }
    assert_eq!(server.client().run("DBSIZE").integer(), 0);
    assert_eq!(server.log().matches("which speaks HTTP").count(), starts.len() + others.len());
}

#[test]
fn data_files_are_for_their_owner_alone() {
    fn count_private(folder: &Path) -> usize {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let check = |path: std::path::PathBuf| {
            let mode = path.metadata().unwrap().permissions().mode() & 0o777;
            assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
            if path.is_dir() { count_private(&path) } else { 1 }
        };
        paths.map(check).sum()
    }
    let folder = tempfile::tempdir().unwrap();
    let mut server = ochre().args(["--appendonly", "yes"]).args([Path::new("--dir"), folder.path()]).start();
    let mut client = server.client();
    client.ok("SET key value");
    wait_until(|| client.run("SAVE").text() == "OK");
    client.send(["SHUTDOWN"]);
    assert!(server.wait_for_exit().success());
    // The snapshot, the manifest, a base and an increment.
    assert_eq!(count_private(folder.path()), 4);
}

#[test]
fn debug_and_the_parameters_for_paths_are_locked_unless_the_start_allows_them() {
    let is_allowed = |config: &Config, ip: &str, request: &str| {
        let engine = Engine::new(Config { protected_mode: false, ..config.clone() }, std::sync::Arc::new(Embedded));
        let (mut lane, peer) = (Lane::new(&engine), Peer { ip: ip.parse().ok(), ..Peer::default() });
        let mut session = Session::new(&engine, &mut lane, peer, Waker::noop().clone()).unwrap();
        let request = format!("{request}\r\n");
        let mut rest = request.as_bytes();
        while !rest.is_empty() {
            rest = &rest[session.execute(&mut lane, rest).consumed..];
        }
        let mut output = [std::io::IoSlice::new(&[])];
        session.output(&mut output);
        output[0].ends_with(b"+OK\r\n")
    };
    let open = |access| Config { enable_debug_command: access, enable_protected_configs: access, ..Config::default() };
    let guarded = ["DEBUG LOG a", "CONFIG SET dir .", "CONFIG SET hz 9 dbfilename a"];
    for (config, expected) in
        [(Config::default(), [false; 2]), (open(Access::Local), [true, false]), (open(Access::Yes), [true; 2])]
    {
        for request in guarded {
            assert_eq!(["127.0.0.1", "192.0.2.7"].map(|ip| is_allowed(&config, ip, request)), expected, "{request}");
        }
    }
    let fixed = "enable-debug-command enable-protected-configs logfile pidfile unixsocket appendfilename appenddirname";
    for name in fixed.split(' ') {
        assert!(!is_allowed(&open(Access::Yes), "127.0.0.1", &format!("CONFIG SET {name} yes")), "{name}");
    }
}

#[test]
fn debug_spoils_the_transaction_that_it_is_queued_in_if_it_is_locked() {
    let server = ochre().start();
    let replies = server.client().pipeline(["MULTI", "SET key 1", "DEBUG LOG a", "EXEC"].map(|line| line.split(' ')));
    assert!(replies[2].text().starts_with("ERR DEBUG command not allowed"), "{replies:?}");
    assert!(replies[3].text().starts_with("EXECABORT"), "{replies:?}");
}

#[test]
fn passwords_appear_in_no_error_and_no_log() {
    let server =
        ochre().args(["--requirepass", "hunter2", "--loglevel", "debug", "--slowlog-log-slower-than", "0"]).start();
    let (mut client, mut monitor) = (server.client(), server.client());
    ["AUTH hunter2", "MONITOR"].into_iter().for_each(|line| monitor.ok(line));
    let mut shown = String::new();
    for line in [
        "AUTH $x",
        "AUTH default $x",
        "AUTH a b $",
        "HELLO 2 AUTH default $x",
        "HELLO 2 AUTH $",
        "HELLO 9 AUTH default $",
        "AUTH $",
        "HELLO 2 AUTH default $",
        "CONFIG SET requirepass $",
        "CONFIG SET masterauth $ hz never",
        "CONFIG SET masterauth $ masterauth $",
        "CONFIG SET masterauth $ hz",
        "SLOWLOG GET 100",
        "INFO everything",
        "CLIENT LIST",
    ] {
        shown += &client.run(&line.replace('$', "hunter2")).to_string();
    }
    client.send_raw("AUTH \"hunter2\r\n");
    shown += &String::from_utf8(client.read_until_closed()).unwrap();
    monitor.send(["QUIT"]);
    shown += &String::from_utf8(monitor.read_until_closed()).unwrap();
    shown += &server.log();
    assert!(shown.contains("(redacted)") && !shown.contains("hunter2"), "{shown}");
}
