//! Programs from conda-forge. Each package has a prefix of its own, since their files conflict.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use crate::peer::{peers_folder, skip, version_of};

#[derive(Clone, Copy)]
pub(crate) struct Package {
    pub(crate) name: &'static str,
    pub(crate) version: &'static str,
    /// One of its programs, whose `--version` has the version.
    pub(crate) program: &'static str,
}

impl Package {
    pub(crate) fn tool(self, name: &str) -> PathBuf {
        self.prefix().join("bin").join(name)
    }

    /// Whether the right version is completely installed.
    pub(crate) fn is_installed(self) -> bool {
        !self.unfinished_marker().exists() && self.has_right_version()
    }

    /// The same for a test that needs it. If it is missing this prints that the test is skipped, or panics in CI.
    pub(crate) fn require(self) -> bool {
        let is_installed = self.is_installed();
        if !is_installed {
            skip(format_args!("{} {}", self.name, self.version), "micromamba or conda");
        }
        is_installed
    }

    /// Installs it if it is missing. Returns false if that needs micromamba or conda, and neither exists.
    ///
    /// A prefix cannot be built elsewhere and then renamed, because its files hold its path. Instead a marker stands
    /// beside it while it is unfinished, and the next attempt starts afresh.
    pub(crate) fn install(self) -> anyhow::Result<bool> {
        if self.is_installed() {
            return Ok(true);
        }
        let Some(installer) = ["micromamba", "conda"].into_iter().find(|name| version_of(name.as_ref()).is_some())
        else {
            return Ok(false);
        };
        self.install_with(installer)
            .with_context(|| format!("cannot install {} in {}", self.name, self.prefix().display()))?;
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
        eprintln!("installing {} {} with {installer}", self.name, self.version);
        File::create(self.unfinished_marker())?;
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        let status = Command::new(installer)
            .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(&prefix)
            .arg(format!("{}=={}", self.name, self.version))
            .stdin(Stdio::null())
            .status()?;
        ensure!(status.success(), "{installer} ended with {status}");
        ensure!(self.has_right_version(), "the installed program does not run, or reports another version");
        Ok(fs::remove_file(self.unfinished_marker())?)
    }

    fn has_right_version(self) -> bool {
        let has_it = |line: String| line.split([' ', '=', '\n']).any(|word| word == self.version);
        version_of(&self.tool(self.program)).is_some_and(has_it)
    }

    fn prefix(self) -> PathBuf {
        peers_folder().join(self.name.trim_end_matches("-server"))
    }

    fn unfinished_marker(self) -> PathBuf {
        self.prefix().with_extension("unfinished")
    }
}
