//! CACHE.GET, which mostly hits but may block.
//!
//! It first goes over the shared link with `WAIT 0`, and only after `busy`, which changes nothing, again as it came over a
//! link of the client's own. A client that owes a fill is not made to wait. Only the proxy can know that, since the
//! client's leases come from several servers and over shared links.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use memchr::memmem;
use ochre_resp::{Value, encode};

use super::calls::Access;
use super::{Client, Context, NotYet};
use crate::call::{Call, Expects, Manner, Target};

/// The tokens that a client has been given and has not used, each with the end of its lease.
#[derive(Default)]
pub(super) struct Debts(HashMap<Vec<u8>, Instant>);

const DEFAULT_LEASE_MS: u32 = 10_000;
const IMPATIENCE: [&[u8]; 2] = [b"WAIT", b"0"];
/// A client with more owes a fill anyway.
const MAX_DEBTS: usize = 1024;

impl Debts {
    fn is_owing(&self, now: Instant) -> bool {
        self.0.values().any(|&until| until > now)
    }

    /// For CACHE.FILL and CACHE.RELEASE.
    pub(super) fn settle(&mut self, words: &[&[u8]]) {
        self.0.remove(words[2]);
    }

    /// Takes in the answer to a call, and says whether that is a CACHE.GET which is to be sent again.
    #[inline]
    pub(super) fn review(&mut self, call: &Call, reply: &[u8], now: Instant) -> bool {
        let lease_ms = match call.expects {
            Expects::Lease { may_wait: true, .. } if reply.starts_with(b"*3\r\n$4\r\nbusy") => return true,
            Expects::Lease { lease_ms, .. } if !reply.starts_with(b"*3\r\n$3\r\nhit") => lease_ms,
            Expects::Transaction(_) if LEASED.iter().any(|state| memmem::find(reply, state).is_some()) => {
                DEFAULT_LEASE_MS
            }
            _ => return false,
        };
        self.0.retain(|_, until| *until > now);
        self.note(&Value::parse(reply).unwrap_or(Value::Null), now + Duration::from_millis(lease_ms.into()));
        false
    }

    fn note(&mut self, reply: &Value, until: Instant) {
        let Value::Array(parts) = reply else { return };
        match &parts[..] {
            [state, _, Value::Bulk(token)] if matches!(state.as_text(), Some(b"miss" | b"refresh")) => {
                self.0.extend((self.0.len() < MAX_DEBTS && token.len() <= 64).then(|| (token.clone(), until)));
            }
            replies => replies.iter().for_each(|reply| self.note(reply, until)),
        }
    }
}

const LEASED: [&[u8]; 2] = [b"*3\r\n$4\r\nmiss", b"*3\r\n$7\r\nrefresh"];

impl Client {
    pub(super) fn get_or_lease(&mut self, words: &[&[u8]], cx: &mut Context<'_>) -> Result<(), NotYet> {
        let place = cx.plan.place_of(words[1]);
        self.traffic.pass_guard(place, Access::Lease)?;
        let option = |name: &[u8]| {
            let [_, value] = words[2..].as_chunks().0.iter().rfind(|[option, _]| option.eq_ignore_ascii_case(name))?;
            str::from_utf8(value).ok()?.parse::<u32>().ok()
        };
        let (lease_ms, may_wait) = (option(b"LEASE").unwrap_or(DEFAULT_LEASE_MS), option(b"WAIT") != Some(0));
        if may_wait {
            self.traffic.guard_anywhere(place, Access::Lease);
        }
        let call = Call { expects: Expects::Lease { lease_ms, may_wait }, ..self.call_to(Target::Place(place)) };
        // An option without a value is for the server to refuse.
        let impatience = if words.len().is_multiple_of(2) { &IMPATIENCE[..] } else { &[] };
        self.send_words(call, &[words, impatience].concat(), cx);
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
