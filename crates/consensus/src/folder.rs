//! A node's folder.
//!
//! | File | Contents |
//! | --- | --- |
//! | `state` | `ochre-raft` and a newline, the format's version, the [`State`], and a checksum of all that |
//! | `log-N` | a segment of the log |
//! | `snapshot-N.rdb` | the data after entry N, as an ordinary snapshot |
//!
//! `state` is replaced as a whole, and says which other files count. It has both the ID and the vote, so a node cannot
//! lose the one and keep the other.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};

use crate::codec::{Wire, checksum, record};
use crate::{LogId, Meta, Snapshot, Vote, random};

pub(crate) struct Folder {
    path: PathBuf,
    /// It holds the lock against other processes.
    handle: File,
    state: Mutex<State>,
    /// Held while the state is written, which readers need not wait for.
    writing: Mutex<()>,
}

#[derive(Clone, Default)]
pub(crate) struct State {
    pub(crate) id: u64,
    pub(crate) group: Option<u64>,
    pub(crate) vote: Option<Vote>,
    pub(crate) purged: Option<LogId>,
    pub(crate) first_segment: u64,
    pub(crate) last_segment: u64,
    pub(crate) snapshot: Option<Meta>,
}

record!(State { id, group, vote, purged, first_segment, last_segment, snapshot });

/// A snapshot's bytes.
pub(crate) enum Image {
    Open(File),
    /// In the folder, and synced.
    Draft(TempPath),
}

const MAGIC: &[u8] = b"ochre-raft\n";
pub(crate) const VERSION: u64 = 1;
const STATE: &str = "state";
const DRAFT_PREFIX: &str = "temp-";

impl Folder {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let handle = File::open(path)?;
        handle.try_lock().map_err(|_| io::Error::other("another server is using it"))?;
        let this = Self { path: path.into(), handle, state: Mutex::default(), writing: Mutex::default() };
        let files = || fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
        let is_named = |file: &Path, prefix: &str| {
            file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        };
        match fs::read(path.join(STATE)) {
            Ok(bytes) => *this.state.lock() = read_state(bytes.into())?,
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Err(_) => {
                let has_data =
                    |file: &PathBuf| !is_named(file, DRAFT_PREFIX) && file.metadata().is_ok_and(|it| it.len() > 0);
                if files()?.iter().any(has_data) {
                    return Err(io::Error::other("its file 'state' is missing"));
                }
                this.create_segment(0)?;
                this.update(|state| state.id = random())?;
                File::open(path.join(".."))?.sync_all()?;
            }
        }
        let State { first_segment, last_segment, snapshot, .. } = this.state();
        let mut wanted = Vec::from_iter((first_segment..=last_segment).map(|number| this.segment(number)));
        wanted.extend(snapshot.map(|meta| this.snapshot_path(&meta)));
        if let Some(missing) = wanted.iter().find(|file| !file.exists()) {
            return Err(io::Error::other(format!("{missing:?} is missing")));
        }
        let is_ours = |file: &Path| [DRAFT_PREFIX, "log-", "snapshot-"].iter().any(|prefix| is_named(file, prefix));
        files()?.iter().filter(|file| is_ours(file) && !wanted.contains(file)).try_for_each(fs::remove_file)?;
        Ok(this)
    }

    pub(crate) fn state(&self) -> State {
        self.state.lock().clone()
    }

    /// The node's ID, its group's, and its vote.
    pub(crate) fn identity(&self) -> (u64, Option<u64>, Option<Vote>) {
        let state = self.state.lock();
        (state.id, state.group, state.vote)
    }

    /// Nobody sees the change before it is stored.
    pub(crate) fn update(&self, change: impl FnOnce(&mut State)) -> io::Result<()> {
        let (_writing, mut state, mut bytes) = (self.writing.lock(), self.state(), MAGIC.to_vec());
        change(&mut state);
        VERSION.put(&mut bytes);
        state.put(&mut bytes);
        checksum(&bytes).put(&mut bytes);
        let mut draft = self.draft()?;
        draft.write_all(&bytes).and_then(|()| draft.as_file().sync_data())?;
        draft.persist(self.path.join(STATE))?;
        self.handle.sync_all()?;
        *self.state.lock() = state;
        Ok(())
    }

    /// Makes the node one of a group, unless it is of another.
    pub(crate) fn join(&self, group: u64) -> io::Result<()> {
        if self.identity().1.is_none() {
            self.update(|state| _ = state.group.get_or_insert(group))?;
        }
        if self.identity().1 == Some(group) { Ok(()) } else { Err(io::Error::other("it belongs to another group")) }
    }

    pub(crate) fn draft(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::with_prefix_in(DRAFT_PREFIX, &self.path)
    }

    pub(crate) fn segment(&self, number: u64) -> PathBuf {
        self.path.join(format!("log-{number:08}"))
    }

    pub(crate) fn create_segment(&self, number: u64) -> io::Result<File> {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).truncate(true).mode(0o600).open(self.segment(number))?;
        self.handle.sync_all().and(Ok(file))
    }

    pub(crate) fn snapshot_path(&self, meta: &Meta) -> PathBuf {
        self.path.join(format!("snapshot-{}.rdb", meta.last_log_id.map_or(0, |id| id.index)))
    }

    pub(crate) fn snapshot(&self) -> io::Result<Option<Snapshot>> {
        // A file is removed only after an update.
        let _writing = self.writing.lock();
        let open = |meta| Ok(Snapshot { snapshot: Image::Open(File::open(self.snapshot_path(&meta))?), meta });
        self.state().snapshot.map(open).transpose()
    }

    /// Makes a snapshot the current one, unless that is as new. Only one thread may do so at a time.
    pub(crate) fn publish(&self, meta: &Meta, image: Image) -> io::Result<()> {
        let (old, path) = (self.state().snapshot, self.snapshot_path(meta));
        if old.as_ref().is_some_and(|old| old.last_log_id >= meta.last_log_id) {
            return Ok(());
        }
        let draft = match image {
            Image::Draft(draft) => draft,
            Image::Open(mut file) => {
                let mut draft = self.draft()?;
                io::copy(&mut file, &mut draft).and_then(|_| draft.as_file().sync_data())?;
                draft.into_temp_path()
            }
        };
        draft.persist(&path)?;
        self.handle.sync_all()?;
        self.update(|state| state.snapshot = Some(meta.clone()))?;
        old.map(|old| self.snapshot_path(&old)).filter(|old| *old != path).into_iter().try_for_each(fs::remove_file)
    }
}

fn read_state(mut bytes: Bytes) -> io::Result<State> {
    let damaged = || io::Error::other("its file 'state' is damaged");
    let sum = bytes.split_off(bytes.len().checked_sub(8).ok_or_else(damaged)?);
    if !bytes.starts_with(MAGIC) || u64::decode(sum)? != checksum(&bytes) {
        return Err(damaged());
    }
    bytes.advance(MAGIC.len());
    match u64::take(&mut bytes)? {
        VERSION => State::decode(bytes),
        version => Err(io::Error::other(format!("it has format {version}, and this release knows only {VERSION}"))),
    }
}
