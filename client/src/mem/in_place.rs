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
    /// No registration if the memory lay in a segment already.
    shared: OnceLock<(Window, Option<Arc<Registration>>)>,
}

static RANGES: Mutex<Vec<Arc<Member>>> = Mutex::new(Vec::new());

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
        let range = Arc::new(Member { pages: start - start % page..end, shared: OnceLock::new() });

        let mut ranges = lock(&RANGES);
        let own = self.attachment.own_segments();
        if let Some(window) = own.find(start, len).and_then(|(id, ..)| own.window(id)) {
            let mut registrations = ranges.iter().filter_map(|other| other.registration());
            let registration = registrations.find(|it| it.window().segment == window.segment);
            range.shared.get_or_init(|| (window.clone(), registration.cloned()));
        } else if own.overlaps(&range.pages) {
            return Err(Error::Invalid(format!(
                "{len} bytes at {start:#x} share a page with a segment that is in use: align them to \
                 pages, or make both segments before using either"
            )));
        } else {
            vma::inspect(Span::from(range.pages.clone()))?;
        }
        ranges.push(range.clone());
        Ok(Arc::new(InPlaceRegistration(range)))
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
        let start = chain[0].pages.start;
        let end = chain.iter().fold(start, |end, range| end.max(range.pages.end));
        // SAFETY: each range stays mapped while it lives, and its pages are released with it.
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

impl Member {
    fn registration(&self) -> Option<&Arc<Registration>> {
        self.shared.get()?.1.as_ref()
    }
}

impl Drop for InPlaceRegistration {
    fn drop(&mut self) {
        let mut ranges = lock(&RANGES);
        ranges.retain(|range| !Arc::ptr_eq(range, &self.0));
        // The last range drops the registration, and with it all pages.
        let Some(registration) = self.0.registration().filter(|it| Arc::strong_count(it) > 1)
        else {
            return;
        };
        let mut parts = vec![self.0.pages.clone()];
        for other in ranges.iter().filter(|other| other.registration().is_some()) {
            parts = parts.into_iter().flat_map(|part| outside(part, &other.pages)).collect();
        }
        for part in parts {
            registration.give_up(&part);
            release(&part);
        }
    }
}
