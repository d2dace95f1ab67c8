//! All that persistence asks of a file system, so that a test can put a failing one in its place.
//!
//! What is assumed of the real one: a write may be lost, in part or whole, until its file has been synced; a name that
//! is created, replaced or removed may be lost until its folder has been; a rename is atomic; and a failed sync may have
//! dropped what it was to store, so that a later one succeeds without it.

use std::fs::{self, DirBuilder};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use crate::sys;

pub(crate) trait Disk: Send + Sync {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Succeeds if the folder is there already.
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    fn sync_folder(&self, path: &Path) -> io::Result<()>;
    /// The names in a folder, as far as they are text.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// Locks a file or a folder against other processes, or fails with `WouldBlock`.
    fn lock(&self, path: &Path) -> io::Result<Lock>;
}

/// Held until it is dropped.
pub(crate) type Lock = Box<dyn Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    /// Like `Write`, on a file that is new or emptied.
    Create,
}

pub(crate) trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn truncate(&self, len: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Has a range written out soon, without waiting for it, so that the final sync is not one burst.
    fn start_writeback(&self, _offset: u64, _len: u64) {}
}

/// Reads a file from an offset on.
pub(crate) struct Cursor<'a>(pub(crate) &'a dyn File, pub(crate) u64);

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&len| self.1 += len as u64)
    }
}

/// Turns "not found" into `None`.
pub(crate) fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The machine's own. What it creates, other users cannot read.
pub(crate) struct LocalDisk;

impl Disk for LocalDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        let (writes, creates) = (access != Access::Read, access == Access::Create);
        let mut options = fs::File::options();
        Ok(Arc::new(options.read(true).write(writes).create(creates).truncate(creates).mode(0o600).open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().into_string().ok()));
        names.filter_map(Result::transpose).collect()
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        let file = fs::File::open(path)?;
        file.try_lock()?;
        Ok(Box::new(file))
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn start_writeback(&self, offset: u64, len: u64) {
        sys::start_writeback(self, offset, len);
    }
}
