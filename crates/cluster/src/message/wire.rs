//! The bytes of a message. Numbers are big-endian, and texts are padded with zeros.
//!
//! | Offset | Bytes | Field |
//! | --- | --- | --- |
//! | 0 | 4, 4, 2 | `RCmb`, the whole length, the version |
//! | 10 | 2, 2, 2 | the first port, the type, the number of gossip entries |
//! | 16 | 8, 8, 8 | the current epoch, the configuration epoch, the replication offset |
//! | 40 | 40, 2048, 40 | the sender, its slots, its primary |
//! | 2168 | 46, 2, 30 | its announced address, the number of extensions, reserved |
//! | 2246 | 2, 2, 2, 1, 3 | the second port, the bus port, the node's flags, whether it is down, the message's flags |
//! | 2256 | | the body |
//!
//! An extension is its length (4), type (2), padding (2) and data, in all a multiple of 8 bytes. Redis and Valkey agree
//! on types 0 to 3 only, so the others are skipped.

use std::sync::Arc;

use super::{Beat, Body, Claim, Extensions, Gossip, Message, Publication, flags};
use crate::address::{self, Address, IP_BYTES};
use crate::id::NodeId;
use crate::slots::SlotSet;

/// Why bytes are no message. Nothing after them on their link has a meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it does not start as a message of the cluster bus")]
    Signature,
    #[error("it claims an impossible length, {0} bytes")]
    Length(usize),
    #[error("its length does not fit its contents")]
    Contents,
    #[error("it has an invalid node ID")]
    Id,
    #[error("it has an invalid address")]
    Address,
    #[error("it has an epoch past 2^63")]
    Epoch,
}

/// A message's bytes, which many links may share.
#[derive(Clone)]
pub struct Frame {
    head: Arc<Vec<u8>>,
    tail: Option<Arc<Vec<u8>>>,
}

pub(super) const MAX_PUBLICATION_BYTES: usize = u32::MAX as usize - HEADER_BYTES - 8;

const SIGNATURE: &[u8] = b"RCmb";
const VERSION: u16 = 1;
const HEADER_BYTES: usize = 2256;
const GOSSIP_BYTES: usize = 104;
/// For any message but a publication. It has room for the most gossip that the count allows.
const MAX_PLAIN_BYTES: usize = 8 << 20;

const PAUSED: u8 = 1;
const FORCED: u8 = 1 << 1;
const TAKES_EXTENSIONS: u8 = 1 << 2;

const HOSTNAME: u16 = 0;
const HUMAN_NAME: u16 = 1;
const FORGOTTEN: u16 = 2;
const SHARD: u16 = 3;

impl Frame {
    pub fn parts(&self) -> [&[u8]; 2] {
        [&self.head, self.tail.as_ref().map_or(&[], |tail| tail)]
    }

    pub fn bytes(&self) -> usize {
        self.parts().iter().map(|part| part.len()).sum()
    }
}

impl Message {
    /// How much of a message tells its length.
    pub const PREFIX_BYTES: usize = 14;

    /// The length of the message that starts so.
    pub fn measure(prefix: &[u8; Self::PREFIX_BYTES]) -> Result<usize, Malformed> {
        let mut reader = Reader(prefix.strip_prefix(SIGNATURE).ok_or(Malformed::Signature)?);
        let (len, _version_and_port, kind) = (reader.u32()? as usize, reader.u32()?, reader.u16()?);
        let is_possible = len >= Self::PREFIX_BYTES && (len <= MAX_PLAIN_BYTES || matches!(kind, 4 | 9 | 10));
        if is_possible { Ok(len) } else { Err(Malformed::Length(len)) }
    }

