//! Sending a client's calls, and sending them elsewhere when a node of a cluster says so.
//!
//! A call goes out again only after a server has said that it did not run it, or if it changes nothing. A client's calls
//! for one key take effect in order, by these rules:
//!
//! - While calls are under way, new ones follow the same plan, so those for one slot are on one link.
//! - After a redirection the client starts nothing new. When all its calls are back, the redirected ones go out again
//!   in order, one at a time for each slot.
//! - A node may put off a command with several keys (TRYAGAIN) and yet run the next. So such a command *guards* its
//!   slot: nothing follows it there until it is answered, except that reads may follow a read.
//! - A node may gain a slot between two calls, and run the second after it has answered MOVED to the first. The first
//!   then fails, since it is too late for it.

use std::cmp::Reverse;
use std::mem;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use ochre_resp::encode;

use super::{Answer, Client, Context, Errand, NotYet};
use crate::address::{Address, Server};
use crate::call::{Call, Expects, Manner, Target};
use crate::links::{LinkId, Tenancy};
use crate::merge::is_error;
use crate::plan::{Identity, Place, Placement};

#[derive(Default)]
pub(super) struct Traffic {
    /// No command starts until all is quiet.
    pub(super) must_drain: bool,
    /// Those of the blocking command that is under way.
    pub(super) awaited_keys: Vec<Vec<u8>>,
    calls: usize,
    request_bytes: usize,
    detours: Vec<Detour>,
    guards: HashMap<Place, Access>,
    /// When the worker will look at the detours again.
    wakes_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
    /// CACHE.GET, which only its like may pass.
    Lease,
}

struct Detour {
    call: Call,
    way: Way,
    due: Instant,
    /// What the client gets if the proxy gives up.
    error: Vec<u8>,
}

enum Way {
    Moved(Server),
    Ask(Server),
    /// Wherever the plan says by then.
    Again,
    /// The same for a CACHE.GET that is to wait. One does so at a time, since it may come to owe a fill.
    Waiting,
}

/// With this much under way, a client's next command waits.
const REQUEST_WINDOW_BYTES: usize = 1 << 20;
/// For how long a call is passed from node to node.
const DETOUR_PATIENCE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_millis(64);
const UNSETTLED: &[u8] = b"-TRYAGAIN the slot is moving, and the command was not run\r\n";

impl Traffic {
    #[inline]
    pub(super) fn is_quiet(&self) -> bool {
        self.calls == 0 && self.detours.is_empty()
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        !self.must_drain && self.detours.is_empty() && self.request_bytes < REQUEST_WINDOW_BYTES
    }

    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        !self.awaited_keys.is_empty()
    }

    /// Call it when all is quiet.
    #[inline]
    pub(super) fn settle(&mut self) {
        self.must_drain = false;
        if self.is_blocked() {
            self.awaited_keys = Vec::new();
        }
        if !self.guards.is_empty() {
            self.guards = HashMap::default();
        }
    }

    /// Lets the current command run with no other beside it.
    pub(super) fn go_alone(&mut self) -> Result<(), NotYet> {
        self.must_drain = true;
        if self.is_quiet() { Ok(()) } else { Err(NotYet) }
    }

    #[inline]
    pub(super) fn pass_guard(&self, place: Place, access: Access) -> Result<(), NotYet> {
        match self.guards.get(&place) {
            Some(&guard) if guard == Access::Write || access != guard => Err(NotYet),
            _ => Ok(()),
        }
    }

    pub(super) fn guard(&mut self, place: Place, access: Access, cx: &Context<'_>) {
        if cx.plan.slots().is_some() {
            self.guard_anywhere(place, access);
        }
    }

    /// The same for a call that any server may put off.
    pub(super) fn guard_anywhere(&mut self, place: Place, access: Access) {
        self.guards.insert(place, access);
    }
}

impl Client {
    /// A call whose answer is the reply to the current command.
    #[inline]
    pub(super) fn call_to(&mut self, target: Target) -> Call {
        Call::new(self.id, self.replies.reserve(), target)
    }

    /// Starts an errand, after [`Traffic::go_alone`].
    pub(super) fn errand_to(&mut self, target: Target, errand: Errand) -> Call {
        self.errand = Some(Box::new(errand));
        Call::new(self.id, 0, target)
    }

    #[inline]
    pub(super) fn send_words(&mut self, call: Call, words: &[&[u8]], cx: &mut Context<'_>) {
        // Encoding anew costs about what a copy does, and a server never sees a client's own framing.
        self.send(call, None, |out| encode::command(out, words), cx);
    }

