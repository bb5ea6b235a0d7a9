//! The options of Open MPI's and Hydra's launchers, and jobs of several programs.

use std::fs;

use weft_tests::{Bed, Finished, Result, Route, Suite, built, ensure};

use super::sorted_lines;

pub fn cases(suite: &mut Suite) {
    suite.test("takes_other_launchers_options", takes_other_launchers_options);
    suite.test("says_what_to_use_instead", says_what_to_use_instead);
    suite.test("tags_each_line", tags_each_line);
    suite.test("gives_each_program_its_options", gives_each_program_its_options);
    suite.test("wdir_drops_only_an_inherited_pwd", wdir_drops_only_an_inherited_pwd);
    suite.test("leaves_a_program_its_colons", leaves_a_program_its_colons);
    suite.test("deals_ranks_over_nodes", deals_ranks_over_nodes).routes(&[Route::TcpUring]);
    let programs = [&[][..], &["-static-libweft"]].map(|it| suite.c_program("launch/ring.c", it));
    let [first, second] = programs.clone();
    suite
        .test("two_programs_are_one_job", move |bed| {
            let mut job = bed.weft_run(1, 2);
            job.args(first.words()?).args([":", "-np", "2"]).args(first.words()?);
            bed.run(&mut job)?.succeeded()?.has("rank 0 of 3")?.has("rank 2 of 3")?;
            let mut job = bed.weft_run(1, 2);
            job.args(second.words()?).args([":", "-np", "1", "false"]);
            bed.run(&mut job)?.failed()?.has("rank 1 exited with status 1").map(drop)
        })
        .uses(&programs[0])
        .uses(&programs[1])
        .routes(&[Route::Node, Route::TcpUring, Route::Verbs]);
}

/// Runs `oshrun LINE` in a shell, in the scratch folder.
fn oshrun(bed: &Bed, line: &str) -> Result<Finished> {
    if !bed.path("oshrun").exists() {
        std::os::unix::fs::symlink(built("weft"), bed.path("oshrun"))?;
    }
    let mut shell = bed.command("sh");
    bed.run(shell.current_dir(bed.path("")).arg("-c").arg(format!("./oshrun {line}")))
}

