//! The driver of a sentinel: it feeds the step function, and performs its actions.
//!
//! One mutex covers the step function. Whoever has an input, a client's worker or a task of the main thread, takes it,
//! steps, and starts the actions without waiting for any. So a request that only reads never leaves its worker.

mod links;
mod scripts;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ochre_config::{Config, LogLevel};
use ochre_engine::Engine;
use ochre_resp::Value;
use ochre_sentinel::{Action, Draft, Environment, Input, LinkId, Millis, ScriptId, Sentinel, State, Ticket};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tracing::{debug, info, warn};

use crate::error::{Doing, Error};
use crate::listeners::{Listeners, Sockets};
use crate::process::Process;
use crate::run_files::RemovedOnExit;
use crate::service::Service;
use crate::signals::{Signal, Signals};
use crate::workers::{self, Workers};
use crate::{chores, logging};

/// A sentinel's file and what it holds, checked before anything is bound.
pub(crate) struct Plan {
    file: PathBuf,
    state: State,
    environment: Environment,
}

struct Driver {
    this: Weak<Self>,
    engine: Arc<Engine>,
    file: PathBuf,
    runtime: Handle,
    started_at: Instant,
    /// Wakes the timer when the next tick has come forward.
    rescheduled: Notify,
    inner: Mutex<Inner>,
}

struct Inner {
    sentinel: Sentinel,
    links: HashMap<LinkId, links::Handle>,
    /// Dropping one kills its script.
    scripts: HashMap<ScriptId, oneshot::Sender<()>>,
    clients: HashMap<Ticket, SyncSender<Value>>,
    last_ticket: u64,
    log_level: LogLevel,
}

/// A name that takes longer has no address for now.
const LOOKUP_TIME: Duration = Duration::from_secs(5);
/// What Redis exits with for SENTINEL SIMULATE-FAILURE.
const CRASH_STATUS: i32 = 99;

/// Serves until SHUTDOWN, SIGTERM or SIGINT. There is nothing to save at the end.
pub(crate) async fn serve(
    plan: Plan,
    engine: &Arc<Engine>,
    process: &Process,
    sockets: Sockets,
    service: Service,
) -> Result<(), Error> {
    let mut signals = Signals::catch()?;
    let _socket_file = engine.config().unixsocket.clone().map(RemovedOnExit);
    let workers = Workers::start(engine).doing(|| "start the workers".into())?;
    chores::start(engine)?;
    plan.start(engine).await?;
    process.listen(Listeners::start(sockets, workers)?);
    service.ready("Ready to accept connections, as a sentinel");
    let cause = loop {
        tokio::select! {
            signal = signals.next() => if signal != Signal::Hangup {
                break signal.name();
            },
            () = process.shutdown_requested() => break "SHUTDOWN",
        }
    };
    service.exit(cause);
    Ok(())
}

impl Plan {
    /// `None` unless the process is a sentinel.
    pub(crate) fn new(config: &Config, file: Option<&Path>) -> Result<Option<Self>, Error> {
        let Some(lines) = &config.sentinel else { return Ok(None) };
        let file = file.ok_or_else(|| io::Error::other("it needs a configuration file, in which it keeps its state"));
        let file = file.doing(|| "start a sentinel".into())?.to_owned();
        File::options().append(true).open(&file).doing(|| format!("keep the sentinel's state in {file:?}"))?;
        let environment = Environment {
            port: if config.tls_replication && config.tls_port != 0 { config.tls_port } else { config.port },
            password: config.requirepass.clone(),
            log_level: config.loglevel,
            is_executable: scripts::is_executable,
        };
        let state = State::read(lines, &environment).map_err(io::Error::other).doing(|| "start a sentinel".into())?;
        Ok(Some(Self { file, state, environment }))
    }

    /// Its tasks run on the caller's runtime.
    async fn start(self, engine: &Arc<Engine>) -> Result<(), Error> {
        let lookups = Vec::from_iter(self.state.host_names().into_iter().map(|host| tokio::spawn(resolve(host))));
        let mut first_inputs = Vec::new();
        for lookup in lookups {
            first_inputs.extend(lookup.await);
        }
        let log_level = self.environment.log_level;
        let sentinel = Sentinel::new(self.state, self.environment, fastrand::Rng::new(), 0);
        store(engine, &self.file, &sentinel.state(), log_level).doing(|| format!("rewrite {:?}", self.file))?;
        info!("The sentinel's id is {}", sentinel.id());
        let (links, scripts, clients) = Default::default();
        let driver = Arc::new_cyclic(|this| Driver {
            this: this.clone(),
            engine: Arc::clone(engine),
            file: self.file,
            runtime: Handle::current(),
            started_at: Instant::now(),
            rescheduled: Notify::new(),
            inner: Mutex::new(Inner { sentinel, links, scripts, clients, last_ticket: 0, log_level }),
        });
        first_inputs.into_iter().for_each(|input| driver.step(input));
        engine.attach_sentinel(driver.clone());
        tokio::spawn(driver.keep_time());
        Ok(())
    }
}

