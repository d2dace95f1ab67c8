//! Reading replies.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use ochre_resp::Value;

/// The fields of INFO, by name.
#[derive(Default)]
pub(crate) struct Report(BTreeMap<String, String>);

/// Room for a name that TOPKEYS HOT has cut, with its note.
const MAX_SHOWN_BYTES: usize = 300;

impl Report {
    /// Adds the lines of `name:value` in a reply.
    pub(crate) fn read(&mut self, reply: &Value) {
        let text = String::from_utf8_lossy(reply.as_text().unwrap_or_default());
        text.lines().filter_map(|line| line.split_once(':')).for_each(|(name, value)| self.add(name, value));
    }

    /// Adds a field, unless it is there.
    pub(crate) fn add(&mut self, name: impl Into<String>, value: impl Display) {
        self.0.entry(name.into()).or_insert_with(|| value.to_string());
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }
}

/// A part of a field like `keys=3,expires=2`.
pub(crate) fn part<'a>(value: &'a str, name: &str) -> Option<&'a str> {
    value.split(',').find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
}

pub(crate) fn items(value: &Value) -> &[Value] {
    if let Value::Array(items) = value { items } else { &[] }
}

pub(crate) fn integer(value: &Value) -> i64 {
    if let Value::Integer(number) = value { *number } else { 0 }
}

/// The reply of LATENCY HISTOGRAM: each command with ascending bounds in microseconds, and the calls up to each.
pub(crate) fn histograms(reply: &Value) -> impl Iterator<Item = (String, Vec<(i64, i64)>)> {
    fn pairs(value: &Value) -> &[(Value, Value)] {
        if let Value::Map(pairs) = value { pairs } else { &[] }
    }
    pairs(reply).iter().map(|(command, fields)| {
        let histogram = pairs(fields).iter().filter(|(name, _)| name.as_text() == Some(b"histogram_usec"));
        let buckets = histogram.flat_map(|(_, buckets)| pairs(buckets));
        let buckets = buckets.map(|(bound, calls)| (integer(bound), integer(calls)));
        (text_of(command.as_text().unwrap_or_default()), buckets.collect())
    })
}

/// Any bytes as one line for people. What is not UTF-8, cannot be seen, or would reorder the text around it is escaped.
pub(crate) fn text_of(bytes: &[u8]) -> String {
    let (shown, rest) = bytes.split_at(bytes.len().min(MAX_SHOWN_BYTES));
    let mut text = String::new();
    for chunk in shown.utf8_chunks() {
        text += &chunk.valid().escape_debug().to_string().replace("\\\"", "\"").replace("\\'", "'");
        _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    if !rest.is_empty() {
        _ = write!(text, "... ({} more bytes)", rest.len());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_readable_and_hide_nothing() {
        assert_eq!(text_of("<a href=\"x\">it's 日本語 हिंदी".as_bytes()), "<a href=\"x\">it's 日本語 हिंदी");
        assert_eq!(text_of(b"\xff\0\r\n\\xff\\\""), r#"\xff\0\r\n\\xff\\""#);
        assert_eq!(text_of("a\u{202e}b\u{200b}".as_bytes()), r"a\u{202e}b\u{200b}");
        assert_eq!(text_of(&[b'x'; 309]), format!("{}... (9 more bytes)", "x".repeat(300)));
    }
}
