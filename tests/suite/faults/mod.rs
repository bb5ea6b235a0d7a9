//! Faults, each beside a healthy job that verifies its data throughout.

mod churn;
mod clients;
pub mod cuts;
mod deaths;
mod descriptors;
mod drains;
mod fuzz;
mod panics;
mod peers;
mod quotas;
mod rogue;
mod victim;
pub mod witness;

use weft_tests::{Bed, Program, Result, Route, Suite};

use witness::Witness;

pub fn cases(suite: &mut Suite) {
    let soak = suite.job("soak", &Program::built("weft-soak"));
    soak.ranks(3).args(&["--seconds", "1", "--threads", "2"]).prints("verified");

    let victim = suite.rust_program("victim", victim::main);
    let locker = suite.c_program("faults/lock.c", &[]);
    let mut case = |name, routes, script: fn(&Bed, &Victims) -> Result<()>| {
        let victims = Victims { rust: victim.clone(), c: locker.clone() };
        let case = suite.test(name, move |bed| script(bed, &victims));
        case.routes(routes).uses(&locker).timeout(churn::timeout());
    };
    case("ranks_and_launchers_die_or_stop", Route::ALL, deaths::ranks_and_launchers_die_or_stop);
    case("a_peer_daemon_dies", Route::NETWORK, deaths::a_peer_daemon_dies);
    case("the_only_daemon_dies", &[Route::Node], deaths::the_only_daemon_dies);
    case("daemons_drain_and_stop", Route::ALL, drains::daemons_drain_and_stop);
    case("clients_and_peers_break_the_rules", Route::ALL, clients_and_peers_break_the_rules);
    case("quotas_refuse", Route::ALL, quotas::quotas_refuse);
    case("many_jobs_leave_nothing", Route::ALL, churn::many_jobs_leave_nothing);
    cuts::cases(suite);
    panics::cases(suite);
    fuzz::cases(suite);
}

/// The programs that come to harm.
struct Victims {
    rust: Program,
    c: Program,
}

fn clients_and_peers_break_the_rules(bed: &Bed, victims: &Victims) -> Result<()> {
    let daemons = witness::cluster(bed, &[])?;
    let _silent = peers::silent_ones(bed, &daemons[0])?;
    let witness = Witness::start(bed, &daemons)?;
    clients::break_the_rules(bed, &daemons, &victims.rust)?;
    descriptors::pass_wrong_ones(&daemons)?;
    peers::break_the_rules(bed, &daemons[0])?;
    witness.testify()
}
