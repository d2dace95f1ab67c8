//! Strong mode: openraft, with ochre's log, network and state machine.
//!
//! The leader does not wait for the log before it executes. Its data *runs ahead*, each cut of its journal becomes one
//! entry, and all output waits until the cut that it depends on has committed. A *reign* is such a time, within one term.
//! When one ends with anything uncommitted, the data is loaded again from the snapshot and the log.
//!
//! One entry is in flight at a time. That is the group commit, and it means that a refused entry is never followed by an
//! accepted one. A cut without writes commits nothing, and only has a majority confirm the leader.
#![forbid(unsafe_code)]

mod codec;
mod folder;
mod group;
mod log;
mod machine;
mod messages;
mod network;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::Waker;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use openraft::type_config::alias;
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::group::{Group, Member, Role, Status};

pub struct Options {
    /// Where the node keeps all that it stores.
    pub folder: PathBuf,
    /// What clients call the group. Only nodes that agree on it form one.
    pub name: String,
    pub election_timeout: Duration,
}

/// The server around a group. Its methods may block, and those that change the data are called one at a time.
pub trait Host: Send + Sync + 'static {
    /// Connects and logs in to `host:port`, up to where that node calls [`Group::serve`].
    fn dial(&self, address: &str) -> Dialing;
    /// Replaces the data. Nobody sees it from now until [`Host::end_load`], which is also so at the start.
    fn load(&self, snapshot: Option<&Path>) -> io::Result<()>;
    fn end_load(&self);
    /// Whether a file is a whole snapshot.
    fn check(&self, snapshot: &Path) -> io::Result<()>;
    fn apply(&self, commands: &[u8]) -> io::Result<()>;
    /// Starts taking writes. `bell` is woken when there is something to cut, or someone waits for a cut.
    fn lead(&self, bell: Waker);
    fn cut(&self) -> Cut;
    /// Lets the output go that depends on a cut, which the log has up to `index`.
    fn release(&self, cut: u64, index: u64);
    /// Stops taking writes, and drops the output that waits. Says whether the data has run ahead, as it has if `is_ahead`,
    /// and then hides it until a load.
    fn follow(&self, is_ahead: bool) -> bool;
    /// Fixes the present state, unless another snapshot is being written. On a leader, that is at the end of the cut.
    fn start_snapshot(&self) -> Option<(Walk, Option<Cut>)>;
    /// How large the log may grow before a snapshot replaces it, unless the last snapshot was larger.
    fn max_log_bytes(&self) -> u64;
    /// The file that a new group would start from, if there is one.
    fn seed(&self) -> Option<PathBuf>;
    /// The node cannot go on.
    fn fail(&self, cause: &str) -> !;
}

/// The leader's writes since its last cut.
pub struct Cut {
    /// They only rise.
    pub number: u64,
    pub commands: Vec<u8>,
    /// Whether any output waits for it.
    pub is_awaited: bool,
}

/// Writes a snapshot to a path, and syncs it.
pub type Walk = Box<dyn FnOnce(&Path) -> io::Result<()> + Send>;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub type Dialing = Pin<Box<dyn Future<Output = io::Result<Box<dyn Stream>>> + Send>>;

/// A cut in the log.
#[derive(Clone, PartialEq)]
struct Batch {
    /// By these two the leader knows its own, which it has executed already.
    reign: u64,
    cut: u64,
    commands: Bytes,
}

openraft::declare_raft_types!(
    Types: D = Batch, R = (), LeaderId = openraft::impls::leader_id_std::LeaderId<Self::Term, Self::NodeId>,
);

type Raft = openraft::Raft<Types, machine::Handle>;
type Entry = alias::EntryOf<Types>;
type LogId = alias::LogIdOf<Types>;
type Vote = alias::VoteOf<Types>;
type Membership = openraft::Membership<u64, openraft::BasicNode>;
type StoredMembership = alias::StoredMembershipOf<Types>;
type Meta = alias::SnapshotMetaOf<Types>;
type Snapshot = alias::SnapshotOf<Types, folder::Image>;

/// It shows no data, which openraft would log.
impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cut {} of {} bytes", self.cut, self.commands.len())
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn random() -> u64 {
    getrandom::u64().expect("the system has random numbers")
}

/// Runs work that blocks off the runtime.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
