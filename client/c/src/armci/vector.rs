//! Vector transfers. Consecutive runs in one remote segment travel as one shape.

use std::ffi::c_int;

use arrayvec::ArrayVec;
use weft::{Piece, Shape};

use super::completion::Handle;
use super::transfer::{Action, Transfer, transfers};
use super::{amount, array};
use crate::arguments::non_null;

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
    local: *mut u8,
    remote: *mut u8,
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
            // SAFETY: the array is not null, and has `count` addresses.
            unsafe { array(call, "a vector's array of addresses", addresses, count).as_ref() }
        });
        let (local, remote) = action.local_and_remote(sources, destinations);
        local.iter().zip(remote).map(move |(&local, &remote)| Run {
            local: non_null(call, "a local buffer", local).as_ptr(),
            remote,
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
        // SAFETY: there are `count` vectors, whose local runs are valid until completion.
        unsafe {
            let vectors = array(call, "the array of vectors", vectors, count).as_ref();
            let mut runs =
                vectors.iter().flat_map(|vector| vector.runs(call, self.action)).peekable();
            self.run(|armci, rank, completion| {
                while let Some(&Run { local: base, remote, .. }) = runs.peek() {
                    let window = armci.window(call, rank, remote);
                    let fits =
                        |run: &Run| std::ptr::eq(armci.window(call, rank, run.remote), window);
                    let (mut here, mut there) =
                        (ArrayVec::<_, BATCH>::new(), ArrayVec::<_, BATCH>::new());
                    for Run { local, remote, len } in
                        std::iter::from_fn(|| runs.next_if(fits)).take(BATCH)
                    {
                        here.push(piece(local, base.addr(), len));
                        there.push(piece(remote, window.owner_address(), len));
                    }
                    let remote = (window.at(0), Shape::Pieces(&there));
                    self.shaped(armci, (base, Shape::Pieces(&here)), remote, completion);
                }
            })
        }
    }
}

transfers! {
    vector(vectors: *mut Vector, count: c_int):
    ARMCI_PutV ARMCI_GetV ARMCI_AccV ARMCI_NbPutV ARMCI_NbGetV ARMCI_NbAccV
}
