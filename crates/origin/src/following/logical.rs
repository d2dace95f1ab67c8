//! PostgreSQL's logical replication. A position is the server's identifier, its timeline and an LSN.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use pgwire_replication::{Lsn, PgWireError, ReplicationClient, ReplicationConfig, ReplicationEvent};
use rustls::pki_types::ServerName;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpStream, UnixListener};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

use super::pgoutput::Decoder;
use super::{News, Tables};
use crate::Source;
use crate::address::Address;
use crate::database::{Connection, Failure, texts};

pub(super) struct Logical {
    client: ReplicationClient,
    server: String,
    decoder: Decoder,
    /// Between transactions, all up to a keepalive has been sent.
    is_in_transaction: bool,
    last: Lsn,
    _tunnel: Option<Tunnel>,
}

/// Carries one connection from a socket in a private folder to the server, over TLS.
struct Tunnel {
    folder: TempDir,
    _task: JoinSet<io::Result<(u64, u64)>>,
}

/// From 1970 to 2000, where PostgreSQL's times start.
const EPOCH: Duration = Duration::from_secs(946_684_800);
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

fn name_of(source: &Source) -> String {
    format!("ochre_{}", source.name)
}

/// The feed's own connection could have died in silence. If the database does not answer, this assumes the best.
pub(super) async fn is_active(source: &Source) -> bool {
    let ask = async |connection: &mut Connection| {
        let sql = connection.sql("SELECT '' FROM pg_replication_slots WHERE active AND slot_name = ");
        connection.query(sql.bind(&*name_of(source))).await
    };
    !source.pool.with(ask).await.is_ok_and(|rows| rows.is_empty())
}

impl Logical {
    pub(super) async fn open(
        source: &Source,
        tables: &Tables,
        from: Option<&str>,
    ) -> Result<(Self, Option<String>), Failure> {
        let (name, address) = (name_of(source), &source.pool.address);
        let (is_published, slot) =
            source.pool.with(async |connection| prepare(connection, &name, tables).await).await?;
        let tunnel = if address.roots.is_some() { Some(Tunnel::open(address).await?) } else { None };
        let host = tunnel.as_ref().map_or(address.host.clone(), |tunnel| tunnel.folder.path().display().to_string());
        let mut config =
            ReplicationConfig::new(host, &address.user, &address.password, &address.database, &name, &*name);
        (config.port, config.application_name) = (address.port, Some("ochre".into()));
        (config.status_interval, config.idle_wakeup_interval) = (Duration::from_secs(1), Duration::from_secs(1));
        config.buffer_events = 256;
        let mut client = ReplicationClient::connect_gated(config).await?;
        let system = client.identify_system().await?;
        let server = format!("{}:{} ", system.system_id, system.timeline);
        // The slot sends all after the last acknowledgement, which must not be ahead of the data.
        let applied = from.and_then(|from| Lsn::parse(from.strip_prefix(&server)?).ok());
        let resumes = is_published && slot.flatten().zip(applied).is_some_and(|(sent, applied)| sent <= applied);
        let mut fresh = None;
        if !resumes {
            if slot.is_some() {
                client.simple_query(&format!("DROP_REPLICATION_SLOT {name}")).await?;
            }
            let rows = client
                .simple_query(&format!("CREATE_REPLICATION_SLOT {name} LOGICAL pgoutput NOEXPORT_SNAPSHOT"))
                .await?;
            let start = rows.first().and_then(|row| row.get(1)?.as_deref()).unwrap_or_default();
            fresh = Some(format!("{server}{}", String::from_utf8_lossy(start)));
        }
        client.start().await?;
        client.wait_started().await?;
        let (decoder, last) = (Decoder::default(), applied.filter(|_| resumes).unwrap_or(Lsn(0)));
        Ok((Self { client, server, decoder, is_in_transaction: false, last, _tunnel: tunnel }, fresh))
    }

    pub(super) async fn next(&mut self, tables: &Tables) -> Result<Vec<News>, Failure> {
        let (lsn, time) =
            match self.client.recv().await?.ok_or(Failure::Lost("the database has ended the feed".into()))? {
                ReplicationEvent::XLogData { data, .. } => {
                    return self
                        .decoder
                        .decode(&data, tables)
                        .ok_or(Failure::Refused("the feed has a malformed message".into()));
                }
                ReplicationEvent::Begin { .. } => {
                    self.is_in_transaction = true;
                    return Ok(Vec::new());
                }
                ReplicationEvent::Commit { end_lsn, commit_time_micros, .. } => {
                    self.is_in_transaction = false;
                    (
                        end_lsn,
                        Some(UNIX_EPOCH + EPOCH + Duration::from_micros(commit_time_micros.max(0).cast_unsigned())),
                    )
                }
                ReplicationEvent::KeepAlive { wal_end, .. } if !self.is_in_transaction => (wal_end, None),
                _ => return Ok(Vec::new()),
            };
        let is_new = lsn > self.last;
        self.last = self.last.max(lsn);
        Ok(Vec::from_iter(is_new.then(|| News::Position(format!("{}{}", self.server, lsn.to_pg_string()), time))))
    }

