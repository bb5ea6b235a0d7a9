//! weft.h: a job from a ticket that the program carries itself.

use std::error::Error;
use std::ffi::{CStr, c_char, c_int};

use weft::{Job, Rank};

use crate::runtime;

const TICKET_SIZE: usize = 128;

/// # Safety
/// `ticket` is null or has room for `WEFT_TICKET_SIZE` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_new_ticket(ticket: *mut [u8; TICKET_SIZE]) -> c_int {
    report("weft_new_ticket", || {
        // SAFETY: the caller's promise.
        let room = unsafe { ticket.as_mut() }.ok_or("the ticket is null")?;
        let text = Job::new_ticket()?.to_string();
        room.fill(0);
        room[..text.len()].copy_from_slice(text.as_bytes());
        Ok(())
    })
}

/// # Safety
/// `ticket` is null or a string.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_join(ticket: *const c_char, rank: c_int, size: c_int) -> c_int {
    const CALL: &str = "weft_join";
    report(CALL, || {
        if runtime::attached().is_some() {
            Err("this process has joined a job already")?;
        } else if !(0..size).contains(&rank) {
            Err(format!("there is no rank {rank} in a job of {size}"))?;
        } else if ticket.is_null() {
            Err("the ticket is null")?;
        }
        // SAFETY: the caller's promise.
        let ticket = unsafe { CStr::from_ptr(ticket) }.to_string_lossy().parse()?;
        let job = Job::join_with(ticket, Rank(rank.cast_unsigned()), size as usize)?;
        // The job is the process's from now on, but no interface uses it yet.
        runtime::init_with(CALL, || Ok(job));
        runtime::finalize(CALL);
        Ok(())
    })
}

fn report(call: &str, attempt: impl FnOnce() -> Result<(), Box<dyn Error>>) -> c_int {
    attempt().inspect_err(|cause| runtime::say(format_args!("{call}: {cause}"))).map_or(-1, |()| 0)
}
