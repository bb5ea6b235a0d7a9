//! The status of jobs whose ranks attach, and so learn of each other's end.

use nix::sys::signal::raise;
use weft::{Job, Rank};
use weft_tests::{Case, Result, Route, Signal, Suite};

pub fn cases(suite: &mut Suite) {
    last_rank(suite, "blames_the_rank_that_died", |_| Ok(raise(Signal::SIGKILL)?))
        .status(137)
        .prints("rank 2 was killed by SIGKILL");
    last_rank(suite, "blames_the_rank_that_failed", |_| std::process::exit(9))
        .status(9)
        .prints("rank 2 exited with status 9");
    last_rank(suite, "blames_the_rank_that_did_not_finalize", |_| std::process::exit(0))
        .status(1)
        .prints("rank 2 exited without finalizing");
    last_rank(suite, "takes_the_status_of_an_abort", |job| Err(job.abort(42, "on purpose").into()))
        .status(42)
        .prints("weft run: on purpose");
    last_rank(suite, "takes_an_abort_with_status_0", |job| Err(job.abort(0, "").into()));

    let routes = &[Route::Node, Route::TcpUring];
    suite
        .rust("ends_a_job_that_a_rank_never_joins", || {
            if std::env::var("WEFT_RANK")? == "0" {
                Job::join()?;
            }
            Ok(())
        })
        .routes(routes)
        .fails_with("rank 1 had exited without attaching");
    suite
        .rust("lets_ranks_go_on_after_finishing", || {
            let job = Job::join()?;
            job.finish()?;
            if job.rank() == Rank(0) {
                std::process::exit(5);
            }
            // Longer than the ranks of a failed job are given.
            std::thread::sleep(std::time::Duration::from_millis(4500));
            println!("results written");
            Ok(())
        })
        .routes(&[Route::Node])
        .status(5)
        .prints("results written");
}

/// A job whose last rank does `deed`, while the others wait until it ends and then fail too.
fn last_rank<'a>(suite: &'a mut Suite, name: &str, deed: fn(&Job) -> Result<()>) -> &'a mut Case {
    let rank = move || {
        let job = Job::join()?;
        if job.rank() == Rank(2) { deed(&job) } else { Ok(job.wait_for(|| false)?) }
    };
    suite.rust(name, rank).ranks(3).routes(&[Route::Node, Route::TcpUring])
}
