//! Attaching, segments and leaving, and each way in which a request can be wrong.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use nix::sys::memfd::{MFdFlags, memfd_create};
use weft_proto::control::attach::{
    self, Answer, Ask, Attach, Leave, OpenSegment, Request, WithdrawSegment,
};
use weft_proto::{SegmentId, VERSION};
use weft_tests::{Bed, Result, Route, Suite, bail, ensure};

use super::raw::{self, Raw, add_segment, attach_as, memfd};

pub fn cases(suite: &mut Suite) {
    suite.test("lifecycle", lifecycle).routes(Route::ALL);
    suite.test("home_without_ranks", home_without_ranks).routes(&[Route::TcpMio]);
    suite.test("negotiation", negotiation).routes(&[Route::Node, Route::TcpMio]);
    suite.test("bad_attach", bad_attach);
    suite.test("segments", segments);
    suite.test("deaf_client", deaf_client);
}

fn lifecycle(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(2)?;
    let (launcher, ticket) = Raw::launcher(&daemons[0])?;
    // Rank 0 is away from the home, so the home is node 1.
    let places = [daemons.len() - 1, 0, daemons.len() - 1];
    let ranks = (0..3).map(|rank| Raw::attach(&daemons[places[rank]], &ticket, rank as u32, 3));
    let ranks = ranks.collect::<Result<Vec<_>>>()?;
    launcher.welcome()?;
    for rank in &ranks {
        let (welcome, descriptors) = rank.welcome()?;
        let (fabric, nodes) = match bed.route {
            Route::Node => ("", [0u32, 0, 0]),
            route => (route.fabric(), [0, 1, 0]),
        };
        ensure!(welcome.fabric == fabric && descriptors.len() == 3, "{welcome:?}");
        let mut roster = [0; 12];
        File::from(descriptors[1].try_clone()?).read_exact_at(&mut roster, 0)?;
        ensure!(roster[..] == nodes.map(u32::to_le_bytes).concat(), "{roster:?}");
        rank.granted(add_segment(1, 4096), &[memfd(4096)?.as_fd()])?;
    }
    ranks.iter().try_for_each(Raw::leave)?;
    ensure!(launcher.receive()?.0.is_none(), "the launcher hears of the good end");
    ensure!(ranks[0].verdict()?.is_none());
    Ok(())
}

fn home_without_ranks(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(3)?;
    for nodes in [1, 2] {
        let (launcher, ticket) = Raw::launcher(&daemons[0])?;
        raw::job(&daemons[1..=nodes], &ticket, 2)?.iter().try_for_each(Raw::leave)?;
        launcher.welcome()?;
        ensure!(launcher.receive()?.0.is_none());
    }
    Ok(())
}

/// One rank of release 0.1 holds every node's ranks to that release's protocols.
fn negotiation(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(2)?;
    for (offers, agreed) in [([1, 9], 1), ([0, 1], 0), ([1, 0], 0)] {
        let (ticket, mut ranks) = (daemons[0].ticket()?, Vec::new());
        for (rank, shards) in (0..).zip(offers) {
            let raw = Raw::connect(&daemons[rank as usize % daemons.len()].socket)?;
            let attach = Attach { ticket: ticket.clone(), rank, size: 2, name: "".into(), shards };
            raw.send(Ask::Attach(attach), &[raw.queue.as_fd()])?;
            ranks.push(raw);
        }
        for rank in &ranks {
            let (welcome, _) = rank.welcome()?;
            ensure!(welcome.shards == agreed, "{offers:?} gave {welcome:?}");
        }
        ranks.iter().try_for_each(Raw::leave)?;
    }
    Ok(())
}

