//! Read-through, write-through, write-back and change feeds, for PostgreSQL and MySQL.
//!
//! All of it runs as tasks of one thread, which reaches the keyspace through [`Rows`]. It keeps nothing that a restart or a
//! failover would miss: pending changes and the feeds' positions are keys.
#![forbid(unsafe_code)]

mod address;
mod database;
mod flushing;
mod following;
mod loading;
mod pool;
mod status;
mod table;
mod writing;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use ochre_config::{OriginMap, WriteMode};
use ochre_engine::{Backing, Changes, Edit, Engine, Load, RowId, Rows, Ticket};
use ochre_resp::Value;
use parking_lot::Mutex;
use tokio::sync::{RwLock, mpsc};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;
use tracing::warn;

use self::address::Address;
use self::database::{Connection, Failure};
use self::pool::Pool;
use self::status::{Figures, Lag};
use self::table::Table;
use self::writing::Turns;

/// Attaches the origins of the engine's parameters, if there are any. It connects to none yet.
pub fn start(engine: &Arc<Engine>) -> io::Result<()> {
    let (config, (jobs, queue)) = (engine.config(), mpsc::unbounded_channel());
    if config.origin_map.is_empty() {
        return Ok(());
    }
    let timeout = Duration::from_millis(config.origin_timeout);
    let source = |origin: &ochre_config::Origin| {
        let address = Address::parse(&origin.url).map_err(|cause| format!("the URL of {}: {cause}", origin.name));
        let (figures, flushing, feed_lag, flush_lag) = Default::default();
        let (name, pool) = (origin.name.clone(), Pool::new(address.map_err(io::Error::other)?, timeout));
        Ok(Source { name, pool, figures, flushing, feed_lag, flush_lag })
    };
    let mapping = |map: &OriginMap| {
        let source = config.origin.iter().position(|origin| origin.name == map.origin).expect("the origin was checked");
        Mapping { map: map.clone(), source, table: Mutex::default(), is_warming: false.into(), warmed: 0.into() }
    };
    let driver = Arc::new(Driver {
        engine: Arc::clone(engine),
        rows: Rows::new(engine),
        sources: config.origin.iter().map(source).collect::<io::Result<_>>()?,
        mappings: config.origin_map.iter().map(mapping).collect(),
        turns: Turns::default(),
        jobs,
    });
    engine.attach_backing(Arc::<Driver>::clone(&driver));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let run = move || LocalSet::new().block_on(&runtime, driver.run(queue));
    thread::Builder::new().name("origin".into()).spawn(run).map(drop)
}

struct Driver {
    engine: Arc<Engine>,
    rows: Rows,
    sources: Vec<Source>,
    mappings: Vec<Mapping>,
    turns: Turns,
    /// Each stands for a client that waits, a lease or a mapping, which bounds them.
    jobs: mpsc::UnboundedSender<Job>,
}

/// One database.
struct Source {
    name: String,
    pool: Pool,
    figures: Figures,
    /// A flush has it alone, so that no deletion comes between its reading of a change and its commit.
    flushing: RwLock<()>,
    feed_lag: Lag,
    flush_lag: Lag,
}

struct Mapping {
    map: OriginMap,
    source: usize,
    /// With the time until which it is trusted.
    table: Mutex<Option<(Arc<Table>, Instant)>>,
    is_warming: AtomicBool,
    warmed: AtomicU64,
}

enum Job {
    Load(Arc<Load>),
    Write(RowId, Edit, Arc<Ticket>),
    Warm(usize, u64),
}

/// How long a table's columns are taken to stay as they are.
const TABLE_TIME: Duration = Duration::from_secs(10);
const RECHECK: Duration = Duration::from_millis(10);

impl Backing for Driver {
    fn check(&self, row: &RowId, fields: &Changes) -> Result<bool, String> {
        let mapping = &self.mappings[row.map];
        let Some((table, _)) = mapping.table.lock().clone() else { return Ok(false) };
        table.check(&row.id, fields).map_err(|cause| self.sources[mapping.source].error(&cause)).and(Ok(true))
    }

    fn load(&self, load: Arc<Load>) {
        _ = self.jobs.send(Job::Load(load));
    }

    fn write(&self, row: RowId, edit: Edit, ticket: Arc<Ticket>) {
        _ = self.jobs.send(Job::Write(row, edit, ticket));
    }

    fn warm(&self, map: usize, limit: u64) -> Result<(), String> {
        if self.mappings[map].is_warming.swap(true, Ordering::Relaxed) {
            return Err("ERR that mapping is being warmed already".into());
        }
        _ = self.jobs.send(Job::Warm(map, limit));
        Ok(())
    }

