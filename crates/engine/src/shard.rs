//! All that belongs to the keys of some slots.

use ochre_values::Table;

use crate::key::DbId;
use crate::memory::Ghosts;
use crate::observers::Observers;
use crate::routing::SlotIndex;

#[derive(Default)]
#[repr(C)] // What every command reads comes first.
pub(crate) struct Shard {
    /// The clients that watch, await or cache a key here, if there are any.
    pub(crate) observers: Option<Box<Observers>>,
    /// The table of database 0, which is the only one that most servers use.
    first: Option<Table>,
    /// The journal's stamp on the last write that locked this shard.
    pub(crate) stamp: u64,
    /// The cut that holds that write.
    pub(crate) cut: u64,
    /// The other databases that have had a key here, in order.
    others: Vec<(DbId, Table)>,
    pub(crate) ghosts: Ghosts,
    pub(crate) slots: Option<Box<SlotIndex>>,
}

impl Shard {
    pub(crate) fn new(is_cluster: bool) -> Self {
        Self { slots: is_cluster.then(Box::default), ..Self::default() }
    }

    #[inline(always)]
    pub(crate) fn table(&mut self, db: DbId) -> Option<&mut Table> {
        if db == DbId(0) {
            return self.first.as_mut();
        }
        let index = self.search(db).ok()?;
        Some(&mut self.others[index].1)
    }

    #[inline(always)]
    pub(crate) fn table_or_new(&mut self, db: DbId) -> &mut Table {
        if db == DbId(0) {
            return self.first.get_or_insert_default();
        }
        match self.search(db) {
            Ok(index) => &mut self.others[index].1,
            Err(index) => &mut self.others.insert_mut(index, (db, Table::default())).1,
        }
    }

    pub(crate) fn take_table(&mut self, db: DbId) -> Option<Table> {
        self.slots.iter_mut().for_each(|slots| **slots = SlotIndex::default());
        if db == DbId(0) { self.first.take() } else { Some(self.others.remove(self.search(db).ok()?).1) }
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = (DbId, &Table)> {
        let first = self.first.iter().map(|table| (DbId(0), table));
        first.chain(self.others.iter().map(|(db, table)| (*db, table)))
    }

    #[inline]
    pub(crate) fn tables_mut(&mut self) -> impl Iterator<Item = (DbId, &mut Table)> {
        let first = self.first.iter_mut().map(|table| (DbId(0), table));
        first.chain(self.others.iter_mut().map(|(db, table)| (*db, table)))
    }

    #[inline(never)]
    fn search(&self, db: DbId) -> Result<usize, usize> {
        self.others.binary_search_by_key(&db, |(db, _)| *db)
    }
}
