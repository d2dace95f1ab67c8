//! The reply parser, for RESP2 and RESP3.
//!
//! It has two layers. A [`ReplyScanner`] finds where a reply ends. It allocates nothing and looks at each header once,
//! however the input is split, which is all that someone who passes replies on needs. [`Value::parse`] then builds the
//! value of a whole reply. RESP3's streamed strings and aggregates, which no server sends, are refused.

use std::fmt;

use crate::{Protocol, encode};

/// A reply that owns its bytes. The attributes that may precede one are dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Simple(Vec<u8>),
    /// Starts with its code.
    Error(Vec<u8>),
    Integer(i64),
    Bulk(Vec<u8>),
    Null,
    NullArray,
    Boolean(bool),
    /// The digits.
    Double(Vec<u8>),
    BigNumber(Vec<u8>),
    Verbatim {
        format: [u8; 3],
        text: Vec<u8>,
    },
    Array(Vec<Value>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    Map(Vec<(Value, Value)>),
}

/// A malformed reply. The rest of the connection's input has no meaning after one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyError {
    UnknownType { got: u8 },
    Malformed,
    TooLong,
    TooDeep,
}

/// Remembers how much of an incomplete reply has been checked.
#[derive(Debug)]
pub struct ReplyScanner {
    max_len: usize,
    /// Where the next element starts.
    offset: usize,
    /// How many bytes of that element are known to hold no line ending.
    searched: usize,
    /// How many elements, at any depth, are still to come.
    remaining: usize,
}

/// How deep the aggregates of a [`Value`] may nest. Scanning has no such limit.
const MAX_DEPTH: usize = 64;

impl ReplyScanner {
    /// A reply of more than `max_len` bytes is refused as soon as a header shows it to be one.
    pub fn new(max_len: usize) -> Self {
        Self { max_len, offset: 0, searched: 0, remaining: 1 }
    }

    /// The length of the reply at the start of `input`, if all of it is there. After `None`, the next call must pass
    /// the same reply again.
    pub fn scan(&mut self, input: &[u8]) -> Result<Option<usize>, ReplyError> {
        let allowed = &input[..input.len().min(self.max_len)];
        while self.remaining > 0 {
            let rest = allowed.get(self.offset..).unwrap_or_default();
            let Some(end) = memchr::memchr(b'\n', rest.get(self.searched..).unwrap_or_default()) else {
                self.searched = rest.len();
                return if allowed.len() == self.max_len { Err(ReplyError::TooLong) } else { Ok(None) };
            };
            self.searched += end;
            let (line, body) = rest.split_at(self.searched + 1);
            let (body_len, elements) = match header(line)? {
                Header::Blob(_, len) => (len.saturating_add(2), 0),
                Header::Aggregate(b'%', pairs) => (0, pairs.saturating_mul(2)),
                // The reply that attributes describe follows them.
                Header::Aggregate(b'|', pairs) => (0, pairs.saturating_mul(2).saturating_add(1)),
                Header::Aggregate(_, len) => (0, len),
                Header::Line(..) | Header::Scalar(_) => (0, 0),
            };
            let next = (self.offset + line.len()).saturating_add(body_len);
            let remaining = (self.remaining - 1).saturating_add(elements);
            if next.saturating_add(remaining) > self.max_len {
                return Err(ReplyError::TooLong);
            }
            match body.get(..body_len) {
                None => return Ok(None),
                Some([] | [.., b'\r', b'\n']) => (self.offset, self.searched, self.remaining) = (next, 0, remaining),
                Some(_) => return Err(ReplyError::Malformed),
            }
        }
        Ok(Some(std::mem::replace(self, Self::new(self.max_len)).offset))
    }
}

impl Value {
    pub fn bulk(bytes: impl Into<Vec<u8>>) -> Self {
        Self::Bulk(bytes.into())
    }

    /// A map whose keys are names.
    pub fn map(fields: impl IntoIterator<Item = (impl Into<Vec<u8>>, Self)>) -> Self {
        Self::Map(fields.into_iter().map(|(name, value)| (Self::bulk(name), value)).collect())
    }

    /// Reads exactly one whole reply. Memory grows with the elements that are there, not with those that are claimed.
    pub fn parse(mut reply: &[u8]) -> Result<Self, ReplyError> {
        let value = Self::take(&mut reply, 0)?;
        if reply.is_empty() { Ok(value) } else { Err(ReplyError::Malformed) }
    }

