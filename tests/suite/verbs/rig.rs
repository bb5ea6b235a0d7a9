//! Probe nodes on the guest's two devices, linked without daemons.

use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use weft_proto::Node;
use weft_proto::wire::record::Put;
use weft_tests::{Context, Result, ensure};
use weftd::doctor::ProbeNode;
use weftd::engine::Driver;
use weftd::fabric::NewLink;
use weftd::fabric::verbs::{Options, Verbs};

const PATIENCE: Duration = Duration::from_secs(100);
/// A variable that keeps the engines off io_uring.
pub const ON_MIO: &str = "TEST_ON_MIO";

pub fn devices() -> Result<[Verbs; 2]> {
    Ok([open("rxe0")?, open("rxe1")?])
}

pub fn open(device: &str) -> std::io::Result<Verbs> {
    Verbs::open(Some(device), &Options::default())
}

pub fn sockets() -> Result<[TcpStream; 2]> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    Ok([TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0])
}

pub fn probe_node(fabric: &Verbs, node: u32, nodes: u32, len: usize) -> Result<ProbeNode> {
    let driver = if std::env::var_os(ON_MIO).is_some() { Driver::Mio } else { Driver::detect() };
    let mut end = ProbeNode::new(fabric, driver, (Node(node), nodes), len)?;
    end.timeout = PATIENCE;
    Ok(end)
}

pub fn connect(a: &ProbeNode, b: &ProbeNode) -> Result<[Box<dyn NewLink>; 2]> {
    let (mut near, mut far) = (a.link()?, b.link()?);
    near.connect(&far.greeting())?;
    far.connect(&near.greeting())?;
    Ok([near, far])
}

/// Nodes 0 and 1 of a job of `nodes`, linked, each knowing the other's `len` bytes of data.
pub fn pair(fabrics: &[Verbs; 2], nodes: u32, len: usize) -> Result<[ProbeNode; 2]> {
    let mut ends =
        [probe_node(&fabrics[0], 0, nodes, len)?, probe_node(&fabrics[1], 1, nodes, len)?];
    for ((end, link), socket) in ends.iter().zip(connect(&ends[0], &ends[1])?).zip(sockets()?) {
        end.start(link, socket)?;
    }
    ends.iter_mut().try_for_each(ProbeNode::open_remote_data)?;
    Ok(ends)
}

pub fn put(end: &mut ProbeNode, offset: usize, data: &[u8]) -> Result<()> {
    Ok(end.submit(Put { to: ProbeNode::location(offset) }, data)?)
}

pub fn fault(end: &ProbeNode) -> Result<String> {
    Ok(end.await_fault().context("the job does not fail")?.to_string())
}

/// Keeps an engine from its work until the result is dropped, so that it finds all of it at once.
/// A send on the result returns once the engine is held.
pub fn hold(end: &ProbeNode) -> mpsc::SyncSender<()> {
    let (release, held) = mpsc::sync_channel(0);
    end.apply(move |_| {
        // Blocking on the channel would allocate.
        while held.try_recv() != Err(mpsc::TryRecvError::Disconnected) {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    });
    release
}

/// Waits until `condition` holds.
pub fn eventually(mut condition: impl FnMut() -> bool) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        ensure!(Instant::now() < deadline, "the condition never holds");
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// The sum of a counter of the kernel's over both devices.
pub fn device_counter(name: &str) -> Result<u64> {
    let read = |device| -> Result<u64> {
        let path = format!("/sys/class/infiniband/{device}/ports/1/hw_counters/{name}");
        Ok(std::fs::read_to_string(path)?.trim().parse()?)
    };
    // The kernel serves old values for 10 ms.
    std::thread::sleep(Duration::from_millis(20));
    Ok(read("rxe0")? + read("rxe1")?)
}
