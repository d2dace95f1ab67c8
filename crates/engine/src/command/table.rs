//! All commands, under their own names.

use std::sync::LazyLock;

use ochre_config::Config;

use super::{Command, Names};

pub(crate) static TABLE: LazyLock<Table> = LazyLock::new(|| Table::build(Some));

/// Those of a sentinel. Each has the index that it has in [`TABLE`], so ACL rules and statistics apply alike.
static SENTINEL_TABLE: LazyLock<Table> = LazyLock::new(|| Table::with_sentinel(crate::commands::sentinel::adapt));

/// The same for a node in strong mode.
static STRONG_TABLE: LazyLock<Table> = LazyLock::new(|| Table::with_sentinel(crate::commands::raft::adapt));

pub(crate) struct Table {
    commands: &'static [Command],
    /// Those, and then SENTINEL.
    all_modes: &'static [Command],
    pub(crate) names: Names,
}

impl Table {
    pub(crate) fn of(config: &Config) -> &'static Self {
        match config.sentinel {
            Some(_) => &SENTINEL_TABLE,
            None if config.is_strong() => &STRONG_TABLE,
            None => &TABLE,
        }
    }

    /// Takes `get` or `client|list`, of any mode.
    pub(crate) fn find_by_full_name(&self, name: &[u8]) -> Option<&'static Command> {
        let only_for_sentinels = || self.all_modes.last().into_iter().flat_map(Command::with_subcommands);
        let is_named = |command: &&Command| name.eq_ignore_ascii_case(command.name.as_bytes());
        self.names.find_by_full_name(name).or_else(|| only_for_sentinels().find(is_named))
    }

    /// The commands, without subcommands.
    pub(crate) fn commands(&self) -> &'static [Command] {
        self.commands
    }

    /// The commands, each followed by its subcommands.
    pub(crate) fn all(&self) -> impl Iterator<Item = &'static Command> {
        self.commands.iter().flat_map(Command::with_subcommands)
    }

    /// One for each index.
    pub(crate) fn of_all_modes(&self) -> impl Iterator<Item = &'static Command> {
        self.all_modes.iter().flat_map(Command::with_subcommands)
    }

    fn with_sentinel(adapt: fn(Command) -> Option<Command>) -> Self {
        let Self { all_modes, .. } = Self::build(adapt);
        Self { commands: all_modes, all_modes, names: Names::own(all_modes) }
    }

    fn build(adapt: fn(Command) -> Option<Command>) -> Self {
        let mut commands = Vec::<Command>::new();
        for (index, command) in crate::commands::all().chain(crate::commands::sentinel::all()).enumerate() {
            let Some(command) = adapt(Command { index, ..command.complete() }) else { continue };
            match command.name.split_once('|') {
                None => commands.push(command),
                Some((container, _)) => {
                    let container = commands.iter_mut().find(|known| known.name == container);
                    container.expect("a container comes before its subcommands").subcommands.push(command);
                }
            }
        }
        let all_modes = &*commands.leak();
        let commands = &all_modes[..all_modes.len() - 1];
        Self { commands, all_modes, names: Names::own(commands) }
    }
}

pub(super) fn subcommand<'a>(container: &'a Command, word: &[u8]) -> Option<&'a Command> {
    let own_name = |subcommand: &'a Command| &subcommand.name.as_bytes()[container.name.len() + 1..];
    container.subcommands.iter().find(|subcommand| word.eq_ignore_ascii_case(own_name(subcommand)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_finds_its_own_command_in_any_case() {
        for command in TABLE.all() {
            let found = TABLE.find_by_full_name(command.name.to_ascii_uppercase().as_bytes());
            assert!(found.is_some_and(|found| std::ptr::eq(found, command)), "{}", command.name);
            assert!(TABLE.find_by_full_name(format!("{}\0", command.name).as_bytes()).is_none());
        }
    }
}
