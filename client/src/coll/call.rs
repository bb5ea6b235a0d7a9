//! What a member asks of a collective, and the signature by which members check each other.

use std::any::TypeId;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use num_complex::{Complex32, Complex64};
use weft_proto::kernels::reduce::{Kernel, Number, Operator};
use weft_proto::wire::collective::{RoutineKind, Signature, Terms, Text};

/// A collective. Its source and destination hold one block, or one for each member in index order.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Routine {
    /// Waits for every member, and moves no data.
    Barrier,
    /// Copies the root's block to every member. The root needs no destination.
    Broadcast { root: usize },
    /// Combines the members' blocks, element by element, on the root.
    Reduce { root: usize, op: Op },
    /// Combines the members' blocks on every member.
    AllReduce { op: Op },
    /// Gives each member the combination of the blocks up to its own.
    Scan { op: Op },
    /// As `Scan`, without the member's own block. Index 0 gets the operator's identity, or keeps its
    /// destination if the operator is the user's.
    ExclusiveScan { op: Op },
    /// Gives the root every member's block.
    Gather { root: usize },
    /// Gives every member every block.
    AllGather,
    /// As `AllGather`, for blocks of different lengths, which arrive with no gaps.
    AllGatherUneven,
    /// Gives each member its block of the root's source.
    Scatter { root: usize },
    /// Gives each member its block of every member's source.
    AllToAll,
    /// As `AllToAll`, with this many elements from one element of a buffer to the next.
    AllToAllStrided { source_stride: isize, dest_stride: isize },
    /// Sends the block to member `to`, which no other member names.
    Permute { to: usize },
}

impl Routine {
    #[inline]
    fn parts(&self) -> (RoutineKind, Option<usize>, Option<&Op>) {
        match self {
            Self::Barrier => (RoutineKind::Barrier, None, None),
            Self::Broadcast { root } => (RoutineKind::Broadcast, Some(*root), None),
            Self::Reduce { root, op } => (RoutineKind::Reduce, Some(*root), Some(op)),
            Self::AllReduce { op } => (RoutineKind::AllReduce, None, Some(op)),
            Self::Scan { op } => (RoutineKind::Scan, None, Some(op)),
            Self::ExclusiveScan { op } => (RoutineKind::ExclusiveScan, None, Some(op)),
            Self::Gather { root } => (RoutineKind::Gather, Some(*root), None),
            Self::AllGather => (RoutineKind::AllGather, None, None),
            Self::AllGatherUneven => (RoutineKind::AllGatherUneven, None, None),
            Self::Scatter { root } => (RoutineKind::Scatter, Some(*root), None),
            Self::AllToAll | Self::AllToAllStrided { .. } => (RoutineKind::AllToAll, None, None),
            Self::Permute { .. } => (RoutineKind::Permute, None, None),
        }
    }

    /// The blocks in the source and in the destination of member `index` of `size`.
    #[inline]
    pub(super) fn blocks(&self, index: usize, size: usize) -> (usize, usize) {
        match *self {
            Self::Barrier => (0, 0),
            Self::Broadcast { root } => (usize::from(index == root), 1),
            Self::Reduce { root, .. } => (1, usize::from(index == root)),
            Self::Gather { root } => (1, if index == root { size } else { 0 }),
            Self::AllGather => (1, size),
            Self::Scatter { root } => (if index == root { size } else { 0 }, 1),
            Self::AllToAll | Self::AllToAllStrided { .. } => (size, size),
            _ => (1, 1),
        }
    }
}

/// The operator of a reduction or scan.
///
/// Integers wrap. `Min` and `Max` pass over NaN. The logical operators give 0 or 1. Floats have no
/// bitwise operators, and complex numbers have only `Sum` and `Product`.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Op {
    Sum,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
    LogicalAnd,
    LogicalOr,
    User(UserOp),
}

type Combiner = dyn Fn(*const u8, *mut u8, usize) + Send + Sync;

/// An operator of the program's own, from [`Op::user`] or [`Op::user_raw`].
#[derive(Clone, derive_more::Debug)]
#[debug("UserOp {{ size: {size}, .. }}")]
pub struct UserOp {
    size: usize,
    combine: Arc<Combiner>,
    stands_for: Option<Operator>,
}

