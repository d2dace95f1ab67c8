//! The limits on what one session holds.

use std::time::Duration;

use ochre_config::OutputLimit;

use super::Session;
use crate::client::memory::{Limit, Share};
use crate::lane::{Lane, Settings};

#[derive(Default)]
pub(super) struct Usage {
    pub(super) share: Share,
    /// Since when, in Unix milliseconds, the output has been over its soft limit.
    over_soft_limit_ms: Option<i64>,
    /// Since when the output has had frozen views.
    viewing_ms: Option<i64>,
}

/// The most input, and the most output, that may wait for a client that has not authenticated.
const MAX_UNAUTHENTICATED_BYTES: usize = 1 << 20;
/// A frozen view counts as output after this long. At first it shares all its memory with the keyspace, and a client
/// that reads a little of a huge value must not be closed for the size of that.
const VIEW_GRACE_MS: i64 = 1000;

impl Session {
    /// Call this after output could not all be sent at once, and when the rest has been. It applies the limits, and tells
    /// CLIENT LIST and the idle time-out. If it gives a time, call [`Session::execute`] after that at the latest.
    pub fn report_output(&mut self, lane: &Lane) -> Option<Duration> {
        let now_ms = self.engine.read_clock_ms();
        let output_bytes = self.check_output(&lane.settings, now_ms);
        let mut details = self.state.client.details();
        (details.output_bytes, details.active_ms) = (output_bytes, now_ms);
        let held_bytes = details.held_bytes();
        drop(details);
        self.account(held_bytes);

        let soft_seconds = self.state.client.output_limit(&lane.settings).soft_seconds;
        let soft_ms = i64::try_from(soft_seconds.saturating_mul(1000)).unwrap_or(i64::MAX);
        let ends = [(self.usage.over_soft_limit_ms, soft_ms), (self.usage.viewing_ms, VIEW_GRACE_MS)];
        let left_ms = ends.into_iter().filter_map(|(since_ms, ms)| Some(since_ms?.saturating_add(ms) - now_ms));
        left_ms.filter_map(|ms| u64::try_from(ms).ok()).min().map(|ms| Duration::from_millis(ms + 1))
    }

    /// Counts a long request before it runs.
    #[cold]
    pub(super) fn account_input(&mut self, input_bytes: usize) {
        let mut details = self.state.client.details();
        details.input_bytes = input_bytes;
        let held_bytes = details.held_bytes();
        drop(details);
        self.account(held_bytes);
    }

    #[inline]
    pub(super) fn account(&mut self, held_bytes: usize) {
        if self.usage.share.is_stale(held_bytes) && self.usage.share.set(&self.engine, held_bytes) {
            self.engine.evict_clients();
        }
    }

    #[inline]
    pub(super) fn check_input(&self, config: &Settings, unread: usize) {
        let is_stranger = self.state.must_authenticate(config);
        let limit = if is_stranger { MAX_UNAUTHENTICATED_BYTES } else { config.client_query_buffer_limit };
        if unread + self.state.transaction.as_ref().map_or(0, |transaction| transaction.bytes()) > limit {
            self.state.client.close_for(&self.engine, Limit::Input);
        }
    }

    /// Gives the size of the output, as the limits count it.
    #[inline(always)]
    pub(super) fn check_output(&mut self, config: &Settings, now_ms: i64) -> usize {
        let OutputLimit { hard_bytes, soft_bytes, .. } = self.state.client.output_limit(config);
        let is_plain = hard_bytes | soft_bytes == 0 && self.state.is_authenticated && !self.reply.has_overflowed;
        if is_plain && self.reply.viewed_bytes() == 0 {
            (self.usage.over_soft_limit_ms, self.usage.viewing_ms) = (None, None);
            return self.reply.held_bytes();
        }
        self.check_limited_output(config, now_ms)
    }

    #[inline(never)]
    fn check_limited_output(&mut self, config: &Settings, now_ms: i64) -> usize {
        if self.reply.has_overflowed {
            let limit = self.state.client.max_output(config).map_or(Limit::Output, |(_, limit)| limit);
            self.state.client.close_for(&self.engine, limit);
        }
        let (usage, viewed_bytes) = (&mut self.usage, self.reply.viewed_bytes());
        usage.viewing_ms = (viewed_bytes > 0).then(|| usage.viewing_ms.unwrap_or(now_ms));
        let is_lagging = usage.viewing_ms.is_some_and(|since_ms| now_ms - since_ms > VIEW_GRACE_MS);
        let bytes = self.reply.held_bytes() - if is_lagging { 0 } else { viewed_bytes };

        let OutputLimit { hard_bytes, soft_bytes, soft_seconds } = self.state.client.output_limit(config);
        let is_stranger = self.state.must_authenticate(config);
        let hard_bytes = if is_stranger { MAX_UNAUTHENTICATED_BYTES as u64 } else { hard_bytes };
        let reaches = |limit: u64| limit != 0 && bytes as u64 >= limit;
        usage.over_soft_limit_ms = reaches(soft_bytes).then(|| usage.over_soft_limit_ms.unwrap_or(now_ms));
        let is_overdue = |since_ms: i64| now_ms.abs_diff(since_ms) > soft_seconds.saturating_mul(1000);
        if reaches(hard_bytes) || usage.over_soft_limit_ms.is_some_and(is_overdue) {
            self.state.client.close_for(&self.engine, Limit::Output);
        }
        bytes
    }

    /// The soft limit's time starts anew once the client has caught up.
    #[inline]
    pub(super) fn note_progress(&mut self) {
        if self.reply.is_empty() {
            (self.usage.over_soft_limit_ms, self.usage.viewing_ms) = (None, None);
        }
    }
}
