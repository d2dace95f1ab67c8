//! Clients that wait for a key.
//!
//! The writer that fills a key serves those who wait for it before it unlocks, in order of arrival, so no other
//! command can take the element first. A client may wait in several shards and may time out, so whoever wants to end
//! its wait first claims it by compare-and-swap.
//!
//! Most clients wait for any value of a type. A *follower*, as of a stream or a lease, judges each write for itself, and may name a
//! time at which the key will concern it without one. At that *alarm* its own session serves the key, as a writer would.

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ochre_resp::Protocol;
use ochre_values::Kind;
use ochre_values::number::parse_f64;
use smallvec::SmallVec;

use crate::client::Client;
use crate::command::Command;
use crate::context::Context;
use crate::db::Db;
use crate::engine::{Conditions, Engine};
use crate::error::{CommandError, Outcome};
use crate::key::{DbId, Key, OwnedKey};
use crate::observers::{Observers, Registration, Ticket};
use crate::reply::Reply;

/// What a blocking command waits for.
pub(crate) struct Wait<F> {
    /// The type that one of the keys must hold.
    pub(crate) kind: Kind,
    pub(crate) timeout: Timeout,
    /// Whether `serve` touches a key other than the one it is given.
    pub(crate) moves: bool,
    /// Finishes the command on a key of that type, like a handler. It runs on the writer's thread, and must record its
    /// effect with `Db::journal`.
    pub(crate) serve: F,
}

/// A wait for whatever `test` finds ready. `serve` gets only such a key.
pub(crate) struct Follower<T, S> {
    pub(crate) timeout: Timeout,
    pub(crate) alarm_ms: Option<i64>,
    /// Writes the reply of a time-out.
    pub(crate) give_up: fn(&mut Reply),
    pub(crate) test: T,
    pub(crate) serve: S,
}

/// What a follower makes of a key, the most urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    Ready,
    /// Ask again at this Unix millisecond, which is still to come.
    At(i64),
    NotYet,
}

/// How long to wait, or `None` for ever.
#[derive(Clone, Copy)]
pub(crate) struct Timeout(Option<Duration>);

/// A session's side of a wait.
pub(crate) struct Blocked {
    pub(crate) waiter: Arc<Waiter>,
    pub(crate) registrations: Vec<Registration>,
    /// On the monotonic clock.
    pub(crate) deadline: Option<Duration>,
}

type Serve = dyn Fn(&mut Context<'_>, Key<'_>) -> Outcome + Send + Sync;

type Test = dyn Fn(&mut Db<'_>, Key<'_>) -> Readiness + Send + Sync;

type IsOver = dyn Fn(&Engine) -> bool + Send + Sync;

type Report = dyn Fn(&Engine, &mut Reply) + Send + Sync;

enum Wants {
    Kind(Kind),
    Passing(Box<Test>),
    /// No key. The report is the reply, however the wait ends.
    Nothing(Box<IsOver>, Box<Report>),
}

/// The replies of claimed waiters, not delivered yet, each with the keys to track for it.
type Answers = SmallVec<[(Arc<Waiter>, Reply, Vec<OwnedKey>); 1]>;

pub(crate) struct Waiter {
    state: AtomicU8,
    pub(crate) client: Arc<Client>,
    pub(crate) command: &'static Command,
    /// What it waits for, which INFO reads without a lock.
    pub(crate) keys: Vec<(DbId, OwnedKey)>,
    protocol: Protocol,
    is_muted: bool,
    is_dismissed: AtomicBool,
    /// Whether the client caches the answer.
    is_tracked: bool,
    wants: Wants,
    /// In Unix milliseconds.
    alarm_ms: AtomicI64,
    moves: bool,
    give_up: fn(&mut Reply),
    serve: Box<Serve>,
    /// The version of the users that allowed the request, and its words.
    pub(crate) request: OnceLock<(u64, Vec<Box<[u8]>>)>,
}

const WAITING: u8 = 0;
const CLAIMED: u8 = 1;
const ANSWERED: u8 = 2;
const NO_ALARM: i64 = i64::MAX;
/// By how much an alarm is put off when a lock is taken or clients are paused.
const ALARM_RETRY_MS: i64 = 2;

impl Readiness {
    pub(crate) fn alarm_ms(self) -> Option<i64> {
        if let Self::At(alarm_ms) = self { Some(alarm_ms) } else { None }
    }
}

