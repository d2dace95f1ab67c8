//! Change feeds.
//!
//! Both databases can tell of a commit a moment before other sessions see it, so a load that begins after the invalidation
//! could still find the old row. Each change is therefore applied twice, the second time as an *echo*.
//!
//! A feed's position is a key, written once all before it has echoed. So any file or replica has a position that fits its
//! rows. If the database cannot go on from there, or the tables have changed, the cached rows are dropped.

mod binlog;
mod logical;
mod pgoutput;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use ochre_engine::{RowId, Rows};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};
use xxhash_rust::xxh3::xxh3_64;

use self::binlog::Binlog;
use self::logical::Logical;
use crate::address::Dialect;
use crate::database::Failure;
use crate::pool::MAX_PAUSE;
use crate::table::Table;
use crate::{Driver, Source};

/// The followed mappings of an origin, each with its table.
type Tables = [(usize, Arc<Table>)];

enum Feed {
    Logical(Box<Logical>),
    Binlog(Box<Binlog>),
}

enum News {
    Row(RowId),
    /// Any row of a mapping may have changed.
    Table(usize),
    /// A place to resume from, and when the transaction before it committed. Without one, the feed is idle.
    Position(String, Option<SystemTime>),
}

const ECHO_DELAY: Duration = Duration::from_millis(250);
/// Beyond this many, the feed is not read.
const MAX_ECHOES: usize = 100_000;
const TICK: Duration = Duration::from_millis(25);
const STORE_PERIOD: Duration = Duration::from_millis(500);
const REVIEW_PERIOD: Duration = Duration::from_secs(3);
/// Making a slot waits for all open transactions.
const OPEN_TIME: Duration = Duration::from_secs(60);

impl Driver {
    pub(crate) async fn keep_following(self: Arc<Self>, index: usize) {
        let (source, mut may_resume, mut pause) = (&self.sources[index], true, TICK);
        loop {
            let term = self.await_term().await;
            source.feed_lag.fall_behind(Instant::now());
            let Err(failure) = self.follow(index, term, &mut may_resume).await;
            let was_following = source.figures.feeds.swap(0, Ordering::Relaxed) > 0;
            pause = if was_following && may_resume { TICK } else { MAX_PAUSE.min(2 * pause) };
            if matches!(failure, Failure::Demoted) {
                source.feed_lag.catch_up();
            } else {
                source.feed_lag.fall_behind(Instant::now());
                source.note(&failure);
            }
            sleep(pause).await;
        }
    }

    async fn follow(&self, index: usize, term: u64, may_resume: &mut bool) -> Result<Infallible, Failure> {
        let (source, tables) = (&self.sources[index], self.followed_tables(index).await?);
        let shapes = tables.iter().map(|(map, table)| {
            let map = &self.mappings[*map].map;
            format!("{} {} {} {} {:?}\n", map.db, map.pattern(), map.key_column, table.identity, table.columns)
        });
        let shape = format!("{:016x} ", xxh3_64(String::from_iter(shapes).as_bytes()));
        let stored = self.in_cache(|rows| rows.position(&source.name)).await?.and_then(|it| String::from_utf8(it).ok());
        let from = stored.as_deref().and_then(|stored| stored.strip_prefix(&shape)).filter(|_| *may_resume);
        let (mut feed, fresh) =
            timeout(OPEN_TIME, Feed::open(source, &tables, from)).await.map_err(|_| Failure::Late)??;
        if let Some(position) = fresh {
            if stored.is_some() {
                warn!("The changes of the origin {} cannot be resumed, so its cached rows are dropped", source.name);
            }
            for (map, _) in &tables {
                self.apply(source, &News::Table(*map)).await?;
            }
            self.in_cache(|rows| rows.set_position(&source.name, &format!("{shape}{position}"))).await?;
        }
        *may_resume = true;
        info!("Following the changes of the origin {}", source.name);
        source.figures.feeds.store(1, Ordering::Relaxed);
        source.feed_lag.catch_up();
        // A slow answer here must not hold the changes up.
        let review = async {
            let mut has_failed = false;
            loop {
                sleep(REVIEW_PERIOD).await;
                let outcome = self.followed_tables(index).await;
                let had_failed = std::mem::replace(&mut has_failed, outcome.is_err());
                match outcome {
                    // A feed that is cut off looks like an idle one.
                    Err(failure) if had_failed => return failure,
                    Ok(now) if now != tables => return Failure::Refused("a followed table has been altered".into()),
                    Ok(_) if source.pool.address.dialect == Dialect::Postgres && !logical::is_active(source).await => {
                        return Failure::Lost("the replication slot is no longer active".into());
                    }
                    _ => {}
                }
            }
        };
        tokio::select! {
            failure = review => Err(failure),
            Err(failure) = self.relay(source, &mut feed, (&tables, &shape), term) => {
                *may_resume = !matches!(failure, Failure::Refused(_));
                Err(failure)
            }
        }
    }

