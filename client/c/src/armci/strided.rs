//! Strided transfers, and the packing of local patches.

use std::ffi::c_int;

use arrayvec::ArrayVec;
use weft::{Dim, Shape};
use weft_proto::kernels::shape::{self, MAX_DIMS};

use super::completion::Handle;
use super::transfer::{Action, Transfer, transfers};
use super::{amount, array};
use crate::runtime::fail;

/// One side of a strided transfer.
#[derive(Clone, Copy)]
struct Patch<'a> {
    block: usize,
    dims: &'a [Dim],
}

impl<'a> Patch<'a> {
    /// # Safety
    /// `strides` has `levels` entries, and `counts` one more.
    #[inline(always)]
    unsafe fn new(
        call: &str,
        (strides, counts, levels): (*mut c_int, *mut c_int, c_int),
        dims: &'a mut ArrayVec<Dim, MAX_DIMS>,
    ) -> Self {
        let levels = amount(call, "the number of stride levels", levels);
        if levels > MAX_DIMS {
            fail(
                call,
                format_args!("there are {levels} stride levels, and the limit is {MAX_DIMS}"),
            );
        }
        let strides = array(call, "the array of strides", strides, levels);
        let counts = array(call, "the array of counts", counts, levels + 1);
        // SAFETY: `strides` has `levels` entries and `counts` one more, and neither is null.
        let (strides, counts) = unsafe { (strides.as_ref(), counts.as_ref()) };
        let block = amount(call, "count[0]", counts[0]);
        for (&count, &stride) in counts[1..].iter().zip(strides) {
            dims.push(Dim { count: amount(call, "a count", count), stride: stride as isize });
        }
        Self { block, dims }
    }

    #[inline]
    fn shape(self) -> Shape<'a> {
        Shape::Strided { block: self.block, dims: self.dims }
    }

    fn is_empty(self) -> bool {
        self.block == 0 || self.dims.iter().any(|dim| dim.count == 0)
    }

    /// The bytes of `packed`, which holds the patch at `base` with no gaps.
    ///
    /// # Safety
    /// `packed` has that many bytes.
    unsafe fn packed(self, call: &str, base: *mut u8, packed: *mut u8) -> &'a mut [u8] {
        let size = self.shape().measure().unwrap_or_else(|| fail(call, "the patch is too large"));
        array(call, "the patch", base, size.len);
        // SAFETY: `packed` is not null, and has as many bytes as the patch.
        unsafe { array(call, "the packed buffer", packed, size.len).as_mut() }
    }
}

impl Transfer {
    /// # Safety
    /// The arrays are as for [`Patch::new`], and the rest as for [`Self::contiguous`].
    pub unsafe fn strided(
        self,
        source: *mut u8,
        source_strides: *mut c_int,
        destination: *mut u8,
        destination_strides: *mut c_int,
        counts: *mut c_int,
        levels: c_int,
    ) -> c_int {
        let ((local, local_strides), (remote, remote_strides)) = self
            .action
            .local_and_remote((source, source_strides), (destination, destination_strides));
        let (mut local_dims, mut remote_dims) = (ArrayVec::new(), ArrayVec::new());
        // SAFETY: the arrays have their entries, and the local patch is valid until completion.
        unsafe {
            let here = Patch::new(self.call, (local_strides, counts, levels), &mut local_dims);
            let there = Patch::new(self.call, (remote_strides, counts, levels), &mut remote_dims);
            self.run(|armci, rank, completion| {
                if !here.is_empty() {
                    let remote = (armci.place(self.call, rank, remote), there.shape());
                    self.shaped(armci, (local, here.shape()), remote, completion);
                }
            })
        }
    }
}

transfers! {
    strided(
        source: *mut u8, source_strides: *mut c_int,
        destination: *mut u8, destination_strides: *mut c_int,
        counts: *mut c_int, levels: c_int
    ):
    ARMCI_PutS ARMCI_GetS ARMCI_AccS ARMCI_NbPutS ARMCI_NbGetS ARMCI_NbAccS
}

routines! {
    fn armci_write_strided(
        base: *mut u8, levels: c_int, strides: *mut c_int, counts: *mut c_int, packed: *mut u8
    ) {
        let mut dims = ArrayVec::new();
        let patch = Patch::new(CALL, (strides, counts, levels), &mut dims);
        let packed = patch.packed(CALL, base, packed);
        shape::pack(base, &mut patch.shape().walk(0), packed)
    }
    fn armci_read_strided(
        base: *mut u8, levels: c_int, strides: *mut c_int, counts: *mut c_int, packed: *mut u8
    ) {
        let mut dims = ArrayVec::new();
        let patch = Patch::new(CALL, (strides, counts, levels), &mut dims);
        shape::unpack(patch.packed(CALL, base, packed), base, &mut patch.shape().walk(0))
    }
}
