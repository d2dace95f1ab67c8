//! The server process: workers, sockets, TLS, signals, the log and the allocator. It implements no data command.

mod accepting;
mod cluster;
mod connection;
mod descriptors;
mod error;
mod exchanges;
mod group;
mod link;
mod listeners;
mod logging;
mod migration;
mod persistence;
mod process;
mod proxy;
mod replication;
mod sentinel;
mod service;
mod spool;
mod sys;
mod tls;
mod workers;

use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io, thread};

use ochre_config::{Config, Loaded, ShutdownFlag};
pub use ochre_engine::REDIS_VERSION;
use ochre_engine::{Defragmenter, Engine, Exit, Housekeeper, Loading, Policy, Storage};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::error::Doing;
pub use crate::error::Error;
use crate::listeners::{Listeners, Sockets};
use crate::process::Process;
pub use crate::proxy::{proxy, proxy_command};
use crate::replication::Replicator;
use crate::service::Service;
pub use crate::tls::{client_config as client_tls, client_config_with as client_tls_with, provider as tls_provider};
use crate::workers::Workers;

/// Clients are kept waiting for a load that ends within this time, rather than told LOADING.
const QUIET_LOAD: Duration = Duration::from_millis(250);

/// Serves until SHUTDOWN, SIGTERM or SIGINT. Call it once, from the main thread, before any other thread exists.
pub fn serve(Loaded { mut config, file, mut notices }: Loaded) -> Result<(), Error> {
    env::set_current_dir(&config.dir).doing(|| format!("change to the directory {:?}", config.dir))?;
    logging::start(&config)?;
    if config.cluster_enabled {
        config.databases = 1;
    }
    notices.extend(descriptors::fit_maxclients(&mut config)?);
    let policy = load_policy(&config)?;
    let sentinel = sentinel::Plan::new(&config, file.as_deref())?;
    // Binding comes first, so that a taken port is reported to the terminal, in one line, also by a daemon.
    let sockets = Sockets::bind(&config)?;
    let cluster = cluster::Plan::new(&mut config)?;
    let service = Service::new(config.supervised, &mut notices);
    // systemd watches the process that it started.
    if config.daemonize && !service.is_supervised() {
        sys::daemonize().doing(|| "become a daemon".into())?;
    }
    sys::allocator::tune();
    let _pid_file = write_pid_file(&config);
    info!("ochre {} is starting as Redis {REDIS_VERSION}, with {} workers", env!("CARGO_PKG_VERSION"), config.workers);
    notices.iter().for_each(|notice| warn!("{notice}"));

    let control =
        tokio::runtime::Builder::new_current_thread().enable_all().build().doing(|| "start a runtime".into())?;
    let process = Arc::new(Process::new(file));
    let engine = Engine::new(config, process.clone());
    engine.adopt(policy);
    if let Some(plan) = sentinel {
        let outcome = control.block_on(sentinel::serve(plan, &engine, &process, sockets, service));
        control.shutdown_background();
        return outcome;
    }
    let persistence = process.persist(&engine);
    let group = engine.config().is_strong().then(|| group::Driver::attach(&engine, persistence)).transpose()?;
    let replicator = group.is_none().then(|| Replicator::attach(&engine, persistence));
    let workers = Workers::start(&engine).doing(|| "start the workers".into())?;
    start_chores(&engine)?;
    let cluster = cluster.map(|plan| plan.start(&engine)).transpose()?;
    let outcome = control.block_on(async {
        let mut terminate = signal(SignalKind::terminate()).doing(|| "handle SIGTERM".into())?;
        let mut interrupt = signal(SignalKind::interrupt()).doing(|| "handle SIGINT".into())?;
        let _hangup = signal(SignalKind::hangup()).doing(|| "ignore SIGHUP".into())?;
        let _socket_file = engine.config().unixsocket.clone().map(RemovedOnExit);
        let (loading, loader) = (Loading::begin(&engine).expect("nothing else loads yet"), Arc::clone(persistence));
        ochre_origin::start(&engine).doing(|| "use the origins".into())?;
        // After a failure the server must go on answering LOADING until it has ended.
        let (starter, member) = (replicator.clone(), group.clone());
        let mut load = spawn_blocking(move || {
            let Some(starter) = starter else { return member.expect("it has one or the other").start(loading) };
            let loading = ManuallyDrop::new(loading);
            starter.start(loader.open(&loading)?)?;
            cluster.iter().try_for_each(|cluster| cluster.take_office())?;
            drop(ManuallyDrop::into_inner(loading));
            starter.start_following()
        });
        let joined = |outcome: Result<_, _>| outcome.expect("loading does not panic");
        let mut is_loaded = timeout(QUIET_LOAD, &mut load).await.ok().map(joined).transpose()?.is_some();
        process.listen(Listeners::start(sockets, workers)?);
        if is_loaded {
            service.announce(&engine);
        }
        let mut exits = JoinSet::new();
        let cause = loop {
            let (cause, flags) = tokio::select! {
                outcome = &mut load, if !is_loaded => {
                    joined(outcome)?;
                    is_loaded = true;
                    service.announce(&engine);
                    continue;
                }
                _ = terminate.recv() => ("SIGTERM", engine.config().shutdown_on_sigterm.clone()),
                _ = interrupt.recv() => ("SIGINT", engine.config().shutdown_on_sigint.clone()),
                () = process.shutdown_requested() => break "SHUTDOWN",
                Some(outcome) = exits.join_next() => match outcome {
                    Ok(Ok(cause)) => break cause,
                    _ => {
                        warn!("Not exiting, since data would be lost. SHUTDOWN NOSAVE FORCE exits regardless");
                        continue;
                    }
                },
            };
            if exits.is_empty() {
                info!("Shutting down on {cause}");
                let persistence = Arc::clone(persistence);
                exits.spawn_blocking(move || persistence.prepare_to_exit(exit_of(&flags)).and(Ok(cause)));
            } else if cause == "SIGINT" {
                return Err(Error::new("finish saving".into(), io::Error::other("a second SIGINT came first")));
            }
        };
        if let Some(group) = group {
            group.resign().await;
        }
        service.exit(cause);
        Ok(())
    });
    control.shutdown_background();
    outcome
}

