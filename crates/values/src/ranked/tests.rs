use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;

use super::*;
use crate::collection::checks::member;
use crate::members::{ByHash, Members};

/// A hash so poor that runs of equal ones span many leaves.
#[derive(Clone)]
struct Colliding;

impl Order for Colliding {
    const HASHED: bool = true;

    fn key(record: Record<'_>) -> u64 {
        record.member.last().map_or(0, |&last| u64::from(last % 4) * u64::from(u32::MAX / 3))
    }
}

#[derive(Clone)]
struct ByLength;

impl Order for ByLength {
    fn key(record: Record<'_>) -> u64 {
        record.member.len() as u64
    }
}

type Model = BTreeMap<(u64, Vec<u8>), Vec<u8>>;

/// Returns the height of the tree.
fn check<O: Order>(tree: &Tree<O>, model: &Model) -> usize {
    let expected = || model.iter().map(|((_, member), value)| (&member[..], &value[..]));
    assert!(tree.range(0..usize::MAX).map(|record| (record.member, record.value)).eq(expected()));
    assert!(tree.range(0..usize::MAX).rev().map(|record| (record.member, record.value)).eq(expected().rev()));
    for (rank, ((key, member), value)) in model.iter().enumerate().step_by(7) {
        assert_eq!((tree.rank(*key, member), tree.at(rank).member), (Ok(rank), &member[..]));
        assert_eq!(tree.get(*key, member).unwrap().value, value);
    }
    let mut totals = Totals::default();
    let height = tree.root.check(&mut totals);
    assert_eq!(totals, tree.totals);
    height
}

fn grow_and_shrink<O: Order>() {
    let mut rng = Rng::with_seed(1);
    let (mut tree, mut model) = (Tree::<O>::new([]), Model::new());
    let (empty_bytes, mut frozen) = (tree.heap_bytes(), Vec::new());
    for step in 0..80_000 {
        let member = member(&mut rng, 200_000, 161);
        let key = O::key(Record::new(&member, &[], None));
        if step % 8 == 0 {
            assert_eq!(tree.remove(key, &member), model.remove(&(key, member)).is_some());
        } else {
            let value = vec![step as u8; rng.usize(..150)];
            let is_new = tree.insert(Record::new(&member, &value, None));
            assert_eq!(is_new, model.insert((key, member), value).is_none());
        }
        if step == 1_000 || step == 20_000 {
            frozen.push((tree.clone(), model.clone()));
        }
    }
    assert!(check(&tree, &model) >= 2);
    check(&Tree::<O>::new(tree.range(0..usize::MAX)), &model);
    frozen.push((tree.clone(), model.clone()));
    while !model.is_empty() {
        let start = rng.usize(..model.len());
        let ranks = start..start + rng.usize(1..8_000);
        tree.remove_range(ranks.clone());
        let mut rank = 0..;
        model.retain(|_, _| !ranks.contains(&rank.next().unwrap()));
        check(&tree, &model);
    }
    assert!(tree.heap_bytes() <= empty_bytes + 32);
    for (tree, model) in frozen {
        check(&tree, &model);
    }
}

#[test]
fn a_tree_in_hash_order_matches_a_map() {
    grow_and_shrink::<ByHash>();
}

#[test]
fn a_tree_of_colliding_hashes_matches_a_map() {
    grow_and_shrink::<Colliding>();
}

#[test]
fn a_tree_of_few_keys_matches_a_map() {
    grow_and_shrink::<ByLength>();
}

#[test]
fn ascending_inserts_build_three_levels_and_removal_from_the_front_takes_them_down() {
    let (mut tree, mut model) = (Tree::<ByLength>::new([]), Model::new());
    for id in 0..40_000u32 {
        tree.insert(Record::new(&id.to_be_bytes(), &[7; 150], None));
        model.insert((4, id.to_be_bytes().into()), vec![7; 150]);
    }
    assert_eq!(check(&tree, &model), 3);
    while model.len() > 5 {
        let ((key, member), _) = model.pop_first().unwrap();
        assert!(tree.remove(key, &member));
    }
    assert_eq!(check(&tree, &model), 1);
}

#[test]
fn records_of_one_length_need_no_slots_until_another_joins_them() {
    for (value_len, odd_len) in [(0, 1), (8, 0), (40, 200), (200, 40)] {
        let mut rng = Rng::with_seed(2);
        let (mut tree, mut model) = (Members::new([]), Model::new());
        let mut edit = |tree: &mut Members, model: &mut Model, value_len: usize| {
            let (member, value) = (rng.u64(..5000).to_be_bytes(), vec![rng.u8(..); value_len]);
            let key = ByHash::key(Record::new(&member, &[], None));
            if rng.u8(..4) == 0 {
                assert_eq!(tree.remove(key, &member), model.remove(&(key, member.into())).is_some());
            } else {
                let is_new = tree.insert(Record::new(&member, &value, None));
                assert_eq!(is_new, model.insert((key, member.into()), value).is_none());
            }
        };
        (0..8000).for_each(|_| edit(&mut tree, &mut model, value_len));
        let (even, even_model) = (tree.clone(), model.clone());
        (0..4000).for_each(|step| edit(&mut tree, &mut model, if step % 20 == 0 { odd_len } else { value_len }));
        check(&tree, &model);
        check(&even, &even_model);
        assert!(value_len > 0 || even.heap_bytes() / even.len() < tree.heap_bytes() / tree.len());
    }
}

#[test]
fn a_scan_returns_each_lasting_member_once_while_the_table_grows_and_shrinks() {
    let mut table = Members::new([]);
    let toggle = |table: &mut Members, id: u32| {
        let member = id.to_le_bytes();
        table.edit_member(&member, |spot| match spot.get() {
            Some(_) => spot.remove(),
            None => spot.put(Record::new(&member, &[], None)),
        });
    };
    (0..2_000).for_each(|id| toggle(&mut table, id));
    let (mut cursor, mut seen, mut passing) = (None, HashSet::new(), (2_000..20_000).cycle());
    while cursor != Some(0) {
        let (next, mut page) = table.scan(cursor.unwrap_or(0), 20);
        assert!(page.all(|record| seen.insert(record.member.to_vec())));
        passing.by_ref().take(300).for_each(|id| toggle(&mut table, id));
        cursor = Some(next);
    }
    assert!((0..2_000u32).all(|id| seen.contains(&id.to_le_bytes()[..])));
    assert_eq!(table.scan(u64::MAX, usize::MAX).1.len(), 0);
}

#[test]
fn a_page_of_a_scan_does_not_end_between_equal_hashes() {
    let mut by_hash = std::collections::HashMap::new();
    let collision = (0u64..).find_map(|id| by_hash.insert(crate::KeyHash::of(&id.to_le_bytes()).0, id).zip(Some(id)));
    let members = <[u64; 2]>::from(collision.unwrap()).map(u64::to_le_bytes);
    let table = Members::new(members.iter().map(|member| Record::new(member, &[], None)));
    let (cursor, page) = table.scan(0, 1);
    assert_eq!((cursor, page.len()), (0, 2));
}
