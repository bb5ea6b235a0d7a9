//! Panics in a daemon, and in the code that a program gives the library.

use std::time::Duration;

use weft::team::Op;
use weft::{Error, Job};
use weft_proto::Node;
use weft_tests::{Context, Result, Route, Signal, Suite, ensure};
use weftd::doctor::ProbeNode;
use weftd::engine::{Driver, abort_on_other_panics};
use weftd::fabric::tcp::Tcp;

pub fn cases(suite: &mut Suite) {
    let daemon = suite.rust("a_daemons_panic_ends_a_job_or_else_the_daemon", daemon).ranks(1);
    daemon
        .routes(&[Route::Node])
        .status(128 + Signal::SIGABRT as i32)
        .prints("of its own: in a job");
    suite
        .rust("a_user_operators_panic_ends_the_job", operator)
        .routes(&[Route::Node])
        .ranks(2)
        .fails_with("learnt: rank");
}

fn daemon() -> Result<()> {
    abort_on_other_panics();
    let mut end = ProbeNode::new(&Tcp::new(Driver::Mio), Driver::Mio, (Node(0), 2), 4096)?;
    end.timeout = Duration::from_secs(100);
    end.apply(|_| panic!("in a job"));
    println!("{}", end.await_fault().context("the job goes on")?);
    drop(std::thread::spawn(|| panic!("elsewhere")).join());
    Ok(())
}

/// The panic may have unwound through a get, whose answer must then land nowhere.
fn operator() -> Result<()> {
    let job = Job::join()?;
    let reduce = || job.world().all_reduce_value(1u8, Op::user::<u8>(|_, _| panic!("on purpose")));
    drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(reduce)));
    if let Err(Error::Ended(ending)) = job.check() {
        ensure!(!ending.reason.ends_with("a user operator panicked"), "learnt: {}", ending.reason);
    }
    Ok(job.finish()?)
}
