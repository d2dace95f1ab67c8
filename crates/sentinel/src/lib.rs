//! Redis's Sentinel protocol as step functions. Nothing here owns a socket, reads a clock or touches a file.
//!
//! A driver gives a [`Sentinel`] each [`Input`] with the time, and performs the [`Action`]s that come back. A *group* is
//! one monitored primary, with its replicas and the other sentinels that watch it, its *peers*. After every input the
//! group that it concerns is *reviewed*: whatever has become due is done at once, and whatever will become due names
//! its time, which [`Sentinel::next_tick`] passes on. So no stage of a failover waits for a timer's next round.
#![forbid(unsafe_code)]

mod address;
mod commands;
mod events;
mod group;
mod hello;
mod link;
mod node;
mod peer;
mod report;
mod scripts;
mod sentinel;
mod settings;
mod state;
mod step;
mod store;
mod timing;
mod world;

pub use sentinel::Sentinel;
pub use settings::Environment;
pub use state::State;
pub use step::{Action, Input, LinkId, ScriptEnd, ScriptId, Ticket};
pub use store::{Draft, Receipt};
pub use timing::Millis;
