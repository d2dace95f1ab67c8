//! Redis's replication protocol. Nothing here owns a socket or a file, or reads a clock.
//!
//! A *history* is a stream of writes with an ID, and an *offset* is a length of it. A server offers its history to replicas
//! through a [`Source`], whether it makes the writes or relays those of its own primary. A replica joins by a
//! [`Handshake`], after which a snapshot may come in a [`Transfer`].
//!
//! Times are durations since any fixed moment.
#![forbid(unsafe_code)]

mod backlog;
mod cuts;
mod failover;
mod flavor;
mod handshake;
mod replica;
mod source;
mod transfer;

pub use failover::{Failover, Verdict};
pub use flavor::{Flavor, Screen, Unfit};
pub use handshake::{Handshake, Rejection, Step};
pub use replica::{Dismissal, Remark, ReplicaId, Ticket};
pub use source::{Admission, Chore, Source};
pub use transfer::Transfer;
