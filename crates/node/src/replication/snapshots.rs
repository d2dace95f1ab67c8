//! The snapshots that replicas wait for, and share.
//!
//! A replica shares any that has not started, and one that has for as long as the backlog reaches back to it. So no
//! full sync waits for others to arrive.

use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use ochre_engine::{Barrier, Contents, Position, ReplicationId, SyncRequest};
use ochre_rdb::{Dialect, Need};
use ochre_replication::{Flavor, ReplicaId, Ticket};

use super::{Replicator, State};
use crate::persistence::{Errand, Export};

#[derive(Default)]
pub(super) struct Snapshots {
    shared: Vec<Weak<Shared>>,
    last_ticket: u64,
    /// Replicas come back every second, and must not cost a walk each time.
    refusals: Vec<(Flavor, Instant, String)>,
}

/// The walk is cancelled, and the file removed, when the last replica lets go of this.
pub(super) struct Shared {
    ticket: Ticket,
    /// Absent if `rdb-dialect` decides.
    dialect: Option<Dialect>,
    contents: Contents,
    errand: Errand,
    pub(super) position: OnceLock<Position>,
    pub(super) outcome: OnceLock<Result<Export, String>>,
}

/// A refusal stands for this long, or for ten times as long as the walk took.
const MIN_REFUSAL: Duration = Duration::from_secs(2);

impl Drop for Shared {
    fn drop(&mut self) {
        self.errand.cancel();
    }
}

impl Replicator {
    /// Finds or starts the snapshot for a replica that has just been admitted.
    pub(super) fn snapshot_for(
        &self,
        State { source, snapshots, .. }: &mut State,
        id: ReplicaId,
        request: &SyncRequest,
    ) -> Result<Arc<Shared>, String> {
        let flavor = Flavor::of(request);
        snapshots.refusals.retain(|(_, until, _)| Instant::now() < *until);
        if let Some((.., reason)) = snapshots.refusals.iter().find(|(refused, ..)| *refused == flavor) {
            return Err(reason.clone());
        }
        snapshots.shared.retain(|shared| shared.strong_count() > 0);
        for shared in snapshots.shared.iter().filter_map(Weak::upgrade) {
            let is_suitable = shared.contents == request.contents
                && (request.is_ochre || shared.dialect == flavor.dialect())
                && !matches!(shared.outcome.get(), Some(Err(_)));
            match shared.position.get().filter(|_| is_suitable) {
                // A backup must not be older than the request for it.
                Some(&position) if !request.is_snapshot_only && source.join(id, position) => return Ok(shared),
                None if is_suitable => {
                    source.enlist(id, shared.ticket);
                    return Ok(shared);
                }
                _ => {}
            }
        }
        snapshots.last_ticket += 1;
        let shared = Arc::new(Shared {
            ticket: Ticket(snapshots.last_ticket),
            dialect: flavor.dialect(),
            contents: request.contents,
            errand: Errand::default(),
            position: OnceLock::new(),
            outcome: OnceLock::new(),
        });
        source.enlist(id, shared.ticket);
        snapshots.shared.push(Arc::downgrade(&shared));
        let (this, weak, errand) = (self.shared(), Arc::downgrade(&shared), shared.errand.clone());
        let (dialect, contents) = (shared.dialect, shared.contents);
        let walk = move || {
            let locate = |barrier: &mut Barrier<'_, '_>| this.start_snapshot(barrier, &*weak.upgrade()?);
            let outcome = this.persistence.export(&errand, dialect, contents, locate);
            if let Some(shared) = weak.upgrade() {
                let outcome = outcome.map_err(|error| format!("the snapshot cannot be written: {error}"));
                this.change(|_, _| _ = shared.outcome.set(outcome));
            }
        };
        let walker = thread::Builder::new().name("walker".into()).spawn(walk);
        walker.map(|_| shared).map_err(|error| format!("the snapshot cannot be started: {error}"))
    }

    /// Why a replica must not get a snapshot, if it must not.
    pub(super) fn check_fit(&self, flavor: Flavor, export: &Export) -> Result<(), String> {
        let Some((need, key)) = export.needs.iter().find(|(need, _)| !flavor.can_hold(*need)) else { return Ok(()) };
        let what = match need {
            Need::FieldDeadlines => "a hash whose fields have TTLs",
            Need::RedisStream => "a stream that has used XNACK, XCFGSET or IDMP",
            Need::Bloom => "a Bloom filter",
        };
        let key = key[..key.len().min(128)].escape_ascii();
        let reason = format!("{} cannot hold the key \"{key}\", which is {what}", flavor.name());
        let until = Instant::now() + MIN_REFUSAL.max(10 * export.duration);
        self.state.lock().snapshots.refusals.push((flavor, until, reason.clone()));
        Err(reason)
    }

    fn start_snapshot(&self, barrier: &mut Barrier<'_, '_>, shared: &Shared) -> Option<Position> {
        let mut feed = self.feed.lock();
        self.settle(&mut feed, barrier);
        let (must_record, position) = self.change(|state, _| {
            let source = &mut state.source;
            let must_record =
                state.upstream.is_none() && source.position().is_none() && source.is_stream_wanted(shared.ticket);
            if must_record {
                let position =
                    Position { id: ReplicationId::random(), offset: source.offset(), db: Default::default() };
                source.adopt(self.now(), position);
            }
            _ = shared.position.set(source.start_snapshot(shared.ticket));
            (must_record, source.position())
        });
        if must_record {
            self.start_feed(&mut feed, barrier);
        }
        position
    }
}