    async fn relay(
        &self,
        source: &Source,
        feed: &mut Feed,
        (tables, shape): (&Tables, &str),
        term: u64,
    ) -> Result<Infallible, Failure> {
        let (mut echoes, mut reached) = (VecDeque::<(Instant, News)>::new(), None);
        let (mut stored_at, mut heard_at) = (Instant::now(), Instant::now());
        while self.rows.term() == Some(term) {
            let outcome = if echoes.len() < MAX_ECHOES {
                timeout(TICK, feed.next(tables)).await.ok()
            } else {
                sleep(TICK).await;
                None
            };
            for news in outcome.transpose()?.into_iter().flatten() {
                heard_at = Instant::now();
                self.apply(source, &news).await?;
                if let News::Position(_, time) = &news {
                    let age = time.and_then(|time| time.elapsed().ok());
                    source.feed_lag.catch_up();
                    age.and_then(|age| heard_at.checked_sub(age))
                        .into_iter()
                        .for_each(|it| source.feed_lag.fall_behind(it));
                } else {
                    source.figures.followed_changes.fetch_add(1, Ordering::Relaxed);
                }
                echoes.push_back((Instant::now() + ECHO_DELAY, news));
            }
            if heard_at.elapsed() > ECHO_DELAY {
                source.feed_lag.catch_up();
            }
            while let Some((_, news)) = echoes.pop_front_if(|(due, _)| *due <= Instant::now()) {
                match news {
                    News::Position(position, _) => reached = Some(position),
                    news => self.apply(source, &news).await?,
                }
            }
            if let Some(position) = reached.take_if(|_| stored_at.elapsed() > STORE_PERIOD) {
                self.in_cache(|rows| rows.set_position(&source.name, &format!("{shape}{position}"))).await?;
                if let Feed::Logical(feed) = feed {
                    feed.acknowledge(&position);
                }
                stored_at = Instant::now();
            }
        }
        Err(Failure::Demoted)
    }

    async fn apply(&self, source: &Source, news: &News) -> Result<(), Failure> {
        match news {
            News::Row(row) => self.in_cache(|rows| rows.invalidate(row)).await?,
            News::Table(map) => {
                source.figures.drops.fetch_add(1, Ordering::Relaxed);
                for part in 0..Rows::PARTS {
                    self.in_cache(|rows| rows.drop_part(*map, part)).await?;
                    yield_now().await;
                }
            }
            News::Position(..) => {}
        }
        Ok(())
    }

    async fn followed_tables(&self, source: usize) -> Result<Vec<(usize, Arc<Table>)>, Failure> {
        let mut tables = Vec::new();
        for map in self.maps_of(source).filter(|&map| self.mappings[map].map.follows) {
            let describe = async |connection: &mut _| self.mappings[map].describe(connection).await;
            tables.push((map, self.sources[source].pool.with(describe).await?));
        }
        Ok(tables)
    }
}

impl Feed {
    /// Also gives where it starts, if that is not `from`.
    async fn open(source: &Source, tables: &Tables, from: Option<&str>) -> Result<(Self, Option<String>), Failure> {
        match source.pool.address.dialect {
            Dialect::Postgres => {
                Logical::open(source, tables, from).await.map(|(it, at)| (Self::Logical(Box::new(it)), at))
            }
            Dialect::MySql => Binlog::open(source, tables, from).await.map(|(it, at)| (Self::Binlog(Box::new(it)), at)),
        }
    }

    /// Nothing is lost if this is dropped. After a refusal, the feed cannot be resumed.
    async fn next(&mut self, tables: &Tables) -> Result<Vec<News>, Failure> {
        match self {
            Self::Logical(feed) => feed.next(tables).await,
            Self::Binlog(feed) => feed.next(tables).await,
        }
    }
}
