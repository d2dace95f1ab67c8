//! Kinds of repeatable parameters. Each line adds a rule, and one empty word takes all away.

use super::{Invalid, Kind, number, spell};
use crate::types::CachePolicy;

const MAX_RULES: usize = 1024;
const MAX_COALESCE_MS: u32 = 60_000;

pub(crate) trait Rule: Clone {
    fn read(words: &[&[u8]]) -> Result<Self, Invalid>;
    fn write(&self) -> Vec<Vec<u8>>;

    /// Why both cannot hold, if so.
    fn conflict(&self, _earlier: &Self) -> Option<Invalid> {
        None
    }
}

pub(crate) struct Rules;

impl<T: Rule> Kind<Vec<T>> for Rules {
    const IS_LIST: bool = true;

    fn parse(&self, words: &[&[u8]], current: Option<&Vec<T>>) -> Result<Vec<T>, Invalid> {
        match current {
            _ if matches!(words, [b""]) => Ok(Vec::new()),
            Some(rules) if rules.len() == MAX_RULES => Err(format!("there can be at most {MAX_RULES} rules")),
            _ => {
                let (rule, earlier) = (T::read(words)?, current.map_or(&[][..], Vec::as_slice));
                earlier.iter().find_map(|it| rule.conflict(it)).map_or_else(|| Ok([earlier, &[rule]].concat()), Err)
            }
        }
    }

    fn lines(&self, rules: &Vec<T>) -> Vec<Vec<Vec<u8>>> {
        if rules.is_empty() { vec![vec![Vec::new()]] } else { rules.iter().map(T::write).collect() }
    }
}

impl Rule for CachePolicy {
    fn read(words: &[&[u8]]) -> Result<Self, Invalid> {
        const FORM: &str = "expected 'PATTERN [jitter PERCENT] [coalesce MS]'";
        let (pattern, options) = words.split_first().ok_or(FORM)?;
        let mut policy = Self { pattern: pattern.to_vec(), jitter_percent: 0, coalesce_ms: 0 };
        for option in options.chunks(2) {
            let [name, value] = option else { return Err(FORM.into()) };
            match &name.to_ascii_lowercase()[..] {
                b"jitter" => {
                    let percent = number(value.strip_suffix(b"%").unwrap_or(value)).filter(|&percent| percent <= 100);
                    policy.jitter_percent = percent.ok_or("jitter must be a whole percentage from 0 to 100")?;
                }
                b"coalesce" => {
                    let ms = number(value.strip_suffix(b"ms").unwrap_or(value)).filter(|&ms| ms <= MAX_COALESCE_MS);
                    policy.coalesce_ms =
                        ms.ok_or(format!("coalesce must be from 0 to {MAX_COALESCE_MS} milliseconds"))?;
                }
                _ => return Err(FORM.into()),
            }
        }
        Ok(policy)
    }

    fn write(&self) -> Vec<Vec<u8>> {
        // A lone word in a file would be read as a whole rule in quotes.
        let is_one_word = ochre_resp::split_words(&self.pattern).is_some_and(|words| words == [&self.pattern[..]]);
        let names_jitter = self.jitter_percent > 0 || self.coalesce_ms == 0 && !is_one_word;
        let jitter = names_jitter.then(|| [spell("jitter"), spell(self.jitter_percent)]);
        let coalesce = (self.coalesce_ms > 0).then(|| [spell("coalesce"), spell(self.coalesce_ms)]);
        [self.pattern.clone()].into_iter().chain(jitter.into_iter().chain(coalesce).flatten()).collect()
    }
}
