//! The same program in each API: rank 2 is late for every barrier, and rank 1 is everybody's target.

use std::time::{Duration, Instant};

use anyhow::Context;
use serde_json::json;
use weft::{Job, Op};
use weft_tests::{Bed, Program, Result, Route, Suite, ensure, repository};

use super::{Profile, items, number, profiled};

const C_SOURCE: &str = "tests/c/profiling/planted.c";
const RUST_SOURCE: &str = "tests/suite/profiling/planted.rs";
/// Each call's comment in the source, and its calls and bytes in the whole job.
const CALLS: [(&str, u64, u64); 4] =
    [("word", 400, 3200), ("block", 80, 80 * 4096), ("atomic", 8, 64), ("barrier", 8, 0)];

/// Each API's routines for those calls.
const APIS: [(&str, [&str; 4]); 4] = [
    ("shmem", ["shmem_long_p", "shmem_putmem", "shmem_long_atomic_fetch_inc", "shmem_barrier_all"]),
    ("gasnet", ["gex_RMA_PutNBI", "gex_RMA_GetBlocking", "gex_AD_OpNBI_U64", "gex_Event_Wait"]),
    ("armci", ["ARMCI_PutValueLong", "ARMCI_Acc", "ARMCI_Rmw", "ARMCI_Barrier"]),
    ("rust", ["put", "get", "fetch", "barrier"]),
];

pub fn cases(suite: &mut Suite) {
    let c = suite.c_program("profiling/planted.c", &["-g"]);
    let rust = suite.rust_program("planted", planted);
    for (api, routines) in APIS {
        let (program, source) = if api == "rust" { (&rust, RUST_SOURCE) } else { (&c, C_SOURCE) };
        let own = program.clone();
        let script = move |bed: &Bed| shows_both(bed, &own, (api, source), routines);
        // The counting lies above the fabrics, so one API is enough for the slow guest.
        let routes =
            &[Route::Node, Route::TcpUring, Route::Verbs][..2 + usize::from(api == "shmem")];
        suite.test(&format!("planted_{api}"), script).routes(routes).uses(program);
    }

    let three_apis = suite.c_program("released/three_apis.c", &[]);
    suite.test("messages_and_collectives", move |bed| {
        bed.run(profiled(bed, 2).args(three_apis.words()?))?.succeeded()?;
        let profile = Profile::read(bed, "job")?;
        for (name, calls, bytes) in [
            ("gex_AM_RequestMedium", 96, 48 * (8 + 15_000) + 96 * 4),
            ("gex_AM_RequestLong", 2, 80_000),
            ("gex_AM_ReplyShort", 98, 98 * 4),
            ("shmem_long_put_signal", 2, 80_016),
            ("shmem_long_sum_reduce", 6, 16 * 5102),
            ("armci_msg_lgop", 2, 16),
        ] {
            let routine = profile.routine(name)?;
            ensure!(routine["calls"] == calls && routine["bytes"] == bytes, "{routine}");
        }
        // A lock's atomic operations are no calls of their own.
        for name in ["shmem_set_lock", "shmem_clear_lock", "ARMCI_Lock"] {
            ensure!(profile.routine(name)?["calls"] == 6, "{}", profile.routine(name)?);
        }
        Ok(())
    });
}

fn planted() -> Result<()> {
    let (job, mut block) = (Job::join()?, [0u64; 512]);
    let (start, me, array) = (Instant::now(), job.rank().index(), job.world().allocate(1024)?);
    let (next, hot) = (job.open(array.on((me + 1) % 4))?, job.open(array.on(1))?);
    for _ in 0..2 {
        for word in 0..50 {
            job.put(next.at(0), &[word])?; /* rust word */
        }
        for _ in 0..10 {
            job.get(hot.at(2), &mut block)?; /* rust block */
        }
        job.fetch(array.at(1), Op::Add, 1)?; /* rust atomic */
        if me == 2 {
            std::thread::sleep(Duration::from_millis(50) + start.elapsed());
        }
        job.barrier()?; /* rust barrier */
    }
    Ok(job.finish()?)
}

fn shows_both(
    bed: &Bed,
    program: &Program,
    (api, source): (&str, &str),
    routines: [&str; 4],
) -> Result<()> {
    let job = bed.run(profiled(bed, 4).args(program.words()?).arg(api))?.succeeded()?;
    let job = job.has("waited for rank 2")?.has("rank 1 is the target")?.has(routines[3])?;
    ensure!(job.stdout.is_empty() && job.stderr.lines().count() < 12, "{}", job.stderr);
    let profile @ Profile { page, data } = &Profile::read(bed, "job")?;
    ensure!(page.contains("waited for rank 2") && page.contains("rank 1 is the target"));
    ensure!(data["late_rank"]["rank"] == 2 && data["hot_target"]["rank"] == 1, "{data}");

    let text = std::fs::read_to_string(repository(source))?;
    for ((what, calls, bytes), name) in CALLS.into_iter().zip(routines) {
        let comment = format!("/* {api} {what} */");
        let line = 1 + text.lines().position(|line| line.ends_with(&comment)).context(comment)?;
        let (routine, file) = (profile.routine(name)?, source.rsplit('/').next().unwrap_or(source));
        let site = items(&routine["sites"]).iter().find(|site| site["line"] == line);
        let site = site.with_context(|| format!("line {line} is no site of {routine}"))?;
        ensure!(site["calls"] == calls && site["bytes"] == bytes, "{routine}");
        ensure!(number(&site["seconds"]) > 0.0 && page.contains(&format!("{file}:{line}")));
    }

    let (word, block) = (800, 20 * 4096);
    let matrix = json!([
        [16, word + block, 0, 0],
        [0, block + 16, word, 0],
        [0, block, 16, word],
        [word, block, 0, 16]
    ]);
    ensure!(data["traffic"]["bytes"] == matrix, "{}", data["traffic"]);
    let used = items(&data["sizes"]).iter().filter(|class| class["operations"] != 0);
    let sizes: Vec<_> = used.map(|class| [&class["up_to_bytes"], &class["operations"]]).collect();
    ensure!(json!(sizes) == json!([[8, 408], [4096, 80]]), "{sizes:?}");

    let part = |rank: usize, name: &str| number(&data["ranks"][rank][&format!("{name}_seconds")]);
    for rank in [0, 1, 3] {
        let is_idler = part(rank, "waiting") > part(2, "waiting");
        ensure!(is_idler && part(rank, "computing") < part(2, "computing"), "{}", data["ranks"]);
    }
    Ok(())
}
