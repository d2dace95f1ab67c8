//! The side of a connection that other threads can reach: its mail, and what CLIENT LIST shows of it.

pub(crate) mod memory;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;

use ochre_resp::Protocol;
use parking_lot::{Mutex, MutexGuard};

use self::memory::{IDLE_BYTES, Ledger, Share};
use crate::acl::User;
use crate::blocking::Waiter;
use crate::command::Command;
use crate::engine::Engine;
use crate::gate::Hold;
use crate::key::DbId;
use crate::leases::Debts;
use crate::reply::Reply;
use crate::tracking::Route;

/// The two ends of a connection.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    /// The client's address as CLIENT LIST shows it.
    pub address: String,
    pub local_address: String,
    /// The client's IP address, or `None` over a Unix socket.
    pub ip: Option<IpAddr>,
    pub descriptor: i32,
    pub is_tls: bool,
    /// The common name in its verified TLS certificate, under `tls-auth-clients-user CN`.
    pub certificate_name: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClientId(pub(crate) u64);

pub(crate) struct Client {
    has_mail: AtomicBool,
    is_killed: AtomicBool,
    /// Whether its session collects no more mail.
    has_left: AtomicBool,
    /// Changes under the lock of the mail.
    is_subscribed: AtomicBool,
    details: Mutex<Details>,
    /// Output written by other threads, on its way to the connection's one queue.
    mail: Mutex<Mail>,
    /// Present while tracking is on.
    pub(crate) route: Mutex<Option<Route>>,
    pub(crate) debts: Debts,
    waker: Waker,
    /// For the limits on its mail.
    engine: Weak<Engine>,
    pub(crate) id: ClientId,
    pub(crate) peer: Peer,
    pub(crate) connected_ms: i64,
}

#[derive(Default)]
struct Mail {
    output: Reply,
    /// What all of it waits for.
    hold: Hold,
    /// What was posted while the answer to a blocking command was being written, and must follow it.
    behind_answer: Option<Box<Reply>>,
    share: Share,
}

/// Who is at the other end.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Part {
    #[default]
    Client,
    Primary,
    Replica,
}

/// What the session last told of itself. It does so after each batch.
#[derive(Default)]
pub(crate) struct Details {
    pub(crate) part: Part,
    pub(crate) active_ms: i64,
    pub(crate) last_command: Option<&'static Command>,
    pub(crate) db: DbId,
    pub(crate) protocol: Protocol,
    pub(crate) traffic: Traffic,
    pub(crate) input_bytes: usize,
    /// What the socket did not take.
    pub(crate) output_bytes: usize,
    /// For its watches, subscriptions, tracked prefixes and awaited keys.
    pub(crate) registered_bytes: usize,
    /// For each [`Scope`](crate::pubsub::Scope).
    pub(crate) subscriptions: [usize; 3],
    pub(crate) queued_commands: Option<usize>,
    pub(crate) queued_bytes: usize,
    pub(crate) watched_keys: usize,
    pub(crate) waiter: Option<Weak<Waiter>>,
    /// Whether a pause holds its next command back.
    pub(crate) is_postponed: bool,
    pub(crate) is_monitor: bool,
    pub(crate) no_touch: bool,
    pub(crate) no_evict: bool,
    pub(crate) reads_replicas: bool,
    pub(crate) user: Option<Arc<User>>,
    pub(crate) name: String,
    pub(crate) library_name: String,
    pub(crate) library_version: String,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub(crate) commands: u64,
    pub(crate) bytes_in: u64,
    pub(crate) bytes_out: u64,
}

/// All connected clients.
#[derive(Default)]
pub(crate) struct Clients {
    by_id: Mutex<BTreeMap<ClientId, Arc<Client>>>,
    last_id: AtomicU64,
    ledger: Ledger,
}

impl Peer {
    pub(crate) fn is_local(&self) -> bool {
        self.ip.is_none_or(|ip| ip.to_canonical().is_loopback())
    }
}

impl Client {
    pub(crate) fn new(engine: Weak<Engine>, id: ClientId, peer: Peer, waker: Waker, now_ms: i64) -> Self {
        Self {
            has_mail: false.into(),
            is_killed: false.into(),
            has_left: false.into(),
            is_subscribed: false.into(),
            route: Mutex::default(),
            debts: Debts::default(),
            details: Mutex::new(Details { active_ms: now_ms, ..Details::default() }),
            mail: Mutex::default(),
            waker,
            engine,
            id,
            peer,
            connected_ms: now_ms,
        }
    }

