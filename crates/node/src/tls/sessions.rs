//! The sessions that clients may resume: rustls's cache, with a time limit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ochre_config::Config;
use rustls::server::{ServerSessionMemoryCache, StoresServerSessions};

/// The cache takes the memory for its index at once, so it cannot be without a limit.
const MAX_SESSIONS: usize = 100_000;

/// Each value starts with its deadline, in milliseconds since `start`.
#[derive(Debug)]
pub(super) struct Sessions {
    cache: Arc<ServerSessionMemoryCache>,
    start: Instant,
    lifetime: Duration,
}

impl Sessions {
    pub(super) fn new(config: &Config) -> Self {
        let size = match config.tls_session_cache_size {
            0 => MAX_SESSIONS,
            size => MAX_SESSIONS.min(size as usize),
        };
        let lifetime = Duration::from_secs(config.tls_session_cache_timeout.into());
        Self { cache: ServerSessionMemoryCache::new(size), start: Instant::now(), lifetime }
    }

    fn unless_expired(&self, stored: &[u8]) -> Option<Vec<u8>> {
        let (deadline_ms, session) = stored.split_first_chunk()?;
        (self.start.elapsed().as_millis() < u128::from_le_bytes(*deadline_ms)).then(|| session.to_vec())
    }
}

impl StoresServerSessions for Sessions {
    fn put(&self, key: Vec<u8>, session: Vec<u8>) -> bool {
        let deadline_ms = (self.start.elapsed() + self.lifetime).as_millis();
        self.cache.put(key, [&deadline_ms.to_le_bytes()[..], &session].concat())
    }

    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.unless_expired(&self.cache.get(key)?)
    }

    fn take(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.unless_expired(&self.cache.take(key)?)
    }

    fn can_cache(&self) -> bool {
        true
    }
}
