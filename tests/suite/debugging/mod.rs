//! Finding a program's bugs: bad arguments, debuggers, memory checkers, and ranks that wait.

mod arguments;
mod checkers;
mod waits;

use weft_tests::{Route, Suite};

/// One of each kind.
const ROUTES: &[Route] = &[Route::Node, Route::TcpUring, Route::Verbs];

pub fn cases(suite: &mut Suite) {
    arguments::cases(suite);
    checkers::cases(suite);
    waits::cases(suite);
}
