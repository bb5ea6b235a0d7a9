//! One job on several engines and rails, judged by counts. docs/scaling.md has what these print.

mod idle_ranks;
mod queues;
mod spread;

use weft_tests::{Route, Suite};

pub fn cases(suite: &mut Suite) {
    for load in spread::LOADS {
        let program = suite.rust_program(load.name, move || spread::run(load));
        let case = suite.test(load.name, move |bed| spread::check(bed, &program, load));
        case.routes(Route::NETWORK).timeout(300);
    }
    let turns = suite.rust_program("turns", idle_ranks::run_turns);
    suite.test("idle_ranks_cost_an_engine_nothing", move |bed| idle_ranks::check(bed, &turns));
    suite.test("bad_queues_are_refused", queues::bad_ones_are_refused).routes(&[Route::TcpMio]);
}
