//! Writes a snapshot.
//!
//! The version in the header is the oldest that holds the data, which is known only at the end. So the header is
//! written last, over a placeholder, and its checksum is combined with that of the rest.

use std::io;

use crc_fast::{CrcAlgorithm, Digest, checksum, checksum_combine};
use ochre_values::Entry;

use crate::record::{DATABASE_SIZES, DEADLINE_MS, END, FREQUENCY, FUNCTION, IDLE_SECONDS, PROPERTY, SELECT, Usage};
use crate::value::{Form, Need, Style};
use crate::version::{HEADER_LEN, Version};
use crate::wire::{Compression, Drain, Writer, write_length, write_whole};

/// Turns keys into records. The records of several encoders may follow each other in one file.
pub struct Encoder {
    style: Style,
    compression: Option<Compression>,
    selected: Option<u32>,
    redis_version: Version,
    needs_valkey: bool,
    needs: Vec<(Need, Box<[u8]>)>,
}

/// The checksum of the records of a file, in the order in which they are written.
pub struct Seal(Digest);

impl Encoder {
    pub fn new(style: Style) -> Self {
        let compression = style.compresses.then(Compression::new);
        Self {
            style,
            compression,
            selected: None,
            redis_version: Version::SHARED,
            needs_valkey: false,
            needs: Vec::new(),
        }
    }

    /// The oldest version that holds what has been written.
    pub fn version(&self) -> Version {
        if self.needs_valkey { Version::VALKEY } else { self.redis_version }
    }

    /// Whether some of it is in a form that only Valkey reads, and some in one that only Redis does.
    pub fn mixes_dialects(&self) -> bool {
        self.needs_valkey && self.redis_version > Version::SHARED
    }

    /// Counts what another encoder has written as written by this one.
    pub fn absorb(&mut self, other: &Self) {
        self.redis_version = self.redis_version.max(other.redis_version);
        self.needs_valkey |= other.needs_valkey;
        other.needs.iter().for_each(|(need, key)| self.note_need(*need, key));
    }

    /// What it takes to hold what has been written, each with the first key that shows it.
    pub fn into_needs(self) -> Vec<(Need, Box<[u8]>)> {
        self.needs
    }

    pub fn property(&mut self, name: &str, value: &str, out: &mut Vec<u8>) {
        out.push(PROPERTY);
        write_whole(out, None, |writer| writer.string(name.as_bytes()).and_then(|()| writer.string(value.as_bytes())));
    }

    pub fn function(&mut self, source: &[u8], out: &mut Vec<u8>) {
        out.push(FUNCTION);
        write_whole(out, self.compression.as_mut(), |writer| writer.string(source));
    }

    /// Tells a loader how much room a database needs.
    pub fn sizes(&mut self, db: u32, keys: u64, expiring: u64, out: &mut Vec<u8>) {
        self.select(db, out);
        out.push(DATABASE_SIZES);
        [keys, expiring].into_iter().for_each(|count| write_length(out, count));
    }

    #[inline]
    pub fn key(
        &mut self,
        db: u32,
        entry: &Entry,
        usage: Option<Usage>,
        out: &mut Vec<u8>,
        drain: Drain<'_>,
    ) -> io::Result<()> {
        self.select(db, out);
        if let Some(deadline_ms) = entry.deadline_ms() {
            out.push(DEADLINE_MS);
            out.extend_from_slice(&deadline_ms.to_le_bytes());
        }
        match usage {
            None => {}
            Some(Usage::IdleSeconds(seconds)) => {
                out.push(IDLE_SECONDS);
                write_length(out, seconds);
            }
            Some(Usage::Frequency(counter)) => out.extend_from_slice(&[FREQUENCY, counter]),
        }
        let form = Form::choose(entry, self.style);
        match form.version() {
            Version::VALKEY => self.needs_valkey = true,
            version => self.redis_version = self.redis_version.max(version),
        }
        form.need().into_iter().for_each(|need| self.note_need(need, entry.key()));
        out.push(form.number());
        let mut writer = Writer { out, compression: self.compression.as_mut(), drain };
        writer.string(entry.key())?;
        form.write(entry, &mut writer)
    }

    fn note_need(&mut self, need: Need, key: &[u8]) {
        if self.needs.iter().all(|(known, _)| *known != need) {
            self.needs.push((need, key.into()));
        }
    }

    #[inline]
    fn select(&mut self, db: u32, out: &mut Vec<u8>) {
        if self.selected.replace(db) != Some(db) {
            out.push(SELECT);
            write_length(out, db.into());
        }
    }
}

impl Seal {
    /// What stands at the start of the file until its header is known.
    pub const PLACEHOLDER: [u8; HEADER_LEN] = [0; HEADER_LEN];

    pub fn add(&mut self, records: &[u8]) {
        self.0.update(records);
    }

    /// The header, and what ends the file.
    pub fn finish(mut self, version: Version, has_checksum: bool) -> ([u8; HEADER_LEN], Vec<u8>) {
        const ALGORITHM: CrcAlgorithm = CrcAlgorithm::Crc64Redis;
        self.add(&[END]);
        let header = version.header();
        let sum = checksum_combine(ALGORITHM, checksum(ALGORITHM, &header), self.0.finalize(), self.0.get_amount());
        (header, [END].into_iter().chain(if has_checksum { sum } else { 0 }.to_le_bytes()).collect())
    }
}

impl Default for Seal {
    fn default() -> Self {
        Self(Digest::new(CrcAlgorithm::Crc64Redis))
    }
}
