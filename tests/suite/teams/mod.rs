//! Teams and collectives, through the Rust client.

mod crowds;
mod making;
mod misuse;
mod overlap;
mod serial;

use anyhow::Result;
use weft::Job;
use weft_tests::{Route, Suite};

/// A program that joins, runs each of `checks` and finishes.
fn program(checks: &'static [fn(&Job) -> Result<()>]) -> impl Fn() -> Result<()> {
    move || {
        let job = Job::join()?;
        checks.iter().try_for_each(|check| check(&job))?;
        Ok(job.finish()?)
    }
}

pub fn cases(suite: &mut Suite) {
    suite.rust("serial_9", program(&[serial::many_cases])).ranks(9).nodes(4).routes(Route::HOST);
    suite.rust("serial_1", program(&[serial::few_cases])).ranks(1).routes(&[Route::Node]);
    suite.rust("long", program(&[serial::several_rounds])).ranks(3).routes(Route::HOST);
    suite
        .rust("making", program(&[making::shapes, making::endpoints]))
        .ranks(7)
        .nodes(3)
        .routes(Route::HOST);
    suite.rust("churn", program(&[making::churn])).routes(&[Route::Node, Route::TcpUring]);
    let overlapping =
        program(&[overlap::threads, overlap::in_flight, overlap::closings, overlap::values]);
    suite.rust("overlap", overlapping).ranks(4).nodes(3).routes(Route::HOST);
    suite.rust("offload", program(&[overlap::offload])).ranks(3).routes(&Route::HOST[1..]);
    suite.rust("mismatch", program(&[misuse::mismatches])).ranks(4).nodes(3).routes(Route::HOST);

    let crowded = program(&[crowds::one_order, crowds::some_run_ahead, crowds::halves_disagree]);
    suite.rust("crowd", crowded).ranks(18).timeout(300);
    let crowded = program(&[
        serial::whole_world,
        misuse::mismatches,
        overlap::values,
        overlap::closings,
        overlap::in_flight,
    ]);
    suite.rust("crowd_checks", crowded).ranks(21).routes(&[Route::Node, Route::TcpUring]);
    // One node has just enough members to combine, and the other has not.
    let uneven = program(&[crowds::one_order, serial::whole_world, overlap::offload]);
    suite.rust("crowd_beside_few", uneven).ranks(17).routes(&[Route::TcpMio]);
    suite
        .rust("finish_in_crowd", program(&[crowds::rank_1_leaves]))
        .ranks(18)
        .routes(Route::HOST)
        .fails_with("rank 1 called finish while rank");
    let sums = suite.rust_program("long_sums", crowds::long_sums);
    suite
        .test("an_engine_is_given_one_part", move |bed| {
            crowds::an_engine_is_given_one_part(bed, &sums)
        })
        .routes(&[Route::TcpUring]);

    // A process is slow to start in the guest, so there one job does a little of everything.
    let everything = program(&[
        serial::few_cases,
        making::endpoints,
        overlap::values,
        overlap::offload,
        misuse::mismatches,
    ]);
    suite.rust("everything", everything).ranks(4).routes(&[Route::Verbs]);

    suite
        .rust("finish_in_world", program(&[misuse::barrier_without_rank_1]))
        .routes(Route::HOST)
        .fails_with("rank 0 called barrier, but rank 1 called finish");
    suite
        .rust("finish_in_team", program(&[misuse::team_without_rank_1]))
        .routes(Route::HOST)
        .fails_with("rank 1 called finish while rank 0 waits for it in sync on team");

    suite
        .rust("fails_with_gets_in_flight", misuse::fails_with_gets_in_flight)
        .ranks(3)
        // Freed buffers are unmapped, so that a late store crashes.
        .env("MALLOC_MMAP_THRESHOLD_", "65536")
        .fails_with("rank 1: run: ")
        .prints("rank 1 has survived");
    suite.c("destroyed_in_a_barrier", "teams/abandoned.c");

    suite.c("values", "teams/values.c").ranks(3);
    suite.c("values_cpp", "teams/values.cpp").routes(&[Route::Node]);
    for (misuse, message) in [
        (
            "root",
            "rank 0 called bupc_allv_broadcast with 0, but rank 1 called bupc_allv_broadcast with 1",
        ),
        ("bad-root", "called bupc_allv_scatter with root -2, in a team of 2"),
        ("null", "rank 1 called bupc_allv_gather with a null destination"),
        ("bad-operator", "bupc_allv_reduce_all: 666 is not a UPC operator"),
        ("operator", "with Sum, but rank 1 called bupc_allv_reduce_all with Max"),
        ("type", "with int (4 bytes), but rank 1 called bupc_allv_broadcast with float (4 bytes)"),
    ] {
        let case = suite.c(&format!("values_{misuse}"), "teams/values.c");
        case.args(&[misuse]).routes(&[Route::Node, Route::TcpUring]).fails_with(message);
    }
}
