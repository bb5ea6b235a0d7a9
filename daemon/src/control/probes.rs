//! Probes from other daemons' doctors, each of which is served on a thread of its own.

use std::sync::Arc;

use weft_proto::control::peer::{PeerMessage, Probe};

use super::Control;
use super::registry::failure;
use super::table::Key;

/// The most threads that hold the doctor at once.
const MAX_PROBES: usize = 8;

impl Control {
    pub(super) fn accept_probe(&mut self, key: Key, probe: Probe) {
        if Arc::strong_count(&self.doctor) > MAX_PROBES {
            return self.part(key, Some(PeerMessage::End(failure("it is busy with other probes"))));
        }
        let (Some(peer), doctor) = (self.remove_peer(key), self.doctor.clone()) else { return };
        let serving = self.events.unwatch(&peer.wire.socket).and_then(|()| {
            std::thread::Builder::new().name("probe".into()).spawn(move || {
                if let Err(error) = doctor.serve_probe(peer.wire.socket.into(), &probe) {
                    log::info!("a peer's probe failed: {error}");
                }
            })
        });
        if let Err(error) = serving {
            log::warn!("cannot serve a probe: {error}");
        }
    }
}
