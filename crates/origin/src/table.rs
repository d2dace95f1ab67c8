//! A mapped table: what the database says of it, and the statements for its rows.

use std::ops::RangeInclusive;

use ochre_config::OriginMap;
use ochre_engine::{Changes, Fields};

use crate::address::Dialect;
use crate::database::{Connection, Failure, Parameter, Sql, texts};

#[derive(PartialEq)]
pub(crate) struct Table {
    dialect: Dialect,
    /// Quoted.
    pub(crate) name: String,
    /// What its changes are known by: PostgreSQL's number, or MySQL's `schema.table`.
    pub(crate) identity: String,
    /// Each name with its type, in the table's order.
    pub(crate) columns: Vec<(String, String)>,
    pub(crate) key_index: usize,
    pub(crate) key_kind: KeyKind,
    pub(crate) has_unique_key: bool,
    /// Whether the change feed has the key of each row, in a form that can be read.
    pub(crate) has_followed_key: bool,
}

#[derive(PartialEq)]
pub(crate) enum KeyKind {
    Integer(RangeInclusive<i128>),
    Uuid,
    /// Only the database knows which texts mean the same.
    Other,
}

const POSTGRES_COLUMNS: &str = "SELECT a.attname::text, format_type(a.atttypid, NULL), c.oid::text, \
    EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indisunique AND i.indnkeyatts = 1 \
        AND i.indkey[0] = a.attnum AND i.indpred IS NULL)::int::text, \
    (c.relreplident = 'f' OR EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid AND a.attnum = ANY (i.indkey) \
        AND (i.indisreplident OR i.indisprimary AND c.relreplident = 'd')))::int::text \
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid WHERE a.attnum > 0 AND NOT a.attisdropped AND c.oid = to_regclass(";

const MYSQL_COLUMNS: &str = "SELECT CONCAT(c.column_name), CONCAT(c.data_type, IF(c.column_type LIKE '%unsigned%', ' unsigned', '')), \
    CONCAT(c.table_schema, '.', c.table_name), \
    CONCAT(EXISTS (SELECT 1 FROM information_schema.statistics s WHERE s.table_schema = c.table_schema \
        AND s.table_name = c.table_name AND s.non_unique = 0 \
        GROUP BY s.index_name HAVING COUNT(*) = 1 AND MAX(s.column_name) = c.column_name)), \
    CONCAT(c.data_type LIKE '%int' AND c.column_type NOT LIKE '%zerofill%' OR c.data_type = 'varbinary' \
        OR c.data_type LIKE '%char' AND (c.character_set_name LIKE 'utf8%' OR c.character_set_name = 'ascii')) \
    FROM information_schema.columns c WHERE c.table_schema = COALESCE(";

impl Table {
    pub(crate) async fn describe(connection: &mut Connection, map: &OriginMap) -> Result<Self, Failure> {
        let (dialect, OriginMap { table, key_column, .. }) = (connection.dialect(), map);
        let (schema, bare) = table.split_once('.').map_or((None, &**table), |(schema, bare)| (Some(schema), bare));
        let name = Vec::from_iter(schema.into_iter().chain([bare]).map(|part| dialect.quote(part))).join(".");
        let sql = match dialect {
            Dialect::Postgres => connection.sql(POSTGRES_COLUMNS).bind(&*name).then(") ORDER BY a.attnum"),
            Dialect::MySql => {
                let sql = connection.sql(MYSQL_COLUMNS).bind(Parameter::Text(schema.map(Vec::from)));
                sql.then(", DATABASE()) AND c.table_name = ").bind(bare).then(" ORDER BY c.ordinal_position")
            }
        };
        let rows = Vec::from_iter(connection.query(sql).await?.iter().map(texts::<5>));
        let columns = Vec::from_iter(rows.iter().map(|[name, kind, ..]| (name.clone(), kind.clone())));
        let Some(key_index) = columns.iter().position(|(name, _)| name == key_column) else {
            let names = Vec::from_iter(columns.iter().map(|(name, _)| &**name)).join(", ");
            return Err(Failure::Refused(if columns.is_empty() {
                format!(
                    "there is no table {table} that this user can see: create it, grant SELECT on it, or correct its origin-map"
                )
            } else {
                format!("{table} has no column {key_column}: give its origin-map one of {names} as the key")
            }));
        };
        let [_, kind, identity, is_unique, is_followed] = rows[key_index].clone();
        let (has_unique_key, has_followed_key) = (is_unique == "1", is_followed == "1");
        Ok(Self {
            dialect,
            name,
            identity,
            columns,
            key_index,
            key_kind: KeyKind::of(&kind),
            has_unique_key,
            has_followed_key,
        })
    }

