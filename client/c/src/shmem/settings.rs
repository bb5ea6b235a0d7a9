//! The specification's environment variables.

use std::fmt::Display;
use std::sync::LazyLock;

use crate::runtime::say;

/// Each variable's name after `SHMEM_` or the deprecated `SMA_`, and its help.
const VARIABLES: [(&str, &str); 4] = [
    ("SYMMETRIC_SIZE", "the most that the symmetric heap grows to on each PE; unset, no limit"),
    ("VERSION", "if set, print the library's version at start-up"),
    ("INFO", "if set, print this text at start-up"),
    ("DEBUG", "if set, report how the heap grows and why an allocation fails"),
];

/// The variable's full name as the user spelt it, and its value.
fn variable(name: &str) -> Option<(String, String)> {
    ["SHMEM_", "SMA_"].into_iter().find_map(|prefix| {
        let name = format!("{prefix}{name}");
        std::env::var_os(&name).map(|value| (name, value.to_string_lossy().into()))
    })
}

/// The bytes that the user allows the heap.
pub fn symmetric_size() -> Result<usize, String> {
    match variable("SYMMETRIC_SIZE") {
        Some((name, value)) if !value.trim().is_empty() => parse_size(&value).ok_or_else(|| {
            format!("{name} is {value:?}, which is not a size such as 4096, 20m or 1.5G")
        }),
        _ => Ok(usize::MAX),
    }
}

fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let (number, suffix) =
        text.split_at(text.find(['b', 'k', 'm', 'g', 't']).unwrap_or(text.len()));
    let number = number.trim_end().parse().ok().filter(|n: &f64| n.is_finite() && *n >= 0.0)?;
    // The specification ignores what follows the first multiplier.
    let power = suffix.chars().next().and_then(|unit| "bkmgt".find(unit)).unwrap_or(0);
    Some((number * 1024f64.powi(power as i32)).ceil() as usize)
}

/// Prints what the user has asked to see at start-up.
pub fn announce() {
    if variable("VERSION").or(variable("INFO")).is_some() {
        println!("Weft {}, OpenSHMEM 1.6", env!("CARGO_PKG_VERSION"));
    }
    if variable("INFO").is_some() {
        for (name, help) in VARIABLES {
            let value = variable(name).map_or("unset".into(), |(_, value)| format!("{value:?}"));
            println!("SHMEM_{name} ({value}): {help}");
        }
    }
}

pub fn debug(message: impl Display) {
    static WANTED: LazyLock<bool> = LazyLock::new(|| variable("DEBUG").is_some());
    if *WANTED {
        say(message);
    }
}
