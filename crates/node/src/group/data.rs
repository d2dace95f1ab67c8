//! The engine as the group's state machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;
use std::{io, mem};

use ochre_config::{Config, Primary};
use ochre_consensus::{Cut, Dialing, Host, Stream, Walk};
use ochre_engine::{Applier, DbId, Encoder, Engine, Loading, Next, Peer, Replayer, Sequencer};
use tracing::error;

use super::Driver;
use crate::link;

/// Who may change the data.
#[derive(Default)]
pub(super) enum Data {
    /// A follower's applier is made when it is needed.
    #[default]
    Idle,
    Loading(Loading, Box<Replayer>),
    Following(Box<Applier>, Arc<Alarm>),
    Leading(Sequencer),
}

/// Wakes whichever thread is applying.
#[derive(Default)]
pub(super) struct Alarm(parking_lot::Mutex<Option<Thread>>);

/// WAIT for an older cut counts the followers that have the oldest of these.
const MAX_RELEASED: usize = 1024;
const APPLIER_RECHECK: Duration = Duration::from_millis(50);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.lock().iter().for_each(Thread::unpark);
    }
}

impl Data {
    pub(super) fn loading(loading: Loading) -> Self {
        let replayer = Box::new(loading.replayer());
        Self::Loading(loading, replayer)
    }

    fn following(engine: &Arc<Engine>, offset: u64, db: DbId) -> Self {
        let (alarm, peer) = (Arc::<Alarm>::default(), Peer { address: "raft:0".into(), ..Peer::default() });
        Self::Following(Box::new(Applier::new(engine, peer, Arc::clone(&alarm).into(), offset, db)), alarm)
    }

    fn cut(&mut self) -> Option<Cut> {
        let Self::Leading(sequencer) = self else { return None };
        let (cut, mut encoder) = (sequencer.cut(), Encoder::default());
        let (number, mut commands) = (cut.number(), Vec::with_capacity(cut.bytes() + 64));
        cut.for_each(|unit| encoder.encode(unit, &mut commands));
        Some(Cut { number, commands, is_awaited: sequencer.is_awaited() })
    }
}

fn refused(error: &[u8]) -> io::Error {
    io::Error::other(format!("a command of the log fails with \"{}\"", error.escape_ascii()))
}

impl Host for Driver {
    fn dial(&self, address: &str) -> Dialing {
        let (address, config) = (address.parse::<Primary>(), self.engine.config());
        Box::pin(async move {
            let Primary { host, port } = address.map_err(io::Error::other)?;
            let mut link = link::connect(&host, port, &config, config.tls_replication).await?;
            let Config { masteruser, masterauth, requirepass, .. } = &*config;
            let password = if masterauth.is_empty() { requirepass } else { masterauth };
            if let Some(login) = link::login(masteruser, password) {
                link.require(&login).await?;
            }
            link.require(&[b"RAFT", b"LINK"]).await?;
            Ok(Box::new(link) as Box<dyn Stream>)
        })
    }

    fn load(&self, snapshot: Option<&Path>) -> io::Result<()> {
        let mut data = self.data.lock();
        if !matches!(*data, Data::Loading(..)) {
            *data = Data::loading(Loading::begin(&self.engine).expect("nothing else loads in strong mode"));
        }
        let Data::Loading(loading, _) = &*data else { unreachable!() };
        self.persistence.load_for_group(loading, snapshot).map_err(io::Error::other)
    }

    fn end_load(&self) {
        *self.data.lock() = Data::Idle;
    }

    fn check(&self, snapshot: &Path) -> io::Result<()> {
        self.persistence.check_snapshot(std::fs::File::open(snapshot)?).map(drop)
    }

    fn apply(&self, commands: &[u8]) -> io::Result<()> {
        let (mut data, mut rest, mut start) = (self.data.lock(), commands, None);
        while !rest.is_empty() {
            let (applier, alarm) = match &mut *data {
                Data::Loading(_, replayer) => return replayer.replay(rest).map(drop).map_err(|it| refused(&it.error)),
                Data::Following(applier, alarm) => (applier, alarm),
                Data::Leading(_) => unreachable!("a leader applies nothing"),
                Data::Idle => {
                    *data = Data::following(&self.engine, 0, DbId::default());
                    continue;
                }
            };
            let start = *start.get_or_insert(applier.position().0);
            *alarm.0.lock() = Some(thread::current());
            let (progress, failure) = applier.apply(rest);
            rest = &rest[progress.consumed..];
            match (progress.next, failure) {
                (_, Some(failure)) => return Err(refused(&failure.error)),
                (Next::Wait(time), _) => thread::park_timeout(time.unwrap_or(APPLIER_RECHECK).min(APPLIER_RECHECK)),
                (Next::Read | Next::Yield, _) if progress.consumed == 0 => return Err(refused(b"it is not whole")),
                (Next::Read | Next::Yield, _) => {}
                // CLIENT KILL has hit it. A transaction that it had begun to queue starts again.
                (Next::Finish | Next::Abort, _) => {
                    let (offset, db) = applier.position();
                    rest = &commands[(offset - start) as usize..];
                    *data = Data::following(&self.engine, offset, db);
                }
            }
        }
        Ok(())
    }

    fn lead(&self, bell: Waker) {
        let mut data = self.data.lock();
        *data = Data::Idle;
        let sequencer = self.engine.in_barrier(|barrier| barrier.lead(&self.engine));
        sequencer.wake_on_records(bell);
        *data = Data::Leading(sequencer);
    }

    fn cut(&self) -> Cut {
        self.data.lock().cut().expect("only a leader cuts")
    }

    fn release(&self, cut: u64, index: u64) {
        let mut released = self.released.lock();
        released.pop_back_if(|(_, last)| *last == index);
        released.push_back((cut, index));
        if released.len() > MAX_RELEASED {
            released.pop_front();
        }
        drop(released);
        self.engine.declare_committed(cut);
    }

    fn follow(&self, is_ahead: bool) -> bool {
        let mut data = self.data.lock();
        self.engine.in_barrier(|barrier| {
            let is_ahead = is_ahead || data.cut().is_some_and(|cut| !cut.commands.is_empty());
            let Data::Leading(sequencer) = mem::take(&mut *data) else { unreachable!("only a leader steps down") };
            barrier.follow(sequencer, self.spared().filter(|_| !is_ahead));
            if is_ahead {
                *data = Data::loading(Loading::begin_in(&self.engine, barrier).expect("a leader does not load"));
            }
            is_ahead
        })
    }

    fn start_snapshot(&self) -> Option<(Walk, Option<Cut>)> {
        let (mut data, mut cut) = (self.data.lock(), None);
        let walk = self.persistence.start_for_group(|| cut = data.cut())?;
        Some((walk, cut))
    }

    fn max_log_bytes(&self) -> u64 {
        self.engine.config().raft_log_size
    }

    fn seed(&self) -> Option<PathBuf> {
        let config = self.engine.config();
        Some(config.dir.join(&config.dbfilename)).filter(|path| path.exists())
    }

    fn fail(&self, cause: &str) -> ! {
        error!("Exiting, since this node cannot keep its part of the group: {cause}");
        std::process::exit(1)
    }
}
