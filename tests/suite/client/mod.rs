//! The Rust client's operations. With four ranks on two nodes, each has itself, a neighbour and far
//! ranks as targets.

mod atomics;
mod errors;
mod messages;
mod shapes;
mod transfers;

use weft::{Context, Job, Pod, Rank, Remote, Segment};
use weft_tests::{Context as _, Result, Route, Suite};

type Check = (&'static str, fn(&Job) -> Result<()>);

pub fn cases(suite: &mut Suite) {
    let areas = [
        ("transfers", transfers::CHECKS),
        ("shapes", shapes::CHECKS),
        ("atomics", atomics::CHECKS),
        ("messages", messages::CHECKS),
        ("bad_arguments", errors::CHECKS),
    ];
    for (name, checks) in areas {
        suite.rust(name, move || run(checks)).ranks(4).timeout(300);
    }
    let reuse = || run(&[("reuse", transfers::reused_source)]);
    suite.rust("a_long_source_is_free_when_its_put_returns", reuse).ranks(2).timeout(300);
    // The guest has neither the memory nor the speed for this.
    let huge = || run(&[("huge", transfers::beyond_4_gib)]);
    suite.rust("beyond_4_gib", huge).routes(Route::HOST).timeout(300);
    errors::endings(suite);
}

fn run(checks: &[Check]) -> Result<()> {
    let job = Job::join()?;
    for (name, check) in checks {
        check(&job).with_context(|| format!("{name} on rank {}", job.rank()))?;
    }
    Ok(job.finish()?)
}

/// A segment on every rank, open to all.
struct Everywhere<T> {
    own: Segment<T>,
    all: Vec<Remote<T>>,
}

impl<T: Pod> Everywhere<T> {
    fn new(job: &Job, count: usize) -> Result<Self> {
        let own = job.segment(count)?;
        let pointers = job.world().all_gather_value(own.ptr())?;
        let all =
            pointers.into_iter().map(|pointer| job.open(pointer)).collect::<Result<_, _>>()?;
        job.barrier()?;
        Ok(Self { own, all })
    }

    fn on(&self, rank: Rank) -> &Remote<T> {
        &self.all[rank.index()]
    }
}

/// Calls `round` with each rank as the target, so that no two ranks have the same one at once.
fn for_each_target(job: &Job, mut round: impl FnMut(Rank) -> Result<()>) -> Result<()> {
    for distance in 0..job.size() {
        let target = ahead(job, distance);
        round(target).with_context(|| format!("with target {target}"))?;
        job.barrier()?;
    }
    Ok(())
}

fn ahead(context: &Context, distance: usize) -> Rank {
    Rank(((context.rank().index() + distance) % context.size()) as u32)
}

/// Bytes that differ with `seed`, and have no short period.
fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len)
        .map(|index| ((index + seed * 7919).wrapping_mul(0x9e37_79b9) >> 16) as u8 | 1)
        .collect()
}
