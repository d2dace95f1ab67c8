//! What sentinels must do, and how soon, when only the primary is at fault.

use crate::network::Host;
use crate::world::DOWN_AFTER;
use crate::{for_each, seeds, warm_up};

#[test]
fn the_best_replica_takes_over_in_the_first_election() {
    for_each(seeds(200), |world| {
        warm_up(world)?;
        let (best, reason) = (world.rng.usize(1..world.nodes.len()), world.rng.u8(..3));
        world.crash(0);
        // Each of the others is worse in one respect, and better in those that count for less.
        for (host, other) in world.nodes.iter_mut().enumerate().filter(|&(host, _)| host != best) {
            (other.priority, other.offset, other.run_id) = match reason {
                0 => ([101, 0][host % 2], other.offset + 1, 0),
                1 => (100, other.offset - 1, 0),
                _ => (100, other.offset, u64::MAX),
            };
        }
        if world.rng.bool() {
            let victim = world.rng.usize(world.nodes.len()..world.hosts());
            world.crash(victim);
        }
        world.run_for(DOWN_AFTER + 100);
        let is_told = |&host: &Host| !world.is_up(host) || world.stored_primary(host) == best;
        let is_done = world.nodes[best].upstream.is_none() && world.machines.keys().all(is_told);
        expect(is_done && world.leaders.keys().eq(&[1]), "the best replica has not taken over")
    });
}

#[test]
fn replicas_are_reconfigured_parallel_syncs_at_a_time() {
    for_each(seeds(50), |world| {
        warm_up(world)?;
        let limit = world.rng.usize(1..=2);
        world.order(&format!("SENTINEL SET m parallel-syncs {limit} failover-timeout 60000"));
        world.crash(0);
        world.run_for(3000);
        let (mut busy, mut most) = (0, 0);
        for (_, _, event, _) in &world.log {
            busy = busy + usize::from(*event == "+slave-reconf-sent") - usize::from(*event == "+slave-reconf-done");
            most = most.max(busy);
        }
        expect(busy == 0 && most == limit.min(world.nodes.len() - 2), "the limit was not kept, or not used")
    });
}

#[test]
fn a_restarted_primary_is_replaced_only_if_it_loads_for_longer_than_it_may() {
    for_each(seeds(50), |world| {
        warm_up(world)?;
        let (period, is_loading) = ([0, 100][world.rng.usize(..2)], world.rng.bool());
        world.order(&format!("SENTINEL SET m master-reboot-down-after-period {period}"));
        world.crash(0);
        world.start(0);
        world.nodes[0].is_loading = is_loading;
        world.run_for(3000);
        expect(world.leaders.len() == usize::from(is_loading && period > 0), "the restart was misjudged")
    });
}

fn expect(holds: bool, failure: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(failure.into()) }
}
