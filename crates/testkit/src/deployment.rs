//! A primary, its replicas and the sentinels that watch them.

use crate::{Client, Reply, Server, ServerBuilder, Value, wait_until};

/// Its sentinels call the primary [`Deployment::NAME`].
pub struct Deployment {
    // They end first, so that none is left to call on a port that has been given up.
    pub sentinels: Vec<Server>,
    /// The first starts as the primary.
    pub nodes: Vec<Server>,
    /// By which the nodes are known to each other.
    ports: Vec<u16>,
}

impl Deployment {
    pub const NAME: &str = "m";
    /// For any node or sentinel that wants one.
    pub const PASSWORD: &str = "sesame";

    /// Returns when the replicas are in sync and each sentinel knows everyone. `host` is how they name the primary, the
    /// quorum is a majority, and `lines` end each sentinel.conf.
    #[track_caller]
    pub fn start(nodes: &[ServerBuilder], sentinels: &[ServerBuilder], host: &str, lines: &str) -> Self {
        let start_node = |node: &ServerBuilder| node.clone().config("save \"\"\nrepl-diskless-sync-delay 0\n").start();
        let nodes = Vec::from_iter(nodes.iter().map(start_node));
        let ports = Vec::from_iter(nodes.iter().map(announced_port));
        let port = ports[0];
        for replica in &nodes[1..] {
            assert_eq!(Self::client(replica).run(&format!("REPLICAOF {host} {port}")).text(), "OK");
        }
        let mut deployment = Self { sentinels: Vec::new(), nodes, ports };
        wait_until(|| (1..deployment.nodes.len()).all(|replica| deployment.follows(replica, 0)));
        let config = format!("sentinel monitor {} {host} {port} {}\n{lines}", Self::NAME, sentinels.len() / 2 + 1);
        let start_sentinel = |sentinel: &ServerBuilder| sentinel.clone().config(&*config).args(["--sentinel"]).start();
        deployment.sentinels.extend(sentinels.iter().map(start_sentinel));
        deployment.wait_until_acquainted();
        deployment
    }

    /// Waits until each sentinel has working links to all the others, and has heard from every replica.
    #[track_caller]
    pub fn wait_until_acquainted(&self) {
        for mut client in self.sentinels.iter().map(Self::client) {
            for (kind, flags, count) in
                [("REPLICAS", "slave", self.nodes.len()), ("SENTINELS", "sentinel", self.sentinels.len())]
            {
                let is_ready = |it: &&Value| {
                    it.get("flags") == Some(&Value::bulk(flags)) && it.get("runid") != Some(&Value::bulk(""))
                };
                wait_until(|| {
                    client.call(["SENTINEL", kind, Self::NAME]).items().iter().filter(is_ready).count() == count - 1
                });
            }
        }
    }

    /// A connection that has logged in if it had to.
    #[track_caller]
    pub fn client(server: &Server) -> Client {
        let mut client = server.client();
        if client.run("PING").text().starts_with("NOAUTH") {
            assert_eq!(client.call(["AUTH", Self::PASSWORD]).text(), "OK");
        }
        client
    }

    /// Which of the nodes a sentinel gives as the primary.
    #[track_caller]
    pub fn primary_named_by(&self, sentinel: &mut Client) -> usize {
        let address = sentinel.call(["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::NAME]);
        self.ports
            .iter()
            .position(|port| address.items()[1].text() == port.to_string())
            .expect("it is one of the nodes")
    }

    /// Whether a node is a replica of another, and in sync.
    #[track_caller]
    pub fn follows(&self, replica: usize, primary: usize) -> bool {
        // A sentinel may close the connection at any time.
        let mut client = self.nodes[replica].client();
        let reply = client.try_call(["AUTH", Self::PASSWORD]).and_then(|_| client.try_call(["INFO", "replication"]));
        reply.is_ok_and(|Reply { value, .. }| {
            value.info_field("master_port") == Some(&self.ports[primary].to_string())
                && value.info_field("master_link_status") == Some("up")
        })
    }
}

/// Its TLS port if it has one.
fn announced_port(node: &Server) -> u16 {
    let reply = Deployment::client(node).run("CONFIG GET tls-port");
    reply.get("tls-port").and_then(|port| port.text().parse().ok()).filter(|&port| port != 0).unwrap_or(node.port())
}
