//! Vector transfers. Consecutive runs in one remote segment travel as one shape.

use std::ffi::c_int;

use arrayvec::ArrayVec;
use weft::{Piece, Shape};

use super::completion::Handle;
use super::transfer::{Action, Transfer, transfers};
use super::{amount, array, given};

/// The most runs in one shape.
const BATCH: usize = 256;

/// `armci_giov_t`.
#[repr(C)]
pub struct Vector {
    sources: *mut *mut u8,
    destinations: *mut *mut u8,
    bytes: c_int,
    count: c_int,
}

struct Run {
    near: *mut u8,
    far: *mut u8,
    len: usize,
}

impl Vector {
    /// # Safety
    /// Both arrays have `count` entries.
    unsafe fn runs(&self, call: &str, action: Action) -> impl Iterator<Item = Run> {
        let len = amount(call, "a vector's `bytes`", self.bytes);
        let count = amount(call, "a vector's `ptr_array_len`", self.count);
        let [sources, destinations] = [self.sources, self.destinations].map(|addresses| {
            let count = if len == 0 { 0 } else { count };
            // SAFETY: the caller's promise.
            unsafe { array(call, "a vector's array of addresses", addresses, count).as_ref() }
        });
        let (near, far) = action.near_and_far(sources, destinations);
        near.iter().zip(far).map(move |(&near, &far)| Run {
            near: given(call, "a local buffer", near).as_ptr(),
            far,
            len,
        })
    }
}

fn piece(address: *mut u8, base: usize, len: usize) -> Piece {
    Piece { offset: address.addr().wrapping_sub(base).cast_signed(), len }
}

impl Transfer {
    /// # Safety
    /// There are `count` vectors, whose local runs are as for [`Self::contiguous`].
    unsafe fn vector(self, vectors: *mut Vector, count: c_int) -> c_int {
        let (call, count) = (self.call, amount(self.call, "the number of vectors", count));
        // SAFETY: the caller's promise.
        unsafe {
            let vectors = array(call, "the array of vectors", vectors, count).as_ref();
            let mut runs =
                vectors.iter().flat_map(|vector| vector.runs(call, self.action)).peekable();
            self.run(|armci, target, completion| {
                while let Some(&Run { near: base, far, .. }) = runs.peek() {
                    let window = target.window(far);
                    let fits = |run: &Run| std::ptr::eq(target.window(run.far), window);
                    let (mut here, mut there) =
                        (ArrayVec::<_, BATCH>::new(), ArrayVec::<_, BATCH>::new());
                    for Run { near, far, len } in
                        std::iter::from_fn(|| runs.next_if(fits)).take(BATCH)
                    {
                        here.push(piece(near, base.addr(), len));
                        there.push(piece(far, window.owner_address(), len));
                    }
                    let far = (window.at(0), Shape::Pieces(&there));
                    self.shaped(armci, (base, Shape::Pieces(&here)), far, completion);
                }
            })
        }
    }
}

transfers! {
    vector(vectors: *mut Vector, count: c_int):
    ARMCI_PutV ARMCI_GetV ARMCI_AccV ARMCI_NbPutV ARMCI_NbGetV ARMCI_NbAccV
}
