//! Carrying out a lifecycle's tasks on workers and engines, and passing their outcomes back to it.

use std::iter::repeat_n;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use weft_proto::ShardId;
use weft_proto::control::admin::event::Kind;
use weft_proto::control::attach::{Abort, Answer};

use super::clients::explain;
use super::events::Timer;
use super::registrar::Registrar;
use super::shards::{self, Prepared, ShardHandle};
use super::workers::Queue;
use super::{Message, Server};
use crate::engine::{Report, ShardKey};
use crate::lifecycle::{ClientId, Event, JobId, Lifecycle, LinkId, Task};
use crate::memory;
use crate::shard::{Fault, Need, Segment, Shard};

impl Server {
    pub(super) fn carry_out(&mut self, job: JobId, task: Task) {
        let mailbox = self.events.mailbox.clone();
        match task {
            Task::SetTimer(Some(time)) => self.events.set(Timer::Job(job), time),
            Task::SetTimer(None) => self.events.cancel(Timer::Job(job)),
            Task::Prepare(plan) => {
                let sites = self.engines.choose(&plan.layout);
                let network = self.engines.network.clone();
                self.workers.run(Queue::Memory(job), move || {
                    let prepared = shards::prepare(plan, &sites, &network);
                    mailbox.post(Message::Prepared(job, prepared.map(Box::new).map_err(explain)));
                });
            }
            Task::Welcome(clients) => self.welcome(job, &clients),
            Task::Register(rank, entry) => {
                let Some(registrar) = self.shards.get(&job).map(|it| it.registrar.clone()) else {
                    return;
                };
                self.workers.run(Queue::Memory(job), move || {
                    let (id, extent, len) = (entry.id, entry.extent, entry.memfd.len);
                    let memory = registrar.register(&entry.memfd);
                    // A rank that is refused may try again at once, and needs its quota for that.
                    drop(entry);
                    mailbox.post(match memory {
                        Ok(memory) => Message::Mapped(job, rank, id, Segment { memory, extent }),
                        Err(error) => {
                            let reason =
                                format!("cannot register a segment of {len} bytes: {error}");
                            Message::Event(job, Event::Registered(rank, Err(reason)))
                        }
                    });
                });
            }
            Task::AddQueue(rank, place, memfd) => self.workers.run(Queue::Links(job), move || {
                mailbox.post(match Registrar::default().register(&memfd) {
                    Ok(memory) => Message::QueueMapped(job, rank, place, memory),
                    Err(error) => {
                        let reason = format!("cannot map a queue: {error}");
                        Message::Event(job, Event::Registered(rank, Err(reason)))
                    }
                });
            }),
            Task::Withdraw(rank, id) => {
                for shard in self.shards_of(job) {
                    self.engines.visit(shard, move |it| it.shard.withdraw_segment(rank, id));
                }
            }
            Task::Release(memfd) => self.workers.discard(Queue::Memory(job), memfd),
            Task::PrepareLink(peer, request) => self.prepare_link(job, peer, request),
            Task::StartLink(peer, link, resume) => self.start_link(job, peer, link, resume),
            Task::SetLinkTimer(link, Some(time)) => self.events.set(Timer::Link(job, link), time),
            Task::SetLinkTimer(link, None) => self.events.cancel(Timer::Link(job, link)),
            Task::Notify(notice, text) => self.notify(job, notice, text),
            Task::QueryShard(query) => self.apply(job, ShardId::FIRST, move |shard| {
                mailbox.post(Message::Teams(job, query, shard.team_statuses()));
                Ok(())
            }),
            Task::DeliverStatus(report) => self.history.deliver(report),
            Task::StopShards(verdict) => self.stop_shards(job, verdict),
            Task::Retire(lifecycle) => {
                let shards = self.shards.remove(&job);
                self.history.record_end(&lifecycle, shards.iter().map(|it| it.traffic()).sum());
                shards.iter().flat_map(|it| &it.all).for_each(|shard| self.engines.past.add(shard));
                self.workers.discard(Queue::Memory(job), (lifecycle.into_memfds(), shards));
                self.workers.run(Queue::Memory(job), memory::trim_heap);
            }
        }
    }

