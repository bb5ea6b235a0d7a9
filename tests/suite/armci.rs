//! ARMCI, alone and under Global Arrays.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use weft_tests::{Bed, Finished, Mpi, Result, Route, Suite, ensure, repository};

const ONE_AND_TWO_NODES: &[Route] = &[Route::Node, Route::TcpUring];

/// A mistake that misuse.c makes, and what the job then says.
const MISTAKES: [(&str, &str); 20] = [
    ("uninitialized", "ARMCI_Barrier: the library is not initialized"),
    ("error_of_zero", "rank 0: ARMCI_Error: out of luck (code 256)"),
    ("abort", "rank 0: armci_msg_abort: the program has given up (code 3)"),
    ("rank", "ARMCI_Put: there is no rank 2 among 2"),
    ("address", "ARMCI_Put: ARMCI_Malloc gave no address"),
    ("null", "ARMCI_Get: ARMCI_Malloc gave no address 0x0 for rank 0"),
    ("overrun", "ARMCI_Get: get of 1073741824 bytes"),
    ("count", "ARMCI_PutS: a count is -1"),
    ("type", "ARMCI_Acc: 37 is no ARMCI_ACC_ type"),
    ("split_element", "does not hold whole elements of 4 bytes"),
    ("misaligned", "is not aligned to 4 bytes"),
    ("free", "is not this rank's address of an array"),
    ("mutex", "ARMCI_Lock: there is no mutex 1 among 1"),
    ("relock", "ARMCI_Lock: this thread holds the mutex already"),
    ("unlock", "ARMCI_Unlock: this rank does not hold the mutex"),
    ("freed_group", "armci_msg_group_barrier: the group has been freed"),
    ("member_twice", "ARMCI_Group_create: "),
    ("operator", "armci_msg_igop: there is no operator \"mean\""),
    ("mismatch", "armci_msg_igop"),
    ("truncation", "armci_msg_rcv: rank 0 sent 8 bytes with tag 3 to a buffer of 4"),
];

pub fn cases(suite: &mut Suite) {
    suite.c("transfers", "armci/transfers.c").timeout(300);
    // Rank 0 owns the memory, rank 1 is on its node and rank 2 is on another.
    suite.c("contention", "armci/contention.c").ranks(3).timeout(300);
    suite.c("threads", "armci/threads.c").ranks(3);
    suite.c("groups", "armci/groups.c").ranks(5).routes(Route::HOST);
    suite.c("groups_of_three", "armci/groups.c").ranks(3).routes(&[Route::Verbs]);
    suite.c("thousands_of_arrays", "armci/memory.c").ranks(4).args(&["3000"]).routes(Route::HOST);
    suite.c("arrays", "armci/memory.c").args(&["40"]).routes(&[Route::Verbs]);
    suite.c("extensions", "armci/extensions.c").ranks(3);
    suite.c("huge", "armci/huge.c").routes(ONE_AND_TWO_NODES).timeout(300);

    suite.c("error", "armci/misuse.c").args(&["error"]).routes(ONE_AND_TWO_NODES).status(42);
    for (mistake, message) in MISTAKES {
        let case = suite.c(&format!("misuse_{mistake}"), "armci/misuse.c");
        case.args(&[mistake]).routes(&[Route::TcpUring]).fails_with(message);
    }

    for mpi in Mpi::ALL {
        let name = |case: &str| format!("{case}_on_{}", mpi.name);
        suite
            .test(&name("global_arrays"), move |bed| multiplies_matrices(bed, mpi))
            .routes(ONE_AND_TWO_NODES);
    }
    for mpi in Mpi::tested() {
        let communicators =
            move |bed: &Bed| run(bed, mpi, &build(bed, mpi, "communicators", &[])?).map(drop);
        let name = format!("communicators_on_{}", mpi.name);
        suite.test(&name, communicators).routes(&[Route::TcpUring]);
    }
    suite.test("static_library", links_statically).routes(ONE_AND_TWO_NODES);
    suite.test("excludes_any_other", excludes_any_other);
    suite.test("fortran_cannot_miss_weft", fortran_cannot_miss_weft);
    suite.test("defines_what_it_declares", defines_what_it_declares);
    suite.test("names_an_empty_mpicc", |bed| {
        let empty = bed.run(bed.weft().args(["armci", "--mpicc", " "]).arg(bed.path("armci")))?;
        empty.failed()?.has("--mpicc names no compiler").map(drop)
    });
    suite.test("names_a_missing_mpicc", |bed| {
        let mut make = bed.weft();
        make.args(["armci", "--mpicc", "/no/mpicc"]).arg(bed.path("armci"));
        bed.run(&mut make)?.failed()?.has("cannot run /no/mpicc").map(drop)
    });
}

