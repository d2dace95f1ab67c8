//! Takes one request from its words to its reply: checks, locks, the handler, woken clients, the journal.

use std::mem;
use std::sync::atomic::Ordering;
use std::time::Duration;

use smallvec::SmallVec;

use super::{Next, Replies};
use crate::args::Args;
use crate::command::{Command, Flags};
use crate::context::Context;
use crate::engine::Conditions;
use crate::error::CommandError;
use crate::key::CHANNEL_SHARD;
use crate::lock::{Obstacle, ShardId};
use crate::reply::Reply;

/// How the earlier tries of the next request went.
#[derive(Default)]
pub(super) struct Retry {
    failures: u32,
    needs_token: bool,
}

/// After this many failed tries, a request blocks a thread until it has its locks.
const IMPATIENT_TRIES: u32 = 3;
/// Past this many such threads, requests go on trying instead.
const MAX_PATIENT_THREADS: usize = 64;

/// How often a primary's stream that waits for a load or for the disk looks again.
const REPLAY_RECHECK: Duration = Duration::from_millis(10);

impl Retry {
    pub(super) fn is_pending(&self) -> bool {
        self.failures > 0
    }
}

/// With an `Err`, the request has not run and must be offered again.
#[inline(always)]
pub(super) fn dispatch(
    cx: &mut Context<'_>,
    retry: &mut Retry,
    command: Option<&'static Command>,
    args: Args<'_>,
) -> Result<(), Next> {
    match command {
        Some(command)
            if !cx.session.is_unusual & cx.engine.hot.conditions().is_empty()
                && cx.is_permitted(command, &args)
                && !cx.needs_care(command)
                && cx.is_plainly_routed(command, args) =>
        {
            cx.session.last_command = Some(command);
            wait_for_journal(cx, retry, command)?;
            attempt(cx, command, args).map_err(|obstacle| wait_for_lock(cx, retry, obstacle))?;
            cx.session.traffic.commands += 1;
            Ok(())
        }
        _ if args.is_empty() => Ok(()),
        _ => dispatch_unusual(cx, retry, command, args),
    }
}

/// The careful path, for a request that is wrong or being retried, or when its session or the server is in any state
/// but the plainest.
#[inline(never)]
fn dispatch_unusual(
    cx: &mut Context<'_>,
    retry: &mut Retry,
    command: Option<&'static Command>,
    args: Args<'_>,
) -> Result<(), Next> {
    cx.session.client.collect_mail(cx.reply);
    let replies = cx.session.replies;
    if replies == Replies::SkipNext {
        cx.session.replies = Replies::On;
    }
    // The confirmation of a subscription is a message, not a reply.
    let is_heard = replies == Replies::On
        || command.is_some_and(|command| command.flags.contains(Flags::PUBSUB | Flags::WHILE_SUBSCRIBED))
        || command.is_some_and(|command| replies == Replies::Off && command.name == "reset");
    let outcome =
        if is_heard { answer(cx, retry, command, args) } else { muted(cx, |cx| answer(cx, retry, command, args)) };
    (cx.session.is_declared_read_only, cx.db.lacks_memory) = (false, false);
    if outcome.is_err() {
        (cx.session.replies, cx.session.is_unusual) = (replies, true);
        return outcome;
    }
    if cx.db.is_loading && cx.session.replay_error.is_some() {
        return Err(Next::Abort);
    }
    *retry = Retry::default();
    cx.session.is_asking &= cx.session.transaction.is_some() || command.is_some_and(|command| command.name == "asking");
    cx.session.review();
    cx.session.is_unusual |= cx.config.standing.is_follower && !cx.db.is_replaying;
    if let Some(tracking) = &mut cx.session.tracking {
        // CLIENT CACHING holds for the next command other than CLIENT, or for the next transaction.
        tracking.is_reversed &=
            cx.session.transaction.is_some() || command.is_some_and(|command| command.name.starts_with("client|"));
        cx.engine.trim_tracking(cx.config.tracking_table_max_keys);
    }
    Ok(())
}

