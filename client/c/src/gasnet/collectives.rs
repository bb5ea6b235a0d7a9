//! Non-blocking collectives.

use std::ffi::{c_int, c_void};

use weft::team::{Call, Datatype, Number, Op, Routine};

use super::constants::{Flags, OP_NAMES, TYPE_NAMES, name_of};
use super::event::{Handle, Operation};
use super::member::Member;
use super::valid;
use crate::runtime::{OrFail, fail};

/// `GASNET_COLL_IN_ALLSYNC` and `GASNET_COLL_OUT_ALLSYNC`.
const IN_ALLSYNC: c_int = 1 << 2;
const OUT_ALLSYNC: c_int = 1 << 5;

/// `gex_Coll_ReduceFn_t`.
type Reducer = unsafe extern "C" fn(*const u8, *mut u8, usize, *mut c_void);

/// Starts `call`, with a barrier before and after it if `sync` asks for those. Only the last of
/// these steps is left to the event.
///
/// # Safety
/// The buffers must stay valid until the event is complete.
unsafe fn start(member: Option<&Member>, call: Call, sync: c_int) -> Handle {
    let team = valid(call.name, member).team(call.name);
    let name = call.name;
    if sync & IN_ALLSYNC != 0 {
        team.sync().or_fail(name);
    }
    // SAFETY: the buffers hold the routine's blocks until the event is complete.
    let mut pending = unsafe { team.start_raw(call) };
    if sync & OUT_ALLSYNC != 0 {
        pending.wait().or_fail(name);
        pending = team.start_sync();
    }
    Handle::new(Operation::Collective(pending))
}

#[unsafe(no_mangle)]
extern "C" fn gex_Coll_BarrierNB(member: Option<&Member>, _: Flags) -> Handle {
    measured!("gex_Coll_BarrierNB", {
        // SAFETY: a barrier has no buffers.
        unsafe { start(member, Call::barrier("gex_Coll_BarrierNB"), 0) }
    })
}

/// Defines collectives that move blocks of bytes. Only GASNet-1's flags ask for barriers.
macro_rules! moves {
    (syncs: $syncs:literal; $($name:ident($($parameter:ident: $type:ty),*) => $routine:expr, $dest:ident, $source:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(member: Option<&Member>, $($parameter: $type,)* count: usize, flags: c_int) -> Handle {
            let (name, routine, datatype) = (stringify!($name), $routine, Datatype::BYTE);
            let call = Call { name, routine, datatype, source: $source, dest: $dest, count };
            // SAFETY: both buffers hold the routine's blocks until the event is complete.
            unsafe { measured!(name, start(member, call, if $syncs { flags } else { 0 })) }
        }
    )*};
}
moves! { syncs: false;
    gex_Coll_BroadcastNB(root: u32, to: *mut u8, from: *const u8)
        => Routine::Broadcast { root: root as usize }, to, from;
}
moves! { syncs: true;
    gasnet_coll_broadcast_nb(to: *mut u8, root: u32, from: *const u8)
        => Routine::Broadcast { root: root as usize }, to, from;
    gasnet_coll_scatter_nb(to: *mut u8, root: u32, from: *const u8)
        => Routine::Scatter { root: root as usize }, to, from;
    gasnet_coll_gather_nb(root: u32, to: *mut u8, from: *const u8)
        => Routine::Gather { root: root as usize }, to, from;
    gasnet_coll_gather_all_nb(to: *mut u8, from: *const u8) => Routine::AllGather, to, from;
    gasnet_coll_exchange_nb(to: *mut u8, from: *const u8) => Routine::AllToAll, to, from;
}

fn datatype(call: &str, code: u32, size: usize) -> Datatype {
    let name = name_of(&TYPE_NAMES, code);
    let number = match name {
        "I32" => Number::I32,
        "U32" => Number::U32,
        "I64" => Number::I64,
        "U64" => Number::U64,
        "FLT" => Number::F32,
        "DBL" => Number::F64,
        "USER" => return Datatype::opaque(size),
        _ => fail(call, format_args!("{code:#x} is not a GEX_DT_* constant")),
    };
    let own_size = number.size();
    if size != own_size {
        fail(call, format_args!("dt_sz is {size}, but GEX_DT_{name} has {own_size} bytes"));
    }
    Datatype::number(number)
}

/// # Safety
/// `function` must reduce elements of `size` bytes, given `data`.
unsafe fn operator(
    call: &str,
    code: u32,
    size: usize,
    function: Option<Reducer>,
    data: *mut c_void,
) -> Op {
    let data = data.expose_provenance();
    match (name_of(&OP_NAMES, code), function) {
        ("AND", _) => Op::And,
        ("OR", _) => Op::Or,
        ("XOR", _) => Op::Xor,
        ("ADD", _) => Op::Sum,
        ("MULT", _) => Op::Product,
        ("MIN", _) => Op::Min,
        ("MAX", _) => Op::Max,
        // SAFETY: `function` touches only `count` elements of `size` bytes on each side.
        ("USER" | "USER_NC", Some(function)) => unsafe {
            Op::user_raw(size, move |left, right, count| {
                function(left, right, count, std::ptr::with_exposed_provenance_mut(data))
            })
        },
        ("USER" | "USER_NC", None) => fail(call, "user_op is null"),
        (name, _) => fail(call, format_args!("GEX_OP_{name} is not a reduction")),
    }
}

macro_rules! reductions {
    ($($name:ident($($root:ident)?) => |$op:ident| $routine:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            member: Option<&Member>, $($root: u32,)? dest: *mut u8, source: *const u8, code: u32,
            size: usize, count: usize, op: u32, function: Option<Reducer>, data: *mut c_void, _: Flags,
        ) -> Handle {
            let name = stringify!($name);
            let datatype = datatype(name, code, size);
            // SAFETY: `function` reduces elements of `size` bytes, and both buffers hold `count` of
            // them until the event is complete.
            unsafe {
                let $op = operator(name, op, size, function, data);
                let call = Call { name, routine: $routine, datatype, source, dest, count };
                measured!(name, start(member, call, 0))
            }
        }
    )*};
}
reductions! {
    gex_Coll_ReduceToOneNB(root) => |op| Routine::Reduce { root: root as usize, op };
    gex_Coll_ReduceToAllNB() => |op| Routine::AllReduce { op };
}
