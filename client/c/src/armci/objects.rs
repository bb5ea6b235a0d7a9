//! `ARMCI_Memget`: memory that one rank allocates alone, and that any other reaches by its address.
//!
//! No collective call tells the others of its chunks. So the owner lists them in a segment with a
//! fixed name, which a rank reads when it meets an address that it does not know.

use std::alloc::Layout;
use std::ffi::{c_int, c_long};
use std::sync::Mutex;

use weft::heap::{Chunk as _, Heap};
use weft::{Rank, Registration, SegmentId};

use super::directory::Chunk;
use super::{Armci, armci, state};
use crate::arguments::Pointer;
use crate::runtime::{OrFail, fail, lock};

/// The entries of the list. A frugal heap of 1 TiB has fewer chunks, unless its blocks are large.
const MOST_CHUNKS: usize = 2048;

/// The start of an `armci_meminfo_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Info {
    remote_address: *mut u8,
    address: *mut u8,
    bytes: usize,
    owner: c_int,
}

/// Chunks stay until `ARMCI_Finalize`, since any rank may have entered them in its directory.
#[derive(Default)]
pub struct Objects(Mutex<Option<(Heap<Registration>, Registration)>>);

impl Armci {
    fn allocate_object(&self, call: &str, bytes: usize) -> *mut u8 {
        let mut objects = lock(&self.objects.0);
        let (heap, list) = objects.get_or_insert_with(|| {
            let list = self.context.register_listing(MOST_CHUNKS * size_of::<Chunk>());
            (Heap::frugal(), list.or_fail(call))
        });
        let (count, mut cause) = (heap.chunks().count(), "there are too many segments".to_string());
        let grow = |layout| {
            let chunk = (count < MOST_CHUNKS).then(|| self.context.register_common(layout))?;
            let chunk = chunk.map_err(|error| cause = error.to_string()).ok()?;
            // SAFETY: the list has room for this entry, which nobody needs before the block's address.
            unsafe { list.start().cast::<Chunk>().add(count).write(Chunk::of(chunk.window())) };
            Some(chunk)
        };
        let block =
            Layout::from_size_align(bytes, 64).ok().and_then(|it| heap.allocate_or_grow(it, grow));
        block.unwrap_or_else(|| fail(call, format_args!("no room for {bytes} bytes: {cause}")))
    }

    /// Enters the chunk of objects of `rank` that holds `address`, if there is one.
    #[cold]
    pub fn find_objects(&self, call: &str, rank: Rank, address: usize) -> Option<()> {
        let list = self.context.window(rank, SegmentId::LISTING).ok()?;
        let bytes = self.context.start_get(list.at(0), list.size()).and_then(|it| it.wait());
        let chunks = bytemuck::pod_collect_to_vec::<u8, Chunk>(&bytes.or_fail(call));
        let chunk = chunks.into_iter().find(|chunk| chunk.addresses().contains(&address))?;
        self.add_chunk(call, rank, chunk);
        Some(())
    }
}

profiled! { "P";
    fn ARMCI_Memget(bytes: usize, info: Pointer<Info>, flags: c_int) {
        if bytes == 0 || flags != 0 {
            fail(CALL, format_args!("the size is {bytes} and the flags are {flags}: only the flags may be 0, and must"));
        }
        let (address, owner) = (armci(CALL).allocate_object(CALL, bytes), armci(CALL).context.rank().0.cast_signed());
        info.write(CALL, "the description", Info { remote_address: address, address, bytes, owner })
    }
    // A neighbour's chunk is mapped at its owner's address, and stays so.
    fn ARMCI_Memat(info: Pointer<Info>, _: c_long) -> *mut u8 {
        let Info { address, owner, .. } = info.read(CALL, "the description");
        armci(CALL).window(CALL, armci(CALL).rank(CALL, owner), address);
        address
    }
    fn ARMCI_Memdt(info: Pointer<Info>, _: c_long) { info.read(CALL, "the description"); }
    fn ARMCI_Memctl(info: Pointer<Info>) {
        let old @ Info { address, owner, .. } = info.read(CALL, "the description");
        if let Some(armci) = state().filter(|armci| armci.rank(CALL, owner) == armci.context.rank())
            && !lock(&armci.objects.0).as_mut().is_some_and(|(heap, _)| heap.free(address))
        {
            fail(CALL, format_args!("{address:p} is not from ARMCI_Memget, or has been freed"));
        }
        let address = std::ptr::null_mut();
        info.write(CALL, "the description", Info { remote_address: address, address, ..old })
    }
}
