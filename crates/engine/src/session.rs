//! One connection's requests and replies, without its socket.

mod batch;
mod dispatch;
mod inspector;
mod limits;
mod prefetch;
mod state;

use std::io::IoSlice;
use std::mem;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use ochre_resp::{Parser, encode};
use ochre_values::prefetch_whole;

use self::batch::Batch;
use self::dispatch::Retry;
pub use self::inspector::Inspector;
use self::limits::Usage;
pub(crate) use self::prefetch::Prefetcher;
pub(crate) use self::state::{Replies, State, Transaction};
use crate::acl::User;
use crate::client::memory::IDLE_BYTES;
use crate::client::{Client, ClientId, Part, Peer};
use crate::command::TABLE;
use crate::context::Context;
use crate::db::Db;
use crate::engine::Engine;
use crate::engine::{Conditions, Recording};
use crate::error::CommandError;
use crate::gate::Hold;
use crate::key::DbId;
use crate::lane::{Lane, Settings};
use crate::replication::SyncRequest;
use crate::reply::Reply;
use crate::stats::Counter;

/// The caller feeds it input with [`Session::execute`], and sends what [`Session::output`] gives.
pub struct Session {
    engine: Arc<Engine>,
    parser: Parser,
    reply: Reply,
    state: State,
    retry: Retry,
    usage: Usage,
}

#[derive(Debug)]
pub struct Progress {
    /// How much of the input is done with. The rest must start the next input.
    pub consumed: usize,
    pub next: Next,
}

/// When to call [`Session::execute`] again. Whatever this says, also call it when the session's waker is woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// When there is more input.
    Read,
    /// As soon as other connections have had a turn.
    Yield,
    /// When this much time has passed, if any is given. More input does not help.
    Wait(Option<Duration>),
    /// Never: send the output, then close the connection.
    Finish,
    /// Never: close the connection now.
    Abort,
}

/// What the sessions of a lane share for parsing ahead.
#[derive(Default)]
pub(crate) struct Lookahead {
    spare: Batch<'static>,
    prefetcher: Prefetcher,
}

/// A connection that is not admitted, and the bytes to send before closing it.
#[derive(Debug)]
pub struct Refusal(pub Vec<u8>);

impl Refusal {
    /// For a connection that is turned away before it has a session. It counts as rejected.
    pub fn too_many_clients(lane: &Lane) -> Self {
        lane.share.stats.count(Counter::RejectedConnections, 1);
        Self(b"-ERR max number of clients reached\r\n".into())
    }
}

/// How many batches a connection runs before the others get a turn, and after how many commands it starts no other.
const BATCHES_PER_TURN: usize = 128;
const COMMANDS_PER_TURN: u64 = 2048;
/// A turn also ends with the first batch after this long.
const MAX_TURN_MS: i64 = 2;
/// Up to this much input may be in a buffer of the thread, and so counts only if it is left over.
const MAX_BORROWED_BYTES: usize = 256 * 1024;

const PROTECTED: &str = "DENIED ochre is in protected mode: it has no password, so it accepts connections only from \
    this machine. To accept others, set a password with 'requirepass', or, on a network that you trust, start it with \
    '--protected-mode no' or send 'CONFIG SET protected-mode no' over the loopback interface.";

/// Connections beyond `maxclients` that may become links of a Raft group, so that a full node still votes.
const SPARE_LINKS: usize = 8;

