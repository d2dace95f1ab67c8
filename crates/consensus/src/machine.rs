//! The state machine: what the log has done to the data, and whether the data has run ahead of it.
//!
//! One lock orders applying, loading, the start of a snapshot and both ends of a reign. It can be held for long, so no task takes it.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::task::Waker;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder};
use parking_lot::Mutex;
use tracing::info;

use crate::folder::{Folder, Image};
use crate::log::{Log, weight};
use crate::{Cut, Entry, Host, LogId, Meta, Snapshot, StoredMembership, Types, blocking, random};

pub(crate) struct Machine {
    pub(crate) host: Arc<dyn Host>,
    pub(crate) folder: Arc<Folder>,
    pub(crate) log: Log,
    inner: Mutex<Inner>,
    pub(crate) is_reigning: AtomicBool,
    /// What has been applied since the last snapshot began.
    pub(crate) unsaved_bytes: AtomicU64,
    /// Whether a snapshot has been published that openraft has yet to ask for.
    is_prepared: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct Handle(pub(crate) Arc<Machine>);

#[derive(Default)]
struct Inner {
    applied: Meta,
    reign: Option<Reign>,
    has_started: bool,
}

struct Reign {
    id: u64,
    term: u64,
    bell: Waker,
    /// Cuts that a snapshot has taken.
    queue: VecDeque<Cut>,
    /// The last cut that had writes, and the last that has committed.
    written: u64,
    committed: u64,
    /// The cut at which a snapshot ends, and who waits to hear of its entry.
    seal: Option<(u64, mpsc::Sender<Meta>)>,
}

impl Machine {
    pub(crate) fn open(path: &Path, host: Arc<dyn Host>) -> io::Result<Arc<Self>> {
        let folder = Arc::new(Folder::open(path)?);
        let (inner, is_reigning, unsaved_bytes, is_prepared) = Default::default();
        Ok(Arc::new(Self { host, log: Log::open(&folder)?, folder, inner, is_reigning, unsaved_bytes, is_prepared }))
    }

    /// Call this once openraft has applied what the folder had.
    pub(crate) fn start(&self) {
        self.inner.lock().has_started = true;
        self.host.end_load();
    }

    /// Gives the reign's ID. `blank` must be an entry of this node's that has been applied, and it must have proposed none since.
    pub(crate) fn enthrone(&self, blank: LogId, bell: Waker) -> Option<u64> {
        let (mut inner, term, id) = (self.inner.lock(), blank.leader_id.term, random());
        inner.applied.last_log_id.filter(|applied| applied.leader_id.term == term)?;
        self.host.lead(bell.clone());
        inner.reign = Some(Reign { id, term, bell, queue: VecDeque::new(), written: 0, committed: 0, seal: None });
        self.is_reigning.store(true, Ordering::Release);
        Some(id)
    }

    /// Gives nothing once the reign is over.
    pub(crate) fn next_cut(&self) -> Option<Cut> {
        let mut inner = self.inner.lock();
        let reign = inner.reign.as_mut()?;
        Some(reign.queue.pop_front().unwrap_or_else(|| reign.note(self.host.cut())))
    }

    pub(crate) fn abdicate(&self) -> io::Result<()> {
        self.end_reign(&mut self.inner.lock())
    }

    /// Writes a snapshot, and publishes it once all in it has committed. Gives nothing if that cannot be done now.
    pub(crate) fn save(&self) -> io::Result<Option<Meta>> {
        let (mut inner, (sender, sealed)) = (self.inner.lock(), mpsc::channel());
        let draft = self.folder.draft()?.into_temp_path();
        let Some((walk, cut)) = self.host.start_snapshot() else { return Ok(None) };
        let saved_bytes = self.unsaved_bytes.load(Ordering::Relaxed);
        match inner.reign.as_mut().zip(cut) {
            Some((reign, cut)) => {
                let cut = reign.note(cut);
                reign.queue.push_back(cut);
                reign.seal = Some((reign.written, sender));
                reign.bell.wake_by_ref();
                inner.review_seal();
            }
            None => _ = sender.send(inner.applied.clone()),
        }
        drop(inner);
        walk(&draft)?;
        let Ok(meta) = sealed.recv() else { return Ok(None) };
        let _inner = self.inner.lock();
        self.folder.publish(&meta, Image::Draft(draft))?;
        _ = self
            .unsaved_bytes
            .try_update(Ordering::Relaxed, Ordering::Relaxed, |it| Some(it.saturating_sub(saved_bytes)));
        self.is_prepared.store(true, Ordering::Release);
        Ok(Some(meta))
    }

