//! Living inside a program's process: its signal handlers, its threads, `fork` and `dlclose`.

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use weft_tests::{Result, Route, Suite, built, ensure};

const ONE_AND_TWO_NODES: &[Route] = &[Route::Node, Route::TcpUring];
const EACH_FABRIC: &[Route] = &[Route::Node, Route::TcpUring, Route::Verbs];

/// Who gets the signal, what it interrupts, how its handler ends, the job's status and the routes.
#[rustfmt::skip]
const SIGNALS: [(&str, &str, &str, i32, &[Route]); 11] = [
    ("all", "put", "exit_0", 0, Route::ALL),
    ("one", "everything", "exit_0", 0, ONE_AND_TWO_NODES),
    ("one", "barrier", "exit_3", 3, ONE_AND_TWO_NODES),
    ("one", "put", "end_job", 7, EACH_FABRIC),
    ("all", "everything", "end_job", 7, ONE_AND_TWO_NODES),
    ("one", "malloc", "end_job", 7, &[Route::Node]),
    ("all", "barrier", "finalize", 0, ONE_AND_TWO_NODES),
    ("one", "put", "communicate_at_exit", 0, ONE_AND_TWO_NODES),
    ("thread", "put", "exit_0", 0, &[Route::TcpUring]),
    ("all", "put", "checkpoint", 0, &[Route::TcpUring]),
    ("one", "put", "abort", 134, &[Route::TcpUring]),
];

pub fn cases(suite: &mut Suite) {
    for api in ["shmem", "gasnet", "armci"] {
        let flag = format!("-D{}", api.to_uppercase());
        let program = suite.c_program("process/signals.c", &[&flag]);
        for (who, work, ending, status, routes) in SIGNALS {
            let words = program.clone();
            let test = suite.test(&format!("{api}_{ending}_in_{work}_on_{who}"), move |bed| {
                let job =
                    bed.run(bed.weft_run(2, 2).args(words.words()?).args([who, work, ending]))?;
                let mut job = job.exited(status)?;
                // The launcher kills a rank that hangs, which then has not flushed its output.
                job = job.has("unflushed output of rank 1")?;
                if ending != "abort" {
                    job = job.has("unflushed output of rank 0")?;
                }
                ensure!(status != 0 || job.stderr.is_empty(), "{job}");
                let text = match (ending, api) {
                    ("abort", _) => "rank 0 was killed by SIGABRT",
                    ("end_job", "armci") => "ARMCI_Error: out of time (code 7)",
                    ("exit_3", _) => "rank 0 exited with status 3 in a signal handler",
                    ("checkpoint", _) => "the slow checkpoint is whole",
                    _ => "the exit handler runs",
                };
                job.has(text).map(drop)
            });
            test.uses(&program).routes(routes);
        }

        let program = suite.c_program("process/threads.c", &[&flag]);
        let ways = [
            ("finalized", ONE_AND_TWO_NODES),
            ("outlived", EACH_FABRIC),
            ("started_by_a_thread", &[Route::Node]),
        ];
        for (how, routes) in ways {
            let case = suite.job(&format!("{api}_pthread_exit_{how}"), &program);
            case.args(&[how]).routes(routes).prints("rank 0 ran its exit handler");
            if how != "finalized" {
                case.prints("rank 0 outlived main").prints("rank 1 outlived main");
            }
        }
    }
    suite.rust("a_forked_child_drops_its_job", forked_child).routes(EACH_FABRIC);
    let library = built("libweft.so");
    let unload = suite.c("dlclose", "process/unload.c").routes(ONE_AND_TWO_NODES);
    unload.args(&[&library.to_string_lossy()]).prints("unloaded twice");
}

fn forked_child() -> Result<()> {
    let job = weft::Job::join()?;
    let words = job.segment::<u64>(1)?;
    // SAFETY: Weft's one other thread sleeps, and holds no lock.
    let ForkResult::Parent { child } = (unsafe { fork()? }) else { return Ok(()) };
    ensure!(waitpid(child, None)? == WaitStatus::Exited(child, 0));
    job.barrier()?;
    let pointers = job.world().all_gather_value(words.ptr())?;
    for pointer in pointers {
        job.fetch(job.open(pointer)?.at(0), weft::Op::Add, 1)?;
    }
    job.barrier()?;
    ensure!(words.to_vec() == [2]);
    Ok(job.finish()?)
}
