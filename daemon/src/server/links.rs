//! Carrying out a lifecycle's tasks for its links, on workers and engines.

use std::io;

use scopeguard::ScopeGuard;
use weft_proto::control::admin::event::Kind;
use weft_proto::control::peer::Resume;

use super::clients::explain;
use super::workers::Queue;
use super::{Message, Server};
use crate::fabric::NewLink;
use crate::lifecycle::{EndRequest, Event, JobId, LinkEnd, LinkId, Notice, PeerId};
use crate::shard::{Fault, LinkNews};

impl Server {
    pub(super) fn prepare_link(&mut self, job: JobId, peer: PeerId, request: EndRequest) {
        let connector = self.shard(job, request.link.shard).and_then(|it| it.connector.clone());
        let (Some(connector), end) = (connector, self.peers.take_link_end(peer)) else { return };
        let mailbox = self.events.mailbox.clone();
        self.workers.run(Queue::Links(job), move || {
            let make = || connector.link(request.link.node, request.detour as usize);
            let connected =
                end.map(ScopeGuard::into_inner).map_or_else(make, Ok).and_then(|mut end| {
                    request.greeting.iter().try_for_each(|it| end.connect(it)).map(|()| end)
                });
            mailbox.post(Message::LinkEnd(job, peer, request, connected.map_err(explain)));
        });
    }

    /// Takes an end from a worker.
    pub(super) fn link_end_made(
        &mut self,
        job: JobId,
        peer: PeerId,
        EndRequest { link, resumes, .. }: EndRequest,
        end: io::Result<Box<dyn NewLink>>,
    ) {
        let end = match end {
            Ok(end) => end,
            Err(error) => return self.jobs.handle_event(job, Event::LinkEnd(peer, Err(error))),
        };
        let (greeting, rail, mailbox) = (end.greeting(), end.rail(), self.events.mailbox.clone());
        let made = move |resume| Event::LinkEnd(peer, Ok(LinkEnd { greeting, resume }));
        let is_wanted = self.peers.keep_link_end(peer, self.workers.guard(Queue::Links(job), end));
        let Some(shard) = self.shard(job, link.shard).filter(|_| is_wanted && resumes) else {
            return self.jobs.handle_event(job, made(None));
        };
        self.engines.visit(shard, move |it| {
            if let Some(transport) = &mut it.transport {
                transport.disconnect(link.node, &mut it.shard)?;
            }
            mailbox.post(Message::Event(job, made(Some(it.shard.resume_point(link.node, rail)))));
            Ok(())
        });
    }

    pub(super) fn start_link(
        &mut self,
        job: JobId,
        peer: PeerId,
        link: LinkId,
        resume: Option<Resume>,
    ) {
        let generation = resume.as_ref().map(|resume| resume.generation);
        let event = match (self.peers.start_link(peer, resume, &mut self.events), generation) {
            (true, _) => return self.apply(job, link.shard, |_| Ok(())),
            (false, Some(generation)) => Event::Link(link, LinkNews::Stopped(generation, None)),
            (false, None) => {
                let cause = "the connection broke as the link was made".into();
                Event::Fault(Fault::Link { node: link.node, cause })
            }
        };
        self.jobs.handle_event(job, event);
    }

    pub(super) fn notify(&mut self, job: JobId, notice: Notice, text: String) {
        let counts = &mut self.history.links;
        let kind = match notice {
            Notice::LinkDown => Kind::LinkDown,
            Notice::LinkUp { has_moved } => {
                counts.reconnections += 1;
                counts.moves += u64::from(has_moved);
                Kind::LinkUp
            }
            Notice::HomeMoved => {
                counts.home_reconnections += 1;
                Kind::LinkUp
            }
        };
        let uid = self.jobs.get(job).map(|job| job.name.uid);
        self.history.record(kind, Some(job), uid, crate::text::printable(&text, 2048));
    }
}
