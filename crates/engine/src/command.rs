//! The definition of a command. Its arity, locks, ACL categories and documentation all derive from one row.

pub(crate) mod key_spec;
mod manual;
mod names;
mod signature;
pub(crate) mod syntax;
mod table;

use bitflags::bitflags;

use self::key_spec::{Begin, KeyFlags, KeySpec};
pub use self::manual::{Usage, reference};
pub(crate) use self::names::Names;
pub use self::signature::Signature;
use self::syntax::Argument;
pub(crate) use self::table::{TABLE, Table};
use crate::acl::Access;
use crate::args::Args;
use crate::context::Context;
use crate::error::Outcome;

pub(crate) type Handler = fn(&mut Context<'_>, Args<'_>) -> Outcome;

/// Finds the keys of a request and what it does to each, where that depends on its options. It must name every key
/// that the handler may touch, whatever the words are.
pub(crate) type KeyFinder = fn(&[&[u8]]) -> Vec<(usize, KeyFlags)>;

pub(crate) struct Command {
    pub(crate) handler: Handler,
    /// The number of words with the name, or its negation for a minimum.
    pub(crate) arity: i32,
    pub(crate) flags: Flags,
    /// Whether the word after the name is the one key, as it is for most commands.
    pub(crate) has_sole_key: bool,
    /// The most that it may need of any key.
    pub(crate) access: Access,
    /// Its place among all commands and subcommands.
    pub(crate) index: usize,
    pub(crate) keys: Vec<KeySpec>,
    pub(crate) subcommands: Vec<Command>,
    /// In lower case. A subcommand's is like `client|list`.
    pub(crate) name: String,
    pub(crate) exact_keys: Option<KeyFinder>,
    pub(crate) categories: Categories,
    pub(crate) docs: Docs,
}

#[derive(Default)]
pub(crate) struct Docs {
    pub(crate) syntax: &'static str,
    pub(crate) summary: &'static str,
    pub(crate) group: &'static str,
    /// The version of Redis that introduced the command.
    pub(crate) since: &'static str,
    pub(crate) complexity: &'static str,
    /// Hints for cluster clients, separated by spaces.
    pub(crate) tips: &'static str,
    /// Since when, and what to use instead.
    pub(crate) deprecated: Option<(&'static str, &'static str)>,
}

bitflags! {
    /// Redis's flags, in the order in which COMMAND lists them, and then our own.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Flags: u32 {
        const WRITE = 1;
        const READONLY = 1 << 1;
        const DENYOOM = 1 << 2;
        const ADMIN = 1 << 3;
        const PUBSUB = 1 << 4;
        const NOSCRIPT = 1 << 5;
        const BLOCKING = 1 << 6;
        const LOADING = 1 << 7;
        const STALE = 1 << 8;
        const SKIP_MONITOR = 1 << 9;
        const SKIP_SLOWLOG = 1 << 10;
        const ASKING = 1 << 11;
        const FAST = 1 << 12;
        const NO_AUTH = 1 << 13;
        const NO_MANDATORY_KEYS = 1 << 14;
        const NO_ASYNC_LOADING = 1 << 15;
        const NO_MULTI = 1 << 16;
        const MOVABLEKEYS = 1 << 17;
        const ALLOW_BUSY = 1 << 18;

        /// May touch shards that its key specs do not name, so a transaction with it needs the token.
        const ROAMS = 1 << 24;
        /// Runs at once inside MULTI.
        const UNQUEUED = 1 << 25;
        /// Allowed while a RESP2 connection is subscribed.
        const WHILE_SUBSCRIBED = 1 << 26;
        /// May add to the journal without being a write.
        const MAY_REPLICATE = 1 << 27;
        /// Client-side caching treats it as a read, although it is a write.
        const TRACKED = 1 << 28;
        /// Takes the token before its shards, and is a write or not as its script says.
        const RUNS_SCRIPT = 1 << 31;
    }

    /// The ACL categories, in the order in which COMMAND lists them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Categories: u32 {
        const KEYSPACE = 1;
        const READ = 1 << 1;
        const WRITE = 1 << 2;
        const SET = 1 << 3;
        const SORTEDSET = 1 << 4;
        const LIST = 1 << 5;
        const HASH = 1 << 6;
        const STRING = 1 << 7;
        const ARRAY = 1 << 8;
        const BITMAP = 1 << 9;
        const HYPERLOGLOG = 1 << 10;
        const GEO = 1 << 11;
        const STREAM = 1 << 12;
        const PUBSUB = 1 << 13;
        const ADMIN = 1 << 14;
        const FAST = 1 << 15;
        const SLOW = 1 << 16;
        const BLOCKING = 1 << 17;
        const DANGEROUS = 1 << 18;
        const CONNECTION = 1 << 19;
        const TRANSACTION = 1 << 20;
        const SCRIPTING = 1 << 21;
        const BLOOM = 1 << 22;
    }
}

impl Flags {
    /// Those that COMMAND shows.
    pub(crate) const PUBLIC: Self = Self::from_bits_truncate(Self::ROAMS.bits() - 1);
}

impl Command {
    /// `syntax` is the name, then the arguments in the notation of [`syntax`].
    pub(crate) fn new(handler: Handler, docs: Docs) -> Self {
        let name = docs.syntax.split(' ').next().unwrap_or_default().to_ascii_lowercase();
        let mut command = Self {
            handler,
            arity: 0,
            flags: Flags::empty(),
            has_sole_key: false,
            access: Access::empty(),
            index: 0,
            keys: Vec::new(),
            subcommands: Vec::new(),
            name,
            exact_keys: None,
            categories: Categories::empty(),
            docs,
        };
        command.arity = syntax::arity(command.name.split('|').count(), &command.arguments());
        command
    }

