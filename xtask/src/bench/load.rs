//! The load generator: one thread, many connections, each with one pipeline in flight.
//!
//! A request is encoded once, and only its digits are rewritten. Every reply is checked, so that a server cannot win
//! with errors or misses.

mod schedule;

use std::io::{self, Read, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use ochre_testkit::{PATIENCE, Server};
use rustls::{ClientConfig, ClientConnection};

pub(super) use self::schedule::Schedule;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Request<'a> {
    /// Separated by spaces, with `~` for a space inside a word and ` ; ` between two commands. Each run of `#` becomes
    /// the last digits of the request's number, and a word such as `<1024>` becomes so many bytes.
    pub(super) words: &'a str,
    /// How the reply to each command must start, in RESP2.
    pub(super) reply: &'a str,
}

/// A request that is sent with each number below `numbers`, so many `times` over.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fill<'a> {
    pub(super) request: Request<'a>,
    pub(super) numbers: u32,
    pub(super) times: u32,
}

impl<'a> Fill<'a> {
    pub(super) const fn once(request: Request<'a>, numbers: u32) -> Self {
        Self { request, numbers, times: 1 }
    }

    pub(super) fn send_to(&self, server: &Server) -> anyhow::Result<()> {
        let mut numbers = (0..self.times).flat_map(|_| 0..self.numbers);
        Load::connect(server, 2)?.run(self.request, 128, |batch| {
            batch.extend(numbers.by_ref().take(128));
        })?;
        Ok(())
    }
}

pub(super) struct Load {
    poll: Poll,
    connections: Vec<Connection>,
    random: fastrand::Rng,
    /// Ends each pipeline, and is not counted.
    pub(super) trailer: Option<Request<'static>>,
}

impl Load {
    pub(super) fn connect(server: &Server, connections: usize) -> anyhow::Result<Self> {
        Self::connect_to(server.port(), None, connections)
    }

    /// Connects to a loopback port, perhaps with TLS.
    pub(super) fn connect_to(port: u16, tls: Option<&Arc<ClientConfig>>, connections: usize) -> anyhow::Result<Self> {
        let poll = Poll::new()?;
        let connect = |index| {
            let mut stream = std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
            stream.set_nodelay(true)?;
            let tls = tls.map(|config| shake_hands(config, &mut stream)).transpose()?;
            stream.set_nonblocking(true)?;
            let mut stream = TcpStream::from_std(stream);
            poll.registry().register(&mut stream, Token(index), Interest::READABLE | Interest::WRITABLE)?;
            Ok(Connection {
                stream,
                tls,
                output: Vec::new(),
                sent: 0,
                input: vec![0; 16 << 10],
                received: 0,
                awaited: 0,
            })
        };
        let connections = (0..connections).map(connect).collect::<anyhow::Result<_>>()?;
        Ok(Self { poll, connections, random: fastrand::Rng::with_seed(1), trailer: None })
    }

    /// Sends pipelines with random numbers below `numbers` for a while. Returns how many requests were answered, which
    /// is all that were sent.
    pub(super) fn run_for(
        &mut self,
        duration: Duration,
        request: Request,
        numbers: u32,
        depth: usize,
    ) -> anyhow::Result<u64> {
        let end = Instant::now() + duration;
        self.run_while(|| Instant::now() < end, request, numbers, depth)
    }

    pub(super) fn run_while(
        &mut self,
        goes_on: impl Fn() -> bool,
        request: Request,
        numbers: u32,
        depth: usize,
    ) -> anyhow::Result<u64> {
        let (mut random, requests) = (self.random.fork(), depth / request.words.split(" ; ").count());
        self.run(request, depth, |batch| {
            if goes_on() {
                batch.extend((0..requests).map(|_| random.u32(..numbers)));
            }
        })
    }

