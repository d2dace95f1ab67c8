//! Client-side caching: who has read which key, and the messages that say it has changed.
//!
//! A reader enters its shard's table before it unlocks, with its reply already in its own output. A writer posts the
//! invalidation before it unlocks, and mail joins the output only between commands. So no write slips in between a
//! read and its record, and no invalidation overtakes the reply that it invalidates.
//!
//! As in Redis, a key's name is tracked whatever its database.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use indexmap::IndexMap;
use parking_lot::RwLock;
use smallvec::SmallVec;

use crate::client::{Client, ClientId};
use crate::engine::Engine;
use crate::key::KEY_SHARDS;
use crate::lock::ShardId;
use crate::reply::Reply;

/// The server's side.
#[derive(Default)]
pub(crate) struct Trackers {
    /// The clients in BCAST mode, by prefix.
    prefixes: RwLock<BTreeMap<Box<[u8]>, Audience>>,
    pub(crate) clients: AtomicUsize,
    /// The keys in all shards' tables, and their readers.
    pub(crate) keys: AtomicUsize,
    pub(crate) items: AtomicUsize,
    /// The shard that gives up keys next when there are too many.
    next_shard: AtomicUsize,
}

type Audience = BTreeMap<ClientId, Arc<Client>>;

/// The keys that one unit has changed, each with the client that alone did.
pub(crate) type Changes = BTreeMap<Box<[u8]>, Option<ClientId>>;

/// The readers of each key of a shard, in the order of their addresses. Those that have left are dropped lazily.
#[derive(Default)]
pub(crate) struct Readers(IndexMap<Box<[u8]>, SmallVec<[Weak<Client>; 2]>>);

/// A session's side.
pub(crate) struct Tracking {
    pub(crate) mode: Mode,
    /// Whether CLIENT CACHING has reversed the mode's default for the next command or transaction.
    pub(crate) is_reversed: bool,
    pub(crate) prefixes: BTreeSet<Box<[u8]>>,
    /// What the prefixes take.
    pub(crate) bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Default,
    OptIn,
    OptOut,
    Broadcast,
}

/// How writers reach a client that has tracking on.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) redirect: Option<(ClientId, Weak<Client>)>,
    /// Whether an invalidation has found that the other connection is gone.
    pub(crate) is_broken: bool,
    pub(crate) is_broadcast: bool,
    /// NOLOOP.
    pub(crate) skips_own_writes: bool,
}

impl Tracking {
    pub(crate) fn covers_reads(&self) -> bool {
        match self.mode {
            Mode::Default => true,
            Mode::OptIn => self.is_reversed,
            Mode::OptOut => !self.is_reversed,
            Mode::Broadcast => false,
        }
    }
}

impl Readers {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, trackers: &Trackers, key: &[u8], client: &Arc<Client>) {
        let index = self.0.get_index_of(key).unwrap_or_else(|| {
            trackers.keys.fetch_add(1, Ordering::Relaxed);
            self.0.insert_full(key.into(), SmallVec::new()).0
        });
        let readers = &mut self.0[index];
        let Err(place) = readers.binary_search_by_key(&Arc::as_ptr(client), Weak::as_ptr) else { return };
        readers.insert(place, Arc::downgrade(client));
        trackers.items.fetch_add(1, Ordering::Relaxed);
        if readers.len() == readers.capacity() {
            let before = readers.len();
            readers.retain(|reader| reader.strong_count() > 0);
            trackers.items.fetch_sub(before - readers.len(), Ordering::Relaxed);
        }
    }

    /// Tells the readers of a key that it has changed, and forgets them.
    pub(crate) fn invalidate(&mut self, trackers: &Trackers, key: &[u8], writer: Option<ClientId>) {
        if let Some(index) = self.0.get_index_of(key) {
            self.invalidate_at(trackers, index, writer);
        }
    }

    fn invalidate_at(&mut self, trackers: &Trackers, index: usize, writer: Option<ClientId>) {
        let Some((key, readers)) = self.0.swap_remove_index(index) else { return };
        trackers.keys.fetch_sub(1, Ordering::Relaxed);
        trackers.items.fetch_sub(readers.len(), Ordering::Relaxed);
        for reader in readers.iter().filter_map(Weak::upgrade) {
            let wants = |route: &Route| !route.is_broadcast && route.wants(&reader, writer);
            if let Some(route) = reader.route().filter(wants) {
                route.send(&reader, |mail| mail.bulks([&key]));
            }
        }
    }
}

impl Route {
    fn wants(&self, tracker: &Client, writer: Option<ClientId>) -> bool {
        !self.skips_own_writes || writer != Some(tracker.id)
    }

    fn send(&self, tracker: &Client, write_keys: impl FnOnce(&mut Reply)) {
        let Some((id, target)) = &self.redirect else { return post_invalidation(tracker, false, write_keys) };
        if let Some(target) = target.upgrade().filter(|target| !target.is_gone()) {
            return post_invalidation(&target, true, write_keys);
        }
        tracker.route.lock().iter_mut().for_each(|route| route.is_broken = true);
        tracker.post(|mail| {
            if mail.is_resp3() {
                mail.push(2);
                mail.bulk("tracking-redir-broken");
                mail.integer(id.0);
            }
        });
    }
}

fn post_invalidation(target: &Client, is_redirected: bool, write_keys: impl FnOnce(&mut Reply)) {
    target.post(|mail| {
        let head: &[&str] = match mail.is_resp3() {
            true => &["invalidate"],
            // In RESP2 only a subscriber can tell a message from a reply.
            false if is_redirected && target.is_subscribed() => &["message", "__redis__:invalidate"],
            false => return,
        };
        mail.push(head.len() + 1);
        head.iter().for_each(|word| mail.bulk(word));
        write_keys(mail);
    });
}

