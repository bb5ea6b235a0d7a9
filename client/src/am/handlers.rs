//! A rank's tables of handlers, one for each endpoint, and whether a thread is running one.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::{Error, Result};

pub(super) const MAX_ENDPOINTS: usize = 256;
pub(super) const MAX_HANDLERS: usize = 512;

type Table<H> = Box<[OnceLock<H>]>;

pub(super) struct Handlers<H> {
    tables: Box<[OnceLock<Table<H>>]>,
    endpoints: AtomicUsize,
    any: AtomicBool,
}

impl<H> Handlers<H> {
    pub fn new() -> Self {
        let tables = (0..MAX_ENDPOINTS).map(|_| OnceLock::new()).collect();
        Self { tables, endpoints: AtomicUsize::new(1), any: AtomicBool::new(false) }
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    #[inline]
    pub fn check_endpoint(&self, endpoint: u16) -> Result<()> {
        match self.endpoints.load(Relaxed) {
            count if usize::from(endpoint) < count => Ok(()),
            count => Err(Error::Invalid(format!("there is no endpoint {endpoint} among {count}"))),
        }
    }

    pub fn add_endpoint(&self) -> Result<u16> {
        let index =
            self.endpoints.fetch_update(Relaxed, Relaxed, |n| (n < MAX_ENDPOINTS).then_some(n + 1));
        let full =
            |limit| Error::Limit { what: "the number of endpoints", value: limit + 1, limit };
        Ok(index.map_err(full)? as u16)
    }

    pub fn register(&self, endpoint: u16, number: u16, handler: H) -> Result<()> {
        Error::check_limit("a handler's number", number.into(), MAX_HANDLERS - 1)?;
        let table = self.tables[usize::from(endpoint)]
            .get_or_init(|| (0..MAX_HANDLERS).map(|_| OnceLock::new()).collect());
        table[usize::from(number)].set(handler).map_err(|_| {
            Error::Invalid(format!("endpoint {endpoint} already has a handler {number}"))
        })?;
        self.any.store(true, Relaxed);
        Ok(())
    }

    /// The endpoint's own handler of that number, or else endpoint 0's.
    #[inline]
    pub fn find(&self, endpoint: u16, number: u16) -> Option<&H> {
        let exists = || usize::from(endpoint) < self.endpoints.load(Relaxed);
        self.own(endpoint, number).or_else(|| self.own(0, number).filter(|_| exists()))
    }

    #[inline]
    pub fn own(&self, endpoint: u16, number: u16) -> Option<&H> {
        self.tables.get(usize::from(endpoint))?.get()?.get(usize::from(number))?.get()
    }
}

thread_local!(static IN_HANDLER: Cell<bool> = const { Cell::new(false) });

#[inline]
pub(super) fn in_handler() -> bool {
    IN_HANDLER.get()
}

/// Marks this thread as running a handler, until the result is dropped.
#[inline]
pub(super) fn enter_handler() -> impl Drop {
    scopeguard::guard(IN_HANDLER.replace(true), |nested| IN_HANDLER.set(nested))
}
