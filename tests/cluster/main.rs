//! Clusters over sockets: of ochre's nodes, and mixed with Redis's and Valkey's.

mod bus;
mod commands;
mod failover;
mod files;
mod load;
mod mixed;
mod moves;
mod own_tools;
mod tools;

use ochre_testkit::{Cluster, Peer, Server, ServerBuilder, wait_until};

fn ochre() -> ServerBuilder {
    Server::ochre(env!("CARGO_BIN_EXE_ochre")).args(["--workers", "2"])
}

fn redis() -> Option<ServerBuilder> {
    Server::peer(Peer::Redis)
}

fn times(count: usize, program: &ServerBuilder) -> Vec<ServerBuilder> {
    vec![program.clone(); count]
}

/// Has a replica take over by CLUSTER FAILOVER. A request times out on a machine that stalls, and is then made again.
#[track_caller]
fn hand_over(cluster: &mut Cluster, primary: usize, replica: usize) {
    let mut asked_at: Option<std::time::Instant> = None;
    wait_until(|| {
        if asked_at.is_none_or(|at| at.elapsed().as_secs() > 10) && !cluster.run(replica, "CLUSTER FAILOVER").is_error()
        {
            asked_at = Some(std::time::Instant::now());
        }
        cluster.follows(primary, replica)
    });
    cluster.wait_until_settled();
}

/// Kills a primary, and waits until a replica has replaced it.
#[track_caller]
fn fail_over(cluster: &mut Cluster, primary: usize, replica: usize) {
    cluster.nodes[primary].kill();
    cluster.set_node_timeout(1000);
    wait_until(|| cluster.flags(replica, replica).contains("master"));
    cluster.set_node_timeout(30_000);
    cluster.wait_until_settled();
}
