//! The puts and gets that the header cannot finish with a copy.

use std::ffi::c_int;

use weft::{Dim, Shape};

use super::client::client;
use super::constants::Flags;
use super::event::Handle;
use super::member::Member;
use super::transfer::{Form, Release, Transfer};
use super::{directory, valid};

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_gex_put(
    member: Option<&Member>,
    rank: u32,
    to: usize,
    from: *const u8,
    len: usize,
    release: Release,
    flags: Flags,
    form: Form,
) -> Handle {
    let call = ["gex_RMA_PutBlocking", "gex_RMA_PutNBI", "gex_RMA_PutNB"][form as usize];
    measured!(call, {
        if len == 0 {
            release.give(Handle::DONE);
            return Handle::DONE;
        }
        let place = directory::place(call, valid(call, member).peer(call, rank), to, len);
        // SAFETY: `from` has `len` readable bytes until the moment that `release` chooses.
        Transfer { call, form, flags, place, len }
            .write(release, |job, completion| unsafe { job.put_raw(place, from, len, completion) })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_gex_get(
    member: Option<&Member>,
    to: *mut u8,
    rank: u32,
    from: usize,
    len: usize,
    flags: Flags,
    form: Form,
) -> Handle {
    let call = ["gex_RMA_GetBlocking", "gex_RMA_GetNBI", "gex_RMA_GetNB"][form as usize];
    measured!(call, {
        if len == 0 {
            return Handle::DONE;
        }
        let place = directory::place(call, valid(call, member).peer(call, rank), from, len);
        // SAFETY: `to` has `len` writable bytes until the get is complete.
        Transfer { call, form, flags, place, len }
            .read(|job, completion| unsafe { job.get_raw(place, to, len, completion) })
    })
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_memset(rank: u32, to: usize, byte: c_int, len: usize) {
    const CALL: &str = "gasnet_memset";
    measured!(CALL, {
        const BLOCK: usize = 1024;
        if len == 0 {
            return;
        }
        let place = directory::place(CALL, client(CALL).world.peer(CALL, rank), to, len);
        let (block, whole) = ([byte as u8; BLOCK], len - len % BLOCK);
        let repeated =
            Shape::Strided { block: BLOCK, dims: &[Dim { count: len / BLOCK, stride: 0 }] };
        Transfer { call: CALL, form: Form::Blocking, flags: 0, place, len }.write(
            Release::NOW,
            |job, _| {
                job.put_shaped(place, Shape::contiguous(whole), &block, repeated)?;
                job.put(place.skip(whole), &block[..len - whole]).map(drop)
            },
        );
    })
}
