//! The control messages between daemons, over TCP.
//!
//! A frame is a little-endian `u32` length and one [`Envelope`]. Every connection opens with
//! [`Hello`] from the dialer, [`Hello`] with a proof from the acceptor, and [`PeerMessage::Proof`] from the
//! dialer. The dialer's next message gives the connection its purpose:
//!
//! - [`Arrive`] joins a job at its home. The home answers with [`Placement`] once every rank has
//!   arrived, with [`PeerMessage::Start`] once every node is [`PeerMessage::Prepared`], and at last with
//!   [`PeerMessage::Finish`] or [`PeerMessage::End`].
//! - [`OpenLink`] asks for a data link. Each side sends a [`PeerMessage::Greeting`], the acceptor first.
//!   After the acceptor's [`PeerMessage::Ready`] the connection belongs to the fabric. In a job whose
//!   links reconnect, a [`Resume`] precedes the dialer's greeting and the acceptor's `Ready`.
//! - [`Rejoin`] takes the place of a connection to the home that has stalled.
//! - [`Probe`] asks for a link to test. The acceptor answers in kind, and then each side sends a
//!   [`PeerMessage::Greeting`] and a [`PeerMessage::Ready`].

use prost::{Message, Oneof};

use crate::control::attach::Abort;

/// The version of these messages and of what travels on links. Two daemons speak the lower of
/// their versions, and the newer one hangs up if it cannot.
pub const VERSION: u32 = 1;
/// The longest frame before both sides have proved the key.
pub const MAX_HANDSHAKE_FRAME: usize = 256;
/// The longest frame, which holds the placement of the largest job.
pub const MAX_FRAME: usize = 64 << 20;

/// One frame.
#[derive(Clone, PartialEq, Message)]
pub struct Envelope {
    /// Absent if the sender is newer and says something unknown, which is ignored.
    #[prost(
        oneof = "PeerMessage",
        tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21"
    )]
    pub message: Option<PeerMessage>,
}

/// What a daemon can send.
#[derive(Clone, PartialEq, Oneof)]
pub enum PeerMessage {
    /// Opens a connection.
    #[prost(message, tag = "1")]
    Hello(Hello),
    /// The dialer's proof of the cluster key.
    #[prost(bytes, tag = "2")]
    Proof(Vec<u8>),
    /// To the home: a rank has attached.
    #[prost(message, tag = "3")]
    Arrive(Arrive),
    /// From the home: every rank has attached.
    #[prost(message, tag = "4")]
    Placement(Placement),
    /// To the home: this node runs the job, and accepts its links.
    #[prost(message, tag = "5")]
    Prepared(()),
    /// From the home: the ranks may begin.
    #[prost(message, tag = "6")]
    Start(()),
    /// To the home: every rank of this node has left in good order.
    #[prost(message, tag = "7")]
    Left(()),
    /// From the home: every rank has left in good order.
    #[prost(message, tag = "8")]
    Finish(()),
    /// To the home: the job cannot go on.
    #[prost(message, tag = "9")]
    Failed(Failure),
    /// The verdict on the job, or why the dialer's request is refused.
    #[prost(message, tag = "10")]
    End(Abort),
    /// Asks for a data link.
    #[prost(message, tag = "11")]
    OpenLink(OpenLink),
    /// The acceptor is the lower node and has dialled too, so its own connection will be the link.
    #[prost(message, tag = "12")]
    Crossed(()),
    /// What the fabric at the other end needs to know.
    #[prost(bytes, tag = "13")]
    Greeting(Vec<u8>),
    /// Both ends of the link are connected.
    #[prost(message, tag = "14")]
    Ready(()),
    /// Asks for a link to test, or agrees to one.
    #[prost(message, tag = "15")]
    Probe(Probe),
    /// To and from the home: an administrator asks what the job's ranks wait for.
    #[prost(message, tag = "16")]
    StatusQuery(StatusQuery),
    /// To and from the home: one node's answer to that.
    #[prost(message, tag = "17")]
    StatusReport(StatusReport),
    /// The sender has stopped the link's last connection.
    #[prost(message, tag = "18")]
    Resume(Resume),
    /// Why the sender cannot make its end of the link on that rail just now.
    #[prost(string, tag = "19")]
    NoPath(String),
    /// To the home: use this connection from now on.
    #[prost(message, tag = "20")]
    Rejoin(Rejoin),
    /// From the home, on the old connection and the new: it has taken this [`Rejoin::attempt`].
    #[prost(uint32, tag = "21")]
    Rejoined(u32),
}

