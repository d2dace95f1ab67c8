//! One request to one server, on behalf of a client.

use std::time::Instant;

use crate::links::LinkId;
use crate::plan::Place;
use crate::worker::ClientId;

pub(crate) struct Call {
    pub(crate) client: ClientId,
    /// The number of the client's reply that it contributes to.
    pub(crate) ticket: u64,
    pub(crate) part: u16,
    pub(crate) target: Target,
    pub(crate) manner: Manner,
    pub(crate) expects: Expects,
    /// Kept only if it may have to go elsewhere.
    pub(crate) request: Vec<u8>,
    pub(crate) request_len: usize,
    /// Whether ASKING went before it.
    pub(crate) is_asking: bool,
    /// How many servers have passed it on, and when the first and the last did.
    pub(crate) detours: u32,
    pub(crate) detoured: Option<[Instant; 2]>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    Place(Place),
    /// An index among the plan's servers.
    Server(usize),
    /// The first server that can be reached, from this index on.
    Any(usize),
    /// A link that holds state of the client.
    Link(LinkId),
}

/// On what kind of link a call travels.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Manner {
    Shared,
    Private,
    /// On a private link, with no time limit.
    Blocking,
    Subscription,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Expects {
    Reply,
    /// That of CACHE.GET, which after `busy` may be sent again to wait.
    Lease {
        lease_ms: u32,
        may_wait: bool,
    },
    /// The replies to MULTI, so many commands and EXEC. The answer is the last, or else the first refusal.
    Transaction(usize),
    /// So many pushes that confirm a change of subscriptions, or an error.
    Confirmations(usize),
}

pub(crate) const HUB: Target = Target::Server(0);

impl Call {
    #[inline]
    pub(crate) fn new(client: ClientId, ticket: u64, target: Target) -> Self {
        Self {
            client,
            ticket,
            part: 0,
            target,
            manner: Manner::Shared,
            expects: Expects::Reply,
            request: Vec::new(),
            request_len: 0,
            is_asking: false,
            detours: 0,
            detoured: None,
        }
    }
}
