//! From a configuration to an engine: what a server and a sentinel do alike.

use std::sync::Arc;
use std::{env, io};

use ochre_config::{Config, Loaded};
use ochre_engine::{Engine, Policy, REDIS_VERSION};
use tracing::{info, warn};

use crate::error::{Doing, Error};
use crate::listeners::Sockets;
use crate::process::Process;
use crate::run_files::write_pid_file;
use crate::service::Service;
use crate::{cluster, descriptors, logging, sentinel, server, sys};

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
    let outcome = match sentinel {
        Some(plan) => control.block_on(sentinel::serve(plan, &engine, &process, sockets, service)),
        None => server::serve(&control, cluster, &engine, &process, sockets, service),
    };
    control.shutdown_background();
    outcome
}

fn load_policy(config: &Config) -> Result<Policy, Error> {
    let lines = config.aclfile.as_deref().map_or(Ok(Vec::new()), ochre_config::read_acl_file);
    let policy = lines.and_then(|lines| Policy::new(config, &lines));
    policy.map_err(io::Error::other).doing(|| "set up the users and commands".into())
}
