//! What a node's INFO says of its part in replication.

use crate::address::{Address, number};
use crate::timing::{FOREVER, Millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Primary,
    Replica,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Report {
    pub(crate) run_id: String,
    pub(crate) role: Option<Role>,
    pub(crate) replicas: Vec<Address>,
    /// The node that it replicates, as it names it.
    pub(crate) upstream: Option<Address>,
    pub(crate) is_linked: bool,
    /// For how long that link has been down. It is negative if the link has never been up.
    pub(crate) link_down_ms: i64,
    /// A lower one is preferred, and zero is never promoted.
    pub(crate) priority: u64,
    pub(crate) offset: u64,
    /// Whether clients may be told of it.
    pub(crate) is_announced: bool,
}

impl Role {
    pub(crate) fn name(self) -> &'static str {
        if self == Self::Primary { "master" } else { "slave" }
    }
}

impl Default for Report {
    fn default() -> Self {
        Self {
            run_id: String::new(),
            role: None,
            replicas: Vec::new(),
            upstream: None,
            is_linked: false,
            link_down_ms: 0,
            priority: 100,
            offset: 0,
            is_announced: true,
        }
    }
}

impl Report {
    /// Passes over whatever it cannot read.
    pub(crate) fn parse(info: &[u8]) -> Self {
        let (mut report, mut host, mut port) = (Self::default(), &b""[..], &b""[..]);
        for (name, value) in info.split(|&byte| byte == b'\n').filter_map(|line| split(line.trim_ascii_end(), b':')) {
            match (name, value) {
                (b"run_id", _) => report.run_id = crate::state::id_of(value).unwrap_or_default(),
                (b"role", b"master") => report.role = Some(Role::Primary),
                (b"role", b"slave") => report.role = Some(Role::Replica),
                (b"master_host", _) => host = value,
                (b"master_port", _) => port = value,
                (b"master_link_status", _) => report.is_linked = value == b"up",
                (b"master_link_down_since_seconds", _) => {
                    report.link_down_ms = number::<i64>(value).unwrap_or(0).saturating_mul(1000);
                }
                (b"slave_priority", _) => report.priority = number(value).unwrap_or(0),
                (b"slave_repl_offset", _) => report.offset = number(value).unwrap_or(0),
                (b"replica_announced", _) => report.is_announced = value != b"0",
                ([b's', b'l', b'a', b'v', b'e', b'0'..=b'9', ..], _) => report.replicas.extend(replica(value)),
                _ => {}
            }
        }
        Self { upstream: Address::parse(host, port), ..report }
    }

    pub(crate) fn link_down_time(&self) -> Millis {
        Millis::try_from(self.link_down_ms).unwrap_or(0).min(FOREVER)
    }
}

/// Reads `ip=…,port=…,state=…`.
fn replica(fields: &[u8]) -> Option<Address> {
    let field = |wanted: &[u8]| {
        let mut pairs = fields.split(|&byte| byte == b',').filter_map(|field| split(field, b'='));
        pairs.find_map(|(name, value)| (name == wanted).then_some(value))
    };
    // A tool that only takes a snapshot has no port.
    Address::parse(field(b"ip")?, field(b"port")?).filter(|address| address.port != 0)
}

fn split(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    text.iter().position(|&byte| byte == separator).map(|at| (&text[..at], &text[at + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_replicas_that_can_be_reached_are_listed() {
        let info = "# Replication\r\nrole:master\r\nslave0:ip=::1,port=7,state=online\r\nslave1:ip=10.0.0.1,port=0\r\n\
                    slave2:ip=a b,port=8\r\nslave3:\r\nslave_read_only:1\r\nslave10:ip=db,port=9";
        let expected = [("::1", "7"), ("db", "9")].map(|(host, port)| Address::parse(host.as_bytes(), port.as_bytes()));
        assert_eq!(Report::parse(info.as_bytes()).replicas, expected.map(Option::unwrap));
    }
}
