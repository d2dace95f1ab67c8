//! Stopping a server as a hung machine would. `SIGCONT` lets it go on.

use std::fs;

use ochre_testkit::{Server, wait_until};

/// Returns once it has stopped. Until the thread that takes the signal runs, the others go on serving.
pub(crate) fn freeze(server: &mut Server) {
    server.signal("STOP");
    let is_stopped = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("status")).map_or(true, |it| it.contains("State:\tT"))
    };
    wait_until(|| fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().flatten().all(is_stopped));
}
