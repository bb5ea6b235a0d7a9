//! What ends a job in the engine.

use weft_proto::wire::record::Malformed;
use weft_proto::{Address, Node, Rank, SegmentId};

/// The reason why a job cannot go on. Its ranks see this text.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Fault {
    #[error("a peer node sent a {0}")]
    Malformed(#[from] Malformed),
    #[error("the queue of rank {rank} is corrupt: {cause}")]
    CorruptQueue { rank: Rank, cause: Malformed },
    #[error("the queue segment of rank {0} is missing or too short")]
    ShortQueue(Rank),
    #[error("an operation names rank {0}, which is not on the node that it was sent to")]
    Misrouted(Rank),
    #[error("an operation names segment {segment} of rank {rank}, which was freed or never made")]
    NoSegment { rank: Rank, segment: SegmentId },
    #[error("an operation of {len} bytes at {address} leaves that segment ({size} bytes)")]
    OutOfRange { address: Address, len: usize, size: usize },
    #[error("an atomic operation at {0} is not aligned")]
    Misaligned(Address),
    #[error(
        "an atomic operation at {0} cannot finish, as that node's ranks never leave the word be"
    )]
    Contended(Address),
    #[error("rank {0} asked for more answers than its queue holds")]
    TooManyAnswers(Rank),
    #[error("node {0} asked for more answers than it reads")]
    UnreadAnswers(Node),
    #[error(
        "more than {} MiB of messages and accumulates wait for ranks that do not poll or hold a lock",
        limit >> 20
    )]
    Overloaded { limit: usize },
    #[error("more than {} MiB of collectives wait for members who have not entered", limit >> 20)]
    TooManyRounds { limit: usize },
    #[error("{0}")]
    MemberLeft(String),
    #[error("the link to node {node} failed: {cause}")]
    Link { node: Node, cause: String },
    /// A [`Fault::Link`] that a new connection may get past.
    #[error("the link to node {node} failed: {cause}")]
    NoPath { node: Node, cause: String },
    #[error("the fabric failed: {0}")]
    Fabric(String),
    #[error("the daemon met a bug of its own: {0}")]
    Panic(String),
}
