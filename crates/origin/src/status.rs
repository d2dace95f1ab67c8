//! ORIGIN STATUS, and the section of INFO.

use std::sync::atomic::{AtomicU64, Ordering};

use ochre_engine::RowId;
use ochre_resp::Value;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Driver, Source};

#[derive(Default)]
pub(crate) struct Figures {
    pub(crate) loads: AtomicU64,
    pub(crate) written_rows: AtomicU64,
    pub(crate) followed_changes: AtomicU64,
    pub(crate) drops: AtomicU64,
    pub(crate) errors: AtomicU64,
    pub(crate) last_error: Mutex<Option<String>>,
    pub(crate) feeds: AtomicU64,
}

/// Since when something has been left to do.
#[derive(Default)]
pub(crate) struct Lag(Mutex<Option<Instant>>);

type Reading = fn(&Source) -> u64;

/// Each has its name in ORIGIN STATUS and in INFO, which adds them up.
const COUNTS: [(&str, &str, Reading); 7] = [
    ("down", "origin_down", |it| it.pool.is_down().into()),
    ("following", "origin_following", |it| it.figures.feeds.load(Ordering::Relaxed)),
    ("loads", "origin_loads", |it| it.figures.loads.load(Ordering::Relaxed)),
    ("written-rows", "origin_written_rows", |it| it.figures.written_rows.load(Ordering::Relaxed)),
    ("followed-changes", "origin_followed_changes", |it| it.figures.followed_changes.load(Ordering::Relaxed)),
    ("drops", "origin_drops", |it| it.figures.drops.load(Ordering::Relaxed)),
    ("errors", "origin_errors", |it| it.figures.errors.load(Ordering::Relaxed)),
];

/// INFO has the greatest of each.
const LAGS: [(&str, &str, Reading); 2] = [
    ("follow-lag-ms", "origin_follow_lag_ms", |it| it.feed_lag.ms()),
    ("flush-lag-ms", "origin_flush_lag_ms", |it| it.flush_lag.ms()),
];

impl Lag {
    pub(crate) fn fall_behind(&self, since: Instant) {
        self.0.lock().get_or_insert(since);
    }

    pub(crate) fn catch_up(&self) {
        *self.0.lock() = None;
    }

    fn ms(&self) -> u64 {
        self.0.lock().map_or(0, |since| since.elapsed().as_millis() as u64)
    }
}

impl Driver {
    pub(crate) fn totals(&self) -> Vec<(&'static str, u64)> {
        let [pending, failed] = self.rows.counts().map(|count| count as u64);
        let counts = COUNTS.map(|(_, name, read)| (name, self.sources.iter().map(read).sum()));
        let lags = LAGS.map(|(_, name, read)| (name, self.sources.iter().map(read).max().unwrap_or(0)));
        [&counts[..], &lags, &[("origin_pending_rows", pending), ("origin_failed_rows", failed)]].concat()
    }

    pub(crate) fn describe(&self) -> Value {
        let (pending, failed) = (self.rows.pending(), self.rows.failed());
        let number = |number: u64| Value::Integer(number.cast_signed());
        let mapping = |index: usize| {
            let (mapping, count) =
                (&self.mappings[index], |rows: &[RowId]| rows.iter().filter(|it| it.map == index).count());
            Value::map([
                ("pattern", Value::bulk(mapping.map.pattern())),
                ("db", number(mapping.map.db.into())),
                ("table", Value::bulk(&*mapping.map.table)),
                ("write", Value::bulk(mapping.map.write.to_string())),
                ("follow", number(mapping.map.follows.into())),
                ("pending-rows", number(count(&pending) as u64)),
                ("failed-rows", number(count(&failed) as u64)),
                ("warming", number(mapping.is_warming.load(Ordering::Relaxed).into())),
                ("warmed-rows", number(mapping.warmed.load(Ordering::Relaxed))),
            ])
        };
        let source = |(index, source): (usize, &Source)| {
            let names =
                [("name", Value::bulk(&*source.name)), ("address", Value::bulk(source.pool.address.to_string()))];
            let figures = COUNTS.iter().chain(&LAGS).map(|(name, _, read)| (*name, number(read(source))));
            Value::map(names.into_iter().chain(figures).chain([
                ("last-error", source.figures.last_error.lock().clone().map_or(Value::Null, Value::bulk)),
                ("mappings", Value::Array(self.maps_of(index).map(mapping).collect())),
            ]))
        };
        Value::Array(self.sources.iter().enumerate().map(source).collect())
    }
}
