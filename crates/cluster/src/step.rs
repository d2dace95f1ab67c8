//! What goes into a step, and what comes out.

use ochre_config::Primary;

use crate::cluster::{Draft, Receipt};
use crate::message::{Message, Publication};
use crate::settings::Settings;

/// Since the Unix epoch, since peers exchange times. It must never go back.
pub type Millis = u64;

/// How often the driver gives [`Input::Tick`].
pub const TICK: Millis = 100;

/// A connection on the bus. No number is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub(crate) u64);

pub enum Input {
    Tick,
    Connected(LinkId),
    Received(LinkId, Message),
    /// Also for a connection that could not be made.
    Closed(LinkId),
    /// More was waiting to be sent than a link may hold.
    Overflowed(LinkId),
    Stored(Receipt),
    StoreFailed,
    /// Give this about once a tick, and far more often while [`Cluster::is_catching_up`](crate::Cluster::is_catching_up).
    Progress(Progress),
    /// A replica's link has been up, and went down so long ago. It may have lasted for less than a tick.
    LinkLost(Primary, Millis),
    /// Writes have stopped at this offset, for the failover that the [`Duties`](crate::Duties) named.
    Paused {
        failover: crate::Failover,
        offset: u64,
    },
    Publish(Publication),
    Configured(Settings),
}

/// How far replication is.
pub struct Progress {
    pub offset: u64,
    /// While a replica's link is up: to whom, and for how long that has been silent.
    pub link: Option<(Primary, Millis)>,
}

pub enum Action {
    /// The driver answers with `Connected` or `Closed`, and keeps what is sent meanwhile.
    Connect {
        link: LinkId,
        host: String,
        port: u16,
    },
    Send {
        links: Vec<LinkId>,
        message: Message,
    },
    Close(LinkId),
    /// The driver answers with `Stored` or `StoreFailed`. No other draft comes before that.
    Store(Draft),
    /// The [`Duties`](crate::Duties) have changed. This does not come again until they have been fetched.
    Apply,
    /// For this node's subscribers.
    Deliver(Publication),
    Note(String),
    Warn(String),
}
