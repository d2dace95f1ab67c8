//! Read-through, and ORIGIN WARM.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ochre_engine::{Load, RowId};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::Driver;
use crate::database::Failure;

/// At most 5000 rows a second.
const PAGE_ROWS: u64 = 100;
const PAGE_PAUSE: Duration = Duration::from_millis(20);

impl Driver {
    pub(crate) async fn serve_load(&self, load: &Arc<Load>) {
        let (RowId { map, id }, source) = (&load.row, self.source_of(load.row.map));
        source.figures.loads.fetch_add(1, Ordering::Relaxed);
        let found = self.with_table(*map, async |connection, table| table.select_one(connection, id, "").await).await;
        let found = found.map_err(|failure| source.error(&failure));
        if !matches!(timeout(source.pool.timeout, self.in_cache(|rows| rows.land(load, &found))).await, Ok(Ok(()))) {
            self.rows.end(load, Ok(0));
        }
    }

    pub(crate) async fn preload(&self, map: usize, limit: u64) {
        let mapping = &self.mappings[map];
        mapping.warmed.store(0, Ordering::Relaxed);
        let (outcome, pattern) = (self.load_pages(map, limit).await, mapping.map.pattern());
        match outcome {
            Ok(()) => info!("Warming {pattern} is done, with {} rows", mapping.warmed.load(Ordering::Relaxed)),
            Err(failure) => warn!("Warming {pattern} has stopped: {}", failure.text()),
        }
        mapping.is_warming.store(false, Ordering::Relaxed);
    }

    /// A row is read after its lease was taken, so each page takes two queries.
    async fn load_pages(&self, map: usize, limit: u64) -> Result<(), Failure> {
        let (warmed, mut last) = (&self.mappings[map].warmed, None::<Vec<u8>>);
        while let count @ 1.. = PAGE_ROWS.min(limit - warmed.load(Ordering::Relaxed)) {
            let ids =
                self.with_table(map, async |link, table| table.ids_after(link, last.as_deref(), count).await).await?;
            let mut leases = Vec::new();
            for row in ids.iter().map(|id| RowId { map, id: id.clone() }) {
                if !self.in_cache(|rows| rows.is_cached(&row)).await? {
                    leases.extend(self.rows.lease(&row).map(|lease| (row, lease)));
                }
            }
            let (wanted, mut found) = (Vec::from_iter(leases.iter().map(|(row, _)| &row.id[..])), BTreeMap::new());
            if !wanted.is_empty() {
                found.extend(self.with_table(map, async |link, table| table.select(link, &wanted, "").await).await?);
            }
            for (row, lease) in &leases {
                if !self.in_cache(|rows| rows.preload(row, *lease, found.get(&row.id).cloned())).await? {
                    return Err(Failure::Refused("the memory is full".into()));
                }
            }
            warmed.fetch_add(ids.len() as u64, Ordering::Relaxed);
            if (ids.len() as u64) < count {
                break;
            }
            last = ids.last().cloned();
            sleep(PAGE_PAUSE).await;
        }
        Ok(())
    }
}
