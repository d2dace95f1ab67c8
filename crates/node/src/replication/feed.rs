//! Turns a primary's journal into its stream.
//!
//! The feeder does that as records come. Whoever needs the exact end of the stream does it too: a snapshot inside its
//! barrier, WAIT before it asks the replicas, and INFO.

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::thread;
use std::time::Duration;

use ochre_config::Config;
use ochre_engine::{Audience, Barrier, Encoder, ReplicationId, Sequencer};
use ochre_replication::Chore;
use tracing::info;

use super::{Replicator, State};
use crate::workers;

#[derive(Default)]
pub(super) struct Feed {
    /// Present on a primary that has a backlog.
    recording: Option<(Sequencer, Encoder)>,
    buffer: Vec<u8>,
    pub(super) wants_confirmations: bool,
    /// The offset and the number of syncs when the replicas were last asked. Nothing new could come of asking again.
    asked_at: Option<(u64, u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// Takes nothing while the append-only file lags, so that writers wait for the disk.
    Patient,
    Whole,
}

struct Bell(Weak<Replicator>);

/// The most that is added to the stream under one hold of the state.
const PIECE_BYTES: usize = 256 * 1024;
/// A larger cut is not encoded on a worker.
const HEAVY_BYTES: usize = 2 << 20;
/// While writes keep coming, they gather for this long, so that one packet takes many.
const LINGER: Duration = Duration::from_micros(250);
const TICK: Duration = Duration::from_millis(100);

const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";
const GETACK: &[u8] = b"*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n";

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.upgrade().iter().for_each(|replicator| replicator.wake_feeder());
    }
}

impl State {
    fn append_writes(&mut self, now: Duration, bytes: &[u8], config: &Config) {
        self.source.append(now, bytes, config);
        if !bytes.is_empty() {
            self.written_offset = self.source.offset();
        }
    }
}

impl Replicator {
    pub(super) fn run_feeder(&self) -> ! {
        loop {
            let has_fed = self.pump(&mut self.feed.lock(), Urgency::Patient);
            let is_needed = self.tick();
            self.advance_handover();
            match (has_fed, is_needed) {
                (true, _) => thread::sleep(LINGER),
                (false, true) => thread::park_timeout(TICK),
                (false, false) => thread::park(),
            }
        }
    }

    /// Makes the writes from here on the stream, which has a backlog.
    pub(super) fn start_feed(&self, feed: &mut Feed, barrier: &mut Barrier<'_, '_>) {
        let sequencer = Sequencer::start_for_replicas(&self.engine, barrier).expect("only the feed reads for replicas");
        sequencer.wake_on_records(Waker::from(Arc::new(Bell(Weak::clone(&self.this)))));
        *feed = Feed { recording: Some((sequencer, Encoder::for_audience(Audience::Replicas))), ..Feed::default() };
        self.change(|state, _| state.written_offset = state.source.offset());
        self.pump(feed, Urgency::Whole);
        self.wake_feeder();
    }

    pub(super) fn stop_feed(&self, feed: &mut Feed, barrier: &mut Barrier<'_, '_>) {
        std::mem::take(feed).recording.into_iter().for_each(|(sequencer, _)| sequencer.stop(barrier));
    }

    /// Makes the stream end exactly where the data stands, so that a new replica could start there.
    pub(super) fn settle(&self, feed: &mut Feed, barrier: &mut Barrier<'_, '_>) {
        barrier.commit();
        self.pump(feed, Urgency::Whole);
        feed.recording.iter_mut().for_each(|(_, encoder)| encoder.forget_database());
        self.change(|state, config| state.relay(self.now(), barrier.applied(), config));
    }

    /// Says whether there was anything to add.
    pub(super) fn pump(&self, feed: &mut Feed, urgency: Urgency) -> bool {
        let Feed { recording: Some((sequencer, encoder)), buffer, .. } = feed else { return false };
        if urgency == Urgency::Patient && sequencer.must_wait_for_storage() {
            return false;
        }
        let cut = sequencer.cut();
        let (number, bytes) = (cut.number(), cut.bytes());
        if bytes > HEAVY_BYTES {
            workers::hand_off();
        }
        for unit in cut {
            encoder.encode(unit, buffer);
            if buffer.len() > PIECE_BYTES {
                for piece in buffer.chunks(PIECE_BYTES) {
                    self.change(|state, config| state.append_writes(self.now(), piece, config));
                }
                buffer.clear();
                buffer.shrink_to(2 * PIECE_BYTES);
            }
        }
        if buffer.is_empty() && !feed.wants_confirmations {
            self.state.lock().source.note_cut(number);
            return bytes > 0;
        }
        self.change(|state, config| {
            let now = self.now();
            state.append_writes(now, &feed.buffer, config);
            let source = &mut state.source;
            source.note_cut(number);
            let syncs = source.counts.full_syncs + source.counts.partial_syncs;
            let is_news = feed.asked_at != Some((source.offset(), syncs));
            if std::mem::take(&mut feed.wants_confirmations) && source.has_replicas() && is_news {
                source.append(now, GETACK, config);
                feed.asked_at = Some((source.offset(), syncs));
            }
        });
        feed.buffer.clear();
        bytes > 0
    }

    /// Says whether there is anything to keep the time for.
    fn tick(&self) -> bool {
        let (feed, config, now) = (self.feed.lock(), self.engine.config(), self.now());
        let mut state = self.state.lock();
        let chore = state.source.tick(now, &config).filter(|_| feed.recording.is_some());
        self.engine.set_good_replicas(state.source.good_replicas(now, &config));
        let is_needed = state.source.has_replicas() || state.source.position().is_some() || state.handover.is_some();
        drop(state);
        match chore {
            // A shutdown and a failover need the offset to stand still.
            Some(Chore::Ping) if !self.engine.has_stopped_writes() => {
                self.change(|state, config| state.source.append(now, PING, config));
            }
            Some(Chore::EndHistory) => {
                drop(feed);
                self.engine.in_barrier(|barrier| self.end_history(barrier));
            }
            _ => {}
        }
        is_needed
    }

    fn end_history(&self, barrier: &mut Barrier<'_, '_>) {
        let mut feed = self.feed.lock();
        let has_ended = self.change(|state, config| {
            let is_due = state.upstream.is_none() && state.source.tick(self.now(), config) == Some(Chore::EndHistory);
            is_due.then(|| state.source.forget(ReplicationId::random())).is_some()
        });
        if has_ended {
            self.stop_feed(&mut feed, barrier);
            info!("The backlog is freed, since no replica has come for repl-backlog-ttl");
        }
    }
}
