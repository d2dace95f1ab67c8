//! One connection to a server, and the calls that wait for its replies.
//!
//! No call is written until the server has accepted the whole greeting. Otherwise a refused AUTH or SELECT would let
//! the commands behind it run as another user, or in another database.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{io, mem};

use ochre_resp::{ReplyScanner, encode};

use super::Tenancy;
use crate::address::Server;
use crate::call::{Call, Expects, Manner};
use crate::merge::{head_of_push, is_error, is_redirection};
use crate::plan::Identity;
use crate::wire::{Buffer, Dialing, Flow, Wire};

pub(crate) struct Link {
    pub(crate) identity: Arc<Identity>,
    pub(crate) server: Server,
    pub(crate) tenancy: Tenancy,
    pub(crate) timeout: Option<Duration>,
    pub(crate) is_dirty: bool,
    pub(crate) has_answered: bool,
    /// Whether it holds a watch or subscriptions, and so is in use however quiet it is.
    pub(crate) is_pinned: bool,
    /// When it was last heard from, or began to owe a reply.
    pub(crate) quiet_since: Instant,
    transport: Transport,
    /// The replies to the greeting that are still to come.
    greetings: usize,
    /// The requests that wait for those.
    held: Vec<u8>,
    awaited: VecDeque<Awaited>,
    scanner: ReplyScanner,
    /// How many replies the first call has had, and the first of them that was an error.
    progress: (usize, Option<Vec<u8>>),
}

/// What a reply means.
pub(crate) enum Event {
    Nothing,
    /// The reply is its answer, unless other bytes are given.
    Answer(Call, Option<Vec<u8>>),
    /// For the subscriber.
    Message,
    /// The server will not let the link have its identity. The reply says why.
    Refusal,
    /// The link's state is no longer what its client believes.
    Fault(&'static str),
}

enum Transport {
    Dialing(Dialing, Waker),
    Open(Wire),
}

enum Awaited {
    Call(Call),
    /// What may be refused: ASKING, after which the command is redirected, and what only ochre knows.
    Optional,
    Unwatch,
}

/// For connecting and the greeting, unless the timeout for replies is shorter.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Clients that have left are not held back by their own limits, so a silent server needs this one.
const MAX_CALLS: usize = 1 << 20;

impl Link {
    pub(super) fn new(
        identity: Arc<Identity>,
        server: Server,
        tenancy: Tenancy,
        dialing: Dialing,
        waker: Waker,
        max_reply_len: usize,
        now: Instant,
    ) -> Self {
        Self {
            identity,
            server,
            tenancy,
            timeout: None,
            is_dirty: false,
            has_answered: false,
            is_pinned: false,
            quiet_since: now,
            transport: Transport::Dialing(dialing, waker),
            greetings: 0,
            held: Vec::new(),
            awaited: VecDeque::new(),
            scanner: ReplyScanner::new(max_reply_len),
            progress: (0, None),
        }
    }

