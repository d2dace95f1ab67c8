//! Asking peers whether the primary is down, voting, and counting the votes.
//!
//! A sentinel has one vote in each epoch of a group, for the first that asks. A leader needs the votes of a majority of
//! the sentinels that it knows, and at least the quorum.
//!
//! Redis avoids ties by the jitter of its timer. Sentinels that react at once would all stand in the same millisecond,
//! so they take *turns*, in an order that each derives from their ids. If there is a tie all the same, those who see it
//! stand again after a short random pause, where Redis waits for twice `failover-timeout`.

use std::sync::Arc;

use ochre_resp::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Failover, Group, Stage};
use crate::address::Address;
use crate::events::Subject;
use crate::link::Purpose;
use crate::peer::{Contacts, Peer, Question};
use crate::state::id_of;
use crate::store::{Epoch, StoredVote, Vote};
use crate::timing::{Millis, eager_period};
use crate::world::World;

/// The bounds on the length of a turn.
const MIN_TURN: Millis = 150;
const MAX_TURN: Millis = 2000;
/// The most that is added to a long wait, so that two waits end apart.
const MAX_JITTER: Millis = 1000;
const MAX_EPOCH: Epoch = i64::MAX as Epoch;

pub(super) enum Outcome {
    Won,
    /// Nobody can win with the votes of those who can be reached.
    Tied,
    Open,
}

impl Group {
    /// The reply to IS-MASTER-DOWN-BY-ADDR.
    pub(crate) fn opinion(is_down: bool, vote: Option<&StoredVote>) -> Value {
        let Vote { epoch, leader } = vote.map(StoredVote::get).cloned().unwrap_or_default();
        let leader = Value::bulk(leader.unwrap_or("*".into()));
        Value::Array(vec![Value::Integer(is_down.into()), leader, Value::Integer(epoch as i64)])
    }

    /// Redis also refuses an epoch below the latest of any group. When a host with many primaries fails, that has
    /// their elections spoil each other, and it protects nothing.
    pub(crate) fn consider_vote(&mut self, world: &mut World, epoch: Epoch, candidate: &str) {
        self.learn_epoch(world, epoch);
        // A leader that is at work helps nobody to start a second failover.
        let is_leading = self.failover.is_some_and(|failover| failover.stage != Stage::Electing);
        if is_leading || epoch <= self.vote.epoch.max(self.config_epoch) {
            return;
        }
        self.vote = Vote { epoch, leader: Some(candidate.into()) };
        world.revisions.note_change();
        if candidate != world.id {
            if self.failover.as_ref().is_some_and(|failover| failover.stage == Stage::Electing) {
                self.abort_failover(world, "-failover-abort-not-elected");
            }
            self.stand_back(world);
            world.voted_at = world.now;
        }
    }

    pub(crate) fn note_stored(&mut self, world: &mut World, stored: StoredVote) {
        let vote = stored.get();
        if let Some(leader) = vote.leader.as_ref().filter(|_| vote.epoch > self.stored_vote.get().epoch) {
            self.announce_text(world, "+vote-for-leader", format!("{leader} {}", vote.epoch));
            self.stored_vote = stored;
        }
    }

    pub(crate) fn learn_epoch(&self, world: &mut World, epoch: Epoch) {
        if epoch > world.epoch {
            world.epoch = epoch;
            world.revisions.note_change();
            self.announce_text(world, "+new-epoch", epoch.to_string());
        }
    }

    /// Starts an election in a new epoch. A forced failover needs no votes but its own.
    pub(crate) fn stand(&mut self, world: &mut World, is_forced: bool) -> bool {
        if world.epoch == MAX_EPOCH {
            return false;
        }
        let epoch = world.epoch + 1;
        self.learn_epoch(world, epoch);
        self.announce(world, "+try-failover", Subject::Primary);
        self.consider_vote(world, epoch, &world.id.clone());
        self.failover = Some(Failover::new(epoch, is_forced, world.now));
        self.replicas.iter_mut().for_each(|replica| replica.asked_at = None);
        self.stand_back(world);
        true
    }

    pub(crate) fn note_opinion(
        &mut self,
        now: Millis,
        id: &str,
        about: &Address,
        election: Option<Epoch>,
        value: &Value,
    ) {
        let Some(peer) = self.peers.iter_mut().find(|peer| *peer.id == *id && *about == self.primary.address) else {
            return;
        };
        peer.question.iter_mut().filter(|it| it.election == election).for_each(|it| it.is_answered = true);
        let Value::Array(items) = value else { return };
        let [Value::Integer(is_down), Value::Bulk(leader), Value::Integer(epoch @ 0..)] = &items[..] else { return };
        peer.agreed_at = (*is_down == 1).then_some(now);
        peer.answered_in = election.unwrap_or(peer.answered_in);
        if leader != b"*" {
            peer.vote = Vote { epoch: *epoch as Epoch, leader: id_of(leader) };
        }
    }

