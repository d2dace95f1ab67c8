//! PostgreSQL's side of a connection.

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use bytes::BytesMut;
use tokio::task::{JoinHandle, spawn_local};
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Cells, Failure, Parameter, Sql};
use crate::address::Address;

pub(super) struct Postgres {
    client: Client,
    socket: JoinHandle<Result<(), tokio_postgres::Error>>,
    statements: HashMap<String, Statement>,
}

/// The server reads it as whatever type the statement needs.
#[derive(Debug)]
struct Text(Option<Vec<u8>>);

const MAX_STATEMENTS: usize = 64;

impl Postgres {
    pub(super) async fn open(address: &Address, timeout: Duration) -> Result<Self, Failure> {
        let mut config = Config::new();
        config.host(&address.host).port(address.port).dbname(&address.database).application_name("ochre");
        config.user(&address.user).password(&address.password);
        config.ssl_mode(if address.roots.is_some() { SslMode::Require } else { SslMode::Disable });
        let (client, socket) = config.connect(MakeRustlsConnect::new(address.tls_config())).await?;
        let mut this = Self { client, socket: spawn_local(socket), statements: HashMap::new() };
        let ms = timeout.as_millis();
        let limits = format!("SET statement_timeout = {ms}; SET idle_in_transaction_session_timeout = {}", 2 * ms);
        this.run(&limits).await.and(Ok(this))
    }

    pub(super) async fn run(&mut self, text: &str) -> Result<(), Failure> {
        if text == "ROLLBACK" {
            // The types of their parameters may be what has changed.
            self.statements.clear();
        }
        Ok(self.client.batch_execute(text).await?)
    }

    pub(super) async fn query(&mut self, sql: Sql) -> Result<Vec<Cells>, Failure> {
        let (statement, texts) = self.prepare(sql).await?;
        let rows =
            self.client.query(&statement, &Vec::from_iter(texts.iter().map(|it| it as &(dyn ToSql + Sync)))).await?;
        let cell = |row: &tokio_postgres::Row, index| Ok(row.try_get::<_, Option<&str>>(index)?.map(Vec::from));
        rows.iter().map(|row| (0..row.len()).map(|index| cell(row, index)).collect()).collect()
    }

    pub(super) async fn execute(&mut self, sql: Sql) -> Result<u64, Failure> {
        let (statement, texts) = self.prepare(sql).await?;
        Ok(self.client.execute_raw(&statement, texts).await?)
    }

    async fn prepare(&mut self, Sql { text, parameters, .. }: Sql) -> Result<(Statement, Vec<Text>), Failure> {
        let statement = match self.statements.get(&text) {
            Some(statement) => statement.clone(),
            None => self.client.prepare(&text).await?,
        };
        if self.statements.len() > MAX_STATEMENTS {
            self.statements.clear();
        }
        self.statements.insert(text, statement.clone());
        let texts = parameters.into_iter().map(|parameter| match parameter {
            Parameter::Text(text) => Text(text),
            Parameter::Integer(number) => Text(Some(number.to_string().into())),
        });
        Ok((statement, texts.collect()))
    }
}

/// The task would wait for the answers that are still owed.
impl Drop for Postgres {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

impl ToSql for Text {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(self.0.as_deref().unwrap_or_default());
        Ok(if self.0.is_some() { IsNull::No } else { IsNull::Yes })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(answer) = error.as_db_error() else {
            return Self::Lost(error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}")));
        };
        // Bad data, a constraint, a view's check, a limit, a trigger's exception, or a generated column.
        let is_own =
            ["22", "23", "44", "54", "P0", "428C9"].iter().any(|class| answer.code().code().starts_with(class));
        match answer.message().to_owned() {
            text if is_own => Self::Rejected(text),
            text if answer.code().code().starts_with("57P") => Self::Lost(text),
            _ if answer.code().code() == "57014" => Self::Late,
            text => Self::Refused(text),
        }
    }
}
