//! One connection, to either kind of database. All values travel as text, and only as parameters.

pub(crate) mod mysql;
mod postgres;

use std::time::Duration;

use self::postgres::Postgres;
use crate::address::{Address, Dialect};

pub(crate) struct Connection {
    link: Link,
    /// If it fails meanwhile, nobody knows whether the transaction has happened.
    pub(crate) is_committing: bool,
}

enum Link {
    Postgres(Box<Postgres>),
    MySql(mysql_async::Conn),
}

/// A statement that is being put together.
pub(crate) struct Sql {
    dialect: Dialect,
    text: String,
    parameters: Vec<Parameter>,
}

pub(crate) enum Parameter {
    Text(Option<Vec<u8>>),
    /// MariaDB would compare a text with a large integer as floating-point numbers.
    Integer(i128),
}

/// A row of a result.
pub(crate) type Cells = Vec<Option<Vec<u8>>>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The row's own values are at fault.
    #[error("{0}")]
    Rejected(String),
    /// Anything else that the database answers, or that is wrong with its tables or settings.
    #[error("{0}")]
    Refused(String),
    #[error("cannot connect to {0}")]
    Down(String),
    #[error("the connection has failed: {0}")]
    Lost(String),
    #[error("no answer within origin-timeout")]
    Late,
    #[error("the write may or may not have committed, since the database has not answered")]
    InDoubt,
    #[error("this server is no longer a primary")]
    Demoted,
}

impl Failure {
    /// On one line.
    pub(crate) fn text(&self) -> String {
        self.to_string().replace(char::is_control, " ")
    }
}

impl Connection {
    /// The database itself gives up on a statement that waits for longer than `timeout`.
    pub(crate) async fn open(address: &Address, timeout: Duration) -> Result<Self, Failure> {
        let link = match address.dialect {
            Dialect::Postgres => Postgres::open(address, timeout).await.map(|it| Link::Postgres(Box::new(it))),
            Dialect::MySql => mysql::open(address, timeout).await.map(Link::MySql),
        };
        let down = |failure| match failure {
            Failure::Lost(cause) => Failure::Down(format!("{address}: {cause}")),
            other => Failure::Down(format!("{address}: {other}")),
        };
        Ok(Self { link: link.map_err(down)?, is_committing: false })
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self.link {
            Link::Postgres(_) => Dialect::Postgres,
            Link::MySql(_) => Dialect::MySql,
        }
    }

    pub(crate) fn sql(&self, text: impl Into<String>) -> Sql {
        Sql { dialect: self.dialect(), text: text.into(), parameters: Vec::new() }
    }

    pub(crate) async fn run(&mut self, text: &str) -> Result<(), Failure> {
        match &mut self.link {
            Link::Postgres(link) => link.run(text).await,
            Link::MySql(link) => mysql::run(link, text).await.map(drop),
        }
    }

    /// Each column of its result must be text.
    pub(crate) async fn query(&mut self, sql: Sql) -> Result<Vec<Cells>, Failure> {
        match &mut self.link {
            Link::Postgres(link) => link.query(sql).await,
            Link::MySql(link) => mysql::query(link, sql).await,
        }
    }

    /// Gives the number of rows that it has matched.
    pub(crate) async fn execute(&mut self, sql: Sql) -> Result<u64, Failure> {
        match &mut self.link {
            Link::Postgres(link) => link.execute(sql).await,
            Link::MySql(link) => mysql::query(link, sql).await.map(|_| link.affected_rows()),
        }
    }

    pub(crate) async fn commit(&mut self) -> Result<(), Failure> {
        self.is_committing = true;
        let outcome = self.run("COMMIT").await;
        self.is_committing = matches!(outcome, Err(Failure::Lost(_)));
        outcome
    }
}

impl Sql {
    /// Nothing from a client may get here.
    pub(crate) fn then(mut self, text: impl AsRef<str>) -> Self {
        self.text += text.as_ref();
        self
    }

    pub(crate) fn bind(mut self, parameter: impl Into<Parameter>) -> Self {
        self.parameters.push(parameter.into());
        let number = self.parameters.len();
        if self.dialect == Dialect::Postgres { self.then(format!("${number}")) } else { self.then("?") }
    }

    /// With commas between them.
    pub(crate) fn bind_all(self, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        parameters
            .into_iter()
            .enumerate()
            .fold(self, |sql, (index, it)| sql.then(if index > 0 { ", " } else { "" }).bind(it))
    }
}

impl From<&str> for Parameter {
    fn from(text: &str) -> Self {
        Self::Text(Some(text.into()))
    }
}

impl Dialect {
    pub(crate) fn quote(self, name: &str) -> String {
        let mark = if self == Self::Postgres { "\"" } else { "`" };
        format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
    }

    /// An expression for a column as the database prints it, which a cast is not for every type.
    pub(crate) fn printed(self, quoted: &str) -> String {
        match self {
            Self::Postgres => format!("CASE WHEN num_nulls({quoted}) = 0 THEN concat({quoted}) END"),
            Self::MySql => format!("CONCAT({quoted})"),
        }
    }
}

/// The cells of a row about the database itself.
pub(crate) fn texts<const N: usize>(cells: &Cells) -> [String; N] {
    std::array::from_fn(|index| {
        String::from_utf8_lossy(cells.get(index).and_then(Option::as_deref).unwrap_or_default()).into()
    })
}
