//! Clusters on a simulated network, with loss, delay, partitions, stalls, failing disks, crashes and meddling operators.
//!
//! `OCHRE_CLUSTER_SEED` is the first seed, `OCHRE_CLUSTER_RUNS` the number of runs and `OCHRE_CLUSTER_NODES` their size.
//! A single run prints every event.

mod figures;
mod founding;
mod network;
mod safety;
mod scenes;
mod views;
mod world;

use std::panic;

use ochre_cluster::{SLOTS, SlotSet};

use crate::network::Weather;
use crate::world::{Event, World};

#[test]
fn after_any_storm_each_slot_has_one_owner() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect("it is a number"));
    let (first, runs) = (setting("OCHRE_CLUSTER_SEED").unwrap_or(0), setting("OCHRE_CLUSTER_RUNS").unwrap_or(150));
    let mut victories = 0;
    for seed in first..first + runs {
        let nodes = setting("OCHRE_CLUSTER_NODES").map_or_else(|| size(seed), |nodes| nodes as usize);
        let mut world = World::empty(seed, 0);
        world.is_verbose = runs == 1;
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| run(&mut world, nodes)));
        if let Err(failure) = outcome.unwrap_or(Err("a panic".into())) {
            world.running().filter(|_| runs == 1).for_each(|host| println!("{host} sees:\n{}", world.nodes(host)));
            panic!(
                "{failure}; replay it with OCHRE_CLUSTER_SEED={seed} OCHRE_CLUSTER_RUNS=1 OCHRE_CLUSTER_NODES={nodes}"
            );
        }
        victories += world.ledger.victories as u64;
    }
    println!("{runs} runs had {victories} elections that were won");
    assert!(runs < 100 || victories > 2 * runs, "the storms are too mild: {victories} victories in {runs} runs");
}

#[test]
fn two_hundred_nodes_come_through_a_partition_and_restarts() -> Result<(), String> {
    let mut world = World::empty(0, 15_000);
    world.restore(200, 100)?;
    world.weather = Weather { max_delay: 30, losses: 10, ..Weather::default() };
    world.weather.zones = (0..200).map(|host| if [0, 1, 2, 150, 151].contains(&host) { 1 } else { 2 }).collect();
    for host in [10, 11, 12, 160] {
        world.crash(host, host % 2 == 0);
        world.after(32_000, Event::Start(host));
    }
    world.run_for(34_000);
    world.weather = Weather::calm();
    world.converge()?;
    assert!(world.ledger.victories >= 3);
    Ok(())
}

#[test]
fn a_node_that_forgets_its_vote_is_caught() {
    let mut failures = (0..1000).filter_map(|seed| {
        let mut world = World::empty(seed, 0);
        world.forgets_votes = true;
        run(&mut world, 9).err().inspect(|failure| println!("seed {seed}: {failure}"))
    });
    assert!(failures.next().is_some_and(|failure| failure.contains("has voted twice")));
}

/// A storm among 200 nodes takes half a minute, so only campaigns have one.
fn size(seed: u64) -> usize {
    match seed % 1000 {
        999 => 200,
        turn if turn % 200 == 0 => 40,
        turn => 3 + turn as usize % 10,
    }
}

