//! Masks and transfers as text, for programs' logs.

use std::ffi::{c_char, c_void};

use super::write_text;
use crate::gasnet::constants::{OP_NAMES, TYPE_NAMES};
use crate::gasnet::items;
use crate::gasnet::vis::Memvec;

/// Writes the names of the bits of `mask` at `to`, unless that is null, and returns the room needed.
unsafe fn name_bits(to: *mut c_char, mask: u32, prefix: &str, names: &[&str]) -> usize {
    let set = names.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 != 0);
    let text = set.map(|(_, name)| format!("{prefix}{name}")).collect::<Vec<_>>().join("|");
    if !to.is_null() {
        // SAFETY: `to` has the room that a call with null returns, which is `text.len() + 1`.
        unsafe { write_text(to, &text) };
    }
    text.len() + 1
}

macro_rules! masks {
    ($($name:ident: $prefix:literal, $names:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(to: *mut c_char, mask: u32) -> usize {
            // SAFETY: `to` is null or has room for the names of the bits.
            unsafe { name_bits(to, mask, $prefix, &$names) }
        }
    )*};
}
masks! {
    gasnett_format_dt: "GEX_DT_", TYPE_NAMES;
    gasnett_format_op: "GEX_OP_", OP_NAMES;
    gasnett_format_ti: "GEX_TI_", ["SRCRANK", "EP", "ENTRY", "IS_REQ", "IS_LONG"];
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_format_memveclist(to: *mut c_char, count: usize, list: *const Memvec) {
    // SAFETY: `list` has `count` entries, and `to` the room that the header asks for that many.
    unsafe {
        let runs: Vec<_> = items(list, count).iter().map(|run| (run.address, run.len)).collect();
        write_text(to, &format!("{count} runs: {runs:?}"));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_format_addrlist(
    to: *mut c_char,
    count: usize,
    list: *const *mut u8,
    len: usize,
) {
    // SAFETY: `list` has `count` entries, and `to` the room that the header asks for that many.
    unsafe { write_text(to, &format!("{count} runs of {len} bytes: {:?}", items(list, count))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_format_putsgets(
    text: *mut c_char,
    _unused: *mut c_void,
    _tm: *mut c_void,
    rank: u32,
    to: *mut u8,
    to_strides: *const isize,
    from: *mut u8,
    from_strides: *const isize,
    block: usize,
    counts: *const usize,
    levels: usize,
) {
    // SAFETY: the caller passes arrays of `levels` entries, and the room that the header asks for.
    unsafe {
        let (to_strides, from_strides) = (items(to_strides, levels), items(from_strides, levels));
        let counts = items(counts, levels);
        let sides = format!("from {from:?} by {from_strides:?} to {to:?} by {to_strides:?}");
        write_text(text, &format!("rank {rank}: {counts:?} blocks of {block} bytes {sides}"));
    }
}
