//! Changing the role, and what each role refuses.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ochre_config::{Config, Primary};

use super::LocalDeadlines;
use crate::client::Part;
use crate::command::{Command, Flags};
use crate::context::Context;
use crate::db::Db;
use crate::engine::{Conditions, Engine};
use crate::error::CommandError;
use crate::key::DbId;
use crate::lane::Lane;
use crate::pause::WriteStop;

/// The proof that no command is under way, and all that needs it.
pub struct Barrier<'b, 'a> {
    pub(crate) db: &'b mut Db<'a>,
}

/// What a request was admitted under.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Standing {
    pub(crate) term: u64,
    pub(crate) is_replica: bool,
    pub(crate) is_read_only: bool,
    /// A replica in strong mode.
    pub(crate) is_follower: bool,
}

impl Barrier<'_, '_> {
    /// Makes the server a replica, or a primary. The link to the former primary applies nothing after this.
    pub fn set_primary(&mut self, primary: Option<Primary>) {
        let engine = self.db.engine;
        let mut config = Config::clone(&engine.config());
        let is_demotion = config.replicaof.is_none() && primary.is_some();
        for client in engine.clients.all() {
            let (part, waiter) = {
                let details = client.details();
                (details.part, details.waiter())
            };
            if part == Part::Primary {
                client.kill(engine);
            } else if let Some(waiter) =
                waiter.filter(|it| is_demotion && (it.keys.is_empty() || !config.cluster_enabled))
            {
                // In a cluster, those who wait for keys are redirected instead.
                // A plain GET does not know that it waits.
                if waiter.command.is(Flags::BLOCKING) {
                    waiter.dismiss(engine, &CommandError::Demoted)
                } else {
                    _ = waiter.end_wait(engine)
                }
            }
        }
        engine.fail_migrations("the role has changed");
        engine.kill_importers();
        self.db.forget_notes();
        if primary.is_none() {
            *engine.replication.local_deadlines.lock() = LocalDeadlines::default();
        }
        config.replicaof = primary;
        engine.replication.is_link_up.store(false, Ordering::Relaxed);
        engine.set_config(config);
        engine.begin_term();
    }

    /// Where the last write that the [`Applier`](super::Applier) has made ends, and the database selected then. It
    /// may have gone further with commands that change nothing.
    pub fn applied(&self) -> (u64, DbId) {
        let link = &self.db.engine.replication;
        (link.applied_offset.load(Ordering::Relaxed), DbId(link.applied_db.load(Ordering::Relaxed)))
    }

    /// Hands the journal what the transaction around the barrier, if there is one, has written so far.
    pub fn commit(&mut self) {
        self.db.commit_any();
    }

    /// Like [`Engine::stop_writes`].
    pub fn stop_writes(&self, engine: &Arc<Engine>) -> WriteStop {
        WriteStop::new(engine)
    }
}

impl Standing {
    pub(crate) fn of(term: u64, config: &Config, is_follower: bool) -> Self {
        let is_replica = config.replicaof.is_some() || is_follower;
        Self { term, is_replica, is_read_only: is_replica && config.replica_read_only || is_follower, is_follower }
    }
}

impl Engine {
    /// Blocks until no command is under way, and then runs `work`.
    pub fn in_barrier<R>(&self, work: impl FnOnce(&mut Barrier<'_, '_>) -> R) -> R {
        Lane::new(self).in_barrier(self, |db, _| work(&mut Barrier { db }))
    }

    /// Makes the requests that are on their way to their locks start again. Call this inside a barrier, after the change.
    pub(crate) fn begin_term(&self) {
        self.replication.term.fetch_add(1, Ordering::Release);
        self.hot.config_version.fetch_add(1, Ordering::Release);
    }

    pub(crate) fn term(&self) -> u64 {
        self.replication.term.load(Ordering::Acquire)
    }

    /// Whether clients should be sent here: not during a load, while a replica has no link to its primary, or while the
    /// cluster is down. It waits for no command.
    pub fn is_ready(&self) -> bool {
        let is_stale = self.hot.is_replica() && !self.replication.is_link_up.load(Ordering::Relaxed);
        let is_down = self.routes.lock().as_ref().is_some_and(|routes| routes.is_down);
        !(self.hot.conditions().contains(Conditions::LOADING) || is_stale || is_down)
    }

    /// Brings the conditions that follow from the role up to date.
    pub(crate) fn review_role(&self) {
        // The lock keeps an older verdict from being stored after a newer one.
        let (config, link) = (self.config.lock(), &self.replication);
        let (is_replica, is_link_up) =
            (config.replicaof.is_some() || self.follows_group(), link.is_link_up.load(Ordering::Relaxed));
        let lacks_replicas = config.min_replicas_max_lag > 0
            && !config.is_strong()
            && link.good_replicas.load(Ordering::Relaxed) < config.min_replicas_to_write as usize;
        self.hot.is_replica.store(is_replica, Ordering::Relaxed);
        self.hot.set_condition(Conditions::STALE, is_replica && !is_link_up && !config.replica_serve_stale_data);
        self.hot.set_condition(Conditions::LACKS_REPLICAS, !is_replica && lacks_replicas);
    }
}

impl<'a> Context<'a> {
    /// Stops all other commands, runs `work`, and takes in the role that it leaves.
    pub(crate) fn in_barrier<R>(
        &mut self,
        work: impl FnOnce(&mut Barrier<'_, 'a>) -> R,
    ) -> Result<R, crate::lock::Obstacle> {
        self.barrier()?;
        if !self.is_nested {
            self.db.pass_gate();
        }
        let result = work(&mut Barrier { db: &mut self.db });
        self.config.refresh(self.engine);
        Ok(result)
    }

    /// Why the role forbids a client's write, if it does.
    pub(crate) fn check_role(&self) -> Result<(), CommandError> {
        if self.engine.hot.conditions().contains(Conditions::LACKS_REPLICAS) {
            return Err(CommandError::TooFewReplicas);
        }
        if self.config.standing.is_read_only { Err(CommandError::ReadOnlyReplica) } else { Ok(()) }
    }

    /// The same for a write that was admitted earlier, as a part of a transaction or before it blocked.
    pub(crate) fn recheck_role(&self, command: &Command) -> Result<(), CommandError> {
        let is_refused = self.config.standing.is_read_only && command.is(Flags::WRITE);
        if is_refused { Err(CommandError::ReadOnlyReplica) } else { Ok(()) }
    }

    /// Whether the data may be out of date, and must not be shown.
    pub(crate) fn is_stale(&self) -> bool {
        self.engine.hot.conditions().contains(Conditions::STALE) && !self.db.is_replaying
    }
}
