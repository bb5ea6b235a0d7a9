//! The instructions that engines run for each operation, as callgrind counts them.

use std::path::Path;

use weft_proto::kernels::atomic::{Op, Operation, Word};
use weft_proto::wire::record::{AtomicWord, Fetch, Read, Write};
use weft_tests::{Bed, Context, Program, Result, ensure};
use weftd::doctor::ProbeNode;

use super::rig::{ON_MIO, devices, hold, pair, put};

/// A stream of operations, and the most instructions that the origin and the target may run for one.
struct Load {
    name: &'static str,
    submit: fn(&mut ProbeNode) -> Result<()>,
    count: usize,
    answered: bool,
    bounds: [usize; 2],
}

/// An engine's work does not depend on the length of a bulk operation, but its wait would.
const BULK: usize = 64;

const LOADS: [Load; 4] = [
    Load {
        name: "8-byte put",
        submit: |it| put(it, 0, &[1; 8]),
        count: 8000,
        answered: false,
        bounds: [900, 300],
    },
    Load { name: "fetch-add", submit: fetch_add, count: 4000, answered: true, bounds: [1500, 900] },
    Load {
        name: "bulk put",
        submit: |it| Ok(it.submit(Write { bulk: it.bulk(0, 0, BULK, false) }, &[])?),
        count: 1000,
        answered: true,
        bounds: [4000, 300],
    },
    Load {
        name: "bulk get",
        submit: |it| Ok(it.submit(Read { bulk: it.bulk(0, 0, BULK, false) }, &[])?),
        count: 1000,
        answered: true,
        bounds: [4000, 300],
    },
];

fn fetch_add(end: &mut ProbeNode) -> Result<()> {
    let word =
        AtomicWord::new(ProbeNode::location(0), Operation { op: Op::Add, word: u64::TYPE }.code());
    Ok(end.submit(Fetch { word, operand: 1, expected: 0, reply: end.reply() }, &[])?)
}

/// Runs each load on two engines of its own, which all live on so that none reuses a thread's number.
pub fn run_loads() -> Result<()> {
    let fabrics = devices()?;
    let mut pairs = Vec::new();
    for load in &LOADS {
        pairs.push(pair(&fabrics, 2, 4096)?);
        let [origin, _] = pairs.last_mut().expect("one was just added");
        let release = hold(origin);
        (0..load.count).try_for_each(|_| (load.submit)(origin))?;
        drop(release);
        origin.quiet(if load.answered { load.count } else { 0 })?;
    }
    // An engine that ends frees its shard, which is no part of an operation.
    std::mem::forget(pairs);
    Ok(())
}

/// The instructions in one of callgrind's profiles.
pub fn total(profile: &Path) -> Result<usize> {
    let profile = std::fs::read_to_string(profile)?;
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: "));
    Ok(total.context("a profile has its total")?.parse()?)
}

pub fn are_few(bed: &Bed, loads: &Program) -> Result<()> {
    let (mut callgrind, counts) = (bed.command("valgrind"), bed.path("counts"));
    callgrind.args(["--tool=callgrind", "--separate-threads=yes", "--read-inline-info=no"]);
    callgrind.arg(format!("--callgrind-out-file={}", counts.display())).args(loads.words()?);
    // Valgrind does not follow io_uring.
    bed.run(callgrind.env(ON_MIO, "1"))?.succeeded()?;
    let mut thread = 1;
    for Load { name, count, bounds, .. } in LOADS {
        for (end, bound) in ["origin", "target"].into_iter().zip(bounds) {
            thread += 1;
            let each = total(&bed.path(&format!("counts-{thread:02}")))? / count;
            println!("{name}: {each} instructions at the {end}");
            ensure!(each <= bound, "a {name} takes {each} instructions at the {end}, over {bound}");
        }
    }
    Ok(())
}
