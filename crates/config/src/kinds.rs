//! How values are spelled: each kind reads a parameter's words into its type and writes them back.
//!
//! The error texts are those of Redis, since `CONFIG SET` sends them to clients. None repeats the value, which may be
//! a password.

mod lists;
mod rules;
mod scalars;

pub(crate) use lists::*;
pub(crate) use rules::*;
pub use scalars::bytes_with_unit;
pub(crate) use scalars::*;

use std::fmt::Display;

/// Why words are not a value.
pub(crate) type Invalid = String;

pub(crate) const WRONG_COUNT: &str = "wrong number of arguments";

pub(crate) trait Kind<T> {
    /// Whether a value is several words, which `CONFIG SET` receives joined by spaces.
    const IS_LIST: bool;

    /// `current` is absent only while the defaults are read.
    fn parse(&self, words: &[&[u8]], current: Option<&T>) -> Result<T, Invalid>;

    /// The arguments of each line that a configuration file needs to state `value`.
    fn lines(&self, value: &T) -> Vec<Vec<Vec<u8>>>;
}

/// A kind whose value is exactly one word.
pub(crate) trait Scalar<T> {
    fn read(&self, word: &[u8], current: Option<&T>) -> Result<T, Invalid>;
    fn write(&self, value: &T) -> Vec<u8>;
}

/// Makes a [`Scalar`] a [`Kind`].
pub(crate) struct One<S>(S);

impl<T, S: Scalar<T>> Kind<T> for One<S> {
    const IS_LIST: bool = false;

    fn parse(&self, words: &[&[u8]], current: Option<&T>) -> Result<T, Invalid> {
        match words {
            [word] => self.0.read(word, current),
            _ => Err(WRONG_COUNT.into()),
        }
    }

    fn lines(&self, value: &T) -> Vec<Vec<Vec<u8>>> {
        vec![vec![self.0.write(value)]]
    }
}

/// An enum whose values are spelled by fixed words, in any letter case.
pub(crate) trait Keyword: Copy + Ord + Display + 'static {
    const WORDS: &[(&str, Self)];

    fn from_word(word: &[u8]) -> Result<Self, Invalid> {
        let found = Self::WORDS.iter().find(|(known, _)| word.eq_ignore_ascii_case(known.as_bytes()));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let words: Vec<_> = Self::WORDS.iter().map(|&(word, _)| word).collect();
            format!("argument(s) must be one of the following: {}", words.join(", "))
        })
    }
}

/// The words in a value as `CONFIG SET` receives it.
pub(crate) fn words_of(value: &[u8], is_list: bool) -> Vec<&[u8]> {
    if is_list { value.split(|&byte| byte == b' ').collect() } else { vec![value] }
}

pub(crate) fn default_of<T, K: Kind<T>>(kind: &K, text: &str) -> T {
    kind.parse(&words_of(text.as_bytes(), K::IS_LIST), None).expect("the table's defaults are valid")
}

pub(crate) const fn is_list<T, K: Kind<T>>(_: &K) -> bool {
    K::IS_LIST
}

pub(crate) fn number<T: std::str::FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}

pub(crate) fn spell(value: impl Display) -> Vec<u8> {
    value.to_string().into_bytes()
}
