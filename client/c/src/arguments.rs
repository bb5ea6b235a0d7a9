//! Safe types for the pointers that C programs pass.
//!
//! Each has the ABI of a pointer and no constructor from one. So a value can only come from the
//! parameter of an entry point, whose header states what it points to.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::ptr::NonNull;

use crate::runtime::fail;

/// Null, or a C string that stays unchanged for `'a`.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Text<'a>(*const c_char, std::marker::PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub fn get(self) -> Option<&'a CStr> {
        // SAFETY: unless it is null, the pointer is to a string with a final zero that lasts for `'a`.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    /// The text as UTF-8, which is empty for null.
    pub fn lossy(self) -> Cow<'a, str> {
        self.get().unwrap_or_default().to_string_lossy()
    }
}

/// Null, or a pointer to one `T`. Unlike a reference it may alias another parameter, and may be
/// anything while it is not used.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pointer<T>(*mut T);

impl<T> Pointer<T> {
    pub fn read(self, call: &str, name: &str) -> T {
        // SAFETY: a pointer that is not null is to an aligned `T`, which is plain C data.
        unsafe { non_null(call, name, self.0).read() }
    }

    pub fn write(self, call: &str, name: &str, value: T) {
        // SAFETY: an output that is not null is to aligned, writable room for a `T`.
        unsafe { non_null(call, name, self.0).write(value) }
    }
}

/// Ends the job if the program passed null for the parameter `name`.
#[inline]
pub fn non_null<T>(call: &str, name: &str, pointer: *mut T) -> NonNull<T> {
    NonNull::new(pointer).unwrap_or_else(|| fail(call, format_args!("{name} is NULL")))
}
