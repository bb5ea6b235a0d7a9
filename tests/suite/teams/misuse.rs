//! Members who disagree, or pass bad arguments.

use anyhow::Result;
use nix::sys::resource::{Resource, setrlimit};
use weft::team::{Call, Datatype, Op, Routine};
use weft::{Error, Job};

/// Rank 2 is the odd one out. Every rank gets the same error, and the team goes on.
pub fn mismatches(job: &Job) -> Result<()> {
    let (world, odd) = (job.world(), job.rank().0 == 2);
    let (size, own_size) = (job.size(), job.size() - usize::from(odd));
    let expect = |result: weft::Result<()>, parts: &[&str]| {
        let Err(Error::Mismatch(text)) = result else { panic!("{result:?} for {parts:?}") };
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
        assert_eq!(
            world.all_gather_uneven(text.as_bytes()).unwrap(),
            text.repeat(job.size()).as_bytes()
        );
    };
    let sum = |value| world.all_reduce_value(value, Op::Sum).map(drop);

    let result = if odd { world.sync() } else { sum(1) };
    expect(result, &["on the routine", "called all_reduce_value", "rank 2 called sync"]);
    let result = world.broadcast_value(odd.into(), 1).map(drop);
    expect(
        result,
        &["on the root", "broadcast_value with 0", "rank 2 called broadcast_value with 1"],
    );
    let result = world.scan_value(1, if odd { Op::Max } else { Op::Min }).map(drop);
    expect(result, &["on the operator", "with Min", "rank 2 called scan_value with Max"]);
    let result = if odd { world.all_reduce_value(1f32, Op::Sum).map(drop) } else { sum(1i32) };
    expect(result, &["on the type", "with i32", "rank 2 called all_reduce_value with f32"]);

    // These take different numbers of rounds, which segments enter without waiting.
    let mut data = job.segment::<u64>(if odd { 300_000 } else { 2000 })?;
    data.store(0, 7)?;
    let result = world.all_reduce_in_place(&mut data, Op::Sum);
    expect(result, &["on the count", "with 2000", "rank 2 called all_reduce_in_place with 300000"]);
    assert_eq!(data.load(0)?, 7);

    let result = world.broadcast_value(if odd { 99 } else { 0 }, 1).map(drop);
    expect(result, &[&format!("rank 2 called broadcast_value with root 99, in a team of {size}")]);
    let result = world.all_reduce_value(1.0, Op::Xor).map(drop);
    expect(result, &["operator Xor, which its type does not have"]);
    let result = world.all_gather(&[1], &mut vec![0; own_size]);
    expect(
        result,
        &[
            "rank 2 called all_gather with a destination of",
            &format!("{} elements, not {size}", size - 1),
        ],
    );
    let result = world.run(Routine::AllGatherUneven, &[1], &mut vec![0; own_size]);
    expect(result, &[&format!("rank 2 called run with room for {} of {size} elements", size - 1)]);
    let result = world.permute_value(if odd { 0 } else { world.index() }, 1).map(drop);
    expect(result, &["ranks 0 and 2 both called permute_value with target 0"]);
    expect(world.allocate::<u8>(1 + usize::from(odd)).map(drop), &["on the count", "allocate"]);

    let mut cell = 0u8;
    let (source, dest) = (&raw const cell, if odd { std::ptr::null_mut() } else { &raw mut cell });
    let routine = Routine::AllReduce { op: Op::Or };
    let call = Call { name: "raw", routine, datatype: Datatype::BYTE, source, dest, count: 1 };
    // SAFETY: each pointer is null or to one byte.
    expect(unsafe { world.start_raw(call) }.wait(), &["rank 2 called raw with a null destination"]);
    Ok(())
}

/// Rank 1 starts gets from rank 2, and then cannot map the memory of its neighbour, rank 0. Another
/// thread takes the answers all the while, and must not store them into the call's freed buffer.
pub fn fails_with_gets_in_flight() -> Result<()> {
    const LEN: usize = 3 << 19;
    let job = Job::join()?;
    let (world, source, mut dest) = (job.world(), vec![1u8; 2 * LEN], vec![0; 2 * LEN]);
    let strided = Routine::AllToAllStrided { source_stride: 2, dest_stride: 2 };
    world.run(strided.clone(), &source, &mut dest)?;
    if job.rank().0 == 0 {
        // Of all that the second call reads, only this segment is new to rank 1.
        return Ok(world.all_to_all(&job.segment(LEN)?, &mut dest[..LEN])?);
    } else if job.rank().0 == 1 {
        setrlimit(Resource::RLIMIT_NOFILE, 3, 3)?;
    }
    let result = std::thread::scope(|scope| {
        scope.spawn(|| while job.relax().is_ok() {});
        world.run(strided, &source, &mut dest)
    });
    println!("rank {} has survived", job.rank());
    Ok(result?)
}

pub fn barrier_without_rank_1(job: &Job) -> Result<()> {
    if job.rank().0 != 1 {
        job.barrier()?;
    }
    Ok(())
}

/// Rank 1 has never heard of the team.
pub fn team_without_rank_1(job: &Job) -> Result<()> {
    if job.rank().0 != 1 {
        job.world().duplicate()?.sync()?;
    }
    Ok(())
}
