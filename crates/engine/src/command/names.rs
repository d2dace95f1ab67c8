//! Finds a command by the name that clients call it, which `rename-command` may have changed.

use ochre_config::{Config, Declaration};

use super::table::subcommand;
use super::{Command, Table};
use crate::error::CommandError;

pub(crate) struct Names {
    /// Open addressing, at a load low enough that the first probe nearly always decides.
    slots: Box<[Slot; SLOTS]>,
    /// In lower case.
    spellings: Vec<Box<[u8]>>,
    pub(crate) has_renames: bool,
}

const SLOTS: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// The first eight bytes of the name, which for most commands is all of it.
    prefix: u64,
    len: u32,
    spelling: u32,
    /// `None` in a free slot.
    command: Option<&'static Command>,
}

type Spelled = (Box<[u8]>, &'static Command);

impl Names {
    pub(super) fn own(commands: &'static [Command]) -> Self {
        Self::new(spelled(commands), false)
    }

    /// The names for clients, and those for replaying a log, unless there are no renames. ochre logs a command under its
    /// own name, and Redis as it was called, so a log may have either.
    pub(crate) fn renamed(config: &Config) -> Result<Option<[Self; 2]>, String> {
        let (table, renames) = (Table::of(config), &config.renames);
        let (own, mut names) = (spelled(table.commands()), spelled(table.commands()));
        for Declaration { words, place } in renames {
            let [old, new] = [0, 1].map(|index| words[index].to_ascii_lowercase());
            let Some(index) = names.iter().position(|(name, _)| **name == old) else {
                if crate::acl::is_absent(&old) {
                    continue;
                }
                return Err(format!("{place}: there is no command '{}' to rename", old.escape_ascii()));
            };
            let (_, command) = names.remove(index);
            if names.iter().any(|(name, _)| **name == new) {
                return Err(format!("{place}: the new name of '{}' is taken", command.name));
            }
            names.extend((!new.is_empty()).then(|| (new.into(), command)));
        }
        let either = own.into_iter().chain(names.iter().filter(|(name, _)| table.names.find(name).is_none()).cloned());
        Ok((!renames.is_empty()).then(|| [names.clone(), either.collect()].map(|names| Self::new(names, true))))
    }

    fn new(names: Vec<Spelled>, has_renames: bool) -> Self {
        let mut slots = Box::new([Slot::default(); SLOTS]);
        for (spelling, (name, command)) in (0..).zip(&names) {
            let prefix = prefix_of(name);
            let home = home(prefix, name.len());
            let free = (home..home + SLOTS).find(|index| slots[index % SLOTS].command.is_none());
            slots[free.expect("there is a free slot") % SLOTS] =
                Slot { prefix, len: name.len() as u32, spelling, command: Some(command) };
        }
        Self { slots, spellings: names.into_iter().map(|(name, _)| name).collect(), has_renames }
    }

    /// The command or subcommand that `words` call, which accepts that many words.
    #[inline(always)]
    pub(crate) fn resolve(&self, words: &[&[u8]]) -> Option<&'static Command> {
        self.find_called(words).filter(|command| command.accepts(words.len()))
    }

    /// The command or subcommand that `words` name, whatever their number.
    #[inline(always)]
    pub(crate) fn find_called(&self, words: &[&[u8]]) -> Option<&'static Command> {
        let command = self.find(words[0])?;
        match words.get(1) {
            Some(word) if !command.subcommands.is_empty() => subcommand(command, word),
            _ => Some(command),
        }
    }

    /// Why `words` do not resolve.
    pub(crate) fn explain(&self, words: &[&[u8]]) -> CommandError {
        match (self.find(words[0]), self.find_called(words)) {
            (None, _) => CommandError::unknown_command(words),
            (_, None) => CommandError::unknown_subcommand(words),
            (_, Some(command)) => CommandError::arity(&command.name),
        }
    }

    /// Takes `get` or `client|list`.
    pub(crate) fn find_by_full_name(&self, name: &[u8]) -> Option<&'static Command> {
        match memchr::memchr(b'|', name) {
            Some(bar) => subcommand(self.find(&name[..bar])?, &name[bar + 1..]),
            None => self.find(name),
        }
    }

    /// The commands that have a name, without subcommands.
    pub(crate) fn commands(&self) -> impl Iterator<Item = &'static Command> {
        self.spellings.iter().filter_map(|name| self.find(name))
    }

    /// What a request's first word becomes once it has resolved, so that no handler, log or replica meets a new name.
    #[cold]
    pub(crate) fn own_word<'a>(word: &'a [u8], command: &'static Command) -> &'a [u8] {
        let own = command.docs.syntax.split([' ', '|']).next().unwrap_or_default().as_bytes();
        if word.eq_ignore_ascii_case(own) { word } else { own }
    }

    #[inline(always)]
    fn find(&self, name: &[u8]) -> Option<&'static Command> {
        let prefix = prefix_of(name);
        let mut index = home(prefix, name.len());
        loop {
            let slot = &self.slots[index % SLOTS];
            let command = slot.command?;
            if (slot.prefix, slot.len as usize) == (prefix, name.len())
                && (name.len() <= size_of::<u64>()
                    || name.eq_ignore_ascii_case(&self.spellings[slot.spelling as usize]))
            {
                return Some(command);
            }
            index += 1;
        }
    }
}

fn spelled(commands: &'static [Command]) -> Vec<Spelled> {
    commands.iter().map(|command| (command.name.as_bytes().into(), command)).collect()
}

#[inline]
fn prefix_of(name: &[u8]) -> u64 {
    name.iter().take(size_of::<u64>()).fold(0, |prefix, byte| prefix << 8 | u64::from(byte.to_ascii_lowercase()))
}

#[inline]
fn home(prefix: u64, len: usize) -> usize {
    ((prefix ^ len as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOTS.ilog2())) as usize
}
