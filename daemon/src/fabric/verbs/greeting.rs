//! What the two ends of a link tell each other, and the path that follows from it.
//!
//! Release 0.1 knows the fields up to `window`. It skips the others, and sends none of them.

use std::fmt;
use std::net::Ipv6Addr;

use prost::Message;

use super::infiniband::{self, PartitionKey};

/// Packet sequence numbers have 24 bits.
pub(super) const SEQUENCE_MASK: u32 = 0xff_ffff;

/// One end of a link.
#[derive(Clone, PartialEq, Message)]
pub struct Greeting {
    #[prost(uint32, tag = "1")]
    pub(super) pair: u32,
    /// Random, so that packets for an earlier pair of the same number are not taken.
    #[prost(uint32, tag = "2")]
    pub(super) first_sequence: u32,
    #[prost(bool, tag = "3")]
    pub(super) ethernet: bool,
    /// Whether this end must be addressed by GID.
    #[prost(bool, tag = "4")]
    pub(super) global: bool,
    #[prost(uint32, tag = "5")]
    pub(super) lid: u32,
    #[prost(bytes, tag = "6")]
    pub(super) gid: Vec<u8>,
    #[prost(uint32, tag = "7")]
    pub(super) mtu: u32,
    #[prost(uint32, tag = "8")]
    pub(super) max_message: u32,
    #[prost(uint32, tag = "9")]
    pub(super) reads: u32,
    /// The frames for which this end keeps buffers.
    #[prost(uint32, tag = "10")]
    pub(super) window: u32,
    /// On InfiniBand. An end that sends none uses the first key in its port's table.
    #[prost(uint32, optional, tag = "11")]
    pub(super) partition_key: Option<u32>,
    /// On InfiniBand, the GID at which routers reach this end.
    #[prost(bytes, optional, tag = "12")]
    pub(super) routable_gid: Option<Vec<u8>>,
}

/// How packets are addressed to the remote end.
#[derive(Debug, PartialEq, Eq)]
pub enum Destination {
    /// By LID alone, within an InfiniBand subnet.
    Local(u16),
    /// By LID and GID. RoCE ignores the LID.
    Global(u16, Ipv6Addr),
    /// By a router's LID, between the two ends' routable GIDs.
    Routed(u16, Ipv6Addr),
}

fn gid(bytes: &[u8]) -> Option<Ipv6Addr> {
    <[u8; 16]>::try_from(bytes).ok().map(Ipv6Addr::from)
}

impl Greeting {
    /// Decodes a greeting, unless it is malformed.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let it = Self::decode(bytes).ok()?;
        let in_range = matches!(
            (it.lid, it.window, it.reads, it.mtu, it.max_message, it.partition_key),
            (..=0xffff, 1..=0xffff, 1.., 256.., 4096.., None | Some(..=0xffff))
        );
        let has_gids = [&it.gid].into_iter().chain(&it.routable_gid).all(|it| gid(it).is_some());
        (in_range && has_gids).then_some(it)
    }

    /// How this end addresses `remote`, or why it cannot reach it.
    pub fn destination(&self, remote: &Self) -> Result<Destination, String> {
        let (local_gid, remote_gid, lid) = (self.gid(), remote.gid(), remote.lid as u16);
        match (self.ethernet, remote.ethernet) {
            (false, false) => self.check_partition(remote)?,
            (true, true) if is_ipv4(local_gid) == is_ipv4(remote_gid) => {
                return Ok(Destination::Global(lid, remote_gid));
            }
            (true, true) => return Err("an IPv4 GID cannot reach an IPv6 one".into()),
            _ => return Err("InfiniBand cannot reach RoCE; choose ports with `devices`".into()),
        }
        let differ = |a, b| infiniband::subnet(a) != infiniband::subnet(b);
        if let (Some(from), Some(to)) = (self.routable(), remote.routable())
            && let Some(router) = infiniband::router_lid(to).filter(|_| differ(from, to))
        {
            return Ok(Destination::Routed(router, to));
        }
        if self.global || remote.global {
            Ok(Destination::Global(lid, remote_gid))
        } else if differ(local_gid, remote_gid) {
            Err("the ports are in different InfiniBand subnets, and no router's LID is known for \
                 both; have the subnet managers assign floating LIDs (FLIDs)"
                .into())
        } else if local_gid.segments()[..4] != remote_gid.segments()[..4] {
            // Release 0.1 addresses such an end by GID, and the two ends have to agree.
            Ok(Destination::Global(lid, remote_gid))
        } else {
            Ok(Destination::Local(lid))
        }
    }

    fn check_partition(&self, remote: &Self) -> Result<(), String> {
        match (self.key(), remote.key()) {
            (Some(local), Some(remote)) if local.partition() != remote.partition() => {
                Err("the ports are in different partitions; set the same `partition-key`".into())
            }
            (Some(local), Some(remote)) if !local.is_full_member() && !remote.is_full_member() => {
                Err(infiniband::LIMITED_MEMBER_ADVICE.into())
            }
            _ => Ok(()),
        }
    }

    fn gid(&self) -> Ipv6Addr {
        gid(&self.gid).unwrap_or(Ipv6Addr::UNSPECIFIED)
    }

    fn routable(&self) -> Option<Ipv6Addr> {
        gid(self.routable_gid.as_ref()?).filter(|&gid| infiniband::router_lid(gid).is_some())
    }

    fn key(&self) -> Option<PartitionKey> {
        self.partition_key.map(|value| PartitionKey { index: 0, value: value as u16 })
    }
}

