//! Clients that break the rules.

use std::fs::{self, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use nix::fcntl::{FallocateFlags, fallocate};
use weft_proto::control::attach::{Ask, OpenSegment};
use weft_proto::shm::mapping::Mapping;
use weft_proto::shm::queue;
use weft_proto::wire::record::{self, Body, Header, Location, Put};
use weft_proto::{Rank, SegmentId};
use weft_tests::{Bed, Context, Daemon, Program, Result, Route};

use super::rogue::{REPLY, Rogue};
use crate::control::raw::{self, Raw};

pub fn break_the_rules(bed: &Bed, daemons: &[Daemon], victim: &Program) -> Result<()> {
    let rounds = if bed.route == Route::Verbs { 1 } else { 20 };
    for seed in 0..rounds {
        fills_its_queue(daemons, seed).with_context(|| format!("filling, seed {seed}"))?;
        rewrites_its_queue(daemons, seed).with_context(|| format!("rewriting, seed {seed}"))?;
    }
    if bed.route == Route::Node {
        names_foreign_memory_on_its_node(daemons)?;
    } else {
        names_foreign_memory(daemons)?;
        punches_holes(bed, daemons)?;
    }
    // Only the guest is sure to have root, who can become another user.
    if bed.route == Route::Verbs {
        presents_a_stolen_ticket(bed, daemons, victim)?;
    }
    Ok(())
}

fn fills_its_queue(daemons: &[Daemon], seed: u64) -> Result<()> {
    let (rogue, mut noise) = (Rogue::new(daemons)?, vec![0; queue::STAGING_AT]);
    Rng::with_seed(seed).fill(&mut noise);
    rogue.memory.bytes().write(0, &noise);
    rogue.ring()?;
    rogue.await_end(daemons, "the queue of rank 0 is corrupt")
}

/// One thread streams commands while another changes bits of them, and of the rings' positions.
fn rewrites_its_queue(daemons: &[Daemon], seed: u64) -> Result<()> {
    let mut rogue = Rogue::new(daemons)?;
    let (memory, other) = (Mapping::new(&rogue.ranks[0].queue)?, rogue.ranks.remove(1));
    let over = AtomicBool::new(false);
    let verdict = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = Rng::with_seed(seed);
            while !over.load(Relaxed) {
                let reach = if random.u32(..64) == 0 { 1024 } else { queue::STAGING_AT };
                memory.bytes().write(random.usize(..reach), &[1 << random.u32(..8)]);
            }
        });
        scope.spawn(|| {
            let to = Location::at(SegmentId::QUEUE, queue::STAGING_AT as u64);
            while !over.load(Relaxed) && rogue.submit(Put { to }, &[7; 64]).is_ok() {
                std::hint::spin_loop();
            }
        });
        let verdict = other.ended("");
        over.store(true, Relaxed);
        verdict
    })?;
    daemons[0].process.await_output(&verdict.reason).map(drop)
}

/// The witness's rank 1 has a segment 1 on the same daemon. This job's rank 1 has none.
fn names_foreign_memory(daemons: &[Daemon]) -> Result<()> {
    let foreign = Location::at(SegmentId(1), 8);
    let own =
        record::BulkOrigin::new(Location::at(SegmentId::QUEUE, queue::STAGING_AT as u64), 4096);
    let bulk =
        record::Bulk { target: record::BulkTarget::new(foreign, 0), origin: own, reply: REPLY };
    let beyond = Location::at(SegmentId::QUEUE, queue::LEN as u64);
    type Trespass<'a> = &'a dyn Fn(&mut Rogue) -> Result<()>;
    let bodiless = Header { kind: Put::KIND, len: 8, rank: Rank(1) };
    let trespasses: [(Trespass, _); 5] = [
        // Its own daemon passes this on, so the other gets a malformed frame.
        (&|rogue| rogue.submit_raw(bodiless, &[]), "a peer node sent a malformed record"),
        (&|rogue| rogue.submit(Put { to: foreign }, &[0xff; 4096]), "segment 1 of rank 1"),
        (&|rogue| rogue.submit(record::Write { bulk }, &[]), "segment 1 of rank 1"),
        (&|rogue| rogue.submit(record::Read { bulk }, &[]), "segment 1 of rank 1"),
        (&|rogue| rogue.submit(Put { to: beyond }, &[0xff; 8]), "leaves that segment"),
    ];
    trespasses.into_iter().try_for_each(|(trespass, cause)| {
        let mut rogue = Rogue::new(daemons)?;
        trespass(&mut rogue)?;
        rogue.await_end(daemons, cause)
    })
}

/// Here a rank reaches memory only by the descriptors that it is given.
fn names_foreign_memory_on_its_node(daemons: &[Daemon]) -> Result<()> {
    let mut rogue = Rogue::new(daemons)?;
    let open = Ask::OpenSegment(OpenSegment { rank: 1, segment: 1 });
    rogue.ranks[0].refused(open, &[], "segment 1 of rank 1 was freed or never made")?;
    rogue.submit(Put { to: Location::at(SegmentId(1), 8) }, &[0xff; 4096])?;
    rogue.await_end(daemons, "the queue of rank 0 is corrupt")
}

/// A hole in a registered segment loses that job's data, and does no more.
fn punches_holes(bed: &Bed, daemons: &[Daemon]) -> Result<()> {
    const LEN: usize = 64 << 10;
    let (mut rogue, segment) = (Rogue::new(daemons)?, raw::memfd(LEN)?);
    rogue.ranks[1].granted(raw::add_segment(1, LEN as u64), &[segment.as_fd()])?;
    for offset in (0..LEN as u64).step_by(8192) {
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        rogue.submit(Put { to: Location::at(SegmentId(1), offset) }, &[1; 8192])?;
        fallocate(&segment, hole, 0, LEN as i64)?;
        rogue.ping(bed)?;
    }
    rogue.ranks.iter().try_for_each(Raw::leave)
}

fn presents_a_stolen_ticket(bed: &Bed, daemons: &[Daemon], victim: &Program) -> Result<()> {
    for daemon in daemons {
        fs::set_permissions(&daemon.socket, Permissions::from_mode(0o666))?;
    }
    // One thief is at the job's home, and one on another node.
    for mut thief in bed.ranks(daemons, victim, 2)? {
        bed.run(thief.arg("stranger"))?.failed()?.has("no job of user 65534")?;
    }
    Ok(())
}
