//! Files that last only as long as the process: the pid file, and Unix sockets.

use std::fs;
use std::path::{Path, PathBuf};

use ochre_config::Config;
use tracing::warn;

pub(crate) struct RemovedOnExit(pub(crate) PathBuf);

/// As in Redis, a file that cannot be written does not stop the start.
pub(crate) fn write_pid_file(config: &Config) -> Option<RemovedOnExit> {
    let path = config.pidfile.as_deref().or(config.daemonize.then_some(Path::new("/var/run/redis.pid")))?;
    let written =
        std::path::absolute(path).and_then(|path| fs::write(&path, format!("{}\n", std::process::id())).map(|()| path));
    written.inspect_err(|error| warn!("Cannot write the pid file {path:?}: {error}")).ok().map(RemovedOnExit)
}

impl Drop for RemovedOnExit {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}
