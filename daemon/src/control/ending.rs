//! How jobs end.
//!
//! The home gives the one verdict. Another daemon proposes one and keeps its links open until it
//! hears back, so that its peers do not see a broken link before they learn the cause.

use std::time::Duration;

use weft_proto::control::admin::event::Kind;
use weft_proto::control::attach::{Abort, Answer};
use weft_proto::control::peer::{Failure, JobName, PeerMessage};

use super::events::Timer;
use super::registry::{Entry, Link, Meeting, Phase, failure};
use super::table::Key;
use super::{Control, MAX_REASON};
use crate::engine::Report;
use crate::shard::{Fault, Need};
use crate::text::{self, printable};

/// How long the home waits for the cause of a broken link.
const CAUSE_PATIENCE: Duration = Duration::from_millis(200);
/// How long another daemon waits for the home's verdict.
const HOME_PATIENCE: Duration = Duration::from_millis(700);
/// How many verdicts are kept for ranks that come late.
const REMEMBERED: usize = 256;

impl Control {
    pub(super) fn engine_reported(&mut self, job: Key, report: Report) {
        match report {
            Report::Need(Need::Link(node)) => self.need_link(job, node),
            Report::Need(Need::Release(memory)) => self.worker.discard(memory),
            Report::Failed(Fault::Link { node, cause }) => self.link_failed(job, node, &cause),
            Report::Failed(fault) => self.fail(job, failure(fault.to_string())),
            Report::Stopped(assignment) => {
                self.worker.discard(assignment);
                self.remove(job);
            }
        }
    }

    /// Ends a job on every node.
    pub(super) fn fail(&mut self, job: Key, verdict: Abort) {
        match self.jobs.get(job).map(|entry| &entry.meeting) {
            Some(Meeting::Home(_)) => self.end(job, Some(verdict)),
            _ => self.propose(job, Failure { verdict, consequent: false }),
        }
    }

    /// As [`Self::fail`], unless the cause of this failure turns up soon.
    pub(super) fn suspect(&mut self, job: Key, verdict: Abort) {
        self.propose(job, Failure { verdict, consequent: true });
    }

    fn propose(&mut self, job: Key, failure: Failure) {
        let Some(entry) = self.jobs.get_mut(job).filter(|entry| !entry.is_ending()) else { return };
        let (home, patience) = match entry.meeting {
            Meeting::Home(_) => (None, CAUSE_PATIENCE),
            Meeting::Away(home) => (Some(home), HOME_PATIENCE),
        };
        if entry.suspicion.is_none() {
            entry.suspicion = Some(failure.verdict.clone());
            self.events.set(Timer::Job(job), patience);
        }
        if let Some(home) = home {
            self.say(home, PeerMessage::Failed(failure));
        }
    }

    pub(super) fn job_timed_out(&mut self, job: Key) {
        let Some(entry) = self.jobs.get(job) else { return };
        let limit = humantime::format_duration(self.settings.attach_timeout);
        let verdict = match (&entry.suspicion, &entry.meeting) {
            (Some(verdict), _) => verdict.clone(),
            (None, Meeting::Home(home)) if entry.size > 0 => {
                let missing = text::ranks(home.missing(entry.size));
                failure(format!("{missing} did not attach within {limit} (`attach-timeout`)"))
            }
            _ => failure(format!("the ticket expired, unused for {limit} (`attach-timeout`)")),
        };
        self.end(job, Some(verdict));
    }

