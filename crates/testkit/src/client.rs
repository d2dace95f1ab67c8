//! A blocking connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::{PATIENCE, Value};

/// A connection on which every read and write gives up after [`PATIENCE`], unless told otherwise.
pub struct Client {
    stream: BufReader<Stream>,
}

/// A reply and the bytes in which it came.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub value: Value,
    pub raw: Vec<u8>,
}

/// A command as clients send it.
pub fn encode(command: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let words: Vec<_> = command.into_iter().collect();
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words.iter().map(AsRef::as_ref) {
        bytes.extend_from_slice(format!("${}\r\n", word.len()).as_bytes());
        bytes.extend_from_slice(word);
        bytes.extend_from_slice(b"\r\n");
    }
    bytes
}

impl Client {
    pub fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Ok(Self::new(Stream::Tcp(stream)))
    }

    pub fn connect_unix(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self::new(Stream::Unix(UnixStream::connect(path)?)))
    }

    /// Connects to a loopback port. A refusal of its certificate may show only when it reads.
    pub fn connect_tls(port: u16, config: &Arc<ClientConfig>) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        let tls = ClientConnection::new(Arc::clone(config), Ipv4Addr::LOCALHOST.into()).map_err(io::Error::other)?;
        Ok(Self::new(Stream::Tls(Box::new(StreamOwned::new(tls, stream)))))
    }

    /// What the handshake has settled.
    pub fn tls(&self) -> Option<&ClientConnection> {
        if let Stream::Tls(stream) = self.stream.get_ref() { Some(&stream.conn) } else { None }
    }

    /// Switches to RESP3.
    #[track_caller]
    pub fn resp3(mut self) -> Self {
        assert!(matches!(self.call(["HELLO", "3"]), Value::Map(_)), "the server refused RESP3");
        self
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        let timeout = Some(timeout);
        match self.stream.get_ref() {
            Stream::Tcp(stream) => stream.set_read_timeout(timeout).and(stream.set_write_timeout(timeout)),
            Stream::Tls(stream) => stream.sock.set_read_timeout(timeout).and(stream.sock.set_write_timeout(timeout)),
            Stream::Unix(stream) => stream.set_read_timeout(timeout).and(stream.set_write_timeout(timeout)),
        }
        .expect("the time-out is not zero");
    }

    /// Sends a command and reads one reply. An error reply is a value like any other.
    #[track_caller]
    pub fn call(&mut self, command: impl IntoIterator<Item: AsRef<[u8]>>) -> Value {
        self.try_call(command).expect("the server replies").value
    }

    /// [`Client::call`] for a command whose words are separated by spaces.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        self.call(line.split_ascii_whitespace())
    }

    /// A field of INFO.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> String {
        self.run("INFO").info_field(field).expect("INFO has the field").to_owned()
    }

    /// A field of INFO that is a number.
    pub fn try_figure(&mut self, field: &str) -> anyhow::Result<f64> {
        let info = self.try_call(["INFO"])?.value;
        Ok(info.info_field(field).with_context(|| format!("INFO has no {field}"))?.parse()?)
    }

    /// Sends all the commands without waiting, and reads one reply for each. It does not work over TLS.
    #[track_caller]
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item: IntoIterator<Item: AsRef<[u8]>>>) -> Vec<Value> {
        let requests: Vec<_> = commands.into_iter().map(encode).collect();
        let mut writer = self.stream.get_ref().try_clone().expect("a socket can be duplicated");
        // A server may stop reading until its replies are taken, so the two directions run side by side.
        std::thread::scope(|scope| {
            scope.spawn(|| writer.write_all(&requests.concat()));
            requests.iter().map(|_| self.try_read().map(|reply| reply.value)).collect::<io::Result<_>>()
        })
        .expect("the server replies")
    }

    #[track_caller]
    pub fn send(&mut self, command: impl IntoIterator<Item: AsRef<[u8]>>) {
        self.send_raw(encode(command));
    }

    #[track_caller]
    pub fn send_raw(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_send_raw(bytes).expect("the server takes the request");
    }

    /// The next reply or push.
    #[track_caller]
    pub fn read(&mut self) -> Value {
        self.try_read().expect("the server replies").value
    }

    /// All that arrives until the server closes the connection.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = self.stream.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset, "the connection stays open: {error}");
        }
        bytes
    }

    /// Whether nothing arrives, not even the end of the connection, for this long. Restores the default time-out.
    pub fn is_silent_for(&mut self, duration: Duration) -> bool {
        self.set_timeout(duration);
        let silent = self.stream.fill_buf().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        self.set_timeout(PATIENCE);
        silent
    }

    /// Tells the server that no more requests will come, but goes on reading.
    #[track_caller]
    pub fn close_for_writing(&mut self) {
        self.try_close_for_writing().expect("the connection is open");
    }

    pub fn try_close_for_writing(&mut self) -> io::Result<()> {
        match self.stream.get_ref() {
            Stream::Tcp(stream) => stream.shutdown(Shutdown::Write),
            Stream::Tls(stream) => stream.sock.shutdown(Shutdown::Write),
            Stream::Unix(stream) => stream.shutdown(Shutdown::Write),
        }
    }

    pub fn try_call(&mut self, command: impl IntoIterator<Item: AsRef<[u8]>>) -> io::Result<Reply> {
        self.try_send_raw(encode(command))?;
        self.try_read()
    }

    pub fn try_send_raw(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_ref())?;
        self.stream.get_mut().flush()
    }

    /// Fails with `UnexpectedEof` or `ConnectionReset` on a closed connection, and `WouldBlock` on a time-out.
    pub fn try_read(&mut self) -> io::Result<Reply> {
        let mut raw = Vec::new();
        Ok(Reply { value: Value::read(&mut self.stream, &mut raw)?, raw })
    }

    fn new(stream: Stream) -> Self {
        let mut client = Self { stream: BufReader::new(stream) };
        client.set_timeout(PATIENCE);
        client
    }
}

enum Stream {
    Tcp(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
    Unix(UnixStream),
}

impl Stream {
    fn try_clone(&self) -> io::Result<Self> {
        match self {
            Self::Tcp(stream) => stream.try_clone().map(Self::Tcp),
            Self::Tls(_) => Err(io::ErrorKind::Unsupported.into()),
            Self::Unix(stream) => stream.try_clone().map(Self::Unix),
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Tcp(stream) => stream.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
            Self::Unix(stream) => stream.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Tcp(stream) => stream.write(bytes),
            Self::Tls(stream) => stream.write(bytes),
            Self::Unix(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Self::Tls(stream) = self { stream.flush() } else { Ok(()) }
    }
}
