//! The combining tree through which many members of a team arrive in a round.
//!
//! Neighbouring members, which tend to share a cache, form groups of four, and so do those groups.
//! Whoever is the last of a group to arrive compares the group's calls and goes on to the next level.
//! So nobody waits inside the tree, and a member that has arrived may compute or sleep.

use super::sync::AtomicU64;
use super::sync::Ordering::{AcqRel, Acquire};

/// The fewest members that use a tree. Fewer are faster if each reads all the others.
pub const MIN_MEMBERS: usize = 9;
const RADIX: usize = 4;

/// A counter holds its round's stamp above these bits, so none is ever cleared.
const STAMP_SHIFT: u32 = 8;
const CONFLICT: u64 = 0x80;

/// Lets member `own` of `size` arrive in the round with `stamp`, which differs from the last round's.
/// The last one learns whether all agree, and may then read what each wrote before it arrived.
///
/// `counter_of` gives the counter that a member keeps, and is not asked for that of member 0. `agrees`
/// says whether a member that has arrived has made the same call.
#[inline]
pub fn arrive<'a>(
    (own, size): (usize, usize),
    stamp: u64,
    counter_of: impl Fn(usize) -> &'a AtomicU64,
    agrees: impl Fn(usize) -> bool,
) -> Option<bool> {
    let (mut span, mut agree) = (1, true);
    while span < size {
        let first = own - own % (RADIX * span);
        let children = (first..size).step_by(span).take(RADIX);
        if children.len() > 1 {
            let count = |word: u64| {
                let is_current = word >> STAMP_SHIFT == stamp << STAMP_SHIFT >> STAMP_SHIFT;
                let word = if is_current { word } else { stamp << STAMP_SHIFT };
                (word + 1) | if agree { 0 } else { CONFLICT }
            };
            // No other group's second child begins with this member.
            let counter = counter_of(first + span);
            let (Ok(before) | Err(before)) =
                counter.fetch_update(AcqRel, Acquire, |word| Some(count(word)));
            let word = count(before);
            if word % CONFLICT < children.len() as u64 {
                return None;
            }
            let mut others = children.filter(|&child| child != own - own % span);
            agree = word & CONFLICT == 0 && others.all(&agrees);
        }
        span *= RADIX;
    }
    Some(agree)
}
