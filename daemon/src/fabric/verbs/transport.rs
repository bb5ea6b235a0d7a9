//! A job's links on the engine's thread: one completion queue to poll, one descriptor to sleep on.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use weft_proto::Node;

use super::ibv::{Chain, Completion, Outcome, Queues};
use super::link::{Link, Sender};
use super::loans::{Change, Loans};
use super::{Costs, JobDomain};
use crate::fabric::Transport;
use crate::reactor::Handle;
use crate::shard::{Fault, Frame, Shard};

// The keys of the epoll set. Those of sockets are their nodes.
const CHANNEL: u64 = u64::MAX;
const DEVICE_EVENTS: u64 = u64::MAX - 1;

/// A job that never rests checks for dead peers and device events once in this many turns.
const TURNS_BETWEEN_EVENT_POLLS: u32 = 16384;

pub(super) struct VerbsTransport {
    by_node: Vec<Option<Box<Link>>>,
    by_pair: BTreeMap<u32, Node>,
    started: Receiver<Link>,
    /// The links that have something to send.
    listed: Vec<Node>,
    completions: Vec<Completion>,
    /// Messages from peers that started their end of a link first. Their credits bound them.
    early: Vec<Completion>,
    sender: Sender,
    /// Registered frames, until the shard gets them with the first link.
    frames: Vec<Frame>,
    loans: Loans,
    queues: Arc<Queues>,
    /// The completion channel, the device's events and every link's socket.
    epoll: Epoll,
    watched: bool,
    notification_requested: bool,
    turns_since_event_poll: u32,
    /// Reported once the completions before it, which may name a better cause, have been taken.
    fault: Option<Fault>,
    totals: Arc<Mutex<Costs>>,
}

fn fabric_fault(error: impl Display) -> Fault {
    Fault::Fabric(error.to_string())
}

impl VerbsTransport {
    pub fn new(domain: &JobDomain, started: Receiver<Link>) -> io::Result<Self> {
        let JobDomain { device, queues, sizes, .. } = domain;
        let (nodes, totals) = (device.nodes, device.costs.clone());
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(queues.channel(), EpollEvent::new(EpollFlags::EPOLLIN, CHANNEL))?;
        let events = queues.protection.context.events();
        epoll.add(events, EpollEvent::new(EpollFlags::EPOLLIN, DEVICE_EVENTS))?;
        let mut frames = queues.frames(sizes.frames + sizes.copy_buffers)?;
        let copy_buffers = frames.split_off(sizes.frames);
        Ok(Self {
            by_node: (0..nodes).map(|_| None).collect(),
            by_pair: BTreeMap::new(),
            started,
            listed: Vec::with_capacity(nodes),
            completions: Vec::with_capacity(Queues::POLL_BATCH),
            early: Vec::new(),
            sender: Sender { chain: Chain::new(), copy_buffers, costs: Costs::default() },
            frames,
            loans: Loans::new(nodes, sizes),
            queues: queues.clone(),
            epoll,
            watched: false,
            notification_requested: false,
            turns_since_event_poll: 0,
            fault: None,
            totals,
        })
    }

    fn adopt(&mut self, link: Link) -> Result<(), Fault> {
        let node = link.peer;
        let Some(place @ None) = self.by_node.get_mut(node.index()) else {
            return Err(link.fault("it was made twice, or the job has no such node"));
        };
        let closing = EpollEvent::new(EpollFlags::EPOLLRDHUP, node.0.into());
        self.epoll.add(&link.socket, closing).map_err(|error| link.fault(error))?;
        self.by_pair.insert(link.pair.number(), node);
        *place = Some(Box::new(link));
        self.list(node);
        self.completions.append(&mut self.early);
        Ok(())
    }

    fn link(&mut self, node: Node) -> Option<&mut Link> {
        self.by_node.get_mut(node.index())?.as_deref_mut()
    }

    fn list(&mut self, node: Node) {
        if self.link(node).is_some_and(|link| !std::mem::replace(&mut link.listed, true)) {
            self.listed.push(node);
        }
    }

