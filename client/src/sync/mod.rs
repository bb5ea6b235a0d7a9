//! Waits and locks.

pub(crate) mod wait;