impl Driver {
    fn now(&self) -> Millis {
        self.started_at.elapsed().as_millis() as Millis
    }

    fn step(&self, input: Input) {
        self.step_locked(&mut self.inner.lock(), input);
    }

    fn step_locked(&self, inner: &mut Inner, input: Input) {
        let (mut actions, next_tick) = (Vec::new(), inner.sentinel.next_tick());
        inner.sentinel.step(self.now(), input, &mut actions);
        actions.into_iter().for_each(|action| self.perform(inner, action));
        if inner.sentinel.next_tick() < next_tick {
            self.rescheduled.notify_one();
        }
    }

    fn perform(&self, inner: &mut Inner, action: Action) {
        let this = self.this.upgrade().expect("someone holds the driver");
        match action {
            Action::Connect { link, address } => _ = inner.links.insert(link, links::open(this, link, address)),
            Action::Send { link, words } => inner.links[&link].send(&words),
            Action::Close { link } => _ = inner.links.remove(&link),
            Action::Answer { ticket, value } => _ = inner.clients.remove(&ticket).map(|client| client.send(value)),
            Action::Store(draft) => {
                let log_level = inner.log_level;
                self.runtime.spawn_blocking(move || this.store(draft, log_level));
            }
            Action::Resolve { host } => _ = self.runtime.spawn(async move { this.step(resolve(host).await) }),
            Action::Event { name, text, level } => {
                self.engine.publish_event(name, &text);
                let text = text.replace(char::is_control, "?");
                match level {
                    LogLevel::Warning => warn!("{name} {text}"),
                    LogLevel::Notice => info!("{name} {text}"),
                    _ => debug!("{name} {text}"),
                }
            }
            Action::Warn(line) => warn!("{}", line.replace(char::is_control, "?")),
            Action::SetLogLevel(level) => {
                inner.log_level = level;
                logging::set_level(level);
            }
            Action::RunScript { script, words } => {
                _ = inner.scripts.insert(script, scripts::start(this, script, words))
            }
            Action::KillScript { script } => _ = inner.scripts.remove(&script),
            Action::Crash => {
                warn!("Exiting, as SENTINEL SIMULATE-FAILURE has asked");
                std::process::exit(CRASH_STATUS);
            }
        }
    }

    fn store(&self, draft: Draft, log_level: LogLevel) {
        self.step(match store(&self.engine, &self.file, draft.state(), log_level) {
            Ok(()) => Input::Stored(draft.stored()),
            Err(error) => {
                warn!("Cannot rewrite {:?}, and so cannot vote: {error}", self.file);
                Input::StoreFailed
            }
        });
    }

    async fn keep_time(self: Arc<Self>) {
        loop {
            let next_tick = self.started_at + Duration::from_millis(self.inner.lock().sentinel.next_tick());
            if tokio::time::timeout_at(next_tick.into(), self.rescheduled.notified()).await.is_err() {
                self.step(Input::Tick);
            }
        }
    }
}

impl ochre_engine::Sentinel for Driver {
    fn call(&self, words: &[&[u8]]) -> Value {
        let ((client, answer), mut inner) = (sync_channel(1), self.inner.lock());
        inner.last_ticket += 1;
        let ticket = Ticket(inner.last_ticket);
        inner.clients.insert(ticket, client);
        self.step_locked(
            &mut inner,
            Input::Request { ticket, words: words.iter().map(|word| word.to_vec()).collect() },
        );
        drop(inner);
        answer.try_recv().unwrap_or_else(|_| {
            workers::hand_off();
            answer.recv().expect("every request is answered")
        })
    }

    fn report(&self) -> Vec<(String, String)> {
        self.inner.lock().sentinel.report()
    }
}

fn store(engine: &Engine, file: &Path, state: &State, loglevel: LogLevel) -> io::Result<()> {
    ochre_config::rewrite_sentinel(
        &Config { loglevel, ..engine.config_to_write() },
        &state.lines(),
        &state.default_lines(),
        file,
    )
}

/// Prefers IPv4, as Redis does, and is the same each time for a name with several addresses.
async fn resolve(host: String) -> Input {
    let found = tokio::time::timeout(LOOKUP_TIME, tokio::net::lookup_host((host.clone(), 0))).await;
    let found = found.map_err(io::Error::from).flatten().inspect_err(|error| debug!("Cannot resolve {host}: {error}"));
    let ip: Option<IpAddr> = found.into_iter().flatten().map(|address| address.ip()).min();
    Input::Resolved { host, ip }
}
