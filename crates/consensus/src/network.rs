//! This node's calls to the others.
//!
//! A link is addressed to a node's ID and a group, not only to an address. So a node that has lost its folder, and with it
//! what it had promised, is a stranger whose answers never count.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::folder::{Image, VERSION};
use crate::machine::Machine;
use crate::messages::{Request, Response, frame, receive, send};
use crate::{Snapshot, Stream, Types, Vote};

#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) machine: Arc<Machine>,
    /// For connecting, and for a short request.
    pub(crate) patience: Duration,
    /// Why each node that does not answer fails to.
    pub(crate) faults: Arc<Mutex<BTreeMap<u64, String>>>,
}

pub(crate) struct Peer {
    network: Network,
    id: u64,
    address: String,
    /// A call takes it out, so that one which is dropped leaves no response behind. The lock only makes this `Sync`.
    link: Mutex<Option<Link>>,
}

pub(crate) type Link = BufReader<Box<dyn Stream>>;

/// A node may take as long as this rate allows to receive and store a request.
const MIN_BYTES_PER_SECOND: f64 = 1e6;
const PIECE_BYTES: usize = 256 * 1024;

impl Network {
    pub(crate) async fn dial(&self, address: &str) -> io::Result<Link> {
        Ok(BufReader::new(timeout(self.patience, self.machine.host.dial(address)).await??))
    }

    /// The receiver has work in proportion to `extra_bytes` too.
    pub(crate) async fn ask(&self, link: &mut Link, request: &Request, extra_bytes: u64) -> io::Result<Response> {
        let frame = frame(request);
        let exchange = async {
            send(link, &frame).await?;
            receive(link).await
        };
        unless_refused(timeout(self.time_for(frame.len() as u64 + extra_bytes), exchange).await??)
    }

    fn time_for(&self, bytes: u64) -> Duration {
        self.patience + Duration::from_secs_f64(bytes as f64 / MIN_BYTES_PER_SECOND)
    }
}

fn unless_refused(response: Response) -> io::Result<Response> {
    match response {
        Response::Refused(cause) => Err(io::Error::other(cause.replace(char::is_control, " "))),
        response => Ok(response),
    }
}

pub(crate) fn out_of_turn() -> io::Error {
    io::Error::other("its response does not fit the request")
}

impl Peer {
    async fn take_link(&mut self) -> io::Result<Link> {
        if let Some(link) = self.link.get_mut().take() {
            return Ok(link);
        }
        let group =
            self.network.machine.folder.identity().1.ok_or_else(|| io::Error::other("this node has no group"))?;
        let mut link = self.network.dial(&self.address).await?;
        self.network.ask(&mut link, &Request::Hello(VERSION, group, self.id), 0).await.and(Ok(link))
    }

    async fn call<T>(&mut self, request: Request, read: fn(Response) -> Option<T>) -> Result<T, RPCError<Types>> {
        let outcome = async {
            let mut link = self.take_link().await?;
            let answer = read(self.network.ask(&mut link, &request, 0).await?).ok_or_else(out_of_turn)?;
            *self.link.get_mut() = Some(link);
            Ok(answer)
        };
        let outcome = outcome.await;
        self.note(outcome).map_err(RPCError::Unreachable)
    }

    async fn send_snapshot(&mut self, vote: Vote, snapshot: Snapshot) -> io::Result<Vote> {
        let Image::Open(file) = snapshot.snapshot else { unreachable!("only a published snapshot is sent") };
        let (mut link, len, mut piece) = (self.take_link().await?, file.metadata()?.len(), vec![0; PIECE_BYTES]);
        let (mut file, time) = (tokio::fs::File::from_std(file), self.network.time_for(PIECE_BYTES as u64));
        info!("Sending {} a snapshot of {len} bytes", self.address);
        timeout(time, send(&mut link, &frame(&Request::Snapshot(vote, snapshot.meta, len)))).await??;
        while let read @ 1.. = file.read(&mut piece).await? {
            timeout(time, send(&mut link, &piece[..read])).await??;
        }
        let time = 10 * self.network.patience + self.network.time_for(len);
        match unless_refused(timeout(time, receive(&mut link)).await??)? {
            Response::Vote(vote) => Ok(vote),
            _ => Err(out_of_turn()),
        }
    }

    /// Logs a change in whether the node answers.
    fn note<T>(&self, outcome: io::Result<T>) -> Result<T, Unreachable<Types>> {
        let (mut faults, address) = (self.network.faults.lock(), &self.address);
        match &outcome {
            Ok(_) => faults.remove(&self.id).iter().for_each(|_| info!("The node at {address} answers again")),
            Err(error) if faults.get(&self.id).is_none_or(|old| *old != error.to_string()) => {
                warn!("The node at {address} is out of reach: {error}");
                faults.insert(self.id, error.to_string());
            }
            Err(_) => {}
        }
        outcome.map_err(|error| Unreachable::new(&error))
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> Peer {
        Peer { network: self.clone(), id, address: node.addr.clone(), link: Mutex::default() }
    }
}

fn ballot(response: Response) -> Option<VoteResponse<Types>> {
    if let Response::Ballot(ballot) = response { Some(ballot) } else { None }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let read = |response| match response {
            Response::Appended(last) => Some(Ok(last)),
            Response::Conflict(log_id) => Some(Err(AppendError::Conflict { log_id, hint: None })),
            Response::Vote(vote) => Some(Err(AppendError::HigherVote(vote))),
            _ => None,
        };
        self.call(Request::Append(request), read).await
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Request::Vote(request), ballot).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Request::PreVote(request), ballot).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Request::Transfer(request), |response| matches!(response, Response::Done).then_some(Ok(()))).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let outcome = tokio::select! {
            outcome = self.send_snapshot(vote, snapshot) => outcome,
            closed = cancel => return Err(closed.into()),
        };
        Ok(SnapshotResponse::new(self.note(outcome)?))
    }
}
