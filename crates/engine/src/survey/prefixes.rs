//! Keys and bytes by prefix.
//!
//! Every large key is counted, once. Of the others every nth is, n times: tables lie in the order of a secret hash, so
//! that sample is fair.
//!
//! A name is cut into *parts*, each ending at a separator, and counted under those before its first identifier. Some
//! identifiers look like words, as in `user:alice:cart`, and only their number gives them away. So afterwards a prefix
//! joins the shorter one before it if it is one of a crowd, or has a single key.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::AddAssign;

use super::{LARGE_BYTES, Walk, bytes_of, key_counts};
use crate::context::Context;
use crate::lock::Obstacle;

/// The keys that start with a prefix and are in no group with a longer one.
pub(crate) struct Group {
    pub(crate) prefix: Vec<u8>,
    pub(crate) tally: Tally,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) keys: u64,
    pub(crate) bytes: u64,
    pub(crate) keys_without_ttl: u64,
    /// How many keys were really looked at.
    seen: u64,
}

/// Up to this many keys, all are counted.
const SAMPLE_KEYS: u64 = 50_000;
/// At this many prefixes, the lighter ones join shorter ones.
const MAX_PREFIXES: usize = 16_384;
const MAX_PREFIX_LEN: usize = 128;
/// A longer part is an identifier.
const MAX_PART_LEN: usize = 40;
/// More parts than this after one prefix are a crowd. One stands out with such a share of the keys or bytes.
const CROWD: usize = 32;

/// All groups, the largest first.
pub(crate) fn groups(cx: &mut Context<'_>) -> Result<Vec<Group>, Obstacle> {
    let stride = (key_counts(cx).0 as u64).div_ceil(SAMPLE_KEYS).max(1);
    let (mut countdown, mut tallies, mut walk) = (cx.rng.u64(1..=stride), Tallies::default(), Walk::start(cx));
    while walk.has_more() {
        let select = |max_bytes| {
            countdown -= 1;
            let is_sampled = countdown == 0;
            if is_sampled {
                countdown = stride;
            }
            (is_sampled || max_bytes > LARGE_BYTES).then_some(is_sampled)
        };
        walk.step(cx, select, |is_sampled, _, entry, ttl_ms| {
            let bytes = bytes_of(entry);
            if is_sampled || bytes > LARGE_BYTES {
                let keys = if bytes > LARGE_BYTES { 1 } else { stride };
                let keys_without_ttl = if ttl_ms.is_none() { keys } else { 0 };
                tallies
                    .add(prefix_of(entry.key()), Tally { keys, bytes: keys * bytes as u64, keys_without_ttl, seen: 1 });
            }
        })?;
        tallies.make_room();
    }
    Ok(tallies.into_groups())
}

impl Tally {
    pub(crate) fn share_without_ttl(&self) -> f64 {
        self.keys_without_ttl as f64 / self.keys as f64
    }

    fn of(groups: &[Group]) -> Self {
        let mut sum = Self::default();
        groups.iter().for_each(|group| sum += group.tally);
        sum
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.keys += other.keys;
        self.bytes += other.bytes;
        self.keys_without_ttl += other.keys_without_ttl;
        self.seen += other.seen;
    }
}

#[derive(Default)]
struct Tallies(HashMap<Vec<u8>, Tally>);

impl Tallies {
    fn add(&mut self, prefix: &[u8], tally: Tally) {
        match self.0.get_mut(prefix) {
            Some(sum) => *sum += tally,
            None => _ = self.0.insert(prefix.to_vec(), tally),
        }
    }

    fn make_room(&mut self) {
        if self.0.len() < MAX_PREFIXES {
            return;
        }
        while self.0.len() > MAX_PREFIXES / 2 {
            let mut all = Vec::from_iter(self.0.drain());
            let (heavy, _, _) = all.select_nth_unstable_by_key(MAX_PREFIXES / 4, |(_, tally)| Reverse(tally.bytes));
            let kept = heavy.len();
            for (rank, (prefix, tally)) in all.into_iter().enumerate() {
                let last_len = if rank < kept { 0 } else { parts(&prefix).last().map_or(0, <[u8]>::len) };
                self.add(&prefix[..prefix.len() - last_len], tally);
            }
        }
    }

    fn into_groups(self) -> Vec<Group> {
        let mut counted = Vec::from_iter(self.0.into_iter().map(|(prefix, tally)| Group { prefix, tally }));
        counted.sort_unstable_by(|one, other| one.prefix.cmp(&other.prefix));
        let mut groups = Vec::new();
        divide(&[], &counted, &mut groups);
        groups.sort_by_key(|group| Reverse(group.tally.bytes));
        groups
    }
}

