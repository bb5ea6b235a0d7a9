//! Collectives beside each other, and beside computation.

use std::time::{Duration, Instant};

use anyhow::Result;
use weft::team::{Op, Routine};
use weft::{GlobalPtr, Job};

/// Each thread has a team that leaves one rank out.
pub fn threads(job: &Job) -> Result<()> {
    let without =
        |out| job.world().subset(&(0..job.size()).filter(|&it| it != out).collect::<Vec<_>>());
    let teams = (0..job.size()).map(without).collect::<weft::Result<Vec<_>>>()?;
    std::thread::scope(|scope| {
        for team in teams.iter().flatten() {
            scope.spawn(move || {
                for round in 0..200u64 {
                    let len = if round % 10 == 0 { 3000 } else { 2 };
                    let sum = Routine::AllReduce { op: Op::Sum };
                    let pending = team.start(sum, vec![team.id() ^ round; len], vec![0; len]);
                    let root = round as usize % team.size();
                    assert_eq!(team.broadcast_value(root, team.index()).unwrap(), root);
                    let expected = (team.id() ^ round).wrapping_mul(team.size() as u64);
                    assert_eq!(pending.wait().unwrap().1, vec![expected; len]);
                }
            });
        }
    });
    Ok(())
}

/// More calls under way than the daemon holds, which a wait for something else advances.
pub fn in_flight(job: &Job) -> Result<()> {
    let (world, other) = (job.world(), job.world().duplicate()?);
    let routine = |call: usize| match call % 100 {
        99 => Routine::Scan { op: Op::Max },
        _ => Routine::Broadcast { root: call % world.size() },
    };
    let start = |call| world.start(routine(call), [call + world.index()], [0]);
    let mut pending: Vec<_> = (0..3000).map(start).collect();
    drop(world.start_sync());
    // Only rank 0 waits for its calls before the barrier, which the others must advance from there.
    if world.index() == 0 {
        while !pending[2999].test() {
            job.relax()?;
        }
    }
    other.sync()?;
    while let Some(last) = pending.pop() {
        let call = pending.len();
        let from = if call % 100 == 99 { world.index() } else { call % world.size() };
        assert_eq!(last.wait()?.1, [call + from]);
    }
    Ok(())
}

/// A rank that is quick to leave a closing barrier does not take the slow ones for deserters.
pub fn closings(job: &Job) -> Result<()> {
    let team = job.world().duplicate()?;
    for _ in 0..200 {
        job.conclude("finalize")?;
        team.sync()?;
    }
    Ok(())
}

/// The result arrives while no rank calls Weft.
pub fn offload(job: &Job) -> Result<()> {
    let (world, size) = (job.world(), job.size() as u32);
    let lengths = if job.fabric() == Some("verbs") { [3, 30_000] } else { [3, 700_000] };
    let mut started = Vec::new();
    for len in lengths {
        let (source, dest) = (job.segment::<u32>(len)?, job.segment::<u32>(len)?);
        source.write(0, &vec![job.rank().0 + 1; len])?;
        let last = job.open(dest.ptr().skip(len - 1))?;
        let barrier = world.start_sync();
        started.push((
            last,
            barrier,
            world.start(Routine::AllReduce { op: Op::Sum }, source, dest),
        ));
    }
    let (sum, deadline) = (size * (size + 1) / 2, Instant::now() + Duration::from_secs(60));
    for (last, ..) in &started {
        let cell = last.at(0).as_ptr().unwrap();
        // SAFETY: the window keeps the element mapped.
        while unsafe { cell.read_volatile() } != sum {
            assert!(Instant::now() < deadline, "the reduction needs the rank's help");
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    for (_, barrier, pending) in started {
        barrier.wait()?;
        assert!(pending.wait()?.1.to_vec().iter().all(|&element| element == sum));
    }
    Ok(())
}

/// The safe interface, each function once.
pub fn values(job: &Job) -> Result<()> {
    let (world, me, size) = (job.world(), job.rank().index(), job.size());
    let (all, total): (Vec<usize>, usize) = ((0..size).collect(), (0..size).sum());
    assert_eq!(world.gather_value(1, me)?, (me == 1).then(|| all.clone()));
    assert_eq!(world.scatter_value(2, if me == 2 { &all } else { &[] })?, me);
    assert_eq!(world.permute_value((me + 1) % size, me)?, (me + size - 1) % size);
    assert_eq!(world.reduce_value(0, me as f64, Op::Sum)?, (me == 0).then_some(total as f64));
    assert_eq!(world.all_reduce_value(me, Op::LogicalOr)?, 1);
    assert_eq!(world.scan_value(1u8, Op::Sum)?, me as u8 + 1);
    let uneven: Vec<usize> = (0..size).flat_map(|index| vec![index; index]).collect();
    assert_eq!(world.all_gather_uneven(&vec![me; me])?, uneven);

    let (mut one, mut many) = ([0], vec![0; size]);
    world.all_to_all(&vec![me; size], &mut many)?;
    assert_eq!(many, all);
    world.scatter(0, &many, &mut one)?;
    world.exclusive_scan(&one.clone(), &mut one, Op::Sum)?;
    assert_eq!(one, [(0..me).sum::<usize>()]);

    let mut array = world.allocate::<usize>(size)?;
    let theirs: GlobalPtr<usize> = world.broadcast_value(size - 1, array.ptr())?;
    assert_eq!(theirs.address(), array.on(size - 1).address());
    job.put(job.open(theirs)?.at(me), &[me])?;
    world.barrier()?;
    world.broadcast(size - 1, &mut array)?;
    world.all_reduce_in_place(&mut array, Op::Sum)?;
    assert_eq!(array.to_vec(), all.iter().map(|index| index * size).collect::<Vec<_>>());
    Ok(array.free()?)
}
