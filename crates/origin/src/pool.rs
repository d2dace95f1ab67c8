//! The connections to one database.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::address::Address;
use crate::database::{Connection, Failure};

pub(crate) struct Pool {
    pub(crate) address: Address,
    pub(crate) timeout: Duration,
    permits: Semaphore,
    idle: Mutex<Vec<Connection>>,
    outage: Mutex<Option<Outage>>,
}

/// Until `retry_at`, all who would connect get the last failure at once.
struct Outage {
    failure: Failure,
    pause: Duration,
    retry_at: Instant,
}

const MAX_CONNECTIONS: usize = 8;
const MIN_PAUSE: Duration = Duration::from_millis(25);
pub(crate) const MAX_PAUSE: Duration = Duration::from_millis(400);

impl Pool {
    pub(crate) fn new(address: Address, timeout: Duration) -> Self {
        Self {
            address,
            timeout,
            permits: Semaphore::new(MAX_CONNECTIONS),
            idle: Mutex::default(),
            outage: Mutex::default(),
        }
    }

    pub(crate) fn is_down(&self) -> bool {
        self.outage.lock().is_some()
    }

    /// Runs `work` once more if its connection had died while idle. A transaction that it leaves open never commits.
    pub(crate) async fn with<T>(
        &self,
        work: impl AsyncFn(&mut Connection) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let deadline = Instant::now() + self.timeout;
        let _permit = timeout_at(deadline, self.permits.acquire()).await.map_err(|_| Failure::Late)?;
        loop {
            let idle = self.idle.lock().pop();
            let was_idle = idle.is_some();
            let mut connection = match idle {
                Some(connection) => connection,
                None => self.connect(deadline).await?,
            };
            let outcome = timeout_at(deadline, work(&mut connection)).await.unwrap_or(Err(Failure::Late));
            let is_usable = match outcome {
                _ if connection.is_committing => return Err(Failure::InDoubt),
                Ok(_) => true,
                Err(Failure::Lost(_)) if was_idle => {
                    self.idle.lock().clear();
                    continue;
                }
                Err(Failure::Lost(_) | Failure::Late) => false,
                Err(_) => matches!(timeout_at(deadline, connection.run("ROLLBACK")).await, Ok(Ok(()))),
            };
            self.idle.lock().extend(is_usable.then_some(connection));
            return outcome;
        }
    }

    async fn connect(&self, deadline: Instant) -> Result<Connection, Failure> {
        if let Some(outage) = &mut *self.outage.lock() {
            if Instant::now() < outage.retry_at {
                return Err(outage.failure.clone());
            }
            outage.retry_at = Instant::now() + outage.pause;
        }
        let late = || Err(Failure::Down(format!("{}: {}", self.address, Failure::Late)));
        let outcome =
            timeout_at(deadline, Connection::open(&self.address, self.timeout)).await.unwrap_or_else(|_| late());
        let mut outage = self.outage.lock();
        let pause = outage.as_ref().map_or(MIN_PAUSE, |outage| MAX_PAUSE.min(2 * outage.pause));
        *outage = outcome.as_ref().err().map(|failure| Outage {
            failure: failure.clone(),
            pause,
            retry_at: Instant::now() + pause,
        });
        outcome
    }
}
