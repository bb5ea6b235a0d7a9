//! Input and output.

use std::io::Write;
use std::process::Stdio;

use weft_tests::{Bed, Finished, Result, Route, Signal, Suite, built, ensure};

use super::{shell, sorted_lines};

pub fn cases(suite: &mut Suite) {
    suite.test("keeps_lines_whole", keeps_lines_whole);
    suite.test("keeps_streams_apart_and_unfinished_lines", |bed| {
        let job = shell(bed, 2, "printf out; printf err >&2")?.succeeded()?;
        ensure!(job.stdout == "outout" && job.stderr == "errerr", "{job}");
        Ok(())
    });
    suite.test("passes_on_endless_lines", |bed| {
        let job = shell(bed, 2, "head -c 3000000 /dev/zero")?.succeeded()?;
        ensure!(job.stdout.len() == 6_000_000, "{} bytes", job.stdout.len());
        Ok(())
    });
    suite.test("gives_input_to_rank_0", |bed| {
        let job = pipeline(bed, "echo hi | $RUN sh -c 'echo $WEFT_RANK:$(cat)'")?.succeeded()?;
        ensure!(sorted_lines(&job) == ["0:hi", "1:"], "{job}");
        Ok(())
    });
    suite.test("ends_when_its_reader_leaves", |bed| {
        pipeline(bed, "$RUN yes | head -n 1")?.exited(128 + Signal::SIGPIPE as i32).map(drop)
    });
    suite.test("reports_lost_output", |bed| {
        pipeline(bed, "$RUN echo hi >/dev/full")?.failed()?.has("No space left").map(drop)
    });
    let closed = suite.test("works_with_its_streams_closed", works_with_its_streams_closed);
    closed.routes(Route::ALL);
    suite.test("works_from_a_terminal", works_from_a_terminal);
}

fn pipeline(bed: &Bed, script: &str) -> Result<Finished> {
    let run = format!("{} run -n 2 --nodes 1", built("weft").display());
    bed.run(bed.command("bash").env("RUN", run).args(["-o", "pipefail", "-c", script]))
}

/// The numbers of closed streams must come to stand for nothing of Weft's: not in `weft run`, nor in
/// its supervisor, its daemons or its ranks. The ranks inherit no other descriptor either.
fn works_with_its_streams_closed(bed: &Bed) -> Result<()> {
    const RANK: &str = r#"
        echo out && echo err >&2 && cat || exit
        # The subshell keeps the redirection out of the process that it looks at.
        (cd /proc/$$/fd && echo * > $1/inherited.$WEFT_RANK)
        read -r _ _ _ user _ </proc/$PPID/stat
        for pid in $user $PPID; do readlink /proc/$pid/fd/[012]; done > $1/streams.$WEFT_RANK
        for pid in $(pgrep -xP $PPID weftd); do readlink /proc/$pid/fd/2; done >> $1/streams.$WEFT_RANK
        exec $0 bench --time 1ms put8"#;
    const CLOSING: &str =
        r#"for fd in /proc/$$/fd/*; do eval "exec ${fd##*/}>&-"; done; exec "$@""#;
    let nodes = if bed.route == Route::Node { 1 } else { 2 };
    // A lone rank gets the streams themselves, and several get pipes.
    for ranks in nodes..=2 {
        let run = bed.weft_run(ranks, nodes);
        let mut closed = bed.command("bash");
        closed.args(["-c", CLOSING, "-"]).arg(run.get_program()).args(run.get_args());
        bed.run(closed.args(["bash", "-c", RANK]).args([built("weft"), bed.path("")]))?
            .succeeded()?;
        for rank in 0..ranks {
            let read = |name| std::fs::read_to_string(bed.path(&format!("{name}.{rank}")));
            let (inherited, streams) = (read("inherited")?, read("streams")?);
            ensure!(inherited == "0 1 2\n", "rank {rank} has inherited {inherited}");
            ensure!(
                streams == "/dev/null\n".repeat(6 + nodes as usize),
                "the streams are {streams}"
            );
        }
    }
    Ok(())
}

fn keeps_lines_whole(bed: &Bed) -> Result<()> {
    // Through a pipe, `head` writes blocks that end in the middle of lines.
    let job = shell(bed, 4, "yes $(printf %0100d $WEFT_RANK) | head -n 20000")?.succeeded()?;
    let lines = sorted_lines(&job);
    let expected = (0..80_000).map(|line| format!("{:0100}", line / 20_000));
    ensure!(expected.eq(lines.iter().copied()), "lines were mixed or lost");
    Ok(())
}

/// The ranks see a terminal, a prompt shows, rank 0 reads the answer, and Ctrl-C ends the job.
fn works_from_a_terminal(bed: &Bed) -> Result<()> {
    let rank = "test -t 1 && [ $WEFT_RANK = 0 ] && printf name? && read name && echo hello $name; \
                exec sleep 600";
    let run = format!("exec {} run -n 2 --nodes 1 sh -c '{rank}'", built("weft").display());
    let mut script = bed.command("script");
    script.args(["--quiet", "--return", "--command", &run, "/dev/null"]).stdin(Stdio::piped());
    let mut terminal = bed.spawn(&mut script)?;
    let mut keyboard = terminal.stdin().expect("it is piped");
    terminal.await_output("name?")?;
    keyboard.write_all(b"weft\n")?;
    terminal.await_output("hello weft")?;
    keyboard.write_all(b"\x03")?;
    terminal.wait()?.exited(128 + Signal::SIGINT as i32).map(drop)
}