impl Timeout {
    /// Reads a number of seconds, which may have a fraction.
    pub(crate) fn seconds(word: &[u8], now_ms: i64) -> Result<Self, CommandError> {
        let ms = parse_f64(word).ok_or(CommandError::TimeoutNotFloat)? * 1000.0;
        // Seconds like 0.007 are a hair above their milliseconds in binary, which must not add one.
        Self::milliseconds((ms * (1.0 - f64::EPSILON)).ceil() as i64, now_ms)
    }

    pub(crate) fn milliseconds(ms: i64, now_ms: i64) -> Result<Self, CommandError> {
        let duration = Duration::from_millis(ms.try_into().map_err(|_| CommandError::TimeoutNegative)?);
        ms.checked_add(now_ms).ok_or(CommandError::TimeoutOutOfRange)?;
        Ok(Self((ms > 0).then_some(duration)))
    }
}

impl Context<'_> {
    /// Blocks the client until one of `keys` can serve it. Where it cannot block, it gets the reply of a time-out.
    pub(crate) fn block<'k>(
        &mut self,
        keys: impl IntoIterator<Item = Key<'k>>,
        wait: Wait<impl Fn(&mut Context<'_>, Key<'_>) -> Outcome + Send + Sync + 'static>,
    ) -> Outcome {
        let waiter = Waiter { moves: wait.moves, ..self.waiter(Wants::Kind(wait.kind), Box::new(wait.serve)) };
        self.start_waiting(keys, wait.timeout, waiter)
    }

    /// Like [`Context::block`] for a follower.
    pub(crate) fn follow<'k, T, S>(
        &mut self,
        keys: impl IntoIterator<Item = Key<'k>>,
        follower: Follower<T, S>,
    ) -> Outcome
    where
        T: Fn(&mut Db<'_>, Key<'_>) -> Readiness + Send + Sync + 'static,
        S: Fn(&mut Context<'_>, Key<'_>) -> Outcome + Send + Sync + 'static,
    {
        let Follower { timeout, alarm_ms, give_up, test, serve } = follower;
        let waiter = self.waiter(Wants::Passing(Box::new(test)), Box::new(serve));
        self.start_waiting(keys, timeout, Waiter { alarm_ms: alarm_ms.unwrap_or(NO_ALARM).into(), give_up, ..waiter })
    }

    /// Blocks the client until the time-out, or until a [`Waiter::review`] finds the wait over. The command must not be nested.
    pub(crate) fn block_without_keys(
        &mut self,
        timeout: Timeout,
        is_over: impl Fn(&Engine) -> bool + Send + Sync + 'static,
        report: impl Fn(&Engine, &mut Reply) + Send + Sync + 'static,
    ) -> Arc<Waiter> {
        let waiter = self.waiter(Wants::Nothing(Box::new(is_over), Box::new(report)), Box::new(|_, _| Ok(())));
        self.register([], timeout, waiter)
    }

    /// Keeps the words of a request that has just blocked, while its locks are still held.
    #[inline(never)]
    pub(crate) fn remember_blocked(&self, args: crate::args::Args<'_>) {
        if let Some(blocked) = &self.session.blocked {
            _ = blocked
                .waiter
                .request
                .set((self.session.users_version, args.iter().map(|&word| word.into()).collect()));
        }
    }

    /// Serves the keys that this session is blocked on, if its alarm has come.
    #[cold]
    pub(crate) fn check_alarm(&mut self) {
        let now_ms = self.db.now_ms();
        let is_due = |blocked: &&Blocked| blocked.waiter.alarm_ms().is_some_and(|alarm_ms| alarm_ms <= now_ms);
        let Some(Blocked { waiter, registrations, .. }) = self.session.blocked.as_ref().filter(is_due) else { return };
        let waiter = Arc::clone(waiter);
        let keys: Vec<_> = registrations.iter().map(|it| (it.db, it.key.key().into())).collect();
        let mut shards: Vec<_> = registrations.iter().map(|it| it.key.key().shard()).collect();
        shards.sort_unstable();
        shards.dedup();
        // No element arrives, so no waiter moves one, and the token is not needed.
        if self.lock(&shards, false).is_ok() && !self.db.conditions.intersects(Conditions::FROZEN | Conditions::LOADING)
        {
            waiter.alarm_ms.store(NO_ALARM, Ordering::Relaxed);
            self.db.ready.extend(keys);
            self.serve_ready_keys();
        } else {
            waiter.alarm_ms.store(now_ms + ALARM_RETRY_MS, Ordering::Relaxed);
            // The lock may have failed because the users have changed, which no later one would notice.
            self.session.follow_user(self.config);
        }
        self.db.finish();
    }

    fn waiter(&self, wants: Wants, serve: Box<Serve>) -> Waiter {
        Waiter {
            state: AtomicU8::new(WAITING),
            client: Arc::clone(&self.session.client),
            command: self.command,
            keys: Vec::new(),
            protocol: self.reply.protocol,
            is_muted: self.reply.is_muted,
            is_dismissed: false.into(),
            is_tracked: self.tracks_reads_of(self.command),
            wants,
            alarm_ms: AtomicI64::new(NO_ALARM),
            moves: false,
            give_up: Reply::null_array,
            request: OnceLock::new(),
            serve,
        }
    }

    fn start_waiting<'k>(
        &mut self,
        keys: impl IntoIterator<Item = Key<'k>>,
        timeout: Timeout,
        waiter: Waiter,
    ) -> Outcome {
        if self.is_nested {
            (waiter.give_up)(self.reply);
        } else {
            self.register(keys, timeout, waiter);
        }
        Ok(())
    }

    fn register<'k>(
        &mut self,
        keys: impl IntoIterator<Item = Key<'k>>,
        timeout: Timeout,
        waiter: Waiter,
    ) -> Arc<Waiter> {
        let db = &mut self.db;
        let waiter = Arc::new(Waiter { keys: keys.into_iter().map(|key| (db.id, key.into())).collect(), ..waiter });
        let keys = waiter.keys.iter().map(|(_, key)| key.key());
        let registrations =
            keys.map(|key| db.held.get(key.shard()).add_waiter(db.id, key, Arc::clone(&waiter))).collect();
        let deadline = timeout.0.map(|timeout| self.engine.host.monotonic_time() + timeout);
        self.session.client.details().waiter = Some(Arc::downgrade(&waiter));
        self.session.blocked = Some(Blocked { waiter: Arc::clone(&waiter), registrations, deadline });
        self.engine.gauges.blocked_clients.fetch_add(1, Ordering::Relaxed);
        waiter
    }

    /// Serves the clients that wait for the keys just written, and for the keys that serving them writes.
    #[cold]
    pub(crate) fn serve_ready_keys(&mut self) {
        let (selected, mut answers) = (self.db.id, Answers::new());
        while let Some((db, key)) = self.db.ready.pop_front() {
            self.db.id = db;
            self.serve_waiters(key.key(), &mut answers);
            self.serve_followers(key.key(), &mut answers);
        }
        (self.db.id, self.db.writer) = (selected, Some(self.session.client.id));
        // What a client does with its answer must not precede, in the journal or in any shard, the unit that gave it.
        self.db.commit_any();
        for (waiter, reply, tracked) in answers {
            waiter.deliver(reply);
            tracked.into_iter().for_each(|key| self.db.track(key.key(), &waiter.client));
        }
        self.db.restart_lap();
    }

    fn serve_waiters(&mut self, key: Key<'_>, answers: &mut Answers) {
        let mut passed = Ticket::default();
        while let Some(kind) = self.db.peek(key).map(|entry| entry.kind()) {
            let next = self.observers(key).and_then(|(db, observers)| observers.next_waiter(db, &key, passed));
            let Some((ticket, waiter)) = next else { return };
            passed = ticket;
            if matches!(waiter.wants, Wants::Kind(wanted) if wanted == kind) {
                let waiter = Arc::clone(waiter);
                self.serve(key, ticket, waiter, answers);
            }
        }
    }

    fn serve_followers(&mut self, key: Key<'_>, answers: &mut Answers) {
        let mut passed = Ticket::default();
        while let Some((ticket, waiter)) = self.observers(key).and_then(|(db, it)| it.next_follower(db, &key, passed)) {
            let waiter = Arc::clone(waiter);
            passed = ticket;
            let Wants::Passing(test) = &waiter.wants else { continue };
            match test(&mut self.db, key) {
                Readiness::Ready => self.serve(key, ticket, waiter, answers),
                // Otherwise each of many waiters would wake at its old alarm, and test all the others.
                Readiness::At(alarm_ms) if waiter.keys.len() == 1 => waiter.move_alarm(alarm_ms),
                Readiness::At(alarm_ms) => waiter.set_alarm(alarm_ms),
                Readiness::NotYet => {}
            }
        }
    }

    fn observers(&mut self, key: Key<'_>) -> Option<(DbId, &Observers)> {
        Some((self.db.id, self.db.held.get(key.shard()).observers.as_ref()?))
    }

    fn serve(&mut self, key: Key<'_>, ticket: Ticket, waiter: Arc<Waiter>, answers: &mut Answers) {
        self.db.held.get(key.shard()).remove_observer(self.db.id, key, ticket);
        if let Some(mut reply) = waiter.claim(self.engine) {
            mem::swap(self.reply, &mut reply);
            (self.command, self.db.writer) = (waiter.command, Some(waiter.client.id));
            // What the waiter does is a client's doing, also when a primary's write has woken it.
            let is_replaying = mem::replace(&mut self.db.is_replaying, self.db.is_loading);
            let allowed = self.reauthorize(&waiter).and_then(|()| self.recheck_role(waiter.command));
            let outcome = allowed.map_err(Into::into).and_then(|()| (waiter.serve)(self, key));
            self.db.apply_caps();
            self.conclude(outcome).expect("a writer takes the token if a waiter may need more locks");
            self.db.is_replaying = is_replaying;
            mem::swap(self.reply, &mut reply);
            // The answer may draw on any key that is ready.
            let sources = self.db.ready.iter().map(|(_, other)| other.key()).chain([key]);
            let tracked = if waiter.is_tracked { sources.map(OwnedKey::from).collect() } else { Vec::new() };
            answers.push((waiter, reply, tracked));
        }
    }
}