    pub(crate) fn key_column(&self) -> &str {
        &self.columns[self.key_index].0
    }

    /// As far as it can be told without the database.
    pub(crate) fn check(&self, id: &[u8], changes: &Changes) -> Result<(), Failure> {
        self.key(id)?;
        changes.keys().try_for_each(|field| self.column(field).map(drop))
    }

    /// Those of the rows that exist, each with its ID as the database writes it.
    pub(crate) async fn select(
        &self,
        connection: &mut Connection,
        ids: &[&[u8]],
        suffix: &str,
    ) -> Result<Vec<(Vec<u8>, Fields)>, Failure> {
        let columns = self.columns.iter().map(|(name, _)| self.dialect.printed(&self.dialect.quote(name)));
        let sql = connection.sql(format!("SELECT {} FROM {}", Vec::from_iter(columns).join(", "), self.name));
        let rows = connection.query(self.of_rows(sql, ids)?.then(suffix)).await?.into_iter().map(|cells| {
            let id = cells[self.key_index].clone().unwrap_or_default();
            (
                id,
                self.columns
                    .iter()
                    .zip(cells)
                    .filter_map(|((name, _), cell)| Some((name.clone().into(), cell?)))
                    .collect(),
            )
        });
        Ok(rows.collect())
    }

    /// Fails if the database takes the ID for another spelling of a row's, which would give that two keys.
    pub(crate) async fn select_one(
        &self,
        connection: &mut Connection,
        id: &[u8],
        suffix: &str,
    ) -> Result<Option<Fields>, Failure> {
        let mut rows = self.select(connection, &[id], suffix).await?;
        match rows.pop() {
            _ if !rows.is_empty() => Err(Failure::Rejected(format!("several rows have that {}", self.key_column()))),
            Some((own, _)) if own != id => Err(self.misspelled()),
            row => Ok(row.map(|(_, fields)| fields)),
        }
    }

    /// The next IDs in the database's order.
    pub(crate) async fn ids_after(
        &self,
        connection: &mut Connection,
        last: Option<&[u8]>,
        count: u64,
    ) -> Result<Vec<Vec<u8>>, Failure> {
        let key = format!("t.{}", self.dialect.quote(self.key_column()));
        let sql = connection.sql(format!("SELECT {} FROM {} t WHERE {key} ", self.dialect.printed(&key), self.name));
        let sql = match last {
            Some(last) => sql.then("> ").bind(self.key(last)?),
            None => sql.then("IS NOT NULL"),
        };
        let rows = connection.query(sql.then(format!(" ORDER BY {key} LIMIT {count}"))).await?;
        Ok(rows.into_iter().flatten().flatten().collect())
    }

    /// Changes the same columns of several rows in one statement, and says whether all of them exist.
    pub(crate) async fn update(
        &self,
        connection: &mut Connection,
        rows: &[(&[u8], &Changes)],
    ) -> Result<bool, Failure> {
        let (mut sql, key) =
            (connection.sql(format!("UPDATE {} SET ", self.name)), self.dialect.quote(self.key_column()));
        // The key is among the changes only as it is, and a generated one could not be set even so.
        let fields = Vec::from_iter(rows[0].1.keys().filter(|field| *field != self.key_column().as_bytes()));
        if fields.is_empty() {
            let ids = Vec::from_iter(rows.iter().map(|(id, _)| *id));
            return Ok(self.select(connection, &ids, "").await?.len() == rows.len());
        }
        for (index, field) in fields.into_iter().enumerate() {
            let column = self.column(field)?;
            sql = sql.then(format!("{}{column} = ", if index > 0 { ", " } else { "" }));
            if let [(_, changes)] = rows {
                sql = sql.bind(Parameter::Text(changes[field].clone()));
                continue;
            }
            sql = sql.then("CASE");
            for (id, changes) in rows {
                sql = sql.then(format!(" WHEN {key} = ")).bind(self.key(id)?);
                sql = sql.then(" THEN ").bind(Parameter::Text(changes[field].clone()));
            }
            // It is never reached, but gives PostgreSQL the type of the others.
            sql =
                sql.then(if self.dialect == Dialect::Postgres { format!(" ELSE {column} END") } else { " END".into() });
        }
        let ids = Vec::from_iter(rows.iter().map(|(id, _)| *id));
        Ok(connection.execute(self.of_rows(sql, &ids)?).await? == rows.len() as u64)
    }

