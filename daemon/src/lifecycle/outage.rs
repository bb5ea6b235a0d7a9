//! A link that is down, in a job whose links reconnect: when to dial again, on which rail, and when to
//! give up.
//!
//! An outage lasts until a connection has carried something, since two ports can be up and still not
//! reach each other. Its time is the sum of the timers that have run out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::context::Context;
use super::job::Phase;
use super::links::Attempt;
use super::{Lifecycle, LinkId, Notice, Task};

/// Between two dials, a quarter of the outage so far is let pass, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long the first attempt may take. Each that runs out doubles it, so a slow peer gets through.
const ATTEMPT_PATIENCE: Duration = Duration::from_secs(2);
/// When a link first tries its own rail again. A try stalls it if both ports are up and the path is not,
/// so the wait doubles each time.
const FIRST_RETURN: Duration = Duration::from_secs(1);
const MOST_DOUBLINGS: u32 = 6;

#[derive(Default, Serialize, Deserialize)]
pub struct Health {
    outage: Option<Outage>,
    /// The detour on which it last worked.
    worked_on: Option<u32>,
    next_detour: u32,
    /// How often it has tried its own rail since it was last there.
    returns: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct Outage {
    elapsed: Duration,
    attempt_began: Duration,
    expired_attempts: u32,
    /// None while nothing shows that the path is at fault.
    cause: Option<String>,
}

/// How an attempt has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setback {
    /// One end's port is down.
    NoPath,
    /// The address does not answer.
    Unreachable,
    /// The other end has given the attempt up.
    Closed,
    /// Whoever has that address will not make the link.
    Refused,
}

impl Health {
    pub fn has_worked(&self) -> bool {
        self.worked_on.is_some()
    }

    pub fn cause(&self) -> Option<&String> {
        self.outage.as_ref()?.cause.as_ref()
    }

    pub fn begin_attempt(&mut self) {
        self.outage.iter_mut().for_each(|outage| outage.attempt_began = outage.elapsed);
    }

    fn return_delay(&self) -> Duration {
        FIRST_RETURN * (1 << self.returns.min(MOST_DOUBLINGS))
    }
}

impl Outage {
    fn pause(&self) -> Duration {
        (self.elapsed / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }
}

impl Lifecycle {
    pub(super) fn begin_outage(&mut self, id: LinkId, cx: &mut Context) {
        let Some((layout, link)) = self.phase.link(id) else { return };
        if layout.reconnects && link.health.outage.is_none() {
            link.health.outage = Some(Outage::default());
            cx.task(self.id, Task::SetLinkTimer(id, Some(SHORTEST_PAUSE)));
        }
    }

    /// Takes the end of a connection: for lack of a path if there is a `cause`, and else by a daemon.
    pub(super) fn link_stopped(
        &mut self,
        id: LinkId,
        generation: u64,
        cause: Option<String>,
        cx: &mut Context,
    ) {
        let Some((_, link)) = self.phase.link(id) else { return };
        let Some(stopped) = link.connection.take_if(|it| it.generation == generation) else {
            return;
        };
        link.health.next_detour = stopped.detour + u32::from(cause.is_some());
        // That is how a job's end looks. If the other node needs the link after all, it dials.
        if cause.is_none() && self.staying == 0 {
            link.health.outage = None;
            return cx.task(self.id, Task::SetLinkTimer(id, None));
        }
        self.reconnect(id, cause, cx);
    }

    /// Makes every link again, since a daemon that pauses stops their connections.
    pub(super) fn reconnect_all(&mut self, cx: &mut Context) {
        let (Phase::Ready(layout, links) | Phase::Running(layout, links)) = &mut self.phase else {
            return;
        };
        if !layout.reconnects {
            return;
        }
        for link in links.values_mut() {
            link.abandon(cx);
            link.connection.take().inspect(|stopped| link.health.next_detour = stopped.detour);
        }
        for id in Vec::from_iter(links.keys().copied()) {
            self.reconnect(id, None, cx);
        }
    }

    fn reconnect(&mut self, id: LinkId, cause: Option<String>, cx: &mut Context) {
        let Some((_, link)) = self.phase.link(id) else { return };
        let dials_now = link.health.outage.is_none() && link.attempt.is_none();
        let detour = link.health.next_detour;
        self.begin_outage(id, cx);
        cause.into_iter().for_each(|cause| self.blame(id, cause, cx));
        if dials_now {
            self.dial_link(id, detour, cx);
        }
    }

