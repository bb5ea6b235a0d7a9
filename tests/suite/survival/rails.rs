//! A soak on two rails of Soft-RoCE, whose ports go down and come back.

use weft_tests::{Bed, Daemon, Result, ensure};

use super::{reload, status};
use crate::faults::cuts::Outage;
use crate::faults::witness::{PATIENT, Witness};

const FLAPS: usize = 10;
/// Without its address a port loses its GID too, which may come back at another index.
const RAILS: [[&str; 2]; 2] = [
    [
        "ip link set veth1 down; ip address flush dev veth1",
        "ip address replace 192.0.2.2/24 dev veth1; ip link set veth1 up",
    ],
    ["ip link set veth2 down", "ip link set veth2 up"],
];
const BOTH: [&str; 2] = [
    "ip link set veth1 down; ip link set veth3 down",
    "ip link set veth1 up; ip link set veth3 up",
];

/// Waits until the daemon's log has `text` more often than it had before `cause`.
fn logs<T>(bed: &Bed, daemon: &Daemon, text: &str, cause: impl FnOnce() -> Result<T>) -> Result<T> {
    let count = || daemon.process.output().matches(text).count();
    let (before, result) = (count(), cause()?);
    let logged = bed.until(text, || Ok(count() > before));
    ensure!(logged.is_ok(), "no {text:?} in {}", daemon.process.output());
    Ok(result)
}

pub fn flaps_and_the_loss_of_each_rail(bed: &Bed) -> Result<()> {
    let _second = bed.second_rail()?;
    let daemon = |node: usize| {
        let second = format!("--device=rxe{}", 2 + node);
        bed.daemon(node, &[PATIENT, &[&second, "--engines=2", "--log-level=info"]].concat())
    };
    let daemons = [daemon(0)?, daemon(1)?];
    let soak = Witness::start_with(bed, &daemons, &["--threads=2", "--pause=1"])?;
    let counts = |is_reached: &dyn Fn(u64, u64) -> bool| {
        bed.until("the links", || {
            let node = &status(bed, &daemons[0])?["node"];
            ensure!(node["jobs"] == 1, "the job has ended: {}", daemons[0].process.output());
            Ok(node["links_down"]
                .as_u64()
                .zip(node["links_off_rail"].as_u64())
                .is_some_and(|(a, b)| is_reached(a, b)))
        })
    };
    for (rail, commands) in RAILS.into_iter().enumerate() {
        let outage =
            logs(bed, &daemons[0], "has moved to another rail", || Outage::begin(bed, commands))?;
        counts(&|down, off_rail| down == 0 && off_rail > 0)?;
        // On the rail that is left, a daemon can be replaced and a job can start.
        reload(bed, &daemons[1 - rail])?;
        Witness::start(bed, &daemons)?.testify()?;
        logs(bed, &daemons[0], "is back on its own rail", || {
            drop(outage);
            Ok(())
        })?;
        counts(&|down, off_rail| down == 0 && off_rail == 0)?;
    }
    for _ in 0..FLAPS {
        let outage = logs(bed, &daemons[0], "is down", || Outage::begin(bed, BOTH))?;
        drop(outage);
        counts(&|down, _| down == 0)?;
    }
    soak.testify()?;
    let node = &status(bed, &daemons[0])?["node"];
    ensure!(
        node["link_reconnections"].as_u64() >= Some(FLAPS as u64)
            && node["link_moves"].as_u64() >= Some(4),
        "{node}"
    );
    Ok(())
}
