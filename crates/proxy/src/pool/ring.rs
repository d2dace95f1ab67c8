//! From a key to a server of a pool, exactly as twemproxy goes.

use super::hash::{Hash, md5_words};
use super::{Member, Pool};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Distribution {
    /// A key belongs to the first point at or after its hash, on a circle.
    Ketama,
    /// Each server has as many of the remainders as its weight.
    Modula,
    /// Weights do not count.
    Random,
}

pub(crate) struct Ring {
    hash: Hash,
    tag: Option<[u8; 2]>,
    distribution: Distribution,
    /// The last value of each arc, ascending, and the index of its server.
    arcs: Vec<(u32, u16)>,
}

/// For a server of average weight. One digest gives four.
const KETAMA_POINTS: f32 = 160.0;
/// The label of a digest is cut to this length.
const MAX_LABEL_LEN: usize = 272;

impl Distribution {
    pub(super) const NAMES: [(&str, Self); 3] =
        [("ketama", Self::Ketama), ("modula", Self::Modula), ("random", Self::Random)];
}

impl Ring {
    /// The weights must add up to less than 2³². `places` has the index of each member's server.
    pub(super) fn new(pool: &Pool, members: &[&Member], places: &[u16]) -> Self {
        let total_weight: u32 = members.iter().map(|member| member.weight).sum();
        let (mut arcs, mut weight_so_far) = (Vec::new(), 0);
        for (index, member) in (0..).zip(members) {
            weight_so_far += member.weight;
            match pool.distribution {
                Distribution::Modula => arcs.push((weight_so_far - 1, index)),
                Distribution::Random => arcs.push((index.into(), index)),
                Distribution::Ketama => {
                    // The rounding of each step in single precision decides whether a server has 39 digests or 40.
                    let share = member.weight as f32 / total_weight as f32;
                    for number in 0..(share * KETAMA_POINTS / 4.0 * members.len() as f32) as u32 {
                        let label = format!("{}-{number}", member.name).into_bytes();
                        arcs.extend(md5_words(&label[..label.len().min(MAX_LABEL_LEN)]).map(|point| (point, index)));
                    }
                }
            }
        }
        arcs.sort_unstable();
        arcs.iter_mut().for_each(|(_, index)| *index = places[usize::from(*index)]);
        Self { hash: pool.hash, tag: pool.hash_tag, distribution: pool.distribution, arcs }
    }

    /// An index among the servers. With no member it is zero.
    #[inline]
    pub(crate) fn server_of(&self, key: &[u8]) -> u16 {
        let Some(&(last, _)) = self.arcs.last() else { return 0 };
        let hash = || self.hash.of(self.tagged_part(key).unwrap_or(key));
        let value = match self.distribution {
            Distribution::Ketama => hash(),
            Distribution::Modula => hash() % (last + 1),
            Distribution::Random => fastrand::u32(..=last),
        };
        self.arcs.get(self.arcs.partition_point(|&(end, _)| end < value)).unwrap_or(&self.arcs[0]).1
    }

    fn tagged_part<'a>(&self, key: &'a [u8]) -> Option<&'a [u8]> {
        let [open, close] = self.tag?;
        let rest = &key[memchr::memchr(open, key)? + 1..];
        Some(&rest[..memchr::memchr(close, rest).filter(|&len| len > 0)?])
    }
}
