//! Puts and gets: contiguous, strided and with a signal.

use std::mem::MaybeUninit;

use weft::{Completion, Dim, Op, Shape, Tracker};
use weft_proto::kernels::shape;
use weft_proto::shm::mapping::{Shared, copy_whole};
use weft_proto::shm::order::read_completely;

use super::context::ContextHandle;
use super::symmetric::{Remote, Target};
use super::{Call, atomic, require};
use crate::runtime::fail;

const SIGNAL_SET: i32 = 0;
const SIGNAL_ADD: i32 = 1;

/// A count that overflows gives a length that no segment has.
#[inline(always)]
fn bytes<T>(count: usize) -> usize {
    count.saturating_mul(size_of::<T>())
}

#[inline(always)]
unsafe fn write<T>(
    (dest, source, count): (*mut T, *const T, usize),
    pe: i32,
    ctx: ContextHandle,
    completion: Completion,
    call: Call,
) {
    if count > 0 {
        let (context, to) = ctx.resolve(dest, pe, call);
        let place = to.place_of(bytes::<T>(count), call);
        require(source, "source", call);
        // SAFETY: the source holds that many elements until the put is complete.
        to.check(
            unsafe { context.put_raw(place, source.cast(), bytes::<T>(count), completion) },
            call,
        );
    }
}

#[inline(always)]
unsafe fn read<T>(
    (dest, source, count): (*mut T, *const T, usize),
    pe: i32,
    ctx: ContextHandle,
    completion: Completion,
    call: Call,
) {
    if count == 0 {
        return;
    }
    let ((context, from), len) = (ctx.resolve(source, pe, call), bytes::<T>(count));
    require(dest, "dest", call);
    // SAFETY: the destination has room for that many elements until the get is complete.
    unsafe {
        let place = match from.known() {
            Some(place) => place,
            None => match from.checked_target(len, false, call) {
                Target::Segment(place) => place,
                Target::Constant(room) => {
                    let shape = Shape::contiguous(len);
                    return copy_constant(from, room, shape, dest.cast(), shape, call);
                }
            },
        };
        from.check(context.get_raw(place, dest.cast(), len, completion), call);
    }
}

/// Reads this PE's own copy of a constant. `room` holds the valid offsets from its address.
#[cold]
pub unsafe fn copy_constant(
    from: Remote,
    room: std::ops::Range<isize>,
    from_shape: Shape,
    into: *mut u8,
    into_shape: Shape,
    call: Call,
) {
    let inside =
        |size: &shape::Measure| room.start <= size.reach.start && size.reach.end <= room.end;
    let Some(size) = into_shape.measure().and(from_shape.measure()).filter(inside) else {
        from.fail("the transfer leaves the program's constants", call);
    };
    // SAFETY: the source is checked above, and the destination has room for as much.
    unsafe {
        shape::copy(from.address, &mut from_shape.walk(0), into, &mut into_shape.walk(0), size.len)
    }
}

#[inline(always)]
unsafe fn write_directly<T>(
    dest: *mut T,
    source: *const T,
    count: usize,
    pe: i32,
    ctx: ContextHandle,
) -> Option<()> {
    // During a longer copy the owner could fall asleep, and would have to be woken.
    let is_short = |to: &Shared| to.len() <= 256;
    let to = ctx.plain(dest, count, pe).filter(|to| is_short(to) && !source.is_null())?;
    // SAFETY: the source holds that many elements.
    unsafe { copy_whole(source.cast(), to.as_ptr(), to.len()) };
    Some(())
}

#[inline(always)]
unsafe fn read_directly<T>(
    dest: *mut T,
    source: *const T,
    count: usize,
    pe: i32,
    ctx: ContextHandle,
) -> Option<()> {
    let from = ctx.plain(source, count, pe).filter(|_| !dest.is_null())?;
    // SAFETY: the destination has room for that many elements.
    read_completely(|| unsafe { copy_whole(from.as_ptr(), dest.cast(), from.len()) });
    Some(())
}

macro_rules! contiguous {
    ($($name:ident: $directly:ident or $transfer:ident, $completion:ident;)*) => {$(
        #[inline(always)]
        pub unsafe fn $name<T>(
            dest: *mut T,
            source: *const T,
            count: usize,
            pe: i32,
            ctx: ContextHandle,
            call: Call,
        ) {
            #[inline(never)]
            unsafe fn general<T>(
                dest: *mut T,
                source: *const T,
                count: usize,
                pe: i32,
                ctx: ContextHandle,
                call: Call,
            ) {
                // SAFETY: the local side has `count` elements until the transfer completes.
                unsafe {
                    measured!(below_entry *call, {
                        $transfer((dest, source, count), pe, ctx, Completion::$completion, call)
                    })
                }
            }
            // SAFETY: the local side has `count` elements until the transfer completes.
            unsafe {
                if $directly(dest, source, count, pe, ctx).is_none() {
                    general(dest, source, count, pe, ctx, call)
                }
            }
        }
    )*};
}
contiguous! {
    put: write_directly or write, Now;
    put_nbi: write_directly or write, Implicit;
    get: read_directly or read, Now;
    get_nbi: read_directly or read, Implicit;
}

#[inline(always)]
pub unsafe fn p<T>(dest: *mut T, value: T, pe: i32, ctx: ContextHandle, call: Call) {
    // SAFETY: both sides hold a `T`.
    unsafe {
        match ctx.plain(dest, 1, pe) {
            Some(to) => copy_whole((&raw const value).cast(), to.as_ptr(), size_of::<T>()),
            None => general_p(dest, value, pe, ctx, call),
        }
    }
}

