//! What follows from a write: spoiled watches, woken clients, invalidations, notifications and the journal.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ochre_values::Entry;

use super::{Db, EffectState};
use crate::args::Args;
use crate::client::{Client, ClientId};
use crate::journal::{Audience, Words};
use crate::key::{Key, Slot};
use crate::memory::Scheme;
use crate::observers::Ticket;
use crate::stats::Counter;

/// What happened to a key, under its name and class in keyspace notifications.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Event {
    /// Its letter in `notify-keyspace-events`.
    pub(super) class: u8,
    pub(super) name: &'static str,
}

impl Event {
    pub(crate) const DEL: Self = Self::generic("del");
    pub(crate) const EXPIRE: Self = Self::generic("expire");
    pub(super) const NEW: Self = Self { class: b'n', name: "new" };
    const EXPIRED: Self = Self { class: b'x', name: "expired" };
    const EVICTED: Self = Self { class: b'e', name: "evicted" };
    pub(super) const OVERWRITTEN: Self = Self { class: b'o', name: "overwritten" };
    pub(super) const TYPE_CHANGED: Self = Self { class: b'c', name: "type_changed" };
    pub(super) const MISS: Self = Self { class: b'm', name: "keymiss" };

    pub(crate) const fn generic(name: &'static str) -> Self {
        Self { class: b'g', name }
    }

    pub(crate) const fn string(name: &'static str) -> Self {
        Self { class: b'$', name }
    }

    pub(crate) const fn list(name: &'static str) -> Self {
        Self { class: b'l', name }
    }

    pub(crate) const fn hash(name: &'static str) -> Self {
        Self { class: b'h', name }
    }

    pub(crate) const fn set(name: &'static str) -> Self {
        Self { class: b's', name }
    }

    pub(crate) const fn sorted_set(name: &'static str) -> Self {
        Self { class: b'z', name }
    }

    pub(crate) const fn stream(name: &'static str) -> Self {
        Self { class: b't', name }
    }

    #[inline]
    fn edits_a_collection(self) -> bool {
        matches!(self.class, b'l' | b'h' | b's' | b'z')
    }
}