    /// The bytes of any kind of string but an error.
    pub fn as_text(&self) -> Option<&[u8]> {
        match self {
            Self::Simple(text) | Self::Bulk(text) | Self::Verbatim { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>, protocol: Protocol) {
        match self {
            Self::Simple(text) => encode::simple(out, text),
            Self::Error(text) => encode::error(out, text),
            Self::Integer(number) => encode::integer(out, *number),
            Self::Bulk(bytes) => encode::bulk(out, bytes),
            Self::Null => encode::null(out, protocol),
            Self::NullArray => encode::null_array(out, protocol),
            Self::Boolean(value) => encode::boolean(out, protocol, *value),
            Self::Double(digits) => encode::double(out, protocol, digits),
            Self::BigNumber(digits) => encode::big_number(out, protocol, digits),
            Self::Verbatim { format, text } => encode::verbatim_as(out, protocol, *format, text),
            Self::Array(items) => encode::array(out, items.len()),
            Self::Set(items) => encode::set(out, protocol, items.len()),
            Self::Push(items) => encode::push(out, protocol, items.len()),
            Self::Map(pairs) => encode::map(out, protocol, pairs.len()),
        }
        if let Self::Array(items) | Self::Set(items) | Self::Push(items) = self {
            items.iter().for_each(|item| item.encode(out, protocol));
        } else if let Self::Map(pairs) = self {
            pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|item| item.encode(out, protocol));
        }
    }

    fn take(input: &mut &[u8], depth: usize) -> Result<Self, ReplyError> {
        if depth > MAX_DEPTH {
            return Err(ReplyError::TooDeep);
        }
        let line = memchr::memchr(b'\n', input).and_then(|end| input.split_off(..=end));
        Ok(match header(line.ok_or(ReplyError::Malformed)?)? {
            Header::Scalar(value) => value,
            Header::Line(make, text) => make(text.to_vec()),
            Header::Blob(marker, len) => {
                match (marker, input.split_off(..len.saturating_add(2)).and_then(|body| body.strip_suffix(b"\r\n"))) {
                    (b'$', Some(bytes)) => Self::bulk(bytes),
                    (b'!', Some(text)) => Self::Error(text.to_vec()),
                    (b'=', Some([first, second, third, b':', text @ ..])) => {
                        Self::Verbatim { format: [*first, *second, *third], text: text.to_vec() }
                    }
                    _ => return Err(ReplyError::Malformed),
                }
            }
            Header::Aggregate(marker, len) => {
                let mut item = || Self::take(input, depth + 1);
                if let b'%' | b'|' = marker {
                    let pairs = (0..len).map(|_| Ok((item()?, item()?))).collect::<Result<_, _>>()?;
                    return if marker == b'%' { Ok(Self::Map(pairs)) } else { item() };
                }
                let items = (0..len).map(|_| item()).collect::<Result<_, _>>()?;
                match marker {
                    b'~' => Self::Set(items),
                    b'>' => Self::Push(items),
                    _ => Self::Array(items),
                }
            }
        })
    }
}

impl fmt::Display for ReplyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownType { got } => write!(f, "a reply starts with '{}'", got.escape_ascii()),
            Self::Malformed => f.write_str("a reply is malformed"),
            Self::TooLong => f.write_str("a reply is too long"),
            Self::TooDeep => write!(f, "a reply nests more than {MAX_DEPTH} deep"),
        }
    }
}

impl std::error::Error for ReplyError {}

/// What the first line of an element says.
enum Header<'a> {
    Scalar(Value),
    Line(fn(Vec<u8>) -> Value, &'a [u8]),
    /// A marker, and the number of bytes that follow.
    Blob(u8, usize),
    /// A marker, and the number of items or pairs that follow.
    Aggregate(u8, usize),
}

