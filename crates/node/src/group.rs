//! Strong mode's driver: it gives `ochre_consensus` the engine, the snapshots and the sockets, on a runtime of its own.

mod commands;
mod data;
mod discovery;

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ochre_config::Config;
use ochre_consensus::{Group, Options, Role, Status, Stream};
use ochre_engine::{Engine, Loading, Overhead};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tracing::{debug, info};

use self::data::Data;
use crate::error::{Doing, Error};
use crate::persistence::Persistence;

pub(crate) struct Driver {
    engine: Arc<Engine>,
    persistence: Arc<Persistence>,
    runtime: Runtime,
    /// Present once the folder is loaded.
    group: OnceLock<Arc<Group>>,
    data: Mutex<Data>,
    /// The latest cuts that have committed, each with the index up to which the log has it.
    released: Mutex<VecDeque<(u64, u64)>>,
    /// The client that has had all writes drained in order to move the lead, or zero.
    spared: AtomicU64,
}

static DRIVER: OnceLock<Arc<Driver>> = OnceLock::new();

const FOLDER: &str = "raft";
const WATCH_PERIOD: Duration = Duration::from_millis(10);

/// Serves a connection that has sent RAFT LINK.
pub(crate) async fn serve_link(stream: impl Stream) {
    if let Some(group) = DRIVER.get().and_then(|driver| driver.group.get())
        && let Err(error) = group.serve(stream).await
    {
        debug!("A link from another node ends: {error}");
    }
}

impl Driver {
    pub(crate) fn attach(engine: &Arc<Engine>, persistence: &Arc<Persistence>) -> Result<Arc<Self>, Error> {
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("raft").enable_all().build();
        let (engine, persistence) = (Arc::clone(engine), Arc::clone(persistence));
        let (runtime, (group, data, released, spared)) =
            (runtime.doing(|| "start a runtime".into())?, Default::default());
        let this =
            DRIVER.get_or_init(|| Arc::new(Self { engine, persistence, runtime, group, data, released, spared }));
        this.engine.attach_group(Arc::<Self>::clone(this));
        Ok(Arc::clone(this))
    }

    /// Loads the folder, and takes part in the group from then on. After an error clients go on getting LOADING.
    pub(crate) fn start(self: &Arc<Self>, loading: Loading) -> Result<(), Error> {
        *self.data.lock() = Data::loading(loading);
        let config = self.engine.config();
        let Config { dir, raft_group, raft_election_timeout, .. } = &*config;
        let (folder, name) = (dir.join(FOLDER), String::from_utf8_lossy(raft_group).into_owned());
        let options =
            Options { folder: folder.clone(), name, election_timeout: Duration::from_millis(*raft_election_timeout) };
        self.persistence.open_for_group()?;
        let group = self.runtime.block_on(Group::start(options, Arc::<Self>::clone(self)));
        let group = group.doing(|| format!("open the folder {folder:?}"))?;
        let Status { id, members, .. } = self.group.get_or_init(|| group).status();
        info!("Writes are answered once a majority has synced them. This node's ID is {id:016x}");
        if members.is_empty() {
            let seed = ochre_consensus::Host::seed(&**self).map(|path| format!(", with the data of {path:?}"));
            info!(
                "It is in no group yet: RAFT INIT forms one{}, or RAFT ADD on a leader admits it",
                seed.unwrap_or_default()
            );
        }
        self.runtime.spawn(Arc::clone(self).watch());
        Ok(())
    }

    /// Spares the clients of a leader that is about to exit the wait for an election. Writes must be stopped.
    pub(crate) async fn resign(&self) {
        if let Some(group) = self.group.get().filter(|group| group.status().role == Role::Leader) {
            _ = group.transfer(None).await.inspect_err(|error| info!("The lead is not handed over: {error}"));
        }
    }

    fn group(&self) -> io::Result<&Group> {
        self.group.get().map(|group| &**group).ok_or_else(|| io::Error::other("this node is loading its folder"))
    }

    fn current(&self) -> Option<Status> {
        self.group.get().map(|group| group.status())
    }

    async fn watch(self: Arc<Self>) {
        let mut last_leader = None;
        while let Some(status) = self.current() {
            self.engine.set_link_up(status.leader.is_some());
            self.engine.set_overhead(Overhead::Log, status.log_memory_bytes as usize);
            self.engine.review_copies();
            if let Some(leader) = status.leading_member().map(|member| &member.address)
                && last_leader.as_ref() != Some(leader)
            {
                self.announce(last_leader.replace(leader.clone()).as_deref(), leader);
                if status.role != Role::Leader {
                    info!("The leader is {leader}, in term {}", status.term);
                }
            }
            tokio::time::sleep(WATCH_PERIOD).await;
        }
    }

    fn spared(&self) -> Option<u64> {
        Some(self.spared.load(Ordering::Relaxed)).filter(|&client| client != 0)
    }
}
