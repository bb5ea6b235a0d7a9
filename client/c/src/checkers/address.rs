//! The interface of AddressSanitizer's runtime.

use std::sync::LazyLock;

use super::find;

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
        // SAFETY: the runtime declares each with an address and a length.
        unsafe {
            Some(Sanitizer {
                poison: find(c"__asan_poison_memory_region")?,
                unpoison: find(c"__asan_unpoison_memory_region")?,
                check_load: find(c"__asan_loadN")?,
                check_store: find(c"__asan_storeN")?,
                add_roots: find(c"__lsan_register_root_region")?,
                remove_roots: find(c"__lsan_unregister_root_region")?,
            })
        }
    });
    FOUND.as_ref()
}
