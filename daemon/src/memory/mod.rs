//! Segments as the daemon holds them: mapped, and registered with the job's fabric.

mod holes;

use std::sync::Arc;

use weft_proto::shm::mapping::{Mapping, Shared};

/// The keys under which a NIC knows a segment. A fabric without RDMA leaves them 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Keys {
    /// For this node's work requests.
    pub local: u32,
    /// For other nodes' work requests.
    pub remote: u32,
    /// As `local`, where the NIC may reorder its accesses. It is the same key if the NIC never does.
    pub relaxed_local: u32,
    /// As `remote`, in the same way.
    pub relaxed_remote: u32,
}

/// A mapped segment. Dropping it is slow, so an engine hands it back to the control thread.
pub struct Memory {
    /// The segment's keys.
    pub keys: Keys,
    // Declared before the mapping, so that they are dropped first.
    _guard: Option<holes::Guard>,
    _registration: Option<Box<dyn Send + Sync>>,
    mapping: Mapping,
}

impl Memory {
    /// A segment that no NIC knows.
    pub fn unregistered(mapping: Mapping) -> Self {
        Self { keys: Keys::default(), _guard: None, _registration: None, mapping }
    }

    /// A segment that a NIC knows under `keys` until `registration` is dropped.
    pub fn registered(mapping: Mapping, keys: Keys, registration: Box<dyn Send + Sync>) -> Self {
        Self { keys, _guard: None, _registration: Some(registration), mapping }
    }

    /// The same for a segment of hugetlb pages, in which its owner could make a hole that stays.
    pub fn guarded(self) -> Self {
        Self { _guard: Some(holes::Guard::new(self.bytes())), ..self }
    }

    /// All of the segment.
    #[inline]
    pub fn bytes(&self) -> Shared<'_> {
        self.mapping.bytes()
    }
}

/// A checked range of a segment, which keeps the segment mapped and registered.
#[derive(Clone)]
pub struct Region {
    memory: Arc<Memory>,
    offset: usize,
    len: usize,
}

impl Region {
    /// `len` bytes from `offset`, if they lie inside `memory`.
    pub fn new(memory: &Arc<Memory>, offset: usize, len: usize) -> Option<Self> {
        memory.bytes().get(offset, len)?;
        Some(Self { memory: memory.clone(), offset, len })
    }

    /// The range's bytes.
    pub fn bytes(&self) -> Shared<'_> {
        self.memory.bytes().part(self.offset, self.len)
    }

    /// The keys of the segment.
    pub fn keys(&self) -> Keys {
        self.memory.keys
    }
}

/// Gives the heap's free pages back to the machine. glibc keeps those that lie below a block in use.
pub fn trim_heap() {
    // SAFETY: it takes the allocator's own locks, and changes no block that is in use.
    unsafe { nix::libc::malloc_trim(0) };
}
