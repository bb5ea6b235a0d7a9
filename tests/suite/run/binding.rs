//! Core binding. The script is tests/install/binding; large nodes are in the command's unit tests.

use weft_tests::{Suite, built, repository};

pub fn cases(suite: &mut Suite) {
    suite.test("binds_ranks_to_free_cores", |bed| {
        // In a network namespace, where no other case's job has claimed a core.
        let mut script = bed.command(repository("tests/beds/isolated"));
        script.arg(repository("tests/install/binding")).current_dir(bed.path(""));
        script.env("BUILT", built("")).env("REPOSITORY", repository(""));
        bed.run(script.env_remove("OMP_NUM_THREADS"))?.succeeded().map(drop)
    });
}
