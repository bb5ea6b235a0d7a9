//! Vector, indexed and strided transfers, each of which is a pair of shapes.

use std::cell::Cell;
use std::ffi::c_int;

use weft::{Dim, Message, Piece, Shape};

use super::constants::{ENABLE_LEAF_LC, Flags};
use super::event::Handle;
use super::member::Member;
use super::transfer::{Form, Release, Transfer};
use super::{directory, items, valid};
use crate::runtime::{OrFail, fail};

/// `GEX_VIS_MAX_PEERCOMPLETION`.
const MAX_PEER_COMPLETION: usize = 1024;

/// `gex_Memvec_t`.
#[repr(C)]
pub struct Memvec {
    pub address: *mut u8,
    pub len: usize,
}

thread_local! {
    /// The handler and the payload of the message that follows this thread's next put.
    static PEER_COMPLETION: Cell<Option<(u8, Memvec)>> = const { Cell::new(None) };
}

/// The memory of one side of a transfer.
enum Side {
    /// Offsets from the first run's address.
    Runs {
        base: *mut u8,
        pieces: Vec<Piece>,
    },
    Strided {
        base: *mut u8,
        block: usize,
        dims: Vec<Dim>,
    },
}

impl Side {
    fn runs(runs: impl Iterator<Item = (*mut u8, usize)>) -> Self {
        let mut runs = runs.filter(|&(_, len)| len > 0).peekable();
        let base = runs.peek().map_or(std::ptr::null_mut(), |run| run.0);
        let piece = |(address, len): (*mut u8, _)| Piece {
            offset: address.addr().wrapping_sub(base.addr()) as isize,
            len,
        };
        Self::Runs { base, pieces: runs.map(piece).collect() }
    }

    unsafe fn vector(count: usize, list: *const Memvec) -> Self {
        // SAFETY: `list` has `count` entries.
        Self::runs(unsafe { items(list, count) }.iter().map(|run| (run.address, run.len)))
    }

    unsafe fn indexed(count: usize, list: *const *mut u8, len: usize) -> Self {
        // SAFETY: `list` has `count` entries.
        Self::runs(unsafe { items(list, count) }.iter().map(|&address| (address, len)))
    }

    unsafe fn strided(
        base: *mut u8,
        strides: *const isize,
        block: usize,
        counts: *const usize,
        levels: usize,
    ) -> Self {
        let levels = if block == 0 { 0 } else { levels };
        // SAFETY: `counts` and `strides` have `levels` entries, which is 0 if there is nothing to
        // move.
        let dims = unsafe { items(counts, levels).iter().zip(items(strides, levels)) };
        let dims = dims.map(|(&count, &stride)| Dim { count, stride }).filter(|dim| dim.count != 1);
        Self::Strided { base, block, dims: dims.collect() }
    }

    fn parts(&self) -> (*mut u8, Shape<'_>) {
        match *self {
            Self::Runs { base, ref pieces } => (base, Shape::Pieces(pieces)),
            Self::Strided { base, block, ref dims } => (base, Shape::Strided { block, dims }),
        }
    }
}

/// What every one of the 18 calls has besides its two sides.
#[derive(Clone, Copy)]
struct Call<'a> {
    name: &'static str,
    form: Form,
    member: Option<&'a Member>,
    rank: u32,
    flags: Flags,
}

impl Call<'_> {
    /// The transfer with `remote`, or none if that is empty.
    fn transfer(&self, remote: &Side) -> Option<Transfer> {
        let (Self { name: call, form, flags, .. }, (base, shape)) = (*self, remote.parts());
        let mut dims = Default::default();
        let Some(size) = shape.simplify(&mut dims).and_then(Shape::measure) else {
            fail(call, "the remote side overflows, or has too many dimensions");
        };
        (size.len > 0).then(|| {
            let (peer, reach) = (valid(call, self.member).peer(call, self.rank), size.reach);
            let lowest = base.addr().wrapping_add_signed(reach.start);
            let span = directory::place(call, peer, lowest, reach.end.abs_diff(reach.start));
            let place = span.skip(reach.start.unsigned_abs());
            Transfer { call, form, flags, place, len: size.len }
        })
    }

    unsafe fn put(self, remote: Side, local: Side) -> Handle {
        let (name, (from, from_shape)) = (self.name, local.parts());
        let notify = || {
            let Some((handler, Memvec { address, len })) = PEER_COMPLETION.take() else {
                return Ok(());
            };
            let member = valid(name, self.member);
            // SAFETY: the payload has `len` readable bytes until the put is complete.
            let message = Message::new(handler.into(), &[]).medium(unsafe { items(address, len) });
            let job = crate::runtime::job(name);
            job.fence()?;
            job.endpoint(member.endpoint.index)?.request(member.peer(name, self.rank), message)
        };
        let Some(transfer) = self.transfer(&remote) else {
            notify().or_fail(name);
            return Handle::DONE;
        };
        let release =
            if self.flags & ENABLE_LEAF_LC != 0 { Release::GROUP } else { Release::DEFER };
        transfer.write(release, |job, completion| {
            // SAFETY: the local shape around `from` is readable until it is released.
            unsafe {
                job.put_shaped_raw(transfer.place, remote.parts().1, from, from_shape, completion)?
            };
            notify()
        })
    }

    unsafe fn get(self, local: Side, remote: Side) -> Handle {
        let (Some(transfer), (to, to_shape)) = (self.transfer(&remote), local.parts()) else {
            return Handle::DONE;
        };
        // SAFETY: the local shape around `to` is writable until the get is complete.
        transfer.read(|job, completion| unsafe {
            job.get_shaped_raw(transfer.place, remote.parts().1, to, to_shape, completion)
        })
    }
}

