//! Random operations of each C API, checked against a model of the targets' memory.

use weft_tests::{Route, Suite};

pub fn cases(suite: &mut Suite) {
    for api in ["shmem", "gasnet", "armci"] {
        let program = suite.c_program(&format!("model/{api}.c"), &[]);
        let on_host = suite.job(api, &program).routes(Route::HOST);
        on_host.ranks(4).args(&["1", "24"]).prints("agree with the model");
        let in_guest = suite.job(api, &program).routes(&[Route::Verbs]);
        in_guest.args(&["1", "6"]).prints("agree with the model");
    }
}
