//! A primary's connection to one replica.
//!
//! The worker that accepted it goes on reading, so a confirmation reaches the client in WAIT with no further thread
//! between. A thread of its own writes, and may block on files.
//!
//! Until a replica has caught up with its snapshot, the stream that it is not ready for moves from the backlog to a file.
//! Redis keeps that in memory up to a limit and then starts the sync again, which never ends under heavy writes.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Poll, ready};
use std::time::{Duration, Instant};
use std::{io, thread};

use ochre_config::Primary;
use ochre_engine::{ReplicaPhase, ReplicationId, Session, SyncRequest, SyncStart};
use ochre_replication::{Admission, Dismissal, Flavor, Remark, ReplicaId, Screen};
use ochre_resp::{Arguments, Limits, Parsed, Parser, encode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{info, warn};

use super::Replicator;
use super::snapshots::Shared;
use crate::spool::Spool;

struct Sender<W> {
    replicator: Arc<Replicator>,
    id: ReplicaId,
    request: SyncRequest,
    writer: W,
    /// That of the worker, which watches the socket.
    runtime: Handle,
    screen: Option<Screen>,
    spool: Spool,
    sent_bytes: Arc<AtomicUsize>,
}

enum Start {
    Continue(ReplicationId, u64),
    Snapshot(Result<Arc<Shared>, String>),
}

const PIECE_BYTES: usize = 256 * 1024;
/// More than this of the stream does not wait in memory for a replica that is catching up.
const MAX_UNSPOOLED_BYTES: u64 = 8 << 20;
/// How often a sender that cannot send looks after the stream that is piling up.
const RECHECK: Duration = Duration::from_millis(10);
/// How often a replica that waits for its snapshot is shown that the primary is alive.
const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// The longest thing that a replica may say.
const MAX_REMARK_BYTES: usize = 64 * 1024;

/// Serves a connection that has sent SYNC or PSYNC, until either side ends it. `unread` came after that request.
pub(crate) async fn serve_replica<S>(
    replicator: Arc<Replicator>,
    (mut session, request): (Session, SyncRequest),
    stream: S,
    unread: Vec<u8>,
) where
    S: AsyncRead + AsyncWrite + Send + 'static,
{
    let own_host = || session.peer().ip.map_or("localhost".into(), |ip| ip.to_canonical().to_string());
    let address =
        Primary { host: request.announced_host.clone().unwrap_or_else(own_host), port: request.listening_port };
    let (id, start) = replicator.admit(&request, &address);
    let (reader, writer) = tokio::io::split(stream);
    let (sent_bytes, (outcome, ended)) = (Arc::<AtomicUsize>::default(), oneshot::channel());
    let mut sender = Sender {
        spool: Spool::new(replicator.engine.config().dir.clone()),
        replicator: Arc::clone(&replicator),
        id,
        request,
        writer,
        runtime: Handle::current(),
        screen: None,
        sent_bytes: Arc::clone(&sent_bytes),
    };
    let spawned = thread::Builder::new().name("sender".into()).spawn(move || _ = outcome.send(sender.run(start)));
    let outcome = match spawned {
        Err(error) => Err(other(error)),
        Ok(_) => tokio::select! {
            outcome = ended => outcome.expect("a sender does not panic"),
            Err(cause) = replicator.listen(id, &mut session, reader, unread, &sent_bytes) => Err(cause),
        },
    };
    let done = other("it has its snapshot");
    let cause = replicator.change(|state, _| state.source.part_with(id, outcome.as_ref().err().unwrap_or(&done)));
    match outcome {
        Ok(()) => info!("The client at {} has its snapshot", session.peer().address),
        Err(_) => warn!("The replica {address} is disconnected: {cause}"),
    }
}

fn other(cause: impl ToString) -> Dismissal {
    Dismissal::Other(cause.to_string())
}

impl Replicator {
    fn admit(&self, request: &SyncRequest, address: &Primary) -> (ReplicaId, Start) {
        let (id, reason, start) =
            self.change(|state, _| match state.source.admit(self.now(), request, address.clone()) {
                (id, Admission::FullSync(reason)) => {
                    (id, Some(reason), Start::Snapshot(self.snapshot_for(state, id, request)))
                }
                (id, Admission::Continue(history, offset)) => (id, None, Start::Continue(history, offset)),
            });
        match reason {
            Some(reason) => info!("The replica {address} needs a full sync: {reason}"),
            None => info!("The replica {address} goes on from the backlog"),
        }
        self.wake_feeder();
        (id, start)
    }

    /// Takes in what a replica says, until that ends its connection.
    async fn listen(
        &self,
        id: ReplicaId,
        session: &mut Session,
        reader: impl AsyncRead,
        mut input: Vec<u8>,
        sent_bytes: &AtomicUsize,
    ) -> Result<Infallible, Dismissal> {
        let (mut reader, mut parser) = (pin!(reader), Parser::default());
        loop {
            let remarks = parse_remarks(&mut parser, &mut input)?;
            let is_handing_over = {
                let mut state = self.state.lock();
                remarks.into_iter().for_each(|remark| state.source.hear(self.now(), id, remark));
                state.handover.is_some()
            };
            self.engine.review_copies();
            if is_handing_over {
                self.wake_feeder();
            }
            input.reserve(1024);
            let (session, (reader, input)) = (&mut *session, (&mut reader, &mut input));
            let read = poll_fn(move |cx| {
                if session.is_killed() {
                    return Poll::Ready(Err(other("its connection was killed")));
                }
                let len = ready!(pin!(reader.read_buf(input)).poll(cx)).map_err(other)?;
                session.note_traffic(len, sent_bytes.swap(0, Ordering::Relaxed));
                Poll::Ready(if len == 0 { Err(other("it has closed the connection")) } else { Ok(()) })
            });
            read.await?;
        }
    }
}

/// Anything but a [`Remark`] is a complaint, which belongs in the log.
fn parse_remarks(parser: &mut Parser, input: &mut Vec<u8>) -> Result<Vec<Remark>, Dismissal> {
    let (mut remarks, mut done) = (Vec::new(), 0);
    loop {
        let (mut words, inline) = (Arguments::new(), &mut Vec::new());
        let limits = Limits { max_bulk_len: MAX_REMARK_BYTES, authenticated: false };
        done += match parser.parse(&input[done..], limits, &mut words).map_err(other)? {
            Parsed::Incomplete => break,
            Parsed::Array { len } => len,
            Parsed::Inline { len, words: owned } => {
                *inline = owned;
                words.extend(inline.iter().map(Vec::as_slice));
                len
            }
        };
        let complaint = || {
            let text = words.join(&b' ');
            let text = String::from_utf8_lossy(&text[..text.len().min(1024)]).replace(char::is_control, " ");
            other(format_args!("it says: {}", text.trim_end()))
        };
        remarks.push(Remark::parse(&words).ok_or_else(complaint)?);
    }
    input.drain(..done);
    Ok(remarks)
}

impl<W: AsyncWrite + Unpin> Sender<W> {
    /// Only a client that wants no stream is ever done with.
    fn run(&mut self, start: Start) -> Result<(), Dismissal> {
        match start {
            Start::Continue(id, offset) => {
                self.screen = Screen::new(Flavor::of(&self.request), offset);
                let id = if self.request.takes_new_id { format!(" {id}") } else { String::new() };
                self.send(format!("+CONTINUE{id}\r\n").as_bytes())?;
            }
            Start::Snapshot(Ok(shared)) => self.send_snapshot(&shared)?,
            Start::Snapshot(Err(reason)) => return Err(self.refuse(&reason)),
        }
        if self.request.is_snapshot_only {
            return Ok(());
        }
        self.set_phase(ReplicaPhase::Online);
        let mut piece = Vec::new();
        loop {
            piece.clear();
            if self.spool.is_empty() {
                self.take(&mut piece, KEEP_ALIVE)?;
            } else {
                self.spool.pop(PIECE_BYTES, &mut piece).map_err(other)?;
            }
            self.send(&piece)?;
        }
    }

    fn send_snapshot(&mut self, shared: &Shared) -> Result<(), Dismissal> {
        let flavor = Flavor::of(&self.request);
        self.wait_until(|| shared.position.get().is_some() || shared.outcome.get().is_some())?;
        if let Some(position) = shared.position.get() {
            self.screen = Screen::new(flavor, position.offset);
            if self.request.start != SyncStart::Untracked {
                self.send(format!("+FULLRESYNC {} {}\r\n", position.id, position.offset).as_bytes())?;
            }
        }
        self.wait_until(|| shared.outcome.get().is_some())?;
        let export = shared.outcome.wait().as_ref().map_err(|reason| self.refuse(reason))?;
        self.replicator.check_fit(flavor, export).map_err(|reason| self.refuse(&reason))?;

        self.set_phase(ReplicaPhase::ReceivingSnapshot);
        self.send(format!("${}\r\n", export.len()).as_bytes())?;
        let (mut file, mut piece) = (export.reader(), vec![0; PIECE_BYTES]);
        while let len @ 1.. = io::Read::read(&mut file, &mut piece).map_err(other)? {
            self.send(&piece[..len])?;
        }
        Ok(())
    }

    /// Puts the reason in the replica's log too.
    fn refuse(&mut self, reason: &str) -> Dismissal {
        let mut error = Vec::new();
        encode::error(&mut error, format!("ERR {reason}").as_bytes());
        _ = self.send(&error);
        other(reason)
    }

    fn set_phase(&self, phase: ReplicaPhase) {
        let replicator = &self.replicator;
        replicator.change(|state, _| state.source.set_phase(replicator.now(), self.id, phase));
        replicator.engine.review_copies();
    }

    /// `has_come` changes under the lock of the state.
    fn wait_until(&mut self, has_come: impl Fn() -> bool) -> Result<(), Dismissal> {
        let mut greeted_at = Instant::now();
        loop {
            let mut state = self.replicator.state.lock();
            if has_come() {
                return Ok(());
            }
            self.replicator.changed.wait_for(&mut state, KEEP_ALIVE / 10);
            drop(state);
            self.spool_excess()?;
            if greeted_at.elapsed() >= KEEP_ALIVE {
                self.send(b"\n")?;
                greeted_at = Instant::now();
            }
        }
    }

    /// Takes the next piece from the backlog, for which it waits no longer than `patience`.
    fn take(&mut self, piece: &mut Vec<u8>, patience: Duration) -> Result<(), Dismissal> {
        let mut state = self.replicator.state.lock();
        if state.source.waiting(self.id)?.0 == 0 {
            self.replicator.changed.wait_for(&mut state, patience);
        }
        state.source.take(self.id, PIECE_BYTES, piece);
        drop(state);
        self.screen.iter_mut().try_for_each(|screen| screen.check(piece)).map_err(|unfit| {
            self.replicator.state.lock().source.note_unfit(self.id, unfit.offset);
            other(format_args!("{} cannot apply {}", Flavor::of(&self.request).name(), unfit.command))
        })
    }

    /// Also notices a dismissal.
    fn spool_excess(&mut self) -> Result<(), Dismissal> {
        let (waiting, is_catching_up) = self.replicator.state.lock().source.waiting(self.id)?;
        // A screen needs the offset of the snapshot, which this thread may not have seen yet.
        let is_screened = self.screen.is_some() || Flavor::of(&self.request) == Flavor::Ochre;
        if is_catching_up && is_screened && waiting > MAX_UNSPOOLED_BYTES {
            let mut piece = Vec::new();
            for _ in 0..(waiting - MAX_UNSPOOLED_BYTES / 2) / PIECE_BYTES as u64 {
                piece.clear();
                self.take(&mut piece, Duration::ZERO)?;
                self.spool.push(&piece).map_err(other)?;
            }
        }
        Ok(())
    }

    fn send(&mut self, mut bytes: &[u8]) -> Result<(), Dismissal> {
        let (len, mut moved_at) = (bytes.len(), Instant::now());
        loop {
            let (writer, before) = (&mut self.writer, bytes.len());
            let attempt = async {
                while !bytes.is_empty() {
                    bytes = &bytes[writer.write(bytes).await?..];
                }
                writer.flush().await
            };
            if let Ok(outcome) = self.runtime.block_on(async { timeout(RECHECK, attempt).await }) {
                outcome.map_err(other)?;
                break;
            }
            self.spool_excess()?;
            let patience = Duration::from_secs(self.replicator.engine.config().repl_timeout.into());
            if bytes.len() < before {
                moved_at = Instant::now();
            } else if moved_at.elapsed() > patience && !self.is_heard() {
                return Err(other("it has taken nothing for repl-timeout"));
            }
        }
        self.sent_bytes.fetch_add(len, Ordering::Relaxed);
        self.replicator.state.lock().source.counts.output_bytes += len as u64;
        self.spool_excess()
    }

    /// Whether the replica shows that it is alive, as one does that is loading or paused.
    fn is_heard(&self) -> bool {
        let (state, config) = (self.replicator.state.lock(), self.replicator.engine.config());
        state.source.is_heard(self.replicator.now(), self.id, &config)
    }
}