    /// Whether requests may have reached the server.
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.transport, Transport::Open(_)) && self.greetings == 0
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.awaited.is_empty()
    }

    #[inline]
    pub(crate) fn is_swamped(&self, max_unsent_bytes: usize) -> bool {
        let unsent = if let Transport::Open(wire) = &self.transport { wire.output.len() } else { 0 };
        self.awaited.len() >= MAX_CALLS || unsent + self.held.len() >= max_unsent_bytes
    }

    /// Where requests are appended. Each is followed by [`Link::expect`].
    #[inline]
    pub(crate) fn outbox(&mut self) -> &mut Vec<u8> {
        match &mut self.transport {
            Transport::Open(wire) if self.greetings == 0 => wire.output.tail(),
            _ => &mut self.held,
        }
    }

    #[inline]
    pub(crate) fn expect(&mut self, call: Call, now: Instant) {
        self.push(Awaited::Call(call), now);
    }

    pub(crate) fn send_asking(&mut self, now: Instant) {
        self.send_optional(&["ASKING"], now);
    }

    pub(super) fn send_optional(&mut self, words: &[&str], now: Instant) {
        encode::command(self.outbox(), words);
        self.push(Awaited::Optional, now);
    }

    pub(crate) fn send_unwatch(&mut self, now: Instant) {
        encode::command(self.outbox(), &["UNWATCH"]);
        self.push(Awaited::Unwatch, now);
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let patience = match self.awaited.front()? {
            _ if !self.is_ready() => self.timeout.unwrap_or(CONNECT_TIMEOUT).min(CONNECT_TIMEOUT),
            Awaited::Call(Call { manner: Manner::Blocking, .. }) => return None,
            _ => self.timeout?,
        };
        self.quiet_since.checked_add(patience)
    }

    /// Goes on connecting, and writes what it can.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        match &mut self.transport {
            Transport::Open(wire) => wire.flush(),
            Transport::Dialing(dialing, waker) => {
                let Poll::Ready(stream) = dialing.as_mut().poll(&mut Context::from_waker(waker))? else {
                    return Ok(());
                };
                // Only a read asks to be told of input.
                waker.wake_by_ref();
                let mut wire = Wire::new(stream, waker.clone());
                self.greetings = self.identity.encode_greeting(wire.output.tail());
                self.transport = Transport::Open(wire);
                self.release_held();
                self.flush()
            }
        }
    }

    /// Reads, and lends the input out until [`Link::give_back`]. What came before an error is still to be handled.
    pub(crate) fn take_input(&mut self, now: Instant) -> (Buffer, io::Result<Flow>) {
        let Transport::Open(wire) = &mut self.transport else { return (Buffer::default(), Ok(Flow::Open)) };
        let before = wire.input.len();
        let flow = wire.fill();
        if wire.input.len() > before {
            self.quiet_since = now;
        }
        (mem::take(&mut wire.input), flow)
    }

    pub(crate) fn give_back(&mut self, input: Buffer) {
        if let Transport::Open(wire) = &mut self.transport {
            wire.input = input;
        }
    }

    /// Takes the first reply off `input`, if it is whole.
    #[inline]
    pub(crate) fn next<'a>(&mut self, input: &mut &'a [u8]) -> io::Result<Option<(&'a [u8], Event)>> {
        let Some(len) = self.scanner.scan(input).map_err(io::Error::other)? else { return Ok(None) };
        let reply;
        (reply, *input) = input.split_at(len);
        Ok(Some((reply, self.interpret(reply))))
    }

    pub(crate) fn trim(&mut self) {
        if let Transport::Open(wire) = &mut self.transport {
            wire.trim();
        }
        self.awaited.shrink_to(2 * self.awaited.len() + 1024);
    }

    pub(crate) fn take_calls(&mut self) -> Vec<Call> {
        self.awaited.drain(..).filter_map(|it| if let Awaited::Call(call) = it { Some(call) } else { None }).collect()
    }

    #[inline]
    fn push(&mut self, awaited: Awaited, now: Instant) {
        if self.awaited.is_empty() {
            self.quiet_since = now;
        }
        self.awaited.push_back(awaited);
    }

    fn release_held(&mut self) {
        if self.is_ready() {
            let held = mem::take(&mut self.held);
            self.outbox().extend_from_slice(&held);
        }
    }

    #[inline]
    fn interpret(&mut self, reply: &[u8]) -> Event {
        if self.greetings > 0 {
            if is_error(reply) {
                return Event::Refusal;
            }
            self.greetings -= 1;
            self.release_held();
            return Event::Nothing;
        }
        if reply[0] == b'>' {
            return self.interpret_push(reply);
        }
        match self.awaited.front() {
            None => Event::Fault("it sent a reply to no request"),
            Some(Awaited::Unwatch) if is_error(reply) => Event::Fault("it refused UNWATCH"),
            Some(&Awaited::Call(Call { expects: Expects::Transaction(commands), .. })) => {
                self.interpret_in_transaction(reply, commands)
            }
            Some(_) => self.answer(None),
        }
    }

    fn interpret_in_transaction(&mut self, reply: &[u8], commands: usize) -> Event {
        let (seen, refusal) = &mut self.progress;
        *seen += 1;
        if *seen == commands + 2 {
            let refusal = refusal.take();
            return self.answer(refusal);
        }
        if is_error(reply) && refusal.is_none() {
            // The client has been told QUEUED, so it needs the cause now. Without MULTI the commands run one by one.
            let preface: &[u8] = match *seen {
                1 if commands == 0 => b"-",
                1 => b"-ERR the commands ran outside a transaction, since the server refused MULTI: ",
                _ if is_redirection(reply) => b"-",
                _ => b"-EXECABORT Transaction discarded because of: ",
            };
            *refusal = Some([preface, &reply[1..]].concat());
        }
        Event::Nothing
    }

    fn interpret_push(&mut self, push: &[u8]) -> Event {
        let (kind, channel) = head_of_push(push).unwrap_or_default();
        if kind.ends_with(b"message") {
            return Event::Message;
        }
        // A server ends a subscription by itself when the channel's slot has moved.
        let is_asked_for = |call: &Call| {
            let mut request = Vec::new();
            encode::command(&mut request, &[kind, channel]);
            kind != b"sunsubscribe" || call.request == request
        };
        match self.awaited.front() {
            Some(Awaited::Call(call @ Call { expects: Expects::Confirmations(count), .. })) if is_asked_for(call) => {
                self.progress.0 += 1;
                if self.progress.0 == *count { self.answer(None) } else { Event::Nothing }
            }
            _ => Event::Fault("it ended a subscription"),
        }
    }

    #[inline]
    fn answer(&mut self, substitute: Option<Vec<u8>>) -> Event {
        self.progress.0 = 0;
        match self.awaited.pop_front() {
            Some(Awaited::Call(call)) => Event::Answer(call, substitute),
            _ => Event::Nothing,
        }
    }
}
