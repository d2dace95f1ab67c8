//! One mechanism at a time, each under several seeds.

use ochre_cluster::{Input, Millis, Settings, SlotSet};
use ochre_config::Config;

use crate::network::Host;
use crate::world::World;

const TIMEOUT: Millis = 1000;

/// Hosts 0 to 2 are the primaries, and host `n` follows host `n % 3`.
fn play(nodes: usize, scene: impl Fn(&mut World) -> Result<(), String>) {
    for seed in 0..10 {
        let mut world = World::empty(seed, TIMEOUT);
        world.restore(nodes, 3).unwrap();
        world.run_for(500 + 70 * seed);
        scene(&mut world).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
    }
}

fn isolate(world: &mut World, hosts: &[Host]) {
    world.weather.zones = (0..world.machines.len()).map(|host| if hosts.contains(&host) { 1 } else { 2 }).collect();
}

fn configure(world: &mut World, host: Host, change: impl FnOnce(&mut Config)) {
    let mut config = world.config.clone();
    change(&mut config);
    world.step(host, Input::Configured(Settings::of(&config)));
}

#[test]
fn the_replica_with_the_most_data_takes_over_soon_after_the_timeout() {
    play(9, |world| {
        // Host 3 lags, since it cannot reach its primary.
        world.weather.zones = vec![1, 3, 3, 2, 3, 3, 3, 3, 3];
        world.run_for(2000);
        world.crash(0, false);
        assert!(world.converge()? < TIMEOUT + 700);
        assert_eq!((world.owners(), world.replicas_of(6)), (vec![1, 2, 6], vec![3]));
        Ok(())
    });
}

#[test]
fn a_primary_that_is_cut_off_stops_taking_writes_and_takes_none_on_its_return() {
    play(6, |world| {
        isolate(world, &[0]);
        world.run_for(3 * TIMEOUT / 2 + 300);
        let last_write = world.machines[0].offset;
        world.run_for(3 * TIMEOUT);
        world.weather.zones.clear();
        world.run_until(5000, |world| {
            assert!(world.primary_of(0).is_some() || world.machines[0].offset == last_write);
            world.agreement()
        })?;
        assert_eq!(world.primary_of(0), Some(3));
        Ok(())
    });
}

#[test]
fn a_replica_with_old_data_or_without_leave_stands_only_when_forced() {
    let causes: [fn(&mut World); 2] = [
        |world| configure(world, 3, |config| config.cluster_replica_no_failover = true),
        |world| {
            isolate(world, &[3]);
            world.run_for(25_000);
        },
    ];
    for cause in causes {
        play(6, |world| {
            cause(world);
            world.crash(0, false);
            world.weather.zones.clear();
            world.run_for(10 * TIMEOUT);
            assert_eq!(world.owners(), [1, 2]);
            assert!(world.order(3, "failover force"));
            world.converge().map(drop)
        });
    }
}

#[test]
fn a_replica_that_missed_its_primarys_last_epoch_is_told_and_elected() {
    play(6, |world| {
        isolate(world, &[3]);
        assert!(world.order(0, "bumpepoch"));
        world.run_for(100);
        world.crash(0, true);
        world.weather.zones.clear();
        world.converge().map(drop)
    });
}

#[test]
fn votes_that_are_read_after_the_primary_has_gone_on_elect_nobody() {
    play(6, |world| {
        assert!(world.order(3, "failover"));
        while !(0..3).any(|voter| world.machines[voter].file.contains("lastVoteEpoch 4")) {
            world.run_for(1);
        }
        world.machines[3].stalled_until = world.now + 12_000;
        world.run_for(13_000);
        world.converge()?;
        assert_eq!(world.owners(), [0, 1, 2]);
        Ok(())
    });
}

#[test]
fn one_spare_replica_moves_to_a_primary_that_has_lost_its_own() {
    for (barrier, is_allowed, moves) in [(1, true, 1), (2, true, 0), (1, false, 0)] {
        play(8, |world| {
            (world.config.cluster_migration_barrier, world.config.cluster_allow_replica_migration) =
                (barrier, is_allowed);
            (0..8).for_each(|host| configure(world, host, |_| {}));
            world.crash(5, false);
            world.run_for(20_000);
            assert_eq!(world.replicas_of(2).len(), moves);
            assert_eq!(world.replicas_of(0).len() + world.replicas_of(1).len(), 4 - moves);
            world.agreement()
        });
    }
}