    /// How many votes make a leader, whatever the quorum.
    pub(crate) fn majority(&self) -> usize {
        self.peers.len().div_ceil(2) + 1
    }

    pub(super) fn consider_standing(&mut self, world: &mut World, contacts: &Contacts) {
        let Some(since) = self.condemned_since.filter(|_| self.failover.is_none()) else { return };
        // The order changes with each vote, so that one who cannot finish a failover is not always the first.
        let place = |id: &str| xxh3_64_with_seed(id.as_bytes(), self.vote.epoch);
        let ahead = self.peers.iter().filter(|peer| can_answer(peer, contacts) && place(&peer.id) < place(&world.id));
        // When many primaries fail together, a candidate gets its votes one store at a time. Its turn lasts meanwhile.
        let start = match ahead.count() as Millis {
            0 => since,
            ahead => world.voted_at.clamp(since, since + world.timing.election_timeout) + turn(world) * ahead,
        };
        if world.is_due(self.next_attempt_at.max(start)) {
            self.stand(world, false);
        }
    }

    pub(super) fn ask_peers(&mut self, world: &mut World, contacts: &mut Contacts) {
        let Some(down_since) = self.primary.down_since else { return };
        let candidacy = self.candidacy(world).filter(|_| self.failover.as_ref().is_some_and(|it| !it.is_forced));
        let election = candidacy.map(|vote| vote.get().epoch);
        for peer in &mut self.peers {
            let contact = contacts.of_mut(&peer.id);
            // A peer that disagrees is likely to be just about to agree.
            let period = match (peer.agreed_at, world.timing.ask_period) {
                (None, longest) => eager_period(world.now - down_since, longest),
                (Some(_), longest) => longest,
            };
            let is_due = peer.question.is_none_or(|last| {
                last.asked_at < contact.connected_at
                    || election.is_some() && election != last.election
                    || last.is_answered && world.is_due(last.asked_at + period)
            });
            if is_due && contact.link.is_connected() {
                peer.question = Some(Question { asked_at: world.now, election, is_answered: false });
                let about = self.primary.address.clone();
                let [host, port] = [world.shown(&about.host), about.port.to_string()];
                let (epoch, id) = election.map_or((world.epoch, "*"), |epoch| (epoch, &world.id));
                let words = self
                    .settings
                    .command("SENTINEL", &["is-master-down-by-addr", &host, &port, &epoch.to_string(), id]);
                contact.link.send(world, Purpose::Opinion { group: Arc::clone(&self.name), about, election }, words);
            }
        }
    }

    pub(super) fn count_votes(&self, world: &World, contacts: &Contacts, is_forced: bool) -> Outcome {
        let Some(own) = self.candidacy(world).map(StoredVote::get) else { return Outcome::Open };
        let votes = || [own].into_iter().chain(self.peers.iter().map(|peer| &peer.vote));
        let wins = |vote: &Vote| votes().filter(|other| *other == vote).count() >= self.votes_needed();
        if is_forced || wins(own) {
            return Outcome::Won;
        }
        let answered = self.peers.iter().filter(|peer| peer.answered_in == own.epoch).count();
        let is_awaited = |peer: &Peer| peer.answered_in != own.epoch && can_answer(peer, contacts);
        let is_tied = 1 + answered >= self.votes_needed()
            && !self.peers.iter().any(is_awaited)
            && !votes().any(|vote| vote.epoch > own.epoch || vote.epoch == own.epoch && wins(vote));
        if is_tied { Outcome::Tied } else { Outcome::Open }
    }

    /// The pause doubles with each tie, until it is the usual one.
    pub(super) fn stand_again_soon(&mut self, world: &mut World) {
        self.ties = (self.ties + 1).min(32);
        let turn = turn(world);
        self.next_attempt_at = self.next_attempt_at.min(world.now + world.rng.u64(turn / 3..turn << self.ties));
    }

    fn votes_needed(&self) -> usize {
        self.majority().max(self.settings.quorum)
    }

    /// Its vote for itself in the election that it is holding, once that is stored.
    fn candidacy(&self, world: &World) -> Option<&StoredVote> {
        let (failover, vote) = (self.failover.as_ref()?, self.stored_vote.get());
        (vote.epoch == failover.epoch && vote.leader.as_ref() == Some(&world.id)).then_some(&self.stored_vote)
    }

    /// Leaves the leader of this epoch the time to finish.
    fn stand_back(&mut self, world: &mut World) {
        self.next_attempt_at = world.now + 2 * self.settings.failover_timeout + world.rng.u64(..MAX_JITTER);
    }
}

/// Time enough for the one before to store its vote and ask for others, if its disk is like this one's.
fn turn(world: &World) -> Millis {
    (3 * world.revisions.last_duration).clamp(MIN_TURN, MAX_TURN)
}

fn can_answer(peer: &Peer, contacts: &Contacts) -> bool {
    peer.down_since.is_none() && contacts.of(&peer.id).link.is_connected()
}
