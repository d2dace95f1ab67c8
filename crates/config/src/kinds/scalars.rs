//! Kinds of one word.

use std::ffi::OsStr;
use std::fmt::Display;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Invalid, Keyword, One, Scalar, number, spell};
use crate::types::{ClientMemory, KeyspaceEvents};

pub(crate) const SWITCH: One<Switch> = One(Switch);
pub(crate) const KEYWORD: One<OneKeyword> = One(OneKeyword);
pub(crate) const RATE: One<Rate> = One(Rate);
pub(crate) const MODE: One<Mode> = One(Mode);
pub(crate) const CLIENT_MEMORY: One<BytesOrPercent> = One(BytesOrPercent);
pub(crate) const DIRECTORY: One<Directory> = One(Directory);
pub(crate) const EVENTS: One<Events> = One(Events);
pub(crate) const TEXT: One<Text> = text(|_| Ok(()));

/// The limits of C's `int` and `long`, which bound most of Redis's numbers.
pub(crate) const INT: i128 = i32::MAX as i128;
pub(crate) const LONG: i128 = i64::MAX as i128;

pub(crate) const fn integer(min: i128, max: i128) -> One<Number> {
    One(Number { min, max, read: plain_integer })
}

pub(crate) const fn memory(min: i128, max: i128) -> One<Number> {
    One(Number {
        min,
        max,
        read: |word| bytes_with_unit(word).map(i128::from).ok_or_else(|| "argument must be a memory value".into()),
    })
}

pub(crate) const fn clamped<T>(valid: One<Number>, least: T, most: T) -> One<Clamped<T>> {
    One(Clamped(valid.0, least, most))
}

pub(crate) const fn text(check: fn(&[u8]) -> Result<(), Invalid>) -> One<Text> {
    One(Text(check))
}

pub(crate) struct Switch;

impl Scalar<bool> for Switch {
    fn read(&self, word: &[u8], _: Option<&bool>) -> Result<bool, Invalid> {
        match &word.to_ascii_lowercase()[..] {
            b"yes" => Ok(true),
            b"no" => Ok(false),
            _ => Err("argument must be 'yes' or 'no'".into()),
        }
    }

    fn write(&self, value: &bool) -> Vec<u8> {
        spell(if *value { "yes" } else { "no" })
    }
}

pub(crate) struct OneKeyword;

impl<T: Keyword> Scalar<T> for OneKeyword {
    fn read(&self, word: &[u8], _: Option<&T>) -> Result<T, Invalid> {
        T::from_word(word)
    }

    fn write(&self, value: &T) -> Vec<u8> {
        spell(value)
    }
}

pub(crate) struct Number {
    min: i128,
    max: i128,
    read: fn(&[u8]) -> Result<i128, Invalid>,
}

impl<T: TryFrom<i128> + Display> Scalar<T> for Number {
    fn read(&self, word: &[u8], _: Option<&T>) -> Result<T, Invalid> {
        let Self { min, max, read } = *self;
        Some(read(word)?)
            .filter(|value| (min..=max).contains(value))
            .and_then(|value| T::try_from(value).ok())
            .ok_or_else(|| format!("argument must be between {min} and {max} inclusive"))
    }

    fn write(&self, value: &T) -> Vec<u8> {
        spell(value)
    }
}

/// Only the shortest spelling counts: no `+1`, `01` or `-0`.
fn plain_integer(word: &[u8]) -> Result<i128, Invalid> {
    let value = number::<i64>(word).filter(|value| spell(value) == word);
    value.map(i128::from).ok_or_else(|| "argument couldn't be parsed into an integer".into())
}

