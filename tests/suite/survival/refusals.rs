//! Reloads that must not happen. After each, the old daemon serves and its job goes on.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use weft_tests::{Bed, Context, Result, Route, built, ensure};

use super::{reload, status, weft};
use crate::faults::witness::{PATIENT, Witness};

pub fn run(bed: &Bed) -> Result<()> {
    let (installed, settings, real) = (bed.path("weftd"), bed.path("weftd.toml"), built("weftd"));
    symlink(&real, &installed)?;
    fs::write(&settings, "")?;
    let arguments = [PATIENT, &["--config", settings.to_str().context("a path")?]].concat();
    let mut daemons = vec![bed.daemon_from(&installed, 0, &arguments)?];
    daemons.extend((bed.route != Route::Node).then(|| bed.daemon(1, PATIENT)).transpose()?);
    let soak = Witness::start_with(bed, &daemons, &["--pause=0"])?;
    let refused = |cause: &str| {
        let refusal = bed.run(&mut weft(bed, &daemons[0], &["reload"]))?.exited(1)?;
        refusal.has("the old daemon goes on serving")?.has(cause)?;
        let node = &status(bed, &daemons[0])?["node"];
        ensure!(
            node["reloads"] == 0
                && node["reload_failure"].as_str().is_some_and(|it| it.contains(cause))
        );
        Ok(())
    };

    fs::remove_file(&installed)?;
    refused("No such file")?;
    // The second call of a script is the one that sees the jobs, while they are paused.
    let second = |action: &str| {
        let flag = bed.path("called").display().to_string();
        format!(
            "#!/bin/sh\nif rm {flag} 2>/dev/null; then {action}; else touch {flag}; fi\nexec {real:?} \"$@\""
        )
    };
    // The version follows its name, at the start of the state.
    let newer = r#"printf '\143' | dd of=/proc/self/fd/$WEFT_RELOAD_STATE bs=1 seek=9 conv=notrunc status=none"#;
    for (contents, cause) in [
        ("\x7fELF, and no more of it".into(), "cannot be run"),
        ("#!/bin/sh\nkill -SEGV $$".into(), "SIGSEGV"),
        ("#!/bin/sh\necho The settings are good".into(), "too old to reload"),
        (second(newer), "the state has format 99"),
        (second("truncate -s 200 /proc/self/fd/$WEFT_RELOAD_STATE"), "cannot take the state"),
        (second("touch $0"), "changed while it was checked"),
    ] {
        fs::write(&installed, contents)?;
        fs::set_permissions(&installed, Permissions::from_mode(0o755))?;
        refused(cause)?;
    }
    fs::remove_file(&installed)?;
    symlink(&real, &installed)?;

    let taken = std::net::TcpListener::bind("127.0.0.1:0")?;
    let mut mistakes = vec![
        ("enginez = 2".into(), "enginez"),
        ("engine-cores = \"1000\"".into(), "engine-cores"),
        (format!("metrics-listen = \"{}\"", taken.local_addr()?), "cannot listen for metrics"),
    ];
    if bed.route != Route::Node {
        mistakes.push(("allow = [\"192.0.2.0/24\"]".into(), "`allow` would cut running jobs off"));
        mistakes
            .push(("advertise = \"127.0.0.2\"".into(), "`advertise` would cut running jobs off"));
    }
    for (text, cause) in mistakes {
        fs::write(&settings, text)?;
        refused(cause)?;
    }
    fs::write(&settings, "")?;
    if bed.route != Route::Node {
        let key = fs::read(bed.key_file()?)?;
        fs::write(bed.key_file()?, "another key, which is long enough")?;
        refused("the cluster key would cut running jobs off")?;
        fs::write(bed.key_file()?, key)?;
    }
    reload(bed, &daemons[0])?;
    ensure!(status(bed, &daemons[0])?["node"]["reload_failure"] == "");
    soak.testify()
}
