//! The mutual proof of the cluster key. It does no I/O.
//!
//! Each proof covers both sides' fresh nonces and the prover's role, so it is of no use on another
//! connection or when reflected.

use std::io;

use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use weft_proto::control::peer::{Hello, PeerMessage, VERSION};

use crate::settings::ClusterKey;

const NONCE_LEN: usize = 32;
const DIALER: &str = "weft dialer";
const ACCEPTOR: &str = "weft acceptor";
const WRONG_KEY: &str = "it holds a different cluster key";

/// One side of a connection's opening.
#[derive(Serialize, Deserialize)]
pub struct Handshake(State);

#[derive(Serialize, Deserialize)]
enum State {
    Dialled(Hello),
    Accepted,
    Challenged { dialer: Hello, acceptor: Hello },
    Proved,
}

impl Handshake {
    /// The dialer's side, and what it says first.
    pub fn dial() -> io::Result<(Self, PeerMessage)> {
        let hello = challenge()?;
        Ok((Self(State::Dialled(hello.clone())), PeerMessage::Hello(hello)))
    }

    /// The acceptor's side.
    pub fn accept() -> Self {
        Self(State::Accepted)
    }

    /// Whether the other side has proved the key.
    pub fn is_proved(&self) -> bool {
        matches!(self.0, State::Proved)
    }

    /// Takes the other side's next message, and returns the reply.
    pub fn handle(
        &mut self,
        key: &ClusterKey,
        message: PeerMessage,
    ) -> io::Result<Option<PeerMessage>> {
        let wrong_key = |_| io::Error::other(WRONG_KEY);
        let (next, reply) = match (&self.0, message) {
            (State::Accepted, PeerMessage::Hello(dialer)) => {
                check(&dialer)?;
                let mut acceptor = challenge()?;
                acceptor.proof = seal(proof(key, ACCEPTOR, &dialer, &acceptor));
                let reply = PeerMessage::Hello(acceptor.clone());
                (State::Challenged { dialer, acceptor }, Some(reply))
            }
            (State::Dialled(dialer), PeerMessage::Hello(acceptor)) => {
                check(&acceptor)?;
                let expected = proof(key, ACCEPTOR, dialer, &acceptor);
                expected.verify_slice(&acceptor.proof).map_err(wrong_key)?;
                let reply = PeerMessage::Proof(seal(proof(key, DIALER, dialer, &acceptor)));
                (State::Proved, Some(reply))
            }
            (State::Challenged { dialer, acceptor }, PeerMessage::Proof(given)) => {
                proof(key, DIALER, dialer, acceptor).verify_slice(&given).map_err(wrong_key)?;
                (State::Proved, None)
            }
            _ => return Err(io::Error::other("it spoke before proving the cluster key")),
        };
        self.0 = next;
        Ok(reply)
    }
}

fn challenge() -> io::Result<Hello> {
    let mut nonce = vec![0; NONCE_LEN];
    getrandom::fill(&mut nonce).map_err(io::Error::other)?;
    Ok(Hello { version: VERSION, nonce, proof: Vec::new() })
}

fn check(hello: &Hello) -> io::Result<()> {
    if hello.version == 0 || hello.nonce.len() != NONCE_LEN {
        return Err(io::Error::other("its challenge is malformed"));
    }
    Ok(())
}

fn proof(key: &ClusterKey, role: &str, dialer: &Hello, acceptor: &Hello) -> Hmac<Sha256> {
    let mut mac = key.mac().chain_update(role);
    for hello in [dialer, acceptor] {
        mac.update(&hello.version.to_le_bytes());
        mac.update(&hello.nonce);
    }
    mac
}

fn seal(mac: Hmac<Sha256>) -> Vec<u8> {
    mac.finalize().into_bytes().to_vec()
}
