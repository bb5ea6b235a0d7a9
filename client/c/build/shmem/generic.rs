//! One name for a whole family: generic selection in C11, and overloads in C++.

use std::collections::HashSet;

use super::routine::{Context, Family, Routine};

/// The text of `<weft/shmem_generic.h>`.
pub fn header(families: &[Family]) -> String {
    let generic = || families.iter().filter(|family| family.generic);
    // A deprecated function with a family's name, such as `shmem_swap`, is one of its overloads.
    let functions = families.iter().filter(|family| family.types.is_empty());
    let declared: HashSet<String> = functions
        .flat_map(Family::routines)
        .map(|routine| routine.signature(&routine.name()))
        .collect();
    let overloads = generic().flat_map(|family| {
        let name = generic_name(family);
        let mut routines = distinct(family);
        routines.retain(|routine| !declared.contains(&routine.signature(&name)));
        routines.into_iter().map(move |routine| routine.forwarder(&name))
    });
    format!(
        "#if defined(__cplusplus)\nextern \"C++\" {{\n{}}}\n\
         #elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 199901L\n{}\
         #if __STDC_VERSION__ >= 201112L\n{}#endif\n#endif\n",
        overloads.collect::<String>(),
        argument_pickers(),
        generic().map(macros).collect::<String>()
    )
}

pub fn generic_name(family: &Family) -> String {
    format!("{}{}", family.prefix, family.plain_stem())
}

/// The members that a compiler can tell apart.
pub fn distinct(family: &Family) -> Vec<Routine<'_>> {
    let mut seen = HashSet::new();
    let mut routines = family.routines();
    routines.retain(|Routine { element, takes_context, .. }| {
        element.is_none_or(|it| !it.is_void() && seen.insert((it.basic, *takes_context)))
    });
    routines
}

fn macros(family: &Family) -> String {
    let name = generic_name(family);
    if family.context != Context::Either {
        return selection(&name, family, false);
    }
    // The number of arguments tells whether the first is a context.
    let (plain, on_context) = (format!("weft_{name}"), format!("weft_{name}_on_context"));
    let count = family.parameters.len();
    format!(
        "{}{}#define {name}(...) \
         WEFT_AFTER_{}(__VA_ARGS__, {on_context}, {plain}, weft_too_few_arguments, 0)(__VA_ARGS__)\n",
        selection(&plain, family, false),
        selection(&on_context, family, true),
        count + 1,
    )
}

/// A macro that chooses by the type that the first pointer to elements points to.
fn selection(name: &str, family: &Family, takes_context: bool) -> String {
    let mut routines = distinct(family);
    routines.retain(|routine| routine.takes_context == takes_context);
    let arguments = routines[0].arguments();
    let Some((_, pointer)) = family.parameters.iter().find_map(|it| it.split_once("T *")) else {
        return format!("#define {name}({arguments}) ({})({arguments})\n", routines[0].name());
    };
    let choice = |routine: &Routine| {
        format!(", \\\n    {}: {}", routine.element.expect("it has a T").basic, routine.name())
    };
    let choices: String = routines.iter().map(choice).collect();
    // The selection has checked the type, so the cast drops only a qualifier.
    let passed = match family.takes_volatile() {
        true => arguments.replacen(pointer, &format!("(void *)({pointer})"), 1),
        false => arguments.clone(),
    };
    format!("#define {name}({arguments}) _Generic(*({pointer}){choices})({passed})\n")
}

/// Macros that yield the argument after the first N, for every N that a family needs.
fn argument_pickers() -> String {
    let picker = |count: usize| {
        let skipped: String = (0..count).map(|index| format!("a{index}, ")).collect();
        format!("#define WEFT_AFTER_{count}({skipped}picked, ...) picked\n")
    };
    (3..=8).map(picker).collect()
}
