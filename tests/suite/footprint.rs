//! What a job takes of its node's memory: the size of its pages, its surplus, and what it gives back.

use weft_tests::{Bed, Program, Result, Route, Suite, built, ensure};

use crate::control::admin::json;

const EACH_FABRIC: &[Route] = &[Route::Node, Route::TcpUring, Route::Verbs];
/// Only the guest has huge pages that are sure to be free, and a pool that a test may change.
const GUEST: &[Route] = &[Route::Verbs];

pub fn cases(suite: &mut Suite) {
    let heap = suite.c_program("memory/heap.c", &[]);
    for name in ["holds_little_surplus", "returns_large_blocks", "initializes_without_a_leak"] {
        suite.job(name, &heap).args(&[name]).routes(EACH_FABRIC);
    }
    suite.c("returns_large_arrays", "memory/armci_arrays.c").routes(EACH_FABRIC);

    let transparent = &["has_transparent_huge_pages"];
    suite.job("transparent_huge_pages", &heap).args(transparent).ranks(4).routes(GUEST);
    let off = suite.job("no_huge_pages", &heap).args(transparent).routes(&[Route::Node]);
    off.env("WEFT_HUGE_PAGES", " Off\r");
    let bad = suite.job("bad_huge_pages", &heap).args(transparent).routes(&[Route::Node]);
    bad.env("WEFT_HUGE_PAGES", "yes").fails_with("WEFT_HUGE_PAGES is \"yes\", and must be auto");
    let program = heap.clone();
    suite.test("reserved_huge_pages", move |bed| reserved(bed, &program)).uses(&heap).routes(GUEST);
    let program = heap.clone();
    suite.test("128_ranks_map_under_1_gib", move |bed| within_1_gib(bed, &program));

    let lazy = suite.c_program("memory/lazy.c", &[]);
    for (routes, argument) in [(Route::HOST, "lazy"), (GUEST, "committed")] {
        let case = suite.job("untouched", &lazy).routes(routes).args(&[argument]);
        case.env("GASNET_MAX_SEGSIZE", "32MB");
    }
    let case = suite.test("lazy_quota", move |bed| lazy_quota(bed, &lazy));
    case.routes(&[Route::TcpUring]).env("GASNET_MAX_SEGSIZE", "32MB");
}

fn reserved(bed: &Bed, heap: &Program) -> Result<()> {
    let jobs = || {
        for (fabric, name) in [("verbs", "has_reserved_huge_pages"), ("tcp", "punches_a_hole")] {
            let mut job = bed.weft();
            job.args(["run", "-n", "2", "--nodes", "2", "--fabric", fabric]);
            bed.run(job.args(heap.words()?).arg(name))?.succeeded()?;
            bed.until("the pool to fill", || {
                Ok(weft_proto::shm::huge::reserved_bytes() == 16 << 20)
            })?;
        }
        Ok(())
    };
    std::fs::write("/proc/sys/vm/nr_hugepages", "8")?;
    let outcome = jobs();
    std::fs::write("/proc/sys/vm/nr_hugepages", "0")?;
    outcome
}

fn within_1_gib(bed: &Bed, heap: &Program) -> Result<()> {
    let mut job = bed.command(built("weft"));
    job.args([
        "run",
        "-n",
        "128",
        "--nodes",
        "1",
        "sh",
        "-c",
        "ulimit -v 1048576 && exec \"$@\"",
        "-",
    ]);
    bed.run(job.args(heap.words()?).arg("reaches_every_neighbour"))?.succeeded().map(drop)
}

/// Beyond the quota, ranks allocate at their own expense.
fn lazy_quota(bed: &Bed, lazy: &Program) -> Result<()> {
    let daemon = |node| bed.daemon(node, &["--quota-lazy-bytes", "1M"]);
    let daemons = [daemon(0)?, daemon(1)?];
    let mut commands = bed.ranks(&daemons, lazy, 2)?;
    let ranks = commands.iter_mut().map(|rank| bed.spawn(rank.arg("committed")));
    for rank in ranks.collect::<Result<Vec<_>>>()? {
        rank.wait()?.succeeded()?;
    }
    let status = json(bed, &["status"])?;
    ensure!(status["quotas"]["defaults"]["lazy_bytes"] == 1 << 20, "{status}");
    Ok(())
}
