//! nodes.conf on the disk.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Two servers with one file would have one ID, so whichever file has the name is locked for as long as this lives.
pub(super) struct NodesFile {
    path: PathBuf,
    locked: File,
}

/// Several times what the most nodes take.
const MAX_BYTES: u64 = 16 << 20;

impl NodesFile {
    /// Makes an empty file if there is none. Also gives its text.
    pub(super) fn open(path: &Path) -> io::Result<(Self, Vec<u8>)> {
        let taken = || io::Error::other("another server is using it; each node needs its own cluster-config-file");
        let locked = File::options().read(true).append(true).create(true).mode(0o644).open(path)?;
        locked.try_lock().map_err(|error| if let TryLockError::Error(error) = error { error } else { taken() })?;
        // A symbolic link is written through, and a later change of `dir` does not move the file.
        let path = path.canonicalize()?;
        // The holder may have replaced the file, and let go of this one, just before it was locked.
        if fs::metadata(&path)?.ino() != locked.metadata()?.ino() {
            return Err(taken());
        }
        let mut text = Vec::new();
        if !locked.metadata()?.is_file() || (&locked).take(MAX_BYTES + 1).read_to_end(&mut text)? as u64 > MAX_BYTES {
            return Err(io::Error::other(format!("it is not a plain file of at most {} MB", MAX_BYTES >> 20)));
        }
        Ok((Self { path, locked }, text))
    }

    /// Whatever fails, the file has either its old text or the new one.
    pub(super) fn replace(&mut self, text: &str) -> io::Result<()> {
        // Only the holder of the lock uses this name, so crashes leave one draft at most.
        let draft_path = self.path.with_added_extension("draft");
        let mut draft = File::create(&draft_path)?;
        draft.try_lock()?;
        draft.set_permissions(self.locked.metadata()?.permissions())?;
        draft.write_all(text.as_bytes())?;
        draft.sync_all()?;
        fs::rename(draft_path, &self.path)?;
        self.locked = draft;
        File::open(self.path.parent().expect("a file is in a folder"))?.sync_all()
    }
}
