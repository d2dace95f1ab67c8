//! Reads a snapshot in two steps, so that several cores can share the second.
//!
//! The [`Splitter`] finds where records end and keeps the checksum, which is cheap. A [`Batch`] of whole records then
//! stands by itself, and decoding it decompresses, checks and builds the values.

use std::io::Read;

use crc_fast::{CrcAlgorithm, Digest};
use ochre_values::Entry;

use crate::fault::{Fault, ReadError};
use crate::record::{Record, Usage, about};
use crate::value::{Limits, module_name};
use crate::version::{HEADER_LEN, Version};
use crate::window::Window;
use crate::wire::Reader;

pub struct Splitter<R> {
    window: Window<R>,
    version: Version,
    digest: Digest,
    db: u64,
    highest_db: u64,
    is_at_end: bool,
}

pub struct Batch {
    bytes: Vec<u8>,
    offset: u64,
    version: Version,
    db: u64,
}

pub enum Item<'a> {
    Key {
        db: u64,
        entry: Entry,
        usage: Option<Usage>,
    },
    /// The source of a library.
    Function(&'a [u8]),
    /// A fact about the snapshot, such as `redis-ver`.
    Property {
        name: &'a [u8],
        value: &'a [u8],
    },
    /// Something that the named module kept beside its keys. It is passed over.
    ModuleData(&'a str),
}

impl<R: Read> Splitter<R> {
    pub fn new(source: R) -> Result<Self, ReadError> {
        let mut window = Window::new(source);
        window.extend()?;
        Self::over(window)
    }

    pub(crate) fn over(mut window: Window<R>) -> Result<Self, ReadError> {
        let header = window.bytes.first_chunk().ok_or(Fault::Truncated);
        let version = header.and_then(Version::of_header).map_err(|fault| fault.at(0))?;
        let mut digest = Digest::new(CrcAlgorithm::Crc64Redis);
        digest.update(&window.split_to(HEADER_LEN).1);
        Ok(Self { window, version, digest, db: 0, highest_db: 0, is_at_end: false })
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// Of those that have been selected so far.
    pub fn highest_db(&self) -> u64 {
        self.highest_db
    }

    /// How much of the file has been handed on.
    pub fn offset(&self) -> u64 {
        self.window.offset
    }

    /// The next records, or `None` once the checksum has been found right.
    pub fn next_batch(&mut self) -> Result<Option<Batch>, ReadError> {
        if self.is_at_end {
            return Ok(None);
        }
        let db = self.db;
        let len = loop {
            match self.whole_records()? {
                0 if !self.window.extend()? => return Err(Fault::Truncated.at(self.window.offset)),
                0 => {}
                len => break len,
            }
        };
        let (offset, bytes) = self.window.split_to(len);
        self.digest.update(&bytes);
        if self.is_at_end && self.version.has_checksum() {
            self.check_sum()?;
        }
        Ok(Some(Batch { bytes, offset, version: self.version, db }))
    }

    pub(crate) fn into_window(self) -> Window<R> {
        self.window
    }

    /// The length of the records that are whole in the window.
    fn whole_records(&mut self) -> Result<usize, ReadError> {
        let (mut reader, mut len) = (Reader::new(&self.window.bytes), 0);
        while !self.is_at_end {
            let outcome = Record::read(&mut reader, self.version).and_then(|record| {
                match record {
                    Record::Key(head) => head.form.skip(&mut reader).map_err(|fault| about(head.name, fault))?,
                    Record::Select(db) => (self.db, self.highest_db) = (db, self.highest_db.max(db)),
                    Record::End => self.is_at_end = true,
                    _ => {}
                }
                Ok(())
            });
            match outcome {
                Ok(()) => len = self.window.bytes.len() - reader.rest.len(),
                // The records before a fault are handed on first, in case one of them has an earlier one.
                Err(fault) if len > 0 || fault == Fault::Truncated => break,
                Err(fault) => return Err(fault.at(self.window.offset + len as u64)),
            }
        }
        Ok(len)
    }

    fn check_sum(&mut self) -> Result<(), ReadError> {
        if self.window.bytes.len() < size_of::<u64>() {
            self.window.extend()?;
        }
        let offset = self.window.offset;
        let stored = u64::from_le_bytes(*self.window.bytes.first_chunk().ok_or(Fault::Truncated.at(offset))?);
        self.window.split_to(size_of::<u64>());
        // Zero is what `rdbchecksum no` writes.
        if stored == 0 || stored == self.digest.finalize() { Ok(()) } else { Err(Fault::Checksum.at(offset)) }
    }
}

impl Batch {
    pub fn version(&self) -> Version {
        self.version
    }

    /// Where it starts in the file.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Shows `visit` the name and value of each property that it starts with, and decodes nothing else.
    pub fn properties(&self, mut visit: impl FnMut(&[u8], &[u8])) {
        let mut reader = Reader::new(&self.bytes);
        while let Ok(Record::Property([name, value])) = Record::read(&mut reader, self.version)
            && let (Ok(name), Ok(value)) = (name.word(), value.word())
        {
            visit(&name, &value);
        }
    }

    /// Shows `visit` each item. A fault that it returns is reported with the item's offset.
    pub fn decode(
        &self,
        limits: &Limits,
        mut visit: impl FnMut(Item<'_>) -> Result<(), Fault>,
    ) -> Result<(), ReadError> {
        let (mut reader, mut db) = (Reader::new(&self.bytes), self.db);
        let mut next = |reader: &mut Reader<'_>| match Record::read(reader, self.version)? {
            Record::Key(head) => {
                let entry = head.form.read(reader, &head.name.word()?, head.deadline_ms, limits);
                let entry = entry.map_err(|fault| about(head.name, fault))?;
                if entry.is_empty_collection() { Ok(()) } else { visit(Item::Key { db, entry, usage: head.usage }) }
            }
            Record::Select(selected) => {
                db = selected;
                Ok(())
            }
            Record::Function(source) => visit(Item::Function(&source.word()?)),
            Record::Property([name, value]) => visit(Item::Property { name: &name.word()?, value: &value.word()? }),
            Record::ModuleData(id) => visit(Item::ModuleData(&module_name(id))),
            Record::Hint | Record::End => Ok(()),
        };
        while !reader.rest.is_empty() {
            let offset = self.offset + (self.bytes.len() - reader.rest.len()) as u64;
            next(&mut reader).map_err(|fault| fault.at(offset))?;
        }
        Ok(())
    }
}
