//! Write-through, and ORIGIN DELETE. Each is a transaction that reads the row under a lock, so the cache plays no part in its answer.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use ochre_engine::{Changes, Edit, Fields, RowId};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use crate::Driver;
use crate::database::{Connection, Failure};
use crate::table::Table;

/// For each row that is being written, how many writes there are, and what ends with the last.
#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<RowId, (usize, oneshot::Receiver<()>)>>);

pub(crate) struct Turn {
    previous: Option<oneshot::Receiver<()>>,
    _own: oneshot::Sender<()>,
}

impl Turns {
    pub(crate) fn queue(&self, row: &RowId) -> Turn {
        let (mut rows, (own, end)) = (self.0.lock(), oneshot::channel());
        let (writes, previous) = rows.remove(row).unzip();
        rows.insert(row.clone(), (writes.unwrap_or(0) + 1, end));
        Turn { previous, _own: own }
    }

    fn leave(&self, row: &RowId) {
        let mut rows = self.0.lock();
        let (writes, end) = rows.remove(row).expect("it has queued");
        rows.extend((writes > 1).then(|| (row.clone(), (writes - 1, end))));
    }
}

impl Driver {
    pub(crate) async fn write_through(&self, row: &RowId, edit: &Edit, mut turn: Turn) -> Result<i64, String> {
        let (source, start) = (self.source_of(row.map), Instant::now());
        if let Some(previous) = turn.previous.take() {
            _ = previous.await;
        }
        // Those behind a write that has hung must not each wait as long again.
        let outcome =
            if start.elapsed() < source.pool.timeout { self.commit(row, edit).await } else { Err(Failure::Late) };
        self.turns.leave(row);
        outcome.map_err(|failure| source.error(&failure))
    }

    async fn commit(&self, row: &RowId, edit: &Edit) -> Result<i64, Failure> {
        let (source, deletes) = (self.source_of(row.map), matches!(edit, Edit::Delete));
        let _no_flush = match deletes {
            true => Some(timeout(source.pool.timeout, source.flushing.read()).await.map_err(|_| Failure::Late)?),
            false => None,
        };
        let lease = self.rows.lease(row);
        let outcome =
            self.with_table(row.map, async |connection, table| transact(connection, table, &row.id, edit).await).await;
        let stored = match &outcome {
            Ok((_, fields)) => lease.map(|lease| (lease, fields.clone())),
            Err(Failure::InDoubt) => None,
            Err(failure) => return Err(failure.clone()),
        };
        source.figures.written_rows.fetch_add(1, Ordering::Relaxed);
        // On a server that has become a replica, the cache is no longer this one's to mend.
        _ = match deletes && outcome.is_ok() {
            true => self.in_cache(|rows| rows.forget(row)).await,
            false => self.in_cache(|rows| rows.settle(row, &Changes::new(), stored.clone())).await,
        };
        outcome.map(|(answer, _)| answer)
    }
}

/// Gives the answer, and the row as it is then.
async fn transact(
    connection: &mut Connection,
    table: &Table,
    id: &[u8],
    edit: &Edit,
) -> Result<(i64, Option<Fields>), Failure> {
    connection.run("BEGIN").await?;
    let old = table.select_one(connection, id, " FOR UPDATE").await?.unwrap_or_default();
    let answer = match edit {
        Edit::Delete => table.delete(connection, id).await?.cast_signed(),
        Edit::Change(changes) => {
            table.put(connection, id, changes).await?;
            changes.iter().filter(|(field, value)| old.contains_key(*field) != value.is_some()).count() as i64
        }
        Edit::Add(field, increment) => {
            let number = old.get(field).map_or(Some(0), |text| str::from_utf8(text).ok()?.parse::<i64>().ok());
            let number = number.ok_or(Failure::Rejected("hash value is not an integer".into()))?;
            let sum = number
                .checked_add(*increment)
                .ok_or(Failure::Rejected("increment or decrement would overflow".into()))?;
            table.put(connection, id, &[(field.clone(), Some(sum.to_string().into()))].into()).await?;
            sum
        }
    };
    let new = table.select_one(connection, id, "").await?;
    connection.commit().await.and(Ok((answer, new)))
}
