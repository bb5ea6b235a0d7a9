//! The records that members and daemons exchange for teams and collectives.
//!
//! Every collective is made of *rounds*. In a round each member gives a part and a [`Signature`],
//! and gets the combination of all parts, or a [`Mismatch`]. All rounds open with the same pattern of
//! messages, whatever was called, so members who disagree find out instead of waiting for each other.

mod activity;
mod signature;

use bytemuck::{Pod, Zeroable};

pub(crate) use activity::now as coarse_millis;
pub use activity::{Activity, Waiting};
pub use signature::{Caller, Mismatch, RoutineKind, Signature, Terms, Text, member_left};

use crate::Rank;
use crate::kernels::reduce::{Kernel, Number, Operator};
use crate::wire::record::{Body, Location, ReplyTo, bodies};
use crate::wire::team::TeamId;

/// The longest result that travels in records. A longer one lies in segments.
pub const MAX_INLINE: usize = 8 << 10;
/// The longest result of one round. Clients split longer collectives.
pub const MAX_ROUND: usize = 1 << 20;

coded_enum! {
    /// How a round combines its parts.
    Mode {
        /// Each part is as long as the result, which the signature's operator gives.
        Reduce,
        /// The parts lie side by side in the result.
        Join,
        /// One member's part is the result.
        Spread,
    }
}

impl Mode {
    /// The kernel that combines parts, if the round has one.
    #[inline]
    pub fn kernel(self, terms: &Terms) -> Option<Kernel> {
        match self {
            Self::Reduce => Kernel::new(
                Number::from_code(terms.number.into())?,
                Operator::from_code(terms.operator.into())?,
            ),
            Self::Join | Self::Spread => Some(Kernel::overlay()),
        }
    }
}

bodies! {
    /// Makes the header's rank a member of a team. The tail holds [`Run`](crate::wire::team::Run)s of
    /// the team's map. A long map takes several of these records, and the last one takes effect.
    32 => JoinTeam {
        /// The team.
        team: TeamId,
        /// The member's index.
        index: u64,
        /// The runs that earlier records held.
        first_run: u32,
        /// The runs in the whole map.
        runs: u32,
        /// Answered with no data, or with the reason for a refusal.
        reply: ReplyTo,
    }
    /// Ends a membership that has no round pending.
    33 => LeaveTeam {
        /// The team.
        team: TeamId,
        /// The member's index.
        index: u64,
    }
    /// Enters the member's next round. Up to [`MAX_INLINE`] bytes of result, the tail is its part, or
    /// else empty. Release 0.1 knows only the first form.
    34 => Enter {
        /// The team.
        team: TeamId,
        /// The member's index.
        index: u32,
        /// A [`Mode`].
        mode: u16,
        /// [`Enter::CONTINUES`] and [`Enter::FOR_NODE`].
        flags: u16,
        /// The rank that has the part, in [`Mode::Spread`].
        holder: Rank,
        /// The length of the result, at most [`MAX_ROUND`].
        len: u32,
        /// Where the member's part belongs in the result.
        part_at: u32,
        /// The length of the part.
        part_len: u32,
        /// The part, unless the tail holds it.
        source: Location,
        /// The result, in which the daemon also works. A short round may name the queue's segment,
        /// to have its result follow the outcome.
        dest: Location,
        /// What the member called.
        signature: Signature,
        /// Where the [`Outcome`] goes. Rounds wait for other ranks, so they must not hold room in the
        /// ring of answers.
        outcome: Location,
    }
    /// Between daemons: a step of a round's first phase, which compares the calls and combines short
    /// parts. The header names a member on the receiving node.
    /// The tail holds the conflicting [`Caller`] if there is one, and else the partial result. In a
    /// long round it may hold the [`Address`](crate::Address) at which the sender takes [`Written`] steps.
    35 => Partial {
        /// The step.
        at: Place,
        /// The first member that the result covers, or one side of a mismatch.
        caller: Caller,
        /// How many closing barriers have ended on the sender's node.
        closings: u64,
    }
    /// Between daemons: the tail is the next piece of a long round's step.
    36 => Piece {
        /// The step.
        at: Place,
    }
    /// Between daemons: instead of pieces, all of a step has been written to its place in the result.
    37 => Written {
        /// The step.
        at: Place,
    }
    /// Between daemons: a [`Written`] step has arrived, so its source is free.
    38 => Arrived {
        /// The step.
        at: Place,
    }
}

impl Enter {
    /// The member's previous round belongs to the same call. A mismatch voids such rounds.
    pub const CONTINUES: u16 = 1;
    /// The part is the combination of those of all members on this node, who enter nothing themselves.
    /// It is not sent to a daemon of release 0.1.
    pub const FOR_NODE: u16 = 2;
    /// What a waiting round takes in a daemon beside its tail, at most.
    pub const OVERHEAD: usize = 512;
}

/// A step of a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    /// The team.
    pub team: TeamId,
    /// The number of the team's earlier rounds, wrapping.
    pub round: u32,
    /// The step within the round.
    pub step: u16,
    /// In a [`Partial`], 1 if there is a mismatch.
    pub disputed: u16,
}

coded_enum! {
    /// How a round has ended: an aligned 64-bit word, which the daemon writes after what follows it.
    Outcome {
        /// It has not.
        Pending,
        /// The result is in place.
        Agreed,
        /// A [`Mismatch`] follows.
        Mismatched,
        /// An earlier round of the same call had a mismatch.
        Void,
    }
}

impl Outcome {
    /// The offset of what follows the word.
    pub const DATA_AT: usize = 8;

    /// The bytes that the outcome of a round with a result of `len` bytes may take.
    pub fn room(len: usize) -> usize {
        Self::DATA_AT + size_of::<Mismatch>().max(if len > MAX_INLINE { 0 } else { len })
    }
}
