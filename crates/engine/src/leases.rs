//! Leases, absences and holdoffs: what a cache knows of a key besides its value.
//!
//! A *lease* lets one client load a key while the others wait. Its *token* stays good after the lease has lapsed, so that
//! a slow load still lands, until a write *voids* it. That is what keeps a reader from storing a row that is older than a
//! writer's invalidation. Forgetting a token is therefore always safe, and only forgetting a holdoff is not.
//!
//! All of it is one [`Note`] for each key, among the observers of the key's shard, so a write to a shard without any
//! pays nothing. Notes are neither journaled nor saved. Those who wait are followers of the key.

mod notes;

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use ochre_config::CachePolicy;
use ochre_values::glob;
use parking_lot::Mutex;

pub(crate) use self::notes::{Notebook, Volume};
use crate::client::Client;
use crate::db::{Db, Event};
use crate::error::CommandError;
use crate::key::{DbId, KEY_SHARDS, Key, Slot};
use crate::lane::Settings;
use crate::lock::ShardId;
use crate::migration::SlotSet;
use crate::stats::Counter;

/// Random, so that none from before a restart or from another node is good.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Token(u64);

/// Times are Unix milliseconds, and each part ends as its time comes.
#[derive(Default)]
pub(crate) struct Note {
    lease: Option<Debt>,
    /// Those that may fill, the oldest first.
    tokens: Vec<Token>,
    tokens_until_ms: i64,
    /// The plain GET that has missed first, under `coalesce`.
    loader: Option<Debt>,
    absent_until_ms: Option<i64>,
    holdoff_until_ms: Option<i64>,
}

/// What a client finds in place of a missing key.
pub(crate) enum Vacancy {
    Free,
    Absent,
    Leased { until_ms: i64 },
}

/// A fill that a client owes, for as long as this exists and its time has not come.
struct Debt {
    client: Weak<Client>,
    until_ms: i64,
    token: Token,
}

/// A client's side of its [`Debt`]s.
#[derive(Default)]
pub(crate) struct Debts(Mutex<BTreeSet<(i64, Token)>>);

/// How long a token stays good after the last lease on its key has lapsed.
const GRACE_MS: i64 = 5 * 60 * 1000;
/// Past this many loaders of one key, the oldest loses its token.
const MAX_TOKENS: usize = 256;
/// How many notes the housekeeper ages under one hold of a shard.
const NOTES_PER_STEP: usize = 256;

impl Token {
    pub(crate) fn parse(word: &[u8]) -> Option<Self> {
        let token = Self(u64::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?);
        (token.text().as_bytes() == word).then_some(token)
    }

    pub(crate) fn text(self) -> String {
        format!("{:016x}", self.0)
    }
}

impl Note {
    /// Ends the parts whose time has come.
    fn age(&mut self, now_ms: i64) {
        // A load that began during a holdoff may have read a lagging replica, and its fill would now last.
        if self.holdoff_until_ms.take_if(|until_ms| *until_ms <= now_ms).is_some() || self.tokens_until_ms <= now_ms {
            (self.lease, self.tokens) = Default::default();
        }
        self.lease.take_if(|lease| lease.until_ms <= now_ms);
        self.loader.take_if(|loader| loader.until_ms <= now_ms);
        self.absent_until_ms.take_if(|until_ms| *until_ms <= now_ms);
    }

    /// When the next part ends, unless none is left.
    fn due_ms(&self) -> Option<i64> {
        let debts = [&self.lease, &self.loader].into_iter().flatten().map(|debt| debt.until_ms);
        let tokens = (!self.tokens.is_empty()).then_some(self.tokens_until_ms);
        debts.chain(tokens).chain(self.absent_until_ms).chain(self.holdoff_until_ms).min()
    }

    /// Whether it must not be forgotten to make room.
    fn is_firm(&self) -> bool {
        self.lease.is_some() || self.holdoff_until_ms.is_some()
    }

    fn void(&mut self) {
        (self.lease, self.tokens, self.absent_until_ms) = Default::default();
    }

    /// `until_ms`, or the end of the holdoff if that comes first.
    fn at_most(&self, until_ms: i64) -> i64 {
        self.holdoff_until_ms.map_or(until_ms, |end_ms| end_ms.min(until_ms))
    }
}

impl Debt {
    fn new(client: &Arc<Client>, until_ms: i64) -> Self {
        let token = Token(fastrand::u64(..));
        client.debts.0.lock().insert((until_ms, token));
        Self { client: Arc::downgrade(client), until_ms, token }
    }
}

impl Drop for Debt {
    fn drop(&mut self) {
        if let Some(client) = self.client.upgrade() {
            client.debts.0.lock().remove(&(self.until_ms, self.token));
        }
    }
}

impl Debts {
    /// A client that owes a fill must not be made to wait: if its connection is shared, that fill would wait too.
    pub(crate) fn is_owing(&self, now_ms: i64) -> bool {
        self.0.lock().last().is_some_and(|&(until_ms, _)| until_ms > now_ms)
    }
}

