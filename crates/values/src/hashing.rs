//! The hash of keys, fields and members.
//!
//! It is SipHash-1-3 under a secret of the process. SCAN reveals the order of hashes, which is enough to recover the
//! secret of a multiply-and-fold hash and then flood a table.

use std::sync::LazyLock;

use siphasher::sip::SipHasher13;

/// A position in hash order. Tables are laid out in this order, so a position is also a scan cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyHash(pub(crate) u32);

impl KeyHash {
    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        Self(HASHER.hash(bytes) as u32)
    }

    #[inline]
    pub fn bits(self) -> u32 {
        self.0
    }
}

static HASHER: LazyLock<SipHasher13> = LazyLock::new(|| {
    let mut secret = [0; 16];
    getrandom::fill(&mut secret).expect("the operating system provides random bytes");
    SipHasher13::new_with_key(&secret)
});
