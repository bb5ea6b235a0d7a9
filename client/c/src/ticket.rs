//! weft.h: a job from a ticket that the program carries itself.

use std::error::Error;
use std::ffi::c_int;
use std::mem::MaybeUninit;

use weft::{Job, Rank};

use crate::arguments::Text;
use crate::runtime;

const TICKET_SIZE: usize = 128;

#[unsafe(no_mangle)]
extern "C" fn weft_new_ticket(ticket: Option<&mut MaybeUninit<[u8; TICKET_SIZE]>>) -> c_int {
    report("weft_new_ticket", || {
        let room = ticket.ok_or("the ticket is null")?;
        let text = Job::new_ticket()?.to_string();
        room.write([0; TICKET_SIZE])[..text.len()].copy_from_slice(text.as_bytes());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn weft_join(ticket: Text, rank: c_int, size: c_int) -> c_int {
    const CALL: &str = "weft_join";
    report(CALL, || {
        if runtime::attached().is_some() {
            Err("this process has joined a job already")?;
        } else if !(0..size).contains(&rank) {
            Err(format!("there is no rank {rank} in a job of {size}"))?;
        }
        let ticket = ticket.get().ok_or("the ticket is null")?.to_string_lossy().parse()?;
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
