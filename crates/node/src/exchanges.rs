//! The connections that MIGRATE opens, and keeps for a while for the next one.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ochre_config::Config;
use ochre_engine::{Exchange, ExchangeError, ExchangeOutcome};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep, timeout};

use crate::link::{self, Link};

/// What a connection has been told first. It can serve any exchange that would say the same.
#[derive(PartialEq)]
struct Setting {
    host: String,
    port: u16,
    preamble: Vec<Vec<u8>>,
}

struct Idle {
    setting: Setting,
    link: BufReader<Link>,
    since: Instant,
}

const MAX_IDLE: usize = 64;
const IDLE_TIME: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: u64 = 4096;

/// The caller holds locks for which the workers may be waiting, so their event loops cannot be counted on.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("migrator").enable_all().build()?;
    runtime.spawn(async {
        loop {
            sleep(IDLE_TIME / 10).await;
            IDLE.lock().retain(|idle| idle.since.elapsed() < IDLE_TIME);
        }
    });
    Ok(runtime)
});
static IDLE: Mutex<VecDeque<Idle>> = Mutex::new(VecDeque::new());

pub(crate) fn idle_connections() -> usize {
    IDLE.lock().len()
}

/// Blocks this thread.
pub(crate) fn exchange(exchange: Exchange<'_>, config: Arc<Config>) -> ExchangeOutcome {
    let Exchange { host, port, preamble, requests, count, timeout: patience } = exchange;
    let (Ok(runtime), Ok(host), Some(port)) = (&*RUNTIME, String::from_utf8(host.to_vec()), port) else {
        return (Vec::new(), Some(ExchangeError::Writing));
    };
    let (setting, (sender, outcome)) = (Setting { host, port, preamble }, sync_channel(1));
    runtime.spawn(async move {
        let mut replies = Vec::new();
        let talk = async {
            let mut link = match take_idle(&setting).await {
                Some(link) => link,
                None => open(&setting, &config, patience).await?,
            };
            ask(&mut link, &requests, count, patience, &mut replies).await?;
            let mut idle = IDLE.lock();
            idle.truncate(MAX_IDLE - 1);
            idle.push_front(Idle { setting, link, since: Instant::now() });
            Ok(())
        };
        let failure = talk.await.err();
        _ = sender.send((replies, failure));
    });
    outcome.recv().expect("an exchange does not panic")
}

/// One that the other side has closed is passed over, since a request must never be sent twice.
async fn take_idle(setting: &Setting) -> Option<BufReader<Link>> {
    let position = |idle: &VecDeque<Idle>| idle.iter().position(|idle| idle.setting == *setting);
    let mut link = {
        let mut idle = IDLE.lock();
        position(&idle).and_then(|index| idle.remove(index))?.link
    };
    tokio::select! {
        biased;
        _ = link.fill_buf() => None,
        () = async {} => Some(link),
    }
}

/// Nothing is sent after a preamble that has failed, or it could reach the wrong database.
async fn open(setting: &Setting, config: &Config, patience: Duration) -> Result<BufReader<Link>, ExchangeError> {
    let link = timeout(patience, link::connect(&setting.host, setting.port, config, config.tls_cluster)).await;
    let (mut link, mut replies) =
        (BufReader::new(link.ok().and_then(Result::ok).ok_or(ExchangeError::Writing)?), Vec::new());
    ask(&mut link, &setting.preamble.concat(), setting.preamble.len(), patience, &mut replies).await?;
    replies.into_iter().find_map(Result::err).map_or(Ok(link), |text| Err(ExchangeError::Refused(text)))
}

/// `patience` is for each step forward, not for the whole.
async fn ask(
    link: &mut BufReader<Link>,
    mut requests: &[u8],
    count: usize,
    patience: Duration,
    replies: &mut Vec<Result<(), Vec<u8>>>,
) -> Result<(), ExchangeError> {
    while !requests.is_empty() {
        let written = timeout(patience, link.write(requests)).await.ok().and_then(Result::ok);
        requests = &requests[written.ok_or(ExchangeError::Writing)?..];
    }
    timeout(patience, link.flush()).await.ok().and_then(Result::ok).ok_or(ExchangeError::Writing)?;
    for _ in 0..count {
        let mut line = Vec::new();
        _ = timeout(patience, (&mut *link).take(MAX_REPLY_BYTES).read_until(b'\n', &mut line)).await;
        replies.push(match line.strip_suffix(b"\r\n") {
            Some([b'+', ..]) => Ok(()),
            Some([b'-', text @ ..]) => Err(text.to_vec()),
            _ => return Err(ExchangeError::Reading),
        });
    }
    Ok(())
}
