//! Write-back. A change holds a column's value and not an increment, so writing it twice does no harm.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ochre_engine::{Changes, RowId};
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::database::Failure;
use crate::pool::MAX_PAUSE;
use crate::{Driver, RECHECK};

type Batch = [(RowId, Changes)];

/// One pass over the pending rows of an origin.
#[derive(Default)]
struct Round {
    term: u64,
    /// The rows that have failed in this round and in the last, each with how often in a row it was rejected.
    strikes: BTreeMap<RowId, u32>,
    earlier: BTreeMap<RowId, u32>,
    /// For each mapping, how many statements in a row have failed for no fault of a row's.
    failures: BTreeMap<usize, u32>,
    is_incomplete: bool,
}

/// A statement compares each of its rows with each.
const MAX_BATCH_ROWS: usize = 200;
const MAX_BATCH_PARAMETERS: usize = 20_000;
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_STRIKES: u32 = 3;
/// Halving finds one locked row in fewer. After this many, the whole table is taken to be at fault.
const MAX_FAILURES: u32 = 10;

impl Driver {
    pub(crate) async fn keep_flushing(self: Arc<Self>, source: usize) {
        let (mut round, lag) = (Round::default(), &self.sources[source].flush_lag);
        loop {
            let start = Instant::now();
            while start.elapsed() < Duration::from_millis(self.engine.config().origin_flush_interval) {
                sleep(RECHECK).await;
            }
            round = Round { term: self.await_term().await, earlier: round.strikes, ..Round::default() };
            let start = Instant::now();
            let rows =
                Vec::from_iter(self.rows.pending().into_iter().filter(|row| self.mappings[row.map].source == source));
            if rows.is_empty() {
                lag.catch_up();
                continue;
            }
            lag.fall_behind(start);
            for rows in rows.chunks(MAX_BATCH_ROWS) {
                if self.flush(source, rows, &mut round).await.is_err() {
                    round.is_incomplete = true;
                    break;
                }
            }
            if round.is_incomplete { sleep(MAX_PAUSE).await } else { lag.catch_up() }
        }
    }

    /// It fails if no other row could be written either.
    async fn flush(&self, source: usize, rows: &[RowId], round: &mut Round) -> Result<(), Failure> {
        let _no_deletion = self.sources[source].flushing.write().await;
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for row in rows {
            let changes = self.in_cache(|rows| rows.changes(row)).await?;
            // A row that has failed before goes alone.
            let kind = (round.earlier.get(row).map(|_| row), row.map, Vec::from_iter(changes.keys().cloned()));
            groups.entry(kind).or_default().extend((!changes.is_empty()).then(|| (row.clone(), changes)));
        }
        for group in groups.values().filter(|group| !group.is_empty()) {
            let bytes = group.iter().map(|(_, changes)| changes.values().flatten().map(Vec::len).sum::<usize>()).max();
            let len =
                (MAX_BATCH_PARAMETERS / (2 * group[0].1.len() + 1)).min(MAX_BATCH_BYTES / (1 + bytes.unwrap_or(0)));
            let mut batches = Vec::from_iter(group.chunks(len.max(1)));
            let failures = round.failures.entry(group[0].0.map).or_default();
            while let Some(batch) = batches.pop().filter(|_| *failures < MAX_FAILURES) {
                let Err(failure) = self.write_batch(batch, round.term).await else {
                    *failures = 0;
                    continue;
                };
                let is_rejected = matches!(failure, Failure::Rejected(_));
                (*failures, round.is_incomplete) = (*failures + u32::from(!is_rejected), true);
                match (batch, &failure) {
                    (_, Failure::Down(_) | Failure::Demoted) => return Err(failure),
                    ([(row, changes)], _) => match round.earlier.get(row).unwrap_or(&0) + u32::from(is_rejected) {
                        count @ ..MAX_STRIKES => _ = round.strikes.insert(row.clone(), count),
                        _ => {
                            self.in_cache(|rows| rows.fail(row, changes, &failure.text())).await?;
                            warn!("The origin {} keeps rejecting a row: see ORIGIN FAILED", self.sources[source].name);
                        }
                    },
                    _ => batches.extend(batch.chunks(batch.len().div_ceil(2))),
                }
            }
        }
        Ok(())
    }

    /// The rows are read back, since the database may have rounded a value or filled in others.
    async fn write_batch(&self, batch: &Batch, term: u64) -> Result<(), Failure> {
        let (map, leases) = (batch[0].0.map, Vec::from_iter(batch.iter().map(|(row, _)| self.lease_if_cached(row))));
        let rows = Vec::from_iter(batch.iter().map(|(row, changes)| (&row.id[..], changes)));
        let ids = Vec::from_iter(rows.iter().map(|(id, _)| *id));
        let stored = self.with_table(map, async |connection, table| {
            connection.run("BEGIN").await?;
            if rows.len() == 1 || !table.update(connection, &rows).await? {
                for (id, changes) in &rows {
                    table.put(connection, id, changes).await?;
                }
            }
            let stored = BTreeMap::from_iter(table.select(connection, &ids, "").await?);
            let is_lost =
                |(id, changes): &(&[u8], &Changes)| !stored.contains_key(*id) && changes.values().any(Option::is_some);
            if stored.keys().any(|own| !ids.contains(&&own[..])) || rows.iter().any(is_lost) {
                return Err(table.misspelled());
            } else if self.rows.term() != Some(term) {
                return Err(Failure::Demoted);
            }
            connection.commit().await.and(Ok(stored))
        });
        let stored = stored.await?;
        self.source_of(map).figures.written_rows.fetch_add(batch.len() as u64, Ordering::Relaxed);
        for ((row, changes), lease) in batch.iter().zip(leases) {
            self.in_cache(|rows| rows.settle(row, changes, lease.map(|lease| (lease, stored.get(&row.id).cloned()))))
                .await?;
        }
        Ok(())
    }

    fn lease_if_cached(&self, row: &RowId) -> Option<ochre_engine::Lease> {
        self.rows.is_cached(row)?.then(|| self.rows.lease(row))?
    }
}
