//! What nodes say to each other. A frame is its length and one request or response, and each request gets one response.

use std::io;

use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest, VoteResponse};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::codec::{Wire, choice, record};
use crate::{LogId, Meta, Stream, Types, Vote};

pub(crate) enum Request {
    /// Who are you? Its tag and its response's first field stay as they are in every version.
    Probe,
    /// Form a group of these addresses, since you have the file to start from.
    Init(Vec<String>),
    /// The version, the group, and who the receiver must be. Those below must follow one that is accepted.
    Hello(u64, u64, u64),
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// So many bytes follow the frame.
    Snapshot(Vote, Meta, u64),
}

pub(crate) enum Response {
    Profile(Profile),
    Done,
    Refused(String),
    Appended(Option<LogId>),
    Conflict(LogId),
    /// The receiver's, which refuses an append and ends a snapshot.
    Vote(Vote),
    Ballot(VoteResponse<Types>),
}

#[derive(Clone)]
pub(crate) struct Profile {
    pub(crate) version: u64,
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) group: Option<u64>,
    /// Whether it has voted or has entries.
    pub(crate) is_formed: bool,
    /// The length and the checksum of its [`Host::seed`](crate::Host::seed).
    pub(crate) seed: Option<(u64, u64)>,
}

choice!(Request {
    0 => Probe,
    1 => Init(addresses),
    2 => Hello(version, group, target),
    3 => Append(request),
    4 => Vote(request),
    5 => PreVote(request),
    6 => Transfer(request),
    7 => Snapshot(vote, meta, len),
});
choice!(Response {
    0 => Profile(profile),
    1 => Done,
    2 => Refused(cause),
    3 => Appended(last),
    4 => Conflict(log_id),
    5 => Vote(vote),
    6 => Ballot(response),
});
record!(Profile { version, id, name, group, is_formed, seed });
record!(AppendEntriesRequest<Types> { vote, prev_log_id, entries, leader_commit });
record!(VoteRequest<Types> { vote, last_log_id, leadership_transfer_from });
record!(VoteResponse<Types> { vote, vote_granted, last_log_id });

impl Wire for TransferLeaderRequest<Types> {
    fn put(&self, out: &mut Vec<u8>) {
        ((*self.from_leader(), *self.to_node_id()), self.last_log_id().copied()).put(out);
    }

    fn take(input: &mut bytes::Bytes) -> io::Result<Self> {
        Wire::take(input).map(|((from, to), last)| Self::new(from, to, last))
    }
}

/// No more than this is set aside for a frame before its bytes come.
const MAX_RESERVED_BYTES: u64 = 16 << 20;

pub(crate) fn frame(message: &impl Wire) -> Vec<u8> {
    let mut bytes = vec![0; 8];
    message.put(&mut bytes);
    let len = bytes.len() as u64 - 8;
    bytes[..8].copy_from_slice(&len.to_le_bytes());
    bytes
}

pub(crate) async fn send(stream: &mut impl Stream, frame: &[u8]) -> io::Result<()> {
    stream.write_all(frame).await?;
    stream.flush().await
}

pub(crate) async fn receive<T: Wire>(stream: &mut impl Stream) -> io::Result<T> {
    let len = stream.read_u64_le().await?;
    let mut bytes = Vec::with_capacity(len.min(MAX_RESERVED_BYTES) as usize);
    while (bytes.len() as u64) < len {
        if (&mut *stream).take(len - bytes.len() as u64).read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    T::decode(bytes.into())
}
