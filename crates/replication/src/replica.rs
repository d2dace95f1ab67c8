//! A replica as its primary sees it.

use std::time::Duration;

use ochre_config::{Config, Primary};
use ochre_engine::{ReplicaPhase, ReplicaStatus};
use ochre_values::number::parse_i64;

use crate::flavor::Flavor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplicaId(pub(crate) u64);

/// Names a snapshot that has yet to start, for the replicas that will share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u64);

/// What a replica may send once it has asked for the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remark {
    Alive,
    /// It has applied the stream up to one offset, and synced its append-only file up to another.
    Confirms {
        applied: u64,
        stored: Option<u64>,
    },
}

/// Why a primary ends a replica's connection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Dismissal {
    #[error("it lags by more than client-output-buffer-limit allows")]
    Lagging,
    #[error("nothing has come from it for repl-timeout")]
    Silent,
    #[error("this server has a new replication ID, which the replica learns when it is back")]
    NewHistory,
    #[error("{0}")]
    Other(String),
}

pub(crate) struct Replica {
    pub(crate) id: ReplicaId,
    pub(crate) address: Primary,
    pub(crate) flavor: Flavor,
    pub(crate) phase: ReplicaPhase,
    pub(crate) confirms: bool,
    pub(crate) wants_stream: bool,
    pub(crate) ticket: Option<Ticket>,
    /// Up to where the stream has been taken for it.
    pub(crate) cursor: Option<u64>,
    /// From the start of a full sync until it has first been close to the end of the stream.
    pub(crate) is_catching_up: bool,
    pub(crate) applied: Option<u64>,
    pub(crate) stored: Option<u64>,
    pub(crate) heard_at: Duration,
    pub(crate) over_soft_limit_since: Option<Duration>,
}

/// What may wait in memory for a replica that is catching up, if the limit is lower. The rest is in a file by then,
/// unless the disk is slower than the writes.
const CATCHING_UP_BYTES: u64 = 256 << 20;

impl Remark {
    pub fn parse(words: &[&[u8]]) -> Option<Self> {
        let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
        let offset = |word| parse_i64(word).map(|offset| u64::try_from(offset).ok());
        match *words {
            [] => Some(Self::Alive),
            [name, ..] if is(name, "PING") => Some(Self::Alive),
            [name, option, applied, ref rest @ ..] if is(name, "REPLCONF") && is(option, "ACK") => {
                let stored = match *rest {
                    [option, stored, ..] if is(option, "FACK") => offset(stored)?,
                    _ => None,
                };
                Some(offset(applied)?.map_or(Self::Alive, |applied| Self::Confirms { applied, stored }))
            }
            _ => None,
        }
    }
}

impl Replica {
    pub(crate) fn status(&self, now: Duration) -> ReplicaStatus {
        let (address, offset, lag) =
            (self.address.clone(), self.applied.unwrap_or(0), now.saturating_sub(self.heard_at));
        ReplicaStatus { address, phase: self.phase, confirms: self.confirms, offset, lag }
    }

    /// Applies the limits to the part of a stream of `len` bytes that it has yet to take.
    pub(crate) fn is_lagging(&mut self, now: Duration, len: u64, config: &Config) -> bool {
        let (limit, waiting) = (config.client_output_buffer_limit.replica, len - self.cursor.unwrap_or(len));
        // What the backlog holds in any case costs nothing.
        let floor = config.repl_backlog_size.max(if self.is_catching_up { CATCHING_UP_BYTES } else { 0 });
        let passes = |bytes: u64| bytes != 0 && waiting > bytes.max(floor);
        self.over_soft_limit_since = passes(limit.soft_bytes).then(|| self.over_soft_limit_since.unwrap_or(now));
        passes(limit.hard_bytes)
            || self.over_soft_limit_since.is_some_and(|since| now.saturating_sub(since).as_secs() > limit.soft_seconds)
    }

    pub(crate) fn is_silent(&self, now: Duration, config: &Config) -> bool {
        self.phase == ReplicaPhase::Online
            && self.confirms
            && now.saturating_sub(self.heard_at).as_secs() > config.repl_timeout.into()
    }
}
