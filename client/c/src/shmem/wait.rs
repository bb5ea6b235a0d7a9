//! Waiting for, and testing, variables of this PE.

use std::cell::Cell;
use std::cmp::Ordering::{Equal, Greater, Less};
use std::fmt::Display;

use weft_proto::shm::note::Note;
use weft_proto::shm::order::read_completely;

use super::{Call, require, setup};
use crate::runtime::{OrFail, fail, name_of};

pub const CMP_NE: i32 = 2;
/// The `SHMEM_CMP_` operators, from 1 on.
const OPERATORS: [&str; 6] = ["==", "!=", ">", ">=", "<", "<="];
/// What the `any` routines return if there is no such variable.
const NONE: usize = usize::MAX;

/// Reads a variable that others update, and sees what they wrote before it.
#[inline(always)]
pub unsafe fn load<T>(variable: *const T) -> T {
    // SAFETY: the variable is valid and aligned, so it is read in one access.
    read_completely(|| unsafe { variable.read_volatile() })
}

/// One of the `SHMEM_CMP_` operators, as the orderings that satisfy it: less, equal, greater, none.
#[derive(Clone, Copy)]
struct Comparison([bool; 4]);

impl Comparison {
    #[inline(always)]
    fn new(cmp: i32, call: Call) -> Self {
        Self(match cmp {
            1 => [false, true, false, false],
            CMP_NE => [true, false, true, true],
            3 => [false, false, true, false],
            4 => [false, true, true, false],
            5 => [true, false, false, false],
            6 => [true, true, false, false],
            _ => fail(call, format_args!("{cmp} is not one of the SHMEM_CMP_ operators")),
        })
    }

    #[inline(always)]
    fn holds<T: PartialOrd>(self, left: T, right: T) -> bool {
        let [less, equal, greater, unordered] = self.0;
        match left.partial_cmp(&right) {
            Some(Less) => less,
            Some(Equal) => equal,
            Some(Greater) => greater,
            None => unordered,
        }
    }
}

/// What variables are compared with: one value, or an array with one for each.
pub trait Values<T>: Copy {
    fn is_missing(self) -> bool;
    unsafe fn at(self, index: usize) -> T;
}

impl<T: Copy> Values<T> for T {
    fn is_missing(self) -> bool {
        false
    }

    unsafe fn at(self, _: usize) -> T {
        self
    }
}

impl<T: Copy> Values<T> for *const T {
    fn is_missing(self) -> bool {
        self.is_null()
    }

    unsafe fn at(self, index: usize) -> T {
        // SAFETY: the array has a value for each variable.
        unsafe { self.add(index).read() }
    }
}

/// The variables that a routine watches, with the types erased.
struct Set<'a> {
    first: *const u8,
    count: usize,
    /// Nonzero for the variables that are left out; empty if none is.
    status: &'a [i32],
    is_met: &'a dyn Fn(usize) -> bool,
    call: Call,
}

impl Set<'_> {
    /// The variables in the set, from `first` on and wrapping around.
    fn members(&self, first: usize) -> impl Iterator<Item = usize> {
        let included = |index: &usize| self.status.get(*index).is_none_or(|&status| status == 0);
        (first..self.count).chain(0..first).filter(included)
    }

    /// Repeats `check` until it succeeds or, if `blocks` is false, only once.
    fn wait_or_test(&self, blocks: bool, mut check: impl FnMut() -> bool) {
        let job = setup::job(self.call);
        match self.members(0).next() {
            None => {}
            Some(_) if blocks => job.wait_with_note(check, || self.note()).or_fail(self.call),
            Some(_) if check() => {}
            Some(_) => job.relax().or_fail(self.call),
        }
    }

    fn note(&self) -> Note {
        let (count, name, call) = (self.count, name_of(self.first), self.call);
        Note { text: format!("the array {name} of length {count} in {call}"), queued: None }
    }

    fn all(&self, blocks: bool) -> bool {
        let mut unmet = self.members(0).peekable();
        self.wait_or_test(blocks, || {
            while unmet.next_if(|&index| (self.is_met)(index)).is_some() {}
            unmet.peek().is_none()
        });
        unmet.peek().is_none()
    }

    fn any(&self, blocks: bool) -> usize {
        // Repeated calls must in the end find every variable that is met.
        let (first, mut found) = (random_below(self.count), None);
        self.wait_or_test(blocks, || {
            found = self.members(first).find(|&index| (self.is_met)(index));
            found.is_some()
        });
        found.unwrap_or(NONE)
    }

    unsafe fn some(&self, blocks: bool, indices: *mut usize) -> usize {
        let mut found = 0;
        self.wait_or_test(blocks, || {
            for index in self.members(0).filter(|&index| (self.is_met)(index)) {
                require(indices, "indices", self.call);
                // SAFETY: `indices` has room for every variable's index, and each is found once.
                unsafe { indices.add(found).write(index) };
                found += 1;
            }
            found > 0
        });
        found
    }
}

