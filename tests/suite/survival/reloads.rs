//! Reloads that succeed, under jobs that verify their data.

use std::fs;

use weft_proto::control::admin::admin_client::AdminClient;
use weft_proto::control::admin::event::Kind;
use weft_proto::control::admin::{
    Amounts, ReloadRequest, SetQuotaRequest, WatchEventsRequest, socket_beside,
};
use weft_tests::{Bed, Context, Daemon, Process, Program, Result, Route, Signal, Suite, ensure};

use super::{reload, status, weft};
use crate::faults::witness::{self, Witness};

pub fn cases(suite: &mut Suite) {
    let checkers =
        ["shmem", "gasnet", "armci"].map(|api| suite.c_program(&format!("model/{api}.c"), &[]));
    let floods = suite.c_program("gasnet/floods.c", &[]);
    let mut loads: Vec<_> = checkers.map(|it| (it, ["3", "6"])).into();
    loads.extend(["requests", "replies", "sums"].map(|load| (floods.clone(), [load, "200"])));
    let programs: Vec<_> = loads.iter().map(|(program, _)| program.clone()).collect();
    let case = suite.test("the_soak_outlives_many_reloads", move |bed| many_reloads(bed, &loads));
    programs.iter().fold(case.routes(Route::ALL).timeout(600), |case, program| case.uses(program));
    suite
        .test("what_administrators_set_and_see_carries_over", carries_over)
        .routes(&[Route::Node, Route::TcpMio]);
}

fn descriptors(daemon: &Daemon) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{}/fd", daemon.process.pid()))?.count())
}

/// Other jobs start, allocate, flood and end beside the soak, so that reloads meet each of those.
fn many_reloads(bed: &Bed, loads: &[(Program, [&str; 2])]) -> Result<()> {
    let (rounds, ranks) = match bed.route {
        Route::TcpUring => (200, 4),
        Route::Verbs => (5, 2),
        _ => (20, 4),
    };
    let daemons = witness::cluster(bed, &["--engines=2"])?;
    reload(bed, &daemons[0])?;
    let idle = descriptors(&daemons[0])?;
    let soak = Witness::start_with(bed, &daemons, &["--threads=2", "--pause=1"])?;
    let finish =
        |job: Vec<Process>| job.into_iter().try_for_each(|rank| rank.wait()?.succeeded().map(drop));
    let (mut loads, mut job) = (loads.iter().cycle(), Vec::<Process>::new());
    for round in 0..rounds {
        if !job.iter().any(Process::is_running) {
            let (program, arguments) = loads.next().expect("it cycles");
            finish(std::mem::replace(
                &mut job,
                witness::launch(bed, &daemons, (program, ranks), arguments)?,
            ))?;
        }
        // In every other round they pause at the same time.
        if round % 2 == 0 {
            daemons.iter().try_for_each(|daemon| reload(bed, daemon))?;
        } else {
            let start = |daemon| bed.spawn(&mut weft(bed, daemon, &["reload"]));
            finish(daemons.iter().map(start).collect::<Result<_>>()?)?;
        }
    }
    finish(job)?;
    soak.testify()?;
    bed.until("the daemon to hold as many descriptors as before", || {
        Ok(descriptors(&daemons[0])? <= idle)
    })?;
    let (pid, node) = (daemons[0].process.pid(), &status(bed, &daemons[0])?["node"]);
    ensure!(node["reloads"] == rounds + 1 && node["jobs_failed"] == 0, "{node}");
    let children = format!("/proc/{pid}/task/{pid}/children");
    bed.until("the end of every predecessor", || {
        Ok(fs::read_to_string(&children).is_ok_and(|it| it.is_empty()))
    })
}

fn carries_over(bed: &Bed) -> Result<()> {
    let file = bed.path("weftd.toml");
    fs::write(&file, "engines = 3\nquota-jobs = 50\nquota-segments = 500\n")?;
    let daemons =
        witness::cluster(bed, &["--config", file.to_str().context("a path")?, "--log-level=info"])?;
    Witness::start(bed, &daemons)?.testify()?;
    let soak = Witness::start(bed, &daemons)?;
    let top = bed.spawn(&mut weft(bed, &daemons[0], &["top", "--json", "--interval=100ms"]))?;
    top.await_output("weft-soak")?;
    bed.run(&mut weft(bed, &daemons[0], &["drain", "--timeout=1h"]))?.succeeded()?;
    let before = status(bed, &daemons[0])?;

    fs::write(&file, "engines = 1\nquota-jobs = 60\nquota-segments = 600\n")?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let address = format!("unix:{}", socket_beside(&daemons[0].socket).display());
        let mut client =
            AdminClient::new(tonic::transport::Endpoint::from_shared(address)?.connect().await?);
        let limits = Some(Amounts { jobs: Some(7), ..Amounts::default() });
        client.set_quota(SetQuotaRequest { uid: None, limits }).await?;
        let mut events = client.watch_events(WatchEventsRequest {}).await?.into_inner();
        client.reload(ReloadRequest {}).await?;
        ensure!(events.message().await?.context("an event")?.kind() == Kind::Reloaded);
        Ok(())
    })?;
    daemons[0].process.await_output("reloaded as weftd")?;
    daemons[0].process.signal(Signal::SIGHUP)?;
    bed.until("the reload by signal", || Ok(status(bed, &daemons[0])?["node"]["reloads"] == 2))?;

    let after = status(bed, &daemons[0])?;
    let (old, new, quotas) = (&before["node"], &after["node"], &after["quotas"]);
    for field in
        ["pid", "started_at", "state", "drain_deadline", "address", "jobs", "jobs_finished"]
    {
        ensure!(old[field] == new[field], "{field} differs: {old} and {new}");
    }
    ensure!(old["counters"]["operations"].as_u64() <= new["counters"]["operations"].as_u64());
    ensure!(new["engines"].as_array().map(Vec::len) == Some(1), "{new}");
    ensure!(quotas["defaults"]["jobs"] == 7 && quotas["defaults"]["segments"] == 600, "{quotas}");
    ensure!(quotas["users"][0]["used"]["jobs"] == 1, "{quotas}");
    ensure!(daemons[0].ticket().is_err_and(|refusal| refusal.to_string().contains("draining")));
    let reports = top.output().lines().count();
    bed.until("more reports of `weft top`", || Ok(top.output().lines().count() > reports + 1))?;

    bed.run(&mut weft(bed, &daemons[0], &["drain", "--resume"]))?.succeeded()?;
    Witness::start(bed, &daemons)?.testify()?;
    daemons[0].process.await_output("job 3 (")?;
    // A death is still noticed, and the soak's other rank hears why.
    let mut ranks = soak.ranks.into_iter();
    ranks.next().context("a rank")?.signal(Signal::SIGKILL)?;
    ranks.try_for_each(|rank| rank.wait()?.failed()?.has("rank 0 (process").map(drop))
}
