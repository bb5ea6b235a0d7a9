//! Exports functions of the C parts in `native/`.

/// Exports the C function on the right under the name on the left.
///
/// A cdylib exports no symbol of the C objects that are linked into it. A naked jump leaves every
/// register and the stack as they are, so it serves any signature.
macro_rules! export_native {
    ($exported:ident => $native:ident) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $exported() {
            unsafe extern "C" {
                fn $native();
            }
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("jmp {}", sym $native);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("b {}", sym $native);
        }
    };
}
