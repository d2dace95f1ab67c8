//! The servers that ochre is compared with, and where they are installed.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use crate::conda::Package;

/// A release of another server, from conda-forge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Redis,
    Valkey,
}

impl Peer {
    pub const ALL: [Self; 2] = [Self::Redis, Self::Valkey];

    /// The name in lower case, with which its programs' names start.
    pub fn name(self) -> &'static str {
        match self {
            Self::Redis => "redis",
            Self::Valkey => "valkey",
        }
    }

    pub fn version(self) -> &'static str {
        self.package().version
    }

    /// Where its `server`, `cli` or `benchmark` program is, once installed.
    pub fn program(self, role: &str) -> PathBuf {
        self.package().tool(&format!("{}-{role}", self.name()))
    }

    /// The `openssl` that is installed with it.
    pub fn openssl(self) -> PathBuf {
        self.package().tool("openssl")
    }

    pub fn is_installed(self) -> bool {
        self.package().is_installed()
    }

    /// The peer, for a test that needs it. If it is missing this prints that the test is skipped, or panics in CI.
    pub fn require(self) -> Option<Self> {
        self.package().require().then_some(self)
    }

    /// Installs the peer if it is missing. Returns false if that needs micromamba or conda, and neither exists.
    pub fn install(self) -> anyhow::Result<bool> {
        self.package().install()
    }

    fn package(self) -> Package {
        match self {
            Self::Redis => Package { name: "redis-server", version: "8.8.0", program: "redis-server" },
            Self::Valkey => Package { name: "valkey-server", version: "9.1.0", program: "valkey-server" },
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{self:?} {}", self.version())
    }
}

/// Prints that the current test is skipped for lack of something, or panics in CI.
pub(crate) fn skip(missing: impl fmt::Display, installer: &str) {
    let cause = format!("{missing} is not installed; `cargo xtask test` installs it, given {installer}");
    assert!(!is_ci(), "{cause}");
    // The test harness would swallow what `eprintln!` prints in a test that passes.
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let _ = writeln!(io::stderr(), "skipped {test}: {cause}");
}

/// Whether `CI=true`, under which nothing may be skipped.
pub fn is_ci() -> bool {
    env::var_os("CI").is_some_and(|value| value == "true")
}

/// The folder of the workspace's Cargo.toml.
pub fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is two folders below the root")
}

pub(crate) fn peers_folder() -> PathBuf {
    workspace_root().join("target/peers")
}

pub(crate) fn version_of(program: &Path) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
