//! How jobs end.
//!
//! The home gives the one verdict. Another daemon proposes one and keeps its links open until it
//! hears back, so that its peers do not see a broken link before they learn the cause.

use std::mem;
use std::time::Duration;

use weft_proto::Node;
use weft_proto::control::attach::{Abort, Answer};
use weft_proto::control::peer::{Failure, PeerMessage};

use super::context::Context;
use super::job::{Phase, Role};
use super::{Lifecycle, PeerId, Task, failure};
use crate::text::{self, printable};

/// How long the home waits for the cause of a broken link.
const CAUSE_PATIENCE: Duration = Duration::from_millis(200);
/// How long another daemon waits for the home's verdict.
const HOME_PATIENCE: Duration = Duration::from_millis(700);
/// The bytes that are kept of the reason for a verdict.
const MAX_REASON: usize = 960;

impl Lifecycle {
    /// Ends the job on every node.
    pub(super) fn fail(&mut self, verdict: Abort, cx: &mut Context) {
        self.propose(Failure { verdict, consequent: false }, cx);
    }

    /// As [`Self::fail`] for a broken link, unless the failure that broke it turns up soon.
    pub(super) fn link_failed(&mut self, node: Node, cause: &str, cx: &mut Context) {
        let (host, node) = (&cx.config.host, self.describe(node));
        let verdict = failure(format!("the link from {host} to {node} failed: {cause}"));
        self.propose(Failure { verdict, consequent: true }, cx);
    }

    pub(super) fn propose(&mut self, failure: Failure, cx: &mut Context) {
        let patience = match self.role {
            _ if self.is_ending() => return,
            Role::Home(..) if !failure.consequent => return self.end(Some(failure.verdict), cx),
            Role::Home(..) => CAUSE_PATIENCE,
            Role::Member(home, _) => {
                cx.send(home, PeerMessage::Failed(failure.clone()));
                HOME_PATIENCE
            }
        };
        if self.suspicion.is_none() {
            self.suspicion = Some(failure.verdict);
            cx.task(self.id, Task::SetTimer(Some(patience)));
        }
    }

    pub(super) fn timed_out(&mut self, cx: &mut Context) {
        let limit = humantime::format_duration(cx.config.attach_timeout);
        let verdict = match (self.suspicion.take(), &self.role) {
            (Some(verdict), _) => verdict,
            (None, Role::Home(home, _)) if self.size > 0 => {
                let missing = text::ranks(home.missing(self.size));
                failure(format!("{missing} did not attach within {limit} (`attach-timeout`)"))
            }
            _ => failure(format!("the ticket expired, unused for {limit} (`attach-timeout`)")),
        };
        self.end(Some(verdict), cx);
    }

    /// Takes the loss of a connection of the job's star.
    pub(super) fn lose_daemon(
        &mut self,
        peer: PeerId,
        cause: &str,
        was_proved: bool,
        cx: &mut Context,
    ) {
        let verdict = match &self.role {
            Role::Home(home, _) => {
                let daemon = home.describe(home.daemon_at(peer));
                failure(format!("lost the daemon at {daemon}: {cause}"))
            }
            Role::Member(home, _) if *home != peer => {
                return self.rejoins.open.retain(|_, open| *open != peer);
            }
            Role::Member(_, address) => {
                let verb = if was_proved { "lost" } else { "cannot reach" };
                let lost = failure(format!("{verb} the job's home daemon at {address}: {cause}"));
                self.suspicion.take().filter(|it| it.lost_rank.is_some()).unwrap_or(lost)
            }
        };
        self.end(Some(verdict), cx);
    }

    /// Ends this node's part of the job at once: with a verdict, or in good order.
    pub(super) fn end(&mut self, verdict: Option<Abort>, cx: &mut Context) {
        if self.is_ending() {
            return;
        }
        let verdict = verdict.map(sanitized);
        cx.task(self.id, Task::SetTimer(None));
        // The launcher comes first, so that it knows the cause before it sees a rank exit.
        if let Role::Home(_, Some(launcher)) = self.role {
            cx.dismiss(launcher, verdict.clone().map(Answer::Ended));
        }
        let last = match (&self.role, verdict.clone()) {
            (Role::Home(..), Some(verdict)) => Some(PeerMessage::End(verdict)),
            (Role::Home(..), None) => Some(PeerMessage::Finish(())),
            (Role::Member(..), verdict) => {
                verdict.map(|verdict| PeerMessage::Failed(Failure { verdict, consequent: false }))
            }
        };
        let rejoins = mem::take(&mut self.rejoins.open).into_values();
        self.peers().into_iter().chain(rejoins).for_each(|peer| cx.close(peer, last.clone()));
        self.phase = match mem::take(&mut self.phase) {
            Phase::Ready(layout, links) | Phase::Running(layout, links) => {
                for (id, mut link) in links {
                    link.abandon(cx);
                    cx.task(self.id, Task::SetLinkTimer(id, None));
                }
                cx.task(self.id, Task::StopShards(verdict.clone()));
                Phase::Stopping(layout, verdict)
            }
            _ => Phase::Over(verdict),
        };
    }

    pub(super) fn stopped(&mut self) {
        if let Phase::Stopping(_, verdict) = &mut self.phase {
            self.phase = Phase::Over(verdict.take());
        }
    }

    /// Why it is ending, unless it goes on or ends in good order.
    pub fn verdict(&self) -> Option<&Abort> {
        match &self.phase {
            Phase::Stopping(_, verdict) | Phase::Over(verdict) => verdict.as_ref(),
            _ => None,
        }
    }
}

/// A verdict whose reason is fit for a log, a terminal and a rank's queue.
pub fn sanitized(verdict: Abort) -> Abort {
    Abort { reason: printable(&verdict.reason, MAX_REASON), ..verdict }
}