/// Drops the reply that `work` writes, unless it unmutes that.
#[cold]
fn muted<R>(cx: &mut Context<'_>, work: impl FnOnce(&mut Context<'_>) -> R) -> R {
    let mut other = Reply::new(cx.reply.protocol);
    (other.is_muted, other.max_bytes) = (true, cx.reply.max_bytes);
    mem::swap(cx.reply, &mut other);
    let result = work(cx);
    mem::swap(cx.reply, &mut other);
    cx.reply.protocol = other.protocol;
    if !other.is_muted {
        cx.reply.append(&mut other);
    }
    result
}

fn answer(
    cx: &mut Context<'_>,
    retry: &mut Retry,
    command: Option<&'static Command>,
    args: Args<'_>,
) -> Result<(), Next> {
    let Some(command) = command else { return unresolved(cx, &args) };
    cx.session.last_command = Some(command);
    cx.session.is_unusual |= cx.config.standing.is_replica || cx.config.cluster_enabled;
    cx.make_room(command, args).inspect_err(|_| retry.failures = retry.failures.max(1))?;
    if let Err(error) = admit(cx, command, args) {
        reject(cx, Some(command), &error);
        cx.session.set_postponed(cx.engine, false);
    } else {
        wait_for_server(cx, retry, command, args)?;
        if let Some(transaction) = cx.session.transaction.as_mut().filter(|_| !command.is(Flags::UNQUEUED)) {
            transaction.push(command, args);
            cx.reply.simple("QUEUED");
            cx.db.restart_lap();
        } else {
            wait_for_journal(cx, retry, command)?;
            attempt_with(cx, retry, command, args).map_err(|obstacle| wait_for_lock(cx, retry, obstacle))?;
        }
    }
    cx.session.traffic.commands += 1;
    Ok(())
}

/// Holds a request back during DEBUG SLEEP or a pause, and the primary's where a client's would be refused.
fn wait_for_server(cx: &mut Context<'_>, retry: &mut Retry, command: &Command, args: Args<'_>) -> Result<(), Next> {
    let conditions = cx.engine.hot.conditions();
    if cx.db.is_replaying && !cx.db.is_loading {
        let is_unstorable = conditions.contains(Conditions::LOG_FAILED) && !cx.config.replica_ignore_disk_write_errors;
        if cx.is_shut_out(command) || is_unstorable && cx.may_write(command) {
            return Err(Next::Wait(Some(REPLAY_RECHECK)));
        }
    }
    if conditions.contains(Conditions::ASLEEP) {
        retry.failures = retry.failures.max(1);
        cx.engine.locks.wake_when_free(Obstacle::Token, cx.session.client.waker());
        return Err(Next::Wait(None));
    }
    if conditions.contains(Conditions::PAUSED) {
        cx.session.is_declared_read_only =
            cx.is_declared_read_only(command, args).map_err(|obstacle| wait_for_lock(cx, retry, obstacle))?;
    }
    if conditions.contains(Conditions::PAUSED) && cx.pause_for(command).is_some() {
        cx.session.set_postponed(cx.engine, true);
        // CLIENT UNPAUSE wakes only those that were marked by then.
        if let Some(remaining) = cx.pause_for(command) {
            // As in Redis, the request is dropped if its client leaves.
            *retry = Retry::default();
            return Err(Next::Wait(Some(remaining)));
        }
    }
    cx.session.set_postponed(cx.engine, false);
    Ok(())
}

#[inline(always)]
fn wait_for_journal(cx: &mut Context<'_>, retry: &mut Retry, command: &Command) -> Result<(), Next> {
    if command.is(Flags::WRITE | Flags::MAY_REPLICATE) && cx.db.must_wait(Some(cx.session.client.waker())) {
        (retry.failures, cx.session.is_unusual) = (retry.failures.max(1), true);
        return Err(Next::Wait(None));
    }
    Ok(())
}

