//! Who gets which slots, and which replicas.

use std::str::FromStr;

/// A primary's share, for a node that is named by its address or the start of its ID.
#[derive(Clone)]
pub(crate) struct Weight(pub(super) String, pub(super) f64);

/// Slots that go from one primary to another, each by its index.
#[derive(Debug, PartialEq)]
pub(super) struct Move {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) slots: Vec<u16>,
}

impl FromStr for Weight {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (node, weight) = text.rsplit_once('=').ok_or("a weight is NODE=WEIGHT")?;
        let weight = weight.parse().ok().filter(|weight| (0.0..=1e9).contains(weight));
        Ok(Self(node.into(), weight.ok_or("a weight is a number from 0 to a billion")?))
    }
}

/// The fewest moves after which each primary is within one slot of its share. Some weight must be positive.
pub(super) fn moves(primaries: &[(&[u16], f64)]) -> Vec<Move> {
    let (slots, weights) =
        primaries.iter().fold((0, 0.0), |sum, (slots, weight)| (sum.0 + slots.len(), sum.1 + weight));
    let mut targets = Vec::from_iter(primaries.iter().map(|(_, weight)| (slots as f64 * weight / weights) as usize));
    // What rounding leaves stays with those that have it, so that a balanced cluster needs no move.
    let mut order = Vec::from_iter((0..primaries.len()).filter(|&index| primaries[index].1 > 0.0));
    order.sort_by_key(|&index| targets[index] as isize - primaries[index].0.len() as isize);
    let left = slots.saturating_sub(targets.iter().sum());
    order.iter().cycle().take(left).for_each(|&index| targets[index] += 1);

    let mut surplus =
        Vec::from_iter(primaries.iter().zip(&targets).map(|((slots, _), &target)| &slots[target.min(slots.len())..]));
    let mut moves = Vec::new();
    for (to, ((slots, _), target)) in primaries.iter().zip(targets).enumerate() {
        let mut lack = target.saturating_sub(slots.len());
        for (from, surplus) in surplus.iter_mut().enumerate() {
            let given = surplus.split_off(..lack.min(surplus.len())).unwrap_or_default();
            lack -= given.len();
            moves.extend((!given.is_empty()).then(|| Move { from, to, slots: given.into() }));
        }
    }
    moves
}

/// For nodes on these hosts, whose replica each is to be, if anyone's. Hosts take turns at having a primary, and a
/// replica goes to the primary that has the fewest nodes on its host.
pub(super) fn roles(hosts: &[&str], primaries: usize) -> Vec<Option<usize>> {
    let mut order = Vec::from_iter(0..hosts.len());
    order.sort_by_key(|&index| hosts[..index].iter().filter(|&&host| host == hosts[index]).count());
    let (chosen, mut others) = (order[..primaries].to_vec(), order[primaries..].to_vec());
    let mut roles = vec![None; hosts.len()];
    for &primary in chosen.iter().cycle().take(others.len()) {
        let is_in_shard = |index: &usize| *index == primary || roles[*index] == Some(primary);
        let crowding =
            |&other: &usize| (0..hosts.len()).filter(is_in_shard).filter(|&it| hosts[it] == hosts[other]).count();
        // Starting after the primary's own place keeps the last one from being left with its own host.
        let place = chosen.iter().position(|&it| it == primary).unwrap_or(0);
        let next_host = hosts[chosen[(place + 1) % primaries]];
        let best = (0..others.len()).min_by_key(|&at| (crowding(&others[at]), hosts[others[at]] != next_host));
        roles[others.remove(best.expect("one is left"))] = Some(primary);
    }
    roles
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_round_of_moves_reaches_every_share_and_a_second_moves_nothing() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut owned = vec![Vec::new(); rng.usize(1..8)];
            let holders = rng.usize(1..=owned.len());
            (0..1000).for_each(|slot| owned[rng.usize(..holders)].push(slot));
            let mut weights = Vec::from_iter(owned.iter().map(|_| f64::from(rng.u8(..4)) / 2.0));
            weights[0] += 1.0;
            let plan =
                |owned: &[Vec<u16>]| moves(&Vec::from_iter(owned.iter().map(Vec::as_slice).zip(weights.clone())));
            for Move { from, to, slots } in plan(&owned) {
                owned[from].retain(|slot| !slots.contains(slot));
                owned[to].extend(slots);
            }
            assert_eq!(owned.iter().map(Vec::len).sum::<usize>(), 1000);
            for (slots, weight) in owned.iter().zip(&weights) {
                let share = 1000.0 * weight / weights.iter().sum::<f64>();
                assert!((slots.len() as f64 - share).abs() <= 1.0 && (*weight > 0.0 || slots.is_empty()));
            }
            assert_eq!(plan(&owned), []);
        }
    }

    #[test]
    fn no_replica_shares_a_host_with_its_primary_if_there_are_three() {
        for hosts in [["a", "a", "b", "b", "c", "c"], ["a", "b", "c", "a", "b", "c"], ["a", "b", "b", "c", "c", "a"]] {
            let pairs =
                Vec::from_iter(roles(&hosts, 3).into_iter().zip(hosts).filter_map(|(it, own)| Some((hosts[it?], own))));
            assert_eq!(pairs.len(), 3);
            assert!(pairs.iter().all(|(primary, replica)| primary != replica), "{pairs:?}");
        }
    }
}
