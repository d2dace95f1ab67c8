//! The workers: event loops that each serve their own connections on one thread at a time.
//!
//! A worker is tokio's multi-threaded runtime with a single thread, not its current-thread runtime, because only the
//! former can move its event loop to another thread while the first is stuck in a long command.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use ochre_engine::Engine;
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

use crate::sys::allocator;

/// Command handlers and their scripts recurse little, but a debug build's frames are large.
pub(crate) const STACK_BYTES: usize = 8 << 20;
/// Past this, a command keeps the event loop: every thread that the worker may have could be waiting for its locks.
const MAX_WAIT_FOR_SPARE: Duration = Duration::from_secs(1);

pub(crate) struct Workers {
    pub(crate) engine: Arc<Engine>,
    /// Each with a token that its connections hold, so that the count of references is its load.
    runtimes: Vec<(Runtime, Arc<()>)>,
}

impl Workers {
    /// The workers run until the process ends.
    pub(crate) fn start(engine: &Arc<Engine>) -> io::Result<&'static Self> {
        let start = |number| {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(1).thread_name(format!("worker-{number}")).thread_stack_size(STACK_BYTES);
            Ok((builder.enable_io().enable_time().build()?, Arc::new(())))
        };
        let runtimes = (0..engine.config().workers).map(start).collect::<io::Result<_>>()?;
        Ok(Box::leak(Box::new(Self { engine: Arc::clone(engine), runtimes })))
    }

    pub(crate) fn connections(&self) -> usize {
        self.runtimes.iter().map(|(_, load)| Arc::strong_count(load) - 1).sum()
    }

    /// Runs a connection on the worker that has the fewest.
    pub(crate) fn assign(&self, connection: impl Future<Output = ()> + Send + 'static) {
        let (runtime, load) =
            self.runtimes.iter().min_by_key(|(_, load)| Arc::strong_count(load)).expect("there is a worker");
        // Without the box, the task would have room for the connection twice: as captured, and as awaited.
        let (connection, load) = (Box::pin(connection), Arc::clone(load));
        runtime.spawn(async move {
            connection.await;
            drop(load);
        });
    }
}

/// Moves the calling worker's event loop to a spare thread. The caller keeps this one until its task next yields.
pub(crate) fn hand_off() {
    if !Handle::try_current().is_ok_and(|handle| handle.runtime_flavor() == RuntimeFlavor::MultiThread) {
        return;
    }
    allocator::begin_scratch();
    // `block_in_place` offers the loop to a spare thread, but takes it back on return if it is lying free. A task that
    // runs on the loop proves that the spare thread has it, and holds it there until the return is over.
    let (started, has_started) = sync_channel::<()>(0);
    let (returned, has_returned) = sync_channel::<()>(0);
    tokio::task::block_in_place(|| {
        tokio::spawn(async move {
            drop(started);
            _ = has_returned.recv();
        });
        _ = has_started.recv_timeout(MAX_WAIT_FOR_SPARE);
    });
    drop(returned);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hand_off_ends_though_every_spare_thread_waits_for_its_caller() {
        let runtime = Builder::new_multi_thread().worker_threads(1).max_blocking_threads(1).build().unwrap();
        let ((lock, unlocked), (done, is_done)) = (sync_channel::<()>(0), sync_channel(1));
        runtime.spawn_blocking(move || unlocked.recv());
        runtime.spawn(async move {
            hand_off();
            done.send(())
        });
        let outcome = is_done.recv_timeout(Duration::from_secs(30));
        drop(lock);
        assert_eq!(outcome, Ok(()));
    }
}
