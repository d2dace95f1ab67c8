//! Hashes that stand for the rows of a database: what the engine and whatever speaks SQL need from each other.
//!
//! A request that finds a row neither cached nor known to be absent changes nothing, and is offered again once a *load*
//! has landed. A load holds a lease, so any write, deletion or flush voids it. A write-through waits in the same way, and
//! then only answers. A write-back runs on the cached row, and copies the fields that it has changed to a [reserved](reserved)
//! hash in the same unit of the journal.

mod requests;
pub(crate) mod reserved;
mod rows;

use std::collections::HashMap;
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use ochre_resp::Value;
use parking_lot::Mutex;

pub(crate) use self::requests::{Wait, run_backed};
use self::reserved::Index;
pub use self::rows::{Lease, Rows};
use crate::engine::Engine;
use crate::error::CommandError;

/// Any of these may be called under the engine's locks, so none waits.
pub trait Backing: Send + Sync {
    /// Whether a row may have this ID and be given these fields. With `Ok(false)`, its table's columns are not known yet.
    fn check(&self, row: &RowId, fields: &Changes) -> Result<bool, String>;
    /// [`Rows::land`] must follow.
    fn load(&self, load: Arc<Load>);
    /// Writes to one row commit in the order of these calls.
    fn write(&self, row: RowId, edit: Edit, ticket: Arc<Ticket>);
    fn warm(&self, map: usize, limit: u64) -> Result<(), String>;
    fn status(&self) -> Value;
    /// The fields of its section of INFO.
    fn report(&self) -> Vec<(&'static str, u64)>;
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId {
    /// Its line of `origin-map`, counted from 0.
    pub map: usize,
    /// The text of its key column.
    pub id: Vec<u8>,
}

/// The columns of a row that are not NULL.
pub type Fields = std::collections::BTreeMap<Vec<u8>, Vec<u8>>;
/// New values of columns, with `None` for NULL.
pub type Changes = std::collections::BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub enum Edit {
    /// Answered by the number of columns that were NULL and are no longer, or the reverse.
    Change(Changes),
    /// Answered by the sum.
    Add(Vec<u8>, i64),
    /// Answered by the number of rows.
    Delete,
}

/// How a job has ended, or else who waits to know.
pub struct Ticket(Mutex<Result<Result<i64, String>, Vec<Waker>>>);

/// One query, for all who miss a row meanwhile.
pub struct Load {
    pub row: RowId,
    lease: Lease,
    ticket: Arc<Ticket>,
    /// A row that changes faster than it loads would never be served. After two voided loads, a followed change only
    /// makes the next one doubtful, and its row is kept for a moment.
    is_stubborn: AtomicBool,
    is_doubtful: AtomicBool,
}

#[derive(Default)]
pub(crate) struct BackingLink {
    backing: OnceLock<Arc<dyn Backing>>,
    /// It comes after a shard's lock.
    loads: Mutex<HashMap<RowId, Arc<Load>>>,
    pub(crate) index: Index,
}

impl Engine {
    /// Call this once, before any client connects, if there is an `origin-map`.
    pub fn attach_backing(&self, backing: Arc<dyn Backing>) {
        assert!(self.backing.backing.set(backing).is_ok(), "an engine has one backing");
    }

    pub(crate) fn backing(&self) -> Result<&dyn Backing, CommandError> {
        self.backing.backing.get().map(|backing| &**backing).ok_or(CommandError::NoOrigin)
    }
}

impl Ticket {
    fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Err(Vec::new()))))
    }

    /// An error is a whole text, with its code.
    pub fn close(&self, outcome: Result<i64, String>) {
        let wakers = mem::replace(&mut *self.0.lock(), Ok(outcome));
        wakers.err().into_iter().flatten().for_each(Waker::wake);
    }

    fn watch(&self, waker: &Waker) {
        match &mut *self.0.lock() {
            Ok(_) => waker.wake_by_ref(),
            Err(wakers) => wakers.push(waker.clone()),
        }
    }

    fn outcome(&self) -> Option<Result<i64, String>> {
        self.0.lock().as_ref().ok().cloned()
    }
}
