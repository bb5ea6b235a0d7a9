//! Waits and locks that are built on the layers below.

pub(crate) mod waiter;