/// Adds the groups of `counted`, which is sorted and all starts with `prefix`.
fn divide(prefix: &[u8], counted: &[Group], groups: &mut Vec<Group>) {
    let next_len = |group: &Group| prefix.len() + parts(&group.prefix[prefix.len()..]).next().map_or(0, <[u8]>::len);
    let branches = counted.chunk_by(|one, other| one.prefix[..next_len(one)] == other.prefix[..next_len(other)]);
    let (branch_count, whole, mut rest) = (branches.clone().count(), Tally::of(counted), Tally::default());
    for branch in branches {
        let (longer, tally) = (&branch[0].prefix[..next_len(&branch[0])], Tally::of(branch));
        let stands_out =
            branch_count <= CROWD || tally.keys * CROWD as u64 > whole.keys || tally.bytes * CROWD as u64 > whole.bytes;
        // A first part has nothing to join but the empty prefix, which says nothing.
        let is_group = if prefix.is_empty() {
            stands_out || tally.seen > 1
        } else {
            stands_out && (tally.seen > 1 || branch_count == 1)
        };
        if is_group && longer != prefix {
            divide(longer, branch, groups);
        } else {
            rest += tally;
        }
    }
    groups.extend((rest.keys > 0).then(|| Group { prefix: prefix.to_vec(), tally: rest }));
}

fn is_separator(byte: &u8) -> bool {
    matches!(byte, b':' | b'/' | b'|' | b'.' | b'_' | b'-' | b'#' | b'=' | b' ')
}

fn parts(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.split_inclusive(is_separator)
}

/// What comes before the first identifier of a key, or before its last part.
fn prefix_of(key: &[u8]) -> &[u8] {
    let mut len = 0;
    for part in parts(&key[..key.len().min(MAX_PREFIX_LEN)]) {
        let word = part.split_last().filter(|(last, _)| is_separator(last)).map_or(part, |(_, word)| word);
        // `item42` is a word and a number, but `face42` may well be hexadecimal, and `v2` is a word.
        let (stem, number) = word.split_at(word.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        let is_numbered = !number.is_empty() && number.iter().all(u8::is_ascii_digit);
        let is_last = word.len() == part.len();
        if is_numbered && (stem.len() > 2 || is_last && len == 0) && !stem.iter().all(u8::is_ascii_hexdigit) {
            return &key[..len + stem.len()];
        }
        // Django puts a version first, as in `:1:page`.
        let is_version = len == 1 && word.len() == 1;
        if is_last && len > 0 || is_identifier(word) && !is_version {
            break;
        }
        len += part.len();
    }
    &key[..len]
}

fn is_identifier(word: &[u8]) -> bool {
    word.len() > MAX_PART_LEN
        || word.iter().find(|byte| byte.is_ascii_alphanumeric()).is_some_and(u8::is_ascii_digit)
        || word.iter().filter(|byte| byte.is_ascii_digit()).count() > 2
        || !str::from_utf8(word).is_ok_and(|word| !word.contains(char::is_control))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_ends_before_the_first_identifier() {
        for (key, prefix) in [
            ("user:123:profile", "user:"),
            ("user:{7}:profile", "user:"),
            ("session:9f3a77c1", "session:"),
            ("session:face42", "session:"),
            ("cache/products/7", "cache/products/"),
            ("api:v2:orders:a81f07e2-77aa:lines", "api:v2:orders:"),
            ("celery-task-meta-0b5c2f6e-1d", "celery-task-meta-"),
            (":1:views.page.77", ":1:views.page."),
            ("tenant12:cart", "tenant"),
            ("item42", "item"),
            ("k7", "k"),
            ("leaderboard", "leaderboard"),
            ("用户:7", "用户:"),
            ("9f3a77c1", ""),
            ("\0\u{1}:a", ""),
            ("", ""),
        ] {
            assert_eq!(prefix_of(key.as_bytes()), prefix.as_bytes(), "{key}");
        }
    }

    #[test]
    fn crowds_of_words_join_their_prefix_in_bounded_memory() {
        let (mut tallies, mut rng) = (Tallies::default(), fastrand::Rng::with_seed(1));
        for round in 0..12_000 {
            let word = String::from_iter((0..12).map(|_| rng.lowercase()));
            let keys = [format!("user:{word}:cart"), format!("user:{word}:name"), format!("app:jobs:{round}"), word];
            for key in keys.into_iter().chain((round % 100 == 0).then(|| format!("app:locks:{round}"))) {
                tallies.add(prefix_of(key.as_bytes()), Tally { keys: 1, bytes: 50, keys_without_ttl: 0, seen: 1 });
            }
            tallies.make_room();
            assert!(tallies.0.len() < MAX_PREFIXES);
        }
        let groups = tallies.into_groups();
        let found =
            Vec::from_iter(groups.iter().map(|group| (str::from_utf8(&group.prefix).unwrap(), group.tally.keys)));
        assert_eq!(found, [("user:", 24_000), ("app:jobs:", 12_000), ("", 12_000), ("app:locks:", 120)]);
    }
}