    /// Ends this node's part of a job at once: with a verdict, or in good order.
    pub(super) fn end(&mut self, key: Key, verdict: Option<Abort>) {
        let Some(entry) = self.jobs.get_mut(key).filter(|entry| !entry.is_ending()) else { return };
        let verdict = verdict.map(|it| Abort { reason: printable(&it.reason, MAX_REASON), ..it });
        entry.phase = Phase::Ending(verdict.clone());
        self.events.cancel(Timer::Job(key));
        let (launcher, peers) = (entry.launcher.take(), entry.peers());
        let lane = entry.running.as_ref().map(|running| running.lane);
        let last = match (&entry.meeting, verdict.clone()) {
            (Meeting::Home(_), Some(verdict)) => Some(PeerMessage::End(verdict)),
            (Meeting::Home(_), None) => Some(PeerMessage::Finish(())),
            (Meeting::Away(_), verdict) => {
                verdict.map(|verdict| PeerMessage::Failed(Failure { verdict, consequent: false }))
            }
        };
        let unfinished_links = entry.unfinished_links();
        // The launcher comes first, so that it knows the cause before it sees a rank exit.
        if let Some(launcher) = launcher {
            self.dismiss(launcher, verdict.clone().map(Answer::Ended));
        }
        peers.into_iter().for_each(|peer| self.part(peer, last.clone()));
        unfinished_links.into_iter().for_each(|peer| self.part(peer, None));
        let Some(lane) = lane else { return self.remove(key) };
        if let Some(Abort { status, reason, .. }) = verdict {
            self.apply(key, move |job| {
                job.end(status, &reason);
                Ok(())
            });
        }
        self.lanes.stop(lane, key);
    }

    /// Forgets a job that no engine has. Its ranks' queues hold the verdict by now.
    fn remove(&mut self, job: Key) {
        let Some(entry) = self.jobs.remove(job) else { return };
        self.by_name.remove(&entry.name);
        let (title, uid) = (entry.title(job), Some(entry.name.uid));
        let (kind, outcome) = match &entry.phase {
            Phase::Ending(Some(Abort { status, reason, .. })) => match (status, reason.as_str()) {
                (0, "") => (Kind::JobFinished, "exited".into()),
                (_, "") => (Kind::JobFailed, format!("exited with status {status}")),
                _ => (Kind::JobFailed, format!("failed: {reason}")),
            },
            _ => (Kind::JobFinished, "finished".into()),
        };
        // A ticket that no rank used never became a job.
        if entry.size > 0 {
            self.history.count(kind, entry.counters());
            self.record(kind, Some(job), uid, format!("{title} {outcome}"));
        }
        if let Phase::Ending(Some(verdict)) = &entry.phase {
            for client in entry.members.values().filter_map(|member| member.client) {
                self.dismiss(client, Some(Answer::Ended(verdict.clone())));
            }
            // Elsewhere than at the home, a refusal may concern this node alone.
            if matches!(entry.meeting, Meeting::Home(_)) {
                self.verdicts.truncate(REMEMBERED - 1);
                self.verdicts.push_front((entry.name.clone(), verdict.clone()));
            }
        }
        // The user's quota is free at once, though the worker may take a while.
        let Entry { members, running, .. } = entry;
        let memory = members.into_values().map(|member| {
            (member.queue, member.segments.into_values().map(|it| it.memfd).collect::<Vec<_>>())
        });
        self.worker.discard((memory.collect::<Vec<_>>(), running));
    }

    /// Why a job failed, if that was lately.
    pub(super) fn verdict_on(&self, name: &JobName) -> Option<Abort> {
        match self.by_name.get(name).and_then(|&job| self.jobs.get(job)) {
            Some(Entry { phase: Phase::Ending(verdict), .. }) => verdict.clone(),
            Some(_) => None,
            None => self.verdicts.iter().find(|(of, _)| of == name).map(|(_, it)| it.clone()),
        }
    }

    pub(super) fn end_all(&mut self, reason: &str) {
        for job in self.jobs.iter().map(|(job, _)| job).collect::<Vec<_>>() {
            self.end(job, Some(failure(format!("the daemon on {} {reason}", self.host))));
        }
    }
}

impl Entry {
    fn unfinished_links(&self) -> Vec<Key> {
        let connection = |link: &Link| match *link {
            Link::Dialled(peer) | Link::Accepted(peer) => Some(peer),
            Link::Awaited | Link::Up => None,
        };
        self.running.iter().flat_map(|it| it.links.values()).filter_map(connection).collect()
    }
}
