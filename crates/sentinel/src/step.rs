//! What passes between a sentinel and its driver.

use std::net::{IpAddr, SocketAddr};

use ochre_config::LogLevel;
use ochre_resp::Value;

use crate::store::{Draft, Receipt};

/// One connection. No id is used twice, and input about a link that has been closed is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub(crate) u64);

/// One run of a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScriptId(pub(crate) u64);

/// Chosen by the driver, to match a request with its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

pub enum Input {
    /// The time of [`Sentinel::next_tick`](crate::Sentinel::next_tick) has come.
    Tick,
    Connected {
        link: LinkId,
        local_ip: IpAddr,
    },
    Reply {
        link: LinkId,
        value: Value,
    },
    /// The link could not be made, or has ended.
    Closed {
        link: LinkId,
    },
    /// A client's SENTINEL, ROLE or PUBLISH. It gets exactly one [`Action::Answer`], in this step or a later one.
    Request {
        ticket: Ticket,
        words: Vec<Vec<u8>>,
    },
    Stored(Receipt),
    StoreFailed,
    Resolved {
        host: String,
        ip: Option<IpAddr>,
    },
    ScriptStarted {
        script: ScriptId,
        pid: u32,
    },
    ScriptEnded {
        script: ScriptId,
        end: ScriptEnd,
    },
}

pub enum Action {
    /// Leads to [`Input::Connected`] or [`Input::Closed`].
    Connect {
        link: LinkId,
        address: SocketAddr,
    },
    /// One command, on a link that is connected.
    Send {
        link: LinkId,
        words: Vec<Vec<u8>>,
    },
    /// What has been sent may be lost.
    Close {
        link: LinkId,
    },
    Answer {
        ticket: Ticket,
        value: Value,
    },
    /// Leads to [`Input::Stored`] or [`Input::StoreFailed`]. No other comes until then.
    Store(Draft),
    /// Leads to [`Input::Resolved`].
    Resolve {
        host: String,
    },
    /// To be published on the channel of its name, and logged.
    Event {
        name: &'static str,
        text: String,
        level: LogLevel,
    },
    /// For the log alone.
    Warn(String),
    SetLogLevel(LogLevel),
    /// The first word is the path. Leads to [`Input::ScriptEnded`].
    RunScript {
        script: ScriptId,
        words: Vec<Vec<u8>>,
    },
    KillScript {
        script: ScriptId,
    },
    /// SENTINEL SIMULATE-FAILURE wants the process to end here.
    Crash,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptEnd {
    Exited(i32),
    Signalled(i32),
    NotStarted,
}
