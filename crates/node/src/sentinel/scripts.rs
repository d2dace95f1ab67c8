//! Runs a sentinel's scripts. No shell is involved, so their arguments stay as they are.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use nix::unistd::{AccessFlags, access};
use ochre_sentinel::{Input, ScriptEnd, ScriptId};
use tokio::process::Command;
use tokio::sync::oneshot;

use super::Driver;

pub(super) fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

/// Dropping the result kills the script.
pub(super) fn start(driver: Arc<Driver>, script: ScriptId, words: Vec<Vec<u8>>) -> oneshot::Sender<()> {
    let (life, killed) = oneshot::channel();
    driver.runtime.clone().spawn(async move {
        let end = run(&driver, script, &words, killed).await.unwrap_or_else(|error| {
            tracing::warn!("Cannot run {:?}: {error}", OsStr::from_bytes(&words[0]));
            ScriptEnd::NotStarted
        });
        driver.inner.lock().scripts.remove(&script);
        driver.step(Input::ScriptEnded { script, end });
    });
    life
}

async fn run(
    driver: &Driver,
    script: ScriptId,
    words: &[Vec<u8>],
    killed: oneshot::Receiver<()>,
) -> io::Result<ScriptEnd> {
    // A bare name is a file in `dir`, not a program on the PATH.
    let mut command = Command::new(Path::new(".").join(OsStr::from_bytes(&words[0])));
    let mut child = command.args(words[1..].iter().map(|word| OsStr::from_bytes(word))).stdin(Stdio::null()).spawn()?;
    driver.step(Input::ScriptStarted { script, pid: child.id().unwrap_or_default() });
    tokio::select! {
        _ = child.wait() => {}
        _ = killed => child.kill().await?,
    }
    let status = child.wait().await?;
    Ok(status.code().map_or_else(|| ScriptEnd::Signalled(status.signal().unwrap_or_default()), ScriptEnd::Exited))
}
