//! The servers that ochre is compared with, and where they are installed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt};

use anyhow::{Context, ensure};

/// A release of another server, from conda-forge. Each has a prefix of its own, since their files conflict.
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
        match self {
            Self::Redis => "8.8.0",
            Self::Valkey => "9.1.0",
        }
    }

    /// Where its `server`, `cli` or `benchmark` program is, once installed.
    pub fn program(self, role: &str) -> PathBuf {
        self.prefix().join("bin").join(format!("{}-{role}", self.name()))
    }

    /// The `openssl` that is installed with it.
    pub fn openssl(self) -> PathBuf {
        self.prefix().join("bin/openssl")
    }

    /// Whether the right version is completely installed.
    pub fn is_installed(self) -> bool {
        !self.unfinished_marker().exists() && self.has_right_version()
    }

    /// The peer, for a test that needs it. If it is missing this prints that the test is skipped, or panics in CI.
    pub fn require(self) -> Option<Self> {
        if self.is_installed() {
            return Some(self);
        }
        skip(self, "micromamba or conda");
        None
    }

    /// Installs the peer if it is missing. Returns false if that needs micromamba or conda, and neither exists.
    ///
    /// A prefix cannot be built elsewhere and then renamed, because its files hold its path. Instead a marker stands
    /// beside it while it is unfinished, and the next attempt starts afresh.
    pub fn install(self) -> anyhow::Result<bool> {
        if self.is_installed() {
            return Ok(true);
        }
        let Some(installer) = ["micromamba", "conda"].into_iter().find(|name| version_of(name.as_ref()).is_some())
        else {
            return Ok(false);
        };
        self.install_with(installer)
            .with_context(|| format!("cannot install {self} in {}", self.prefix().display()))?;
        Ok(true)
    }

    fn install_with(self, installer: &str) -> anyhow::Result<()> {
        let prefix = self.prefix();
        fs::create_dir_all(peers_folder())?;
        let lock = File::create(prefix.with_extension("lock"))?;
        lock.lock()?;
        if self.is_installed() {
            return Ok(());
        }
        eprintln!("installing {self} with {installer}");
        File::create(self.unfinished_marker())?;
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        let status = Command::new(installer)
            .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(&prefix)
            .arg(format!("{}-server=={}", self.name(), self.version()))
            .stdin(Stdio::null())
            .status()?;
        ensure!(status.success(), "{installer} ended with {status}");
        ensure!(self.has_right_version(), "the installed server does not run, or reports another version");
        Ok(fs::remove_file(self.unfinished_marker())?)
    }

    fn has_right_version(self) -> bool {
        version_of(&self.program("server")).is_some_and(|line| line.contains(&format!(" v={} ", self.version())))
    }

    fn prefix(self) -> PathBuf {
        peers_folder().join(self.name())
    }

    fn unfinished_marker(self) -> PathBuf {
        self.prefix().with_extension("unfinished")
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
