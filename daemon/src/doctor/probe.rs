//! A real round trip between two daemons: the key, a link of the fabric, and verified data.
//!
//! Each end runs on a thread of its own with a [`ProbeNode`], so a probe touches no job.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use weft_proto::Node;
use weft_proto::control::attach::Abort;
use weft_proto::control::peer::{MAX_HANDSHAKE_FRAME, PeerMessage, Probe};
use weft_proto::wire::record::{Read, Write};

use super::{Doctor, ProbeNode};
use crate::fabric::Fabric;
use crate::peer::{Handshake, MessageStream};
use crate::settings::Cluster;
use crate::text::printable;

/// How long one step may take.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
/// The bytes that a probe copies: enough to fill many packets, whatever the MTU.
const LEN: usize = 64 << 10;
const PINGS: usize = 15;
const MAX_FRAME: usize = 4096;

impl Doctor {
    /// Probes the daemon at `address` through this node's fabric number `rail`.
    pub(super) fn probe(
        &self,
        cluster: &Cluster,
        address: SocketAddr,
        rail: u32,
    ) -> io::Result<String> {
        let mut wire = dial(cluster, address)?;
        let fabric = self.fabric(rail)?;
        wire.send(PeerMessage::Probe(introduction(fabric, rail)));
        let PeerMessage::Probe(remote) = receive(&mut wire, MAX_FRAME)? else {
            return Err(out_of_turn());
        };
        let ends = format!(
            "this end is {}; the other is {}",
            fabric.describe(),
            printable(&remote.description, MAX_FRAME)
        );
        let mut end = self.join(wire, fabric, &remote, Node(0))?;
        let explain = |silence: String| {
            let ends = &ends;
            move |error: io::Error| match error.kind() {
                io::ErrorKind::TimedOut => io::Error::other(format!("{silence}: {ends}")),
                _ => error,
            }
        };
        let time = median_round_trip(&mut end).map_err(explain(format!(
            "the link was made, but carries nothing; {}",
            fabric.silence_advice()
        )))?;
        copy_there_and_back(&mut end).map_err(explain(
            "small packets arrive, but full ones do not; give both ends and every switch between \
             them the same MTU"
                .into(),
        ))?;
        let (name, size) = (fabric.name(), LEN >> 10);
        Ok(format!("{address} over {name}: round trip {time:.1?}, {size} KiB verified both ways"))
    }

    /// Serves a probe from a daemon that has proved the key, until that one hangs up.
    pub fn serve_probe(&self, socket: TcpStream, remote: &Probe) -> io::Result<()> {
        let (mut wire, fabric) = (blocking(socket)?, self.fabric(remote.rail)?);
        wire.send(PeerMessage::Probe(introduction(fabric, remote.rail)));
        let mut end = self.join(wire, fabric, remote, Node(1))?;
        end.timeout = 3 * STEP_TIMEOUT;
        end.await_fault();
        Ok(())
    }

    fn fabric(&self, rail: u32) -> io::Result<&dyn Fabric> {
        let index = (rail as usize).checked_rem(self.fabrics.len());
        index.map(|index| &*self.fabrics[index]).ok_or_else(|| io::Error::other("it has no fabric"))
    }

    /// Makes this end of the link. The other end hears why, if that fails.
    fn join(
        &self,
        mut wire: MessageStream,
        fabric: &dyn Fabric,
        remote: &Probe,
        node: Node,
    ) -> io::Result<ProbeNode> {
        if remote.fabric != fabric.name() {
            let (local, remote) = (fabric.name(), printable(&remote.fabric, 16));
            let cause =
                format!("it uses {remote} and this node {local}; give both the same `fabric`");
            return Err(io::Error::other(cause));
        }
        let mut connect = || {
            let end = ProbeNode::new(fabric, self.driver, (node, 2), 2 * LEN)?;
            let mut link = end.link()?;
            wire.send(PeerMessage::Greeting(link.greeting()));
            let PeerMessage::Greeting(remote) = receive(&mut wire, MAX_FRAME)? else {
                return Err(out_of_turn());
            };
            link.connect(&remote)?;
            wire.send(PeerMessage::Ready(()));
            let PeerMessage::Ready(()) = receive(&mut wire, MAX_FRAME)? else {
                return Err(out_of_turn());
            };
            Ok((end, link))
        };
        match connect() {
            Ok((mut end, link)) => {
                end.timeout = STEP_TIMEOUT;
                end.start(link, wire.socket.into()).map(|()| end)
            }
            Err(error) => {
                wire.send(PeerMessage::End(Abort {
                    reason: error.to_string(),
                    ..Abort::default()
                }));
                // Closing over an unread greeting would reset the connection, and hide the reason.
                let _ = wire.receive(MAX_FRAME);
                Err(error)
            }
        }
    }
}