fn load_policy(config: &Config) -> Result<Policy, Error> {
    let lines = config.aclfile.as_deref().map_or(Ok(Vec::new()), ochre_config::read_acl_file);
    let policy = lines.and_then(|lines| Policy::new(config, &lines));
    policy.map_err(io::Error::other).doing(|| "set up the users and commands".into())
}

fn exit_of(flags: &[ShutdownFlag]) -> Exit {
    let has = |flag| flags.contains(&flag);
    let saves = (has(ShutdownFlag::Save) || has(ShutdownFlag::NoSave)).then(|| has(ShutdownFlag::Save));
    Exit { saves, is_forced: has(ShutdownFlag::Force), is_now: has(ShutdownFlag::Now) }
}

fn start_chores(engine: &Arc<Engine>) -> Result<(), Error> {
    let (mut housekeeper, mut defragmenter) = (Housekeeper::new(engine), Defragmenter::new(engine));
    repeat("housekeeper", || {}, move || housekeeper.pass())?;
    if engine.config().huge_pages {
        let mut merger = sys::huge_pages::Merger::default();
        repeat("merger", || {}, move || merger.pass())?;
    }
    repeat("defragmenter", sys::allocator::bypass_cache, move || defragmenter.pass())
}

/// Starts a thread that calls `prepare`, and then `pass` again and again, resting for as long as that says.
fn repeat(name: &str, prepare: fn(), mut pass: impl FnMut() -> Duration + Send + 'static) -> Result<(), Error> {
    let chores = move || {
        prepare();
        loop {
            thread::sleep(pass());
        }
    };
    thread::Builder::new().name(name.into()).spawn(chores).map(drop).doing(|| format!("start the {name}"))
}

/// As in Redis, a file that cannot be written does not stop the start.
fn write_pid_file(config: &Config) -> Option<RemovedOnExit> {
    let path = config.pidfile.as_deref().or(config.daemonize.then_some(Path::new("/var/run/redis.pid")))?;
    let written =
        std::path::absolute(path).and_then(|path| fs::write(&path, format!("{}\n", std::process::id())).map(|()| path));
    written.inspect_err(|error| warn!("Cannot write the pid file {path:?}: {error}")).ok().map(RemovedOnExit)
}

struct RemovedOnExit(PathBuf);

impl Drop for RemovedOnExit {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}
