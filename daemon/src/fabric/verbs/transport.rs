//! A shard's links on the engine's thread: a completion queue for each rail, one descriptor to sleep on.

use std::fmt::Display;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use weft_proto::Node;
use weft_proto::control::peer::Resume;
use weft_proto::signals::uninterrupted;

use super::Costs;
use super::domain::JobDomain;
use super::ibv::{Completion, FatalEvent, Harm, Outcome, QueuePair, Queues};
use super::link::Link;
use super::loans::Change;
use super::rail::Rail;
use crate::fabric::Transport;
use crate::fabric::handover::Handover;
use crate::reactor::Handle;
use crate::shard::{Fault, LinkNews, Shard};

// The keys of the epoll set, to which a rail's number is added. Those of sockets are their nodes.
const CHANNEL: u64 = 1 << 32;
const DEVICE_EVENTS: u64 = 2 << 32;

/// A job that never rests checks for dead peers and device events once in this many turns.
const TURNS_BETWEEN_EVENT_POLLS: u32 = 16384;
const CLOSED: &str = "its daemon closed the connection";

/// What a worker hands to the transport.
pub(super) enum Arrival {
    Rail(Box<Rail>),
    Link(Box<Link>, Option<Resume>),
    /// A stopped pair on this rail, which was connected and never became a link.
    Abandoned(usize, Node, QueuePair),
}

pub(super) struct VerbsTransport {
    by_node: Vec<Option<Box<Link>>>,
    /// By the job's rail.
    rails: Vec<Option<Box<Rail>>>,
    arrivals: Arc<Handover<Arrival>>,
    /// The links that have something to send.
    listed: Vec<Node>,
    completions: Vec<Completion>,
    /// Each rail's completion channel and device events, and every link's socket.
    epoll: Epoll,
    watched: bool,
    turns_since_event_poll: u32,
    /// Acted on once the completions before them, which may name a better cause, have been taken.
    faults: Vec<Fault>,
    reconnects: bool,
    costs: Costs,
    totals: Arc<Mutex<Costs>>,
}

fn fabric_fault(error: impl Display) -> Fault {
    Fault::Fabric(error.to_string())
}

impl VerbsTransport {
    pub fn new(job: &JobDomain, arrivals: Arc<Handover<Arrival>>) -> io::Result<Self> {
        Ok(Self {
            by_node: (0..job.nodes).map(|_| None).collect(),
            rails: job.devices.iter().map(|_| None).collect(),
            arrivals,
            listed: Vec::with_capacity(job.nodes),
            completions: Vec::with_capacity(Queues::POLL_BATCH),
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            watched: false,
            turns_since_event_poll: 0,
            faults: Vec::new(),
            reconnects: job.reconnects,
            costs: Costs::default(),
            totals: job.costs.clone(),
        })
    }

    #[cold]
    fn take_arrivals(&mut self, shard: &mut Shard) -> Result<(), Fault> {
        for arrival in self.arrivals.take() {
            match arrival {
                Arrival::Rail(rail) => {
                    let (queues, number) = (&rail.held.queues, rail.held.rail);
                    let events = queues.protection.context.events();
                    for (source, key) in [(queues.channel(), CHANNEL), (events, DEVICE_EVENTS)] {
                        let event = EpollEvent::new(EpollFlags::EPOLLIN, key + number as u64);
                        self.epoll.add(source, event).map_err(fabric_fault)?;
                    }
                    self.rails[number] = Some(rail);
                }
                Arrival::Link(link, resume) => self.adopt(link, resume, shard)?,
                Arrival::Abandoned(rail, node, pair) => {
                    self.drain(rail, shard)?;
                    if let Some(rail) = &mut self.rails[rail] {
                        rail.retire(node, pair);
                    }
                }
            }
        }
        Ok(())
    }

    fn adopt(
        &mut self,
        link: Box<Link>,
        resume: Option<Resume>,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        let node = link.peer;
        let Some(place @ None) = self.by_node.get_mut(node.index()) else {
            return Err(link.fault("it was made twice, or the job has no such node"));
        };
        let Some(rail) = &mut self.rails[link.rail] else {
            shard.report_link(node, LinkNews::Stopped(link.generation, None));
            return Ok(());
        };
        shard.resume(node, link.rail, resume.as_ref())?;
        let closing = EpollEvent::new(EpollFlags::EPOLLRDHUP, node.0.into());
        self.epoll.add(&link.socket, closing).map_err(|error| link.fault(error))?;
        rail.by_pair.insert(link.pair.number(), node);
        rail.frames.drain(..).for_each(|frame| shard.recycle(frame));
        let (number, early) = (link.rail, std::mem::take(&mut rail.early));
        *place = Some(link);
        self.list(node);
        early.into_iter().try_for_each(|completion| self.complete(number, completion, shard))
    }

    fn link(&mut self, node: Node) -> Option<&mut Link> {
        self.by_node.get_mut(node.index())?.as_deref_mut()
    }

    fn list(&mut self, node: Node) {
        if self.link(node).is_some_and(|link| !std::mem::replace(&mut link.listed, true)) {
            self.listed.push(node);
        }
    }