fn takes_other_launchers_options(bed: &Bed) -> Result<()> {
    fs::write(bed.path("hosts"), "# ours\r\nlocalhost slots=2\r\n\r\n127.0.0.1\n")?;
    for (options, ranks) in [
        ("--allow-run-as-root --oversubscribe -oversubscribe -np 3", 3),
        ("-N 2", 2),
        ("-ppn 3 -n 2 -genvall -launcher fork", 2),
        ("-c 2 -bind-to none -map-by slot:OVERSUBSCRIBE", 2),
        ("--map-by ppr:2:node", 2),
        ("-n2 -H localhost", 2),
        ("-H $(uname -n):2,::1", 3),
        ("-hostfile hosts", 3),
        ("-np=2 -f hosts", 2),
    ] {
        let job = oshrun(bed, &format!("{options} printenv WEFT_SIZE"))?.succeeded()?;
        ensure!(job.stdout == format!("{ranks}\n").repeat(ranks), "{job}");
    }
    let line = "--mca btl ^openib -mca spml ucx -x UNSET_NAME true";
    oshrun(bed, line)?.succeeded()?.has(r#"ignoring --mca "btl", "spml""#)?.has("UNSET_NAME")?;
    oshrun(bed, &format!("-q {line}"))?.succeeded()?.lacks("ignoring")?;
    for flag in ["--version", "-version", "-V"] {
        oshrun(bed, flag)?.succeeded()?.has(concat!("(Weft) ", env!("CARGO_PKG_VERSION")))?;
    }
    let job = oshrun(bed, "-l -n 2 --stdin 1 cat <hosts")?.succeeded()?;
    job.has("[1] 127.0.0.1")?.lacks("[0]").map(drop)
}

fn says_what_to_use_instead(bed: &Bed) -> Result<()> {
    for (line, advice) in [
        ("-H localhost,elsewhere.invalid true", "\"elsewhere.invalid\" is not this machine"),
        ("-H localhost:many true", "HOST:SLOTS"),
        ("-np 4 -ppn 2 true", "srun"),
        ("--cpu-set 0,1 true", "taskset"),
        ("-timeout 5 true", "timeout SECONDS"),
        ("-xterm 0 true", "--gdb"),
        ("--bind-to gpu true", "use none, hwthread, core"),
        ("--map-by core:PE=0 true", "not a positive number"),
        ("-nooversubscribe -n 4000 true", "would oversubscribe"),
        ("-no-such-option true", "--no-such-option"),
        ("--bind-to core mpiexec true", "to mpiexec instead"),
        ("-n 2 --gdb 2 true", "ranks are 0 to 1"),
        ("-wdir missing true", "not a folder"),
        ("true : -np 1", "PROGRAM"),
        ("true : -np 1 --tag-output true", "after `:` come only"),
        ("-n 4096 true : -n 1 true", "more than 4096"),
    ] {
        oshrun(bed, line)?.failed()?.has(advice)?;
    }
    Ok(())
}

fn tags_each_line(bed: &Bed) -> Result<()> {
    let script = r#"sh -c 'printf "a\nb"; echo c >&2'"#;
    let job = oshrun(bed, &format!("--tag-output -np 2 {script}"))?.has("[1,1]<stderr>:c\n")?;
    let lines = ["[1,0]<stdout>:a", "[1,0]<stdout>:b", "[1,1]<stdout>:a", "[1,1]<stdout>:b"];
    ensure!(sorted_lines(&job) == lines, "{job}");
    let job = oshrun(bed, &format!("-prepend-rank -merge-stderr-to-stdout {script}"))?;
    ensure!(sorted_lines(&job) == ["[0] a", "[0] b", "[0] c"], "{job}");
    Ok(())
}

fn gives_each_program_its_options(bed: &Bed) -> Result<()> {
    fs::create_dir(bed.path("sub"))?;
    let show = "sh -c 'echo $WEFT_RANK/$WEFT_SIZE $0 $A $B $(ls -d sub)'";
    let line = format!(
        "-genv A=all -x B=x=1 -np 1 {show} first : -n 2 -env A -own -wdir sub {show} second : \
         /bin/{show} third"
    );
    let job = oshrun(bed, &line)?.succeeded()?;
    let lines =
        ["0/4 first all x=1 sub", "1/4 second -own", "2/4 second -own", "3/4 third all sub"];
    ensure!(sorted_lines(&job) == lines, "{job}");
    Ok(())
}

fn wdir_drops_only_an_inherited_pwd(bed: &Bed) -> Result<()> {
    for option in ["-genv PWD /given", "-env PWD /given", "-x PWD=/given"] {
        let job = oshrun(bed, &format!("-wdir / {option} printenv PWD"))?.succeeded()?;
        ensure!(job.stdout == "/given\n", "{job}");
    }
    let job = oshrun(bed, "-wdir / printenv PWD")?.exited(1)?;
    ensure!(job.stdout.is_empty(), "{job}");
    Ok(())
}

fn leaves_a_program_its_colons(bed: &Bed) -> Result<()> {
    for (before, words) in [
        ("", "-d : -f 1 :"),
        ("", "-t : -n file"),
        ("", "a : b"),
        ("--", "a : -np 1 b"),
        ("--launcher", "a : -np 1 b"),
    ] {
        let job = oshrun(bed, &format!("{before} echo {words}"))?.succeeded()?;
        ensure!(job.stdout.trim_end() == words, "{job}");
    }
    Ok(())
}

fn deals_ranks_over_nodes(bed: &Bed) -> Result<()> {
    let show = "sh -c 'echo $WEFT_RANK $(basename $(dirname $WEFT_SOCKET))'";
    for (options, places) in [
        ("-N 2", ["0 0", "1 0", "2 1", "3 1"]),
        ("-n 4 -ppn 3", ["0 0", "1 0", "2 0", "3 1"]),
        ("-n 4 --map-by node", ["0 0", "1 1", "2 0", "3 1"]),
    ] {
        let job = oshrun(bed, &format!("--nodes 2 --fabric tcp {options} {show}"))?.succeeded()?;
        ensure!(sorted_lines(&job) == places, "{job}");
    }
    Ok(())
}
