//! What operations cost, counted, since Soft-RoCE says nothing about speed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::mpsc;

use weft_proto::wire::record::{MAX_DATA, Read, Write};
use weft_tests::{Bed, Result, Signal};
use weftd::doctor::ProbeNode;
use weftd::fabric::verbs::{Costs, Options, Verbs, ports};

use super::rig::{devices, eventually, hold, pair, put};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: `layout` has a size above zero, as every caller of `alloc` guarantees.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `alloc` above, and so from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The allocations of an end's engine, and its fabric's costs once it has come to rest.
fn spent(end: &ProbeNode, fabric: &Verbs) -> Result<(u64, Costs)> {
    let event_polls = fabric.costs().event_polls;
    let (tell, told) = mpsc::sync_channel(1);
    end.apply(move |_| {
        tell.try_send(ALLOCATIONS.get()).unwrap();
        Ok(())
    });
    let mut allocations = None;
    // Blocking on the channel would have the engine allocate to wake us.
    eventually(|| {
        allocations = allocations.or(told.try_recv().ok());
        allocations.is_some() && fabric.costs().event_polls > event_polls
    })?;
    Ok((allocations.unwrap(), fabric.costs()))
}

pub fn sixteen_small_operations_in_a_stream_cost_at_most_a_doorbell_and_a_completion(
    _: &Bed,
) -> Result<()> {
    const PUTS: u64 = 50_000;
    let fabrics = devices()?;
    let [mut a, b] = pair(&fabrics, 2, 8 * PUTS as usize)?;
    for index in 0..PUTS {
        put(&mut a, 8 * index as usize, &index.to_le_bytes())?;
    }
    a.quiet(0)?;
    assert!(b.read(0, 8 * PUTS as usize).into_iter().eq((0..PUTS).flat_map(u64::to_le_bytes)));
    let costs = [spent(&a, &fabrics[0])?.1, spent(&b, &fabrics[1])?.1];
    assert!(costs[0].frame_bytes >= 32 * PUTS, "the costs are complete");
    // The registered frames hold more than half of this stream, even if none came back in time.
    assert!(2 * costs[0].copied_bytes < costs[0].frame_bytes, "frames are built in place");
    println!("{PUTS} small puts: {costs:?}");
    assert!(16 * (costs[0].doorbells + costs[1].doorbells) <= PUTS, "{costs:?}");
    assert!(16 * (costs[0].completions + costs[1].completions) <= PUTS, "{costs:?}");
    Ok(())
}

pub fn bulk_operations_cost_no_allocation_no_copy_and_nothing_at_the_target(_: &Bed) -> Result<()> {
    const LEN: usize = 16 << 10;
    const PAIRS: usize = 100;
    let fabrics = devices()?;
    let [mut a, b] = pair(&fabrics, 2, 2 * LEN)?;
    let mut burst = || -> Result<_> {
        let release = hold(&a);
        for _ in 0..PAIRS {
            a.submit(Write { bulk: a.bulk(0, 0, LEN, false) }, &[])?;
            a.submit(Read { bulk: a.bulk(LEN, LEN, LEN, false) }, &[])?;
        }
        drop(release);
        a.await_answers(2 * PAIRS)?;
        Ok((spent(&a, &fabrics[0])?, spent(&b, &fabrics[1])?.1))
    };
    let ((allocations_before, before), target_before) = burst()?;
    let ((allocations, after), target) = burst()?;
    println!("{} bulk operations: from {before:?} to {after:?}", 2 * PAIRS);
    assert_eq!(allocations, allocations_before);
    assert_eq!(after.frame_bytes, before.frame_bytes);
    assert_eq!(after.requests - before.requests, 2 * PAIRS as u64);
    assert!(after.doorbells - before.doorbells <= PAIRS as u64 / 2, "requests are chained");
    assert!(
        after.event_polls - before.event_polls <= PAIRS as u64,
        "system calls are made only at rest"
    );
    assert_eq!(target.completions, target_before.completions);
    Ok(())
}

pub fn a_peer_in_use_borrows_credits_among_a_hundred_nodes(_: &Bed) -> Result<()> {
    let fabrics = devices()?;
    let [mut a, _b] = pair(&fabrics, 100, MAX_DATA)?;
    for _ in 0..8 {
        let release = hold(&a);
        (0..16).try_for_each(|_| put(&mut a, 0, &[1; MAX_DATA]))?;
        drop(release);
        a.quiet(0)?;
    }
    let most = spent(&a, &fabrics[0])?.1.most_frames_in_flight;
    println!("frames in flight to one of 99 peers: {most}");
    let port = ports(&Options::default()).into_iter().flatten().next().expect("there is a port");
    let shares_receives = !port.try_queue_pair()?.contains("no shared");
    assert!(if shares_receives { (4..=32).contains(&most) } else { most == 2 });
    Ok(())
}

/// The kernel's view of an engine that has a send queue's worth of work.
pub fn a_busy_engines_only_system_calls_are_soft_roces_doorbells(bed: &Bed) -> Result<()> {
    const LEN: usize = 4096;
    const PAIRS: usize = 64;
    const CHAIN: usize = 32;
    let fabrics = devices()?;
    let [mut a, mut b] = pair(&fabrics, 2, 2 * LEN)?;
    let (tell, told) = mpsc::channel();
    a.apply(move |_| {
        tell.send(nix::unistd::gettid()).unwrap();
        Ok(())
    });
    let engine = told.recv()?.to_string();
    let release = hold(&a);
    release.send(())?;
    // At rest the engine asked to be told of the next completion, and may take a call to hear of it.
    // So that completion comes first: a frame, which has arrived once the write behind it has.
    put(&mut b, 0, &[1; 8])?;
    b.submit(Write { bulk: b.bulk(LEN, LEN, LEN, false) }, &[])?;
    b.await_answers(1)?;
    let strace = bed.spawn(bed.command("strace").args(["-y", "-p", &engine]))?;
    strace.await_output("attached")?;
    for _ in 0..PAIRS {
        a.submit(Write { bulk: a.bulk(0, 0, LEN, false) }, &[])?;
        a.submit(Read { bulk: a.bulk(LEN, LEN, LEN, false) }, &[])?;
    }
    drop(release);
    // A rank that slept for its answers would have to be woken.
    eventually(|| fabrics[0].costs().requests >= 2 * PAIRS as u64)?;
    strace.signal(Signal::SIGINT)?;
    let trace = strace.wait()?.stderr;

    let is_doorbell = |call: &&str| call.starts_with("write(") && call.contains("uverbs");
    let calls = trace.lines().skip_while(|call| !is_doorbell(call));
    let doorbells = calls.take_while(is_doorbell).count();
    assert!(doorbells >= 2 * PAIRS / CHAIN, "another call came between the doorbells: {trace}");
    Ok(a.await_answers(2 * PAIRS)?)
}
