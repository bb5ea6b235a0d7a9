//! An argument error names its caller, and stops there under a debugger.

use std::fs::{self, File};

use weft_tests::{Bed, Finished, Program, Result, Route, Suite};

use super::ROUTES;

const SOURCE: &str = "debugging/arguments.c";

pub fn cases(suite: &mut Suite) {
    let program = suite.c_program(SOURCE, &["-g", "-DGASNET_SEQ"]);
    for (interface, line) in [("shmem", 100), ("armci", 101), ("gasnet", 102)] {
        let case = suite.job(&format!("names_the_caller_of_{interface}"), &program);
        case.args(&[interface]).routes(if line == 100 { ROUTES } else { &[Route::Node] });
        case.fails_with("(called from misuse at ").prints(&format!("arguments.c:{line})"));
    }
    let linked_in = suite.c_program(SOURCE, &["-g", "-DGASNET_SEQ", "-static-libweft"]);
    let case = suite.job("names_the_caller_in_a_static_link", &linked_in).args(&["shmem"]);
    case.routes(&[Route::Node]).fails_with("arguments.c:100)");
    let bare = suite.c_program(SOURCE, &["-DGASNET_SEQ"]);
    let case = suite.job("names_the_caller_without_lines", &bare).args(&["shmem"]);
    case.routes(&[Route::Node]).fails_with("(called from misuse in ").prints("+0x");
    let inlined = suite.c_program("debugging/roc_shmem.cpp", &["-g"]);
    let case = suite.job("names_the_caller_of_an_inline_wrapper", &inlined);
    case.routes(&[Route::Node]).fails_with("roc_shmem.cpp:100)");

    let (second, third) = (program.clone(), program.clone());
    suite
        .test("gdb_stops_at_the_error", move |bed| {
            let job = debug(bed, &program, "1", "run\nbacktrace\ncontinue\n")?.exited(1)?;
            job.has("SIGTRAP")?.has("in misuse (")?.has("rank 1: shmem_long_p: ").map(drop)
        })
        .routes(&[Route::Node, Route::TcpUring]);
    suite.test("gdb_stops_for_another_ranks_error", move |bed| {
        let job = debug(bed, &second, "0", "run\nthread apply all backtrace\ncontinue\n")?;
        job.exited(1)?.has("SIGTRAP")?.has("in main (")?.has("arguments.c:100)").map(drop)
    });
    suite.test("strace_is_no_debugger", move |bed| {
        let mut job = bed.weft_run(1, 1);
        job.args(["strace", "-e", "trace=none"]).args(third.words()?).arg("shmem");
        bed.run(&mut job)?.exited(1)?.has("arguments.c:100)")?.lacks("SIGTRAP").map(drop)
    });
}

/// Runs two ranks, and types `commands` into the gdb of one.
fn debug(bed: &Bed, program: &Program, rank: &str, commands: &str) -> Result<Finished> {
    fs::write(bed.path("commands"), commands)?;
    let mut job = bed.weft_run(2, 2);
    job.args(["--gdb", rank]).args(program.words()?).arg("shmem");
    bed.run(job.env("DEBUGINFOD_URLS", "").stdin(File::open(bed.path("commands"))?))
}
