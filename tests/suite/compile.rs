//! `weft cc` and `weft c++`.

use std::fs;

use weft_tests::{Bed, Result, Route, Suite, built, ensure};

pub fn cases(suite: &mut Suite) {
    suite.test("compiles_and_links_apart", compiles_and_links_apart);
    suite.test("answers_questions_without_linking", |bed| {
        bed.run(bed.weft().args(["cc", "-v"]))?.succeeded()?;
        bed.run(bed.weft().args(["c++", "--help"]))?.succeeded()?.lacks("Weft").map(drop)
    });
    suite.test("uses_the_named_compiler", |bed| {
        let mut show = bed.weft();
        show.env("WEFT_CC", " mpicc  -g ").args(["cc", "--showme", "a b.c"]);
        bed.run(&mut show)?.succeeded()?.has("mpicc -g 'a b.c' -I")?.has("-lweft")?;
        let missing = bed.run(bed.weft().env("WEFT_CXX", "/no/compiler").args(["c++", "a.cpp"]))?;
        missing.failed()?.has("/no/compiler (WEFT_CXX").map(drop)
    });
    suite.test("shows_flags_that_build", shows_flags_that_build);
    suite.test("says_when_the_library_is_missing", |bed| {
        bed.run(bed.command("cp").arg(built("weft")).arg(bed.path("")))?.succeeded()?;
        let alone = bed.run(bed.command(bed.path("weft")).args(["cc", "a.c"]))?;
        alone.failed()?.has("make install").map(drop)
    });
    static_linking(suite);
    suite
        .test("the_guest_has_two_devices", |bed| {
            bed.run(bed.command("ls").arg("/sys/class/infiniband"))?.has("rxe0\nrxe1\n").map(drop)
        })
        .routes(&[Route::Verbs]);
}

fn static_linking(suite: &mut Suite) {
    let with_weft = suite.c_program("shmem/memory.c", &["-static-libweft"]);
    suite.job("static_library_and_fork", &with_weft).args(&["survives_children"]);
    let whole = suite.c_program("launch/ring.c", &["-static"]);
    suite.job("static_program", &whole).ranks(3).prints("rank 2 of 3");
    let whole = suite.c_program("shmem/memory.c", &["-static"]);
    let forks = suite.job("static_program_cannot_fork", &whole).args(&["survives_children"]);
    forks.routes(&[Route::Node]).fails_with("link it with -static-libweft");
    let threaded = suite.c_program("launch/thread_first.c", &["-static-libweft"]);
    suite.job("static_library_after_a_thread", &threaded).routes(&[Route::Node]);
    suite.test("static_library_is_not_loaded", move |bed| {
        let libraries = bed.run(bed.command("ldd").args(with_weft.words()?))?;
        libraries.succeeded()?.has("libc.so")?.lacks("libweft.so").map(drop)
    });
}

fn shows_flags_that_build(bed: &Bed) -> Result<()> {
    fs::write(bed.path("a.c"), "#include <shmem.h>\nint main(void) { shmem_pcontrol(0); }\n")?;
    for name in ["oshcc", "oshcxx", "oshCC"] {
        std::os::unix::fs::symlink(built("weft"), bed.path(name))?;
    }
    let script = "cc -c $(./oshcc --showme:compile) a.c && cc a.o $(./oshcc -showme:link) && \
                  ./a.out && rm a.out && $(./oshcc -show a.o) && ./a.out";
    bed.run(bed.command("sh").current_dir(bed.path("")).args(["-c", script]))?.succeeded()?;
    let ask = |name, flag| bed.run(bed.command(bed.path(name)).arg(flag));
    ask("oshcxx", "-show")?.has("c++ -I")?.has("-lweft")?;
    ask("oshCC", "--showme:command")?.has("c++\n")?;
    ask("oshcc", "--showme:compile")?.lacks("-lweft")?;
    ask("oshcc", "--showme:link")?.lacks("-I")?;
    ask("oshcc", "--showme:other")?.failed()?.has("incdirs").map(drop)
}

fn compiles_and_links_apart(bed: &Bed) -> Result<()> {
    fs::write(bed.path("a.c"), "int main(void) { return 7; }\n")?;
    for arguments in [&["-c", "a.c"][..], &["-Wl,--no-as-needed", "a.o", "-o", "a"]] {
        let step = bed.run(bed.weft().current_dir(bed.path("")).arg("cc").args(arguments))?;
        ensure!(step.status == 0 && step.stderr.is_empty(), "{step}");
    }
    bed.run(&mut bed.command(bed.path("a")))?.exited(7)?;
    let library = built("libweft.so.1");
    bed.run(bed.command("ldd").arg(bed.path("a")))?.has(&library.to_string_lossy()).map(drop)
}
