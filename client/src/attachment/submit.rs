//! Submitting a command: reserving a slot in a queue, and filling it.

use derive_more::{Deref, DerefMut};
use weft_proto::Rank;
use weft_proto::shm::bell::Interest;
use weft_proto::wire::record::{Body, Header, ReplyTo};

use super::Attachment;
use super::commands::CommandQueue;
use super::queues::Queue;
use super::request::{Destination, Request, Reservation};
use crate::Result;
use crate::mutex::SpinGuard;

/// A locked command queue, with room for one command.
#[derive(Deref, DerefMut)]
pub(crate) struct CommandSlot<'a> {
    attachment: &'a Attachment,
    queue: &'a Queue,
    #[deref(forward)]
    #[deref_mut(forward)]
    commands: SpinGuard<'a, CommandQueue>,
    header: Header,
    /// The offset of a reserved chunk of the staging area, which the request has to take along.
    pub chunk: Option<usize>,
}

impl Attachment {
    /// Waits until there is room for the command with `header`, which belongs to no context, is no
    /// message and gets no answer.
    #[inline(always)]
    pub fn reserve(&self, header: Header) -> Result<CommandSlot<'_>> {
        self.reserve_when(&self.queues.first, header, None, |_| true)
    }

    /// Waits until `queue` has room for the command with `header` and for its `reservation`, and
    /// `ready` holds. Only an answer can make it hold.
    #[inline(always)]
    pub fn reserve_when<'a>(
        &'a self,
        queue: &'a Queue,
        header: Header,
        reservation: Option<Reservation>,
        ready: impl Fn(&mut CommandQueue) -> bool,
    ) -> Result<CommandSlot<'a>> {
        self.check()?;
        let is_staged = matches!(reservation, Some(Reservation::StagedBulk));
        loop {
            let mut commands = queue.commands.lock();
            if fits(&mut commands, queue, header, reservation) && ready(&mut commands) {
                // Another queue may have taken the last chunk meanwhile.
                let chunk = if is_staged { self.queues.staging.take() } else { None };
                if chunk.is_some() || !is_staged {
                    return Ok(CommandSlot { attachment: self, queue, commands, header, chunk });
                }
            }
            drop(commands);
            self.await_room(queue, header, reservation, &ready)?;
        }
    }

    /// It leaves the command queue unlocked, so that the usual reservation can stay in registers.
    #[cold]
    fn await_room(
        &self,
        queue: &Queue,
        header: Header,
        reservation: Option<Reservation>,
        ready: &dyn Fn(&mut CommandQueue) -> bool,
    ) -> Result<()> {
        let has_room = || {
            let mut commands = queue.commands.lock();
            (fits(&mut commands, queue, header, reservation) && ready(&mut commands)).then_some(())
        };
        self.wait(Interest::ROOM, has_room, || {
            // The requests of any queue may hold the staging area.
            Ok(match reservation {
                Some(Reservation::StagedBulk) => self.take_all_answers(),
                _ => self.take_answers_for(queue),
            })
        })
    }

    /// Whether `queue` has room for such a command now. Another thread may take it.
    pub fn has_room(
        &self,
        queue: &Queue,
        header: Header,
        reservation: Option<Reservation>,
    ) -> bool {
        let has_room = || fits(&mut queue.commands.lock(), queue, header, reservation);
        has_room() || (self.take_answers_for(queue) && has_room())
    }

    /// Sends `rank`'s daemon the command that `body` makes, followed by `tail`, and waits until
    /// the answer's data has overwritten the start of `answer`.
    pub fn round_trip<B: Body>(
        &self,
        rank: Rank,
        body: impl FnOnce(ReplyTo) -> B,
        tail: &[u8],
        answer: &mut [u8],
    ) -> Result<()> {
        let (reservation, tracker) = (Reservation::Answer(answer.len()), self.scoped_tracker());
        let destination = Destination::Bytes { to: answer.as_mut_ptr(), len: answer.len() };
        let (queue, header) = (&self.queues.first, Header::new::<B>(rank, tail.len()));
        let mut commands = self.reserve_when(queue, header, Some(reservation), |_| true)?;
        let reply = commands.expect(Request::new(reservation, destination, Some(&tracker)));
        commands.send(&body(reply), |room| room.copy_from_slice(tail));
        self.wait_for_answers(&tracker)
    }
}

#[inline(always)]
fn fits(
    commands: &mut CommandQueue,
    queue: &Queue,
    header: Header,
    reservation: Option<Reservation>,
) -> bool {
    commands.writer.has_room(queue.rings().commands, header.stride())
        && reservation.is_none_or(|reservation| commands.can_reserve(reservation))
}

impl CommandSlot<'_> {
    /// Keeps the request that the command makes, and returns where its answer is to go.
    #[inline]
    pub fn expect(&mut self, request: Request) -> ReplyTo {
        ReplyTo { rank: self.attachment.rank, token: self.commands.insert(request) }
    }

    /// Sends the command, whose tail `fill` writes.
    #[inline(always)]
    pub fn send<B: Body>(self, body: &B, fill: impl FnOnce(&mut [u8])) {
        let Self { attachment, queue, mut commands, header, .. } = self;
        // SAFETY: the mutex makes this the only writer, and the daemon reads only what is published.
        let sent = unsafe { commands.writer.build(queue.rings().commands, header, body, fill) };
        debug_assert!(sent, "reserved with room");
        drop(commands);
        if queue.rings().doorbell.claim() {
            attachment.queues.announce(queue);
        }
    }
}