    /// `next_batch` gives the numbers of the next pipeline, at most `depth` of them, or none at the end.
    pub(super) fn run(
        &mut self,
        request: Request,
        depth: usize,
        mut next_batch: impl FnMut(&mut Vec<u32>),
    ) -> anyhow::Result<u64> {
        let template = Template::new(request.words);
        let replies = Vec::from_iter(request.reply.split(" ; ").map(str::as_bytes));
        let mut batch = Vec::with_capacity(depth);
        let (mut total, trailer) = (0, self.trailer.map(|it| (Template::new(it.words), it.reply.as_bytes())));
        let mut refill = |connection: &mut Connection| {
            batch.clear();
            next_batch(&mut batch);
            connection.output.clear();
            batch.iter().for_each(|&number| template.append(&mut connection.output, number));
            (connection.sent, connection.awaited) = (0, batch.len() * replies.len());
            total += connection.awaited as u64;
            if let Some((template, _)) = trailer.as_ref().filter(|_| !batch.is_empty()) {
                template.append(&mut connection.output, 0);
                connection.awaited += 1;
            }
            connection.send().map(|()| usize::from(!batch.is_empty()))
        };

        let mut busy = self.connections.iter_mut().map(&mut refill).sum::<io::Result<usize>>()?;
        let mut events = Events::with_capacity(self.connections.len());
        while busy > 0 {
            match self.poll.poll(&mut events, Some(PATIENCE)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            ensure!(!events.is_empty(), "no reply to `{}` within {PATIENCE:?}", request.words);
            for event in &events {
                let connection = &mut self.connections[event.token().0];
                if connection.awaited > 0 {
                    connection.send()?;
                    connection
                        .receive(&replies, trailer.as_ref().map(|it| it.1))
                        .with_context(|| format!("`{}`", request.words))?;
                    if connection.awaited == 0 {
                        busy = busy - 1 + refill(connection)?;
                    }
                }
            }
        }
        Ok(total)
    }
}

fn shake_hands(config: &Arc<ClientConfig>, stream: &mut std::net::TcpStream) -> anyhow::Result<Box<ClientConnection>> {
    let mut tls = ClientConnection::new(Arc::clone(config), Ipv4Addr::LOCALHOST.into())?;
    tls.set_buffer_limit(None);
    stream.set_read_timeout(Some(PATIENCE))?;
    tls.complete_io(stream).context("the TLS handshake failed")?;
    Ok(Box::new(tls))
}

struct Connection {
    stream: TcpStream,
    tls: Option<Box<ClientConnection>>,
    output: Vec<u8>,
    sent: usize,
    input: Vec<u8>,
    received: usize,
    awaited: usize,
}

impl Connection {
    fn send(&mut self) -> io::Result<()> {
        match self.write_all() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            outcome => outcome,
        }
    }

    fn write_all(&mut self) -> io::Result<()> {
        while self.sent < self.output.len() {
            let rest = &self.output[self.sent..];
            self.sent += match &mut self.tls {
                Some(tls) => tls.writer().write(rest)?,
                None => self.stream.write(rest)?,
            };
        }
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.stream)?;
        }
        Ok(())
    }

    fn receive(&mut self, replies: &[&[u8]], trailer: Option<&[u8]>) -> anyhow::Result<()> {
        while self.awaited > 0 {
            if self.received == self.input.len() {
                self.input.resize(2 * self.received, 0);
            }
            let room = &mut self.input[self.received..];
            let read = match &mut self.tls {
                Some(tls) => rustls::Stream::new(&mut **tls, &mut self.stream).read(room),
                None => self.stream.read(room),
            };
            match read {
                Ok(0) => bail!("the server closed the connection"),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                read => self.received += read?,
            }
            let mut rest = &self.input[..self.received];
            while let Some(after) = skip_reply(rest) {
                let expected = match (self.awaited - usize::from(trailer.is_some()).min(self.awaited)).checked_sub(1) {
                    Some(later) => Some(replies[replies.len() - 1 - later % replies.len()]),
                    None => trailer.filter(|_| self.awaited == 1),
                };
                if !expected.is_some_and(|expected| rest.starts_with(expected)) {
                    bail!("unexpected reply {}", rest[..(rest.len() - after.len()).min(200)].escape_ascii());
                }
                self.awaited -= 1;
                rest = after;
            }
            let used = self.received - rest.len();
            self.input.copy_within(used..self.received, 0);
            self.received -= used;
        }
        Ok(())
    }
}

