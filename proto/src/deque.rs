//! A conditional pop, which `VecDeque` itself has only from Rust 1.93 on.

use std::collections::VecDeque;

/// Adds [`pop_front_when`](Self::pop_front_when) to `VecDeque`.
pub trait PopFrontWhen<T> {
    /// Takes the first item if `ready` holds for it.
    fn pop_front_when(&mut self, ready: impl FnOnce(&mut T) -> bool) -> Option<T>;
}

impl<T> PopFrontWhen<T> for VecDeque<T> {
    #[inline]
    fn pop_front_when(&mut self, ready: impl FnOnce(&mut T) -> bool) -> Option<T> {
        if ready(self.front_mut()?) { self.pop_front() } else { None }
    }
}
