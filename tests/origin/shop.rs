//! A database with a table of products, which the tests reach past the cache.

use std::collections::BTreeMap;

use mysql_async::prelude::Queryable;
use ochre_testkit::{Authority, Client, Database, DatabaseKind, Server, ServerBuilder, wait_until};
use postgres::SimpleQueryMessage;

pub(crate) struct Shop {
    pub(crate) database: Database,
    pub(crate) authority: Authority,
    link: Option<Link>,
}

enum Link {
    Postgres(Box<postgres::Client>),
    MySql(mysql_async::Conn, tokio::runtime::Runtime),
}

pub(crate) type Row = BTreeMap<String, String>;

pub(crate) const PASSWORD: &str = "hunter2";
const COLUMNS: [&str; 4] = ["id", "name", "price", "stock"];

impl Shop {
    pub(crate) fn open(kind: DatabaseKind) -> Option<Self> {
        let authority = Authority::new("databases");
        let database = Database::start_observed(kind, &authority.issue("database"))?;
        let mut this = Self { database, authority, link: None };
        this.sql(&match kind {
            DatabaseKind::Postgres => format!(
                "CREATE USER shop REPLICATION PASSWORD '{PASSWORD}'; ALTER DATABASE postgres OWNER TO shop; \
                 ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO shop"
            ),
            DatabaseKind::MySql => format!(
                "CREATE DATABASE shop; CREATE USER shop@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'; \
                 GRANT ALL ON *.* TO shop@'127.0.0.1'"
            ),
        });
        Some(this)
    }

    pub(crate) fn is_postgres(&self) -> bool {
        self.database.kind == DatabaseKind::Postgres
    }

    /// Products 1 to 250, of which only the first has a price.
    pub(crate) fn restock(&mut self) {
        let rows = Vec::from_iter((1..=250).map(|id| format!("({id}, 'item {id}')"))).join(", ");
        self.sql(&format!(
            "{} DROP TABLE IF EXISTS products; \
             CREATE TABLE products (id bigint PRIMARY KEY, name varchar(40) NOT NULL, price decimal(8, 2), \
                stock int NOT NULL DEFAULT 0 CHECK (stock >= 0)); \
             INSERT INTO products (id, name) VALUES {rows}; UPDATE products SET price = 1.5 WHERE id = 1",
            if self.is_postgres() { "" } else { "USE shop;" }
        ));
        if self.is_postgres() {
            self.sql("ALTER TABLE products OWNER TO shop");
        }
    }

    pub(crate) fn url(&self) -> String {
        let (scheme, name) = if self.is_postgres() { ("postgres", "postgres") } else { ("mysql", "shop") };
        format!("{scheme}://shop:{PASSWORD}@127.0.0.1:{}/{name}", self.database.port())
    }

    /// `product:*` is mapped with these options.
    pub(crate) fn cache(&self, options: &str) -> ServerBuilder {
        let lines = format!("origin shop {}\norigin-map product:* shop products key id {options}\n", self.url());
        crate::ochre().args(["--origin-timeout", "10000"]).config(lines)
    }

    pub(crate) fn stop(&mut self) {
        self.link = None;
        self.database.stop();
    }

    /// How many statements the database has been sent that have `text`.
    pub(crate) fn statements(&self, text: &str) -> usize {
        let is_statement = |line: &&str| {
            ["LOG:  execute", "LOG:  statement", " Execute\t", " Query\t"].iter().any(|it| line.contains(it))
        };
        self.database.log().lines().filter(is_statement).filter(|line| line.contains(text)).count()
    }

    pub(crate) fn loads(&self) -> usize {
        self.statements(if self.is_postgres() { "FROM \"products\"" } else { "FROM `products`" })
    }

    pub(crate) fn row(&mut self, id: u32) -> Row {
        self.rows(&format!("id = {id}")).pop().unwrap_or_default()
    }

    pub(crate) fn rows(&mut self, condition: &str) -> Vec<Row> {
        let rows = self.sql(&format!("SELECT {} FROM products WHERE {condition}", COLUMNS.join(", ")));
        let row = |cells: Vec<Option<String>>| {
            COLUMNS.iter().zip(cells).filter_map(|(name, cell)| Some(((*name).into(), cell?))).collect()
        };
        rows.into_iter().map(row).collect()
    }

    #[track_caller]
    pub(crate) fn sql(&mut self, text: &str) -> Vec<Vec<Option<String>>> {
        let (url, is_postgres) = (self.database.url(), self.is_postgres());
        let link = self.link.get_or_insert_with(|| {
            if is_postgres {
                return Link::Postgres(Box::new(postgres::Client::connect(&url, postgres::NoTls).unwrap()));
            }
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let mut link = runtime.block_on(mysql_async::Conn::from_url(format!("{url}?prefer_socket=false"))).unwrap();
            _ = runtime.block_on(link.query_drop("USE shop"));
            Link::MySql(link, runtime)
        });
        match link {
            Link::Postgres(link) => {
                let rows = link.simple_query(text).expect(text).into_iter().filter_map(|message| match message {
                    SimpleQueryMessage::Row(row) => {
                        Some((0..row.len()).map(|index| row.get(index).map(String::from)).collect())
                    }
                    _ => None,
                });
                rows.collect()
            }
            Link::MySql(link, runtime) => {
                let cells = |row: mysql_async::Row| row.unwrap().into_iter().map(mysql_async::from_value).collect();
                let mut statements = text.split(';').map(|it| runtime.block_on(link.query_map(it, cells)).expect(it));
                statements.by_ref().collect::<Vec<_>>().pop().unwrap_or_default()
            }
        }
    }
}

pub(crate) fn cached(client: &mut Client, id: u32) -> Row {
    let reply = client.run(&format!("HGETALL product:{id}"));
    reply.pairs().into_iter().map(|(name, value)| (name.text().into(), value.text().into())).collect()
}

#[track_caller]
pub(crate) fn expect(client: &mut Client, line: &str, text: &str) {
    let reply = client.run(line).to_string();
    assert!(reply.contains(text), "{line}: {reply}");
}

#[track_caller]
pub(crate) fn await_info(server: &Server, field: &str, value: &str) {
    let mut client = server.client();
    wait_until(|| client.info(field) == value);
}
