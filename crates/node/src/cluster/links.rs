//! The sockets of the bus.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ochre_cluster::{Frame, Input, LinkId, Malformed, Message};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;

use super::Driver;
use crate::accepting::keep_alive;
use crate::descriptors::BusLink;

/// Dropping it closes the link.
pub(super) struct Handle {
    frames: UnboundedSender<Frame>,
    queued_bytes: Arc<AtomicUsize>,
    task: AbortHandle,
}

struct Queue {
    frames: UnboundedReceiver<Frame>,
    bytes: Arc<AtomicUsize>,
}

/// A buffer that a large message has grown goes back to this.
const KEPT_BYTES: usize = 16 * 1024;
/// What a message may have beside a channel and a text of the longest length.
const SLACK_BYTES: usize = 8 << 20;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) fn dial(driver: Arc<Driver>, link: LinkId, host: String, port: u16) -> Handle {
    Handle::start(Arc::clone(&driver), link, format!("{host}:{port}"), |queue| async move {
        let config = driver.engine.config();
        let stream = crate::link::connect(&host, port, &config, config.tls_cluster).await?;
        driver.step(Input::Connected(link));
        converse(&driver, link, stream, queue).await
    })
}

pub(super) async fn listen(driver: Arc<Driver>, socket: TcpListener) {
    loop {
        if let Err(error) = socket.accept().await.and_then(|(stream, peer)| admit(&driver, stream, peer)) {
            driver.complaints.warn(format_args!("Cannot accept a link of the cluster bus: {error}"));
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
    }
}

fn admit(driver: &Arc<Driver>, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
    let (config, local, this) = (driver.engine.config(), stream.local_addr()?, Arc::clone(driver));
    stream.set_nodelay(true)?;
    keep_alive(&stream, config.tcp_keepalive)?;
    let mut inner = driver.inner.lock();
    let link = inner.cluster.accept(driver.clock.now(), peer.ip(), local.ip());
    let link = link.ok_or_else(|| io::Error::other("too many that are not from members are open"))?;
    let handle = Handle::start(Arc::clone(driver), link, peer.to_string(), |queue| async move {
        if !config.tls_cluster {
            return converse(&this, link, stream, queue).await;
        }
        let place = this.handshakes.place().await.ok_or(ErrorKind::Unsupported)?;
        let secured =
            Box::pin(place.shake_hands(stream, &peer.to_string())).await.ok_or(ErrorKind::ConnectionAborted)?;
        converse(&this, link, secured.stream, queue).await
    });
    inner.links.insert(link, handle);
    Ok(())
}

impl Handle {
    /// It is refused if more than `limit` bytes are waiting already.
    pub(super) fn try_send(&self, frame: &Frame, limit: usize) -> bool {
        let has_room = self.queued_bytes.fetch_add(frame.bytes(), Ordering::Relaxed) <= limit;
        if has_room {
            _ = self.frames.send(frame.clone());
        }
        has_room
    }

    pub(super) fn queued_bytes(&self) -> usize {
        self.queued_bytes.load(Ordering::Relaxed)
    }

    fn start<F>(driver: Arc<Driver>, link: LinkId, peer: String, run: impl FnOnce(Queue) -> F) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let ((frames, receiver), queued_bytes) = (unbounded_channel(), Arc::default());
        let work = Box::pin(run(Queue { frames: receiver, bytes: Arc::clone(&queued_bytes) }));
        let task = driver.runtime.clone().spawn(async move {
            let _descriptor = BusLink::count();
            match work.await {
                Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::Other) => {
                    driver.complaints.warn(format_args!("The link of the cluster bus with {peer} is closed: {error}"));
                }
                Err(error) => tracing::debug!("The link of the cluster bus with {peer} has ended: {error}"),
                Ok(()) => {}
            }
            driver.inner.lock().links.remove(&link);
            driver.step(Input::Closed(link));
        });
        Self { frames, queued_bytes, task: task.abort_handle() }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn converse(driver: &Driver, link: LinkId, stream: impl AsyncRead + AsyncWrite, queue: Queue) -> io::Result<()> {
    let (input, output) = tokio::io::split(stream);
    tokio::select! {
        outcome = read(driver, link, BufReader::new(input)) => outcome,
        outcome = write(queue, BufWriter::new(output)) => outcome,
    }
}

async fn read(driver: &Driver, link: LinkId, mut input: impl AsyncRead + Unpin) -> io::Result<()> {
    let malformed = |cause| io::Error::new(ErrorKind::InvalidData, format!("a message is malformed, as {cause}"));
    let (mut prefix, mut bytes) = ([0; Message::PREFIX_BYTES], Vec::new());
    loop {
        input.read_exact(&mut prefix).await?;
        let len = Message::measure(&prefix).map_err(malformed)?;
        let is_long = |slack| len > SLACK_BYTES.saturating_add(slack);
        if is_long(0) && is_long(driver.engine.config().proto_max_bulk_len.saturating_mul(2)) {
            return Err(malformed(Malformed::Length(len)));
        }
        // The buffer grows with what arrives, not with what is claimed.
        bytes.extend(prefix);
        (&mut input).take((len - prefix.len()) as u64).read_to_end(&mut bytes).await?;
        if bytes.len() < len {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        if let Some(message) = Message::decode(&bytes).map_err(malformed)? {
            driver.step(Input::Received(link, message));
        }
        bytes.clear();
        bytes.shrink_to(KEPT_BYTES);
    }
}

async fn write(mut queue: Queue, mut output: impl AsyncWrite + Unpin) -> io::Result<()> {
    while let Some(frame) = queue.frames.recv().await {
        for part in frame.parts() {
            output.write_all(part).await?;
        }
        queue.bytes.fetch_sub(frame.bytes(), Ordering::Relaxed);
        if queue.frames.is_empty() {
            output.flush().await?;
        }
    }
    Ok(())
}
