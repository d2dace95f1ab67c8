//! One task that serves its clients in turns.
//!
//! A turn reads from every connection that is ready, runs what the clients have sent, and only then writes, so that all
//! the requests for a server, and all the replies for a client, go in one system call each. A task for each connection
//! would need a channel and a wake-up for each request.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

use ochre_resp::encode;
use parking_lot::Mutex;
use slotmap::SlotMap;
use tokio::task::coop::unconstrained;
use tracing::{debug, warn};

use crate::call::Call;
use crate::client::{Answer, Client, Context};
use crate::links::{Event, LinkId, Links, Tenancy};
use crate::plan::Plan;
use crate::service::{Seat, Service};
use crate::wire::{Dial, Flow, Stream, Wire};

pub struct Worker {
    clients: SlotMap<ClientId, Client>,
    /// The clients that have something to do in this turn.
    dirty: Vec<ClientId>,
    links: Links,
    views: Vec<View>,
    /// Clients with a call to send again at a later time.
    sleepers: BinaryHeap<Reverse<(Instant, ClientId)>>,
    door: Door,
    limits: Limits,
    /// When the turn began.
    now: Instant,
    next_sweep: Instant,
    /// Failures of links are not warned of before this.
    next_warning: Instant,
}

/// How other threads reach a worker.
#[derive(Clone, Default)]
pub struct Door {
    inbox: Arc<Mutex<Inbox>>,
    load: Arc<AtomicUsize>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub bulk_bytes: usize,
    /// A client's unread input with its queued transaction, and a link's unsent requests.
    pub input_bytes: usize,
    /// A client's unsent replies, and one reply of a server.
    pub output_bytes: usize,
    pub subscriber_output_bytes: usize,
    /// How many workers there are to share a pool's `server_connections`.
    pub workers: usize,
}

slotmap::new_key_type! { pub(crate) struct ClientId; }

#[derive(Clone, Copy)]
pub(crate) enum Token {
    Client(ClientId),
    Link(LinkId),
}

/// A service, as of the start of the turn.
struct View {
    service: Arc<Service>,
    plan: Arc<Plan>,
    /// The index of the server to try first when any will do.
    preferred: usize,
}

#[derive(Default)]
struct Inbox {
    ready: Vec<Token>,
    arrivals: Vec<Arrival>,
    worker: Option<Waker>,
}

struct Arrival {
    stream: Box<dyn Stream>,
    seat: Seat,
    address: String,
}

struct Bell(Door, Token);

const SWEEP_PERIOD: Duration = Duration::from_secs(1);
const IDLE_LINK_LIFE: Duration = Duration::from_secs(60);
/// The least time between two searches for overdue links.
const ALARM_STEP: Duration = Duration::from_millis(5);

impl Door {
    /// How many seats are taken.
    pub fn load(&self) -> usize {
        self.load.load(Ordering::Relaxed)
    }

    /// A place for one more client, unless the pool's `client_connections` forbids it.
    pub fn seat(&self, service: &Arc<Service>) -> Option<Seat> {
        service.seat(Arc::clone(&self.load))
    }

    /// Hands a client over. Its stream must belong to the worker's runtime. `address` is for the log.
    pub fn admit(&self, stream: Box<dyn Stream>, seat: Seat, address: String) {
        self.post(|inbox| inbox.arrivals.push(Arrival { stream, seat, address }));
    }

    pub(crate) fn waker(&self, token: Token) -> Waker {
        Arc::new(Bell(self.clone(), token)).into()
    }

    fn post(&self, add: impl FnOnce(&mut Inbox)) {
        let mut inbox = self.inbox.lock();
        add(&mut inbox);
        let worker = inbox.worker.take();
        drop(inbox);
        if let Some(worker) = worker {
            worker.wake();
        }
    }

    /// If there is none, `worker` is woken when there is.
    fn has_work(&self, worker: Option<&Waker>) -> bool {
        let mut inbox = self.inbox.lock();
        let has_work = !inbox.ready.is_empty() || !inbox.arrivals.is_empty();
        inbox.worker = worker.filter(|_| !has_work).cloned();
        has_work
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.post(|inbox| inbox.ready.push(self.1));
    }
}

impl Worker {
    pub fn new(dial: Dial, limits: Limits) -> Self {
        let (door, now) = (Door::default(), Instant::now());
        let (clients, dirty, views, sleepers) = Default::default();
        let links = Links::new(dial, door.clone(), limits);
        Self { clients, dirty, links, views, sleepers, door, limits, now, next_sweep: now, next_warning: now }
    }

    pub fn door(&self) -> Door {
        self.door.clone()
    }

