//! `libweft.so`: the C interfaces, each a thin module over the crate `weft`.

#[macro_use]
mod measured;
#[macro_use]
mod native;

mod arguments;
mod armci;
mod checkers;
mod gasnet;
mod long_double;
mod runtime;
mod shmem;
mod ticket;
mod values;
