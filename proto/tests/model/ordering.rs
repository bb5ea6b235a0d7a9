//! A put of data and then of a flag, against a get of the flag and then of the data. Loom reorders
//! plain accesses as Arm may, on whichever machine it runs.

use std::sync::atomic::AtomicBool;

use loom::sync::Arc;
use loom::thread;

use crate::order::{read_completely, write_completely, write_in_order};
use crate::sync::AtomicU32;
use crate::sync::Ordering::{Relaxed, SeqCst};

type Put = fn(data: &AtomicU32, flag: &AtomicU32);
type Get = fn(&AtomicU32) -> u32;

const GET: Get = |word| read_completely(|| word.load(Relaxed));
const ORDERED_PUTS: Put = |data, flag| {
    write_in_order(true, || data.store(1, Relaxed));
    write_in_order(true, || flag.store(1, Relaxed));
};

fn can_see_the_flag_first(put: Put, get: Get) -> bool {
    let seen = std::sync::Arc::new(AtomicBool::new(false));
    let note = seen.clone();
    crate::check(move || {
        let words = Arc::new([AtomicU32::new(0), AtomicU32::new(0)]);
        let (shared, note) = (words.clone(), note.clone());
        let reader = thread::spawn(move || {
            note.fetch_or(get(&shared[1]) == 1 && get(&shared[0]) == 0, Relaxed);
        });
        put(&words[0], &words[1]);
        reader.join().unwrap();
    });
    seen.load(Relaxed)
}

#[test]
fn a_flag_follows_its_data() {
    let completed_put: Put = |data, flag| {
        write_completely(|| data.store(1, Relaxed));
        flag.store(1, Relaxed);
    };
    let put_with_signal: Put = |data, flag| {
        data.store(1, Relaxed);
        flag.swap(1, SeqCst);
    };
    for put in [ORDERED_PUTS, completed_put, put_with_signal] {
        assert!(!can_see_the_flag_first(put, GET));
    }
}

#[test]
fn a_bare_copy_on_either_side_lets_the_flag_overtake() {
    let bare_puts: Put = |data, flag| [data, flag].iter().for_each(|word| word.store(1, Relaxed));
    assert!(can_see_the_flag_first(bare_puts, GET));
    assert!(can_see_the_flag_first(ORDERED_PUTS, |word| word.load(Relaxed)));
}
