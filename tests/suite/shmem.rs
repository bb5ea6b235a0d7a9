//! OpenSHMEM and rocSHMEM.

use weft_tests::{Bed, Program, Result, Route, Suite, ensure, repository};

const NODE: &[Route] = &[Route::Node];
const HOST: &[Route] = &[Route::Node, Route::TcpUring];
const EACH_FABRIC: &[Route] = &[Route::Node, Route::TcpUring, Route::Verbs];

pub fn cases(suite: &mut Suite) {
    suite.c("families", "shmem/families.c").ranks(3);
    suite.c("families_at_8", "shmem/families.c").ranks(8).nodes(3).routes(HOST);
    suite.c("families_alone", "shmem/families.c").ranks(1).routes(NODE);
    suite.c("cxx_and_rocshmem", "shmem/cxx.cpp");
    suite.c("profiling", "shmem/profiling.c").routes(NODE);
    suite.test("rocshmem_on_a_communicator", on_a_communicator).routes(&[Route::TcpUring]);
    suite.c("older_code", "shmem/older_code.cpp").routes(EACH_FABRIC);
    two_programs(suite);
    memory(suite);
    lifecycle(suite);
    misuse(suite);
}

fn on_a_communicator(bed: &Bed) -> Result<()> {
    let (_daemon, program) = (bed.daemon(0, &[])?, bed.path("program"));
    let mut build = bed.weft();
    build.env("WEFT_CXX", "mpicxx.mpich").args(["c++", "-DMPICH_SKIP_MPICXX", "-o"]).arg(&program);
    bed.run(build.arg(repository("tests/c/shmem/communicator.cpp")))?.succeeded()?;
    let mut job = bed.command("mpiexec.mpich");
    job.args(["-iface", "lo", "-genv", "UCX_TLS", "sm,self", "-n", "4"]).arg(program);
    bed.run(&mut job)?.succeeded().map(drop)
}

fn two_programs(suite: &mut Suite) {
    const CHOOSE: &str = r#"[ $((WEFT_RANK % 2)) = 0 ] && exec "$0"; exec "$1""#;
    let mut build = |flags: [&str; 2]| suite.c_program("shmem/two_programs.c", &flags);
    let even = build(["-DWORDS=1", "-DVALUE=1"]);
    let others = [
        ("two_programs", build(["-DWORDS=9999", "-DVALUE=1"]), EACH_FABRIC),
        ("two_programs_of_one_layout", build(["-DWORDS=1", "-DVALUE=2"]), HOST),
    ];
    for (name, odd, routes) in others {
        let programs = [even.clone(), odd.clone()];
        let test = suite.test(name, move |bed| {
            let mut job = bed.weft_run(3, 2);
            job.args(["sh", "-c", CHOOSE]).args(programs[0].words()?).args(programs[1].words()?);
            bed.run(&mut job)?.succeeded().map(drop)
        });
        test.uses(&even).uses(&odd).routes(routes);
    }
}

fn memory(suite: &mut Suite) {
    let program = suite.c_program("shmem/memory.c", &[]);
    for name in ["grows_and_shrinks", "one_pe_runs_out"] {
        suite.job(name, &program).args(&[name]).ranks(3).routes(HOST);
    }
    suite.job("moves_over_4_gib", &program).args(&["moves_over_4_gib"]).routes(HOST).timeout(600);
    suite.job("survives_children", &program).args(&["survives_children"]);
    for flag in ["-no-pie", "-Wl,-z,norelro", "-Wl,-z,now"] {
        let program = suite.c_program("shmem/memory.c", &[flag]);
        let name = format!("globals_with_{}", flag.rsplit(',').next().unwrap_or(flag));
        suite.job(&name, &program).args(&["survives_children"]).routes(NODE);
    }
    let sanitized = suite.c_program("shmem/memory.c", &["-fsanitize=address"]);
    suite.job("sanitized", &sanitized).args(&["grows_and_shrinks"]).routes(NODE);
    // A child has lost the other threads, and with them the way to what they had allocated.
    let forks = suite.job("sanitized_fork", &sanitized).env("ASAN_OPTIONS", "detect_leaks=0");
    forks.args(&["survives_children"]).routes(NODE);

    let sizes = [
        ("SHMEM", "20m", 20 << 20),
        ("SHMEM", "3.1M", 3250586),
        ("SHMEM", ".5m", 1 << 19),
        ("SHMEM", "20kk", 20 << 10),
        ("SHMEM", " 16 MiB\r", 16 << 20),
        ("SMA", "5000000", 5000000),
    ];
    for (prefix, size, bytes) in sizes {
        let case = suite.job(&format!("size_of_{bytes}"), &program).routes(NODE);
        case.env(&format!("{prefix}_SYMMETRIC_SIZE"), size);
        case.args(&["holds_its_set_size", &bytes.to_string()]);
    }
    for size in ["abc", "-1m", "nan", "20x"] {
        let case = suite.job(&format!("size_{size}_is_refused"), &program).routes(NODE);
        case.env("SHMEM_SYMMETRIC_SIZE", size).args(&["holds_its_set_size"]);
        case.fails_with(&format!("SHMEM_SYMMETRIC_SIZE is \"{size}\""));
    }
    let informs = suite.job("informs", &program).routes(NODE).args(&["survives_children"]);
    informs.env("SMA_INFO", "").prints("OpenSHMEM 1.6").prints("SHMEM_DEBUG (unset)");

    // Only the guest has cgroups that a test may change.
    let confined = program.clone();
    let test = suite.test("fills_its_cgroup", move |bed| fills_its_cgroup(bed, &confined));
    test.uses(&program).routes(&[Route::Verbs]);
}

