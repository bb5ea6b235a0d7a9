//! Environment variables, and numbers as people write them there.

use std::ffi::{c_char, c_int};
use std::fmt::Display;

use nix::libc;

use super::process::physical_memory;
use super::write_text;
use crate::arguments::Text;
use crate::runtime::fail;

const UNITS: [&str; 5] = ["B", "KB", "MB", "GB", "TB"];
/// The share of a machine's memory that a job's segments there may have, as programs are told.
const DEFAULT_SHARE: usize = 4;

fn parse_switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "y" | "yes" | "1" | "true" | "on" => Some(true),
        "n" | "no" | "0" | "false" | "off" => Some(false),
        _ => None,
    }
}

fn parse_fraction(text: &str) -> Option<f64> {
    let (numerator, denominator) = text.split_once('/').unwrap_or((text, "1"));
    Some(numerator.trim().parse::<f64>().ok()? / denominator.trim().parse::<f64>().ok()?)
}

/// An integer if `unit` is 0; else a size, in `unit`s unless it names its own.
fn parse_number(text: &str, unit: u64) -> Option<i64> {
    let text = text.to_ascii_uppercase();
    if let Some(digits) = text.strip_prefix("0X") {
        return i64::from_str_radix(digits, 16).ok()?.checked_mul(unit.max(1).try_into().ok()?);
    }
    if unit == 0 {
        return text.parse().ok();
    }
    let amount = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit = match text[amount.len()..].replace("IB", "B").as_str() {
        "" => unit,
        name => 1 << (10 * UNITS.iter().position(|unit| *unit == name || unit[..1] == *name)?),
    };
    match amount.trim().parse::<i64>() {
        Ok(whole) => whole.checked_mul(unit.try_into().ok()?),
        Err(_) => Some((amount.trim().parse::<f64>().ok()? * unit as f64) as i64),
    }
}

/// The variable `name`, or `otherwise` if it is unset or blank. Anything but `expected` is fatal.
fn setting<T: Display>(
    name: &str,
    otherwise: T,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> T {
    let text = std::env::var(name).unwrap_or_default();
    let value = match text.trim() {
        "" => otherwise,
        text => parse(text).unwrap_or_else(|| {
            fail("gasnett_getenv", format_args!("{name} is {text:?}, which is not {expected}"))
        }),
    };
    report(name, &value);
    value
}

fn report(name: &str, value: impl Display) {
    if gasnett_verboseenv() != 0 {
        eprintln!("ENV parameter: {name} = {value}");
    }
}

/// The yes-or-no variable `name`.
pub fn switch(name: &str, otherwise: bool) -> bool {
    setting(name, otherwise, "yes or no", parse_switch)
}

/// The variable `name`, which is a number or a fraction.
pub fn fraction(name: &str, otherwise: f64) -> f64 {
    setting(name, otherwise, "a number or a fraction", parse_fraction)
}

/// `GASNET_MAX_SEGSIZE`, which is a size or a share of the machine's memory: for each rank, or after
/// it `/H` for all `neighbours` together.
pub fn max_segment_size(neighbours: usize) -> usize {
    let memory = physical_memory() as usize;
    let parse = |text: &str| {
        let text = text.to_ascii_uppercase();
        let (amount, sharers) = match text.strip_suffix("/H") {
            Some(amount) => (amount.trim(), neighbours),
            None => (text.trim_end_matches("/P").trim(), 1),
        };
        let share = parse_fraction(amount).filter(|share| (0.0..1.0).contains(share));
        let size = share.map(|share| (share * memory as f64) as i64).or(parse_number(amount, 1))?;
        Some(usize::try_from(size).ok()? / sharers)
    };
    let expected = "a size such as 2GB, or a share such as 0.5/H";
    setting("GASNET_MAX_SEGSIZE", memory / DEFAULT_SHARE / neighbours, expected, parse)
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_verboseenv() -> c_int {
    let text = std::env::var("GASNET_VERBOSEENV");
    text.is_ok_and(|text| parse_switch(text.trim()) != Some(false)).into()
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_getenv(name: Text) -> Text<'static> {
    unsafe extern "C" {
        fn getenv(name: Text) -> Text<'static>;
    }
    // SAFETY: `name` is a C string, and the result is null or one in the environment.
    unsafe { getenv(name) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_setenv(name: *const c_char, value: *const c_char) {
    // SAFETY: both are C strings, and as with `setenv` no other thread may use the environment.
    unsafe { libc::setenv(name, value, 1) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_unsetenv(name: *const c_char) {
    // SAFETY: `name` is a C string, and as with `unsetenv` no other thread may use the environment.
    unsafe { libc::unsetenv(name) };
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_getenv_withdefault(name: Text, otherwise: Text<'static>) -> Text<'static> {
    let value =
        Some(gasnett_getenv(name)).filter(|value| value.get().is_some()).unwrap_or(otherwise);
    report(&name.lossy(), value.lossy());
    value
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_getenv_yesno_withdefault(name: Text, otherwise: c_int) -> c_int {
    switch(&name.lossy(), otherwise != 0).into()
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_getenv_int_withdefault(name: Text, otherwise: i64, unit: u64) -> i64 {
    let expected = if unit == 0 { "an integer" } else { "a size such as 512MB" };
    setting(&name.lossy(), otherwise, expected, |text| parse_number(text, unit))
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_getenv_dbl_withdefault(name: Text, otherwise: f64) -> f64 {
    fraction(&name.lossy(), otherwise)
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_parse_int(text: Text, unit: u64) -> i64 {
    parse_number(text.lossy().trim(), unit).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_format_number(
    value: i64,
    to: *mut c_char,
    room: usize,
    is_size: c_int,
) -> *mut c_char {
    if room > 0 {
        let mut text = format_number(value, is_size);
        text.truncate(room - 1);
        // SAFETY: `to` is writable for `room` bytes.
        unsafe { write_text(to, &text) };
    }
    to
}

fn format_number(value: i64, is_size: c_int) -> String {
    let power = (value.trailing_zeros() as usize % 64 / 10).min(UNITS.len() - 1);
    match is_size {
        0 => value.to_string(),
        _ => format!("{} {}", value >> (10 * power), UNITS[power]),
    }
}

fn display(name: Text, value: &str, is_default: c_int) {
    report(
        &name.lossy(),
        format_args!("{value}{}", if is_default != 0 { " (default)" } else { "" }),
    );
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_envstr_display(name: Text, value: Text, is_default: c_int) {
    display(name, &value.lossy(), is_default);
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_envint_display(name: Text, value: i64, is_default: c_int, is_size: c_int) {
    display(name, &format_number(value, is_size), is_default);
}
