//! The command table for people: hints and completions at a prompt, and a page of the manual.

use super::syntax::{Argument, Kind};
use super::{Command, TABLE};

/// How to call a command or subcommand, of a server or a sentinel.
#[derive(Clone, Copy)]
pub struct Usage(&'static Command);

impl Usage {
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.of_all_modes().map(Self)
    }

    /// The command that a line starts to call, and the words after its name.
    pub fn of<W: AsRef<[u8]>>(words: &[W]) -> Option<(Self, &[W])> {
        (1..=words.len().min(2)).rev().find_map(|len| {
            let name = Vec::from_iter(words[..len].iter().map(W::as_ref)).join(&b'|');
            Some((Self(TABLE.find_by_full_name(&name)?), &words[len..]))
        })
    }

    /// As in `CLIENT LIST`.
    pub fn name(self) -> String {
        self.0.name.to_ascii_uppercase().replace('|', " ")
    }

    pub fn summary(self) -> &'static str {
        self.0.docs.summary
    }

    pub fn group(self) -> &'static str {
        self.0.docs.group
    }

    pub fn complexity(self) -> &'static str {
        self.0.docs.complexity
    }

    pub fn subcommands(self) -> impl Iterator<Item = Self> {
        self.0.subcommands.iter().map(Self)
    }

    /// The arguments that may follow those given. It is a hint, and does not judge whether they are valid.
    pub fn arguments_after(self, mut given: &[impl AsRef<[u8]>]) -> String {
        let mut open = self.0.arguments();
        while let [word, rest @ ..] = given {
            // A token may come ahead of its turn, but only past arguments that can be left out.
            let reach = open.iter().position(|it| !it.is_optional).map_or(open.len(), |index| index + 1);
            let by_token = open[..reach].iter().position(|it| it.starts_with_token(word.as_ref()));
            let by_place = || {
                let fitting = || open[..reach].iter().enumerate().filter(|(_, it)| it.starts_with_value());
                fitting().find(|(_, it)| !it.is_optional).or_else(|| fitting().next()).map(|(index, _)| index)
            };
            let Some(index) = by_token.or_else(by_place) else { break };
            let mut taken = open.remove(index);
            let skipped = if taken.is_optional { 0 } else { index };
            let mut next = taken.after_first(word.as_ref());
            if taken.repeats {
                taken.token = taken.token.filter(|_| taken.repeats_token);
                next.push(Argument { is_optional: true, ..taken });
            }
            open.splice(..skipped, next);
            given = rest;
        }
        spell_all(&open, " ")
    }

    /// Each literal word among its arguments.
    pub fn tokens(self) -> Vec<&'static str> {
        let (mut open, mut tokens) = (self.0.arguments(), Vec::new());
        while let Some(argument) = open.pop() {
            tokens.extend(argument.token);
            open.extend(argument.children);
        }
        tokens
    }
}

/// The text of docs/commands.md.
pub fn reference() -> String {
    let mut commands = Vec::from_iter(Usage::all().filter(|it| it.0.subcommands.is_empty() || it.0.accepts(1)));
    commands.sort_by_key(|it| (it.group(), it.name()));
    let groups = || commands.chunk_by(|one, next| one.group() == next.group());
    let links = Vec::from_iter(groups().map(|group| format!("[{0}](#{0})", group[0].group())));
    let mut page = format!("{INTRODUCTION}\n{}\n", links.join(" · "));
    for group in groups() {
        page += &format!("\n## {}\n\n", group[0].group());
        page += "| Command | What it does | Time | ACL categories |\n| --- | --- | --- | --- |\n";
        page.extend(group.iter().map(|it| row(*it)));
    }
    page
}

const INTRODUCTION: &str = "\
# Commands

<!-- `cargo xtask docs` generates this page from the rows in crates/engine/src/commands/. -->

Upper case is literal, `[a]` is optional, `a|b` is a choice, and `a...` is one or more. `COMMAND DOCS` and the prompt of
`ochre cli` give the same. [Compatibility](compatibility.md) lists what is missing, and each difference from Redis.
";