    /// Lets the database discard its log up to there.
    pub(super) fn acknowledge(&self, position: &str) {
        let lsn = position.strip_prefix(&self.server).and_then(|lsn| Lsn::parse(lsn).ok());
        lsn.into_iter().for_each(|lsn| self.client.update_applied_lsn(lsn));
    }
}

/// Says whether the tables were all published before, and if there is a slot, where it stands, unless it is of no use.
async fn prepare(
    connection: &mut Connection,
    name: &str,
    tables: &Tables,
) -> Result<(bool, Option<Option<Lsn>>), Failure> {
    let sql = "SELECT current_setting('wal_level'), EXISTS (SELECT FROM pg_publication WHERE pubname = ";
    let rows = connection.query(connection.sql(sql).bind(name).then(")::text")).await?;
    let [level, exists] = rows.first().map(texts).unwrap_or_default();
    if level != "logical" {
        return Err(Failure::Refused(
            "'follow yes' needs wal_level = logical: set that, and restart PostgreSQL".into(),
        ));
    }
    // Publishing a table without a replica identity would make its owner's updates fail.
    if let Some((_, table)) = tables.iter().find(|(_, table)| !table.has_followed_key) {
        let (key, table) = (table.key_column(), &table.name);
        return Err(Failure::Refused(format!(
            "the changes of {table} lack {key}: ALTER TABLE {table} REPLICA IDENTITY FULL"
        )));
    }
    let mut is_published = exists == "true";
    if !is_published {
        publish(connection, format!("CREATE PUBLICATION {name} WITH (publish_via_partition_root = true)")).await?;
    }
    for (_, table) in tables {
        // Looking the names up with `to_regclass` would need rights on every schema that the planner happens to visit.
        let sql = "SELECT '' FROM pg_publication_tables JOIN pg_namespace n ON nspname = schemaname \
            JOIN pg_class c ON relnamespace = n.oid AND relname = tablename WHERE pubname = ";
        let sql = connection.sql(sql).bind(name).then(" AND c.oid::text = ").bind(&*table.identity);
        if connection.query(sql).await?.is_empty() {
            is_published = false;
            publish(connection, format!("ALTER PUBLICATION {name} ADD TABLE {}", table.name)).await?;
        }
    }
    let sql = "SELECT CASE WHEN wal_status <> 'lost' THEN confirmed_flush_lsn::text END FROM pg_replication_slots \
        WHERE database = current_database() AND slot_name = ";
    let slots = connection.query(connection.sql(sql).bind(name)).await?;
    Ok((is_published, slots.first().map(texts).map(|[lsn]| Lsn::parse(&lsn).ok())))
}

async fn publish(connection: &mut Connection, statement: String) -> Result<(), Failure> {
    connection.run(&statement).await.map_err(|failure| match failure {
        Failure::Refused(cause) => Failure::Refused(format!("{cause}: have the table's owner run {statement}")),
        failure => failure,
    })
}

impl Tunnel {
    async fn open(address: &Address) -> Result<Self, Failure> {
        let open = async {
            let mut server = TcpStream::connect((&*address.host, address.port)).await?;
            server.write_all(&SSL_REQUEST).await?;
            if server.read_u8().await? != b'S' {
                return Err(io::Error::other("the database does not take TLS"));
            }
            let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
            let mut server = TlsConnector::from(Arc::new(address.tls_config())).connect(name, server).await?;
            let folder = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
            let (listener, mut task) =
                (UnixListener::bind(folder.path().join(format!(".s.PGSQL.{}", address.port)))?, JoinSet::new());
            task.spawn(async move { copy_bidirectional(&mut listener.accept().await?.0, &mut server).await });
            Ok(Self { folder, _task: task })
        };
        open.await.map_err(|error| Failure::Down(format!("{address}: {error}")))
    }
}

impl From<PgWireError> for Failure {
    fn from(error: PgWireError) -> Self {
        match error {
            PgWireError::Server(text) if !text.contains("57P") => Self::Refused(text),
            PgWireError::MessageTooLarge { .. } => Self::Refused(error.to_string()),
            _ => Self::Lost(error.to_string()),
        }
    }
}
