//! Carrying out a lifecycle's tasks on workers and engines, and passing their outcomes back to it.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use weft_proto::ShardId;
use weft_proto::control::admin::event::Kind;
use weft_proto::control::attach::{Abort, Answer};

use super::clients::explain;
use super::events::Timer;
use super::shards::{self, Prepared};
use super::workers::Queue;
use super::{Message, Server};
use crate::engine::{Report, ShardKey};
use crate::lifecycle::{ClientId, Event, JobId, Lifecycle, LinkId, Task, failure};
use crate::memory;
use crate::shard::{Fault, Need, Segment, Shard};

impl Server {
    pub(super) fn carry_out(&mut self, job: JobId, task: Task) {
        let mailbox = self.events.mailbox.clone();
        match task {
            Task::SetTimer(Some(time)) => self.events.set(Timer::Job(job), time),
            Task::SetTimer(None) => self.events.cancel(Timer::Job(job)),
            Task::Prepare(plan) => {
                let sites = self.engines.choose(&plan);
                self.workers.run(Queue::Memory(job), move || {
                    mailbox.post(match shards::prepare(plan, &sites) {
                        Ok(prepared) => Message::Prepared(job, Box::new(prepared)),
                        Err(error) => Message::Event(job, Event::Prepared(Err(explain(&error)))),
                    });
                });
            }
            Task::Welcome(clients) => self.welcome(job, &clients),
            Task::Register(rank, entry) => {
                let Some(domains) = self.shards.get(&job).map(|it| it.domains.clone()) else {
                    return;
                };
                self.workers.run(Queue::Memory(job), move || {
                    let (id, extent, len) = (entry.id, entry.extent, entry.memfd.len);
                    let memories = domains.register(&entry.memfd);
                    // A rank that is refused may try again at once, and needs its quota for that.
                    drop(entry);
                    mailbox.post(match memories {
                        Ok(memories) => {
                            let segment = |memory| Segment { memory, extent };
                            Message::Mapped(
                                job,
                                rank,
                                id,
                                memories.into_iter().map(segment).collect(),
                            )
                        }
                        Err(error) => {
                            let reason =
                                format!("cannot register a segment of {len} bytes: {error}");
                            Message::Event(job, Event::Registered(rank, Err(reason)))
                        }
                    });
                });
            }
            Task::AddQueue(rank, place, memfd) => self.workers.run(Queue::Links(job), move || {
                mailbox.post(match shards::register(&memfd, None) {
                    Ok(memory) => Message::QueueMapped(job, rank, place, memory),
                    Err(error) => {
                        let reason = format!("cannot map a queue: {error}");
                        Message::Event(job, Event::Registered(rank, Err(reason)))
                    }
                });
            }),
            Task::Withdraw(rank, id) => {
                for shard in self.shards.get(&job).into_iter().flat_map(|it| it.sharding.iter()) {
                    self.apply(job, shard, move |it| it.withdraw_segment(rank, id));
                }
            }
            Task::Release(memfd) => self.workers.discard(Queue::Memory(job), memfd),
            Task::PrepareLink(peer, LinkId { node, shard }, greeting) => {
                let domain = self.shards.get(&job).and_then(|it| it.domains.of(shard));
                let (Some(domain), end) = (domain, self.peers.take_link_end(peer)) else { return };
                self.workers.run(Queue::Links(job), move || {
                    let end = end.map_or_else(|| domain.link(node), |(_, end)| Ok(end));
                    let connected = end.and_then(|mut end| {
                        greeting.iter().try_for_each(|it| end.connect(it)).map(|()| end)
                    });
                    mailbox.post(Message::LinkEnd(job, peer, connected));
                });
            }
            Task::StartLink(peer, link) => match self.peers.start_link(peer, &mut self.events) {
                true => self.apply(job, link.shard, |_| Ok(())),
                false => {
                    let cause = "the connection broke as the link was made".into();
                    self.jobs.handle_event(job, Event::LinkFailed(link.node, cause));
                }
            },
            Task::QueryShard(query) => self.apply(job, ShardId::FIRST, move |shard| {
                mailbox.post(Message::Teams(job, query, shard.team_statuses()));
                Ok(())
            }),
            Task::DeliverStatus(report) => self.history.deliver(report),
            Task::StopShards(verdict) => self.stop_shards(job, verdict),
            Task::Retire(lifecycle) => {
                let shards = self.shards.remove(&job);
                self.history.record_end(&lifecycle, shards.iter().map(|it| it.traffic()).sum());
                for shard in shards.iter().flat_map(|it| &it.all) {
                    self.engines.add_traffic(shard);
                }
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
                let Prepared { assignments, shards } = *prepared;
                for (shard, assignment) in shards.sharding.iter().zip(assignments) {
                    let (engine, key) =
                        (shards.all[shard.index()].engine, ShardKey { job: job.0, shard });
                    self.engines.start(engine, key, shards.sharding.width, assignment);
                }
                self.shards.insert(job, shards);
                self.jobs.handle_event(job, Event::Prepared(Ok(())));
            }
            Message::Mapped(job, rank, id, segments) => {
                let late = Arc::new(AtomicUsize::new(segments.len()));
                for (shard, segment) in (0..).map(ShardId).zip(segments) {
                    let (mailbox, late) = (self.events.mailbox.clone(), late.clone());
                    self.apply(job, shard, move |shard| {
                        shard.add_segment(rank, id, segment)?;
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

    fn handle_report(&mut self, key: ShardKey, report: Report) {
        let job = JobId(key.job);
        let event = match report {
            Report::Need(Need::Link(node)) => Event::LinkWanted(LinkId { node, shard: key.shard }),
            Report::Need(Need::Release(memory)) => {
                return self.workers.discard(Queue::Memory(job), memory);
            }
            Report::Failed(Fault::Link { node, cause }) => Event::LinkFailed(node, cause),
            Report::Failed(fault) => Event::Failed(failure(fault.to_string())),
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
        let Some(shards) = self.shards.get(&job) else { return };
        for (shard, handle) in shards.sharding.iter().zip(&shards.all) {
            self.engines.stop(handle.engine, ShardKey { job: job.0, shard }, shards.sharding.width);
        }
    }

    fn welcome(&mut self, job: JobId, clients: &[ClientId]) {
        let Some(lifecycle) = self.jobs.get(job) else { return };
        let (title, here, size) = (lifecycle.title(), clients.len(), lifecycle.size);
        let started = format!("{title} started: {here} of its {size} ranks are here");
        self.history.record(Kind::JobStarted, Some(job), Some(lifecycle.name.uid), started);
        let Some(shards) = self.shards.get_mut(&job) else { return };
        let descriptors = std::mem::take(&mut shards.descriptors);
        let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        for &client in clients {
            self.clients.answer(
                client,
                Some(Answer::Welcome(shards.welcome.clone())),
                &descriptors,
            );
        }
    }

    /// Calls `action` on the engine that has this shard of the job, if one does, and wakes it.
    fn apply(
        &self,
        job: JobId,
        shard: ShardId,
        action: impl FnOnce(&mut Shard) -> Result<(), Fault> + Send + 'static,
    ) {
        if let Some(shards) = self.shards.get(&job) {
            let key = ShardKey { job: job.0, shard };
            self.engines.apply(shards.all[shard.index()].engine, key, action);
        }
    }
}
