//! rocSHMEM's host API: inline C++ functions over OpenSHMEM, in both spellings.

use super::routine::{Family, Routine};
use crate::Headers;

/// The families that rocSHMEM has with the same parameters, besides atomics, waits and tests.
const SAME: &str = "init finalize global_exit my_pe n_pes malloc calloc free ptr fence quiet \
                    barrier_all sync_all ctx_create ctx_destroy team_create_ctx team_my_pe \
                    team_n_pes team_translate_pe team_split_strided team_destroy \
                    p g put get put_nbi get_nbi";

pub fn headers(families: &[Family]) -> Headers {
    let mut routines: Vec<Routine> = families.iter().flat_map(Family::routines).collect();
    // `shmem_wait_until` and `shmem_put64` have no counterpart.
    routines.retain(|routine| match routine.element {
        Some(element) => !element.is_void() || element.name == "mem",
        None => routine.family.stem != "wait_until",
    });
    let functions: String = routines.into_iter().map(functions_for).collect();
    let header = include_str!("rocshmem.hpp").replace("/* GENERATED FUNCTIONS */\n", &functions);
    let older = header.replace("rocshmem_", "roc_shmem_").replace("ROCSHMEM_", "ROC_SHMEM_");
    [("rocshmem/rocshmem.hpp".into(), header), ("roc_shmem/roc_shmem.hpp".into(), older)].into()
}

fn functions_for(routine: Routine) -> String {
    let stem = routine.family.plain_stem();
    let typed = routine.element.filter(|element| !element.is_void());
    let name = format!("rocshmem_{}", routine.unprefixed_name());
    let is_wait = stem.starts_with("wait_until") || stem == "test";
    match (typed, stem.rsplit_once('_')) {
        (Some(element), None) if stem == "broadcast" => {
            format!("WEFT_ROCSHMEM_BROADCAST({}, {})\n", element.name, element.c)
        }
        (Some(element), Some((op, "reduce"))) => {
            format!("WEFT_ROCSHMEM_REDUCE({0}_{op}, {1})\n", element.name, element.c)
        }
        // Some releases declare the vector forms with one value for all variables.
        (_, Some((_, "all" | "any" | "some"))) if is_wait => {
            routine.forwarder(&name) + &routine.forwarder(&format!("{name}_vector"))
        }
        _ if is_wait || stem.starts_with("atomic_") || SAME.split(' ').any(|it| it == stem) => {
            routine.forwarder(&name)
        }
        _ => String::new(),
    }
}
