//! What has been released keeps working: today's build beside a build of each release.

mod commands;
mod interfaces;
mod jobs;
mod reloads;

use weft_tests::{Bed, Case, Program, Release, Result, Suite};

/// Each release's version and commit.
const RELEASES: &[(&str, &str)] = &[("0.1", "cd76ea9")];

pub fn cases(suite: &mut Suite) {
    for (version, commit) in RELEASES {
        let release = Box::leak(Box::new(Release::new(version, commit)));
        jobs::cases(suite, release);
        reloads::cases(suite, release);
        commands::cases(suite, release);
        interfaces::cases(suite, release);
    }
}

/// Adds the case `VERSION::NAME`, which starts once `release` has been built.
fn case<'a>(
    suite: &'a mut Suite,
    release: &'static Release,
    name: &str,
    script: impl Fn(&Bed, &Release) -> Result<()> + Send + Sync + 'static,
) -> &'a mut Case {
    let case = suite.test(&format!("{}::{name}", release.name), move |bed| script(bed, release));
    case.uses(&Program::released(release, "weftd"))
}
