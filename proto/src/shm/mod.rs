//! Every layout that processes share in memory, and how they sleep and wake on it.

pub mod bell;
mod copy;
pub mod huge;
pub mod mailbox;
pub mod mapping;
pub mod memfd;
mod message_buffers;
mod message_ring;
pub mod node;
pub mod note;
pub mod order;
pub mod pacer;
pub mod presence;
pub mod queue;
pub mod ready;
pub mod ring;
pub mod shards;
pub mod sleepers;
pub mod slots;
mod sync;
pub mod tree;
