//! The admin interface and its commands.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::process::Command;

use nix::sys::socket::{Shutdown, shutdown};
use serde_json::Value;
use tonic::Code;
use weft_proto::control::admin::admin_client::AdminClient;
use weft_proto::control::admin::{
    self, DrainRequest, GetJobRequest, KillJobRequest, ListJobsRequest,
};
use weft_proto::control::attach::{Ask, Attach};
use weft_tests::{Bed, Context, Daemon, Result, Route, Signal, Suite, built, ensure, repository};

use super::raw::{self, Raw, contains};

pub fn cases(suite: &mut Suite) {
    suite.test("list_and_kill", list_and_kill).routes(&[Route::Node, Route::TcpMio]);
    suite.test("kill_words_a_dropped_connection", kill_words_a_dropped_connection);
    suite.test("drain", drain);
    suite.test("silent_node", silent_node).routes(&[Route::TcpMio]);
    suite.test("metrics", metrics);
    suite.test("stock_client", stock_client);
    // Only in the guest are the tests sure to be root.
    suite.test("other_users", other_users).routes(&[Route::Verbs]);
}

/// What a `weft` command prints.
pub fn text(bed: &Bed, arguments: &[&str]) -> Result<String> {
    Ok(bed.run(bed.weft().args(arguments))?.succeeded()?.stdout)
}

pub fn json(bed: &Bed, arguments: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&text(bed, &[arguments, &["--json"]].concat())?)?)
}

/// Where the daemon has logged that it listens for `purpose`.
fn logged_address(daemon: &Daemon, purpose: &str) -> Result<String> {
    let log = daemon.process.output();
    let after = log.split(&format!("listening for {purpose} on ")).nth(1);
    Ok(after.and_then(|rest| rest.lines().next()).context("the address in the log")?.into())
}

fn list_and_kill(bed: &Bed) -> Result<()> {
    bed.run(bed.weft().arg("status"))?.exited(1)?.has("no daemon answers")?;
    let daemons = bed.cluster(2)?;
    let (ticket, first) = (daemons[0].ticket()?, Raw::connect(&daemons[0].socket)?);
    let hostile =
        Attach { ticket: ticket.clone(), rank: 0, size: 3, name: "a\x1b[2J\tb".into(), shards: 0 };
    first.send(Ask::Attach(hostile), &[first.queue.as_fd()])?;
    first.refused(raw::add_segment(1, 1), &[], "has not been answered")?;
    contains(&text(bed, &["jobs", "1"])?, "ranks 1, 2 have not attached")?;

    let far = &daemons[daemons.len() - 1];
    let ranks = [first, Raw::attach(far, &ticket, 1, 3)?, Raw::attach(far, &ticket, 2, 3)?];
    ranks.iter().try_for_each(|rank| rank.welcome().map(drop))?;
    ranks[2].leave()?;
    contains(&text(bed, &["jobs"])?, "a\\u{1b}[2J\\tb\n")?;
    contains(&text(bed, &["status"])?, "serving")?;
    let job = json(bed, &["jobs"])?["jobs"][0].take();
    ensure!(job["state"] == "running" && job["size"] == 3 && job["nodes"] == daemons.len());

    // The tag names the job on every node.
    let tag = job["tag"].as_str().context("a tag")?;
    let from_afar = |arguments| bed.run(bed.weft().args(arguments).env("WEFT_SOCKET", &far.socket));
    from_afar(vec!["jobs", tag])?.succeeded()?.has("ranks 0, 1 running\nrank 2 left\n")?;
    from_afar(vec!["kill", "99", tag, "--reason", "overdue"])?.exited(1)?.has("no job 99")?;
    ranks[..2].iter().try_for_each(|rank| rank.ended(": overdue").map(drop))?;
    let node = json(bed, &["status"])?["node"].take();
    ensure!(node["jobs"] == 0 && node["jobs_failed"] == 1, "{node}");
    Ok(())
}

