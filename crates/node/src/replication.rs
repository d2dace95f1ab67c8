//! Replication: the threads and sockets around `ochre_replication`.
//!
//! | Thread | Job |
//! | --- | --- |
//! | the feeder | turns the journal into the stream, and keeps the time |
//! | a sender for each replica | writes its snapshot and stream; its worker goes on reading what it confirms |
//! | a walker | writes a snapshot that replicas share |
//! | the follower | on a replica, reads from the primary and applies the stream |
//!
//! Locks are taken in this order: the engine's, the feed, the state. So commands can call in under theirs, and nothing here
//! waits for the engine while it holds either.

mod feed;
mod follower;
mod roles;
mod sender;
mod snapshots;

use std::any::Any;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use ochre_config::{Config, Primary};
use ochre_engine::{
    Barrier, Copies, Engine, FailoverPlan, Overhead, Position, Replication, ReplicationCounts, ReplicationId,
    ReplicationStatus,
};
use ochre_replication::Source;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::watch;

use self::feed::{Feed, Urgency};
use self::roles::{Handover, Target, Upstream};
pub(crate) use self::sender::serve_replica;
use self::snapshots::Snapshots;
use crate::error::{Doing, Error};
use crate::persistence::Persistence;
use crate::workers;

pub(crate) struct Replicator {
    this: Weak<Self>,
    engine: Arc<Engine>,
    persistence: Arc<Persistence>,
    started_at: Instant,
    feed: Mutex<Feed>,
    state: Mutex<State>,
    /// Tells the senders of more stream, a snapshot's progress or a dismissal.
    changed: Condvar,
    feeder: OnceLock<Thread>,
    target: watch::Sender<Option<Target>>,
}

struct State {
    source: Source,
    /// On a primary, where its last write ends. Only PING and GETACK follow.
    written_offset: u64,
    snapshots: Snapshots,
    /// Present on a replica.
    upstream: Option<Upstream>,
    /// How often the role has changed.
    term: u64,
    handover: Option<Handover>,
}

impl Replicator {
    pub(crate) fn attach(engine: &Arc<Engine>, persistence: &Arc<Persistence>) -> Arc<Self> {
        let (source, upstream) =
            (Source::new(ReplicationId::random()), engine.config().replicaof.clone().map(Upstream::new));
        let this = Arc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            engine: Arc::clone(engine),
            persistence: Arc::clone(persistence),
            started_at: Instant::now(),
            feed: Mutex::default(),
            state: Mutex::new(State {
                source,
                written_offset: 0,
                snapshots: Snapshots::default(),
                upstream,
                term: 0,
                handover: None,
            }),
            changed: Condvar::new(),
            feeder: OnceLock::new(),
            target: watch::Sender::new(None),
        });
        engine.attach_replication(Arc::<Self>::downgrade(&this));
        this
    }

    pub(crate) fn of(engine: &Engine) -> Option<Arc<Self>> {
        (engine.attached_replication()? as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// Call this once the data is loaded, before anything can change it. `position` is where the files stand.
    pub(crate) fn start(&self, position: Option<Position>) -> Result<(), Error> {
        let this = self.shared();
        let feeder = thread::Builder::new().name("feeder".into()).spawn(move || this.run_feeder());
        _ = self.feeder.set(feeder.doing(|| "start the feeder".into())?.thread().clone());
        self.engine.in_barrier(|barrier| self.take_up(barrier, position));
        Ok(())
    }

    /// Call this once the load has ended. A replica dials its primary from then on.
    pub(crate) fn start_following(&self) -> Result<(), Error> {
        follower::spawn(self.shared()).doing(|| "start the follower".into())
    }

    fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("it was made in an Arc")
    }

    fn now(&self) -> Duration {
        self.started_at.elapsed()
    }

    fn wake_feeder(&self) {
        self.feeder.get().into_iter().for_each(Thread::unpark);
    }

    /// Changes the state, and then tells the senders and the engine what follows from that.
    fn change<R>(&self, work: impl FnOnce(&mut State, &Config) -> R) -> R {
        let (config, mut state) = (self.engine.config(), self.state.lock());
        let result = work(&mut state, &config);
        let excess = state.source.memory_bytes().saturating_sub(config.repl_backlog_size);
        self.engine.set_overhead(Overhead::Replicas, excess as usize);
        self.engine.set_good_replicas(state.source.good_replicas(self.now(), &config));
        drop(state);
        self.changed.notify_all();
        result
    }

    /// A huge value may be on its way through the feed, and the worker's other connections must not wait for that.
    fn lock_feed(&self) -> MutexGuard<'_, Feed> {
        self.feed.try_lock_for(Duration::from_millis(1)).unwrap_or_else(|| {
            workers::hand_off();
            self.feed.lock()
        })
    }
}

impl Replication for Replicator {
    fn status(&self) -> ReplicationStatus {
        let mut feed = self.lock_feed();
        self.pump(&mut feed, Urgency::Patient);
        let state = self.state.lock();
        ReplicationStatus {
            link: state.upstream.as_ref().map(Upstream::status),
            failover: state.handover.as_ref().map(Handover::phase),
            ..state.source.status(self.now())
        }
    }

    fn copies(&self, cut: u64) -> Copies {
        self.state.lock().source.copies(cut)
    }

    fn request_confirmations(&self) {
        let mut feed = self.lock_feed();
        feed.wants_confirmations = true;
        self.pump(&mut feed, Urgency::Patient);
    }

    fn position(&self, barrier: &mut Barrier<'_, '_>) -> Option<Position> {
        let mut feed = self.lock_feed();
        self.settle(&mut feed, barrier);
        self.state.lock().source.position()
    }

    fn follow(&self, barrier: &mut Barrier<'_, '_>, primary: Option<Primary>) {
        self.change_role(barrier, primary);
    }

    fn start_failover(&self, barrier: &mut Barrier<'_, '_>, plan: FailoverPlan) {
        self.start_handover(barrier, plan);
    }

    fn abort_failover(&self, barrier: &mut Barrier<'_, '_>) {
        self.abort_handover(barrier, "FAILOVER ABORT has asked for that");
    }

    fn change_id(&self) {
        self.state.lock().source.rename(ReplicationId::random());
    }

    fn reconfigure(&self) {
        self.change(|_, _| {});
        self.wake_feeder();
    }

    fn reset_counts(&self) {
        self.state.lock().source.counts = ReplicationCounts::default();
    }
}
