//! A user who asks for too much.

use std::os::fd::AsFd;

use weft_proto::control::attach::{Answer, Ask, NewTicket};
use weft_tests::{Bed, Result, bail};

use super::Victims;
use super::witness::{Witness, cluster, launch};
use crate::control::raw::{self, Raw, add_segment, memfd};

const QUOTA: u32 = 32;

pub fn quotas_refuse(bed: &Bed, victims: &Victims) -> Result<()> {
    let quotas =
        ["jobs", "segments", "teams", "connections"].map(|it| format!("--quota-{it}={QUOTA}"));
    let quotas: Vec<_> = quotas.iter().map(String::as_str).chain(["--quota-bytes=1GiB"]).collect();
    let daemons = cluster(bed, &quotas)?;
    // It is the same user's, so it could not get a new segment either.
    let witness = Witness::start_with(bed, &daemons, &["--keep-segments"])?;

    let ranks = raw::job(&daemons, &daemons[0].ticket()?, 2)?;
    let (rank, page) = (&ranks[1], memfd(4096)?);
    for greedy in launch(bed, &daemons, (&victims.rust, 2), &["teams"])? {
        greedy.wait()?.failed()?.has(&format!("the quota of {QUOTA} teams"))?;
    }
    rank.refused(add_segment(1, 8), &[memfd(1 << 30)?.as_fd()], "`quota-bytes`")?;
    until_refused("`quota-segments`", |id| rank.ask(add_segment(id, 8), &[page.as_fd()]))?;
    let asker = Raw::connect(&daemons[0].socket)?;
    until_refused("`quota-jobs`", |_| asker.ask(Ask::NewTicket(NewTicket::default()), &[]))?;

    let connections = (0..QUOTA).map(|_| Raw::connect(&daemons[0].socket));
    let _held = connections.collect::<Result<Vec<_>>>()?;
    Raw::connect(&daemons[0].socket)?.refusal("`quota-connections`")?;
    ranks.iter().try_for_each(Raw::leave)?;
    witness.testify()
}

fn until_refused(quota: &str, ask: impl Fn(u32) -> Result<Option<Answer>>) -> Result<()> {
    for count in 1..=QUOTA {
        if let Some(Answer::Refused(reason)) = ask(count)? {
            return raw::contains(&reason, quota);
        }
    }
    bail!("{quota} has refused nothing")
}
