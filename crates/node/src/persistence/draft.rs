//! A file that gets its name only once it is whole and synced.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::{Access, Cursor, Disk, File, Lock};

/// It is removed if it is dropped unpublished. Its lock tells it from what a crash has left behind.
pub(super) struct Draft {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    file: Arc<dyn File>,
    len: u64,
    /// Absent for a file that need never reach the disk.
    written_back: Option<u64>,
    _lock: Lock,
}

const PREFIX: &str = "temp-ochre-";
const WRITEBACK_BYTES: u64 = 4 << 20;
const COPY_BYTES: usize = 256 * 1024;

impl Draft {
    pub(super) fn new(disk: &Arc<dyn Disk>, folder: &Path) -> io::Result<Self> {
        let path = folder.join(format!("{PREFIX}{:016x}", fastrand::u64(..)));
        let file = disk.open(&path, Access::Create)?;
        Ok(Self { _lock: disk.lock(&path)?, disk: Arc::clone(disk), path, file, len: 0, written_back: Some(0) })
    }

    /// One that is only read back, and never published.
    pub(super) fn fleeting(disk: &Arc<dyn Disk>, folder: &Path) -> io::Result<Self> {
        let mut draft = Self::new(disk, folder)?;
        draft.written_back = None;
        Ok(draft)
    }

    /// Removes the drafts of processes that have died.
    pub(super) fn remove_abandoned(disk: &dyn Disk, folder: &Path) {
        for name in disk.list(folder).into_iter().flatten().filter(|name| name.starts_with(PREFIX)) {
            let path = folder.join(name);
            _ = disk.lock(&path).and_then(|_lock| disk.remove(&path));
        }
    }

    pub(super) fn file(&self) -> &dyn File {
        &*self.file
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.len)?;
        self.len += bytes.len() as u64;
        if let Some(start) = self.written_back.filter(|start| self.len - start >= WRITEBACK_BYTES) {
            self.file.start_writeback(start, self.len - start);
            self.written_back = Some(self.len);
        }
        Ok(())
    }

    /// Replaces any file of that name in the draft's folder. After an error it may have done so or not.
    pub(super) fn publish(self, name: impl AsRef<Path>) -> io::Result<()> {
        let folder = self.path.parent().expect("a draft is in a folder");
        self.file.sync()?;
        self.disk.rename(&self.path, &folder.join(name))?;
        self.disk.sync_folder(folder)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        _ = self.disk.remove(&self.path);
    }
}

/// Gives `take` the bytes of a file from an offset on, in pieces.
pub(super) fn copy_from(file: &dyn File, offset: u64, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let (mut cursor, mut buffer) = (Cursor(file, offset), vec![0; COPY_BYTES]);
    while let len @ 1.. = cursor.read(&mut buffer)? {
        take(&buffer[..len])?;
    }
    Ok(())
}
