//! Correct programs that outrun their receivers wait for room, and leave the daemon small.

use std::io::Write;
use std::process::Stdio;

use weft::team::Op;
use weft::{Job, Rank};
use weft_tests::{Bed, Context, Daemon, Program, Result, Route, Suite, ensure};

/// The load, its ranks and count on the host, and the same in the slower guest.
const FLOODS: [(&str, [(u32, &str); 2]); 3] = [
    ("requests", [(64, "20"), (2, "400")]),
    ("replies", [(10, "1000"), (2, "1000")]),
    ("sums", [(66, "600"), (2, "50")]),
];
const TEAMS: usize = 2000;

pub fn cases(suite: &mut Suite) {
    let floods = suite.c_program("gasnet/floods.c", &[]);
    for (load, sizes) in FLOODS {
        let routes = [&[Route::Node, Route::TcpUring][..], &[Route::Verbs]];
        for (routes, (ranks, count)) in routes.into_iter().zip(sizes) {
            let case = suite.job(load, &floods).routes(routes).ranks(ranks).args(&[load, count]);
            case.timeout(300).prints("all has arrived");
        }
    }
    let sharded = suite.job("requests_on_4_engines", &floods).routes(&[Route::TcpMio]);
    sharded.ranks(24).nodes(3).engines(4).args(&["requests", "40"]).prints("all has arrived");
    let program = suite.rust_program("teams", many_teams);
    let case = suite.test("teams_take_little", move |bed| teams_take_little(bed, &program));
    case.routes(&[Route::TcpUring]).timeout(300);
}

/// Rank 0 waits for a line of input before the teams are made, and once each has been used.
fn many_teams() -> Result<()> {
    let job = Job::join()?;
    let pause = |name: &str| -> Result<()> {
        job.barrier()?;
        if job.rank() == Rank(0) {
            println!("{name}");
            std::io::stdin().read_line(&mut String::new())?;
        }
        Ok(job.barrier()?)
    };
    pause("before")?;
    let mut teams = Vec::new();
    for _ in 0..TEAMS {
        teams.push(job.world().duplicate()?);
        teams[teams.len() - 1].all_reduce_in_place(&mut [1u64; 1000], Op::Sum)?;
    }
    pause("after")?;
    Ok(job.finish()?)
}

fn heap_bytes(daemon: &Daemon) -> Result<usize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.process.pid()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("RssAnon")?;
    Ok(line.trim_end_matches("kB").trim().parse::<usize>()? << 10)
}

fn teams_take_little(bed: &Bed, program: &Program) -> Result<()> {
    let daemons = bed.cluster(2)?;
    let mut commands = bed.ranks(&daemons, program, 8)?;
    let ranks = commands.iter_mut().map(|rank| bed.spawn(rank.stdin(Stdio::piped())));
    let mut ranks = ranks.collect::<Result<Vec<_>>>()?;
    let mut input = ranks[0].stdin().context("a pipe")?;
    ranks[0].await_output("before")?;
    let before = heap_bytes(&daemons[0])?;
    writeln!(input)?;
    ranks[0].await_output("after")?;
    let each = heap_bytes(&daemons[0])?.saturating_sub(before) / TEAMS;
    println!("a team with 4 members on the node takes {each} bytes of its daemon");
    ensure!(each <= 2048);
    drop(input);
    ranks.into_iter().try_for_each(|rank| rank.wait()?.succeeded().map(drop))?;
    bed.until("the memory's return", || Ok(heap_bytes(&daemons[0])? < before + TEAMS * each / 2))
}
