//! Members that arrive in the combining tree at the same time.

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

use crate::check;
use crate::sync::AtomicU64;
use crate::tree;

/// The fewest that take two levels.
const SIZE: usize = 5;

#[derive(Default)]
struct Team {
    counters: [AtomicU64; SIZE],
    parts: [UnsafeCell<usize>; SIZE],
}

impl Team {
    fn part(&self, index: usize) -> usize {
        // SAFETY: loom fails the test if the member's write does not come before this.
        self.parts[index].with(|part| unsafe { *part })
    }

    /// The last member gets the sum of all parts.
    fn enter(&self, own: usize) -> Option<usize> {
        // SAFETY: loom fails the test if another member can read it meanwhile.
        self.parts[own].with_mut(|part| unsafe { *part = own + 1 });
        tree::arrive((own, SIZE), 1, |index| &self.counters[index], |index| self.part(index) > 0)
            .map(|_| (0..SIZE).map(|index| self.part(index)).sum())
    }
}

#[test]
fn one_member_comes_last_and_sees_every_part() {
    check(|| {
        let team = Arc::new(Team::default());
        let threads = [&[0, 1][..], &[2], &[4, 3]].map(|members| {
            let team = team.clone();
            thread::spawn(move || Vec::from_iter(members.iter().filter_map(|&it| team.enter(it))))
        });
        assert_eq!(threads.map(|thread| thread.join().unwrap()).concat(), [15]);
    });
}
