//! Carries the topology into the engine: routes, the role, lost slots and the pause of a manual failover.

use std::thread;
use std::time::Duration;

use ochre_cluster::{Duties, Failover, Input, Keys, Progress, TICK};
use ochre_engine::{Barrier, Endpoint, Engine, LinkPhase, ReplicationStatus, Route, Routes, Slot, WriteStop};

use super::Driver;
use crate::error::{Doing, Error};

#[derive(Default)]
pub(super) struct Applied {
    routes: Routes,
    pause: Option<(Failover, WriteStop)>,
    /// Whether the bus has yet to hear at which offset the writes have stopped.
    is_pause_new: bool,
}

pub(super) struct Keyspace<'k, 'b, 'a>(pub(super) &'k Engine, pub(super) &'k mut Barrier<'b, 'a>);

/// How often the steward looks while clients wait for a replica to catch up.
const HASTE: Duration = Duration::from_millis(1);

impl Driver {
    /// Call this once the data is loaded, before it is served.
    pub(crate) fn take_office(&self) -> Result<(), Error> {
        self.engine.in_barrier(|barrier| {
            self.drive(|cluster, now, actions| cluster.account_for(now, &mut Keyspace(&self.engine, barrier), actions));
            self.apply(barrier);
        });
        let this = self.shared();
        let steward = thread::Builder::new().name("steward".into()).spawn(move || this.run_steward());
        _ = self.steward.set(steward.doing(|| "start the cluster's steward".into())?.thread().clone());
        Ok(())
    }

    /// The server must not be loading a primary's snapshot.
    pub(super) fn apply(&self, barrier: &mut Barrier<'_, '_>) {
        // It is locked from before the duties are taken, so that they are never seen as neither due nor under way.
        let mut applied = self.applied.lock();
        let Some(duties) = self.drive(|cluster, _, _| cluster.has_new_duties().then(|| cluster.take_duties())) else {
            return;
        };
        let routes = routes(&duties);
        duties.lost_slots.iter().filter_map(Slot::new).for_each(|slot| barrier.drop_slot(slot));
        let take_role = |barrier: &mut Barrier<'_, '_>| {
            if duties.primary != self.engine.config().replicaof {
                let replication = self.engine.attached_replication().expect("a server has replication");
                replication.follow(barrier, duties.primary.clone());
            }
        };
        // A request may be refused before it locks, so a replica must never have slots, or it would answer READONLY.
        if duties.primary.is_none() {
            take_role(barrier);
        }
        if routes != applied.routes || !duties.lost_slots.is_empty() {
            applied.routes = routes.clone();
            barrier.set_routes(routes);
        }
        take_role(barrier);
        if duties.pause != applied.pause.as_ref().map(|pause| pause.0) {
            applied.pause = duties.pause.map(|failover| (failover, barrier.stop_writes(&self.engine)));
            applied.is_pause_new = applied.pause.is_some();
        }
    }

    fn run_steward(&self) -> ! {
        loop {
            let is_due = self.inner.lock().cluster.has_new_duties();
            if (is_due || self.applied.lock().is_pause_new) && !self.engine.is_loading() {
                self.engine.in_barrier(|barrier| self.catch_up(barrier));
            }
            let ReplicationStatus { offset, link, .. } = self.replication_status();
            if let Some(link) = link.as_ref().filter(|link| link.has_been_up && link.phase != LinkPhase::Up) {
                self.step(Input::LinkLost(link.primary.clone(), link.age.unwrap_or_default().as_millis() as u64));
            }
            let link = link.filter(|link| link.phase == LinkPhase::Up);
            let link = link.map(|link| (link.primary, link.silence.as_millis() as u64));
            self.step(Input::Progress(Progress { offset, link }));
            let is_urgent = self.inner.lock().cluster.is_catching_up();
            thread::park_timeout(if is_urgent { HASTE } else { Duration::from_millis(TICK) });
        }
    }

    /// Only here is a pause reported: one that began in a command's barrier may have had a transaction's writes after it.
    fn catch_up(&self, barrier: &mut Barrier<'_, '_>) {
        if self.engine.is_loading() {
            return;
        }
        self.apply(barrier);
        let mut applied = self.applied.lock();
        if let (true, Some((failover, _))) = (std::mem::take(&mut applied.is_pause_new), &applied.pause) {
            barrier.commit();
            self.step(Input::Paused { failover: *failover, offset: self.replication_status().offset });
        }
    }

    fn replication_status(&self) -> ReplicationStatus {
        self.engine.attached_replication().map(|replication| replication.status()).unwrap_or_default()
    }
}

impl Keys for Keyspace<'_, '_, '_> {
    fn is_empty(&mut self) -> bool {
        self.0.key_count() == 0
    }

    fn has_any_in(&mut self, slot: u16) -> bool {
        Slot::new(slot).is_some_and(|slot| self.1.count_keys(slot) > 0)
    }
}

fn routes(duties: &Duties) -> Routes {
    let mut slots = Vec::from_iter(duties.owners.iter().map(|&owner| match owner {
        None => Route::Unassigned,
        Some(Duties::MYSELF) => Route::Own,
        Some(owner) if Some(owner) == duties.primary_index => Route::Replicated { owner },
        Some(owner) => Route::Foreign { owner },
    }));
    for slot in duties.importing.iter().map(|&slot| usize::from(slot)) {
        if slots[slot] != Route::Own {
            slots[slot] = Route::Importing { owner: duties.owners[slot] };
        }
    }
    for &(slot, to) in &duties.migrating {
        if let route @ Route::Own = &mut slots[usize::from(slot)] {
            *route = Route::Migrating { to };
        }
    }
    let endpoints =
        duties.endpoints.iter().map(|it| Endpoint { host: it.host.clone(), port: it.port, tls_port: it.tls_port });
    Routes { endpoints: endpoints.collect(), slots, is_down: duties.is_down }
}
