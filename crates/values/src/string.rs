//! Strings. Integers are stored as their digits: that is rarely longer than eight bytes, and GET just copies it.

use std::ops::Deref;

use triomphe::Arc;

use crate::Entry;
use crate::cpu::copy_to_keep;
use crate::entry::{Body, Form};
use crate::large::Large;
use crate::number::parse_i64;

/// A string value.
#[derive(Clone, Copy)]
pub enum Text<'a> {
    Inline(&'a [u8]),
    /// A long string, which a reply can hold on to instead of copying.
    Shared(&'a SharedBytes),
}

/// Bytes that are cheap to clone and never change under a clone.
#[derive(Clone)]
pub struct SharedBytes(pub(crate) Arc<Vec<u8>>);

/// Up to here a copy is cheaper than sharing.
const MAX_INLINE_LEN: usize = 16 * 1024;
/// Redis calls a string `embstr` if it shares a cache line with its key, which leaves this much for the two.
const MAX_EMBSTR_LEN: usize = 41;

impl Entry {
    #[inline]
    pub fn new_string(key: &[u8], value: &[u8], deadline_ms: Option<i64>) -> Self {
        if value.len() <= MAX_INLINE_LEN {
            Self::inline(key, Form::String, value, deadline_ms)
        } else {
            Self::large(key, Large::String(copy_to_keep(value).into()), deadline_ms)
        }
    }

    /// A string that was computed, which Redis reports as `raw`. A long one is not copied.
    pub fn computed_string(key: &[u8], value: Vec<u8>) -> Self {
        if value.len() <= MAX_INLINE_LEN {
            Self::inline(key, Form::EditedString, &value, None)
        } else {
            Self::large(key, Large::String(value.into()), None)
        }
    }

    #[inline(always)]
    pub fn as_string(&self) -> Option<Text<'_>> {
        match self.body() {
            Body::Inline(Form::String | Form::EditedString, bytes) => Some(Text::Inline(bytes)),
            Body::Large(Large::String(bytes)) => Some(Text::Shared(bytes)),
            _ => None,
        }
    }

    /// Replaces a value of any type, keeping the deadline.
    #[inline]
    pub fn set_string(&mut self, value: &[u8]) {
        if value.len() <= MAX_INLINE_LEN {
            self.set_inline(Form::String, value);
        } else {
            self.set_large(Large::String(copy_to_keep(value).into()));
        }
    }

    /// Does [`Entry::set_string`] if the old value is a short string of the same length, and says whether it did.
    #[inline(always)]
    pub fn overwrite_string(&mut self, value: &[u8]) -> bool {
        let fits = matches!(self.body(), Body::Inline(Form::String, old) if old.len() == value.len());
        if fits {
            self.reinterpret(Form::String).copy_from_slice(value);
        }
        fits
    }

    /// The bytes of a string, to change in place, after padding it with zeros to at least `min_len`.
    pub fn edit_string(&mut self, min_len: usize) -> Option<&mut [u8]> {
        if let Text::Inline(bytes) = self.as_string()? {
            if min_len <= MAX_INLINE_LEN {
                static ZEROS: [u8; MAX_INLINE_LEN] = [0; MAX_INLINE_LEN];
                let len = bytes.len();
                self.splice(len..len, &[&ZEROS[..min_len.saturating_sub(len)]]);
                return Some(self.reinterpret(Form::EditedString));
            }
            let mut padded = vec![0; min_len];
            padded[..bytes.len()].copy_from_slice(bytes);
            self.set_large(Large::String(padded.into()));
        }
        let Large::String(SharedBytes(bytes)) = self.large_mut()? else { return None };
        let bytes = Arc::make_mut(bytes);
        if min_len > bytes.capacity() {
            // Appends stay linear, without doubling the memory of a long string.
            bytes.reserve_exact(min_len + min_len / 8 - bytes.len());
        }
        bytes.resize(min_len.max(bytes.len()), 0);
        Some(bytes)
    }

    /// How many bytes [`Entry::edit_string`] may have to write: the padding, or all if the string has to move.
    #[inline]
    pub fn string_edit_bytes(&self, min_len: usize) -> usize {
        match self.body() {
            Body::Large(Large::String(SharedBytes(bytes))) => {
                let stays = !self.has_views() && bytes.is_unique() && min_len <= bytes.capacity();
                if stays { min_len.saturating_sub(bytes.len()) } else { min_len.max(bytes.len()) }
            }
            _ => min_len,
        }
    }

    pub(crate) fn string_encoding(&self) -> &'static str {
        match self.body() {
            Body::Inline(Form::String, bytes) if parse_i64(bytes).is_some() => "int",
            Body::Inline(Form::String, bytes) if self.key().len() + bytes.len() <= MAX_EMBSTR_LEN => "embstr",
            _ => "raw",
        }
    }
}

impl<'a> Text<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Inline(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Deref for Text<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes()
    }
}

impl From<Vec<u8>> for SharedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(bytes))
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_cross_the_inline_limit_and_spare_frozen_views() {
        let (mut entry, mut model) = (Entry::new_string(b"key", b"7", Some(9)), b"7".to_vec());
        for len in [0, 5, MAX_INLINE_LEN, MAX_INLINE_LEN + 1, 3, 100_000] {
            let (view, before) = (entry.clone(), model.clone());
            model.resize(len.max(model.len()), 0);
            model[len / 2] += 1;
            entry.edit_string(len).unwrap()[len / 2] += 1;
            assert_eq!(*entry.as_string().unwrap(), model);
            assert_eq!(*view.as_string().unwrap(), before);
            assert_eq!((entry.string_encoding(), entry.deadline_ms()), ("raw", Some(9)));
        }
    }
}
