//! Gives a new segment its pages: huge ones where the node has them, and only if there is room.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use weft_proto::shm::mapping::{Shared, huge_page_size};
use weft_proto::shm::{huge, memfd};

use super::available::Claim;
use crate::{Error, Result};

const VARIABLE: &str = "WEFT_HUGE_PAGES";
/// A smaller segment keeps small pages, which it need not zero until they are touched.
const LARGE: usize = 4 << 20;
/// A collapse first waits for every busy core, so it takes many pages at once.
const STEP: usize = 32 << 20;

/// The huge pages that a large segment may have.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum HugePages {
    Off,
    Transparent,
    /// From the site's hugetlb pool while that lasts, and else transparent ones.
    Reserved,
}

impl HugePages {
    pub fn from_environment() -> Result<Self> {
        let value = std::env::var_os(VARIABLE).unwrap_or_default();
        match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
            "" | "auto" => Ok(Self::Reserved),
            "transparent" => Ok(Self::Transparent),
            "off" => Ok(Self::Off),
            _ => Err(Error::Invalid(format!(
                "{VARIABLE} is {value:?}, and must be auto, transparent or off"
            ))),
        }
    }

    /// A sealed memfd of at least `len` bytes, and its length. Only reserved pages are taken at once.
    pub fn new_memfd(self, len: usize) -> io::Result<(OwnedFd, usize)> {
        let whole = len.checked_next_multiple_of(huge_page_size()).unwrap_or(usize::MAX);
        let is_suitable = self == Self::Reserved && len >= LARGE.max(huge_page_size());
        if is_suitable
            && huge::reserved_bytes() >= whole
            // Another rank may have been quicker.
            && let Ok(memfd) = huge::reserved_memfd(c"weft-segment", whole)
        {
            return Ok((memfd, whole));
        }
        let memfd = memfd::sealed_memfd(c"weft-segment")?;
        memfd::grow(&memfd, len).map(|()| (memfd, len))
    }

    /// Allocates the pages of `memfd`, which is mapped at `bytes`. `claimed` is the node's count of
    /// the bytes that its ranks are about to allocate.
    pub fn commit(self, memfd: impl AsFd, bytes: Shared, claimed: &AtomicU64) -> io::Result<()> {
        if huge::is_reserved(&memfd) {
            return Ok(());
        }
        let (mut claim, is_large) = (Claim::new(claimed, bytes.len())?, bytes.len() >= LARGE);
        let is_aligned = bytes.as_ptr().addr().is_multiple_of(huge_page_size());
        let step = STEP.max(huge_page_size());
        for start in (0..bytes.len()).step_by(step) {
            let part = bytes.part(start, step.min(bytes.len() - start));
            claim.spend(part.len(), || {
                // An older kernel refuses both kinds of advice, and a busy one may have no huge page.
                if is_large && is_aligned && self != Self::Off {
                    let _ = huge::collapse(part);
                }
                memfd::allocate(&memfd, start..start + part.len())?;
                if is_large {
                    let _ = huge::fault_in(part);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