impl Settings {
    /// The first `cache-policy` that matches.
    pub(crate) fn cache_policy_for(&self, key: Key<'_>) -> Option<&CachePolicy> {
        self.cache_policy.iter().find(|policy| glob::matches(&policy.pattern, &key))
    }

    /// What firm notes may take, and also what the others may.
    fn max_note_bytes(&self) -> u64 {
        let share = Some(self.maxmemory / 4).filter(|&share| share > 0).unwrap_or(u64::MAX);
        self.cache_max_memory.min(share) / 2
    }
}

impl Db<'_> {
    pub(crate) fn vacancy(&mut self, key: Key<'_>) -> Vacancy {
        match self.note(key) {
            Some(Note { absent_until_ms: Some(_), .. }) => Vacancy::Absent,
            Some(Note { lease: Some(lease), .. }) => Vacancy::Leased { until_ms: lease.until_ms },
            _ => Vacancy::Free,
        }
    }

    /// Whether nobody loads the key, and a new value could outlive the one that it has.
    pub(crate) fn may_refresh(&mut self, key: Key<'_>) -> bool {
        self.note(key).is_none_or(|note| note.lease.is_none() && note.holdoff_until_ms.is_none())
    }

    /// Nobody else may hold the lease.
    pub(crate) fn lease(
        &mut self,
        key: Key<'_>,
        client: &Arc<Client>,
        lease_ms: i64,
        settings: &Settings,
    ) -> Result<Token, CommandError> {
        // The rest is kept for holdoffs, so that no flood of misses can shut them out.
        self.check_firm_room(key, settings.max_note_bytes() / 4 * 3)?;
        self.lane.stats.count(Counter::Leases, 1);
        let until_ms = self.now_ms().saturating_add(lease_ms);
        Ok(self.edit_note(key, |note| {
            let Debt { until_ms, token, .. } = *note.lease.insert(Debt::new(client, note.at_most(until_ms)));
            note.tokens.drain(..note.tokens.len().saturating_sub(MAX_TOKENS - 1));
            note.tokens.push(token);
            note.tokens_until_ms = until_ms.saturating_add(GRACE_MS);
            token
        }))
    }

    pub(crate) fn is_good(&mut self, key: Key<'_>, token: Token) -> bool {
        self.note(key).is_some_and(|note| note.tokens.contains(&token))
    }

    /// The token must be good.
    pub(crate) fn release(&mut self, key: Key<'_>, token: Token) {
        self.edit_note(key, |note| {
            note.tokens.retain(|&other| other != token);
            note.lease.take_if(|lease| lease.token == token);
        });
        self.alert_followers(key);
    }

    /// The key must have just been deleted.
    pub(crate) fn mark_absent(&mut self, key: Key<'_>, until_ms: i64, settings: &Settings) {
        self.make_loose_room(key, settings);
        self.edit_note(key, |note| (note.absent_until_ms, note.loader) = (Some(note.at_most(until_ms)), None));
        self.alert_followers(key);
    }

    /// No holdoff that is running is cut short.
    pub(crate) fn hold_off(&mut self, key: Key<'_>, holdoff_ms: i64, settings: &Settings) -> Result<(), CommandError> {
        self.check_firm_room(key, settings.max_note_bytes())?;
        let until_ms = self.now_ms().saturating_add(holdoff_ms);
        self.edit_note(key, |note| note.holdoff_until_ms = note.holdoff_until_ms.max(Some(until_ms)));
        Ok(())
    }

    /// Until when to wait for whoever loads a missing key. If nobody does, `client` is taken to, for `coalesce_ms`.
    pub(crate) fn coalesce(
        &mut self,
        key: Key<'_>,
        client: &Arc<Client>,
        coalesce_ms: i64,
        settings: &Settings,
    ) -> Option<i64> {
        let until_ms = self.now_ms().saturating_add(coalesce_ms);
        match self.note(key) {
            Some(Note { absent_until_ms: Some(_), .. }) => return None,
            Some(Note { loader: Some(loader), .. }) => return Some(loader.until_ms),
            Some(Note { lease: Some(lease), .. }) => return Some(lease.until_ms.min(until_ms)),
            _ => self.make_loose_room(key, settings),
        }
        self.edit_note(key, |note| note.loader = Some(Debt::new(client, until_ms)));
        None
    }

    fn check_firm_room(&mut self, key: Key<'_>, max_bytes: u64) -> Result<(), CommandError> {
        let has_room =
            self.note(key).is_some_and(Note::is_firm) || self.engine.note_volume.has_firm_room(key.len(), max_bytes);
        if has_room { Ok(()) } else { Err(CommandError::TooManyLeases) }
    }

    fn make_loose_room(&mut self, key: Key<'_>, settings: &Settings) {
        let (id, engine) = (self.id, self.engine);
        self.notebook(key.shard()).make_room(id, key.len(), settings.max_note_bytes(), &engine.note_volume);
    }

    /// Call this after each write or deletion, also if there was nothing to delete.
    #[inline]
    pub(crate) fn void_note(&mut self, key: Key<'_>) {
        #[inline(never)]
        fn void(db: &mut Db<'_>, key: Key<'_>) {
            let Some(was_absent) = db.note(key).map(|note| note.absent_until_ms.is_some()) else { return };
            let exists = db.peek(key).is_some();
            let holdoff_until_ms = db.edit_note(key, |note| {
                note.void();
                note.loader.take_if(|_| exists);
                note.holdoff_until_ms
            });
            if let Some(until_ms) = holdoff_until_ms.filter(|_| exists && !db.is_replaying) {
                db.cap_later(key, until_ms);
            } else if was_absent && !exists {
                db.invalidate_caches(key, db.writer);
            }
            db.alert_followers(key);
        }
        if self.held.get(key.shard()).observers.is_some() {
            void(self, key);
        }
    }

    /// Gives a key a deadline unless it has an earlier one, as an effect of its own.
    pub(crate) fn cap(&mut self, key: Key<'_>, until_ms: i64) {
        if self.peek(key).is_some_and(|entry| entry.deadline_ms().is_none_or(|deadline_ms| deadline_ms > until_ms)) {
            self.set_deadline(key, Some(until_ms));
            self.notify(key, Event::EXPIRE);
            self.journal(key, |effect| _ = effect.word("PEXPIREAT").word(key).integer(until_ms));
        }
    }

    /// Voids the notes of some databases. Their holdoffs go on. Call this inside a barrier.
    pub(crate) fn void_notes(&mut self, in_db: impl Fn(DbId) -> bool) {
        (0..KEY_SHARDS).for_each(|shard| self.void_notes_of(ShardId(shard), &in_db));
    }

    /// The same for one shard, which is held.
    pub(crate) fn void_notes_of(&mut self, shard: ShardId, in_db: impl Fn(DbId) -> bool) {
        let volume = &self.engine.note_volume;
        self.clear_notes(shard, |notebook| notebook.void_all(&in_db, volume));
    }

    /// Drops all notes, holdoffs too, since the data is now another node's to decide on. Call this inside a barrier.
    pub(crate) fn forget_notes(&mut self) {
        let volume = &self.engine.note_volume;
        (0..KEY_SHARDS).for_each(|shard| self.clear_notes(ShardId(shard), |notebook| notebook.forget_all(volume)));
    }

    /// The same for some slots.
    pub(crate) fn forget_notes_in(&mut self, slots: &SlotSet) {
        let volume = &self.engine.note_volume;
        for shard in BTreeSet::from_iter(slots.iter().map(Slot::shard)) {
            self.clear_notes(shard, |notebook| notebook.forget_where(|name| slots.contains(Slot::of(name)), volume));
        }
    }

    fn clear_notes(&mut self, shard: ShardId, clear: impl FnOnce(&mut Notebook)) {
        let (now_ms, shard) = (self.now_ms(), self.held.get(shard));
        if let Some(observers) = shard.observers.as_mut().filter(|observers| !observers.notebook.is_empty()) {
            clear(&mut observers.notebook);
            observers.followers().for_each(|follower| follower.set_alarm(now_ms));
            shard.drop_idle_observers();
        }
    }

    /// Applies the holdoffs of the selected database to the keys that it has now. Call this inside a barrier.
    pub(crate) fn cap_held_off_keys(&mut self) {
        for shard in (0..KEY_SHARDS).map(ShardId) {
            let id = self.id;
            let names = self.held.get(shard).observers.as_ref().map(|observers| observers.notebook.held_off(id));
            names.into_iter().flatten().for_each(|name| self.void_note(Key::new(&name)));
        }
    }

    /// Ages some notes of a shard that is held, forgets those that there is no room for, and says whether there are more.
    pub(crate) fn tidy_notes(&mut self, shard: ShardId, settings: &Settings) -> bool {
        let (now_ms, volume, shard) = (self.now_ms(), &self.engine.note_volume, self.held.get(shard));
        let Some(observers) = &mut shard.observers else { return false };
        let has_more = (0..NOTES_PER_STEP).all(|_| observers.notebook.age_one(now_ms, volume));
        let is_crowded = observers.notebook.trim(NOTES_PER_STEP, settings.max_note_bytes(), volume);
        shard.drop_idle_observers();
        has_more || is_crowded
    }

    /// As it is now.
    fn note(&mut self, key: Key<'_>) -> Option<&Note> {
        let (id, now_ms) = (self.id, self.now_ms());
        let note = self.held.get(key.shard()).observers.as_ref()?.notebook.get(id, &key)?;
        if note.due_ms().is_some_and(|due_ms| due_ms <= now_ms) {
            self.edit_note(key, |_| {});
        }
        self.held.get(key.shard()).observers.as_ref()?.notebook.get(id, &key)
    }

    fn edit_note<R>(&mut self, key: Key<'_>, edit: impl FnOnce(&mut Note) -> R) -> R {
        let (id, now_ms, engine) = (self.id, self.now_ms(), self.engine);
        let result = self.notebook(key.shard()).edit(id, &key, now_ms, &engine.note_volume, edit);
        self.held.get(key.shard()).drop_idle_observers();
        result
    }

    fn notebook(&mut self, shard: ShardId) -> &mut Notebook {
        &mut self.held.get(shard).observers.get_or_insert_default().notebook
    }
}
