//! What a connection remembers between commands.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{Next, dispatch};
use crate::acl::User;
use crate::args::Args;
use crate::backing::{RowId, Wait};
use crate::blocking::Blocked;
use crate::client::memory::registration_bytes;
use crate::client::{Client, Traffic};
use crate::command::{Command, Flags};
use crate::diagnostics::SlowEntry;
use crate::engine::Engine;
use crate::error::CommandError;
use crate::key::{DbId, Place};
use crate::lane::Settings;
use crate::lock::ShardId;
use crate::migration::SlotMigration;
use crate::observers::Registration;
use crate::pubsub::Subscriptions;
use crate::replication::SyncRequest;
use crate::reply::Reply;
use crate::script::InScript;
use crate::tracking::Tracking;

pub(crate) struct State {
    pub(crate) client: Arc<Client>,
    /// The selected database between batches. During one, that is `Db::id`.
    pub(super) db: DbId,
    /// Whether requests take the dispatcher's careful path. Whatever gives a session a reason for that raises it, and
    /// [`State::review`] lowers it.
    pub(crate) is_unusual: bool,
    pub(crate) is_authenticated: bool,
    /// It came beyond `maxclients`.
    pub(crate) is_surplus: bool,
    pub(crate) row_wait: Option<Box<Wait>>,
    /// Those among the keys of the last script.
    pub(crate) declared_rows: Box<[RowId]>,
    pub(crate) user: Arc<User>,
    /// Whether that may not do everything.
    pub(crate) is_restricted: bool,
    /// That of the users which it is one of.
    pub(crate) users_version: u64,
    pub(crate) is_replaying: bool,
    pub(crate) is_loading: bool,
    /// The first error of a replay.
    pub(crate) replay_error: Option<Box<[u8]>>,
    /// Where the input started in the primary's stream.
    pub(super) first_offset: u64,
    pub(crate) is_asked_for_offset: bool,
    pub(crate) sync_request: Option<Box<SyncRequest>>,
    pub(crate) has_asked_for_sync: bool,
    pub(crate) is_group_link: bool,
    /// The move of slots whose source is at the other end.
    pub(crate) import: Option<Arc<SlotMigration>>,
    /// Whether the last command, or the one before the transaction, was ASKING.
    pub(crate) is_asking: bool,
    /// After READONLY.
    pub(crate) reads_replicas: bool,
    /// The one in which its shard channels were last checked against the routes.
    pub(super) term: u64,
    pub(crate) is_monitor: bool,
    /// Whether a pause holds the next request back.
    is_postponed: bool,
    pub(crate) replies: Replies,
    pub(crate) tracking: Option<Box<Tracking>>,
    /// A slow command that has blocked, for the slow log when its wait ends.
    pub(crate) unlogged: Option<Box<SlowEntry>>,
    /// Whether to close once the output is sent.
    pub(crate) is_closing: bool,
    pub(crate) no_touch: bool,
    pub(crate) no_coalesce: bool,
    /// Whether the request at hand passes a pause of writes, because its scripts declare that they make none.
    pub(crate) is_declared_read_only: bool,
    /// Whether the request at hand has computed without its locks in vain, and may not do so again.
    pub(crate) must_keep_locks: bool,
    /// Present while the commands come from a script.
    pub(crate) script: Option<InScript>,
    pub(super) last_command: Option<&'static Command>,
    pub(super) traffic: Traffic,
    /// The latest cut that its output has waited for. What it publishes later waits for that too.
    pub(super) awaited_cut: u64,
    /// The cut of its last write before the current batch.
    pub(crate) written_cut: u64,
    pub(crate) transaction: Option<Box<Transaction>>,
    pub(crate) watch: Option<Box<Watch>>,
    pub(crate) blocked: Option<Blocked>,
    pub(crate) subscriptions: Subscriptions,
    /// Registrations to withdraw once no lock is held.
    pub(super) finished: Vec<Registration>,
}

/// What CLIENT REPLY has asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Replies {
    On,
    Off,
    SkipNext,
}

