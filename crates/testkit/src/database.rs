//! A real PostgreSQL or MySQL, in a temporary folder. With `OCHRE_MARIADB` set, the MariaDB on the PATH stands in for MySQL.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::conda::Package;
use crate::{Certificate, free_port, poll};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseKind {
    Postgres,
    MySql,
}

/// It stops when this is dropped.
pub struct Database {
    pub kind: DatabaseKind,
    folder: TempDir,
    port: u16,
    options: String,
    process: Option<Child>,
}

const POSTGRES: Package = Package { name: "postgresql", version: "18.6", program: "postgres" };
const MYSQL: Package = Package { name: "mysql-server", version: "9.6.0", program: "mysqld" };

impl DatabaseKind {
    pub const ALL: [Self; 2] = [Self::Postgres, Self::MySql];

    /// Returns false if that needs micromamba or conda, and neither exists.
    pub fn install(self) -> anyhow::Result<bool> {
        self.package().install()
    }

    fn package(self) -> Package {
        if self == Self::Postgres { POSTGRES } else { MYSQL }
    }
}

impl Database {
    /// If it is not installed this prints that the test is skipped, or panics in CI.
    pub fn start(kind: DatabaseKind) -> Option<Self> {
        Self::create(kind, "").map(Self::started)
    }

    /// One that also takes TLS, has a log of its changes, and writes each statement to [`Database::log`].
    pub fn start_observed(kind: DatabaseKind, certificate: &Certificate) -> Option<Self> {
        let options = match kind {
            DatabaseKind::Postgres => "-c wal_level=logical -c log_statement=all -c ssl=on",
            DatabaseKind::MySql => {
                "--log-bin=binlog --server-id=1 --binlog-format=ROW --sync-binlog=0 --general-log \
                 --general-log-file=@/statements --ssl-cert=@/data/server.crt --ssl-key=@/data/server.key"
            }
        };
        let this = Self::create(kind, options)?;
        for (from, to) in [(&certificate.file, "data/server.crt"), (&certificate.key_file, "data/server.key")] {
            let to = this.folder.path().join(to);
            fs::copy(from, &to).and_then(|_| fs::set_permissions(&to, Permissions::from_mode(0o600))).unwrap();
        }
        Some(this.started())
    }

    /// For a user with all rights, who needs no password.
    pub fn url(&self) -> String {
        match self.kind {
            DatabaseKind::Postgres => format!("postgres://app@127.0.0.1:{}/postgres", self.port),
            DatabaseKind::MySql => format!("mysql://root@127.0.0.1:{}/mysql", self.port),
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn log(&self) -> String {
        String::from_iter(["log", "statements"].map(|name| self.read(name)))
    }

    /// Closes all connections, and shuts down cleanly.
    pub fn stop(&mut self) {
        self.end(if self.kind == DatabaseKind::Postgres { "INT" } else { "TERM" });
    }

    pub fn restart(&mut self) {
        let (port, folder) = (self.port, self.folder.path().display().to_string());
        let (program, options, sign) = match self.kind {
            DatabaseKind::Postgres => (
                "postgres",
                format!("-D data -h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off"),
                "ready to accept connections".to_owned(),
            ),
            DatabaseKind::MySql => (
                "mysqld",
                format!("{MYSQL_OPTIONS} --bind-address=127.0.0.1 --port={port} --socket=@/socket --loose-mysqlx=OFF"),
                format!("port: {port}"),
            ),
        };
        let (before, log) = (self.read("log").len(), self.folder.path().join("log"));
        let options = format!("{options} {}", self.options).replace('@', &folder);
        let log = File::options().create(true).append(true).open(log).unwrap();
        self.process = Some(self.command(program).args(options.split_whitespace()).stderr(log).spawn().unwrap());
        let is_ready = poll(|| self.read("log")[before..].contains(&sign).then_some(())).is_some();
        assert!(is_ready, "{:?} does not start:\n{}", self.kind, self.read("log"));
    }

    fn create(kind: DatabaseKind, options: &str) -> Option<Self> {
        kind.package().require().then_some(())?;
        let this = Self {
            kind,
            folder: tempfile::tempdir().unwrap(),
            port: free_port(),
            options: options.into(),
            process: None,
        };
        let (program, options) = match kind {
            DatabaseKind::Postgres => {
                ("initdb", "--username app --auth trust --encoding UTF8 --locale C --no-sync --pgdata data".into())
            }
            DatabaseKind::MySql if is_mariadb() => {
                ("mariadb-install-db", "--no-defaults --datadir=@/data --auth-root-authentication-method=normal".into())
            }
            DatabaseKind::MySql => ("mysqld", format!("{MYSQL_OPTIONS} --initialize-insecure")),
        };
        let options = options.replace('@', &this.folder.path().display().to_string());
        let output = this.command(program).args(options.split_whitespace()).output().unwrap();
        assert!(output.status.success(), "{program} has failed: {}", String::from_utf8_lossy(&output.stderr));
        Some(this)
    }

    fn started(mut self) -> Self {
        self.restart();
        self
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap_or_default()).into()
    }

    fn end(&mut self, signal: &str) {
        if let Some(mut process) = self.process.take() {
            let order = format!("kill -s {signal} {}", process.id());
            _ = Command::new("sh").args(["-c", &order]).status().and_then(|_| process.wait());
        }
    }

    /// Both refuse to run as root, who in a user namespace can be somebody else and keep their files.
    fn command(&self, program: &str) -> Command {
        let program = match self.kind {
            DatabaseKind::MySql if is_mariadb() => program.replace("mysqld", "mariadbd").into(),
            kind => kind.package().tool(program),
        };
        let is_root = fs::metadata(&self.folder).unwrap().uid() == 0;
        let mut command = Command::new(if is_root { "unshare".as_ref() } else { &*program });
        if is_root {
            command.args(["--user", "--map-user=65534", "--map-group=65534"]).arg(program);
        }
        command.current_dir(&self.folder).stdin(Stdio::null());
        command
    }
}

/// `@` stands for the folder.
const MYSQL_OPTIONS: &str = "--no-defaults --datadir=@/data --performance-schema=OFF --innodb-flush-log-at-trx-commit=2 \
    --innodb-buffer-pool-size=32M --innodb-doublewrite=0 --loose-innodb-redo-log-capacity=8M";

impl Drop for Database {
    fn drop(&mut self) {
        // Killing PostgreSQL would leave its children and its shared memory behind.
        self.end(if self.kind == DatabaseKind::Postgres { "QUIT" } else { "KILL" });
    }
}

fn is_mariadb() -> bool {
    std::env::var_os("OCHRE_MARIADB").is_some()
}
