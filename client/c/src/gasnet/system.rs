//! Queries about the job and its nodes.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::MaybeUninit;

use weft::{Peer, Rank};

use super::client::{Client, client};
use super::constants::{DEFER_THREADS, Flags};
use super::status::{BAD_ARG, OK, RESOURCE, refuse};
use super::{Out, directory, give, items_mut, valid};
use crate::runtime::{attached, job};

/// Programs log before they have initialized, so these two do not fail then.
#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryJobRank() -> u32 {
    attached().map_or(super::constants::RANK_INVALID, |job| job.rank().0)
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryJobSize() -> u32 {
    attached().map_or(0, |job| job.size() as u32)
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryNbrhdInfo(ranks: Out<*const Rank>, count: Out<u32>, index: Out<u32>) {
    let job = job("gex_System_QueryNbrhdInfo");
    let neighbours = job.roster().ranks_on(job.node());
    give(ranks, neighbours.as_ptr());
    give(count, neighbours.len() as u32);
    give(index, neighbours.partition_point(|&rank| rank < job.rank()) as u32);
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryMyPosition(
    neighbourhoods: Out<u32>,
    neighbourhood: Out<u32>,
    hosts: Out<u32>,
    host: Out<u32>,
) {
    let job = job("gex_System_QueryMyPosition");
    for (count, own) in [(neighbourhoods, neighbourhood), (hosts, host)] {
        give(count, job.roster().nodes() as u32);
        give(own, job.node().0);
    }
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryProgressThreads(
    client: Option<&Client>,
    count: Out<c_uint>,
    threads: *mut c_void,
    flags: Flags,
) -> c_int {
    const CALL: &str = "gex_System_QueryProgressThreads";
    if count.is_none() || threads.is_null() || flags != 0 {
        return refuse(BAD_ARG, CALL, "it takes two pointers and no flags");
    }
    if valid(CALL, client).flags & DEFER_THREADS == 0 {
        return refuse(RESOURCE, CALL, "the client was made without GEX_FLAG_DEFER_THREADS");
    }
    give(count, 0);
    OK
}

/// Fills a table of `count` entries, or fewer if the job has fewer ranks.
unsafe fn for_each_rank<T>(
    call: &str,
    table: *mut T,
    count: c_int,
    entry: impl Fn(Peer) -> T,
) -> c_int {
    let Ok(count @ 1..) = usize::try_from(count) else {
        return refuse(BAD_ARG, call, format_args!("the table has {count} entries"));
    };
    // SAFETY: `table` has room for `count` entries.
    let table = unsafe { items_mut(table.cast::<MaybeUninit<T>>(), count) };
    for (slot, rank) in table.iter_mut().zip(job(call).ranks()) {
        slot.write(entry(rank.into()));
    }
    OK
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnet_getSegmentInfo(table: *mut [usize; 2], count: c_int) -> c_int {
    let extent = |peer| directory::binding(peer).map_or([0; 2], |bound| [bound.address, bound.len]);
    // SAFETY: `table` has room for `count` entries.
    unsafe { for_each_rank("gasnet_getSegmentInfo", table, count, extent) }
}

/// `gasnet_nodeinfo_t`.
#[repr(C)]
struct NodeInfo {
    host: u32,
    neighbourhood: u32,
    /// From the owner's address of its segment to this process's.
    offset: usize,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnet_getNodeInfo(table: *mut NodeInfo, count: c_int) -> c_int {
    const CALL: &str = "gasnet_getNodeInfo";
    let describe = |peer: Peer| {
        let node = job(CALL).roster().node_of(peer.rank).unwrap_or_default().0;
        let addresses = directory::local_address(CALL, peer).zip(directory::binding(peer));
        let offset = addresses.map_or(0, |(local, bound)| local.addr().wrapping_sub(bound.address));
        NodeInfo { host: node, neighbourhood: node, offset }
    };
    // SAFETY: `table` has room for `count` entries.
    unsafe { for_each_rank(CALL, table, count, describe) }
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_getMaxLocalSegmentSize() -> usize {
    super::segment::size_limit(job("gasnet_getMaxLocalSegmentSize"))
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_getMaxGlobalSegmentSize() -> usize {
    client("gasnet_getMaxGlobalSegmentSize").largest_segment
}
