//! Segments, in memory that Weft allocates or that the program has already.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use weft::heap::Chunk;
use weft::pages::InPlaceRegistration;
use weft::{Job, Registration, Window};

use super::client::{Client, client};
use super::constants::{Flags, MK_HOST, PAGE};
use super::directory::Binding;
use super::endpoint::{self, Endpoint};
use super::member::Member;
use super::status::{BAD_ARG, OK, RESOURCE, give_or_refuse, refuse};
use super::{Out, give, tools, valid};
use crate::runtime::{OrFail, job};

/// `gex_Segment_t`.
pub struct Segment {
    memory: Memory,
    address: usize,
    len: usize,
    flags: Flags,
    data: AtomicPtr<c_void>,
}

enum Memory {
    Allocated(Registration),
    InPlace(Arc<InPlaceRegistration>),
}

impl Segment {
    fn new(call: &str, address: *mut u8, len: usize, flags: Flags) -> Result<&'static Self, c_int> {
        if len == 0 {
            return Err(refuse(BAD_ARG, call, "a segment of 0 bytes"));
        }
        let memory = match address.is_null() {
            // Chapel attaches all that it may, and touches what its program needs.
            true if len >= size_limit(job(call)) => {
                job(call).register_new_lazily(len).map(Memory::Allocated)
            }
            true => job(call).register_new(len).map(Memory::Allocated),
            // SAFETY: the program keeps the memory mapped until it has destroyed the segment.
            false => unsafe { job(call).register_in_place(address, len) }.map(Memory::InPlace),
        };
        let memory = memory.map_err(|cause| {
            // A program may try ever smaller sizes, so a lack of room is reported once.
            static REPORTED: AtomicBool = AtomicBool::new(false);
            match cause {
                weft::Error::Invalid(_) => refuse(RESOURCE, call, cause),
                _ if REPORTED.swap(true, Ordering::Relaxed) => RESOURCE,
                _ => refuse(RESOURCE, call, format_args!("no room for {len} bytes: {cause}")),
            }
        })?;
        let address = match &memory {
            Memory::Allocated(registration) => registration.window().owner_address(),
            Memory::InPlace(_) => address.addr(),
        };
        Ok(Box::leak(Box::new(Self { memory, address, len, flags, data: AtomicPtr::default() })))
    }

    /// The window that holds the segment. It may start earlier, and end later.
    #[inline]
    pub fn window(&self) -> &Window {
        const CALL: &str = "gex_Segment_Create";
        match &self.memory {
            Memory::Allocated(registration) => registration.window(),
            Memory::InPlace(range) => range.window(job(CALL)).or_fail(CALL),
        }
    }

    pub fn binding(&self, endpoint: u16) -> Binding {
        let start = self.window().at(self.address - self.window().owner_address()).ptr().address();
        Binding { start, address: self.address, len: self.len, endpoint: endpoint.into() }
    }
}

/// The maximum segment size that programs are told. A larger segment is not refused.
pub fn size_limit(job: &Job) -> usize {
    let limit = tools::max_segment_size(job.roster().ranks_on(job.node()).len());
    (limit - limit % PAGE).max(PAGE)
}

/// Gives the endpoint of `member` a new segment, unless `len` is none, and publishes it.
pub fn attach(
    call: &'static str,
    member: &Member,
    len: Option<usize>,
) -> Result<Option<&'static Segment>, c_int> {
    let bind = |len| {
        if member.endpoint.segment().is_some() {
            return Err(refuse(BAD_ARG, call, "the endpoint has a segment already"));
        }
        let segment = Segment::new(call, std::ptr::null_mut(), len, 0)?;
        member.endpoint.bind(segment).then_some(segment).ok_or(BAD_ARG)
    };
    // The other ranks wait for this one, even if it has failed.
    let attached = len.map(bind).transpose();
    endpoint::publish(call, member, &[Some(member.endpoint)]);
    attached
}

#[unsafe(no_mangle)]
extern "C" fn gex_Segment_Attach(
    made: Out<Option<&Segment>>,
    member: Option<&Member>,
    len: usize,
) -> c_int {
    const CALL: &str = "gex_Segment_Attach";
    measured!(CALL, give_or_refuse(made, attach(CALL, valid(CALL, member), Some(len))))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_Segment_Create(
    made: Out<&Segment>,
    client: Option<&Client>,
    address: *mut u8,
    len: usize,
    kind: usize,
    flags: Flags,
) -> c_int {
    const CALL: &str = "gex_Segment_Create";
    measured!(CALL, {
        valid(CALL, client);
        if kind != MK_HOST {
            return refuse(BAD_ARG, CALL, "the only kind of memory is GEX_MK_HOST");
        }
        give_or_refuse(made, Segment::new(CALL, address, len, flags))
    })
}

#[unsafe(no_mangle)]
extern "C" fn gex_Segment_Destroy(segment: Option<Box<Segment>>, _flags: Flags) {
    let segment = valid("gex_Segment_Destroy", segment);
    Endpoint::forget(&segment);
    if let Memory::Allocated(registration) = segment.memory {
        registration.discard();
    }
}

/// The start of `gex_MK_Create_args_t`.
#[repr(C)]
struct KindArguments {
    flags: u64,
    class: c_int,
}

#[unsafe(no_mangle)]
extern "C" fn gex_MK_Create(
    made: Out<usize>,
    _client: Option<&Client>,
    arguments: Option<&KindArguments>,
    _flags: Flags,
) -> c_int {
    let Some(KindArguments { flags: 0, class: 0 }) = arguments else {
        return refuse(BAD_ARG, "gex_MK_Create", "the only class of memory is GEX_MK_CLASS_HOST");
    };
    give(made, MK_HOST);
    OK
}

client_data!(Segment: gex_Segment_QueryCData, gex_Segment_SetCData);
queries! { Segment, |segment|
    gex_Segment_QueryAddr -> usize = segment.address;
    gex_Segment_QuerySize -> usize = segment.len;
    gex_Segment_QueryClient -> &'static Client = client("GASNet");
    gex_Segment_QueryFlags -> Flags = segment.flags;
}
