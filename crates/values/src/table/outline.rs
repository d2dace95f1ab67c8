//! Finds a key's bucket without its table, and so without its lock.

use std::ptr::without_provenance;

use super::bucket::Bucket;
use super::segment::home;
use crate::KeyHash;

/// Where a segment's buckets were at some time. It is only ever prefetched from, so it does no harm once they have moved.
///
/// From the top: the address in cache lines, the depth, the number of buckets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outline(u64);

const LEN_BITS: u32 = 17;
const DEPTH_BITS: u32 = 5;
const MAX_LEN: u64 = (1 << LEN_BITS) - 1;

impl Outline {
    #[inline]
    pub(super) fn new(buckets: &[Bucket], depth: u8) -> Self {
        let line = (buckets.as_ptr().addr() / size_of::<Bucket>()) as u64;
        Self((line << DEPTH_BITS | u64::from(depth)) << LEN_BITS | MAX_LEN.min(buckets.len() as u64))
    }

    /// The number of leading bits that all hashes in the segment share.
    #[inline]
    pub fn depth(self) -> u8 {
        (self.0 >> LEN_BITS) as u8 % (1 << DEPTH_BITS)
    }

    #[inline]
    pub fn prefetch_bucket(self, hash: KeyHash) {
        if let Some(address) = self.bucket_address(hash) {
            crate::prefetch(without_provenance::<u8>(address));
        }
    }

    #[inline]
    fn bucket_address(self, hash: KeyHash) -> Option<usize> {
        let (line, len) = ((self.0 >> (DEPTH_BITS + LEN_BITS)) as usize, (self.0 & MAX_LEN) as usize);
        (len > 0).then(|| (line + home(hash.0, self.depth(), len)) * size_of::<Bucket>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_points_at_the_home_bucket() {
        let buckets = Vec::from_iter(std::iter::repeat_with(Bucket::default).take(384));
        for (depth, hash, index) in [(0, 0, 0), (0, u32::MAX, 383), (3, 0xb000_0000, 192), (20, 0x400, 96)] {
            let address = Outline::new(&buckets, depth).bucket_address(KeyHash(hash));
            assert_eq!(address, Some(std::ptr::from_ref(&buckets[index]).addr()));
        }
        assert_eq!(Outline::default().bucket_address(KeyHash(1)), None);
    }
}
