//! The ELF objects that the loader has mapped: the program and its shared libraries.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use nix::libc::{Elf64_Phdr, PF_W, dl_iterate_phdr, dl_phdr_info};

/// An object as it lies in memory.
pub struct Object<'a> {
    /// None for the program itself.
    pub path: Option<&'a Path>,
    /// What the loader has added to the addresses in the file.
    pub base: usize,
    /// The program headers.
    pub headers: &'a [Elf64_Phdr],
}

impl Object<'_> {
    /// The addresses of each program header of `kind`, and whether it asks for writing.
    pub fn parts(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, bool)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header.p_flags & PF_W != 0)
        })
    }
}

/// The main program.
pub fn program() -> &'static Object<'static> {
    static PROGRAM: LazyLock<Object> = LazyLock::new(|| {
        let first = find_map(|object| Some((object.base, std::ptr::from_ref(object.headers))));
        let (base, headers) = first.expect("the loader lists the program");
        // SAFETY: the program is never unloaded.
        Object { path: None, base, headers: unsafe { &*headers } }
    });
    &PROGRAM
}

/// Shows `visit` each object, the program first, until it has an answer. It runs under a lock of
/// the loader, and so must not load a library.
pub fn find_map<T>(mut visit: impl FnMut(Object) -> Option<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(Object) -> bool;
    unsafe extern "C" fn show(info: *mut dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded object, and passes the step that it was given.
        unsafe {
            let info = &*info;
            let name = (!info.dlpi_name.is_null()).then(|| CStr::from_ptr(info.dlpi_name));
            let name = OsStr::from_bytes(name.unwrap_or_default().to_bytes());
            let path = (!name.is_empty()).then(|| Path::new(name));
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (*step.cast::<Step>())(Object { path, base: info.dlpi_addr as usize, headers }).into()
        }
    }
    let mut answer = None;
    let mut step: Step = &mut |object| {
        answer = visit(object);
        answer.is_some()
    };
    // SAFETY: the step outlives the call.
    unsafe { dl_iterate_phdr(Some(show), (&raw mut step).cast()) };
    answer
}