    /// Whether a file can be loaded, on a node without any data.
    pub(crate) fn try_loading(&self, snapshot: &Path) -> io::Result<()> {
        let inner = self.inner.lock();
        let outcome = self.host.load(Some(snapshot));
        self.reload(&inner).and(outcome)
    }

    fn apply(&self, entries: &[Entry]) -> io::Result<()> {
        let inner = &mut *self.inner.lock();
        for entry @ Entry { log_id, payload } in entries {
            let is_own = |reign: &Reign| match payload {
                EntryPayload::Normal(batch) => batch.reign == reign.id,
                _ => log_id.leader_id.term == reign.term,
            };
            if !inner.reign.as_ref().is_some_and(is_own) {
                self.end_reign(inner)?;
            }
            match (payload, &mut inner.reign) {
                (EntryPayload::Normal(batch), Some(reign)) => reign.committed = batch.cut,
                (EntryPayload::Normal(batch), None) => self.host.apply(&batch.commands)?,
                (EntryPayload::Membership(members), _) => {
                    inner.applied.last_membership = StoredMembership::new(Some(*log_id), members.clone());
                }
                (EntryPayload::Blank, _) => {}
            }
            inner.applied.last_log_id = Some(*log_id);
            inner.review_seal();
            self.unsaved_bytes.fetch_add(weight(entry), Ordering::Relaxed);
        }
        Ok(())
    }

    fn install(&self, meta: Meta, image: Image) -> io::Result<()> {
        let mut inner = self.inner.lock();
        self.folder.publish(&meta, image)?;
        self.step_down(&mut inner);
        self.unsaved_bytes.store(0, Ordering::Relaxed);
        inner.applied = meta;
        self.reload(&inner)
    }

    fn end_reign(&self, inner: &mut Inner) -> io::Result<()> {
        if self.step_down(inner) {
            info!("This node had writes that may not commit, and loads its data again");
            self.reload(inner)?;
        }
        Ok(())
    }

    /// Says whether the data has run ahead.
    fn step_down(&self, inner: &mut Inner) -> bool {
        let Some(reign) = inner.reign.take() else { return false };
        let is_ahead = self.host.follow(reign.written > reign.committed);
        self.is_reigning.store(false, Ordering::Release);
        reign.bell.wake_by_ref();
        is_ahead
    }

    fn reload(&self, inner: &Inner) -> io::Result<()> {
        let snapshot = self.folder.state().snapshot;
        self.host.load(snapshot.as_ref().map(|meta| self.folder.snapshot_path(meta)).as_deref())?;
        let (mut next, end) =
            (snapshot.and_then(|meta| meta.last_log_id).next_index(), inner.applied.last_log_id.next_index());
        while next < end {
            let entries = self.log.read_piece(next..end)?;
            if entries.first().is_none_or(|entry| entry.log_id.index != next) {
                return Err(io::Error::other(format!("the log lacks entry {next}")));
            }
            next += entries.len() as u64;
            for entry in entries {
                if let EntryPayload::Normal(batch) = entry.payload {
                    self.host.apply(&batch.commands)?;
                }
            }
        }
        if inner.has_started {
            self.host.end_load();
        }
        Ok(())
    }
}

impl Inner {
    fn review_seal(&mut self) {
        if let Some(Reign { seal, committed, .. }) = &mut self.reign
            && let Some((_, sender)) = seal.take_if(|(cut, _)| *cut <= *committed)
        {
            _ = sender.send(self.applied.clone());
        }
    }
}

impl Reign {
    fn note(&mut self, cut: Cut) -> Cut {
        if !cut.commands.is_empty() {
            self.written = cut.number;
        }
        cut
    }
}

impl Handle {
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Machine) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let machine = Arc::clone(&self.0);
        blocking(move || work(&machine)).await
    }
}

impl RaftStateMachine<Types> for Handle {
    type SnapshotData = Image;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let applied = self.with(|machine| Ok(machine.inner.lock().applied.clone())).await?;
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (entries, responders): (Vec<_>, Vec<_>) = entries.try_collect().await?;
        self.with(move |machine| machine.apply(&entries)).await?;
        responders.into_iter().flatten().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &Meta, image: Image) -> io::Result<()> {
        let meta = meta.clone();
        self.with(|machine| machine.install(meta, image)).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.with(|machine| machine.folder.snapshot()).await
    }
}

/// openraft stops at any error here. So the group saves first, and has openraft ask only then.
impl RaftSnapshotBuilder<Types> for Handle {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.with(|machine| {
            if !machine.is_prepared.load(Ordering::Acquire) {
                machine.save()?;
            }
            machine.is_prepared.store(false, Ordering::Release);
            machine.folder.snapshot()?.ok_or_else(|| io::Error::other("no snapshot can be taken now"))
        })
        .await
    }
}
