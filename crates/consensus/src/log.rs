//! The log as openraft sees it. The latest entries are in memory, and one thread does all that touches the files, in order.

mod segments;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::segments::Segments;
use crate::folder::Folder;
use crate::{Entry, LogId, Types, Vote};

#[derive(Clone)]
pub(crate) struct Log {
    folder: Arc<Folder>,
    tail: Arc<Mutex<Tail>>,
    jobs: mpsc::Sender<Job>,
}

#[derive(Default)]
struct Tail {
    /// The last entries, without a gap.
    entries: BTreeMap<u64, Entry>,
    bytes: u64,
    last: Option<LogId>,
    committed: Option<LogId>,
}

enum Job {
    Append(Vec<Entry>, Option<LogId>, IOFlushed<Types>),
    Other(Box<dyn FnOnce(&mut Segments) + Send>),
}

const TAIL_BYTES: u64 = 4 << 20;
/// A reader that can take less than it asks for gets one entry more than fits this.
const PIECE_BYTES: u64 = 4 << 20;

/// About what an entry takes, in memory or on disk.
pub(crate) fn weight(entry: &Entry) -> u64 {
    256 + if let EntryPayload::Normal(batch) = &entry.payload { batch.commands.len() as u64 } else { 0 }
}

impl Log {
    pub(crate) fn open(folder: &Arc<Folder>) -> io::Result<Self> {
        let ((segments, committed), (jobs, queue)) = (Segments::open(folder)?, mpsc::channel());
        let tail = Tail { last: segments.last(), committed, ..Tail::default() };
        thread::Builder::new().name("scribe".into()).spawn(move || work(segments, &queue))?;
        Ok(Self { folder: Arc::clone(folder), tail: Arc::new(tail.into()), jobs })
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        self.tail.lock().bytes
    }

    /// The first few entries of a range. This blocks.
    pub(crate) fn read_piece(&self, range: Range<u64>) -> io::Result<Vec<Entry>> {
        self.submit(|segments| segments.read(range, PIECE_BYTES)).blocking_recv().map_err(io::Error::other)?
    }

    /// The last index before the latest `bytes` of the log, if it is longer.
    pub(crate) async fn horizon(&self, bytes: u64) -> io::Result<Option<u64>> {
        self.run(move |segments| Ok(segments.horizon(bytes))).await
    }

    async fn read(&self, range: Range<u64>, max_bytes: u64) -> io::Result<Vec<Entry>> {
        match self.read_tail(range.clone(), max_bytes) {
            Some(entries) => Ok(entries),
            None => self.run(move |segments| segments.read(range, max_bytes)).await,
        }
    }

    fn read_tail(&self, range: Range<u64>, max_bytes: u64) -> Option<Vec<Entry>> {
        let (tail, mut bytes) = (self.tail.lock(), 0);
        if range.is_empty() {
            return Some(Vec::new());
        }
        let fits = |entry: &&Entry| {
            let before = bytes;
            bytes += weight(entry);
            before < max_bytes
        };
        let has_start = tail.entries.contains_key(&range.start);
        has_start.then(|| tail.entries.range(range).map(|(_, entry)| entry).take_while(fits).cloned().collect())
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Segments) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.submit(job).await.map_err(io::Error::other)?
    }

    fn submit<T: Send + 'static>(&self, job: impl FnOnce(&mut Segments) -> T + Send + 'static) -> oneshot::Receiver<T> {
        let (sender, receiver) = oneshot::channel();
        _ = self.jobs.send(Job::Other(Box::new(|segments| _ = sender.send(job(segments)))));
        receiver
    }
}

impl Tail {
    fn retain(&mut self, keeps: impl Fn(u64) -> bool) {
        self.entries.retain(|&index, _| keeps(index));
        self.bytes = self.entries.values().map(weight).sum();
    }
}

/// Appends that are waiting share a sync. After a failure nothing more is written, since the file's state is unknown.
fn work(mut segments: Segments, queue: &mpsc::Receiver<Job>) {
    let mut next = queue.recv().ok();
    while next.is_some() {
        let (mut entries, mut committed, mut callbacks) = (Vec::new(), None, Vec::new());
        while let Some(Job::Append(more, known, callback)) = next.take_if(|job| matches!(job, Job::Append(..))) {
            entries.extend(more);
            callbacks.push(callback);
            (committed, next) = (known, queue.try_recv().ok());
        }
        let outcome = segments.append(&entries, committed);
        for callback in callbacks {
            callback.io_completed(outcome.as_ref().copied().map_err(|error| io::Error::other(error.to_string())));
        }
        match next {
            _ if outcome.is_err() => return,
            Some(Job::Other(job)) => job(&mut segments),
            _ => {}
        }
        next = queue.recv().ok();
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let after = |bound: Bound<&u64>, is_start: bool| match bound {
            Bound::Included(index) => index.saturating_add((!is_start).into()),
            Bound::Excluded(index) => index.saturating_add(is_start.into()),
            Bound::Unbounded if is_start => 0,
            Bound::Unbounded => u64::MAX,
        };
        let range = after(range.start_bound(), true)..after(range.end_bound(), false);
        self.read(range, u64::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, PIECE_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.folder.identity().2)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState { last_purged_log_id: self.folder.state().purged, last_log_id: self.tail.lock().last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let (folder, vote) = (Arc::clone(&self.folder), *vote);
        self.run(move |_| folder.update(|state| state.vote = Some(vote))).await
    }

    /// It is stored with the next entry. All that it saves is time: the rest is applied once a leader is heard.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.tail.lock().committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.tail.lock().committed)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let (entries, mut tail) = (Vec::from_iter(entries), self.tail.lock());
        // One that is dropped here before it is written is read in a job, and so after that.
        while tail.bytes > TAIL_BYTES {
            tail.bytes -= weight(&tail.entries.pop_first().expect("the bytes are those of entries").1);
        }
        for entry in &entries {
            (tail.last, tail.bytes) = (Some(entry.log_id), tail.bytes + weight(entry));
            tail.entries.insert(entry.log_id.index, entry.clone());
        }
        self.jobs
            .send(Job::Append(entries, tail.committed, callback))
            .map_err(|_| io::Error::other("the log has failed"))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let first = last.map_or(0, |id| id.index + 1);
        self.tail.lock().retain(|index| index < first);
        self.tail.lock().last = self.run(move |segments| segments.truncate(first).map(|()| segments.last())).await?;
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.tail.lock().retain(|index| index > last.index);
        self.tail.lock().last = self.run(move |segments| segments.purge(last).map(|()| segments.last())).await?;
        Ok(())
    }
}