impl Session {
    /// `waker` is woken when another thread has something for this session.
    pub fn new(engine: &Arc<Engine>, lane: &mut Lane, peer: Peer, waker: Waker) -> Result<Self, Refusal> {
        lane.settings.refresh(engine);
        let (config, stats) = (&lane.settings, &lane.share.stats);
        let refuse = |text: &str| {
            stats.count(Counter::RejectedConnections, 1);
            let mut bytes = Vec::new();
            encode::error(&mut bytes, text.as_bytes());
            Refusal(bytes)
        };
        if is_protected_from(config, &peer) {
            return Err(refuse(PROTECTED));
        }
        let (max, spare) = (config.maxclients as usize, if engine.hot.is_strong { SPARE_LINKS } else { 0 });
        let is_surplus = spare > 0 && engine.clients.count() >= max;
        let client = engine.clients.add(engine, peer, waker, max + spare);
        let client = client.ok_or_else(|| refuse("ERR max number of clients reached"))?;
        stats.count(Counter::Connections, 1);
        let mut session =
            Self::with_state(engine, State::new(client, Arc::clone(config.users.default_user()), !config.needs_login));
        session.state.follow_user(config);
        session.state.log_in_by_certificate(engine, config);
        session.state.is_surplus = is_surplus;
        session.state.is_unusual |= is_surplus;
        session.usage.share.set(engine, IDLE_BYTES);
        Ok(session)
    }

    /// One for the commands of a file. No other client can see it, and no limit applies to it.
    pub(crate) fn for_replay(engine: &Arc<Engine>) -> Self {
        let client = Client::new(Weak::new(), ClientId(u64::MAX), Peer::default(), Waker::noop().clone(), 0);
        let mut state = State::new(Arc::new(client), Arc::new(User::unrestricted(b"")), true);
        (state.is_replaying, state.is_loading) = (true, true);
        Self::with_state(engine, state)
    }

