//! Scaled accumulates.

use weft_proto::kernels::accumulate::{Scale, Target, try_accumulate};
use weft_proto::kernels::shape::Shape;
use weft_proto::shm::bell::Interest;
use weft_proto::wire::record::{Accumulate, Header};

use crate::attachment::request::{Destination, Request, Reservation};
use crate::rma::shaped::{Cutter, Pairing, Storage, pack};
use crate::{Context, Error, Place, Result};

/// The bytes of accumulates that a context may have unanswered on one node. It bounds what that
/// node's daemon has to keep while a rank holds a lock.
const WINDOW: usize = 1 << 20;

impl Context {
    /// Adds `scale` times the elements of `from_shape` around `from` to those of `to_shape` around
    /// `to`, atomically for each element against every other accumulate.
    ///
    /// # Safety
    /// The source must be readable. It may be reused on return.
    pub unsafe fn accumulate_raw(
        &self,
        to: Place,
        to_shape: Shape,
        scale: Scale,
        from: *const u8,
        from_shape: Shape,
    ) -> Result<()> {
        let mut storage = Storage::default();
        let Pairing { remote, local, len } =
            Pairing::new("accumulate", (to, to_shape), from_shape, &mut storage)?;
        if !scale.element.fills(remote) || !scale.element.fills(local) {
            let size = scale.element.size();
            let text =
                format!("a block of an accumulate does not hold whole elements of {size} bytes");
            return Err(Error::Invalid(text));
        }
        self.check()?;
        let source = &mut local.walk(0);
        if let Some(mapped) = &to.window.mapped {
            let (locks, mut walk, mut left) = (&mapped.owner.control().locks, remote.walk(0), len);
            // Unlocking wakes nobody, so this waits as for memory.
            self.attachment.wait_without_handlers(Interest::MEMORY, || {
                let target =
                    Target { locks, segment: mapped.start, offset: to.offset, walk: &mut walk };
                // SAFETY: both walks have `left` valid bytes, in whole elements.
                left -= unsafe { try_accumulate(scale, from, source, target, left) };
                (left == 0).then_some(())
            })?;
            mapped.written();
            return Ok(());
        }
        let (mut records, node) = (Cutter::new(remote, len), to.window.node);
        while let Some(part) = records.next_record() {
            let (patch, entries) = part.encode(to);
            let header = Header::new::<Accumulate>(to.rank(), entries.len() + part.len);
            let mut slot = self.reserve_accumulate(node, header, WINDOW)?;
            let request = Request::new(Reservation::Answer(0), Destination::None, None);
            let reply = self.count_request(&mut slot, node, request, header.stride());
            let body =
                Accumulate { to: patch, element: scale.element as u64, scale: scale.bytes, reply };
            // SAFETY: both shapes have as many bytes left, and the caller vouches for these.
            slot.send(&body, |tail| unsafe { pack(entries, from, source, tail) });
        }
        Ok(())
    }
}
