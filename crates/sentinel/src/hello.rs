//! The message by which sentinels find each other and spread the address of a primary.
//!
//! It is `host,port,id,epoch,group,primary's host,primary's port,configuration epoch`. Each sentinel publishes it on
//! every node and sends it to every peer, and the greatest configuration epoch wins.

use std::net::IpAddr;

use crate::address::{Address, number};
use crate::group::Group;
use crate::state::id_of;
use crate::store::Epoch;
use crate::world::World;

pub(crate) const HELLO_CHANNEL: &str = "__sentinel__:hello";

#[derive(Debug, PartialEq)]
pub(crate) struct Hello {
    pub(crate) sender: Address,
    pub(crate) id: String,
    pub(crate) epoch: Epoch,
    pub(crate) group: String,
    pub(crate) primary: Address,
    pub(crate) config_epoch: Epoch,
}

impl Hello {
    /// It is read from both ends, so that the name of a group may have commas.
    pub(crate) fn parse(message: &[u8]) -> Option<Self> {
        let is_comma = |byte: &u8| *byte == b',';
        let mut head = message.splitn(5, is_comma);
        let sender = Address::parse(head.next()?, head.next()?)?;
        let (id, epoch) = (id_of(head.next()?)?, number(head.next()?)?);
        let mut tail = head.next()?.rsplitn(4, is_comma);
        let (config_epoch, port) = (number(tail.next()?)?, tail.next()?);
        let primary = Address::parse(tail.next()?, port)?;
        Some(Self { sender, id, epoch, group: str::from_utf8(tail.next()?).ok()?.into(), primary, config_epoch })
    }
}

impl Group {
    /// Its hello for a link whose own end has this address.
    pub(crate) fn hello(&self, world: &World, local_ip: IpAddr) -> String {
        let (Self { name, config_epoch, .. }, World { id, epoch, settings, .. }) = (self, world);
        let host = if settings.announced_host.is_empty() { &local_ip.to_string() } else { &settings.announced_host };
        let port = if settings.announced_port == 0 { world.environment.port } else { settings.announced_port };
        let primary = self.current_primary();
        format!("{host},{port},{id},{epoch},{name},{},{},{config_epoch}", world.shown(&primary.host), primary.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hello_is_whole_or_ignored() {
        let message = b"::1,26379,abc,7,a,b,db,6379,5";
        let hello = Hello::parse(message).unwrap();
        assert_eq!((&*hello.group, hello.epoch, hello.config_epoch, hello.primary.port), ("a,b", 7, 5, 6379));
        assert!((0..message.len()).all(|len| Hello::parse(&message[..len]).is_none()));
        assert_eq!(Hello::parse(b"::1,1,abc,9223372036854775808,m,::1,1,0"), None);
    }
}
