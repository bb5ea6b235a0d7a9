//! Any range of the program's own memory as a segment.
//!
//! A page can belong to one segment only, and ranges from `malloc` often share one. So a loan's
//! pages are shared only when it is first used, together with those of the unused loans beside it.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::{Pages, Span, page_size, vma};
use crate::mutex::lock;
use crate::{Context, Error, Registration, Result, Window};

/// Memory that the program has lent to its job. It is private again when the last loan of its
/// pages is dropped.
pub struct Loan {
    pages: Range<usize>,
    /// No registration if the memory lay in a segment already.
    shared: OnceLock<(Window, Option<Arc<Registration>>)>,
}

static LOANS: Mutex<Vec<Weak<Loan>>> = Mutex::new(Vec::new());

impl Context {
    /// Lends `len` bytes at `start`, which need no alignment. It refuses memory that is not
    /// private, readable and writable, unless that lies in one of this rank's segments.
    ///
    /// # Safety
    /// They must stay readable and writable until the loan is dropped. A write by another thread to
    /// the same pages, during the first [`Loan::window`] or the drop, may be lost.
    pub unsafe fn lend(&self, start: *mut u8, len: usize) -> Result<Arc<Loan>> {
        let (start, page) = (start.expose_provenance(), page_size());
        let end = start.checked_add(len).and_then(|end| end.checked_next_multiple_of(page));
        let end =
            end.ok_or_else(|| Error::Invalid(format!("{len} bytes at {start:#x} wrap around")))?;
        let loan = Arc::new(Loan { pages: start - start % page..end, shared: OnceLock::new() });

        let mut loans = lock(&LOANS);
        loans.retain(|loan| loan.strong_count() > 0);
        let own = self.attachment.own_segments();
        if let Some(window) = own.find(start, len).and_then(|(id, ..)| own.window(id)) {
            let registration = loans.iter().find_map(|other| {
                let other = other.upgrade()?;
                other.shared.get().filter(|(other, _)| other.segment == window.segment)?.1.clone()
            });
            loan.shared.get_or_init(|| (window.clone(), registration));
        } else if own.overlaps(&loan.pages) {
            return Err(Error::Invalid(format!(
                "{len} bytes at {start:#x} share a page with a segment that is in use: align them to \
                 pages, or make both segments before using either"
            )));
        } else {
            vma::inspect(Span { start: loan.pages.start, len: loan.pages.len() })?;
        }
        loans.push(Arc::downgrade(&loan));
        Ok(loan)
    }
}

impl Loan {
    /// The window on a segment that holds the memory, and perhaps more on either side.
    pub fn window(&self, context: &Context) -> Result<&Window> {
        if self.shared.get().is_none() {
            self.share(context)?;
        }
        Ok(&self.shared.wait().0)
    }

    fn share(&self, context: &Context) -> Result<()> {
        let loans = lock(&LOANS);
        let mut unused: Vec<_> = loans.iter().filter_map(Weak::upgrade).collect();
        unused.retain(|loan| loan.shared.get().is_none());
        unused.sort_by_key(|loan| loan.pages.start);
        let mut reach = 0;
        let mut chains = unused.chunk_by(|before, after| {
            reach = before.pages.end.max(reach);
            after.pages.start < reach
        });
        let is_this = |loan: &Arc<Self>| std::ptr::eq(&**loan, self);
        let Some(chain) = chains.find(|chain| chain.iter().any(is_this)) else { return Ok(()) };
        let start = chain[0].pages.start;
        let end = chain.iter().fold(start, |end, loan| end.max(loan.pages.end));
        // SAFETY: whoever made the loans vouches for their pages.
        let pages =
            unsafe { Pages::in_place(std::ptr::with_exposed_provenance_mut(start), end - start)? };
        let registration = Arc::new(context.register_pages(Arc::new(pages))?);
        for loan in chain {
            loan.shared.get_or_init(|| (registration.window().clone(), Some(registration.clone())));
        }
        Ok(())
    }
}