fn run(world: &mut World, nodes: usize) -> Result<(), String> {
    let (shards, is_small) = ((nodes / world.rng.usize(2..=3)).max(3), nodes <= 50);
    world.config.cluster_node_timeout = if is_small { [500, 1000, 3000][world.rng.usize(..3)] } else { 15_000 };
    world.config.cluster_replica_validity_factor = [0, 10][world.rng.usize(..2)];
    world.config.cluster_allow_replica_migration = world.rng.u8(..4) > 0;
    if is_small && world.rng.bool() { world.create(nodes, shards) } else { world.restore(nodes, shards) }?;

    world.weather = Weather {
        max_delay: [2, 30, 150, 400][world.rng.usize(..4)],
        losses: [0, 10, 200][world.rng.usize(..3)],
        failed_stores: [0, 1000][world.rng.usize(..2)],
        crashes_after_votes: [0, 9000 / shards as u32][world.rng.usize(..2)],
        zones: Vec::new(),
    };
    let pace = world.config.cluster_node_timeout * if is_small { 3 } else { 1 };
    for _ in 0..world.rng.usize(6..16) {
        strike(world);
        let span = world.rng.u64(..pace) >> world.rng.u8(..3).pow(2);
        world.run_for(span);
    }

    // Whatever was still on its way must not undo the agreement for good.
    world.weather = Weather::calm();
    (0..nodes).for_each(|host| world.start(host));
    world.converge()?;
    world.run_for(pace + 6000);
    world.converge()?;

    // Nothing is left that would keep the cluster from surviving the next failure.
    let owners = world.owners();
    if let Some(&victim) = owners.iter().find(|&&it| owners.len() >= 3 && !world.replicas_of(it).is_empty()) {
        world.run_for(300);
        world.crash(victim, true);
        world.converge()?;
    }
    Ok(())
}

fn strike(world: &mut World) {
    let (hosts, owners) = (world.machines.len(), world.owners());
    let (anyone, span) = (world.rng.usize(..hosts), world.rng.u64(..5 * world.config.cluster_node_timeout));
    let [owner, other_owner] = [(); 2].map(|()| world.rng.choice(&owners).copied().unwrap_or(anyone));
    let replicas = Vec::from_iter(world.running().filter(|&host| world.primary_of(host).is_some()));
    let [replica, other_replica] = [(); 2].map(|()| world.rng.choice(&replicas).copied().unwrap_or(anyone));
    let zones = |world: &mut World, zone: &dyn Fn(usize, &mut fastrand::Rng) -> u8| {
        world.weather.zones = (0..hosts).map(|host| zone(host, &mut world.rng)).collect();
        world.say(0, &format!("the zones are {:?}", world.weather.zones));
    };
    match world.rng.u8(..20) {
        kind @ 0..=5 => {
            let victims = match kind {
                0 => vec![anyone],
                1 => Vec::from_iter((0..hosts).filter(|_| world.rng.u8(..4) == 0)),
                2 => vec![owner, other_owner],
                _ => vec![owner],
            };
            for victim in victims {
                let is_power_cut = world.rng.bool();
                world.crash(victim, is_power_cut);
                world.after(span, Event::Start(victim));
            }
        }
        6 | 7 => zones(world, &|_, rng| if rng.u8(..3) == 0 { 1 } else { 2 }),
        // Some nodes reach both sides.
        8 => zones(world, &|_, rng| rng.u8(1..8)),
        9 => zones(world, &|host, _| if host == owner { 1 } else { 2 }),
        10 | 11 => zones(world, &|_, _| 1),
        12 => {
            world.say(anyone, &format!("stalls for {span} ms"));
            world.machines[anyone].stalled_until = world.now + span;
        }
        13 => _ = world.order(replica, "failover"),
        // Two candidates court the same voters in the same epoch.
        14 | 15 => [replica, other_replica].into_iter().for_each(|host| _ = world.order(host, "failover force")),
        16 => _ = world.order(replica, "failover takeover"),
        17 => _ = world.order(replica, &format!("replicate {}", world.id(owner))),
        18 => _ = world.order(owner, "bumpepoch"),
        // As at the end of a move of slots. Their former owners hear of it over the bus.
        _ => {
            let (first, count, id) = (world.rng.u16(..SLOTS), world.rng.usize(1..3000), world.id(owner));
            let slots = SlotSet::from_iter((first..SLOTS).take(count));
            world.say(owner, &format!("takes {slots:?}"));
            world.drive(owner, |cluster, now, actions| cluster.transfer(now, &slots, (&id, 0), actions));
        }
    }
}
