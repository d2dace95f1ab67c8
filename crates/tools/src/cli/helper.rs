//! Completions, hints and help, from the command table.

use std::borrow::Cow;

use ochre_engine::Usage;
use ochre_resp::split_words;
use rustyline::Context;
use rustyline::completion::{Completer, Pair};
use rustyline::highlight::Highlighter;
use rustyline::hint::{Hint, Hinter};
use rustyline::validate::Validator;

use super::lowered;

pub(super) struct Helper;

/// Shown after the cursor, but never inserted.
pub(super) struct Arguments(String);

const OVERVIEW: &str = "\
Type a command, with quotes around an argument that has spaces. Tab completes, and Ctrl-R searches the history.

  help COMMAND       its arguments, and what it does
  help @GROUP        the same for a group of commands
  5 COMMAND          send it five times
  connect HOST PORT  go to another server
  clear, quit
";

pub(super) fn help(topic: &[Vec<u8>]) -> String {
    let [first, _] = lowered(topic);
    let found = match (first.strip_prefix('@'), Usage::of(topic)) {
        _ if topic.is_empty() => return format!("{OVERVIEW}\nThe groups: {}\n", groups().join(" ")),
        (Some(group), _) => Vec::from_iter(Usage::all().filter(|it| it.group() == group)),
        (None, Some((usage, _))) => Vec::from_iter([usage].into_iter().chain(usage.subcommands())),
        (None, None) => Vec::new(),
    };
    if found.is_empty() {
        return "There is no such command or group. `help` lists the groups.\n".into();
    }
    let entry = |it: &Usage| {
        let call = format!("{} {}", it.name(), it.arguments_after(&[""; 0]));
        format!("{}\n    {}\n    Time: {}\n", call.trim_end(), it.summary(), it.complexity())
    };
    Vec::from_iter(found.iter().map(entry)).join("\n")
}

fn groups() -> Vec<String> {
    let mut groups = Vec::from_iter(Usage::all().map(|it| format!("@{}", it.group())));
    groups.sort();
    groups.dedup();
    groups
}

/// The literal words that may follow these.
fn followers(words: &[Vec<u8>]) -> Vec<String> {
    let own_word = |usage: Usage| usage.name().rsplit(' ').next().unwrap_or_default().to_owned();
    match (lowered(words).each_ref().map(String::as_str), Usage::of(words)) {
        (["", _], _) => Usage::all().map(Usage::name).filter(|name| !name.contains(' ')).collect(),
        (["help", ""], _) => [followers(&[]), groups()].concat(),
        (["help", _], _) => followers(&words[1..]),
        (["config", "get" | "set"], _) => ochre_config::names().map(String::from).collect(),
        (_, Some((usage, []))) if usage.subcommands().next().is_some() => usage.subcommands().map(own_word).collect(),
        (_, Some((usage, _))) => usage.tokens().into_iter().filter(|it| !it.is_empty()).map(String::from).collect(),
        (_, None) => Vec::new(),
    }
}

impl Completer for Helper {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<Pair>)> {
        let start = line[..cursor].rfind(' ').map_or(0, |space| space + 1);
        let typed = &line[start..cursor];
        let mut words = split_words(&line.as_bytes()[..start]).map(|words| followers(&words)).unwrap_or_default();
        words.retain(|word| word.get(..typed.len()).is_some_and(|it| it.eq_ignore_ascii_case(typed)));
        words.sort();
        words.dedup();
        let is_lower = typed.contains(char::is_lowercase);
        let pair = |word: String| Pair {
            replacement: if is_lower { word.to_lowercase() } else { word.clone() } + " ",
            display: word,
        };
        Ok((start, words.into_iter().map(pair).collect()))
    }
}

impl Hinter for Helper {
    type Hint = Arguments;

    fn hint(&self, line: &str, cursor: usize, _: &Context<'_>) -> Option<Arguments> {
        let words = split_words(line.as_bytes()).filter(|_| cursor == line.len())?;
        let (usage, given) = Usage::of(&words)?;
        let gap = if line.ends_with(' ') { "" } else { " " };
        Some(usage.arguments_after(given)).filter(|rest| !rest.is_empty()).map(|rest| Arguments(format!("{gap}{rest}")))
    }
}

impl Hint for Arguments {
    fn display(&self) -> &str {
        &self.0
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Highlighter for Helper {
    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        format!("\x1b[90m{hint}\x1b[0m").into()
    }
}

impl Validator for Helper {}

impl rustyline::Helper for Helper {}
