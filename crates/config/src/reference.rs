//! The parameter table as a page of the manual.

use crate::parameter::{Parameter, Support, Trait};
use crate::table::PARAMETERS;

/// The names of the parameters that have an effect, and that are not meant for tests.
pub fn names() -> impl Iterator<Item = &'static str> {
    PARAMETERS.iter().filter(|it| has_effect(it) && !it.is(Trait::Hidden)).map(|it| it.name)
}

/// The text of docs/parameters.md.
pub fn reference() -> String {
    let mut page = String::from(INTRODUCTION);
    for section in PARAMETERS.chunk_by(|_, next| next.section.is_empty()) {
        let (working, idle): (Vec<_>, Vec<_>) = section.iter().partition(|it| has_effect(it));
        page += &format!("\n## {}\n\n", section[0].section);
        page += "| Parameter | Default | Meaning | Notes |\n| --- | --- | --- | --- |\n";
        page.extend(working.into_iter().map(row));
        if !idle.is_empty() {
            let names = Vec::from_iter(idle.iter().map(|it| format!("`{}`", it.name)));
            page += &format!("\nAccepted, but without effect: {}.\n", names.join(", "));
        }
    }
    page
}

const INTRODUCTION: &str = "\
# Parameters

<!-- `cargo xtask docs` generates this page from crates/config/src/table.rs. -->

Give a parameter as a line of the configuration file (`maxmemory 2gb`), as an option (`--maxmemory 2gb`), which overrules
the file, or with `CONFIG SET`. Sizes take the units `k`, `m` and `g` (powers of 1000) or `kb`, `mb` and `gb` (of 1024).
A file may also have `include`, `user`, `rename-command` and `sentinel` lines.

Each parameter of Redis 8.8 is known. Those without effect are stored and shown by `CONFIG GET`, and the start-up log
names any that were given.

| Note | Meaning |
| --- | --- |
| fixed | `CONFIG SET` cannot change it |
| protected | `CONFIG SET` can only if `enable-protected-configs` allows it |
| secret | its value stays out of logs and MONITOR |
| hidden | `CONFIG GET` finds it only by its exact name |
| repeats | each line adds a rule |
";

fn has_effect(parameter: &Parameter) -> bool {
    !matches!(parameter.support, Support::NoEffect)
}

fn row(parameter: &Parameter) -> String {
    let default = match parameter.default.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some("") => String::new(),
        Some(text) => format!("`{text}`"),
        None => parameter.default.trim_matches(['&', '(', ')']).replace('_', " "),
    };
    let traits = parameter.traits.iter().map(|it| match it {
        Trait::Immutable => "fixed",
        Trait::Protected => "protected",
        Trait::Sensitive => "secret",
        Trait::Hidden => "hidden",
        Trait::Repeatable => "repeats",
    });
    let aliases = parameter.aliases.iter().map(|alias| format!("also `{alias}`"));
    let notes = Vec::from_iter(traits.map(String::from).chain(aliases)).join(", ");
    format!("| `{}` | {default} | {} | {notes} |\n", parameter.name, parameter.summary.replace('|', "\\|"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_parameter_that_works_is_described() {
        let bare =
            Vec::from_iter(PARAMETERS.iter().filter(|it| has_effect(it) && it.summary.is_empty()).map(|it| it.name));
        assert!(bare.is_empty(), "these rows of table.rs need a doc comment: {bare:?}");
    }
}
