//! Writing nodes.conf, one draft at a time, and saying only what has been written.

use super::Cluster;
use crate::file::Record;
use crate::id::NodeId;
use crate::message::{Body, Claim, Message};
use crate::node::ME;
use crate::step::{Action, Millis};

/// The next contents of nodes.conf.
pub struct Draft {
    text: String,
    receipt: Receipt,
}

/// The proof that a draft is on the disk.
pub struct Receipt {
    revision: u64,
    claim: Claim,
    shard: NodeId,
    last_vote_epoch: u64,
}

pub(super) struct Store {
    /// Counts the changes to the record.
    revision: u64,
    /// The revision that the last reply to a command promises.
    promised: u64,
    stored: Receipt,
    is_writing: bool,
    retry_at: Millis,
    /// A vote that is not stored yet: for whom, and in which epoch.
    pub(super) pending_vote: Option<(NodeId, u64)>,
}

const RETRY: Millis = 1000;

impl Draft {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// It covers all changes up to this number.
    pub fn revision(&self) -> u64 {
        self.receipt.revision
    }

    /// Call this once the text would survive a power cut.
    pub fn stored(self) -> Receipt {
        self.receipt
    }
}

impl Receipt {
    fn of(record: &Record, revision: u64) -> Self {
        let (me, head) = (&record.nodes[ME], &record.nodes[record.nodes.head(ME)]);
        let claim = Claim {
            id: me.id,
            is_replica: me.is_replica(),
            primary: me.primary().map(|_| head.id),
            current_epoch: record.current_epoch,
            config_epoch: head.config_epoch,
            slots: head.claimed(),
        };
        Self { revision, claim, shard: head.shard, last_vote_epoch: record.last_vote_epoch }
    }
}

impl Store {
    pub(super) fn new(record: &Record) -> Self {
        Self {
            revision: 0,
            promised: 0,
            stored: Receipt::of(record, 0),
            is_writing: false,
            retry_at: 0,
            pending_vote: None,
        }
    }

    pub(super) fn claim(&self) -> &Claim {
        &self.stored.claim
    }

    pub(super) fn shard(&self) -> NodeId {
        self.stored.shard
    }

    pub(super) fn fail(&mut self, now: Millis) {
        (self.is_writing, self.retry_at) = (false, now + RETRY);
    }
}

impl Cluster {
    /// The [`Draft::revision`] that must be stored before a command is answered.
    pub fn promised_revision(&self) -> u64 {
        self.store.promised
    }

    pub(crate) fn save(&mut self) {
        self.store.revision += 1;
    }

    /// A client waits for the changes so far, and should not wait out the pause after a failure.
    pub(crate) fn promise(&mut self) {
        (self.store.promised, self.store.retry_at) = (self.store.revision, 0);
    }

    pub(super) fn review_store(&mut self) {
        let store = &mut self.store;
        if store.revision > store.stored.revision && !store.is_writing && self.now >= store.retry_at {
            store.is_writing = true;
            let receipt = Receipt::of(&self.record, store.revision);
            self.actions.push(Action::Store(Draft { text: self.record.to_string(), receipt }));
        }
    }

    pub(super) fn take_receipt(&mut self, receipt: Receipt) {
        self.store.is_writing = false;
        let (old, new) = (std::mem::replace(&mut self.store.stored, receipt).claim, &self.store.stored.claim);
        let has_new_role = (old.is_replica, old.primary) != (new.is_replica, new.primary);
        if has_new_role || !new.is_replica && (old.config_epoch, &old.slots) != (new.config_epoch, &new.slots) {
            self.announce(|_| true);
        }
        let stored_vote = self.store.stored.last_vote_epoch;
        if let Some((candidate, epoch)) = self.store.pending_vote.take_if(|(_, epoch)| *epoch <= stored_vote) {
            let link = self.member(&candidate).and_then(|key| self.record.nodes[key].outbound);
            self.send(Vec::from_iter(link), self.message_in_epoch(Body::Vote, epoch));
        }
        self.review_election();
    }

    /// A vote, or a request for one, holds for the epoch in its header and no later one.
    pub(super) fn message_in_epoch(&self, body: Body, epoch: u64) -> Message {
        let mut message = self.message(body);
        assert!(epoch <= message.claim.current_epoch, "an epoch is stored before it is sent");
        message.claim.current_epoch = epoch;
        message
    }
}
