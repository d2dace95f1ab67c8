//! The socket to the primary.
//!
//! While a snapshot loads, and until the replica has caught up, the stream is read ahead into a file. A Redis primary would
//! otherwise keep it in memory, and give the sync up at its limit.

use std::future::pending;
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use ochre_engine::Peer;
use ochre_resp::encode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Follower;
use crate::link::{self, Link};
use crate::spool::Spool;

pub(super) struct Connection {
    follower: Follower,
    link: Link,
    /// What has been read and not taken. The spool comes after it, and the socket after that.
    input: Vec<u8>,
    spool: Spool,
    /// What ended the reading ahead. It counts once all that came before has been taken.
    failure: Option<io::Error>,
    scratch: Vec<u8>,
}

const READ_BYTES: usize = 256 * 1024;
const MAX_LINE_BYTES: usize = 64 * 1024;
/// How many reads go ahead into the spool for each that leaves it.
const READS_AHEAD: usize = 16;
/// How long a complaint may take to be heard. Closing with unread input could make the primary's kernel drop it.
const COMPLAINT_TIME: Duration = Duration::from_secs(1);

impl Connection {
    pub(super) async fn open(follower: &Follower) -> io::Result<Self> {
        let (config, primary) = (follower.replicator.engine.config(), &follower.target.primary);
        let link = link::connect(&primary.host, primary.port, &config, config.tls_replication);
        let link = within(Duration::from_secs(config.repl_timeout.into()), link).await?;
        let (follower, spool) = (follower.clone(), Spool::new(config.dir.clone()));
        Ok(Self { follower, link, input: Vec::new(), spool, failure: None, scratch: Vec::new() })
    }

    pub(super) fn peer(&self) -> io::Result<Peer> {
        let address = self.link.peer_addr()?;
        Ok(Peer {
            address: address.to_string(),
            local_address: self.link.local_addr()?.to_string(),
            ip: Some(address.ip()),
            descriptor: self.link.as_raw_fd(),
            is_tls: matches!(self.link, Link::Tls(_)),
            certificate_name: None,
        })
    }

    pub(super) fn input(&mut self) -> &mut Vec<u8> {
        &mut self.input
    }

    pub(super) fn patience(&self) -> Duration {
        Duration::from_secs(self.follower.replicator.engine.config().repl_timeout.into())
    }

    pub(super) async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        within(self.patience(), async {
            self.link.write_all(bytes).await?;
            self.link.flush().await
        })
        .await
    }

    /// Has the primary log why this replica leaves: each kind does that with a command of a replica that fails.
    pub(super) async fn complain(&mut self, cause: &str) {
        let mut command = Vec::new();
        let text = format!("(this replica gives up: {})", &cause[..cause.floor_char_boundary(512)]);
        encode::command(&mut command, &["REPLCONF", &text, ""]);
        _ = timeout(COMPLAINT_TIME, async {
            self.send(&command).await?;
            tokio::io::copy(&mut self.link, &mut tokio::io::sink()).await
        })
        .await;
    }

    /// The next line, without its end.
    pub(super) async fn line(&mut self) -> io::Result<Vec<u8>> {
        loop {
            if let Some(end) = self.input.iter().position(|&byte| byte == b'\n') {
                return Ok(self.input.drain(..=end).as_slice().trim_ascii_end().to_vec());
            }
            if self.input.len() > MAX_LINE_BYTES {
                return Err(io::Error::other("it sends a line that does not end"));
            }
            self.read().await?;
        }
    }

    /// Adds to the input, within `repl-timeout`.
    pub(super) async fn read(&mut self) -> io::Result<()> {
        let mut input = std::mem::take(&mut self.input);
        let outcome = within(self.patience(), self.read_into(&mut input)).await;
        self.input = input;
        outcome
    }

    /// Adds the next bytes to `out`. If this is cancelled, none is lost.
    pub(super) async fn read_into(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        if self.spool.is_empty() {
            return match self.failure.take() {
                Some(failure) => Err(failure),
                None => receive(&self.follower, &mut self.link, out).await,
            };
        }
        // The runtime learns what the socket has only while this task rests.
        tokio::task::yield_now().await;
        for _ in 0..READS_AHEAD {
            tokio::select! {
                biased;
                () = self.spool_some() => {}
                () = async {} => break,
            }
        }
        self.spool.pop(READ_BYTES, out)
    }

    /// Whether the socket may have failed, though not all that it brought has been taken.
    pub(super) fn is_reading_ahead(&self) -> bool {
        !self.spool.is_empty()
    }

    /// Reads ahead once. After a failure, it never ends.
    pub(super) async fn spool_some(&mut self) {
        if self.failure.is_some() {
            return pending().await;
        }
        self.scratch.clear();
        let read = receive(&self.follower, &mut self.link, &mut self.scratch).await;
        self.failure = read.and_then(|()| self.spool.push(&self.scratch)).err();
    }
}

async fn receive(follower: &Follower, link: &mut Link, out: &mut Vec<u8>) -> io::Result<()> {
    out.reserve(READ_BYTES);
    let len = link.read_buf(out).await?;
    if len == 0 {
        return Err(io::Error::other("it has closed the connection"));
    }
    let mut state = follower.replicator.state.lock();
    state.source.counts.input_bytes += len as u64;
    state.upstream.iter_mut().for_each(|upstream| upstream.heard_at = Instant::now());
    Ok(())
}

pub(super) fn silence() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "it has not answered for repl-timeout")
}

async fn within<T>(patience: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(patience, work).await.map_err(|_| silence())?
}
