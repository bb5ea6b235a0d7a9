//! Moving a node's connection to its job's home to another address, when its network has stalled.
//!
//! The old connection stays until a new one has been accepted, so the loss of the one in use still means
//! that a daemon is lost. What was under way on the old one is said again: all of it can be repeated.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weft_proto::Node;
use weft_proto::control::peer::{Failure, PeerMessage, Rejoin};

use super::context::Context;
use super::job::{Phase, Role};
use super::{Action, Lifecycle, Notice, PeerId, PeerRole, Task, failure};

/// A node's attempts. It gives none up, since the home may have taken it.
#[derive(Default, Serialize, Deserialize)]
pub struct Rejoins {
    latest: u32,
    pub open: BTreeMap<u32, PeerId>,
}

impl Lifecycle {
    /// Has the server watch the connection to the home, if there is another way there.
    pub(super) fn watch_home(&self, cx: &mut Context) {
        if let (Role::Member(peer, address), Some(layout)) = (&self.role, self.layout())
            && layout.alternates.contains_key(address)
        {
            cx.actions.push_back(Action::WatchForStall(*peer));
        }
    }

    pub(super) fn home_stalled(&mut self, cx: &mut Context) {
        let (&Role::Member(_, home), Some(layout)) = (&self.role, self.layout()) else { return };
        let (attempt, node) = (self.rejoins.latest + 1, layout.node.0);
        let Ok(peer) = cx.dial(layout.address(home, attempt as usize).1, self.id, PeerRole::Home)
        else {
            return;
        };
        let rejoin = Rejoin { job: self.name.clone(), node, attempt, home: home.to_string() };
        cx.send(peer, PeerMessage::Rejoin(rejoin));
        self.rejoins.latest = attempt;
        self.rejoins.open.insert(attempt, peer);
    }

    /// Takes the home's word that it now uses the connection of `attempt`.
    pub(super) fn rejoined(&mut self, attempt: u32, cx: &mut Context) {
        let Role::Member(current, _) = &mut self.role else { return };
        let Some(peer) = self.rejoins.open.remove(&attempt) else { return };
        let later = self.rejoins.open.split_off(&attempt);
        let earlier = std::mem::replace(&mut self.rejoins.open, later).into_values();
        earlier.chain([std::mem::replace(current, peer)]).for_each(|old| cx.close(old, None));
        self.watch_home(cx);
        if matches!(self.phase, Phase::Ready(..)) {
            cx.send(peer, PeerMessage::Prepared(()));
        } else if matches!(self.phase, Phase::Running(..)) && self.staying == 0 {
            cx.send(peer, PeerMessage::Left(()));
        }
        if let Some(verdict) = self.suspicion.clone() {
            cx.send(peer, PeerMessage::Failed(Failure { verdict, consequent: true }));
        }
        let text =
            format!("{}: the connection to its home has moved to another address", self.title());
        cx.task(self.id, Task::Notify(Notice::HomeMoved, text));
    }

    /// Takes a message on a connection that the home has not accepted.
    pub(super) fn refused_rejoin(&mut self, message: PeerMessage, cx: &mut Context) {
        match message {
            PeerMessage::End(verdict) => self.end(Some(verdict), cx),
            PeerMessage::Finish(()) if self.staying == 0 => self.end(None, cx),
            _ => self.end(Some(failure("the job's home daemon no longer has the job")), cx),
        }
    }

    /// At the home. Returns `None` unless this is a node's latest attempt.
    pub(super) fn accept_rejoin(
        &mut self,
        peer: PeerId,
        rejoin: &Rejoin,
        cx: &mut Context,
    ) -> Option<()> {
        let rank = *self.roster()?.ranks_on(Node(rejoin.node)).first()?;
        let Role::Home(home, _) = &mut self.role else { return None };
        let old = home.move_connection(rank, rejoin.attempt, peer)?;
        cx.close(old, Some(PeerMessage::Rejoined(rejoin.attempt)));
        cx.accept(peer, self.id, PeerRole::Home);
        cx.send(peer, PeerMessage::Rejoined(rejoin.attempt));
        if home.has_started() {
            cx.send(peer, PeerMessage::Start(()));
        }
        Some(())
    }
}