fn is_ipv4(gid: Ipv6Addr) -> bool {
    gid.to_ipv4_mapped().is_some()
}

/// The end's address.
impl fmt::Display for Greeting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.ethernet {
            write!(f, "LID {}, ", self.lid)?;
        }
        if let Some(key) = self.key() {
            write!(f, "partition key {key}, ")?;
        }
        write!(f, "GID {}", self.gid())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str) -> Ipv6Addr {
        text.parse().unwrap()
    }

    fn end(lid: u32, gid: &str, key: Option<u32>, routable: Option<&str>) -> Greeting {
        Greeting {
            lid,
            gid: address(gid).octets().into(),
            partition_key: key,
            routable_gid: routable.map(|gid| address(gid).octets().into()),
            mtu: 4096,
            max_message: 1 << 30,
            reads: 16,
            window: 32,
            ..Greeting::default()
        }
    }

    #[test]
    fn the_fields_of_release_0_1_keep_their_bytes() {
        let released = String::from("28073210")
            + "fe800000000000000000000000000001"
            + "38802040808080800448105020";
        let released = hex::decode(released).unwrap();
        assert_eq!(Greeting::parse(&released), Some(end(7, "fe80::1", None, None)));
        let new = end(7, "fe80::1", Some(0x8001), Some("fec0:0:9:1::1"));
        assert!(new.encode_to_vec().starts_with(&released));
    }

    #[test]
    fn only_another_subnet_is_reached_through_a_router() {
        let local = end(1, "fec0:0:0:1::1", Some(0xffff), Some("fec0:0:a:1::1"));
        let to = |gid, routable| local.destination(&end(2, gid, None, routable));
        assert_eq!(to("fec0:0:0:1::2", Some("fec0:0:b:1::2")), Ok(Destination::Local(2)));
        assert_eq!(to("fec0:0:0:1::2", None), Ok(Destination::Local(2)));
        let routable = "fec0:0:c:2::2";
        let routed = Destination::Routed(12, address(routable));
        assert_eq!(to("fec0:0:0:2::2", Some(routable)), Ok(routed));
        assert!(to("fec0:0:0:2::2", None).unwrap_err().contains("different InfiniBand subnets"));
    }

    #[test]
    fn one_partition_with_a_full_member_is_needed() {
        let between = |a, b| {
            let ends = [a, b].map(|key| end(1, "fe80::1", Some(key), None));
            ends[0].destination(&ends[1]).err().unwrap_or_default()
        };
        assert_eq!([between(0x8001, 0x8001), between(0x0001, 0x8001)], ["", ""]);
        assert!(between(0x8001, 0x8002).contains("different partitions"));
        assert!(between(0x7fff, 0x7fff).contains("limited members"));
    }
}
