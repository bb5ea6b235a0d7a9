//! GASNet-EX. Each file translates one family of calls; `include/gasnetex.h` says what they mean.
//!
//! A handle is a pointer to one of the structs here. The functions trust their callers' pointers, as
//! C does, except that a null handle is reported. Puts and gets within a node never get here: the
//! header copies through the mappings in [`directory`].

/// Defines the two calls through which a program keeps one pointer with an object.
macro_rules! client_data {
    ($type:ty: $query:ident, $set:ident) => {
        queries! { $type, |object| $query -> *mut std::ffi::c_void = object.data.load(std::sync::atomic::Ordering::Relaxed); }

        #[unsafe(no_mangle)]
        extern "C" fn $set(object: Option<&$type>, data: *mut std::ffi::c_void) {
            let object = $crate::gasnet::valid(stringify!($set), object);
            object.data.store(data, std::sync::atomic::Ordering::Relaxed);
        }
    };
}

/// Defines calls that take one handle and return something about it.
macro_rules! queries {
    ($type:ty, |$object:ident| $($name:ident -> $result:ty = $value:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($object: Option<&$type>) -> $result {
            #[allow(unused_variables)]
            let $object = $crate::gasnet::valid(stringify!($name), $object);
            $value
        }
    )*};
}

mod atomics;
mod barrier;
mod client;
mod collectives;
mod constants;
mod directory;
mod drafts;
mod endpoint;
mod event;
mod exit;
mod handlers;
mod implicit;
mod member;
mod messages;
mod rma;
mod segment;
mod status;
mod system;
mod tools;
mod transfer;
mod vis;

use crate::runtime::fail;

/// The object behind a handle that `call` was given.
#[inline]
fn valid<T>(call: &str, handle: Option<T>) -> T {
    handle.unwrap_or_else(|| fail(call, "the handle is one of the GEX_*_INVALID constants"))
}

/// A C array, which may be null if it is empty.
///
/// # Safety
/// Unless `count` is 0, `first` must point to that many items that last for `'a`.
#[inline]
unsafe fn items<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: `first` points to `count` items that last for `'a`.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// As [`items`], for an array that the call writes.
///
/// # Safety
/// As for [`items`].
#[inline]
unsafe fn items_mut<'a, T>(first: *mut T, count: usize) -> &'a mut [T] {
    // SAFETY: `first` points to `count` items, which nothing else uses during `'a`.
    if count == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(first, count) } }
}

/// A result that the caller may decline with a null pointer.
type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

fn give<T>(out: Out<T>, value: T) {
    if let Some(out) = out {
        out.write(value);
    }
}
