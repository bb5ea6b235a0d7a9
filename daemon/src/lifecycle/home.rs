//! The rendezvous at a job's home: it gathers the ranks, places them, and starts and finishes the
//! job once every daemon is ready for that.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use weft_proto::Rank;
use weft_proto::control::attach::{Answer, Welcome};
use weft_proto::control::peer::{Alternates, Arrive, PeerMessage, Placement};

use super::context::Context;
use super::job::Role;
use super::{Config, Lifecycle, PeerId, Task, failure};
use crate::text;

/// One of a job's daemons, as its home sees it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Daemon {
    Local,
    /// Named by its first connection.
    Remote(PeerId),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Home {
    arrivals: BTreeMap<Rank, Daemon>,
    /// The daemons that have ranks.
    daemons: BTreeMap<Daemon, Introduction>,
    /// The most shards for records that every rank so far can have.
    shards: Option<u32>,
    awaited: Awaited,
    /// For each daemon that has left its first connection, its latest attempt and that one's connection.
    moved: BTreeMap<PeerId, (u32, PeerId)>,
}

#[derive(Serialize, Deserialize)]
struct Introduction {
    address: String,
    fabric: String,
    rails: u32,
    reconnects: bool,
    alternates: Vec<String>,
}

/// What the home waits for, and from whom.
#[derive(Default, Serialize, Deserialize)]
enum Awaited {
    #[default]
    Ranks,
    Prepared(BTreeSet<Daemon>),
    Left(BTreeSet<Daemon>),
}

impl Lifecycle {
    pub(super) fn receive_at_home(&mut self, from: Daemon, message: PeerMessage, cx: &mut Context) {
        let Role::Home(home, launcher) = &mut self.role else { return };
        match (message, &mut home.awaited) {
            (PeerMessage::Arrive(arrive), _) => {
                if let Err(reason) = self.arrive(from, arrive, cx) {
                    self.fail(failure(reason), cx);
                }
            }
            (PeerMessage::Prepared(()), Awaited::Prepared(late)) if late.contains(&from) => {
                late.remove(&from);
                if late.is_empty() {
                    home.awaited = Awaited::Left(home.daemons.keys().copied().collect());
                    if let Some(launcher) = *launcher {
                        let welcome = Welcome { fabric: home.fabric(), ..Welcome::default() };
                        cx.answer(launcher, Some(Answer::Welcome(welcome)));
                    }
                    self.announce(PeerMessage::Start(()), cx);
                }
            }
            (PeerMessage::Left(()), Awaited::Left(late)) if late.contains(&from) => {
                late.remove(&from);
                if late.is_empty() {
                    self.end(None, cx);
                }
            }
            // A daemon that moves its connection says these again.
            (PeerMessage::Prepared(()) | PeerMessage::Left(()), _) if !home.moved.is_empty() => {}
            (PeerMessage::Failed(failed), _) => self.propose(failed, cx),
            _ => self.fail(failure("a peer daemon spoke out of turn"), cx),
        }
    }

    fn arrive(&mut self, from: Daemon, arrive: Arrive, cx: &mut Context) -> Result<(), String> {
        let Arrive { rank, size, shards, .. } = arrive;
        let agreed = self.admit(Rank(rank), size, &arrive.program, cx);
        let Role::Home(home, _) = &mut self.role else { return Ok(()) };
        let Arrive { address, fabric, rails, reconnects, alternates, .. } = arrive;
        let introduction = Introduction { address, fabric, rails, reconnects, alternates };
        // Even a daemon that is refused is entered, so that it hears the verdict.
        home.daemons.entry(from).or_insert(introduction);
        agreed?;
        home.shards = Some(home.shards.map_or(shards, |least| least.min(shards)));
        if let Some(first) = home.arrivals.insert(Rank(rank), from) {
            let (first, second) = (&home.daemons[&first].address, &home.daemons[&from].address);
            return Err(format!("rank {rank} attached twice, at {first} and at {second}"));
        }
        if home.arrivals.len() == size as usize {
            let placement = home.place(self.id.0 as u32, &cx.config)?;
            if self.suspicion.is_none() {
                cx.task(self.id, Task::SetTimer(None));
            }
            self.announce(PeerMessage::Placement(placement), cx);
        }
        Ok(())
    }

