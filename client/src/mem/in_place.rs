//! In-place registration: any range of the program's own memory as a segment.
//!
//! A page can belong to one segment only, and ranges from `malloc` often share one. So a range's
//! pages are shared only when it is first used, together with those of the unused ranges beside it.
//! A page is private again as soon as no range is left in it, since the program may then free it.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use super::pages::{Pages, Span, outside, page_size, release, vma};
use super::registration::Registration;
use super::window::Window;
use crate::mutex::lock;
use crate::{Context, Error, Result};

/// The program's own memory, registered where it lies. It is private again when the last
/// registration of its pages is dropped.
pub struct InPlaceRegistration(Arc<Member>);

struct Member {
    pages: Range<usize>,
    /// No chain if the memory lay in a segment of another kind.
    shared: OnceLock<(Window, Option<Arc<Chain>>)>,
}

/// The one segment of ranges that have pages in common.
struct Chain {
    registration: Registration,
    pages: Arc<Pages>,
}

static RANGES: Mutex<Vec<Arc<Member>>> = Mutex::new(Vec::new());

impl Context {
    /// Registers `len` bytes of the program's own memory at `start`, which need no alignment. It
    /// refuses memory that is not private, readable and writable, unless that lies in one of this
    /// rank's segments.
    ///
    /// # Safety
    /// They must stay readable and writable until the result is dropped. A write by another thread to
    /// the same pages may be lost during this call, the first [`InPlaceRegistration::window`] or the drop.
    pub unsafe fn register_in_place(
        &self,
        start: *mut u8,
        len: usize,
    ) -> Result<Arc<InPlaceRegistration>> {
        let (start, page) = (start.expose_provenance(), page_size());
        let end = start.checked_add(len).and_then(|end| end.checked_next_multiple_of(page));
        let end =
            end.ok_or_else(|| Error::Invalid(format!("{len} bytes at {start:#x} wrap around")))?;
        let range = Arc::new(Member { pages: start - start % page..end, shared: OnceLock::new() });
        // Dropping it, after the lock, undoes what has been done before a failure.
        let registered = Arc::new(InPlaceRegistration(range.clone()));

        let mut ranges = lock(&RANGES);
        let own = self.attachment.own_segments();
        let chain = ranges.iter().filter_map(|other| other.chain()).find(|chain| {
            let holds = chain.pages.span.within(&range.pages) == Some(range.pages.clone().into());
            holds && Arc::ptr_eq(&chain.registration.attachment, &self.attachment)
        });
        if let Some(chain) = chain
            && let released = chain.outside_ranges(&range.pages, &ranges)
            && !released.iter().any(|part| own.overlaps(part))
        {
            drop(own);
            range.join(chain);
            for part in released {
                // SAFETY: the range stays mapped while it lives, and its pages are released with it.
                unsafe { chain.pages.share_again(part.clone().into())? };
                chain.registration.take_back(&part);
            }
        } else if let Some(window) = own.find(start, len).and_then(|(id, ..)| own.window(id)) {
            range.shared.get_or_init(|| (window.clone(), None));
        } else if own.overlaps(&range.pages) {
            return Err(Error::Invalid(format!(
                "{len} bytes at {start:#x} share a page with a segment that is in use: align them to \
                 pages, or make both segments before using either"
            )));
        } else {
            vma::inspect(Span::from(range.pages.clone()))?;
        }
        ranges.push(range);
        Ok(registered)
    }

    #[deprecated = "renamed to `register_in_place`"]
    #[allow(missing_docs, clippy::missing_safety_doc)]
    pub unsafe fn lend(&self, start: *mut u8, len: usize) -> Result<Arc<InPlaceRegistration>> {
        // SAFETY: the bytes stay readable and writable until the result is dropped.
        unsafe { self.register_in_place(start, len) }
    }
}

impl InPlaceRegistration {
    /// The window on a segment that holds the memory, and perhaps more on either side.
    pub fn window(&self, context: &Context) -> Result<&Window> {
        if self.0.shared.get().is_none() {
            self.share(context)?;
        }
        Ok(&self.0.shared.wait().0)
    }

    fn share(&self, context: &Context) -> Result<()> {
        let ranges = lock(&RANGES);
        let mut unused: Vec<_> = ranges.iter().filter(|it| it.shared.get().is_none()).collect();
        unused.sort_by_key(|range| range.pages.start);
        let mut reach = 0;
        let mut chains = unused.chunk_by(|before, after| {
            reach = before.pages.end.max(reach);
            after.pages.start < reach
        });
        let is_this = |range: &&Arc<Member>| Arc::ptr_eq(range, &self.0);
        let Some(chain) = chains.find(|chain| chain.iter().any(is_this)) else { return Ok(()) };
        let end = chain.iter().fold(0, |end, range| end.max(range.pages.end));
        let span = Span::from(chain[0].pages.start..end);
        // SAFETY: each range stays mapped while it lives, and its pages are released with it.
        let pages = Arc::new(unsafe { Pages::in_place(span.as_ptr(), span.len)? });
        let registration = context.register_pages(pages.clone())?;
        let shared = Arc::new(Chain { registration, pages });
        chain.iter().for_each(|range| range.join(&shared));
        Ok(())
    }
}

impl Member {
    fn chain(&self) -> Option<&Arc<Chain>> {
        self.shared.get()?.1.as_ref()
    }

    fn join(&self, chain: &Arc<Chain>) {
        self.shared.get_or_init(|| (chain.registration.window().clone(), Some(chain.clone())));
    }
}

impl Chain {
    /// The parts of `pages` in which the chain has none of `ranges`.
    fn outside_ranges(&self, pages: &Range<usize>, ranges: &[Arc<Member>]) -> Vec<Range<usize>> {
        let own = ranges.iter().filter(|it| it.chain().is_some_and(|it| std::ptr::eq(&**it, self)));
        own.fold(vec![pages.clone()], |parts, range| {
            parts.into_iter().flat_map(|part| outside(part, &range.pages)).collect()
        })
    }
}

impl Drop for InPlaceRegistration {
    fn drop(&mut self) {
        let mut ranges = lock(&RANGES);
        ranges.retain(|range| !Arc::ptr_eq(range, &self.0));
        let Some(chain) = self.0.chain() else { return };
        for part in chain.outside_ranges(&self.0.pages, &ranges) {
            chain.registration.give_up(&part);
            release(&part);
        }
    }
}
