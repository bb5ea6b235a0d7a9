//! A member's description of its call, and how two such calls conflict.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::Rank;
use crate::kernels::reduce::{Number, Operator};
use crate::wire::team::TeamId;

coded_enum! {
    /// The routines that members must agree on.
    #[allow(missing_docs)]
    RoutineKind {
        Barrier, Finish, Broadcast, Reduce, AllReduce, Scan, ExclusiveScan, Gather, AllGather,
        AllGatherUneven, Scatter, AllToAll, Permute, Split, Allocate,
    }
}

/// Up to `N` bytes of text, ended by a zero if shorter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Text<const N: usize>([u8; N]);

impl<const N: usize> Text<N> {
    /// As much of `text` as fits.
    #[inline]
    pub fn new(text: &str) -> Self {
        let mut new = Self([0; N]);
        new.set(text);
        new
    }

    /// Replaces the text, and writes no more bytes than it must.
    #[inline]
    pub fn set(&mut self, text: &str) {
        let len = text.len().min(N);
        // Most notes are empty, and this spares them the call of `memcpy`.
        if len > 0 {
            self.0[..len].copy_from_slice(&text.as_bytes()[..len]);
        }
        self.0.get_mut(len).into_iter().for_each(|end| *end = 0);
    }

    /// Whether there is no text.
    pub fn is_empty(&self) -> bool {
        self.0[0] == 0
    }
}

/// Another process wrote the text, so only what is printable comes out.
impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let printable = |&byte: &u8| if (b' '..=b'~').contains(&byte) { byte.into() } else { '?' };
        self.0.iter().take_while(|&&byte| byte != 0).map(printable).try_for_each(|it| it.fmt(f))
    }
}

/// What all members of a collective must pass alike. A field that a routine lacks is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Terms {
    /// The elements in a block.
    pub count: u64,
    /// The root's index.
    pub root: u32,
    /// The bytes in an element.
    pub size: u32,
    /// A hash of the type's name, if it has one.
    pub type_hash: u32,
    /// A [`RoutineKind`].
    pub routine: u8,
    /// A [`Number`], or [`Self::OTHER`].
    pub number: u8,
    /// An [`Operator`], or [`Self::OTHER`].
    pub operator: u8,
    /// 1 if the member's own arguments are bad. It takes part only to report that.
    pub flawed: u8,
}

impl Terms {
    /// A type that is no [`Number`], or an operator of the user's.
    pub const OTHER: u8 = u8::MAX;

    /// Whether members with these two terms can go ahead together.
    #[inline]
    pub fn agree(&self, other: &Self) -> bool {
        self == other && self.flawed == 0
    }

    /// The first of `count` members that does not agree with member 0, which is 0 if that is flawed.
    #[inline(always)]
    pub fn first_conflict<'a>(count: usize, of: impl Fn(usize) -> &'a Self) -> Option<usize> {
        let first = of(0);
        (0..count).find(|&index| !of(index).agree(first))
    }
}

/// A member's call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Signature {
    /// What is compared.
    pub terms: Terms,
    /// The function that the program called.
    pub name: Text<40>,
    /// What is wrong with a flawed call, and else the name of the type, if it has one.
    pub note: Text<64>,
}

/// A call, and who made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Caller {
    /// The caller.
    pub rank: Rank,
    /// The caller's index in the team.
    pub index: u32,
    /// The call.
    pub signature: Signature,
}

/// Two calls that cannot go ahead together. A flawed call may be on both sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Mismatch(pub [Caller; 2]);

impl Caller {
    fn routine(&self) -> String {
        let routine = RoutineKind::from_code(self.signature.terms.routine.into());
        routine.map_or("an unknown routine".into(), |routine| format!("{routine:?}"))
    }

    fn operator(&self) -> String {
        let operator = Operator::from_code(self.signature.terms.operator.into());
        operator.map_or("a user operator".into(), |operator| format!("{operator:?}"))
    }

    fn datatype(&self) -> String {
        let Signature { terms, note, .. } = &self.signature;
        match Number::from_code(terms.number.into()) {
            _ if !note.is_empty() => format!("{note} ({} bytes)", terms.size),
            Some(number) => format!("{number:?}").to_lowercase(),
            None => format!("a type of {} bytes", terms.size),
        }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [one, other] = &self.0;
        if let Some(Caller { rank, signature, .. }) =
            self.0.iter().find(|caller| caller.signature.terms.flawed != 0)
        {
            return write!(f, "rank {rank} called {} with {}", signature.name, signature.note);
        }
        type Aspect = (&'static str, fn(&Caller) -> String);
        let aspects: [Aspect; 5] = [
            ("routine", Caller::routine),
            ("root", |caller| caller.signature.terms.root.to_string()),
            ("operator", Caller::operator),
            ("count", |caller| caller.signature.terms.count.to_string()),
            ("type", Caller::datatype),
        ];
        let differing = aspects.iter().find(|(_, value)| value(one) != value(other));
        let (aspect, value) = differing.unwrap_or(&aspects[4]);
        let names_differ = one.signature.name.to_string() != other.signature.name.to_string();
        let side = |caller: &Caller| {
            let Caller { rank, signature: Signature { name, .. }, .. } = caller;
            match *aspect {
                "routine" if names_differ => {
                    format!("rank {rank} called {name}")
                }
                _ => format!("rank {rank} called {name} with {}", value(caller)),
            }
        };
        write!(f, "ranks disagree on the {aspect}: {}, but {}", side(one), side(other))
    }
}

/// Why a collective on `team` can never end, if `search` finds a member that waits in it and a missing
/// one that is in a closing barrier, each with its call.
///
/// That barrier is a round of the world team, where the two calls cause a [`Mismatch`] instead.
#[inline(always)]
pub fn member_left(
    team: TeamId,
    search: impl FnOnce() -> Option<[(Rank, Text<40>); 2]>,
) -> Option<String> {
    let [(waiter, call), (leaver, closing)] = (team != TeamId::WORLD).then(search)??;
    Some(format!(
        "rank {leaver} called {closing} while rank {waiter} waits for it in {call} on team {team}"
    ))
}
