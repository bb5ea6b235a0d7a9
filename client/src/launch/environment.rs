//! The launcher's variables, and the launches that have to be refused.
//!
//! A process that finds no way to its peers would run as a job of one rank. If a launcher has started
//! several, each would then compute a wrong result without a word.

use std::fmt::Display;
use std::str::FromStr;

use weft_proto::control::attach::{SIZE_VARIABLE, TICKET_VARIABLE};

use crate::{Error, Result};

/// A launcher that shows in the environment, whether or not it serves PMI.
struct Known {
    name: &'static str,
    /// The variable with the process's rank.
    rank: &'static str,
    /// Those with a number of processes, in the job or on the node.
    counts: &'static [&'static str],
    advice: &'static str,
}

/// Those that run inside another's allocation or step come first.
const KNOWN: &[Known] = &[
    Known {
        name: "PALS",
        rank: "PALS_RANKID",
        counts: &["PMI_SIZE", "PALS_LOCAL_SIZE"],
        advice: "give mpiexec --pmi=pmix",
    },
    Known {
        name: "jsrun",
        rank: "JSM_NAMESPACE_RANK",
        counts: &["JSM_NAMESPACE_SIZE"],
        advice: "keep its PMIX_ variables",
    },
    Known {
        name: "Flux",
        rank: "FLUX_TASK_RANK",
        counts: &["FLUX_JOB_SIZE"],
        advice: "give it -o pmi=simple",
    },
    Known { name: "aprun", rank: "ALPS_APP_PE", counts: &[], advice: "use another launcher" },
    Known {
        name: "Open MPI's mpirun",
        rank: "OMPI_COMM_WORLD_RANK",
        counts: &["OMPI_COMM_WORLD_SIZE"],
        advice: "keep its PMIX_ variables",
    },
    Known {
        name: "mpirun_rsh",
        rank: "MV2_COMM_WORLD_RANK",
        counts: &["MV2_COMM_WORLD_SIZE"],
        advice: "use mpiexec",
    },
    Known {
        name: "a launcher that sets neither PMI_FD nor PMI_PORT",
        rank: "PMI_RANK",
        counts: &["PMI_SIZE"],
        advice: "have it serve PMI-1 or PMIx",
    },
    Known {
        name: "srun",
        // A batch script has SLURM_PROCID too, but it is 0 there.
        rank: "SLURM_PROCID",
        counts: &["SLURM_STEP_NUM_TASKS"],
        advice: "give it --mpi=pmix or --mpi=pmi2",
    },
];

impl Known {
    /// The variable, with its value, which shows that this launcher has started several processes.
    fn several(&self) -> Option<String> {
        let from = |name, least| {
            let value = variable::<u32>(name).ok().filter(|&value| value >= least)?;
            Some(format!("{name}={value}"))
        };
        let count = self.counts.iter().find_map(|name| from(name, 2));
        count.or_else(|| from(self.rank, 1)).filter(|_| is_set(self.rank))
    }
}

/// Fails if this process, which has found neither PMI-1 nor PMIx, is one of several.
pub(super) fn refuse_unknown_launcher() -> Result<()> {
    match KNOWN.iter().find_map(|known| Some((known, known.several()?))) {
        Some((Known { name, advice, .. }, sign)) => Err(Error::Launch(format!(
            "{name} has started several processes ({sign}) with no way to meet; {advice}, or call \
             MPI_Init first"
        ))),
        None => Ok(()),
    }
}

/// Fails if this process, whose `MPI_COMM_WORLD` has one rank, is one of several. That happens to an
/// MPI library under a launcher that it cannot talk to.
pub(super) fn refuse_lone_mpi() -> Result<()> {
    // A task of a larger step may itself run `mpiexec -n 1`.
    let is_one = |name| variable::<u32>(name).is_ok_and(|count| count == 1);
    if ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS"].into_iter().any(is_one) {
        return Ok(());
    }
    match KNOWN.iter().find_map(Known::several) {
        Some(sign) => Err(Error::Launch(format!(
            "the launcher has started several processes ({sign}), but MPI_COMM_WORLD has one; use \
             the MPI library's own launcher, or an --mpi= of srun that it knows"
        ))),
        None => Ok(()),
    }
}

/// Fails if this process, whose `MPI_COMM_WORLD` has one rank, is one of several under `weft run`.
pub(super) fn refuse_unrelated_mpi() -> Result<()> {
    match variable::<u32>(SIZE_VARIABLE) {
        Ok(size @ 2..) if is_set(TICKET_VARIABLE) => Err(Error::Launch(format!(
            "this is an MPI program, and `weft run -n {size}` has started {size} unrelated copies \
             of it; start it with `weft run mpiexec -n {size} PROGRAM`"
        ))),
        _ => Ok(()),
    }
}

pub(super) fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some_and(|value| !value.is_empty())
}

pub(super) fn variable<T: FromStr<Err: Display>>(name: &str) -> Result<T> {
    let bad = |cause: &dyn Display| Error::Launch(format!("{name}: {cause}"));
    std::env::var(name).map_err(|cause| bad(&cause))?.trim().parse().map_err(|cause| bad(&cause))
}
