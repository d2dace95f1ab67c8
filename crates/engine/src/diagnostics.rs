//! What operators are shown of single commands: MONITOR, the slow log and latency spikes.

mod monitors;
mod slowlog;
mod spikes;

use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

pub(crate) use self::monitors::Monitors;
pub(crate) use self::slowlog::{SlowEntry, SlowTotals, Slowlog};
pub(crate) use self::spikes::{Series, Spikes};
use crate::command::{Command, Flags};
use crate::context::{Context, Origin};

#[derive(Default)]
pub(crate) struct Diagnostics {
    pub(crate) monitors: Monitors,
    pub(crate) slowlog: Mutex<Slowlog>,
    pub(crate) spikes: Mutex<Spikes>,
    /// Set by DEBUG SET-ACTIVE-EXPIRE.
    pub(crate) is_expiry_off: AtomicBool,
    /// Set by DEBUG PAUSE-CRON.
    pub(crate) is_housekeeping_off: AtomicBool,
}

impl Context<'_> {
    /// Records a command that took long enough for the slow log or the latency monitor.
    #[cold]
    pub(crate) fn note_slow(&mut self, command: &'static Command, words: &[&[u8]], origin: Origin, ticks: u64) {
        if !self.db.lane.is_seen {
            return;
        }
        let (duration, now_ms) = (self.engine.stopwatch.duration(ticks), self.engine.read_clock_ms());
        let event = if command.is(Flags::FAST) { "fast-command" } else { "command" };
        self.engine.note_latency(self.config, event, duration);
        let threshold_us = u128::try_from(self.config.slowlog_log_slower_than);
        if threshold_us.is_ok_and(|threshold_us| duration.as_micros() >= threshold_us)
            && !command.is(Flags::SKIP_SLOWLOG)
        {
            let client = (origin == Origin::Client).then_some(&*self.session.client);
            let entry = SlowEntry::new(self.config, command, words, client, now_ms, duration);
            if self.session.blocked.is_some() {
                self.session.unlogged = Some(Box::new(entry));
            } else {
                self.engine.diagnostics.slowlog.lock().push(entry, self.config.slowlog_max_len);
            }
        }
    }
}

/// The words of a request, with its secrets left out.
fn redacted<'a>(command: &Command, words: &'a [&'a [u8]]) -> impl ExactSizeIterator<Item = &'a [u8]> {
    let follows_auth =
        |index: usize| words[..index].iter().rev().take(2).any(|word| word.eq_ignore_ascii_case(b"AUTH"));
    words.iter().enumerate().map(move |(index, &word)| {
        let is_secret = match &*command.name {
            "auth" => index > 0,
            "hello" => follows_auth(index),
            "migrate" => {
                let is_after =
                    |back: usize, name: &[u8]| index >= 6 + back && words[index - back].eq_ignore_ascii_case(name);
                is_after(1, b"AUTH") || is_after(1, b"AUTH2") || is_after(2, b"AUTH2")
            }
            "acl|setuser" | "acl|getuser" | "acl|deluser" => index > 1,
            "acl|dryrun" => {
                index > 3
                    && [&b"auth"[..], b"hello", b"acl", b"config", b"migrate"]
                        .iter()
                        .any(|it| words[3].eq_ignore_ascii_case(it))
            }
            "config|set" => index > 2 && ochre_config::is_sensitive(words[index - 1]),
            _ => false,
        };
        if is_secret { b"(redacted)" } else { word }
    })
}