    pub(super) fn link_works(&mut self, id: LinkId, generation: u64, cx: &mut Context) {
        let Some((layout, link)) = self.phase.link(id) else { return };
        let Some(connection) = link.connection.filter(|it| it.generation == generation) else {
            return;
        };
        let (health, detour) = (&mut link.health, connection.detour);
        let (was_on, had_cause) = (health.worked_on.replace(detour), health.cause().is_some());
        health.outage = None;
        health.returns = if detour == 0 { 0 } else { health.returns };
        let returns = detour != 0 && layout.node < id.node;
        cx.task(self.id, Task::SetLinkTimer(id, returns.then(|| health.return_delay())));
        if was_on.is_some() || had_cause || detour != 0 {
            let has_moved = was_on.unwrap_or(0) != detour;
            let change = match (has_moved, detour) {
                (false, _) => "works again",
                (true, 0) => "is back on its own rail",
                (true, _) => "has moved to another rail",
            };
            let text = format!("{} {change}", self.name_link(id));
            cx.task(self.id, Task::Notify(Notice::LinkUp { has_moved }, text));
        }
    }

    pub(super) fn attempt_failed(
        &mut self,
        id: LinkId,
        setback: Setback,
        cause: String,
        cx: &mut Context,
    ) {
        let Some((layout, link)) = self.phase.link(id) else { return };
        let Some(Attempt { dial, address, .. }) = link.attempt else { return };
        link.abandon(cx);
        let is_final = setback == Setback::Refused && address.is_none_or(|choice| choice == 0);
        match (setback, address) {
            _ if is_final || !layout.reconnects => return self.link_failed(id.node, &cause, cx),
            (Setback::Closed, _) | (Setback::Unreachable, None) => return,
            (Setback::NoPath, _) => link.health.next_detour = dial.detour + 1,
            (_, choice) => _ = layout.address_choices.insert(id.node, choice.unwrap_or(0) + 1),
        }
        self.blame(id, cause, cx);
    }

    pub(super) fn link_timed_out(&mut self, id: LinkId, cx: &mut Context) {
        let Some((_, link)) = self.phase.link(id) else { return };
        let Some(outage) = &mut link.health.outage else {
            link.health.returns += 1;
            cx.task(self.id, Task::SetLinkTimer(id, Some(link.health.return_delay())));
            if link.attempt.is_none() {
                self.dial_link(id, 0, cx);
            }
            return;
        };
        outage.elapsed += outage.pause();
        if outage.elapsed >= cx.config.link_timeout {
            let limit = humantime::format_duration(cx.config.link_timeout);
            let cause = outage.cause.as_deref().unwrap_or("it did not answer in time");
            let cause = format!("{cause}; it was down for {limit} (`link-timeout`)");
            return self.link_failed(id.node, &cause, cx);
        }
        cx.task(self.id, Task::SetLinkTimer(id, Some(outage.pause())));
        let patience = ATTEMPT_PATIENCE * (1 << outage.expired_attempts.min(MOST_DOUBLINGS));
        let detour = link.health.next_detour;
        if link.attempt.is_some() && outage.elapsed - outage.attempt_began >= patience {
            outage.expired_attempts += 1;
            self.attempt_failed(id, Setback::Unreachable, "its daemon does not answer".into(), cx);
        } else if link.attempt.is_none() && link.connection.is_none() {
            self.dial_link(id, detour, cx);
        }
    }

    /// Keeps the latest cause of an outage, and announces the first.
    fn blame(&mut self, id: LinkId, cause: String, cx: &mut Context) {
        let text = format!("{} is down: {cause}", self.name_link(id));
        let Some((_, link)) = self.phase.link(id) else { return };
        let Some(outage) = &mut link.health.outage else { return };
        if outage.cause.replace(cause).is_none() {
            cx.task(self.id, Task::Notify(Notice::LinkDown, text));
        }
    }

    fn name_link(&self, LinkId { node, shard }: LinkId) -> String {
        format!("{}: the link of shard {shard} to {}", self.title(), self.describe(node))
    }
}
