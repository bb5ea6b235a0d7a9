//! Submitting a command: reserving a slot in the queue, and filling it.

use std::ops::{Deref, DerefMut};

use weft_proto::Rank;
use weft_proto::shm::bell::Interest;
use weft_proto::wire::record::{Body, Header, ReplyTo};

use super::Attachment;
use super::commands::CommandQueue;
use super::request::{Destination, Request, Reservation};
use crate::Result;
use crate::mutex::SpinGuard;

/// The locked command queue, with room for one command.
pub(crate) struct CommandSlot<'a> {
    attachment: &'a Attachment,
    commands: SpinGuard<'a, CommandQueue>,
    header: Header,
}

impl Attachment {
    /// Waits until there is room for the command with `header`, and for its `reservation`.
    #[inline(always)]
    pub fn reserve(
        &self,
        header: Header,
        reservation: Option<Reservation>,
    ) -> Result<CommandSlot<'_>> {
        self.reserve_when(header, reservation, |_| true)
    }

    /// As [`Self::reserve`], once `ready` holds too. Only an answer can make it hold.
    #[inline(always)]
    pub fn reserve_when(
        &self,
        header: Header,
        reservation: Option<Reservation>,
        ready: impl Fn(&mut CommandQueue) -> bool,
    ) -> Result<CommandSlot<'_>> {
        self.check()?;
        loop {
            if let Some(mut reserved) = self.try_reserve(header, reservation)
                && ready(&mut reserved)
            {
                return Ok(reserved);
            }
            self.await_room(header, reservation, &ready)?;
        }
    }

    /// It leaves the command queue unlocked, so that the usual reservation can stay in registers.
    #[cold]
    fn await_room(
        &self,
        header: Header,
        reservation: Option<Reservation>,
        ready: &dyn Fn(&mut CommandQueue) -> bool,
    ) -> Result<()> {
        self.wait_without_handlers(Interest::ROOM, || {
            ready(&mut *self.try_reserve(header, reservation)?).then_some(())
        })
    }

    /// As [`Self::reserve`], but gives up instead of waiting.
    #[inline(always)]
    pub fn try_reserve(
        &self,
        header: Header,
        reservation: Option<Reservation>,
    ) -> Option<CommandSlot<'_>> {
        let mut commands = self.commands.lock();
        let fits = commands.writer.has_room(self.queue.view().commands(), header.stride())
            && reservation.is_none_or(|reservation| commands.can_reserve(reservation));
        fits.then_some(CommandSlot { attachment: self, commands, header })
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
        let mut commands = self.reserve(Header::new::<B>(rank, tail.len()), Some(reservation))?;
        let reply = commands.expect(Request::new(reservation, destination, Some(&tracker)));
        commands.send(&body(reply), |room| room.copy_from_slice(tail));
        self.wait_for_answers(&tracker)
    }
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
        let Self { attachment, mut commands, header } = self;
        let queue = attachment.queue.view();
        // SAFETY: the mutex makes this the only writer, and the daemon reads only what is published.
        let sent = unsafe { commands.writer.build(queue.commands(), header, body, fill) };
        debug_assert!(sent, "reserved with room");
        drop(commands);
        if queue.control().doorbell.0.claim() {
            attachment.wake_daemon();
        }
    }
}

impl Deref for CommandSlot<'_> {
    type Target = CommandQueue;

    #[inline]
    fn deref(&self) -> &CommandQueue {
        &self.commands
    }
}

impl DerefMut for CommandSlot<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut CommandQueue {
        &mut self.commands
    }
}
