//! A sentinel's connections to nodes and to other sentinels.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use ochre_resp::{ReplyScanner, Value, encode};
use ochre_sentinel::{Input, LinkId};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;

use super::Driver;

/// Dropping it closes the link.
pub(super) struct Handle {
    /// The step function bounds the commands that are unanswered.
    commands: UnboundedSender<Vec<u8>>,
    task: AbortHandle,
}

/// A longer reply ends the link. INFO takes some kilobytes.
const MAX_REPLY_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 8 * 1024;

pub(super) fn open(driver: Arc<Driver>, link: LinkId, address: SocketAddr) -> Handle {
    let (commands, queue) = unbounded_channel();
    let task = driver.runtime.clone().spawn(async move {
        if let Err(error) = run(&driver, link, address, queue).await {
            tracing::debug!("The link to {address} has failed: {error}");
        }
        driver.step(Input::Closed { link });
    });
    Handle { commands, task: task.abort_handle() }
}

impl Handle {
    pub(super) fn send(&self, words: &[Vec<u8>]) {
        let mut bytes = Vec::new();
        encode::command(&mut bytes, words);
        _ = self.commands.send(bytes);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn run(driver: &Driver, link: LinkId, address: SocketAddr, queue: UnboundedReceiver<Vec<u8>>) -> io::Result<()> {
    let config = driver.engine.config();
    let stream =
        crate::link::connect(&address.ip().to_string(), address.port(), &config, config.tls_replication).await?;
    driver.step(Input::Connected { link, local_ip: stream.local_addr()?.ip() });
    let (input, output) = tokio::io::split(stream);
    tokio::select! {
        outcome = read(driver, link, input) => outcome,
        outcome = write(queue, output) => outcome,
    }
}

async fn read(driver: &Driver, link: LinkId, mut input: impl AsyncRead + Unpin) -> io::Result<()> {
    let (mut scanner, mut buffer) = (ReplyScanner::new(MAX_REPLY_BYTES), Vec::with_capacity(READ_BYTES));
    while input.read_buf(&mut buffer).await? > 0 {
        let mut start = 0;
        while let Some(len) = scanner.scan(&buffer[start..]).map_err(io::Error::other)? {
            driver.step(Input::Reply { link, value: Value::parse(&buffer[start..][..len]).map_err(io::Error::other)? });
            start += len;
        }
        buffer.drain(..start);
        if buffer.is_empty() {
            buffer.shrink_to(READ_BYTES);
        }
    }
    Ok(())
}

async fn write(mut queue: UnboundedReceiver<Vec<u8>>, mut output: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut commands = Vec::new();
    while queue.recv_many(&mut commands, usize::MAX).await > 0 {
        output.write_all(&std::mem::take(&mut commands).concat()).await?;
        output.flush().await?;
    }
    Ok(())
}
