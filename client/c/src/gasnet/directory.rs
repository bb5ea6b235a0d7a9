//! Which segment each endpoint of the job has bound, and the window on it.
//!
//! An endpoint binds once, so an entry is written once and read with no lock. The header reads the
//! shortcut with which an entry starts, and copies by itself if that says that the segment is mapped.

use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};
use weft::directory::LazyWindow;
use weft::{Address, Peer, Place, Window};

use super::endpoint::Endpoint;
use crate::runtime::{OrFail, fail, is_on_node, job};

/// A bound segment, as its owner publishes it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Binding {
    /// Its first byte.
    pub start: Address,
    /// Where the owner has it.
    pub address: usize,
    pub len: usize,
    pub endpoint: usize,
}

/// `struct weft_gex_mapping`, and the rest of what is known about one endpoint.
#[derive(Default)]
#[repr(C)]
pub struct Entry {
    /// For this rank's own segment only the shortcut is used, since the segment owns its window.
    window: LazyWindow,
    binding: OnceLock<Binding>,
}

static ENTRIES: [OnceLock<Box<[Entry]>>; weft::Endpoint::MAX] = [const { OnceLock::new() }; _];

/// The entries of every rank's endpoint `index`.
#[inline]
pub fn entries(index: u16) -> &'static [Entry] {
    let make = || job("GASNet").ranks().map(|_| Entry::default()).collect();
    ENTRIES[usize::from(index)].get_or_init(make)
}

#[inline]
fn entry(peer: Peer) -> &'static Entry {
    &entries(peer.endpoint)[peer.rank.index()]
}

pub fn publish(binding: Binding) -> &'static Binding {
    entries(binding.endpoint as u16)[binding.start.rank.index()].binding.get_or_init(|| binding)
}

/// Stops the header from copying into the segment of this rank's `endpoint`.
pub fn unmap(endpoint: u16) {
    entry(Peer { rank: job("GASNet").rank(), endpoint }).window.shortcut.close();
}

/// The binding of `peer`, if that has been published or is this rank's own.
#[inline]
pub fn binding(peer: Peer) -> Option<&'static Binding> {
    entry(peer).binding.get().or_else(|| {
        let own = Endpoint::get(peer.endpoint).filter(|_| peer.rank == job("GASNet").rank())?;
        Some(publish(own.segment()?.binding(peer.endpoint)))
    })
}

/// Where this process has the segment of `peer`, if that has one and is on this node.
pub fn local_address(call: &str, peer: Peer) -> Option<*mut u8> {
    let (bound, window) = is_on_node(job(call), peer.rank).then(|| open(call, peer))??;
    Some(window.as_ptr()?.wrapping_add(bound.start.offset as usize))
}

#[inline]
fn open(call: &str, peer: Peer) -> Option<(&'static Binding, &'static Window)> {
    let bound = binding(peer)?;
    Some((bound, entry(peer).window.get().or_else(|| open_anew(call, peer, bound))?))
}

fn open_anew(call: &str, peer: Peer, bound: &Binding) -> Option<&'static Window> {
    let (job, entry) = (job(call), entry(peer));
    let part = bound.start.offset as usize..bound.start.offset as usize + bound.len;
    if peer.rank != job.rank() {
        let open = || job.window(peer.rank, bound.start.segment).or_fail(call);
        return Some(entry.window.get_or_open(part, open));
    }
    let window = Endpoint::get(peer.endpoint)?.segment()?.window();
    // SAFETY: an endpoint binds one segment, which has `unmap` called before it goes.
    unsafe { entry.window.shortcut.open_part(window, part) };
    Some(window)
}

/// The place of `len` bytes that `peer` has at `address`. They must lie in its bound segment.
#[inline]
pub fn place(call: &str, peer: Peer, address: usize, len: usize) -> Place<'static> {
    let Some((bound, window)) = open(call, peer) else { unbound(call, peer) };
    let offset = address.wrapping_sub(bound.address);
    if offset > bound.len || len > bound.len - offset {
        outside(call, peer, bound, address, len);
    }
    window.at(bound.start.offset as usize + offset)
}

#[cold]
fn unbound(call: &str, Peer { rank, endpoint }: Peer) -> ! {
    fail(
        call,
        format_args!("endpoint {endpoint} of rank {rank} has no segment, or has not published it"),
    )
}

#[cold]
fn outside(call: &str, peer: Peer, bound: &Binding, address: usize, len: usize) -> ! {
    let (Peer { rank, endpoint }, start, end) = (peer, bound.address, bound.address + bound.len);
    fail(
        call,
        format_args!(
            "{len} bytes at address {address:#x} are outside the segment of endpoint {endpoint} of \
             rank {rank}, which spans {start:#x}..{end:#x}"
        ),
    )
}
