//! The binary log of MySQL and MariaDB. A position is the server's identity, a file and an offset.

use std::io;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::StreamExt;
use mysql_async::binlog::events::{Event, EventData, RowsEventData, TableMapEvent};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::binlog::value::BinlogValue;
use mysql_async::{BinlogStream, BinlogStreamRequest, Value};
use ochre_engine::RowId;
use tokio::time::Instant;

use super::{News, Tables};
use crate::Source;
use crate::database::{Failure, mysql, texts};
use crate::table::{KeyKind, Table};

pub(super) struct Binlog {
    stream: BinlogStream,
    server: String,
    file: String,
    heard_at: Option<Instant>,
    opened_at: Instant,
}

/// A heartbeat each second. MariaDB must be told that its own events are understood, or it would replace them.
const SETTINGS: &str =
    "SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000, @mariadb_slave_capability = 4";
const MAX_SILENCE: Duration = Duration::from_secs(10);
/// MariaDB's compressed events, which cannot be read here.
const COMPRESSED: std::ops::RangeInclusive<u8> = 165..=171;

impl Binlog {
    pub(super) async fn open(
        source: &Source,
        tables: &Tables,
        from: Option<&str>,
    ) -> Result<(Self, Option<String>), Failure> {
        if let Some((_, table)) = tables.iter().find(|(_, table)| !table.has_followed_key) {
            let (key, table) = (table.key_column(), &table.name);
            return Err(Failure::Refused(format!(
                "to be followed, {key} of {table} must be an integer, UTF-8 text or VARBINARY"
            )));
        }
        let mut link = mysql::open(&source.pool.address, source.pool.timeout).await?;
        let settings =
            mysql::run(&mut link, "SELECT @@log_bin, @@global.binlog_format, @@server_id, @@hostname").await?;
        let [is_on, format, id, host] = settings.first().map(texts).unwrap_or_default();
        if is_on != "1" || format != "ROW" {
            return Err(Failure::Refused(
                "'follow yes' needs the server started with --log-bin --binlog-format=ROW".into(),
            ));
        }
        let uuid = mysql::run(&mut link, "SHOW VARIABLES LIKE 'server_uuid'").await?;
        let [_, uuid] = uuid.first().map(texts).unwrap_or_default();
        let server = format!("{id}:{} ", if uuid.is_empty() { &host } else { &uuid });
        // MySQL has renamed the statement in 8.2, and only it has a UUID.
        let is_renamed = !uuid.is_empty() && link.server_version() >= (8, 2, 0);
        let status =
            mysql::run(&mut link, if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }).await?;
        let [last_file, end] = status.first().map(texts).unwrap_or_default();
        let resumed = from.and_then(|from| from.strip_prefix(&server)?.rsplit_once(' '));
        let fresh = resumed.is_none().then(|| format!("{server}{last_file} {end}"));
        let (file, offset) = resumed.unwrap_or((&last_file, &end));
        mysql::run(&mut link, SETTINGS).await?;
        // A second replica with one ID would end the first one's feed.
        let request = BinlogStreamRequest::new(fastrand::u32(1 << 31..)).with_filename(file.as_bytes());
        let stream = link.get_binlog_stream(request.with_pos(offset.parse().unwrap_or(0))).await?;
        Ok((Self { stream, server, file: file.into(), heard_at: None, opened_at: Instant::now() }, fresh))
    }

    pub(super) async fn next(&mut self, tables: &Tables) -> Result<Vec<News>, Failure> {
        let deadline = self.heard_at.unwrap_or(self.opened_at) + MAX_SILENCE;
        let event = tokio::time::timeout_at(deadline, self.stream.next()).await.ok().flatten();
        let event = event.ok_or(Failure::Lost("the database has ended the feed, or is silent".into()))??;
        // The first only repeats where the feed starts, before the format of events is known.
        if self.heard_at.replace(Instant::now()).is_none() {
            return Ok(Vec::new());
        }
        self.read(&event, tables)
            .map_err(|error| Failure::Refused(format!("the binary log cannot be followed: {error}")))
    }

    fn read(&mut self, event: &Event, tables: &Tables) -> io::Result<Vec<News>> {
        let (header, mut news) = (event.header(), Vec::new());
        let time = Some(UNIX_EPOCH + Duration::from_secs(u64::from(header.timestamp()) + 1));
        let position = |file: &str, offset: u64, time| News::Position(format!("{}{file} {offset}", self.server), time);
        let end = Some(header.log_pos()).filter(|&end| end > 0).map(|end| position(&self.file, end.into(), time));
        match event.read_data()? {
            Some(EventData::RotateEvent(rotation)) if rotation.name() != self.file => {
                news.push(position(&rotation.name(), rotation.position().max(4), None));
                self.file = rotation.name().into();
            }
            Some(EventData::XidEvent(_)) => news.extend(end),
            // Whatever is logged as a statement, such as TRUNCATE or ALTER, may have changed any row and moved the key column.
            Some(EventData::QueryEvent(query)) => {
                let (text, is_word) =
                    (query.query().to_lowercase(), |it: char| it.is_alphanumeric() || "_$".contains(it));
                let is_named = |table: &Table| {
                    let name = table.identity.split_once('.').unwrap_or_default().1.to_lowercase();
                    text.split(|it| !is_word(it)).any(|word| word == name)
                        || !name.chars().all(is_word) && text.contains(&name)
                };
                if tables.iter().any(|(_, table)| is_named(table)) {
                    return Err(io::Error::other("a statement has changed a followed table"));
                }
                // Its rows were logged when it was prepared, which may be long ago.
                news.extend(tables.iter().filter(|_| text.starts_with("xa commit")).map(|(map, _)| News::Table(*map)));
                news.extend(end.filter(|_| text != "begin"));
            }
            Some(EventData::RowsEvent(rows)) => {
                let layout =
                    self.stream.get_tme(rows.table_id()).ok_or(io::Error::other("rows come before their table"))?;
                let identity = format!("{}.{}", layout.database_name(), layout.table_name());
                for (map, table) in tables.iter().filter(|(_, table)| table.identity == identity) {
                    match ids_of(&rows, layout, table) {
                        Some(ids) => news.extend(ids.into_iter().map(|id| News::Row(RowId { map: *map, id }))),
                        None => news.push(News::Table(*map)),
                    }
                }
            }
            Some(EventData::IncidentEvent(_)) => return Err(io::Error::other("the server has lost events")),
            _ if COMPRESSED.contains(&header.event_type_raw()) => {
                news.extend(tables.iter().map(|(map, _)| News::Table(*map)))
            }
            _ => {}
        }
        Ok(news)
    }
}

