//! Weft away from its checkout, as an administrator and a user meet it. Each case is a script in
//! tests/install.

use weft_tests::{Bed, Program, Result, Route, Suite, built, repository};

pub fn cases(suite: &mut Suite) {
    suite.test("moved_prefix", |bed| script(bed, "moved-prefix", true));
    let package = Program::package();
    suite.test("package", |bed| script(bed, "package", true)).uses(&package);
    suite.test("three_hosts", |bed| script(bed, "three-hosts", true));
    suite
        .test("systemd", |bed| script(bed, "systemd", false))
        .routes(&[Route::Verbs])
        .timeout(400)
        .uses(&package);
}

fn script(bed: &Bed, name: &str, isolated: bool) -> Result<()> {
    let mut command =
        bed.command(if isolated { repository("tests/beds/isolated") } else { "env".into() });
    command.arg(repository("tests/install").join(name)).current_dir(bed.path(""));
    command.env_remove("WEFT_SOCKET").env("BUILT", built("")).env("REPOSITORY", repository(""));
    bed.run(&mut command)?.succeeded().map(drop)
}
