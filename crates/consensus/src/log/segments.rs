//! The log's files. A record is a [`Header`], its checksum, and an entry.
//!
//! A crash can tear only the last write, which was never confirmed, and that is cut off at the start. Damage to anything
//! earlier must stop the node instead, since a majority may have counted on it. The two are told apart by each header's
//! naming where its write began: a later write proves that all before it was synced.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use tracing::warn;

use crate::codec::{Wire, checksum, record};
use crate::folder::Folder;
use crate::{Entry, LogId};

pub(super) struct Segments {
    folder: Arc<Folder>,
    /// The last takes new entries, and is `end` bytes long.
    files: BTreeMap<u64, File>,
    end: u64,
    places: BTreeMap<u64, Place>,
}

#[derive(Clone, Copy)]
struct Place {
    term: u64,
    segment: u64,
    offset: u64,
    len: u64,
}

struct Header {
    magic: u64,
    len: u64,
    checksum: u64,
    write_start: u64,
    /// How many entries were known to have committed.
    committed: u64,
}

record!(Header { magic, len, checksum, write_start, committed });

const MAGIC: [u8; 8] = *b"\xffentry\r\n";
const HEADER_BYTES: usize = 48;
/// A segment is closed once it is longer than this.
const SEGMENT_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 16 << 20 };

impl Segments {
    /// Also gives an entry that is known to have committed.
    pub(super) fn open(folder: &Arc<Folder>) -> io::Result<(Self, Option<LogId>)> {
        let (state, mut committed) = (folder.state(), 0);
        let mut this = Self { folder: Arc::clone(folder), files: BTreeMap::new(), end: 0, places: BTreeMap::new() };
        let first = state.purged.map_or(0, |id| id.index + 1);
        for segment in state.first_segment..=state.last_segment {
            let path = folder.segment(segment);
            let (file, bytes) = (File::options().read(true).write(true).open(&path)?, Bytes::from(fs::read(&path)?));
            let damaged = |offset| io::Error::other(format!("{path:?} is damaged at byte {offset}"));
            let mut offset = 0;
            while let Some((header, Entry { log_id, .. })) = read_record(bytes.slice(offset..)) {
                let len = HEADER_BYTES as u64 + header.len;
                if log_id.index == first + this.places.len() as u64 {
                    let place = Place { term: log_id.leader_id.term, segment, offset: offset as u64, len };
                    this.places.insert(log_id.index, place);
                } else if log_id.index >= first {
                    return Err(damaged(offset));
                }
                (committed, offset) = (committed.max(header.committed), offset + len as usize);
            }
            if offset < bytes.len() {
                let mut later = memchr::memmem::find_iter(&bytes[offset..], &MAGIC)
                    .filter_map(|start| read_header(&bytes.slice(offset + start..)));
                if segment < state.last_segment || later.any(|header| header.write_start > offset as u64) {
                    return Err(damaged(offset));
                }
                warn!("Cut the last {} bytes off {path:?}, which were never finished", bytes.len() - offset);
                file.set_len(offset as u64)?;
            }
            // What the last process wrote may still be in the page cache alone.
            file.sync_data()?;
            this.end = offset as u64;
            this.files.insert(segment, file);
        }
        let committed = this.places.range(..committed).next_back().map(log_id);
        Ok((this, committed))
    }

    pub(super) fn last(&self) -> Option<LogId> {
        self.places.last_key_value().map(log_id).or_else(|| self.folder.state().purged)
    }