    /// Sends to the call's target, unless another server is given. The answer may come before this returns.
    #[inline]
    pub(super) fn send(
        &mut self,
        mut call: Call,
        server: Option<&Server>,
        write: impl FnOnce(&mut Vec<u8>),
        cx: &mut Context<'_>,
    ) {
        let id = match self.link_for(&call, server, cx) {
            Ok(id) => id,
            Err(text) => {
                let mut error = Vec::new();
                encode::error(&mut error, text.as_bytes());
                return self.conclude(call, Answer { reply: &error, link: None }, cx);
            }
        };
        let link = &mut cx.links.all[id];
        link.timeout = cx.plan.timeout;
        if call.is_asking {
            link.send_asking(cx.now);
        }
        let outbox = link.outbox();
        let start = outbox.len();
        write(outbox);
        call.request_len = outbox.len() - start;
        let may_return = matches!(call.expects, Expects::Lease { may_wait: true, .. });
        if cx.plan.slots().is_some() || may_return || matches!(call.target, Target::Any(_) | Target::Link(_)) {
            call.request = outbox[start..].to_vec();
        }
        self.traffic.calls += 1;
        self.traffic.request_bytes += call.request_len;
        link.expect(call, cx.now);
        cx.links.mark(id);
    }

    #[inline]
    pub(crate) fn take_answer(&mut self, call: Call, answer: Answer<'_>, cx: &mut Context<'_>) {
        self.traffic.calls -= 1;
        self.traffic.request_bytes -= call.request_len;
        if is_error(answer.reply)
            && let Some(way) = way_on(&call, answer, cx)
        {
            return self.start_detour(call, way, answer.reply, cx);
        }
        if self.debts.review(&call, answer.reply, cx.now) {
            return self.traffic.detours.push(Detour {
                call,
                way: Way::Waiting,
                due: cx.now,
                error: answer.reply.to_vec(),
            });
        }
        if !self.traffic.detours.is_empty() && call.detours == 0 {
            let is_overtaken = |it: &mut Detour| it.call.target == call.target && matches!(it.way, Way::Moved(_));
            for overtaken in Vec::from_iter(self.traffic.detours.extract_if(.., is_overtaken)) {
                self.conclude(overtaken.call, Answer { reply: UNSETTLED, link: None }, cx);
            }
        }
        self.conclude(call, answer, cx);
    }

    #[inline]
    pub(super) fn resume_detours(&mut self, cx: &mut Context<'_>) {
        while self.traffic.calls == 0 && !self.traffic.detours.is_empty() {
            let mut detours = mem::take(&mut self.traffic.detours);
            detours.sort_by_key(|detour| (detour.call.ticket, detour.call.part));
            let (mut busy, mut wakes_at, waiting) = (HashSet::default(), None::<Instant>, detours.len());
            for detour in detours {
                let is_first = if let Target::Place(place) = detour.call.target { busy.insert(place) } else { true };
                let is_first = is_first && (!matches!(detour.way, Way::Waiting) || self.traffic.calls == 0);
                let Some(detour) = (if is_first { self.resume(detour, cx) } else { Some(detour) }) else { continue };
                wakes_at = wakes_at.into_iter().chain(is_first.then_some(detour.due)).min();
                self.traffic.detours.push(detour);
            }
            if self.traffic.detours.len() == waiting {
                if mem::replace(&mut self.traffic.wakes_at, wakes_at) != wakes_at {
                    cx.sleepers.extend(wakes_at.map(|time| Reverse((time, self.id))));
                }
                return;
            }
        }
    }

    /// Gives the detour back if its time has not come.
    fn resume(&mut self, mut detour: Detour, cx: &mut Context<'_>) -> Option<Detour> {
        if detour.due > cx.now {
            return Some(detour);
        }
        let server = match &detour.way {
            Way::Moved(server) | Way::Ask(server) => Some(server),
            Way::Again => None,
            Way::Waiting if self.let_wait(&mut detour.call, cx.now) => None,
            Way::Waiting => {
                self.conclude(detour.call, Answer { reply: &detour.error, link: None }, cx);
                return None;
            }
        };
        if server.is_some_and(|server| cx.plan.disowns(server.id, false)) {
            // The node may have joined since the cluster was last asked.
            if detour.call.detoured.is_some_and(|[first, _]| cx.now - first < DETOUR_PATIENCE) {
                cx.service.doubt(None);
                detour.due = cx.now + MAX_PAUSE;
                return Some(detour);
            }
            self.conclude(detour.call, Answer { reply: &detour.error, link: None }, cx);
            return None;
        }
        let request = mem::take(&mut detour.call.request);
        let call = Call { is_asking: matches!(detour.way, Way::Ask(_)), ..detour.call };
        self.send(call, server, |out| out.extend_from_slice(&request), cx);
        None
    }

    fn start_detour(&mut self, mut call: Call, way: Way, error: &[u8], cx: &mut Context<'_>) {
        // A blocking command that has found rest at a node starts afresh when it is sent on.
        let has_rested = |last| call.manner == Manner::Blocking && cx.now - last > 16 * MAX_PAUSE;
        let (first, detours) = match call.detoured {
            Some([first, last]) if !has_rested(last) => (first, call.detours + 1),
            _ => (cx.now, 1),
        };
        (call.detoured, call.detours) = (Some([first, cx.now]), detours);
        let mut pause = match way {
            Way::Moved(_) | Way::Ask(_) if detours <= 2 => Duration::ZERO,
            _ => (Duration::from_micros(500) * (1 << detours.min(16))).min(MAX_PAUSE),
        };
        let mut error = error;
        if let Target::Any(index) = &mut call.target {
            *index += 1;
            (*cx.preferred, pause) = (*index % cx.plan.servers.len().max(1), Duration::ZERO);
        } else {
            error = UNSETTLED;
        }
        if cx.now - first >= DETOUR_PATIENCE {
            return self.conclude(call, Answer { reply: error, link: None }, cx);
        }
        self.traffic.detours.push(Detour { call, way, due: cx.now + pause, error: error.to_vec() });
    }

