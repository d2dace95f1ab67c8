//! A real PostgreSQL, in a temporary folder.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::conda::Package;
use crate::{free_port, poll};

/// It trusts the user `app`, who owns the database `postgres`, and stops when this is dropped.
pub struct Postgres {
    folder: TempDir,
    port: u16,
    process: Child,
}

const PACKAGE: Package = Package { name: "postgresql", version: "18.6", program: "postgres" };

impl Postgres {
    /// Returns false if that needs micromamba or conda, and neither exists.
    pub fn install() -> anyhow::Result<bool> {
        PACKAGE.install()
    }

    /// If it is not installed this prints that the test is skipped, or panics in CI.
    pub fn start() -> Option<Self> {
        PACKAGE.require().then_some(())?;
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let options = "--username app --auth trust --encoding UTF8 --locale C --no-sync --pgdata data";
        let output = command("initdb", &folder).args(options.split(' ')).output().unwrap();
        assert!(output.status.success(), "initdb has failed: {}", String::from_utf8_lossy(&output.stderr));
        let options = format!("-D data -h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off");
        let log = folder.path().join("log");
        let process = command("postgres", &folder).args(options.split(' ')).stderr(File::create(&log).unwrap()).spawn();
        let this = Self { folder, port, process: process.unwrap() };
        let text = || fs::read_to_string(&log).unwrap();
        let is_ready = poll(|| text().contains("ready to accept connections").then_some(())).is_some();
        assert!(is_ready, "PostgreSQL does not start:\n{}", text());
        Some(this)
    }

    pub fn url(&self) -> String {
        format!("postgres://app@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Killing it would leave its children and its shared memory behind.
        let arguments = ["kill", "QUIT", &self.process.id().to_string()];
        _ = command("pg_ctl", &self.folder).args(arguments).status().and_then(|_| self.process.wait());
    }
}

/// PostgreSQL refuses to run as root, who in a user namespace can be somebody else and keep their files.
fn command(program: &str, folder: &TempDir) -> Command {
    let is_root = fs::metadata(folder).unwrap().uid() == 0;
    let mut command = Command::new(if is_root { "unshare".into() } else { PACKAGE.tool(program) });
    if is_root {
        command.args(["--user", "--map-user=65534", "--map-group=65534"]).arg(PACKAGE.tool(program));
    }
    command.current_dir(folder).stdin(Stdio::null());
    command
}
