//! `libweft.so`: the C interfaces, each a thin module over the crate `weft`.

#[macro_use]
mod native;

mod gasnet;
mod runtime;
mod shmem;
mod ticket;
