//! Backtraces: on request, and on a fatal signal if `GASNET_BACKTRACE` is set.

use std::backtrace::Backtrace;
use std::ffi::c_int;

use crate::arguments::Text;

/// `gasnett_backtrace_type_t`.
#[repr(C)]
pub struct Backtracer {
    name: Text<'static>,
    print: Option<unsafe extern "C" fn(c_int) -> c_int>,
    supports_threads: c_int,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_gex_backtrace(descriptor: c_int, own: Option<&Backtracer>) -> c_int {
    let wanted = std::env::var("GASNET_BACKTRACE_TYPE").unwrap_or_default();
    if let Some(&Backtracer { name, print: Some(print), .. }) = own {
        let name = name.lossy();
        let is_wanted = wanted.split(',').any(|kind| kind.trim().eq_ignore_ascii_case(&name));
        // SAFETY: the function has the type that the header declares.
        if is_wanted && unsafe { print(descriptor) } == 0 {
            return 0;
        }
    }
    let text = Backtrace::force_capture().to_string();
    // SAFETY: the text has that many bytes. A descriptor that is not open gives an error.
    (unsafe { nix::libc::write(descriptor, text.as_ptr().cast(), text.len()) } < 0).into()
}
