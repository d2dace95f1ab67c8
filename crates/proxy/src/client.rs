//! A client's connection: reading its commands, deciding when each may start, and writing its replies.

mod calls;
mod connection;
mod dispatch;
mod info;
mod leases;
mod replies;
mod subscriptions;
mod transaction;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Instant;

use ochre_resp::{Parsed, Parser, ProtocolError, encode};
use tracing::{debug, warn};

use self::calls::Traffic;
use self::connection::{Admission, Login};
use self::leases::Debts;
use self::replies::Replies;
use self::subscriptions::{Change, Subscriptions};
use self::transaction::Transactions;
use crate::address::ServerId;
use crate::links::{LinkId, Links};
use crate::plan::{Identity, Place, Placement, Plan};
use crate::service::{Seat, Service};
use crate::wire::{Flow, Wire};
use crate::worker::{ClientId, Limits};

pub(crate) struct Client {
    pub(crate) view: usize,
    pub(crate) is_dirty: bool,
    id: ClientId,
    /// For CLIENT ID.
    number: i64,
    address: String,
    name: Vec<u8>,
    wire: Wire,
    parser: Parser,
    phase: Phase,
    reading: Reading,
    /// Whether the input holds no whole request.
    is_starved: bool,
    identity: Arc<Identity>,
    admission: Admission,
    /// That of the plan under which its calls were sent.
    plan_version: u64,
    replies: Replies,
    traffic: Traffic,
    debts: Debts,
    errand: Option<Box<Errand>>,
    transactions: Transactions,
    subscriptions: Subscriptions,
    /// Some may have closed.
    own_links: Vec<LinkId>,
    _seat: Seat,
}

/// What a client may use of its worker.
pub(crate) struct Context<'a> {
    pub(crate) links: &'a mut Links,
    pub(crate) service: &'a Service,
    pub(crate) plan: &'a Plan,
    pub(crate) preferred: &'a mut usize,
    pub(crate) sleepers: &'a mut BinaryHeap<Reverse<(Instant, ClientId)>>,
    pub(crate) limits: &'a Limits,
    pub(crate) now: Instant,
}

#[derive(Clone, Copy)]
pub(crate) struct Answer<'a> {
    pub(crate) reply: &'a [u8],
    /// Where it came from. Without a link it is the proxy's own error.
    pub(crate) link: Option<LinkId>,
}

/// A command whose answer changes the connection. It runs alone, and takes no ticket.
enum Errand {
    /// Finds out whether the servers admit a client that has not logged in.
    Probe,
    Login(Login),
    Multi,
    Watch(Place),
    Exec,
    Subscription(Change),
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Serving,
    /// No more commands run, but the replies so far are sent.
    Closing,
    Dropped,
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Open,
    Paused,
    Ended,
}

/// A command that must wait until no call is under way. It stays in the input.
struct NotYet;

/// With this much output, or this many replies outstanding, a client's next command waits.
const OUTPUT_WINDOW_BYTES: usize = 1 << 20;
const REPLY_WINDOW: usize = 1024;
/// How much is read ahead of a command that waits for servers.
const READ_AHEAD_BYTES: usize = 256 << 10;

static CLIENTS_SO_FAR: AtomicI64 = AtomicI64::new(0);

impl Client {
    pub(crate) fn new(
        id: ClientId,
        wire: Wire,
        seat: Seat,
        address: String,
        view: usize,
        plan: &Plan,
        links: &mut Links,
    ) -> Self {
        let (identity, admission) = connection::stranger(view, plan);
        Self {
            view,
            is_dirty: false,
            id,
            number: CLIENTS_SO_FAR.fetch_add(1, Ordering::Relaxed) + 1,
            address,
            name: Vec::new(),
            wire,
            parser: Parser::default(),
            phase: Phase::Serving,
            reading: Reading::Open,
            is_starved: true,
            identity: links.intern(identity),
            admission,
            plan_version: plan.version,
            replies: Replies::default(),
            traffic: Traffic::default(),
            debts: Debts::default(),
            errand: None,
            transactions: Transactions::default(),
            subscriptions: Subscriptions::default(),
            own_links: Vec::new(),
            _seat: seat,
        }
    }

    pub(crate) fn read(&mut self, cx: &Context<'_>) {
        if self.reading == Reading::Ended {
            return;
        }
        if !self.wants_input() {
            self.reading = Reading::Paused;
            return;
        }
        let before = self.wire.input.len();
        match self.wire.fill() {
            Ok(Flow::Open) => self.reading = Reading::Open,
            Ok(Flow::Ended) => self.reading = Reading::Ended,
            Err(error) => {
                debug!("Cannot read from {}: {error}", self.address);
                self.phase = Phase::Dropped;
            }
        }
        self.is_starved &= self.wire.input.len() == before;
        if self.wire.input.len() + self.transactions.queued_bytes() > cx.limits.input_bytes {
            self.drop_for("client-query-buffer-limit");
        }
    }

