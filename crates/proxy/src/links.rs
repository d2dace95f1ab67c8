//! A worker's connections to servers.

mod link;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use slotmap::SlotMap;

pub(crate) use self::link::{Event, Link};
use crate::address::{Server, ServerId};
use crate::plan::Identity;
use crate::wire::Dial;
use crate::worker::{ClientId, Door, Limits, Token};

slotmap::new_key_type! { pub(crate) struct LinkId; }

pub(crate) struct Links {
    pub(crate) all: SlotMap<LinkId, Link>,
    /// Those with something to write.
    pub(crate) dirty: Vec<LinkId>,
    /// No link's deadline is earlier.
    pub(crate) alarm: Option<Instant>,
    by_purpose: HashMap<Purpose, LinkId>,
    /// One copy of each, so that an address stands for an identity.
    identities: HashSet<Arc<Identity>>,
    /// At this size the unused ones are dropped.
    identities_limit: usize,
    dial: Dial,
    door: Door,
    limits: Limits,
}

/// Who may use a link.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Tenancy {
    /// The clients of one identity, or with several links for them, the part that has this number.
    Shared(usize),
    Private(ClientId),
    Subscriber(ClientId),
}

#[derive(PartialEq, Eq, Hash)]
struct Purpose {
    /// The address of an identity, which the link keeps alive.
    identity: usize,
    server: ServerId,
    tenancy: Tenancy,
}

/// How many identities that no client has may keep their links, for clients that connect for each request. A user without
/// a password takes any, so one client could otherwise open links without end.
const SPARE_IDENTITIES: usize = 256;

impl Purpose {
    fn new(identity: &Arc<Identity>, server: &Server, tenancy: Tenancy) -> Self {
        Self { identity: Arc::as_ptr(identity).addr(), server: server.id, tenancy }
    }
}

impl Links {
    pub(crate) fn new(dial: Dial, door: Door, limits: Limits) -> Self {
        let (all, by_purpose, identities) = Default::default();
        Self { all, dirty: Vec::new(), alarm: None, by_purpose, identities, identities_limit: 0, dial, door, limits }
    }

    pub(crate) fn intern(&mut self, identity: Identity) -> Arc<Identity> {
        if let Some(known) = self.identities.get(&identity) {
            return Arc::clone(known);
        }
        if self.identities.len() >= self.identities_limit {
            self.drop_unused_identities();
            self.identities_limit = 2 * self.identities.len() + SPARE_IDENTITIES;
        }
        let identity = Arc::new(identity);
        self.identities.insert(Arc::clone(&identity));
        identity
    }

    /// The link for this purpose, which starts to connect if there is none. `identity` must be interned.
    #[inline]
    pub(crate) fn open(&mut self, identity: &Arc<Identity>, server: &Server, tenancy: Tenancy, now: Instant) -> LinkId {
        *self.by_purpose.entry(Purpose::new(identity, server, tenancy)).or_insert_with(|| {
            self.all.insert_with_key(|id| {
                let (dialing, waker) = ((self.dial)(server.address.clone()), self.door.waker(Token::Link(id)));
                let (identity, max_reply_len) = (Arc::clone(identity), self.limits.output_bytes);
                let mut link = Link::new(identity, server.clone(), tenancy, dialing, waker, max_reply_len, now);
                if let Tenancy::Shared(_) = tenancy {
                    link.send_optional(&["CLIENT", "NO-COALESCE", "ON"], now);
                }
                link
            })
        })
    }

    /// Has the link written to at the end of the turn, and its deadline kept.
    #[inline]
    pub(crate) fn mark(&mut self, id: LinkId) {
        if let Some(link) = self.all.get_mut(id)
            && !std::mem::replace(&mut link.is_dirty, true)
        {
            self.dirty.push(id);
        }
    }

    pub(crate) fn set_alarm(&mut self, deadline: Option<Instant>) {
        self.alarm = self.alarm.into_iter().chain(deadline).min();
    }

    /// The caller answers the link's calls, if their client is still there.
    pub(crate) fn close(&mut self, id: LinkId) -> Option<Link> {
        let link = self.all.remove(id)?;
        self.by_purpose.remove(&Purpose::new(&link.identity, &link.server, link.tenancy));
        Some(link)
    }

    fn drop_unused_identities(&mut self) {
        let mut spare_links = HashMap::<_, Vec<_>>::default();
        for (id, link) in &self.all {
            if matches!(link.tenancy, Tenancy::Shared(_)) && link.is_idle() {
                spare_links.entry(Arc::as_ptr(&link.identity)).or_default().push(id);
            }
        }
        let mut identities = std::mem::take(&mut self.identities);
        identities.retain(|identity| {
            let links = spare_links.remove(&Arc::as_ptr(identity)).unwrap_or_default();
            let is_used = Arc::strong_count(identity) > 1 + links.len();
            links.into_iter().filter(|_| !is_used).for_each(|id| _ = self.close(id));
            is_used
        });
        self.identities = identities;
    }
}
