//! rdma-sys asks for bindgen 0.59, which panics on libclang 16 and later.

pub use current::*;
