//! `weft gasnet`: the folder that GASNet's clients build against, used as each of them uses it.

use std::fs;

use weft_tests::{Bed, Finished, Result, Route, Suite, repository};

pub fn cases(suite: &mut Suite) {
    let names = suite.c_program("gasnet/names.c", &["-DGASNET_PAR"]);
    suite.job("names", &names).prints("WEFT: 2 ranks");
    let shown = suite.job("settings_are_shown", &names).routes(&[Route::Node]);
    shown.env("GASNET_VERBOSEENV", "1").prints("CLIENT_HEAP = 128 MB");
    suite.test("serves_as_a_prefix", serves_as_a_prefix);
    suite.test("serves_as_a_build_folder", serves_as_a_build_folder);
    suite.test("serves_as_a_source_tree", serves_as_a_source_tree);
    suite.test("fills_in_a_launchers_command", fills_in_a_launchers_command);
    suite.test("refuses_what_cannot_work", |bed| {
        sh(bed, "$WEFT gasnet --conduit smp a")?.failed()?.has("with no launcher")?;
        sh(bed, "$WEFT gasnet --conduit a/b a")?.failed()?.has("only letters and digits")?;
        sh(bed, "$WEFT gasnet 'a b'")?.failed()?.has("has a space")?;
        sh(bed, "$WEFT gasnet --cc nocc a")?.failed()?.has("the compiler nocc").map(drop)
    });
}

/// Runs a script in the scratch folder, with the command as `$WEFT` and the client as `$SOURCE`.
fn sh(bed: &Bed, script: &str) -> Result<Finished> {
    let mut shell = bed.command("sh");
    shell.current_dir(bed.path("")).env_remove("SLURM_JOB_ID").env_remove("MPIRUN_CMD");
    shell.env("WEFT", bed.weft().get_program()).env("SOURCE", repository("tests/c/gasnet/names.c"));
    bed.run(shell.args(["-ec", script]))
}

fn serves_as_a_prefix(bed: &Bed) -> Result<()> {
    // The second run finds the first one's files.
    let script = r#"$WEFT gasnet --conduit ' IBV' prefix && $WEFT gasnet --conduit ibv prefix
        query="env PKG_CONFIG_PATH=prefix/lib/pkgconfig pkg-config gasnet-ibv-par"
        $($query --variable=GASNET_CC) -Wall -Wextra -Werror "$SOURCE" $($query --cflags --libs)
        grep -ao '\$GASNet[A-Za-z]*: [^$]*\$' a.out
        prefix/bin/gasnetrun_ibv -n 3 -- ./a.out"#;
    let job = sh(bed, script)?.succeeded()?.has("IBV: 3 ranks, 3 here, |COMPILER_FAMILY:")?;
    job.has("$GASNetConduitName: IBV $")?.has(",CONDUIT=IBV,THREADMODEL=PAR,")?;
    let on_two = sh(
        bed,
        "MPIRUN_CMD=\"$WEFT run --fabric tcp --nodes %M -n %N %C\" prefix/bin/gasnetrun_ibv -n 4 -N 2 ./a.out",
    )?;
    on_two.succeeded()?.has("IBV: 4 ranks, 2 here").map(drop)
}

fn serves_as_a_build_folder(bed: &Bed) -> Result<()> {
    let rule = "$(GASNET_CC) $(GASNET_CPPFLAGS) $$SOURCE $(GASNET_LDFLAGS) $(GASNET_LIBS)";
    let makefile = format!("include prefix/include/udp-conduit/udp-seq.mak\nall: ; {rule}\n");
    fs::write(bed.path("Makefile"), makefile)?;
    fs::write(bed.path("probe.in"), "conduits=@CONDUITS@ other=@UNKNOWN@.\n")?;
    let script = r#"$WEFT gasnet --conduit udp build
        CONFIG_FILES=probe:probe.in build/config.status && cat probe
        cc -fsyntax-only -DGASNET_SEQ -Ibuild/include build/gasnetex.h
        source=$(sed -n 's/^TOP_SRCDIR = //p' build/Makefile)
        echo '#include <gasnet_portable_platform.h>' | cc -fsyntax-only -I$source/other -xc -
        make -C build/udp-conduit udp-seq.mak seq
        make -C build install prefix="$PWD/prefix" && rm -r build
        make && prefix/bin/amudprun -np 2 ./a.out"#;
    sh(bed, script)?.succeeded()?.has("conduits=udp other=.")?.has("UDP: 2 ranks").map(drop)
}

/// Berkeley UPC configures it, reads its results, builds commands from `perlstart`, and installs it.
fn serves_as_a_source_tree(bed: &Bed) -> Result<()> {
    fs::write(
        bed.path("tool.pl"),
        r#"use POSIX qw(tmpnam); tmpnam() and print "tool got @ARGV";"#,
    )?;
    let script = r#"$WEFT gasnet --conduit ibv source && mkdir build
        (cd source && ./configure) && (cd build && ../source/configure --prefix="$OLDPWD/prefix" CC=cc)
        grep '^S\[' build/config.status
        ls build/*.h build/*/*.h build/*/*/*.h >/dev/null
        make -s -f build/Makefile echovar VARNAME=CFLAGS
        cp build/other/perlstart tool && ln -s tool alias && sh alias -x
        build/other/contrib/gasnet_trace -h2mversion=7
        build/ibv-conduit/contrib/gasnetrun_ibv -t -n 2 -E A,B app
        make -C build install && rm -r build source
        cc -DGASNET_PAR -Iprefix/include "$SOURCE" -Lprefix/lib -lgasnet-ibv-par -Wl,-rpath,"$PWD/prefix/lib"
        prefix/bin/gasnetrun_ibv -n 2 ./a.out"#;
    let done =
        sh(bed, script)?.succeeded()?.has("S[\"CONDUITS\"]=\"ibv\"\nS[\"PTHREADS\"]=\"no\"")?;
    done.has("CFLAGS='-O3'")?.has("tool got -x")?.has("gasnet_trace 7")?.has("IBV: 2 ranks")?;
    sh(bed, "prefix/configure --enable-debug")?.failed()?.has("no GASNet with --enable-debug")?;
    sh(bed, "prefix/bin/gasnet_trace file")?.failed()?.has("no GASNet trace files").map(drop)
}

fn fills_in_a_launchers_command(bed: &Bed) -> Result<()> {
    sh(bed, "$WEFT gasnet prefix")?.succeeded()?;
    let show =
        |setting: &str| sh(bed, &format!("{setting} prefix/bin/gasnetrun_ofi -t -n 8 app 'a b'"));
    show("SLURM_JOB_ID=7")?.succeeded()?.has("srun -n8 app 'a b'")?;
    show("MPIRUN_CMD='mpiexec -n %N %P -- %A'")?.succeeded()?.has("mpiexec -n 8 app -- 'a b'")?;
    show("MPIRUN_CMD='srun -N %M %C'")?.failed()?.has("give the nodes with -N")?;
    show("MPIRUN_CMD=srun")?.failed()?.has("needs %C").map(drop)
}
