//! Which node each rank of a job lives on.

use crate::{Node, Rank};

/// The placement of a job's ranks. Every node has at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Roster {
    /// For each rank, its node and its position among that node's ranks.
    places: Vec<(Node, u32)>,
    ranks: Vec<Vec<Rank>>,
}

/// A list of nodes that is no roster.
#[derive(Debug, thiserror::Error)]
#[error(
    "a roster needs 1 to {} ranks, on nodes numbered in order of their lowest rank",
    Roster::MAX_RANKS
)]
pub struct RosterError;

impl Roster {
    /// The most ranks in one job.
    pub const MAX_RANKS: usize = 1 << 20;

    /// Makes a roster from the node of each rank in turn.
    pub fn new(nodes: impl IntoIterator<Item = Node>) -> Result<Self, RosterError> {
        let mut roster = Self { places: Vec::new(), ranks: Vec::new() };
        for (rank, node) in (0..).map(Rank).zip(nodes) {
            if node.index() > roster.ranks.len() || rank.index() == Self::MAX_RANKS {
                return Err(RosterError);
            }
            if node.index() == roster.ranks.len() {
                roster.ranks.push(Vec::new());
            }
            let ranks = &mut roster.ranks[node.index()];
            roster.places.push((node, ranks.len() as u32));
            ranks.push(rank);
        }
        if roster.places.is_empty() { Err(RosterError) } else { Ok(roster) }
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.places.len()
    }

    /// The number of nodes.
    #[inline]
    pub fn nodes(&self) -> usize {
        self.ranks.len()
    }

    /// The node of `rank`, if the job has that rank.
    #[inline]
    pub fn node_of(&self, rank: Rank) -> Option<Node> {
        self.places.get(rank.index()).map(|&(node, _)| node)
    }

    /// The position of `rank` among the ranks of `node`, if it lives there.
    #[inline]
    pub fn position_on(&self, node: Node, rank: Rank) -> Option<usize> {
        let &(home, position) = self.places.get(rank.index())?;
        (home == node).then_some(position as usize)
    }

    /// The ranks of `node` in rising order; none if the job has no such node.
    #[inline]
    pub fn ranks_on(&self, node: Node) -> &[Rank] {
        self.ranks.get(node.index()).map_or(&[], Vec::as_slice)
    }

    /// The node of each rank in turn.
    pub fn iter(&self) -> impl Iterator<Item = Node> + '_ {
        self.places.iter().map(|&(node, _)| node)
    }
}