impl Op {
    /// An operator that is applied in index order, so it need not commute. It must not call Weft.
    pub fn user<T: Pod>(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        let combine = move |left: *const u8, right: *mut u8, count| {
            let (left, right) = (left.cast::<T>(), right.cast::<T>());
            for at in 0..count {
                // SAFETY: both hold `count` elements of this size, and any bits are a `T`.
                unsafe {
                    let (left, right) = (left.add(at), right.add(at));
                    right.write_unaligned(combine(left.read_unaligned(), right.read_unaligned()));
                }
            }
        };
        // SAFETY: the closure keeps to the elements that it is given.
        unsafe { Self::user_raw(size_of::<T>(), combine) }
    }

    /// As [`Self::user`], for elements of `size` bytes: `combine(left, right, count)` sets each of
    /// `count` elements of `right` to `left ∘ right`. Both are aligned as `size` allows, up to 64.
    ///
    /// # Safety
    /// `combine` must touch nothing else through its pointers.
    pub unsafe fn user_raw(
        size: usize,
        combine: impl Fn(*const u8, *mut u8, usize) + Send + Sync + 'static,
    ) -> Self {
        Self::User(UserOp { size, combine: Arc::new(combine), stands_for: None })
    }

    /// Says that this user operator is `built_in` for a type that has none, such as C's `long double`.
    /// Members must then agree on which it is.
    pub fn standing_for(self, built_in: &Self) -> Self {
        match self {
            Self::User(user) => Self::User(UserOp { stands_for: built_in.built_in(), ..user }),
            other => other,
        }
    }

    #[inline]
    fn code(&self) -> u8 {
        let operator = if let Self::User(user) = self { user.stands_for } else { self.built_in() };
        operator.map_or(Terms::OTHER, |operator| operator as u8)
    }

    #[inline]
    fn built_in(&self) -> Option<Operator> {
        Some(match self {
            Self::Sum => Operator::Sum,
            Self::Product => Operator::Product,
            Self::Min => Operator::Min,
            Self::Max => Operator::Max,
            Self::And => Operator::And,
            Self::Or => Operator::Or,
            Self::Xor => Operator::Xor,
            Self::LogicalAnd => Operator::LogicalAnd,
            Self::LogicalOr => Operator::LogicalOr,
            Self::User(_) => return None,
        })
    }

    #[inline]
    pub(super) fn kernel(&self, datatype: Datatype) -> Option<Kernel> {
        Kernel::new(datatype.number?, self.built_in()?)
    }

    /// Sets `count` elements of `right` to `left ∘ right`.
    ///
    /// # Safety
    /// Both must hold that many, and the operator must have been checked against `datatype`.
    pub(super) unsafe fn apply(
        &self,
        datatype: Datatype,
        left: *const u8,
        right: *mut u8,
        count: usize,
    ) {
        if let Self::User(user) = self {
            (user.combine)(left, right, count);
        } else if let Some(kernel) = self.kernel(datatype) {
            // SAFETY: both sides hold `count` elements of the kernel's type.
            unsafe { kernel.combine(right, left, right, count * datatype.size) }
        }
    }
}

/// The type of a collective's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datatype {
    number: Option<Number>,
    size: usize,
    name: &'static str,
}

impl Datatype {
    /// Plain bytes.
    pub const BYTE: Self = Self::number(Number::U8);

    /// A type that has the built-in operators.
    pub const fn number(number: Number) -> Self {
        Self { number: Some(number), size: number.size(), name: "" }
    }

    /// Plain data of `size` bytes, which only a user operator can reduce.
    pub const fn opaque(size: usize) -> Self {
        Self { number: None, size, name: "" }
    }

    /// The same type with a name, on which members must then agree, white space aside.
    pub const fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// The type `T`: a number if it is one, and else plain data under its Rust name.
    #[inline]
    pub fn of<T: Pod>() -> Self {
        macro_rules! numbers {
            ($($type:ty: $number:ident),*) => {$(
                if TypeId::of::<T>() == TypeId::of::<$type>() {
                    return Self::number(Number::$number);
                }
            )*};
        }
        numbers!(i8: I8, u8: U8, i16: I16, u16: U16, i32: I32, u32: U32, i64: I64, u64: U64);
        numbers!(isize: I64, usize: U64, i128: I128, u128: U128, f32: F32, f64: F64);
        numbers!(Complex32: Complex32, Complex64: Complex64);
        Self::opaque(size_of::<T>()).named(std::any::type_name::<T>())
    }

    /// The bytes in an element.
    #[inline]
    pub const fn size(self) -> usize {
        self.size
    }

