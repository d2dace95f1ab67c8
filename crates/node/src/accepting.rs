//! Takes connections from listening sockets, and hands them to workers or turns them away.

use std::future::poll_fn;
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use nix::errno::Errno;
use ochre_config::CertificateUser;
use ochre_engine::{Peer, Refusal};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tracing::{debug, info};

use crate::connection;
use crate::descriptors::{self, Spare};
use crate::logging::Throttle;
use crate::tls::Handshakes;
use crate::workers::Workers;

/// How long a listener rests after a failure that it can do nothing about.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transport {
    Plain,
    Tls,
}

/// What all listeners share.
pub(crate) struct Reception {
    pub(crate) handshakes: Handshakes,
    workers: &'static Workers,
    spare: Spare,
    failures: Throttle,
}

impl Reception {
    pub(crate) fn new(workers: &'static Workers) -> &'static Self {
        let (handshakes, spare, failures) = (Handshakes::new(), Spare::new(), Throttle::new(1));
        Box::leak(Box::new(Self { handshakes, workers, spare, failures }))
    }

    pub(crate) async fn accept_tcp(&'static self, listener: &TcpListener, transport: Transport) {
        loop {
            let (stream, address) = self.next(transport, |cx| listener.poll_accept(cx)).await;
            if let Err(error) = self.assign_tcp(stream, address, transport).await {
                debug!("A connection failed: {error}");
            }
        }
    }

    pub(crate) async fn accept_unix(&'static self, listener: UnixListener) {
        let engine = &self.workers.engine;
        let path = engine.config().unixsocket.clone().unwrap_or_default();
        info!("Listening on {path:?}");
        let address = format!("{}:0", path.display()).replace(char::is_control, "?");
        loop {
            let (stream, _) = self.next(Transport::Plain, |cx| listener.poll_accept(cx)).await;
            let Ok(stream) = stream.into_std() else { continue };
            let (address, local_address, descriptor) = (address.clone(), address.clone(), stream.as_raw_fd());
            let peer = Peer { address, local_address, descriptor, ..Peer::default() };
            self.workers.assign(connection::serve(engine, peer, || UnixStream::from_std(stream)));
        }
    }

    async fn assign_tcp(&'static self, stream: TcpStream, address: SocketAddr, transport: Transport) -> io::Result<()> {
        let (engine, stream) = (&self.workers.engine, stream.into_std()?);
        stream.set_nodelay(true)?;
        keep_alive(&stream, engine.config().tcp_keepalive)?;
        let mut peer = Peer {
            address: address.to_string(),
            local_address: stream.local_addr()?.to_string(),
            ip: Some(address.ip()),
            descriptor: stream.as_raw_fd(),
            is_tls: transport == Transport::Tls,
            certificate_name: None,
        };
        if transport == Transport::Plain {
            self.workers.assign(connection::serve(engine, peer, || TcpStream::from_std(stream)));
            return Ok(());
        }
        let Some(place) = self.handshakes.place().await else { return Ok(()) };
        self.workers.assign(async move {
            let Ok(stream) = TcpStream::from_std(stream) else { return };
            // The box keeps the handshake's state out of the task, which lives as long as the connection.
            let Some(secured) = Box::pin(place.shake_hands(stream, &peer.address)).await else { return };
            let names_users = engine.config().tls_auth_clients_user == CertificateUser::CommonName;
            peer.certificate_name = secured.common_name.filter(|_| names_users);
            connection::serve(engine, peer, || Ok(secured.stream)).await;
        });
        Ok(())
    }

    /// The next connection for which there is a descriptor to spare.
    async fn next<S: AsFd, A>(
        &self,
        transport: Transport,
        accept: impl Fn(&mut Context<'_>) -> Poll<io::Result<(S, A)>>,
    ) -> (S, A) {
        loop {
            let error = match poll_fn(&accept).await {
                Ok(accepted) if self.has_room() => return accepted,
                Ok((stream, _)) => {
                    self.failures.warn(format_args!("Turning clients away: the limit on open files is near"));
                    self.turn_away(stream, transport);
                    continue;
                }
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {
                    continue;
                }
                Err(error) => error,
            };
            let is_exhausted = matches!(error.raw_os_error().map(Errno::from_raw), Some(Errno::EMFILE | Errno::ENFILE));
            let is_stuck = self.spare.lend(|| {
                // The log needs a descriptor too.
                self.failures.warn(format_args!("Cannot accept a connection: {error}"));
                let retry =
                    || accept(&mut Context::from_waker(Waker::noop())).map_ok(|it| self.turn_away(it.0, transport));
                !is_exhausted || matches!(retry(), Poll::Ready(Err(_)))
            });
            if is_stuck {
                tokio::time::sleep(ACCEPT_PAUSE).await;
            } else {
                tokio::task::yield_now().await;
            }
        }
    }

    fn has_room(&self) -> bool {
        (self.workers.connections() as u64) < descriptors::max_connections(&self.workers.engine.config())
    }

    fn turn_away(&self, stream: impl AsFd, transport: Transport) {
        self.handshakes.end_slow_ones();
        let Refusal(bytes) = connection::refuse(&self.workers.engine);
        if transport == Transport::Plain {
            _ = (&*SockRef::from(&stream)).write(&bytes);
        }
    }
}

/// Probes an idle peer after `idle_seconds`, and gives it up after as long again.
pub(crate) fn keep_alive(stream: &impl AsFd, idle_seconds: u32) -> io::Result<()> {
    /// Linux refuses more.
    const MAX_SECONDS: u32 = i16::MAX as u32;
    if idle_seconds == 0 {
        return Ok(());
    }
    let idle = Duration::from_secs(idle_seconds.min(MAX_SECONDS).into());
    let probes =
        TcpKeepalive::new().with_time(idle).with_interval((idle / 3).max(Duration::from_secs(1))).with_retries(3);
    SockRef::from(stream).set_tcp_keepalive(&probes)
}