    pub(crate) fn details(&self) -> MutexGuard<'_, Details> {
        self.details.lock()
    }

    /// Sends output to the client from any thread.
    pub(crate) fn post(&self, write: impl FnOnce(&mut Reply)) {
        self.post_with(true, write);
    }

    /// Unless `is_promised`, the output does not wait for the end of the command that posts it.
    pub(crate) fn post_with(&self, is_promised: bool, write: impl FnOnce(&mut Reply)) {
        let mut mail = self.mail.lock();
        if self.is_gone() {
            return;
        }
        // It changes only under this lock.
        let had_mail = self.has_mail();
        self.has_mail.store(true, Ordering::Relaxed);
        if is_promised {
            mail.hold.add_promise();
        }
        let Mail { output, behind_answer, .. } = &mut *mail;
        write(behind_answer.as_deref_mut().unwrap_or(output));
        let bytes = mail.bytes();
        let engine = mail.share.is_stale(bytes).then(|| self.engine.upgrade()).flatten();
        let engine = engine.filter(|engine| mail.share.set(engine, bytes));
        drop(mail);
        if !had_mail {
            self.waker.wake_by_ref();
        }
        engine.into_iter().for_each(|engine| self.check_mail(&engine, bytes));
    }

    /// Holds further mail back until [`Client::post_answer`], so that what a command causes comes after its reply.
    pub(crate) fn expect_answer(&self) {
        let mut mail = self.mail.lock();
        mail.behind_answer = Some(Box::new(Reply::new(mail.output.protocol)));
    }

    /// Like [`Client::post`], for the answer to a blocking command.
    pub(crate) fn post_answer(&self, write: impl FnOnce(&mut Reply)) {
        let mut mail = self.mail.lock();
        self.has_mail.store(true, Ordering::Relaxed);
        mail.hold.add_promise();
        write(&mut mail.output);
        mail.behind_answer.take().into_iter().for_each(|mut later| mail.output.append(&mut later));
        drop(mail);
        self.waker.wake_by_ref();
    }

    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn collect_mail(&self, output: &mut Reply) {
        if self.has_mail() {
            self.move_mail(&mut self.mail.lock(), output);
        }
    }

    pub(crate) fn mail_bytes(&self) -> usize {
        self.mail.lock().bytes()
    }

    /// Switches `output`, and the mail from now on, to another protocol.
    pub(crate) fn set_protocol(&self, output: &mut Reply, protocol: Protocol) {
        self.mail.lock().output.protocol = protocol;
        output.protocol = protocol;
    }

    /// Once this returns with `false`, nothing is posted that only a subscriber expects.
    pub(crate) fn set_subscribed(&self, is_subscribed: bool) {
        let _mail = self.mail.lock();
        self.is_subscribed.store(is_subscribed, Ordering::Relaxed);
    }

    /// Exact inside [`Client::post`].
    pub(crate) fn is_subscribed(&self) -> bool {
        self.is_subscribed.load(Ordering::Relaxed)
    }

    pub(crate) fn route(&self) -> Option<Route> {
        self.route.lock().clone()
    }

    /// Makes the connection close without another reply.
    pub(crate) fn kill(&self, engine: &Engine) {
        self.is_killed.store(true, Ordering::Relaxed);
        self.drop_mail();
        let waiter = self.details().waiter();
        waiter.into_iter().for_each(|waiter| _ = waiter.answer(engine, |_| {}));
        self.waker.wake_by_ref();
    }

    #[inline]
    pub(crate) fn is_killed(&self) -> bool {
        self.is_killed.load(Ordering::Relaxed)
    }

    pub(crate) fn leave(&self) {
        self.has_left.store(true, Ordering::Relaxed);
        self.drop_mail();
    }

    /// Whether mail would never be sent.
    pub(crate) fn is_gone(&self) -> bool {
        self.is_killed() || self.has_left.load(Ordering::Relaxed)
    }

    pub(crate) fn waker(&self) -> &Waker {
        &self.waker
    }

    #[cold]
    fn move_mail(&self, mail: &mut Mail, output: &mut Reply) {
        if !output.is_muted {
            self.has_mail.store(false, Ordering::Relaxed);
            if let Some(hold) = mail.hold.take() {
                let position = output.position();
                output.hold_from(position, hold);
            }
            output.append(&mut mail.output);
            self.uncount(mail);
        }
    }

    fn drop_mail(&self) {
        let mut mail = self.mail.lock();
        mail.output = Reply::new(mail.output.protocol);
        self.uncount(&mut mail);
    }

    fn uncount(&self, mail: &mut Mail) {
        if !mail.share.is_empty()
            && let Some(engine) = self.engine.upgrade()
        {
            mail.share.set(&engine, 0);
        }
    }
}

impl Mail {
    fn bytes(&self) -> usize {
        self.output.held_bytes() + self.behind_answer.as_ref().map_or(0, |later| later.held_bytes())
    }
}

impl Details {
    /// The memory of the session, which is all but the mail.
    #[inline]
    pub(crate) fn held_bytes(&self) -> usize {
        IDLE_BYTES + self.input_bytes + self.output_bytes + self.queued_bytes + self.registered_bytes
    }

    pub(crate) fn is_subscribed(&self) -> bool {
        self.subscriptions != [0; 3]
    }

    /// Whether the session has yet to finish a wait, which another thread may have answered already, or a pause.
    pub(crate) fn is_blocked(&self) -> bool {
        self.waiter.is_some() || self.is_postponed
    }

    /// The wait that the client is blocked in.
    pub(crate) fn waiter(&self) -> Option<Arc<Waiter>> {
        self.waiter.as_ref()?.upgrade().filter(|waiter| waiter.is_waiting())
    }
}

impl Clients {
    /// Admits a client, unless there are `max` already.
    pub(crate) fn add(&self, engine: &Arc<Engine>, peer: Peer, waker: Waker, max: usize) -> Option<Arc<Client>> {
        let mut by_id = self.by_id.lock();
        if by_id.len() >= max {
            return None;
        }
        let id = ClientId(self.last_id.fetch_add(1, Ordering::Relaxed) + 1);
        let client = Client::new(Arc::downgrade(engine), id, peer, waker, engine.read_clock_ms());
        Some(Arc::clone(by_id.entry(id).or_insert(Arc::new(client))))
    }

    pub(crate) fn count(&self) -> usize {
        self.by_id.lock().len()
    }

    pub(crate) fn remove(&self, id: ClientId) {
        self.by_id.lock().remove(&id);
    }

    pub(crate) fn get(&self, id: ClientId) -> Option<Arc<Client>> {
        self.by_id.lock().get(&id).filter(|client| !client.is_killed()).cloned()
    }

    /// In order of arrival.
    pub(crate) fn all(&self) -> Vec<Arc<Client>> {
        self.by_id.lock().values().filter(|client| !client.is_killed()).cloned().collect()
    }
}
