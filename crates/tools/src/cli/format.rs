//! Replies as text, in each of redis-cli's formats.

use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;

use ochre_resp::Value;

use super::Options;

pub(super) enum Format {
    /// For people: quoted strings and numbered elements.
    Typed,
    Raw {
        between: Vec<u8>,
        after: Vec<u8>,
    },
    Csv,
    Json {
        is_ascii: bool,
    },
}

impl Format {
    pub(super) fn new(options: &Options) -> Self {
        let or_break = |text: &Option<_>| text.clone().map_or(b"\n".into(), std::ffi::OsString::into_vec);
        if options.csv {
            Self::Csv
        } else if options.json || options.quoted_json {
            Self::Json { is_ascii: options.quoted_json }
        } else if options.no_raw || (!options.raw && io::stdout().is_terminal()) {
            Self::Typed
        } else {
            Self::Raw { between: or_break(&options.between_elements), after: or_break(&options.after_reply) }
        }
    }

    pub(super) fn reply(&self, value: &Value) -> Vec<u8> {
        let (mut text, end) = match self {
            Self::Typed => (typed(value, 0), &b"\n"[..]),
            Self::Raw { between, after } => (raw(value, between), &after[..]),
            Self::Csv => (csv(value), &b"\n"[..]),
            Self::Json { is_ascii } => (json(value, *is_ascii), &b"\n"[..]),
        };
        text.extend(end);
        text
    }

    /// For one that no command has asked for.
    pub(super) fn push(&self, value: &Value) -> Vec<u8> {
        if let (Self::Typed, Value::Push(items)) = (self, value)
            && let [kind, Value::Array(keys)] = &items[..]
            && kind.as_text() == Some(b"invalidate")
        {
            let keys =
                keys.iter().map(|key| [b"'", escaped(key.as_text().unwrap_or_default()).as_bytes(), b"'"].concat());
            return [&b"-> invalidate: "[..], &join(keys, b", "), b"\n"].concat();
        }
        self.reply(value)
    }
}

/// For the reply of a command such as INFO, which is already written for people.
pub(super) fn report(value: &Value) -> Vec<u8> {
    raw(value, b"\n")
}

/// In the notation that the prompt reads back.
pub(super) fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", escaped(bytes))
}

fn escaped(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for &byte in bytes {
        match byte {
            0x07 => text += "\\a",
            0x08 => text += "\\b",
            b'\'' => text.push('\''),
            _ => text.extend(byte.escape_ascii().map(char::from)),
        }
    }
    text
}

fn join(parts: impl Iterator<Item = Vec<u8>>, separator: &[u8]) -> Vec<u8> {
    Vec::from_iter(parts).join(separator)
}

/// Each line but the first is indented.
fn typed(value: &Value, indent: usize) -> Vec<u8> {
    let numbered = |len: usize, mark: char, kind: &str, element: &dyn Fn(usize, usize) -> Vec<u8>| {
        let width = len.to_string().len();
        let line = |index| [format!("{:width$}{mark} ", index + 1).into(), element(index, indent + width + 2)].concat();
        if len == 0 { format!("(empty {kind})").into() } else { join((0..len).map(line), &new_line(indent)) }
    };
    let list = |items: &[Value], mark, kind| numbered(items.len(), mark, kind, &|at, indent| typed(&items[at], indent));
    match value {
        Value::Simple(text) | Value::Verbatim { text, .. } => text.clone(),
        Value::Error(text) => [b"(error) ", &text[..]].concat(),
        Value::Integer(number) => format!("(integer) {number}").into(),
        Value::Double(digits) => [b"(double) ", &digits[..]].concat(),
        Value::BigNumber(digits) => [b"(big number) ", &digits[..]].concat(),
        Value::Bulk(bytes) => quoted(bytes).into(),
        Value::Null | Value::NullArray => b"(nil)".into(),
        Value::Boolean(truth) => format!("({truth})").into(),
        Value::Array(items) => list(items, ')', "array"),
        Value::Push(items) => list(items, ')', "push"),
        Value::Set(items) => list(items, '~', "set"),
        Value::Map(pairs) => numbered(pairs.len(), '#', "hash", &|at, indent| {
            let (key, value) = &pairs[at];
            let gap = if takes_lines(value) { new_line(indent) } else { Vec::new() };
            [typed(key, indent), b" => ".into(), gap, typed(value, indent)].concat()
        }),
    }
}

