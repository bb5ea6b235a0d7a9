//! Quotas refuse at once, name themselves, and are given back.

use std::os::fd::AsFd;

use anyhow::ensure;
use weft_proto::control::attach::{self, Ask, NewTicket, Request, WithdrawSegment};
use weft_tests::{Bed, Result, Suite};

use super::raw::{self, Raw, add_segment, memfd};

pub fn cases(suite: &mut Suite) {
    suite.test("quota_of_jobs_and_connections", jobs_and_connections);
    suite.test("quota_of_memory", memory);
}

fn jobs_and_connections(bed: &Bed) -> Result<()> {
    let daemon = bed.daemon(0, &["--quota-jobs", "1", "--quota-connections", "2"])?;
    let (launcher, _) = Raw::launcher(&daemon)?;
    let second = Raw::connect(&daemon.socket)?;
    second.refused(Ask::NewTicket(NewTicket::default()), &[], "quota of 1 jobs")?;
    Raw::connect(&daemon.socket)?.refusal("`quota-connections`")?;
    // The daemon may hang up before a request is sent, or after it.
    let late = attach::connect(&daemon.socket)?;
    let is_sent = || attach::send(&late, &Request::default(), &[]);
    bed.until("the daemon to hang up", || Ok(is_sent().is_err()))?;
    let (left, _) = attach::refusal_behind(&late, is_sent().unwrap_err())?;
    ensure!(format!("{left:?}").contains("`quota-connections`"), "{left:?}");
    for words in [&["bench"][..], &["run", "-n", "1", "true"]] {
        let mut weft = bed.weft();
        bed.run(weft.args(words).env("WEFT_SOCKET", &daemon.socket))?.has("`quota-connections`")?;
    }
    drop(launcher);
    bed.until("the quota to be free again", || Ok(daemon.ticket().is_ok()))
}

fn memory(bed: &Bed) -> Result<()> {
    let file = bed.path("weftd.toml");
    let uid = nix::unistd::geteuid();
    std::fs::write(
        &file,
        format!("[quota]\nbytes = 0\nsegments = 3\n[user.{uid}]\nbytes = '64M'"),
    )?;
    let daemons = [bed.daemon(0, &["--config", &file.to_string_lossy()])?];
    let rank = raw::job(&daemons, &daemons[0].ticket()?, 1)?.remove(0);
    let (large, small) = (memfd(40 << 20)?, memfd(4096)?);
    rank.granted(add_segment(1, 8), &[large.as_fd()])?;
    rank.refused(add_segment(2, 8), &[large.as_fd()], "quota of 67108864 bytes")?;
    rank.granted(add_segment(2, 8), &[small.as_fd()])?;
    rank.refused(add_segment(3, 8), &[small.as_fd()], "`quota-segments`")?;
    rank.granted(Ask::WithdrawSegment(WithdrawSegment { segment: 1 }), &[])?;
    rank.granted(add_segment(3, 8), &[large.as_fd()])
}
