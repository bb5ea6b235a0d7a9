//! Segments as the daemon holds them: mapped, and registered with the job's fabric.

mod holes;
pub(crate) mod saved;

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_proto::shm::huge;
use weft_proto::shm::mapping::{Mapping, Shared};

pub use saved::{Mapper, Origin};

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
    /// By the job's rail; empty if no NIC knows it.
    keys: Box<[Keys]>,
    // Declared before the mapping, so that they are dropped first.
    guard: Option<holes::Guard>,
    _registration: Option<Box<dyn Send + Sync>>,
    mapping: Mapping,
    origin: Option<Origin>,
}

impl Memory {
    /// A segment that no NIC knows.
    pub fn unregistered(mapping: Mapping) -> Self {
        Self { keys: Box::default(), guard: None, _registration: None, mapping, origin: None }
    }

    /// A segment that the NICs know under `keys` until `registration` is dropped.
    pub fn registered(
        mapping: Mapping,
        keys: Box<[Keys]>,
        registration: Box<dyn Send + Sync>,
    ) -> Self {
        Self { keys, _registration: Some(registration), ..Self::unregistered(mapping) }
    }

    /// A rank's segment, which can be saved. `register` is called if a NIC has to reach it.
    pub fn map(
        origin: Origin,
        register: impl FnOnce(Mapping) -> io::Result<Self>,
    ) -> io::Result<Arc<Self>> {
        let memfd = &*origin.memfd;
        let mapping = match Mapping::new(memfd)? {
            whole if whole.bytes().len() == origin.len => whole,
            _ => Mapping::part(memfd, 0..origin.len)?,
        };
        let memory =
            if origin.is_registered { register(mapping)? } else { Self::unregistered(mapping) };
        // In hugetlb pages, the owner could make a hole that stays.
        let guard = huge::is_reserved(memfd).then(|| holes::Guard::new(memory.bytes()));
        Ok(Arc::new(Self { guard, origin: Some(origin), ..memory }))
    }

    /// Its keys on one of the job's rails.
    #[inline]
    pub fn keys(&self, rail: usize) -> Keys {
        self.keys.get(rail).copied().unwrap_or_default()
    }

    /// All of the segment.
    #[inline]
    pub fn bytes(&self) -> Shared<'_> {
        self.mapping.bytes()
    }
}

/// A checked range of a segment, which keeps the segment mapped and registered.
#[derive(Clone, Serialize, Deserialize)]
pub struct Region {
    #[serde(with = "saved")]
    memory: Arc<Memory>,
    offset: usize,
    len: usize,
}

impl Region {
    /// `len` bytes from `offset`, if they lie inside `memory`.
    pub(crate) fn new(memory: &Arc<Memory>, offset: usize, len: usize) -> Option<Self> {
        memory.bytes().get(offset, len)?;
        Some(Self { memory: memory.clone(), offset, len })
    }

    /// The range's bytes.
    pub fn bytes(&self) -> Shared<'_> {
        self.memory.bytes().part(self.offset, self.len)
    }

    /// The bytes of `range` within it. It panics unless they are there.
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        let len = self.bytes().part(range.start, range.len()).len();
        Self { memory: self.memory.clone(), offset: self.offset + range.start, len }
    }

    /// Whether it has at least `min_len` bytes, in a file whose pages the kernel can lend to a
    /// socket. It does not lend those of hugetlb, which are the guarded ones.
    pub(crate) fn can_lend(&self, min_len: usize) -> bool {
        self.len >= min_len && self.memory.origin.is_some() && self.memory.guard.is_none()
    }

    /// The file behind it, and where it starts there.
    pub(crate) fn file(&self) -> Option<(BorrowedFd<'_>, usize)> {
        Some((self.memory.origin.as_ref()?.memfd.as_fd(), self.offset))
    }

    /// The keys of the segment on one of the job's rails.
    #[inline]
    pub fn keys(&self, rail: usize) -> Keys {
        self.memory.keys(rail)
    }
}

/// Gives the heap's free pages back to the machine. glibc keeps those that lie below a block in use.
pub(crate) fn trim_heap() {
    // SAFETY: it takes the allocator's own locks, and changes no block that is in use.
    unsafe { nix::libc::malloc_trim(0) };
}
