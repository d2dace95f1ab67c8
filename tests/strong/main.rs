//! Strong mode, with real nodes.

mod access;
mod data;
mod failover;
mod histories;
mod members;
mod model;
mod nemesis;
mod relay;

use ochre_testkit::{Client, Group, Server, ServerBuilder, Value, wait_until};

/// Its log is compacted all the time. A busy machine causes no election.
fn ochre() -> ServerBuilder {
    let arguments = "--workers 2 --raft-log-size 32kb --raft-election-timeout 1000 --enable-debug-command yes";
    Server::ochre(env!("CARGO_BIN_EXE_ochre")).args(arguments.split(' '))
}

/// One that may read from a follower.
fn reader(server: &Server) -> Client {
    let mut client = server.client();
    assert_eq!(client.run("READONLY").text(), "OK");
    client
}

/// Waits until a node has what the leader has committed.
#[track_caller]
fn catch_up(group: &Group, node: usize, leader: usize) {
    let goal = group.status(leader, "committed-index").integer();
    wait_until(|| matches!(group.status(node, "applied-index"), Value::Integer(index) if index >= goal));
}

#[track_caller]
fn expect(group: &Group, node: usize, line: &str, text: &str) {
    let reply = group.run(node, line).to_string();
    assert!(reply.contains(text), "{line}: {reply}");
}

fn wipe(server: &mut Server) {
    server.kill();
    std::fs::remove_dir_all(server.dir().join("raft")).unwrap();
    server.restart(&[]);
}
