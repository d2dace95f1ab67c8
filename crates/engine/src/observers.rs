//! The clients that watch a shard's keys, are blocked on them, load them or have them in their caches.
//!
//! A client leaves without taking a lock: it makes its records harmless, by cancelling the wait or dropping the watch's
//! flag, and then hands in their [`Registration`]s, which are withdrawn whenever their shards are free.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::blocking::Waiter;
use crate::key::{DbId, Key, OwnedKey};
use crate::leases::Notebook;
use crate::shard::Shard;
use crate::tracking::Readers;

#[derive(Default)]
pub(crate) struct Observers {
    /// The flags to raise when a key changes.
    watchers: Registry<Arc<AtomicBool>>,
    waiters: Registry<Arc<Waiter>>,
    /// The waiters that judge a key for themselves. They are apart because a missing key may concern them too.
    followers: Registry<Arc<Waiter>>,
    /// How many of the waiters would write to another key when served.
    movers: usize,
    pub(crate) readers: Readers,
    pub(crate) notebook: Notebook,
}

/// A place in the order of arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// The receipt for watching or waiting for one key.
pub(crate) struct Registration {
    pub(crate) db: DbId,
    pub(crate) key: OwnedKey,
    ticket: Ticket,
}

type Queue<T> = BTreeMap<(DbId, Ticket), T>;

struct Registry<T>(HashMap<Box<[u8]>, Queue<T>>);

impl Shard {
    pub(crate) fn add_watcher(&mut self, db: DbId, key: Key<'_>, flag: Arc<AtomicBool>) -> Registration {
        self.observers.get_or_insert_default().watchers.add(db, key, flag)
    }

    pub(crate) fn add_waiter(&mut self, db: DbId, key: Key<'_>, waiter: Arc<Waiter>) -> Registration {
        let observers = self.observers.get_or_insert_default();
        observers.movers += usize::from(waiter.moves());
        if waiter.is_follower() { &mut observers.followers } else { &mut observers.waiters }.add(db, key, waiter)
    }

    pub(crate) fn withdraw(&mut self, registration: &Registration) {
        self.remove_observer(registration.db, registration.key.key(), registration.ticket);
    }

    pub(crate) fn remove_observer(&mut self, db: DbId, key: Key<'_>, ticket: Ticket) {
        let Some(observers) = &mut self.observers else { return };
        observers.watchers.remove(db, &key, ticket);
        observers.followers.remove(db, &key, ticket);
        if let Some(waiter) = observers.waiters.remove(db, &key, ticket) {
            observers.movers -= usize::from(waiter.moves());
        }
        self.drop_idle_observers();
    }

    pub(crate) fn drop_idle_observers(&mut self) {
        self.observers.take_if(|all| {
            all.watchers.0.is_empty()
                && all.waiters.0.is_empty()
                && all.followers.0.is_empty()
                && all.readers.is_empty()
                && all.notebook.is_empty()
        });
    }

    /// Whether a write here may have to go on to keys in other shards.
    #[inline]
    pub(crate) fn has_movers(&self) -> bool {
        self.observers.as_ref().is_some_and(|observers| observers.movers > 0)
    }
}

impl Observers {
    /// Spoils the transactions of those who watch the key.
    pub(crate) fn alert_watchers(&mut self, db: DbId, key: &[u8]) {
        while let Some((ticket, flag)) = self.watchers.next(db, key, Ticket::default()) {
            flag.store(true, Ordering::Relaxed);
            self.watchers.remove(db, key, ticket);
        }
    }

    /// The first client blocked on the key that arrived after `after`.
    pub(crate) fn next_waiter(&self, db: DbId, key: &[u8], after: Ticket) -> Option<(Ticket, &Arc<Waiter>)> {
        self.waiters.next(db, key, after)
    }

    /// The same among the followers.
    pub(crate) fn next_follower(&self, db: DbId, key: &[u8], after: Ticket) -> Option<(Ticket, &Arc<Waiter>)> {
        self.followers.next(db, key, after)
    }

    pub(crate) fn followers(&self) -> impl Iterator<Item = &Arc<Waiter>> {
        self.followers.0.values().flat_map(Queue::values)
    }

    /// The names of the keys that are watched or awaited in any database.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.watchers.0.keys().chain(self.waiters.0.keys()).chain(self.followers.0.keys()).map(|name| &**name)
    }
}

impl<T> Registry<T> {
    fn add(&mut self, db: DbId, key: Key<'_>, observer: T) -> Registration {
        static TICKETS: AtomicU64 = AtomicU64::new(1);
        let ticket = Ticket(TICKETS.fetch_add(1, Ordering::Relaxed));
        self.0.entry(key.name.into()).or_default().insert((db, ticket), observer);
        Registration { db, key: key.into(), ticket }
    }

    fn next(&self, db: DbId, key: &[u8], after: Ticket) -> Option<(Ticket, &T)> {
        let mut later = self.0.get(key)?.range((db, Ticket(after.0 + 1))..=(db, Ticket(u64::MAX)));
        later.next().map(|(&(_, ticket), observer)| (ticket, observer))
    }

    fn remove(&mut self, db: DbId, key: &[u8], ticket: Ticket) -> Option<T> {
        let queue = self.0.get_mut(key)?;
        let observer = queue.remove(&(db, ticket));
        if queue.is_empty() {
            self.0.remove(key);
        }
        observer
    }
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}