/// Gives nothing if the event lacks the key, as it can under `binlog_row_image = MINIMAL`.
fn ids_of(event: &RowsEventData<'_>, layout: &TableMapEvent<'_>, table: &Table) -> Option<Vec<Vec<u8>>> {
    // An image has only the columns whose bits are set.
    let [old, new] = [event.columns_before_image(), event.columns_after_image()]
        .map(|bits| bits.map(|bits| bits.iter_ones().position(|column| column == table.key_index)));
    old.or(new).flatten()?;
    let mut ids = Vec::new();
    for images in event.rows(layout) {
        let (before, after) = images.ok()?;
        for (row, index) in [before.zip(old.flatten()), after.zip(new.flatten())].into_iter().flatten() {
            ids.extend(id_at(&row, index, &table.key_kind)?);
        }
    }
    ids.dedup();
    Some(ids)
}

/// A NULL has no ID.
fn id_at(row: &BinlogRow, index: usize, kind: &KeyKind) -> Option<Option<Vec<u8>>> {
    let BinlogValue::Value(value) = row.as_ref(index)? else { return None };
    let (number, range) = match (value, kind) {
        (Value::NULL, _) => return Some(None),
        (Value::Bytes(bytes), KeyKind::Other) => return Some(Some(bytes.clone())),
        (Value::Int(number), KeyKind::Integer(range)) => (i128::from(*number), range),
        (Value::UInt(number), KeyKind::Integer(range)) => (i128::from(*number), range),
        _ => return None,
    };
    // The log need not say which columns have a sign.
    let number = (number - range.start()).rem_euclid(range.end() - range.start() + 1) + range.start();
    Some(Some(number.to_string().into()))
}
