//! Takes the proxy's clients from listening sockets, and gives each to the worker that has the fewest.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use std::{net, os, thread};

use ochre_config::Config;
use ochre_proxy::{Address, Dial, Door, Limits, Service, Stream, Worker};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;
use tracing::{debug, info};

use crate::accepting::keep_alive;
use crate::error::{Doing, Error};
use crate::listeners::{bind_host, bind_unix};
use crate::logging::Throttle;
use crate::run_files::RemovedOnExit;
use crate::tls::Handshakes;

/// What all listeners share.
pub(super) struct Reception {
    pub(super) handshakes: Handshakes,
    config: &'static Config,
    is_tls: bool,
    workers: Vec<Post>,
    failures: Throttle,
}

/// Bound, but not served yet.
pub(super) struct Socket {
    address: Address,
    kind: Kind,
    file: Option<RemovedOnExit>,
}

/// Dropping it closes the socket.
pub(super) struct Listener {
    pub(super) service: Arc<Service>,
    task: JoinHandle<()>,
    _file: Option<RemovedOnExit>,
}

enum Kind {
    Tcp(TcpListener),
    Unix(UnixListener),
}

struct Post {
    runtime: Handle,
    door: Door,
}

/// How long a listener rests after a failure, which is mostly a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Stands for a `client-output-buffer-limit` of 0.
const DEFAULT_OUTPUT_BYTES: usize = 1 << 30;

impl Reception {
    /// Starts the workers, which run until the process ends.
    pub(super) fn start(config: &'static Config, dial: &Dial, is_tls: bool) -> io::Result<&'static Self> {
        let bound = |bytes: u64| usize::try_from(bytes).ok().filter(|&bytes| bytes > 0).unwrap_or(DEFAULT_OUTPUT_BYTES);
        let limits = Limits {
            bulk_bytes: config.proto_max_bulk_len,
            input_bytes: config.client_query_buffer_limit,
            output_bytes: bound(config.client_output_buffer_limit.normal.hard_bytes),
            subscriber_output_bytes: bound(config.client_output_buffer_limit.pubsub.hard_bytes),
            workers: config.workers,
        };
        let start = |number| {
            let (runtime, worker) =
                (Builder::new_current_thread().enable_all().build()?, Worker::new(Arc::clone(dial), limits));
            let post = Post { runtime: runtime.handle().clone(), door: worker.door() };
            // Waking a task on its own thread needs no system call, as waking the future of `block_on` would.
            let task = runtime.spawn(worker.run());
            thread::Builder::new().name(format!("worker-{number}")).spawn(move || runtime.block_on(task))?;
            Ok(post)
        };
        let workers = (0..config.workers).map(start).collect::<io::Result<_>>()?;
        let (handshakes, failures) = (Handshakes::new(), Throttle::new(1));
        Ok(Box::leak(Box::new(Self { handshakes, config, is_tls, workers, failures })))
    }

    pub(super) fn bind(&self, address: &Address, backlog: u32, mode: Option<u32>) -> Result<Socket, Error> {
        let config = Config { tcp_backlog: backlog, unixsocketperm: mode.unwrap_or(0), ..self.config.clone() };
        let bound = match address {
            Address::Tcp { host, port } => {
                bind_host(host, *port, &config).and_then(TcpListener::from_std).map(|it| (Kind::Tcp(it), None))
            }
            Address::Unix(path) => {
                let socket = bind_unix(path, &config).and_then(UnixListener::from_std);
                socket.map(|socket| (Kind::Unix(socket), Some(RemovedOnExit(path.clone()))))
            }
        };
        let (kind, file) = bound.doing(|| format!("listen on {address}"))?;
        Ok(Socket { address: address.clone(), kind, file })
    }

    async fn accept(&'static self, kind: &Kind, service: &Arc<Service>) -> io::Result<()> {
        let (socket, address, is_tcp): (OwnedFd, _, _) = match kind {
            Kind::Tcp(listener) => {
                let (stream, address) = listener.accept().await?;
                _ = stream.set_nodelay(true).and_then(|()| keep_alive(&stream, self.config.tcp_keepalive));
                (stream.into_std()?.into(), address.to_string(), true)
            }
            Kind::Unix(listener) => (listener.accept().await?.0.into_std()?.into(), "on a Unix socket".into(), false),
        };
        let is_tls = self.is_tls && is_tcp;
        let has_room =
            self.workers.iter().map(|post| post.door.load()).sum::<usize>() < self.config.maxclients as usize;
        let post = self.workers.iter().min_by_key(|post| post.door.load()).expect("there is a worker");
        let Some(seat) = post.door.seat(service).filter(|_| has_room) else {
            self.handshakes.end_slow_ones();
            if !is_tls {
                _ = (&*SockRef::from(&socket)).write(b"-ERR max number of clients reached\r\n");
            }
            return Ok(());
        };
        let place = if is_tls { Some(self.handshakes.place().await.ok_or(io::ErrorKind::NotConnected)?) } else { None };
        post.runtime.spawn(async move {
            let stream: Box<dyn Stream> = if is_tcp {
                let stream = TcpStream::from_std(net::TcpStream::from(socket)).ok()?;
                match place {
                    Some(place) => place.shake_hands(stream, &address).await?.stream,
                    None => Box::new(stream),
                }
            } else {
                Box::new(UnixStream::from_std(os::unix::net::UnixStream::from(socket)).ok()?)
            };
            post.door.admit(stream, seat, address);
            Some(())
        });
        Ok(())
    }
}

impl Socket {
    pub(super) fn serve(self, service: Arc<Service>, reception: &'static Reception) -> Listener {
        let Self { address, kind, file } = self;
        let is_tls = reception.is_tls && matches!(kind, Kind::Tcp(_));
        info!("Listening on {address}{}", if is_tls { " with TLS" } else { "" });
        let served = Arc::clone(&service);
        let task = tokio::spawn(async move {
            loop {
                match reception.accept(&kind, &served).await {
                    Ok(()) => {}
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => debug!("{error}"),
                    Err(error) => {
                        reception.failures.warn(format_args!("Cannot accept a connection on {address}: {error}"));
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        });
        Listener { service, task, _file: file }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}
