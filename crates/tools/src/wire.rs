//! Requests and replies over TCP, TLS or a Unix socket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use ochre_resp::{ReplyScanner, Value, encode};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use socket2::SockRef;

pub(crate) struct Wire {
    stream: Box<dyn Stream>,
    scanner: ReplyScanner,
    input: Vec<u8>,
    /// How much of the input has been given out as replies.
    taken: usize,
}

const MAX_REPLY_BYTES: usize = u32::MAX as usize;

impl Wire {
    /// With TLS, the handshake is done here, and asks for the server called `name`.
    pub(crate) fn over(mut socket: TcpStream, tls: Option<Arc<ClientConfig>>, name: &str) -> io::Result<Self> {
        let Some(tls) = tls else { return Ok(Self::new(socket)) };
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        let mut connection = ClientConnection::new(tls, name).map_err(io::Error::other)?;
        connection.complete_io(&mut socket).map_err(|error| io::Error::other(format!("TLS fails: {error}")))?;
        Ok(Self::new(StreamOwned::new(connection, socket)))
    }

    pub(crate) fn new(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::new(stream), scanner: ReplyScanner::new(MAX_REPLY_BYTES), input: Vec::new(), taken: 0 }
    }

    pub(crate) fn call(&mut self, words: &[impl AsRef<[u8]>]) -> io::Result<Value> {
        self.send([words])?;
        self.receive()
    }

    pub(crate) fn send<W: AsRef<[u8]>>(&mut self, commands: impl IntoIterator<Item: AsRef<[W]>>) -> io::Result<()> {
        let mut request = Vec::new();
        commands.into_iter().for_each(|words| encode::command(&mut request, words.as_ref()));
        self.stream.write_all(&request)?;
        self.stream.flush()
    }

    pub(crate) fn receive(&mut self) -> io::Result<Value> {
        loop {
            let rest = &self.input[self.taken..];
            if let Some(len) = self.scanner.scan(rest).map_err(io::Error::other)? {
                self.taken += len;
                return Value::parse(&rest[..len]).map_err(io::Error::other);
            }
            self.input.drain(..std::mem::take(&mut self.taken));
            let mut piece = [0; 16 * 1024];
            match self.stream.read(&mut piece) {
                Ok(len @ 1..) => self.input.extend_from_slice(&piece[..len]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error),
                _ => return Err(io::Error::new(ErrorKind::UnexpectedEof, "Server closed the connection")),
            }
        }
    }

    /// A reply, if a whole one has come.
    pub(crate) fn try_receive(&mut self) -> io::Result<Option<Value>> {
        self.without_waiting(Self::receive)
    }

    /// Takes from `bytes` what can be sent at once, and says whether all has gone out.
    pub(crate) fn try_send(&mut self, bytes: &mut Vec<u8>) -> io::Result<bool> {
        let sent = self.without_waiting(|wire| {
            while !bytes.is_empty() {
                let len = wire.stream.write(bytes)?;
                bytes.drain(..len);
            }
            wire.stream.flush()
        });
        Ok(sent?.is_some())
    }

    fn without_waiting<T>(&mut self, act: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<Option<T>> {
        SockRef::from(&*self).set_nonblocking(true)?;
        let outcome = act(self);
        SockRef::from(&*self).set_nonblocking(false)?;
        match outcome {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.socket()
    }
}

pub(crate) trait Stream: Read + Write {
    fn socket(&self) -> BorrowedFd<'_>;
}

impl Stream for TcpStream {
    fn socket(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }
}

impl Stream for UnixStream {
    fn socket(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }
}

impl Stream for StreamOwned<ClientConnection, TcpStream> {
    fn socket(&self) -> BorrowedFd<'_> {
        self.sock.as_fd()
    }
}
