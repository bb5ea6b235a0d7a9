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
    buffer: Box<[MaybeUninit<u128>]>,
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

impl Draft {
    /// Shortens the draft, which is as long as the program would like, to what can be sent.
    fn prepare(mut self, call: &str, least: usize, flags: Flags) -> Option<Box<Self>> {
        let (most, is_long, needs_buffer) =
            (self.len, self.kind == AM_LONG, self.payload.is_null());
        let limit = if is_long && !needs_buffer { MAX_LONG } else { Message::MAX_MEDIUM };
        self.len = limit.min(most);
        if least > self.len {
            fail(
                call,
                format_args!(
                    "least_payload is {least}, most_payload {most}, and the limit {limit}"
                ),
            );
        }
        if let (Addressee::Request { to, .. }, IMMEDIATE) = (self.addressee, flags & IMMEDIATE) {
            let has_room = |&len: &usize| messages::has_room(job(call), to, is_long, len);
            self.len = [self.len, least].into_iter().find(has_room)?;
        }
        if needs_buffer {
            self.buffer = Box::new_uninit_slice(self.len.div_ceil(size_of::<u128>()));
            self.payload = self.buffer.as_mut_ptr().cast_const().cast();
            self.release = Release::NOW;
        }
        Some(Box::new(self))
    }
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
            Draft { addressee, kind: $kind, payload, len: most, release, count, buffer: Box::default() }
                .prepare(call, least, flags)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $reply(
            token: *mut Token<'static, 'static>, payload: *const u8, least: usize, most: usize,
            $($hint: usize,)? release: Release, flags: Flags, count: c_uint,
        ) -> Option<Box<Draft>> {
            let addressee = Addressee::Reply(token);
            Draft { addressee, kind: $kind, payload, len: most, release, count, buffer: Box::default() }
                .prepare(stringify!($reply), least, flags)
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