impl Trackers {
    pub(crate) fn prefix_count(&self) -> usize {
        self.prefixes.read().len()
    }

    /// Whether a key starts with the prefix of any client.
    pub(crate) fn is_broadcast(&self, key: &[u8]) -> bool {
        prefixes_of(&self.prefixes.read(), key).next().is_some()
    }

    /// Sends one message for each prefix that the keys have.
    pub(crate) fn broadcast(&self, changes: &Changes) {
        let prefixes = self.prefixes.read();
        let mut by_prefix = BTreeMap::<&[u8], Vec<_>>::new();
        for (key, writer) in changes {
            prefixes_of(&prefixes, key).for_each(|prefix| by_prefix.entry(prefix).or_default().push((key, *writer)));
        }
        for (prefix, changes) in by_prefix {
            for (client, route) in prefixes[prefix].values().filter_map(|client| Some((client, client.route()?))) {
                let wanted = changes.iter().filter(|(_, writer)| route.wants(client, *writer));
                let keys: Vec<_> = wanted.map(|(key, _)| key).collect();
                if !keys.is_empty() {
                    route.send(client, |mail| mail.bulks(keys));
                }
            }
        }
    }
}

/// The registered prefixes of a key, longest first. Each step shortens the part of the key that is left to match.
fn prefixes_of<'a>(prefixes: &'a BTreeMap<Box<[u8]>, Audience>, key: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut end = Bound::Included(key);
    std::iter::from_fn(move || {
        loop {
            let (candidate, _) = prefixes.range::<[u8], _>((Bound::Unbounded, end)).next_back()?;
            let shared = key.iter().zip(candidate).take_while(|(left, right)| left == right).count();
            if shared == candidate.len() {
                end = Bound::Excluded(&key[..shared]);
                return Some(&**candidate);
            }
            end = Bound::Included(&key[..shared]);
        }
    })
}

impl Engine {
    pub(crate) fn start_tracking<'a>(
        &self,
        client: &Arc<Client>,
        route: Route,
        prefixes: impl Iterator<Item = &'a [u8]>,
    ) {
        let is_broadcast = route.is_broadcast;
        if client.route.lock().replace(route).is_none() {
            self.trackers.clients.fetch_add(1, Ordering::Relaxed);
        }
        if is_broadcast {
            let mut all = self.trackers.prefixes.write();
            prefixes.for_each(|prefix| _ = all.entry(prefix.into()).or_default().insert(client.id, Arc::clone(client)));
            self.hot.is_broadcasting.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) fn stop_tracking(&self, client: &Client, tracking: &Tracking) {
        *client.route.lock() = None;
        self.trackers.clients.fetch_sub(1, Ordering::Relaxed);
        let mut all = self.trackers.prefixes.write();
        for prefix in &tracking.prefixes {
            if all.get_mut(prefix).is_some_and(|audience| audience.remove(&client.id).is_some() && audience.is_empty())
            {
                all.remove(prefix);
            }
        }
        self.hot.is_broadcasting.store(!all.is_empty(), Ordering::Relaxed);
    }

    /// Tells every client with tracking on to empty its cache. Call this inside a barrier, and empty all the tables.
    pub(crate) fn invalidate_everything(&self) {
        self.trackers.keys.store(0, Ordering::Relaxed);
        self.trackers.items.store(0, Ordering::Relaxed);
        if self.trackers.clients.load(Ordering::Relaxed) > 0 {
            for client in self.clients.all() {
                client.route().into_iter().for_each(|route| route.send(&client, Reply::null));
            }
        }
    }

    /// Invalidates random keys while more than `max_keys` are tracked, and says whether it stopped short for lack of
    /// time. The caller must hold no lock.
    pub(crate) fn trim_tracking(&self, max_keys: usize) -> bool {
        const KEYS_PER_SHARD: usize = 128;
        const KEYS_PER_CALL: usize = 1024;
        let (trackers, mut evicted) = (&self.trackers, 0);
        for _ in 0..KEY_SHARDS {
            let total = trackers.keys.load(Ordering::Relaxed);
            if max_keys == 0 || total <= max_keys {
                return false;
            }
            let id = trackers.next_shard.fetch_add(1, Ordering::Relaxed) % usize::from(KEY_SHARDS);
            let Some(mut shard) = self.locks.try_lock(ShardId(id as u16)) else { continue };
            let Some(readers) = shard.observers.as_mut().map(|observers| &mut observers.readers) else { continue };
            // Each shard gives up its part of the excess, since hash tags can put most keys in one.
            let quota = (readers.0.len() * (total - max_keys)).div_ceil(total).min(readers.0.len()).min(KEYS_PER_SHARD);
            (0..quota).for_each(|_| readers.invalidate_at(trackers, fastrand::usize(..readers.0.len()), None));
            if readers.0.len() < readers.0.capacity() / 8 {
                readers.0.shrink_to_fit();
            }
            shard.drop_idle_observers();
            evicted += quota;
            if evicted >= KEYS_PER_CALL {
                break;
            }
        }
        evicted > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_prefixes_of_a_key_are_found() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut word = || Box::from_iter((0..rng.usize(..6)).map(|_| rng.u8(b'a'..=b'c')));
        for _ in 0..500 {
            let (prefixes, key) = (BTreeMap::from_iter((0..20).map(|_| (word(), Audience::new()))), word());
            let expected = prefixes.keys().rev().map(|prefix| &**prefix).filter(|prefix| key.starts_with(prefix));
            assert!(prefixes_of(&prefixes, &key).eq(expected));
        }
    }
}