impl Db<'_> {
    /// Reports a write to a key. If it left a collection empty, the key goes. The request is journaled as it came,
    /// unless the handler calls [`Db::journal`].
    #[inline(always)]
    pub(crate) fn changed(&mut self, key: Key<'_>, event: Event) {
        self.changed_fields(key, event, std::iter::empty::<&[u8]>());
    }

    /// Like [`Db::changed`], with the fields of a hash for the notifications that name them.
    #[inline(always)]
    pub(crate) fn changed_fields(&mut self, key: Key<'_>, event: Event, fields: impl IntoIterator<Item: AsRef<[u8]>>) {
        self.count_change();
        self.announce(key, event, fields);
    }

    /// Like [`Db::changed`], for the second key of a move, which counts as one change.
    #[inline]
    pub(crate) fn changed_too(&mut self, key: Key<'_>, event: Event) {
        self.announce(key, event, std::iter::empty::<&[u8]>());
    }

    #[inline(always)]
    fn announce(&mut self, key: Key<'_>, event: Event, fields: impl IntoIterator<Item: AsRef<[u8]>>) {
        self.notify_fields(key, event, fields);
        if event.edits_a_collection() {
            self.settle(key);
        }
        self.alert_observers(key);
    }

    /// Like [`Db::changed`], for a write that Redis gives no keyspace event.
    #[inline]
    pub(crate) fn changed_without_event(&mut self, key: Key<'_>) {
        self.count_change();
        self.alert_observers(key);
    }

    /// Reports a write to what surrounds a stream's entries, such as its groups. Nobody who observes the key is told.
    pub(crate) fn changed_unwatched(&mut self, key: Key<'_>, event: Option<Event>) {
        self.count_change();
        self.void_note(key);
        event.into_iter().for_each(|event| self.notify(key, event));
    }

    /// Has the clients that are blocked reading a stream, or waiting for a fill, look at the key again.
    pub(crate) fn alert_followers(&mut self, key: Key<'_>) {
        let observers = self.held.get(key.shard()).observers.as_ref();
        if observers.is_some_and(|observers| observers.next_follower(self.id, &key, Ticket::default()).is_some())
            && self.ready.back().is_none_or(|(db, last)| *db != self.id || last.key().name != key.name)
        {
            self.ready.push_back((self.id, key.into()));
        }
    }

    /// Whether the command that is ending has yet to serve those who wait for `key`, whose shard it then holds.
    pub(crate) fn is_ready(&self, key: Key<'_>) -> bool {
        self.ready.iter().any(|(db, ready)| *db == self.id && ready.key().name == key.name)
    }

    /// Records an effect in place of the request, which depends on time or chance or is unknown to some replica.
    /// `write` runs only while the journal is on.
    #[inline]
    pub(crate) fn journal(&mut self, key: Key<'_>, write: impl FnOnce(&mut Words<'_>)) {
        self.effect = EffectState::Recorded;
        if let Some(audience) = self.audience {
            self.record(Some(key.place.slot), audience, write);
        }
    }

    /// Like [`Db::journal`] for `command key element...`, in as many effects as keep each short enough for any replica.
    pub(crate) fn journal_in_batches(
        &mut self,
        command: &str,
        key: Key<'_>,
        mut elements: impl ExactSizeIterator<Item: AsRef<[u8]>>,
    ) {
        const BATCH: usize = 1000;
        for _ in 0..elements.len().div_ceil(BATCH) {
            self.journal(key, |effect| _ = effect.word(command).word(key).words(elements.by_ref().take(BATCH)));
        }
    }

    /// Deletes a key for a command that replicas know as DEL, and says whether it existed.
    pub(crate) fn delete_as_del(&mut self, key: Key<'_>) -> bool {
        let existed = self.delete(key);
        if existed {
            self.changed(key, Event::DEL);
            self.journal(key, |effect| _ = effect.word("DEL").word(key));
        }
        existed
    }

    /// Gives an existing key a deadline, or deletes it if that has passed, with all that follows from either.
    pub(crate) fn expire_at(&mut self, key: Key<'_>, deadline_ms: i64) {
        if self.has_passed(deadline_ms) {
            self.delete_as_del(key);
            return;
        }
        self.set_deadline(key, Some(deadline_ms));
        self.changed(key, Event::EXPIRE);
        self.journal(key, |effect| _ = effect.word("PEXPIREAT").word(key).integer(deadline_ms));
    }

    /// Clears a key's deadline, with all that follows from it, and says whether there was one.
    pub(crate) fn persist(&mut self, key: Key<'_>) -> bool {
        let had_deadline = self.get_mut(key).is_some_and(|entry| entry.deadline_ms().is_some());
        if had_deadline {
            self.set_deadline(key, None);
            self.changed(key, Event::generic("persist"));
            self.journal(key, |effect| _ = effect.word("PERSIST").word(key));
        }
        had_deadline
    }

    /// Stores the result of a command like SUNIONSTORE in place of whatever the key held. An empty one deletes it.
    pub(crate) fn store(&mut self, key: Key<'_>, result: Entry, event: Event) {
        if !result.is_empty_collection() {
            self.put(key, result);
            self.changed(key, event);
        } else if self.delete(key) {
            self.changed(key, Event::DEL);
        }
    }

    /// Records the request as it came.
    #[inline]
    pub(crate) fn journal_request(&mut self, args: Args<'_>, audience: Audience) {
        if self.is_journaling()
            && let Some(audience) = self.audience.and_then(|allowed| audience.within(allowed))
        {
            let slot = args.places().iter().flatten().next().map(|place| place.slot);
            self.record(slot, audience, |effect| _ = effect.words(args.words()));
        }
    }

    #[inline]
    pub(crate) fn count_change(&mut self) {
        self.lane.stats.changes.add(1);
        if self.effect == EffectState::Unchanged {
            self.effect = EffectState::Changed;
        }
    }

    pub(super) fn key_expired(&mut self, key: Key<'_>) {
        self.key_lost(key, Counter::ExpiredKeys, Event::EXPIRED);
    }

    pub(super) fn key_evicted(&mut self, key: Key<'_>) {
        self.key_lost(key, Counter::EvictedKeys, Event::EVICTED);
    }

    pub(super) fn key_disowned(&mut self, key: Key<'_>) {
        self.lane.stats.changes.add(1);
        self.record(Some(key.place.slot), Audience::All, |effect| _ = effect.word("DEL").word(key));
        self.alert_present_observers(key, None);
    }

    fn key_lost(&mut self, key: Key<'_>, counter: Counter, event: Event) {
        self.lane.stats.count(counter, 1);
        self.record(Some(key.place.slot), Audience::All, |effect| _ = effect.word("DEL").word(key));
        self.notify(key, event);
        self.alert_present_observers(key, None);
    }

    pub(super) fn fields_expired(&mut self, key: Key<'_>, fields: &[Box<[u8]>]) {
        self.lane.stats.count(Counter::ExpiredFields, fields.len());
        self.record(Some(key.place.slot), Audience::All, |effect| _ = effect.word("HDEL").word(key).words(fields));
        self.notify_fields(key, Event::hash("hexpired"), fields);
        self.alert_present_observers(key, None);
    }

    /// Tells those who watch, await, cache or load a key of a write. [`Db::changed`] does this.
    #[inline(always)]
    pub(crate) fn alert_observers(&mut self, key: Key<'_>) {
        if self.engine.hot.scheme() == Scheme::Modification {
            self.mark_modified(key);
        }
        // The flag is read under the key's lock, which a script may take long after it began.
        if self.held.get(key.shard()).observers.is_some() | self.engine.hot.is_broadcasting.load(Ordering::Relaxed) {
            self.void_note(key);
            self.alert_present_observers(key, self.writer);
        }
    }

    /// Has the next write to a key invalidate it for a client. The client's reply must be on its way already.
    pub(crate) fn track(&mut self, key: Key<'_>, client: &Arc<Client>) {
        self.held.get(key.shard()).observers.get_or_insert_default().readers.add(&self.engine.trackers, &key, client);
    }

    #[cold]
    fn alert_present_observers(&mut self, key: Key<'_>, writer: Option<ClientId>) {
        self.alert_watchers_and_waiters(key);
        self.invalidate_caches(key, writer);
    }

    pub(crate) fn invalidate_caches(&mut self, key: Key<'_>, writer: Option<ClientId>) {
        let (shard, trackers) = (self.held.get(key.shard()), &self.engine.trackers);
        shard.observers.iter_mut().for_each(|observers| observers.readers.invalidate(trackers, &key, writer));
        shard.drop_idle_observers();
        if self.engine.hot.is_broadcasting.load(Ordering::Relaxed) && trackers.is_broadcast(&key) {
            let sole_writer = self.deferred.get_or_insert_default().changes.entry(key.name.into()).or_insert(writer);
            *sole_writer = writer.filter(|_| *sole_writer == writer);
        }
    }

    pub(super) fn alert_watchers_and_waiters(&mut self, key: Key<'_>) {
        if let Some(observers) = &mut self.held.get(key.shard()).observers {
            observers.alert_watchers(self.id, &key);
            if observers.next_waiter(self.id, &key, Ticket::default()).is_some() {
                self.ready.push_back((self.id, key.into()));
            } else {
                self.alert_followers(key);
            }
        }
    }

    #[inline]
    fn record(&mut self, slot: Option<Slot>, audience: Audience, write: impl FnOnce(&mut Words<'_>)) {
        if self.is_journaling() {
            self.recorder.record(self.id, slot, audience, write);
        }
    }

    /// Removes a collection that is now empty, or indexes the deadlines that its fields may have gained.
    #[inline]
    pub(crate) fn settle(&mut self, key: Key<'_>) {
        if let Some(position) = self.table(key).find(key.place.hash, &key)
            && !self.remove_if_empty(key, position)
        {
            self.table(key).index_deadlines(position);
        }
    }
}