    fn complete(&mut self, completion: Completion, job: &mut Shard) -> Result<(), Fault> {
        let node = self.by_pair.get(&completion.pair);
        let Some(link) = node.and_then(|node| self.by_node[node.index()].as_deref_mut()) else {
            self.early.push(completion);
            return Ok(());
        };
        match completion.outcome {
            Outcome::Sent(count) => link.sent(count, job, &mut self.sender),
            Outcome::Received(received) => {
                let (node, demand) = (link.peer, link.receive(received, job)?);
                if link.credits.message_due() {
                    self.list(node);
                }
                if let Some((node, change)) = self.loans.heard(node, demand)? {
                    self.change_window(node, change);
                }
                Ok(())
            }
            Outcome::Failed(failure) if failure.is_flushed_receive() => {
                // The cause is in a send's completion, or else in an event.
                let fault = link.failed(&failure);
                self.fault = self.fault.take().or_else(|| self.device_event()).or(Some(fault));
                Ok(())
            }
            Outcome::Failed(failure) => Err(link.failed(&failure)),
        }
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

    fn send(&mut self, job: &mut Shard) -> Result<(), Fault> {
        while let Some(node) = job.pop_filled() {
            self.list(node);
        }
        let mut index = 0;
        while let Some(node) = self.listed.get(index) {
            let link = self.by_node[node.index()].as_mut().expect("only links are listed");
            link.listed = link.send(job, &mut self.sender)?;
            match link.listed {
                true => index += 1,
                false => drop(self.listed.swap_remove(index)),
            }
        }
        // The first link gets copy buffers first, so the links take turns at being first.
        self.listed.rotate_left(index.min(1));
        Ok(())
    }

    /// Handles closed sockets and device events, and publishes the costs so far.
    fn poll_events(&mut self) -> Result<(), Fault> {
        self.turns_since_event_poll = 0;
        self.sender.costs.event_polls += 1;
        if let Ok(mut totals) = self.totals.try_lock() {
            totals.add(std::mem::take(&mut self.sender.costs));
        }
        let mut events = [EpollEvent::empty(); 8];
        let count = loop {
            match self.epoll.wait(&mut events, EpollTimeout::ZERO) {
                Err(Errno::EINTR) => {}
                count => break count.map_err(fabric_fault)?,
            }
        };
        for event in &events[..count] {
            let fault = match event.data() {
                CHANNEL => {
                    self.queues.take_notification();
                    self.notification_requested = false;
                    None
                }
                DEVICE_EVENTS => self.device_event(),
                node => self.link(Node(node as u32)).map(|link| match link.socket.take_error() {
                    Ok(None) => link.fault("its daemon closed the connection"),
                    Ok(Some(error)) | Err(error) => link.fault(error),
                }),
            };
            self.fault = self.fault.take().or(fault);
        }
        Ok(())
    }

    fn device_event(&mut self) -> Option<Fault> {
        let event = self.queues.protection.context.take_fatal_event()?;
        let node = event.pair.and_then(|pair| self.by_pair.get(&pair));
        Some(match node {
            Some(&node) => Fault::Link { node, cause: event.cause.into() },
            None => fabric_fault(event.cause),
        })
    }
}

impl Transport for VerbsTransport {
    fn drive(&mut self, job: &mut Shard, _: &mut Handle) -> Result<bool, Fault> {
        self.turns_since_event_poll += 1;
        if self.turns_since_event_poll > TURNS_BETWEEN_EVENT_POLLS {
            self.poll_events()?;
        }
        while let Ok(link) = self.started.try_recv() {
            self.adopt(link)?;
            self.frames.drain(..).for_each(|frame| job.recycle(frame));
        }

        let polled = self.queues.poll(&mut self.completions).map_err(fabric_fault)?;
        self.sender.costs.completions += polled as u64;
        let mut moved = !self.completions.is_empty();
        if moved {
            let mut completions = std::mem::take(&mut self.completions);
            completions.drain(..).try_for_each(|completion| self.complete(completion, job))?;
            self.completions = completions;
        }
        if self.fault.is_some() {
            return self.fault.take_if(|_| polled < Queues::POLL_BATCH).map_or(Ok(true), Err);
        }

        let doorbells = self.sender.costs.doorbells;
        self.send(job)?;
        moved |= self.sender.costs.doorbells != doorbells;
        Ok(moved)
    }

    fn arm(&mut self, handle: &mut Handle) -> Result<(), Fault> {
        if !std::mem::replace(&mut self.watched, true) {
            handle.watch(self.epoll.0.as_fd()).map_err(fabric_fault)?;
        }
        self.poll_events()?;
        if !std::mem::replace(&mut self.notification_requested, true) {
            self.queues.request_notification().map_err(fabric_fault)?;
        }
        Ok(())
    }

    fn stop(&mut self, handle: &mut Handle) {
        if self.watched {
            handle.unwatch(self.epoll.0.as_fd());
        }
    }
}
