//! Starting, listening, reconfiguring and stopping.

use std::fs;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use ochre_testkit::{Client, PATIENCE, Value, free_port, wait_until};

use crate::{Connection, ochre};

#[test]
fn hello_and_info_name_both_redis_and_ochre() {
    let server = ochre().start();
    let mut client = server.client();
    for protocol in [2, 3] {
        let hello = client.run(&format!("HELLO {protocol}"));
        assert_eq!(matches!(hello, Value::Map(_)), protocol == 3);
        let fields = ["server", "version", "proto", "mode"].map(|name| hello.get(name).unwrap());
        assert_eq!(format!("{fields:?}"), format!(r#"["redis", "8.8.0", :{protocol}, "standalone"]"#));
        let fields = ["redis_version", "server_name", "ochre_version"].map(|name| client.info(name));
        assert_eq!(fields, ["8.8.0", "ochre", env!("CARGO_PKG_VERSION")]);
    }
    assert_eq!(client.figure("process_id"), server.pid() as usize);
    assert_eq!(client.figure("tcp_port"), server.port().into());
}

#[test]
fn a_file_saved_on_windows_loads_and_options_overrule_it() {
    let file = "\u{feff}DataBases\t3\r\n# A comment\r\n\r\nrequirepass 'open sesame'\r\nmaxmemory 1gb\r\nhz 20\r\n";
    let server = ochre().config(file).args(["--hz", "30"]).start();
    let mut client = server.client();
    assert_eq!(client.call(["AUTH", "open sesame"]).text(), "OK");
    assert_eq!(["maxmemory", "hz"].map(|name| parameter(&mut client, name)), ["1073741824", "30"]);
    client.ok("SELECT 2");
    assert_eq!(client.run("SELECT 3").text(), "ERR DB index is out of range");
}

#[test]
fn ipv4_and_ipv6_reach_the_same_keys() {
    if let Err(error) = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)) {
        // The test harness would swallow what `eprintln!` prints in a test that passes.
        _ = writeln!(io::stderr(), "skipped {}: cannot listen on ::1: {error}", thread::current().name().unwrap());
        return;
    }
    let server = ochre().args(["--bind", "127.0.0.1", "::1"]).start();
    server.client().ok("SET greeting hello");
    let mut client = Client::connect((Ipv6Addr::LOCALHOST, server.port())).unwrap();
    assert_eq!(client.run("GET greeting").text(), "hello");
    assert!(client.run("CLIENT INFO").text().contains(&format!(" laddr=[::1]:{} ", server.port())));
}

#[test]
fn a_unix_socket_is_served_with_its_permissions_and_taken_over_after_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ochre.sock");
    let builder = ochre().args(["--unixsocket", path.to_str().unwrap(), "--unixsocketperm", "700"]);
    drop(builder.start());
    assert!(path.exists());

    let server = builder.start();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o700);
    let refusal = refusal(&["--unixsocket", path.to_str().unwrap()]);
    assert!(refusal.contains("ochre.sock") && refusal.contains("in use"), "{refusal}");
    Client::connect_unix(&path).unwrap().ok("SET greeting hello");
    assert_eq!(server.client().run("GET greeting").text(), "hello");
}

#[test]
fn a_taken_port_is_named_in_one_line() {
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let refusal = refusal(&["--port", &port]);
    assert!(refusal.contains(&format!("127.0.0.1 port {port}")) && refusal.contains("in use"), "{refusal}");
}

#[test]
fn a_bad_argument_is_named_in_one_line() {
    let folder = tempfile::tempdir().unwrap();
    let [typo, missing] = ["typo.conf", "missing"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&typo, "hz 10\nmaxmemroy 1gb\n").unwrap();
    for (args, cause) in [
        (&["--prot", "7000"][..], "unknown parameter 'prot'"),
        (&["--port", "70000"], "bad 'port'"),
        (&["--workers", "0"], "bad 'workers'"),
        (&["--maxmemory"], "bad 'maxmemory'"),
        (&["--port", "0"], "no port"),
        (&["--dir", &missing], &missing),
        (&["--logfile", &format!("{missing}/log")], "log file"),
        (&[&missing], &missing),
        (&[&typo], "typo.conf:2: unknown parameter 'maxmemroy'"),
    ] {
        let refusal = refusal(args);
        assert!(refusal.contains(cause), "{args:?}: {refusal}");
    }
}

