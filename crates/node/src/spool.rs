//! A queue of bytes in files that have no names, for the writes that come while a snapshot is sent or loaded.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use nix::sys::statvfs::statvfs;

/// It takes at most half of the space that would be free without it, so that saving goes on working.
pub(crate) struct Spool {
    folder: PathBuf,
    segments: VecDeque<Segment>,
}

struct Segment {
    file: File,
    read: u64,
    written: u64,
}

/// A segment's space is free again once all of it has been read.
const SEGMENT_BYTES: u64 = 64 << 20;

impl Spool {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, segments: VecDeque::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// After an error, what was pushed before can still be popped.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes).map_err(|error| {
            io::Error::new(error.kind(), format!("the stream cannot be kept in {:?}: {error}", self.folder))
        })
    }

    /// Appends the next bytes to `out`, up to `max_len` of them.
    pub(crate) fn pop(&mut self, max_len: usize, out: &mut Vec<u8>) -> io::Result<()> {
        let Some(Segment { file, read, written }) = self.segments.front_mut() else { return Ok(()) };
        let (start, len) = (out.len(), (*written - *read).min(max_len as u64));
        out.resize(start + len as usize, 0);
        file.read_exact_at(&mut out[start..], *read)?;
        *read += len;
        self.segments.pop_front_if(|segment| segment.read == segment.written);
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.segments.back().is_none_or(|segment| segment.written >= SEGMENT_BYTES) {
            let (space, taken) = (statvfs(&self.folder)?, self.segments.iter().map(|it| it.written).sum::<u64>());
            if taken + SEGMENT_BYTES > space.blocks_available().saturating_mul(space.fragment_size()) {
                return Err(io::Error::other("it would take more than half of the free space"));
            }
            self.segments.push_back(Segment { file: tempfile::tempfile_in(&self.folder)?, read: 0, written: 0 });
        }
        let Segment { file, written, .. } = self.segments.back_mut().expect("there is one now");
        file.write_all_at(bytes, *written)?;
        *written += bytes.len() as u64;
        Ok(())
    }
}
