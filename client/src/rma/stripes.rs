//! Whether a long transfer is cut into stripes, and how long those are.
//!
//! Stripes take all engines and rails, and links on which no record waits behind them. The price is
//! a round trip wherever another operation has to follow them, or they another operation.

use std::sync::atomic::Ordering::Relaxed;

use weft_proto::Node;
use weft_proto::wire::record::MAX_BULK;

use super::path::{Direction, Transfer};
use crate::Result;
use crate::attachment::lane::Earlier;

/// At 200 Gb/s this takes 5 µs, which is longer than the round trip that stripes can cost.
const MIN_STRIPE: usize = 128 << 10;

/// The length of the stripes of a transfer of `len` bytes, if it has any. It returns once they
/// may start.
pub(super) fn begin(transfer: Transfer, node: Node, len: usize) -> Result<Option<usize>> {
    let Transfer { stream, direction, blocks, .. } = transfer;
    let shards = stream.attachment.queues.shards.sharding.stripes;
    if len < 2 * MIN_STRIPE || shards == 0 {
        return Ok(None);
    }
    // Once a fence or a signal has waited for a context's stripes, more are likely to.
    let would_stall = direction == Direction::Put && stream.stripes_have_stalled.load(Relaxed);
    let is_fenced = stream.has_fenced_writes(node);
    // A single stripe is no faster, so it is not worth any wait.
    let is_worthwhile = match shards {
        1 => !(would_stall || is_fenced || stream.is_ordered),
        _ => blocks || !would_stall,
    };
    if !is_worthwhile {
        return Ok(None);
    }
    if is_fenced || stream.is_ordered {
        let after_all = stream.is_ordered && direction == Direction::Put;
        stream.follow(None, node, if after_all { Earlier::All } else { Earlier::Writes })?;
    }
    let count = shards.min(len / MIN_STRIPE);
    Ok(Some(len.div_ceil(count).next_multiple_of(4096).min(MAX_BULK)))
}
