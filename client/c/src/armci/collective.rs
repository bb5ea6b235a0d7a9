//! The collectives of message.h. Each first completes the caller's one-sided operations.

use std::ffi::{c_int, c_long, c_longlong};

use bytemuck::Pod;
use weft::Team;
use weft::team::{Call, Datatype, Op, Routine};

use super::group::{Group, Handle};
use super::{Armci, amount, armci, array};
use crate::arguments::{Pointer, Text, non_null};
use crate::runtime::{OrFail, fail};

const ALL: c_int = 0;
const NODE: c_int = 1;

/// A caller's operator need only start with one of these names, since Fortran pads its strings.
const OPERATORS: [(&str, Op); 15] = [
    ("+", Op::Sum),
    ("*", Op::Product),
    ("min", Op::Min),
    ("max", Op::Max),
    ("absmin", Op::Min),
    ("absmax", Op::Max),
    ("&&", Op::LogicalAnd),
    ("land", Op::LogicalAnd),
    ("||", Op::LogicalOr),
    ("lor", Op::LogicalOr),
    ("&", Op::And),
    ("band", Op::And),
    ("|", Op::Or),
    ("bor", Op::Or),
    ("or", Op::Or),
];

fn operator(call: &str, name: Text) -> (&'static str, Op) {
    let name = name.get().unwrap_or_else(|| fail(call, "the operator is NULL")).to_bytes();
    let is_named = |(known, _): &(&str, Op)| {
        let start = name.trim_ascii_start().get(..known.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(known.as_bytes()))
    };
    let unknown = || fail(call, format_args!("there is no operator \"{}\"", name.escape_ascii()));
    OPERATORS.into_iter().find(is_named).unwrap_or_else(unknown)
}

/// A type that an `ARMCI_` constant names.
trait Number: Pod {
    fn magnitude(self) -> Self;
    /// An integer that sorts as the number does.
    fn key(self) -> i64;
}

macro_rules! numbers {
    ($($type:ty),* => |$number:ident| $magnitude:expr, $key:expr) => {$(
        impl Number for $type {
            fn magnitude(self) -> Self { let $number = self; $magnitude }
            fn key(self) -> i64 { let $number = self; $key }
        }
    )*};
}
numbers!(i32, i64 => |number| number.wrapping_abs(), number as _);
numbers!(f32, f64 => |number| number.abs(), {
    let magnitude = (number as f64).abs().to_bits().cast_signed();
    if number < 0.0 { -magnitude } else { magnitude }
});

/// Calls the method `$method` for the type that `$datatype` names.
macro_rules! with_type {
    ($datatype:ident, $members:ident.$method:ident($($argument:expr),*)) => {
        match $datatype {
            0 => $members.$method::<i32>($($argument),*),
            1 | 2 => $members.$method::<i64>($($argument),*),
            3 => $members.$method::<f32>($($argument),*),
            4 => $members.$method::<f64>($($argument),*),
            other => fail($members.call, format_args!("{other} is no ARMCI_ type")),
        }
    };
}

/// The members that take part in a call.
#[derive(Clone, Copy)]
struct Members<'a> {
    call: &'static str,
    team: &'a Team,
}

/// Has `run` do this rank's part in a collective on a scope, if it has one.
fn in_scope(call: &'static str, group: Option<Handle>, scope: c_int, run: impl FnOnce(Members)) {
    let armci = armci(call);
    let group = armci.groups.or_world(call, group);
    armci.fence_all(call);
    if let Some(team) = group.scope(call, armci, scope) {
        run(Members { call, team });
    }
}

