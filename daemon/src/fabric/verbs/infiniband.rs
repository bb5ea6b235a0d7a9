//! What InfiniBand has and RoCE has not: partitions, and routers between subnets.

use std::net::Ipv6Addr;

use derive_more::Display;

/// Where the subnet manager puts the GID that routers know.
pub const ROUTABLE_GID_INDEX: u8 = 1;

pub const LIMITED_MEMBER_ADVICE: &str = "two limited members of a partition cannot reach each \
    other, so have the subnet manager make the nodes full members, or set `partition-key`";

/// The top bit of a partition key. The others name the partition.
const FULL_MEMBER: u16 = 0x8000;

/// An entry in a port's table of partition keys (P_Keys).
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
#[display("{value:#06x}")]
pub struct PartitionKey {
    pub index: u16,
    pub value: u16,
}

impl PartitionKey {
    /// The first key with full membership, or else the first, among those of the `wanted` partition.
    pub fn choose(mut table: Vec<Self>, wanted: Option<u16>) -> Result<Self, String> {
        table.retain(|key| key.partition() != 0);
        let keys = table.iter().copied();
        let candidates =
            keys.filter(|key| wanted.is_none_or(|it| it & !FULL_MEMBER == key.partition()));
        candidates.min_by_key(|key| !key.is_full_member()).ok_or_else(|| match wanted {
            Some(wanted) if !table.is_empty() => {
                let keys: Vec<_> = table.iter().map(Self::to_string).collect();
                format!("lacks the `partition-key` {wanted:#06x}; it has {}", keys.join(", "))
            }
            _ => "is in no partition; check the subnet manager".into(),
        })
    }

    pub fn partition(self) -> u16 {
        self.value & !FULL_MEMBER
    }

    pub fn is_full_member(self) -> bool {
        self.value & FULL_MEMBER != 0
    }
}

/// The LID to which other subnets send what is meant for `gid`: its floating LID (FLID), which a
/// router answers. A routable GID's prefix is `fec0:0:FLID:SUBNET`.
pub fn router_lid(gid: Ipv6Addr) -> Option<u16> {
    match gid.segments() {
        [0xfec0, 0, lid, ..] if lid != 0 => Some(lid),
        _ => None,
    }
}

/// A GID's subnet prefix, without the router's LID, which may differ within one subnet.
pub fn subnet(gid: Ipv6Addr) -> Ipv6Addr {
    let [a, b, c, d, ..] = gid.segments();
    Ipv6Addr::new(a, b, if router_lid(gid).is_some() { 0 } else { c }, d, 0, 0, 0, 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_membership_is_preferred_within_the_wanted_partition() {
        let choose = |values: &[u16], wanted| {
            let table = (0..).zip(values).map(|(index, &value)| PartitionKey { index, value });
            PartitionKey::choose(table.collect(), wanted).map(|key| key.index)
        };
        let table = [0x7fff, 0x8000, 0x0002, 0x8001, 0x8002];
        assert_eq!(choose(&table, None), Ok(3));
        assert_eq!(choose(&table[..3], None), Ok(0));
        assert_eq!([2, 0x8002, 0xffff].map(|it| choose(&table, Some(it))), [Ok(4), Ok(4), Ok(0)]);
        let missing = choose(&table[..3], Some(0x8001)).unwrap_err();
        assert_eq!(missing, "lacks the `partition-key` 0x8001; it has 0x7fff, 0x0002");
        assert!(choose(&[0, 0x8000], None).unwrap_err().contains("no partition"));
    }
}
