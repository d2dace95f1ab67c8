//! What clients hold, and the limits on it.
//!
//! Each client has two shares in one total: its session's, and its mail's, which those who post keep up, since the session
//! may be busy for long. A share follows what is held in steps, so ordinary requests never write to the total. Whoever
//! raises the total past `maxmemory-clients` closes the largest clients on the spot, by their exact figures.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

use ochre_config::{ClientMemory, Config, OutputLimit};
use parking_lot::Mutex;

use super::{Client, Part};
use crate::engine::Engine;
use crate::session::Session;
use crate::stats::Counter;

/// The sum of all [`Share`]s.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Ledger {
    total_bytes: AtomicUsize,
    /// Two threads that evicted at once would close too many.
    evicting: Mutex<()>,
}

/// What the total includes for one holder.
#[derive(Default)]
pub(crate) struct Share(usize);

/// A limit for which a client is closed.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    Input,
    Output,
    AllClients,
}

/// What a connection takes while it holds nothing.
pub(crate) const IDLE_BYTES: usize = size_of::<Session>() + size_of::<Client>();
/// How far a share may be from the truth. A client that holds less is not worth closing.
const STEP_BYTES: usize = 4096;
/// As in Redis, a lower limit counts as this, which leaves room for the request that corrects it.
const MIN_LIMIT_BYTES: u64 = 128 * 1024;

/// About what a watch, a subscription or a tracked prefix takes, in its session and in the server's tables.
pub(crate) fn registration_bytes(name: &[u8]) -> usize {
    3 * name.len() + 256
}

impl Share {
    #[inline]
    pub(crate) fn is_stale(&self, bytes: usize) -> bool {
        self.0.abs_diff(bytes) >= STEP_BYTES
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0 == 0
    }

    /// Says whether the share grew, after which [`Engine::evict_clients`] is due.
    pub(crate) fn set(&mut self, engine: &Engine, bytes: usize) -> bool {
        let before = std::mem::replace(&mut self.0, bytes);
        engine.clients.ledger.total_bytes.fetch_add(bytes.wrapping_sub(before), Ordering::Relaxed);
        bytes > before
    }
}

impl Client {
    /// All that counts towards `maxmemory-clients`. The caller must not hold the details.
    pub(crate) fn held_bytes(&self) -> usize {
        let of_session = self.details().held_bytes();
        of_session + self.mail_bytes()
    }

    #[inline]
    pub(crate) fn output_limit(&self, config: &Config) -> OutputLimit {
        let limits = &config.client_output_buffer_limit;
        if self.is_subscribed() { limits.pubsub } else { limits.normal }
    }

    /// The output at which this client is sure to be closed, and for which limit.
    #[inline]
    pub(crate) fn max_output(&self, config: &Config) -> Option<(usize, Limit)> {
        let own = usize::try_from(self.output_limit(config).hard_bytes).ok().filter(|&bytes| bytes != 0);
        let shared = limit_bytes(config).filter(|&bytes| own.is_none_or(|own| bytes < own) && !self.details().no_evict);
        shared.map(|bytes| (bytes, Limit::AllClients)).or(own.map(|bytes| (bytes, Limit::Output)))
    }

    #[cold]
    pub(crate) fn close_for(&self, engine: &Engine, limit: Limit) {
        if self.is_killed.swap(true, Ordering::Relaxed) {
            return;
        }
        let (counter, parameter) = match limit {
            Limit::Input => (Counter::InputLimitDisconnections, "client-query-buffer-limit"),
            Limit::Output => (Counter::OutputLimitDisconnections, "client-output-buffer-limit"),
            Limit::AllClients => (Counter::EvictedClients, "maxmemory-clients"),
        };
        engine.count_without_lane(counter);
        tracing::warn!("Closing client {} at {}, which went past {parameter}", self.id.0, self.peer.address);
        self.kill(engine);
    }

    /// Applies the limits to mail that the session has yet to collect.
    #[cold]
    pub(super) fn check_mail(&self, engine: &Engine, mail_bytes: usize) {
        let hard_bytes = self.output_limit(&engine.config()).hard_bytes;
        let output_bytes = self.details().output_bytes + mail_bytes;
        if hard_bytes != 0 && output_bytes as u64 >= hard_bytes {
            self.close_for(engine, Limit::Output);
        }
        engine.evict_clients();
    }
}

impl Engine {
    /// What all clients hold, to within a few KB for each. A long string or a frozen view in the output of a client that
    /// lags counts in full, though the keyspace may share its memory.
    pub(crate) fn client_memory_bytes(&self) -> usize {
        self.clients.ledger.total_bytes.load(Ordering::Relaxed)
    }

    /// Closes the largest clients until the rest are within `maxmemory-clients`.
    #[cold]
    pub(crate) fn evict_clients(&self) {
        let Some(limit) = limit_bytes(&self.config()).filter(|&limit| self.client_memory_bytes() > limit) else {
            return;
        };
        let _alone = self.clients.ledger.evicting.lock();
        let mut clients = Vec::from_iter(self.clients.all().into_iter().map(|client| (client.held_bytes(), client)));
        clients.retain(|(_, client)| client.details().part == Part::Client);
        let mut total: usize = clients.iter().map(|(bytes, _)| bytes).sum();
        clients.retain(|(bytes, client)| *bytes >= IDLE_BYTES + STEP_BYTES && !client.details().no_evict);
        clients.sort_by_key(|(bytes, _)| Reverse(*bytes));
        for (bytes, client) in clients {
            if total <= limit {
                break;
            }
            client.close_for(self, Limit::AllClients);
            total -= bytes;
        }
    }

    /// Applies new limits to what clients hold already.
    pub(crate) fn review_clients(&self) {
        self.evict_clients();
        let lagging = self.clients.all().into_iter().filter(|client| client.details().output_bytes > 0);
        lagging.for_each(|client| client.waker.wake_by_ref());
    }
}

fn limit_bytes(config: &Config) -> Option<usize> {
    let bytes = match config.maxmemory_clients {
        ClientMemory::Bytes(bytes) => bytes,
        ClientMemory::PercentOfMaxmemory(percent) => config.maxmemory.saturating_mul(percent.into()).div_ceil(100),
    };
    (bytes != 0).then(|| usize::try_from(bytes.max(MIN_LIMIT_BYTES)).unwrap_or(usize::MAX))
}
