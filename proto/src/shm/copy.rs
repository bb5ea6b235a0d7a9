//! Copies to and from memory that other threads and processes may be writing.
//!
//! A racing `memcpy` is undefined in Rust, and so are racing atomics of different sizes. Assembly
//! is not: the compiler has to treat it as whatever could give its results, here a relaxed atomic
//! access to each byte. So these are the instructions that `memcpy` would become, written out.

use std::ffi::c_void;

/// Copies like `memmove`. A race gives each byte one of the values that were written to it, and
/// nobody sees half of a lone aligned word.
///
/// # Safety
/// Both ranges must be valid. With `len` 0 the pointers may be anything.
#[inline(always)]
pub unsafe fn copy_whole(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each branch touches just the `len` bytes on both sides, which are valid.
    unsafe { copy(from, to, len) }
}

type Move = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;

/// `memmove`, as a function of which the compiler knows only that assembly has supplied it. A call
/// from within assembly would also do, but on Arm it has to save eight more registers.
#[inline(always)]
#[allow(clippy::pointers_in_nomem_asm_block, reason = "it does not follow the pointer")]
fn opaque_memmove() -> Move {
    let mut function: Move = nix::libc::memmove;
    // SAFETY: the assembly is empty, and leaves the pointer as it is.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) function, options(pure, nomem, nostack, preserves_flags))
    };
    function
}

/// One load into a register of `$class`, and one store from it. Neither needs alignment.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! through {
    ($class:ident, $from:ident, $to:ident, $load:literal, $store:literal) => {
        std::arch::asm!(
            $load, $store, from = in(reg) $from, to = in(reg) $to, value = out($class) _,
            options(nostack, preserves_flags),
        )
    };
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each load and store, and the call, touches exactly the `len` valid bytes.
    unsafe {
        match len {
            8 => through!(reg, from, to, "mov {value:r}, [{from}]", "mov [{to}], {value:r}"),
            4 => through!(reg, from, to, "mov {value:e}, [{from}]", "mov [{to}], {value:e}"),
            2 => through!(
                reg,
                from,
                to,
                "movzx {value:e}, word ptr [{from}]",
                "mov [{to}], {value:x}"
            ),
            1 => through!(
                reg,
                from,
                to,
                "movzx {value:e}, byte ptr [{from}]",
                "mov [{to}], {value:l}"
            ),
            16 => through!(xmm_reg, from, to, "movups {value}, [{from}]", "movups [{to}], {value}"),
            0 => {}
            _ if len > PIECE => copy_long(from, to, len),
            _ => _ = opaque_memmove()(to.cast(), from.cast(), len),
        }
    }
}

/// glibc copies this much with vectors, and more with `rep movsb`.
#[cfg(target_arch = "x86_64")]
const PIECE: usize = 2048;

/// On AMD's Zen 3, `rep movsb` is up to 30 times slower if the destination lies a few bytes further
/// into its page than the source (glibc's bug 30994). A large block from `malloc` starts 16 bytes into
/// a page, so that is the usual get. Beyond the second-level cache glibc uses vectors again.
///
/// # Safety
/// Both ranges must be valid.
#[cfg(target_arch = "x86_64")]
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    let distance = to.addr().wrapping_sub(from.addr());
    let is_slow = distance % 4096 < 256 && !distance.is_multiple_of(32) && len <= 1 << 20;
    let piece = |at, len| {
        // SAFETY: each piece lies inside both ranges.
        unsafe { opaque_memmove()(to.add(at).cast(), from.add(at).cast(), len) };
    };
    // Pieces would overwrite a source in which the destination starts.
    if is_slow && len <= distance {
        (0..len).step_by(PIECE).for_each(|at| piece(at, PIECE.min(len - at)));
    } else {
        piece(0, len);
    }
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each load and store, and the call, touches exactly the `len` valid bytes.
    unsafe {
        match len {
            8 => through!(reg, from, to, "ldr {value:x}, [{from}]", "str {value:x}, [{to}]"),
            4 => through!(reg, from, to, "ldr {value:w}, [{from}]", "str {value:w}, [{to}]"),
            2 => through!(reg, from, to, "ldrh {value:w}, [{from}]", "strh {value:w}, [{to}]"),
            1 => through!(reg, from, to, "ldrb {value:w}, [{from}]", "strb {value:w}, [{to}]"),
            16 => through!(vreg, from, to, "ldr {value:q}, [{from}]", "str {value:q}, [{to}]"),
            0 => {}
            _ => _ = opaque_memmove()(to.cast(), from.cast(), len),
        }
    }
}

/// Other processors move a word with a volatile store.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    let is_aligned = to.addr().is_multiple_of(len.max(1));
    // SAFETY: each branch touches just the `len` bytes, and a word is stored only if aligned.
    unsafe {
        match len {
            8 if is_aligned => to.cast::<u64>().write_volatile(from.cast::<u64>().read_unaligned()),
            4 if is_aligned => to.cast::<u32>().write_volatile(from.cast::<u32>().read_unaligned()),
            2 if is_aligned => to.cast::<u16>().write_volatile(from.cast::<u16>().read_unaligned()),
            0 => {}
            _ => _ = opaque_memmove()(to.cast(), from.cast(), len),
        }
    }
}

#[cfg(test)]
mod tests {
    fn assert_equals_memmove(original: &[u8], (from, to): (usize, usize), len: usize) {
        let (mut expected, mut actual) = (original.to_vec(), original.to_vec());
        expected.copy_within(from..from + len, to);
        let start = actual.as_mut_ptr();
        // SAFETY: `copy_within` has checked that both ranges end inside the bytes.
        unsafe { super::copy_whole(start.add(from), start.add(to), len) };
        assert!(actual == expected, "{len} bytes from {from} to {to}");
    }

    #[test]
    fn every_length_alignment_and_overlap_equals_memmove() {
        let original: Vec<u8> = (0..96).collect();
        for len in 0..=70 {
            for places in (0..18).flat_map(|from| (0..18).map(move |to| (from, to))) {
                assert_equals_memmove(&original, places, len);
            }
        }
    }

    #[test]
    fn long_copies_between_nearly_equal_page_offsets_equal_memmove() {
        let original: Vec<u8> = (0..40_000).map(|index| (index % 251) as u8).collect();
        for len in [2048, 2049, 4096, 4112, 4113, 10_000] {
            for to in (0..7).flat_map(|page| [0, 1, 16, 32, 255].map(|it| 4096 * page + it)) {
                assert_equals_memmove(&original, (3 * 4096, to), len);
            }
        }
    }
}
