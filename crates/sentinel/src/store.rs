//! Storing the state, and the votes that wait for it.
//!
//! A sentinel that forgot a vote in a restart could give a second one in that epoch, and so elect two leaders. Hence
//! every message that shows a vote is made from a [`StoredVote`], a [`StoredVote`] only from a [`Receipt`] or from the
//! state that was read at the start, and a [`Receipt`] only by the driver, from the [`Draft`] that it has made durable.

use std::collections::BTreeMap;

use crate::state::{GroupState, State};
use crate::timing::Millis;

/// Numbers the elections. It never exceeds `i64::MAX`, which is the most that a reply can hold.
pub(crate) type Epoch = u64;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Vote {
    pub(crate) epoch: Epoch,
    /// The id of a sentinel. It is not known after a restart.
    pub(crate) leader: Option<String>,
}

/// A vote that no restart can undo.
#[derive(Clone)]
pub(crate) struct StoredVote(Vote);

/// The state at one moment, to be made durable.
pub struct Draft {
    state: State,
    /// By group.
    votes: BTreeMap<String, Vote>,
    revision: Revision,
}

/// Shows that a draft is durable.
pub struct Receipt(Draft);

/// Counts the changes to the state.
pub(crate) type Revision = u64;

/// Keeps one store under way at a time. The changes that come meanwhile share the next.
#[derive(Default)]
pub(crate) struct Revisions {
    latest: Revision,
    stored: Revision,
    /// When the store that is under way began.
    begun_at: Option<Millis>,
    /// Of the last that succeeded.
    pub(crate) last_duration: Millis,
    retry_at: Millis,
}

/// After a failure, which only a request tries again sooner.
const RETRY_PERIOD: Millis = 1000;

impl Draft {
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Call this only when the state would survive a loss of power.
    pub fn stored(self) -> Receipt {
        Receipt(self)
    }
}

impl Receipt {
    pub(crate) fn votes(self) -> impl Iterator<Item = (String, StoredVote)> {
        self.0.votes.into_iter().map(|(group, vote)| (group, StoredVote(vote)))
    }
}

impl StoredVote {
    /// It names no leader, and so counts for none.
    pub(crate) fn remembered(group: &GroupState) -> Self {
        Self(Vote { epoch: group.vote_epoch, leader: None })
    }

    pub(crate) fn get(&self) -> &Vote {
        &self.0
    }
}

impl Revisions {
    pub(crate) fn note_change(&mut self) {
        self.latest += 1;
    }

    /// The revision that will hold every change so far, unless they are all stored.
    pub(crate) fn hurry(&mut self) -> Option<Revision> {
        self.retry_at = 0;
        (self.stored < self.latest).then_some(self.latest)
    }

    /// When the next store should begin.
    pub(crate) fn due_at(&self) -> Option<Millis> {
        (self.stored < self.latest && self.begun_at.is_none()).then_some(self.retry_at)
    }

    pub(crate) fn begin(&mut self, now: Millis, state: State, votes: BTreeMap<String, Vote>) -> Draft {
        self.begun_at = Some(now);
        Draft { state, votes, revision: self.latest }
    }

    /// Returns the revision that is now stored.
    pub(crate) fn succeed(&mut self, now: Millis, receipt: &Receipt) -> Revision {
        (self.stored, self.last_duration) = (receipt.0.revision, now - self.begun_at.take().unwrap_or(now));
        self.stored
    }

    /// Nothing more is tried for a while.
    pub(crate) fn fail(&mut self, now: Millis) {
        (self.begun_at, self.retry_at) = (None, now + RETRY_PERIOD);
    }
}
