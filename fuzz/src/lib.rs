//! Fuzz targets for the parsers that we wrote. `cargo xtask fuzz` runs them.
//!
//! Each module has `seeds`, and a `check` that panics if a parser breaks its promise. Built by plain cargo, a target's
//! program checks the files that it is given: `cargo run -p ochre-fuzz --bin rdb FILE`.
#![forbid(unsafe_code)]

pub mod acl;
pub mod aof;
pub mod bus;
pub mod cmsgpack;
pub mod config;
pub mod hyperloglog;
pub mod nodes;
pub mod packing;
pub mod rdb;
pub mod reply;
pub mod resp;
mod server;

use std::path::Path;
use std::{env, fs};

/// The body of a target's program.
#[macro_export]
macro_rules! program {
    ($target:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(init: $crate::sow($crate::$target::seeds), |input: &[u8]| {
            $crate::$target::check(input);
        });

        #[cfg(not(fuzzing))]
        fn main() {
            std::env::args_os().skip(1).for_each(|file| _ = $crate::$target::check(&std::fs::read(file).unwrap()));
        }
    };
}

/// What a parser made of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    Refused,
}

/// Writes the seeds to the folder that `OCHRE_FUZZ_CORPUS` names, if it is set.
pub fn sow(seeds: fn() -> Vec<Vec<u8>>) {
    let Some(corpus) = env::var_os("OCHRE_FUZZ_CORPUS") else { return };
    for (number, seed) in seeds().iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("the corpus is writable");
    }
}

impl Verdict {
    fn of(is_accepted: bool) -> Self {
        if is_accepted { Self::Accepted } else { Self::Refused }
    }
}

#[track_caller]
fn assert_one_line(text: &[u8]) {
    assert!(!text.contains(&b'\n') && !text.contains(&b'\r'), "a line break in {}", text.escape_ascii());
}

#[cfg(test)]
mod tests {
    macro_rules! seeds_are_accepted {
        ($($target:ident),+) => {$(
            /// A seed that is refused leads the fuzzer nowhere.
            #[test]
            fn $target() {
                for seed in crate::$target::seeds() {
                    assert_eq!(crate::$target::check(&seed), crate::Verdict::Accepted, "{}", seed.escape_ascii());
                }
            }
        )+};
    }

    seeds_are_accepted!(aof, bus, cmsgpack, config, hyperloglog, nodes, packing, rdb, reply, resp);
}