impl Members<'_> {
    /// # Safety
    /// `source` and `dest` hold what the routine asks for.
    unsafe fn run<T: Pod>(self, routine: Routine, source: *const T, dest: *mut T, count: usize) {
        let (name, datatype) = (self.call, Datatype::of::<T>());
        let call =
            Call { name, routine, datatype, source: source.cast(), dest: dest.cast(), count };
        // SAFETY: `source` and `dest` hold the routine's blocks.
        unsafe { self.team.run_raw(call) }.or_fail(name)
    }

    fn gather<T: Pod>(self, own: T) -> Vec<T> {
        let mut all = vec![own; self.team.size()];
        // SAFETY: the destination has an element for each member.
        unsafe { self.run(Routine::AllGather, &own, all.as_mut_ptr(), 1) };
        all
    }

    /// The index of the world's rank `root`.
    fn root(self, root: c_int) -> usize {
        let missing = || fail(self.call, format_args!("the root, rank {root}, does not take part"));
        self.team.index_of(armci(self.call).rank(self.call, root)).unwrap_or_else(missing)
    }

    /// # Safety
    /// `buffer` has that many bytes.
    unsafe fn broadcast(self, buffer: *mut u8, bytes: c_int, root: usize) {
        let len = amount(self.call, "the size", bytes);
        // SAFETY: `buffer` has `len` bytes.
        unsafe { self.run(Routine::Broadcast { root }, buffer, buffer, len) }
    }

    /// # Safety
    /// `numbers` has `count` of them.
    unsafe fn reduce<T: Number>(self, numbers: *mut u8, count: c_int, op: Text) {
        let (numbers, count) = (numbers.cast::<T>(), amount(self.call, "the count", count));
        // SAFETY: `numbers` has `count` elements.
        unsafe {
            let (name, op) = operator(self.call, op);
            if name.starts_with("abs") {
                let numbers = array(self.call, "the array", numbers, count).as_mut();
                numbers.iter_mut().for_each(|number| *number = number.magnitude());
            }
            self.run(Routine::AllReduce { op }, numbers, numbers, count)
        }
    }

    /// # Safety
    /// `record` has that many bytes.
    unsafe fn select<T: Number>(self, record: *mut u8, bytes: c_int, op: Text, contribute: c_int) {
        let call = self.call;
        if amount(call, "the size", bytes) < size_of::<T>() {
            fail(call, format_args!("a record of {bytes} bytes cannot hold its key"));
        }
        // SAFETY: the record holds its key and `bytes` bytes.
        unsafe {
            let key = non_null(call, "the record", record).cast::<T>().read_unaligned().key();
            let key = match operator(call, op).0 {
                "min" => key,
                "max" => !key,
                other => {
                    fail(call, format_args!("the operator is \"{other}\", not \"min\" or \"max\""))
                }
            };
            // The least candidate wins, and its low bits name the winner.
            let mut candidate = match contribute {
                0 => i128::MAX,
                _ => i128::from(key) << 32 | self.team.index() as i128,
            };
            let buffer = &raw mut candidate;
            self.run(Routine::AllReduce { op: Op::Min }, buffer, buffer, 1);
            if candidate != i128::MAX {
                self.broadcast(record, bytes, candidate as u32 as usize);
            }
        }
    }

    /// # Safety
    /// `addresses` has `count` entries.
    unsafe fn exchange(self, addresses: *mut usize, count: c_int) {
        let (call, size) = (self.call, self.team.size());
        if amount(call, "the count", count) < size {
            fail(call, format_args!("{count} addresses are too few for {size} members"));
        }
        // SAFETY: the array has at least `size` entries.
        let addresses = unsafe { array(call, "the array", addresses, size).as_mut() };
        addresses.copy_from_slice(&self.gather(addresses[self.team.index()]));
    }

    /// This member's root, parent and children in a binary tree, as ranks of the world.
    fn tree(self) -> [c_int; 4] {
        let own = self.team.index();
        let parent = own.checked_sub(1).map(|index| index / 2);
        [Some(0), parent, Some(2 * own + 1), Some(2 * own + 2)]
            .map(|index| self.team.rank(index?))
            .map(|rank| rank.map_or(-1, |rank| rank.0.cast_signed()))
    }
}

impl Armci {
    pub fn barrier(&self, call: &'static str, group: &Group) {
        self.fence_all(call);
        group.team.sync_as(call).or_fail(call)
    }
}

impl Group {
    /// Every member's value.
    pub fn gather<T: Pod>(&self, call: &'static str, own: T) -> Vec<T> {
        Members { call, team: &self.team }.gather(own)
    }
}

profiled! { "P";
    fn ARMCI_Barrier() { armci(CALL).barrier(CALL, &armci(CALL).groups.world) }
}

profiled! { "p";
    fn armci_msg_barrier() { armci(CALL).barrier(CALL, &armci(CALL).groups.world) }
    fn armci_msg_group_barrier(group: Handle) {
        armci(CALL).barrier(CALL, &armci(CALL).groups.get(CALL, group))
    }
}

