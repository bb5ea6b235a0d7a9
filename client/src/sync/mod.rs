//! Waits and locks that are built on the layers below.

pub(crate) mod lock;
pub(crate) mod waiter;
