//! Places in a stream of replication, and what INFO and ROLE show.

use std::fmt;
use std::time::Duration;

use ochre_config::Primary;

use crate::key::DbId;

/// Names one history of the data. Servers that have the same ID and offset have the same data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ReplicationId([u8; 40]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub id: ReplicationId,
    /// The length of the stream so far.
    pub offset: u64,
    /// The database that the stream has selected.
    pub db: DbId,
}

#[derive(Clone, Debug, Default)]
pub struct ReplicationStatus {
    pub id: ReplicationId,
    /// The history that this one branched from, and at which offset.
    pub previous: Option<(ReplicationId, u64)>,
    pub offset: u64,
    pub backlog: Option<BacklogStatus>,
    /// Present on a replica.
    pub link: Option<LinkStatus>,
    pub replicas: Vec<ReplicaStatus>,
    pub failover: Option<FailoverPhase>,
    pub counts: ReplicationCounts,
}

#[derive(Clone, Copy, Debug)]
pub struct BacklogStatus {
    /// How much of the stream it has, up to the end.
    pub len: u64,
    pub memory_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct LinkStatus {
    pub primary: Primary,
    pub phase: LinkPhase,
    /// Since the link last went up or down. It is absent until it has been up.
    pub age: Option<Duration>,
    /// Whether it has been up to this primary.
    pub has_been_up: bool,
    /// Since the primary last sent anything.
    pub silence: Duration,
    /// Counts what has arrived and is not applied yet too.
    pub read_offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkPhase {
    /// Between two tries.
    Waiting,
    Connecting,
    Handshake,
    /// A full sync, from the primary's answer to the end of the load.
    Syncing {
        read_bytes: u64,
        total_bytes: Option<u64>,
    },
    Up,
}

#[derive(Clone, Debug)]
pub struct ReplicaStatus {
    /// Where it says that it listens.
    pub address: Primary,
    pub phase: ReplicaPhase,
    /// Whether it tells its offset, as the client of SYNC does not.
    pub confirms: bool,
    pub offset: u64,
    /// Since it was last heard from.
    pub lag: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaPhase {
    AwaitingSnapshot,
    ReceivingSnapshot,
    Online,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailoverPhase {
    /// Writes are paused until a replica has them all.
    CatchingUp,
    /// The server has become a replica, and asks its target to take over.
    HandingOver,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ReplicationCounts {
    pub full_syncs: u64,
    pub partial_syncs: u64,
    pub refused_partial_syncs: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
    /// Commands from the primary that failed.
    pub failed_commands: u64,
}

impl Position {
    /// No peer or file may claim more, so that no stream can make an offset overflow.
    pub const MAX_OFFSET: u64 = 1 << 62;
}

impl ReplicationId {
    pub fn random() -> Self {
        let mut bytes = [0; 40];
        getrandom::fill(&mut bytes).expect("the system has random numbers");
        Self(bytes.map(|byte| b"0123456789abcdef"[usize::from(byte % 16)]))
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let id: [u8; 40] = text.try_into().ok()?;
        id.iter().all(u8::is_ascii_alphanumeric).then(|| Self(id.map(|byte| byte.to_ascii_lowercase())))
    }
}

/// All zeros, which stands for none.
impl Default for ReplicationId {
    fn default() -> Self {
        Self([b'0'; 40])
    }
}

impl fmt::Display for ReplicationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(f)
    }
}

impl fmt::Debug for ReplicationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
