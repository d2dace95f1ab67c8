//! The folder of an append-only file, and its manifest.
//!
//! When writing the manifest fails, either version may be the one that survives. So each change is valid in both, and a
//! file is removed only once a manifest without it is safe.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{mem, thread};

use ochre_config::Config;
use ochre_rdb::aof::{Manifest, Part};

use crate::persistence::disk::{Access, Cursor, Disk, File, Lock, if_present};
use crate::persistence::draft::Draft;
use crate::persistence::saving::Purpose;

const BASE: &str = "base.rdb";
const COMMAND_BASE: &str = "base.aof";
const INCREMENT: &str = "incr.aof";

/// The right to write in a folder, which one process at a time has.
pub(in crate::persistence) struct Claim {
    path: PathBuf,
    _lock: Lock,
}

pub(in crate::persistence) struct Folder {
    disk: Arc<dyn Disk>,
    claim: Arc<Claim>,
    /// What the names of the files start with.
    stem: String,
    manifest: Manifest,
}

impl Claim {
    pub(in crate::persistence) fn path_in(config: &Config) -> PathBuf {
        config.dir.join(&config.appenddirname)
    }

    /// Creates the folder if it is missing.
    pub(in crate::persistence) fn acquire(disk: &dyn Disk, config: &Config) -> io::Result<Self> {
        let path = Self::path_in(config);
        disk.create_folder(&path)?;
        disk.sync_folder(&config.dir)?;
        match disk.lock(&path) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(io::Error::other("another server is using it"))
            }
            lock => Ok(Self { _lock: lock?, path }),
        }
    }

    pub(in crate::persistence) fn path(&self) -> &Path {
        &self.path
    }
}

impl Folder {
    /// Reads the manifest, if there is one.
    pub(in crate::persistence) fn open(disk: &Arc<dyn Disk>, claim: Arc<Claim>, config: &Config) -> io::Result<Self> {
        let stem = config.appendfilename.display().to_string();
        let mut folder = Self { disk: Arc::clone(disk), claim, stem, manifest: Manifest::default() };
        let name = folder.manifest_name();
        if let Some(file) = if_present(disk.open(&folder.path().join(&name), Access::Read))? {
            let mut text = Vec::new();
            let read = io::copy(&mut Cursor(&*file, 0), &mut text);
            let manifest = read.and_then(|_| Manifest::parse(&text).map_err(io::Error::other));
            folder.manifest = manifest.map_err(|error| io::Error::other(format!("in {name:?}, {error}")))?;
        }
        Ok(folder)
    }

    pub(in crate::persistence) fn path(&self) -> &Path {
        self.claim.path()
    }

    /// The files to load, in order.
    pub(in crate::persistence) fn files(&self) -> Vec<PathBuf> {
        self.manifest.parts().map(|part| self.path().join(&part.name)).collect()
    }

    pub(in crate::persistence) fn whole_files(&self) -> usize {
        self.manifest.whole_parts()
    }

    /// Whether there is a base but no manifest, although no first rewrite was cut short between the two.
    pub(in crate::persistence) fn has_lost_its_manifest(&self) -> io::Result<bool> {
        Ok(self.files().is_empty()
            && self.own_files()?.iter().any(|name| !name.ends_with(INCREMENT))
            && if_present(self.disk.open(&self.unfinished_marker(), Access::Read))?.is_none())
    }

    /// That of the note which says where the files stand in the stream of replication.
    pub(in crate::persistence) fn position_name(&self) -> String {
        format!("{}.position", self.stem)
    }

    pub(in crate::persistence) fn size(&self) -> io::Result<u64> {
        self.files().iter().map(|path| self.disk.open(path, Access::Read)?.size()).sum()
    }

