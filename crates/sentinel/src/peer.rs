//! Other sentinels. All groups share one link to each, its *contact*, and each group has its own view, a *peer*.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use crate::address::Address;
use crate::link::{Link, Pulse};
use crate::settings::Login;
use crate::store::{Epoch, Vote};
use crate::timing::Millis;
use crate::world::{Owner, World};

pub(crate) struct Contact {
    pub(crate) address: Address,
    pub(crate) link: Link,
    pub(crate) pulse: Pulse,
    /// How many groups have it as a peer.
    pub(crate) users: usize,
    /// When the link was last connected. What was sent before then may have been lost.
    pub(crate) connected_at: Millis,
    owner: Owner,
}

/// By id.
#[derive(Default)]
pub(crate) struct Contacts(BTreeMap<Arc<str>, Contact>);

pub(crate) struct Peer {
    pub(crate) id: Arc<str>,
    pub(crate) down_since: Option<Millis>,
    /// When its last hello came.
    pub(crate) heard_at: Millis,
    /// `None` if a hello to it is due at once.
    pub(crate) greeted_at: Option<Millis>,
    pub(crate) question: Option<Question>,
    /// When it last said that the primary is down, unless it has denied that since.
    pub(crate) agreed_at: Option<Millis>,
    /// The last that it has shown.
    pub(crate) vote: Vote,
    /// The last election of this sentinel's in which it has answered, with its vote or without.
    pub(crate) answered_in: Epoch,
}

/// The last IS-MASTER-DOWN-BY-ADDR that a peer was sent.
#[derive(Clone, Copy)]
pub(crate) struct Question {
    pub(crate) asked_at: Millis,
    pub(crate) election: Option<Epoch>,
    pub(crate) is_answered: bool,
}

impl Contacts {
    /// A contact that exists keeps its address.
    pub(crate) fn join(&mut self, id: &str, address: Address, now: Millis) -> Peer {
        let id = Arc::<str>::from(id);
        let (link, pulse, owner) = (Link::default(), Pulse::new(now), Owner::Peer(Arc::clone(&id)));
        let contact = Contact { address, link, pulse, users: 0, connected_at: 0, owner };
        self.0.entry(Arc::clone(&id)).or_insert(contact).users += 1;
        Peer {
            id,
            down_since: None,
            heard_at: now,
            greeted_at: None,
            question: None,
            agreed_at: None,
            vote: Vote::default(),
            answered_in: 0,
        }
    }

    pub(crate) fn leave(&mut self, world: &mut World, peer: Peer) {
        let contact = self.of_mut(&peer.id);
        contact.users -= 1;
        if contact.users == 0 {
            contact.link.close(world);
            self.0.remove(&peer.id);
        }
    }

    pub(crate) fn of(&self, id: &str) -> &Contact {
        &self.0[id]
    }

    pub(crate) fn of_mut(&mut self, id: &str) -> &mut Contact {
        self.0.get_mut(id).expect("a peer has a contact")
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (&Arc<str>, &Contact)> {
        self.0.iter()
    }

    /// They are opened again with the credentials of that time.
    pub(crate) fn close_all(&mut self, world: &mut World) {
        self.0.values_mut().for_each(|contact| contact.link.close(world));
    }
}

impl Contact {
    /// Each group calls this with its own `down_after`, so the shortest sets the pace.
    pub(crate) fn watch(&mut self, world: &mut World, down_after: Millis) {
        self.pulse.keep(world, &mut self.link, down_after, || spell("PING", &[]));
        self.link.keep_open(world, &self.address, down_after, &self.owner);
    }

    pub(crate) fn note_connected(&mut self, world: &mut World, local_ip: IpAddr) {
        let login = match &world.settings.peer_login {
            login if login.password.is_empty() => {
                Login { user: Vec::new(), password: world.environment.password.clone() }
            }
            login => login.clone(),
        };
        self.link.introduce(world, local_ip, &login, "cmd", spell);
        self.connected_at = world.now;
    }
}

pub(crate) fn spell(name: &str, arguments: &[&str]) -> Vec<Vec<u8>> {
    [&name].into_iter().chain(arguments).map(|&word| word.into()).collect()
}
