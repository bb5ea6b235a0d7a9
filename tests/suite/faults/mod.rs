//! Faults, each beside a healthy job that verifies its data throughout.

mod cuts;
mod deaths;
mod fuzz;
mod victim;
mod witness;

use weft_tests::{Program, Suite};

pub fn cases(suite: &mut Suite) {
    let soak = suite.job("soak", &Program::built("weft-soak"));
    soak.ranks(3).args(&["--seconds", "1", "--threads", "2"]).prints("verified");
    let victim = suite.rust_program("victim", victim::main);
    deaths::cases(suite, &victim);
    cuts::cases(suite);
    fuzz::cases(suite);
}
