//! Chromium, for the dashboard: the one on the PATH, or else Debian's.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::{env, fs};

use crate::debian::{Packages, libraries};
use crate::peer::version_of;

pub struct Chromium;

const PACKAGES: Packages =
    Packages { folder: "chromium", names: &["chromium", "fonts-dejavu-core"], with_dependencies: true };
const LAUNCHER: &str = "launch";

impl Chromium {
    /// Installs it if it is missing. Returns false without apt.
    pub fn install() -> anyhow::Result<bool> {
        let prefix = PACKAGES.prefix();
        if Self::on_path().is_some() || version_of(&prefix.join(LAUNCHER)).is_some() {
            return Ok(true);
        }
        // One that does not start was unpacked in another place, or for a machine with other libraries.
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        if !PACKAGES.install()? {
            return Ok(false);
        }
        let (root, libraries) = (prefix.display(), libraries(&prefix));
        let fonts =
            format!("<fontconfig><dir>{root}/usr/share/fonts</dir><cachedir>{root}/cache</cachedir></fontconfig>");
        fs::write(prefix.join("fonts.conf"), fonts)?;
        let settings =
            format!("LD_LIBRARY_PATH='{0}:{0}/pulseaudio' FONTCONFIG_FILE='{root}/fonts.conf'", libraries.display());
        fs::write(
            prefix.join(LAUNCHER),
            format!("#!/bin/sh\n{settings} exec '{root}/usr/lib/chromium/chromium' \"$@\"\n"),
        )?;
        fs::set_permissions(prefix.join(LAUNCHER), fs::Permissions::from_mode(0o755))?;
        Ok(true)
    }

    /// The program. If it is missing this prints that the test is skipped, or panics in CI.
    pub fn require() -> Option<PathBuf> {
        Self::on_path().or_else(|| Some(PACKAGES.require()?.join(LAUNCHER)))
    }

    fn on_path() -> Option<PathBuf> {
        env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join("chromium")).find(|path| path.is_file())
    }
}
