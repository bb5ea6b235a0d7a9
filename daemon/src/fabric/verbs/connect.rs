//! Making a link: the two ends exchange greetings, and connect their queue pairs.

use std::io;
use std::net::TcpStream;

use prost::Message;
use weft_proto::Node;

use super::greeting::{Destination, Greeting, SEQUENCE_MASK};
use super::ibv::{Path, QueuePair};
use super::link::{Link, Negotiated};
use super::{JobDevice, JobDomain};
use crate::fabric::NewLink;

pub(super) struct Connecting {
    domain: JobDomain,
    peer: Node,
    pair: QueuePair,
    local: Greeting,
    negotiated: Option<Negotiated>,
}

impl Connecting {
    pub fn new(domain: &JobDomain, peer: Node) -> io::Result<Self> {
        let JobDomain { device: JobDevice { port, .. }, sizes, queues, .. } = domain;
        let pair = QueuePair::new(queues, sizes.send_depth, sizes.link_receives())?;
        let local = Greeting {
            pair: pair.number(),
            first_sequence: getrandom::u32().map_err(io::Error::other)? & SEQUENCE_MASK,
            ethernet: port.state.ethernet,
            global: port.state.global,
            lid: port.state.lid.into(),
            gid: port.gid.address.octets().into(),
            mtu: port.state.mtu,
            max_message: port.state.max_message,
            reads: port.limits.reads.into(),
            window: sizes.window.into(),
            partition_key: port.partition_key.map(|key| key.value.into()),
            routable_gid: port.routable_gid.map(|gid| gid.address.octets().into()),
        };
        Ok(Self { domain: domain.clone(), peer, pair, local, negotiated: None })
    }
}

impl NewLink for Connecting {
    fn greeting(&self) -> Vec<u8> {
        self.local.encode_to_vec()
    }

    fn connect(&mut self, greeting: &[u8]) -> io::Result<()> {
        let (JobDevice { port, options, .. }, local) = (&self.domain.device, &self.local);
        let remote = Greeting::parse(greeting)
            .ok_or_else(|| io::Error::other("the peer's verbs greeting is malformed"))?;
        let mut ends = format!("this end is {port}; the other is {remote}");
        let destination = local.destination(&remote);
        let (remote_lid, gids) = match destination {
            Ok(Destination::Local(lid)) => (lid, None),
            Ok(Destination::Global(lid, gid)) => (lid, Some((port.gid.index, gid))),
            Ok(Destination::Routed(lid, gid)) => (lid, port.routable_gid.map(|it| (it.index, gid))),
            Err(cause) => return Err(io::Error::other(format!("{cause}: {ends}"))),
        };
        let mut partition_index = port.partition_key.map_or(0, |key| key.index);
        if partition_index != 0 && remote.partition_key.is_none() && options.partition.is_none() {
            partition_index = 0;
            ends += "; its daemon is of release 0.1, so both use their ports' first partition key";
        }
        let path = Path {
            port: port.number,
            partition_index,
            service_level: port.service_level,
            traffic_class: port.traffic_class,
            remote_pair: remote.pair,
            remote_lid,
            gids,
            sequences: (local.first_sequence, remote.first_sequence & SEQUENCE_MASK),
            mtu: local.mtu.min(remote.mtu),
            reads: local.reads.min(remote.reads) as u8,
            timeout: options.link_timeout,
        };
        let advice = port.silence_advice();
        let connected = self.pair.connect(&path);
        connected.map_err(|error| io::Error::other(format!("{error}; {advice}: {ends}")))?;
        let max_message = local.max_message.min(remote.max_message) as usize;
        let (window, send_depth) = (remote.window as u16, self.domain.sizes.send_depth);
        self.negotiated = Some(Negotiated { window, send_depth, max_message, ends, advice });
        Ok(())
    }

    fn start(self: Box<Self>, socket: TcpStream) {
        let Self { domain, peer, pair, negotiated, .. } = *self;
        let Some(negotiated) = negotiated else {
            return log::error!("the link to node {peer} was started before it was connected");
        };
        // The transport is gone only if the job is.
        let _ = domain.started.send(Link::new(peer, pair, socket, negotiated));
    }
}