/// Where one end of a link goes on.
#[derive(Clone, PartialEq, Message)]
pub struct Resume {
    /// The highest [`OpenLink::generation`] that the sender has seen. The connection takes the higher
    /// of the two.
    #[prost(uint64, tag = "1")]
    pub generation: u64,
    /// How many of the receiver's frames the sender has ever run.
    #[prost(uint64, tag = "2")]
    pub frames_run: u64,
    /// Every segment that the sender has described to the receiver, until its withdrawal is acknowledged.
    #[prost(message, repeated, tag = "3")]
    pub segments: Vec<SegmentKeys>,
}

/// A segment as the NIC of a link's new rail knows it.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct SegmentKeys {
    /// Its owner.
    #[prost(uint32, tag = "1")]
    pub rank: u32,
    /// Its name.
    #[prost(uint32, tag = "2")]
    pub segment: u32,
    /// Of its first byte.
    #[prost(uint64, tag = "3")]
    pub address: u64,
    /// Its remote key.
    #[prost(uint32, tag = "4")]
    pub key: u32,
    /// The one under which the NIC may reorder its accesses.
    #[prost(uint32, tag = "5")]
    pub relaxed_key: u32,
}

/// Moves a node's connection to its job's home.
#[derive(Clone, PartialEq, Message)]
pub struct Rejoin {
    /// The job.
    #[prost(message, required, tag = "1")]
    pub job: JobName,
    /// The sender's node.
    #[prost(uint32, tag = "2")]
    pub node: u32,
    /// Counts the sender's attempts from 1. The home keeps the connection with the highest.
    #[prost(uint32, tag = "3")]
    pub attempt: u32,
    /// The home's usual `ADDRESS:PORT`, since another address may lead to another daemon.
    #[prost(string, tag = "4")]
    pub home: String,
}

/// The other addresses of a daemon.
#[derive(Clone, PartialEq, Message)]
pub struct Alternates {
    /// Its usual `ADDRESS:PORT`.
    #[prost(string, tag = "1")]
    pub address: String,
    /// Those to try when that one does not answer.
    #[prost(string, repeated, tag = "2")]
    pub others: Vec<String>,
}

/// One end of a link that belongs to no job.
#[derive(Clone, PartialEq, Message)]
pub struct Probe {
    /// The sender's fabric.
    #[prost(string, tag = "1")]
    pub fabric: String,
    /// Its device and address, for people.
    #[prost(string, tag = "2")]
    pub description: String,
    /// As [`Placement::rail`].
    #[prost(uint32, tag = "3")]
    pub rail: u32,
}

/// A challenge.
#[derive(Clone, PartialEq, Message)]
pub struct Hello {
    /// The sender's [`VERSION`].
    #[prost(uint32, tag = "1")]
    pub version: u32,
    /// 32 fresh random bytes.
    #[prost(bytes, tag = "2")]
    pub nonce: Vec<u8>,
    /// From the acceptor: HMAC-SHA-256 under the cluster key of the prover's role (`weft acceptor`,
    /// or `weft dialer` in [`PeerMessage::Proof`]), then the dialer's version and nonce, then the acceptor's.
    #[prost(bytes, tag = "3")]
    pub proof: Vec<u8>,
}

/// What names a job on every node.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct JobName {
    /// The key of its ticket.
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    /// Its user.
    #[prost(uint32, tag = "2")]
    pub uid: u32,
}