fn kill_words_a_dropped_connection(bed: &Bed) -> Result<()> {
    // With a private job of the same name, the command first asks the system's daemon for its jobs.
    let socket = bed.path("weft-private/weftd.sock");
    std::fs::DirBuilder::new().mode(0o700).create(bed.path("weft-private"))?;
    let process = bed.daemon(0, &["--socket", &socket.to_string_lossy()])?.process;
    let private = [Daemon { process, socket }];
    let _ranks = raw::job(&private, &private[0].ticket()?, 1)?;
    let list = bed.run(bed.weft().args(["jobs", "--json"]).env("WEFT_SOCKET", &private[0].socket));
    let list: Value = serde_json::from_str(&list?.succeeded()?.stdout)?;
    let tag = list["jobs"][0]["tag"].as_str().context("a tag")?;

    // In this command's mount namespace, the system's socket is the one in the scratch folder.
    let script = "mount -t tmpfs run /run && mkdir /run/weft && \
                  mount --bind ${WEFT_SOCKET%/*} /run/weft && exec env -u WEFT_SOCKET $0 kill $1";
    let mut look_up = bed.command("unshare");
    look_up.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(built("weft")).arg(tag);

    let fails_plainly = |command: &mut Command| {
        let failed = bed.run(command)?.exited(1)?;
        failed.has("weft: the daemon did not answer: ")?.lacks("message:").map(drop)
    };
    let listener = UnixListener::bind(admin::socket_beside(&bed.path("weftd.sock")))?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while let Ok((mut connection, _)) = listener.accept() {
                // Dropped before the client has written, it would count as never made.
                let _ = connection.read(&mut [0]);
            }
        });
        let outcome = fails_plainly(bed.weft().args(["kill", "1"]));
        let outcome = outcome.and_then(|()| fails_plainly(&mut look_up));
        shutdown(listener.as_raw_fd(), Shutdown::Both)?;
        outcome
    })
}

fn drain(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(1)?;
    let ranks = raw::job(&daemons, &daemons[0].ticket()?, 1)?;
    contains(&text(bed, &["drain", "--timeout", "1h"])?, "draining; jobs that remain end in")?;
    ensure!(daemons[0].ticket().is_err() && ranks[0].verdict()?.is_none());
    ensure!(json(bed, &["drain", "--timeout", "50ms", "--wait"])?["jobs"] == 0);
    ranks[0].ended("outlasted the deadline")?;
    ensure!(json(bed, &["drain", "--resume"])?["state"] == "serving");
    daemons[0].ticket().map(drop)
}

fn silent_node(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(2)?;
    let _ranks = raw::job(&daemons, &daemons[0].ticket()?, 2)?;
    daemons[1].process.signal(Signal::SIGSTOP)?;
    contains(&text(bed, &["jobs", "1"])?, "rank 0 running\nno answer from node 1")
}

fn metrics(bed: &Bed) -> Result<()> {
    let daemons = [bed.daemon(0, &["--metrics-listen", "127.0.0.1:0", "--log-level", "info"])?];
    let _ranks = raw::job(&daemons, &daemons[0].ticket()?, 2)?;
    let mut scrape = TcpStream::connect(logged_address(&daemons[0], "metrics")?)?;
    scrape.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
    let mut page = String::new();
    scrape.read_to_string(&mut page)?;
    contains(&page, "# TYPE weft_ranks gauge\nweft_ranks 2\n")?;
    contains(&page, "resource=\"segments\"} 2\n")
}

