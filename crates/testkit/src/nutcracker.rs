//! twemproxy as Debian builds it, unpacked under `target/peers`.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use crate::peer::{peers_folder, skip, version_of};
use crate::{Server, ServerBuilder, free_port};

pub struct Nutcracker;

impl Nutcracker {
    /// What the machine must have for [`Nutcracker::install`].
    pub const PREREQUISITES: &str = "apt, with a Debian mirror among its sources";

    /// Installs it if it is missing. Returns false without apt.
    pub fn install() -> anyhow::Result<bool> {
        if Self::prefix().exists() {
            return Ok(true);
        }
        if version_of("apt-get".as_ref()).is_none() {
            return Ok(false);
        }
        eprintln!("installing nutcracker with apt");
        Self::download().context("cannot install nutcracker")?;
        Ok(true)
    }

    /// Prepares to start it with this file, in which `{port}` stands for the port of one pool. If it is missing this
    /// prints that the test is skipped, or panics in CI.
    pub fn with_file(file: &str) -> Option<ServerBuilder> {
        let prefix = Self::prefix();
        if !prefix.exists() {
            skip("nutcracker", Self::PREREQUISITES);
            return None;
        }
        let libraries = prefix.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
        let builder = Server::proxy(prefix.join("usr/sbin/nutcracker")).env("LD_LIBRARY_PATH", libraries.display());
        // Debian's defaults are files under /var and /run, and statistics on every interface.
        let builder = builder.args(["-o", "output.log", "-p", "nutcracker.pid"]);
        Some(builder.config(file).args(["-c", "{config}", "-a", "127.0.0.1", "-s", &free_port().to_string()]))
    }

    /// Uses lists and a cache of its own, so it needs no privileges and leaves the machine's apt as it was.
    fn download() -> anyhow::Result<()> {
        fs::create_dir_all(peers_folder())?;
        let scratch = tempfile::tempdir_in(peers_folder())?;
        let scratch = scratch.path();
        let run = |command: &mut Command| {
            let output = command.current_dir(scratch).stdin(Stdio::null()).output()?;
            ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        };
        for name in ["lists/partial", "cache"] {
            fs::create_dir_all(scratch.join(name))?;
        }
        let options = [("State::Lists", "lists"), ("Cache", "cache")]
            .map(|(option, name)| format!("-oDir::{option}={}", scratch.join(name).display()));
        for arguments in [&["update"][..], &["download", "nutcracker", "libyaml-0-2"]] {
            run(Command::new("apt-get").args(&options).args(arguments))?;
        }
        for entry in fs::read_dir(scratch)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "deb") {
                run(Command::new("dpkg-deb").arg("--extract").arg(path).arg("root"))?;
            }
        }
        // Another process may have been quicker.
        let moved = fs::rename(scratch.join("root"), Self::prefix());
        if Self::prefix().exists() { Ok(()) } else { Ok(moved?) }
    }

    fn prefix() -> PathBuf {
        peers_folder().join("nutcracker")
    }
}
