//! Random operations of each C API, checked against a model of the targets' memory.

use weft_tests::{Route, Suite};

pub fn cases(suite: &mut Suite) {
    for api in ["shmem", "gasnet", "armci"] {
        let program = suite.c_program(&format!("model/{api}.c"), &[]);
        for (routes, ranks, rounds) in [(Route::HOST, 4, "24"), (&[Route::Verbs], 2, "6")] {
            let one = suite.job(api, &program).routes(routes).ranks(ranks);
            one.args(&["1", rounds]).prints("agree with the model");
            let four = suite.job(&format!("{api}_on_4_engines"), &program).routes(routes);
            four.ranks(ranks).engines(4).args(&["2", rounds]).prints("agree with the model");
        }
    }
}