impl Waiter {
    /// Ends the wait as a time-out does, unless it has ended already. Says whether it did.
    pub(crate) fn end_wait(&self, engine: &Engine) -> bool {
        self.answer(engine, |reply| match &self.wants {
            Wants::Nothing(_, report) => report(engine, reply),
            _ => (self.give_up)(reply),
        })
    }

    /// Ends a wait without keys, if what it waits for has come.
    pub(crate) fn review(&self, engine: &Engine) {
        if matches!(&self.wants, Wants::Nothing(is_over, _) if is_over(engine)) {
            self.end_wait(engine);
        }
    }

    /// Ends the wait with an error, after which the connection closes.
    pub(crate) fn dismiss(&self, engine: &Engine, error: &CommandError) {
        self.answer(engine, |reply| {
            self.is_dismissed.store(true, Ordering::Relaxed);
            reply.error(error);
        });
    }

    pub(crate) fn is_dismissed(&self) -> bool {
        self.is_dismissed.load(Ordering::Relaxed)
    }

    /// Ends the wait with the reply that `write` gives, unless it has ended already. Says whether it did.
    pub(crate) fn answer(&self, engine: &Engine, write: impl FnOnce(&mut Reply)) -> bool {
        let Some(mut reply) = self.claim(engine) else { return false };
        write(&mut reply);
        self.deliver(reply);
        true
    }

