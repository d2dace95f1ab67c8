//! The HTTP port: metrics for Prometheus, probes, and a read-only dashboard.
//!
//! One thread serves the connections and answers the probes, so those never wait for a command. All data comes from real
//! commands, which a few further threads run through an [`Inspector`](ochre_engine::Inspector) that has logged in as the
//! request's user. Nothing here decides who may see what.
#![forbid(unsafe_code)]

mod guard;
mod metrics;
mod panels;
mod report;
mod routes;
mod visit;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{io, net, thread};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use ochre_engine::{Engine, Peer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tracing::{debug, info};

use crate::routes::Site;

/// The most descriptors that serving takes, beside the listening sockets.
pub const DESCRIPTORS: usize = MAX_CONNECTIONS + 4;

/// One more closes the oldest, so that connections that say nothing cannot keep a probe out.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 32 * 1024;
/// For the head of a request to arrive, and so also for an idle connection.
const HEAD_TIME: Duration = Duration::from_secs(10);
/// An idle thread stays this long, so that no scrape has to start one.
const THREAD_REST: Duration = Duration::from_secs(3600);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Begins and ends a time in which the calling thread's allocations evict no keys.
#[derive(Clone, Copy)]
pub struct Scratch {
    pub begin: fn(),
    pub end: fn(),
}

/// Serves non-blocking sockets until the process ends.
pub fn start(engine: &Arc<Engine>, sockets: Vec<net::TcpListener>, scratch: Scratch) -> io::Result<()> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.thread_name("http").max_blocking_threads(routes::MAX_THREADS).thread_keep_alive(THREAD_REST);
    let runtime = builder.enable_all().build()?;
    let mut listeners = Vec::new();
    for socket in sockets {
        info!("The dashboard is at http://{}/", socket.local_addr()?);
        let _entered = runtime.enter();
        listeners.push(TcpListener::from_std(socket)?);
    }
    let site = Arc::new(Site::new(engine, scratch));
    thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(accept(site, listeners))).map(drop)
}

async fn accept(site: Arc<Site>, mut listeners: Vec<TcpListener>) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        // Each gets to be the first in turn.
        listeners.rotate_left(1);
        let next = |cx: &mut Context<'_>| {
            listeners.iter().map(|listener| listener.poll_accept(cx)).find(Poll::is_ready).unwrap_or(Poll::Pending)
        };
        match poll_fn(next).await {
            Ok((stream, address)) => {
                connections.retain(|connection| !connection.is_finished());
                if connections.len() == MAX_CONNECTIONS
                    && let Some(oldest) = connections.pop_front()
                {
                    oldest.abort();
                    _ = oldest.await;
                }
                connections.push_back(tokio::spawn(serve(Arc::clone(&site), stream, address)));
            }
            Err(error) => {
                debug!("Cannot accept an HTTP connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn serve(site: Arc<Site>, stream: TcpStream, address: SocketAddr) {
    _ = stream.set_nodelay(true);
    let peer = Peer {
        address: address.to_string(),
        local_address: stream.local_addr().map(|address| address.to_string()).unwrap_or_default(),
        ip: Some(address.ip()),
        descriptor: stream.as_raw_fd(),
        ..Peer::default()
    };
    let service = service_fn(|request: hyper::Request<_>| {
        let response = Arc::clone(&site).answer(request.into_parts().0, peer.clone());
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD_BYTES).half_close(true);
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
        debug!("An HTTP connection failed: {error}");
    }
}
