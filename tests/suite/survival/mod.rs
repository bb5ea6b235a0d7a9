//! Jobs that outlive their daemon's replacement, a port or a rail.

mod format;
mod rails;
mod refusals;
mod reloads;

use std::process::Command;

use serde_json::Value;
use weft_proto::control::attach::SOCKET_VARIABLE;
use weft_tests::{Bed, Daemon, Result, Route, Suite};

pub fn cases(suite: &mut Suite) {
    reloads::cases(suite);
    suite.test("a_refused_reload_leaves_the_old_daemon_serving", refusals::run).routes(Route::HOST);
    let case =
        suite.test("flaps_and_the_loss_of_each_rail", rails::flaps_and_the_loss_of_each_rail);
    case.routes(&[Route::Verbs]).timeout(600);
    suite.test("the_state_has_the_fields_of_its_format", format::is_as_written_down);
}

/// `weft`, with `arguments`, for one of several daemons.
pub fn weft(bed: &Bed, daemon: &Daemon, arguments: &[&str]) -> Command {
    let mut command = bed.weft();
    command.args(arguments).env(SOCKET_VARIABLE, &daemon.socket);
    command
}

pub fn reload(bed: &Bed, daemon: &Daemon) -> Result<()> {
    bed.run(&mut weft(bed, daemon, &["reload"]))?.succeeded()?.has("reloaded").map(drop)
}

fn status(bed: &Bed, daemon: &Daemon) -> Result<Value> {
    Ok(serde_json::from_str(
        &bed.run(&mut weft(bed, daemon, &["status", "--json"]))?.succeeded()?.stdout,
    )?)
}
