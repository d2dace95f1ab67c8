//! Sentinels over sockets: ochre's and Redis's, watching ochre's nodes and Redis's.
//!
//! `down-after-milliseconds` is long until a test has killed its primary, so a busy machine causes no failover before.

mod clients;
mod commands;
mod failover;
mod files;
mod links;
mod scripts;

use ochre_testkit::{Client, Deployment, Peer, Server, ServerBuilder, wait_until};

const LOOPBACK: &str = "127.0.0.1";
/// After an election that nobody wins, Redis's sentinel waits for twice this.
const QUICK: &str = "sentinel failover-timeout m 3000\n";

fn ochre() -> ServerBuilder {
    Server::ochre(env!("CARGO_BIN_EXE_ochre"))
}

fn redis() -> Option<ServerBuilder> {
    Server::peer(Peer::Redis)
}

fn three(server: &ServerBuilder) -> [ServerBuilder; 3] {
    [server; 3].map(Clone::clone)
}

/// One sentinel with this file, and a connection to it.
fn sentinel(program: &ServerBuilder, config: &str) -> (Server, Client) {
    let server = program.clone().config(config).args(["--sentinel"]).start();
    let mut client = Deployment::client(&server);
    ok(&mut client, "SENTINEL DEBUG tilt-period 500");
    (server, client)
}

#[track_caller]
fn ok(client: &mut Client, line: &str) {
    assert_eq!(client.run(line).to_string(), "+OK", "{line}");
}

/// Clients of the sentinels that are running.
fn living(deployment: &mut Deployment) -> Vec<Client> {
    let running = deployment.sentinels.iter_mut().filter_map(|it| it.exit_status().is_none().then_some(&*it));
    running.map(Deployment::client).collect()
}

/// Has the sentinels take a primary's silence seriously.
fn alert(deployment: &mut Deployment) {
    for client in &mut living(deployment) {
        ok(client, "SENTINEL DEBUG tilt-period 500");
        ok(client, "SENTINEL SET m down-after-milliseconds 1000");
    }
}

/// Waits until all sentinels name one primary other than `old`, which the other living nodes follow, and gives it.
#[track_caller]
fn successor(deployment: &mut Deployment, old: usize) -> usize {
    let (mut clients, mut new) = (living(deployment), old);
    let others = Vec::from_iter(
        (0..deployment.nodes.len()).filter(|&node| node != old && deployment.nodes[node].exit_status().is_none()),
    );
    wait_until(|| {
        new = deployment.primary_named_by(&mut clients[0]);
        new != old
            && clients.iter_mut().all(|client| deployment.primary_named_by(client) == new)
            && others.iter().all(|&node| node == new || deployment.follows(node, new))
    });
    clients.iter_mut().for_each(|client| ok(client, "SENTINEL SET m down-after-milliseconds 30000"));
    new
}

/// Kills the first node, and gives its successor.
#[track_caller]
fn fail_over(deployment: &mut Deployment) -> usize {
    deployment.nodes[0].kill();
    alert(deployment);
    successor(deployment, 0)
}

/// A subscriber to all of a sentinel's events.
struct Events(Client);

impl Events {
    fn of(sentinel: &Server) -> Self {
        let mut client = Deployment::client(sentinel);
        client.run("PSUBSCRIBE *");
        Self(client)
    }

    /// Each as its channel and its text, up to the first on the channel `last`.
    #[track_caller]
    fn until(&mut self, last: &str) -> Vec<String> {
        let mut events = Vec::new();
        loop {
            let message = self.0.read();
            let [channel, text] = [2, 3].map(|index| message.items()[index].text());
            events.push(format!("{channel} {text}"));
            if channel == last {
                return events;
            }
        }
    }

    /// The next on a channel.
    #[track_caller]
    fn next(&mut self, channel: &str) -> String {
        self.until(channel).pop().unwrap()
    }
}
