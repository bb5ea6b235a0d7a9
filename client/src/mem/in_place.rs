//! In-place registration: any range of the program's own memory as a segment.
//!
//! A page can belong to one segment only, and ranges from `malloc` often share one. So a range's
//! pages are shared only when it is first used, together with those of the unused ranges beside it.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::pages::{Pages, Span, page_size, vma};
use super::registration::Registration;
use super::window::Window;
use crate::mutex::lock;
use crate::{Context, Error, Result};

/// The program's own memory, registered where it lies. It is private again when the last
/// registration of its pages is dropped.
pub struct InPlaceRegistration {
    pages: Range<usize>,
    /// No registration if the memory lay in a segment already.
    shared: OnceLock<(Window, Option<Arc<Registration>>)>,
}

static RANGES: Mutex<Vec<Weak<InPlaceRegistration>>> = Mutex::new(Vec::new());

impl Context {
    /// Registers `len` bytes of the program's own memory at `start`, which need no alignment. It
    /// refuses memory that is not private, readable and writable, unless that lies in one of this
    /// rank's segments.
    ///
    /// # Safety
    /// They must stay readable and writable until the result is dropped. A write by another thread to
    /// the same pages, during the first [`InPlaceRegistration::window`] or the drop, may be lost.
    pub unsafe fn register_in_place(
        &self,
        start: *mut u8,
        len: usize,
    ) -> Result<Arc<InPlaceRegistration>> {
        let (start, page) = (start.expose_provenance(), page_size());
        let end = start.checked_add(len).and_then(|end| end.checked_next_multiple_of(page));
        let end =
            end.ok_or_else(|| Error::Invalid(format!("{len} bytes at {start:#x} wrap around")))?;
        let range = Arc::new(InPlaceRegistration {
            pages: start - start % page..end,
            shared: OnceLock::new(),
        });

        let mut ranges = lock(&RANGES);
        ranges.retain(|range| range.strong_count() > 0);
        let own = self.attachment.own_segments();
        if let Some(window) = own.find(start, len).and_then(|(id, ..)| own.window(id)) {
            let registration = ranges.iter().find_map(|other| {
                let other = other.upgrade()?;
                other.shared.get().filter(|(other, _)| other.segment == window.segment)?.1.clone()
            });
            range.shared.get_or_init(|| (window.clone(), registration));
        } else if own.overlaps(&range.pages) {
            return Err(Error::Invalid(format!(
                "{len} bytes at {start:#x} share a page with a segment that is in use: align them to \
                 pages, or make both segments before using either"
            )));
        } else {
            vma::inspect(Span { start: range.pages.start, len: range.pages.len() })?;
        }
        ranges.push(Arc::downgrade(&range));
        Ok(range)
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
        if self.shared.get().is_none() {
            self.share(context)?;
        }
        Ok(&self.shared.wait().0)
    }

    fn share(&self, context: &Context) -> Result<()> {
        let ranges = lock(&RANGES);
        let mut unused: Vec<_> = ranges.iter().filter_map(Weak::upgrade).collect();
        unused.retain(|range| range.shared.get().is_none());
        unused.sort_by_key(|range| range.pages.start);
        let mut reach = 0;
        let mut chains = unused.chunk_by(|before, after| {
            reach = before.pages.end.max(reach);
            after.pages.start < reach
        });
        let is_this = |range: &Arc<Self>| std::ptr::eq(&**range, self);
        let Some(chain) = chains.find(|chain| chain.iter().any(is_this)) else { return Ok(()) };
        let start = chain[0].pages.start;
        let end = chain.iter().fold(start, |end, range| end.max(range.pages.end));
        // SAFETY: each range stays mapped while it lives, and the pages live no longer.
        let pages =
            unsafe { Pages::in_place(std::ptr::with_exposed_provenance_mut(start), end - start)? };
        let registration = Arc::new(context.register_pages(Arc::new(pages))?);
        let shared = (registration.window().clone(), Some(registration));
        for range in chain {
            range.shared.get_or_init(|| shared.clone());
        }
        Ok(())
    }
}
