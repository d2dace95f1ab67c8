//! `/healthz` and `/readyz`, and the limits of the port.

use std::io::{Read, Write};
use std::net::TcpStream;

use ochre_testkit::{Server, wait_until};

use crate::{Web, ochre, ok, start};

fn probes(web: Web) -> [u16; 2] {
    ["/healthz", "/readyz"].map(|path| web.get(path).status)
}

#[test]
fn the_port_is_off_by_default_and_a_taken_one_stops_the_start() {
    let plain = Server::ochre(env!("CARGO_BIN_EXE_ochre"));
    let server = plain.start();
    let config = |name| server.client().call(["CONFIG", "GET", name]).items()[1].text().to_owned();
    assert_eq!([config("http-port"), config("http-bind")], ["0", "127.0.0.1 -::1"]);
    assert!(!server.log().contains("http://"), "{}", server.log());

    let port = server.port().to_string();
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_ochre"))
        .args(["--bind", "127.0.0.1", "--port", &ochre_testkit::free_port().to_string(), "--http-port", &port])
        .current_dir(server.dir())
        .output()
        .unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.contains(&format!("listen on 127.0.0.1 port {port}")), "{message}");
}

#[test]
fn a_server_that_loads_is_alive_but_not_ready() {
    let (builder, web) = ochre(&["--enable-debug-command", "yes"]);
    let mut server = builder.start();
    assert_eq!(probes(web), [200, 200]);
    ok(&server, "DEBUG POPULATE 1000");
    ok(&server, "CONFIG SET key-load-delay 100000");
    server.client().send(["DEBUG", "RELOAD"]);
    wait_until(|| probes(web) == [200, 503]);
    assert_eq!(web.get("/readyz").body, "not ready\n");
    server.kill();
}

#[test]
fn a_replica_is_ready_while_it_follows_its_primary() {
    let (mut primary, _) = start(&[]);
    let (replica, web) = start(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    wait_until(|| probes(web) == [200, 200]);
    primary.kill();
    wait_until(|| probes(web) == [200, 503]);
    ok(&replica, "REPLICAOF NO ONE");
    assert_eq!(probes(web), [200, 200]);
}

#[test]
fn a_node_is_ready_while_its_cluster_is_up() {
    let (node, web) = start(&["--cluster-enabled", "yes"]);
    assert_eq!(probes(web), [200, 503]);
    ok(&node, "CLUSTER ADDSLOTSRANGE 0 16383");
    wait_until(|| probes(web) == [200, 200]);
    ok(&node, "CLUSTER DELSLOTS 7");
    wait_until(|| probes(web) == [200, 503]);
}

#[test]
fn a_pause_holds_up_the_data_for_a_bounded_time_and_no_probe() {
    let (server, web) = start(&[]);
    ok(&server, "CLIENT PAUSE 100000 ALL");
    let scrapes = Vec::from_iter((0..6).map(|_| std::thread::spawn(move || web.get("/metrics"))));
    assert_eq!(probes(web), [200, 200]);
    for scrape in scrapes {
        let response = scrape.join().unwrap();
        assert!(response.status == 503 && response.body.contains("paused"), "{}", response.body);
    }
}

#[test]
fn a_busy_script_is_named_and_fails_no_probe() {
    let (server, web) = start(&["--busy-reply-threshold", "10"]);
    let mut client = server.client();
    client.send(["EVAL", "while true do end", "0"]);
    wait_until(|| web.get("/metrics").body.starts_with("BUSY"));
    assert!(web.get("/page/data/walks").json()["big"]["error"].as_str().unwrap().starts_with("BUSY"));
    assert_eq!(probes(web), [200, 200]);
    ok(&server, "SCRIPT KILL");
    wait_until(|| web.get("/metrics").status == 200);
}

#[test]
fn bad_requests_are_refused_and_silent_connections_make_way() {
    let (_server, web) = start(&[]);
    assert_eq!(web.send(b"*1\r\n$4\r\nPING\r\n\r\n").status, 400);
    assert_eq!(web.send(b"POST / HTTP/1.1\r\nConnection: close\r\nContent-Length: 9\r\n\r\nFLUSHALL\n").status, 405);
    assert_eq!(web.get_with("/", &[&format!("Cookie: {}", "x".repeat(100_000))]).status, 431);
    assert_eq!(web.get("/page/../Cargo.toml").status, 404);
    let head = web.send(b"HEAD /metrics HTTP/1.0\r\n\r\n");
    assert!(head.status == 200 && head.body.is_empty());

    let mut silent: Vec<TcpStream> = (0..70).map(|_| web.connect()).collect();
    assert_eq!(probes(web), [200, 200]);
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0, "the oldest is closed");
    silent[69].write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(&silent[69]).unwrap().ends_with("ok\n"));
}