    /// The call is over.
    #[inline]
    fn conclude(&mut self, call: Call, answer: Answer<'_>, cx: &mut Context<'_>) {
        match self.errand.take() {
            None => self.replies.answer(self.wire.output.tail(), call.ticket, call.part, answer.reply),
            Some(errand) => match *errand {
                Errand::Probe => self.finish_probe(answer),
                Errand::Login(login) => self.finish_login(login, answer, cx),
                Errand::Multi => self.finish_multi(answer),
                Errand::Watch(place) => self.finish_watch(place, &call, answer, cx),
                Errand::Exec => self.finish_watched_exec(answer),
                Errand::Subscription(change) => self.finish_change(change, answer, cx),
            },
        }
        if self.wire.output.len() + self.replies.held_bytes() > cx.limits.output_bytes {
            self.drop_for("client-output-buffer-limit");
        }
    }

    #[inline]
    fn link_for(&mut self, call: &Call, server: Option<&Server>, cx: &mut Context<'_>) -> Result<LinkId, String> {
        let servers = &cx.plan.servers;
        let server = match call.target {
            Target::Link(id) if cx.links.all.contains_key(id) => return Ok(id),
            Target::Link(_) => return Err("ERR the proxy has lost its connection to the server".into()),
            _ if server.is_some() => server,
            Target::Place(place) => cx.plan.server_at(place),
            Target::Server(index) => servers.get(index),
            Target::Any(index) => servers.get(index % servers.len().max(1)),
        };
        let Some(server) = server else {
            cx.service.doubt(None);
            let is_cluster = cx.plan.slots().is_some();
            return Err(
                if is_cluster { "CLUSTERDOWN Hash slot not served" } else { "ERR every server is ejected" }.into()
            );
        };
        let id = match (call.manner, self.errand.as_deref()) {
            (Manner::Shared, errand) => {
                let identity = if let Some(Errand::Login(login)) = errand { &login.identity } else { &self.identity };
                let share = match cx.plan.placement {
                    Placement::Pool { connections: connections @ 2.., .. } => {
                        self.number as usize / cx.limits.workers % connections.div_ceil(cx.limits.workers)
                    }
                    _ => 0,
                };
                cx.links.open(identity, server, Tenancy::Shared(share), cx.now)
            }
            (Manner::Private | Manner::Blocking, _) => {
                cx.links.open(&self.identity, server, Tenancy::Private(self.id), cx.now)
            }
            // In RESP3 a message cannot be taken for a reply.
            (Manner::Subscription, _) => {
                let identity = cx.links.intern(Identity { is_resp3: true, ..Identity::clone(&self.identity) });
                cx.links.open(&identity, server, Tenancy::Subscriber(self.id), cx.now)
            }
        };
        if call.manner != Manner::Shared && !self.own_links.contains(&id) {
            self.own_links.retain(|&id| cx.links.all.contains_key(id));
            self.own_links.push(id);
        }
        if cx.links.all[id].is_swamped(cx.limits.input_bytes) {
            return Err(format!("ERR the proxy has too much waiting for {}", server.address));
        }
        Ok(id)
    }
}

/// Where a call goes after this error, if it is not over.
#[cold]
fn way_on(call: &Call, answer: Answer<'_>, cx: &Context<'_>) -> Option<Way> {
    let place = match (call.target, answer.link) {
        (Target::Any(_), None) => return (call.detours as usize + 1 < cx.plan.servers.len()).then_some(Way::Again),
        (Target::Place(place), Some(_)) if cx.plan.slots().is_some() => place,
        _ => return None,
    };
    let text = str::from_utf8(answer.reply.strip_prefix(b"-")?).ok()?.trim_end();
    let (code, rest) = text.split_once(' ')?;
    match code {
        "MOVED" | "ASK" => {
            let (slot, endpoint) = rest.split_once(' ')?;
            let (host, port) = endpoint.rsplit_once(':').filter(|_| slot.parse() == Ok(place.0))?;
            let sender: &Address = &cx.links.all.get(answer.link?)?.server.address;
            let server = Server::from(sender.named_by(host, port.parse().ok()?));
            if code == "ASK" {
                return Some(Way::Ask(server));
            }
            cx.service.doubt(Some(&server.address).filter(|_| !cx.plan.disowns(server.id, false)));
            Some(Way::Moved(server))
        }
        // The whole text must match, since a script that has written may well fail with a TRYAGAIN of its own.
        "TRYAGAIN" => (rest == "Multiple keys request during rehashing of slot").then_some(Way::Again),
        "UNBLOCKED" if call.manner == Manner::Blocking && rest.contains("instance state changed") => Some(Way::Again),
        "CLUSTERDOWN" => {
            cx.service.doubt(None);
            None
        }
        _ => None,
    }
}
