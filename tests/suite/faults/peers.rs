//! Peers that lack the cluster key, and one that has it, joins a job and then sends nonsense.

use std::io::Write;

use bytemuck::bytes_of;
use fastrand::Rng;
use weft_proto::Rank;
use weft_proto::control::peer::{Arrive, JobName, OpenLink, PeerMessage};
use weft_proto::control::ticket::Ticket;
use weft_proto::wire::record::{self, Body, Header};
use weft_tests::{Bed, Context, Daemon, Result, Route, ensure};
use weftd::peer::Handshake;
use weftd::settings::ClusterKey;

use super::witness::status;
use crate::control::peers::{Peer, forge_handshakes};
use crate::control::raw::Raw;

/// Peers that fall silent in mid-frame before they have proved the key, and cost the daemon little.
pub fn silent_ones(bed: &Bed, daemon: &Daemon) -> Result<Vec<Peer>> {
    const COUNT: u64 = 100;
    const KIB_EACH: u64 = 2;
    if bed.route == Route::Node {
        return Ok(Vec::new());
    }
    let first = Peer::dial(daemon)?;
    let (address, before) = (first.0.peer_addr()?, status(daemon, "RssAnon:")?);
    let silent = |_| {
        let mut peer = Peer(std::net::TcpStream::connect(address)?);
        peer.say(&Handshake::dial()?.1)?;
        peer.hear()?;
        Ok(peer.0.write_all(&256u32.to_le_bytes()).map(|()| peer)?)
    };
    let peers = (0..COUNT).map(silent).collect::<Result<_>>()?;
    let grown = status(daemon, "RssAnon:")?.saturating_sub(before);
    ensure!(grown <= COUNT * KIB_EACH, "{COUNT} silent peers cost {grown} KiB");
    Ok(peers)
}

pub fn break_the_rules(bed: &Bed, daemon: &Daemon) -> Result<()> {
    if bed.route == Route::Node {
        return Ok(());
    }
    forge_handshakes(bed, daemon)?;
    if bed.route != Route::Verbs {
        send_nonsense(bed, daemon)?;
    }
    std::fs::write(bed.key_file()?, "quite another cluster's key")?;
    let stranger = bed.daemon(2, &[])?;
    Raw::attach(&stranger, &daemon.ticket()?, 0, 1)?.ended("a different cluster key").map(drop)
}

fn proved(bed: &Bed, daemon: &Daemon) -> Result<Peer> {
    let (mut peer, (mut handshake, hello)) = (Peer::dial(daemon)?, Handshake::dial()?);
    peer.say(&hello)?;
    let proof = handshake.handle(&ClusterKey::load(&bed.key_file()?)?, peer.hear()?)?;
    peer.say(&proof.context("the dialer answers")?).map(|()| peer)
}

/// A job's rank 0 on `daemon`, and the two connections of a pretended node that has its rank 1.
fn join(bed: &Bed, daemon: &Daemon) -> Result<(Raw, Peer, Peer)> {
    let ticket = daemon.ticket()?;
    let rank = Raw::attach(daemon, &ticket, 0, 2)?;
    let Ticket { key, home } = ticket.parse()?;
    let job = JobName { key: key.0.into(), uid: nix::unistd::geteuid().as_raw() };
    let (mut site, mut link) = (proved(bed, daemon)?, proved(bed, daemon)?);
    // Nobody dials this address, since the pretender makes the only link.
    let (address, fabric) = (home.context("it listens")?.to_string(), "tcp".into());
    site.say(&PeerMessage::Arrive(Arrive {
        job: job.clone(),
        rank: 1,
        size: 2,
        address,
        fabric,
        ..Arrive::default()
    }))?;
    ensure!(matches!(site.hear()?, PeerMessage::Placement(_)));
    site.say(&PeerMessage::Prepared(()))?;
    rank.welcome()?;
    link.say(&PeerMessage::OpenLink(OpenLink { job, from: 1, to: 0, ..OpenLink::default() }))?;
    ensure!(matches!(link.hear()?, PeerMessage::Greeting(_)));
    link.say(&PeerMessage::Greeting(Vec::new()))?;
    ensure!(matches!(link.hear()?, PeerMessage::Ready(())));
    Ok((rank, site, link))
}

/// A piece of a TCP link's stream.
fn piece(kind: u32, len: u32, contents: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes(), &len.to_le_bytes(), contents].concat()
}

fn send_nonsense(bed: &Bed, daemon: &Daemon) -> Result<()> {
    let frame = |kind, len| piece(1, 8, bytes_of(&Header { kind, len, rank: Rank(0) }));
    let mut noise = [0; 1024];
    Rng::with_seed(1).fill(&mut noise);
    let foreign_write =
        [[0, 1].map(u32::to_le_bytes).concat(), vec![0; 8], vec![0xff; 64]].concat();
    for (bytes, cause) in [
        (noise.into(), "the kind of a piece"),
        (piece(1, u32::MAX, &[]), "the length of a piece"),
        (frame(999, 8), "the kind is 999"),
        (frame(record::Put::KIND, 8), "the length is 8"),
        (frame(record::Put::KIND, 4096), "the length is 4096"),
        (piece(2, 64, &foreign_write), "segment 1 of rank 0"),
    ] {
        let (rank, _site, mut link) = join(bed, daemon)?;
        link.0.write_all(&bytes)?;
        rank.ended(cause)?;
    }

    let (rank, mut site, _link) = join(bed, daemon)?;
    site.say(&PeerMessage::Start(()))?;
    rank.ended("out of turn")?;
    let (rank, mut site, _link) = join(bed, daemon)?;
    site.0.write_all(&noise)?;
    rank.ended("lost the daemon").map(drop)
}
