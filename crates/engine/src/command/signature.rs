//! The command table, for those who pass requests on and do not execute them.

use super::{Command, Flags, TABLE};

/// What is known of a command or subcommand without running it.
#[derive(Clone, Copy)]
pub struct Signature(&'static Command);

impl Signature {
    /// The command that `words` call, or the error for a request that calls none. There must be a word.
    #[inline]
    pub fn of(words: &[&[u8]]) -> Result<Self, Vec<u8>> {
        let names = &TABLE.names;
        names.resolve(words).map(Self).ok_or_else(|| names.explain(words).text().to_vec())
    }

    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.all().map(Self)
    }

    /// In lower case. A subcommand's is like `client|list`.
    pub fn name(self) -> &'static str {
        &self.0.name
    }

    /// A small number that no other command has.
    pub fn index(self) -> usize {
        self.0.index
    }

    pub fn is_read_only(self) -> bool {
        self.0.is(Flags::READONLY)
    }

    pub fn may_block(self) -> bool {
        self.0.is(Flags::BLOCKING)
    }

    pub fn runs_script(self) -> bool {
        self.0.runs_script()
    }

    pub fn takes_keys(self) -> bool {
        !self.0.keys.is_empty()
    }

    /// Gives the index of each key or shard channel in the `words` that call it, and none if they miscount their keys.
    #[inline]
    pub fn for_each_key(self, words: &[&[u8]], mut visit: impl FnMut(usize)) {
        if self.0.has_sole_key {
            return visit(1);
        }
        self.0.keys_of(words).into_iter().flatten().for_each(|(index, _)| visit(index));
    }
}
