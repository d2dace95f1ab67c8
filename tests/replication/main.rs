//! Replication between real servers: ochre, Redis and Valkey.

mod expiry;
mod failures;
mod full_sync;
mod history;
mod links;
mod migration;
mod pairs;
mod roles;
mod waiting;

use ochre_testkit::{Client, Peer, Server, ServerBuilder, Value, wait_until};

const OCHRE: &str = env!("CARGO_BIN_EXE_ochre");
/// No PING moves an offset that a test compares, and no peer waits for more replicas.
const COMMON: [&str; 6] =
    ["--enable-debug-command", "yes", "--repl-ping-replica-period", "3600", "--repl-diskless-sync-delay", "0"];

fn ochre() -> ServerBuilder {
    Server::ochre(OCHRE).args(["--workers", "2"]).args(COMMON)
}

fn peer(peer: Peer) -> Option<ServerBuilder> {
    Some(Server::peer(peer)?.args(COMMON).args(["--hz", "100"]))
}

/// Runs commands that must succeed, separated by semicolons, and gives the last reply.
#[track_caller]
fn run(server: &Server, lines: &str) -> Value {
    run_on(&mut server.client(), lines)
}

#[track_caller]
fn run_on(client: &mut Client, lines: &str) -> Value {
    let mut reply = Value::Null;
    for line in ochre_testkit::workload::forms(lines) {
        reply = client.run(line);
        assert!(!reply.is_error(), "{line:.200}: {reply}");
    }
    reply
}

/// The reply, or the error, as redis-cli would show it.
fn show(server: &Server, line: &str) -> String {
    server.client().run(line).to_string()
}

#[track_caller]
fn info(server: &Server, field: &str) -> String {
    server.client().info(field)
}

#[track_caller]
fn figure(server: &Server, field: &str) -> u64 {
    info(server, field).parse().unwrap()
}

fn is_ochre(server: &Server) -> bool {
    run(server, "INFO server").info_field("ochre_version").is_some()
}

/// Full syncs, partial ones and refused partial ones that a primary has seen.
fn syncs(primary: &Server) -> [u64; 3] {
    ["sync_full", "sync_partial_ok", "sync_partial_err"].map(|field| figure(primary, field))
}

#[track_caller]
fn point(replica: &Server, primary: &Server) {
    run(replica, &format!("REPLICAOF 127.0.0.1 {}", primary.port()));
}

#[track_caller]
fn attach(replica: &Server, primary: &Server) {
    point(replica, primary);
    catch_up(replica, primary);
    // A replica can load its snapshot before the primary has noted the end of the transfer.
    wait_until(|| {
        let report = run(primary, "INFO replication");
        report.text().split(",state=").skip(1).all(|state| state.starts_with("online"))
    });
}

/// Waits until both are at the same point of the same history.
#[track_caller]
fn catch_up(replica: &Server, primary: &Server) {
    let position = |server| ["master_replid", "master_repl_offset"].map(|field| info(server, field));
    let is_of_primary = |port: &str| {
        port == primary.port().to_string()
            || run(primary, "CONFIG GET tls-port").get("tls-port") == Some(&Value::bulk(port))
    };
    wait_until(|| {
        let report = replica.client().run("INFO replication");
        report.info_field("master_link_status") == Some("up")
            && report.info_field("master_port").is_some_and(is_of_primary)
            && position(replica) == position(primary)
    });
}

#[track_caller]
fn assert_same(replica: &Server, primary: &Server) {
    catch_up(replica, primary);
    assert_eq!(run(replica, "DEBUG DIGEST"), run(primary, "DEBUG DIGEST"));
}

/// A primary, and a replica that is in step with it.
#[track_caller]
fn pair() -> (Server, Server) {
    let (primary, replica) = (ochre().start(), ochre().start());
    attach(&replica, &primary);
    (primary, replica)
}

#[track_caller]
fn wait_for_log(server: &Server, text: &str) {
    wait_until(|| server.log().contains(text));
}

/// Writes about this many kibibytes, over a hundred keys.
fn flood(primary: &Server, kibibytes: usize) {
    let (mut client, value) = (primary.client(), "x".repeat(16 * 1024));
    for round in 0..kibibytes.div_ceil(16 * 16) {
        let commands =
            (0..16).map(|n| ["SET".into(), format!("flood{}", (round * 16 + n) % 100), format!("{round}{value}")]);
        assert!(client.pipeline(commands).iter().all(|reply| !reply.is_error()));
    }
}