fn bad_attach(bed: &Bed) -> Result<()> {
    let daemon = bed.daemon(0, &[])?;
    let ticket = daemon.ticket()?;
    let first = Raw::attach(&daemon, &ticket, 0, 2)?;
    first.refused(Ask::Leave(Leave {}), &[], "has not been answered")?;

    let raw = Raw::connect(&daemon.socket)?;
    let queue = [raw.queue.as_fd()];
    let zeros = "0".repeat(32);
    for (ask, cause) in [
        (attach_as("nonsense", 1, 2), "a ticket is 32 hexadecimal digits"),
        (attach_as(&format!("{zeros}@local"), 1, 2), "no job of user"),
        (attach_as(&format!("{zeros}@127.0.0.1:1"), 1, 2), "serves its own machine alone"),
        (attach_as(&ticket, 2, 2), "has no rank 2"),
        (attach_as(&ticket, 0, 0), "ranks, not 0"),
        (attach_as(&ticket, 1, u32::MAX), "ranks, not 4294967295"),
        (attach_as(&ticket, 1, 3), "expects 3 ranks, but the job has 2"),
        (attach_as(&ticket, 0, 2), "rank 0 has already attached"),
        (add_segment(1, 8), "has not attached"),
    ] {
        raw.refused(ask, &queue, cause)?;
    }
    let good = || attach_as(&ticket, 1, 2);
    let unsealed = memfd_create(c"unsealed", MFdFlags::MFD_CLOEXEC)?;
    raw.refused(good(), &[], "one descriptor, not 0")?;
    raw.refused(good(), &[queue[0], queue[0]], "one descriptor, not 2")?;
    raw.refused(good(), &[unsealed.as_fd()], "not a memfd sealed")?;
    raw.refused(good(), &[File::open("/dev/null")?.as_fd()], "not a memfd sealed")?;
    raw.refused(good(), &[memfd(4096)?.as_fd()], "a memfd of 4096 bytes")?;
    attach::send(&raw.socket, &Request { version: VERSION + 1, ask: Some(good()) }, &queue)?;
    raw.refusal("upgrade weftd")?;
    attach::send(&raw.socket, &Request { version: VERSION, ask: None }, &[])?;
    raw.refusal("does not know the request")?;

    // No refusal has changed anything.
    raw.send(good(), &queue)?;
    raw.welcome()?;
    first.welcome()?;
    raw.refused(good(), &queue, "already belongs to a job")
}

fn segments(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(1)?;
    let ranks = raw::job(&daemons, &daemons[0].ticket()?, 2)?;
    let (owner, neighbour) = (&ranks[0], &ranks[1]);
    let open = |rank, segment| Ask::OpenSegment(OpenSegment { rank, segment });
    let withdraw = |segment| Ask::WithdrawSegment(WithdrawSegment { segment });
    let memory = File::from(memfd(8192)?);
    memory.write_all_at(b"weft", 0)?;
    let (passed, next) = ([memory.as_fd()], SegmentId(1).successor().0);

    owner.refused(add_segment(1, 8193), &passed, "cannot be a segment of 8193")?;
    owner.refused(add_segment(0, 8), &passed, "still holds segment 0")?;
    owner.granted(add_segment(1, 5000), &passed)?;
    owner.refused(add_segment(next, 8), &passed, "still holds segment 1")?;
    owner.refused(withdraw(0), &[], "cannot be withdrawn")?;
    neighbour.refused(withdraw(1), &[], "freed or never made")?;
    neighbour.refused(open(7, 1), &[], "rank 7 is not on this node")?;
    owner.granted(withdraw(1), &[])?;
    owner.granted(add_segment(next, 5000), &passed)?;
    neighbour.refused(open(0, 1), &[], "freed or never made")?;

    // The segment outlasts its owner.
    owner.leave()?;
    neighbour.send(open(0, next), &[])?;
    let (Some(Answer::Opened(opened)), mut descriptors) = neighbour.receive()? else {
        bail!("the segment did not open")
    };
    let mut start = [0; 4];
    File::from(descriptors.remove(0)).read_exact(&mut start)?;
    ensure!((opened.owner_address, opened.len, &start) == (0x1000, 5000, b"weft"));
    Ok(())
}

fn deaf_client(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(1)?;
    let ranks = raw::job(&daemons, &daemons[0].ticket()?, 2)?;
    let open = || Ask::OpenSegment(OpenSegment { rank: 1, segment: 0 });
    ensure!((0..10_000).any(|_| ranks[0].send(open(), &[]).is_err()), "it is cut off");
    ranks[1].ended("rank 0")?;
    daemons[0].ticket().map(drop)
}
