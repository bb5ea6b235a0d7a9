//! ARMCI: armci.h and message.h.
//!
//! All one-sided operations run on one ordered context, which gives ARMCI's ordering. Programs name
//! remote memory by its owner's addresses, which the [`Directory`] turns into places.

/// Exports routines. In a body, `CALL` is the routine's name. `fn A | B(..)` defines two synonyms.
macro_rules! routines {
    ($(fn $($name:ident)|+ ($($parameters:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        export_routine!("", $($name)+, [($($parameters)*) $(-> $result)? { measured!(CALL, $body) }]);
    )*};
}

/// As [`routines`], for those that a profile leaves out because they do not communicate.
macro_rules! local_routines {
    ($(fn $($name:ident)|+ ($($parameters:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        export_routine!("", $($name)+, [($($parameters)*) $(-> $result)? $body]);
    )*};
}

/// As [`routines`], and under a second name with `$prefix`, by which a profiler reaches them.
macro_rules! profiled {
    ($prefix:literal; $(fn $($name:ident)|+ ($($parameters:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        routines! { fn $($name)|+ ($($parameters)*) $(-> $result)? $body }
        export_routine!($prefix, $($name)+, [($($parameters)*) $(-> $result)? { measured!(CALL, $body) }]);
    )*};
}

macro_rules! export_routine {
    ($prefix:literal, $($name:ident)+, $definition:tt) => {
        $(export_routine!(@one $prefix, $name $definition);)+
    };
    (@one $prefix:literal, $name:ident [$parameters:tt $(-> $result:ty)? $body:block]) => {
        const _: () = {
            #[allow(dead_code)]
            const CALL: &str = stringify!($name);
            #[unsafe(export_name = concat!($prefix, stringify!($name)))]
            #[allow(unused_unsafe)]
            unsafe extern "C" fn routine $parameters $(-> $result)? {
                // SAFETY: armci.h and message.h require each pointer to be null or valid for the
                // sizes and counts beside it, and a local buffer to stay so until its operation is
                // complete.
                unsafe { $body }
            }
        };
    };
}

mod collective;
mod completion;
mod directory;
mod domain;
mod group;
mod memory;
mod messages;
mod mutex;
mod objects;
mod start;
mod strided;
mod transfer;
mod vector;
mod word;

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

use weft::{Context, Rank};

use crate::arguments::non_null;
use crate::runtime::{self, fail};
use directory::Directory;

/// Null unless ARMCI is initialized.
static STATE: AtomicPtr<Armci> = AtomicPtr::new(std::ptr::null_mut());

/// What exists from `ARMCI_Init` to `ARMCI_Finalize`.
struct Armci {
    context: Context,
    directory: Directory,
    domains: domain::Domains,
    groups: group::Groups,
    handles: Mutex<completion::Handles>,
    memory: memory::Memory,
    mutexes: Mutex<mutex::Mutexes>,
    notices: messages::Notices,
    objects: objects::Objects,
}

#[inline]
fn state() -> Option<&'static Armci> {
    // SAFETY: the last `ARMCI_Finalize` frees the state, and no other call may overlap that.
    runtime::attached().and(unsafe { STATE.load(Ordering::Acquire).as_ref() })
}

/// The state, which `call` needs.
#[inline]
fn armci(call: &str) -> &'static Armci {
    state().unwrap_or_else(|| runtime::not_initialized(call))
}

impl Armci {
    #[inline]
    fn rank(&self, call: &str, proc: c_int) -> Rank {
        Rank(index(call, "rank", proc, self.context.size()) as u32)
    }

    #[inline]
    fn is_on_node(&self, rank: Rank) -> bool {
        runtime::is_on_node(&self.context, rank)
    }
}

/// `value`, which picks one of `count` things.
#[inline]
fn index(call: &str, thing: &str, value: c_int, count: usize) -> usize {
    let index = usize::try_from(value).ok().filter(|&index| index < count);
    index.unwrap_or_else(|| fail(call, format_args!("there is no {thing} {value} among {count}")))
}

/// `value`, which counts something.
#[inline]
fn amount(call: &str, what: &str, value: impl Into<i64>) -> usize {
    let value = value.into();
    usize::try_from(value).unwrap_or_else(|_| fail(call, format_args!("{what} is {value}")))
}

/// The start of an array of `count` items, which may be null if there are none.
#[inline]
fn array<T>(call: &str, what: &str, start: *mut T, count: usize) -> NonNull<[T]> {
    let start = if count == 0 { NonNull::dangling() } else { non_null(call, what, start) };
    NonNull::slice_from_raw_parts(start, count)
}
