//! Finding the place from which a program has called a C routine.
//!
//! Rust cannot ask for its return address, and unwinding takes a microsecond. But a routine keeps that
//! address at a fixed distance from its locals, so one unwinding tells where to read it from then on.

use std::ffi::{c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::libc::PT_LOAD;

use crate::loaded;

const GO_ON: c_int = 0;
const STOP: c_int = 4;
const WORD: usize = size_of::<usize>();
const MOST_OWN_RETURNS: usize = 3;

/// A return address, and how many bytes above the routine's local the stack holds it.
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

/// Where the stack holds the return addresses that lead from a routine out of Weft, as distances
/// above the routine's local.
#[derive(Clone, Copy, Default)]
pub(super) struct Chain {
    /// The returns to Weft's own functions, and 0 after the last.
    own: [usize; MOST_OWN_RETURNS],
    /// The distance of each of those, and then that of the return to the program.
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

/// The ELF file whose code is at `address`, and the address that the code has in that file.
pub(super) fn object_at(address: usize) -> Option<(PathBuf, usize)> {
    loaded::find_map(|object| {
        object.parts(PT_LOAD).find(|(part, _)| part.contains(&address))?;
        let path = object.path.map_or_else(std::env::current_exe, std::path::absolute);
        Some((path.unwrap_or_default(), address.wrapping_sub(object.base)))
    })
}
