//! A replica's link to its primary, from dialling to the start of the stream. It runs on a thread of its own, and may block.

mod connection;
mod stream;

use std::convert::Infallible;
use std::io::{self, Read};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ochre_engine::{LinkPhase, Position, ReplicationId};
use ochre_replication::{Handshake, Rejection, Step, Transfer};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{interval, sleep};
use tracing::{info, warn};

use self::connection::Connection;
use super::roles::{Target, Upstream};
use super::{Replicator, State};
use crate::persistence::Import;
use crate::workers::STACK_BYTES;

#[derive(Clone)]
struct Follower {
    replicator: Arc<Replicator>,
    target: Target,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Link(#[from] io::Error),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// Another try would cost the primary a full sync, and may well end the same way.
    #[error("{0}")]
    Data(String),
    #[error("the role has changed")]
    Superseded,
}

/// The pieces of a snapshot, for a thread that blocks on them.
struct Pieces(mpsc::Receiver<Vec<u8>>, io::Cursor<Vec<u8>>);

/// The first and the longest pause between two tries.
const LINK_RETRY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
const DATA_RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// How often the primary hears from the replica.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) fn spawn(replicator: Arc<Replicator>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut targets = replicator.target.subscribe();
    let run = async move {
        loop {
            let target = targets.borrow_and_update().clone();
            let follower = target.map(|target| Follower { replicator: Arc::clone(&replicator), target });
            tokio::select! {
                _ = targets.changed() => {}
                Some(()) = async { follower?.follow().await } => {}
            }
        }
    };
    thread::Builder::new()
        .name("follower".into())
        .stack_size(STACK_BYTES)
        .spawn(move || runtime.block_on(run))
        .map(drop)
}

impl Follower {
    /// Ends only when the term is over.
    async fn follow(&self) -> Option<()> {
        let (primary, mut last_words) = (&self.target.primary, String::new());
        let (mut link_pause, mut data_pause) = (LINK_RETRY.0, DATA_RETRY.0);
        loop {
            let started_at = Instant::now();
            let Err(failure) = self.attempt().await;
            let was_up = self.set_phase(LinkPhase::Waiting).ok()? == LinkPhase::Up;
            if was_up || last_words != failure.to_string() {
                last_words = failure.to_string();
                warn!("The link to the primary {primary} is down: {last_words}");
            }
            if was_up && started_at.elapsed() > LINK_RETRY.1 {
                link_pause = LINK_RETRY.0;
            }
            if was_up && started_at.elapsed() > DATA_RETRY.1 {
                data_pause = DATA_RETRY.0;
            }
            let (pause, max) = match failure {
                Failure::Data(_) => (&mut data_pause, DATA_RETRY.1),
                _ => (&mut link_pause, LINK_RETRY.1),
            };
            sleep(std::mem::replace(pause, max.min(*pause * 2))).await;
        }
    }

    async fn attempt(&self) -> Result<Infallible, Failure> {
        self.set_phase(LinkPhase::Connecting)?;
        let mut connection = Connection::open(self).await?;
        self.set_phase(LinkPhase::Handshake)?;
        let outcome = match self.shake_hands(&mut connection).await? {
            Step::FullSync { id, offset } => self.sync(&mut connection, id, offset).await,
            Step::Continue(id) => self.resume(id),
            Step::Read | Step::Send(_) => unreachable!("the handshake goes on after those"),
        };
        let failure = match outcome {
            Ok(()) => self.stream(&mut connection).await.unwrap_err(),
            Err(failure) => failure,
        };
        if let Failure::Data(cause) = &failure {
            connection.complain(cause).await;
        }
        Err(failure)
    }

    async fn shake_hands(&self, connection: &mut Connection) -> Result<Step, Failure> {
        let (position, hands_over) = self.with_state(|state| (state.source.position(), state.handover.is_some()))?;
        let (mut handshake, greeting) = Handshake::start(&self.replicator.engine.config(), position, hands_over);
        connection.send(&greeting).await?;
        loop {
            match handshake.step(&connection.line().await?) {
                Ok(Step::Read) => {}
                Ok(Step::Send(bytes)) => connection.send(&bytes).await?,
                Ok(outcome) => {
                    if self.with_state(|state| state.handover.take())?.is_some() {
                        info!("FAILOVER is done: {} has taken over", self.target.primary);
                    }
                    return Ok(outcome);
                }
                Err(rejection) => {
                    if hands_over {
                        self.replicator.engine.in_barrier(|barrier| {
                            let reason = format!("{} does not take over, as {rejection}", self.target.primary);
                            self.with_state(|_| {}).map(|()| self.replicator.abort_handover(barrier, &reason))
                        })?;
                    }
                    return Err(rejection.into());
                }
            }
        }
    }

