//! Replies of RESP2 and RESP3.

use std::fmt;
use std::io::{self, BufRead, Read};

/// A reply. Two are equal only if their bytes are: numbers that could be spelled in several ways stay text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Simple(Vec<u8>),
    Error(Vec<u8>),
    Integer(i64),
    Bulk(Vec<u8>),
    Array(Vec<Value>),
    /// RESP2's `$-1`.
    NullBulk,
    /// RESP2's `*-1`.
    NullArray,
    /// RESP3's `_`.
    Null,
    Boolean(bool),
    Double(Vec<u8>),
    BigNumber(Vec<u8>),
    BulkError(Vec<u8>),
    /// With its format, as in `txt:hello`.
    Verbatim(Vec<u8>),
    Map(Vec<(Value, Value)>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    /// Attributes, and the reply that they describe.
    Attributed(Vec<(Value, Value)>, Box<Value>),
}

impl Value {
    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().to_vec())
    }

    /// A field of this reply to INFO.
    #[track_caller]
    pub fn info_field(&self, field: &str) -> Option<&str> {
        self.text().lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null | Self::NullBulk | Self::NullArray)
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_) | Self::BulkError(_))
    }

    /// The bytes of a string, an error or a double.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Simple(bytes) | Self::Bulk(bytes) | Self::Error(bytes) | Self::BulkError(bytes) => Some(bytes),
            Self::Double(bytes) | Self::BigNumber(bytes) => Some(bytes),
            Self::Verbatim(bytes) => bytes.get(4..),
            _ => None,
        }
    }

    /// The items of an array, a set or a push.
    pub fn as_items(&self) -> Option<&[Value]> {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) => Some(items),
            _ => None,
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        let Some(bytes) = self.as_bytes() else { panic!("expected a string, got {self}") };
        bytes
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        let Ok(text) = str::from_utf8(self.bytes()) else { panic!("expected UTF-8, got {self}") };
        text
    }

    #[track_caller]
    pub fn integer(&self) -> i64 {
        let Self::Integer(integer) = self else { panic!("expected an integer, got {self}") };
        *integer
    }

    #[track_caller]
    pub fn items(&self) -> &[Value] {
        let Some(items) = self.as_items() else { panic!("expected an array, got {self}") };
        items
    }

    /// The entries of a map, or of the flat array that stands for one in RESP2.
    #[track_caller]
    pub fn pairs(&self) -> Vec<(&Value, &Value)> {
        match self {
            Self::Map(pairs) => pairs.iter().map(|(key, value)| (key, value)).collect(),
            _ => self.items().chunks_exact(2).map(|pair| (&pair[0], &pair[1])).collect(),
        }
    }

    /// Looks `key` up in [`Value::pairs`].
    #[track_caller]
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.pairs().into_iter().find(|(name, _)| name.as_bytes() == Some(key.as_bytes())).map(|(_, value)| value)
    }

    /// Reads one reply, strictly, and appends its bytes to `raw`.
    pub fn read(input: &mut impl BufRead, raw: &mut Vec<u8>) -> io::Result<Self> {
        let start = raw.len();
        input.read_until(b'\n', raw)?;
        let header = raw[start..].to_vec();
        let malformed = || io::Error::new(io::ErrorKind::InvalidData, format!("malformed: {}", header.escape_ascii()));
        let [kind, line @ .., b'\r', b'\n'] = &header[..] else {
            return Err(if header.ends_with(b"\n") { malformed() } else { io::ErrorKind::UnexpectedEof.into() });
        };
        let integer = || {
            let integer = str::from_utf8(line).ok().and_then(|text| text.parse::<i64>().ok());
            integer.filter(|integer| integer.to_string().as_bytes() == line).ok_or_else(malformed)
        };
        let len = || usize::try_from(integer()?).map_err(|_| malformed());
        Ok(match (kind, line) {
            (b'+', _) => Self::Simple(line.to_vec()),
            (b'-', _) => Self::Error(line.to_vec()),
            (b':', _) => Self::Integer(integer()?),
            (b',', _) => Self::Double(line.to_vec()),
            (b'(', _) => Self::BigNumber(line.to_vec()),
            (b'_', b"") => Self::Null,
            (b'#', b"t" | b"f") => Self::Boolean(line == b"t"),
            (b'$', b"-1") => Self::NullBulk,
            (b'*', b"-1") => Self::NullArray,
            (b'$', _) => Self::Bulk(read_blob(input, raw, len()?)?),
            (b'!', _) => Self::BulkError(read_blob(input, raw, len()?)?),
            (b'=', _) => Self::Verbatim(read_blob(input, raw, len()?)?),
            (b'*', _) => Self::Array(read_items(input, raw, len()?)?),
            (b'~', _) => Self::Set(read_items(input, raw, len()?)?),
            (b'>', _) => Self::Push(read_items(input, raw, len()?)?),
            (b'%', _) => Self::Map(read_pairs(input, raw, len()?)?),
            (b'|', _) => Self::Attributed(read_pairs(input, raw, len()?)?, Box::new(Self::read(input, raw)?)),
            _ => return Err(malformed()),
        })
    }
}

