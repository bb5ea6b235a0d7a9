//! Makes the executable's global and static variables symmetric.
//!
//! Their pages are replaced by shared ones, which loses the writes of any thread that runs
//! meanwhile. So it is done before `main` if the executable itself uses OpenSHMEM, and otherwise
//! only in a process that has one thread.

use std::ffi::c_int;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use nix::libc::{self, PT_DYNAMIC, PT_GNU_RELRO, PT_INTERP, PT_LOAD, PT_NOTE};
use weft::loaded::program;
use weft::pages::{Pages, page_size};
use weft::{Job, Registration, SegmentId};

use super::mpmd::{self, Identity};
use super::symmetric::Region;
use super::{Call, collective};
use crate::runtime::{OrFail, fail, lock};

/// The pages of each of [`variables`].
type Shared = weft::Result<Vec<Arc<Pages>>>;

/// With the process that shared them: in a child of `fork` the variables are private again.
static SHARED: Mutex<Option<(u32, &Shared)>> = Mutex::new(None);
static REGISTERED: OnceLock<Vec<Registration>> = OnceLock::new();
static PUBLISHED: Mutex<Vec<Region>> = Mutex::new(Vec::new());

#[used]
#[unsafe(link_section = ".init_array")]
static SHARE_AT_LOAD: extern "C" fn() = share_at_load;

extern "C" fn share_at_load() {
    let names = symbol_names();
    let mentions = |part: &[u8]| names.windows(part.len()).any(|window| window == part);
    unsafe extern "C" {
        safe fn weft_is_linked_into_shmem_program() -> c_int;
    }
    if mentions(b"shmem_") || mentions(b"start_pes") || weft_is_linked_into_shmem_program() != 0 {
        share();
    }
}

pub fn share_if_alone() {
    let _stdio = weft_proto::descriptors::StdioGuard::hold();
    if !are_shared() && std::fs::read_dir("/proc/self/task").is_ok_and(|all| all.count() == 1) {
        share();
    }
}

pub fn are_shared() -> bool {
    shared().is_some()
}

fn shared() -> Option<&'static Shared> {
    lock(&SHARED).filter(|(process, _)| *process == std::process::id()).map(|(_, shared)| shared)
}

fn share() {
    let replace = |range: Range<usize>| {
        let start = std::ptr::with_exposed_provenance_mut(range.start);
        // SAFETY: the executable stays mapped, and the process has no other thread.
        unsafe { Pages::in_place(start, range.len()) }.map(Arc::new)
    };
    let shared = Box::leak(Box::new(variables().map(replace).collect()));
    *lock(&SHARED) = Some((std::process::id(), shared));
    if program().parts(PT_INTERP).next().is_none() {
        // SAFETY: the handler is a plain function.
        unsafe { libc::pthread_atfork(Some(refuse_fork), None, None) };
    }
}

/// With `-static`, the C library's own variables are among the shared ones. A child resets them
/// before any handler can give it a copy, which would corrupt the parent's threads and allocator.
extern "C" fn refuse_fork() {
    fail(
        "fork",
        "an OpenSHMEM program that is linked with -static cannot fork; link it with \
         -static-libweft instead, or use posix_spawn",
    )
}