    /// Never ends. It is meant to have a runtime of one thread to itself.
    pub async fn run(mut self) {
        let (mut timer, mut ready) = (pin!(tokio::time::sleep(Duration::ZERO)), Vec::new());
        // The turns bound the work, and tokio's budget would make a socket that is ready look as if it were not.
        unconstrained(async {
            loop {
                self.turn(&mut ready);
                let sleeper = self.sleepers.peek().map(|&Reverse((time, _))| time);
                let due = [self.links.alarm, sleeper].into_iter().flatten().fold(self.next_sweep, Instant::min).into();
                if timer.deadline() != due {
                    timer.as_mut().reset(due);
                }
                if self.door.has_work(None) {
                    tokio::task::yield_now().await;
                }
                poll_fn(
                    |cx| if self.door.has_work(Some(cx.waker())) { Poll::Ready(()) } else { timer.as_mut().poll(cx) },
                )
                .await;
            }
        })
        .await
    }

    fn turn(&mut self, ready: &mut Vec<Token>) {
        self.now = Instant::now();
        for view in self.views.iter_mut().filter(|view| view.plan.version != view.service.version()) {
            view.plan = view.service.plan();
        }
        let arrivals = {
            let mut inbox = self.door.inbox.lock();
            mem::swap(&mut inbox.ready, ready);
            mem::take(&mut inbox.arrivals)
        };
        arrivals.into_iter().for_each(|arrival| self.welcome(arrival));
        for token in ready.drain(..) {
            match token {
                Token::Link(id) => self.read_link(id),
                Token::Client(id) => _ = self.with_client(id, |client, cx| client.read(cx)),
            }
        }
        self.keep_time();
        while !self.dirty.is_empty() || !self.links.dirty.is_empty() {
            let mut dirty = mem::take(&mut self.dirty);
            dirty.iter().for_each(|&id| _ = self.with_client(id, Client::advance));
            dirty.iter().for_each(|&id| _ = self.clients.get_mut(id).map(|client| client.is_dirty = false));
            // Servers get their work first. A link that fails makes its clients dirty again.
            while let Some(id) = self.links.dirty.pop() {
                self.flush_link(id);
            }
            dirty.drain(..).for_each(|id| self.flush_client(id));
            if self.dirty.is_empty() {
                self.dirty = dirty;
            }
        }
    }

    fn welcome(&mut self, Arrival { stream, seat, address }: Arrival) {
        let view = self.views.iter().position(|view| Arc::ptr_eq(&view.service, &seat.service)).unwrap_or_else(|| {
            self.views.push(View { service: Arc::clone(&seat.service), plan: seat.service.plan(), preferred: 0 });
            self.views.len() - 1
        });
        let id = self.clients.insert_with_key(|id| {
            let wire = Wire::new(stream, self.door.waker(Token::Client(id)));
            Client::new(id, wire, seat, address, view, &self.views[view].plan, &mut self.links)
        });
        self.with_client(id, |client, cx| client.read(cx));
    }