/// The commands queued since MULTI.
#[derive(Default)]
pub(crate) struct Transaction {
    /// Each command with its number of words.
    commands: Vec<(&'static Command, usize)>,
    bytes: Vec<u8>,
    word_lens: Vec<usize>,
    places: Vec<Option<Place>>,
    pub(crate) shards: Vec<ShardId>,
    /// Whether a request was refused instead of queued.
    pub(crate) is_spoiled: bool,
    /// Where its MULTI starts in the input.
    offset: u64,
}

/// The keys named since the last EXEC, DISCARD or UNWATCH.
#[derive(Default)]
pub(crate) struct Watch {
    /// Raised, under the key's lock, when one of them changes.
    pub(crate) flag: Arc<AtomicBool>,
    pub(crate) registrations: Vec<Registration>,
    pub(crate) names: HashSet<(DbId, Box<[u8]>)>,
    pub(crate) bytes: usize,
}

impl State {
    pub(super) fn new(client: Arc<Client>, user: Arc<User>, is_authenticated: bool) -> Self {
        Self {
            client,
            db: DbId::default(),
            is_unusual: !is_authenticated,
            is_authenticated,
            is_surplus: false,
            row_wait: None,
            declared_rows: Box::default(),
            user,
            is_restricted: false,
            users_version: u64::MAX,
            is_replaying: false,
            is_loading: false,
            replay_error: None,
            first_offset: 0,
            is_asked_for_offset: false,
            sync_request: None,
            has_asked_for_sync: false,
            is_group_link: false,
            import: None,
            awaited_cut: 0,
            written_cut: 0,
            is_asking: false,
            reads_replicas: false,
            term: 0,
            is_monitor: false,
            is_postponed: false,
            replies: Replies::On,
            tracking: None,
            unlogged: None,
            is_closing: false,
            no_touch: false,
            no_coalesce: false,
            is_declared_read_only: false,
            must_keep_locks: false,
            script: None,
            last_command: None,
            traffic: Traffic::default(),
            transaction: None,
            watch: None,
            blocked: None,
            subscriptions: Subscriptions::default(),
            finished: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn must_authenticate(&self, settings: &Settings) -> bool {
        !self.is_authenticated && settings.needs_login
    }

    /// Whether the next request is with the database, and may no longer be refused.
    pub(crate) fn is_writing_through(&self) -> bool {
        self.row_wait.as_ref().is_some_and(|wait| wait.deadline.is_none())
    }

    /// How much input was done with before the current call.
    pub(crate) fn input_offset(&self) -> u64 {
        self.first_offset + self.traffic.bytes_in
    }

    /// The same without a transaction that is still being queued, and the selected database.
    pub(crate) fn whole_position(&self) -> (u64, DbId) {
        (self.transaction.as_ref().map_or(self.input_offset(), |transaction| transaction.offset), self.db)
    }

    /// Call this when a request on the careful path is done with.
    pub(super) fn review(&mut self) {
        (self.must_keep_locks, self.row_wait) = (false, None);
        self.is_unusual = !self.is_authenticated
            || self.is_surplus
            || self.is_asking
            || self.import.is_some()
            || self.is_monitor
            || self.replies != Replies::On
            || self.tracking.is_some()
            || self.transaction.is_some()
            || !self.subscriptions.is_empty();
    }

    pub(crate) fn set_reads_replicas(&mut self, reads_replicas: bool) {
        (self.reads_replicas, self.client.details().reads_replicas) = (reads_replicas, reads_replicas);
    }

    /// A client that a pause holds back counts as blocked.
    pub(super) fn set_postponed(&mut self, engine: &Engine, is_postponed: bool) {
        if std::mem::replace(&mut self.is_postponed, is_postponed) != is_postponed {
            self.client.details().is_postponed = is_postponed;
            let blocked = &engine.gauges.blocked_clients;
            if is_postponed {
                blocked.fetch_add(1, Ordering::Relaxed)
            } else {
                blocked.fetch_sub(1, Ordering::Relaxed)
            };
        }
    }

    pub(crate) fn stop_tracking(&mut self, engine: &Engine) {
        self.tracking.take().into_iter().for_each(|tracking| engine.stop_tracking(&self.client, &tracking));
    }

    /// Ends all that brings the client messages.
    pub(crate) fn stop_listening(&mut self, engine: &Engine) {
        self.subscriptions.clear(&engine.broker, self.client.id);
        self.client.set_subscribed(false);
        self.stop_tracking(engine);
        if std::mem::take(&mut self.is_monitor) {
            engine.remove_monitor(self.client.id);
        }
    }

    /// Forgets the watched keys, and says whether any had changed.
    pub(crate) fn unwatch(&mut self) -> bool {
        let Some(mut watch) = self.watch.take() else { return false };
        self.finished.append(&mut watch.registrations);
        watch.flag.load(Ordering::Relaxed)
    }

    pub(crate) fn discard(&mut self) {
        self.transaction = None;
        self.unwatch();
    }

    /// Updates what other clients can see of this one, for a command that is about to show it.
    pub(crate) fn publish_now(&mut self, db: DbId, reply: &Reply, now_ms: i64) {
        self.db = db;
        self.publish(reply, 0, Some(now_ms));
    }

    /// Gives the memory that the session holds.
    #[inline(always)]
    pub(super) fn publish(&self, reply: &Reply, input_bytes: usize, active_ms: Option<i64>) -> usize {
        let mut details = self.client.details();
        details.active_ms = active_ms.unwrap_or(details.active_ms);
        details.last_command = self.last_command;
        details.db = self.db;
        details.protocol = reply.protocol;
        details.traffic = self.traffic;
        details.input_bytes = input_bytes;
        details.registered_bytes = self.subscriptions.bytes()
            + self.watch.as_ref().map_or(0, |watch| watch.bytes)
            + self.tracking.as_ref().map_or(0, |tracking| tracking.bytes)
            + self.blocked.as_ref().map_or(0, |blocked| blocked.registrations.len() * registration_bytes(b""));
        details.subscriptions = self.subscriptions.counts();
        details.queued_commands = self.transaction.as_ref().map(|transaction| transaction.len());
        details.queued_bytes = self.transaction.as_ref().map_or(0, |transaction| transaction.bytes());
        details.watched_keys = self.watch.as_ref().map_or(0, |watch| watch.names.len());
        details.no_touch = self.no_touch;
        details.is_monitor = self.is_monitor;
        details.held_bytes()
    }

    /// Why the next request must not start yet. This ends a wait that has been answered or has timed out.
    #[inline]
    pub(super) fn pause(&mut self, engine: &Engine, output: &mut Reply) -> Option<Next> {
        if self.is_closing {
            return Some(Next::Finish);
        }
        let Blocked { waiter, registrations, deadline } = self.blocked.as_mut()?;
        let remaining = deadline.map(|deadline| deadline.saturating_sub(engine.host.monotonic_time()));
        if remaining.is_some_and(|remaining| remaining.is_zero()) {
            waiter.end_wait(engine);
        }
        // Mail that is collected while the answer is being posted includes it, so the state is read second.
        self.client.collect_mail(output);
        if !waiter.is_answered() {
            let alarm_ms = waiter.alarm_ms().map(|alarm_ms| alarm_ms.saturating_sub(engine.read_clock_ms()).max(0));
            let alarm = alarm_ms.map(|ms| Duration::from_millis(ms.cast_unsigned()));
            return Some(Next::Wait(remaining.filter(|_| waiter.is_waiting()).into_iter().chain(alarm).min()));
        }
        self.client.collect_mail(output);
        let mut details = self.client.details();
        (details.waiter, details.active_ms) = (None, engine.read_clock_ms());
        if !registrations.is_empty() {
            // Another client may have written on this one's behalf.
            self.written_cut = engine.gate.last_written();
        }
        let is_dismissed = waiter.is_dismissed();
        self.finished.append(registrations);
        self.blocked = None;
        self.is_closing = is_dismissed;
        if let Some(entry) = self.unlogged.take() {
            let max_len = engine.config().slowlog_max_len;
            engine.diagnostics.slowlog.lock().push(*entry, max_len);
        }
        is_dismissed.then_some(Next::Finish)
    }

    /// Drops an importer's replies, all but an error.
    #[cold]
    pub(super) fn settle_import(&mut self, engine: &Engine, reply: &mut Reply, spare: &mut Vec<u8>) {
        reply.discard(spare);
        if let (Some(import), Some(error)) = (&self.import, self.replay_error.take()) {
            import.end_import(engine, &String::from_utf8_lossy(&error).replace(char::is_control, " "));
            reply.error(&CommandError::quoting(&[&error]));
        }
    }

    pub(super) fn close(&mut self, engine: &Engine) {
        if let Some(mut blocked) = self.blocked.take() {
            blocked.waiter.answer(engine, |_| {});
            self.finished.append(&mut blocked.registrations);
        }
        self.import.take().iter().for_each(|import| import.end_import(engine, "the source has closed the connection"));
        self.unwatch();
        engine.withdraw(self.finished.drain(..));
        self.stop_listening(engine);
        self.client.leave();
        self.set_postponed(engine, false);
        engine.clients.remove(self.client.id);
    }
}

impl Transaction {
    pub(crate) fn starting_at(offset: u64) -> Self {
        Self { offset, ..Self::default() }
    }

    pub(super) fn push(&mut self, command: &'static Command, args: Args<'_>) {
        self.commands.push((command, args.len()));
        for word in args.words() {
            self.bytes.extend_from_slice(word);
            self.word_lens.push(word.len());
        }
        self.places.extend_from_slice(args.places());
        dispatch::add_shards(&mut self.shards, command, args);
    }

    pub(crate) fn len(&self) -> usize {
        self.commands.len()
    }

    /// The memory that the queue takes.
    pub(super) fn bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.word_lens) + size_of_val(&*self.places) + size_of_val(&*self.commands)
    }

    /// The flags that any of the commands has.
    pub(crate) fn flags(&self) -> Flags {
        self.commands.iter().fold(Flags::empty(), |flags, (command, _)| flags | command.flags)
    }

    pub(crate) fn all_have(&self, flag: Flags) -> bool {
        self.commands.iter().all(|(command, _)| command.is(flag))
    }

    pub(crate) fn for_each(&self, mut run: impl FnMut(&'static Command, Args<'_>)) {
        let (mut bytes, mut start, mut words) = (&self.bytes[..], 0, Vec::new());
        for &(command, count) in &self.commands {
            let range = start..start + count;
            start = range.end;
            words.clear();
            words.extend(self.word_lens[range.clone()].iter().filter_map(|&len| bytes.split_off(..len)));
            run(command, Args::new(&words, &self.places[range]));
        }
    }
}
