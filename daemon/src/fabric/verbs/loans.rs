//! Lending a shared receive queue's spare buffers to the peers that their windows hold back.
//!
//! A window doubles each time that its peer is starved. Once the pool is empty, each such request
//! looks at one borrower in turn, and recalls half of its loan if it is idle or has far more.

use std::collections::VecDeque;

use weft_proto::Node;
use weft_proto::wire::record::Malformed;

use super::credits::Demand;
use super::sizes::{GREATEST_WINDOW, QueueSizes};

/// A borrower is idle once this many messages of others have come since its last one. It is a few
/// times what all windows hold.
const IDLE_MESSAGES: u64 = 1024;

/// What to tell a peer.
#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    Lend(u32),
    Recall,
}

#[derive(Clone, Default)]
struct Peer {
    loan: u32,
    last_message: u64,
    /// While part of its loan is being recalled: the peer that will get it.
    recalled_for: Option<Node>,
    is_listed: bool,
}

pub struct Loans {
    /// The window of a peer without a loan.
    window: u32,
    free: u32,
    peers: Vec<Peer>,
    /// Includes every peer with a loan.
    borrowers: VecDeque<Node>,
    messages: u64,
}

impl Loans {
    pub fn new(nodes: usize, sizes: &QueueSizes) -> Self {
        Self {
            window: sizes.window.into(),
            free: sizes.pool as u32,
            peers: vec![Peer::default(); nodes],
            borrowers: VecDeque::with_capacity(nodes),
            messages: 0,
        }
    }

    /// Takes the demand in a message from `node`, and returns whose window changes.
    #[inline]
    pub fn heard(
        &mut self,
        node: Node,
        demand: Demand,
    ) -> Result<Option<(Node, Change)>, Malformed> {
        self.messages += 1;
        let peer = &mut self.peers[node.index()];
        if demand.repaid > 0 {
            let left = peer.loan.checked_sub(demand.repaid);
            peer.loan = left.ok_or(Malformed::new("the repayment of credits", demand.repaid))?;
            self.free += demand.repaid;
            return Ok(peer.recalled_for.take().and_then(|starved| self.lend(starved)));
        }
        peer.last_message = self.messages;
        if !demand.starved || self.window + peer.loan >= GREATEST_WINDOW as u32 {
            return Ok(None);
        }
        Ok(self.lend(node).or_else(|| self.recall_for(node)))
    }

    /// Takes back the loan of a peer whose queue pair has been stopped.
    pub fn forget(&mut self, node: Node) {
        let peer = &mut self.peers[node.index()];
        self.free += std::mem::take(&mut peer.loan);
        peer.recalled_for = None;
        self.peers.iter_mut().for_each(|peer| _ = peer.recalled_for.take_if(|it| *it == node));
    }

    fn lend(&mut self, node: Node) -> Option<(Node, Change)> {
        let peer = &mut self.peers[node.index()];
        let window = self.window + peer.loan;
        let buffers = window.min(GREATEST_WINDOW as u32 - window).min(self.free);
        (buffers > 0).then(|| {
            peer.loan += buffers;
            self.free -= buffers;
            if !std::mem::replace(&mut peer.is_listed, true) {
                self.borrowers.push_back(node);
            }
            (node, Change::Lend(buffers))
        })
    }

    fn recall_for(&mut self, starved: Node) -> Option<(Node, Change)> {
        let (node, smaller_loan) = (self.borrowers.pop_front()?, self.peers[starved.index()].loan);
        let peer = &mut self.peers[node.index()];
        peer.is_listed = peer.loan > 0;
        if !peer.is_listed {
            return None;
        }
        self.borrowers.push_back(node);
        let is_idle = self.messages - peer.last_message > IDLE_MESSAGES;
        (peer.recalled_for.is_none() && (is_idle || peer.loan / 2 > smaller_loan)).then(|| {
            peer.recalled_for = Some(starved);
            (node, Change::Recall)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    const POOL: u32 = 256;

    fn hundred_nodes() -> Loans {
        let peers = vec![Peer::default(); 100];
        Loans { window: 2, free: POOL, peers, borrowers: VecDeque::new(), messages: 0 }
    }

    /// The windows of the peers in `busy`, after they have been starved for a long time.
    fn windows(loans: &mut Loans, busy: Range<u32>) -> Vec<u32> {
        for node in busy.clone().cycle().take(5000) {
            let change = loans.heard(Node(node), Demand { starved: true, repaid: 0 }).unwrap();
            if let Some((borrower, Change::Recall)) = change {
                let repaid = loans.peers[borrower.index()].loan.div_ceil(2);
                loans.heard(borrower, Demand { starved: false, repaid }).unwrap();
            }
            assert_eq!(loans.free + loans.peers.iter().map(|it| it.loan).sum::<u32>(), POOL);
        }
        busy.map(|node| loans.window + loans.peers[node as usize].loan).collect()
    }

    #[test]
    fn the_pool_follows_the_peers_in_use() {
        let mut loans = hundred_nodes();
        assert_eq!(windows(&mut loans, 1..9), [32; 8]);
        assert_eq!(windows(&mut loans, 50..58), [32; 8]);
        let crowd = windows(&mut loans, 26..58);
        assert!(crowd.iter().all(|window| (4..=20).contains(window)), "{crowd:?}");
        assert_eq!(windows(&mut loans, 99..100), [32]);
    }

    #[test]
    fn what_was_never_lent_cannot_be_repaid() {
        assert!(hundred_nodes().heard(Node(1), Demand { starved: false, repaid: 1 }).is_err());
    }
}
