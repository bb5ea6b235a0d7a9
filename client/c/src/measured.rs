//! Counts the C routines for a profile.

/// Evaluates the body of `routine`, in a function that the program has called, or that only jumps
/// lead to. The body is compiled twice so that it pays only for one branch when profiling is off.
macro_rules! measured {
    ($routine:expr, $body:expr) => {
        if weft::profile::is_on() {
            let (routine, local) = ($routine, 0);
            weft::profile::c_call(routine, &local, move || $body)
        } else {
            $body
        }
    };
}