#[test]
fn shutdown_and_signals_end_it_cleanly() {
    for cause in ["SHUTDOWN", "SIGTERM", "SIGINT"] {
        let mut server = ochre().args(["--unixsocket", "ochre.sock", "--pidfile", "ochre.pid"]).start();
        let files = ["ochre.sock", "ochre.pid"].map(|name| server.dir().join(name));
        assert_eq!(fs::read_to_string(&files[1]).unwrap().trim(), server.pid().to_string());
        let (mut client, mut blocked) = (server.client(), Client::connect_unix(&files[0]).unwrap());
        blocked.send(["BLPOP", "nothing", "0"]);
        server.signal("HUP");
        assert_eq!(client.run("PING").text(), "PONG");
        match cause.strip_prefix("SIG") {
            Some(signal) => server.signal(signal),
            None => client.send([cause]),
        }
        assert!(server.wait_for_exit().success(), "{cause}");
        assert_eq!([client.read_until_closed(), blocked.read_until_closed()], [b""; 2]);
        assert!(server.log().contains(&format!("Exiting on {cause}")));
        assert!(!files.iter().any(|file| file.exists()), "{cause}");
    }
}

#[test]
fn config_set_port_moves_the_listener_or_leaves_it() {
    let server = ochre().start();
    let mut client = server.client();
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let refusal = client.run(&format!("CONFIG SET hz 77 port {}", taken.local_addr().unwrap().port()));
    assert!(refusal.is_error() && refusal.text().contains("Unable to listen on this port"), "{refusal}");
    assert_eq!(parameter(&mut server.client(), "hz"), "10");

    let port = free_port();
    client.ok(&format!("CONFIG SET port {port}"));
    client.ok("SET greeting hello");
    assert_eq!(Client::connect((Ipv4Addr::LOCALHOST, port)).unwrap().run("GET greeting").text(), "hello");
    wait_until(|| Client::connect(server.address()).is_err());
}

#[test]
fn config_rewrite_keeps_comments_and_gives_the_next_start_the_changes() {
    assert_eq!(
        ochre().start().client().run("CONFIG REWRITE").text(),
        "ERR The server is running without a config file"
    );

    let first = ochre().config("# Chosen with care\nmaxmemory 1gb\nhz 20\n").start();
    let (mut client, password) = (first.client(), "a \"quoted\"\nword");
    assert_eq!(client.call(["CONFIG", "SET", "maxmemory", "2gb", "requirepass", password]).text(), "OK");
    client.ok("CONFIG REWRITE");
    let file = fs::read_to_string(first.config_path()).unwrap();
    assert!(file.starts_with("# Chosen with care\n"), "{file}");

    let second = ochre().config(file).start();
    let mut client = second.client();
    assert_eq!(client.call(["AUTH", password]).text(), "OK");
    assert_eq!(["maxmemory", "hz"].map(|name| parameter(&mut client, name)), ["2147483648", "20"]);
}

fn parameter(client: &mut Client, name: &str) -> String {
    client.call(["CONFIG", "GET", name]).get(name).expect("the parameter exists").text().to_owned()
}

/// The one line with which a start fails.
#[track_caller]
pub(crate) fn refusal(args: &[&str]) -> String {
    // Should it start after all, it does so on a loopback port of its own.
    let (file, options) = args.split_at(usize::from(!args[0].starts_with('-')));
    let mut command = Command::new(env!("CARGO_BIN_EXE_ochre"));
    command.args(file).args(["--bind", "127.0.0.1", "--port", &free_port().to_string()]).args(options);
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let start = Instant::now();
    while child.try_wait().unwrap().is_none() && start.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(2));
    }
    child.kill().unwrap();
    let output = child.wait_with_output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count(), output.stdout.len()), (Some(1), 1, 0), "{message}");
    message
}
