//! A replica's bid to replace its primary, and a primary's vote.
//!
//! Each voter has one vote in an epoch, so at most one candidate wins it, and takes it as its configuration epoch. Two
//! that know different voters could both win, which ends as any collision of epochs does. The delays only make it likely
//! that the best replica asks first, and that it asks alone.

use super::Cluster;
use crate::id::NodeId;
use crate::message::{Body, Message};
use crate::node::{Health, Key, ME};
use crate::step::Millis;

pub(super) enum Election {
    /// The primary has failed, but this replica's data is too old.
    Unfit,
    Waiting {
        until: Millis,
        rank: usize,
    },
    /// The epoch is on its way to the disk.
    Storing {
        epoch: u64,
    },
    Asking {
        epoch: u64,
        since: Millis,
        voters: Vec<NodeId>,
    },
}

/// What each better replica adds to the delay. It is Redis's, whose replicas may be rivals.
const RANK_DELAY: Millis = 1000;

impl Cluster {
    pub(super) fn review_election(&mut self) {
        let is_manual = self.is_cleared_to_stand();
        let Some(primary) = self.me().primary().filter(|&primary| {
            let primary = &self.record.nodes[primary];
            primary.is_voter() && (is_manual || primary.has_failed() && !self.settings.never_fails_over)
        }) else {
            self.election = None;
            return;
        };
        let is_fit = |max_age| self.synced_at.is_some_and(|at| self.since(at) <= max_age);
        if !is_manual && !self.settings.max_data_age.is_none_or(is_fit) {
            if !matches!(self.election.replace(Election::Unfit), Some(Election::Unfit)) {
                let cause = "its data is older than cluster-replica-validity-factor allows";
                self.warn(format!(
                    "This replica cannot replace its primary: {cause}. CLUSTER FAILOVER FORCE overrides that"
                ));
            }
            return;
        }
        self.election = Some(match self.election.take() {
            Some(Election::Storing { epoch }) if epoch <= self.store.claim().current_epoch => {
                self.broadcast(Message { is_forced: is_manual, ..self.message_in_epoch(Body::VoteRequest, epoch) });
                Election::Asking { epoch, since: self.now, voters: Vec::new() }
            }
            Some(Election::Asking { epoch, since, voters }) if self.since(since) > self.election_time() => {
                self.warn(format!(
                    "The election of epoch {epoch} is lost, with {} of {} votes",
                    voters.len(),
                    self.quorum()
                ));
                self.schedule(primary)
            }
            Some(running @ (Election::Storing { .. } | Election::Asking { .. })) => running,
            _ if is_manual => self.stand(),
            None | Some(Election::Unfit) => self.schedule(primary),
            Some(Election::Waiting { until, rank }) => {
                // The other replicas' last offsets may have come meanwhile.
                let new_rank = self.rank(primary).max(rank);
                let until = until + RANK_DELAY * (new_rank - rank) as Millis;
                if self.now >= until { self.stand() } else { Election::Waiting { until, rank: new_rank } }
            }
        });
    }

    /// Some primary has this configuration epoch. If it is the one at stake, the votes have gone elsewhere.
    pub(super) fn note_rival(&mut self, taken: u64) {
        self.election.take_if(|it| matches!(*it, Election::Asking { epoch, .. } if epoch <= taken));
    }

    pub(super) fn count_vote(&mut self, sender: Key, vote_epoch: u64) {
        // After a stall of this process, a vote may be read when the primary has long gone on with its writes.
        self.review_request();
        self.review_election();
        let (quorum, nodes) = (self.quorum(), &self.record.nodes);
        let Some(Election::Asking { epoch, voters, .. }) = &mut self.election else { return };
        if vote_epoch == *epoch && !voters.contains(&nodes[sender].id) {
            voters.push(nodes[sender].id);
            // One that has been replaced since it voted must not count beside its successor.
            voters.retain(|id| nodes.find(id).is_some_and(|key| nodes[key].is_voter()));
            if voters.len() >= quorum {
                self.promote(vote_epoch);
            }
        }
    }

    pub(super) fn consider_vote(&mut self, candidate: Key, request: &Message) {
        if !self.me().is_voter() {
            return;
        }
        let (id, epoch) = (request.claim.id, request.claim.current_epoch);
        match self.check_candidate(candidate, request) {
            Ok(primary) => {
                self.record.nodes[primary].last_vote = Some((id, self.now));
                (self.record.last_vote_epoch, self.store.pending_vote) = (epoch, Some((id, epoch)));
                self.save();
                self.note(format!("Voting for {} in epoch {epoch}", self.record.nodes[candidate]));
            }
            Err(cause) => {
                self.note(format!("Not voting for {} in epoch {epoch}: {cause}", self.record.nodes[candidate]));
                // It may have missed its own primary's last epoch, which that can no longer tell it.
                if let Some(link) = self.record.nodes[candidate].outbound {
                    self.tell_of_newer_owner(link, &request.claim.slots, request.claim.config_epoch);
                }
            }
        }
    }

    /// Gives the primary that it would replace.
    fn check_candidate(&self, candidate: Key, request: &Message) -> Result<Key, &'static str> {
        let claim = &request.claim;
        let key = self.record.nodes[candidate].primary().ok_or("it is not known as a replica")?;
        let primary = &self.record.nodes[key];
        let has_rival = |(id, at)| id != claim.id && self.since(at) < 2 * self.settings.node_timeout;
        if claim.current_epoch < self.record.current_epoch {
            Err("that epoch is over")
        } else if claim.current_epoch <= self.record.last_vote_epoch {
            Err("this node has voted in that epoch")
        } else if !request.is_forced && !primary.has_failed() {
            Err("its primary has not failed")
        } else if !request.is_forced && primary.last_vote.is_some_and(has_rival) {
            Err("another replica of its primary has just had a vote")
        } else if self.newer_owner(&claim.slots, claim.config_epoch).is_some() {
            Err("some of its slots have a newer owner")
        } else {
            Ok(key)
        }
    }

    /// After this, Redis's voters are free to vote in the same shard again.
    fn election_time(&self) -> Millis {
        (2 * self.settings.node_timeout).max(2000)
    }

    fn schedule(&mut self, primary: Key) -> Election {
        // The pause lets the news of the failure reach the voters. Shards that fail together take turns.
        let (pause, id) = ((self.settings.node_timeout / 10).clamp(50, 500), self.record.nodes[primary].id);
        let turn = self.voters().filter(|(_, node)| node.has_failed() && node.id < id).count().min(10) as Millis;
        let rank = self.rank(primary);
        let delay = pause * (1 + 2 * turn) + self.rng.u64(..pause) + RANK_DELAY * rank as Millis;
        self.note(format!("This replica has rank {rank}, and stands for election in {delay} ms"));
        self.announce(|node| node.primary() == Some(primary));
        Election::Waiting { until: self.now + delay, rank }
    }

    fn stand(&mut self) -> Election {
        let epoch = self.next_epoch();
        self.note(format!("Asking for votes in epoch {epoch}"));
        Election::Storing { epoch }
    }

    /// How many replicas that could stand have more data. IDs break ties.
    fn rank(&self, primary: Key) -> usize {
        let me = self.me();
        let rivals = self.record.nodes.replicas_of(primary).filter(|(key, _)| *key != ME).map(|(_, node)| node);
        let rivals = rivals.filter(|node| !node.never_fails_over && node.health == Health::Fine);
        rivals.filter(|node| (node.offset, me.id) > (me.offset, node.id)).count()
    }
}