    /// One for a primary's stream, which goes on from `offset`. No limit applies to it.
    pub(crate) fn for_primary(engine: &Arc<Engine>, peer: Peer, waker: Waker, offset: u64, db: DbId) -> Self {
        let client = engine.clients.add(engine, peer, waker, usize::MAX).expect("there is no limit");
        client.details().part = Part::Primary;
        let mut state = State::new(client, Arc::new(User::unrestricted(b"")), true);
        (state.is_replaying, state.first_offset, state.db) = (true, offset, db);
        Self::with_state(engine, state)
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn drop_output(&mut self, lane: &mut Lane) -> &mut State {
        self.reply.discard(&mut lane.spare_output);
        &mut self.state
    }

    /// After [`Next::Finish`]: what the client wants instead of being closed, if it has sent SYNC or PSYNC. The session
    /// executes nothing more then, but stands for the connection among the clients.
    pub fn become_replica(&mut self) -> Option<SyncRequest> {
        let request = self.state.sync_request.take().filter(|_| self.state.has_asked_for_sync && !self.is_killed())?;
        self.state.client.details().part = Part::Replica;
        Some(*request)
    }

    /// After [`Next::Finish`]: whether the client has sent RAFT LINK.
    pub fn is_group_link(&self) -> bool {
        self.state.is_group_link
    }

    pub fn peer(&self) -> &Peer {
        &self.state.client.peer
    }

    /// Whether the connection must be closed at once. The session's waker is woken when it comes to that.
    pub fn is_killed(&self) -> bool {
        self.state.client.is_killed()
    }

    /// Tells CLIENT LIST what a replica's connection has carried.
    pub fn note_traffic(&self, bytes_in: usize, bytes_out: usize) {
        let mut details = self.state.client.details();
        details.traffic.bytes_in += bytes_in as u64;
        details.traffic.bytes_out += bytes_out as u64;
        if bytes_in > 0 {
            details.active_ms = self.engine.read_clock_ms();
        }
    }

    fn with_state(engine: &Arc<Engine>, state: State) -> Self {
        let (parser, reply, retry, usage) = Default::default();
        Self { engine: Arc::clone(engine), parser, reply, state, retry, usage }
    }

    /// Drops the replies of a replay, and gives the error that ends it, if there is one.
    pub(crate) fn settle_replay(&mut self, lane: &mut Lane, next: Next) -> Option<Box<[u8]>> {
        self.drop_output(lane).replay_error.take().or_else(|| match next {
            Next::Wait(_) if self.state.blocked.is_none() => {
                std::thread::yield_now();
                None
            }
            Next::Read | Next::Yield if self.state.blocked.is_none() => None,
            _ => Some(CommandError::NoEffect.text().into()),
        })
    }

    pub(crate) fn commands(&self) -> u64 {
        self.state.traffic.commands
    }

    /// Starts loading what [`Session::execute`] will read. Call it before reading the socket, which hides the wait.
    #[inline]
    pub fn prefetch(&self) {
        prefetch_whole(self);
        prefetch_whole::<Client>(&self.state.client);
    }

    /// Executes the whole requests at the start of `input`, as far as it can without waiting.
    pub fn execute(&mut self, lane: &mut Lane, input: &[u8]) -> Progress {
        if input.len() > MAX_BORROWED_BYTES && !self.state.is_replaying {
            self.account_input(input.len());
        }
        let Self { engine, parser, reply, state, retry, .. } = self;
        lane.settings.refresh(engine);
        state.follow_user(&lane.settings);
        state.is_unusual |= lane.settings.standing.is_follower && !state.is_replaying;
        // Replies that turn out to need a hold start here or, should the gate come on meanwhile, at the very front.
        let start = if engine.hot.recording().contains(Recording::GATE) { reply.position() } else { 0 };
        reply.borrow_buffer(&mut lane.spare_output);
        reply.max_bytes = state.client.max_output(&lane.settings).filter(|_| !state.is_replaying).map(|limit| limit.0);
        let mut db = Db::new(engine, &lane.share, &mut lane.recorder, state.db);
        (db.touches, db.writer, db.is_replaying) = (!state.no_touch, Some(state.client.id), state.is_replaying);
        (db.held.is_interruptible, db.awaited_cut, db.is_loading) = (true, state.awaited_cut, state.is_loading);
        let (config, rng, command) = (&mut lane.settings, &mut lane.rng, &TABLE.commands()[0]);
        let mut cx = Context {
            engine,
            db,
            reply,
            session: state,
            config,
            rng,
            command,
            is_nested: false,
            consumed: 0,
            request_len: 0,
            unshown_script: None,
        };

        if cx.session.is_unusual
            && mem::replace(&mut cx.session.term, cx.config.standing.term) != cx.config.standing.term
        {
            cx.follow_routes();
        }
        let next = run(&mut cx, parser, retry, &mut lane.lookahead, input);
        let (now_ms, consumed) = (cx.db.now_ms(), cx.consumed);
        cx.session.db = cx.db.id;
        cx.session.written_cut = cx.session.written_cut.max(cx.db.written_cut);
        if cx.db.awaited_cut > cx.session.awaited_cut && !engine.gate.is_safe(cx.db.awaited_cut) {
            cx.session.awaited_cut = cx.db.awaited_cut;
            cx.reply.hold_from(start, Hold::until(cx.db.awaited_cut));
        }
        drop(cx);

        if state.import.is_some() {
            state.settle_import(engine, reply, &mut lane.spare_output);
        }
        if next == Next::Finish {
            // Mail is no longer collected, so no limit would apply to it.
            state.stop_listening(engine);
            state.client.leave();
        } else {
            state.client.collect_mail(reply);
        }
        if !state.finished.is_empty() {
            engine.withdraw(state.finished.drain(..));
        }
        state.traffic.bytes_in += consumed as u64;
        lane.share.stats.count(Counter::InputBytes, consumed);
        let held_bytes = state.publish(reply, input.len() - consumed, (!input.is_empty()).then_some(now_ms));
        reply.return_buffer(&mut lane.spare_output);
        if !self.state.is_replaying {
            self.check_input(&lane.settings, input.len() - consumed);
            self.check_output(&lane.settings, now_ms);
            self.account(held_bytes);
        }
        Progress { consumed, next: if self.state.client.is_killed() { Next::Abort } else { next } }
    }

    /// Whether a subscriber has messages that [`Session::execute`] would collect.
    #[inline]
    pub fn has_messages(&self) -> bool {
        !self.state.subscriptions.is_empty() && self.state.client.has_mail()
    }

    pub fn has_output(&self) -> bool {
        !self.reply.is_empty()
    }

    /// Points `slices` at the next bytes to send, and says how many of them it filled. That may be none.
    pub fn output<'a>(&'a mut self, slices: &mut [IoSlice<'a>]) -> usize {
        let (engine, client) = (&self.engine, &self.state.client);
        // A leader that steps down kills its clients, and then opens the gate.
        self.reply.pending(&*engine.host, |hold| hold.poll(&engine.gate, client.waker()) && !client.is_killed(), slices)
    }

    /// Whether the output waits for the disk or for another client's command. The session's waker is woken after that.
    pub fn is_held(&self) -> bool {
        self.reply.is_held()
    }

    /// Whether the output waits for a disk that is failing, which may take any time.
    pub fn is_stalled(&self) -> bool {
        self.is_held() && self.engine.hot.conditions().contains(Conditions::LOG_FAILED)
    }

    /// Notes that the first `len` bytes of the output were sent.
    pub fn sent(&mut self, lane: &mut Lane, len: usize) {
        self.reply.advance(len);
        self.note_progress();
        self.reply.return_buffer(&mut lane.spare_output);
        self.state.traffic.bytes_out += len as u64;
        lane.share.stats.count(Counter::OutputBytes, len);
    }

    /// Whether a request has been received that will be executed without more input, other than by waiting for a key.
    pub fn is_delayed(&self) -> bool {
        self.retry.is_pending()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.usage.share.set(&self.engine, 0);
        self.state.close(&self.engine);
    }
}

fn is_protected_from(config: &Settings, peer: &Peer) -> bool {
    config.protected_mode && config.users.default_user().takes_any_password && !peer.is_local()
}

#[inline(always)]
fn run(cx: &mut Context<'_>, parser: &mut Parser, retry: &mut Retry, ahead: &mut Lookahead, input: &[u8]) -> Next {
    let (start_ms, earlier_commands) = (cx.db.now_ms(), cx.session.traffic.commands);
    for round in 0..BATCHES_PER_TURN {
        if cx.session.client.is_killed() {
            return Next::Abort;
        }
        if cx.session.blocked.is_some() {
            cx.check_alarm();
        }
        if let Some(next) = cx.session.pause(cx.engine, cx.reply) {
            return next;
        }
        if cx.consumed == input.len() {
            return Next::Read;
        }
        if round > 0 {
            cx.db.read_clock();
            if cx.db.now_ms() - start_ms > MAX_TURN_MS
                || cx.session.traffic.commands - earlier_commands >= COMMANDS_PER_TURN
            {
                break;
            }
        }
        cx.restore_room();
        let mut inline = Vec::new();
        let mut batch = mem::take(&mut ahead.spare);
        let parsed = batch.parse(cx, &mut ahead.prefetcher, parser, &input[cx.consumed..], &mut inline);
        ahead.prefetcher.load(cx.engine, cx.db.id);
        let outcome = match parsed {
            Ok(()) => run_batch(cx, retry, &batch),
            Err(error) => {
                tracing::debug!("Closing client {}: {error}", cx.session.client.id.0);
                cx.refuse(&CommandError::quoting(&[b"ERR ", &error.message()]));
                cx.session.is_closing = true;
                Err(Next::Finish)
            }
        };
        ahead.spare = batch.recycle();
        if let Err(next) = outcome {
            return next;
        }
    }
    Next::Yield
}

#[inline(always)]
fn run_batch(cx: &mut Context<'_>, retry: &mut Retry, batch: &Batch<'_>) -> Result<(), Next> {
    if batch.is_empty() {
        return Err(Next::Read);
    }
    cx.db.restart_lap();
    // Slow commands end a batch early, so that the clock is read and the turn can end.
    let end = cx.db.lap_start.saturating_add(cx.engine.stopwatch.ticks_per_ms());
    for (command, args, len) in batch.requests() {
        cx.request_len = len;
        dispatch::dispatch(cx, retry, command, args)?;
        cx.consumed += len;
        if cx.session.blocked.is_some() || cx.session.is_closing || cx.db.lap_start > end {
            break;
        }
    }
    Ok(())
}
