//! Where a server or a listener is.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

/// An address, with a digest by which a request finds its link.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Server {
    pub(crate) id: ServerId,
    pub(crate) address: Address,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ServerId(pub(crate) u64);

impl From<Address> for Server {
    fn from(address: Address) -> Self {
        Self { id: ServerId(xxh3_64(address.to_string().as_bytes())), address }
    }
}

impl Address {
    /// A node that names no host means the one at which it was reached.
    pub(crate) fn named_by(&self, host: &str, port: u16) -> Self {
        match (host, self) {
            ("", Self::Tcp { host, .. }) => Self::Tcp { host: host.clone(), port },
            _ => Self::Tcp { host: host.into(), port },
        }
    }
}

/// Takes `host:port`, with or without brackets around an IPv6 address, or an absolute path.
impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with('/') {
            return Ok(Self::Unix(text.into()));
        }
        let parts = text.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains(char::is_whitespace));
        let (host, port) = parts.ok_or_else(|| format!("{text:?} is neither HOST:PORT nor an absolute path"))?;
        let number = port.parse().ok().filter(|&number| number != 0);
        let port = number.ok_or_else(|| format!("{port:?} is not a port from 1 to 65535"))?;
        let host = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
        Ok(Self::Tcp { host: host.into(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{}]:{port}", host.escape_debug()),
            Self::Tcp { host, port } => write!(f, "{}:{port}", host.escape_debug()),
            Self::Unix(path) => write!(f, "{}", path.to_string_lossy().escape_debug()),
        }
    }
}
