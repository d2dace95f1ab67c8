//! What the engine and a Raft group need from each other, under `consistency strong`.
//!
//! A leader is a primary behind the durability gate, and a cut is safe once the group has committed it. Each command that
//! takes a lock depends on the *next* cut, even if it only reads: a majority confirms the leader after that cut is taken, so
//! no newer leader can have answered anyone before the read. Any other node is a read-only replica.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use ochre_resp::Value;

use crate::args::Args;
use crate::command::{Command, Flags};
use crate::context::Context;
use crate::engine::Engine;
use crate::error::CommandError;
use crate::gate::Hold;
use crate::journal::Sequencer;
use crate::replication::{Barrier, ReplicationStatus};

pub trait Group: Send + Sync {
    /// Answers RAFT or SENTINEL for the client with this ID. It is called with no lock held, and hands the worker off before it blocks.
    fn call(&self, words: &[&[u8]], client: u64) -> Value;
    /// The group as a primary and its replicas. This and those below may be called under locks.
    fn status(&self) -> ReplicationStatus;
    /// How many followers have stored a cut.
    fn copies(&self, cut: u64) -> usize;
    /// The fields of its section of INFO.
    fn report(&self) -> Vec<(&'static str, String)>;
    /// Whether the node has any of a group's data.
    fn has_state(&self) -> bool;
}

#[derive(Default)]
pub(crate) struct GroupLink {
    group: OnceLock<Arc<dyn Group>>,
    leads: AtomicBool,
}

/// A state of the data, which on a leader may never commit.
#[derive(Clone, Copy)]
pub struct Moment {
    term: u64,
    /// On a leader, the cut that ends at it or later.
    cut: Option<u64>,
    is_loading: bool,
}

const COMMIT_RECHECK: Duration = Duration::from_micros(500);

impl Engine {
    /// Call this once, before any client connects, under `consistency strong`.
    pub fn attach_group(&self, group: Arc<dyn Group>) {
        assert!(self.group.group.set(group).is_ok(), "an engine is in one group");
    }

    /// Blocks until the group has committed a state, and says whether it has. Outside strong mode every state counts.
    pub fn await_committed(&self, Moment { term, cut, is_loading }: Moment) -> bool {
        let Some(cut) = cut else { return self.group().is_none_or(|group| group.has_state() && !is_loading) };
        let mut hold = Hold::until(cut);
        while !hold.poll(&self.gate, Waker::noop()) {
            self.host.sleep(COMMIT_RECHECK);
        }
        // The end of a reign opens the gate too.
        self.term() == term
    }

    /// Lets the output go that depends on the cuts up to this one.
    pub fn declare_committed(&self, cut: u64) {
        self.gate.open(cut);
    }

    pub(crate) fn group(&self) -> Option<&dyn Group> {
        self.group.group.get().map(|group| &**group)
    }

    /// Whether it is in strong mode, and not the leader.
    pub(crate) fn follows_group(&self) -> bool {
        self.hot.is_strong && !self.group.leads.load(Ordering::Relaxed)
    }
}

impl Barrier<'_, '_> {
    pub fn moment(&self) -> Moment {
        let engine = self.db.engine;
        let cut = engine.group.leads.load(Ordering::Relaxed).then(|| engine.gate.next_cut());
        Moment { term: engine.term(), cut, is_loading: engine.is_loading() }
    }

    /// Starts taking writes. No output that depends on them leaves before [`Engine::declare_committed`].
    pub fn lead(&mut self, engine: &Arc<Engine>) -> Sequencer {
        let sequencer = Sequencer::start_for_storage(engine, self).expect("strong mode has no append-only file");
        engine.gate.is_backed.store(true, Ordering::Relaxed);
        self.set_leading(true);
        sequencer
    }

    /// Closes every connection, with the output that it has not been sent. Nothing that the `spared` one has done may be in doubt.
    pub fn follow(&mut self, sequencer: Sequencer, spared: Option<u64>) {
        let engine = self.db.engine;
        engine.clients.all().iter().filter(|client| Some(client.id.0) != spared).for_each(|client| client.kill(engine));
        self.set_leading(false);
        sequencer.stop(self);
    }

    fn set_leading(&mut self, leads: bool) {
        let engine = self.db.engine;
        engine.group.leads.store(leads, Ordering::Relaxed);
        self.db.forget_notes();
        engine.review_role();
        engine.review_gate();
        engine.begin_term();
    }
}

impl Command {
    /// Neither a pause nor `maxclients` may stop these, or they would stop an election.
    pub(crate) fn opens_group_link(&self) -> bool {
        ["auth", "raft|link"].contains(&&*self.name)
    }
}

impl Context<'_> {
    /// A follower shows its data only to those who accept that it may be stale. Writes have their own error.
    pub(crate) fn check_freshness(&self, command: &Command, args: Args<'_>) -> Result<(), CommandError> {
        let reads = command.is(Flags::READONLY | Flags::RUNS_SCRIPT) || args.places().iter().any(Option::is_some);
        let is_refused = reads && self.config.standing.is_follower && !self.session.reads_replicas;
        if is_refused && !command.is(Flags::WRITE) { Err(CommandError::NotLeader) } else { Ok(()) }
    }
}
