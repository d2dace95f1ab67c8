//! The RESP wire codec: requests and replies, in both directions. It knows no command.
#![forbid(unsafe_code)]

pub mod encode;
mod reply;
mod request;
mod words;

pub use encode::Protocol;
pub use reply::{ReplyError, ReplyScanner, Value};
pub use request::{Arguments, Limits, Parsed, Parser, ProtocolError};
pub use words::split_words;