    /// Adds one if there is none.
    pub(super) fn open_last_increment(&mut self) -> io::Result<Arc<dyn File>> {
        if let Some(last) = self.manifest.increments.last() {
            // A process that was killed may have left the name of the manifest unsynced.
            self.disk.sync_folder(self.path())?;
            return self.disk.open(&self.path().join(&last.name), Access::Write);
        }
        let (part, file) = self.create_increment()?;
        self.list_increment(part).and(Ok(file))
    }

    /// The next increment, empty and not yet in the manifest.
    pub(super) fn create_increment(&self) -> io::Result<(Part, Arc<dyn File>)> {
        let part = self.part(self.manifest.increments.last().map_or(1, |last| last.sequence + 1), INCREMENT);
        let path = self.path().join(&part.name);
        self.create_empty(&path)?;
        Ok((part, self.disk.open(&path, Access::Write)?))
    }

    pub(super) fn list_increment(&mut self, part: Part) -> io::Result<()> {
        let mut manifest = self.manifest.clone();
        manifest.increments.push(part);
        self.store(manifest).map(drop)
    }

    /// Makes `base`, and the increment that follows it, all that there is.
    pub(in crate::persistence) fn replace_all(
        &mut self,
        base: Draft,
        purpose: Purpose,
        increment: Option<Part>,
    ) -> io::Result<()> {
        let sequence = self.manifest.base.as_ref().map_or(1, |base| base.sequence + 1);
        let part = self.part(sequence, if purpose == Purpose::CommandBase { COMMAND_BASE } else { BASE });
        if self.files().is_empty() {
            self.create_empty(&self.unfinished_marker())?;
        }
        base.publish(&part.name)?;
        let old =
            self.store(Manifest { base: Some(part), increments: Vec::from_iter(increment), history: Vec::new() })?;
        _ = self.disk.remove(&self.unfinished_marker());
        let mut obsolete = self.own_files().unwrap_or_default();
        obsolete.extend(old.parts().chain(&old.history).map(|part| part.name.clone()));
        obsolete.retain(|name| self.manifest.parts().all(|part| part.name != *name));
        // Freeing a large file takes long, and happens only when its last descriptor closes.
        let mut doomed = Vec::new();
        for path in obsolete.iter().map(|name| self.path().join(name)) {
            doomed.extend(self.disk.open(&path, Access::Read));
            _ = self.disk.remove(&path);
        }
        _ = thread::Builder::new().name("remover".into()).spawn(move || drop(doomed));
        Ok(())
    }

    /// An earlier try may have left the file, under a name that a failed sync has dropped. A rename writes that anew.
    fn create_empty(&self, path: &Path) -> io::Result<()> {
        Draft::new(&self.disk, self.path())?.publish(path.file_name().expect("it is in the folder"))
    }

    /// Returns the old manifest.
    fn store(&mut self, manifest: Manifest) -> io::Result<Manifest> {
        let mut draft = Draft::new(&self.disk, self.path())?;
        draft.append(manifest.text().as_bytes())?;
        draft.publish(self.manifest_name())?;
        Ok(mem::replace(&mut self.manifest, manifest))
    }

    /// The bases and increments in the folder, listed or not.
    fn own_files(&self) -> io::Result<Vec<String>> {
        let is_own = |name: &String| {
            let numbered = name.strip_prefix(&self.stem).and_then(|rest| rest.strip_prefix('.')?.split_once('.'));
            numbered.is_some_and(|(number, kind)| {
                number.parse::<u64>().is_ok() && [BASE, COMMAND_BASE, INCREMENT].contains(&kind)
            })
        };
        Ok(self.disk.list(self.path())?.into_iter().filter(is_own).collect())
    }

    fn unfinished_marker(&self) -> PathBuf {
        self.path().join(format!("{}.unfinished", self.stem))
    }

    fn manifest_name(&self) -> String {
        format!("{}.manifest", self.stem)
    }

    fn part(&self, sequence: u64, kind: &str) -> Part {
        Part { name: format!("{}.{sequence}.{kind}", self.stem), sequence }
    }
}
