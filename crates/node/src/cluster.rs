//! The driver of a cluster node: it feeds `ochre_cluster`'s step function, and performs its actions.
//!
//! | Thread | Job |
//! | --- | --- |
//! | the bus | keeps the links and the time. It never waits for a command, so a busy node is not taken for a dead one |
//! | the steward | carries changes into the engine, inside a barrier, and reports how far replication is |
//! | a writer | writes nodes.conf |
//!
//! One mutex covers the step function. It comes after the engine's locks, and nothing is waited for under it.

mod links;
mod nodes_file;
mod service;
mod steward;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant, SystemTime};
use std::{io, net};

use ochre_cluster::{Action, Cluster, Draft, Input, LinkId, Millis, Record, Settings, TICK};
use ochre_config::{ClientCertificates, Config};
use ochre_engine::Engine;
use parking_lot::{Condvar, Mutex};
use rustls::ServerConfig;
use tokio::runtime::{Builder, Handle};
use tokio::time::{MissedTickBehavior, interval};
use tracing::{info, warn};

use self::nodes_file::NodesFile;
use self::steward::Applied;
use crate::error::{Doing, Error};
use crate::listeners;
use crate::logging::Throttle;
use crate::tls::{self, Handshakes};

/// A node's file and sockets, which are had before the process becomes a daemon.
pub(crate) struct Plan {
    cluster: Cluster,
    clock: Clock,
    file: NodesFile,
    port: u16,
    sockets: Vec<net::TcpListener>,
    tls: Option<Arc<ServerConfig>>,
}

pub(crate) struct Driver {
    this: Weak<Self>,
    engine: Arc<Engine>,
    runtime: Handle,
    clock: Clock,
    /// Where the bus listens, whatever becomes of the clients' port.
    port: u16,
    handshakes: Handshakes,
    complaints: Throttle,
    inner: Mutex<Inner>,
    /// Tells of the end of a write of the file.
    written: Condvar,
    file: Mutex<NodesFile>,
    applied: Mutex<Applied>,
    steward: OnceLock<Thread>,
}

struct Inner {
    cluster: Cluster,
    links: HashMap<LinkId, links::Handle>,
    max_queued_bytes: usize,
    /// The revision that was last written, and how that went.
    last_write: (u64, Result<(), String>),
}

/// Wall time that never steps.
struct Clock {
    started_at: Instant,
    wall_time: Duration,
}

/// What a link may have waiting if `cluster-link-sendbuf-limit` is 0, which in Redis means no limit.
const MAX_QUEUED_BYTES: usize = 1 << 30;

impl Plan {
    /// `None` outside cluster mode. Otherwise `config` gets the role that the file has.
    pub(crate) fn new(config: &mut Config) -> Result<Option<Self>, Error> {
        if !config.cluster_enabled {
            return Ok(None);
        }
        let clients = if config.tls_cluster { "tls-port" } else { "port" };
        let port = Settings::bus_port(config)
            .ok_or_else(|| io::Error::other(format!("{clients} must be from 1 to 55535, unless cluster-port is set")))
            .doing(|| "choose a port for the cluster bus".into())?;
        let tls = tls_config(config)?;

        let path = &config.cluster_config_file;
        let (mut file, text) = NodesFile::open(path).doing(|| format!("open the cluster's file {path:?}"))?;
        let record = Record::parse(&text, config.tls_cluster).map_err(io::Error::other);
        let mut rng = fastrand::Rng::with_seed(getrandom::u64().expect("the system has random numbers"));
        let record = record.doing(|| format!("read {path:?}"))?.unwrap_or_else(|| Record::new(&mut rng));
        let sockets = listeners::bind_port(port, config)?;
        file.replace(&record.to_string()).doing(|| format!("write {path:?}"))?;

        let clock =
            Clock { started_at: Instant::now(), wall_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() };
        let cluster = Cluster::new(record, Settings::of(config), rng, clock.now());
        config.replicaof = cluster.primary();
        Ok(Some(Self { cluster, clock, file, port, sockets, tls }))
    }

