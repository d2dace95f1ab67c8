//! One node of a group.

mod leading;
mod members;
mod serving;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{io, thread};

use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Instant, LogIdOptionExt, RaftMetrics, ServerState, SnapshotPolicy};
use tokio::runtime;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::machine::{Handle, Machine};
use crate::network::Network;
use crate::{Host, Options, Raft, Types, blocking};

pub struct Group {
    raft: Raft,
    machine: Arc<Machine>,
    network: Network,
    name: String,
    election_timeout: Duration,
    /// Held during a change of members or of the leader.
    changing: tokio::sync::Mutex<()>,
}

/// Indexes count entries, so that 0 means none.
pub struct Status {
    pub id: u64,
    pub group: Option<u64>,
    pub role: Role,
    pub term: u64,
    /// Absent unless it has been heard from lately.
    pub leader: Option<u64>,
    pub last_index: u64,
    pub committed_index: u64,
    pub applied_index: u64,
    pub snapshot_index: u64,
    pub log_memory_bytes: u64,
    pub members: Vec<Member>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It takes writes.
    Leader,
    Follower,
    /// It is in a group, and knows no leader.
    Candidate,
    /// It has yet to be made a voter, or has been removed.
    Outsider,
}

pub struct Member {
    pub id: u64,
    pub address: String,
    pub is_voter: bool,
    /// Only the leader knows these two: how much of the log the member has, and when it last said so.
    pub matched_index: Option<u64>,
    pub silence: Option<Duration>,
    pub fault: Option<String>,
}

const COMPACTION_RECHECK: Duration = Duration::from_millis(100);
const COMPACTION_RETRY: Duration = Duration::from_secs(5);

impl Group {
    /// Loads what the folder has, and starts the node on the current runtime.
    pub async fn start(options: Options, host: Arc<dyn Host>) -> io::Result<Arc<Self>> {
        let Options { folder, name, election_timeout } = options;
        let machine = blocking(move || Machine::open(&folder, host)).await?;
        let ms = election_timeout.as_millis() as u64;
        let config = Config {
            heartbeat_interval: ms / 8,
            election_timeout_min: ms / 2,
            election_timeout_max: ms,
            enable_pre_vote: Some(true),
            // A leader that can send but not receive must fall silent, or its followers would never elect another.
            quorum_loss_probe_interval: Some(3 * ms),
            backoff: Some(format!("10ms 20ms ...{}ms", (ms / 4).max(20))),
            // The log is compacted by its bytes, which openraft does not know.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: 1 << 48,
            ..Config::default()
        };
        let network = Network { machine: Arc::clone(&machine), patience: 4 * election_timeout, faults: Arc::default() };
        let (id, log, handle) = (machine.folder.identity().0, machine.log.clone(), Handle(Arc::clone(&machine)));
        let raft = Raft::new(id, Arc::new(config), network.clone(), log, handle).await.map_err(io::Error::other)?;
        let this = Arc::new(Self { raft, machine, network, name, election_timeout, changing: Default::default() });
        let (steward, runtime) = (Arc::clone(&this), runtime::Handle::current());
        this.with_machine(|machine| {
            machine.start();
            Ok(())
        })
        .await?;
        thread::Builder::new().name("steward".into()).spawn(move || steward.run_steward(&runtime))?;
        tokio::spawn(Arc::clone(&this).keep_compacting());
        Ok(this)
    }

    pub fn status(&self) -> Status {
        let (metrics, faults) = (self.metrics(), self.network.faults.lock().clone());
        let (id, group, _) = self.machine.folder.identity();
        let membership = &metrics.membership_config;
        let is_voter = |id| membership.voter_ids().any(|voter| voter == id);
        let is_heard = metrics.last_leader_contact.is_some_and(|time| time.elapsed() < self.election_timeout);
        let (role, leader) = match metrics.current_leader.filter(|&leader| leader != id && is_heard) {
            _ if self.machine.is_reigning.load(Ordering::Acquire) => (Role::Leader, Some(id)),
            leader if !is_voter(id) => (Role::Outsider, leader),
            Some(leader) => (Role::Follower, Some(leader)),
            None => (Role::Candidate, None),
        };
        let members = membership.nodes().map(|(&id, node)| Member {
            id,
            address: node.addr.clone(),
            is_voter: is_voter(id),
            matched_index: metrics.replication.as_ref().and_then(|all| all.get(&id)).map(|last| last.next_index()),
            silence: metrics.heartbeat.as_ref().and_then(|all| Some(all.get(&id)?.as_ref()?.elapsed())),
            fault: faults.get(&id).filter(|_| role != Role::Follower).cloned(),
        });
        Status {
            id,
            group,
            role,
            term: metrics.current_term,
            leader,
            last_index: metrics.last_log_index.map_or(0, |index| index + 1),
            committed_index: metrics.local_committed.next_index(),
            applied_index: metrics.last_applied.next_index(),
            snapshot_index: metrics.snapshot.next_index(),
            log_memory_bytes: self.machine.log.memory_bytes(),
            members: members.collect(),
        }
    }

    fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.metrics().borrow_watched().clone()
    }

    /// The term in which this node leads, unless a majority has been silent for two election timeouts.
    fn term_with_majority(&self) -> Option<u64> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let is_heard = metrics.last_quorum_acked.is_some_and(|time| time.elapsed() < 2 * self.election_timeout);
        let is_alone = metrics.membership_config.voter_ids().eq([metrics.id]);
        (metrics.state == ServerState::Leader && (is_heard || is_alone)).then_some(metrics.current_term)
    }

    /// Says whether it came to hold in time.
    async fn wait_until(&self, limit: Duration, holds: impl Fn(&Status) -> bool) -> bool {
        let wait = async {
            while !holds(&self.status()) {
                sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(limit, wait).await.is_ok()
    }

    async fn with_machine<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Machine) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let machine = Arc::clone(&self.machine);
        blocking(move || work(&machine)).await
    }

    async fn keep_compacting(self: Arc<Self>) {
        loop {
            sleep(COMPACTION_RECHECK).await;
            self.finish_change().await;
            if let Err(error) = self.compact_if_due().await {
                warn!("The log cannot be compacted now: {error}");
                sleep(COMPACTION_RETRY).await;
            }
        }
    }

    /// A quarter of the log stays, so that a follower which is a little behind needs no snapshot.
    async fn compact_if_due(&self) -> io::Result<()> {
        let (machine, max_bytes) = (&self.machine, self.machine.host.max_log_bytes());
        let unsaved_bytes = machine.unsaved_bytes.load(Ordering::Relaxed);
        if unsaved_bytes < max_bytes {
            return Ok(());
        }
        let path = machine.folder.state().snapshot.map(|meta| machine.folder.snapshot_path(&meta));
        let snapshot_bytes = path.and_then(|path| path.metadata().ok()).map_or(0, |file| file.len());
        if unsaved_bytes < snapshot_bytes {
            return Ok(());
        }
        let Some(meta) = self.with_machine(Machine::save).await? else { return Ok(()) };
        let (index, limit) = (meta.last_log_id.next_index(), 60 * self.election_timeout);
        if self.wait_until(limit, |status| status.applied_index >= index).await {
            self.raft.trigger().snapshot().await.map_err(io::Error::other)?;
        }
        if self.wait_until(limit, |status| status.snapshot_index >= index).await
            && let Some(horizon) = machine.log.horizon(max_bytes.max(snapshot_bytes) / 4).await?
        {
            self.raft.trigger().purge_log(horizon).await.map_err(io::Error::other)?;
            info!("The log is compacted, and the snapshot has its first {index} entries");
        }
        Ok(())
    }
}
