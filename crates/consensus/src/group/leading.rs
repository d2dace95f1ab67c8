//! The steward: a thread that begins a reign when openraft has made this node the leader, and turns cuts into entries.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Wake, Waker};
use std::time::Duration;

use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::ClientWriteError;
use openraft::impls::ProgressResponder;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::{info, warn};

use super::Group;
use crate::{Batch, Cut, LogId};

#[derive(Default)]
struct Bell(Notify);

const RECHECK: Duration = Duration::from_millis(10);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.notify_one();
    }
}

impl Group {
    pub(super) fn run_steward(&self, runtime: &Handle) -> ! {
        let _context = runtime.enter();
        loop {
            if let Err(fatal) = &self.raft.metrics().borrow_watched().running_state {
                self.machine.host.fail(&fatal.to_string());
            }
            match self.term_with_majority() {
                Some(term) => self.reign(term, runtime),
                None => std::thread::sleep(RECHECK),
            }
        }
    }

    fn reign(&self, term: u64, runtime: &Handle) {
        // Once this is applied, so is all that any earlier reign has left in the log.
        let blank = runtime.block_on(self.unless_deposed(term, async { self.raft.write_blank().await.ok() }));
        let (blank, bell) = (blank.map(|response| response.log_id), Arc::<Bell>::default());
        let Some((blank, reign)) = blank
            .filter(|blank| blank.leader_id.term == term)
            .and_then(|blank| Some((blank, self.machine.enthrone(blank, Waker::from(Arc::clone(&bell)))?)))
        else {
            return std::thread::sleep(RECHECK);
        };
        info!("This node leads the group in term {term}");
        let mut last = blank;
        while let Some(Cut { number, commands, is_awaited }) = self.machine.next_cut() {
            let is_idle = commands.is_empty() && !is_awaited;
            let step = async {
                if is_idle {
                    bell.0.notified().await;
                    Some(last)
                } else if commands.is_empty() {
                    self.confirm(blank).await.then_some(last)
                } else {
                    self.commit(blank, Batch { reign, cut: number, commands: commands.into() }).await
                }
            };
            let Some(log_id) = runtime.block_on(self.unless_deposed(term, step)) else { break };
            last = log_id;
            if !is_idle {
                self.machine.host.release(number, last.index + 1);
            }
        }
        if self.machine.is_reigning.load(Ordering::Acquire) && self.metrics().state.is_leader() {
            warn!("This node has lost touch with the majority");
        }
        info!("This node no longer leads the group");
        self.machine.abdicate().unwrap_or_else(|error| self.machine.host.fail(&error.to_string()));
    }

    async fn unless_deposed<T>(&self, term: u64, work: impl Future<Output = Option<T>>) -> Option<T> {
        let deposal = async {
            while self.term_with_majority() == Some(term) {
                sleep(RECHECK).await;
            }
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = deposal => None,
        }
    }

    /// Gives the entry once it has committed. It is tried again only if openraft has surely not appended it.
    async fn commit(&self, blank: LogId, batch: Batch) -> Option<LogId> {
        loop {
            let (responder, outcome) = ProgressResponder::complete_only();
            self.raft.write(batch.clone()).with_leader(blank.leader_id).responder(responder).await.ok()?;
            match outcome.await.ok()? {
                Ok(response) => return Some(response.log_id),
                Err(ClientWriteError::ForwardToLeader(_)) => sleep(RECHECK).await,
                Err(_) => return None,
            }
        }
    }

    /// Whether a majority follows this node in the term of `blank`, by answers to messages sent from now on.
    async fn confirm(&self, blank: LogId) -> bool {
        loop {
            match self.raft.get_read_log_id(ReadPolicy::ReadIndex).await {
                Ok((read, _)) => return *read.committed_leader_id() == blank.leader_id,
                Err(_) => sleep(RECHECK).await,
            }
        }
    }
}
