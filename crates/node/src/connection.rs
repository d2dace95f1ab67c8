//! Moves bytes between a socket and its session.
//!
//! A connection reads into its thread's buffer and keeps only what it could not execute, so an idle one owns no buffer.
//! It goes on reading while its output waits, since many clients write a whole pipeline before they read.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use ochre_engine::{Engine, Lane, Next, Peer, Refusal, Session};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::Sleep;

use crate::group;
use crate::replication::{Replicator, serve_replica};
use crate::sys::allocator;

const READ_BYTES: usize = 256 * 1024;
/// A longer remainder stays in the connection's own buffer instead of being copied in front of the next read.
const MAX_CARRIED_BYTES: usize = 16 * 1024;
/// After sending this much, a connection lets the others have a turn.
const WRITE_BYTES_PER_TURN: usize = 128 * 1024;

/// Serves a client until either side ends the connection. `register` runs on the worker, whose event loop it joins.
pub(crate) async fn serve<S>(engine: &'static Arc<Engine>, peer: Peer, register: impl FnOnce() -> io::Result<S>)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let Ok(mut stream) = register() else { return };
    let is_tls = peer.is_tls;
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let session = match with_thread(engine, |thread| Session::new(engine, &mut thread.lane, peer, waker)) {
        Ok(session) => session,
        Err(Refusal(bytes)) => {
            _ = stream.write_all(&bytes).await;
            return close(stream, is_tls);
        }
    };
    let mut connection = Connection {
        session,
        stream,
        unread: Vec::new(),
        start: 0,
        next: Next::Read,
        is_at_end: false,
        is_backed_up: false,
        has_lingered: false,
        timer: None,
    };
    if let Err(error) = poll_fn(|cx| with_thread(engine, |thread| connection.poll(thread, cx))).await {
        tracing::debug!("A connection failed: {error}");
    } else if connection.session.is_group_link() {
        let Connection { session, stream, .. } = connection;
        drop(session);
        return Box::pin(group::serve_link(stream)).await;
    } else if let Some((request, replicator)) = connection.session.become_replica().zip(Replicator::of(engine)) {
        let Connection { session, stream, unread, start, .. } = connection;
        return Box::pin(serve_replica(replicator, (session, request), stream, unread[start..].to_vec())).await;
    }
    let Connection { session, stream, .. } = connection;
    drop(session);
    close(stream, is_tls);
}

/// TLS gets one try at its closing alert, since a client that does not read must not keep its socket.
fn close(mut stream: impl AsyncWrite + Unpin, is_tls: bool) {
    if is_tls {
        _ = Pin::new(&mut stream).poll_shutdown(&mut Context::from_waker(Waker::noop()));
    }
}

/// The answer to a client for which there is no descriptor.
pub(crate) fn refuse(engine: &Engine) -> Refusal {
    with_thread(engine, |thread| Refusal::too_many_clients(&thread.lane))
}

/// What the connections of one thread take turns with.
struct Thread {
    lane: Lane,
    input: Vec<u8>,
}

fn with_thread<R>(engine: &Engine, work: impl FnOnce(&mut Thread) -> R) -> R {
    thread_local! {
        static THREAD: RefCell<Option<Thread>> = const { RefCell::new(None) };
    }
    let result = THREAD.with_borrow_mut(|thread| {
        work(thread.get_or_insert_with(|| Thread { lane: Lane::new(engine), input: Vec::with_capacity(READ_BYTES) }))
    });
    allocator::end_scratch();
    result
}

/// Asks for another turn once the worker has looked at its other sockets. A task that simply wakes itself gets some sixty
/// turns before tokio does that.
fn give_way(cx: &mut Context<'_>) {
    _ = pin!(tokio::task::yield_now()).poll(cx);
}