routines! {
    fn armci_msg_bcast | armci_msg_brdcst(buffer: *mut u8, bytes: c_int, root: c_int) {
        in_scope(CALL, None, ALL, |all| all.broadcast(buffer, bytes, all.root(root)))
    }
    fn armci_msg_bcast_scope(scope: c_int, buffer: *mut u8, bytes: c_int, root: c_int) {
        in_scope(CALL, None, scope, |all| all.broadcast(buffer, bytes, all.root(root)))
    }
    fn armci_msg_group_bcast_scope(
        scope: c_int, buffer: *mut u8, bytes: c_int, root: c_int, group: Handle
    ) {
        in_scope(CALL, Some(group), scope, |all| all.broadcast(buffer, bytes, all.root(root)))
    }
    fn armci_msg_clus_brdcst(buffer: *mut u8, bytes: c_int) {
        in_scope(CALL, None, NODE, |all| all.broadcast(buffer, bytes, 0))
    }
    fn armci_grp_clus_brdcst(buffer: *mut u8, bytes: c_int, root: c_int, _: c_int, group: Handle) {
        let root = armci(CALL).groups.get(CALL, group).world_rank(CALL, root);
        in_scope(CALL, Some(group), NODE, |all| all.broadcast(buffer, bytes, all.root(root)))
    }

    fn armci_msg_reduce(x: *mut u8, count: c_int, op: Text, datatype: c_int) {
        in_scope(CALL, None, ALL, |all| with_type!(datatype, all.reduce(x, count, op)))
    }
    fn armci_msg_reduce_scope | armci_msg_gop_scope(scope: c_int, x: *mut u8, count: c_int, op: Text, datatype: c_int) {
        in_scope(CALL, None, scope, |all| with_type!(datatype, all.reduce(x, count, op)))
    }
    fn armci_msg_group_gop_scope(
        scope: c_int, x: *mut u8, count: c_int, op: Text, datatype: c_int, group: Handle
    ) {
        in_scope(CALL, Some(group), scope, |all| with_type!(datatype, all.reduce(x, count, op)))
    }

    fn armci_msg_sel(record: *mut u8, bytes: c_int, op: Text, datatype: c_int, contribute: c_int) {
        in_scope(CALL, None, ALL, |all| with_type!(datatype, all.select(record, bytes, op, contribute)))
    }
    fn armci_msg_sel_scope(
        scope: c_int, record: *mut u8, bytes: c_int, op: Text, datatype: c_int, contribute: c_int
    ) {
        in_scope(CALL, None, scope, |all| with_type!(datatype, all.select(record, bytes, op, contribute)))
    }

    fn armci_exchange_address(addresses: *mut usize, count: c_int) {
        in_scope(CALL, None, ALL, |all| all.exchange(addresses, count))
    }
    fn armci_exchange_address_grp(addresses: *mut usize, count: c_int, group: Handle) {
        in_scope(CALL, Some(group), ALL, |all| all.exchange(addresses, count))
    }

    fn armci_msg_bintree(
        scope: c_int, root: Pointer<c_int>, up: Pointer<c_int>, left: Pointer<c_int>, right: Pointer<c_int>
    ) {
        let mut tree = [-1; 4];
        in_scope(CALL, None, scope, |all| tree = all.tree());
        for (result, rank) in [root, up, left, right].into_iter().zip(tree) {
            result.write(CALL, "a result", rank);
        }
    }
}

macro_rules! reductions {
    ($($type:ty: $world:ident $group:ident $domain:ident;)*) => {$(
        routines! {
            fn $world(x: *mut u8, count: c_int, op: Text) {
                in_scope(CALL, None, ALL, |all| all.reduce::<$type>(x, count, op))
            }
            fn $group(x: *mut u8, count: c_int, op: Text, group: Handle) {
                in_scope(CALL, Some(group), ALL, |all| all.reduce::<$type>(x, count, op))
            }
            fn $domain(x: *mut u8, count: c_int, op: Text) {
                in_scope(CALL, None, NODE, |all| all.reduce::<$type>(x, count, op))
            }
        }
    )*};
}

reductions! {
    c_int: armci_msg_igop armci_msg_group_igop armci_msg_clus_igop;
    c_long: armci_msg_lgop armci_msg_group_lgop armci_msg_clus_lgop;
    c_longlong: armci_msg_llgop armci_msg_group_llgop armci_msg_clus_llgop;
    f32: armci_msg_fgop armci_msg_group_fgop armci_msg_clus_fgop;
    f64: armci_msg_dgop armci_msg_group_dgop armci_msg_clus_dgop;
}
