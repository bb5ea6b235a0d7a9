//! Accumulates from other nodes, and the parking of those that meet a held lock.
//!
//! Later records do not wait for a parked accumulate. A rank that needs the order waits for the
//! accumulate's own answer, so a stopped lock holder stalls nobody else.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weft_proto::Node;
use weft_proto::kernels::accumulate::{Element, Scale, Target, try_accumulate};
use weft_proto::kernels::shape::Shape;
use weft_proto::wire::record::{Accumulate, Header, Malformed, Record};

use super::flow::Class;
use super::{Fault, Shard};

const RETRIES_PER_TURN: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Parked {
    waiting: VecDeque<ParkedRecord>,
    pub bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct ParkedRecord {
    node: Node,
    header: Header,
    /// The record's contents, as words for the sake of alignment.
    contents: Vec<u64>,
    /// The bytes of its data that have been added.
    done: usize,
}

impl Shard {
    /// Whether an accumulate waits for a lock that a rank holds. Its release rings no doorbell.
    pub fn waits_for_lock(&self) -> bool {
        !self.parked.waiting.is_empty()
    }

    #[inline(never)]
    pub(super) fn accumulate(&mut self, node: Node, record: Record) -> Result<(), Fault> {
        let mut done = 0;
        if !self.advance_accumulate(node, record, &mut done)? {
            let contents = bytemuck::pod_collect_to_vec(record.contents);
            self.parked.waiting.push_back(ParkedRecord {
                node,
                header: record.header,
                contents,
                done,
            });
            self.parked.bytes += record.header.stride();
        }
        Ok(())
    }

    pub(super) fn retry_parked(&mut self) -> Result<bool, Fault> {
        let mut worked = false;
        for _ in 0..self.parked.waiting.len().min(RETRIES_PER_TURN) {
            let Some(mut waiting) = self.parked.waiting.pop_front() else { break };
            let ParkedRecord { node, header, ref contents, ref mut done } = waiting;
            let contents = &bytemuck::cast_slice(contents)[..usize::from(header.len) - Header::LEN];
            if self.advance_accumulate(node, Record { header, contents }, done)? {
                self.parked.bytes -= header.stride();
                worked = true;
            } else {
                self.parked.waiting.push_back(waiting);
            }
        }
        Ok(worked)
    }

    /// Adds what it can beyond the `done` bytes, and answers and returns true if that was all.
    fn advance_accumulate(
        &mut self,
        node: Node,
        record: Record,
        done: &mut usize,
    ) -> Result<bool, Fault> {
        let rank = record.header.rank;
        let (Accumulate { to, element, scale, reply }, tail) = record.decode()?;
        let (shape, data) = Shape::decode(&to, tail)?;
        let whole = |element: &Element| {
            let size = element.size();
            element.fills(shape)
                && data.len().is_multiple_of(size)
                && to.skip.is_multiple_of(size as u64)
        };
        let element = Element::from_code(element)
            .filter(whole)
            .ok_or(Malformed::new("the element type", element))?;

        let position = self.ranks.position(rank)?;
        let local = &self.ranks.all[position];
        let segment = local.segment(to.base.of(rank))?;
        let mut walk = segment.walk(rank, &to, shape, data.len())?;
        walk.skip(*done);
        let target = Target {
            locks: &local.queue.view().control().locks,
            segment: segment.usable().as_ptr(),
            offset: to.base.offset as usize,
            walk: &mut walk,
        };
        let (scale, rest) = (Scale { element, bytes: scale }, &data[*done..]);
        let source = &mut Shape::contiguous(rest.len()).walk(0);
        // SAFETY: `source` covers exactly `rest`. The target's walk has as many bytes left, all
        // inside the borrowed segment, and `whole` has checked that both consist of whole elements.
        *done += unsafe { try_accumulate(scale, rest.as_ptr(), source, target, rest.len()) };
        if *done < data.len() {
            return Ok(false);
        }
        self.stored(position);
        self.release(position, Class::Accumulates, record.header.stride())?;
        self.links.answer(node, reply, 0).map(|_| true)
    }
}