struct Connection<S> {
    // The session goes first, so that a client that sees the socket close is no longer listed.
    session: Session,
    stream: S,
    /// Input from `start` on has not been executed.
    unread: Vec<u8>,
    start: usize,
    next: Next,
    /// Whether the client has closed its side.
    is_at_end: bool,
    /// Whether output was left over the last time.
    is_backed_up: bool,
    /// Whether it passed its last turn, to let messages gather.
    has_lingered: bool,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    /// One turn: read, execute, write.
    #[inline]
    fn poll(&mut self, thread: &mut Thread, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.session.prefetch();
        // Other publishers may be ready, and one write then carries all their messages.
        self.has_lingered = !self.has_lingered && !self.is_backed_up && self.session.has_messages();
        if self.has_lingered {
            give_way(cx);
            return Poll::Pending;
        }
        let mut is_drained = !self.is_sated() && self.read(thread, cx);
        self.execute(thread);
        if self.next == Next::Abort {
            return Poll::Ready(Ok(()));
        }
        let is_flushed = self.write(&mut thread.lane, cx)?.is_ready();
        let review = self.report_output(&thread.lane, is_flushed);
        let is_over = match self.next {
            Next::Read => self.is_at_end && is_flushed,
            Next::Finish => is_flushed,
            // A client that has left must not be handed an element.
            Next::Wait(_) => self.is_at_end && !self.session.is_delayed(),
            Next::Yield | Next::Abort => false,
        };
        if is_over || self.is_at_end && self.session.is_stalled() {
            return Poll::Ready(Ok(()));
        }
        let timeout = if let Next::Wait(timeout) = self.next { timeout } else { None };
        self.timer = timeout.into_iter().chain(review).min().map(|timeout| Box::pin(tokio::time::sleep(timeout)));
        let is_due = self.timer.as_mut().is_some_and(|timer| timer.as_mut().poll(cx).is_ready());
        // Only a read that finds nothing arranges a wake-up. After a short read, that takes no system call. TLS
        // may hold input that the socket no longer shows, which the same rule drains.
        if !is_drained {
            is_drained = self.is_sated() || self.read(thread, cx);
            self.keep(thread, 0);
        }
        if is_due || self.next == Next::Yield || !is_drained {
            give_way(cx);
        }
        Poll::Pending
    }

    /// Whether the socket should hold further input back, since the server is not ready for what it has.
    #[inline]
    fn is_sated(&self) -> bool {
        self.unread.len() - self.start > READ_BYTES && self.session.is_delayed()
    }

    /// Reads once, and says whether the socket has arranged a wake-up or will never need to.
    #[inline]
    fn read(&mut self, thread: &mut Thread, cx: &mut Context<'_>) -> bool {
        if self.is_at_end || self.next == Next::Finish {
            return true;
        }
        if self.next == Next::Yield {
            // The socket holds the rest back while there is enough to do.
            return false;
        }
        let buffer = if self.unread.len() - self.start > MAX_CARRIED_BYTES {
            if self.start > self.unread.len() / 2 {
                self.unread.drain(..mem::take(&mut self.start));
            }
            self.unread.reserve(READ_BYTES / 4);
            &mut self.unread
        } else {
            thread.input.extend_from_slice(&mem::take(&mut self.unread)[mem::take(&mut self.start)..]);
            &mut thread.input
        };
        let read = pin!(self.stream.read_buf(buffer)).poll(cx);
        self.is_at_end = matches!(read, Poll::Ready(Ok(0) | Err(_)));
        read.is_pending()
    }

    #[inline]
    fn execute(&mut self, thread: &mut Thread) {
        let input = if thread.input.is_empty() { &self.unread[self.start..] } else { &thread.input };
        let progress = self.session.execute(&mut thread.lane, input);
        self.next = progress.next;
        self.keep(thread, progress.consumed);
    }

    /// Keeps the input past `consumed`, and leaves the thread's buffer empty.
    #[inline]
    fn keep(&mut self, thread: &mut Thread, consumed: usize) {
        if thread.input.is_empty() {
            self.start += consumed;
            if self.start == self.unread.len() {
                (self.unread, self.start) = (Vec::new(), 0);
            }
        } else {
            self.unread = thread.input[consumed..].to_vec();
            thread.input.clear();
        }
    }

    /// Says when the limits on output that is left over must be looked at again.
    #[inline]
    fn report_output(&mut self, lane: &Lane, is_flushed: bool) -> Option<Duration> {
        let was_backed_up = mem::replace(&mut self.is_backed_up, !is_flushed);
        if was_backed_up || !is_flushed { self.session.report_output(lane) } else { None }
    }

    #[inline]
    fn write(&mut self, lane: &mut Lane, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut total = 0;
        while self.session.has_output() {
            if total >= WRITE_BYTES_PER_TURN {
                give_way(cx);
                return Poll::Pending;
            }
            let mut slices = [IoSlice::new(&[]); 32];
            let written = match self.session.output(&mut slices) {
                0 => {
                    ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
                    return if self.session.is_held() { Poll::Pending } else { Poll::Ready(Ok(())) };
                }
                1 => ready!(Pin::new(&mut self.stream).poll_write(cx, &slices[0]))?,
                filled => ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, &slices[..filled]))?,
            };
            self.session.sent(lane, written);
            total += written;
        }
        // TLS keeps the records that the socket did not take. For a bare socket this is nothing.
        Pin::new(&mut self.stream).poll_flush(cx)
    }
}
