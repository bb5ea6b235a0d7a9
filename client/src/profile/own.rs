//! Which recorder is a thread's own.

use std::cell::{Cell, RefCell};
use std::sync::Mutex;

use super::recorder::Recorder;
use super::session::Session;
use crate::mutex::lock;

thread_local! {
    /// It has no destructor, since exit handlers still call Weft after those have run.
    static OWN: Cell<Option<&'static Own>> = const { Cell::new(None) };
    /// Set while the thread gets its recorder, and for good if it can have none.
    static IS_REFUSED: Cell<bool> = const { Cell::new(false) };
    static RETURN_AT_EXIT: ReturnAtExit = const { ReturnAtExit };
}

/// The recorders of threads that have ended, so that files grow only with the threads alive at once.
static SPARE: Mutex<Vec<Spare>> = Mutex::new(Vec::new());

/// This thread's recorder.
pub(super) struct Own {
    session: &'static Session,
    recorder: RefCell<Recorder>,
}

struct Spare(&'static Own);

// SAFETY: a thread gives its recorder up only when it ends, outside of any call.
unsafe impl Send for Spare {}

struct ReturnAtExit;

impl Drop for ReturnAtExit {
    fn drop(&mut self) {
        // A thread that calls `exit` in a handler has not left its call.
        if let Some(own) = OWN.get().filter(|own| own.with(|it| it.is_in_call()) == Some(false)) {
            OWN.set(None);
            lock(&SPARE).push(Spare(own));
        }
    }
}

impl Own {
    #[inline(always)]
    pub fn get() -> Option<&'static Self> {
        OWN.get().filter(|own| own.session.is_latest()).or_else(Self::claim)
    }

    #[cold]
    fn claim() -> Option<&'static Self> {
        let session = Session::latest().filter(|_| !IS_REFUSED.replace(true))?;
        // It is gone only if this thread is exiting already.
        let _ = RETURN_AT_EXIT.try_with(|_| ());
        let spare = lock(&SPARE).pop().map(|spare| spare.0).filter(|own| own.session.is_latest());
        let own = spare.or_else(|| {
            let recorder = RefCell::new(Recorder::new(session, session.thread_file()?));
            Some(&*Box::leak(Box::new(Self { session, recorder })))
        })?;
        OWN.set(Some(own));
        IS_REFUSED.set(false);
        Some(own)
    }

    /// None in a signal handler that has interrupted the recorder.
    #[inline(always)]
    pub fn with<T>(&self, work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
        self.recorder.try_borrow_mut().ok().map(|mut recorder| work(&mut recorder))
    }
}
