//! The desks in a node's commons, at which the members of a team on that node meet.
//!
//! A member takes a desk among its own rank's and files it under a key that the others can derive,
//! so nobody takes a lock that another process could hold. It is used again once every member has
//! left it. Pages that no desk has touched take no memory.

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use weft_proto::shm::mapping::Mapping;
use weft_proto::shm::ring::Padded;
use weft_proto::wire::collective::{Terms, Text};
use weft_proto::wire::team::MAX_TEAMS;

use crate::attachment::Attachment;
use crate::mutex::lock;
use crate::{Error, Result};

/// The longest part that lies in a post.
pub(super) const MAX_POSTED: usize = 1880;

/// A member's part in one round. Its owner writes the rest before the stamp, and the other members
/// read it after. A few bytes of data share the stamp's cache line.
#[repr(C, align(128))]
pub(super) struct Post {
    /// The number of the round, from 1.
    pub stamp: AtomicU64,
    pub heading: UnsafeCell<Heading>,
    pub data: UnsafeCell<[u8; MAX_POSTED]>,
    /// The rest of the signature, which is read only in a dispute.
    pub texts: UnsafeCell<(Text<40>, Text<64>)>,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Heading {
    pub terms: Terms,
    pub part_at: u32,
    pub part_len: u32,
}

/// Rounds take the posts in turn. Two are enough, as no member ends a round before all have entered
/// it, and so have finished reading the one before.
pub(super) type Desk = [Post; 2];
const _: () = assert!(size_of::<Desk>() == 4096);

/// One rank's share of the commons. Zero is its first state.
#[repr(C, align(4096))]
struct Office {
    desks: [Desk; MAX_TEAMS],
    farewell: Padded<Farewell>,
    /// How many desks have ever been used.
    used: Padded<AtomicU32>,
    keys: [AtomicU64; MAX_TEAMS],
    /// For each desk, the members that have not left it.
    readers: [AtomicU32; MAX_TEAMS],
}

/// A rank's word that it is in a closing barrier, and enters nothing else until all are.
#[repr(C)]
struct Farewell {
    /// How many it has entered.
    closings: AtomicU64,
    name: [AtomicU64; 5],
}

/// The bytes that the desks of `ranks` ranks take at the start of the commons.
pub(crate) fn commons_len(ranks: usize) -> usize {
    ranks * size_of::<Office>()
}

pub(super) struct Desks {
    commons: Arc<Mapping>,
    /// This rank's position on the node.
    position: usize,
    /// Desks that this rank has left, and that others may still read.
    vacated: Mutex<VecDeque<usize>>,
}

impl Desks {
    pub fn new(attachment: &Attachment) -> Self {
        let position = attachment.roster.position_on(attachment.node, attachment.rank);
        let position = position.expect("a rank lives on its node");
        Self { commons: attachment.commons.clone(), position, vacated: Mutex::default() }
    }

    #[inline]
    fn office(&self, position: usize) -> &Office {
        let bytes = self.commons.bytes().part(commons_len(position), size_of::<Office>());
        // SAFETY: the bytes are mapped and aligned to a page, and every field may change under a
        // shared reference.
        unsafe { &*bytes.as_ptr().cast() }
    }

    /// Takes a blank desk for a team of `members`, and files it under `key`.
    pub fn take(&self, key: u64, members: usize) -> Result<&Desk> {
        let (office, mut vacated) = (self.office(self.position), lock(&self.vacated));
        let used = office.used.0.load(Ordering::Relaxed) as usize;
        // Looking at only a few keeps this quick when other members keep their teams for long.
        let tries = if used < MAX_TEAMS { vacated.len().min(4) } else { vacated.len() };
        let reusable = (0..tries).find_map(|_| {
            vacated.rotate_left(1);
            let unread = office.readers[*vacated.back()?].load(Ordering::Acquire) == 0;
            if unread { vacated.pop_back() } else { None }
        });
        let desk = reusable.unwrap_or(used);
        Error::check_limit("the number of teams that members still hold", desk + 1, MAX_TEAMS)?;
        office.desks[desk].iter().for_each(|post| post.stamp.store(0, Ordering::Relaxed));
        office.readers[desk].store(members as u32, Ordering::Relaxed);
        office.keys[desk].store(key, Ordering::Release);
        office.used.0.store(used.max(desk + 1) as u32, Ordering::Release);
        Ok(&office.desks[desk])
    }

    /// The desk that the rank at `position` has filed under `key`.
    pub fn find(&self, position: usize, key: u64) -> Option<&Desk> {
        let office = self.office(position);
        let keys = &office.keys[..office.used.0.load(Ordering::Acquire) as usize];
        Some(&office.desks[keys.iter().rposition(|filed| filed.load(Ordering::Acquire) == key)?])
    }

    /// Promises not to read a desk again, and gives it up if it is the member's `own`. Every member
    /// leaves every desk of its team.
    pub fn leave(&self, position: usize, desk: &Desk, own: bool) {
        let office = self.office(position);
        let desk =
            (std::ptr::from_ref(desk).addr() - office.desks.as_ptr().addr()) / size_of::<Desk>();
        office.readers[desk].fetch_sub(1, Ordering::Release);
        if own {
            lock(&self.vacated).push_back(desk);
        }
    }

    /// Says that this rank enters a closing barrier, in the function `name`.
    pub fn bid_farewell(&self, name: Text<40>) {
        let farewell = &self.office(self.position).farewell.0;
        for (cell, word) in farewell.name.iter().zip(bytemuck::cast::<_, [u64; 5]>(name)) {
            cell.store(word, Ordering::Relaxed);
        }
        farewell.closings.fetch_add(1, Ordering::Release);
    }

    /// The function in which the rank at `position` is in a closing barrier that this rank has
    /// yet to enter.
    #[inline]
    pub fn farewell(&self, position: usize) -> Option<Text<40>> {
        let Farewell { closings, name } = &self.office(position).farewell.0;
        let name = || bytemuck::cast(name.each_ref().map(|cell| cell.load(Ordering::Relaxed)));
        let own = self.office(self.position).farewell.0.closings.load(Ordering::Relaxed);
        (closings.load(Ordering::Acquire) > own).then(name)
    }
}
