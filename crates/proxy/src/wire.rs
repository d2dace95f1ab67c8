//! A stream with its two buffers, which a worker polls without waiting.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use crate::address::Address;

/// A connection to a client or a server.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Opens a connection to a server. The caller sets the time limit.
pub type Dial = Arc<dyn Fn(Address) -> Dialing + Send + Sync>;
pub type Dialing = Pin<Box<dyn Future<Output = io::Result<Box<dyn Stream>>> + Send>>;

pub(crate) struct Wire {
    pub(crate) input: Buffer,
    pub(crate) output: Buffer,
    /// Gives its owner a part in the worker's next turn.
    pub(crate) waker: Waker,
    stream: Box<dyn Stream>,
    /// TLS keeps what the socket has not taken.
    needs_flush: bool,
}

/// Bytes that are appended at one end and consumed at the other.
#[derive(Default)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    consumed: usize,
}

#[derive(PartialEq)]
pub(crate) enum Flow {
    Open,
    Ended,
}

const MIN_READ_BYTES: usize = 2 << 10;
/// One connection's share of a turn.
const MAX_TURN_BYTES: usize = 256 << 10;
/// An empty buffer gives back more than this at once, and more than [`MIN_READ_BYTES`] when it is trimmed.
const MAX_SPARE_BYTES: usize = 1 << 20;

impl Wire {
    pub(crate) fn new(stream: Box<dyn Stream>, waker: Waker) -> Self {
        Self { input: Buffer::default(), output: Buffer::default(), waker, stream, needs_flush: false }
    }

    /// Reads what has arrived. The waker is called when there is more.
    pub(crate) fn fill(&mut self) -> io::Result<Flow> {
        let (cx, mut total) = (&mut Context::from_waker(&self.waker), 0);
        let bytes = self.input.tail();
        while total < MAX_TURN_BYTES {
            if bytes.capacity() - bytes.len() < MIN_READ_BYTES / 4 {
                bytes.reserve(MIN_READ_BYTES);
            }
            // After a short read tokio knows that the socket is empty, so the last round makes no system call.
            match pin!(self.stream.read_buf(bytes)).poll(cx) {
                Poll::Pending => return Ok(Flow::Open),
                Poll::Ready(Ok(0)) => return Ok(Flow::Ended),
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(Flow::Ended),
                Poll::Ready(read) => total += read?,
            }
        }
        self.waker.wake_by_ref();
        Ok(Flow::Open)
    }

    /// Writes what the stream takes. If that is not all, the waker is called when it takes more.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        let cx = &mut Context::from_waker(&self.waker);
        while !self.output.is_empty() {
            let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write(cx, self.output.bytes())? else {
                return Ok(());
            };
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            self.output.consume(written);
            self.needs_flush = true;
        }
        self.needs_flush = self.needs_flush && Pin::new(&mut self.stream).poll_flush(cx)?.is_pending();
        Ok(())
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.output.is_empty() && !self.needs_flush
    }

    pub(crate) fn trim(&mut self) {
        self.input.release_above(MIN_READ_BYTES);
        self.output.release_above(MIN_READ_BYTES);
    }
}

impl Drop for Wire {
    /// Says goodbye in TLS, if that can be done at once.
    fn drop(&mut self) {
        _ = Pin::new(&mut self.stream).poll_shutdown(&mut Context::from_waker(Waker::noop()));
    }
}

impl Buffer {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.bytes.len() - self.consumed
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// For appending only.
    #[inline]
    pub(crate) fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    /// Moves the rest to the front only when that is no more than has gone, which keeps the total work linear.
    #[inline]
    pub(crate) fn consume(&mut self, len: usize) {
        self.consumed += len;
        if self.consumed >= self.len() {
            self.bytes.drain(..std::mem::take(&mut self.consumed));
            self.release_above(MAX_SPARE_BYTES);
        }
    }

    fn release_above(&mut self, capacity: usize) {
        if self.bytes.is_empty() && self.bytes.capacity() > capacity {
            self.bytes = Vec::new();
        }
    }
}
