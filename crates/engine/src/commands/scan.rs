//! What SCAN, HSCAN, SSCAN and ZSCAN share.

use ochre_values::glob;

use crate::args::{Options, integer};
use crate::error::CommandError;
use crate::reply::Reply;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scanned {
    Keys,
    Fields,
    Members,
}

pub(super) struct ScanOptions<'a> {
    /// About how many elements to look at, matching or not.
    pub(super) count: usize,
    pub(super) pattern: Option<&'a [u8]>,
    pub(super) type_name: Option<&'a [u8]>,
    pub(super) with_values: bool,
}

/// The elements found, end to end, until their number is known.
#[derive(Default)]
pub(super) struct Page {
    elements: Reply,
    len: usize,
}

/// Reads a cursor as C's `strtoull` does, which wraps a negative one around, unless that is a well-formed `i64`.
pub(super) fn cursor(word: &[u8]) -> Result<u64, CommandError> {
    let number = str::from_utf8(word.trim_ascii_start()).ok().and_then(|text| text.parse::<i128>().ok());
    let is_refused = integer(word).is_ok_and(i64::is_negative);
    let number = number.filter(|number| !is_refused && number.unsigned_abs() <= u64::MAX.into());
    number.map(|number| number as u64).ok_or(CommandError::InvalidCursor)
}

impl<'a> ScanOptions<'a> {
    pub(super) fn parse(mut options: Options<'a>, scanned: Scanned) -> Result<Self, CommandError> {
        let mut scan = Self { count: 10, pattern: None, type_name: None, with_values: true };
        while let Some(keyword) = options.keyword() {
            match &*keyword {
                b"COUNT" => {
                    let count = usize::try_from(integer(options.value()?)?).ok();
                    scan.count = count.filter(|&count| count > 0).ok_or(CommandError::Syntax)?;
                }
                b"MATCH" => scan.pattern = Some(options.value()?),
                b"TYPE" if scanned == Scanned::Keys => scan.type_name = Some(options.value()?),
                b"NOVALUES" if scanned == Scanned::Fields => scan.with_values = false,
                b"NOVALUES" => return Err(CommandError::NoValuesOutsideHscan),
                _ => return Err(CommandError::Syntax),
            }
        }
        Ok(scan)
    }

    pub(super) fn matches(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| selects(pattern, name))
    }
}

/// Whether a pattern selects a name. A lone `*` selects all, even the empty name, which it does not match as a glob.
pub(super) fn selects(pattern: &[u8], name: &[u8]) -> bool {
    pattern == b"*" || glob::matches(pattern, name)
}

impl Page {
    pub(super) fn push(&mut self, element: impl AsRef<[u8]>) {
        self.elements.bulk(element);
        self.elements.close_piece();
        self.len += 1;
    }

    /// The reply of a scan.
    pub(super) fn reply(self, reply: &mut Reply, cursor: u64) {
        reply.array(2);
        reply.bulk(itoa::Buffer::new().format(cursor));
        self.reply_alone(reply);
    }

    /// The elements as an array.
    pub(super) fn reply_alone(mut self, reply: &mut Reply) {
        reply.array(self.len);
        reply.append(&mut self.elements);
    }
}