/// Collectively makes the variables symmetric.
pub fn publish(job: &Job, call: Call) {
    let own = REGISTERED.get_or_init(|| match shared() {
        None => Vec::new(),
        Some(Ok(shared)) => {
            let register = |pages: &Arc<Pages>| job.register_pages_lazily(pages.clone());
            let outcome: weft::Result<_> = shared.iter().map(register).collect();
            outcome.map_err(|error| format!("the program's globals: {error}")).or_fail(call)
        }
        Some(Err(error)) => fail(call, format_args!("the program's globals: {error}")),
    });
    let (own_layout, build) = (fingerprint(), build_hash());
    let mut regions = Vec::new();
    let [count] = collective::greatest(job.world(), [own.len().max(1)], call);
    for window in (0..count).map(|index| own.get(index).map(Registration::window)) {
        let [layout, id] = window.map_or([0; 2], |window| [own_layout, window.segment().0.into()]);
        // Release 0.1 ignores the upper half of the second word.
        let published =
            job.world().all_gather_value([layout, u64::from(build) << 32 | id]).or_fail(call);
        let all =
            published.iter().map(|&[layout, id]| Identity { layout, build: (id >> 32) as u32 });
        mpmd::record(Identity { layout: own_layout, build }, all);
        let segment =
            |[theirs, id]: [u64; 2]| (theirs == own_layout).then_some(SegmentId(id as u32));
        regions.extend(window.map(|window| {
            let start = window.owner_address();
            Region::new(start..start + window.size(), published.into_iter().map(segment), false)
        }));
    }
    *lock(&PUBLISHED) = regions;
}

/// The program's read-only memory around `address`, which is the same on every PE.
pub fn constants_around(address: usize) -> Option<Range<usize>> {
    static ALL: LazyLock<Vec<Range<usize>>> = LazyLock::new(|| {
        let read_only = program().parts(PT_LOAD).filter(|(_, writable)| !writable);
        let page = page_size();
        let protected = program().parts(PT_GNU_RELRO).map(|(it, _)| it.start..it.end / page * page);
        read_only.map(|(part, _)| part).chain(protected).collect()
    });
    ALL.iter().find(|range| range.contains(&address)).cloned()
}

pub fn withdraw() {
    lock(&PUBLISHED).clear();
}

/// The program's pages that stay writable after relocation.
fn variables() -> impl Iterator<Item = Range<usize>> {
    let protected = program().parts(PT_GNU_RELRO).next().unwrap_or_default().0;
    let page = page_size();
    program().parts(PT_LOAD).filter(|(_, writable)| *writable).filter_map(move |(part, _)| {
        let start = if protected.contains(&part.start) { protected.end } else { part.start };
        (start < part.end).then(|| start / page * page..part.end.next_multiple_of(page))
    })
}

/// Tells programs apart, in a job that runs several.
fn fingerprint() -> u64 {
    let layout: Vec<_> = program().headers.iter().map(|it| (it.p_vaddr, it.p_memsz)).collect();
    BuildHasherDefault::<DefaultHasher>::new().hash_one(layout)
}

/// Also tells apart programs with the same layout, by the notes that hold the build id. Never 0.
fn build_hash() -> u32 {
    // SAFETY: the notes lie in a loaded, read-only part of the executable.
    let notes = program().parts(PT_NOTE).map(|(part, _)| unsafe {
        std::slice::from_raw_parts(std::ptr::with_exposed_provenance::<u8>(part.start), part.len())
    });
    let whole = (fingerprint(), notes.collect::<Vec<_>>());
    (BuildHasherDefault::<DefaultHasher>::new().hash_one(whole) as u32).max(1)
}

/// The names of the symbols that the program imports and exports.
fn symbol_names() -> &'static [u8] {
    const DT_STRTAB: usize = 5;
    const DT_STRSZ: usize = 10;
    let Some((dynamic, _)) = program().parts(PT_DYNAMIC).next() else { return &[] };
    let entries = std::ptr::with_exposed_provenance::<[usize; 2]>(dynamic.start);
    // SAFETY: the dynamic section is an array of tags and values.
    let entries = unsafe { std::slice::from_raw_parts(entries, dynamic.len() / 16) };
    let value = |tag| entries.iter().find(|entry| entry[0] == tag).map(|entry| entry[1]);
    let (Some(start), Some(len)) = (value(DT_STRTAB), value(DT_STRSZ)) else { return &[] };
    // The loader relocates the entry unless the section is read-only.
    let start = if start < program().base { program().base + start } else { start };
    // SAFETY: that is where the string table lies.
    unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(start), len) }
}
