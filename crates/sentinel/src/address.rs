//! Addresses as they were given, and what their host names stand for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Host {
    Ip(IpAddr),
    Name(String),
}

/// The last known IP address of each host name. A failed lookup leaves it as it was, so that a failover does not
/// depend on the name server.
#[derive(Clone, Default)]
pub(crate) struct Directory {
    ips: BTreeMap<String, IpAddr>,
    /// Those that the driver is looking up.
    pub(crate) wanted: BTreeSet<String>,
}

const MAX_NAME_LEN: usize = 255;

impl Host {
    /// A name can hold nothing that would break a hello message, an event or INFO.
    pub(crate) fn parse(word: &[u8]) -> Option<Self> {
        let text = str::from_utf8(word).ok()?;
        let is_name = (1..=MAX_NAME_LEN).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        text.parse().map(Self::Ip).ok().or_else(|| is_name.then(|| Self::Name(text.into())))
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

impl Address {
    pub(crate) fn parse(host: &[u8], port: &[u8]) -> Option<Self> {
        Some(Self { host: Host::parse(host)?, port: number(port)? })
    }
}

impl Directory {
    pub(crate) fn ip_of(&self, host: &Host) -> Option<IpAddr> {
        match host {
            Host::Ip(ip) => Some(*ip),
            Host::Name(name) => self.ips.get(name).copied(),
        }
    }

    /// The IP address, if it is known.
    pub(crate) fn numeric(&self, host: &Host) -> Host {
        self.ip_of(host).map_or_else(|| host.clone(), Host::Ip)
    }

    pub(crate) fn are_same(&self, one: &Address, other: &Address) -> bool {
        one.port == other.port
            && match (&one.host, &other.host) {
                (Host::Name(one), Host::Name(other)) if one.eq_ignore_ascii_case(other) => true,
                (one, other) => self.ip_of(one).is_some_and(|ip| Some(ip) == self.ip_of(other)),
            }
    }

    pub(crate) fn learn(&mut self, name: &str, ip: Option<IpAddr>) {
        self.wanted.remove(name);
        self.ips.extend(ip.map(|ip| (name.to_owned(), ip)));
    }

    pub(crate) fn len(&self) -> usize {
        self.ips.len()
    }

    pub(crate) fn keep_only(&mut self, names: &BTreeSet<String>) {
        self.ips.retain(|name, _| names.contains(name));
    }
}

/// A decimal integer in Redis's strict form, if it is in the range of `T`.
pub(crate) fn number<T: TryFrom<i64>>(word: &[u8]) -> Option<T> {
    ochre_values::number::parse_i64(word)?.try_into().ok()
}