/// A rank has attached to the sender.
#[derive(Clone, PartialEq, Message)]
pub struct Arrive {
    /// The job.
    #[prost(message, required, tag = "1")]
    pub job: JobName,
    /// The rank.
    #[prost(uint32, tag = "2")]
    pub rank: u32,
    /// The number of ranks that it expects.
    #[prost(uint32, tag = "3")]
    pub size: u32,
    /// The program's name.
    #[prost(string, tag = "4")]
    pub program: String,
    /// The sender's `ADDRESS:PORT`.
    #[prost(string, tag = "5")]
    pub address: String,
    /// The sender's fabric.
    #[prost(string, tag = "6")]
    pub fabric: String,
    /// How many shards for records the sender can run side by side. It is 0 if the sender or the
    /// rank's library is of release 0.1.
    #[prost(uint32, tag = "7")]
    pub shards: u32,
    /// How many rails the sender has. It is 0 in release 0.1.
    #[prost(uint32, tag = "8")]
    pub rails: u32,
    /// Whether the sender makes a broken link again. Release 0.1 does not.
    #[prost(bool, tag = "9")]
    pub reconnects: bool,
    /// The sender's [other addresses](Alternates::others).
    #[prost(string, repeated, tag = "10")]
    pub alternates: Vec<String>,
}

/// Where a job's ranks are.
#[derive(Clone, PartialEq, Message)]
pub struct Placement {
    /// The node of each rank.
    #[prost(uint32, repeated, tag = "1")]
    pub nodes: Vec<u32>,
    /// The `ADDRESS:PORT` of each node.
    #[prost(string, repeated, tag = "2")]
    pub addresses: Vec<String>,
    /// Which of each node's devices the first shard uses. It is taken modulo [`Self::shards`] if
    /// that is above 1, and then modulo the number of devices. Later shards take the next ones.
    #[prost(uint32, tag = "3")]
    pub rail: u32,
    /// The least of every rank's [`Arrive::shards`]. With 0 the job runs as in release 0.1.
    #[prost(uint32, tag = "4")]
    pub shards: u32,
    /// The least of every rank's [`Arrive::rails`]. A node that has chosen its rails by itself uses
    /// no more than these, and at least one.
    #[prost(uint32, tag = "5")]
    pub rails: u32,
    /// Whether every rank's [`Arrive::reconnects`] holds.
    #[prost(bool, tag = "6")]
    pub reconnects: bool,
    /// Of each daemon that has any, the home included.
    #[prost(message, repeated, tag = "7")]
    pub alternates: Vec<Alternates>,
}

/// Why a node cannot go on with a job.
#[derive(Clone, PartialEq, Message)]
pub struct Failure {
    /// The verdict that the sender proposes.
    #[prost(message, required, tag = "1")]
    pub verdict: Abort,
    /// Whether this may only follow from a failure elsewhere, as a broken link does.
    #[prost(bool, tag = "2")]
    pub consequent: bool,
}

/// Asks for a data link.
#[derive(Clone, PartialEq, Message)]
pub struct OpenLink {
    /// The job.
    #[prost(message, required, tag = "1")]
    pub job: JobName,
    /// The dialer's node.
    #[prost(uint32, tag = "2")]
    pub from: u32,
    /// The node that the dialer means to reach.
    #[prost(uint32, tag = "3")]
    pub to: u32,
    /// The shard whose link it is.
    #[prost(uint32, tag = "4")]
    pub shard: u32,
    /// Above that of the link's every earlier connection, so that a dial which has been overtaken is
    /// known as such. It is 0 unless the job's links reconnect.
    #[prost(uint64, tag = "5")]
    pub generation: u64,
    /// How many rails past the shard's own the link is to take.
    #[prost(uint32, tag = "6")]
    pub detour: u32,
}

/// A question to every node of a job.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct StatusQuery {
    /// Tells the asker's queries apart.
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// The node that asks; absent for the home.
    #[prost(uint32, optional, tag = "2")]
    pub origin: Option<u32>,
}

/// What one node knows of a job.
#[derive(Clone, PartialEq, Message)]
pub struct StatusReport {
    /// The question.
    #[prost(message, required, tag = "1")]
    pub query: StatusQuery,
    /// The node that answers.
    #[prost(uint32, tag = "2")]
    pub node: u32,
    /// Its ranks and teams, as an encoded `weft.admin.v1.JobDetail`.
    #[prost(bytes, tag = "3")]
    pub detail: Vec<u8>,
    /// The [`Run`](crate::wire::team::Run)s of each of those teams that is awaited.
    #[prost(bytes, repeated, tag = "4")]
    pub maps: Vec<Vec<u8>>,
}
