//! redis.conf, the command line and the parameter table.
//!
//! Each parameter is one row of `table.rs`. The typed [`Config`], its defaults, [`load`], `CONFIG GET`, `CONFIG SET`
//! and [`rewrite`] all derive from those rows. This crate only computes values: it binds no socket and never changes
//! the directory of the process.
#![forbid(unsafe_code)]

mod acl_file;
mod arguments;
mod changes;
mod directives;
mod kinds;
mod load;
mod origins;
mod parameter;
mod reference;
mod rewrite;
mod syntax;
mod table;
mod types;

pub use acl_file::{read_acl_file, write_acl_file};
pub use changes::SetError;
pub use kinds::bytes_with_unit;
pub use load::{LoadError, Loaded, load};
pub use origins::{Origin, OriginMap};
pub use parameter::is_sensitive;
pub use reference::{names, reference};
pub use rewrite::{rewrite, rewrite_sentinel};
pub use table::Config;
pub use types::*;
