//! Memory that ranks open to each other: segments, heaps and global pointers.
//!
//! Imports run one way: `heap` and `pages`, `window`, `pointer`, `registration`, and then the rest.

mod context;
pub mod directory;
pub mod heap;
pub(crate) mod in_place;
pub(crate) mod mirror;
pub(crate) mod pages;
pub(crate) mod pointer;
pub(crate) mod registration;
pub(crate) mod segment;
pub(crate) mod window;
