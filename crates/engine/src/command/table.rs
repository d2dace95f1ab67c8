//! All commands, under their own names.

use std::sync::LazyLock;

use super::{Command, Names};

pub(crate) static TABLE: LazyLock<Table> = LazyLock::new(Table::build);

pub(crate) struct Table {
    commands: &'static [Command],
    pub(crate) names: Names,
}

impl Table {
    /// Takes `get` or `client|list`.
    pub(crate) fn find_by_full_name(&self, name: &[u8]) -> Option<&'static Command> {
        self.names.find_by_full_name(name)
    }

    /// The commands, without subcommands.
    pub(crate) fn commands(&self) -> &'static [Command] {
        self.commands
    }

    /// The commands, each followed by its subcommands.
    pub(crate) fn all(&self) -> impl Iterator<Item = &'static Command> {
        self.commands.iter().flat_map(Command::with_subcommands)
    }

    fn build() -> Self {
        let mut commands = Vec::<Command>::new();
        for (index, command) in crate::commands::all().enumerate() {
            let command = Command { index, ..command.complete() };
            match command.name.split_once('|') {
                None => commands.push(command),
                Some((container, _)) => {
                    let container = commands.iter_mut().find(|known| known.name == container);
                    container.expect("a container comes before its subcommands").subcommands.push(command);
                }
            }
        }
        let commands = commands.leak();
        Self { commands, names: Names::own(commands) }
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
