//! Well-known policies, exactly as published, for a cache of keys of one size.

use std::collections::{BTreeMap, VecDeque};

use super::traces::KEY_LIMIT;

pub(super) trait Model {
    /// Says whether the key was there, and stores it if not.
    fn read(&mut self, key: u32) -> bool;
}

impl<F: FnMut(u32) -> bool> Model for F {
    fn read(&mut self, key: u32) -> bool {
        self(key)
    }
}

pub(super) fn lru(capacity: usize) -> Box<dyn Model> {
    let (mut by_time, mut times, mut now) = (BTreeMap::new(), vec![0; KEY_LIMIT], 0_u32);
    Box::new(move |key: u32| {
        now += 1;
        let is_hit = by_time.remove(&std::mem::replace(&mut times[key as usize], now)).is_some();
        by_time.insert(now, ());
        if by_time.len() > capacity {
            by_time.pop_first();
        }
        is_hit
    })
}

/// A hand goes from the oldest key to the newest, and evicts the first that has not been read since it last came by.
pub(super) fn sieve(capacity: usize) -> Box<dyn Model> {
    let (mut passed, mut ahead) = (VecDeque::new(), VecDeque::<usize>::new());
    let mut is_visited = vec![None; KEY_LIMIT];
    Box::new(move |key: u32| {
        let key = key as usize;
        if let Some(is_visited) = &mut is_visited[key] {
            *is_visited = true;
            return true;
        }
        while passed.len() + ahead.len() >= capacity {
            if let Some(old) = ahead.pop_front() {
                is_visited[old] = (is_visited[old] == Some(true)).then_some(false);
                passed.extend(is_visited[old].map(|_| old));
            }
            if ahead.is_empty() {
                std::mem::swap(&mut passed, &mut ahead);
            }
        }
        is_visited[key] = Some(false);
        ahead.push_back(key);
        false
    })
}

/// New keys go through a small queue. Those that are read in it, or return soon after, join the main one.
pub(super) fn s3_fifo(capacity: usize) -> Box<dyn Model> {
    let (mut small, mut main) = (VecDeque::<usize>::new(), VecDeque::<usize>::new());
    let (mut reads, mut dropped_as, mut drops) = (vec![None; KEY_LIMIT], vec![None; KEY_LIMIT], 0);
    Box::new(move |key: u32| {
        let key = key as usize;
        if let Some(reads) = &mut reads[key] {
            *reads = u8::min(*reads + 1, 3);
            return true;
        }
        while small.len() + main.len() >= capacity {
            let is_small = small.len() >= capacity / 10;
            let old = if is_small { &mut small } else { &mut main }.pop_front().expect("the cache is full");
            reads[old] = reads[old].and_then(|reads| reads.checked_sub(1)).map(|left| if is_small { 0 } else { left });
            if reads[old].is_some() {
                main.push_back(old);
            } else if is_small {
                drops += 1;
                dropped_as[old] = Some(drops);
            }
        }
        reads[key] = Some(0);
        let is_ghost = dropped_as[key].take().is_some_and(|number| drops - number < capacity * 9 / 10);
        if is_ghost { &mut main } else { &mut small }.push_back(key);
        false
    })
}
