//! The ways to make a team.

use anyhow::{Context, Result};
use weft::team::{Member, Op, Routine};
use weft::{Job, Rank, Team};

/// Checks that a rank has `team` exactly if it is among `ranks`, and that the members meet.
#[track_caller]
fn check(job: &Job, team: Option<&Team>, ranks: &[u32]) -> Result<()> {
    assert_eq!(team.map(Team::index), ranks.iter().position(|&rank| rank == job.rank().0));
    let Some(team) = team else { return Ok(()) };
    assert_eq!(team.members().map(|member| member.rank.0).collect::<Vec<_>>(), ranks);
    assert_eq!(team.all_gather_value(job.rank().0)?, ranks);
    Ok(())
}

/// For 7 ranks.
pub fn shapes(job: &Job) -> Result<()> {
    let (world, me) = (job.world(), job.rank().0);
    let down = world.strided(6, -2, 4)?;
    check(job, down.as_ref(), &[6, 4, 2, 0])?;
    if let Some(down) = down {
        check(job, down.strided(3, -2, 2)?.as_ref(), &[0, 4])?;
        assert_eq!((down.translate(1, world), world.translate(1, &down)), (Some(4), None));
        assert_ne!(down.duplicate()?.id(), down.duplicate()?.id());
    }
    // The others do not even call.
    if [5, 1, 2].contains(&me) {
        check(job, world.subset(&[5, 1, 2])?.as_ref(), &[5, 1, 2])?;
    }
    let (row, column) = world.grid(3)?;
    check(job, Some(&row), &(0..7).filter(|rank| rank / 3 == me / 3).collect::<Vec<_>>())?;
    check(job, Some(&column), &(0..7).filter(|rank| rank % 3 == me % 3).collect::<Vec<_>>())?;
    let split = world.split((me != 3).then_some((me % 2).into()), -i64::from(me / 4))?;
    check(job, split.as_ref(), if me % 2 == 0 { &[4, 6, 0, 2] } else { &[5, 1] })?;
    let neighbours: Vec<u32> =
        job.roster().ranks_on(job.node()).iter().map(|rank| rank.0).collect();
    check(job, Some(job.node_team()), &neighbours)?;

    for (made, cause) in [
        (world.strided(5, 1, 3), "does not have 3 members from index 5 with stride 1"),
        (world.strided(1, -1, 3), "stride -1"),
        (world.strided(0, 0, 2), "stride 0"),
        (world.strided(0, isize::MAX, 3), "3 members"),
        (world.subset(&[0, 7]), "no index 7"),
        (world.subset(&[2, 2]), "rank 2 is in a team's list twice"),
    ] {
        let error = made.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}

/// One thread drives all of a rank's members, in a team of all ranks and in one of rank 0 alone.
pub fn endpoints(job: &Job) -> Result<()> {
    let member = |rank, endpoint| Member { rank, endpoint };
    let everybody: Vec<Member> =
        job.ranks().flat_map(|rank| [member(rank, 3), member(rank, 1)]).collect();
    for members in [everybody, (0..2000).rev().map(|endpoint| member(Rank(0), endpoint)).collect()]
    {
        let teams = job.world().with_members(&members)?;
        let own = members.iter().filter(|member| member.rank == job.rank());
        assert!(teams.iter().map(|team| team.member(team.index())).eq(own.copied().map(Some)));
        let sum = |team: &Team| team.start(Routine::AllReduce { op: Op::Sum }, [team.index()], [0]);
        for pending in teams.iter().map(sum).collect::<Vec<_>>() {
            assert_eq!(pending.wait()?.1, [(0..members.len()).sum::<usize>()]);
        }
    }
    Ok(())
}

/// The resident memory that could grow without bound. Code and the queues' rings, which are paged in
/// as they are first used, cannot.
fn resident_kib() -> Result<u64> {
    let (mut total, mut counts) = (0, false);
    for line in std::fs::read_to_string("/proc/self/smaps")?.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Rss:", kib, _] if counts => total += kib.parse::<u64>()?,
            [range, access, ..] if range.contains('-') => {
                counts = access.contains('w') && !line.contains("weft-queue");
            }
            _ => {}
        }
    }
    Ok(total)
}

/// More teams than a rank may hold at once, so the daemon must be letting go of them as well.
pub fn churn(job: &Job) -> Result<()> {
    let mut settled = 0;
    for made in 0..17_000 {
        let team = job.world().strided(job.size() - 1, -1, job.size())?.context("no team")?;
        if job.fabric().is_none() || made % 16 == 0 {
            assert_eq!(team.broadcast_value(made % team.size(), made)?, made);
        }
        if made == 1000 {
            settled = resident_kib()?;
        }
    }
    assert!(resident_kib()? < settled + 256);
    Ok(())
}
