//! The sizes of a job's queues. Each link's share shrinks as the job grows.

use std::io;

use super::credits::RESERVE;
use super::ibv::Limits;

/// The frames that all peers together may have on their way, unless that leaves one too few.
const TOTAL_WINDOW: usize = 256;
const LEAST_WINDOW: usize = 2;
const GREATEST_WINDOW: usize = 32;
const LEAST_SEND_DEPTH: usize = 16;
const MOST_SEND_BUFFERS: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct QueueSizes {
    /// The frames that one peer may have on their way here.
    pub window: u16,
    /// The requests in each link's send queue.
    pub send_depth: usize,
    pub send_buffers: usize,
    pub receives: usize,
    pub completions: usize,
}

impl QueueSizes {
    /// The largest sizes for a job of `nodes` nodes that a device with `limits` holds.
    pub fn new(nodes: usize, limits: &Limits) -> io::Result<Self> {
        let peers = nodes.saturating_sub(1).max(1);
        let with_window = |window: usize| {
            let send_depth = (4 * window).max(LEAST_SEND_DEPTH).min(limits.requests);
            let receives = peers * (window + RESERVE);
            Self {
                window: window as u16,
                send_depth,
                send_buffers: (peers * window).min(MOST_SEND_BUFFERS),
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
        (1..=wanted).rev().map(with_window).find(fits).ok_or_else(|| {
            io::Error::other(format!(
                "a job of {nodes} nodes is too large for the RDMA device, whose queues hold {} \
                 receives and {} completions",
                limits.shared_receives.unwrap_or(limits.requests),
                limits.completions
            ))
        })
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
    };

    #[test]
    fn every_credit_has_a_buffer_up_to_a_thousand_nodes() {
        for nodes in 2..=1000 {
            let sizes = QueueSizes::new(nodes, &SMALL).unwrap();
            assert!(usize::from(sizes.window) >= LEAST_WINDOW);
            assert!((nodes - 1) * (usize::from(sizes.window) + RESERVE) <= sizes.receives);
            let pinned = (sizes.receives + sizes.send_buffers) * Frame::CAPACITY;
            assert!(pinned <= (6 << 20) + nodes * (64 << 10), "{nodes} nodes pin {pinned} bytes");
        }
    }

    #[test]
    fn a_job_beyond_the_device_is_refused_by_name() {
        assert_eq!(QueueSizes::new(1700, &SMALL).unwrap().window, 1);
        let error = QueueSizes::new(6000, &SMALL).unwrap_err().to_string();
        assert!(error.contains("6000 nodes") && error.contains("16383"), "{error}");
    }
}
