//! The interface of AddressSanitizer's runtime.

use std::sync::LazyLock;

/// A function of an address and a length. None of them touches the memory itself.
type OnBytes = extern "C" fn(usize, usize);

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

pub fn sanitizer() -> Option<&'static Sanitizer> {
    static FOUND: LazyLock<Option<Sanitizer>> = LazyLock::new(|| {
        unsafe extern "C" {
            safe static weft_address_sanitizer: [Option<OnBytes>; 6];
        }
        let [poison, unpoison, check_load, check_store, add_roots, remove_roots] =
            weft_address_sanitizer;
        Some(Sanitizer {
            poison: poison?,
            unpoison: unpoison?,
            check_load: check_load?,
            check_store: check_store?,
            add_roots: add_roots?,
            remove_roots: remove_roots?,
        })
    });
    FOUND.as_ref()
}
