//! Who may talk to a daemon as a peer.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use prost::Message;
use weft_proto::control::peer::{Envelope, OpenLink, PeerMessage};
use weft_proto::control::ticket::Ticket;
use weft_tests::{Bed, Context, Daemon, Result, Route, Suite, bail, ensure};
use weftd::peer::Handshake;
use weftd::settings::ClusterKey;

use super::raw::{self, Raw};

pub fn cases(suite: &mut Suite) {
    suite.test("wrong_key", wrong_key).routes(&[Route::TcpMio]);
    suite.test("silent_peer", silent_peer).routes(&[Route::TcpMio]);
    suite.test("allowed_networks", allowed_networks).routes(&[Route::TcpMio]);
}

pub struct Peer(pub TcpStream);

impl Peer {
    pub fn dial(daemon: &Daemon) -> Result<Self> {
        let home: Option<SocketAddr> = daemon.ticket()?.parse::<Ticket>()?.home;
        let socket = TcpStream::connect(home.context("the daemon listens")?)?;
        socket.set_read_timeout(Some(Duration::from_secs(100)))?;
        Ok(Self(socket))
    }

    pub fn say(&mut self, say: &PeerMessage) -> Result<()> {
        let frame = Envelope { message: Some(say.clone()) }.encode_to_vec();
        Ok(self.0.write_all(&[&(frame.len() as u32).to_le_bytes(), &frame[..]].concat())?)
    }

    pub fn hear(&mut self) -> Result<PeerMessage> {
        let mut len = [0; 4];
        self.0.read_exact(&mut len)?;
        let mut frame = vec![0; u32::from_le_bytes(len) as usize];
        self.0.read_exact(&mut frame)?;
        Envelope::decode(&frame[..])?.message.context("a known message")
    }

    fn await_drop(mut self) -> Result<()> {
        match self.0.read(&mut [0]).map_err(|error| error.kind()) {
            Ok(0) | Err(ErrorKind::ConnectionReset) => Ok(()),
            other => bail!("expected the daemon to hang up, not {other:?}"),
        }
    }
}

fn wrong_key(bed: &Bed) -> Result<()> {
    let home = bed.daemon(0, &[])?;
    std::fs::write(bed.key_file()?, "quite another cluster's key")?;
    let stranger = bed.daemon(1, &[])?;
    Raw::attach(&stranger, &home.ticket()?, 0, 1)?.ended("a different cluster key")?;

    std::fs::set_permissions(bed.key_file()?, PermissionsExt::from_mode(0o644))?;
    let refusal = bed.daemon(2, &[]).err().context("a readable key is refused")?;
    raw::contains(&format!("{refusal:#}"), "mode 644 opens it to others")
}

/// Replays, reflects and skips the proof of the key.
pub fn forge_handshakes(bed: &Bed, daemon: &Daemon) -> Result<()> {
    let request = PeerMessage::OpenLink(OpenLink::default());
    let (mut ours, hello) = Handshake::dial()?;
    let mut honest = Peer::dial(daemon)?;
    honest.say(&hello)?;
    let proof = ours.handle(&ClusterKey::load(&bed.key_file()?)?, honest.hear()?)?;
    let proof = proof.context("the dialer answers")?;
    honest.say(&proof)?;
    honest.say(&request)?;
    ensure!(matches!(honest.hear()?, PeerMessage::End(_)), "a proved peer gets an answer");

    for reflect in [false, true] {
        let mut forger = Peer::dial(daemon)?;
        forger.say(&hello)?;
        let PeerMessage::Hello(challenge) = forger.hear()? else { bail!("no challenge") };
        forger.say(&if reflect { PeerMessage::Proof(challenge.proof) } else { proof.clone() })?;
        forger.await_drop()?;
    }
    let mut hasty = Peer::dial(daemon)?;
    hasty.say(&request)?;
    hasty.await_drop()?;
    let mut greedy = Peer::dial(daemon)?;
    greedy.0.write_all(&1000u32.to_le_bytes())?;
    greedy.await_drop()
}

fn silent_peer(bed: &Bed) -> Result<()> {
    let daemon = bed.daemon(0, &["--link-timeout", "1s", "--log-level", "warn"])?;
    Peer::dial(&daemon)?.await_drop()?;
    daemon.process.await_output("no proof of the key: it did not answer in time").map(drop)
}

fn allowed_networks(bed: &Bed) -> Result<()> {
    let (open, closed) = (bed.daemon(0, &[])?, bed.daemon(1, &["--allow", "127.9.0.0/16"])?);
    Raw::attach(&closed, &open.ticket()?, 0, 1)?.refusal("outside its allowed networks")?;
    Raw::attach(&open, &closed.ticket()?, 0, 1)?.ended("cannot reach the job's home").map(drop)
}