#[inline(never)]
unsafe fn general_p<T>(dest: *mut T, value: T, pe: i32, ctx: ContextHandle, call: Call) {
    // SAFETY: the value outlives a blocking put.
    unsafe {
        measured!(below_entry * call, write((dest, &value, 1), pe, ctx, Completion::Now, call))
    }
}

#[inline(always)]
pub unsafe fn g<T>(source: *const T, pe: i32, ctx: ContextHandle, call: Call) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: both sides hold a `T`.
    unsafe {
        let Some(from) = ctx.plain(source, 1, pe) else { return general_g(source, pe, ctx, call) };
        read_completely(|| copy_whole(from.as_ptr(), value.as_mut_ptr().cast(), size_of::<T>()));
        value.assume_init()
    }
}

#[inline(never)]
unsafe fn general_g<T>(source: *const T, pe: i32, ctx: ContextHandle, call: Call) -> T {
    measured!(below_entry * call, {
        let mut value = MaybeUninit::uninit();
        // SAFETY: a blocking get fills the value, or does not return.
        unsafe {
            read((value.as_mut_ptr(), source, 1), pe, ctx, Completion::Now, call);
            value.assume_init()
        }
    })
}

#[inline(never)]
#[expect(clippy::too_many_arguments, reason = "the specification's signature")]
pub unsafe fn put_signal<T, const BLOCKS: bool>(
    dest: *mut T,
    source: *const T,
    count: usize,
    word: *mut u64,
    signal: u64,
    op: i32,
    pe: i32,
    ctx: ContextHandle,
    call: Call,
) {
    let data = (dest.cast(), source.cast(), bytes::<T>(count));
    // SAFETY: the source has `count` elements until the put completes.
    unsafe { write_and_signal(data, (word, signal, op), pe, ctx, BLOCKS, call) }
}

#[inline(never)]
unsafe fn write_and_signal(
    data: (*mut u8, *const u8, usize),
    (word, signal, op): (*mut u64, u64, i32),
    pe: i32,
    ctx: ContextHandle,
    blocks: bool,
    call: Call,
) {
    let op = match op {
        SIGNAL_SET => Op::Store,
        SIGNAL_ADD => Op::Add,
        _ => fail(call, format_args!("{op} is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD")),
    };
    // The signal follows at once, rather than a round trip later when a large source is free.
    let (context, to) = ctx.resolve(word, pe, call);
    let is_slow = data.2 > weft_proto::wire::record::MAX_DATA && to.place(call).as_ptr().is_none();
    let tracker = (blocks && is_slow).then(Tracker::new);
    let completion = match &tracker {
        Some(tracker) => Completion::Tracked(tracker),
        None if blocks => Completion::Now,
        None => Completion::Implicit,
    };
    // SAFETY: the source stays until the put is complete.
    unsafe { write(data, pe, ctx, completion, call) };
    if is_slow {
        to.check(context.precede_signal(to.place(call), blocks), call);
    }
    atomic::update(op, word, signal, pe, ctx, call);
    if let Some(tracker) = tracker {
        to.check(context.wait(&tracker), call);
    }
}

/// Equal blocks at regular distances on both sides, in bytes.
struct Blocks {
    dest: *mut u8,
    source: *const u8,
    block: usize,
    dest_dims: [Dim; 1],
    source_dims: [Dim; 1],
}

impl Blocks {
    #[inline(always)]
    fn new<T>(
        dest: *mut T,
        source: *const T,
        strides: [isize; 2],
        block: usize,
        count: usize,
    ) -> Self {
        let dim =
            |stride: isize| [Dim { count, stride: stride.saturating_mul(size_of::<T>() as isize) }];
        let [dest_dims, source_dims] = strides.map(dim);
        let block = if count == 0 { 0 } else { bytes::<T>(block) };
        Self { dest: dest.cast(), source: source.cast(), block, dest_dims, source_dims }
    }

    fn shapes(&self) -> [Shape<'_>; 2] {
        [&self.dest_dims, &self.source_dims].map(|dims| Shape::Strided { block: self.block, dims })
    }

    #[inline(never)]
    unsafe fn write(&self, pe: i32, ctx: ContextHandle, call: Call) {
        if self.block > 0 {
            let ((context, to), [remote, local]) =
                (ctx.resolve(self.dest, pe, call), self.shapes());
            let place = to.place(call);
            require(self.source, "source", call);
            // SAFETY: the source holds those blocks.
            let put = unsafe {
                context.put_shaped_raw(place, remote, self.source, local, Completion::Now)
            };
            to.check(put, call);
        }
    }

    #[inline(never)]
    unsafe fn read(&self, pe: i32, ctx: ContextHandle, call: Call) {
        if self.block > 0 {
            let ((context, from), [local, remote]) =
                (ctx.resolve(self.source, pe, call), self.shapes());
            require(self.dest, "dest", call);
            // SAFETY: the destination has room for those blocks.
            unsafe {
                match from.target(call) {
                    Target::Constant(room) => {
                        copy_constant(from, room, remote, self.dest, local, call)
                    }
                    Target::Segment(place) => from.check(
                        context.get_shaped_raw(place, remote, self.dest, local, Completion::Now),
                        call,
                    ),
                }
            }
        }
    }
}

#[inline(never)]
pub unsafe fn strided<T, const PUTS: bool>(
    (dest, source): (*mut T, *const T),
    strides: [isize; 2],
    block: usize,
    count: usize,
    pe: i32,
    ctx: ContextHandle,
    call: Call,
) {
    let blocks = Blocks::new(dest, source, strides, block, count);
    // SAFETY: the local side has `count` blocks at its stride during this call.
    unsafe { if PUTS { blocks.write(pe, ctx, call) } else { blocks.read(pe, ctx, call) } }
}
