//! Clients that read and check every message that a load publishes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use ochre_testkit::{PATIENCE, Server, encode};

use super::load::{Load, Request, expand};
use super::speed::CONNECTIONS;

pub(super) struct Subscribers {
    streams: Vec<TcpStream>,
    publish: Request<'static>,
    /// What each of them gets for one request.
    message: Vec<u8>,
}

impl Subscribers {
    /// Subscribes to the channel of `publish`.
    pub(super) fn connect(server: &Server, count: usize, publish: Request<'static>) -> anyhow::Result<Self> {
        let ["PUBLISH", channel, text] = Vec::from_iter(publish.words.split(' '))[..] else {
            bail!("`{}` publishes nothing", publish.words)
        };
        let confirmation = format!("*3\r\n$9\r\nsubscribe\r\n${}\r\n{channel}\r\n:1\r\n", channel.len());
        let subscribe = |_| {
            let mut stream = TcpStream::connect(server.address())?;
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all(&encode(["SUBSCRIBE", channel]))?;
            expect(&mut stream, confirmation.as_bytes(), &mut Vec::new())?;
            Ok(stream)
        };
        let streams = (0..count).map(subscribe).collect::<anyhow::Result<_>>()?;
        Ok(Self { streams, publish, message: encode(["message", channel, &expand(text)]) })
    }

    /// Publishes for a while, and returns the number of messages, which every subscriber has read by then.
    ///
    /// It goes in waves of one pipeline from each publisher, so that no server gains by letting deliveries pile up.
    pub(super) fn listen_for(&mut self, duration: Duration, load: &mut Load, depth: usize) -> anyhow::Result<u64> {
        let (end, mut total, mut buffer) = (Instant::now() + duration, 0, Vec::new());
        let wave = self.message.repeat(CONNECTIONS * depth);
        while Instant::now() < end {
            let mut numbers = std::iter::repeat_n(0, CONNECTIONS * depth);
            total += load.run(self.publish, depth, |batch| batch.extend(numbers.by_ref().take(depth)))?;
            self.streams.iter_mut().try_for_each(|stream| expect(stream, &wave, &mut buffer))?;
        }
        Ok(total)
    }
}

fn expect(stream: &mut TcpStream, expected: &[u8], buffer: &mut Vec<u8>) -> anyhow::Result<()> {
    buffer.resize(expected.len(), 0);
    stream.read_exact(buffer).context("a subscriber lacks messages")?;
    ensure!(buffer == expected, "a subscriber got {}", buffer[..buffer.len().min(200)].escape_ascii());
    Ok(())
}
