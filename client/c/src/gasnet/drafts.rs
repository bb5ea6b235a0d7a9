//! Negotiated payloads: messages that are prepared first, and committed or cancelled later.

use std::ffi::{c_int, c_uint};
use std::mem::MaybeUninit;

use weft::{Message, Peer};

use super::constants::{AM_LONG, AM_MEDIUM, Flags, IMMEDIATE};
use super::handlers::Token;
use super::member::Member;
use super::messages::{self, MAX_LONG, Outgoing};
use super::status::OK;
use super::transfer::Release;
use super::valid;
use crate::runtime::{fail, job};

/// `gex_AM_SrcDesc_t`.
struct Draft {
    addressee: Addressee,
    kind: Flags,
    payload: *const u8,
    len: usize,
    release: Release,
    count: c_uint,
    /// What `payload` points to if the program has brought no buffer, aligned for any type.
    _buffer: Box<[MaybeUninit<u128>]>,
}

#[derive(Clone, Copy)]
enum Addressee {
    Request {
        from: u16,
        to: Peer,
    },
    /// A draft does not outlast its handler.
    Reply(*mut Token<'static, 'static>),
}

/// The arguments that all four calls have.
struct PrepareArguments {
    payload: *const u8,
    least: usize,
    most: usize,
    release: Release,
    flags: Flags,
    count: c_uint,
}

fn prepare(
    call: &str,
    addressee: Addressee,
    kind: Flags,
    arguments: PrepareArguments,
) -> Option<Box<Draft>> {
    let PrepareArguments { mut payload, least, most, mut release, flags, count } = arguments;
    let limit = if kind == AM_LONG && !payload.is_null() { MAX_LONG } else { Message::MAX_MEDIUM };
    if least > limit.min(most) {
        fail(
            call,
            format_args!("least_payload is {least}, most_payload {most}, and the limit {limit}"),
        );
    }
    let mut len = limit.min(most);
    if let (Addressee::Request { to, .. }, IMMEDIATE) = (addressee, flags & IMMEDIATE) {
        len = [len, least]
            .into_iter()
            .find(|&len| messages::has_room(job(call), to, kind == AM_LONG, len))?;
    }
    let mut buffer =
        Box::new_uninit_slice(if payload.is_null() { len.div_ceil(size_of::<u128>()) } else { 0 });
    if payload.is_null() {
        (payload, release) = (buffer.as_mut_ptr().cast_const().cast(), Release::NOW);
    }
    Some(Box::new(Draft { addressee, kind, payload, len, release, count, _buffer: buffer }))
}

macro_rules! prepares {
    ($($request:ident, $reply:ident: $kind:ident $(, $hint:ident)?;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $request(
            member: Option<&Member>, rank: u32, payload: *const u8, least: usize, most: usize,
            $($hint: usize,)? release: Release, flags: Flags, count: c_uint,
        ) -> Option<Box<Draft>> {
            let call = stringify!($request);
            let member = valid(call, member);
            let addressee = Addressee::Request { from: member.endpoint.index, to: member.peer(call, rank) };
            prepare(call, addressee, $kind, PrepareArguments { payload, least, most, release, flags, count })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $reply(
            token: *mut Token<'static, 'static>, payload: *const u8, least: usize, most: usize,
            $($hint: usize,)? release: Release, flags: Flags, count: c_uint,
        ) -> Option<Box<Draft>> {
            let arguments = PrepareArguments { payload, least, most, release, flags, count };
            prepare(stringify!($reply), Addressee::Reply(token), $kind, arguments)
        }
    )*};
}
prepares! {
    gex_AM_PrepareRequestMedium, gex_AM_PrepareReplyMedium: AM_MEDIUM;
    gex_AM_PrepareRequestLong, gex_AM_PrepareReplyLong: AM_LONG, _destination;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_gex_commit(handle: *mut Draft, rest: &Outgoing) -> c_int {
    const CALL: &str = "gex_AM_Commit";
    measured!(CALL, {
        // SAFETY: `handle` is null, or the box of a draft that is neither committed nor cancelled.
        let &Draft { addressee, kind, payload, len, release, count, .. } =
            valid(CALL, unsafe { handle.as_ref() });
        if rest.len > len {
            fail(
                CALL,
                format_args!("the payload's length is {}, but {len} bytes were prepared", rest.len),
            );
        }
        if (kind, count) != (rest.kind.into(), rest.count.into()) {
            fail(
                CALL,
                format_args!("the message was prepared as another kind, or with {count} arguments"),
            );
        }
        let mut message = *rest;
        (message.payload, message.release) = (payload, release);
        // SAFETY: the payload is the draft's, which is released at once, or the caller keeps it. A draft
        // is a box, which the caller gives up unless the message is refused.
        unsafe {
            let refusal = match addressee {
                Addressee::Request { from, to } => messages::request(CALL, from, to, &message),
                Addressee::Reply(token) => messages::weft_gex_reply(token.as_mut(), &message),
            };
            if refusal == 0 {
                drop(Box::from_raw(handle));
            }
            refusal
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn weft_gex_cancel(draft: Option<Box<Draft>>, _: Flags) -> c_int {
    valid("gex_AM_Cancel", draft);
    OK
}

queries! { Draft, |draft|
    gex_AM_SrcDescAddr -> *const u8 = draft.payload;
    gex_AM_SrcDescSize -> usize = draft.len;
}
