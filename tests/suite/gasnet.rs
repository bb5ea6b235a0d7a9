//! GASNet-EX: every family of calls, the ways in which a job ends, and the conduit's build files.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use weft_tests::{Bed, Route, Suite, built, repository};

/// How the last rank ends the job, and the status. The handler of `SIGQUIT` exits with 4.
const ENDINGS: [(&str, i32); 5] =
    [("exit", 7), ("exit-zero", 0), ("exit-in-handler", 9), ("signal", 4), ("return", 0)];

/// What the last rank does wrong, and what the message must say.
const MISUSES: [(&str, &str); 6] = [
    ("unregistered", "handler 200 of endpoint 0, which is not registered"),
    ("wrong-arguments", "sent 2 arguments and no payload to handler 255 (\"added\")"),
    ("oversized", "gex_AM_RequestMedium: a medium payload's length is 15361"),
    ("second-reply", "gex_AM_ReplyShort: handler 253 sent a second reply"),
    ("outside", "are outside the segment of endpoint 0 of rank 0"),
    ("no-such-rank", "gex_RMA_GetBlocking: there is no rank 2 in a team of 2"),
];

pub fn cases(suite: &mut Suite) {
    let program = suite.c_program("gasnet/main.c", &["-Wextra"]);
    let off_verbs = [Route::Node, Route::TcpUring];
    // A job is slow to start on verbs, so only the endings that cross the link run there.
    let routes = |how| match how {
        "exit" | "exit-in-handler" | "unregistered" => {
            &[Route::Node, Route::TcpUring, Route::Verbs]
        }
        _ => &off_verbs[..],
    };
    suite.job("families", &program).prints("every family passed");
    for ranks in [1, 5] {
        let routes = if ranks == 1 { &off_verbs[..1] } else { &off_verbs };
        let case = suite.job(&format!("families_on_{ranks}_ranks"), &program);
        case.ranks(ranks).routes(routes).prints("every family passed");
    }
    for (how, status) in ENDINGS {
        let case = suite.job(&format!("ending_{how}"), &program).args(&[how]).routes(routes(how));
        case.status(status).prints("rank 0 was here").prints("rank 1 was here");
        if how != "return" {
            case.env("GASNET_EXITTIMEOUT", "0.05").prints("got SIGQUIT");
        }
    }
    for (how, message) in MISUSES {
        let case = suite.job(&format!("misuse_{how}"), &program).args(&[how]);
        case.routes(routes(how)).fails_with(message);
    }
    let crash = suite.job("crash_with_backtrace", &program).args(&["crash"]).routes(&[Route::Node]);
    crash.env("GASNET_BACKTRACE", "yes").fails_with("test_ending");
    suite.test("make_fragment", |bed| {
        let include = format!("include {}", built("include/weft-conduit/weft-seq.mak").display());
        let command = "$(GASNET_CXX) $(GASNET_CXXCPPFLAGS) $(GASNET_LDFLAGS) $< $(GASNET_LIBS)";
        let client = make(bed, &include, command, "client.cpp")?;
        bed.run(bed.weft_run(2, 1).arg(client))?.succeeded()?.has("THREADMODEL=SEQ,").map(drop)
    });
    suite.test("pkg_config", |bed| {
        let command = "`$(QUERY) --variable=GASNET_CXX` $< `$(QUERY) --cflags --libs`";
        let client = make(bed, &query("gasnet-weft-parsync"), command, "client.cpp")?;
        bed.run(bed.weft_run(2, 1).arg(client))?.succeeded()?.has("THREADMODEL=PARSYNC,").map(drop)
    });
    suite.test("tools", |bed| {
        let include = format!("include {}", built("include/gasnet_tools-par.mak").display());
        let by_make =
            "$(GASNETTOOLS_CC) $(GASNETTOOLS_CPPFLAGS) $(GASNETTOOLS_LDFLAGS) $< $(GASNETTOOLS_LIBS)";
        let by_query = "`$(QUERY) --variable=GASNETTOOLS_CC` $< `$(QUERY) --cflags --libs`";
        for (preamble, command) in [(include, by_make), (query("gasnet_tools-par"), by_query)] {
            let tools = make(bed, &preamble, command, "tools.c")?;
            bed.run(&mut bed.command(tools))?.succeeded()?.has("the tools passed")?;
        }
        Ok(())
    });
}

/// The line of a makefile that defines `$(QUERY)`, which asks pkg-config about `package`.
fn query(package: &str) -> String {
    format!("QUERY = PKG_CONFIG_PATH={} pkg-config {package}", built("pkgconfig").display())
}

/// Builds `source` with `command`, in a makefile that starts with `preamble`.
fn make(bed: &Bed, preamble: &str, command: &str, source: &str) -> Result<PathBuf> {
    let (source, binary) = (repository("tests/c/gasnet").join(source), bed.path("client"));
    let rule = format!("{}: {}", binary.display(), source.display());
    let makefile = format!("{preamble}\n{rule}\n\t{command} -O0 -Wall -Wextra -Werror -o $@\n");
    fs::write(bed.path("Makefile"), makefile)?;
    bed.run(bed.command("make").arg("-Bf").arg(bed.path("Makefile")))?.succeeded()?;
    Ok(binary)
}