/// What follows the first reply, if all of it is there.
fn skip_reply(input: &[u8]) -> Option<&[u8]> {
    let (line, rest) = input.split_at(memchr::memchr(b'\n', input)? + 1);
    let length = |digits: &[u8]| {
        digits.iter().try_fold(0_usize, |sum, &digit| Some(sum * 10 + char::from(digit).to_digit(10)? as usize))
    };
    match line {
        [b'$', digits @ .., b'\r', b'\n'] if let Some(bytes) = length(digits) => rest.get(bytes + 2..),
        [b'*', digits @ .., b'\r', b'\n'] if let Some(items) = length(digits) => {
            (0..items).try_fold(rest, |rest, _| skip_reply(rest))
        }
        _ => Some(rest),
    }
}

/// What a word of a [`Request`] stands for, but for its number.
pub(super) fn expand(word: &str) -> String {
    let length = word.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')?.parse().ok());
    length.map_or_else(|| word.replace('~', " "), |length| "v".repeat(length))
}

/// An encoded request, and the places in it for its number.
struct Template {
    bytes: Vec<u8>,
    places: Vec<std::ops::Range<usize>>,
}

impl Template {
    fn new(words: &str) -> Self {
        let encode = |command: &str| ochre_testkit::encode(command.split(' ').map(expand));
        let bytes = Vec::from_iter(words.split(" ; ").flat_map(encode));
        let mut places = Vec::new();
        let mut start = 0;
        for run in bytes.chunk_by(|one, next| one == next) {
            if run[0] == b'#' {
                places.push(start..start + run.len());
            }
            start += run.len();
        }
        Self { bytes, places }
    }

    fn append(&self, output: &mut Vec<u8>, number: u32) {
        let start = output.len();
        output.extend_from_slice(&self.bytes);
        for place in &self.places {
            let mut rest = number;
            for digit in output[start..][place.clone()].iter_mut().rev() {
                *digit = b'0' + (rest % 10) as u8;
                rest /= 10;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ochre_testkit::Peer;

    use super::*;

    #[test]
    fn a_reply_is_skipped_only_when_whole() {
        let reply = b"*4\r\n$3\r\na\r\n\r\n$-1\r\n*1\r\n:5\r\n*-1\r\n";
        assert!((0..reply.len()).all(|length| skip_reply(&reply[..length]).is_none()));
        assert_eq!(skip_reply(&[reply, &b"+OK"[..]].concat()), Some(&b"+OK"[..]));
    }

    #[test]
    fn the_count_is_what_the_server_executed_and_a_miss_is_an_error() {
        let Some(redis) = Server::peer(Peer::Redis) else { return };
        let server = redis.start();
        let mut client = server.client();
        let incr = Request { words: "INCR key:###", reply: ":" };
        Fill { request: incr, numbers: 300, times: 3 }.send_to(&server).unwrap();
        assert_eq!((client.run("DBSIZE").integer(), client.run("GET key:042").text()), (300, "3"));

        let mut load = Load::connect(&server, 5).unwrap();
        let count = load.run_for(Duration::from_millis(50), incr, 1, 7).unwrap();
        assert_eq!(client.run("GET key:000").text(), (count + 3).to_string());

        let error = Fill::once(Request { words: "GET key:###", reply: "$1\r" }, 302).send_to(&server).unwrap_err();
        assert!(format!("{error:#}").starts_with("`GET key:###`: unexpected reply"), "{error:#}");
    }
}
