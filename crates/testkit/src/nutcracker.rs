//! twemproxy as Debian builds it, unpacked under `target/peers`.

use crate::debian::{Packages, libraries};
use crate::{Server, ServerBuilder, free_port};

pub struct Nutcracker;

const PACKAGES: Packages =
    Packages { folder: "nutcracker", names: &["nutcracker", "libyaml-0-2"], with_dependencies: false };

impl Nutcracker {
    /// Installs it if it is missing. Returns false without apt.
    pub fn install() -> anyhow::Result<bool> {
        PACKAGES.install()
    }

    /// Prepares to start it with this file, in which `{port}` stands for the port of one pool. If it is missing this
    /// prints that the test is skipped, or panics in CI.
    pub fn with_file(file: &str) -> Option<ServerBuilder> {
        let prefix = PACKAGES.require()?;
        let libraries = libraries(&prefix);
        let builder = Server::proxy(prefix.join("usr/sbin/nutcracker")).env("LD_LIBRARY_PATH", libraries.display());
        // Debian's defaults are files under /var and /run, and statistics on every interface.
        let builder = builder.args(["-o", "output.log", "-p", "nutcracker.pid"]);
        Some(builder.config(file).args(["-c", "{config}", "-a", "127.0.0.1", "-s", &free_port().to_string()]))
    }
}
