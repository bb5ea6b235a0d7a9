//! Records: the commands in a queue, the contents of a link's frames, and the answers to both.
//!
//! A record is a [`Header`], a fixed body and a tail of any length, padded to 8 bytes. Most records
//! pass from the origin's queue to the target's daemon unchanged, and their answers come back the
//! same way, so the daemons keep no state for an operation. Bodies are plain integers: every bit
//! pattern decodes, and whoever acts on a value checks it.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use crate::{Address, Rank, SegmentId};

/// The longest record.
pub const MAX_LEN: usize = 16 * 1024;
/// The most data in one record. The rest is left for the body and a shape.
pub const MAX_DATA: usize = 15 * 1024;
/// The most bytes that one [`Write`] or [`Read`] moves. Clients split longer transfers.
pub const MAX_BULK: usize = 1 << 30;
/// The most arguments of an active message.
pub const MAX_ARGUMENTS: usize = 16;

/// A record that breaks the format.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed record: {what} is {value}")]
pub struct Malformed {
    /// The field at fault.
    pub what: &'static str,
    /// Its value.
    pub value: u64,
}

impl Malformed {
    /// The field `what` holds the impossible `value`.
    pub fn new(what: &'static str, value: impl TryInto<u64>) -> Self {
        Self { what, value: value.try_into().unwrap_or(u64::MAX) }
    }
}

/// The start of every record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The body's [`Body::KIND`].
    pub kind: u16,
    /// The length of header, body and tail, without padding.
    pub len: u16,
    /// The rank that the record is for.
    pub rank: Rank,
}

impl Header {
    /// The length of a header.
    pub const LEN: usize = size_of::<Self>();

    /// The header of a `B` for `rank` with `tail` more bytes.
    #[inline]
    pub fn new<B: Body>(rank: Rank, tail: usize) -> Self {
        let len = Self::LEN + size_of::<B>() + tail;
        assert!(len <= MAX_LEN);
        Self { kind: B::KIND, len: len as u16, rank }
    }

    /// The bytes from this record to the next.
    #[inline]
    pub fn stride(self) -> usize {
        usize::from(self.len).next_multiple_of(8)
    }

    /// Checks the length against the format and the `available` bytes.
    #[inline]
    pub fn check(self, available: usize) -> Result<Self, Malformed> {
        let fits = (Self::LEN..=MAX_LEN).contains(&self.len.into()) && self.stride() <= available;
        if fits { Ok(self) } else { Err(Malformed::new("the length", self.len)) }
    }
}

/// The fixed part of one kind of record. Its size is a multiple of 8.
pub trait Body: Pod {
    /// The number that names the kind.
    const KIND: u16;
}

/// Writes a header and `body` at the start of `into`, and returns the tail for the caller to fill.
#[inline(always)]
pub fn encode<'a, B: Body>(into: &'a mut [u8], header: Header, body: &B) -> &'a mut [u8] {
    let (fixed, tail) = into[..header.len.into()].split_at_mut(Header::LEN + size_of::<B>());
    fixed[..Header::LEN].copy_from_slice(bytes_of(&header));
    fixed[Header::LEN..].copy_from_slice(bytes_of(body));
    tail
}

/// A record in memory that nobody else writes.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// The checked header.
    pub header: Header,
    /// The body and the tail.
    pub contents: &'a [u8],
}

impl<'a> Record<'a> {
    /// Takes the first record off `records`.
    #[inline]
    pub fn take(records: &mut &'a [u8]) -> Result<Self, Malformed> {
        let header = records.get(..Header::LEN).ok_or(Malformed::new("the rest", records.len()))?;
        let header = pod_read_unaligned::<Header>(header).check(records.len())?;
        let contents = &records[Header::LEN..header.len.into()];
        *records = &records[header.stride()..];
        Ok(Self { header, contents })
    }

    /// The body, read as a `B`, and the tail.
    #[inline]
    pub fn decode<B: Body>(self) -> Result<(B, &'a [u8]), Malformed> {
        let parts = self.contents.split_at_checked(size_of::<B>());
        let (body, tail) = parts.ok_or(Malformed::new("the length", self.header.len))?;
        Ok((pod_read_unaligned(body), tail))
    }

