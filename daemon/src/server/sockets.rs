//! The daemon's listening sockets. They stay open across a reload, so that no connection is refused.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use nix::sys::socket::SockType;
use serde::{Deserialize, Serialize};
use tempfile::TempPath;
use weft_proto::control::admin::socket_beside;

use super::systemd::Activated;
use crate::listener;
use crate::settings::Settings;
use crate::state::Descriptor;

#[derive(Serialize, Deserialize)]
pub struct Sockets {
    pub clients: Descriptor,
    pub admin: Descriptor,
    /// Whether a socket unit holds the clients' socket, which then outlives this process.
    pub is_activated: bool,
    /// The setting `socket`.
    path: PathBuf,
    /// The names that the daemon has made.
    files: Vec<PathBuf>,
    /// By purpose, each with its address as the settings give it.
    tcp: BTreeMap<String, (SocketAddr, Descriptor)>,
    /// Those of the predecessor, until the settings have claimed what they still need.
    #[serde(skip)]
    inherited: BTreeMap<String, (SocketAddr, Descriptor)>,
    /// Removes the names when the daemon ends.
    #[serde(skip)]
    owned: Vec<TempPath>,
}

impl Sockets {
    /// Takes the Unix sockets of a socket unit, or makes them.
    pub fn open(settings: &Settings) -> io::Result<Self> {
        let activated = Activated::take()?;
        let mode = if settings.private { 0o600 } else { 0o666 };
        let (mut files, mut owned, is_activated) =
            (Vec::new(), Vec::new(), activated.clients.is_some());
        let mut listen = |activated: Option<_>, path: &Path, kind| match activated {
            Some(socket) => Ok(Descriptor(socket)),
            None => listener::listen(path, kind, mode).map(|(socket, file)| {
                files.push(path.into());
                owned.push(file);
                Descriptor(socket)
            }),
        };
        let clients = listen(activated.clients, &settings.socket, SockType::SeqPacket)?;
        let admin = listen(activated.admin, &socket_beside(&settings.socket), SockType::Stream)?;
        let (path, (tcp, inherited)) = (settings.socket.clone(), Default::default());
        Ok(Self { clients, admin, is_activated, path, files, tcp, inherited, owned })
    }

    /// Takes a predecessor's sockets.
    pub fn inherit(mut self, settings: &Settings) -> io::Result<Self> {
        if self.path != settings.socket {
            return Err(io::Error::other("only a restart can change `socket`"));
        }
        self.inherited = std::mem::take(&mut self.tcp);
        Ok(self)
    }

    /// A listener at `address` for what `purpose` names.
    pub fn listen_on(&mut self, address: SocketAddr, purpose: &str) -> io::Result<TcpListener> {
        let listener = match self.inherited.remove(purpose) {
            Some((known, Descriptor(listener))) if known == address => listener.into(),
            _ => listener::listen_on(address, purpose)?,
        };
        self.tcp.insert(purpose.into(), (address, Descriptor(listener.try_clone()?.into())));
        Ok(listener)
    }

    /// Closes what no setting has claimed, and makes this process the one that removes the names.
    pub fn begin_serving(&mut self) {
        self.inherited.clear();
        if self.owned.is_empty() {
            self.owned = self.files.iter().flat_map(TempPath::try_from_path).collect();
        }
    }
}
