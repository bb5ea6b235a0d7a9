//! Memory that ranks open to each other: segments, heaps and global pointers.

pub mod directory;
pub mod heap;
pub mod pages;
pub(crate) mod pointer;
pub(crate) mod registration;
pub(crate) mod segment;
pub(crate) mod window;