fn stock_client(bed: &Bed) -> Result<()> {
    let certify = |name: &str, authority: Option<&str>| {
        let mut command = bed.command("openssl");
        command.current_dir(bed.path("")).args(
            format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} \
                 -keyout {name}.key -out {name}.crt -addext subjectAltName=IP:127.0.0.1"
            )
            .split(' '),
        );
        if let Some(it) = authority {
            let signer = format!("-CA {it}.crt -CAkey {it}.key -addext basicConstraints=CA:false");
            command.args(signer.split(' '));
        }
        bed.run(&mut command)?.succeeded().map(drop)
    };
    ["ca", "other"].into_iter().try_for_each(|name| certify(name, None))?;
    ["daemon", "admin"].into_iter().try_for_each(|name| certify(name, Some("ca")))?;
    certify("stranger", Some("other"))?;
    let file = bed.path("weftd.toml");
    let settings = "log-level = 'info'\n[admin]\nlisten = '127.0.0.1:0'\n\
                    certificate = 'daemon.crt'\nkey = 'daemon.key'\nclient-ca = 'ca.crt'";
    std::fs::write(&file, settings)?;
    let daemons = [bed.daemon(0, &["--config", &file.to_string_lossy()])?];
    let ranks = raw::job(&daemons, &daemons[0].ticket()?, 2)?;

    // Debian's own interpreter, which is the one that sees Debian's grpcio.
    let mut python = bed.command("/usr/bin/python3");
    python.arg(repository("tests/suite/control/stock_client.py")).current_dir(bed.path(""));
    bed.run(python.arg(logged_address(&daemons[0], "the admin interface")?))?.succeeded()?;
    ranks[0].ended("killed by an administrator").map(drop)
}

/// Calls `act` on a thread of the user `uid`, who is in the further `groups`.
fn as_user<T: Send>(uid: u32, groups: &[u32], act: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    use nix::libc::{SYS_setgroups, SYS_setresgid, SYS_setresuid, syscall};
    let thread = || {
        // SAFETY: the list is as long as stated. Unlike libc's wrappers, these change one thread.
        let statuses = unsafe {
            [
                syscall(SYS_setgroups, groups.len(), groups.as_ptr()),
                syscall(SYS_setresgid, uid, uid, uid),
                syscall(SYS_setresuid, uid, uid, uid),
            ]
        };
        ensure!(statuses == [0; 3], "cannot become user {uid}");
        act()
    };
    std::thread::scope(|scope| scope.spawn(thread).join()).ok().context("the user's thread")?
}

fn other_users(bed: &Bed) -> Result<()> {
    const ADMINS: u32 = 4000;
    let daemons = [bed.daemon(0, &["--admin-group", "4000"])?, bed.daemon(1, &[])?];
    let socket = admin::socket_beside(&daemons[0].socket);
    for path in [&daemons[0].socket, &daemons[1].socket, &socket] {
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o666))?;
    }
    let ticket = as_user(1001, &[], || daemons[0].ticket())?;
    as_user(1002, &[], || {
        Raw::attach(&daemons[0], &ticket, 0, 1)?.refusal("no job of user 1002")?;
        Raw::attach(&daemons[1], &ticket, 0, 1)?.ended("no job of user 1002")
    })?;
    let ranks = as_user(1001, &[], || raw::job(&daemons, &ticket, 1))?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let connect = |uid, groups| {
        let endpoint =
            tonic::transport::Endpoint::from_shared(format!("unix:{}", socket.display()))?;
        as_user(uid, groups, || Ok(AdminClient::new(runtime.block_on(endpoint.connect())?)))
    };
    let (mut owner, mut other) = (connect(1001, &[])?, connect(1002, &[])?);
    let mut operator = connect(1003, &[7, ADMINS])?;
    let kill = || KillJobRequest { job: "1".into(), reason: String::new() };
    let code = |status: Option<tonic::Status>| status.map(|status| status.code());
    runtime.block_on(async {
        for (client, jobs) in [(&mut owner, 1), (&mut other, 0), (&mut operator, 1)] {
            ensure!(client.list_jobs(ListJobsRequest {}).await?.get_ref().jobs.len() == jobs);
        }
        let detail = other.get_job(GetJobRequest { job: "1".into() }).await;
        ensure!(code(detail.err()) == Some(Code::NotFound));
        ensure!(code(other.kill_job(kill()).await.err()) == Some(Code::NotFound));
        let drained = owner.drain(DrainRequest::default()).await;
        ensure!(code(drained.err()) == Some(Code::PermissionDenied));
        operator.drain(DrainRequest::default()).await?;
        owner.kill_job(kill()).await?;
        Ok(())
    })?;
    ranks[0].ended("killed by user 1001").map(drop)
}
