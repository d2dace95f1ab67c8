//! What one listener offers, shared by all workers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::{info, warn};

use crate::address::{Address, Server, ServerId};
use crate::plan::{Placement, Plan};
use crate::pool::Pool;

pub struct Service {
    plan: Mutex<Arc<Plan>>,
    /// The plan's, so that a worker can tell without the lock that it is up to date.
    version: AtomicU64,
    clients: AtomicUsize,
    /// `None` for a cluster, which judges its nodes itself.
    health: Mutex<Option<Health>>,
    pub(crate) doubts: Doubts,
    pub(crate) started: Instant,
}

/// A client's place in the counts of its service and its worker.
pub struct Seat {
    pub(crate) service: Arc<Service>,
    load: Arc<AtomicUsize>,
}

/// Reasons to ask a cluster for its slots ahead of time.
#[derive(Default)]
pub(crate) struct Doubts {
    pub(crate) raised: Notify,
    /// A node that was named as a slot's new owner, and so knows of the change.
    pub(crate) informant: Mutex<Option<Address>>,
}

struct Health {
    pool: Pool,
    /// How many times in a row each server has failed.
    failures: HashMap<ServerId, u32>,
    ejected_until: HashMap<ServerId, Instant>,
}

impl Service {
    pub fn for_pool(pool: Pool) -> Arc<Self> {
        let service = Self::new(Plan::retired());
        service.reconfigure(pool);
        service
    }

    /// Gives the service of a pool other settings. Its clients stay connected.
    pub fn reconfigure(&self, pool: Pool) {
        let mut health = self.health.lock();
        if health.as_ref().is_none_or(|health| health.pool != pool) {
            self.publish(pool.plan(|_| true));
            *health = Some(Health { pool, failures: HashMap::new(), ejected_until: HashMap::new() });
        }
    }

    /// Closes its clients.
    pub fn retire(&self) {
        *self.health.lock() = None;
        self.publish(Plan::retired());
    }

    /// Counts one more client, unless the pool's `client_connections` forbids it.
    pub(crate) fn seat(self: &Arc<Self>, load: Arc<AtomicUsize>) -> Option<Seat> {
        let limit = self.health.lock().as_ref().and_then(|health| health.pool.max_clients).unwrap_or(usize::MAX);
        load.fetch_add(1, Ordering::Relaxed);
        let seat = Seat { service: Arc::clone(self), load };
        (self.clients.fetch_add(1, Ordering::Relaxed) < limit).then_some(seat)
    }

    pub(crate) fn new(plan: Plan) -> Arc<Self> {
        Arc::new(Self {
            version: AtomicU64::new(plan.version),
            plan: Mutex::new(Arc::new(plan)),
            clients: AtomicUsize::new(0),
            health: Mutex::new(None),
            doubts: Doubts::default(),
            started: Instant::now(),
        })
    }

    pub(crate) fn plan(&self) -> Arc<Plan> {
        Arc::clone(&self.plan.lock())
    }

    pub(crate) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub(crate) fn clients(&self) -> usize {
        self.clients.load(Ordering::Relaxed)
    }

    pub(crate) fn publish(&self, plan: Plan) {
        let mut current = self.plan.lock();
        *current = Arc::new(Plan { version: current.version + 1, ..plan });
        self.version.store(current.version, Ordering::Release);
    }

    pub(crate) fn doubt(&self, informant: Option<&Address>) {
        if informant.is_some() {
            *self.doubts.informant.lock() = informant.cloned();
        }
        self.doubts.raised.notify_one();
    }

    /// A new link has had its first answer.
    pub(crate) fn note_success(&self, server: ServerId) {
        if let Some(health) = &mut *self.health.lock() {
            health.failures.remove(&server);
        }
    }

    /// A link has ended while it owed answers. Call it within a runtime, which will take an ejected server back.
    pub(crate) fn note_failure(self: &Arc<Self>, server: &Server, now: Instant) {
        let mut health = self.health.lock();
        let Some(health) = &mut *health else { return self.doubt(None) };
        let Some(ejection) = health.pool.ejection else { return };
        if health.ejected_until.contains_key(&server.id) {
            return;
        }
        let failures = health.failures.entry(server.id).or_default();
        *failures += 1;
        if *failures >= ejection.failure_limit {
            warn!("Ejecting {} from the pool {:?} for {:?}", server.address, health.pool.name, ejection.duration);
            health.failures.remove(&server.id);
            health.ejected_until.insert(server.id, now + ejection.duration);
            self.publish(health.plan());
            tokio::spawn(Arc::clone(self).readmit(server.clone(), ejection.duration));
        }
    }

    async fn readmit(self: Arc<Self>, server: Server, after: Duration) {
        tokio::time::sleep(after).await;
        // A reload may have ended that ejection, and another may have begun since.
        if let Some(health) = &mut *self.health.lock()
            && health.ejected_until.get(&server.id).is_some_and(|&until| until <= Instant::now())
        {
            health.ejected_until.remove(&server.id);
            self.publish(health.plan());
            info!("Taking {} back into the pool {:?}", server.address, health.pool.name);
        }
    }
}

impl Health {
    fn plan(&self) -> Plan {
        self.pool.plan(|server| !self.ejected_until.contains_key(&server))
    }
}

impl Plan {
    fn retired() -> Self {
        Self { version: 0, servers: Vec::new(), placement: Placement::Retired, timeout: None }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.load.fetch_sub(1, Ordering::Relaxed);
        self.service.clients.fetch_sub(1, Ordering::Relaxed);
    }
}
