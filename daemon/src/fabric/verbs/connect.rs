//! Making a link: the two ends exchange greetings, and connect their queue pairs.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use weft_proto::Node;
use weft_proto::control::peer::Resume;

use super::Port;
use super::domain::{JobDomain, RailQueues, ShardConnector, no_path};
use super::greeting::{Destination, Greeting, SEQUENCE_MASK};
use super::ibv::{Path, QueuePair};
use super::link::{Link, Negotiated};
use super::transport::Arrival;
use crate::fabric::handover::Handover;
use crate::fabric::{Connector, NewLink};

/// How long the NIC tries on a link that can be made again. It then waits 268 ms for each
/// acknowledgement, which is what a lost packet costs, and still far above a congested round trip.
const RETRY_TIME: Duration = Duration::from_millis(1800);

struct Connecting {
    job: Arc<JobDomain>,
    held: RailQueues,
    port: Port,
    peer: Node,
    /// Until the link starts.
    pair: Option<QueuePair>,
    local: Greeting,
    negotiated: Option<Negotiated>,
    transport: Arc<Handover<Arrival>>,
}

impl Connector for ShardConnector {
    fn link(&self, peer: Node, detour: usize) -> io::Result<Box<dyn NewLink>> {
        let rail = (self.own_rail + detour) % self.job.devices.len();
        let (port, held) = (self.job.port(rail)?, self.queues_on(rail)?);
        let RailQueues { sizes, queues, .. } = &held;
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
            reads: queues.protection.limits.reads.into(),
            window: sizes.window.into(),
            partition_key: port.partition_key.map(|key| key.value.into()),
            routable_gid: port.routable_gid.map(|gid| gid.address.octets().into()),
        };
        let (job, transport, pair) = (self.job.clone(), self.arrivals.clone(), Some(pair));
        Ok(Box::new(Connecting { job, held, port, peer, pair, local, negotiated: None, transport }))
    }
}

impl NewLink for Connecting {
    fn greeting(&self) -> Vec<u8> {
        self.local.encode_to_vec()
    }

    fn connect(&mut self, greeting: &[u8]) -> io::Result<()> {
        let (port, options, local) = (&self.port, &self.job.options, &self.local);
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
            timeout: if self.job.reconnects {
                options.link_timeout.min(RETRY_TIME)
            } else {
                options.link_timeout
            },
        };
        let advice = port.silence_advice();
        let connected = self.pair.iter().try_for_each(|pair| pair.connect(&path));
        // On RoCE the call looks for the neighbour, and fails if there is no way to it.
        connected.map_err(|error| no_path(format!("{error}; {advice}: {ends}")))?;
        let max_message = local.max_message.min(remote.max_message) as usize;
        let (window, send_depth) = (remote.window as u16, self.held.sizes.send_depth);
        self.negotiated = Some(Negotiated { window, send_depth, max_message, ends, advice });
        Ok(())
    }

    fn rail(&self) -> usize {
        self.held.rail
    }

    fn start(mut self: Box<Self>, socket: TcpStream, resume: Option<Resume>) {
        let Some((pair, negotiated)) = self.pair.take().zip(self.negotiated.take()) else {
            return log::error!(
                "the link to node {} was started before it was connected",
                self.peer
            );
        };
        let generation = resume.as_ref().map(|resume| resume.generation);
        let link = Link::new(self.peer, (pair, &self.held), socket, negotiated, generation);
        self.transport.push(Arrival::Link(Box::new(link), resume));
    }
}

impl Drop for Connecting {
    /// The peer may have sent to a connected pair, whose buffers only the transport can give back.
    fn drop(&mut self) {
        if let Some(pair) = self.pair.take().filter(|_| self.negotiated.is_some()) {
            pair.stop();
            self.transport.push(Arrival::Abandoned(self.held.rail, self.peer, pair));
        }
    }
}
