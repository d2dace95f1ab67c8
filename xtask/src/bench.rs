//! `cargo xtask bench`: ochre beside Redis and Valkey, as ratios.
//!
//! A shared machine's speed drifts by a factor of two within minutes, so no figure stands alone. Contestants take many
//! short turns in shuffled order, ratios are formed within a round, and the median over rounds is reported.

mod big_keys;
mod ceilings;
mod churn;
mod eviction;
mod expiry;
mod failover;
mod growth;
mod hot_keys;
mod latency;
mod leases;
mod load;
mod memory;
mod persistence;
mod proxy;
mod replication;
mod report;
mod resharding;
mod rounds;
mod scaling;
mod speed;
mod stand;
mod strong;
mod subscribers;
mod wall_clock;
mod workloads;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use ochre_testkit::{Peer, Server};

use self::report::Table;
use crate::machine::{self, Cores};
use crate::{HOW_TO_GET_PEERS, build};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to measure [default: all]
    sections: Vec<Section>,
    /// Only the rows whose name has all of these words, as in `--only get` or `--only "set 64"`; may be repeated
    #[arg(long, value_name = "WORDS")]
    only: Vec<String>,
    /// How many turns each server takes at each timed row
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of a turn, in milliseconds
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u64).range(10..=60_000))]
    turn_ms: u64,
    /// The number of keys from which `latency`, `wall-clock`, `growth` and `ceilings` derive their sizes
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u32).range(1000..=10_000_000))]
    keys: u32,
    /// Measure this binary instead of building the workspace's
    #[arg(long, value_name = "PATH")]
    ochre: Option<PathBuf>,
    /// Compare with this ochre binary, which takes Redis's place; for the section `speed` alone
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Requests per second of the server's CPU time, on one core
    Speed,
    /// The longest waits on a fixed schedule, while the keyspace grows and during a save
    Latency,
    /// Requests per second of the real redis-benchmark, with one thread and with two
    WallClock,
    /// Time per request and memory per key, with ten times the keys or the connections
    Growth,
    /// The most that the sequencer and a replica can take, each alone
    Ceilings,
    /// What a hit of CACHE.GET costs beside one of GET
    Leases,
    /// Resident bytes per key, element or idle connection
    Memory,
    /// How soon keys that nobody reads are gone after their deadline
    Expiry,
    /// Hit ratios of the eviction policies
    Eviction,
    /// The resident size at a limit of 1 GB, while the sizes of values change
    Churn,
    /// The gain from a second core
    Scaling,
    /// What a background save costs the clients, and how long saving and loading take
    Persistence,
    /// How long writes stop when a primary is killed, under sentinels and in a cluster
    Failover,
    /// Whether a replica keeps up with its primary, and how long a full sync takes
    Replication,
    /// Writes that three nodes have synced: strong mode beside WAITAOF
    Strong,
    /// How long it takes to move slots to another node
    Resharding,
    /// How long other clients wait while a huge value is read, combined or freed
    BigKeys,
    /// Whether TOPKEYS finds the hot keys of a Zipf load, and big keys among a million small ones
    HotKeys,
    /// Requests per second of the proxy's CPU time, beside twemproxy's
    Proxy,
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    ensure!(options.baseline.is_none() || options.sections == [Section::Speed], "--baseline is for `speed` alone");
    let cores = Cores::find()?;
    for peer in Peer::ALL {
        ensure!(peer.install()?, "the benchmark needs {peer}: {HOW_TO_GET_PEERS}");
    }
    let ochre = match &options.ochre {
        Some(binary) => binary.clone(),
        None => build("--bin ochre", "ochre")?,
    };
    let bench = Bench { options, ochre, cores };

    println!("{}; {} and {}", machine::description(), Peer::Redis, Peer::Valkey);
    let mut verdicts = Vec::new();
    let mut measured = false;
    for section in if options.sections.is_empty() { Section::value_variants() } else { &options.sections } {
        let table: Table = match section {
            Section::Speed => speed::measure(&bench),
            Section::Latency => latency::measure(&bench),
            Section::WallClock => wall_clock::measure(&bench),
            Section::Growth => growth::measure(&bench),
            Section::Ceilings => ceilings::measure(&bench),
            Section::Leases => leases::measure(&bench),
            Section::Memory => memory::measure(&bench),
            Section::Expiry => expiry::measure(&bench),
            Section::Eviction => eviction::measure(&bench),
            Section::Churn => churn::measure(&bench),
            Section::Persistence => persistence::measure(&bench),
            Section::Failover => failover::measure(&bench),
            Section::Replication => replication::measure(&bench),
            Section::Strong => strong::measure(&bench),
            Section::Resharding => resharding::measure(&bench),
            Section::BigKeys => big_keys::measure(&bench),
            Section::HotKeys => hot_keys::measure(&bench),
            Section::Proxy => proxy::measure(&bench),
            Section::Scaling => scaling::measure(&bench),
        }?;
        if !table.is_empty() {
            measured = true;
            print!("\n{table}");
            verdicts.extend(table.verdicts());
        }
    }
    ensure!(measured, "no row matches --only");
    println!("\n{} of {} targets met", verdicts.iter().filter(|&&met| met).count(), verdicts.len());
    Ok(())
}

/// The order of every array of three in this module and below it.
const CONTESTANTS: [&str; 3] = ["ochre", "Redis", "Valkey"];

struct Bench<'a> {
    options: &'a Options,
    ochre: PathBuf,
    cores: Cores,
}

impl Bench<'_> {
    fn wants(&self, row: &str) -> bool {
        let has = |wanted: &str| row.split([' ', ',']).any(|word| word.eq_ignore_ascii_case(wanted));
        self.options.only.is_empty() || self.options.only.iter().any(|words| words.split_whitespace().all(has))
    }

    fn turn(&self) -> Duration {
        Duration::from_millis(self.options.turn_ms)
    }

    /// An empty ochre with a worker for each of these cores.
    fn start_ochre(&self, cores: &[usize], arguments: &[&str]) -> anyhow::Result<Server> {
        start_binary(&self.ochre, cores, arguments)
    }

    /// A contestant's binary, if it is an ochre.
    fn binary_of(&self, index: usize) -> Option<&Path> {
        [Some(&*self.ochre), self.options.baseline.as_deref(), None][index]
    }

    /// The contestants, empty, all on the same cores.
    fn start_contestants(&self, cores: &[usize], arguments: &[&str]) -> anyhow::Result<[Server; 3]> {
        let start = |index| self.start_contestant(index, cores, arguments);
        Ok([start(0)?, start(1)?, start(2)?])
    }

    fn start_contestant(&self, index: usize, cores: &[usize], arguments: &[&str]) -> anyhow::Result<Server> {
        if let Some(binary) = self.binary_of(index) {
            return start_binary(binary, cores, arguments);
        }
        let peer = Peer::ALL[index - 1];
        Server::peer(peer).with_context(|| format!("{peer} is gone"))?.args(arguments).pin_to(cores).try_start()
    }
}

fn start_binary(ochre: &Path, cores: &[usize], arguments: &[&str]) -> anyhow::Result<Server> {
    Server::ochre(ochre).args(["--workers", &cores.len().to_string()]).args(arguments).pin_to(cores).try_start()
}
