//! One rail of a shard, as its engine holds it: a completion queue, and the queue pairs that use it.

use std::collections::BTreeMap;
use std::io;

use weft_proto::Node;

use super::Costs;
use super::domain::RailQueues;
use super::ibv::{Chain, Completion, QueuePair};
use super::link::Sender;
use super::loans::Loans;
use crate::shard::Frame;

pub(super) struct Rail {
    /// The node of each queue pair that carries a link.
    pub by_pair: BTreeMap<u32, Node>,
    /// For each node, the pair that was stopped last. Destroying a pair would discard the completions
    /// that return its buffers to the shared receive queue.
    stopped: BTreeMap<Node, QueuePair>,
    /// Messages from peers that started their end of a link first. Their credits bound them.
    pub early: Vec<Completion>,
    pub sender: Sender,
    /// Registered frames, until the shard gets them with the first link.
    pub frames: Vec<Frame>,
    pub loans: Loans,
    pub notification_requested: bool,
    pub held: RailQueues,
}

impl Rail {
    pub fn new(held: RailQueues, nodes: usize) -> io::Result<Self> {
        let lent = if held.is_own { held.sizes.frames } else { 0 };
        let mut frames = held.queues.frames(lent + held.sizes.copy_buffers)?;
        let sender = Sender {
            chain: Chain::new(),
            copy_buffers: frames.split_off(lent),
            most_retained: lent.max(held.sizes.copy_buffers) / 2,
            costs: Costs::default(),
        };
        let (by_pair, stopped, early) = Default::default();
        let loans = Loans::new(nodes, &held.sizes);
        Ok(Self {
            by_pair,
            stopped,
            early,
            sender,
            frames,
            loans,
            notification_requested: false,
            held,
        })
    }

    /// Keeps a pair that has been stopped, and drops whatever has arrived on it and not been run.
    pub fn retire(&mut self, node: Node, pair: QueuePair) {
        self.by_pair.remove(&pair.number());
        self.stopped.insert(node, pair);
        std::mem::take(&mut self.early).into_iter().for_each(|it| self.complete_unlinked(it));
    }

    /// Takes the completion of a pair that carries no link: not yet, or no longer.
    #[cold]
    pub fn complete_unlinked(&mut self, completion: Completion) {
        match self.stopped.values().any(|pair| pair.number() == completion.pair) {
            true => self.held.queues.discard(completion.outcome),
            false => self.early.push(completion),
        }
    }
}