#[cold]
fn wait_for_lock(cx: &mut Context<'_>, retry: &mut Retry, obstacle: Obstacle) -> Next {
    if let Some(wait) = cx.session.row_wait.as_mut().filter(|wait| wait.is_parked) {
        (wait.is_parked, *retry) = (false, Retry { failures: 1, needs_token: false });
        return Next::Wait(wait.deadline.map(|deadline| deadline.saturating_sub(cx.engine.host.monotonic_time())));
    }
    retry.failures += 1;
    retry.needs_token |= obstacle == Obstacle::Token;
    cx.session.is_unusual = true;
    cx.engine.locks.wake_when_free(obstacle, cx.session.client.waker());
    Next::Wait(None)
}

#[inline(always)]
fn attempt(cx: &mut Context<'_>, command: &'static Command, args: Args<'_>) -> Result<(), Obstacle> {
    let writes = command.is(Flags::WRITE);
    let locked =
        if command.has_sole_key { cx.lock(&[args.key(1).shard()], writes) } else { lock_all(cx, command, args) };
    let outcome = if locked.is_ok() { cx.call_request(command, args) } else { locked };
    if command.is(Flags::BLOCKING) {
        cx.remember_blocked(args);
    }
    if !cx.db.ready.is_empty() {
        cx.serve_ready_keys();
    }
    if cx.db.is_replaying && outcome.is_ok() {
        cx.note_applied();
    }
    cx.db.finish();
    outcome
}

fn lock_all(cx: &mut Context<'_>, command: &Command, args: Args<'_>) -> Result<(), Obstacle> {
    if command.runs_script() {
        // With a shard in hand, it could not even spin for the token.
        cx.db.held.take_token()?;
    }
    let mut shards = SmallVec::<[ShardId; 16]>::new();
    add_shards(&mut shards, command, args);
    shards.sort_unstable();
    shards.dedup();
    if shards.is_empty() && command.is(Flags::ROAMS) && command.is(Flags::WRITE | Flags::MAY_REPLICATE) {
        // A write must hold something by the time it looks for a pause, or one could begin behind it.
        cx.db.held.take_token()?;
    }
    cx.lock(&shards, command.is(Flags::WRITE))
}

/// Like [`attempt`], but with the token or with patience if earlier tries call for it.
fn attempt_with(
    cx: &mut Context<'_>,
    retry: &Retry,
    command: &'static Command,
    args: Args<'_>,
) -> Result<(), Obstacle> {
    let enlist = |threads| (threads < MAX_PATIENT_THREADS).then_some(threads + 1);
    let is_patient = retry.failures >= IMPATIENT_TRIES
        && cx.engine.patient_threads.try_update(Ordering::Relaxed, Ordering::Relaxed, enlist).is_ok();
    cx.db.held.patient = is_patient;
    // What may run beside a busy script must reach its handler, which takes the token itself if it needs it.
    let takes_token = retry.needs_token && !command.is(Flags::ALLOW_BUSY);
    let outcome = if takes_token { cx.db.held.take_token() } else { Ok(()) }.and_then(|()| attempt(cx, command, args));
    cx.db.held.patient = false;
    if is_patient {
        cx.engine.patient_threads.fetch_sub(1, Ordering::Relaxed);
    }
    outcome
}

/// Adds the shards that a request must hold before it starts.
#[inline]
pub(super) fn add_shards(shards: &mut impl Extend<ShardId>, command: &Command, args: Args<'_>) {
    shards.extend(args.places().iter().flatten().map(|place| place.shard()));
    if command.is(Flags::PUBSUB) {
        shards.extend([CHANNEL_SHARD]);
    }
}

