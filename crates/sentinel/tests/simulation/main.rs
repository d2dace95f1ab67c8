//! Groups of sentinels on a simulated network, with loss, delay, partitions, stalls, failing disks and crashes.
//!
//! `OCHRE_SENTINEL_SEED` is the first seed and `OCHRE_SENTINEL_RUNS` the number of runs. With one run, a failure also
//! prints every event.

mod calm;
mod network;
mod node;
mod traffic;
mod world;

use std::ops::Range;
use std::panic;

use ochre_sentinel::Millis;

use crate::network::{Host, Weather};
use crate::world::{Event, World};

/// It covers a tilt, the wait before a primary that is a replica counts as down, and several elections.
const HEALING_TIME: Millis = 180_000;

#[test]
fn no_epoch_has_two_leaders_and_one_primary_remains() {
    let (mut elections, seeds) = (0, seeds(2000));
    let runs = seeds.clone().count();
    for_each(seeds, |world| {
        storm(world)?;
        heal(world)?;
        elections += world.leaders.len();
        Ok(())
    });
    println!("{runs} runs elected {elections} leaders");
    assert!(runs < 100 || elections > runs, "the storms are too mild: {elections} elections in {runs} runs");
}

#[test]
fn a_sentinel_that_forgets_its_vote_is_caught() {
    let failures = (0..2000).filter_map(|seed| {
        let mut world = World::new(seed);
        world.forgets_votes = true;
        storm(&mut world).err().inspect(|failure| println!("seed {seed}: {failure}"))
    });
    assert_eq!(failures.take(3).filter(|failure| failure.contains("two leaders")).count(), 3);
}

fn seeds(runs: u64) -> Range<u64> {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().expect("it is a number"));
    let first = setting("OCHRE_SENTINEL_SEED", 0);
    first..first + setting("OCHRE_SENTINEL_RUNS", runs)
}

fn for_each(seeds: Range<u64>, mut run: impl FnMut(&mut World) -> Result<(), String>) {
    for seed in seeds.clone() {
        let mut world = World::new(seed);
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| run(&mut world)));
        let Err(failure) = outcome.unwrap_or(Err("a panic".into())) else { continue };
        if seeds.clone().count() == 1 {
            world.log.iter().for_each(|(time, host, name, text)| println!("{time:6} {host} {name} {text}"));
        }
        panic!("{failure}; replay it with OCHRE_SENTINEL_SEED={seed} OCHRE_SENTINEL_RUNS=1");
    }
}

/// A majority protects only sentinels that know each other.
fn warm_up(world: &mut World) -> Result<(), String> {
    let span = world.rng.u64(4000..6000);
    world.run_for(span);
    if world.is_acquainted() { Ok(()) } else { Err("some hosts were not discovered".into()) }
}

fn storm(world: &mut World) -> Result<(), String> {
    warm_up(world)?;
    world.weather = Weather {
        max_delay: [2, 30, 150, 400][world.rng.usize(..4)],
        losses: [0, 10, 100][world.rng.usize(..3)],
        failed_stores: [0, 1000][world.rng.usize(..2)],
        crashes_after_votes: [0, 3000][world.rng.usize(..2)],
        ..Weather::default()
    };
    for _ in 0..world.rng.usize(4..12) {
        strike(world);
        let span = world.rng.u64(..3000);
        world.run_for(span);
    }
    world.violation.take().map_or(Ok(()), Err)
}

fn strike(world: &mut World) {
    let hosts = world.hosts();
    let (anyone, sentinel) = (world.rng.usize(..hosts), world.rng.usize(world.nodes.len()..hosts));
    let (primary, span) = (world.stored_primary(sentinel), world.rng.u64(..8000));
    let pairs = (0..hosts).flat_map(|high| (0..high).map(move |low| (low, high)));
    match world.rng.u8(..12) {
        kind @ 0..=4 => {
            let victim = if kind == 0 { anyone } else { primary };
            world.crash(victim);
            world.after(span, Event::Start(victim));
        }
        5 => {
            let sides = Vec::from_iter((0..hosts).map(|_| world.rng.bool()));
            world.weather.cuts = pairs.filter(|&(low, high)| sides[low] != sides[high]).collect();
        }
        6 => world.weather.cuts = pairs.filter(|_| world.rng.u8(..4) == 0).collect(),
        7 => world.weather.cuts = pairs.filter(|&(low, high)| low == primary || high == primary).collect(),
        8 => world.machines.get_mut(&sentinel).unwrap().stalled_until = world.now + span / 3,
        // Two candidates that cannot hear each other court the same voters.
        9 | 10 => {
            world.weather.cuts = pairs.filter(|&(low, _)| low >= world.nodes.len() && world.rng.bool()).collect();
            world.crash(primary);
            world.after(span, Event::Start(primary));
        }
        _ => world.weather.cuts.clear(),
    }
    world.log.push((world.now, 0, "cuts", format!("{:?}", world.weather.cuts)));
}

/// Ends once all have agreed for long enough that no order can still be on its way.
fn heal(world: &mut World) -> Result<(), String> {
    world.weather = Weather::calm();
    (0..world.hosts()).for_each(|host| world.start(host));
    let (deadline, mut agreed) = (world.now + HEALING_TIME, (None, world.now));
    while world.now < deadline {
        world.run_for(500);
        world.violation.take().map_or(Ok(()), Err)?;
        match sole_primary(world) {
            primary if primary != agreed.0 => agreed = (primary, world.now),
            Some(_) if world.now - agreed.1 >= 5000 => return Ok(()),
            _ => {}
        }
    }
    let upstreams = Vec::from_iter(world.nodes.iter().map(|node| node.upstream));
    let views = Vec::from_iter(world.machines.keys().map(|&host| world.stored_primary(host)));
    Err(format!("after healing, the nodes follow {upstreams:?} and the sentinels name {views:?}"))
}

/// The node that all the others follow and that every sentinel names.
fn sole_primary(world: &World) -> Option<Host> {
    let primary = world.nodes.iter().position(|node| node.upstream.is_none())?;
    let is_followed = (0..world.nodes.len()).all(|host| host == primary || world.nodes[host].upstream == Some(primary));
    (is_followed && world.machines.keys().all(|&host| world.stored_primary(host) == primary)).then_some(primary)
}
