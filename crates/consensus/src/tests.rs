use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;
use std::{fs, io};

use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader, StorageError};
use tempfile::TempDir;

use crate::codec::Wire;
use crate::log::Log;
use crate::machine::{Handle, Machine};
use crate::{Batch, Cut, Dialing, Entry, Host, LogId, Types, Vote, Walk};

/// openraft's suite has no commands, so this needs no data. The server's own is tested with real nodes.
struct NoData;

impl Host for NoData {
    fn dial(&self, _: &str) -> Dialing {
        unreachable!()
    }

    fn load(&self, _: Option<&Path>) -> io::Result<()> {
        Ok(())
    }

    fn end_load(&self) {}

    fn check(&self, _: &Path) -> io::Result<()> {
        unreachable!()
    }

    fn apply(&self, _: &[u8]) -> io::Result<()> {
        unreachable!()
    }

    fn lead(&self, _: Waker) {
        unreachable!()
    }

    fn cut(&self) -> Cut {
        unreachable!()
    }

    fn release(&self, _: u64, _: u64) {
        unreachable!()
    }

    fn follow(&self, _: bool) -> bool {
        unreachable!()
    }

    fn start_snapshot(&self) -> Option<(Walk, Option<Cut>)> {
        Some((Box::new(|_| Ok(())), None))
    }

    fn max_log_bytes(&self) -> u64 {
        unreachable!()
    }

    fn seed(&self) -> Option<PathBuf> {
        unreachable!()
    }

    fn fail(&self, cause: &str) -> ! {
        panic!("{cause}")
    }
}

impl StoreBuilder<Types, Log, Handle, TempDir> for NoData {
    async fn build(&self) -> Result<(TempDir, Log, Handle), StorageError<Types>> {
        let folder = tempfile::tempdir().unwrap();
        let machine = Machine::open(folder.path(), Arc::new(Self)).unwrap();
        Ok((folder, machine.log.clone(), Handle(machine)))
    }
}

fn entry(term: u64, index: u64) -> Entry {
    let batch = Batch { reign: 7, cut: index, commands: vec![index as u8; 100].into() };
    Entry { log_id: LogId::new_term_index(term, index), payload: EntryPayload::Normal(batch) }
}

/// Opens a copy, after `damage` has been done to it.
fn reopen(folder: &Path, damage: impl FnOnce(&Path)) -> io::Result<(TempDir, Log)> {
    let copy = tempfile::tempdir()?;
    for file in fs::read_dir(folder)?.flatten() {
        fs::copy(file.path(), copy.path().join(file.file_name()))?;
    }
    damage(copy.path());
    let log = Machine::open(copy.path(), Arc::new(NoData))?.log.clone();
    Ok((copy, log))
}

async fn filled(count: u64) -> (TempDir, Log) {
    let (folder, mut log, _) = NoData.build().await.unwrap();
    for index in 0..count {
        log.blocking_append([entry(1, index)]).await.unwrap();
    }
    (folder, log)
}

#[tokio::test]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(NoData).await.unwrap();
}

#[tokio::test]
async fn a_restart_finds_what_was_appended_truncated_purged_and_voted() {
    let (folder, mut log) = filled(40).await;
    log.save_vote(&Vote::new(2, 9)).await.unwrap();
    log.truncate_after(Some(entry(1, 19).log_id)).await.unwrap();
    log.save_committed(Some(entry(1, 15).log_id)).await.unwrap();
    log.blocking_append([entry(2, 20), entry(2, 21)]).await.unwrap();
    log.purge(entry(1, 12).log_id).await.unwrap();
    assert!(!folder.path().join("log-00000001").exists());

    let (_copy, mut log) = reopen(folder.path(), |_| {}).unwrap();
    let expected = Vec::from_iter((13..22).map(|index| entry(1 + index / 20, index)));
    assert_eq!(log.try_get_log_entries(..).await.unwrap(), expected);
    assert_eq!(log.read_vote().await.unwrap(), Some(Vote::new(2, 9)));
    assert_eq!(log.read_committed().await.unwrap(), Some(entry(1, 15).log_id));
}

#[tokio::test]
async fn only_the_last_write_may_be_torn() {
    let (folder, mut log) = filled(2).await;
    let synced = fs::metadata(folder.path().join("log-00000000")).unwrap().len() as usize;
    log.blocking_append([entry(1, 2), entry(1, 3)]).await.unwrap();
    let whole = fs::read(folder.path().join("log-00000000")).unwrap();
    for offset in (0..whole.len()).step_by(13) {
        let mut flipped = whole.clone();
        flipped[offset] ^= 1;
        for bytes in [&flipped, &whole[..offset.max(synced)]] {
            match reopen(folder.path(), |copy| fs::write(copy.join("log-00000000"), bytes).unwrap()) {
                Err(error) => assert!(offset < synced && error.to_string().contains("is damaged at byte"), "{offset}"),
                Ok((_copy, mut log)) => {
                    assert!(offset >= synced || bytes.len() == synced, "{offset}");
                    let kept = offset.max(synced) / (synced / 2);
                    assert_eq!(
                        log.try_get_log_entries(..).await.unwrap(),
                        Vec::from_iter((0..kept as u64).map(|n| entry(1, n)))
                    );
                }
            }
        }
    }
}

#[tokio::test]
async fn a_folder_that_lacks_a_part_or_is_in_use_is_refused() {
    let (folder, _log) = filled(20).await;
    for name in ["state", "log-00000000", "log-00000003"] {
        let error = reopen(folder.path(), |copy| fs::remove_file(copy.join(name)).unwrap()).err().unwrap().to_string();
        assert!(error.contains(name) && error.contains("missing"), "{error}");
    }
    let error = reopen(folder.path(), |copy| fs::write(copy.join("state"), [0; 99]).unwrap()).err().unwrap();
    assert!(error.to_string().contains("damaged"));
    assert!(
        Machine::open(folder.path(), Arc::new(NoData)).is_err_and(|error| error.to_string().contains("another server"))
    );
}

/// Folders of every release must open in all later ones.
#[test]
fn the_stored_form_of_an_entry_stays_as_it_is() {
    let batch = Batch { reign: 3, cut: 4, commands: "ab".into() };
    let (entry, mut bytes) = (Entry { payload: EntryPayload::Normal(batch), ..entry(1, 2) }, Vec::new());
    entry.put(&mut bytes);
    let number = |number: u64| number.to_le_bytes().to_vec();
    assert_eq!(bytes, [number(1), number(2), vec![1], number(3), number(4), number(2), b"ab".to_vec()].concat());
    (0..bytes.len()).for_each(|len| assert!(Entry::decode(bytes[..len].to_vec().into()).is_err()));
    assert_eq!(Entry::decode(bytes.into()).unwrap(), entry);
}
