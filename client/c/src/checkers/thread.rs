//! Keeps the library's own work out of ThreadSanitizer's reports.
//!
//! The sanitizer sees what any code passes to the C library, but not the atomics with which this
//! library orders its threads. So at load time the entries for those functions in this library's
//! own table of imports are led through wrappers, during which accesses are ignored. The program's
//! calls are checked as before, also in handlers.

use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

use nix::libc;
use weft::loaded;
use weft::pages::page_size;

/// Stands for any function with up to six integers or pointers, and one as its result.
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
/// Takes a file and a line, which it does not use.
type Annotation = extern "C" fn(*const c_char, c_int);

/// The functions for which the sanitizer records an access to memory or to a descriptor.
macro_rules! wrapped {
    ($($name:ident)*) => {
        #[allow(non_camel_case_types)]
        enum Index { $($name),* }
        const WRAPPED: &[(&str, Function)] =
            &[$((concat!(stringify!($name), "\0"), wrapper::<{ Index::$name as usize }>)),*];
    };
}
wrapped! {
    malloc calloc realloc posix_memalign free memcpy memmove memset memcmp bcmp memchr memrchr strlen
    mmap mmap64 munmap open64 close read write writev pread64 fstat fstat64 poll socket socketpair
    connect send sendmsg recv recvmsg getsockopt eventfd pipe2 clock_gettime
}

struct Sanitizer {
    begin_ignoring: Annotation,
    end_ignoring: Annotation,
    acquire: extern "C" fn(usize),
    release: extern "C" fn(usize),
    originals: [Option<Function>; WRAPPED.len()],
}

static SANITIZER: OnceLock<Sanitizer> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static WRAP_AT_LOAD: extern "C" fn() = wrap_at_load;

/// Shows that this thread has taken the lock with this `name`.
#[inline]
pub fn acquired(name: u64) {
    SANITIZER.get().inspect(|it| (it.acquire)(stand_in(name)));
}

/// Shows that this thread is about to give up the lock with this `name`.
#[inline]
pub fn releasing(name: u64) {
    SANITIZER.get().inspect(|it| (it.release)(stand_in(name)));
}

/// An address for a lock that may lie in another process. Locks that share one only hide races.
fn stand_in(name: u64) -> usize {
    static WORDS: [u64; 256] = [0; 256];
    std::ptr::from_ref(&WORDS[name as usize % WORDS.len()]).addr()
}

unsafe extern "C" fn wrapper<const INDEX: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    let Some(sanitizer) = SANITIZER.get() else { std::process::abort() };
    let Some(original) = sanitizer.originals[INDEX] else { std::process::abort() };
    (sanitizer.begin_ignoring)(c"".as_ptr(), 0);
    // SAFETY: the caller meant this function, which ignores the registers that it has no use for.
    let result = unsafe { original(a, b, c, d, e, f) };
    (sanitizer.end_ignoring)(c"".as_ptr(), 0);
    result
}

extern "C" fn wrap_at_load() {
    let Some(found) = find_sanitizer() else { return };
    let sanitizer = SANITIZER.get_or_init(|| found);
    let Some(table) = own_import_table() else { return };
    let page = page_size();
    let pages = table.start / page * page..table.end / page * page;
    let protect = |access| {
        let start = std::ptr::with_exposed_provenance_mut(pages.start);
        // SAFETY: these are the pages that the loader has made read-only, and they stay readable.
        unsafe { libc::mprotect(start, pages.len(), access) == 0 }
    };
    if !protect(libc::PROT_READ | libc::PROT_WRITE) {
        return;
    }
    for at in (table.start.next_multiple_of(8)..table.end - 7).step_by(8) {
        let entry = std::ptr::with_exposed_provenance_mut::<usize>(at);
        // SAFETY: the word is this library's and writable, and the wrapper does what its function does.
        unsafe {
            let is_held = |it: &Option<Function>| it.is_some_and(|it| it as usize == entry.read());
            if let Some(index) = sanitizer.originals.iter().position(is_held) {
                entry.write_volatile(WRAPPED[index].1 as usize);
            }
        }
    }
    protect(libc::PROT_READ);
}

fn find_sanitizer() -> Option<Sanitizer> {
    unsafe extern "C" {
        safe static weft_ignore_accesses: [Option<Annotation>; 2];
        safe static weft_order_threads: [Option<extern "C" fn(usize)>; 2];
    }
    // SAFETY: each name ends with a zero, and `Function` fits all that are wrapped.
    let original = |index: usize| unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, WRAPPED[index].0.as_ptr().cast());
        std::mem::transmute::<*mut c_void, Option<Function>>(address)
    };
    Some(Sanitizer {
        acquire: weft_order_threads[0]?,
        release: weft_order_threads[1]?,
        begin_ignoring: weft_ignore_accesses[0]?,
        end_ignoring: weft_ignore_accesses[1]?,
        originals: std::array::from_fn(original),
    })
}

/// What the loader has relocated in this library. None in a static link, where the program's imports
/// would lie there too.
fn own_import_table() -> Option<Range<usize>> {
    let own = WRAPPED.as_ptr().addr();
    loaded::find_map(|object| {
        let is_library = object.path.is_some();
        let mut parts = object.parts(libc::PT_GNU_RELRO).map(|(part, _)| part);
        parts.find(|part| is_library && part.contains(&own))
    })
}
