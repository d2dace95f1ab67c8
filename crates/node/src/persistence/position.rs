//! Where the files stand in the stream of replication, so that a restart needs no full sync.
//!
//! A snapshot has that among its properties, as Redis's has. An append-only file gets it at an orderly exit, in a note
//! beside the manifest: `<ID> <offset> <database> <bytes> <file>...`. It holds only while those are the files, and have
//! that size together.

use std::io::{self, Read};

use ochre_engine::{DbId, Position, ReplicationId};
use ochre_rdb::{Batch, Encoder};

use super::Persistence;
use super::aof::Folder;
use super::disk::{Access, Cursor};
use super::draft::Draft;

#[derive(Default)]
pub(super) struct Properties {
    id: Option<ReplicationId>,
    offset: Option<u64>,
    db: Option<u64>,
}

const NAMES: [&str; 3] = ["repl-id", "repl-offset", "repl-stream-db"];

pub(super) fn describe(Position { id, offset, db }: Position, encoder: &mut Encoder, out: &mut Vec<u8>) {
    let values = [id.to_string(), offset.to_string(), db.0.to_string()];
    NAMES.into_iter().zip(values).for_each(|(name, value)| encoder.property(name, &value, out));
}

impl Properties {
    /// Takes those at the start of a snapshot.
    pub(super) fn read(&mut self, first: &Batch) {
        first.properties(|name, value| self.set(name, value));
    }

    /// The one that the stream has selected.
    pub(super) fn db(&self) -> u64 {
        self.db.unwrap_or(0)
    }

    pub(super) fn position(&self, databases: u32) -> Option<Position> {
        let db = u32::try_from(self.db?).ok().filter(|&db| db < databases)?;
        Some(Position { id: self.id?, offset: self.offset?, db: DbId(db) })
    }

    fn set(&mut self, name: &[u8], value: &[u8]) {
        let number =
            str::from_utf8(value).ok().and_then(|text| text.parse().ok()).filter(|&it| it <= Position::MAX_OFFSET);
        match NAMES.iter().position(|known| known.as_bytes() == name) {
            Some(0) => self.id = ReplicationId::parse(value),
            Some(1) => self.offset = number,
            Some(_) => self.db = number,
            None => {}
        }
    }
}

impl Persistence {
    /// The files must be synced, and writes stopped.
    pub(super) fn note_position(&self, folder: &Folder, Position { id, offset, db }: Position) -> io::Result<()> {
        let mut draft = Draft::new(&self.disk, folder.path())?;
        draft.append(format!("{id} {offset} {} {}", db.0, fingerprint(folder)?).as_bytes())?;
        draft.publish(folder.position_name())
    }

    pub(super) fn noted_position(&self, folder: &Folder) -> Option<Position> {
        let (file, mut note) =
            (self.disk.open(&folder.path().join(folder.position_name()), Access::Read).ok()?, String::new());
        Cursor(&*file, 0).take(1 << 20).read_to_string(&mut note).ok()?;
        let (mut words, mut properties) = (note.splitn(NAMES.len() + 1, ' '), Properties::default());
        NAMES.into_iter().zip(&mut words).for_each(|(name, value)| properties.set(name.as_bytes(), value.as_bytes()));
        (words.next()? == fingerprint(folder).ok()?).then(|| properties.position(self.engine.config().databases))?
    }
}

fn fingerprint(folder: &Folder) -> io::Result<String> {
    let names = Vec::from_iter(folder.files().iter().filter_map(|path| Some(path.file_name()?.display().to_string())));
    Ok(format!("{} {}\n", folder.size()?, names.join(" ")))
}
