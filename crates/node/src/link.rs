//! Connections that this server opens to another.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use ochre_config::Config;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::accepting::keep_alive;
use crate::tls;

pub(crate) enum Link {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

const MAX_REPLY_BYTES: usize = 512;

/// Tries each address of `host` in turn. The caller sets the time limit.
pub(crate) async fn connect(host: &str, port: u16, config: &Config, is_tls: bool) -> io::Result<Link> {
    let mut outcome = Err(io::Error::other("the host has no address"));
    for address in lookup_host((host, port)).await? {
        if outcome.is_err() {
            outcome = open(address, config).await;
        }
    }
    let stream = outcome?;
    if !is_tls {
        return Ok(Link::Plain(stream));
    }
    let connector = TlsConnector::from(tls::client_config(config).map_err(io::Error::other)?);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Link::Tls(Box::new(connector.connect(name, stream).await?)))
}

/// The command that logs in, if there is a password. An empty user is the default one.
pub(crate) fn login<'a>(user: &'a [u8], password: &'a [u8]) -> Option<Vec<&'a [u8]>> {
    match (user, password) {
        (_, []) => None,
        ([], _) => Some(vec![b"AUTH", password]),
        _ => Some(vec![b"AUTH", user, password]),
    }
}

async fn open(address: SocketAddr, config: &Config) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if !config.bind_source_addr.is_empty() {
        let source = String::from_utf8_lossy(&config.bind_source_addr).parse::<IpAddr>();
        socket.bind((source.map_err(|error| io::Error::other(format!("bind-source-addr: {error}")))?, 0).into())?;
    }
    let stream = socket.connect(address).await?;
    stream.set_nodelay(true)?;
    keep_alive(&stream, config.tcp_keepalive)?;
    Ok(stream)
}

impl Link {
    pub(crate) fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket().local_addr()
    }

    pub(crate) fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.socket().peer_addr()
    }

    /// Sends a command that must get OK, and reads no further than its reply.
    pub(crate) async fn require(&mut self, words: &[&[u8]]) -> io::Result<()> {
        let (mut request, mut line) = (Vec::new(), Vec::new());
        ochre_resp::encode::command(&mut request, words);
        self.write_all(&request).await?;
        self.flush().await?;
        while !line.ends_with(b"\n") && line.len() < MAX_REPLY_BYTES {
            line.push(self.read_u8().await?);
        }
        let refusal = || io::Error::other(format!("it answers \"{}\"", line.trim_ascii().escape_ascii()));
        if line == b"+OK\r\n" { Ok(()) } else { Err(refusal()) }
    }

    fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(stream) => stream,
            Self::Tls(stream) => stream.get_ref().0,
        }
    }

    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        Pin::new(match self {
            Self::Plain(stream) => stream,
            Self::Tls(stream) => stream,
        })
    }
}

impl AsRawFd for Link {
    fn as_raw_fd(&self) -> RawFd {
        self.socket().as_raw_fd()
    }
}

impl AsyncRead for Link {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(stream) => Pin::new(stream).poll_read(cx, buffer),
            Self::Tls(stream) => Pin::new(stream).poll_read(cx, buffer),
        }
    }
}

impl AsyncWrite for Link {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().writer().poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().writer().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().writer().poll_shutdown(cx)
    }
}
