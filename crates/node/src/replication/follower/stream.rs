//! Applies the primary's stream, and tells the primary how far that has come.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use ochre_engine::{Applier, ApplyFailure, LinkPhase, Next, ReplicationId};
use ochre_resp::encode;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::connection::{Connection, silence};
use super::{Failure, Follower, HEARTBEAT};

/// The part of the stream that has arrived and is not in the backlog, which takes whole units only.
struct Input {
    /// The state shares this while it is being applied, for a barrier that needs the backlog to be exact.
    bytes: Arc<Vec<u8>>,
    offset: u64,
    /// How much of it the applier is done with.
    consumed: usize,
}

/// What the primary has been told, and is to be.
struct Confirmations {
    sent_at: Option<Instant>,
    /// The offsets that are not synced to the append-only file yet, each after its cut of the journal.
    unsynced: VecDeque<(u64, u64)>,
    stored: Option<u64>,
    /// The offset at which the primary last asked, until it has been told that so much is stored.
    awaited: Option<u64>,
}

#[derive(Default)]
struct Alarm(Notify);

/// How often the append-only file is looked at while a client of the primary may be waiting for it.
const SYNC_RECHECK: Duration = Duration::from_millis(2);
const MAX_UNSYNCED: usize = 4096;
/// A buffer that a huge command has grown shrinks to this.
const MAX_IDLE_BYTES: usize = 1 << 20;

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Follower {
    pub(super) async fn stream(&self, connection: &mut Connection) -> Result<Infallible, Failure> {
        let position = self.with_state(|state| state.source.position())?.ok_or(Failure::Superseded)?;
        let (engine, alarm) = (&self.replicator.engine, Arc::<Alarm>::default());
        let waker = Waker::from(Arc::clone(&alarm));
        let mut applier = Applier::new(engine, connection.peer()?, waker, position.offset, position.db);
        self.set_phase(LinkPhase::Up)?;
        info!("The link to the primary {} is up", self.target.primary);

        let mut input =
            Input { bytes: Arc::new(std::mem::take(connection.input())), offset: position.offset, consumed: 0 };
        let mut confirmations = Confirmations { sent_at: None, unsynced: VecDeque::new(), stored: None, awaited: None };
        let mut heard_at = Instant::now();
        loop {
            let next = self.apply(&mut applier, &mut input)?;
            let now = Instant::now();
            if let Some(confirmation) = confirmations.review(&mut applier, now, engine.config().appendonly) {
                match connection.send(&confirmation).await {
                    Err(error) if !connection.is_reading_ahead() => return Err(error.into()),
                    _ => {}
                }
            }
            let wake_at = confirmations.next_review(now);
            match next {
                Next::Yield => {}
                Next::Read => tokio::select! {
                    biased;
                    outcome = connection.read_into(input.make_room(applier.position().0)) => {
                        outcome?;
                        heard_at = Instant::now();
                    }
                    () = alarm.0.notified() => {}
                    () = sleep_until(wake_at) => if heard_at.elapsed() > connection.patience() {
                        return Err(silence().into());
                    },
                },
                Next::Wait(timeout) => {
                    tokio::select! {
                        () = alarm.0.notified() => {}
                        () = sleep_until(wake_at.min(now + timeout.unwrap_or(HEARTBEAT).min(HEARTBEAT))) => {}
                    }
                    heard_at = Instant::now();
                }
                Next::Finish | Next::Abort => return Err(io::Error::other("its connection was killed").into()),
            }
        }
    }

    fn apply(&self, applier: &mut Applier, input: &mut Input) -> Result<Next, Failure> {
        self.with_upstream(|upstream| {
            upstream.input = Some((Arc::clone(&input.bytes), input.offset));
            upstream.read_offset = input.offset + input.bytes.len() as u64;
        })?;
        let (progress, failure) = applier.apply(&input.bytes[input.consumed..]);
        input.consumed += progress.consumed;
        let config = self.replicator.engine.config();
        let failure = failure.map(|ApplyFailure { error, is_fatal }| {
            let error = String::from_utf8_lossy(&error).replace(char::is_control, " ");
            (format!("a command from the primary fails with \"{error}\""), is_fatal)
        });
        self.with_state(|state| {
            state.source.counts.failed_commands += u64::from(failure.is_some());
            match failure {
                Some((_, true)) => state.source.forget(ReplicationId::random()),
                _ => state.relay(self.replicator.now(), applier.position(), &config),
            }
            state.upstream.iter_mut().for_each(|upstream| upstream.input = None);
        })?;
        match failure {
            Some((cause, true)) => return Err(Failure::Data(cause)),
            Some((cause, false)) => warn!("The data now differs from the primary's: {cause}"),
            None => {}
        }
        Ok(progress.next)
    }
}

impl Input {
    /// Drops what lies before `offset`, and gives the buffer to read into.
    fn make_room(&mut self, offset: u64) -> &mut Vec<u8> {
        let (bytes, done) = (Arc::make_mut(&mut self.bytes), (offset - self.offset) as usize);
        if done > 0 {
            bytes.drain(..done);
            bytes.shrink_to(MAX_IDLE_BYTES);
        }
        (self.offset, self.consumed) = (offset, self.consumed - done);
        bytes
    }
}

impl Confirmations {
    /// Gives the command to send, if one is due.
    fn review(&mut self, applier: &mut Applier, now: Instant, has_log: bool) -> Option<Vec<u8>> {
        let (cut, offset) = (applier.written_cut(), applier.position().0);
        let is_full = self.unsynced.len() == MAX_UNSYNCED;
        self.unsynced.pop_back_if(|(last, _)| *last == cut || is_full);
        self.unsynced.push_back((cut, offset));
        let stored_before = self.stored;
        while let Some((_, offset)) = self.unsynced.pop_front_if(|(cut, _)| applier.is_stored(*cut)) {
            self.stored = Some(offset);
        }

        let is_asked = applier.take_request_for_offset();
        let has_news = self.awaited.is_some() && self.stored != stored_before;
        self.awaited = is_asked.then_some(offset).or(self.awaited).filter(|&it| has_log && self.stored < Some(it));
        if !is_asked && !has_news && self.sent_at.is_some_and(|sent_at| now < sent_at + HEARTBEAT) {
            return None;
        }
        self.sent_at = Some(now);
        let mut words = vec!["REPLCONF".to_owned(), "ACK".into(), offset.to_string()];
        words.extend(self.stored.filter(|_| has_log).into_iter().flat_map(|it| ["FACK".into(), it.to_string()]));
        let mut command = Vec::new();
        encode::command(&mut command, &words);
        Some(command)
    }

    fn next_review(&self, now: Instant) -> Instant {
        if self.awaited.is_some() { now + SYNC_RECHECK } else { self.sent_at.unwrap_or(now) + HEARTBEAT }
    }
}