fn header(line: &[u8]) -> Result<Header<'_>, ReplyError> {
    fn number<T: std::str::FromStr>(text: &[u8]) -> Result<T, ReplyError> {
        str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(ReplyError::Malformed)
    }
    let [marker, text @ .., b'\r', b'\n'] = line else { return Err(ReplyError::Malformed) };
    Ok(match (*marker, text) {
        _ if text.contains(&b'\r') => return Err(ReplyError::Malformed),
        (b'+', _) => Header::Line(Value::Simple, text),
        (b'-', _) => Header::Line(Value::Error, text),
        (b',', _) => Header::Line(Value::Double, text),
        (b'(', _) => Header::Line(Value::BigNumber, text),
        (b':', _) => Header::Scalar(Value::Integer(number(text)?)),
        (b'$', b"-1") | (b'_', b"") => Header::Scalar(Value::Null),
        (b'*', b"-1") => Header::Scalar(Value::NullArray),
        (b'#', b"t" | b"f") => Header::Scalar(Value::Boolean(text == b"t")),
        (b'_' | b'#', _) => return Err(ReplyError::Malformed),
        (b'$' | b'!' | b'=', _) => Header::Blob(*marker, number(text)?),
        (b'*' | b'~' | b'>' | b'%' | b'|', _) => Header::Aggregate(*marker, number(text)?),
        (got, _) => return Err(ReplyError::UnknownType { got }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every reply in `input`, which arrives `step` bytes at a time.
    fn parse_all(input: &[u8], step: usize) -> Result<Vec<Value>, ReplyError> {
        let (mut scanner, mut values, mut start) = (ReplyScanner::new(1 << 16), Vec::new(), 0);
        for end in (step..input.len()).step_by(step).chain([input.len()]) {
            while let Some(len) = scanner.scan(&input[start..end])? {
                values.push(Value::parse(&input[start..][..len])?);
                start += len;
            }
        }
        Ok(values)
    }

    fn random_value(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let mut text = |letters: &[u8]| Vec::from_iter((0..rng.usize(..20)).map(|_| letters[rng.usize(..4)]));
        let (line, bytes, len) = (text(b"a1*$"), text(b"a*\r\n"), rng.usize(..4));
        match rng.u8(..if depth == 0 { 9 } else { 13 }) {
            0 => Value::Simple(line),
            1 => Value::Error(line),
            2 => Value::Integer(rng.i64(..)),
            3 => Value::Bulk(bytes),
            4 => Value::Null,
            5 => Value::Boolean(rng.bool()),
            6 => Value::Double(line),
            7 => Value::BigNumber(line),
            8 => Value::Verbatim { format: *b"txt", text: bytes },
            9 => Value::Map((0..len).map(|_| (random_value(rng, 0), random_value(rng, depth - 1))).collect()),
            kind => [Value::Array, Value::Set, Value::Push][usize::from(kind - 10)](
                (0..len).map(|_| random_value(rng, depth - 1)).collect(),
            ),
        }
    }

    #[test]
    fn replies_survive_any_split_and_damage_has_one_result() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (values, mut wire) = (Vec::from_iter((0..4).map(|_| random_value(&mut rng, 3))), Vec::new());
            values.iter().for_each(|value| value.encode(&mut wire, Protocol::Resp3));
            assert_eq!(parse_all(&wire, rng.usize(1..20)), Ok(values));
            for _ in 0..2 {
                let at = rng.usize(..wire.len());
                wire[at] = b"-09*$|%\r\n"[rng.usize(..9)];
            }
            assert_eq!(parse_all(&wire, rng.usize(1..9)), parse_all(&wire, wire.len()));
        }
    }

    #[test]
    fn forms_that_encoding_never_gives() {
        let values = parse_all(b"$-1\r\n*-1\r\n!3\r\nERR\r\n*1\r\n|1\r\n+a\r\n+b\r\n:7\r\n", 1).unwrap();
        let described = Value::Array(vec![Value::Integer(7)]);
        assert_eq!(values, [Value::Null, Value::NullArray, Value::Error("ERR".into()), described]);
    }

    #[test]
    fn malformed_replies_name_their_fault() {
        for (input, error) in [
            ("HTTP/1.1 400\r\n", ReplyError::UnknownType { got: b'H' }),
            ("+OK\n", ReplyError::Malformed),
            ("$-2\r\n", ReplyError::Malformed),
            ("$?\r\n", ReplyError::Malformed),
            ("$1\r\nab\r\n", ReplyError::Malformed),
            ("=2\r\nab\r\n", ReplyError::Malformed),
            ("$18446744073709551615\r\n", ReplyError::TooLong),
            ("|18446744073709551615\r\n", ReplyError::TooLong),
            (&"+".repeat(1 << 16), ReplyError::TooLong),
            (&("*1\r\n".repeat(10_000) + "_\r\n"), ReplyError::TooDeep),
        ] {
            assert_eq!(parse_all(input.as_bytes(), 4096), Err(error), "{input:.20}");
        }
    }
}
