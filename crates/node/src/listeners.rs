//! Listening sockets, and the tasks that serve them.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::{fs, net, os};

use nix::errno::Errno;
use ochre_config::{BindAddress, Config};
use rustls::ServerConfig;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tracing::{debug, info};

use crate::accepting::{Reception, Transport};
use crate::error::{Doing, Error};
use crate::sys::allocator;
use crate::tls;
use crate::workers::Workers;

/// Sockets that are bound but not served yet.
pub(crate) struct Sockets {
    tcp: Vec<(net::TcpListener, Transport)>,
    tls: Option<Arc<ServerConfig>>,
    unix: Option<os::unix::net::UnixListener>,
    http: Vec<net::TcpListener>,
}

pub(crate) struct Listeners {
    control: Handle,
    reception: &'static Reception,
    /// The tasks of the TCP sockets, and a channel that closes when all those sockets have.
    tcp: Option<(JoinSet<()>, Receiver<()>)>,
}

impl Sockets {
    pub(crate) fn bind(config: &Config) -> Result<Self, Error> {
        let tls = tls::server_config(config)?;
        let tcp = bind_tcp(config)?;
        let unix =
            config.unixsocket.as_deref().map(|path| bind_unix(path, config).doing(|| format!("listen on {path:?}")));
        if tcp.is_empty() && unix.is_none() {
            return Err(io::Error::other("no port, address or unixsocket is configured")).doing(|| "listen".into());
        }
        let http = bind_addresses(&config.http_bind, config.http_port, config)?;
        Ok(Self { tcp, tls, unix: unix.transpose()?, http })
    }
}

impl Listeners {
    /// The sockets are served by the calling runtime.
    pub(crate) fn start(sockets: Sockets, workers: &'static Workers) -> Result<Self, Error> {
        let reception = Reception::new(workers);
        reception.handshakes.configure(sockets.tls);
        let mut listeners = Self { control: Handle::current(), reception, tcp: None };
        listeners.serve_tcp(sockets.tcp)?;
        if let Some(socket) = sockets.unix {
            tokio::spawn(
                reception.accept_unix(UnixListener::from_std(socket).doing(|| "serve the Unix socket".into())?),
            );
        }
        if !sockets.http.is_empty() {
            let scratch = ochre_web::Scratch { begin: allocator::begin_scratch, end: allocator::end_scratch };
            ochre_web::start(&workers.engine, sockets.http, scratch).doing(|| "serve HTTP".into())?;
        }
        Ok(listeners)
    }

    /// Moves to the new TCP addresses and, if given, the new certificates, or stays with the old of both. Call it from
    /// a thread other than the serving runtime's.
    pub(crate) fn reconfigure(
        &mut self,
        old: &Config,
        new: &Config,
        tls: Option<Arc<ServerConfig>>,
    ) -> Result<(), Error> {
        let handshakes = &self.reception.handshakes;
        let replaced = tls.and_then(|tls| handshakes.configure(Some(tls)));
        if (new.port, new.tls_port, &new.bind) != (old.port, old.tls_port, &old.bind) {
            self.rebind(old, new).inspect_err(|_| _ = replaced.map(|tls| handshakes.configure(Some(tls))))?;
        }
        Ok(())
    }

    fn rebind(&mut self, old: &Config, new: &Config) -> Result<(), Error> {
        // The old and the new addresses may overlap, so the old ones close first.
        if let Some((tasks, closed)) = self.tcp.take() {
            drop(tasks);
            _ = closed.recv();
        }
        let moved = bind_tcp(new).and_then(|sockets| self.serve_tcp(sockets));
        if moved.is_err() {
            self.serve_tcp(bind_tcp(old)?)?;
        }
        moved
    }

    fn serve_tcp(&mut self, sockets: Vec<(net::TcpListener, Transport)>) -> Result<(), Error> {
        let _entered = self.control.enter();
        let (mut tasks, (open, closed), reception) = (JoinSet::new(), channel(), self.reception);
        for (socket, transport) in sockets {
            let suffix = if transport == Transport::Tls { " with TLS" } else { "" };
            info!("Listening on {}{suffix}", socket.local_addr().doing(|| "serve a socket".into())?);
            // A tuple drops its fields in order.
            let guarded = (TcpListener::from_std(socket).doing(|| "serve a socket".into())?, open.clone());
            tasks.spawn(async move {
                let whole = &guarded;
                reception.accept_tcp(&whole.0, transport).await;
            });
        }
        self.tcp = Some((tasks, closed));
        Ok(())
    }
}

fn bind_tcp(config: &Config) -> Result<Vec<(net::TcpListener, Transport)>, Error> {
    if config.port != 0 && config.port == config.tls_port {
        let cause = format!("port and tls-port are both {}; 'port 0' turns plain text off", config.port);
        return Err(io::Error::other(cause)).doing(|| "listen".into());
    }
    let mut sockets = Vec::new();
    for (port, transport) in [(config.port, Transport::Plain), (config.tls_port, Transport::Tls)] {
        sockets.extend(bind_port(port, config)?.into_iter().map(|socket| (socket, transport)));
    }
    Ok(sockets)
}

/// One socket for each address of `bind`, unless the port is 0.
pub(crate) fn bind_port(port: u16, config: &Config) -> Result<Vec<net::TcpListener>, Error> {
    bind_addresses(&config.bind, port, config)
}

fn bind_addresses(addresses: &[BindAddress], port: u16, config: &Config) -> Result<Vec<net::TcpListener>, Error> {
    let mut sockets = Vec::new();
    for BindAddress { host, optional } in addresses.iter().filter(|_| port != 0) {
        match bind_host(host, port, config) {
            Err(error) if *optional && is_unavailable(&error) => debug!("Not listening on {host:?}: {error}"),
            socket => sockets.push(socket.doing(|| format!("listen on {} port {port}", host.escape_debug()))?),
        }
    }
    Ok(sockets)
}

/// Whether this machine lacks the address or its whole family.
fn is_unavailable(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EADDRNOTAVAIL | Errno::EAFNOSUPPORT | Errno::EPROTONOSUPPORT | Errno::ENOPROTOOPT))
}

pub(crate) fn bind_host(host: &str, port: u16, config: &Config) -> io::Result<net::TcpListener> {
    let address = match host {
        "*" => SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)),
        "::*" => SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)),
        _ => (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).ok_or(ErrorKind::AddrNotAvailable)?,
    };
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    listen(socket, config)
}

pub(crate) fn bind_unix(path: &Path, config: &Config) -> io::Result<os::unix::net::UnixListener> {
    // A socket that nobody answers was left by a crash. Any other file, or a live socket, is not ours to remove.
    let is_socket = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    if is_socket
        && os::unix::net::UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    if config.unixsocketperm != 0 {
        fs::set_permissions(path, fs::Permissions::from_mode(config.unixsocketperm))?;
    }
    listen(socket, config)
}

fn listen<L: From<Socket>>(socket: Socket, config: &Config) -> io::Result<L> {
    socket.listen(config.tcp_backlog.try_into().unwrap_or(i32::MAX))?;
    socket.set_nonblocking(true)?;
    Ok(socket.into())
}
