//! What a lifecycle asks for, and what it is told.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weft_proto::control::attach::{Abort, Answer, Opened};
use weft_proto::control::peer::{PeerMessage, Resume, StatusQuery, StatusReport};
use weft_proto::{Rank, SegmentId, ShardId};

use super::{ClientId, JobId, Layout, Lifecycle, LinkId, Memfd, PeerId, SegmentEntry};
use crate::shard::{Fault, LinkNews};

/// Something that the server must do.
pub enum Action {
    /// Answer a client's request. `None` is a plain success.
    Answer(ClientId, Option<Answer>),
    /// Answer with the memfd of a neighbour's segment.
    PassSegment(ClientId, Opened, Arc<OwnedFd>),
    /// Close a client's connection after this answer.
    Dismiss(ClientId, Option<Answer>),
    /// Count the client as lost when its process ends, even if a child still holds the socket.
    WatchProcess(ClientId),
    /// Connect to another daemon, and prove the cluster key.
    Dial(PeerId, SocketAddr, PeerRole),
    /// Keep a connection that another daemon has made.
    Accept(PeerId, PeerRole),
    /// Call [`handle_peer_stalled`](super::Registry::handle_peer_stalled) every few seconds for as long
    /// as the other machine does not acknowledge anything on this connection.
    WatchForStall(PeerId),
    /// Send a message.
    Send(PeerId, PeerMessage),
    /// Close a connection after this last message, and pass on nothing more from it.
    Close(PeerId, Option<PeerMessage>),
    /// Do something for one job.
    Job(JobId, Task),
}

/// What a connection between two daemons is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerRole {
    /// It joins a job's home to another of its daemons, for as long as the job lasts.
    Home,
    /// It is becoming this link of the job.
    Link(LinkId),
}

/// Something that the server must do for one job.
pub enum Task {
    /// Report [`Event::Timeout`] after this time, in place of any earlier deadline; or never.
    SetTimer(Option<Duration>),
    /// Make the job's shards, give them to engines, and report [`Event::Prepared`].
    Prepare(Plan),
    /// The job has started: welcome these ranks.
    Welcome(Vec<ClientId>),
    /// Map and register a segment, and report [`Event::Registered`] once every shard has it.
    Register(Rank, SegmentEntry),
    /// Map a queue for this slot of a shard, and report [`Event::Registered`] once that has it.
    AddQueue(Rank, (ShardId, usize), Memfd),
    /// Take a segment from the shards.
    Withdraw(Rank, SegmentId),
    /// Close a memfd, which is slow if that frees its pages.
    Release(Arc<OwnedFd>),
    /// Make or connect this end of a link, and report [`Event::LinkEnd`].
    PrepareLink(PeerId, EndRequest),
    /// Hand the connection and its end of the link to the shard's fabric, with the other end's resume
    /// point if the job's links reconnect.
    StartLink(PeerId, LinkId, Option<Resume>),
    /// As [`Task::SetTimer`], for [`Event::LinkTimeout`].
    SetLinkTimer(LinkId, Option<Duration>),
    /// Count a change in the job's connections, and tell administrators in these words.
    Notify(Notice, String),
    /// Ask the first shard what the ranks wait for, and report [`Event::Status`].
    QueryShard(StatusQuery),
    /// Give a node's answer to the administrator who asked.
    DeliverStatus(StatusReport),
    /// Write the verdict, if any, into the ranks' queues. Stop the shards, and report
    /// [`Event::Stopped`] after the last.
    StopShards(Option<Abort>),
    /// The job is over on this node: free what it held.
    Retire(Box<Lifecycle>),
}

/// What to do with this node's end of a link. It is made first, if that is not done yet.
pub struct EndRequest {
    /// The link.
    pub link: LinkId,
    /// How many rails past the shard's own it takes.
    pub detour: u32,
    /// That of the other end, to which this one is to connect.
    pub greeting: Option<Vec<u8>>,
    /// Whether to stop the link's last connection then, and take the shard's resume point.
    pub resumes: bool,
}

/// This node's end of a link.
pub struct LinkEnd {
    /// What the other end's fabric needs to know.
    pub greeting: Vec<u8>,
    /// The shard's resume point, if that was asked for.
    pub resume: Option<Resume>,
}

/// A change in a job's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Notice {
    LinkDown,
    LinkUp { has_moved: bool },
    HomeMoved,
}

/// What a job's shards are made from.
pub struct Plan {
    pub(crate) job: JobId,
    /// Where the job's ranks are.
    pub layout: Layout,
    /// The name of the fabric on which the job's nodes have agreed.
    pub(crate) fabric: String,
    /// The most teams that a rank may be in.
    pub(crate) team_quota: usize,
    /// The process id and the queue of each local rank.
    pub(crate) ranks: Vec<(i32, Memfd)>,
}

/// What has happened to one job.
pub enum Event {
    /// Its timer has run out.
    Timeout,
    /// Its shards run, or could not be made.
    Prepared(io::Result<()>),
    /// The segment or queue that a rank waits for is usable, or could not be registered.
    Registered(Rank, Result<(), String>),
    /// This node's end is ready for the link that is being made on this connection. With
    /// [`io::ErrorKind::NetworkDown`], the cause of a failure may pass, or another rail may do.
    LinkEnd(PeerId, io::Result<LinkEnd>),
    /// A shard has news of this link.
    Link(LinkId, LinkNews),
    /// The link's timer has run out.
    LinkTimeout(LinkId),
    /// One of its shards has failed.
    Fault(Fault),
    /// It cannot go on, for another cause on this node.
    Failed(Abort),
    /// An administrator asks, under this id, what its ranks wait for.
    StatusWanted(u64),
    /// This node's answer to such a question.
    Status(StatusReport),
    /// Its shards have stopped.
    Stopped,
}
