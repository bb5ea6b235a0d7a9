//! The built-in reductions, as kernels that are vectorised for the CPU at hand.

use bytemuck::{Pod, bytes_of};
use num_complex::{Complex32, Complex64};

coded_enum! {
    /// A type that the built-in operators work on.
    #[allow(missing_docs)]
    #[non_exhaustive]
    Number { I8, U8, I16, U16, I32, U32, I64, U64, I128, U128, F32, F64, Complex32, Complex64, }
}

coded_enum! {
    /// A built-in operator. Integers wrap, `Min` and `Max` pass over NaN, and the logical operators
    /// give 0 or 1.
    #[allow(missing_docs)]
    Operator { Sum, Product, Min, Max, And, Or, Xor, LogicalAnd, LogicalOr, }
}

impl Number {
    /// The bytes in one number.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::Complex32 => 8,
            Self::I128 | Self::U128 | Self::Complex64 => 16,
        }
    }
}

type Run = unsafe fn(out: *mut u8, left: *const u8, right: *const u8, len: usize);

/// An operator on one type.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    run: Run,
    identity: fn(&mut [u8]),
}

/// Whole vectors are loaded before any is stored, so the loop stays vectorised when it runs in place.
///
/// # Safety
/// As for [`Kernel::combine`].
#[inline(always)]
unsafe fn combine_all<T: Pod, const LANES: usize>(
    (out, left, right): (*mut T, *const T, *const T),
    len: usize,
    operator: impl Fn(T, T) -> T,
) {
    let count = len / size_of::<T>();
    let whole = count - count % LANES;
    // SAFETY: every index is below `count`, and every access is unaligned.
    unsafe {
        for vector in 0..whole / LANES {
            let mut lanes = left.cast::<[T; LANES]>().add(vector).read_unaligned();
            let others = right.cast::<[T; LANES]>().add(vector).read_unaligned();
            for lane in 0..LANES {
                lanes[lane] = operator(lanes[lane], others[lane]);
            }
            out.cast::<[T; LANES]>().add(vector).write_unaligned(lanes);
        }
        for at in whole..count {
            let result = operator(left.add(at).read_unaligned(), right.add(at).read_unaligned());
            out.add(at).write_unaligned(result);
        }
    }
}

macro_rules! kernel {
    ($type:ty, $identity:expr, $operator:expr) => {{
        #[inline(always)]
        unsafe fn plain(out: *mut u8, left: *const u8, right: *const u8, len: usize) {
            let operands = (out.cast(), left.cast(), right.cast());
            // SAFETY: all three are valid for `len` bytes, and the kernel needs no alignment.
            unsafe { combine_all::<$type, { 64 / size_of::<$type>() }>(operands, len, $operator) }
        }
        let identity = |element: &mut [u8]| element.copy_from_slice(bytes_of::<$type>(&$identity));
        let kernel = Kernel { run: plain, identity };
        #[cfg(target_arch = "x86_64")]
        let kernel = {
            #[target_feature(enable = "avx2")]
            unsafe fn wide(out: *mut u8, left: *const u8, right: *const u8, len: usize) {
                // SAFETY: all three are valid for `len` bytes, and the kernel needs no alignment.
                unsafe { plain(out, left, right, len) }
            }
            if is_x86_feature_detected!("avx2") { Kernel { run: wide, ..kernel } } else { kernel }
        };
        Some(kernel)
    }};
}

/// Only order tells signed from unsigned, so the two share the other kernels.
macro_rules! integer {
    ($signed:ty, $type:ty, $is_signed:expr, $operator:expr) => {
        match $operator {
            Operator::Sum => kernel!($type, 0, <$type>::wrapping_add),
            Operator::Product => kernel!($type, 1, <$type>::wrapping_mul),
            Operator::Min if $is_signed => kernel!($signed, <$signed>::MAX, Ord::min),
            Operator::Max if $is_signed => kernel!($signed, <$signed>::MIN, Ord::max),
            Operator::Min => kernel!($type, <$type>::MAX, Ord::min),
            Operator::Max => kernel!($type, 0, Ord::max),
            Operator::And => kernel!($type, !0, |a, b| a & b),
            Operator::Or => kernel!($type, 0, |a, b| a | b),
            Operator::Xor => kernel!($type, 0, |a, b| a ^ b),
            Operator::LogicalAnd => kernel!($type, 1, |a, b| ((a != 0) & (b != 0)).into()),
            Operator::LogicalOr => kernel!($type, 0, |a, b| (a | b != 0).into()),
        }
    };
}

macro_rules! float {
    ($type:ty, $operator:expr) => {
        match $operator {
            Operator::Sum => kernel!($type, 0.0, |a, b| a + b),
            Operator::Product => kernel!($type, 1.0, |a, b| a * b),
            // Unlike `min` and `max`, these fix the sign of a zero.
            Operator::Min => {
                kernel!($type, <$type>::INFINITY, |a, b| if (b < a) | a.is_nan() { b } else { a })
            }
            Operator::Max => {
                kernel!($type, -<$type>::INFINITY, |a, b| if (b > a) | a.is_nan() { b } else { a })
            }
            Operator::LogicalAnd => kernel!($type, 1.0, |a, b| ((a != 0.0) & (b != 0.0)).into()),
            Operator::LogicalOr => kernel!($type, 0.0, |a, b| ((a != 0.0) | (b != 0.0)).into()),
            Operator::And | Operator::Or | Operator::Xor => None,
        }
    };
}

