//! GASNet-EX: every family of calls, the ways in which a job ends, and the conduit's build files.

use std::fs;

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
    suite.job("families", &program).prints("every family passed");
    for ranks in [1, 5] {
        let routes = if ranks == 1 { &off_verbs[..1] } else { &off_verbs };
        let case = suite.job(&format!("families_on_{ranks}_ranks"), &program);
        case.ranks(ranks).routes(routes).prints("every family passed");
    }
    for (how, status) in ENDINGS {
        let case = suite.job(&format!("ending_{how}"), &program).args(&[how]).routes(&off_verbs);
        case.status(status).prints("rank 0 was here").prints("rank 1 was here");
        if how != "return" {
            case.env("GASNET_EXITTIMEOUT", "0.05").prints("got SIGQUIT");
        }
    }
    for (how, message) in MISUSES {
        let case = suite.job(&format!("misuse_{how}"), &program).args(&[how]);
        case.routes(&off_verbs).fails_with(message);
    }
    suite.test("make_fragment", |bed| {
        let fragment = built("include/weft-conduit/weft-seq.mak");
        let command = "$(GASNET_CXX) $(GASNET_CXXCPPFLAGS) $(GASNET_LDFLAGS) $< $(GASNET_LIBS)";
        build_client(bed, &format!("include {}", fragment.display()), command, "SEQ")
    });
    suite.test("pkg_config", |bed| {
        let query = format!(
            "PKG_CONFIG_PATH={} pkg-config gasnet-weft-parsync",
            built("pkgconfig").display()
        );
        let command = "`$(QUERY) --variable=GASNET_CXX` $< `$(QUERY) --cflags --libs`";
        build_client(bed, &format!("QUERY = {query}"), command, "PARSYNC")
    });
}

/// Builds the C++ program with `command`, in a makefile that starts with `preamble`, and runs it.
fn build_client(bed: &Bed, preamble: &str, command: &str, mode: &str) -> Result<()> {
    let (source, binary) = (repository("tests/c/gasnet/client.cpp"), bed.path("client"));
    let rule = format!("{}: {}", binary.display(), source.display());
    let makefile = format!("{preamble}\n{rule}\n\t{command} -O0 -Wall -Wextra -Werror -o $@\n");
    fs::write(bed.path("Makefile"), makefile)?;
    bed.run(bed.command("make").arg("-f").arg(bed.path("Makefile")))?.succeeded()?;
    bed.run(bed.weft_run(2, 1).arg(binary))?.succeeded()?.has(&format!("THREADMODEL={mode},"))?;
    Ok(())
}
