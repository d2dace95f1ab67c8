//! `cargo xtask soak`: a primary and its replica under every kind of work at once, for a long time.
//!
//! The seed fixes what each client sends. How their requests interleave is up to the machine.

mod clients;
mod forms;
mod gauges;
mod pair;

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use self::clients::Crowd;
use self::gauges::Gauges;
use self::pair::{CHORES, Pair};
use crate::build;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=1440))]
    minutes: u32,
    /// The most commands a second
    #[arg(long, default_value_t = 3000, value_parser = clap::value_parser!(u32).range(2000..))]
    rate: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Run this binary instead of building the workspace's
    #[arg(long, value_name = "PATH")]
    ochre: Option<PathBuf>,
}

/// A minute has room for each chore.
const SECONDS_PER_CHORE: u32 = 8;

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let ochre = options.ochre.clone().map_or_else(|| build("--bin ochre", "ochre"), Ok)?;
    let mut pair = Pair::start(&ochre)?;
    soak(options, &mut pair)
        .with_context(|| format!("{}\nthe soak with seed {} failed", pair.last_words(), options.seed))
}

fn soak(options: &Options, pair: &mut Pair) -> anyhow::Result<()> {
    let crowd = Crowd::new(pair.addresses(), options.rate);
    let gauges = thread::scope(|scope| {
        let clients = crowd.start(scope, options.seed);
        let gauges = conduct(options, pair, &crowd, || clients.iter().any(|client| client.is_finished()));
        crowd.dismiss();
        clients.into_iter().try_for_each(|client| client.join().expect("a client does not panic"))?;
        gauges
    })?;

    println!("\n{gauges}");
    let events = [crowd.events()?, pair.events()?].concat();
    events.iter().for_each(|(name, count)| println!("{name}: {count}"));
    println!("longest wait: {:.0?}", crowd.longest_wait());
    let digest = pair.compare()?;
    println!("the replica has the primary's digest, {digest}");
    let reloaded = pair.digest_after_restart()?;
    ensure!(reloaded == digest, "after a restart from the AOF the digest is {reloaded}");
    println!("so has the primary after a restart from the AOF");
    events.iter().try_for_each(|&(name, count)| {
        ensure!(count > 0, "there were no {name}");
        Ok(())
    })?;
    gauges.check()
}

/// Reads the gauges each second and has the chores done, until the time is up or a client has failed.
fn conduct(options: &Options, pair: &mut Pair, crowd: &Crowd, has_failed: impl Fn() -> bool) -> anyhow::Result<Gauges> {
    let (start, mut gauges, mut chores) = (Instant::now(), Gauges::default(), CHORES.iter().cycle());
    for second in (1..=60 * options.minutes).take_while(|_| !has_failed()) {
        thread::sleep(Duration::from_secs(second.into()).saturating_sub(start.elapsed()));
        gauges.read(pair)?;
        if second % SECONDS_PER_CHORE == 0 {
            let &chore = chores.next().expect("there are chores");
            pair.perform(chore, crowd).with_context(|| format!("{chore:?}, after {second} seconds"))?;
        }
        if second % 60 == 0 {
            println!("minute {}: {} commands; {}", second / 60, crowd.commands(), gauges.latest());
        }
    }
    Ok(gauges)
}