    /// Reads exactly one message. It gives `None` for a version or a type that is to be skipped.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        if Self::measure(bytes.first_chunk().ok_or(Malformed::Contents)?)? != bytes.len() {
            return Err(Malformed::Contents);
        }
        let mut reader = Reader(&bytes[8..]);
        let (version, port, kind) = (reader.u16()?, reader.u16()?, reader.u16()?);
        if version != VERSION || !matches!(kind, 0..=8 | 10) {
            return Ok(None);
        }
        let (gossip_count, current_epoch, config_epoch) = (reader.u16()?, reader.epoch()?, reader.epoch()?);
        let (offset, id, slots) = (reader.u64()?, reader.id()?, reader.slots()?);
        let primary = Some(reader.array::<{ NodeId::LEN }>()?).filter(|name| **name != [0; NodeId::LEN]);
        let primary = primary.map(|name| Reader(name).id()).transpose()?;
        let (ip, extension_count, _reserved) = (reader.ip()?, reader.u16()?, reader.take(30)?);
        let address = Address { ip, port, tls_port: reader.u16()?, bus_port: reader.u16()? };
        let (node_flags, &[state, options, _, _]) = (reader.u16()?, reader.array()?);
        let is_replica = primary.is_some() || node_flags & flags::REPLICA != 0;
        let body = match kind {
            0..=2 => {
                let beat = [Beat::Ping, Beat::Pong, Beat::Meet][usize::from(kind)];
                let gossip = (0..gossip_count).map(|_| reader.gossip()).collect::<Result<_, _>>()?;
                let count = if options & TAKES_EXTENSIONS == 0 { 0 } else { extension_count };
                Body::Heartbeat(beat, gossip, reader.extensions(count)?)
            }
            3 => Body::Fail(reader.id()?),
            5 => Body::VoteRequest,
            6 => Body::Vote,
            7 => Body::Update { config_epoch: reader.epoch()?, owner: reader.id()?, slots: reader.slots()? },
            8 => Body::StartFailover,
            _ => {
                let (channel_len, message_len) = (reader.u32()? as usize, reader.u32()? as usize);
                let (channel, message) = (reader.take(channel_len)?, reader.take(message_len)?);
                Body::Publish(Publication::new(kind == 10, channel, message).ok_or(Malformed::Contents)?)
            }
        };
        if !reader.0.is_empty() {
            return Err(Malformed::Contents);
        }
        Ok(Some(Self {
            claim: Claim { id, is_replica, primary, current_epoch, config_epoch, slots },
            offset,
            address,
            never_fails_over: node_flags & flags::NO_FAILOVER != 0,
            is_down: state != 0,
            is_paused: options & PAUSED != 0,
            is_forced: options & FORCED != 0,
            takes_extensions: options & TAKES_EXTENSIONS != 0,
            body,
        }))
    }

    pub fn encode(&self) -> Frame {
        let (claim, mut extensions) = (&self.claim, Writer(Vec::new()));
        let (gossip, extension_count) = match &self.body {
            Body::Heartbeat(_, gossip, all) => (&gossip[..], extensions.extensions(all)),
            _ => (&[][..], 0),
        };
        let mut out = Writer(Vec::with_capacity(HEADER_BYTES + GOSSIP_BYTES * gossip.len() + extensions.0.len() + 8));
        out.bytes(SIGNATURE).bytes(&[0; 4]).u16(VERSION).u16(self.address.port);
        out.u16(self.body.kind()).u16(gossip.len() as u16);
        out.u64(claim.current_epoch).u64(claim.config_epoch).u64(self.offset).bytes(claim.id.as_bytes());
        claim.slots.write(&mut out.0);
        out.padded(claim.primary.as_ref().map_or(&[], NodeId::as_bytes), NodeId::LEN);
        out.padded(self.address.ip.as_bytes(), IP_BYTES).u16(extension_count).bytes(&[0; 30]);
        let role = if claim.is_replica { flags::REPLICA } else { flags::PRIMARY };
        out.u16(self.address.tls_port).u16(self.address.bus_port);
        out.u16(flags::MYSELF | role | (u16::from(self.never_fails_over) * flags::NO_FAILOVER));
        let options = [(self.is_paused, PAUSED), (self.is_forced, FORCED), (self.takes_extensions, TAKES_EXTENSIONS)];
        out.bytes(&[self.is_down.into(), options.iter().map(|&(is_set, bit)| u8::from(is_set) * bit).sum(), 0, 0]);
        let mut tail = None;
        match &self.body {
            Body::Heartbeat(..) => {
                gossip.iter().for_each(|entry| out.gossip(entry));
                out.bytes(&extensions.0);
            }
            Body::Fail(id) => _ = out.bytes(id.as_bytes()),
            Body::Publish(publication) => {
                out.u32(publication.channel().len() as u32).u32(publication.message().len() as u32);
                tail = Some(Arc::clone(&publication.bytes));
            }
            Body::Update { owner, config_epoch, slots } => {
                slots.write(&mut out.u64(*config_epoch).bytes(owner.as_bytes()).0);
            }
            Body::VoteRequest | Body::Vote | Body::StartFailover => {}
        }
        let len = out.0.len() + tail.as_ref().map_or(0, |tail| tail.len());
        out.0[4..8].copy_from_slice(&(len as u32).to_be_bytes());
        Frame { head: Arc::new(out.0), tail }
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed::Contents)
    }

    fn array<const LEN: usize>(&mut self) -> Result<&'a [u8; LEN], Malformed> {
        self.take(LEN)?.first_chunk().ok_or(Malformed::Contents)
    }

    fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().copied().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().copied().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().copied().map(u64::from_be_bytes)
    }

    /// The bound leaves room to count on.
    fn epoch(&mut self) -> Result<u64, Malformed> {
        Some(self.u64()?).filter(|&epoch| epoch <= crate::file::MAX_EPOCH).ok_or(Malformed::Epoch)
    }

    fn id(&mut self) -> Result<NodeId, Malformed> {
        NodeId::parse(self.take(NodeId::LEN)?).ok_or(Malformed::Id)
    }

    fn slots(&mut self) -> Result<SlotSet, Malformed> {
        self.array().map(SlotSet::from_bytes)
    }

    fn ip(&mut self) -> Result<Arc<str>, Malformed> {
        address::ip(until_zero(self.take(IP_BYTES)?)).map(Arc::from).ok_or(Malformed::Address)
    }

    fn gossip(&mut self) -> Result<Gossip, Malformed> {
        let (id, pinged_at_seconds, answered_at_seconds, ip) = (self.id()?, self.u32()?, self.u32()?, self.ip()?);
        let (port, bus_port, flags, tls_port, _reserved) =
            (self.u16()?, self.u16()?, self.u16()?, self.u16()?, self.u16()?);
        let address = Address { ip, port, tls_port, bus_port };
        Ok(Gossip { id, pinged_at_seconds, answered_at_seconds, address, flags })
    }

    /// A name that could not stand in nodes.conf counts as none, since the node works without it.
    fn extensions(&mut self, count: u16) -> Result<Extensions, Malformed> {
        let mut all = Extensions::default();
        for _ in 0..count {
            let (len, kind, _padding) = (self.u32()? as usize, self.u16()?, self.u16()?);
            let data_len = len.checked_sub(8).filter(|len| len % 8 == 0).ok_or(Malformed::Contents)?;
            let mut data = Reader(self.take(data_len)?);
            match kind {
                HOSTNAME => all.hostname = address::hostname(until_zero(data.0)).map(Arc::from),
                HUMAN_NAME => all.human_name = address::human_name(until_zero(data.0)).map(Arc::from),
                FORGOTTEN => all.forgotten.push((data.id()?, data.u64()?)),
                SHARD => all.shard = Some(data.id()?),
                _ => {}
            }
        }
        Ok(all)
    }
}

