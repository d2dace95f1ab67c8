//! Debian's packages, unpacked under `target/peers`. None of their scripts runs, so no service starts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use crate::peer::{peers_folder, skip, version_of};

/// Some packages that share a folder.
pub struct Packages {
    pub(crate) folder: &'static str,
    pub(crate) names: &'static [&'static str],
    /// Whether to add the packages that they depend on and that this machine lacks.
    pub(crate) with_dependencies: bool,
}

impl Packages {
    /// What the machine must have for [`Packages::install`].
    pub const PREREQUISITES: &str = "apt, with a Debian mirror among its sources";

    /// `promtool` and `prometheus-redis-exporter`.
    pub const PROMETHEUS: Self =
        Self { folder: "prometheus", names: &["prometheus", "prometheus-redis-exporter"], with_dependencies: false };

    /// Unpacks them if they are missing. Returns false without apt.
    pub fn install(&self) -> anyhow::Result<bool> {
        if self.prefix().exists() {
            return Ok(true);
        }
        if version_of("apt-get".as_ref()).is_none() {
            return Ok(false);
        }
        eprintln!("installing {} with apt", self.folder);
        self.download().with_context(|| format!("cannot install {}", self.folder))?;
        Ok(true)
    }

    /// The folder that stands for `/`. If it is missing this prints that the test is skipped, or panics in CI.
    pub fn require(&self) -> Option<PathBuf> {
        let prefix = Some(self.prefix()).filter(|prefix| prefix.exists());
        if prefix.is_none() {
            skip(self.folder, Self::PREREQUISITES);
        }
        prefix
    }

    /// Uses lists and a cache of its own, so it needs no privileges and leaves the machine's apt as it was.
    fn download(&self) -> anyhow::Result<()> {
        fs::create_dir_all(peers_folder())?;
        let scratch = tempfile::tempdir_in(peers_folder())?;
        let scratch = scratch.path();
        let archives = scratch.join("cache/archives");
        let run = |command: &mut Command| {
            let output = command.current_dir(&archives).stdin(Stdio::null()).output()?;
            ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        };
        for name in ["lists/partial", "cache/archives/partial"] {
            fs::create_dir_all(scratch.join(name))?;
        }
        let options = [("State::Lists", "lists"), ("Cache", "cache"), ("Cache::Archives", "cache/archives")]
            .map(|(option, name)| format!("-oDir::{option}={}", scratch.join(name).display()));
        let apt = |arguments: &str, names: &[&str]| {
            run(Command::new("apt-get").args(&options).args(arguments.split(' ')).args(names))
        };
        apt("update", &[])?;
        if self.with_dependencies {
            apt("install --download-only --reinstall --no-install-recommends --yes -oDebug::NoLocking=1", self.names)?;
        } else {
            apt("download", self.names)?;
        }
        for entry in fs::read_dir(&archives)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "deb") {
                run(Command::new("dpkg-deb").arg("--extract").arg(path).arg(scratch.join("root")))?;
            }
        }
        // Another process may have been quicker.
        let moved = fs::rename(scratch.join("root"), self.prefix());
        if self.prefix().exists() { Ok(()) } else { Ok(moved?) }
    }

    pub(crate) fn prefix(&self) -> PathBuf {
        peers_folder().join(self.folder)
    }
}

/// Where the shared libraries are, under a folder of packages.
pub(crate) fn libraries(prefix: &Path) -> PathBuf {
    prefix.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH))
}
