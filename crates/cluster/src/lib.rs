//! Redis Cluster's bus as step functions. Nothing here owns a socket, reads a clock or touches a file.
//!
//! A driver gives a [`Cluster`] each [`Input`] with the time, and performs the [`Action`]s that come back. What the rest of
//! the server must do about the topology is not a series of orders but a state, its [`Duties`], which the driver fetches
//! once it has stopped all commands. So the bus never waits for a command, and an old order never follows a newer one.
//!
//! Whatever a message says of its sender's role, slots and epochs comes from the receipt for a write of nodes.conf. A node
//! that crashes therefore never takes back what it has said, and one whose disk has failed goes on with its last word.
#![forbid(unsafe_code)]

mod address;
mod cluster;
mod commands;
mod file;
mod id;
mod message;
mod node;
mod settings;
mod slots;
mod step;

pub use address::Address;
pub use cluster::{Cluster, Draft, Duties, Endpoint, Failover, Receipt};
pub use commands::{Keys, Refusal};
pub use file::{FileError, Record};
pub use id::NodeId;
pub use message::{Frame, Malformed, Message, Publication};
pub use settings::Settings;
pub use slots::{SLOTS, SlotSet};
pub use step::{Action, Input, LinkId, Millis, Progress, TICK};
