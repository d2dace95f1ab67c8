//! The lines `origin` and `origin-map`.

use crate::kinds::{Invalid, Keyword, Rule, number, spell};
use crate::table::Config;
use crate::types::WriteMode;

/// A database. Its URL may hold a password.
#[derive(Clone, PartialEq, Eq)]
pub struct Origin {
    pub name: String,
    pub url: String,
}

/// Makes the rows of a table hashes, each named by its key column between `prefix` and `suffix`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OriginMap {
    prefix: String,
    suffix: String,
    pub origin: String,
    pub table: String,
    pub key_column: String,
    /// Zero is none.
    pub ttl_seconds: u32,
    pub write: WriteMode,
    pub follows: bool,
    pub db: u32,
}

impl OriginMap {
    pub fn pattern(&self) -> String {
        format!("{}*{}", self.prefix, self.suffix)
    }

    pub fn id_of<'a>(&self, key: &'a [u8]) -> Option<&'a [u8]> {
        key.strip_prefix(self.prefix.as_bytes())?.strip_suffix(self.suffix.as_bytes())
    }

    pub fn key_of(&self, id: &[u8]) -> Vec<u8> {
        [self.prefix.as_bytes(), id, self.suffix.as_bytes()].concat()
    }
}

impl Config {
    pub(crate) fn has_stray_map(&self) -> bool {
        let is_known = |map: &OriginMap| self.origin.iter().any(|origin| origin.name == map.origin);
        self.origin_map.iter().any(|map| !is_known(map) || map.db >= self.databases)
    }
}

/// A word with the password of its URL left out, if it is one.
pub(crate) fn without_password(word: &[u8]) -> Vec<u8> {
    let start = word.windows(3).position(|bytes| bytes == b"://").map_or(word.len(), |index| index + 3);
    let end = word.iter().rposition(|&byte| byte == b'@').unwrap_or(0);
    match word.get(start..end).and_then(|login| login.iter().position(|&byte| byte == b':')) {
        Some(colon) => [&word[..=start + colon], b"***", &word[end..]].concat(),
        None => word.to_vec(),
    }
}

fn text(word: &[u8]) -> Result<String, Invalid> {
    let text = str::from_utf8(word).ok().filter(|text| !text.is_empty() && !text.contains(char::is_control));
    text.map(String::from).ok_or("each word must be UTF-8 text, and not empty".into())
}

impl Rule for Origin {
    fn read(words: &[&[u8]]) -> Result<Self, Invalid> {
        let [name, url] = words else { return Err("expected 'NAME URL'".into()) };
        let (name, url) = (text(name)?, text(url)?);
        // It becomes a part of the names of PostgreSQL's slot and publication.
        if name.len() > 32 || !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
            return Err("the name must be up to 32 lower-case letters, digits and underscores".into());
        } else if !["postgres://", "postgresql://", "mysql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err("the URL must start with postgres:// or mysql://, which also serves MariaDB".into());
        }
        Ok(Self { name, url })
    }

    fn write(&self) -> Vec<Vec<u8>> {
        vec![spell(&self.name), spell(&self.url)]
    }

    fn conflict(&self, earlier: &Self) -> Option<Invalid> {
        (self.name == earlier.name).then(|| format!("there is an origin {} already", self.name))
    }
}

impl Rule for OriginMap {
    fn read(words: &[&[u8]]) -> Result<Self, Invalid> {
        const FORM: &str =
            "expected 'PATTERN ORIGIN TABLE key COLUMN [ttl SECONDS] [write none|through|back] [follow yes|no] [db N]'";
        let [pattern, origin, table, options @ ..] = words else { return Err(FORM.into()) };
        let pattern = text(pattern)?;
        let parts = pattern.split_once('*').filter(|(_, rest)| !rest.contains('*') && !pattern.contains(['?', '[']));
        let (prefix, suffix) = parts.ok_or("the pattern needs one * for the row's key, and no other wildcard")?;
        let mut map = Self {
            prefix: prefix.into(),
            suffix: suffix.into(),
            origin: text(origin)?,
            table: text(table)?,
            key_column: String::new(),
            ttl_seconds: 300,
            write: WriteMode::None,
            follows: false,
            db: 0,
        };
        for option in options.chunks(2) {
            let [name, value] = option else { return Err(FORM.into()) };
            match (&name.to_ascii_lowercase()[..], &value.to_ascii_lowercase()[..]) {
                (b"key", _) => map.key_column = text(value)?,
                (b"ttl", _) => map.ttl_seconds = number(value).ok_or("ttl must be whole seconds, or 0 for none")?,
                (b"write", _) => map.write = WriteMode::from_word(value)?,
                (b"follow", value @ (b"yes" | b"no")) => map.follows = value == b"yes",
                (b"db", _) => map.db = number(value).ok_or("db must be the number of a database")?,
                _ => return Err(FORM.into()),
            }
        }
        if map.key_column.is_empty() { Err(FORM.into()) } else { Ok(map) }
    }

    fn write(&self) -> Vec<Vec<u8>> {
        let options = [
            ("key", spell(&self.key_column)),
            ("ttl", spell(self.ttl_seconds)),
            ("write", spell(self.write)),
            ("follow", spell(if self.follows { "yes" } else { "no" })),
            ("db", spell(self.db)),
        ];
        let options = options.into_iter().flat_map(|(name, value)| [spell(name), value]);
        [spell(self.pattern()), spell(&self.origin), spell(&self.table)].into_iter().chain(options).collect()
    }

    fn conflict(&self, earlier: &Self) -> Option<Invalid> {
        let overlaps = (self.prefix.starts_with(&earlier.prefix) || earlier.prefix.starts_with(&self.prefix))
            && (self.suffix.ends_with(&earlier.suffix) || earlier.suffix.ends_with(&self.suffix));
        (overlaps && self.db == earlier.db).then(|| format!("the pattern overlaps with {}", earlier.pattern()))
    }
}