/// The headers declare exactly the library's routines, and those are all that Global Arrays needs.
fn defines_what_it_declares(bed: &Bed) -> Result<()> {
    let mpi = Mpi::ALL[0];
    let names = |script: &str| -> Result<BTreeSet<String>> {
        let mut shell = bed.command("bash");
        shell.current_dir(bed.path("")).args(["-o", "pipefail", "-c", script, mpi.compiler]);
        let words = bed.run(&mut shell)?.succeeded()?.stdout;
        let is_armci =
            |word: &&str| word.to_lowercase().trim_start_matches('p').starts_with("armci");
        Ok(words.split_whitespace().filter(is_armci).map(String::from).collect())
    };
    make_folder(bed, mpi)?;
    let declared = names(r"$0 -E include/armcix.h | grep -oP '\w+(?=\()|\bPARMCI_\w+'")?;
    let defined = names("nm -Dj --defined-only lib/*.so.1 && nm -gj --defined-only lib/*.a")?;
    let odd: Vec<_> = declared.symmetric_difference(&defined).collect();
    ensure!(odd.is_empty(), "declared or defined, but not both: {odd:?}");

    let library = format!("$($0 -print-file-name=libga-{}.a)", mpi.name);
    let [used, own] = ["--undefined-only", "--defined-only"]
        .map(|kind| names(&format!("nm -j {kind} {library}")));
    let needed = &used? - &own?;
    // Global Arrays 5.9 also calls ARMCI_Init_mpi_comm.
    let expected = 76 + usize::from(needed.contains("ARMCI_Init_mpi_comm"));
    ensure!(needed.len() == expected, "Global Arrays needs {needed:?}");
    ensure!(needed.is_subset(&defined), "Global Arrays misses {:?}", &needed - &defined);
    Ok(())
}

fn links_statically(bed: &Bed) -> Result<()> {
    let mpi = Mpi::ALL[0];
    let program = build(bed, mpi, "communicators", &["-l:libarmci.a", "-Wl,--as-needed"])?;
    bed.run(bed.command("ldd").arg(&program))?.succeeded()?.lacks("libweft")?;
    run(bed, mpi, &program).map(drop)
}

/// Debian's `ga-config` names its own ARMCI first. That name leads to Weft, or else the link fails.
fn excludes_any_other(bed: &Bed) -> Result<()> {
    let mpi = Mpi::ALL[0];
    let program = build(bed, mpi, "communicators", &[&format!("-larmci-{}", mpi.name)])?;
    run(bed, mpi, &program)?;
    std::fs::write(
        bed.path("other.c"),
        "int PARMCI_Init(void) { return 0; }\nint main(void) { return PARMCI_Init(); }\n",
    )?;
    let mut link = bed.command(mpi.compiler);
    link.current_dir(bed.path("")).args(["other.c", "-Llib", "-larmci"]);
    bed.run(&mut link)?.failed()?.has("multiple definition of `PARMCI_Init'").map(drop)
}

/// Links as NWChem's makefile does: `ga-config`'s folder comes before the ARMCI's.
fn fortran_cannot_miss_weft(bed: &Bed) -> Result<()> {
    let mpi = Mpi::ALL[0];
    let sh = |script: &str| {
        let mut shell = bed.command("sh");
        shell.current_dir(bed.path("")).env("MPI", mpi.name);
        bed.run(shell.args(["-ec", script]).arg(repository("tests/c/armci/start.f90")))
    };
    let link = |ga: &str| {
        let flags = format!("$({ga}/bin/ga-config --ldflags) $({ga}/bin/ga-config --libs)");
        sh(&format!("mpifort.$MPI $0 {flags} -Llib -larmci -o start"))
    };
    make_folder(bed, mpi)?;
    link("/usr/lib/*/ga/$MPI")?.failed()?.has("an earlier -L holds ARMCI-MPI")?;
    link(".")?.succeeded()?;
    sh("ldd start")?.succeeded()?.has("libweft.so.1")?;
    run(bed, mpi, &bed.path("start"))?.has("4 ranks")?;

    sh("echo theirs | tee bin/ga-config >lib/libgfortran.so")?.succeeded()?;
    make_folder(bed, mpi)?;
    sh("cat bin/ga-config lib/libgfortran.so")?.has("theirs\ntheirs\n").map(drop)
}

/// Fills the scratch folder with `include/` and `lib/`.
fn make_folder(bed: &Bed, mpi: Mpi) -> Result<()> {
    let mut make = bed.weft();
    bed.run(make.args(["armci", "--mpicc", mpi.compiler]).arg(bed.path("")))?.succeeded().map(drop)
}

/// Builds a program as NWChem does: with no run path, and with `libraries` before `-larmci`.
fn build(bed: &Bed, mpi: Mpi, name: &str, libraries: &[&str]) -> Result<PathBuf> {
    make_folder(bed, mpi)?;
    let mut compile = bed.command(mpi.compiler);
    compile.current_dir(bed.path("")).args(["-O1", "-Wall", "-Werror", "-Iinclude", "-Llib", "-I"]);
    compile.args([repository("tests/c"), repository(&format!("tests/c/armci/{name}.c"))]);
    compile.args(libraries).args(["-larmci", "-lm", "-o", name]);
    bed.run(&mut compile)?.succeeded().and(Ok(bed.path(name)))
}

/// Runs four ranks on the route's daemons.
fn run(bed: &Bed, mpi: Mpi, program: &Path) -> Result<Finished> {
    let daemons = bed.cluster(2)?;
    let sockets: Vec<_> = daemons.iter().cycle().take(2).map(|it| it.socket.clone()).collect();
    mpi.run(bed, &sockets, program, "")?.succeeded()
}

fn multiplies_matrices(bed: &Bed, mpi: Mpi) -> Result<()> {
    let libraries = [
        &format!("-lga-{}", mpi.name),
        &format!("-lscalapack-{}", mpi.name),
        "-llapack",
        "-lblas",
        "-lgfortran",
    ];
    let program = build(bed, mpi, "matrix_product", &libraries)?;
    let nodes = if bed.route == Route::Node { 1 } else { 2 };
    run(bed, mpi, &program)?.has(&format!("correct: 125 tasks on {nodes} nodes")).map(drop)
}
