//! Teams with enough members on a node to combine in a tree, and to enter the daemon as one.

use anyhow::{Result, ensure};
use weft::team::{Op, Routine};
use weft::{Error, Job, Team};
use weft_proto::wire::team::TeamId;
use weft_tests::{Bed, Context, Program};

use crate::control::admin::json;

/// More calls than a team makes before it combines.
const FIRST_CALLS: usize = 12;

fn used_team(job: &Job) -> Result<Team> {
    let team = job.world().duplicate()?;
    (0..FIRST_CALLS).try_for_each(|_| team.sync())?;
    Ok(team)
}

/// A float sum has the same bits at every length, whichever members block.
pub fn one_order(job: &Job) -> Result<()> {
    let team = used_team(job)?;
    let (own, mut first) = ((-7.3f64).powi(team.index() as i32 * 5 % 11) / 3.0, None);
    let longest = if job.fabric() == Some("verbs") { 3000 } else { 140_000 };
    for (call, len) in (0..24).zip([1, 200, 300, longest].into_iter().cycle()) {
        let dice = TeamId(call).derive(team.index() as u64).0;
        let blocks = [true, true, true, false, !dice.is_multiple_of(8), team.index() != 0]
            [call as usize / 4];
        let mut sums = vec![own; len];
        if blocks {
            team.all_reduce_in_place(&mut sums, Op::Sum)?;
        } else {
            sums = team.start(Routine::AllReduce { op: Op::Sum }, sums, vec![0.0; len]).wait()?.1;
        }
        let bits = *first.get_or_insert(sums[0].to_bits());
        ensure!(sums.iter().all(|sum| sum.to_bits() == bits), "call {call} has other bits");
    }
    ensure!(team.all_gather_value(first.unwrap())?.iter().all(|&bits| Some(bits) == first));
    Ok(())
}

/// Members block in some calls, and run ahead of the others in the rest.
pub fn some_run_ahead(job: &Job) -> Result<()> {
    let (team, mut pending) = (used_team(job)?, Vec::new());
    let (me, size) = (team.index() as u64, team.size() as u64);
    for call in 0..if job.fabric() == Some("verbs") { 30 } else { 600 } {
        let expected = size * call + size * (size - 1) / 2;
        if TeamId(call / 3).derive(me).0.is_multiple_of(2 * size) {
            pending
                .push((team.start(Routine::AllReduce { op: Op::Sum }, [call + me], [0]), expected));
        } else {
            ensure!(team.all_reduce_value(call + me, Op::Sum)? == expected);
            for (earlier, expected) in pending.drain(..) {
                ensure!(earlier.wait()?.1 == [expected]);
            }
        }
    }
    pending.into_iter().try_for_each(|(last, _)| Ok(last.wait().map(drop)?))
}

/// Each node agrees within itself, so only the daemons see the mismatch.
pub fn halves_disagree(job: &Job) -> Result<()> {
    let team = used_team(job)?;
    for len in [1, 3000, 200_000] {
        let mut data = vec![7u64; len + usize::from(team.index() >= team.size() / 2)];
        let result = team.all_reduce_in_place(&mut data, Op::Sum);
        ensure!(matches!(&result, Err(Error::Mismatch(text)) if text.contains("on the count")));
        ensure!(data.iter().all(|&element| element == 7));
        ensure!(team.all_reduce_value(1, Op::Sum)? == team.size());
    }
    Ok(())
}

pub fn rank_1_leaves(job: &Job) -> Result<()> {
    let team = used_team(job)?;
    if job.rank().0 != 1 {
        team.sync()?;
    }
    Ok(())
}

/// Sums 1 MiB as often as its argument says.
pub fn long_sums() -> Result<()> {
    let job = Job::join()?;
    let (team, mut data) = (used_team(&job)?, job.segment::<u64>(1 << 17)?);
    for _ in 0..std::env::args().nth(3).context("a count")?.parse()? {
        data.store(99_999, 1)?;
        team.all_reduce_in_place(&mut data, Op::Sum)?;
        ensure!(data.load(99_999)? == team.size() as u64);
    }
    Ok(job.finish()?)
}

/// An engine folds every part that it is given. The ranks share the rest in equal slices.
pub fn an_engine_is_given_one_part(bed: &Bed, sums: &Program) -> Result<()> {
    const RANKS_PER_NODE: usize = 64;
    const SUMS: u64 = 3;
    let daemons = bed.cluster(2)?;
    let commands_so_far = |sums_now: u64| -> Result<u64> {
        let mut ranks = bed.ranks(&daemons, sums, 2 * RANKS_PER_NODE)?;
        let ranks = ranks.iter_mut().map(|rank| bed.spawn(rank.arg(sums_now.to_string())));
        for rank in ranks.collect::<Result<Vec<_>>>()? {
            rank.wait()?.succeeded()?;
        }
        bed.until("the job's end", || Ok(json(bed, &["jobs"])?["jobs"][0].is_null()))?;
        json(bed, &["status"])?["node"]["counters"]["operations"].as_u64().context("a counter")
    };
    let without = commands_so_far(0)?;
    let parts = (commands_so_far(SUMS)? - 2 * without) / SUMS;
    println!(
        "a blocking sum of 1 MiB with {RANKS_PER_NODE} ranks a node: the engine gets {parts} part"
    );
    ensure!(parts == 1);
    Ok(())
}
