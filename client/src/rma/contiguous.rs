//! Puts and gets of bytes in a row.
//!
//! On this node they are copies. To another, small data travels inside records; large data moves
//! straight between segments, or through the staging area if this side is private memory.

use weft_proto::SegmentId;
use weft_proto::shm::mapping::copy_whole;
use weft_proto::shm::queue::STAGING_AT;
use weft_proto::wire::record::{
    Bulk, BulkOrigin, BulkTarget, Gather, Header, MAX_BULK, MAX_DATA, Patch, Put, Read, ShapeBase,
    Write,
};

use crate::attachment::commands::CHUNK;
use crate::attachment::request::{Destination, Request, Reservation};
use crate::{Completion, Context, Place, Result, Tracker};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Put,
    Get,
}

impl Context {
    /// Copies `len` bytes from `from` to `to`.
    ///
    /// # Safety
    /// The source must stay readable until `completion`. With `len` 0 it may be anything.
    #[inline]
    pub unsafe fn put_raw(
        &self,
        to: Place,
        from: *const u8,
        len: usize,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: `bytes` checks one side, and the caller vouches for the other.
        unsafe {
            match to.bytes("put", len)?.zip(to.window.mapped.as_ref()) {
                Some((target, mapped)) => {
                    copy_whole(from, target.as_ptr(), len);
                    mapped.written();
                    self.check()
                }
                None if len <= MAX_DATA => self.put_inline(to, from, len),
                None => {
                    self.transfer_completing(Direction::Put, to, from.cast_mut(), len, completion)
                }
            }
        }
    }

    /// Copies `len` bytes from `from` to `into`.
    ///
    /// # Safety
    /// The destination must stay writable and unused until `completion`, or until a call has
    /// returned [`Error::Ended`](crate::Error::Ended). With `len` 0 it may be anything.
    #[inline]
    pub unsafe fn get_raw(
        &self,
        from: Place,
        into: *mut u8,
        len: usize,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: `bytes` checks one side, and the caller vouches for the other.
        unsafe {
            match from.bytes("get", len)? {
                Some(source) => {
                    copy_whole(source.as_ptr(), into, len);
                    self.check()
                }
                None => self.transfer_completing(Direction::Get, from, into, len, completion),
            }
        }
    }

    /// # Safety
    /// As for [`Self::transfer`].
    #[inline(never)]
    unsafe fn transfer_completing(
        &self,
        direction: Direction,
        remote: Place,
        local: *mut u8,
        len: usize,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        self.completing(completion, |tracker| unsafe {
            self.transfer(direction, remote, local, len, tracker)
        })
    }

    /// Moves `len` bytes between `local` and the checked place `remote`, which is on another node.
    ///
    /// # Safety
    /// `local` must be valid until the requests that this makes have been answered.
    pub(crate) unsafe fn transfer(
        &self,
        direction: Direction,
        remote: Place,
        local: *mut u8,
        len: usize,
        tracker: Option<&Tracker>,
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            match direction {
                _ if len > MAX_DATA => self.bulk(direction, remote, local, len, tracker),
                Direction::Put => self.put_inline(remote, local, len),
                Direction::Get if len == 0 => self.check(),
                Direction::Get => {
                    let patch = Patch {
                        base: ShapeBase::new(remote.address(), 0),
                        block: len as u64,
                        skip: 0,
                    };
                    self.gather(
                        remote,
                        patch,
                        &[],
                        len,
                        Destination::Bytes { to: local, len },
                        tracker,
                    )
                }
            }
        }
    }

    /// # Safety
    /// `from` must be readable for `len` bytes.
    #[inline(never)]
    unsafe fn put_inline(&self, to: Place, from: *const u8, len: usize) -> Result<()> {
        if len == 0 {
            return self.check();
        }
        let mut slot = self.reserve(to.window.node, Header::new::<Put>(to.rank(), len), None)?;
        self.count_write(&mut slot, to.window.node);
        // SAFETY: the tail has `len` bytes, and the caller vouches for the source.
        let fill = |tail: &mut [u8]| unsafe { copy_whole(from, tail.as_mut_ptr(), len) };
        slot.send(&Put { to: to.address().into() }, fill);
        Ok(())
    }

    /// Asks for `len` bytes of `patch`, whose shape has `entries`, in one record.
    pub(crate) fn gather(
        &self,
        remote: Place,
        patch: Patch,
        entries: &[u8],
        len: usize,
        destination: Destination,
        tracker: Option<&Tracker>,
    ) -> Result<()> {
        let (node, reservation) = (remote.window.node, Reservation::Answer(len));
        let header = Header::new::<Gather>(remote.rank(), entries.len());
        let mut slot = self.reserve(node, header, Some(reservation))?;
        let reply =
            self.count_request(&mut slot, node, Request::new(reservation, destination, tracker), 0);
        slot.send(&Gather { from: patch, len: len as u64, reply }, |tail| {
            tail.copy_from_slice(entries)
        });
        Ok(())
    }

    /// # Safety
    /// As for [`Self::transfer`].
    unsafe fn bulk(
        &self,
        direction: Direction,
        remote: Place,
        local: *mut u8,
        len: usize,
        tracker: Option<&Tracker>,
    ) -> Result<()> {
        let node = remote.window.node;
        let header = match direction {
            Direction::Put => Header::new::<Write>(remote.rank(), 0),
            Direction::Get => Header::new::<Read>(remote.rank(), 0),
        };
        let own = self.attachment.own_segments().find(local.addr(), len);
        let (step, reservation) = if own.is_some() {
            (MAX_BULK, Reservation::Bulk)
        } else {
            (CHUNK, Reservation::StagedBulk)
        };
        for done in (0..len).step_by(step) {
            let (local, len) = (local.wrapping_add(done), step.min(len - done));
            let mut slot = self.reserve(node, header, Some(reservation))?;
            let request;
            let (segment, offset) = if let Some((segment, offset, transfers)) = &own {
                let trackers =
                    [tracker, Some(transfers)].map(|tracker| tracker.map(Tracker::begin));
                request =
                    Request { trackers, ..Request::new(reservation, Destination::None, None) };
                (*segment, offset + done)
            } else {
                let chunk = slot.take_chunk();
                let staged = match direction {
                    Direction::Get => {
                        Request::new(reservation, Destination::Bytes { to: local, len }, tracker)
                    }
                    Direction::Put => {
                        let staging = self.attachment.queue.view().staging().part(chunk, len);
                        // SAFETY: the chunk is ours, and the caller vouches for the source.
                        unsafe { copy_whole(local, staging.as_ptr(), len) };
                        Request::new(reservation, Destination::None, None)
                    }
                };
                request = Request { chunk: Some(chunk), ..staged };
                (SegmentId::QUEUE, STAGING_AT + chunk)
            };
            let bulk = Bulk {
                target: BulkTarget::new(
                    remote.skip(done).address(),
                    self.must_follow(&slot).into(),
                ),
                origin: BulkOrigin { segment, len: len as u32, offset: offset as u64 },
                reply: self.count_request(&mut slot, node, request, 0),
            };
            match direction {
                Direction::Put => {
                    self.count_write(&mut slot, node);
                    slot.send(&Write { bulk }, |_| {});
                }
                Direction::Get => slot.send(&Read { bulk }, |_| {}),
            }
        }
        Ok(())
    }
}
