//! C++ overloads for the pointers that other OpenSHMEM libraries declare: to `volatile` variables,
//! as OpenSHMEM 1.3 had them, and to `std::complex`.
//!
//! The C declarations stay the specification's, because profiling tools define them again.

use super::generic;
use super::routine::{Family, Routine};

/// The text of `<weft/shmem_overloads.h>`.
pub fn header(families: &[Family]) -> String {
    // The deprecated function `shmem_wait_until` gets its overload as one of the generic name's.
    let routines = families.iter().flat_map(Family::routines);
    let typed = routines.filter(|it| it.name() != "shmem_wait_until");
    let typed = typed.map(|routine| overload(routine, &routine.name()));
    let generic = families.iter().filter(|family| family.generic).flat_map(|family| {
        let name = generic::generic_name(family);
        generic::distinct(family).into_iter().map(move |routine| overload(routine, &name))
    });
    format!(
        "template <typename T> struct weft_identity {{ typedef T type; }};\n{}",
        typed.chain(generic).flatten().collect::<String>()
    )
}

fn overload(routine: Routine, name: &str) -> Option<String> {
    match routine.element.and_then(|element| element.basic.strip_suffix(" _Complex")) {
        Some(real) => Some(for_complex(routine, name, real)),
        None => routine.family.takes_volatile().then(|| for_volatile(routine, name)),
    }
}

/// Under the routine's own name it is a template, so that `NULL` still selects the C function.
fn for_volatile(routine: Routine, name: &str) -> String {
    let (of, variable) = routine.parameters().next().expect("the variable comes first");
    let plain = routine.c_type(of);
    let (template, volatile) = match name == routine.name() {
        true => ("template <typename T> ", "volatile T *".into()),
        false => ("", format!("volatile {plain}")),
    };
    let arguments =
        routine.arguments().replacen(variable, &format!("const_cast<{plain}>({variable})"), 1);
    let signature = routine.signature(name).replacen(&plain, &volatile, 1);
    format!("{template}inline {signature} {{ return {}({arguments}); }}\n", routine.name())
}

/// The class is deduced from `dest`, so that `<shmem.h>` need not include `<complex>`.
fn for_complex(routine: Routine, name: &str, real: &str) -> String {
    let element = routine.c_type("T");
    let signature = routine
        .signature(name)
        .replacen(&element, &format!("Complex<{real}>"), 1)
        .replace(&element, &format!("typename weft_identity<Complex<{real}> >::type"));
    let argument = |(of, name): (&str, &str)| match of.ends_with("T *") {
        true => format!("reinterpret_cast<{}>({name})", routine.c_type(of)),
        false => name.into(),
    };
    let arguments = routine.parameters().map(argument).collect::<Vec<_>>().join(", ");
    format!(
        "template <template <typename> class Complex> inline {signature} \
         {{ return {}({arguments}); }}\n",
        routine.name()
    )
}