/// `1k` is 1000 bytes and `1kb` is 1024. Redis lets an amount wrap around past 64 bits; here it is invalid.
pub fn bytes_with_unit(word: &[u8]) -> Option<u64> {
    let (digits, unit) = word.split_at(word.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let scale = match &unit.to_ascii_lowercase()[..] {
        b"" | b"b" => 1,
        b"k" => 1_000,
        b"kb" => 1 << 10,
        b"m" => 1_000_000,
        b"mb" => 1 << 20,
        b"g" => 1_000_000_000,
        b"gb" => 1 << 30,
        _ => return None,
    };
    if digits.is_empty() { Some(0) } else { number::<u64>(digits)?.checked_mul(scale) }
}

/// A valid number that is then brought into its useful range.
pub(crate) struct Clamped<T>(Number, T, T);

impl<T: TryFrom<i128> + Display + Ord + Copy> Scalar<T> for Clamped<T> {
    fn read(&self, word: &[u8], current: Option<&T>) -> Result<T, Invalid> {
        Ok(self.0.read(word, current)?.clamp(self.1, self.2))
    }

    fn write(&self, value: &T) -> Vec<u8> {
        spell(value)
    }
}

/// A probability that is neither 0 nor 1.
pub(crate) struct Rate;

impl Scalar<f64> for Rate {
    fn read(&self, word: &[u8], _: Option<&f64>) -> Result<f64, Invalid> {
        let rate = number::<f64>(word).filter(|&rate| 0.0 < rate && rate < 1.0);
        rate.ok_or_else(|| "argument must be a number above 0 and below 1".into())
    }

    fn write(&self, value: &f64) -> Vec<u8> {
        spell(value)
    }
}

/// A file's permissions, in octal.
pub(crate) struct Mode;

impl Scalar<u32> for Mode {
    fn read(&self, word: &[u8], _: Option<&u32>) -> Result<u32, Invalid> {
        match i64::from_str_radix(&String::from_utf8_lossy(word), 8) {
            Ok(mode @ 0..=0o777) => Ok(mode as u32),
            Ok(_) => Err("argument must be between 0 and 777 inclusive".into()),
            Err(_) => Err("argument couldn't be parsed as an octal number".into()),
        }
    }

    fn write(&self, value: &u32) -> Vec<u8> {
        spell(format_args!("{value:o}"))
    }
}

pub(crate) struct BytesOrPercent;

impl Scalar<ClientMemory> for BytesOrPercent {
    fn read(&self, word: &[u8], _: Option<&ClientMemory>) -> Result<ClientMemory, Invalid> {
        match word.strip_suffix(b"%").map(plain_integer) {
            Some(Ok(0)) => Ok(ClientMemory::Bytes(0)),
            Some(Ok(percent @ 1..=100)) => Ok(ClientMemory::PercentOfMaxmemory(percent as u8)),
            Some(Ok(101..)) => Err("percentage argument must be less or equal to 100".into()),
            _ => bytes_with_unit(word)
                .map(ClientMemory::Bytes)
                .ok_or_else(|| "argument must be a memory or percent value".into()),
        }
    }

    fn write(&self, value: &ClientMemory) -> Vec<u8> {
        match value {
            ClientMemory::Bytes(bytes) => spell(bytes),
            ClientMemory::PercentOfMaxmemory(percent) => spell(format_args!("{percent}%")),
        }
    }
}

/// Any bytes that pass a check, kept as bytes, as a path, or as a path that is absent when empty.
pub(crate) struct Text(fn(&[u8]) -> Result<(), Invalid>);

impl Scalar<Vec<u8>> for Text {
    fn read(&self, word: &[u8], _: Option<&Vec<u8>>) -> Result<Vec<u8>, Invalid> {
        self.0(word).map(|()| word.to_vec())
    }

    fn write(&self, value: &Vec<u8>) -> Vec<u8> {
        value.clone()
    }
}

impl Scalar<PathBuf> for Text {
    fn read(&self, word: &[u8], _: Option<&PathBuf>) -> Result<PathBuf, Invalid> {
        self.0(word).map(|()| OsStr::from_bytes(word).into())
    }

    fn write(&self, value: &PathBuf) -> Vec<u8> {
        value.as_os_str().as_bytes().to_vec()
    }
}

impl Scalar<Option<PathBuf>> for Text {
    fn read(&self, word: &[u8], _: Option<&Option<PathBuf>>) -> Result<Option<PathBuf>, Invalid> {
        if word.is_empty() { Ok(None) } else { self.read(word, None::<&PathBuf>).map(Some) }
    }

    fn write(&self, value: &Option<PathBuf>) -> Vec<u8> {
        value.as_ref().map(|path| self.write(path)).unwrap_or_default()
    }
}

/// Checks for a name inside `dir`. `noun` is "filename" or "dirname".
pub(crate) fn bare_name(word: &[u8], parameter: &str, noun: &str) -> Result<(), Invalid> {
    if word.is_empty() {
        Err(format!("{parameter} can't be empty"))
    } else if word.contains(&b'/') || word.contains(&b'\\') {
        Err(format!("{parameter} can't be a path, just a {noun}"))
    } else {
        Ok(())
    }
}

pub(crate) fn hostname(word: &[u8]) -> Result<(), Invalid> {
    if word.len() >= 256 {
        Err("Hostnames must be less than 256 characters".into())
    } else if !word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(byte)) {
        Err("Hostnames may only contain alphanumeric characters, hyphens or dots".into())
    } else {
        Ok(())
    }
}

