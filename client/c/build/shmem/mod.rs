//! Generates OpenSHMEM's declarations and entry points, and rocSHMEM's headers, from one table.

mod generic;
mod overloads;
mod roc;
mod routine;
mod table;
mod types;

use routine::Family;

use crate::Headers;

/// The generated parts of `<shmem.h>` and its companions, and rocSHMEM's headers.
pub fn headers() -> Headers {
    let (standard, extensions) = (table::standard(), table::extensions());
    let mut headers = roc::headers(&[&standard[..], &extensions].concat());
    let mut part = |name: &str, parent: &str, text: String| {
        let opening = format!("/* A generated part of <{parent}>. Include that header instead. */");
        headers.insert(format!("weft/{name}").into(), format!("{opening}\n{text}"));
    };
    part("shmem_routines.h", "shmem.h", declarations(&standard, ""));
    part("pshmem_routines.h", "pshmem.h", declarations(&standard, "p"));
    part("shmemx_routines.h", "shmemx.h", declarations(&extensions, ""));
    part("shmem_generic.h", "shmem.h", generic::header(&standard));
    part("shmem_overloads.h", "shmem.h", overloads::header(&standard));
    headers
}

/// The Rust source of every exported routine.
pub fn entry_points() -> String {
    let (standard, extensions) = (table::standard(), table::extensions());
    // A profiling name is a function of its own: an alias or a jump would reach the tool's wrapper.
    let exports = [(&standard, ""), (&standard, "p"), (&extensions, "")];
    let entry_points = exports.into_iter().flat_map(|(families, prefix)| {
        let routines = families.iter().flat_map(Family::routines);
        routines.map(move |routine| routine.entry_point(&format!("{prefix}{}", routine.name())))
    });
    entry_points.collect()
}

fn declarations(families: &[Family], prefix: &str) -> String {
    let declare = |routine: routine::Routine| {
        format!("WEFT_DIRECT {};\n", routine.signature(&format!("{prefix}{}", routine.name())))
    };
    let of_family =
        |family: &Family| family.routines().into_iter().map(declare).collect::<String>();
    families.iter().map(of_family).collect::<Vec<_>>().join("\n")
}
