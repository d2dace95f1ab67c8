//! A client's SCAN cursor, which names a server and holds that server's own cursor.
//!
//! A server is named by its *station*, a number that follows from its address. Its index in the plan would not do: that
//! shifts when a slot moves or a server is ejected, and the scan would pass over servers whose keys have stayed.

use std::fmt;

use crate::plan::{MAX_SERVERS, Plan};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Cursor {
    station: u16,
    pub(crate) own: u64,
}

/// A digest of an address has this many bits, which leaves room above it for all the servers that clash.
const DIGEST_BITS: u32 = 15;
const _: () = assert!((1 << DIGEST_BITS) + MAX_SERVERS < 1 << u16::BITS);

impl Cursor {
    /// Also the end.
    pub(crate) const START: Self = Self { station: 0, own: 0 };

    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let number: u128 = str::from_utf8(text).ok()?.parse().ok()?;
        Some(Self { station: number as u16, own: (number >> u16::BITS).try_into().ok()? })
    }

    /// What is left to scan: each server's index, and where to start there.
    pub(crate) fn remainder(self, plan: &Plan) -> impl Iterator<Item = (usize, Self)> + use<> {
        let mut servers = Vec::from_iter(plan.servers.iter().map(|server| server.id).zip(0..));
        servers.sort_unstable();
        let mut first_free = 0;
        servers.into_iter().filter_map(move |(id, index)| {
            let station = first_free.max((id.0 >> (u64::BITS - DIGEST_BITS)) as u16);
            first_free = station + 1;
            let own = if station == self.station { self.own } else { 0 };
            (station >= self.station).then_some((index, Self { station, own }))
        })
    }

    /// The one for the client, after the server has answered this one with `own`.
    pub(crate) fn advance(self, own: u64, is_last_server: bool) -> Self {
        match own {
            0 if is_last_server => Self::START,
            0 => Self { station: self.station + 1, own },
            _ => Self { own, ..self },
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (u128::from(self.own) << u16::BITS | u128::from(self.station)).fmt(f)
    }
}
