//! Makes one reply of the answers of several servers.

use ochre_resp::{Protocol, ReplyScanner, Value, encode};

use crate::cursor::Cursor;

/// Except for [`Merge::AnySuccess`], the first error is the whole reply.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Merge {
    /// One element for each key, in the order of the request.
    ByKey,
    /// All answer alike.
    Same,
    /// Of integers, or of the integers at each index of arrays.
    Sum,
    Least,
    Concatenate,
    /// One of those that are not null.
    Random,
    AnySuccess,
    /// One page of one server, with a cursor for the whole.
    Scan {
        cursor: Cursor,
        is_last: bool,
    },
    /// The version from a server's INFO, and then the proxy's own text.
    Info(Protocol),
}

/// A command that waits for the answers to its parts.
pub(crate) struct Gather {
    merge: Merge,
    answers: Vec<Vec<u8>>,
    missing: usize,
    /// For [`Merge::ByKey`], the part that has each key.
    pub(crate) parts_of_keys: Vec<u16>,
    /// For [`Merge::Info`].
    pub(crate) text: String,
}

pub(crate) fn is_error(reply: &[u8]) -> bool {
    matches!(reply, [b'-' | b'!', ..])
}

pub(crate) fn is_redirection(reply: &[u8]) -> bool {
    [&b"-MOVED "[..], b"-ASK ", b"-TRYAGAIN "].iter().any(|code| reply.starts_with(code))
}

impl Gather {
    pub(crate) fn new(merge: Merge, parts: usize) -> Self {
        Self { merge, answers: vec![Vec::new(); parts], missing: parts, parts_of_keys: Vec::new(), text: String::new() }
    }

    /// Says whether that was the last.
    pub(crate) fn add(&mut self, part: u16, answer: &[u8]) -> bool {
        self.answers[usize::from(part)] = answer.to_vec();
        self.missing -= 1;
        self.missing == 0
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.answers.iter().map(Vec::len).sum()
    }

    pub(crate) fn finish(&self) -> Vec<u8> {
        let decisive = match self.merge {
            Merge::AnySuccess => self.answers.iter().find(|answer| !is_error(answer)),
            _ => self.answers.iter().find(|answer| is_error(answer)),
        };
        let mut reply = decisive.cloned().unwrap_or_default();
        if decisive.is_none() && self.combine(&mut reply).is_none() {
            reply.clear();
            encode::error(&mut reply, b"ERR the proxy cannot make sense of a server's reply");
        }
        reply
    }

    fn combine(&self, out: &mut Vec<u8>) -> Option<()> {
        let first = self.answers.first()?;
        let arrays = || self.answers.iter().map(|answer| elements(answer)).collect::<Option<Vec<_>>>();
        match self.merge {
            Merge::Same | Merge::AnySuccess => out.extend_from_slice(first),
            Merge::ByKey => {
                let mut arrays = arrays()?;
                encode::array(out, self.parts_of_keys.len());
                for &part in &self.parts_of_keys {
                    out.extend_from_slice(take_element(&mut arrays[usize::from(part)].1)?);
                }
            }
            Merge::Concatenate => {
                let arrays = arrays()?;
                encode::array(out, arrays.iter().map(|(len, _)| len).sum());
                arrays.iter().for_each(|(_, bytes)| out.extend_from_slice(bytes));
            }
            Merge::Sum | Merge::Least => {
                let operation = if self.merge == Merge::Sum { i64::saturating_add } else { i64::min };
                let mut total = Value::parse(first).ok()?;
                for answer in &self.answers[1..] {
                    accumulate(&mut total, &Value::parse(answer).ok()?, operation);
                }
                total.encode(out, Protocol::Resp2);
            }
            Merge::Random => {
                let keys =
                    Vec::from_iter(self.answers.iter().filter(|it| !matches!(it[..], [b'_', ..] | [_, b'-', ..])));
                out.extend_from_slice(fastrand::choice(keys).unwrap_or(first));
            }
            Merge::Scan { cursor, is_last } => {
                let (2, mut rest) = elements(first)? else { return None };
                let own = Value::parse(take_element(&mut rest)?).ok()?;
                let cursor = cursor.advance(str::from_utf8(own.as_text()?).ok()?.parse().ok()?, is_last);
                encode::array(out, 2);
                encode::bulk(out, cursor.to_string().as_bytes());
                out.extend_from_slice(rest);
            }
            Merge::Info(protocol) => {
                let info = Value::parse(first).ok()?;
                let version =
                    str::from_utf8(info.as_text()?).ok()?.lines().find(|it| it.starts_with("redis_version:"))?;
                let text = self.text.replacen("redis_version:", version, 1);
                encode::verbatim(out, protocol, text.as_bytes());
            }
        }
        Some(())
    }
}

fn accumulate(total: &mut Value, next: &Value, operation: fn(i64, i64) -> i64) {
    match (total, next) {
        (Value::Integer(total), Value::Integer(next)) => *total = operation(*total, *next),
        (Value::Array(totals), Value::Array(items)) => {
            totals.iter_mut().zip(items).for_each(|(total, next)| accumulate(total, next, operation));
        }
        _ => {}
    }
}

/// The first two elements of a push: its kind, and a channel or a pattern.
pub(crate) fn head_of_push(push: &[u8]) -> Option<(&[u8], &[u8])> {
    let (_, mut rest) = elements(push)?;
    let mut next = || {
        let bulk = take_element(&mut rest)?;
        bulk[memchr::memchr(b'\n', bulk)? + 1..].strip_suffix(b"\r\n")
    };
    Some((next()?, next()?))
}

/// The length of an array or a push, and the bytes of its elements.
fn elements(reply: &[u8]) -> Option<(usize, &[u8])> {
    let (header, rest) = reply.split_at(memchr::memchr(b'\n', reply)? + 1);
    let [b'*' | b'>', digits @ .., b'\r', b'\n'] = header else { return None };
    Some((str::from_utf8(digits).ok()?.parse().ok()?, rest))
}

fn take_element<'a>(elements: &mut &'a [u8]) -> Option<&'a [u8]> {
    elements.split_off(..ReplyScanner::new(usize::MAX).scan(elements).ok()??)
}
