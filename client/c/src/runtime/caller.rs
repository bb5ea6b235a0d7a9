//! Where the program called the routine that has failed.

use std::ffi::{CStr, c_void};
use std::path::Path;
use std::ptr::with_exposed_provenance_mut;
use std::sync::mpsc;
use std::time::Duration;

use nix::libc;
use weft::process;

/// How long reading the debug information may hold up the end of the job.
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_FRAMES: usize = 64;

/// An executable or a shared library.
#[derive(PartialEq)]
struct Module {
    base: usize,
    name: String,
}

/// As "main at ring.c:12", or without debug information as "./ring+0x11a8".
pub fn describe() -> Option<String> {
    let mut returns = Vec::new();
    backtrace::trace(|frame| {
        returns.push(frame.ip().expose_provenance());
        returns.len() < MOST_FRAMES
    });
    // On a thread of its own, since the caller's stack may be a small one of a tasking library.
    let (found, place) = mpsc::channel();
    process::spawn("weft-caller", move || _ = found.send(first_outside(&returns))).ok()?;
    let place = place.recv_timeout(PATIENCE).ok()??;
    Some(place.replace(char::is_control, "?"))
}

fn first_outside(returns: &[usize]) -> Option<String> {
    // SAFETY: the call has no preconditions.
    let program = module_of(unsafe { libc::getauxval(libc::AT_ENTRY) } as usize);
    // In a static link, only a frame's source file tells whose it is.
    let weft = module_of(describe as *const () as usize).filter(|it| Some(it) != program.as_ref());
    let outside = returns.iter().skip_while(|&&at| weft.is_some() && module_of(at) != weft);
    for &at in outside {
        let module = module_of(at);
        if weft.is_some() && module == weft {
            continue;
        } else if module.as_ref().is_some_and(|it| it.name.contains("/libc.so")) {
            // It was an exit handler, or one of Weft's threads.
            return None;
        }
        let (mut has_source, mut function, mut place) = (false, None, None);
        // Inlined functions come first.
        backtrace::resolve(with_exposed_provenance_mut::<c_void>(at), |symbol| {
            function = symbol.name().map(|name| format!("{name:#}"));
            if let Some((file, line)) = symbol.filename().zip(symbol.lineno()) {
                has_source = true;
                let name = function.as_deref().unwrap_or("a function");
                if place.is_none() && !is_wefts(file) {
                    place = Some(format!("{name} at {}:{line}", shortened(file).display()));
                }
            }
        });
        if let Some(Module { base, name }) = module.filter(|_| weft.is_some() && !has_source) {
            let function = function.map(|name| name + " in ").unwrap_or_default();
            return Some(format!("{function}{name}+{:#x}", at - 1 - base));
        } else if place.is_some() {
            return place;
        }
    }
    None
}

/// Whether `file` is a source of the library, or a header whose functions the program inlines.
fn is_wefts(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".rs")
        || name.starts_with("gasnet") && name.ends_with(".h")
        || matches!(&*name, "shmem.h" | "shmemx.h" | "pshmem.h" | "rocshmem.hpp" | "roc_shmem.hpp")
        || file.ancestors().any(|folder| folder.ends_with("include/weft"))
}

fn shortened(file: &Path) -> &Path {
    let here = std::env::current_dir().ok().filter(|folder| folder.parent().is_some());
    here.and_then(|folder| file.strip_prefix(folder).ok()).unwrap_or(file)
}

fn module_of(address: usize) -> Option<Module> {
    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: a call that succeeds fills `info`, whose name is then null or a C string.
    unsafe {
        if libc::dladdr(with_exposed_provenance_mut(address), info.as_mut_ptr()) == 0 {
            return None;
        }
        let info = info.assume_init();
        let name = CStr::from_ptr(info.dli_fname.as_ref()?).to_string_lossy().into();
        Some(Module { base: info.dli_fbase.addr(), name })
    }
}
