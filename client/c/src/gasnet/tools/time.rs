//! Timers. A tick is a nanosecond of the monotonic clock.

use std::ffi::c_int;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

const SAMPLES: u32 = 1000;

#[unsafe(no_mangle)]
extern "C" fn gasnett_ticks_now() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock");
    Duration::from(now).as_nanos() as u64
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_tick_granularityus() -> f64 {
    let step = |_| {
        let start = gasnett_ticks_now();
        std::iter::repeat_with(|| gasnett_ticks_now() - start).find(|&step| step > 0)
    };
    (0..SAMPLES).filter_map(step).min().unwrap_or(1) as f64 / 1e3
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_tick_overheadus() -> f64 {
    let start = gasnett_ticks_now();
    let end = (0..SAMPLES).fold(start, |_, _| gasnett_ticks_now());
    (end - start).max(1) as f64 / 1e3 / f64::from(SAMPLES)
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_gettimeofday_us() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_nsleep(nanoseconds: u64) -> c_int {
    std::thread::sleep(Duration::from_nanos(nanoseconds));
    0
}
