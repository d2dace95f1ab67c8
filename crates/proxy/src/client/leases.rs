//! CACHE.GET, which mostly hits but may block.
//!
//! It first goes over the shared link with `WAIT 0`, and only after `busy`, which changes nothing, again as it came over a
//! link of the client's own. A client that owes a fill is not made to wait. Only the proxy can know that, since the
//! client's leases come from several servers and over shared links.

use std::time::{Duration, Instant};

use ochre_resp::{Value, encode};

use super::calls::Access;
use super::{Client, Context, NotYet};
use crate::call::{Call, Expects, Manner, Target};

/// The leases that a client has been given and has not filled or released.
#[derive(Default)]
pub(super) struct Debts {
    count: usize,
    until: Option<Instant>,
}

const DEFAULT_LEASE_MS: u32 = 10_000;
const IMPATIENCE: [&[u8]; 2] = [b"WAIT", b"0"];

impl Debts {
    pub(super) fn is_owing(&self, now: Instant) -> bool {
        self.count > 0 && self.until.is_some_and(|until| until > now)
    }

    pub(super) fn settle_one(&mut self) {
        self.count = self.count.saturating_sub(1);
    }

    /// Takes in the answer to a CACHE.GET, and says whether the call is to be sent again.
    pub(super) fn review(&mut self, call: &Call, reply: &[u8], now: Instant) -> bool {
        let Expects::Lease { lease_ms, may_wait } = call.expects else { return false };
        if reply.starts_with(b"*3\r\n$4\r\nmiss") || reply.starts_with(b"*3\r\n$7\r\nrefresh") {
            self.count = if self.is_owing(now) { self.count + 1 } else { 1 };
            self.until = self.until.max(Some(now + Duration::from_millis(lease_ms.into())));
        }
        may_wait && reply.starts_with(b"*3\r\n$4\r\nbusy")
    }
}

impl Client {
    pub(super) fn get_or_lease(&mut self, words: &[&[u8]], cx: &mut Context<'_>) -> Result<(), NotYet> {
        let place = cx.plan.place_of(words[1]);
        self.traffic.pass_guard(place, Access::Read)?;
        self.traffic.guard_anywhere(place, Access::Read);
        let option = |name: &[u8]| {
            let [_, value] = words[2..].as_chunks().0.iter().rfind(|[option, _]| option.eq_ignore_ascii_case(name))?;
            str::from_utf8(value).ok()?.parse::<u32>().ok()
        };
        let (lease_ms, may_wait) = (option(b"LEASE").unwrap_or(DEFAULT_LEASE_MS), option(b"WAIT") != Some(0));
        let call = Call { expects: Expects::Lease { lease_ms, may_wait }, ..self.call_to(Target::Place(place)) };
        self.send_words(call, &[words, &IMPATIENCE].concat(), cx);
        Ok(())
    }

    /// Turns the first try into the second, unless the client has come to owe a fill meanwhile. Says whether it did.
    pub(super) fn let_wait(&mut self, call: &mut Call, now: Instant) -> bool {
        let (Ok(Value::Array(words)), Expects::Lease { may_wait, .. }, false) =
            (Value::parse(&call.request), &mut call.expects, self.debts.is_owing(now))
        else {
            return false;
        };
        let words = Vec::from_iter(words.iter().filter_map(Value::as_text));
        (*may_wait, call.manner, call.request) = (false, Manner::Blocking, Vec::new());
        encode::command(&mut call.request, &words[..words.len() - IMPATIENCE.len()]);
        self.traffic.must_drain = true;
        self.traffic.awaited_keys = vec![words[1].to_vec()];
        true
    }
}
