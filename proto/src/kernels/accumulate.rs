//! Scaled accumulates, `target += scale * source`, atomic against each other for each element.
//!
//! They run vectorised under striped locks in the queue segment of the target's owner. A lock is
//! only ever tried here, since a stopped process may hold it; the caller decides how to wait.

use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use num_complex::{Complex32, Complex64};

use crate::kernels::shape::{Row, Shape, Walk};
use crate::shm::ring::Padded;

/// The bytes of a segment that one lock covers in a row.
const STRIPE: usize = 64 << 10;

coded_enum! {
    /// The type of the numbers in an accumulate.
    #[allow(missing_docs)]
    Element { I32, I64, F32, F64, Complex32, Complex64, }
}

impl Element {
    /// The bytes in one element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 | Self::Complex32 => 8,
            Self::Complex64 => 16,
        }
    }

    /// Whether every block of `shape` holds whole elements.
    pub fn fills(self, shape: Shape) -> bool {
        match shape {
            Shape::Strided { block, .. } => block.is_multiple_of(self.size()),
            Shape::Pieces(pieces) => {
                pieces.iter().all(|piece| piece.len.is_multiple_of(self.size()))
            }
        }
    }
}

/// A type that can be accumulated.
pub trait Addend: Pod {
    /// The type's name in records.
    const ELEMENT: Element;
    /// `self + scale * value`. Integers wrap.
    fn add_scaled(self, scale: Self, value: Self) -> Self;
}

macro_rules! addends {
    ($($type:ty: $name:ident),* => |$sum:ident, $scale:ident, $value:ident| $result:expr) => {$(
        impl Addend for $type {
            const ELEMENT: Element = Element::$name;
            #[inline(always)]
            fn add_scaled(self, $scale: Self, $value: Self) -> Self {
                let $sum = self;
                $result
            }
        }
    )*};
}
addends!(i32: I32, u32: I32, i64: I64, u64: I64
    => |sum, scale, value| sum.wrapping_add(scale.wrapping_mul(value)));
addends!(f32: F32, f64: F64, Complex32: Complex32, Complex64: Complex64
    => |sum, scale, value| sum + scale * value);

/// The factor of an accumulate, with its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scale {
    /// The type of the factor and of the data.
    pub element: Element,
    /// The factor, in the first bytes.
    pub bytes: [u8; 16],
}

impl<T: Addend> From<T> for Scale {
    fn from(factor: T) -> Self {
        let mut bytes = [0; 16];
        bytes[..size_of::<T>()].copy_from_slice(bytes_of(&factor));
        Self { element: T::ELEMENT, bytes }
    }
}

/// The locks over all segments of one rank.
#[repr(C)]
pub struct Locks([Padded<AtomicU32>; 32]);

/// A lock that is held until this is dropped.
pub struct Held<'a>(&'a AtomicU32);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.store(0, Ordering::Release);
    }
}

impl Locks {
    /// Takes the lock for the element at `offset` of a segment, unless somebody holds it.
    pub fn try_lock(&self, offset: usize) -> Option<Held<'_>> {
        let lock = &self.0[offset / STRIPE % self.0.len()].0;
        let free = lock.load(Ordering::Relaxed) == 0 && lock.swap(1, Ordering::Acquire) == 0;
        free.then(|| Held(lock))
    }
}

/// The memory that an accumulate adds to.
pub struct Target<'a, 'shape> {
    /// The locks of the segment's owner.
    pub locks: &'a Locks,
    /// The start of the segment.
    pub segment: *mut u8,
    /// The offset of the shape's base in the segment.
    pub offset: usize,
    /// The position in the shape.
    pub walk: &'a mut Walk<'shape>,
}

/// Adds up to `len` bytes of `source`, around `from`, to `target`. It stops at a lock that is held,
/// and returns the bytes done, by which both walks have moved on.
///
/// # Safety
/// Both walks must have `len` valid bytes left, in blocks of whole elements.
pub unsafe fn try_accumulate(
    scale: Scale,
    from: *const u8,
    source: &mut Walk,
    target: Target,
    len: usize,
) -> usize {
    let kernel = kernel(scale.element);
    let mut held: Option<(usize, Held)> = None;
    let mut done = 0;
    while done < len {
        let next = target.walk.peek(len - done);
        let offset = target.offset.wrapping_add_signed(next.offset);
        if held.as_ref().is_none_or(|(stripe, _)| *stripe != offset / STRIPE) {
            drop(held.take());
            let Some(lock) = target.locks.try_lock(offset) else { break };
            held = Some((offset / STRIPE, lock));
        }
        let (read, written) = source.pair(target.walk, in_stripe(next, offset, scale.element));
        // SAFETY: both rows lie in the `len` valid bytes that the walks have left, and the stripe's
        // lock is held.
        unsafe {
            let (from, to) = (from.wrapping_offset(read.offset), target.segment.add(offset));
            kernel(&scale.bytes, from, read.stride, to, written)
        };
        done += written.block * written.count;
    }
    done
}

/// How many bytes of `row`, which starts at `offset` of a segment, come before it leaves that stripe.
#[inline]
fn in_stripe(Row { block, count, stride, .. }: Row, offset: usize, element: Element) -> usize {
    let (behind, ahead) = (offset % STRIPE, STRIPE - offset % STRIPE);
    if count == 1 || block > ahead {
        // An element belongs to the stripe in which it starts.
        return block.min(ahead.next_multiple_of(element.size()));
    }
    let room = if stride < 0 { behind } else { ahead - block };
    block * room.checked_div(stride.unsigned_abs()).map_or(count, |steps| count.min(steps + 1))
}

type Kernel = unsafe fn(scale: &[u8; 16], from: *const u8, step: isize, to: *mut u8, row: Row);

fn kernel(element: Element) -> Kernel {
    match element {
        Element::I32 => best_kernel::<i32>(),
        Element::I64 => best_kernel::<i64>(),
        Element::F32 => best_kernel::<f32>(),
        Element::F64 => best_kernel::<f64>(),
        Element::Complex32 => best_kernel::<Complex32>(),
        Element::Complex64 => best_kernel::<Complex64>(),
    }
}

fn best_kernel<T: Addend>() -> Kernel {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        unsafe fn wide<T: Addend>(
            scale: &[u8; 16],
            from: *const u8,
            step: isize,
            to: *mut u8,
            row: Row,
        ) {
            // SAFETY: the blocks on both sides are valid, as `wide` requires too.
            unsafe { add_row::<T>(scale, from, step, to, row) }
        }
        return wide::<T>;
    }
    add_row::<T>
}

/// Adds blocks that lie `step` bytes apart to those of `row`, whose first is at `to`.
///
/// # Safety
/// The blocks on both sides must be valid. They need not be aligned.
#[inline(always)]
unsafe fn add_row<T: Addend>(
    scale: &[u8; 16],
    mut from: *const u8,
    step: isize,
    mut to: *mut u8,
    row: Row,
) {
    let scale: T = pod_read_unaligned(&scale[..size_of::<T>()]);
    for _ in 0..row.count {
        for index in 0..row.block / size_of::<T>() {
            // SAFETY: the element lies inside both blocks.
            unsafe {
                let (value, sum) = (from.cast::<T>().add(index), to.cast::<T>().add(index));
                sum.write_unaligned(sum.read_unaligned().add_scaled(scale, value.read_unaligned()));
            }
        }
        (from, to) = (from.wrapping_offset(step), to.wrapping_offset(row.stride));
    }
}
