//! Hosts, and connections between them that behave as TCP's do: they deliver in order, or late, or break.

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr};

use ochre_resp::Value;
use ochre_sentinel::{LinkId, Millis};

/// The nodes come first, then the sentinels.
pub(crate) type Host = usize;

pub(crate) const PORT: u16 = 6379;

pub(crate) struct Connection {
    /// A sentinel.
    pub(crate) from: Host,
    pub(crate) to: Host,
    pub(crate) link: LinkId,
    pub(crate) requests: VecDeque<Request>,
    pub(crate) responses: VecDeque<Response>,
    pub(crate) is_accepted: bool,
    /// Whether the other end has closed it, or has restarted.
    pub(crate) is_closed: bool,
    /// Whether it has died without a word to either end.
    pub(crate) is_lost: bool,
    /// Whether the other end is a sentinel that has yet to answer.
    pub(crate) is_busy: bool,
    pub(crate) is_subscribed: bool,
    pub(crate) transaction: Option<Vec<Vec<String>>>,
}

pub(crate) enum Request {
    Open,
    Command(Vec<String>),
}

pub(crate) enum Response {
    Accepted,
    Reply(Value),
    Reset,
}

#[derive(Default)]
pub(crate) struct Weather {
    pub(crate) max_delay: Millis,
    /// Of ten thousand messages, how many take their connection with them.
    pub(crate) losses: u32,
    /// The same for stores that fail, and for votes that a crash follows.
    pub(crate) failed_stores: u32,
    pub(crate) crashes_after_votes: u32,
    /// Pairs that cannot reach each other, the lower first.
    pub(crate) cuts: BTreeSet<(Host, Host)>,
}

impl Connection {
    pub(crate) fn new(from: Host, to: Host, link: LinkId) -> Self {
        let (requests, responses, transaction) = (VecDeque::from([Request::Open]), VecDeque::new(), None);
        let (is_accepted, is_closed, is_lost, is_busy, is_subscribed) = Default::default();
        Self {
            from,
            to,
            link,
            requests,
            responses,
            is_accepted,
            is_closed,
            is_lost,
            is_busy,
            is_subscribed,
            transaction,
        }
    }
}

impl Weather {
    pub(crate) fn calm() -> Self {
        Self { max_delay: 2, ..Self::default() }
    }

    pub(crate) fn joins(&self, one: Host, other: Host) -> bool {
        !self.cuts.contains(&(one.min(other), one.max(other)))
    }
}

pub(crate) fn ip_of(host: Host) -> IpAddr {
    Ipv4Addr::new(192, 0, 2, host as u8).into()
}

pub(crate) fn host_at(ip: IpAddr) -> Host {
    let IpAddr::V4(ip) = ip else { panic!("there is no host at {ip}") };
    ip.octets()[3].into()
}
