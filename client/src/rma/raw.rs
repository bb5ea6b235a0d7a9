//! The untyped operations on memory. Each checks its target, and then runs on this node's CPU or
//! is [sent](remote) to another node.

use weft_proto::kernels::accumulate::{Scale, Target, try_accumulate};
use weft_proto::kernels::atomic::{Op, Operation};
use weft_proto::kernels::shape::{self, Shape};
use weft_proto::shm::bell::Interest;
use weft_proto::shm::mapping::copy_whole;
use weft_proto::shm::order::{read_completely, write_in_order};
use weft_proto::wire::record::{Gather, Header, MAX_DATA, Put, Write};

use super::path::{self, Direction};
use super::remote;
use super::shapes::{Pairing, Storage};
use crate::attachment::request::Reservation;
use crate::profile::{self, measured};
use crate::{Completion, Context, Error, Place, Result};

impl Context {
    /// Copies `len` bytes from `from` to `to`.
    ///
    /// # Safety
    /// The source must stay readable until `completion`. With `len` 0 it may be anything.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn put_raw(
        &self,
        to: Place,
        from: *const u8,
        len: usize,
        completion: Completion,
    ) -> Result<()> {
        measured!("put" => (to.rank(), len), {
            let blocks = matches!(completion, Completion::Now);
            // SAFETY: `bytes` checks the target, and the caller keeps the source readable.
            unsafe {
                match to.bytes("put", len)?.zip(to.window.mapped.as_ref()) {
                    Some((target, mapped)) => {
                        write_in_order(self.stream.is_ordered, || {
                            copy_whole(from, target.as_ptr(), len)
                        });
                        mapped.written();
                        self.check()
                    }
                    None if !path::is_long(&self.stream, Direction::Put, len, blocks) => {
                        remote::put_inline(&self.stream, to, from, len)
                    }
                    None => {
                        self.transfer_completing(Direction::Put, to, from.cast_mut(), len, completion)
                    }
                }
            }
        })
    }

    /// As [`Self::put_raw`], for the payload of a [long message](crate::Message::long_after_payload).
    ///
    /// # Safety
    /// The source must stay readable until `completion`.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn put_payload_raw(
        &self,
        to: Place,
        from: *const u8,
        len: usize,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller keeps the source readable until `completion`.
        unsafe {
            if len == 0 || to.bytes("put", len)?.is_some() {
                return self.put_raw(to, from, len, completion);
            }
            profile::transfer(to.rank(), len);
            remote::put_payload(self, to, (from, len), completion)
        }
    }

    /// Makes the next atomic operation on the owner of `to` follow the puts there, as a signal must.
    /// It waits only for puts that were striped. The caller `blocks` for them anyway, or not.
    #[doc(hidden)]
    #[inline]
    pub fn precede_signal(&self, to: Place, blocks: bool) -> Result<()> {
        self.stream.follow_stripes(to.window.node, blocks)
    }

    /// Copies `len` bytes from `from` to `into`.
    ///
    /// # Safety
    /// The destination must stay writable and unused until `completion`, or until a call has
    /// returned [`Error::Ended`](crate::Error::Ended). With `len` 0 it may be anything.
    #[inline]
    #[track_caller]
    pub unsafe fn get_raw(
        &self,
        from: Place,
        into: *mut u8,
        len: usize,
        completion: Completion,
    ) -> Result<()> {
        measured!("get" => (from.rank(), len), {
            // SAFETY: `bytes` checks the source, and the caller keeps the destination writable.
            unsafe {
                match from.bytes("get", len)? {
                    Some(source) => {
                        read_completely(|| copy_whole(source.as_ptr(), into, len));
                        self.check()
                    }
                    None => self.transfer_completing(Direction::Get, from, into, len, completion),
                }
            }
        })
    }

    /// Starts a transfer with another node, apart so that the path on this node stays short.
    ///
    /// # Safety
    /// `local` must be valid for `len` bytes until `completion`.
    #[inline(never)]
    unsafe fn transfer_completing(
        &self,
        direction: Direction,
        place: Place,
        local: *mut u8,
        len: usize,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the completion comes no earlier than the answers, and `local` is valid until then.
        remote::completing(self, direction, completion, |transfer| unsafe {
            remote::contiguous(transfer, place, local, len)
        })
    }

    /// Copies the bytes of `from_shape` around `from` over those of `to_shape` around `to`.
    ///
    /// # Safety
    /// As for [`Self::put_raw`], for every byte of `from_shape`. The shapes are free on return.
    #[track_caller]
    pub unsafe fn put_shaped_raw(
        &self,
        to: Place,
        to_shape: Shape,
        from: *const u8,
        from_shape: Shape,
        completion: Completion,
    ) -> Result<()> {
        measured!("put_shaped", {
            let mut storage = Storage::default();
            let pairing = Pairing::new("put", (to, to_shape), from_shape, &mut storage)?;
            profile::transfer(to.rank(), pairing.len);
            let Some(mapped) = &to.window.mapped else {
                // SAFETY: the caller keeps the local shape valid until `completion`.
                return remote::completing(self, Direction::Put, completion, |transfer| unsafe {
                    remote::shaped(transfer, to, from.cast_mut(), pairing)
                });
            };
            let (Pairing { remote, local, len }, base) =
                (pairing, mapped.start.wrapping_add(to.offset));
            // SAFETY: the pairing has checked the remote shape, and the caller keeps the local one valid.
            write_in_order(self.stream.is_ordered, || unsafe {
                shape::copy(from, &mut local.walk(0), base, &mut remote.walk(0), len)
            });
            mapped.written();
            self.check()
        })
    }

    /// Copies the bytes of `from_shape` around `from` over those of `into_shape` around `into`.
    ///
    /// # Safety
    /// As for [`Self::get_raw`], for every byte of `into_shape`. The shapes are free on return.
    #[track_caller]
    pub unsafe fn get_shaped_raw(
        &self,
        from: Place,
        from_shape: Shape,
        into: *mut u8,
        into_shape: Shape,
        completion: Completion,
    ) -> Result<()> {
        measured!("get_shaped", {
            let mut storage = Storage::default();
            let pairing = Pairing::new("get", (from, from_shape), into_shape, &mut storage)?;
            profile::transfer(from.rank(), pairing.len);
            let Some(start) = from.window.as_ptr() else {
                // SAFETY: the caller keeps the local shape valid until `completion`.
                return remote::completing(self, Direction::Get, completion, |transfer| unsafe {
                    remote::shaped(transfer, from, into, pairing)
                });
            };
            let (Pairing { remote, local, len }, base) = (pairing, start.wrapping_add(from.offset));
            // SAFETY: the pairing has checked the remote shape, and the caller keeps the local one valid.
            read_completely(|| unsafe {
                shape::copy(base, &mut remote.walk(0), into, &mut local.walk(0), len)
            });
            self.check()
        })
    }

    /// Runs `operation` on the word at `at`. The bits of `operand` are in its low bytes.
    #[inline(always)]
    #[track_caller]
    pub fn atomic_raw(&self, at: Place, operation: Operation, operand: u64) -> Result<()> {
        measured!("atomic" => (at.rank(), operation.word.size()), {
            match run_if_mapped(at, operation, operand, 0)? {
                Some(_) => self.check(),
                None => remote::atomic(&self.stream, at, operation, operand),
            }
        })
    }

    /// As [`Self::atomic_raw`], and stores the word's earlier value at `into`. Only a
    /// compare-and-swap looks at `expected`.
    ///
    /// # Safety
    /// As for [`Self::get_raw`], for the size of the word.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn fetch_raw(
        &self,
        at: Place,
        operation: Operation,
        [operand, expected]: [u64; 2],
        into: *mut u8,
        completion: Completion,
    ) -> Result<()> {
        measured!("fetch" => (at.rank(), operation.word.size()), {
            let Some(earlier) = run_if_mapped(at, operation, operand, expected)? else {
                return remote::fetch(self, at, operation, [operand, expected], into, completion);
            };
            // SAFETY: the value is in the low bytes, and `into` has room for the word.
            unsafe { copy_whole((&raw const earlier).cast(), into, operation.word.size()) };
            self.check()
        })
    }

    /// Adds `scale` times the elements of `from_shape` around `from` to those of `to_shape` around
    /// `to`, atomically for each element against every other accumulate.
    ///
    /// # Safety
    /// The source must be readable. It may be reused on return.
    #[track_caller]
    pub unsafe fn accumulate_raw(
        &self,
        to: Place,
        to_shape: Shape,
        scale: Scale,
        from: *const u8,
        from_shape: Shape,
    ) -> Result<()> {
        measured!("accumulate", {
            let mut storage = Storage::default();
            let pairing @ Pairing { remote, local, len } =
                Pairing::new("accumulate", (to, to_shape), from_shape, &mut storage)?;
            if !scale.element.fills(remote) || !scale.element.fills(local) {
                let size = scale.element.size();
                let text = format!(
                    "a block of an accumulate does not hold whole elements of {size} bytes"
                );
                return Err(Error::Invalid(text));
            }
            self.check()?;
            profile::transfer(to.rank(), len);
            let Some(mapped) = &to.window.mapped else {
                // SAFETY: the caller keeps the source readable during this call.
                return unsafe { remote::accumulate(&self.stream, to, scale, from, pairing) };
            };
            let (mut source, mut walk, mut left) = (local.walk(0), remote.walk(0), len);
            let (locks, segment) = (&mapped.owner.control().locks, mapped.start);
            // Unlocking wakes nobody, so this waits as for memory.
            self.attachment.wait_without_handlers(Interest::MEMORY, || {
                let target = Target { locks, segment, offset: to.offset, walk: &mut walk };
                // SAFETY: both walks have `left` valid bytes, in whole elements.
                let add = || unsafe { try_accumulate(scale, from, &mut source, target, left) };
                // Taking a lock orders only what comes after it.
                left -= write_in_order(self.stream.is_ordered, add);
                (left == 0).then_some(())
            })?;
            mapped.written();
            Ok(())
        })
    }

    /// Whether `place` is on this node, so that operations on it are over when they return.
    #[inline]
    pub fn is_on_node(&self, place: Place) -> bool {
        place.window.mapped.is_some()
    }

    /// The earlier name of [`Self::is_on_node`].
    #[deprecated = "use `is_on_node`"]
    pub fn is_near(&self, place: Place) -> bool {
        self.is_on_node(place)
    }

    /// Whether a put of `len` bytes, or an atomic operation, to another node finds room for
    /// its first command. Another thread may take the room.
    pub fn can_put(&self, len: usize) -> bool {
        match len {
            ..=MAX_DATA => {
                let bulk = path::is_long(&self.stream, Direction::Put, len, false);
                self.has_room(
                    Header::new::<Put>(self.rank(), len),
                    bulk.then_some(Reservation::Bulk),
                )
            }
            _ => self.has_room(Header::new::<Write>(self.rank(), 0), Some(Reservation::StagedBulk)),
        }
    }

    /// Whether a get of `len` bytes, or a fetch, from another node finds room in the same way.
    pub fn can_get(&self, len: usize) -> bool {
        let reservation =
            if len <= MAX_DATA { Reservation::Answer(len) } else { Reservation::StagedBulk };
        let has_room = |it| self.has_room(Header::new::<Gather>(self.rank(), 0), Some(it));
        has_room(reservation)
            && (!path::is_long(&self.stream, Direction::Get, len, false)
                || has_room(Reservation::Bulk))
    }

    fn has_room(&self, header: Header, reservation: Option<Reservation>) -> bool {
        self.attachment.has_room(&self.stream.own().queue, header, reservation)
    }
}

impl Place<'_> {
    /// Checks that a word of `size` bytes may be used here.
    #[inline(always)]
    pub(crate) fn check_word(self, size: usize) -> Result<()> {
        self.bytes("an atomic operation", size)?;
        match self.offset & (size - 1) {
            0 => Ok(()),
            _ => Err(Error::Misaligned { address: self.address(), size }),
        }
    }
}

/// Checks the word, and if it is on this node runs the operation and returns its earlier bits.
#[inline(always)]
fn run_if_mapped(
    at: Place,
    operation: Operation,
    operand: u64,
    expected: u64,
) -> Result<Option<u64>> {
    let size = operation.word.size();
    at.check_word(size)?;
    let Some((mapped, bytes)) = at.window.mapped.as_ref().zip(at.window.bytes()) else {
        return Ok(None);
    };
    let earlier = operation.run(bytes.part(at.offset, size), operand, expected);
    if operation.op != Op::Load {
        mapped.written();
    }
    earlier.map(Some).ok_or_else(|| Error::Misaligned { address: at.address(), size })
}
