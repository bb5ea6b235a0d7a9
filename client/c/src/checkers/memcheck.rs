//! Valgrind's client requests: instructions that do nothing, unless valgrind runs them.
//!
//! The crates for this need valgrind's headers to build, which a cluster's build host may lack.

use std::arch::asm;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const MEMCHECK: usize = (b'M' as usize) << 24 | (b'C' as usize) << 16;

#[derive(Clone, Copy)]
#[repr(usize)]
pub enum Request {
    Allocated = 0x1301,
    Freed = 0x1302,
    MakeInaccessible = MEMCHECK,
    MakeDefined = MEMCHECK + 2,
    CheckAccessible = MEMCHECK + 4,
}

/// Whether the tool is memcheck. The others, such as callgrind, must see the library as it is.
#[inline]
pub fn is_running() -> bool {
    /// 0 until it is known, and then 1 for no. It is asked in the allocator, where nothing may wait.
    static ANSWER: AtomicU8 = AtomicU8::new(0);
    if ANSWER.load(Relaxed) == 0 {
        ANSWER.store(1 + u8::from(Request::MakeDefined.send(0, 0) != 0), Relaxed);
    }
    ANSWER.load(Relaxed) == 2
}

impl Request {
    /// Sends it for `len` bytes at `start`. The answer is 0 if no tool knows it.
    pub fn send(self, start: usize, len: usize) -> usize {
        // Only `Allocated` and `Freed` read the last ones: no red zone, and contents that count as
        // set, since valgrind cannot see what other processes write.
        let words = [self as usize, start, len, 0, 1, 0];
        let mut answer = 0;
        // SAFETY: the rotations add up to whole turns, and valgrind only reads the words.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
                in("rax") words.as_ptr(), inout("rdx") answer, options(nostack),
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
                "orr x10, x10, x10",
                in("x4") words.as_ptr(), inout("x3") answer, options(nostack),
            );
        }
        answer
    }
}