    pub(super) fn handle(&mut self, message: Message) {
        let has_ended = |job| self.jobs.get(job).is_none_or(Lifecycle::is_ending);
        match message {
            Message::Event(job, event) => self.jobs.handle_event(job, event),
            Message::Network(network) => self.change_network(*network),
            Message::Engine(key, report) => self.handle_report(key, report),
            Message::Prepared(job, _)
            | Message::Mapped(job, ..)
            | Message::QueueMapped(job, ..)
                if has_ended(job) =>
            {
                self.workers.discard(Queue::Memory(job), message);
            }
            Message::Prepared(job, prepared) => {
                let started = prepared.map(|it| self.start_shards(job, *it));
                self.jobs.handle_event(job, Event::Prepared(started));
            }
            Message::Mapped(job, rank, id, segment) => {
                let shards = self.shards_of(job);
                let late = Arc::new(AtomicUsize::new(shards.len()));
                for (shard, segment) in shards.iter().zip(repeat_n(segment, shards.len())) {
                    let (mailbox, late) = (self.events.mailbox.clone(), late.clone());
                    self.engines.visit(shard, move |it| {
                        it.shard.add_segment(rank, id, segment)?;
                        if late.fetch_sub(1, Ordering::AcqRel) == 1 {
                            mailbox.post(Message::Event(job, Event::Registered(rank, Ok(()))));
                        }
                        Ok(())
                    });
                }
            }
            Message::QueueMapped(job, rank, (shard, slot), memory) => {
                let mailbox = self.events.mailbox.clone();
                self.apply(job, shard, move |shard| {
                    shard.add_queue(rank, slot, memory)?;
                    mailbox.post(Message::Event(job, Event::Registered(rank, Ok(()))));
                    Ok(())
                });
            }
            Message::LinkEnd(job, peer, request, end) => {
                self.link_end_made(job, peer, request, end)
            }
            Message::SettingsChecked(checked) => self.finish_reload(checked),
            Message::Teams(job, query, teams) => self.answer_query(job, query, teams),
            Message::Admin(call) => self.answer_call(call),
            Message::LauncherEnded => self.stop_now("was stopped, as its launcher ended"),
        }
    }

    pub(super) fn start_shards(&mut self, job: JobId, Prepared { assignments, shards }: Prepared) {
        for (shard, assignment) in shards.all.iter().zip(assignments) {
            self.engines.start(shard, assignment);
        }
        self.shards.insert(job, shards);
    }

    fn handle_report(&mut self, key: ShardKey, report: Report) {
        let (job, shard) = (JobId(key.job), key.shard);
        let event = match report {
            Report::Need(Need::Link(node, news)) => Event::Link(LinkId { node, shard }, news),
            Report::Need(Need::Release(memory)) => {
                return self.workers.discard(Queue::Memory(job), memory);
            }
            Report::Failed(fault) => Event::Fault(fault),
            Report::Stopped(assignment) => {
                self.workers.discard(Queue::Memory(job), assignment);
                let Some(shards) = self.shards.get_mut(&job) else { return };
                shards.running -= 1;
                if shards.running > 0 {
                    return;
                }
                Event::Stopped
            }
        };
        self.jobs.handle_event(job, event);
    }

    fn stop_shards(&mut self, job: JobId, verdict: Option<Abort>) {
        if let Some(Abort { status, reason, .. }) = verdict {
            self.apply(job, ShardId::FIRST, move |shard| {
                shard.end(status, &reason);
                Ok(())
            });
        }
        // A job has none if a reload could not make them again.
        let Some(shards) = self.shards.get(&job) else {
            return self.jobs.handle_event(job, Event::Stopped);
        };
        shards.all.iter().for_each(|shard| self.engines.stop(shard));
    }

    fn welcome(&mut self, job: JobId, clients: &[ClientId]) {
        let Some(lifecycle) = self.jobs.get(job) else { return };
        let (title, here, size) = (lifecycle.title(), clients.len(), lifecycle.size);
        let started = format!("{title} started: {here} of its {size} ranks are here");
        self.history.record(Kind::JobStarted, Some(job), Some(lifecycle.name.uid), started);
        let Some(shards) = self.shards.get_mut(&job) else { return };
        let descriptors = std::mem::take(&mut shards.lasting.descriptors);
        let descriptors: Vec<_> = descriptors.iter().map(|it| it.0.as_fd()).collect();
        for &client in clients {
            let welcome = Answer::Welcome(shards.welcome.clone());
            self.clients.answer(client, Some(welcome), &descriptors);
        }
    }

    /// Calls `action` on the engine that has this shard of the job, if one does, and wakes it.
    pub(super) fn apply(
        &self,
        job: JobId,
        shard: ShardId,
        action: impl FnOnce(&mut Shard) -> Result<(), Fault> + Send + 'static,
    ) {
        if let Some(shard) = self.shard(job, shard) {
            self.engines.visit(shard, |it| action(&mut it.shard));
        }
    }

    pub(super) fn shard(&self, job: JobId, shard: ShardId) -> Option<&ShardHandle> {
        self.shards_of(job).get(shard.index())
    }

    fn shards_of(&self, job: JobId) -> &[ShardHandle] {
        self.shards.get(&job).map_or(&[], |shards| &shards.all)
    }
}