    /// The error for a kind that has no place where it was found.
    pub fn unexpected(self) -> Malformed {
        Malformed::new("the kind", self.header.kind)
    }
}

/// Where the answer to a request goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ReplyTo {
    /// The rank that asks.
    pub rank: Rank,
    /// That rank's name for the request.
    pub token: u32,
}

/// Declares locations in a segment of the header's rank. Each kind has its own use for the 32 bits
/// between the segment and the offset.
macro_rules! locations {
    ($($(#[$doc:meta])* $name:ident { $(#[$field_doc:meta])* $field:ident })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name {
            /// The segment.
            pub segment: SegmentId,
            $(#[$field_doc])*
            pub $field: u32,
            /// Bytes from the start of the segment.
            pub offset: u64,
        }

        impl $name {
            /// The location `at`, with its own field.
            #[inline]
            pub fn new(at: impl Into<Location>, $field: u32) -> Self {
                let Location { segment, offset, .. } = at.into();
                Self { segment, $field, offset }
            }

            /// The address, given the header's rank.
            #[inline]
            pub fn of(self, rank: Rank) -> Address {
                Address { rank, segment: self.segment, offset: self.offset }
            }
        }
    )*};
}

locations! {
    /// A location and nothing more.
    Location {
        /// 0.
        padding
    }
    /// What a shape's offsets count from.
    ShapeBase {
        /// The number of the shape's entries.
        entries
    }
    /// The word of an atomic operation.
    AtomicWord {
        /// An [`Operation`](crate::kernels::atomic::Operation).
        operation
    }
    /// The side of a [`Bulk`] that the header's rank has.
    BulkTarget {
        /// An [`Order`].
        ordered
    }
    /// The side of a [`Bulk`] that the asking rank has.
    BulkOrigin {
        /// The bytes to move, at most [`MAX_BULK`].
        len
    }
    /// A segment as the fabric knows it. The offset is its address there.
    Registered {
        /// Its remote key.
        key
    }
}

impl Location {
    /// `offset` bytes into `segment`.
    #[inline]
    pub const fn at(segment: SegmentId, offset: u64) -> Self {
        Self { segment, padding: 0, offset }
    }
}

impl From<Address> for Location {
    #[inline]
    fn from(address: Address) -> Self {
        Self::at(address.segment, address.offset)
    }
}

/// What a [`Bulk`] has to follow on its link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Order {
    /// Nothing.
    Any = 0,
    /// Earlier writes and reads, and earlier records, which the target's daemon must run first.
    AfterRecords = 1,
    /// Earlier writes and reads alone. Release 0.1 takes this for [`Self::AfterRecords`].
    AfterTransfers = 2,
}

impl BulkTarget {
    /// Its order. An unknown one counts as the strictest.
    #[inline]
    pub fn order(self) -> Order {
        match self.ordered {
            0 => Order::Any,
            2 => Order::AfterTransfers,
            _ => Order::AfterRecords,
        }
    }
}

/// Part of a [`Shape`](crate::kernels::shape::Shape), whose entries open the record's tail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Patch {
    /// Where the shape lies.
    pub base: ShapeBase,
    /// The bytes in a block if the entries are dimensions, or 0 if they are pieces.
    pub block: u64,
    /// The bytes of the shape that earlier records covered.
    pub skip: u64,
}

/// A transfer between two segments that no record carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Bulk {
    /// The side of the header's rank.
    pub target: BulkTarget,
    /// The side of the rank that asks.
    pub origin: BulkOrigin,
    /// Answered when the origin's side is free for reuse (a write) or filled (a read).
    pub reply: ReplyTo,
}

impl Bulk {
    /// The number of bytes to move.
    pub fn checked_len(&self) -> Result<usize, Malformed> {
        let len = self.origin.len as usize;
        let valid = (1..=MAX_BULK).contains(&len);
        if valid { Ok(len) } else { Err(Malformed::new("the length of a transfer", len)) }
    }
}