/// Defines the blocking, implicit and explicit form of a call.
macro_rules! forms {
    ($([$blocking:ident $implicit:ident $explicit:ident] $parameters:tt $rank:ident $start:tt)*) => {$(
        forms!(@one $blocking Blocking c_int, Handle::refusal, $parameters $rank $start);
        forms!(@one $implicit Implicit c_int, Handle::refusal, $parameters $rank $start);
        forms!(@one $explicit Explicit Handle, std::convert::identity, $parameters $rank $start);
    )*};
    (@one $name:ident $form:ident $result:ty, $finish:expr, ($($parameters:tt)*) $rank:ident {$($start:tt)*}) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(member: Option<&Member>, $($parameters)*, flags: Flags) -> $result {
            let call = Call { name: stringify!($name), form: Form::$form, member, rank: $rank, flags };
            // SAFETY: each list has the entries that its count says, and the local memory that they
            // describe is valid until the transfer is complete.
            $finish(unsafe { measured!(stringify!($name), call.$($start)*) })
        }
    };
}

forms! {
    [gex_VIS_VectorPutBlocking gex_VIS_VectorPutNBI gex_VIS_VectorPutNB]
    (rank: u32, to_count: usize, to: *const Memvec, from_count: usize, from: *const Memvec)
    rank { put(Side::vector(to_count, to), Side::vector(from_count, from)) }

    [gex_VIS_VectorGetBlocking gex_VIS_VectorGetNBI gex_VIS_VectorGetNB]
    (to_count: usize, to: *const Memvec, rank: u32, from_count: usize, from: *const Memvec)
    rank { get(Side::vector(to_count, to), Side::vector(from_count, from)) }

    [gex_VIS_IndexedPutBlocking gex_VIS_IndexedPutNBI gex_VIS_IndexedPutNB]
    (rank: u32, to_count: usize, to: *const *mut u8, to_len: usize,
     from_count: usize, from: *const *mut u8, from_len: usize)
    rank { put(Side::indexed(to_count, to, to_len), Side::indexed(from_count, from, from_len)) }

    [gex_VIS_IndexedGetBlocking gex_VIS_IndexedGetNBI gex_VIS_IndexedGetNB]
    (to_count: usize, to: *const *mut u8, to_len: usize,
     rank: u32, from_count: usize, from: *const *mut u8, from_len: usize)
    rank { get(Side::indexed(to_count, to, to_len), Side::indexed(from_count, from, from_len)) }

    [gex_VIS_StridedPutBlocking gex_VIS_StridedPutNBI gex_VIS_StridedPutNB]
    (rank: u32, to: *mut u8, to_strides: *const isize, from: *mut u8, from_strides: *const isize,
     block: usize, counts: *const usize, levels: usize)
    rank { put(Side::strided(to, to_strides, block, counts, levels),
               Side::strided(from, from_strides, block, counts, levels)) }

    [gex_VIS_StridedGetBlocking gex_VIS_StridedGetNBI gex_VIS_StridedGetNB]
    (to: *mut u8, to_strides: *const isize, rank: u32, from: *mut u8, from_strides: *const isize,
     block: usize, counts: *const usize, levels: usize)
    rank { get(Side::strided(to, to_strides, block, counts, levels),
               Side::strided(from, from_strides, block, counts, levels)) }
}

#[unsafe(no_mangle)]
extern "C" fn gex_VIS_SetPeerCompletionHandler(
    handler: u8,
    address: *mut u8,
    len: usize,
    _: Flags,
) {
    if len > MAX_PEER_COMPLETION {
        let cause =
            format_args!("the payload's length is {len}, and the limit is {MAX_PEER_COMPLETION}");
        fail("gex_VIS_SetPeerCompletionHandler", cause);
    }
    PEER_COMPLETION.set((handler != 0).then_some((handler, Memvec { address, len })));
}
