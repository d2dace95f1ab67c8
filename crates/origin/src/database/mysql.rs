//! The side of a connection that is MySQL's or MariaDB's.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, OptsBuilder, Row, SslOpts, Value};

use super::{Cells, Failure, Parameter, Sql};
use crate::address::Address;

/// A missing default, a bad value, a generated column, a CHECK and bad JSON, whose SQLSTATE says nothing.
const ROW_ERRORS: [u16; 6] = [1364, 1366, 1906, 3105, 3819, 3140];
const LOCK_TIMEOUT: u16 = 1205;

pub(crate) async fn open(address: &Address, timeout: Duration) -> Result<Conn, Failure> {
    let tls = address.roots.as_ref().map(|roots| {
        let roots = roots.iter().map(|root| root.to_vec().into()).collect();
        SslOpts::default().with_disable_built_in_roots(true).with_root_certs(roots)
    });
    // Without a strict mode, a value that does not fit would be changed instead of refused.
    let settings = format!(
        "SET SESSION autocommit = 1, innodb_lock_wait_timeout = {0}, lock_wait_timeout = {0}, \
         sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES', 'NO_AUTO_VALUE_ON_ZERO')",
        timeout.as_secs().max(1)
    );
    let options = OptsBuilder::default()
        .ip_or_hostname(&address.host)
        .tcp_port(address.port)
        .user(Some(&address.user))
        .pass(Some(&address.password))
        .db_name(Some(&address.database))
        .prefer_socket(false)
        .client_found_rows(true)
        .ssl_opts(tls)
        .init(vec![settings, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED".into()]);
    Ok(Conn::new(options).await?)
}

pub(crate) async fn run(link: &mut Conn, text: &str) -> Result<Vec<Cells>, Failure> {
    Ok(link.query_map(text, cells).await?)
}

pub(super) async fn query(link: &mut Conn, Sql { text, parameters, .. }: Sql) -> Result<Vec<Cells>, Failure> {
    let values = parameters.into_iter().map(|parameter| match parameter {
        Parameter::Text(text) => text.map_or(Value::NULL, Value::Bytes),
        Parameter::Integer(number) => i64::try_from(number).map_or(Value::UInt(number as u64), Value::Int),
    });
    Ok(link.exec_map(text, Vec::from_iter(values), cells).await?)
}

fn cells(row: Row) -> Cells {
    row.unwrap().into_iter().map(|value| if let Value::Bytes(bytes) = value { Some(bytes) } else { None }).collect()
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let Error::Server(answer) = error else { return Self::Lost(error.to_string()) };
        match answer.state.get(..2) {
            Some("01" | "22" | "23" | "44" | "45") => Self::Rejected(answer.message),
            Some("08") => Self::Lost(answer.message),
            _ if ROW_ERRORS.contains(&answer.code) => Self::Rejected(answer.message),
            _ if answer.code == LOCK_TIMEOUT => Self::Late,
            _ => Self::Refused(answer.message),
        }
    }
}