macro_rules! bodies {
    ($($(#[$doc:meta])* $kind:literal => $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        impl Body for $name {
            const KIND: u16 = $kind;
        }
        const _: () = assert!(size_of::<$name>().is_multiple_of(8));
    )*};
}
pub(crate) use bodies;

bodies! {
    /// Stores the tail.
    1 => Put {
        /// The destination.
        to: Location,
    }
    /// Stores the tail's data, which follows the shape's entries, over a patch.
    2 => Scatter {
        /// The destination.
        to: Patch,
    }
    /// Adds the tail's data, scaled, to a patch. It may take effect after later records.
    3 => Accumulate {
        /// The destination.
        to: Patch,
        /// An [`Element`](crate::kernels::accumulate::Element).
        element: u64,
        /// One element.
        scale: [u8; 16],
        /// Answered once the sum is in memory.
        reply: ReplyTo,
    }
    /// Asks for the contents of a patch.
    4 => Gather {
        /// The source.
        from: Patch,
        /// How many bytes, at most [`MAX_DATA`].
        len: u64,
        /// Answered with the data.
        reply: ReplyTo,
    }
    /// Runs an atomic operation.
    5 => Atomic {
        /// The word, and what to do with it.
        word: AtomicWord,
        /// The operand's bits.
        operand: u64,
    }
    /// Runs an atomic operation and asks for the earlier value.
    6 => Fetch {
        /// The word, and what to do with it.
        word: AtomicWord,
        /// The operand's bits.
        operand: u64,
        /// The bits that a compare-and-swap expects.
        expected: u64,
        /// Answered with the earlier value.
        reply: ReplyTo,
    }
    /// Asks for an answer, which shows that earlier writes to that node have taken effect.
    7 => Ping {
        /// Answered with no data.
        reply: ReplyTo,
    }
    /// Copies from the origin to the target.
    8 => Write {
        /// The two sides.
        bulk: Bulk,
    }
    /// Copies from the target to the origin.
    9 => Read {
        /// The two sides.
        bulk: Bulk,
    }
    /// An active message. The tail holds its arguments, padded to 8 bytes, and a medium payload.
    10 => Message {
        /// The sender.
        source: Rank,
        /// The sender's endpoint.
        source_endpoint: u16,
        /// The receiver's endpoint.
        endpoint: u16,
        /// The handler to run.
        handler: u16,
        /// The number of 32-bit arguments.
        arguments: u8,
        /// [`Message::REPLY`] and its fellows.
        flags: u8,
        /// Bytes of the receiver's window that this returns to it.
        credit: u32,
    }
    /// Asks about a segment. A rank does so before it uses one on another node.
    11 => Describe {
        /// The segment.
        segment: Location,
        /// Answered with an [`Extent`], or with no data if there is no such segment.
        reply: ReplyTo,
    }
    /// The answer to a request. The tail is the data asked for.
    12 => Done {
        /// The token of the request.
        token: u64,
    }
    /// Between daemons: the answer to a [`Describe`] that found its segment. The tail may hold a
    /// second 32-bit remote key, under which the NIC may reorder its accesses.
    13 => Described {
        /// The segment.
        segment: Registered,
        /// What the asking rank learns.
        extent: Extent,
        /// The request.
        reply: ReplyTo,
    }
    /// Between daemons: a described segment of the header's rank is going away.
    14 => Withdraw {
        /// The segment.
        segment: Location,
    }
    /// Between daemons: the sender's fabric will not touch a withdrawn segment again.
    15 => Withdrawn {
        /// The segment.
        segment: Location,
    }
}

impl Message {
    /// The message answers a request.
    pub const REPLY: u8 = 1;
    /// The tail ends in a medium payload.
    pub const MEDIUM: u8 = 2;
    /// The tail ends in the [`Address`] and the 64-bit length of a long payload.
    pub const LONG: u8 = 4;
    /// The message only returns credit, and runs no handler.
    pub const CREDIT_ONLY: u8 = 8;
}

/// A segment as its owner sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    /// Where the owner has mapped it.
    pub owner_address: u64,
    /// The bytes that peers may use.
    pub len: u64,
}