pub(crate) fn announced_address(word: &[u8]) -> Result<(), Invalid> {
    if number::<IpAddr>(word).is_some() {
        Ok(())
    } else if word.len() >= 46 {
        Err("Hostnames for cluster-announce-ip must be less than 46 characters".into())
    } else {
        hostname(word)
    }
}

/// The name goes into a line of fields that spaces, commas and `=` separate.
pub(crate) fn node_name(word: &[u8]) -> Result<(), Invalid> {
    if word.iter().all(|byte| byte.is_ascii_graphic() && !b"!#$%&()*+,:;<=>?@[]^{|}~\"'\\".contains(byte)) {
        Ok(())
    } else {
        Err("Announced human node name contained invalid character".into())
    }
}

pub(crate) fn group_name(word: &[u8]) -> Result<(), Invalid> {
    let is_word = !word.is_empty() && word.iter().all(u8::is_ascii_graphic);
    if is_word { Ok(()) } else { Err("a group's name must be one word of ASCII characters".into()) }
}

/// An existing directory, kept absolute. A relative one starts from the previous value, as successive `cd`s would.
pub(crate) struct Directory;

impl Scalar<PathBuf> for Directory {
    fn read(&self, word: &[u8], current: Option<&PathBuf>) -> Result<PathBuf, Invalid> {
        let path = Path::new(OsStr::from_bytes(word));
        let Some(current) = current else {
            return Ok(path.canonicalize().unwrap_or_else(|_| path.into()));
        };
        // The final `.` makes the system refuse anything but a directory.
        let resolved = if word.is_empty() { path.canonicalize() } else { current.join(path).join(".").canonicalize() };
        resolved.map_err(|error| crate::syntax::system_message(&error))
    }

    fn write(&self, value: &PathBuf) -> Vec<u8> {
        TEXT.0.write(value)
    }
}

pub(crate) struct Events;

impl Scalar<KeyspaceEvents> for Events {
    fn read(&self, word: &[u8], _: Option<&KeyspaceEvents>) -> Result<KeyspaceEvents, Invalid> {
        word.iter()
            .try_fold(KeyspaceEvents::default(), |events, &class| events.with(class))
            .ok_or_else(|| "Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.".into())
    }

    /// Redis leaves out `n`, `o` and `c` beside `A`, which does not include them, and so loses them in a rewrite.
    fn write(&self, value: &KeyspaceEvents) -> Vec<u8> {
        let (mut letters, rest) = match value.contains(b'A') {
            true => (vec![b'A'], &KeyspaceEvents::CLASSES[KeyspaceEvents::COMMON.len()..]),
            false => (Vec::new(), KeyspaceEvents::CLASSES),
        };
        letters.extend(rest.iter().filter(|&&class| value.contains(class)));
        letters
    }
}