    fn status(&self) -> Value {
        self.describe()
    }

    fn report(&self) -> Vec<(&'static str, u64)> {
        self.totals()
    }
}

impl Driver {
    async fn run(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Job>) {
        for source in 0..self.sources.len() {
            spawn_local(Arc::clone(&self).keep_describing(source));
            spawn_local(Arc::clone(&self).keep_flushing(source));
            if self.maps_of(source).any(|map| self.mappings[map].map.follows) {
                spawn_local(Arc::clone(&self).keep_following(source));
            }
        }
        while let Some(job) = queue.recv().await {
            let this = Arc::clone(&self);
            match job {
                Job::Load(load) => _ = spawn_local(async move { this.serve_load(&load).await }),
                Job::Warm(map, limit) => _ = spawn_local(async move { this.preload(map, limit).await }),
                Job::Write(row, edit, ticket) => {
                    let turn = this.turns.queue(&row);
                    spawn_local(async move { ticket.close(this.write_through(&row, &edit, turn).await) });
                }
            }
        }
    }

    fn maps_of(&self, source: usize) -> impl Iterator<Item = usize> {
        (0..self.mappings.len()).filter(move |&map| self.mappings[map].source == source)
    }

    fn source_of(&self, map: usize) -> &Source {
        &self.sources[self.mappings[map].source]
    }

    /// Names a wrong table or column at the start, and notices a new column of a table that is only written back to.
    async fn keep_describing(self: Arc<Self>, source: usize) {
        loop {
            self.await_term().await;
            let mut pause = TABLE_TIME;
            for map in self.maps_of(source) {
                if self.with_table(map, async |_, _| Ok(())).await.is_err() {
                    pause = Duration::from_secs(1);
                }
            }
            sleep(pause).await;
        }
    }

    async fn await_term(&self) -> u64 {
        loop {
            match self.rows.term() {
                Some(term) => return term,
                None => sleep(RECHECK).await,
            }
        }
    }

    /// Runs `work` within the time-out. It may be run again, unless it has begun to commit.
    async fn with_table<T>(
        &self,
        map: usize,
        work: impl AsyncFn(&mut Connection, &Arc<Table>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (mapping, source) = (&self.mappings[map], self.source_of(map));
        let attempt = async |connection: &mut Connection| {
            self.rows.term().ok_or(Failure::Demoted)?;
            let known = mapping.table.lock().clone().filter(|(_, until)| Instant::now() < *until);
            if let Some((table, _)) = known {
                match work(connection, &table).await {
                    // A column may have gone.
                    Err(Failure::Refused(_)) => connection.run("ROLLBACK").await?,
                    outcome => return outcome,
                }
            }
            let table = mapping.describe(connection).await?;
            work(connection, &table).await
        };
        source.pool.with(attempt).await.inspect_err(|failure| source.note(failure))
    }

    /// Waits out a pause of writes, unless this stops being the primary.
    async fn in_cache<T>(&self, work: impl Fn(&Rows) -> Option<T>) -> Result<T, Failure> {
        loop {
            match work(&self.rows) {
                Some(outcome) => return Ok(outcome),
                None => self.rows.term().ok_or(Failure::Demoted)?,
            };
            sleep(RECHECK).await;
        }
    }
}

impl Mapping {
    async fn describe(&self, connection: &mut Connection) -> Result<Arc<Table>, Failure> {
        let table = Arc::new(Table::describe(connection, &self.map).await?);
        if !table.has_unique_key && (self.map.write != WriteMode::None || self.map.follows) {
            let OriginMap { table, key_column, .. } = &self.map;
            return Err(Failure::Refused(format!(
                "{key_column} needs a primary key or a unique index of its own in {table}"
            )));
        }
        *self.table.lock() = Some((Arc::clone(&table), Instant::now() + TABLE_TIME));
        Ok(table)
    }
}

impl Source {
    /// For a client.
    fn error(&self, failure: &Failure) -> String {
        format!("ERR origin {}: {}", self.name, failure.text())
    }

    /// A row's own fault is only counted, since its text may hold data. Any other is logged, unless it repeats the last.
    fn note(&self, failure: &Failure) {
        self.figures.errors.fetch_add(1, Ordering::Relaxed);
        if !matches!(failure, Failure::Rejected(_) | Failure::Demoted) {
            let text = failure.text();
            if self.figures.last_error.lock().replace(text.clone()).is_none_or(|last| last != text) {
                warn!("The origin {} fails: {text}", self.name);
            }
        }
    }
}