fn fills_its_cgroup(bed: &Bed, program: &Program) -> Result<()> {
    const LIMIT: &str = "201326592";
    const CONFINE: &str = "set -e; cd /sys/fs/cgroup; mount -t cgroup2 none \"$PWD\"; cd \"$PWD\"
        echo +memory >cgroup.subtree_control; mkdir heap; echo $0 >heap/memory.max
        echo $$ >heap/cgroup.procs; exec \"$@\"";
    let mut job = bed.command("unshare");
    job.args(["--mount", "sh", "-c", CONFINE, LIMIT]).arg(weft_tests::built("weft"));
    job.args(["run", "-n", "8"]).args(program.words()?).args(["fills_its_cgroup", LIMIT]);
    bed.run(&mut job)?.succeeded().map(drop)
}

fn lifecycle(suite: &mut Suite) {
    let program = suite.c_program("shmem/lifecycle.c", &[]);
    let quiet_endings = [
        ("returns_after_start_pes", EACH_FABRIC),
        ("finalizes_with_puts_pending", EACH_FABRIC),
        ("finalizes_in_an_exit_handler", HOST),
        ("finalizes_twice", EACH_FABRIC),
        ("finalizes_on_one_pe", HOST),
        ("initializes_again", EACH_FABRIC),
        ("starts_a_thread_first", HOST),
        ("forks_first", HOST),
        ("serves_while_blocked_in_read", Route::ALL),
    ];
    for (name, routes) in quiet_endings {
        let words = program.clone();
        let test = suite.test(name, move |bed| {
            let fifo = bed.path("fifo");
            bed.run(bed.command("mkfifo").arg(&fifo))?.succeeded()?;
            let job = bed.run(bed.weft_run(2, 2).args(words.words()?).arg(name).arg(fifo))?;
            ensure!(job.status == 0 && job.stderr.is_empty(), "{job}");
            Ok(())
        });
        test.uses(&program).routes(routes);
    }
    let words = program.clone();
    let test = suite.test("finalizes_after_a_failed_start", move |bed| {
        let mut rank = bed.command(&words.words()?[0]);
        rank.arg("finalizes_twice").env("WEFT_SOCKET", bed.path("absent.sock"));
        bed.run(&mut rank)?.exited(1)?.has("no daemon answers").map(drop)
    });
    test.uses(&program);
    for (status, routes) in [(0, HOST), (1, HOST), (200, EACH_FABRIC), (-1, NODE), (256, NODE)] {
        let case = suite.job(&format!("exits_globally_with_{status}"), &program).routes(routes);
        case.args(&["exits_globally", &status.to_string()]).ranks(6).status(status & 0xff);
        (0..6).fold(case.prints("exit handler of PE 0"), |case, pe| {
            case.prints(&format!("unflushed output of PE {pe}"))
        });
    }
    let words = program.clone();
    let test = suite.test("all_exit_globally", move |bed| {
        let job = bed.run(bed.weft_run(4, 2).args(words.words()?).arg("all_exit_globally"))?;
        ensure!((10..14).contains(&job.status) && job.stderr.is_empty(), "{job}");
        Ok(())
    });
    test.routes(HOST);
    suite.job("one_pe_fails", &program).args(&["one_pe_fails"]).status(5).routes(HOST);
}

fn misuse(suite: &mut Suite) {
    #[rustfmt::skip]
    const MESSAGES: &[(&str, &str, &str)] = &[
        ("not_symmetric", "rank 0: shmem_long_put: ", "address 0x1230 on PE 1: it is not symmetric"),
        ("stack", "shmem_long_atomic_inc: cannot use address 0x", "it is not symmetric"),
        ("pe_too_high", "shmem_putmem: cannot use address 0x", "on PE 2: the job's PEs are 0 to 1"),
        ("pe_negative", "shmem_long_g: ", "on PE -1"),
        ("too_long", "shmem_long_get: ", "leaves segment"),
        ("stride_too_long", "shmem_long_iput: ", "leaves segment"),
        ("null_source", "shmem_long_put: ", "source is NULL"),
        ("constant", "shmem_long_p: ", "it is a constant"),
        ("misaligned", "shmem_long_atomic_inc: ", "not aligned"),
        ("stale_context", "shmem_ctx_long_p: ", "has been destroyed"),
        ("invalid_context", "shmem_ctx_long_p: ", "SHMEM_CTX_INVALID"),
        ("stale_team", "shmem_team_sync: ", "has been destroyed"),
        ("comparison", "shmem_long_wait_until: ", "77 is not one of the SHMEM_CMP_"),
        ("signal", "shmem_putmem_signal: ", "77 is neither"),
        ("outside_set", "shmem_barrier: ", "does not hold this PE"),
        ("set_too_large", "shmem_barrier: ", "does not lie in a job of 2 PEs"),
        ("deserted", "shmem_barrier", "shmem_finalize"),
        ("lock_of_another", "shmem_clear_lock: ", "this PE does not hold the lock"),
        ("lock_twice", "shmem_set_lock: ", "this PE holds the lock already"),
        ("lock_not_zero", "shmem_set_lock: ", "the lock did not start as 0"),
        ("different_blocks", "shmem_free: ", "a different block"),
        ("double_free", "shmem_free: ", "is not an allocated block"),
        ("different_counts", "shmem_long_sum_reduce: ", "rank 1"),
        ("before_init", "shmem_long_p: ", "not initialized"),
        ("after_finalize", "shmem_long_p: ", "not initialized"),
    ];
    for &(name, call, cause) in MESSAGES {
        let case = suite.c(&format!("misuse_{name}"), "shmem/misuse.c").args(&[name]);
        case.routes(if name == "not_symmetric" { HOST } else { NODE });
        case.fails_with(call).prints(cause);
    }
}
