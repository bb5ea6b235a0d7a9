//! Counts the C routines for a profile.

/// Evaluates the body of `routine`, in its entry point or, after `below_entry`, in a function that
/// the entry point calls. The body is compiled twice so that it pays only for one branch when
/// profiling is off.
macro_rules! measured {
    (below_entry $routine:expr, $body:expr) => {
        measured!(@callers 1, $routine, $body)
    };
    (@callers $callers:literal, $routine:expr, $body:expr) => {
        if weft::profile::is_on() {
            let (routine, local) = ($routine, $callers);
            weft::profile::c_call(routine, &local, move || $body)
        } else {
            $body
        }
    };
    ($routine:expr, $body:expr) => {
        measured!(@callers 0, $routine, $body)
    };
}
