//! Real servers and a plain client, for ochre's tests and benchmarks.
//!
//! Nothing here uses ochre's own crates, so that a mistake in them cannot hide itself. Methods panic with the cause
//! when something goes wrong, as suits a test; those named `try_*` return it instead.
//!
//! ```no_run
//! use ochre_testkit::{Peer, Server};
//!
//! let Some(redis) = Server::peer(Peer::Redis) else { return };
//! let server = redis.args(["--databases", "4"]).start();
//! assert_eq!(server.client().call(["SET", "greeting", "hello"]).text(), "OK");
//! ```
#![forbid(unsafe_code)]

mod certificates;
mod chromium;
mod client;
mod cluster;
mod conda;
mod database;
mod debian;
mod deployment;
mod group;
mod nutcracker;
mod peer;
mod runtime;
mod server;
mod value;
pub mod workload;
mod zipf;

use std::time::{Duration, Instant};

pub use certificates::{Authority, Certificate};
pub use chromium::Chromium;
pub use client::{Client, Reply, encode};
pub use cluster::{Cluster, ClusterClient};
pub use database::{Database, DatabaseKind};
pub use debian::Packages;
pub use deployment::Deployment;
pub use group::Group;
pub use nutcracker::Nutcracker;
pub use peer::{Peer, is_ci, workspace_root};
pub use runtime::{Application, Runtime, examples_folder};
pub use server::{Server, ServerBuilder, free_port};
pub use value::Value;
pub use zipf::Zipf;

/// How long to wait for something that should happen at once. It is long because test machines are busy.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `condition` holds. Panics after [`PATIENCE`].
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    assert!(poll(|| condition().then_some(())).is_some(), "the condition did not hold within {PATIENCE:?}");
}

fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let outcome = attempt();
        if outcome.is_some() || start.elapsed() > PATIENCE {
            return outcome;
        }
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_micros(200), Duration::from_millis(10)));
    }
}
