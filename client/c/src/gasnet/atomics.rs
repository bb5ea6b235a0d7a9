//! Atomic domains. Every operation runs on the CPU of its word's node, so a domain only checks.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicPtr;

use weft::{Op, Operation, Rank, Word};

use super::constants::{Flags, OP_NAMES, RANK_IS_JOBRANK, TYPE_NAMES, name_of};
use super::event::Handle;
use super::member::Member;
use super::transfer::{Form, Release, Transfer};
use super::{Out, directory, give, valid};
use crate::runtime::fail;

/// The operations of the low bits of `gex_OP_t`. As many bits follow for their fetching forms.
#[rustfmt::skip]
const UPDATES: [Op; 12] = [
    Op::And, Op::Or, Op::Xor, Op::Add, Op::Subtract, Op::Multiply, Op::Min, Op::Max,
    Op::Add, Op::Subtract, Op::Store, Op::CompareSwap,
];
/// The positions of `GEX_OP_INC` and `GEX_OP_DEC` there.
const BY_ONE: [usize; 2] = [8, 9];
const GET: usize = 2 * UPDATES.len();
const BITWISE: u32 = 0b111 | 0b111 << UPDATES.len();

/// `gex_AD_t`.
struct Domain {
    member: &'static Member,
    datatype: u32,
    ops: u32,
    flags: Flags,
    data: AtomicPtr<c_void>,
}

#[unsafe(no_mangle)]
extern "C" fn gex_AD_Create(
    made: Out<Box<Domain>>,
    member: Option<&'static Member>,
    datatype: u32,
    ops: u32,
    flags: Flags,
) {
    const CALL: &str = "gex_AD_Create";
    let (member, name) = (valid(CALL, member), name_of(&TYPE_NAMES, datatype));
    let known = (2 << GET) - 1;
    let allowed = match name {
        "I32" | "U32" | "I64" | "U64" => known,
        "FLT" | "DBL" => known & !BITWISE,
        _ => fail(CALL, format_args!("{datatype:#x} is not one of the built-in types")),
    };
    if let Some(op) = (0..u32::BITS).map(|bit| 1 << bit).find(|op| ops & !allowed & op != 0) {
        let op = name_of(&OP_NAMES, op);
        fail(CALL, format_args!("GEX_OP_{op} is no atomic operation on GEX_DT_{name}"));
    }
    give(made, Box::new(Domain { member, datatype, ops, flags, data: AtomicPtr::default() }));
}

#[unsafe(no_mangle)]
extern "C" fn gex_AD_Destroy(domain: Option<Box<Domain>>) {
    valid("gex_AD_Destroy", domain);
}

/// The arguments of `gex_AD_Op*`.
struct Call<W> {
    name: &'static str,
    form: Form,
    result: *mut W,
    rank: u32,
    address: usize,
    op: u32,
    operands: [W; 2],
    flags: Flags,
}

impl Domain {
    /// # Safety
    /// If the operation fetches, its result must stay writable until it is complete.
    #[inline(always)]
    unsafe fn run<W: Word>(&self, call: Call<W>, one: W) -> Handle {
        let Call { name, form, result, mut rank, address, op, operands: [first, second], flags } =
            call;
        // The bits of `gex_DT_t` are in the order of the word types.
        if self.datatype != 1 << W::TYPE as u32 || self.ops & op == 0 || !op.is_power_of_two() {
            self.refuse(name, op);
        }
        if flags & RANK_IS_JOBRANK != 0 {
            rank = self.member.rank_of(name, Rank(rank)).unwrap_or_else(|| {
                fail(name, format_args!("job rank {rank} is not in the domain's team"))
            });
        }
        let bit = op.trailing_zeros() as usize;
        let op = if bit == GET { Op::Load } else { UPDATES[bit % UPDATES.len()] };
        let values = match op {
            Op::CompareSwap => [second, first],
            _ if BY_ONE.contains(&(bit % UPDATES.len())) => [one; 2],
            _ => [first; 2],
        };
        let (operation, values, len) =
            (Operation { op, word: W::TYPE }, values.map(W::to_word), size_of::<W>());
        let place = directory::place(name, self.member.peer(name, rank), address, len);
        let transfer = Transfer { call: name, form, flags, place, len };
        if bit < UPDATES.len() && op != Op::CompareSwap {
            return transfer
                .write(Release::NOW, |job, _| job.atomic_raw(place, operation, values[0]));
        }
        // A compare-and-swap always has an answer.
        static UNWANTED: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        let into = if bit < UPDATES.len() { UNWANTED.as_ptr().cast() } else { result.cast() };
        // SAFETY: `into` is a static, or the result, which is writable until the fetch completes.
        transfer.read(|job, completion| unsafe {
            job.fetch_raw(place, operation, values, into, completion)
        })
    }

    #[cold]
    fn refuse(&self, call: &str, op: u32) -> ! {
        let (datatype, name) = (name_of(&TYPE_NAMES, self.datatype), name_of(&OP_NAMES, op));
        match self.ops & op != 0 && op.is_power_of_two() {
            true => fail(call, format_args!("the domain is for GEX_DT_{datatype}")),
            false => fail(call, format_args!("GEX_OP_{name} is not among the domain's operations")),
        }
    }
}

macro_rules! operations {
    ($($type:ty: $explicit:ident, $implicit:ident;)*) => {$(
        operations!(@one $type, $explicit, Explicit, Handle, std::convert::identity);
        operations!(@one $type, $implicit, Implicit, c_int, Handle::refusal);
    )*};
    (@one $type:ty, $name:ident, $form:ident, $result:ty, $finish:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            domain: Option<&Domain>, result: *mut $type, rank: u32, address: usize, op: u32,
            first: $type, second: $type, flags: Flags,
        ) -> $result {
            let (name, form, operands) = (stringify!($name), Form::$form, [first, second]);
            measured!(name, {
                let call = Call { name, form, result, rank, address, op, operands, flags };
                // SAFETY: `result` of a fetching operation stays writable until that is complete.
                $finish(unsafe { valid(name, domain).run(call, 1 as $type) })
            })
        }
    };
}
operations! {
    i32: gex_AD_OpNB_I32, gex_AD_OpNBI_I32;
    u32: gex_AD_OpNB_U32, gex_AD_OpNBI_U32;
    i64: gex_AD_OpNB_I64, gex_AD_OpNBI_I64;
    u64: gex_AD_OpNB_U64, gex_AD_OpNBI_U64;
    f32: gex_AD_OpNB_FLT, gex_AD_OpNBI_FLT;
    f64: gex_AD_OpNB_DBL, gex_AD_OpNBI_DBL;
}

client_data!(Domain: gex_AD_QueryCData, gex_AD_SetCData);
queries! { Domain, |domain|
    gex_AD_QueryTM -> &'static Member = domain.member;
    gex_AD_QueryDT -> u32 = domain.datatype;
    gex_AD_QueryOps -> u32 = domain.ops;
    gex_AD_QueryFlags -> Flags = domain.flags;
}
