//! Finding the place from which a program has called a C routine.
//!
//! Rust cannot ask for its return address, and unwinding takes a microsecond. But a routine keeps that
//! address at a fixed distance from its locals, so one unwinding tells where to read it from then on.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::libc;

const GO_ON: c_int = 0;
const STOP: c_int = 4;
const WORD: usize = size_of::<usize>();
const MOST_OWN_RETURNS: usize = 3;

type Return = (usize, Option<usize>);

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(frame: *mut c_void, search: *mut c_void) -> c_int,
        search: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    /// During a backtrace, the frame's stack pointer at its call.
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

/// The stack frame of a routine.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    /// An address that stands for the function.
    pub function: usize,
    pub local: &'a usize,
}

/// Where a routine keeps the returns that lead out of Weft, as distances above its local.
#[derive(Clone, Copy, Default)]
pub(super) struct Chain {
    /// The returns to Weft's own functions, and 0 after the last.
    own: [usize; MOST_OWN_RETURNS],
    /// Those of the own returns, and then that of the program's.
    distances: [u16; MOST_OWN_RETURNS + 1],
}

impl Chain {
    /// The return to the program, unless the routine was reached another way this time.
    ///
    /// # Safety
    /// The chain must have been found from the function of `local`.
    #[inline(always)]
    pub unsafe fn follow(&self, local: &usize) -> Option<usize> {
        for (step, &distance) in self.distances.iter().enumerate() {
            // SAFETY: the returns so far are as they were, and so is the size of their frames.
            let address = unsafe { read(local, distance.into()) };
            match self.own.get(step) {
                None | Some(0) => return Some(address),
                Some(&own) if own != address => break,
                Some(_) => {}
            }
        }
        None
    }
}

/// The return to the program from the function of `local`, and where to find it again.
#[cold]
pub(super) fn unwind(local: &usize) -> Option<(usize, Option<Chain>)> {
    let returns = returns(local);
    let (&(address, _), own) = returns.split_last()?;
    let chain = || {
        let mut chain = Chain::default();
        for (step, &(_, distance)) in returns.iter().enumerate() {
            *chain.distances.get_mut(step)? = distance?.try_into().ok()?;
        }
        chain.own.iter_mut().zip(own).for_each(|(slot, (address, _))| *slot = *address);
        Some(chain)
    };
    Some((address, chain()))
}

/// Each return's address and distance, up to the first that leads to the program.
fn returns(local: &usize) -> Vec<Return> {
    type Search<'a> = (&'a usize, Vec<Return>);
    extern "C" fn visit(frame: *mut c_void, search: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes a live frame, and the search that it was given.
        let ((local, returns), address, stack) =
            unsafe { (&mut *search.cast::<Search>(), _Unwind_GetIP(frame), _Unwind_GetCFA(frame)) };
        let Some(reach) = stack.checked_sub(std::ptr::from_ref(*local).addr() + WORD) else {
            return GO_ON;
        };
        // SAFETY: the words lie between two frames of this thread's stack.
        let holds_it = |&distance: &usize| unsafe { read(local, distance) } == address;
        returns.push((address, (0..=reach).rev().step_by(WORD).find(holds_it)));
        // In a static link nothing tells Weft's frames from the program's, except their number.
        let is_shared = is_in_shared_libweft(unwind as *const () as usize);
        let is_own =
            if is_shared { is_in_shared_libweft(address) } else { returns.len() <= **local };
        if is_own { GO_ON } else { STOP }
    }
    let mut search: Search = (local, Vec::new());
    // SAFETY: the search outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut search).cast()) };
    search.1
}

/// The word `distance` bytes above `local`.
///
/// # Safety
/// It must lie in this thread's stack.
#[inline(always)]
unsafe fn read(local: &usize, distance: usize) -> usize {
    let address = std::ptr::from_ref(local).expose_provenance() + distance;
    // SAFETY: the stack is mapped. The read is volatile, since the word belongs to no Rust object.
    unsafe { std::ptr::with_exposed_provenance::<usize>(address).read_volatile() }
}

fn is_in_shared_libweft(address: usize) -> bool {
    let name = object_at(address).and_then(|(path, _)| Some(path.file_name()?.to_owned()));
    name.is_some_and(|name| name.as_bytes().starts_with(b"libweft.so"))
}

/// The ELF file whose code is at `address`, and that address as the file counts.
pub(super) fn object_at(address: usize) -> Option<(PathBuf, usize)> {
    type Query = (usize, Option<(PathBuf, usize)>);
    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _: usize,
        query: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a loaded object, and passes the query that it was given.
        let (object, (address, answer), headers, name) = unsafe {
            let object = &*object;
            let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            (object, &mut *query.cast::<Query>(), headers, CStr::from_ptr(object.dlpi_name))
        };
        let offset = (*address as u64).wrapping_sub(object.dlpi_addr);
        let holds = |part: &libc::Elf64_Phdr| {
            part.p_type == libc::PT_LOAD && offset.wrapping_sub(part.p_vaddr) < part.p_memsz
        };
        if !headers.iter().any(holds) {
            return 0;
        }
        let path = match name.is_empty() {
            true => std::env::current_exe(),
            false => std::path::absolute(OsStr::from_bytes(name.to_bytes())),
        };
        *answer = Some((path.unwrap_or_default(), offset as usize));
        1
    }
    let mut query: Query = (address, None);
    // SAFETY: the query outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut query).cast()) };
    query.1
}
