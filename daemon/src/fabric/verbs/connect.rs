//! Making a link: the greeting that two ends exchange, and the connection of their queue pairs.

use std::io;
use std::net::{Ipv6Addr, TcpStream};

use prost::Message;
use weft_proto::Node;

use super::Share;
use super::choice;
use super::ibv::{Path, QueuePair};
use super::link::{Link, Terms};
use crate::fabric::NewLink;

/// Packet sequence numbers have 24 bits.
const SEQUENCE_MASK: u32 = 0xff_ffff;

#[derive(Clone, PartialEq, Message)]
struct Greeting {
    #[prost(uint32, tag = "1")]
    pair: u32,
    /// Random, so that packets for an earlier pair of the same number are not taken.
    #[prost(uint32, tag = "2")]
    first_sequence: u32,
    #[prost(bool, tag = "3")]
    ethernet: bool,
    /// Whether this end must be addressed by GID.
    #[prost(bool, tag = "4")]
    global: bool,
    #[prost(uint32, tag = "5")]
    lid: u32,
    #[prost(bytes, tag = "6")]
    gid: Vec<u8>,
    #[prost(uint32, tag = "7")]
    mtu: u32,
    #[prost(uint32, tag = "8")]
    max_message: u32,
    #[prost(uint32, tag = "9")]
    reads: u32,
    /// The frames for which this end keeps buffers.
    #[prost(uint32, tag = "10")]
    window: u32,
}

pub(super) struct Connecting {
    share: Share,
    peer: Node,
    pair: QueuePair,
    near: Greeting,
    terms: Option<Terms>,
}

impl Connecting {
    pub fn new(share: &Share, peer: Node) -> io::Result<Self> {
        let Share { choice, budget, queues, .. } = share;
        let pair = QueuePair::new(queues, choice.port, budget.send_depth)?;
        let near = Greeting {
            pair: pair.number(),
            first_sequence: getrandom::u32().map_err(io::Error::other)? & SEQUENCE_MASK,
            ethernet: choice.state.ethernet,
            global: choice.state.global,
            lid: choice.state.lid.into(),
            gid: choice.gid.address.octets().into(),
            mtu: choice.state.mtu,
            max_message: choice.state.max_message,
            reads: choice.limits.reads.into(),
            window: budget.window.into(),
        };
        Ok(Self { share: share.clone(), peer, pair, near, terms: None })
    }
}

impl NewLink for Connecting {
    fn greeting(&self) -> Vec<u8> {
        self.near.encode_to_vec()
    }

    fn connect(&mut self, greeting: &[u8]) -> io::Result<()> {
        let malformed = || io::Error::other("the peer's verbs greeting is malformed");
        let (near, far) = (&self.near, Greeting::decode(greeting).map_err(|_| malformed())?);
        let far_gid = Ipv6Addr::from(<[u8; 16]>::try_from(&*far.gid).map_err(|_| malformed())?);
        let (Ok(far_lid), Ok(window @ 1..), 1.., 256.., 4096..) =
            (far.lid.try_into(), far.window.try_into(), far.reads, far.mtu, far.max_message)
        else {
            return Err(malformed());
        };

        let Share { choice, patience, .. } = &self.share;
        let ends = format!(
            "this end is {choice}; the other is {}",
            choice::address(far.ethernet, far_lid, far_gid)
        );
        let near_gid = choice.gid.address;
        if near.ethernet != far.ethernet {
            return Err(io::Error::other(format!("InfiniBand cannot reach RoCE: {ends}")));
        }
        if near_gid.to_ipv4_mapped().is_some() != far_gid.to_ipv4_mapped().is_some() {
            return Err(io::Error::other(format!("an IPv4 GID cannot reach an IPv6 one: {ends}")));
        }
        let other_subnet = near_gid.segments()[..4] != far_gid.segments()[..4];
        let path = Path {
            far_pair: far.pair,
            far_lid,
            gids: (near.global || far.global || other_subnet)
                .then_some((choice.gid.index, far_gid)),
            sequences: (near.first_sequence, far.first_sequence & SEQUENCE_MASK),
            mtu: near.mtu.min(far.mtu),
            reads: near.reads.min(far.reads) as u8,
            patience: *patience,
        };
        self.pair.connect(&path).map_err(|error| {
            io::Error::other(format!("{error}; can these GIDs reach each other? {ends}"))
        })?;
        let max_message = near.max_message.min(far.max_message) as usize;
        self.terms = Some(Terms { window, max_message, ends });
        Ok(())
    }

    fn start(self: Box<Self>, socket: TcpStream) {
        let Self { share, peer, pair, terms, .. } = *self;
        let Some(terms) = terms else {
            return log::error!("the link to node {peer} was started before it was connected");
        };
        // The transport is gone only if the job is.
        let _ = share.started.send(Link::new(peer, pair, socket, share.budget.send_depth, terms));
    }
}
