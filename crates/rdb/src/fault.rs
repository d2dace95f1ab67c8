//! What can be wrong with stored data.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the data ends too early")]
    Truncated,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("in the value of the key \"{key}\", {problem}")]
    MalformedValue { key: String, problem: &'static str },
    #[error("there is a second key named \"{0}\"")]
    RepeatedKey(String),
    #[error("the checksum is wrong")]
    Checksum,
    /// Data that may be sound, but stands for more than the caller has room for.
    #[error("the payload is too large once it is unpacked")]
    TooLarge,
    /// Data that may be sound, of a kind that ochre does not have.
    #[error("{0}")]
    Unsupported(String),
}

/// Why a file could not be read to its end.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("at offset {offset}, {fault}")]
    Data { offset: u64, fault: Fault },
}

impl ReadError {
    /// Where the data is at fault, if it is.
    pub fn offset(&self) -> Option<u64> {
        if let Self::Data { offset, .. } = self { Some(*offset) } else { None }
    }
}

impl Fault {
    pub fn repeated_key(key: &[u8]) -> Self {
        Self::RepeatedKey(shown(key))
    }

    pub(crate) fn at(self, offset: u64) -> ReadError {
        ReadError::Data { offset, fault: self }
    }
}

/// As much of a key as a message can take.
pub(crate) fn shown(key: &[u8]) -> String {
    key[..key.len().min(200)].escape_ascii().to_string()
}

#[inline]
pub(crate) fn ensure_room(needed: usize, room: usize) -> Result<(), Fault> {
    if needed <= room { Ok(()) } else { Err(Fault::TooLarge) }
}

/// Fails with `Fault::Malformed(problem)` unless the condition holds.
#[inline]
pub(crate) fn ensure(holds: bool, problem: &'static str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::Malformed(problem)) }
}
