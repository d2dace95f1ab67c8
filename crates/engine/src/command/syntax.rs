//! The notation in which a command's row gives its arguments.
//!
//! | Notation | Meaning |
//! | --- | --- |
//! | `value`, `count:int` | a value: a string, or with `:int`, `:float`, `:time`, `:pattern` or `:key` of that type |
//! | `key` | a key |
//! | `NX` | a literal token |
//! | `EX seconds:int`, `LIMIT (offset:int count:int)` | a token that introduces a value or a group |
//! | `(a b)`, `[a b]` | a group, an optional group |
//! | `a\|b` | alternatives, inside a group |
//! | `a...` | one or more |

use std::iter::Peekable;

/// A node of the tree that COMMAND DOCS shows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Argument {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) token: Option<&'static str>,
    pub(crate) is_optional: bool,
    pub(crate) repeats: bool,
    /// Whether each repetition starts with the token again.
    pub(crate) repeats_token: bool,
    pub(crate) children: Vec<Argument>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    String,
    Key,
    Integer,
    Double,
    UnixTime,
    Pattern,
    PureToken,
    OneOf,
    Block,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Key => "key",
            Self::Integer => "integer",
            Self::Double => "double",
            Self::UnixTime => "unix-time",
            Self::Pattern => "pattern",
            Self::PureToken => "pure-token",
            Self::OneOf => "oneof",
            Self::Block => "block",
        }
    }
}

/// Rows are part of the program, so a malformed one panics.
pub(super) fn parse(syntax: &'static str) -> Vec<Argument> {
    let mut symbols = symbols(syntax).peekable();
    let arguments = sequence(&mut symbols);
    assert_eq!(symbols.next(), None, "in `{syntax}`");
    arguments
}

/// Redis's arity for a name of `name_words` followed by `arguments`.
pub(super) fn arity(name_words: usize, arguments: &[Argument]) -> i32 {
    let (min, is_fixed) = width(arguments);
    (name_words + min) as i32 * if is_fixed { 1 } else { -1 }
}

/// The fewest words that `arguments` take, and whether they always take that many.
fn width(arguments: &[Argument]) -> (usize, bool) {
    arguments.iter().fold((0, true), |(total, all_fixed), argument| {
        let (min, is_fixed) = match argument.kind {
            _ if argument.is_optional => return (total, false),
            Kind::PureToken => (0, true),
            Kind::Block => width(&argument.children),
            Kind::OneOf => {
                let widths = argument.children.chunks(1).map(width);
                widths.reduce(|a, b| (a.0.min(b.0), a.1 && a == b)).unwrap_or_default()
            }
            _ => (1, true),
        };
        (total + min + usize::from(argument.token.is_some()), all_fixed && is_fixed && !argument.repeats)
    })
}

fn symbols(mut rest: &'static str) -> impl Iterator<Item = &'static str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let len = match rest.find([' ', '[', ']', '(', ')', '|', '.']) {
            Some(0) if rest.starts_with("...") => 3,
            Some(len) => len.max(1),
            None => rest.len(),
        };
        let symbol;
        (symbol, rest) = rest.split_at(len);
        (len > 0).then_some(symbol)
    })
}

fn sequence(symbols: &mut Peekable<impl Iterator<Item = &'static str>>) -> Vec<Argument> {
    std::iter::from_fn(|| Some(item(symbols.next_if(|symbol| !matches!(*symbol, "]" | ")" | "|"))?, symbols))).collect()
}

fn item(first: &'static str, symbols: &mut Peekable<impl Iterator<Item = &'static str>>) -> Argument {
    let is_value = |symbol: &str| symbol.starts_with(|letter: char| letter.is_ascii_lowercase());
    let mut argument = match first {
        "(" => group(symbols, ")"),
        "[" => Argument { is_optional: true, ..group(symbols, "]") },
        _ if is_value(first) => value(first),
        token => match symbols.next_if(|&next| next == "(" || is_value(next)) {
            Some(next) => Argument { token: Some(token), ..item(next, symbols) },
            None => {
                let (name, token) = (token.to_ascii_lowercase(), Some(token.trim_matches('"')));
                Argument { name, kind: Kind::PureToken, token, ..Argument::default() }
            }
        },
    };
    if symbols.next_if_eq(&"...").is_some() {
        argument.repeats = true;
        argument.repeats_token = argument.token.is_some();
    }
    argument
}

fn group(symbols: &mut Peekable<impl Iterator<Item = &'static str>>, closer: &str) -> Argument {
    let mut alternatives = vec![join(Kind::Block, sequence(symbols))];
    while symbols.next_if_eq(&"|").is_some() {
        alternatives.push(join(Kind::Block, sequence(symbols)));
    }
    assert_eq!(symbols.next(), Some(closer));
    join(Kind::OneOf, alternatives)
}

fn join(kind: Kind, children: Vec<Argument>) -> Argument {
    match <[Argument; 1]>::try_from(children) {
        Ok([only]) => only,
        Err(children) => {
            let names: Vec<_> = children.iter().map(|child| child.name.as_str()).collect();
            let name = names.join(if kind == Kind::OneOf { "-or-" } else { "-" });
            Argument { name, kind, children, ..Argument::default() }
        }
    }
}

fn value(symbol: &str) -> Argument {
    let (name, kind) = match symbol.rsplit_once(':') {
        Some((name, "key")) => (name, Kind::Key),
        Some((name, "int")) => (name, Kind::Integer),
        Some((name, "float")) => (name, Kind::Double),
        Some((name, "time")) => (name, Kind::UnixTime),
        Some((name, "pattern")) => (name, Kind::Pattern),
        _ if symbol == "key" => (symbol, Kind::Key),
        _ => (symbol, Kind::String),
    };
    Argument { name: name.into(), kind, ..Argument::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arity_follows_from_the_syntax() {
        for (syntax, expected) in [
            ("", 1),
            ("key (BEFORE|AFTER) pivot", 4),
            ("(key value)...", -3),
            ("key [NX|XX] FIELDS (n:int field...)", -5),
            ("(A a|B b)", 3),
            ("(A a|B)", -2),
        ] {
            assert_eq!(arity(1, &parse(syntax)), expected, "{syntax}");
        }
    }

    #[test]
    fn a_token_binds_to_the_value_after_it() {
        let [get, ids] = &parse("[(GET p:pattern)...] ID id:int...")[..] else { panic!("two arguments") };
        assert_eq!((get.token, get.kind, get.is_optional, get.repeats_token), (Some("GET"), Kind::Pattern, true, true));
        assert_eq!((ids.token, ids.kind, ids.repeats, ids.repeats_token), (Some("ID"), Kind::Integer, true, false));
    }
}
