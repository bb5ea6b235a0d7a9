//! The sizes of a job's queues. Each link's own share shrinks as the job grows, and the links in use
//! borrow the rest from a pool.

use std::io;

use super::credits::RESERVE;
use super::ibv::Limits;

/// The frames that all peers together may have on their way, unless that leaves one too few. The
/// pool holds at most as many again.
const TOTAL_WINDOW: usize = 256;
const LEAST_WINDOW: usize = 2;
pub const GREATEST_WINDOW: usize = 32;
const LEAST_SEND_DEPTH: usize = 16;
/// For each peer, a full window, a full outbox, and some whose completions are still to come.
const FRAMES_PER_PEER: usize = 56;
const MOST_FRAMES: usize = 256;
const COPY_BUFFERS_PER_PEER: usize = 8;
const MOST_COPY_BUFFERS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct QueueSizes {
    /// The frames that each peer may have on their way here without a loan.
    pub window: u16,
    /// The receive buffers that are lent to the peers in use.
    pub pool: usize,
    /// The requests in each link's send queue.
    pub send_depth: usize,
    /// The registered frames that the shard fills.
    pub frames: usize,
    /// The registered frames into which other frames are copied.
    pub copy_buffers: usize,
    pub receives: usize,
    pub completions: usize,
}

impl QueueSizes {
    /// The largest sizes for a job of `nodes` nodes that a device with `limits` holds.
    pub fn new(nodes: usize, limits: &Limits) -> io::Result<Self> {
        let peers = nodes.saturating_sub(1).max(1);
        let sizes = |(window, pool, send_depth): (usize, usize, usize)| {
            let send_depth = send_depth.max(4 * window).min(limits.requests);
            let receives = peers * (window + RESERVE) + pool;
            Self {
                window: window as u16,
                pool,
                send_depth,
                frames: (peers * FRAMES_PER_PEER).min(MOST_FRAMES),
                copy_buffers: (peers * COPY_BUFFERS_PER_PEER).min(MOST_COPY_BUFFERS),
                receives,
                completions: receives + peers * send_depth,
            }
        };
        let fits = |sizes: &Self| {
            let receives_fit = match limits.shared_receives {
                Some(most) => sizes.receives <= most,
                None => sizes.link_receives() <= limits.requests,
            };
            receives_fit && sizes.completions <= limits.completions
        };
        let wanted = (TOTAL_WINDOW / peers).clamp(LEAST_WINDOW, GREATEST_WINDOW);
        // Only the buffers of a shared receive queue can serve one peer and then another.
        let pool = limits
            .shared_receives
            .map_or(0, |_| (peers * (GREATEST_WINDOW - wanted)).min(TOTAL_WINDOW));
        let with_pool = [2 * GREATEST_WINDOW, LEAST_SEND_DEPTH].map(|depth| (wanted, pool, depth));
        let without = (1..=wanted).rev().map(|window| (window, 0, LEAST_SEND_DEPTH));
        with_pool.into_iter().chain(without).map(sizes).find(fits).ok_or_else(|| {
            io::Error::other(format!(
                "a job of {nodes} nodes is too large for the RDMA device, whose queues hold {} \
                 receives and {} completions",
                limits.shared_receives.unwrap_or(limits.requests),
                limits.completions
            ))
        })
    }

    /// The same for a shard whose only frames are pings and their answers.
    pub fn for_bulk(self, nodes: usize) -> Self {
        let window = self.window.min(LEAST_WINDOW as u16);
        let receives = nodes.saturating_sub(1).max(1) * (usize::from(window) + RESERVE);
        Self { window, pool: 0, frames: 0, copy_buffers: COPY_BUFFERS_PER_PEER, receives, ..self }
    }

    /// The receive buffers that one link needs.
    pub fn link_receives(&self) -> usize {
        usize::from(self.window) + RESERVE
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shard::Frame;

    const SMALL: Limits = Limits {
        ports: 1,
        shared_receives: Some(16383),
        requests: 8192,
        completions: 32767,
        reads: 16,
        relaxed_ordering: false,
    };

    #[test]
    fn every_credit_has_a_buffer_up_to_a_thousand_nodes() {
        for nodes in 2..=1000 {
            let sizes = QueueSizes::new(nodes, &SMALL).unwrap();
            assert!(usize::from(sizes.window) >= LEAST_WINDOW);
            assert!((nodes - 1) * sizes.link_receives() + sizes.pool <= sizes.receives);
            assert!(usize::from(sizes.window) + sizes.pool >= GREATEST_WINDOW);
            let pinned = (sizes.receives + sizes.frames + sizes.copy_buffers) * Frame::CAPACITY;
            assert!(pinned <= (13 << 20) + nodes * (64 << 10), "{nodes} nodes pin {pinned} bytes");
        }
    }

    #[test]
    fn a_job_beyond_the_device_is_refused_by_name() {
        assert_eq!(QueueSizes::new(1700, &SMALL).unwrap().window, 1);
        let error = QueueSizes::new(6000, &SMALL).unwrap_err().to_string();
        assert!(error.contains("6000 nodes") && error.contains("16383"), "{error}");
    }
}
