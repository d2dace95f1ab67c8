//! The bytes of what is stored and sent. They are our own, so that no release of openraft can change them.
//!
//! A number is 8 bytes, little-endian. A flag or the tag of a choice is one byte. A list or a text has its length before it.
//! The fields of a record follow each other in the order given here.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::{Buf, Bytes};
use crc_fast::CrcAlgorithm;
use openraft::{BasicNode, EntryPayload};

use crate::{Batch, Entry, LogId, Membership, Meta, StoredMembership, Vote};

pub(crate) trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut Bytes) -> io::Result<Self>;

    fn decode(mut bytes: Bytes) -> io::Result<Self> {
        Self::take(&mut bytes).and_then(|this| if bytes.is_empty() { Ok(this) } else { Err(malformed()) })
    }
}

pub(crate) fn checksum(bytes: &[u8]) -> u64 {
    crc_fast::checksum(CrcAlgorithm::Crc64Nvme, bytes)
}

pub(crate) fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a record is malformed")
}

macro_rules! record {
    ($type:ty { $($field:ident),* }) => {
        impl $crate::codec::Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::codec::Wire::put(&self.$field, out);)*
            }

            fn take(input: &mut bytes::Bytes) -> std::io::Result<Self> {
                Ok(Self { $($field: $crate::codec::Wire::take(input)?),* })
            }
        }
    };
}

macro_rules! choice {
    ($type:ty { $($tag:literal => $variant:ident $(($($field:ident),+))?,)+ }) => {
        impl $crate::codec::Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $(($($field),+))? => {
                        out.push($tag);
                        $($($crate::codec::Wire::put($field, out);)+)?
                    })+
                }
            }

            fn take(input: &mut bytes::Bytes) -> std::io::Result<Self> {
                match bytes::Buf::try_get_u8(input)? {
                    $($tag => {
                        $($(let $field = $crate::codec::Wire::take(input)?;)+)?
                        Ok(Self::$variant $(($($field),+))?)
                    })+
                    _ => Err($crate::codec::malformed()),
                }
            }
        }
    };
}

pub(crate) use {choice, record};

record!(Batch { reign, cut, commands });
record!(BasicNode { addr });
record!(Entry { log_id, payload });
record!(Meta { last_log_id, last_membership });
choice!(EntryPayload<Batch, Membership> { 0 => Blank, 1 => Normal(batch), 2 => Membership(membership), });

impl Wire for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.to_le_bytes());
    }

    fn take(input: &mut Bytes) -> io::Result<Self> {
        Ok(input.try_get_u64_le()?)
    }
}

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn take(input: &mut Bytes) -> io::Result<Self> {
        input.try_get_u8()?.try_into().map_err(|_| malformed())
    }
}

impl Wire for Bytes {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        out.extend_from_slice(self);
    }

    fn take(input: &mut Bytes) -> io::Result<Self> {
        let len = u64::take(input)?;
        if len <= input.len() as u64 { Ok(input.split_to(len as usize)) } else { Err(malformed()) }
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        Bytes::from(self.clone()).put(out);
    }

    fn take(input: &mut Bytes) -> io::Result<Self> {
        Self::from_utf8(<Bytes as Wire>::take(input)?.into()).map_err(|_| malformed())
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn take(input: &mut Bytes) -> io::Result<Self> {
        bool::take(input)?.then(|| T::take(input)).transpose()
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut Bytes) -> io::Result<Self> {
        (0..u64::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(input: &mut Bytes) -> io::Result<Self> {
        Ok((A::take(input)?, B::take(input)?))
    }
}

impl Wire for LogId {
    fn put(&self, out: &mut Vec<u8>) {
        (self.leader_id.term, self.index).put(out);
    }

    fn take(input: &mut Bytes) -> io::Result<Self> {
        Wire::take(input).map(|(term, index)| Self::new_term_index(term, index))
    }
}

impl Wire for Vote {
    fn put(&self, out: &mut Vec<u8>) {
        ((self.leader_id.term, self.leader_id.voted_for), self.committed).put(out);
    }

    fn take(input: &mut Bytes) -> io::Result<Self> {
        Wire::take(input).map(|((term, node), committed)| Self { committed, ..Self::new(term, node) })
    }
}

/// The sets of voters, of which there are two during a change, and then every node with its address.
impl Wire for Membership {
    fn put(&self, out: &mut Vec<u8>) {
        Vec::from_iter(self.get_joint_config().iter().map(|voters| Vec::from_iter(voters.iter().copied()))).put(out);
        Vec::from_iter(self.nodes().map(|(&id, node)| (id, node.clone()))).put(out);
    }

    fn take(input: &mut Bytes) -> io::Result<Self> {
        let (voters, nodes): (Vec<Vec<u64>>, Vec<(u64, BasicNode)>) = Wire::take(input)?;
        if voters.is_empty() {
            return Ok(Self::default());
        }
        let voters = voters.into_iter().map(BTreeSet::from_iter).collect();
        Self::new(voters, BTreeMap::from_iter(nodes)).map_err(|_| malformed())
    }
}

impl Wire for StoredMembership {
    fn put(&self, out: &mut Vec<u8>) {
        self.log_id().put(out);
        self.membership().put(out);
    }

    fn take(input: &mut Bytes) -> io::Result<Self> {
        Wire::take(input).map(|(log_id, membership)| Self::new(log_id, membership))
    }
}
