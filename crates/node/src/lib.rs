//! The server process: workers, sockets, TLS, signals, the log and the allocator. It implements no data command.

mod accepting;
mod chores;
mod cluster;
mod connection;
mod descriptors;
mod error;
mod exchanges;
mod group;
mod link;
mod listeners;
mod logging;
mod migration;
mod persistence;
mod process;
mod proxy;
mod replication;
mod run_files;
mod sentinel;
mod server;
mod service;
mod shutdown;
mod signals;
mod spool;
mod start_up;
mod sys;
mod tls;
mod workers;

pub use ochre_engine::REDIS_VERSION;

pub use crate::error::Error;
pub use crate::proxy::{proxy, proxy_command};
pub use crate::start_up::serve;
pub use crate::tls::{client_config as client_tls, client_config_with as client_tls_with, provider as tls_provider};
