//! The pure routines that clients and daemons both run on data.

pub mod accumulate;
pub mod atomic;
pub mod reduce;
pub mod shape;
