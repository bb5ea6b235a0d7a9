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

use super::ibv::{Buffers, Chain, Completion, Outcome, Queues};
use super::link::{Link, Sender};
use super::{Costs, Share};
use crate::fabric::Transport;
use crate::reactor::Handle;
use crate::shard::{Fault, Shard};

// The keys of the epoll set. Those of sockets are their nodes.
const CHANNEL: u64 = u64::MAX;
const DEVICE_EVENTS: u64 = u64::MAX - 1;

/// A job that never rests looks for dead peers and device events once in this many turns.
const TURNS_BETWEEN_LOOKS: u32 = 16384;

pub(super) struct Links {
    by_node: Vec<Option<Box<Link>>>,
    by_pair: BTreeMap<u32, Node>,
    started: Receiver<Link>,
    /// The links that have something to send.
    listed: Vec<Node>,
    completions: Vec<Completion>,
    /// Messages from peers that started their end of a link first. Their credits bound them.
    early: Vec<Completion>,
    sender: Sender,
    queues: Arc<Queues>,
    /// The completion channel, the device's events and every link's socket.
    news: Epoll,
    watched: bool,
    signal_requested: bool,
    turns_since_look: u32,
    /// Reported once the completions before it, which may name a better cause, have been taken.
    doom: Option<Fault>,
    totals: Arc<Mutex<Costs>>,
}

fn fabric(error: impl Display) -> Fault {
    Fault::Fabric(error.to_string())
}

impl Links {
    pub fn new(
        share: &Share,
        nodes: usize,
        started: Receiver<Link>,
        totals: Arc<Mutex<Costs>>,
    ) -> io::Result<Self> {
        let Share { queues, budget, .. } = share;
        let news = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        news.add(queues.channel(), EpollEvent::new(EpollFlags::EPOLLIN, CHANNEL))?;
        let events = queues.protection.context.events();
        news.add(events, EpollEvent::new(EpollFlags::EPOLLIN, DEVICE_EVENTS))?;
        Ok(Self {
            by_node: (0..nodes).map(|_| None).collect(),
            by_pair: BTreeMap::new(),
            started,
            listed: Vec::with_capacity(nodes),
            completions: Vec::with_capacity(Queues::POLL_BATCH),
            early: Vec::new(),
            sender: Sender {
                chain: Chain::new(),
                buffers: Buffers::new(&queues.protection, budget.send_buffers)?,
                free_buffers: (0..budget.send_buffers).collect(),
                costs: Costs::default(),
            },
            queues: queues.clone(),
            news,
            watched: false,
            signal_requested: false,
            turns_since_look: 0,
            doom: None,
            totals,
        })
    }

    fn adopt(&mut self, link: Link) -> Result<(), Fault> {
        let node = link.peer;
        let Some(place @ None) = self.by_node.get_mut(node.index()) else {
            return Err(link.fault("it was made twice, or the job has no such node"));
        };
        let closing = EpollEvent::new(EpollFlags::EPOLLRDHUP, node.0.into());
        self.news.add(&link.socket, closing).map_err(|error| link.fault(error))?;
        self.by_pair.insert(link.pair_number(), node);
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
            Outcome::Arrived(arrival) => {
                let node = link.peer;
                if link.arrived(arrival, job)? {
                    self.list(node);
                }
                Ok(())
            }
            Outcome::Failed(failure) if failure.is_flushed_receive() => {
                // The cause is in a send's completion, or else in an event.
                let fault = link.failed(&failure);
                self.doom = self.doom.take().or_else(|| self.device_event()).or(Some(fault));
                Ok(())
            }
            Outcome::Failed(failure) => Err(link.failed(&failure)),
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
        // The first link has first pick of the send buffers, so that goes round.
        self.listed.rotate_left(index.min(1));
        Ok(())
    }

    /// Takes what the epoll set has to tell, and publishes the costs so far.
    fn look(&mut self) -> Result<(), Fault> {
        self.turns_since_look = 0;
        self.sender.costs.looks += 1;
        if let Ok(mut totals) = self.totals.try_lock() {
            totals.add(std::mem::take(&mut self.sender.costs));
        }
        let mut events = [EpollEvent::empty(); 8];
        let count = loop {
            match self.news.wait(&mut events, EpollTimeout::ZERO) {
                Err(Errno::EINTR) => {}
                count => break count.map_err(fabric)?,
            }
        };
        for event in &events[..count] {
            let doom = match event.data() {
                CHANNEL => {
                    self.queues.take_signal();
                    self.signal_requested = false;
                    None
                }
                DEVICE_EVENTS => self.device_event(),
                node => self.link(Node(node as u32)).map(|link| match link.socket.take_error() {
                    Ok(None) => link.fault("its daemon closed the connection"),
                    Ok(Some(error)) | Err(error) => link.fault(error),
                }),
            };
            self.doom = self.doom.take().or(doom);
        }
        Ok(())
    }

    fn device_event(&mut self) -> Option<Fault> {
        let event = self.queues.protection.context.take_fatal_event()?;
        let node = event.pair.and_then(|pair| self.by_pair.get(&pair));
        Some(match node {
            Some(&node) => Fault::Link { node, cause: event.cause.into() },
            None => fabric(event.cause),
        })
    }
}

impl Transport for Links {
    fn drive(&mut self, job: &mut Shard, _: &mut Handle) -> Result<bool, Fault> {
        self.turns_since_look += 1;
        if self.turns_since_look > TURNS_BETWEEN_LOOKS {
            self.look()?;
        }
        while let Ok(link) = self.started.try_recv() {
            self.adopt(link)?;
        }

        let polled = self.queues.poll(&mut self.completions).map_err(fabric)?;
        self.sender.costs.completions += polled as u64;
        let mut moved = !self.completions.is_empty();
        if moved {
            let mut completions = std::mem::take(&mut self.completions);
            completions.drain(..).try_for_each(|completion| self.complete(completion, job))?;
            self.completions = completions;
        }
        if self.doom.is_some() {
            return self.doom.take_if(|_| polled < Queues::POLL_BATCH).map_or(Ok(true), Err);
        }

        let doorbells = self.sender.costs.doorbells;
        self.send(job)?;
        moved |= self.sender.costs.doorbells != doorbells;
        Ok(moved)
    }

    fn arm(&mut self, handle: &mut Handle) -> Result<(), Fault> {
        if !std::mem::replace(&mut self.watched, true) {
            handle.watch(self.news.0.as_fd()).map_err(fabric)?;
        }
        self.look()?;
        if !std::mem::replace(&mut self.signal_requested, true) {
            self.queues.request_signal().map_err(fabric)?;
        }
        Ok(())
    }

    fn stop(&mut self, handle: &mut Handle) {
        if self.watched {
            handle.unwatch(self.news.0.as_fd());
        }
    }
}
