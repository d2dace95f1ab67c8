//! Where a node is reached, and the checks on text from peers that goes into nodes.conf.

use std::sync::Arc;

/// A port is 0 if there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// An IP address, or a short host name from `cluster-announce-ip`. It is empty while unknown.
    pub ip: Arc<str>,
    pub port: u16,
    pub tls_port: u16,
    pub bus_port: u16,
}

/// By default the bus is this far above the clients' port.
pub(crate) const BUS_OFFSET: u16 = 10000;
/// The field for an IP address on the wire, with its final zero.
pub(crate) const IP_BYTES: usize = 46;
const MAX_NAME_BYTES: usize = 255;

impl Address {
    pub(crate) fn client_port(&self, is_tls: bool) -> u16 {
        if is_tls { self.tls_port } else { self.port }
    }

    /// On the wire, the port that goes with `tls-cluster` comes first. This turns either form into the other.
    pub(crate) fn swapped_if(&self, is_tls: bool) -> Self {
        Self { port: self.client_port(is_tls), tls_port: self.client_port(!is_tls), ..self.clone() }
    }
}

pub(crate) fn ip(text: &[u8]) -> Option<&str> {
    made_of(text, IP_BYTES - 1, b".:-%_")
}

pub(crate) fn hostname(text: &[u8]) -> Option<&str> {
    made_of(text, MAX_NAME_BYTES, b".-_")
}

pub(crate) fn human_name(text: &[u8]) -> Option<&str> {
    made_of(text, MAX_NAME_BYTES, b".-_/`")
}

fn made_of<'a>(text: &'a [u8], max_len: usize, signs: &[u8]) -> Option<&'a str> {
    let is_valid =
        text.len() <= max_len && text.iter().all(|byte| byte.is_ascii_alphanumeric() || signs.contains(byte));
    str::from_utf8(text).ok().filter(|_| is_valid)
}
