//! Device profiles: Soft-RoCE made as strict as a real NIC, by preloading `tests/c/verbs/nic.c`.

use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use crate::{Case, built, repository};

/// Names a profile under which to run all verbs cases, instead of on plain Soft-RoCE.
const PROFILE_VARIABLE: &str = "NIC_PROFILE";
/// The traits that the preloaded library reads.
pub(crate) const TRAITS_VARIABLE: &str = "TEST_NIC";
const LIBRARY: &str = "test-programs/nic.so";

/// A kind of device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Profile {
    pub(crate) name: &'static str,
    pub(crate) traits: &'static str,
}

const PROFILES: [Profile; 4] = [
    Profile {
        name: "connectx-roce",
        traits: "inline-grant=316 port-class=162 traffic-class=162 vendor-err=0x88 vendor=0x2c9",
    },
    Profile { name: "e810", traits: "srq=0 inline-limit=101 traffic-class=106" },
    Profile {
        name: "omni-path",
        traits: "infiniband=1 inline-grant=0 pkey0=0x7fff pkey2=0x8001 pkey-index=2 traffic-class=0",
    },
    Profile {
        name: "routed-infiniband",
        traits: "infiniband=1 rxe0.subnet=1 rxe0.flid=0x4001 rxe1.subnet=2 rxe1.flid=0x4002",
    },
];

/// The cases that every run repeats under each profile. All of them would take too long.
const UNDER_EACH: &[&str] = &[
    "client::transfers",
    "client::atomics",
    "client::messages",
    "client::a_rank_dies",
    "teams::values",
    "doctor::makes_a_round_trip",
    "verbs::a_queue_pair_in_error_ends_its_job_alone",
    "verbs::an_idle_job_notices_the_death_of_its_peer",
    "verbs::bulk_operations_cost_no_allocation_no_copy_and_nothing_at_the_target",
    "verbs::floods_both_ways_never_meet_an_empty_receive_queue",
    "verbs::frames_may_arrive_before_their_link_is_started",
    "verbs::ordered_transfers_neither_pass_nor_are_passed",
    "verbs::sixteen_small_operations_in_a_stream_cost_at_most_a_doorbell_and_a_completion",
];

/// The cases about IP addresses on a port, which InfiniBand does not have.
const ROCE_ONLY: &[&str] = &[
    "doctor::names_a_memlock_limit_and_wrong_gids",
    "doctor::names_faults_of_the_network",
    "verbs::a_gid_inside_allow_is_preferred",
    "verbs::a_silent_peer_is_reported_with_both_gids",
    "verbs::gids_of_different_families_and_malformed_greetings_are_refused",
    "verbs::the_port_and_gid_are_chosen_and_a_wrong_spec_is_explained",
];

impl Profile {
    pub(crate) fn named(name: &str) -> Result<Self> {
        let found = PROFILES.iter().find(|it| it.name.eq_ignore_ascii_case(name.trim()));
        let names = PROFILES.map(|it| it.name).join(", ");
        found.copied().ok_or_else(|| anyhow!("{PROFILE_VARIABLE}: {name:?} is none of {names}"))
    }

    /// Each of the verbs `cases` with each profile under which it runs, where None is plain Soft-RoCE.
    pub(crate) fn runs<'a>(cases: &[&'a Case]) -> Result<Vec<(&'a Case, Option<Self>)>> {
        for name in UNDER_EACH.iter().chain(ROCE_ONLY) {
            ensure!(cases.iter().any(|case| case.name == *name), "there is no verbs case {name}");
        }
        let under = |profile: Option<Self>, keep: &dyn Fn(&str) -> bool| {
            let kept = cases.iter().filter(|case| keep(&case.name));
            kept.map(|&case| (case, profile)).collect::<Vec<_>>()
        };
        if let Ok(name) = std::env::var(PROFILE_VARIABLE) {
            let profile = Self::named(&name)?;
            let is_roce = !profile.traits.contains("infiniband=1");
            return Ok(under(Some(profile), &|name| is_roce || !ROCE_ONLY.contains(&name)));
        }
        let repeated = PROFILES.map(|it| under(Some(it), &|name| UNDER_EACH.contains(&name)));
        Ok([under(None, &|_| true), repeated.concat()].concat())
    }
}

/// Makes `command` see devices with these `traits`, which `tests/c/verbs/nic.c` lists.
pub fn emulate_nic<'a>(command: &'a mut Command, traits: &str) -> &'a mut Command {
    command.env("LD_PRELOAD", built(LIBRARY)).env(TRAITS_VARIABLE, traits)
}

/// Builds the library, which the guest cannot do itself.
pub(crate) fn build_library() -> Result<()> {
    std::fs::create_dir_all(built("test-programs"))?;
    let mut compiler = Command::new("cc");
    compiler.args(["-O1", "-Wall", "-Werror", "-shared", "-fPIC", "-o"]).arg(built(LIBRARY));
    let status = compiler.arg(repository("tests/c/verbs/nic.c")).arg("-ldl").status();
    ensure!(status.context("cannot run cc")?.success(), "verbs/nic.c does not build");
    Ok(())
}
