//! What the lifecycles of a node share: settings, quotas, connections, and the actions to come.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use weft_proto::Rank;
use weft_proto::control::attach::Answer;
use weft_proto::control::peer::PeerMessage;

use super::{Action, ClientId, JobId, PeerId, PeerRole, Task, Usage};
use crate::settings::Quotas;

/// What lifecycles know of their daemon.
#[derive(Clone)]
pub struct Config {
    /// Its name in messages.
    pub host: String,
    /// What other daemons dial; `None` if it serves its own machine alone.
    pub address: Option<SocketAddr>,
    /// Why the node lacks that address, for as long as it does. It joins no job elsewhere meanwhile.
    pub missing_address: Option<String>,
    /// Its other addresses, which they may try when that one does not answer.
    pub alternates: Vec<String>,
    /// The networks that it may dial.
    pub allow: Vec<IpNet>,
    /// The name of its fabric.
    pub fabric: String,
    /// Whether that fabric's links can be made again.
    pub reconnects: bool,
    /// How long a link may be down.
    pub link_timeout: Duration,
    /// The number of its engines.
    pub engines: usize,
    /// The number of its rails.
    pub rails: usize,
    /// How long a job's home waits for its ranks.
    pub attach_timeout: Duration,
}

impl Config {
    /// Whether it may dial `address`.
    pub fn allows(&self, address: SocketAddr) -> bool {
        self.allow.iter().any(|network| network.contains(&address.ip().to_canonical()))
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ClientRole {
    Launcher,
    Rank(Rank),
}

#[derive(Serialize, Deserialize)]
pub struct Context {
    #[serde(skip, default = "crate::state::provided")]
    pub config: Config,
    pub usage: Usage,
    #[serde(skip)]
    pub actions: VecDeque<Action>,
    /// The connections that belong to a job.
    pub clients: HashMap<ClientId, (JobId, ClientRole)>,
    pub peers: HashMap<PeerId, (JobId, PeerRole)>,
    latest_peer: u64,
}

impl Context {
    pub fn new(config: Config, quotas: Quotas) -> Self {
        let (actions, clients, peers) = Default::default();
        Self { config, usage: Usage::new(quotas), actions, clients, peers, latest_peer: 0 }
    }

    pub fn task(&mut self, job: JobId, task: Task) {
        self.actions.push_back(Action::Job(job, task));
    }

    pub fn enlist(&mut self, client: ClientId, job: JobId, role: ClientRole) {
        self.clients.insert(client, (job, role));
        self.actions.push_back(Action::WatchProcess(client));
    }

    pub fn answer(&mut self, client: ClientId, answer: Option<Answer>) {
        self.actions.push_back(Action::Answer(client, answer));
    }

    pub fn dismiss(&mut self, client: ClientId, last: Option<Answer>) {
        self.clients.remove(&client);
        self.actions.push_back(Action::Dismiss(client, last));
    }

    pub fn new_peer_id(&mut self) -> PeerId {
        self.latest_peer += 1;
        PeerId(self.latest_peer)
    }

    pub fn dial(&mut self, to: SocketAddr, job: JobId, role: PeerRole) -> Result<PeerId, String> {
        let Config { host, address, missing_address, .. } = &self.config;
        if let Some(cause) = missing_address.as_ref().filter(|_| role == PeerRole::Home) {
            return Err(format!("the daemon on {host} waits for its address: {cause}"));
        }
        if address.is_none() {
            return Err(format!("the daemon on {host} serves its own machine alone (`listen`)"));
        }
        if !self.config.allows(to) {
            let refusal = "has it outside its allowed networks (`allow`)";
            return Err(format!("the daemon on {host} {refusal}"));
        }
        let peer = self.new_peer_id();
        self.peers.insert(peer, (job, role));
        self.actions.push_back(Action::Dial(peer, to, role));
        Ok(peer)
    }

    pub fn accept(&mut self, peer: PeerId, job: JobId, role: PeerRole) {
        self.peers.insert(peer, (job, role));
        self.actions.push_back(Action::Accept(peer, role));
    }

    pub fn send(&mut self, peer: PeerId, message: PeerMessage) {
        self.actions.push_back(Action::Send(peer, message));
    }

    pub fn close(&mut self, peer: PeerId, last: Option<PeerMessage>) {
        self.peers.remove(&peer);
        self.actions.push_back(Action::Close(peer, last));
    }
}