fn row(usage: Usage) -> String {
    let call = format!("{} {}", usage.name(), spell_all(&usage.0.arguments(), " "));
    let advice = usage.0.docs.deprecated.map(|(_, replacement)| format!(" Deprecated: use {replacement}."));
    let categories = Vec::from_iter(usage.0.categories.iter_names().map(|(name, _)| name.to_lowercase()));
    let cells = [
        format!("`{}`", call.trim_end()),
        usage.summary().to_owned() + &advice.unwrap_or_default(),
        usage.complexity().to_owned(),
        categories.join(", "),
    ];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

fn spell_all(arguments: &[Argument], separator: &str) -> String {
    Vec::from_iter(arguments.iter().map(Argument::spell)).join(separator)
}

impl Argument {
    fn spell(&self) -> String {
        let token = self.token.map(|token| if token.is_empty() { "\"\"" } else { token });
        let value = match self.kind {
            Kind::PureToken => return self.enclose(token.unwrap_or_default().to_owned(), false),
            Kind::OneOf => spell_all(&self.children, "|"),
            Kind::Block => spell_all(&self.children, " "),
            _ => self.name.clone(),
        };
        let repeats_group = self.repeats && !self.children.is_empty();
        let is_choice = self.kind == Kind::OneOf && (token.is_some() || !self.is_optional);
        let value = if repeats_group || is_choice { format!("({value})") } else { value };
        match token {
            Some(token) => self.enclose(format!("{token} {value}"), self.repeats_token),
            None => self.enclose(value, false),
        }
    }

    fn enclose(&self, text: String, is_group: bool) -> String {
        let text = if is_group { format!("({text})") } else { text };
        let text = if self.repeats { text + "..." } else { text };
        if self.is_optional { format!("[{text}]") } else { text }
    }

    /// The children that its first word may belong to.
    fn openers(&self) -> &[Self] {
        if self.kind == Kind::Block { &self.children[..1] } else { &self.children }
    }

    fn starts_with_token(&self, word: &[u8]) -> bool {
        match self.token {
            Some(token) => word.eq_ignore_ascii_case(token.as_bytes()),
            None => self.openers().iter().any(|it| it.starts_with_token(word)),
        }
    }

    fn starts_with_value(&self) -> bool {
        self.token.is_none() && (self.children.is_empty() || self.openers().iter().any(Self::starts_with_value))
    }

    /// What one occurrence still needs after its first word.
    fn after_first(&self, word: &[u8]) -> Vec<Self> {
        match (self.token, self.kind) {
            (_, Kind::PureToken) => Vec::new(),
            (Some(_), _) => {
                vec![Self { token: None, is_optional: false, repeats: false, repeats_token: false, ..self.clone() }]
            }
            (None, Kind::Block) => [&self.children[0].after_first(word), &self.children[1..]].concat(),
            (None, _) => {
                let by_token = self.children.iter().find(|it| it.starts_with_token(word));
                let chosen = by_token.or_else(|| self.children.iter().find(|it| it.starts_with_value()));
                chosen.map(|it| it.after_first(word)).unwrap_or_default()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_leaves_out_what_has_been_typed() {
        for (line, hint) in [
            ("get", "key"),
            ("get k", ""),
            ("get k surplus", ""),
            ("expire k 1", "[NX|XX|GT|LT]"),
            ("expire k 1 gt", ""),
            ("mset a", "value [(key value)...]"),
            ("mset a 1 b 2", "[(key value)...]"),
            ("zrangebyscore k 0 1 limit 0", "count [WITHSCORES]"),
            ("Command List filterby pattern", "pattern"),
        ] {
            let words = Vec::from_iter(line.split(' '));
            let (usage, given) = Usage::of(&words).unwrap();
            assert_eq!(usage.arguments_after(given), hint, "{line}");
        }
    }
}