    /// Makes the row if it is missing, unless all the changes are to NULL.
    pub(crate) async fn put(&self, connection: &mut Connection, id: &[u8], changes: &Changes) -> Result<(), Failure> {
        if self.update(connection, &[(id, changes)]).await? || changes.values().all(Option::is_none) {
            return Ok(());
        }
        let others = Vec::from_iter(changes.iter().filter(|(field, _)| *field != self.key_column().as_bytes()));
        let names = [self.key_column().as_bytes()].into_iter().chain(others.iter().map(|(field, _)| &field[..]));
        let names = names.map(|name| self.column(name)).collect::<Result<Vec<_>, _>>()?.join(", ");
        let values =
            [self.key(id)?].into_iter().chain(others.iter().map(|(_, value)| Parameter::Text((*value).clone())));
        let sql = connection.sql(format!("INSERT INTO {} ({names}) VALUES (", self.name));
        connection.execute(sql.bind_all(values).then(")")).await.map(drop)
    }

    pub(crate) async fn delete(&self, connection: &mut Connection, id: &[u8]) -> Result<u64, Failure> {
        connection.execute(self.of_rows(connection.sql(format!("DELETE FROM {}", self.name)), &[id])?).await
    }

    fn of_rows(&self, sql: Sql, ids: &[&[u8]]) -> Result<Sql, Failure> {
        let keys = ids.iter().map(|id| self.key(id)).collect::<Result<Vec<_>, _>>()?;
        Ok(sql.then(format!(" WHERE {} IN (", self.dialect.quote(self.key_column()))).bind_all(keys).then(")"))
    }

    /// The table's own name for a field, quoted.
    fn column(&self, field: &[u8]) -> Result<String, Failure> {
        let unknown = || {
            Failure::Rejected(format!("{} has no column '{}'", self.name, field[..field.len().min(64)].escape_ascii()))
        };
        self.columns
            .iter()
            .find(|(name, _)| name.as_bytes() == field)
            .map(|(name, _)| self.dialect.quote(name))
            .ok_or_else(unknown)
    }

    fn key(&self, id: &[u8]) -> Result<Parameter, Failure> {
        let is_uuid_byte = |(index, byte): (usize, &u8)| match index {
            8 | 13 | 18 | 23 => *byte == b'-',
            _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
        };
        match &self.key_kind {
            KeyKind::Integer(range) => {
                let number = str::from_utf8(id).ok().and_then(|text| text.parse::<i128>().ok());
                let is_plain = |number: &i128| range.contains(number) && number.to_string().as_bytes() == id;
                number.filter(is_plain).map(Parameter::Integer).ok_or_else(|| self.misspelled())
            }
            KeyKind::Uuid if id.len() != 36 || !id.iter().enumerate().all(is_uuid_byte) => Err(self.misspelled()),
            _ => Ok(Parameter::Text(Some(id.into()))),
        }
    }

    pub(crate) fn misspelled(&self) -> Failure {
        let (name, kind) = &self.columns[self.key_index];
        Failure::Rejected(format!(
            "the key must have a value of {name} ({kind}), written just as the database writes it"
        ))
    }
}

impl KeyKind {
    fn of(kind: &str) -> Self {
        let (kind, is_unsigned) = kind.strip_suffix(" unsigned").map_or((kind, false), |kind| (kind, true));
        let bits = match kind {
            "tinyint" => 8,
            "smallint" => 16,
            "mediumint" => 24,
            "int" | "integer" => 32,
            "bigint" => 64,
            "uuid" => return Self::Uuid,
            _ => return Self::Other,
        };
        let least = if is_unsigned { 0 } else { -(1 << (bits - 1)) };
        Self::Integer(least..=least + (1 << bits) - 1)
    }
}