    pub(super) fn append(&mut self, entries: &[Entry], committed: Option<LogId>) -> io::Result<()> {
        if entries.is_empty() {
            return Ok(());
        } else if self.end > SEGMENT_BYTES {
            self.roll()?;
        }
        let (&segment, file) = self.files.last_key_value().expect("there is always a segment");
        let (mut bytes, mut head) = (Vec::new(), Vec::new());
        for entry in entries {
            let start = bytes.len();
            bytes.resize(start + HEADER_BYTES, 0);
            entry.put(&mut bytes);
            let (room, body) = bytes[start..].split_at_mut(HEADER_BYTES);
            let (len, committed) = (body.len() as u64, committed.map_or(0, |id| id.index + 1));
            head.clear();
            Header {
                magic: u64::from_le_bytes(MAGIC),
                len,
                checksum: checksum(body),
                write_start: self.end,
                committed,
            }
            .put(&mut head);
            checksum(&head).put(&mut head);
            room.copy_from_slice(&head);
            let (term, offset) = (entry.log_id.leader_id.term, self.end + start as u64);
            self.places.insert(entry.log_id.index, Place { term, segment, offset, len: HEADER_BYTES as u64 + len });
        }
        file.write_all_at(&bytes, self.end)?;
        self.end += bytes.len() as u64;
        file.sync_data()
    }

    /// Stops after the entry that passes `max_bytes`.
    pub(super) fn read(&self, range: Range<u64>, max_bytes: u64) -> io::Result<Vec<Entry>> {
        let (mut entries, mut total) = (Vec::new(), 0);
        for &Place { segment, offset, len, .. } in self.places.range(range).map(|(_, place)| place) {
            let mut bytes = vec![0; len as usize];
            self.files[&segment].read_exact_at(&mut bytes, offset)?;
            let damaged =
                || io::Error::other(format!("{:?} is damaged at byte {offset}", self.folder.segment(segment)));
            entries.push(read_record(bytes.into()).ok_or_else(damaged)?.1);
            total += len;
            if total >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }

    pub(super) fn horizon(&self, bytes: u64) -> Option<u64> {
        let mut total = 0;
        let is_beyond = |(_, place): &(_, &Place)| {
            total += place.len;
            total > bytes
        };
        self.places.iter().rev().find(is_beyond).map(|(&index, _)| index)
    }

    /// Removes the entries from `first` on, the last ones first, so that a crash leaves no gap.
    pub(super) fn truncate(&mut self, first: u64) -> io::Result<()> {
        let Some((_, place)) = self.places.split_off(&first).pop_first() else { return Ok(()) };
        for (&segment, file) in self.files.range(place.segment..).rev() {
            file.set_len(if segment == place.segment { place.offset } else { 0 })?;
            file.sync_all()?;
        }
        self.end = self.files.values().next_back().expect("there is always a segment").metadata()?.len();
        Ok(())
    }

    pub(super) fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.places = self.places.split_off(&(last.index + 1));
        // The next purge can then remove what this one must leave.
        if self.end > 0 {
            self.roll()?;
        }
        let newest = self.files.keys().next_back().copied();
        let first_segment = self.places.values().next().map(|place| place.segment).or(newest).unwrap_or(0);
        self.folder.update(|state| (state.purged, state.first_segment) = (Some(last), first_segment))?;
        let unused = self.files.extract_if(..first_segment, |_, _| true);
        Vec::from_iter(unused).into_iter().try_for_each(|(segment, _)| fs::remove_file(self.folder.segment(segment)))
    }

    fn roll(&mut self) -> io::Result<()> {
        let number = self.files.keys().next_back().map_or(0, |last| last + 1);
        let file = self.folder.create_segment(number)?;
        self.folder.update(|state| state.last_segment = number)?;
        self.files.insert(number, file);
        self.end = 0;
        Ok(())
    }
}

fn log_id((&index, place): (&u64, &Place)) -> LogId {
    LogId::new_term_index(place.term, index)
}

fn read_header(bytes: &Bytes) -> Option<Header> {
    let fields = bytes.get(..HEADER_BYTES)?.split_last_chunk::<8>()?.0;
    let (header, sum): (Header, u64) = Wire::decode(bytes.slice(..HEADER_BYTES)).ok()?;
    (sum == checksum(fields)).then_some(header)
}

fn read_record(mut bytes: Bytes) -> Option<(Header, Entry)> {
    let (header, mut body) = (read_header(&bytes)?, bytes.split_off(HEADER_BYTES));
    body.truncate(header.len.try_into().ok()?);
    let is_whole = body.len() as u64 == header.len && checksum(&body) == header.checksum;
    Some((header, is_whole.then(|| Entry::decode(body))?.ok()?))
}