    /// Lets a client act, if it is still there, and has it advanced in this turn.
    #[inline]
    fn with_client<T>(&mut self, id: ClientId, act: impl FnOnce(&mut Client, &mut Context<'_>) -> T) -> Option<T> {
        let client = self.clients.get_mut(id)?;
        if !mem::replace(&mut client.is_dirty, true) {
            self.dirty.push(id);
        }
        let View { service, plan, preferred } = &mut self.views[client.view];
        let (links, sleepers, limits, now) = (&mut self.links, &mut self.sleepers, &self.limits, self.now);
        Some(act(client, &mut Context { links, service, plan, preferred, sleepers, limits, now }))
    }

    fn flush_client(&mut self, id: ClientId) {
        if self.clients.get_mut(id).is_some_and(|client| client.flush() == Flow::Ended)
            && let Some(client) = self.clients.remove(id)
        {
            client.leave(&mut self.links);
        }
    }

    fn flush_link(&mut self, id: LinkId) {
        let Some(link) = self.links.all.get_mut(id) else { return };
        link.is_dirty = false;
        match link.flush().map(|()| link.deadline()) {
            Ok(deadline) => self.links.set_alarm(deadline),
            Err(error) => self.fail(id, &error.to_string()),
        }
    }

    fn read_link(&mut self, id: LinkId) {
        let Some(link) = self.links.all.get_mut(id) else { return };
        let (mut input, flow) = link.take_input(self.now);
        let (mut rest, tenancy) = (input.bytes(), link.tenancy);
        // A client may close a link of its own on any answer.
        while let Some(link) = self.links.all.get_mut(id) {
            match link.next(&mut rest) {
                Ok(None) => break,
                Ok(Some((_, Event::Nothing))) => {}
                Ok(Some((reply, Event::Answer(call, substitute)))) => {
                    if !mem::replace(&mut link.has_answered, true) {
                        self.views[link.identity.view].service.note_success(link.server.id);
                    }
                    self.deliver(call, Answer { reply: substitute.as_deref().unwrap_or(reply), link: Some(id) });
                }
                Ok(Some((message, Event::Message))) => {
                    if let Tenancy::Subscriber(client) = tenancy {
                        self.with_client(client, |client, cx| client.push_message(message, id, cx));
                    }
                }
                Ok(Some((reply, Event::Refusal))) => return self.end(id, "it refused the greeting", Some(reply)),
                Ok(Some((_, Event::Fault(cause)))) => return self.fail(id, cause),
                Err(error) => return self.fail(id, &error.to_string()),
            }
        }
        input.consume(input.len() - rest.len());
        match (flow, self.links.all.get_mut(id)) {
            (_, None) => {}
            (Ok(Flow::Open), Some(link)) => {
                link.give_back(input);
                self.links.mark(id);
            }
            (Ok(Flow::Ended), _) => self.fail(id, "it closed the connection"),
            (Err(error), _) => self.fail(id, &error.to_string()),
        }
    }

    #[inline]
    fn deliver(&mut self, call: Call, answer: Answer<'_>) {
        self.with_client(call.client, |client, cx| client.take_answer(call, answer, cx));
    }

    /// Ends a link through its server's fault.
    fn fail(&mut self, id: LinkId, cause: &str) {
        if let Some(link) = self.links.all.get(id).filter(|link| !link.is_idle()) {
            if self.now >= self.next_warning {
                self.next_warning = self.now + SWEEP_PERIOD;
                warn!("Commands failed at {}: {cause}", link.server.address);
            }
            self.views[link.identity.view].service.note_failure(&link.server, self.now);
        }
        self.end(id, cause, None);
    }

    /// Closes a link, and answers its calls with the server's `refusal` or else with an error that gives the `cause`.
    fn end(&mut self, id: LinkId, cause: &str, refusal: Option<&[u8]>) {
        let Some(mut link) = self.links.close(id) else { return };
        let (calls, address) = (link.take_calls(), &link.server.address);
        let text = match link.is_ready() {
            true => format!("ERR the proxy lost {address}, which may or may not have run the command: {cause}"),
            false => format!("ERR the proxy cannot reach {address}: {cause}"),
        };
        debug!("A link to {address} has ended: {cause}");
        let mut error = Vec::new();
        encode::error(&mut error, text.as_bytes());
        for call in calls {
            match refusal {
                Some(reply) => self.deliver(call, Answer { reply, link: Some(id) }),
                None => self.deliver(call, Answer { reply: &error, link: None }),
            }
        }
        if let Tenancy::Subscriber(client) = link.tenancy {
            self.with_client(client, |client, _| client.lose_subscriptions(id));
        }
    }

    fn keep_time(&mut self) {
        while let Some(&Reverse((time, id))) = self.sleepers.peek()
            && time <= self.now
        {
            self.sleepers.pop();
            self.with_client(id, |_, _| ());
        }
        if self.links.alarm.take_if(|alarm| *alarm <= self.now).is_some() {
            let deadlines = Vec::from_iter(self.links.all.iter().filter_map(|(id, link)| Some((id, link.deadline()?))));
            for (id, deadline) in deadlines {
                if deadline <= self.now {
                    self.fail(id, "it timed out");
                } else {
                    self.links.set_alarm(Some(deadline.max(self.now + ALARM_STEP)));
                }
            }
        }
        if self.next_sweep <= self.now {
            self.next_sweep = self.now + SWEEP_PERIOD;
            self.sweep();
        }
    }

    /// Gives back memory and links that are not in use, and ends the links that the plan has left behind.
    fn sweep(&mut self) {
        for id in Vec::from_iter(self.links.all.keys()) {
            let Some(link) = self.links.all.get_mut(id) else { continue };
            link.trim();
            let View { plan, preferred, .. } = &mut self.views[link.identity.view];
            let (server, quiet_for) = (link.server.id, self.now - link.quiet_since);
            let is_quiet = quiet_for >= SWEEP_PERIOD;
            let is_stalled = is_quiet && matches!(link.tenancy, Tenancy::Shared(_)) && !link.is_idle();
            // Logins must not queue behind a server that has stopped, for as long as its timeout takes.
            if is_stalled && plan.servers.get(*preferred % plan.servers.len().max(1)).is_some_and(|it| it.id == server)
            {
                *preferred = (*preferred + 1) % plan.servers.len();
            }
            if is_quiet && plan.disowns(server, matches!(link.tenancy, Tenancy::Subscriber(_))) {
                self.fail(id, "it has failed or was removed");
            } else if let Tenancy::Private(client) = link.tenancy
                && !link.is_idle()
                && self.clients.get(client).is_some_and(|client| client.waits_in_vain(server, plan))
            {
                self.end(id, "another server has the key now", None);
            } else if quiet_for >= IDLE_LINK_LIFE && link.is_idle() && !link.is_pinned {
                self.links.close(id);
            }
        }
        for client in self.clients.values_mut() {
            client.sweep(&self.views[client.view].plan);
        }
    }
}
