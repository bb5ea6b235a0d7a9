//! Which node talks to which in each step of a round.
//!
//! The opening is recursive doubling. A long round goes on with recursive halving and doubling
//! among the same peers, so a team needs log(nodes) links, a node sends under twice the data, and
//! short and long rounds combine in the same order. Nodes beyond a power of two pair up with a
//! neighbour, which acts for both: those that remain are the core, and the others are extra nodes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Ranges are halved at multiples of this, which every element's size divides.
const GRAIN: usize = 64;

/// What becomes of the data that arrives in a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arrival {
    /// It is the left operand.
    Left,
    /// It is the right operand.
    Right,
    /// It replaces what this node has.
    Final,
}

/// An exchange with one peer. An opening step's ranges only say whether anything moves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// The peer's position.
    pub peer: usize,
    pub send: Range<usize>,
    pub receive: Range<usize>,
    pub arrival: Arrival,
}

/// One node's view of a team's nodes, which are known by their positions.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Schedule {
    position: usize,
    /// The core has 2^levels nodes.
    levels: usize,
    /// The first this many core nodes also act for the extra node after them.
    pairs: usize,
}

impl Schedule {
    pub fn new(position: usize, nodes: usize) -> Self {
        let levels = nodes.ilog2() as usize;
        Self { position, levels, pairs: nodes - (1 << levels) }
    }

    pub fn opening_steps(self) -> usize {
        self.levels + 2
    }

    pub fn long_steps(self) -> usize {
        2 * self.levels + 2
    }

    /// A step of the opening, if this node has a part in it. Whoever waits for a peer has sent to
    /// it first, so a node whose members will never enter learns that they are awaited.
    pub fn opening(self, step: usize) -> Option<Step> {
        match step {
            0 => self.pair_peer().map(|peer| self.exchange(peer, 0..1, 0..1)),
            _ if step <= self.levels => Some(self.exchange(self.partner(step - 1)?, 0..1, 0..1)),
            _ => self.return_to_extra(0..1),
        }
    }

    /// A step that moves a result of `len` bytes, all of which starts at `holder` if there is one.
    pub fn long(self, step: usize, len: usize, holder: Option<usize>) -> Option<Step> {
        let is_extra = |position| position < 2 * self.pairs && position % 2 == 1;
        let pair_peer_holds =
            holder.is_some_and(|holder| is_extra(holder) && holder == self.position | 1);
        if step == 0 {
            let peer = self.pair_peer().filter(|_| holder.is_none() || pair_peer_holds)?;
            let arrival = if pair_peer_holds { Arrival::Final } else { Arrival::Right };
            let (send, receive) = if is_extra(peer) { (0..0, 0..len) } else { (0..len, 0..0) };
            return Some(Step { peer, send, receive, arrival });
        }
        if step > 2 * self.levels {
            return self.return_to_extra(0..len).filter(|_| !pair_peer_holds);
        }

        let halving = step <= self.levels;
        let level = if halving { step - 1 } else { 2 * self.levels - step };
        let peer = self.partner(level)?;
        let [mut mine, mut theirs] = [self.position, peer].map(|it| self.range_of(it, level, len));
        if let Some(holder) = holder {
            // Whether halving has brought that node its whole range before this level.
            let holds =
                |position| (self.core_index(position) ^ self.core_index(holder)) >> level == 0;
            if holds(peer) != halving {
                mine = 0..0;
            }
            if holds(self.position) != halving {
                theirs = 0..0;
            }
        }
        Some(match halving {
            true if holder.is_none() => self.exchange(peer, theirs, mine),
            true => Step { peer, send: theirs, receive: mine, arrival: Arrival::Final },
            false => Step { peer, send: mine, receive: theirs, arrival: Arrival::Final },
        })
    }

    fn exchange(self, peer: usize, send: Range<usize>, receive: Range<usize>) -> Step {
        let arrival = if peer < self.position { Arrival::Left } else { Arrival::Right };
        Step { peer, send, receive, arrival }
    }

    /// The step in which a core node passes the result to its extra node.
    fn return_to_extra(self, all: Range<usize>) -> Option<Step> {
        let peer = self.pair_peer()?;
        let (send, receive) = if self.position < peer { (all, 0..0) } else { (0..0, all) };
        Some(Step { peer, send, receive, arrival: Arrival::Final })
    }

    fn pair_peer(self) -> Option<usize> {
        (self.position < 2 * self.pairs).then_some(self.position ^ 1)
    }

    /// The index in the core of the node at `position`, or of the node that acts for it.
    fn core_index(self, position: usize) -> usize {
        if position < 2 * self.pairs { position / 2 } else { position - self.pairs }
    }

    fn partner(self, level: usize) -> Option<usize> {
        let core_index = self.core_index(self.position) ^ (1 << level);
        let in_core = self.pair_peer().is_none_or(|pair_peer| self.position < pair_peer);
        in_core.then_some(core_index + core_index.min(self.pairs))
    }

    /// The part of `len` bytes that is left to the node at `position` after halving at `level`.
    fn range_of(self, position: usize, level: usize, len: usize) -> Range<usize> {
        (0..=level).fold(0..len, |range, level| {
            let middle = range.start + range.len() / 2 / GRAIN * GRAIN;
            match self.core_index(position) >> level & 1 {
                0 => range.start..middle,
                _ => middle..range.end,
            }
        })
    }
}