fn read_blob(input: &mut impl BufRead, raw: &mut Vec<u8>, len: usize) -> io::Result<Vec<u8>> {
    let start = raw.len();
    if input.take(len as u64 + 2).read_to_end(raw)? < len + 2 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let blob = raw[start..].strip_suffix(b"\r\n").map(<[u8]>::to_vec);
    blob.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "a string does not end where its length says"))
}

fn read_items(input: &mut impl BufRead, raw: &mut Vec<u8>, len: usize) -> io::Result<Vec<Value>> {
    (0..len).map(|_| Value::read(input, raw)).collect()
}

fn read_pairs(input: &mut impl BufRead, raw: &mut Vec<u8>, len: usize) -> io::Result<Vec<(Value, Value)>> {
    (0..len).map(|_| Ok((Value::read(input, raw)?, Value::read(input, raw)?))).collect()
}

/// One line that keeps the types apart: `["bulk", +simple, :1, ,1.5, ~["member"], {"key": _}]`.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Simple(bytes) => write!(out, "+{}", bytes.escape_ascii()),
            Self::Error(bytes) => write!(out, "-{}", bytes.escape_ascii().to_string().replace("\\'", "'")),
            Self::Integer(integer) => write!(out, ":{integer}"),
            Self::Bulk(bytes) => write!(out, "\"{}\"", bytes.escape_ascii()),
            Self::Array(items) => write!(out, "{items:?}"),
            Self::NullBulk => out.write_str("$-1"),
            Self::NullArray => out.write_str("*-1"),
            Self::Null => out.write_str("_"),
            Self::Boolean(boolean) => out.write_str(if *boolean { "#t" } else { "#f" }),
            Self::Double(bytes) => write!(out, ",{}", bytes.escape_ascii()),
            Self::BigNumber(bytes) => write!(out, "({}", bytes.escape_ascii()),
            Self::BulkError(bytes) => write!(out, "!\"{}\"", bytes.escape_ascii()),
            Self::Verbatim(bytes) => write!(out, "=\"{}\"", bytes.escape_ascii()),
            Self::Map(pairs) => out.debug_map().entries(pairs.iter().map(|(key, value)| (key, value))).finish(),
            Self::Set(items) => write!(out, "~{items:?}"),
            Self::Push(items) => write!(out, ">{items:?}"),
            Self::Attributed(pairs, value) => write!(out, "|{pairs:?} {value}"),
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_read_whole_or_not_at_all() {
        let bytes = b"*4\r\n$2\r\n\r\n\r\n%1\r\n+a\r\n_\r\n~1\r\n,1.5\r\n:-3\r\n";
        let mut raw = Vec::new();
        let value = Value::read(&mut &bytes[..], &mut raw).unwrap();
        assert_eq!((&value.to_string()[..], &raw[..]), (r#"["\r\n", {+a: _}, ~[,1.5], :-3]"#, &bytes[..]));
        for len in 0..bytes.len() {
            let error = Value::read(&mut &bytes[..len], &mut Vec::new()).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
        }
    }

    #[test]
    fn sloppy_replies_are_refused() {
        for bytes in ["+OK\n", ":01\r\n", "$1\r\nab\r\n", "*-2\r\n", "?\r\n"] {
            let error = Value::read(&mut bytes.as_bytes(), &mut Vec::new()).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData, "{bytes:?}");
        }
    }
}
