//! Running under systemd, as a daemon, and under Redis's names.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use ochre_testkit::{PATIENCE, Server, free_port, wait_until};

use crate::{OCHRE, cli, ochre, run};

#[test]
fn systemd_hears_of_readiness_after_the_load_and_of_the_end() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = || {
        let mut message = [0; 256];
        let len = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).into_owned()
    };
    let mut server = ochre().env("NOTIFY_SOCKET", path.display()).start();
    server.client().pipeline([&["DEBUG", "POPULATE", "5"][..], &["SAVE"]]);
    for supervisor in ["systemd", "auto"] {
        server.kill();
        server.restart(&["--supervised", supervisor, "--daemonize", "yes", "--key-load-delay", "60000"]);
        assert!(hear().contains("READY=1\n"));
        assert_eq!(server.client().info("process_id"), server.pid().to_string());
        server.signal("TERM");
        assert_eq!(hear(), "STOPPING=1\n");
    }
}

#[test]
fn a_daemon_logs_where_it_listens_what_it_loaded_and_whether_writes_are_durable() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let [log, pid] = ["ochre.log", "ochre.pid"].map(|name| folder.path().join(name));
    for (options, loaded, durability) in [
        ("", "Starting empty", "Writes are not durable: a crash loses"),
        ("--appendonly yes --appendfsync always", "Loaded 1 keys", "Writes are durable: each"),
    ] {
        let mut daemon = Command::new(OCHRE);
        daemon.current_dir(&folder).args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--maxclients", "100"]);
        assert_eq!(
            run(daemon, &format!("--daemonize yes --logfile ochre.log --pidfile ochre.pid {options}"), "").status,
            0
        );
        wait_until(|| fs::read_to_string(&log).unwrap().contains("Ready"));
        let text = fs::read_to_string(&log).unwrap();
        assert_eq!(run(cli(port), "", "set k v\nshutdown\n").out, "OK\n");
        wait_until(|| !pid.exists() && run(cli(port), "ping", "").status == 1);
        let facts = [&format!("Listening on 127.0.0.1:{port}"), loaded, durability];
        assert!(facts.iter().all(|fact| text.contains(fact)) && text.lines().count() <= 8, "{text}");
        fs::remove_file(&log).unwrap();
    }
}

#[test]
fn a_link_gives_it_the_role_and_the_version_of_that_program() {
    let folder = tempfile::tempdir().unwrap();
    let link = |name: &str| folder.path().join(format!("redis-{name}"));
    for (name, start) in
        [("server", "Redis server v=8.8.0 "), ("sentinel", "Redis server v=8.8.0 "), ("cli", "redis-cli 8.8.0 ")]
    {
        symlink(OCHRE, link(name)).unwrap();
        assert!(run(Command::new(link(name)), "--version", "").out.starts_with(start), "{name}");
        assert!(run(Command::new(link(name)), "--help", "").out.contains("Usage: ochre"), "{name}");
    }
    let sentinel = Server::ochre(link("sentinel")).config("").start();
    assert_eq!(run(Command::new(link("cli")), &format!("-p {} role", sentinel.port()), "").out, "sentinel\n\n");
}
