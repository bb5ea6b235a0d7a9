//! Carrying out a lifecycle's tasks on workers and engines, and passing their outcomes back to it.

use std::os::fd::AsFd;

use weft_proto::control::admin::event::Kind;
use weft_proto::control::attach::{Abort, Answer};

use super::clients::explain;
use super::events::Timer;
use super::shards::{self, Prepared};
use super::workers::Queue;
use super::{Message, Server};
use crate::engine::Report;
use crate::lifecycle::{ClientId, Event, JobId, Lifecycle, Task, failure};
use crate::shard::{Fault, Need, Segment, Shard};

impl Server {
    pub(super) fn carry_out(&mut self, job: JobId, task: Task) {
        let mailbox = self.events.mailbox.clone();
        let domain = self.shards.get(&job).and_then(|shard| shard.domain.clone());
        match task {
            Task::SetTimer(Some(time)) => self.events.set(Timer::Job(job), time),
            Task::SetTimer(None) => self.events.cancel(Timer::Job(job)),
            Task::Prepare(plan) => {
                let engine = self.engines.choose(plan.rail);
                let fabric = self.engines.fabric(engine, &plan.fabric);
                self.workers.run(Queue::Memory(job), move || {
                    mailbox.post(match shards::prepare(plan, engine, fabric) {
                        Ok(prepared) => Message::Prepared(job, Box::new(prepared)),
                        Err(error) => Message::Event(job, Event::Prepared(Err(explain(&error)))),
                    });
                });
            }
            Task::Welcome(clients) => self.welcome(job, &clients),
            Task::Register(rank, entry) => self.workers.run(Queue::Memory(job), move || {
                let (id, extent, len) = (entry.id, entry.extent, entry.memfd.len);
                let memory = shards::register(&entry.memfd, domain.as_deref());
                // A rank that is refused may try again at once, and needs its quota for that.
                drop(entry);
                mailbox.post(match memory {
                    Ok(memory) => Message::Mapped(job, rank, id, Segment { memory, extent }),
                    Err(error) => {
                        let reason = format!("cannot register a segment of {len} bytes: {error}");
                        Message::Event(job, Event::Registered(rank, Err(reason)))
                    }
                });
            }),
            Task::Withdraw(rank, id) => self.apply(job, move |it| it.withdraw_segment(rank, id)),
            Task::Release(memfd) => self.workers.discard(Queue::Memory(job), memfd),
            Task::PrepareLink(peer, node, greeting) => {
                let (Some(domain), end) = (domain, self.peers.take_link_end(peer)) else { return };
                self.workers.run(Queue::Links(job), move || {
                    let end = end.map_or_else(|| domain.link(node), |(_, end)| Ok(end));
                    let connected = end.and_then(|mut end| {
                        greeting.iter().try_for_each(|it| end.connect(it)).map(|()| end)
                    });
                    mailbox.post(Message::LinkEnd(job, peer, connected));
                });
            }
            Task::StartLink(peer, node) => match self.peers.start_link(peer, &mut self.events) {
                true => self.apply(job, |_| Ok(())),
                false => {
                    let cause = "the connection broke as the link was made".into();
                    self.jobs.handle_event(job, Event::LinkFailed(node, cause));
                }
            },
            Task::QueryShard(query) => self.apply(job, move |shard| {
                mailbox.post(Message::Teams(job, query, shard.team_statuses()));
                Ok(())
            }),
            Task::DeliverStatus(report) => self.history.deliver(report),
            Task::StopShard(verdict) => {
                if let Some(Abort { status, reason, .. }) = verdict {
                    self.apply(job, move |shard| {
                        shard.end(status, &reason);
                        Ok(())
                    });
                }
                self.shards.get(&job).inspect(|shard| self.engines.stop(shard.engine, job));
            }
            Task::Retire(lifecycle) => {
                let shard = self.shards.remove(&job);
                self.history.record_end(&lifecycle, shard.iter().map(|it| it.traffic()).sum());
                self.workers.discard(Queue::Memory(job), (lifecycle.into_memfds(), shard));
            }
        }
    }

    pub(super) fn handle(&mut self, message: Message) {
        let has_ended = |job| self.jobs.get(job).is_none_or(Lifecycle::is_ending);
        match message {
            Message::Event(job, event) => self.jobs.handle_event(job, event),
            Message::Network(network) => self.change_network(*network),
            Message::Engine(job, report) => self.handle_report(job, report),
            Message::Prepared(job, _) | Message::Mapped(job, ..) if has_ended(job) => {
                self.workers.discard(Queue::Memory(job), message);
            }
            Message::Prepared(job, prepared) => {
                let Prepared { assignment, handle } = *prepared;
                self.engines.start(handle.engine, job, assignment);
                self.shards.insert(job, handle);
                self.jobs.handle_event(job, Event::Prepared(Ok(())));
            }
            Message::Mapped(job, rank, id, segment) => {
                let mailbox = self.events.mailbox.clone();
                self.apply(job, move |shard| {
                    shard.add_segment(rank, id, segment)?;
                    mailbox.post(Message::Event(job, Event::Registered(rank, Ok(()))));
                    Ok(())
                });
            }
            Message::LinkEnd(_, peer, Err(error)) => {
                self.jobs.handle_link_end(peer, Err(explain(&error)));
            }
            Message::LinkEnd(job, peer, Ok(end)) => {
                self.jobs.handle_link_end(peer, Ok(end.greeting()));
                self.peers.keep_link_end(peer, job, end);
            }
            Message::Teams(job, query, teams) => self.answer_query(job, query, teams),
            Message::Admin(call) => self.answer_call(call),
            Message::LauncherEnded => self.stop_now("was stopped, as its launcher ended"),
        }
    }

    fn handle_report(&mut self, job: JobId, report: Report) {
        let event = match report {
            Report::Need(Need::Link(node)) => Event::LinkWanted(node),
            Report::Need(Need::Release(memory)) => {
                return self.workers.discard(Queue::Memory(job), memory);
            }
            Report::Failed(Fault::Link { node, cause }) => Event::LinkFailed(node, cause),
            Report::Failed(fault) => Event::Failed(failure(fault.to_string())),
            Report::Stopped(assignment) => {
                self.workers.discard(Queue::Memory(job), assignment);
                Event::Stopped
            }
        };
        self.jobs.handle_event(job, event);
    }

    fn welcome(&mut self, job: JobId, clients: &[ClientId]) {
        let Some(lifecycle) = self.jobs.get(job) else { return };
        let (title, here, size) = (lifecycle.title(), clients.len(), lifecycle.size);
        let started = format!("{title} started: {here} of its {size} ranks are here");
        self.history.record(Kind::JobStarted, Some(job), Some(lifecycle.name.uid), started);
        let Some(shard) = self.shards.get_mut(&job) else { return };
        let descriptors = std::mem::take(&mut shard.descriptors);
        let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        for &client in clients {
            self.clients.answer(client, Some(Answer::Welcome(shard.welcome.clone())), &descriptors);
        }
    }

    /// Calls `action` on the engine that has the job's shard, if one does, and wakes the shard.
    fn apply(
        &self,
        job: JobId,
        action: impl FnOnce(&mut Shard) -> Result<(), Fault> + Send + 'static,
    ) {
        if let Some(shard) = self.shards.get(&job) {
            self.engines.apply(shard.engine, job, action);
        }
    }
}
