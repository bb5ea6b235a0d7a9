//! `gasnet_tools.h`: the helpers that need no job.

mod backtrace;
mod describe;
mod environment;
mod process;
mod time;

use std::ffi::{c_char, c_int};

use super::items;

pub use backtrace::weft_gex_backtrace;
pub use environment::{fraction, max_segment_size, switch};

/// Writes `text` at `to`, with its final zero.
///
/// # Safety
/// `to` must be writable for `text.len() + 1` bytes.
unsafe fn write_text(to: *mut c_char, text: &str) {
    // SAFETY: `to` has room for the text and the zero.
    unsafe {
        to.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
        to.add(text.len()).write(0);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_count0s(bytes: *const u8, len: usize) -> usize {
    // SAFETY: `bytes` is readable for `len` bytes.
    unsafe { items(bytes, len) }.iter().filter(|&&byte| byte == 0).count()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_checksum(bytes: *const u8, len: c_int) -> u64 {
    // SAFETY: `bytes` is readable for `len` bytes.
    let bytes = unsafe { items(bytes, len.try_into().unwrap_or(0)) };
    bytes.iter().fold(0u64, |sum, &byte| sum.wrapping_mul(257).wrapping_add(u64::from(byte) + 1))
}
