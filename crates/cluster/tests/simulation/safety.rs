//! What must hold at every moment, judged by what the nodes put on the wire.

use std::collections::HashMap;

use ochre_cluster::Frame;

use crate::network::Host;

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) violation: Option<String>,
    pub(crate) victories: usize,
    /// For each voter and epoch, the candidate.
    votes: HashMap<(Host, u64), Host>,
    /// The highest current epoch that each node has told in a heartbeat, and its highest configuration epoch as a primary.
    epochs: HashMap<Host, [u64; 2]>,
}

impl Ledger {
    pub(crate) fn note_vote(&mut self, voter: Host, epoch: u64, candidate: Host) {
        if self.votes.insert((voter, epoch), candidate).is_some_and(|earlier| earlier != candidate) {
            self.violation.get_or_insert(format!("{voter} has voted twice in epoch {epoch}"));
        }
    }

    /// With one vote for each node, this leaves an epoch at most one winner among those who know the same voters.
    pub(crate) fn note_victory(&mut self, winner: Host, epoch: u64, voters: &[Host]) {
        let votes = voters.iter().filter(|&&voter| self.votes.get(&(voter, epoch)) == Some(&winner)).count();
        if votes <= voters.len() / 2 {
            self.violation.get_or_insert(format!("{winner} has won epoch {epoch} with {votes} votes of {voters:?}"));
        }
        self.victories += 1;
    }

    /// Not even a crash makes a node go back on an epoch.
    pub(crate) fn note_message(&mut self, sender: Host, frame: &Frame) {
        let [head, _] = frame.parts();
        let epoch_at = |offset: usize| u64::from_be_bytes(*head[offset..].first_chunk().unwrap());
        let (is_heartbeat, is_primary) = (head[13] <= 2, head[2251] & 1 == 1);
        let told = [is_heartbeat.then(|| epoch_at(16)), is_primary.then(|| epoch_at(24))];
        for (highest, told) in self.epochs.entry(sender).or_default().iter_mut().zip(told) {
            if told.is_some_and(|told| told < std::mem::replace(highest, told)) {
                self.violation.get_or_insert(format!("{sender} has gone back to epoch {told:?}"));
            }
        }
    }
}
