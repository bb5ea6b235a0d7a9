//! The records of flow control. None is sent in a job with a library or a daemon of release 0.1.

use bytemuck::{Pod, Zeroable};

use super::record::{Body, Message, bodies};

bodies! {
    /// A request to another node. It waits in its origin's daemon until that has credit for it.
    24 => Request {
        /// The message, whose tail follows.
        message: Message,
    }
    /// Between daemons: asks for credit to send to the header's rank.
    25 => AskCredit {
        /// The kind of the records that it is for: [`Request`] or [`Accumulate`](super::record::Accumulate).
        kind: u32,
        /// The bytes of such records.
        bytes: u32,
    }
    /// Between daemons: the header's rank has room for all that was asked.
    26 => GrantCredit {
        /// As it was asked.
        kind: u32,
        /// As they were asked.
        bytes: u32,
    }
    /// In a message ring: stands for a message that lies in one of its sender's buffers.
    27 => InBuffer {
        /// The buffer.
        index: u64,
    }
}

impl Message {
    /// The request holds a reservation, which its reply or its target must return.
    pub const RESERVED: u8 = 16;
    /// Its origin is short of reservations, so the target does not wait for a message to carry them.
    pub const SETTLE_SOON: u8 = 32;
}
