//! Every node of a failed job reports its root cause.

use std::os::fd::AsFd;

use weft_proto::control::attach::{self, Abort, Ask};
use weft_tests::{Bed, Program, Result, Route, Signal, Suite, ensure};

use super::raw::{self, Raw};

const SOME_ROUTES: &[Route] = &[Route::Node, Route::TcpMio];

pub fn cases(suite: &mut Suite) {
    suite.test("lost_rank", lost_rank).routes(SOME_ROUTES);
    suite.test("abort", abort).routes(SOME_ROUTES);
    suite.test("lost_launcher", lost_launcher).routes(SOME_ROUTES);
    suite.test("attach_deadline", attach_deadline);
    suite.test("disagreeing_nodes", disagreeing_nodes).routes(&[Route::TcpMio]);
    suite.test("lost_daemon", lost_daemon).routes(&[Route::TcpMio]);
    let forker = suite.rust_program("forker", forker);
    suite.test("child_holds_socket", move |bed| child_holds_socket(bed, &forker));
}

fn lost_rank(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(3)?;
    let (launcher, ticket) = Raw::launcher(&daemons[0])?;
    let mut ranks = raw::job(&daemons, &ticket, 5)?;
    drop(ranks.remove(4));
    launcher.welcome()?;
    let verdict = launcher.ended("rank 4 (process")?;
    ensure!(verdict.lost_rank == Some(4) && verdict.status == 1);
    for rank in ranks {
        ensure!(rank.ended("")? == verdict);
        ensure!(rank.verdict()? == Some((1, verdict.reason.clone())));
    }
    Ok(())
}

fn abort(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(2)?;
    let ranks = raw::job(&daemons, &daemons[0].ticket()?, 2)?;
    let abort = Abort { status: 42, reason: "bad\x1b[2Jnews".into(), lost_rank: None };
    ranks[1].send(Ask::Abort(abort), &[])?;
    for rank in ranks {
        ensure!(rank.ended("bad\\u{1b}[2Jnews")?.status == 42);
    }
    Ok(())
}

fn lost_launcher(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(2)?;
    let (launcher, ticket) = Raw::launcher(&daemons[0])?;
    let early = Raw::attach(&daemons[daemons.len() - 1], &ticket, 0, 4)?;
    drop(launcher);
    early.ended("the launcher")?;
    for daemon in &daemons {
        Raw::attach(daemon, &ticket, 1, 4)?.ended("the launcher")?;
    }
    Ok(())
}

fn attach_deadline(bed: &Bed) -> Result<()> {
    let daemon = bed.daemon(0, &["--attach-timeout", "200ms"])?;
    let (launcher, ticket) = Raw::launcher(&daemon)?;
    let cause = "ranks 0, 2-5 did not attach within 200ms";
    Raw::attach(&daemon, &ticket, 1, 6)?.ended(cause)?;
    launcher.ended(cause).map(drop)
}

fn disagreeing_nodes(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(2)?;
    for (rank, size, cause) in [(0, 3, "rank 0 attached twice"), (1, 4, "but the job has 3")] {
        let ticket = daemons[0].ticket()?;
        let first = Raw::attach(&daemons[0], &ticket, 0, 3)?;
        first.refused(raw::add_segment(1, 1), &[], "has not been answered")?;
        Raw::attach(&daemons[1], &ticket, rank, size)?.ended(cause)?;
        first.ended(cause)?;
    }
    Ok(())
}

fn lost_daemon(bed: &Bed) -> Result<()> {
    for (victim, cause) in [(0, "lost the job's home daemon at 127.0.0.1"), (2, "(ranks 2, 5)")] {
        let daemons = bed.cluster(3)?;
        let ranks = raw::job(&daemons, &daemons[0].ticket()?, 6)?;
        daemons[victim].process.signal(Signal::SIGKILL)?;
        for rank in (0..6).filter(|rank| rank % 3 != victim) {
            ranks[rank].ended(cause)?;
        }
    }
    Ok(())
}

/// Attaches as rank 1, hands its socket to a child that lingers, and exits.
fn forker() -> Result<()> {
    let raw = Raw::connect(&attach::socket_from_environment().unwrap_or_default())?;
    let ticket = std::env::var(attach::TICKET_VARIABLE)?;
    raw.send(raw::attach_as(&ticket, 1, 2), &[raw.queue.as_fd()])?;
    raw.welcome()?;
    std::process::Command::new("sleep").arg("600").stdin(raw.socket).spawn()?;
    Ok(())
}

fn child_holds_socket(bed: &Bed, forker: &Program) -> Result<()> {
    let daemon = bed.daemon(0, &[])?;
    let (ticket, words) = (daemon.ticket()?, forker.words()?);
    let survivor = Raw::attach(&daemon, &ticket, 0, 2)?;
    let mut command = bed.command(&words[0]);
    let _parent = bed.spawn(command.args(&words[1..]).env(attach::TICKET_VARIABLE, &ticket))?;
    survivor.welcome()?;
    survivor.ended("rank 1").map(drop)
}
