//! `ochre cluster`: builds, checks and reshapes a cluster through the commands that any node has, ochre or Redis.

mod check;
mod demo;
mod membership;
mod moving;
mod plan;
mod view;

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;

use self::plan::Weight;
use crate::Verdict;
use crate::client::{Access, Address};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Joins empty nodes into a cluster, and shares the slots among its primaries
    Create {
        #[arg(required = true, value_name = "HOST:PORT")]
        nodes: Vec<Address>,
        /// How many replicas each primary gets, on other hosts where there are any
        #[arg(long, default_value_t = 0)]
        replicas: usize,
    },
    /// Says whether all nodes are up and agree, and all slots are served
    Check {
        #[arg(value_name = "HOST:PORT")]
        node: Address,
    },
    /// Adds an empty node, as a primary without slots or as a replica
    AddNode {
        #[arg(value_name = "NEW_HOST:PORT")]
        new: Address,
        /// Any node of the cluster
        #[arg(value_name = "HOST:PORT")]
        node: Address,
        /// Make it a replica of the primary that has the fewest
        #[arg(long)]
        replica: bool,
        /// Make it a replica of this node: its address, or the start of its ID
        #[arg(long, value_name = "NODE", conflicts_with = "replica")]
        replica_of: Option<String>,
    },
    /// Takes a node out of the cluster
    DelNode {
        /// Any node of the cluster
        #[arg(value_name = "HOST:PORT")]
        node: Address,
        /// Its address, or the start of its ID
        #[arg(value_name = "NODE")]
        leaving: String,
        /// Move its slots to the other primaries first
        #[arg(long)]
        drain: bool,
    },
    /// Moves slots until each primary has its share, new and empty ones included
    Rebalance {
        #[arg(value_name = "HOST:PORT")]
        node: Address,
        /// A primary's share, where the others have 1; may be repeated
        #[arg(long = "weight", value_name = "NODE=WEIGHT")]
        weights: Vec<Weight>,
        /// Only say what would move
        #[arg(long)]
        dry_run: bool,
    },
    /// Runs three primaries with a replica each on loopback, until Ctrl-C
    Demo {
        /// The first of their six ports
        #[arg(long, default_value_t = 7000, value_parser = clap::value_parser!(u16).range(1..=55_530))]
        port: u16,
    },
}

const SLOTS: u16 = 16384;
/// How long the nodes may take to learn of a change.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn run(command: Command, access: &Access, out: &mut dyn Write) -> anyhow::Result<Verdict> {
    match command {
        Command::Check { node } => return check::run(&node, access, out),
        Command::Create { nodes, replicas } => membership::create(&nodes, replicas, access, out),
        Command::AddNode { new, node, replica, replica_of } => {
            membership::add(&new, &node, replica.then_some(None).or(replica_of.as_deref().map(Some)), access, out)
        }
        Command::DelNode { node, leaving, drain } => membership::remove(&node, &leaving, drain, access, out),
        Command::Rebalance { node, weights, dry_run } => moving::rebalance(&node, &weights, dry_run, access, out),
        Command::Demo { port } => demo::run(port, out),
    }
    .and(Ok(Verdict::Sound))
}

/// `what` follows "until".
fn wait_until(what: &str, mut holds: impl FnMut() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let start = Instant::now();
    while !holds()? {
        ensure!(start.elapsed() < PATIENCE, "it takes over {} seconds until {what}", PATIENCE.as_secs());
        thread::sleep(Duration::from_millis(25));
    }
    Ok(())
}