    fn announce(&mut self, message: PeerMessage, cx: &mut Context) {
        self.peers().into_iter().for_each(|peer| cx.send(peer, message.clone()));
        self.receive_from_home(message, cx);
    }
}

impl Home {
    /// Numbers the daemons in the order of their lowest ranks.
    fn place(&mut self, rail: u32, own: &Config) -> Result<Placement, String> {
        let in_order = self.arrivals.values().unique();
        let numbers: HashMap<_, _> = in_order.clone().zip(0..).collect();
        let nodes = self.arrivals.values().map(|daemon| numbers[daemon]).collect();
        let daemons: Vec<_> = in_order.map(|daemon| &self.daemons[daemon]).collect();
        if let Some([one, other]) = daemons.windows(2).find(|two| two[0].fabric != two[1].fabric) {
            return Err(format!(
                "the daemon at {} uses {} and the one at {} uses {}: give both the same `fabric`, \
                 or see in `weft status` whether one waits for an RDMA port",
                one.address, one.fabric, other.address, other.fabric
            ));
        }
        let addresses = daemons.iter().map(|daemon| daemon.address.clone());
        let addresses = addresses.filter(|address| !address.is_empty()).collect();
        self.awaited = Awaited::Prepared(self.daemons.keys().copied().collect());
        let rails = self.daemons.values().map(|daemon| daemon.rails).min().unwrap_or(0);
        let reconnects = self.daemons.values().all(|daemon| daemon.reconnects);
        let remote = self.daemons.iter().filter(|(daemon, _)| **daemon != Daemon::Local);
        let alternates = remote
            .map(|(_, it)| (it.address.clone(), it.alternates.clone()))
            .chain(own.address.map(|address| (address.to_string(), own.alternates.clone())))
            .filter(|(_, others)| !others.is_empty())
            .map(|(address, others)| Alternates { address, others });
        let (shards, alternates) = (self.shards.unwrap_or(0), alternates.collect());
        Ok(Placement { nodes, addresses, rail, shards, rails, reconnects, alternates })
    }

    /// The fabric between the job's nodes; empty if it has one node.
    fn fabric(&self) -> String {
        self.daemons.values().nth(1).map(|daemon| daemon.fabric.clone()).unwrap_or_default()
    }

    pub fn has_started(&self) -> bool {
        matches!(self.awaited, Awaited::Left(_))
    }

    pub fn peers(&self) -> impl Iterator<Item = PeerId> {
        self.daemons.keys().filter_map(|&daemon| self.connection_to(daemon))
    }

    /// The connection to the daemon of `rank`, unless that is this one.
    pub fn peer_of(&self, rank: Rank) -> Option<PeerId> {
        self.connection_to(*self.arrivals.get(&rank)?)
    }

    fn connection_to(&self, daemon: Daemon) -> Option<PeerId> {
        let Daemon::Remote(first) = daemon else { return None };
        Some(self.moved.get(&first).map_or(first, |&(_, now)| now))
    }

    /// The daemon at the other end of a connection.
    pub fn daemon_at(&self, peer: PeerId) -> Daemon {
        let moved = self.moved.iter().find(|(_, (_, now))| *now == peer);
        Daemon::Remote(moved.map_or(peer, |(&first, _)| first))
    }

    /// Takes `peer` as the connection to the daemon of `rank`, and returns the one before it, unless that
    /// came from a later `attempt`.
    pub fn move_connection(&mut self, rank: Rank, attempt: u32, peer: PeerId) -> Option<PeerId> {
        let Daemon::Remote(first) = *self.arrivals.get(&rank)? else { return None };
        let known = self.moved.entry(first).or_insert((0, first));
        (attempt > known.0).then(|| std::mem::replace(known, (attempt, peer)).1)
    }

    /// The ranks of a job of `size` that have not attached.
    pub fn missing(&self, size: u32) -> impl Iterator<Item = u32> {
        (0..size).filter(|&rank| !self.arrivals.contains_key(&Rank(rank)))
    }

    /// Names a daemon for people: "10.0.0.2:7471 (ranks 4-7)".
    pub fn describe(&self, daemon: Daemon) -> String {
        let ranks = self.arrivals.iter().filter(|(_, at)| **at == daemon).map(|(rank, _)| rank.0);
        let address = self.daemons.get(&daemon).map_or("", |daemon| &daemon.address);
        format!("{address} ({})", text::ranks(ranks))
    }
}
