//! A pool of independent servers, as twemproxy's file describes it.

mod file;
mod hash;
mod ring;
mod yaml;

use std::collections::HashMap;
use std::time::Duration;

pub use self::file::read_pools;
use self::hash::Hash;
use self::ring::Distribution;
pub(crate) use self::ring::Ring;
pub use self::yaml::FileError;
use crate::address::{Address, Server, ServerId};
use crate::plan::{Credentials, Placement, Plan};

#[derive(Clone, PartialEq)]
pub struct Pool {
    pub name: String,
    pub listen: Address,
    /// The permissions of a Unix socket.
    pub mode: Option<u32>,
    pub backlog: u32,
    pub(crate) max_clients: Option<usize>,
    pub(crate) ejection: Option<Ejection>,
    /// In twemproxy's order, on which `modula` depends: by the length of the name, and then by the name.
    members: Vec<Member>,
    hash: Hash,
    hash_tag: Option<[u8; 2]>,
    distribution: Distribution,
    timeout: Option<Duration>,
    password: Option<Vec<u8>>,
    db: u32,
    connections: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Ejection {
    pub(crate) failure_limit: u32,
    pub(crate) duration: Duration,
}

#[derive(Clone, PartialEq)]
struct Member {
    server: Server,
    name: String,
    weight: u32,
}

impl Pool {
    pub(crate) fn plan(&self, is_live: impl Fn(ServerId) -> bool) -> Plan {
        let members = Vec::from_iter(self.members.iter().filter(|member| is_live(member.server.id)));
        // One server may be listed under several names, to be split up later.
        let (mut servers, mut indexes) = (Vec::new(), HashMap::new());
        let places = Vec::from_iter(members.iter().map(|Member { server, .. }| {
            *indexes.entry(server.id).or_insert_with(|| {
                servers.push(server.clone());
                servers.len() as u16 - 1
            })
        }));
        let placement = Placement::Pool {
            ring: Ring::new(self, &members, &places),
            credentials: self.password.clone().map(|password| Credentials { user: None, password }),
            db: self.db,
            connections: self.connections,
        };
        Plan { version: 0, servers, placement, timeout: self.timeout }
    }
}
