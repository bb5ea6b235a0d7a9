//! Memory in other people's processes: their streams, signals, limits and mappings.

use weft::Job;
use weft_tests::{Bed, Finished, Mpi, Program, Result, Route, Suite, built, ensure};

pub fn cases(suite: &mut Suite) {
    let process = suite.c_program("memory/process.c", &[]);
    for name in
        ["closes_streams_first", "closes_streams_later", "under_a_timer", "soft_file_size_limit"]
    {
        suite.job(name, &process).args(&[name]).ranks(if name == "under_a_timer" { 2 } else { 3 });
    }
    suite.job("advises_on_globals", &process).args(&["advises_on_globals"]).routes(&[Route::Node]);
    for (name, cause) in [
        ("hard_file_size_limit", "hard limit of 16777216 bytes on a file's size (ulimit -f)"),
        ("out_of_descriptors", "limit of 64 open files (ulimit -n)"),
    ] {
        on_every_route(suite, name, &process, move |bed, program| {
            says(
                &bed.run(bed.weft_run(4, 2).args(program.words()?).arg(name))?.succeeded()?,
                cause,
                1,
            )
        });
    }
    let program = process.clone();
    let test =
        suite.test("closed_streams_under_launchers", move |bed| under_launchers(bed, &program));
    test.uses(&process).routes(&[Route::TcpUring]);
    suite.test("daemon_with_closed_streams", daemon_with_closed_streams);

    let mappings = suite.c_program("memory/mappings.c", &[]);
    let causes = [
        "it is a shared mapping (/tmp/",
        "it is a shared mapping (/dev/zero",
        "it is a shared mapping (/SYSV",
        "it is another rank's segment",
        "not both readable and writable",
        "it is not mapped",
        "MADV_WIPEONFORK",
        "beyond the end of its file",
    ];
    let case = suite.job("kinds_of_mapping", &mappings).env("TMPDIR", "/tmp").ranks(3);
    causes.iter().fold(case, |case, cause| case.prints(cause));
    // Only the guest has huge pages that a test may reserve.
    let program = mappings.clone();
    let test = suite.test("huge_pages", move |bed| {
        std::fs::write("/proc/sys/vm/nr_hugepages", "2")?;
        let job = bed.run(bed.weft_run(2, 2).args(program.words()?).arg("huge_pages"));
        std::fs::write("/proc/sys/vm/nr_hugepages", "0")?;
        job?.succeeded()?.has("only part of a huge page").map(drop)
    });
    test.uses(&mappings).routes(&[Route::Verbs]);

    let armci = suite.c_program("memory/armci_quota.c", &[]);
    // In OpenSHMEM one PE speaks for all. In the others each rank has its own size.
    for (name, program, reports) in
        [("shmem", &process, 1), ("gasnet", &mappings, 2), ("armci", &armci, 2)]
    {
        on_every_route(suite, &format!("quota_in_{name}"), program, move |bed, program| {
            over_the_quota(bed, program, reports)
        });
    }
    suite.rust("racing_writes", racing_writes);
}

fn on_every_route(
    suite: &mut Suite,
    name: &str,
    program: &Program,
    script: impl Fn(&Bed, &Program) -> Result<()> + Send + Sync + 'static,
) {
    let own = program.clone();
    suite.test(name, move |bed| script(bed, &own)).uses(program).routes(Route::ALL);
}

fn says(job: &Finished, cause: &str, times: usize) -> Result<()> {
    ensure!(job.stderr.matches(cause).count() == times, "not {times} times {cause:?}: {job}");
    Ok(())
}

fn over_the_quota(bed: &Bed, program: &Program, reports: usize) -> Result<()> {
    let nodes = if bed.route == Route::Node { 1 } else { 2 };
    let daemons = (0..nodes).map(|node| bed.daemon(node, &["--quota-bytes", "32M"]));
    let daemons = daemons.collect::<Result<Vec<_>>>()?;
    let mut commands = bed.ranks(&daemons, program, 2)?;
    let ranks = commands.iter_mut().map(|rank| bed.spawn(rank.arg("over_the_quota")));
    for (index, rank) in ranks.collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
        says(&rank.wait()?.succeeded()?, "`quota-bytes`", (index < reports).into())?;
    }
    Ok(())
}

/// Open MPI's launcher speaks PMIx, whose library opens descriptors of its own.
fn under_launchers(bed: &Bed, program: &Program) -> Result<()> {
    let daemons = bed.cluster(2)?;
    let sockets: Vec<_> = daemons.iter().map(|daemon| daemon.socket.clone()).collect();
    let path = program.words()?.remove(0);
    for mpi in Mpi::ALL {
        mpi.run(bed, &sockets, path.as_ref(), "closes_streams_first")?.succeeded()?;
    }
    Ok(())
}

/// Otherwise its log would go into whatever it opens first.
fn daemon_with_closed_streams(bed: &Bed) -> Result<()> {
    let socket = bed.path("weftd.sock");
    let mut command = bed.command("sh");
    // A private daemon lives for as long as its input is open.
    command.args(["-c", "exec \"$0\" --private --socket \"$1\" >&- 2>&-"]);
    let daemon =
        bed.spawn(command.arg(built("weftd")).arg(&socket).stdin(std::process::Stdio::piped()))?;
    bed.until("the daemon", || Ok(weft_proto::control::attach::connect(&socket).is_ok()))?;
    for stream in [1, 2] {
        let file = std::fs::read_link(format!("/proc/{}/fd/{stream}", daemon.pid()))?;
        ensure!(file.as_os_str() == "/dev/null", "stream {stream} is {file:?}");
    }
    Ok(())
}

/// Two threads and another rank write the same elements, each with bytes of its own.
fn racing_writes() -> Result<()> {
    const WORDS: usize = 40;
    let word = |writer: u8| u64::from_ne_bytes([writer; 8]);
    let job = Job::join()?;
    let cells = job.segment::<u64>(WORDS)?;
    let all = job.world().all_gather_value(cells.ptr())?;
    let next = job.open(all[(job.rank().index() + 1) % job.size()])?;
    let race = |write: &dyn Fn(usize) -> weft::Result<()>| {
        (0..2000).try_for_each(|round| {
            write(1 + round % (WORDS - 1))?;
            let lone = cells.load(0)?;
            ensure!([0, 1, 2].map(word).contains(&lone), "{lone:x} is torn");
            let all = cells.to_vec();
            ensure!(all.iter().flat_map(|it| it.to_ne_bytes()).all(|byte| byte <= 3), "{all:x?}");
            Ok(())
        })
    };
    let local = |writer| {
        race(&|count| {
            cells.store(0, word(writer))?;
            cells.write(1, &[word(writer); WORDS][..count])
        })
    };
    std::thread::scope(|scope| {
        let threads = [1, 2].map(|writer| scope.spawn(move || local(writer)));
        race(&|count| job.put(next.at(1), &[word(3); WORDS][..count]).map(drop))?;
        threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
    })?;
    job.barrier()?;
    Ok(job.finish()?)
}
