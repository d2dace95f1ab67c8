//! The formats in which Redis and Valkey store data: snapshots, DUMP payloads and the append-only file.
//!
//! Nothing here knows the keyspace or opens a file. Every decoder takes its input to be hostile: it checks a claimed
//! length against the bytes that are there before it allocates, and reports damage instead of panicking.
#![forbid(unsafe_code)]

pub mod aof;
mod decoder;
mod encoder;
mod fault;
mod lzf;
mod packed;
pub mod payload;
mod record;
mod value;
mod version;
mod window;
mod wire;

pub use decoder::{Batch, Item, Splitter};
pub use encoder::{Encoder, Seal};
pub use fault::{Fault, ReadError};
pub use record::Usage;
pub use value::{Limits, Need, Style};
pub use version::{Dialect, Version};
pub use wire::{Drain, PIECE_BYTES};