    pub(crate) fn arguments(&self) -> Vec<Argument> {
        syntax::parse(&self.docs.syntax[self.name.len()..])
    }

    #[inline]
    pub(crate) fn is(&self, any_of: Flags) -> bool {
        self.flags.intersects(any_of)
    }

    pub(crate) fn with_subcommands(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.subcommands)
    }

    /// Whether it is EVAL, FCALL or one of their kin.
    pub(crate) fn runs_script(&self) -> bool {
        self.is(Flags::RUNS_SCRIPT)
    }

    #[inline]
    pub(crate) fn accepts(&self, words: usize) -> bool {
        if self.arity < 0 { words >= self.arity.unsigned_abs() as usize } else { words == self.arity as usize }
    }

    /// The index of each key in a request of the right arity, and what is done to it, unless the request is malformed.
    pub(crate) fn keys_of(&self, words: &[&[u8]]) -> Option<Vec<(usize, KeyFlags)>> {
        if let Some(find) = self.exact_keys {
            return Some(find(words));
        }
        let mut keys = Vec::new();
        for spec in &self.keys {
            keys.extend(spec.locate(words)?.map(|index| (index, spec.flags)));
        }
        Some(keys)
    }

    /// Gives the index of each key that a request of the right arity locks.
    #[inline]
    pub(crate) fn for_each_key(&self, words: &[&[u8]], mut visit: impl FnMut(usize)) {
        if self.has_sole_key {
            return visit(1);
        }
        if let Some(find) = self.keyword_key_finder() {
            return find(words).into_iter().for_each(|(index, _)| visit(index));
        }
        for spec in self.keys.iter().filter(|spec| !spec.flags.contains(KeyFlags::NOT_KEY)) {
            spec.locate(words).into_iter().flatten().for_each(&mut visit);
        }
    }

    /// What finds the keys to lock, where the key specs could be misled.
    pub(crate) fn keyword_key_finder(&self) -> Option<KeyFinder> {
        let has_keyword = self.keys.iter().any(|spec| matches!(spec.begin, Begin::Keyword { .. }));
        has_keyword.then(|| self.exact_keys.expect("a row with a keyword in its key specs has exact_keys"))
    }

    /// Adds the flags and categories that follow from the others.
    fn complete(mut self) -> Self {
        let (range, has_movable_keys) = key_spec::legacy_range(&self.keys);
        self.flags.set(Flags::MOVABLEKEYS, has_movable_keys);
        self.has_sole_key = range == [1, 1, 1] && !has_movable_keys && !self.is(Flags::PUBSUB);
        self.access = self.keys.iter().map(|spec| Access::for_flags(spec.flags)).collect();
        for (flag, implied) in [
            (Flags::WRITE, Categories::WRITE),
            (Flags::ADMIN, Categories::ADMIN | Categories::DANGEROUS),
            (Flags::PUBSUB, Categories::PUBSUB),
            (Flags::BLOCKING, Categories::BLOCKING),
        ] {
            self.categories |= if self.is(flag) { implied } else { Categories::empty() };
        }
        if self.is(Flags::READONLY) && !self.categories.contains(Categories::SCRIPTING) {
            self.categories |= Categories::READ;
        }
        self.categories |= if self.is(Flags::FAST) { Categories::FAST } else { Categories::SLOW };
        self
    }
}

/// Defines `commands()`, the rows of a family. The doc comment of a row is its summary in COMMAND DOCS.
///
/// A handler may take further arguments, given in parentheses after its name. `arity` is needed only where Redis's
/// does not follow from the syntax. A subcommand, `"CLIENT|LIST"`, comes after its container.
macro_rules! commands {
    (group: $group:literal; $(
        $(#[doc = $summary:literal])+
        $syntax:literal => $handler:ident $(($($extra:expr),+))? {
            since: $since:literal, complexity: $complexity:literal
            $(, arity: $arity:literal)?
            $(, flags: $($flag:ident)|+)?
            $(, acl: $($category:ident)|+)?
            $(, keys: [$($key:expr),+])?
            $(, exact_keys: $exact_keys:expr)?
            $(, tips: $tips:literal)?
            $(, deprecated: ($deprecated_since:literal, $replacement:literal))?
            $(,)?
        }
    )+) => {
        pub(in crate::commands) fn commands() -> Vec<$crate::command::Command> {
            #[allow(unused_imports)]
            use $crate::command::{Categories, Command, Docs, Flags, key_spec::notation::*};
            vec![$({
                #[allow(clippy::needless_update)]
                let docs = Docs {
                    syntax: $syntax,
                    summary: concat!($($summary),+).trim_ascii_start(),
                    group: $group,
                    since: $since,
                    complexity: $complexity,
                    $(tips: $tips,)?
                    $(deprecated: Some(($deprecated_since, $replacement)),)?
                    ..Docs::default()
                };
                Command {
                    $(arity: $arity,)?
                    $(flags: $(Flags::$flag)|+,)?
                    $(categories: $(Categories::$category)|+,)?
                    $(keys: vec![$($key),+],)?
                    $(exact_keys: Some($exact_keys),)?
                    ..Command::new(|cx, args| $handler(cx, args $($(, $extra)+)?), docs)
                }
            }),+]
        }
    };
}

pub(crate) use commands;
