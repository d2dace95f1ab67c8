//! `ochre proxy`: the threads, sockets and signals around the proxy's workers.

mod listeners;
mod options;

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use ochre_config::Config;
use ochre_proxy::{Address, Dial, Pool, Service, Stream, Watcher};
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::UnixStream;
use tokio_rustls::TlsConnector;
use tracing::{info, warn};

use self::listeners::{Listener, Reception};
pub use self::options::proxy_command;
use self::options::{Mode, Options};
use crate::error::{Doing, Error};
use crate::signals::{Signal, Signals};
use crate::{descriptors, link, logging, sys, tls};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Runs the proxy until SIGTERM or SIGINT. The arguments are those after `proxy`. A mistake in them ends the process.
pub fn proxy(arguments: impl IntoIterator<Item = OsString>) -> Result<(), Error> {
    let mut options = Options::read(arguments);
    let pools = if let Mode::Pools(path) = &options.mode { read_pools(path)? } else { Vec::new() };
    if options.only_tests {
        println!("The file is sound, and has {} pools", pools.len());
        return Ok(());
    }
    logging::start(&options.config)?;
    descriptors::use_all();
    descriptors::fit_maxclients(&mut options.config)?.inspect(|notice| warn!("{notice}"));
    sys::allocator::tune();
    info!("ochre {} is starting as a proxy, with {} workers", env!("CARGO_PKG_VERSION"), options.config.workers);
    let control =
        tokio::runtime::Builder::new_current_thread().enable_all().build().doing(|| "start a runtime".into())?;
    let outcome = control.block_on(serve(options, pools));
    control.shutdown_background();
    outcome
}

async fn serve(options: Options, pools: Vec<Pool>) -> Result<(), Error> {
    let Options { mode, config, tls_clients, tls_servers, .. } = options;
    let mut signals = Signals::catch()?;
    let dialer = &*Box::leak(Box::new(Dialer { config, tls: Mutex::default() }));
    let dial: Dial = Arc::new(|address| Box::pin(dialer.dial(address)));
    let reception = Reception::start(&dialer.config, &dial, tls_clients).doing(|| "start the workers".into())?;
    let load_certificates = || {
        let server = tls_clients.then(|| tls::accepting_config(&dialer.config)).transpose()?;
        *dialer.tls.lock() = tls_servers.then(|| tls::client_config(&dialer.config)).transpose()?;
        reception.handshakes.configure(server);
        Ok::<_, Error>(())
    };
    load_certificates()?;

    let mut listeners = HashMap::new();
    let file = match mode {
        Mode::Pools(file) => {
            serve_pools(pools, &mut listeners, reception)?;
            Some(file)
        }
        Mode::Cluster { cluster, listen } => {
            let watcher = Watcher::start(cluster, dial).await.doing(|| "learn the cluster's slots".into())?;
            let socket = reception.bind(&listen, dialer.config.tcp_backlog, None)?;
            listeners.insert(listen, socket.serve(watcher.service(), reception));
            tokio::spawn(watcher.run());
            None
        }
    };
    info!("Ready to accept connections");
    let cause = loop {
        let signal = signals.next().await;
        if signal != Signal::Hangup {
            break signal.name();
        }
        let reloaded = load_certificates().and_then(|()| match &file {
            Some(file) => serve_pools(read_pools(file)?, &mut listeners, reception),
            None => Ok(()),
        });
        match reloaded {
            Ok(()) => info!("Reloaded"),
            Err(error) => warn!("Going on as before: {error}"),
        }
    };
    info!("Exiting on {cause}");
    Ok(())
}

fn read_pools(path: &Path) -> Result<Vec<Pool>, Error> {
    let read = || {
        let text = io::read_to_string(File::open(path)?.take(MAX_FILE_BYTES + 1))?;
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("it is larger than 16 MB"));
        }
        ochre_proxy::read_pools(&text).map_err(io::Error::other)
    };
    read().doing(|| format!("use {path:?}"))
}

/// A pool is known by its address. Nothing changes unless every new address can be bound.
fn serve_pools(
    pools: Vec<Pool>,
    listeners: &mut HashMap<Address, Listener>,
    reception: &'static Reception,
) -> Result<(), Error> {
    let bind = |pool: &Pool| reception.bind(&pool.listen, pool.backlog, pool.mode);
    let sockets = pools.iter().map(|pool| (!listeners.contains_key(&pool.listen)).then(|| bind(pool)).transpose());
    let sockets = sockets.collect::<Result<Vec<_>, _>>()?;
    for (address, listener) in listeners.extract_if(|address, _| pools.iter().all(|pool| pool.listen != *address)) {
        info!("No longer listening on {address}");
        listener.service.retire();
    }
    for (pool, socket) in pools.into_iter().zip(sockets) {
        match socket {
            Some(socket) => _ = listeners.insert(pool.listen.clone(), socket.serve(Service::for_pool(pool), reception)),
            None => listeners[&pool.listen].service.reconfigure(pool),
        }
    }
    Ok(())
}

struct Dialer {
    config: Config,
    /// Kept, since links for blocking commands and subscribers are opened too often to read the files for each.
    tls: Mutex<Option<Arc<ClientConfig>>>,
}

impl Dialer {
    async fn dial(&self, address: Address) -> io::Result<Box<dyn Stream>> {
        let (host, port) = match address {
            Address::Tcp { host, port } => (host, port),
            Address::Unix(path) => return Ok(Box::new(UnixStream::connect(path).await?)),
        };
        let link = link::connect(&host, port, &self.config, false).await?;
        let Some(tls) = self.tls.lock().clone() else { return Ok(Box::new(link)) };
        let name = ServerName::try_from(host).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(tls).connect(name, link).await?))
    }
}
