//! A job's traffic with each other node. Reading it does not disturb the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use weft_proto::control::admin;

use super::Transfer;

/// A counter with a single writer, which therefore needs no locked instruction.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub fn add(&self, amount: usize) {
        self.0.store(self.0.load(Relaxed).wrapping_add(amount as u64), Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The traffic with one node.
#[derive(Default, Serialize, Deserialize)]
pub struct LinkCounters {
    pub(super) operations: Count,
    frames_sent: Count,
    bytes_sent: Count,
    pub(super) bytes_received: Count,
    /// Of the frames that the node retains until they have run.
    pub(super) frames_run: Count,
}

/// The traffic with each node.
pub type Counters = Arc<[LinkCounters]>;

impl LinkCounters {
    #[inline]
    pub(super) fn count(&self, transfer: &Transfer) {
        match transfer {
            Transfer::Frame(frame) => {
                self.frames_sent.add(1);
                self.bytes_sent.add(frame.records().len());
            }
            Transfer::Write(copy) => self.bytes_sent.add(copy.local.bytes().len()),
            Transfer::Read(copy) => self.bytes_received.add(copy.local.bytes().len()),
        }
    }

    /// The counts so far.
    pub fn read(&self) -> admin::Counters {
        admin::Counters {
            operations: self.operations.get(),
            frames_sent: self.frames_sent.get(),
            bytes_sent: self.bytes_sent.get(),
            bytes_received: self.bytes_received.get(),
        }
    }
}
