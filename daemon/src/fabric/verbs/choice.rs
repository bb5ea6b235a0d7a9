//! Choosing the device, port and GID.

use std::cmp::Reverse;
use std::net::Ipv6Addr;
use std::{fmt, io};

use super::ibv::{self, Context, Gid, Limits, PortState};

/// What the administrator has fixed, written `DEVICE[:PORT[:GID_INDEX]]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wish<'a> {
    device: Option<&'a str>,
    port: Option<u8>,
    gid: Option<u8>,
}

impl<'a> Wish<'a> {
    pub fn parse(text: &'a str) -> io::Result<Self> {
        let invalid = || {
            let message = format!("the device {text:?} is not DEVICE[:PORT[:GID_INDEX]]");
            io::Error::new(io::ErrorKind::InvalidInput, message)
        };
        let mut parts = text.splitn(3, ':').map(str::trim);
        let device = parts.next().filter(|name| !name.is_empty()).ok_or_else(invalid)?;
        let mut number = || parts.next().map(str::parse).transpose().map_err(|_| invalid());
        Ok(Self { device: Some(device), port: number()?, gid: number()? })
    }
}

/// A usable port, and this node's address on it.
#[derive(Clone, Debug)]
pub struct Choice {
    pub device: String,
    pub limits: Limits,
    pub port: u8,
    pub state: PortState,
    pub gid: Gid,
}

impl Choice {
    /// Each port that `wish` allows, or why it is unusable.
    pub fn survey(wish: Wish) -> Vec<Result<Self, String>> {
        let mut found = Vec::new();
        for name in ibv::device_names() {
            if wish.device.is_none_or(|wished| wished == name) {
                let ports = ports_of(&name, wish).unwrap_or_else(|error| vec![Err(error)]);
                let named = |error| format!("{name}: {error}");
                found.extend(ports.into_iter().map(|port| port.map_err(named)));
            }
        }
        found
    }

    /// The best port that meets `wish`. If there is none, the error says what is wrong with each.
    pub fn best(wish: Wish) -> io::Result<Self> {
        let ports = Self::survey(wish);
        let best =
            ports.iter().flatten().min_by_key(|it| (it.state.ethernet, Reverse(it.state.speed)));
        best.cloned().ok_or_else(|| {
            let all = ibv::device_names();
            let reasons: Vec<_> = ports.iter().filter_map(|port| port.clone().err()).collect();
            let message = match wish.device {
                _ if !reasons.is_empty() => format!("no usable RDMA port ({})", reasons.join("; ")),
                Some(name) if !all.is_empty() => {
                    format!("no RDMA device {name:?}; this machine has {}", all.join(", "))
                }
                _ => "no RDMA device: this machine has neither InfiniBand nor RoCE".into(),
            };
            io::Error::new(io::ErrorKind::NotFound, message)
        })
    }

    /// The same port as it is now: a LID, an MTU or the index of a GID may change under a daemon.
    pub fn refresh(&self, context: &Context, wish: Wish) -> io::Result<Self> {
        on_port(context, &self.device, self.limits, self.port, wish)
            .map_err(|error| io::Error::other(format!("{}: {error}", self.device)))
    }
}

fn ports_of(device: &str, wish: Wish) -> io::Result<Vec<io::Result<Choice>>> {
    let context = Context::open(device).map_err(|error| {
        let advice = "let weftd read and write /dev/infiniband/uverbs*";
        io::Error::new(error.kind(), format!("{error}; {advice}"))
    })?;
    let limits = context.limits()?;
    if limits.receives == 0 {
        return Err(io::Error::other("it has no shared receive queues"));
    }
    let ports = match wish.port {
        None => 1..=limits.ports,
        Some(port) if (1..=limits.ports).contains(&port) => port..=port,
        Some(port) => return Err(io::Error::other(format!("it has no port {port}"))),
    };
    Ok(ports.map(|port| on_port(&context, device, limits, port, wish)).collect())
}

fn on_port(
    context: &Context,
    device: &str,
    limits: Limits,
    port: u8,
    wish: Wish,
) -> io::Result<Choice> {
    let unusable = |why: &str| io::Error::other(format!("port {port} {why}"));
    let state = context.port(port)?;
    if !state.active {
        return Err(unusable(match state.ethernet {
            true => "is down; check its cable and `ip link`",
            false => "is not active; check its cable and the subnet manager",
        }));
    }
    let gid = match wish.gid {
        None if state.ethernet => {
            let indices = (0..=u8::MAX).take(state.gids as usize);
            routable(indices.filter_map(|index| context.gid(port, index)))
                .ok_or_else(|| unusable("has no RoCE v2 GID; give its interface an IP address"))
        }
        index => {
            let index = index.unwrap_or(0);
            context
                .gid(port, index)
                .ok_or_else(|| unusable(&format!("has no GID at index {index}")))
        }
    }?;
    Ok(Choice { device: device.into(), limits, port, state, gid })
}

/// The RoCE v2 GID that peers are likeliest to reach: IPv4, then IPv6, then link-local ones.
fn routable(gids: impl Iterator<Item = Gid>) -> Option<Gid> {
    gids.filter(|gid| gid.roce_v2).min_by_key(|gid| match gid.address.to_ipv4_mapped() {
        Some(address) => (address.is_link_local(), false),
        None => (gid.address.is_unicast_link_local(), true),
    })
}

/// A port's address, for people.
pub fn address(ethernet: bool, lid: u16, gid: Ipv6Addr) -> String {
    if ethernet { format!("GID {gid}") } else { format!("LID {lid}, GID {gid}") }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, port, state, gid, .. } = self;
        let kind = match (state.ethernet, gid.roce_v2) {
            (false, _) => "InfiniBand",
            (true, false) => "RoCE v1",
            (true, true) => "RoCE v2",
        };
        let address = address(state.ethernet, state.lid, gid.address);
        write!(
            f,
            "{device} port {port}, {kind}, {address} at index {}, MTU {}",
            gid.index, state.mtu
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gid_is_chosen_by_type_and_not_by_index() {
        let table = [
            ("fe80::1", false),
            ("fe80::1", true),
            ("::ffff:169.254.0.1", true),
            ("2001:db8::1", true),
            ("::ffff:192.0.2.1", false),
            ("::ffff:192.0.2.1", true),
        ];
        let chosen = |len| {
            let gids = (0..).zip(&table[..len]).map(|(index, &(address, roce_v2))| Gid {
                index,
                address: address.parse().unwrap(),
                roce_v2,
            });
            routable(gids).map(|gid| gid.index)
        };
        assert_eq!([1, 2, 4, 5, 6].map(chosen), [None, Some(1), Some(3), Some(3), Some(5)]);
    }

    #[test]
    fn a_wish_names_a_device_and_perhaps_a_port_and_a_gid() {
        assert_eq!(
            Wish::parse(" mlx5_0 ").unwrap(),
            Wish { device: Some("mlx5_0"), ..Wish::default() }
        );
        let full = Wish { device: Some("mlx5_0"), port: Some(1), gid: Some(3) };
        assert_eq!(Wish::parse("mlx5_0: 1 :3").unwrap(), full);
        for text in ["", ":1", "mlx5_0:", "mlx5_0:one", "mlx5_0:1:256", "mlx5_0:1:2:3"] {
            assert_eq!(Wish::parse(text).unwrap_err().kind(), io::ErrorKind::InvalidInput);
        }
    }
}