    fn resume(&self, id: Option<ReplicationId>) -> Result<(), Failure> {
        let offset = self.with_state(|state| {
            if let Some(id) = id.filter(|&id| state.source.position().is_some_and(|position| position.id != id)) {
                state.source.branch(self.replicator.now(), id);
            }
            state.source.offset()
        })?;
        info!("The primary {} goes on from offset {offset}", self.target.primary);
        Ok(())
    }

    async fn sync(&self, connection: &mut Connection, id: ReplicationId, offset: u64) -> Result<(), Failure> {
        info!("A full sync from {} starts", self.target.primary);
        self.set_phase(LinkPhase::Syncing { read_bytes: 0, total_bytes: None })?;
        let line = loop {
            match connection.line().await? {
                line if line.is_empty() => {}
                line => break line,
            }
        };
        let transfer = Transfer::parse(&line).ok_or_else(|| Rejection::of(&line))?;
        // A primary that marks the end of the snapshot holds the stream back until it hears an offset.
        let heartbeat: &[u8] = if matches!(transfer, Transfer::Marked(_)) { b"REPLCONF ACK 0\r\n" } else { b"\n" };
        let import = self.receive(connection, transfer).await?;

        let (this, position) = (self.clone(), Position { id, offset, db: import.db });
        let mut load = spawn_blocking(move || this.load(import, position));
        let mut beats = interval(HEARTBEAT);
        loop {
            tokio::select! {
                outcome = &mut load => return outcome.expect("loading does not panic"),
                _ = beats.tick() => drop(connection.send(heartbeat).await),
                () = connection.spool_some() => {}
            }
        }
    }

    async fn receive(&self, connection: &mut Connection, mut transfer: Transfer) -> Result<Import, Failure> {
        let ((pieces, receiver), persistence) = (mpsc::channel(4), Arc::clone(&self.replicator.persistence));
        let import = spawn_blocking(move || persistence.import(Pieces(receiver, io::Cursor::default())));
        let total_bytes = if let Transfer::Sized { left_bytes } = transfer { Some(left_bytes) } else { None };
        let mut read_bytes = 0;
        loop {
            let (piece, is_last) = transfer.take(connection.input());
            read_bytes += piece.len() as u64;
            self.set_phase(LinkPhase::Syncing { read_bytes, total_bytes })?;
            if pieces.send(piece).await.is_err() || is_last {
                break;
            }
            connection.read().await?;
        }
        drop(pieces);
        import.await.expect("importing does not panic").map_err(|error| Failure::Data(error.to_string()))
    }

    /// The role cannot change while the server loads.
    fn load(&self, import: Import, position: Position) -> Result<(), Failure> {
        let begin = || self.with_state(|state| state.source.rewind(ReplicationId::random())).is_ok();
        let end = || _ = self.with_state(|state| state.source.adopt(self.replicator.now(), position));
        self.replicator.persistence.adopt(import, begin, end).map_err(|error| Failure::Data(error.to_string()))
    }

    /// Returns the phase before.
    fn set_phase(&self, phase: LinkPhase) -> Result<LinkPhase, Failure> {
        self.with_upstream(|upstream| {
            if (upstream.phase == LinkPhase::Up) != (phase == LinkPhase::Up) {
                (upstream.changed_at, upstream.has_been_up) = (Some(Instant::now()), true);
                self.replicator.engine.set_link_up(phase == LinkPhase::Up);
            }
            std::mem::replace(&mut upstream.phase, phase)
        })
    }

    fn with_upstream<R>(&self, work: impl FnOnce(&mut Upstream) -> R) -> Result<R, Failure> {
        let mut state = self.replicator.state.lock();
        let is_current = state.term == self.target.term;
        state.upstream.as_mut().filter(|_| is_current).map(work).ok_or(Failure::Superseded)
    }

    fn with_state<R>(&self, work: impl FnOnce(&mut State) -> R) -> Result<R, Failure> {
        self.replicator
            .change(|state, _| (state.term == self.target.term).then(|| work(state)))
            .ok_or(Failure::Superseded)
    }
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.1.position() == self.1.get_ref().len() as u64 {
            let Some(piece) = self.0.blocking_recv() else { return Ok(0) };
            self.1 = io::Cursor::new(piece);
        }
        self.1.read(buffer)
    }
}
