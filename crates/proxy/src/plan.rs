//! Where each key lives at one moment, and how servers are to be addressed.

use std::time::Duration;

use ochre_engine::Slot;
use ochre_resp::{Protocol, encode};

use crate::address::{Server, ServerId};
use crate::cluster::SlotMap;
use crate::pool::Ring;

/// What AUTH takes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub user: Option<Vec<u8>>,
    pub password: Vec<u8>,
}

pub(crate) struct Plan {
    /// Each new plan of a service has a greater one.
    pub(crate) version: u64,
    /// Those that hold keys, each once. The first is the *hub*, which gets pub/sub and the scripts that name no key.
    pub(crate) servers: Vec<Server>,
    pub(crate) placement: Placement,
    /// How long a server may be silent while it owes a reply.
    pub(crate) timeout: Option<Duration>,
}

pub(crate) enum Placement {
    /// Clients log in to the servers, as their own users.
    Cluster(SlotMap),
    /// Clients give the pool's password to the proxy, which logs in with it.
    Pool { ring: Ring, credentials: Option<Credentials>, db: u32, connections: usize },
    /// A reload has removed the pool.
    Retired,
}

/// The keys that one command may combine: a cluster's slot, or the index of a pool's server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place(pub(crate) u16);

/// All the state of a connection that a reply can depend on. Only clients with equal identities share a link.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    /// The index of the service among its worker's.
    pub(crate) view: usize,
    pub(crate) credentials: Option<Credentials>,
    pub(crate) db: u32,
    pub(crate) is_resp3: bool,
}

/// As many as a cluster has slots.
pub(crate) const MAX_SERVERS: usize = 1 << 14;

impl Plan {
    #[inline]
    pub(crate) fn place_of(&self, key: &[u8]) -> Place {
        Place(match &self.placement {
            Placement::Cluster(_) => Slot::of(key).number(),
            Placement::Pool { ring, .. } => ring.server_of(key),
            Placement::Retired => 0,
        })
    }

    #[inline]
    pub(crate) fn server_at(&self, place: Place) -> Option<&Server> {
        let index = self.slots().map_or(place.0, |slots| slots.owner(place));
        self.servers.get(usize::from(index))
    }

    #[inline]
    pub(crate) fn slots(&self) -> Option<&SlotMap> {
        if let Placement::Cluster(slots) = &self.placement { Some(slots) } else { None }
    }

    /// Whether nothing is to be expected from a link to this server any more, though it may never close.
    pub(crate) fn disowns(&self, server: ServerId, is_subscription: bool) -> bool {
        match &self.placement {
            Placement::Cluster(slots) => !slots.has_member(server) && self.servers.iter().all(|it| it.id != server),
            Placement::Pool { .. } => is_subscription && self.servers.first().is_none_or(|hub| hub.id != server),
            Placement::Retired => true,
        }
    }

    /// The error for a command whose keys have different places.
    pub(crate) fn scattered(&self) -> &'static str {
        match self.placement {
            Placement::Cluster(_) => "CROSSSLOT Keys in request don't hash to the same slot",
            _ => "CROSSSLOT Keys in request don't hash to the same server",
        }
    }
}

impl Credentials {
    /// The default user takes these exactly if it needs no password.
    pub(crate) fn anonymous() -> Self {
        Self { user: Some(b"default".into()), password: Vec::new() }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        match &self.user {
            Some(user) => encode::command(out, &[&b"AUTH"[..], user, &self.password]),
            None => encode::command(out, &[&b"AUTH"[..], &self.password]),
        }
    }
}

impl Identity {
    pub(crate) fn protocol(&self) -> Protocol {
        if self.is_resp3 { Protocol::Resp3 } else { Protocol::Resp2 }
    }

    /// Appends the commands that give a new connection this identity, and counts them.
    pub(crate) fn encode_greeting(&self, out: &mut Vec<u8>) -> usize {
        if let Some(credentials) = &self.credentials {
            credentials.encode(out);
        }
        if self.is_resp3 {
            encode::command(out, &["HELLO", "3"]);
        }
        if self.db != 0 {
            encode::command(out, &["SELECT", &self.db.to_string()]);
        }
        usize::from(self.credentials.is_some()) + usize::from(self.is_resp3) + usize::from(self.db != 0)
    }
}