    /// Sends again the calls that were redirected, and then starts as many commands as may start.
    pub(crate) fn advance(&mut self, cx: &mut Context<'_>) {
        self.resume_detours(cx);
        let mut input = mem::take(&mut self.wire.input);
        let (mut rest, mut words) = (input.bytes(), Vec::new());
        while self.may_start(cx) && !self.is_starved {
            words.clear();
            let limits = ochre_resp::Limits { max_bulk_len: cx.limits.bulk_bytes, authenticated: self.is_admitted() };
            let outcome = match self.parser.parse(rest, limits, &mut words) {
                Ok(Parsed::Incomplete) => {
                    self.is_starved = true;
                    break;
                }
                Ok(Parsed::Array { len }) => self.dispatch(&words, cx).map(|()| len),
                Ok(Parsed::Inline { len, words }) => {
                    self.dispatch(&Vec::from_iter(words.iter().map(Vec::as_slice)), cx).map(|()| len)
                }
                Err(error) => self.reject_input(error, cx),
            };
            match outcome {
                Ok(len) => rest = &rest[len..],
                Err(NotYet) => self.traffic.must_drain = true,
            }
        }
        input.consume(input.len() - rest.len());
        self.wire.input = input;
    }

    /// Writes its replies, and says whether the connection is over.
    pub(crate) fn flush(&mut self) -> Flow {
        let was_backed_up = self.is_backed_up();
        if self.phase == Phase::Dropped || self.wire.flush().is_err() {
            return Flow::Ended;
        }
        if self.is_backed_up() && !self.is_admitted() {
            return Flow::Ended;
        }
        if (was_backed_up && !self.is_backed_up()) || (self.reading == Reading::Paused && self.wants_input()) {
            self.wire.waker.wake_by_ref();
        }
        let has_ended = self.reading == Reading::Ended;
        let is_done = self.phase == Phase::Closing || (has_ended && self.is_starved);
        // An element that a blocking command took for a client that has left would be lost.
        let is_abandoned = has_ended && self.traffic.is_blocked();
        if is_abandoned || (is_done && self.traffic.is_quiet() && self.wire.is_flushed()) {
            Flow::Ended
        } else {
            Flow::Open
        }
    }

    /// Whether it is blocked at a server that writes no longer reach. Only a node of a cluster would say so itself.
    pub(crate) fn waits_in_vain(&self, server: ServerId, plan: &Plan) -> bool {
        let has_left = |key: &Vec<u8>| plan.server_at(plan.place_of(key)).is_none_or(|it| it.id != server);
        plan.slots().is_none() && plan.version != self.plan_version && self.traffic.awaited_keys.iter().any(has_left)
    }

    pub(crate) fn sweep(&mut self, plan: &Plan) {
        self.wire.trim();
        self.replies.trim();
        if matches!(plan.placement, Placement::Retired) {
            self.wire.waker.wake_by_ref();
        }
    }

    pub(crate) fn leave(self, links: &mut Links) {
        self.own_links.iter().for_each(|&id| _ = links.close(id));
    }

    #[inline]
    fn may_start(&mut self, cx: &mut Context<'_>) -> bool {
        if self.traffic.is_quiet() {
            self.traffic.settle();
            if mem::replace(&mut self.plan_version, cx.plan.version) != cx.plan.version {
                self.adopt_plan(cx);
            }
        }
        // Under a new plan, a command could overtake one for the same key that is on its way to the old server.
        self.phase == Phase::Serving
            && self.plan_version == cx.plan.version
            && self.traffic.has_room()
            && self.replies.outstanding() < REPLY_WINDOW
            && self.wire.output.len() + self.replies.held_bytes() < OUTPUT_WINDOW_BYTES
    }

    fn is_backed_up(&self) -> bool {
        !self.wire.output.is_empty() && self.wire.output.len() + self.replies.held_bytes() >= OUTPUT_WINDOW_BYTES
    }

    /// Many clients write a whole pipeline before they read, so one that does not read must still be read from.
    fn wants_input(&self) -> bool {
        self.is_starved || self.wire.input.len() < READ_AHEAD_BYTES || self.is_backed_up()
    }

    fn reject_input(&mut self, error: ProtocolError, cx: &mut Context<'_>) -> Result<usize, NotYet> {
        self.parser = Parser::default();
        let is_for_strangers =
            matches!(error, ProtocolError::UnauthenticatedArrayLength | ProtocolError::UnauthenticatedBulkLength);
        if is_for_strangers {
            self.learn_admission(cx)?;
        }
        self.refuse_stranger([b"ERR ", &error.message()[..]].concat());
        self.phase = Phase::Closing;
        Ok(0)
    }

    /// Gives the current command a reply of the proxy's own.
    fn reply(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.replies.add(self.wire.output.tail(), write);
    }

    fn refuse(&mut self, text: impl AsRef<[u8]>) {
        self.reply(|out| encode::error(out, text.as_ref()));
    }

    fn drop_for(&mut self, limit: &str) {
        if mem::replace(&mut self.phase, Phase::Dropped) != Phase::Dropped {
            warn!("Closing the client {}, which has passed {limit}", self.address);
        }
    }
}
