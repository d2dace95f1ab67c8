//! The limit on open files, and the options of a client's socket.

use std::fs;
use std::path::Path;
use std::process::Command;

use ochre_testkit::{Client, Server, wait_until};

use crate::{Connection, ochre};

const REFUSAL: &[u8] = b"-ERR max number of clients reached\r\n";

#[test]
fn maxclients_is_what_the_limit_allows_and_leaves_room_to_save() {
    let server = ochre().limit_open_files(64, 128).start();
    assert!(server.log().contains("maxclients is lowered to 64: 'ulimit -n' is 128"), "{}", server.log());
    let mut first = server.client();
    let refusal = first.run("CONFIG SET maxclients 65");
    assert!(refusal.text().ends_with("the specified number of clients, try with 64"), "{refusal}");

    wait_until(|| first.figure("connected_clients") == 1);
    let mut admitted = Vec::from_iter((1..64).map(|_| server.client()));
    admitted.iter_mut().for_each(|client| client.ok("SET greeting hello"));
    let surplus = Vec::from_iter((0..200).map(|_| server.client()));
    first.ok("CONFIG SET appendonly yes");
    for mut client in surplus {
        assert_eq!(client.read_until_closed(), REFUSAL);
    }
    wait_until(|| first.run("SAVE").text() == "OK");
    assert_eq!(first.figure("rejected_connections"), 200);
}

#[test]
fn without_any_descriptor_newcomers_are_told_and_the_rest_goes_on() {
    let server = ochre().args(["--logfile", "ochre.log"]).limit_open_files(256, 256).start();
    let mut client = server.client();
    wait_until(|| client.figure("connected_clients") == 1);
    // The start's own probe has left a gap among the descriptors.
    let _filler = [(); 4].map(|()| served(&server));
    let is_open = |number: &u32| Path::new(&format!("/proc/{}/fd/{number}", server.pid())).is_symlink();
    set_limit(&server, (0..).take_while(is_open).count());

    for mut newcomer in Vec::from_iter((0..100).map(|_| server.client())) {
        assert_eq!(newcomer.read_until_closed(), REFUSAL);
    }
    client.ok("SET greeting hello");
    assert!(client.run("SAVE").is_error());
    let log = fs::read_to_string(server.dir().join("ochre.log")).unwrap();
    assert!((1..10).contains(&log.matches("Cannot accept a connection: Too many open files").count()), "{log}");

    set_limit(&server, 256);
    served(&server).ok("SAVE");
}

#[test]
fn tcp_keepalive_arms_the_timer_of_each_new_socket() {
    let server = ochre().args(["--tcp-keepalive", "5000"]).start();
    let mut client = served(&server);
    // The timer that resends a reply hides the other until the reply is acknowledged.
    let has_timer = |client: &mut Client, kind: &str, seconds: std::ops::RangeInclusive<u64>| {
        let info = client.run("CLIENT INFO");
        let port: u16 =
            info.text().split(" addr=127.0.0.1:").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
        let ends = format!(":{:04X} 0100007F:{port:04X} ", server.port());
        wait_until(|| {
            let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
            let timer = sockets.split_once(&ends).and_then(|(_, rest)| rest.split(' ').nth(2)?.strip_prefix(kind));
            timer.is_some_and(|ticks| seconds.contains(&(u64::from_str_radix(ticks, 16).unwrap() / 100)))
        });
    };
    has_timer(&mut client, "02:", 4900..=5000);
    client.ok("CONFIG SET tcp-keepalive 0");
    has_timer(&mut served(&server), "00:", 0..=0);
}

fn served(server: &Server) -> Client {
    let mut client = server.client();
    assert_eq!(client.run("PING").text(), "PONG");
    client
}

/// Changes the soft limit of the running process.
fn set_limit(server: &Server, limit: usize) {
    let status =
        Command::new("prlimit").args([format!("--pid={}", server.pid()), format!("--nofile={limit}:")]).status();
    assert!(status.unwrap().success());
}