macro_rules! complex {
    ($type:ty, $operator:expr) => {
        match $operator {
            Operator::Sum => kernel!($type, <$type>::ZERO, |a, b| a + b),
            Operator::Product => kernel!($type, <$type>::ONE, |a, b| a * b),
            _ => None,
        }
    };
}

impl Kernel {
    /// The kernel of `operator` on `number`, if that type has that operator.
    pub fn new(number: Number, operator: Operator) -> Option<Self> {
        match number {
            Number::I8 | Number::U8 => integer!(i8, u8, number == Number::I8, operator),
            Number::I16 | Number::U16 => integer!(i16, u16, number == Number::I16, operator),
            Number::I32 | Number::U32 => integer!(i32, u32, number == Number::I32, operator),
            Number::I64 | Number::U64 => integer!(i64, u64, number == Number::I64, operator),
            Number::I128 | Number::U128 => integer!(i128, u128, number == Number::I128, operator),
            Number::F32 => float!(f32, operator),
            Number::F64 => float!(f64, operator),
            Number::Complex32 => complex!(Complex32, operator),
            Number::Complex64 => complex!(Complex64, operator),
        }
    }

    /// Combines `len` bytes of `left` and `right` into `out`, element by element.
    ///
    /// # Safety
    /// All three must be valid for `len` bytes. They need not be aligned, and `out` may be one of
    /// the others.
    #[inline]
    pub unsafe fn combine(self, out: *mut u8, left: *const u8, right: *const u8, len: usize) {
        // SAFETY: all three are valid for `len` bytes, and `new` has chosen code that this CPU runs.
        unsafe { (self.run)(out, left, right, len) }
    }

    /// Sets one `element` to the operator's identity.
    pub fn write_identity(self, element: &mut [u8]) {
        (self.identity)(element);
    }

    /// The kernel that merges parts, each of which is zero outside its own bytes.
    pub fn overlay() -> Self {
        Self::new(Number::U8, Operator::Or).expect("bytes have bitwise operators")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs in place, one byte off alignment, over whole vectors and a remainder.
    fn combined<T: Pod>(number: Number, operator: Operator, left: T, right: T) -> T {
        let repeat = |value: &T| [&[0], &bytes_of(value).repeat(67)[..]].concat();
        let (mut left, right) = (repeat(&left), repeat(&right));
        let (out, len) = (left[1..].as_mut_ptr(), right.len() - 1);
        let kernel = Kernel::new(number, operator).unwrap();
        // SAFETY: both buffers hold `len` bytes after their first.
        unsafe { kernel.combine(out, out, right[1..].as_ptr(), len) };
        let result = bytemuck::pod_read_unaligned(&left[1..][..size_of::<T>()]);
        assert_eq!(left, repeat(&result));
        result
    }

    #[test]
    fn integers_follow_their_sign_and_wrap() {
        macro_rules! check {
            ($($number:ident $type:ty),*) => {$(
                let (a, b) = (-3i8 as $type, 6 as $type);
                let (sum, product) = (a.wrapping_add(b), a.wrapping_mul(b));
                let expected = [sum, product, a.min(b), a.max(b), a & b, a | b, a ^ b, 1, 1];
                for (&operator, expected) in Operator::ALL.iter().zip(expected) {
                    assert_eq!(combined(Number::$number, operator, a, b), expected);
                }
                assert_eq!(combined(Number::$number, Operator::LogicalAnd, a, 0), 0);
                assert_eq!(combined::<$type>(Number::$number, Operator::LogicalOr, 0, 0), 0);
            )*};
        }
        check!(I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64);
        check!(I128 i128, U128 u128);
    }

    #[test]
    fn floats_pass_over_nan_and_complex_numbers_multiply() {
        for operator in [Operator::Min, Operator::Max] {
            assert_eq!(combined(Number::F64, operator, f64::NAN, 2.0), 2.0);
            assert_eq!(combined(Number::F32, operator, 2.0, f32::NAN), 2.0);
        }
        assert_eq!(combined(Number::F32, Operator::Min, 2.0f32, -1.0), -1.0);
        assert_eq!(combined(Number::F64, Operator::Max, 2.0, 7.5), 7.5);
        let i = Complex64::I;
        assert_eq!(combined(Number::Complex64, Operator::Product, i, i), -Complex64::ONE);
        assert!(Kernel::new(Number::F64, Operator::Xor).is_none());
        assert!(Kernel::new(Number::Complex32, Operator::Min).is_none());
    }

    #[test]
    fn every_identity_changes_nothing() {
        for &number in Number::ALL {
            let mut one = vec![0; number.size()];
            Kernel::new(number, Operator::Product).unwrap().write_identity(&mut one);
            for kernel in Operator::ALL.iter().filter_map(|&it| Kernel::new(number, it)) {
                let mut result = vec![0xaa; one.len()];
                kernel.write_identity(&mut result);
                let out = result.as_mut_ptr();
                // SAFETY: both hold one element.
                unsafe { kernel.combine(out, out, one.as_ptr(), one.len()) };
                assert_eq!(result, one, "{number:?}");
            }
        }
    }
}