#[test]
fn of_two_that_take_a_shard_in_one_epoch_the_lower_id_keeps_it() {
    play(9, |world| {
        assert!(world.order(3, "failover takeover") && world.order(6, "failover takeover"));
        world.converge()?;
        let winner = [3, 6].into_iter().min_by_key(|&host| world.id(host)).unwrap();
        assert_eq!((world.owners(), world.replicas_of(winner)), (vec![1, 2, winner], vec![0, 9 - winner]));
        Ok(())
    });
}

#[test]
fn a_new_name_reaches_all_at_once() {
    let mut world = World::empty(0, 15_000);
    world.restore(30, 15).unwrap();
    configure(&mut world, 7, |config| config.cluster_announce_hostname = "seven.example".into());
    world.run_for(50);
    assert!(world.running().all(|host| world.nodes(host).contains(",seven.example ")));
}

#[test]
fn a_node_that_missed_two_failovers_believes_the_replica_that_took_the_first() {
    play(4, |world| {
        world.crash(2, false);
        assert!(world.order(3, "failover force"));
        world.run_for(300);
        world.crash(3, false);
        // The old primary moves to another shard, and has a higher epoch there than its successor.
        assert!(world.order(0, &format!("replicate {}", world.id(1))) && world.order(0, "failover takeover"));
        world.start(2);
        world.run_for(500);
        world.start(3);
        world.converge().map(drop)
    });
}

/// Host 1 takes a slot of host 0's, which then has the higher epoch. Only those two know where the slot has gone.
fn move_a_slot_in_secret(world: &mut World) {
    world.weather.zones = vec![3, 1, 2, 2, 2, 2];
    assert!(world.order(1, &format!("setslot 7 importing {}", world.id(0))));
    assert!(world.order(1, &format!("setslot 7 node {}", world.id(1))));
    world.run_for(50);
    isolate(world, &[1]);
    assert!(world.order(0, "bumpepoch"));
    world.run_for(50);
}

#[test]
fn a_slot_that_has_moved_is_not_taken_back_by_those_who_have_yet_to_hear_of_it() {
    let sequels: [fn(&mut World); 2] = [
        |world| assert!(world.order(3, "failover takeover")),
        // It restarts, and meets the new owner before that has heard of the higher epoch.
        |world| {
            [0, 2].into_iter().for_each(|host| world.crash(host, true));
            world.start(2);
        },
    ];
    for sequel in sequels {
        play(6, |world| {
            move_a_slot_in_secret(world);
            sequel(world);
            world.run_for(50);
            world.weather.zones.clear();
            world.converge()?;
            assert_eq!(world.machines[2].applied.routes[1], (1, Some(1)));
            Ok(())
        });
    }
}

#[test]
fn a_claim_that_was_stored_and_never_told_loses_to_the_source_that_has_served_on() {
    play(3, |world| {
        // The source has the lower epoch, and the target takes a slot from it where nobody hears.
        let ([source, target], slots) = ([world.id(0), world.id(2)], SlotSet::from_iter([0]));
        let owner = |world: &mut World, host| world.drive(host, |cluster, _, _| cluster.owner_of(0)).flatten();
        assert_eq!(owner(world, 0), Some(source));
        isolate(world, &[2]);
        let offer = |world: &mut World| world.drive(0, |cluster, now, _| cluster.offer(now, TIMEOUT)).unwrap();
        let epoch = offer(world);
        world.drive(2, |cluster, now, actions| cluster.transfer(now, &slots, (&target, epoch), actions));
        world.run_for(TIMEOUT);
        assert_eq!(owner(world, 2), Some(target));
        for (host, is_informed) in [(0, true), (2, false)] {
            let hears = world.drive(host, |cluster, now, _| cluster.hears_majority_since(now - 9 * TIMEOUT / 10));
            assert_eq!(hears, Some(is_informed));
        }
        let floor = offer(world) + 1;
        world.drive(0, |cluster, now, actions| cluster.transfer(now, &SlotSet::default(), (&source, floor), actions));
        world.run_for(100);
        world.weather.zones.clear();
        world.converge()?;
        assert_eq!(owner(world, 2), Some(source));
        Ok(())
    });
}
