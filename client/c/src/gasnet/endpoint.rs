//! Endpoints, and the binding and publishing of their segments.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use super::client::{Client, client};
use super::constants::Flags;
use super::event::Handle;
use super::member::Member;
use super::segment::Segment;
use super::status::{BAD_ARG, OK, RESOURCE, give_or_refuse, refuse};
use super::{Out, directory, give, items, valid};
use crate::runtime::{OrFail, fail, job};

const MAX: usize = weft::Endpoint::MAX;

/// `gex_EP_t`. It lasts as long as the process.
pub struct Endpoint {
    pub index: u16,
    flags: Flags,
    data: AtomicPtr<c_void>,
    segment: AtomicPtr<Segment>,
    was_bound: AtomicBool,
    /// The results of `gex_TM_Pair`, by the other endpoint's index.
    pairs: [OnceLock<Box<Member>>; MAX],
}

static ENDPOINTS: [OnceLock<Box<Endpoint>>; MAX] = [const { OnceLock::new() }; _];

impl Endpoint {
    pub fn add(index: u16, flags: Flags) -> &'static Self {
        ENDPOINTS[usize::from(index)].get_or_init(|| {
            let (data, segment, was_bound) = Default::default();
            let pairs = [const { OnceLock::new() }; _];
            Box::new(Self { index, flags, data, segment, was_bound, pairs })
        })
    }

    #[inline]
    pub fn get(index: u16) -> Option<&'static Self> {
        Some(ENDPOINTS.get(usize::from(index))?.get()?)
    }

    /// The bound segment, unless it has been destroyed.
    #[inline]
    pub fn segment(&self) -> Option<&'static Segment> {
        // SAFETY: the pointer is cleared before its segment goes, and a program must not destroy a
        // segment that a call still uses.
        unsafe { self.segment.load(Ordering::Acquire).as_ref() }
    }

    /// Returns false if the endpoint has had a segment before.
    pub fn bind(&self, segment: &Segment) -> bool {
        let is_first = !self.was_bound.swap(true, Ordering::Relaxed);
        if is_first {
            self.segment.store(std::ptr::from_ref(segment).cast_mut(), Ordering::Release);
        }
        is_first
    }

    /// Unbinds `segment` from every endpoint.
    pub fn forget(segment: &Segment) {
        for endpoint in ENDPOINTS.iter().filter_map(OnceLock::get) {
            if endpoint.segment().is_some_and(|bound| std::ptr::eq(bound, segment)) {
                endpoint.segment.store(std::ptr::null_mut(), Ordering::Release);
                directory::unmap(endpoint.index);
            }
        }
    }
}

/// Tells the team of `member` about the segments of `endpoints`, and learns about theirs.
pub fn publish(call: &'static str, member: &Member, endpoints: &[Option<&Endpoint>]) {
    let endpoints = endpoints.iter().map(|&endpoint| valid(call, endpoint));
    let own: Vec<_> = endpoints
        .filter_map(|endpoint| Some(endpoint.segment()?.binding(endpoint.index)))
        .collect();
    for binding in member.team(call).all_gather_uneven(&own).or_fail(call) {
        directory::publish(binding);
    }
    // A rank that returns may send a long request at once, whose handler needs the sender's segment.
    member.team(call).sync().or_fail(call);
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_Create(
    made: Out<&Endpoint>,
    client: Option<&Client>,
    _capabilities: u32,
    flags: Flags,
) -> c_int {
    const CALL: &str = "gex_EP_Create";
    valid(CALL, client);
    let endpoint = job(CALL).new_endpoint().map_err(|cause| refuse(RESOURCE, CALL, cause));
    give_or_refuse(made, endpoint.map(|endpoint| Endpoint::add(endpoint.index(), flags)))
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_BindSegment(
    endpoint: Option<&Endpoint>,
    segment: Option<&Segment>,
    flags: Flags,
) -> c_int {
    const CALL: &str = "gex_EP_BindSegment";
    match (endpoint, segment, flags) {
        (Some(endpoint), Some(segment), 0) if endpoint.bind(segment) => OK,
        (Some(Endpoint { index, .. }), Some(_), 0) => {
            refuse(BAD_ARG, CALL, format_args!("endpoint {index} has been bound before"))
        }
        _ => refuse(BAD_ARG, CALL, "it takes an endpoint, a segment and no flags"),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_EP_PublishBoundSegment(
    member: Option<&Member>,
    endpoints: *const Option<&Endpoint>,
    count: usize,
    _flags: Flags,
) -> c_int {
    const CALL: &str = "gex_EP_PublishBoundSegment";
    measured!(CALL, {
        // SAFETY: `endpoints` has `count` handles, each null or a live endpoint.
        publish(CALL, valid(CALL, member), unsafe { items(endpoints, count) });
        OK
    })
}

#[unsafe(no_mangle)]
extern "C" fn gex_Segment_QueryBound(
    member: Option<&Member>,
    rank: u32,
    address: Out<usize>,
    local: Out<*mut u8>,
    len: Out<usize>,
) -> c_int {
    const CALL: &str = "gex_EP_QueryBoundSegmentNB";
    let peer = valid(CALL, member).peer(CALL, rank);
    let Some(bound) = directory::binding(peer) else { return 1 };
    give(address, bound.address);
    give(len, bound.len);
    if local.is_some() {
        give(local, directory::local_address(CALL, peer).unwrap_or_default());
    }
    OK
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_QueryBoundSegmentNB(
    member: Option<&Member>,
    rank: u32,
    address: Out<usize>,
    local: Out<*mut u8>,
    mut len: Out<usize>,
    _flags: Flags,
) -> Handle {
    give(len.as_deref_mut(), 0);
    gex_Segment_QueryBound(member, rank, address, local, len);
    Handle::DONE
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_Pair(endpoint: Option<&'static Endpoint>, remote: u16) -> &'static Member {
    const CALL: &str = "gex_TM_Pair";
    let endpoint = valid(CALL, endpoint);
    let Some(pair) = endpoint.pairs.get(usize::from(remote)) else {
        fail(
            CALL,
            format_args!("endpoint index {remote} is not below GASNET_MAXEPS, which is {MAX}"),
        );
    };
    pair.get_or_init(|| Box::new(Member::pair(endpoint, remote)))
}

client_data!(Endpoint: gex_EP_QueryCData, gex_EP_SetCData);
queries! { Endpoint, |endpoint|
    gex_EP_QuerySegment -> Option<&'static Segment> = endpoint.segment();
    gex_EP_QueryIndex -> u16 = endpoint.index;
    gex_EP_QueryClient -> &'static Client = client("GASNet");
    gex_EP_QueryFlags -> Flags = endpoint.flags;
}
