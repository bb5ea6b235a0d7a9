//! The limits that a fabric declares, and that a shard's protocols read.

use weft_proto::wire::record;

/// What a fabric can carry. The nodes of a job use the same fabric, so both ends of a link agree.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// Whether it reads remote memory by itself. If not, the target's daemon writes the data back.
    pub rdma_read: bool,
    /// With `rdma_read`, the length from which ranks should write and read instead of sending
    /// records. Without it, they do so only for what no record holds.
    pub min_zero_copy: Option<u32>,
    /// The length from which it lends a write's pages to the kernel, which reads them after the write
    /// has left. So only the target can say that the source is free.
    pub min_lent: Option<usize>,
    /// The most bytes of records in one frame: a multiple of 8, and at least [`record::MAX_LEN`].
    pub max_frame: usize,
    /// The most data that a collective copies into one record: a multiple of every element's size,
    /// and at most [`record::MAX_DATA`].
    pub max_copy: usize,
    /// How many transfers of commands may wait for one link, before its ranks have to.
    pub outbox_depth: usize,
}

impl Capabilities {
    /// What every fabric can do. The daemons of release 0.1 accept no longer frame.
    pub const BASELINE: Self = Self {
        rdma_read: false,
        min_zero_copy: None,
        min_lent: None,
        max_frame: record::MAX_LEN,
        max_copy: record::MAX_DATA,
        outbox_depth: 16,
    };
}
