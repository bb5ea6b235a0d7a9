//! The interface of AddressSanitizer's runtime.

/// A function of an address and a length. None of them touches the memory itself.
type OnBytes = extern "C" fn(usize, usize);

/// The table in `native/sanitizers.c`.
#[repr(C)]
pub struct Sanitizer {
    pub poison: OnBytes,
    pub unpoison: OnBytes,
    /// These two report an access if any byte is poisoned.
    pub check_load: OnBytes,
    pub check_store: OnBytes,
    /// These two have the leak check search memory for pointers, and stop that.
    pub add_roots: OnBytes,
    pub remove_roots: OnBytes,
}

unsafe extern "C" {
    /// None unless the process has all of the functions.
    #[link_name = "weft_address_sanitizer"]
    pub safe fn sanitizer() -> Option<&'static Sanitizer>;
}