    /// Takes a batch of a rail's completions, and returns how many there were.
    #[inline]
    fn poll(&mut self, number: usize, shard: &mut Shard) -> Result<usize, Fault> {
        let Some(rail) = &self.rails[number] else { return Ok(0) };
        let polled = rail.held.queues.poll(&mut self.completions).map_err(fabric_fault)?;
        if polled > 0 {
            self.costs.completions += polled as u64;
            let mut completions = std::mem::take(&mut self.completions);
            completions.drain(..).try_for_each(|it| self.complete(number, it, shard))?;
            self.completions = completions;
        }
        Ok(polled)
    }

    /// Takes all that a rail has completed so far, as it must before a pair is retired.
    fn drain(&mut self, number: usize, shard: &mut Shard) -> Result<(), Fault> {
        let most = self.rails[number].as_ref().map_or(0, |rail| rail.held.sizes.completions);
        // Other links may keep the queue from ever being empty.
        for _ in 0..=most / Queues::POLL_BATCH {
            if self.poll(number, shard)? < Queues::POLL_BATCH {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    fn complete(
        &mut self,
        number: usize,
        completion: Completion,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        let rail = self.rails[number].as_mut().expect("it has just been polled");
        let node = rail.by_pair.get(&completion.pair);
        let Some(link) = node.and_then(|node| self.by_node[node.index()].as_deref_mut()) else {
            rail.complete_unlinked(completion);
            return Ok(());
        };
        match completion.outcome {
            Outcome::Sent(count) => return link.sent(count, shard, &mut rail.sender),
            Outcome::Received(received) => {
                let demand = link.run(&received, shard)?;
                if let Err(error) = link.pair.repost(received) {
                    self.faults.push(link.no_path(error));
                }
                let (node, is_due) = (link.peer, link.credits.message_due());
                if let Some((node, change)) = rail.loans.heard(node, demand)? {
                    self.change_window(node, change);
                }
                if is_due {
                    self.list(node);
                }
            }
            Outcome::Failed(ref failure) => {
                let (fault, is_flushed) = (link.failed(failure), failure.is_flushed());
                rail.held.queues.discard(completion.outcome);
                // The cause of a flush is in a send's completion, or else in an event.
                if !is_flushed {
                    self.faults.insert(0, fault);
                } else if self.faults.is_empty() {
                    self.take_device_events(number);
                    self.faults.push(fault);
                }
            }
        }
        Ok(())
    }

    fn change_window(&mut self, node: Node, change: Change) {
        let link = self.link(node).expect("only links borrow");
        match change {
            Change::Lend(buffers) => link.credits.lend(buffers),
            Change::Recall => {
                link.credits.recall();
                self.list(node);
            }
        }
    }

    /// Returns whether it has posted anything.
    fn send(&mut self, shard: &mut Shard) -> bool {
        while let Some(node) = shard.pop_filled() {
            self.list(node);
        }
        let (mut index, mut has_posted) = (0, false);
        while let Some(node) = self.listed.get(index) {
            let link = self.by_node[node.index()].as_mut().expect("only links are listed");
            let rail = self.rails[link.rail].as_mut().expect("a link has its rail");
            let posted = link.pair.posted();
            link.listed = link.send(shard, &mut rail.sender).unwrap_or_else(|error| {
                self.faults.push(link.no_path(error));
                false
            });
            has_posted |= link.pair.posted() != posted;
            match link.listed {
                true => index += 1,
                false => drop(self.listed.swap_remove(index)),
            }
        }
        // The first link gets copy buffers first, so the links take turns at being first.
        self.listed.rotate_left(index.min(1));
        has_posted
    }

    /// Ends the job, unless every fault is one that a new connection may get past.
    #[cold]
    fn act_on_faults(&mut self, shard: &mut Shard) -> Result<(), Fault> {
        while !self.faults.is_empty() {
            let is_fatal = |fault: &Fault| !matches!(fault, Fault::NoPath { .. });
            match self.faults.remove(self.faults.iter().position(is_fatal).unwrap_or(0)) {
                Fault::NoPath { node, cause } if self.reconnects => {
                    self.stop_link(node, Some(cause).filter(|cause| cause != CLOSED), shard)?;
                }
                Fault::NoPath { node, cause } => return Err(Fault::Link { node, cause }),
                fault => return Err(fault),
            }
        }
        self.drop_dead_rails();
        Ok(())
    }

    fn drop_dead_rails(&mut self) {
        for place in &mut self.rails {
            let is_spent =
                |it: &mut Box<Rail>| it.by_pair.is_empty() && it.held.device.is_dead.load(Relaxed);
            if let Some(Rail { held, .. }) = place.take_if(is_spent).as_deref() {
                // A device that has gone leaves both readable for good.
                let _ = self.epoll.delete(held.queues.channel());
                let _ = self.epoll.delete(held.queues.protection.context.events());
            }
        }
    }

    /// Stops a link's queue pair, and takes what it has completed. The shard keeps the rest.
    fn stop_link(
        &mut self,
        node: Node,
        cause: Option<String>,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        let Some(link) = self.link(node) else { return Ok(()) };
        link.pair.stop();
        let number = link.rail;
        self.drain(number, shard)?;
        self.faults.retain(|it| !matches!(it, Fault::NoPath { node: of, .. } if *of == node));
        self.listed.retain(|&listed| listed != node);
        let link = self.by_node[node.index()].take().expect("it has just been stopped");
        self.epoll.delete(&link.socket).map_err(fabric_fault)?;
        shard.report_link(node, LinkNews::Stopped(link.generation, cause));
        let rail = self.rails[number].as_mut().expect("a link has its rail");
        rail.loans.forget(node);
        let pair = link.into_pair(&mut rail.sender);
        rail.retire(node, pair);
        Ok(())
    }

    /// Notes closed sockets and device events, and publishes the costs so far.
    fn poll_events(&mut self) -> Result<(), Fault> {
        self.turns_since_event_poll = 0;
        self.costs.event_polls += 1;
        if let Ok(mut totals) = self.totals.try_lock() {
            let rails = self.rails.iter_mut().flatten().map(|rail| &mut rail.sender.costs);
            rails.chain([&mut self.costs]).for_each(|costs| totals.add(std::mem::take(costs)));
        }
        let mut events = [EpollEvent::empty(); 8];
        let count = uninterrupted(|| self.epoll.wait(&mut events, EpollTimeout::ZERO));
        for event in &events[..count.map_err(fabric_fault)?] {
            let number = event.data() as u32;
            match event.data() - u64::from(number) {
                CHANNEL => self.rails[number as usize].iter_mut().for_each(|rail| {
                    rail.held.queues.take_notification();
                    rail.notification_requested = false;
                }),
                DEVICE_EVENTS => self.take_device_events(number as usize),
                _ => {
                    let fault =
                        self.link(Node(number)).map(|link| match link.socket.take_error() {
                            Ok(None) => link.no_path(CLOSED),
                            Ok(Some(error)) | Err(error) => link.no_path(error),
                        });
                    self.faults.extend(fault);
                }
            }
        }
        self.drop_dead_rails();
        Ok(())
    }

    /// The shards of a job on one device share its events, so any of them may get another's.
    fn take_device_events(&mut self, number: usize) {
        let Some(Rail { by_pair, held, .. }) = self.rails[number].as_deref() else { return };
        while let Some(FatalEvent { pair, harm, cause }) =
            held.queues.protection.context.take_fatal_event()
        {
            match (harm, pair.and_then(|pair| by_pair.get(&pair)), cause.to_string()) {
                (Harm::DeviceLost, ..) if self.reconnects => {
                    held.device.is_dead.store(true, Relaxed)
                }
                (Harm::PairLost, Some(&node), cause) => {
                    self.faults.push(Fault::NoPath { node, cause })
                }
                (Harm::PairLost, None, _) if self.reconnects => {}
                (_, Some(&node), cause) => self.faults.push(Fault::Link { node, cause }),
                (_, None, cause) => self.faults.push(Fault::Fabric(cause)),
            }
        }
        if held.device.is_dead.load(Relaxed) {
            let cause = || "this node's RDMA device failed or was removed".into();
            self.faults
                .extend(by_pair.values().map(|&node| Fault::NoPath { node, cause: cause() }));
        }
    }
}

impl Transport for VerbsTransport {
    fn drive(&mut self, shard: &mut Shard, _: &mut Handle) -> Result<bool, Fault> {
        self.turns_since_event_poll += 1;
        if self.turns_since_event_poll > TURNS_BETWEEN_EVENT_POLLS {
            self.poll_events()?;
        }
        let has_arrivals = self.arrivals.has_items();
        if has_arrivals {
            self.take_arrivals(shard)?;
        }
        let mut most_polled = 0;
        for rail in 0..self.rails.len() {
            most_polled = most_polled.max(self.poll(rail, shard)?);
        }
        if !self.faults.is_empty() {
            if most_polled < Queues::POLL_BATCH {
                self.act_on_faults(shard)?;
            }
            return Ok(true);
        }
        Ok(self.send(shard) || most_polled > 0 || has_arrivals)
    }

    fn arm(&mut self, handle: &mut Handle) -> Result<(), Fault> {
        if !std::mem::replace(&mut self.watched, true) {
            handle.watch(self.epoll.0.as_fd()).map_err(fabric_fault)?;
        }
        self.poll_events()?;
        for rail in self.rails.iter_mut().flatten() {
            let is_due = !std::mem::replace(&mut rail.notification_requested, true);
            if is_due && !rail.held.device.is_dead.load(Relaxed) {
                rail.held.queues.request_notification().map_err(fabric_fault)?;
            }
        }
        Ok(())
    }

    fn disconnect(&mut self, node: Node, shard: &mut Shard) -> Result<(), Fault> {
        self.take_arrivals(shard)?;
        self.stop_link(node, None, shard)
    }

    fn pause(&mut self, shard: &mut Shard, _: &mut Handle) -> Result<(), Fault> {
        self.take_arrivals(shard)?;
        (0..self.by_node.len() as u32)
            .try_for_each(|node| self.stop_link(Node(node), None, shard))?;
        self.act_on_faults(shard)
    }
}
