//! Sending active messages.

use std::ffi::c_int;

use weft::{Address, Completion, GlobalPtr, Job, Message, Peer, SegmentId, Tracker};

use super::constants::{AM_LONG, AM_MEDIUM, Flags, IMMEDIATE};
use super::event::Handle;
use super::handlers::Token;
use super::implicit::{self, Part};
use super::member::Member;
use super::transfer::Release;
use super::{directory, items, valid};
use crate::runtime::{OrFail, fail, is_on_node, job};

/// `gex_AM_LUBRequestLong`.
pub const MAX_LONG: usize = 1 << 30;

/// `struct weft_gex_message`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Outgoing {
    arguments: *const u32,
    pub payload: *const u8,
    pub len: usize,
    to: usize,
    pub release: Release,
    pub flags: Flags,
    pub kind: u8,
    pub count: u8,
    handler: u8,
}

impl Outgoing {
    /// The name of the call among `names`, which are for short, medium and long messages.
    #[inline]
    fn call(&self, [short, medium, long]: [&'static str; 3]) -> &'static str {
        match self.kind.into() {
            AM_MEDIUM => medium,
            AM_LONG => long,
            _ => short,
        }
    }

    /// Has `send` send the message, after starting the put of a long payload.
    ///
    /// # Safety
    /// The arguments must be readable, and the payload until it is released.
    #[inline(always)]
    unsafe fn send(
        &self,
        call: &str,
        job: &Job,
        peer: Peer,
        send: impl FnOnce(Message) -> weft::Result<()>,
    ) {
        if Flags::from(self.kind) == AM_LONG {
            // SAFETY: the arguments are readable, and the payload until it is released.
            return unsafe { self.send_long(call, job, peer, send) };
        }
        // SAFETY: the arguments are readable.
        let mut message = unsafe { self.short() };
        if Flags::from(self.kind) == AM_MEDIUM {
            // SAFETY: the payload has `len` readable bytes.
            message = message.medium(unsafe { items(self.payload, self.len) });
        }
        send(message).or_fail(call);
        self.release.give(Handle::DONE);
    }

    /// # Safety
    /// The arguments must be readable.
    #[inline(always)]
    unsafe fn short(&self) -> Message<'_> {
        // SAFETY: `arguments` points to `count` of them.
        Message::new(self.handler.into(), unsafe { items(self.arguments, self.count.into()) })
    }

    /// # Safety
    /// As for [`Self::send`].
    #[inline(never)]
    unsafe fn send_long(
        &self,
        call: &str,
        job: &Job,
        peer: Peer,
        send: impl FnOnce(Message) -> weft::Result<()>,
    ) {
        // SAFETY: the arguments are readable, and the payload until it is released.
        let (message, (at, sources)) = unsafe { (self.short(), self.put_long(call, job, peer)) };
        send(message.long_after_payload(at, self.len)).or_fail(call);
        match sources {
            Some(sources) if self.release.wants_event() => {
                self.release.give(Handle::of_transfer(sources, None))
            }
            Some(sources) if self.release != Release::GROUP => job.wait(&sources).or_fail(call),
            _ => self.release.give(Handle::DONE),
        }
    }

    /// Returns where the payload goes, and what tracks its buffer if that is busy.
    unsafe fn put_long(
        &self,
        call: &str,
        job: &Job,
        peer: Peer,
    ) -> (GlobalPtr<u8>, Option<Tracker>) {
        let Self { payload, len, to, .. } = *self;
        if len == 0 {
            // The handler gets the address as it is, and the target needs no segment.
            let nowhere = Address { rank: peer.rank, segment: SegmentId::QUEUE, offset: to as u64 };
            return (GlobalPtr::new(nowhere), None);
        }
        if len > MAX_LONG {
            fail(
                call,
                format_args!("a long payload's length is {len}, and the limit is {MAX_LONG}"),
            );
        }
        let place = directory::place(call, peer, to, len);
        let sources =
            (len > Message::MAX_MEDIUM && !job.is_on_node(place)).then(|| match self.release {
                Release::GROUP => implicit::tracker(Part::Sources),
                _ => Tracker::new(),
            });
        let completion = sources.as_ref().map_or(Completion::Now, Completion::Tracked);
        // SAFETY: the payload has `len` readable bytes until `completion`, when it is released.
        unsafe { job.put_payload_raw(place, payload, len, completion) }.or_fail(call);
        (place.ptr(), sources)
    }
}

/// Whether a request with a payload of `len` bytes can be sent without waiting.
pub fn has_room(job: &Job, peer: Peer, is_long: bool, len: usize) -> bool {
    job.can_request(peer.rank, if is_long { 0 } else { len })
        && (!is_long || is_on_node(job, peer.rank) || job.can_put(len))
}

/// # Safety
/// As for [`Outgoing::send`].
#[inline(always)]
pub unsafe fn request(call: &str, from: u16, peer: Peer, message: &Outgoing) -> c_int {
    let job = job(call);
    if message.flags & IMMEDIATE != 0
        && !has_room(job, peer, Flags::from(message.kind) == AM_LONG, message.len)
    {
        return 1;
    }
    // SAFETY: the arguments are readable, and the payload until it is released.
    unsafe {
        message.send(
            call,
            job,
            peer,
            #[inline(always)]
            move |message| job.endpoint(from)?.request(peer, message),
        )
    };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_gex_request(
    member: Option<&Member>,
    rank: u32,
    message: &Outgoing,
) -> c_int {
    let call = message.call(["gex_AM_RequestShort", "gex_AM_RequestMedium", "gex_AM_RequestLong"]);
    measured!(call, {
        let member = valid(call, member);
        // SAFETY: the message's arguments are readable, and its payload until it is released.
        unsafe { request(call, member.endpoint.index, member.peer(call, rank), message) }
    })
}

/// A reply never waits for another rank, so `GEX_FLAG_IMMEDIATE` does not make it fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_gex_reply(token: Option<&mut Token>, message: &Outgoing) -> c_int {
    let call = message.call(["gex_AM_ReplyShort", "gex_AM_ReplyMedium", "gex_AM_ReplyLong"]);
    measured!(call, {
        let incoming = &mut *valid(call, token).incoming;
        // SAFETY: the message's arguments are readable, and its payload until it is released.
        unsafe {
            message.send(
                call,
                job(call),
                incoming.source(),
                #[inline(always)]
                |message| incoming.reply(message),
            )
        };
        0
    })
}
