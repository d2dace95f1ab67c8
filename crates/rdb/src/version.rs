//! Versions of the snapshot format. Up to 11, Redis and Valkey share them. Past that, each went its own way.

use std::fmt;

use crate::fault::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u16);

/// Whose format to write for data that version 11 cannot hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Redis,
    Valkey,
}

pub(crate) const HEADER_LEN: usize = 9;

impl Version {
    /// The last that both read.
    pub const SHARED: Self = Self(11);
    pub(crate) const FIELD_DEADLINES: Self = Self(12);
    pub(crate) const IDEMPOTENT_STREAMS: Self = Self(13);
    pub(crate) const RELEASED_DELIVERIES: Self = Self(14);
    pub(crate) const VALKEY: Self = Self(80);

    pub fn number(self) -> u16 {
        self.0
    }

    pub(crate) fn known(number: u16) -> Option<Self> {
        Some(Self(number)).filter(|&version| version <= Self::RELEASED_DELIVERIES || version == Self::VALKEY)
    }

    /// Whether a file that starts with these bytes means to be a snapshot.
    pub(crate) fn is_header(start: &[u8]) -> bool {
        start.starts_with(b"REDIS") || start.starts_with(b"VALKEY")
    }

    pub(crate) fn of_header(header: &[u8; HEADER_LEN]) -> Result<Self, Fault> {
        let digits = header.strip_prefix(b"REDIS").or(header.strip_prefix(b"VALKEY"));
        let number = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        let number = number.ok_or(Fault::Malformed("this is not the header of a snapshot"))?;
        Self::known(number).filter(|version| number > 0 && version.header() == *header).ok_or_else(|| {
            let header = header.escape_ascii();
            Fault::Unsupported(format!("the format is {header}, and ochre reads REDIS0001 to REDIS0014 and VALKEY080"))
        })
    }

    pub(crate) fn header(self) -> [u8; HEADER_LEN] {
        let text = if self == Self::VALKEY { format!("VALKEY{:03}", self.0) } else { format!("REDIS{:04}", self.0) };
        text.as_bytes().try_into().expect("a known version has two digits")
    }

    pub(crate) fn has_checksum(self) -> bool {
        self.0 >= 5
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
