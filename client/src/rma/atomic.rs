//! Atomic operations, which always run on the CPU of the word's node.

use weft_proto::kernels::atomic::Operation;
use weft_proto::shm::mapping::copy_whole;
use weft_proto::wire::record::{Atomic, AtomicWord, Fetch, Header};

use crate::attachment::request::{Destination, Request, Reservation};
use crate::{Completion, Context, Error, Place, Result};

impl Context {
    /// Runs `operation` on the word at `at`. The bits of `operand` are in its low bytes.
    #[inline(always)]
    pub fn atomic_raw(&self, at: Place, operation: Operation, operand: u64) -> Result<()> {
        match run_if_mapped(at, operation, operand, 0)? {
            Some(_) => self.check(),
            None => self.send_atomic(at, operation, operand),
        }
    }

    /// As [`Self::atomic_raw`], and stores the word's earlier value at `into`. Only a
    /// compare-and-swap looks at `expected`.
    ///
    /// # Safety
    /// As for [`Self::get_raw`], for the size of the word.
    #[inline(always)]
    pub unsafe fn fetch_raw(
        &self,
        at: Place,
        operation: Operation,
        [operand, expected]: [u64; 2],
        into: *mut u8,
        completion: Completion,
    ) -> Result<()> {
        let Some(earlier) = run_if_mapped(at, operation, operand, expected)? else {
            return self.send_fetch(at, operation, [operand, expected], into, completion);
        };
        // SAFETY: the value is in the low bytes, and the caller vouches for the destination.
        unsafe { copy_whole((&raw const earlier).cast(), into, operation.word.size()) };
        self.check()
    }

    fn send_atomic(&self, at: Place, operation: Operation, operand: u64) -> Result<()> {
        let mut slot = self.reserve(at.window.node, Header::new::<Atomic>(at.rank(), 0), None)?;
        self.count_write(&mut slot, at.window.node);
        slot.send(
            &Atomic { word: AtomicWord::new(at.address(), operation.code()), operand },
            |_| {},
        );
        Ok(())
    }

    fn send_fetch(
        &self,
        at: Place,
        operation: Operation,
        [operand, expected]: [u64; 2],
        to: *mut u8,
        completion: Completion,
    ) -> Result<()> {
        self.completing(completion, |tracker| {
            let (node, reservation) = (at.window.node, Reservation::Answer(size_of::<u64>()));
            let mut slot =
                self.reserve(node, Header::new::<Fetch>(at.rank(), 0), Some(reservation))?;
            let destination = Destination::Bytes { to, len: operation.word.size() };
            let reply = self.count_request(
                &mut slot,
                node,
                Request::new(reservation, destination, tracker),
                0,
            );
            let word = AtomicWord::new(at.address(), operation.code());
            slot.send(&Fetch { word, operand, expected, reply }, |_| {});
            Ok(())
        })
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
    if operation.op != weft_proto::kernels::atomic::Op::Load {
        mapped.written();
    }
    earlier.map(Some).ok_or_else(|| Error::Misaligned { address: at.address(), size })
}