    /// Gives an empty reply to the one caller that may, and must, deliver it.
    fn claim(&self, engine: &Engine) -> Option<Reply> {
        self.state.compare_exchange(WAITING, CLAIMED, Ordering::AcqRel, Ordering::Acquire).ok()?;
        engine.gauges.blocked_clients.fetch_sub(1, Ordering::Relaxed);
        self.client.expect_answer();
        Some(Reply::new(self.protocol))
    }

    fn deliver(&self, mut reply: Reply) {
        self.client.post_answer(|mail| {
            if !self.is_muted {
                mail.append(&mut reply);
            }
            self.state.store(ANSWERED, Ordering::Release);
        });
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.state.load(Ordering::Relaxed) == WAITING
    }

    /// Once this holds, the reply is in the client's mail.
    pub(crate) fn is_answered(&self) -> bool {
        self.state.load(Ordering::Acquire) == ANSWERED
    }

    pub(crate) fn alarm_ms(&self) -> Option<i64> {
        Some(self.alarm_ms.load(Ordering::Relaxed)).filter(|&alarm_ms| alarm_ms != NO_ALARM && self.is_waiting())
    }

    /// Has the follower's session serve its keys at this time, if not before.
    pub(crate) fn set_alarm(&self, alarm_ms: i64) {
        if alarm_ms < self.alarm_ms.fetch_min(alarm_ms, Ordering::Relaxed) {
            self.client.waker().wake_by_ref();
        }
    }

    /// The same, also if that is later than before.
    fn move_alarm(&self, alarm_ms: i64) {
        if alarm_ms < self.alarm_ms.swap(alarm_ms, Ordering::Relaxed) {
            self.client.waker().wake_by_ref();
        }
    }

    pub(crate) fn is_follower(&self) -> bool {
        matches!(self.wants, Wants::Passing(_))
    }

    pub(crate) fn awaits_fill(&self) -> bool {
        ["get", "cache.get"].contains(&&*self.command.name)
    }

    pub(crate) fn moves(&self) -> bool {
        self.moves
    }
}