fn random_below(limit: usize) -> usize {
    thread_local! {
        static STATE: Cell<u64> = const { Cell::new(0) };
    }
    // Knuth's linear congruential generator, whose high bits are the good ones.
    let state = STATE.get();
    STATE.set(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    ((u128::from(state) * limit as u128) >> 64) as usize
}

macro_rules! multiple {
    ($($name:ident($($indices:ident)?) -> $result:ty: |$set:ident| $body:expr;)*) => {$(
        #[inline(never)]
        #[allow(unused_unsafe)]
        pub unsafe fn $name<T: Copy + PartialOrd>(
            variables: *mut T,
            count: usize,
            $($indices: *mut usize,)?
            status: *const i32,
            cmp: i32,
            values: impl Values<T>,
            call: Call,
        ) -> $result {
            let comparison = Comparison::new(cmp, call);
            if count > 0 && (variables.is_null() || values.is_missing()) {
                fail(call, "ivars or cmp_values is NULL");
            }
            // SAFETY: each array has `count` elements.
            unsafe {
                let is_met = &|index| comparison.holds(load(variables.add(index)), values.at(index));
                let status =
                    if status.is_null() { &[] } else { std::slice::from_raw_parts(status, count) };
                let $set = Set { first: variables.cast(), count, status, is_met, call };
                $body
            }
        }
    )*};
}
multiple! {
    wait_until_all() -> (): |set| _ = set.all(true);
    wait_until_any() -> usize: |set| set.any(true);
    wait_until_some(indices) -> usize: |set| set.some(true, indices);
    test_all() -> i32: |set| set.all(false).into();
    test_any() -> usize: |set| set.any(false);
    test_some(indices) -> usize: |set| set.some(false, indices);
}

/// Waits, and returns the value that satisfied the comparison.
#[inline(never)]
pub unsafe fn wait_until<T: Copy + PartialOrd + Display>(
    variable: *mut T,
    cmp: i32,
    value: T,
    call: Call,
) -> T {
    let (comparison, mut seen) = (Comparison::new(cmp, call), value);
    require(variable, "ivar", call);
    let check = || {
        // SAFETY: the pointer is not null, so it is to an aligned variable of the program.
        seen = unsafe { load(variable) };
        comparison.holds(seen, value)
    };
    let note = move || {
        let (name, operator) = (name_of(variable), OPERATORS[cmp as usize - 1]);
        Note { text: format!("{name} {operator} {value} in {call}"), queued: None }
    };
    setup::job(call).wait_with_note(check, note).or_fail(call);
    seen
}

#[inline(never)]
pub unsafe fn test<T: Copy + PartialOrd>(variable: *mut T, cmp: i32, value: T, call: Call) -> i32 {
    require(variable, "ivar", call);
    // SAFETY: the pointer is not null, so it is to an aligned variable of the program.
    let is_met = Comparison::new(cmp, call).holds(unsafe { load(variable) }, value);
    if !is_met {
        setup::job(call).relax().or_fail(call);
    }
    is_met.into()
}

pub unsafe fn signal_fetch(word: *const u64, call: Call) -> u64 {
    require(word, "sig_addr", call);
    // SAFETY: the pointer is not null, so it is to an aligned variable of the program.
    unsafe { load(word) }
}