fn until_zero(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or_default()
}

struct Writer(Vec<u8>);

impl Writer {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn padded(&mut self, bytes: &[u8], len: usize) -> &mut Self {
        let end = self.0.len() + len;
        self.bytes(bytes).0.resize(end, 0);
        self
    }

    fn u16(&mut self, number: u16) -> &mut Self {
        self.bytes(&number.to_be_bytes())
    }

    fn u32(&mut self, number: u32) -> &mut Self {
        self.bytes(&number.to_be_bytes())
    }

    fn u64(&mut self, number: u64) -> &mut Self {
        self.bytes(&number.to_be_bytes())
    }

    fn gossip(&mut self, entry: &Gossip) {
        let Address { ip, port, tls_port, bus_port } = &entry.address;
        self.bytes(entry.id.as_bytes()).u32(entry.pinged_at_seconds).u32(entry.answered_at_seconds);
        self.padded(ip.as_bytes(), IP_BYTES).u16(*port).u16(*bus_port).u16(entry.flags).u16(*tls_port).u16(0);
    }

    /// Gives their number.
    fn extensions(&mut self, all: &Extensions) -> u16 {
        let mut count = 0;
        let mut add = |kind, first: &[u8], second: &[u8]| {
            let len = (first.len() + second.len()).next_multiple_of(8);
            self.u32(8 + len as u32).u16(kind).u16(0).bytes(first).padded(second, len - first.len());
            count += 1;
        };
        all.hostname.iter().for_each(|name| add(HOSTNAME, name.as_bytes(), &[0]));
        all.human_name.iter().for_each(|name| add(HUMAN_NAME, name.as_bytes(), &[0]));
        all.forgotten.iter().for_each(|(id, seconds)| add(FORGOTTEN, id.as_bytes(), &seconds.to_be_bytes()));
        all.shard.iter().for_each(|id| add(SHARD, id.as_bytes(), &[]));
        count
    }
}