    #[inline]
    fn name_hash(self) -> u32 {
        let letters = self.name.bytes().filter(|byte| !byte.is_ascii_whitespace());
        letters.fold(0, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
    }
}

/// A collective on raw memory, with types that are known only at run time.
#[derive(Clone, Debug)]
pub struct Call {
    /// The function that the program called, for errors and administrators. It is not compared.
    pub name: &'static str,
    /// What to do.
    pub routine: Routine,
    /// The type of the elements.
    pub datatype: Datatype,
    /// The source, in a segment or in private memory. It may be null where it is not read.
    pub source: *const u8,
    /// The destination, which may overlap the source. It may be null where it is not written.
    pub dest: *mut u8,
    /// The elements in one block.
    pub count: usize,
}

impl Call {
    /// A barrier under this name.
    #[inline]
    pub const fn barrier(name: &'static str) -> Self {
        let (source, dest) = (std::ptr::null(), std::ptr::null_mut());
        Self { name, routine: Routine::Barrier, datatype: Datatype::BYTE, source, dest, count: 0 }
    }

    /// What is wrong with this call on member `index` of `size`, whatever the others pass.
    #[inline(always)]
    fn flaw(&self, index: usize, size: usize) -> Option<Flaw> {
        let Self { ref routine, datatype, source, dest, count, .. } = *self;
        let (_, root, op) = routine.parts();
        let all = count.checked_mul(datatype.size).and_then(|block| block.checked_mul(size));
        let (reads, writes) = routine.blocks(index, size);
        let is_broadcast_root = matches!(routine, Routine::Broadcast { .. }) && reads > 0;
        Some(match (routine, root, op) {
            (Routine::Barrier, ..) => return None,
            (_, Some(root), _) if root >= size => Flaw::Member("root", root, size),
            (&Routine::Permute { to }, ..) if to >= size => Flaw::Member("target", to, size),
            (.., Some(Op::User(user))) if user.size != datatype.size => {
                Flaw::OperatorSize(user.size, datatype.size)
            }
            (.., Some(op)) if op.built_in().is_some() && op.kernel(datatype).is_none() => {
                Flaw::Operator(op.built_in()?)
            }
            _ if all.is_none_or(|all| all > isize::MAX as usize) => Flaw::Count(count),
            _ if all == Some(0) => return None,
            _ if reads > 0 && source.is_null() => Flaw::Null("source"),
            _ if writes > 0 && dest.is_null() && !is_broadcast_root => Flaw::Null("destination"),
            _ => return None,
        })
    }
}

/// What a member has passed that no other member's arguments could make right.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Flaw {
    #[error("{0} {index}, in a team of {2}", index = *.1 as isize)]
    Member(&'static str, usize, usize),
    #[error("an operator for {0} bytes, not {1}")]
    OperatorSize(usize, usize),
    #[error("operator {0:?}, which its type does not have")]
    Operator(Operator),
    #[error("a count of {0}, which is too large")]
    Count(usize),
    #[error("a null {0}")]
    Null(&'static str),
    #[error("a {0} of {1} elements, not {2}")]
    Length(&'static str, usize, usize),
    #[error("a stride below 1")]
    Stride,
}

/// A call whose memory is valid, with what the safe interface knows beyond it.
pub(super) struct Request {
    call: Call,
    /// The routine that members must agree on, if the call is only a step of it.
    purpose: Option<RoutineKind>,
    flaw: Option<Flaw>,
    /// The elements that the destination holds, where the call does not determine them.
    capacity: usize,
}

/// A member's request, with the terms that the other members must match.
#[derive(Clone, Copy)]
pub(super) struct CheckedCall<'a> {
    request: &'a Request,
    pub terms: Terms,
}

impl Request {
    /// # Safety
    /// While the request lives, its source and destination must hold the routine's blocks, and be used
    /// by nothing else.
    #[inline]
    pub unsafe fn new(call: Call) -> Self {
        Self { call, purpose: None, flaw: None, capacity: usize::MAX }
    }

    /// The request of member `index` of `size` on whole buffers. It is flawed unless they fit.
    ///
    /// # Safety
    /// While the request lives, both buffers must be valid, and be used by nothing else.
    pub unsafe fn on_buffers<T: Pod>(
        name: &'static str,
        routine: Routine,
        (index, size): (usize, usize),
        source: *const [T],
        dest: *mut [T],
    ) -> Self {
        let (mut reads, mut writes) = routine.blocks(index, size);
        let mut flaw = None;
        match routine {
            Routine::AllGatherUneven => writes = 0,
            Routine::AllToAllStrided { source_stride: from @ 1.., dest_stride: to @ 1.. } => {
                (reads, writes) =
                    (reads.saturating_mul(from as usize), writes.saturating_mul(to as usize));
            }
            Routine::AllToAllStrided { .. } => flaw = Some(Flaw::Stride),
            _ => {}
        }
        let count = source.len().checked_div(reads).or(dest.len().checked_div(writes)).unwrap_or(0);
        for (what, len, blocks) in
            [("source", source.len(), reads), ("destination", dest.len(), writes)]
        {
            let needed = blocks.saturating_mul(count);
            if blocks > 0 && len != needed {
                flaw.get_or_insert(Flaw::Length(what, len, needed));
            }
        }
        let (datatype, capacity) = (Datatype::of::<T>(), dest.len());
        let call =
            Call { name, routine, datatype, source: source.cast(), dest: dest.cast(), count };
        Self { call, purpose: None, flaw, capacity }
    }

    #[inline]
    pub fn barrier(name: &'static str) -> Self {
        Self { call: Call::barrier(name), purpose: None, flaw: None, capacity: 0 }
    }

    /// A barrier in which members compare a type and a count, if it is a step of another routine.
    pub fn agreement(name: &'static str, datatype: Datatype, count: usize) -> Self {
        Self { call: Call { datatype, count, ..Call::barrier(name) }, ..Self::barrier(name) }
    }

    pub fn step_of(self, purpose: RoutineKind) -> Self {
        Self { purpose: Some(purpose), ..self }
    }

    pub fn name(&self) -> &'static str {
        self.call.name
    }

    /// The bytes that member `index` of `size` contributes, or else receives.
    pub fn own_len(&self, index: usize, size: usize) -> usize {
        let (reads, writes) = self.call.routine.blocks(index, size);
        let block = self.call.count.saturating_mul(self.call.datatype.size);
        block.saturating_mul(if reads > 0 { reads } else { writes })
    }

    /// Checks the request of member `index` of `size`.
    #[inline(always)]
    pub fn check(&mut self, index: usize, size: usize) -> CheckedCall<'_> {
        if let Some(flaw) = self.call.flaw(index, size) {
            self.flaw = Some(flaw);
        }
        let Call { ref routine, datatype, count, .. } = self.call;
        let (kind, root, op) = routine.parts();
        let (datatype, count) = match kind {
            RoutineKind::Barrier if self.purpose.is_none() => (Datatype::BYTE, 0),
            RoutineKind::AllGatherUneven => (datatype, 0),
            _ => (datatype, count),
        };
        // Members that pass a user operator take other rounds than those that pass the built-in one.
        let number = datatype.number.filter(|_| !matches!(op, Some(Op::User(_))));
        let terms = Terms {
            count: count as u64,
            root: root.unwrap_or(0) as u32,
            size: datatype.size as u32,
            type_hash: datatype.name_hash(),
            routine: self.purpose.unwrap_or(kind) as u8,
            number: number.map_or(Terms::OTHER, |number| number as u8),
            operator: op.map_or(0, Op::code),
            flawed: self.flaw.is_some().into(),
        };
        CheckedCall { request: self, terms }
    }
}

impl<'a> CheckedCall<'a> {
    /// The call, unless it is flawed. Its memory is valid for `'a`.
    #[inline]
    pub fn get(&self) -> Option<&'a Call> {
        self.request.flaw.is_none().then_some(&self.request.call)
    }

    #[inline]
    pub fn name(&self) -> &'static str {
        self.request.call.name
    }

    /// The elements that the destination of an uneven all-gather holds.
    pub fn capacity(&self) -> usize {
        if self.request.call.dest.is_null() { 0 } else { self.request.capacity }
    }

    /// Writes the texts of the signature.
    #[inline(always)]
    pub fn describe(&self, name: &mut Text<40>, note: &mut Text<64>) {
        name.set(self.request.call.name);
        match self.request.flaw {
            None => note.set(self.request.call.datatype.name),
            Some(flaw) => note.set(&flaw.to_string()),
        }
    }

    pub fn signature(&self) -> Signature {
        let mut signature = Signature { terms: self.terms, ..Signature::zeroed() };
        self.describe(&mut signature.name, &mut signature.note);
        signature
    }
}