fn new_line(indent: usize) -> Vec<u8> {
    format!("\n{:indent$}", "").into()
}

fn takes_lines(value: &Value) -> bool {
    match value {
        Value::Array(items) | Value::Set(items) | Value::Push(items) => {
            items.len() > 1 || items.iter().any(takes_lines)
        }
        Value::Map(pairs) => pairs.len() > 1 || pairs.iter().any(|(_, value)| takes_lines(value)),
        _ => false,
    }
}

fn raw(value: &Value, between: &[u8]) -> Vec<u8> {
    let raw = |value| raw(value, between);
    match value {
        Value::Simple(text) | Value::Bulk(text) | Value::Verbatim { text, .. } => text.clone(),
        Value::Double(digits) | Value::BigNumber(digits) => digits.clone(),
        Value::Error(text) => [&text[..], b"\n"].concat(),
        Value::Integer(number) => number.to_string().into(),
        Value::Null | Value::NullArray => Vec::new(),
        Value::Boolean(truth) => format!("({truth})").into(),
        Value::Array(items) | Value::Set(items) | Value::Push(items) => join(items.iter().map(raw), between),
        Value::Map(pairs) => join(pairs.iter().map(|(key, value)| [raw(key), raw(value)].join(&b' ')), between),
    }
}

fn csv(value: &Value) -> Vec<u8> {
    match value {
        Value::Simple(text) | Value::Bulk(text) | Value::Verbatim { text, .. } => quoted(text).into(),
        Value::Error(text) => format!("ERROR,{}", quoted(text)).into(),
        Value::Null | Value::NullArray => b"NULL".into(),
        Value::Boolean(truth) => truth.to_string().into(),
        Value::Integer(_) | Value::Double(_) | Value::BigNumber(_) => raw(value, b""),
        Value::Array(items) | Value::Set(items) | Value::Push(items) => join(items.iter().map(csv), b","),
        Value::Map(pairs) => join(pairs.iter().flat_map(|(key, value)| [csv(key), csv(value)]), b","),
    }
}

fn json(value: &Value, is_ascii: bool) -> Vec<u8> {
    let json = |value| json(value, is_ascii);
    let string = |text: &[u8]| if is_ascii { json_string(escaped(text).as_bytes()) } else { json_string(text) };
    let name = |key| match json(key) {
        text if text.starts_with(b"\"") => text,
        text => json_string(&text),
    };
    match value {
        Value::Simple(text) | Value::Bulk(text) | Value::Verbatim { text, .. } => string(text),
        Value::Error(text) => [b"error:".into(), string(text)].concat(),
        Value::Null | Value::NullArray => b"null".into(),
        Value::Boolean(_) | Value::Integer(_) | Value::Double(_) | Value::BigNumber(_) => csv(value),
        Value::Array(items) | Value::Set(items) | Value::Push(items) => {
            [b"[", &join(items.iter().map(json), b",")[..], b"]"].concat()
        }
        Value::Map(pairs) => {
            let members = pairs.iter().map(|(key, value)| [name(key), json(value)].join(&b':'));
            [b"{", &join(members, b",")[..], b"}"].concat()
        }
    }
}

/// Bytes that are not UTF-8 pass through.
fn json_string(bytes: &[u8]) -> Vec<u8> {
    let mut text = vec![b'"'];
    for &byte in bytes {
        match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => text.extend(byte.escape_ascii()),
            0x08 => text.extend(b"\\b"),
            0x0c => text.extend(b"\\f"),
            ..0x20 => text.extend(format!("\\u{byte:04x}").bytes()),
            _ => text.push(byte),
        }
    }
    text.push(b'"');
    text
}
