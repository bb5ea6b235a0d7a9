//! The queues that a rank adds.

use std::os::fd::AsFd;

use weft_proto::control::attach::{AddQueue, Ask, Attach};
use weft_proto::shm::queue::Rings;
use weft_proto::shm::shards::SLOTS;
use weft_tests::{Bed, Result};

use crate::control::raw::{self, Raw, memfd};

pub fn bad_ones_are_refused(bed: &Bed) -> Result<()> {
    let daemons = [bed.daemon(0, &["--engines", "2"])?, bed.daemon(1, &["--engines", "3"])?];
    let add = |shard, slot| Ask::AddQueue(AddQueue { shard, slot });
    let (good, short) = (memfd(Rings::added_len(16 << 10))?, memfd(64)?);
    let released = raw::job(&daemons, &daemons[0].ticket()?, 2)?;
    released[0].refused(add(0, 1), &[good.as_fd()], "release 0.1")?;

    let ticket = daemons[0].ticket()?;
    let attach = |rank: u32| -> Result<Raw> {
        let raw = Raw::connect(&daemons[rank as usize].socket)?;
        let attach = Attach { ticket: ticket.clone(), rank, size: 2, name: "".into(), shards: 1 };
        raw.send(Ask::Attach(attach), &[raw.queue.as_fd()]).map(|()| raw)
    };
    let ranks = [attach(0)?, attach(1)?];
    ranks.iter().try_for_each(|rank| rank.welcome().map(drop))?;
    let rank = &ranks[1];
    rank.refused(add(0, 0), &[good.as_fd()], "already holds a queue")?;
    rank.refused(add(u32::MAX, 1), &[good.as_fd()], "has no slot")?;
    rank.refused(add(0, SLOTS as u32), &[good.as_fd()], "has no slot")?;
    rank.refused(add(1, 0), &[short.as_fd()], "queue")?;
    rank.granted(add(1, 0), &[good.as_fd()])?;
    rank.refused(add(1, 0), &[good.as_fd()], "already holds a queue")?;
    ranks.iter().chain(&released).try_for_each(Raw::leave)
}