/// The reasons for which a well-formed request may not run, in Redis's order.
fn admit(cx: &mut Context<'_>, command: &Command, args: Args<'_>) -> Result<(), CommandError> {
    if cx.session.is_writing_through() {
        return Ok(());
    } else if cx.session.import.is_some() {
        cx.admit_import(command, args)?;
    }
    if cx.db.is_replaying && !(cx.db.lacks_memory && command.is(Flags::DENYOOM)) {
        // A file or a stream may hold nothing that a server would not journal.
        let is_effect = command.is(Flags::WRITE | Flags::MAY_REPLICATE | Flags::UNQUEUED)
            || ["select", "ping", "replconf"].contains(&&*command.name);
        return if is_effect || command.name.starts_with("script|") { Ok(()) } else { Err(CommandError::NoEffect) };
    }
    if cx.session.is_surplus && !command.opens_group_link() {
        cx.session.is_closing = true;
        return Err(CommandError::TooManyClients);
    }
    cx.check_debug(command)?;
    if cx.session.must_authenticate(cx.config) && !command.is(Flags::NO_AUTH) {
        return Err(CommandError::NoAuth);
    }
    if cx.session.transaction.is_some() && command.is(Flags::NO_MULTI) {
        return Err(CommandError::ForbiddenInTransaction);
    }
    cx.authorize(command, &args, cx.setting())
        .map_err(|denial| denial.error(b"NOPERM ", command, &cx.session.user.name))?;
    cx.route(command, args)?;
    cx.check_freshness(command, args)?;
    if cx.db.lacks_memory && takes_memory(cx, command) {
        return Err(CommandError::OutOfMemory);
    }
    if cx.flags_of(command).contains(Flags::WRITE) {
        cx.check_writable()?;
    } else if command.name == "ping" {
        // A health check should fail while the disk does.
        cx.check_disk()?;
    }
    if !cx.session.subscriptions.is_empty() && !cx.reply.is_resp3() && !command.is(Flags::WHILE_SUBSCRIBED) {
        return Err(CommandError::while_subscribed(&command.name));
    }
    if cx.session.is_monitor && (cx.may_write(command) || cx.flags_of(command).contains(Flags::READONLY)) {
        return Err(CommandError::MonitorOnKeyspace);
    }
    if cx.is_stale() && !cx.all_have(command, Flags::STALE) {
        return Err(CommandError::PrimaryDown);
    }
    if cx.is_shut_out(command) {
        return Err(CommandError::Loading);
    }
    if cx.engine.hot.conditions().contains(Conditions::BUSY) && !command.is(Flags::ALLOW_BUSY) {
        return cx.engine.scripts.refuse_if_busy();
    }
    Ok(())
}

#[cold]
fn takes_memory(cx: &Context<'_>, command: &Command) -> bool {
    match &cx.session.transaction {
        Some(transaction) if command.name == "exec" => transaction.flags().contains(Flags::DENYOOM),
        // A queue takes memory whatever is in it.
        Some(_) => !command.is(Flags::UNQUEUED),
        None => command.is(Flags::DENYOOM),
    }
}

#[cold]
fn unresolved(cx: &mut Context<'_>, words: &[&[u8]]) -> Result<(), Next> {
    let name = words[0];
    if name.eq_ignore_ascii_case(b"POST") || name.get(..5).is_some_and(|it| it.eq_ignore_ascii_case(b"Host:")) {
        // A web page can make a browser send HTTP here, with commands in the body.
        tracing::warn!(
            "Closing client {} at {}, which speaks HTTP",
            cx.session.client.id.0,
            cx.session.client.peer.address
        );
        return Err(Next::Abort);
    }
    cx.session.last_command = cx.names().find_called(words);
    reject(cx, cx.session.last_command, &cx.names().explain(words));
    Ok(())
}

/// Answers a request that did not start, which spoils the transaction that it was meant for.
#[cold]
fn reject(cx: &mut Context<'_>, command: Option<&Command>, error: &CommandError) {
    command.into_iter().for_each(|command| cx.db.lane.stats.calls.of(command).rejected.add(1));
    cx.db.restart_lap();
    if command.is_some_and(|command| command.name == "exec") {
        cx.session.discard();
        if ["MOVED ", "CROSSSLOT ", "CLUSTERDOWN "].iter().any(|code| error.text().starts_with(code.as_bytes())) {
            return cx.refuse(error);
        }
        let reason = error.text().strip_prefix(b"ERR ").unwrap_or(error.text());
        return cx.refuse(&CommandError::quoting(&[b"EXECABORT Transaction discarded because of: ", reason]));
    }
    if let Some(transaction) = &mut cx.session.transaction {
        transaction.is_spoiled = true;
    }
    cx.refuse(error);
}