fn introduction(fabric: &dyn Fabric, rail: u32) -> Probe {
    Probe { fabric: fabric.name().into(), description: fabric.describe(), rail }
}

fn dial(cluster: &Cluster, address: SocketAddr) -> io::Result<MessageStream> {
    if !cluster.allows(address.ip()) {
        return Err(io::Error::other("it lies outside this daemon's networks; add it to `allow`"));
    }
    let socket = TcpStream::connect_timeout(&address, STEP_TIMEOUT).map_err(|error| {
        io::Error::other(format!(
            "{error}; check that weftd runs there, its `listen`, and firewalls"
        ))
    })?;
    let mut wire = blocking(socket)?;
    let (mut handshake, hello) = Handshake::dial()?;
    wire.send(hello);
    let challenge = receive(&mut wire, MAX_HANDSHAKE_FRAME).map_err(|error| {
        io::Error::other(format!("{error}; check that its `allow` includes this node"))
    })?;
    let proof = handshake.handle(&cluster.key, challenge).map_err(|error| {
        io::Error::other(format!("{error}; copy one key file to every node, and reload weftd"))
    })?;
    proof.into_iter().for_each(|proof| wire.send(proof));
    Ok(wire)
}

fn blocking(socket: TcpStream) -> io::Result<MessageStream> {
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(STEP_TIMEOUT))?;
    socket.set_write_timeout(Some(STEP_TIMEOUT))?;
    MessageStream::new(mio::net::TcpStream::from_std(socket), 3 * STEP_TIMEOUT)
}

fn receive(wire: &mut MessageStream, limit: usize) -> io::Result<PeerMessage> {
    match wire.receive(limit).map(|envelope| envelope.message) {
        Ok(Some(PeerMessage::End(refusal))) => {
            Err(io::Error::other(format!("it says: {}", printable(&refusal.reason, MAX_FRAME))))
        }
        Ok(message) => message.ok_or_else(out_of_turn),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Err(io::Error::other(format!("it did not answer within {STEP_TIMEOUT:?}")))
        }
        Err(error) => Err(error),
    }
}

fn out_of_turn() -> io::Error {
    io::Error::other("it spoke out of turn")
}

fn median_round_trip(end: &mut ProbeNode) -> io::Result<Duration> {
    let mut times = [Duration::ZERO; PINGS];
    for time in &mut times {
        let start = Instant::now();
        end.quiet(0)?;
        *time = start.elapsed();
    }
    Ok(*times.select_nth_unstable(PINGS / 2).1)
}

fn copy_there_and_back(end: &mut ProbeNode) -> io::Result<()> {
    let mut data = vec![0; LEN];
    getrandom::fill(&mut data).map_err(io::Error::other)?;
    end.data.bytes().write(0, &data);
    end.open_remote_data()?;
    end.submit(Write { bulk: end.bulk(0, 0, LEN, false) }, &[])?;
    end.quiet(1)?;
    end.submit(Read { bulk: end.bulk(LEN, 0, LEN, false) }, &[])?;
    end.await_answers(1)?;
    match end.read(LEN, LEN) == data {
        true => Ok(()),
        false => Err(io::Error::other("data came back changed; suspect the NIC or its driver")),
    }
}
