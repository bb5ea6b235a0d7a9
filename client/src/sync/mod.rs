//! Waits and locks that are built on the layers below.

pub(crate) mod lock;
mod noted;
pub(crate) mod waiter;