    /// The bus runs from here on, also while the data loads. The engine hears of it after [`Driver::take_office`].
    pub(crate) fn start(self, engine: &Arc<Engine>) -> Result<Arc<Driver>, Error> {
        let Self { cluster, clock, file, port, sockets, tls } = self;
        info!("This node's ID in the cluster is {}, and its bus is on port {port}", cluster.id());
        let runtime = Builder::new_current_thread().enable_all().build().doing(|| "start the cluster bus".into())?;
        let max_queued_bytes = max_queued_bytes(&engine.config());
        let driver = Arc::new_cyclic(|this| Driver {
            this: Weak::clone(this),
            engine: Arc::clone(engine),
            runtime: runtime.handle().clone(),
            clock,
            port,
            handshakes: Handshakes::new(),
            complaints: Throttle::new(5),
            inner: Mutex::new(Inner { cluster, links: HashMap::new(), max_queued_bytes, last_write: (0, Ok(())) }),
            written: Condvar::new(),
            file: Mutex::new(file),
            applied: Mutex::default(),
            steward: OnceLock::new(),
        });
        driver.handshakes.configure(tls);
        engine.attach_cluster(driver.clone());
        for socket in sockets {
            let _entered = runtime.enter();
            let socket = tokio::net::TcpListener::from_std(socket).doing(|| "serve the cluster bus".into())?;
            runtime.spawn(links::listen(Arc::clone(&driver), socket));
        }
        let this = Arc::clone(&driver);
        let bus = thread::Builder::new().name("bus".into()).spawn(move || runtime.block_on(this.keep_time()));
        bus.doing(|| "start the cluster bus".into())?;
        Ok(driver)
    }
}

impl Driver {
    fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("it was made in an Arc")
    }

    fn step(&self, input: Input) {
        self.drive(|cluster, now, actions| cluster.step(now, input, actions));
    }

    /// Runs `work` on the step function, and starts the actions that come of it.
    fn drive<R>(&self, work: impl FnOnce(&mut Cluster, Millis, &mut Vec<Action>) -> R) -> R {
        let (mut inner, mut actions, mut arrivals) = (self.inner.lock(), Vec::new(), Vec::new());
        let result = work(&mut inner.cluster, self.clock.now(), &mut actions);
        while !actions.is_empty() {
            for action in std::mem::take(&mut actions) {
                match action {
                    Action::Connect { link, host, port } => {
                        inner.links.insert(link, links::dial(self.shared(), link, host, port));
                    }
                    Action::Send { links, message } => {
                        let (frame, limit) = (message.encode(), inner.max_queued_bytes);
                        for link in links {
                            if inner.links.get(&link).is_some_and(|handle| !handle.try_send(&frame, limit)) {
                                inner.links.remove(&link);
                                inner.cluster.step(self.clock.now(), Input::Overflowed(link), &mut actions);
                            }
                        }
                    }
                    Action::Close(link) => _ = inner.links.remove(&link),
                    Action::Store(draft) => {
                        let this = self.shared();
                        self.runtime.spawn_blocking(move || this.store(draft));
                    }
                    Action::Apply => self.steward.get().into_iter().for_each(Thread::unpark),
                    Action::Deliver(publication) => arrivals.push(publication),
                    Action::Note(line) => info!("{line}"),
                    Action::Warn(line) => warn!("{line}"),
                }
            }
        }
        drop(inner);
        arrivals.iter().for_each(|it| self.engine.deliver(it.is_sharded, it.channel(), it.message()));
        result
    }

    fn store(&self, draft: Draft) {
        let (revision, outcome) = (draft.revision(), self.file.lock().replace(draft.text()));
        if let Err(error) = &outcome {
            let path = &self.engine.config().cluster_config_file;
            self.complaints
                .warn(format_args!("Cannot write {path:?}, and so cannot vote or announce a change: {error}"));
        }
        self.step(if outcome.is_ok() { Input::Stored(draft.stored()) } else { Input::StoreFailed });
        let last_write = &mut self.inner.lock().last_write;
        // The step may have started the next write, and that may be over already.
        if revision >= last_write.0 {
            *last_write = (revision, outcome.map_err(|error| error.to_string()));
        }
        self.written.notify_all();
    }

    async fn keep_time(&self) {
        let mut ticks = interval(Duration::from_millis(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.step(Input::Tick);
        }
    }
}

impl Clock {
    fn now(&self) -> Millis {
        (self.wall_time + self.started_at.elapsed()).as_millis() as Millis
    }
}

fn max_queued_bytes(config: &Config) -> usize {
    usize::try_from(config.cluster_link_sendbuf_limit).ok().filter(|&limit| limit > 0).unwrap_or(MAX_QUEUED_BYTES)
}

/// The bus has no other authentication, so it demands a certificate whatever `tls-auth-clients` says.
fn tls_config(config: &Config) -> Result<Option<Arc<ServerConfig>>, Error> {
    let tls_port = config.tls_cluster.into();
    tls::server_config(&Config { tls_port, tls_auth_clients: ClientCertificates::Yes, ..config.clone() })
}
