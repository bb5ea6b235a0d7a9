//! A member's state in one team, and its registration with the daemon.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use weft_proto::Rank;
use weft_proto::shm::slots::{TeamSlots, Use};
use weft_proto::shm::tree;
use weft_proto::wire::collective::{JoinTeam, LeaveTeam, Text};
use weft_proto::wire::record::{Header, MAX_DATA};
use weft_proto::wire::team::{Run, TeamId, TeamMap};

use super::resources::Resources;
use crate::{Context, Error, Result};

pub(super) struct Membership {
    pub resources: Arc<Resources>,
    pub id: TeamId,
    pub map: Arc<TeamMap>,
    pub index: usize,
    /// Present if the team lies on one node.
    pub slots: Option<TeamSlots>,
    /// Present if it spans nodes, and has many members on this one.
    pub node_slots: Option<TeamSlots>,
    /// How many calls have been made. Each takes the count before it as its sequence number.
    pub calls: AtomicU64,
    /// The sequence number of the one call that may enter rounds.
    pub current_call: AtomicU64,
    pub rounds_ended: AtomicU64,
    /// The rounds that the daemon has.
    pub rounds_in_flight: AtomicUsize,
    /// How often each list of members has been made into a team from this one.
    pub children: Mutex<HashMap<TeamId, u64>>,
}

impl Membership {
    /// Becomes member `index` of a team.
    pub fn new(
        resources: &Arc<Resources>,
        id: TeamId,
        map: Arc<TeamMap>,
        index: usize,
    ) -> Result<Arc<Self>> {
        let context = &resources.context;
        context.check()?;
        if context.attachment.connection.is_some() {
            tell_daemon(context, id, &map, index)?;
        }
        let positions =
            || map.iter().map(|it| context.roster().position_on(context.node(), it.rank));
        let slots = |usage, index, here| {
            Some(TeamSlots::new(context.attachment.sync_slots.clone(), (id, usage), index, here))
        };
        let here: Vec<_> = positions().flatten().collect();
        let (slots, node_slots) = match context.attachment.queues.shards.is_current() {
            true if here.len() == map.size() => (slots(Use::Whole, index, here), None),
            false if here.len() == map.size() => (slots(Use::Flat, index, here), None),
            true if here.len() >= tree::MIN_MEMBERS => {
                (None, slots(Use::Part, positions().take(index).flatten().count(), here))
            }
            _ => (None, None),
        };
        Ok(Arc::new(Self {
            slots,
            node_slots,
            resources: resources.clone(),
            id,
            map,
            index,
            calls: Default::default(),
            current_call: Default::default(),
            rounds_ended: Default::default(),
            rounds_in_flight: Default::default(),
            children: Default::default(),
        }))
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.map.size()
    }

    #[inline]
    pub fn rank(&self, index: usize) -> Rank {
        self.map.get(index).expect("the index has been checked").rank
    }

    #[inline]
    pub fn has_rounds_in_flight(&self) -> bool {
        self.rounds_in_flight.load(Ordering::Acquire) > 0
    }

    /// Counts a round as ended, so that a blocking call does not take a long collective for one long
    /// wait, and go to sleep.
    #[inline]
    pub fn count_round(&self) {
        self.rounds_ended.store(self.rounds_ended.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }

    /// Ends the job if only this member knows of an error in the call `name`, since the others would
    /// wait for ever.
    #[cold]
    pub fn escalate(&self, name: &str, error: Error) -> Error {
        match error {
            Error::Mismatch(_) | Error::Ended(_) => error,
            _ => self.resources.context.attachment.fail(&format_args!("{name}: {error}")),
        }
    }
}

fn tell_daemon(context: &Context, team: TeamId, map: &TeamMap, index: usize) -> Result<()> {
    const RUNS_PER_RECORD: usize = MAX_DATA / size_of::<Run>();
    let (attachment, runs) = (&context.attachment, map.runs().len() as u32);
    for (first_run, some) in (0..).step_by(RUNS_PER_RECORD).zip(map.runs().chunks(RUNS_PER_RECORD))
    {
        let mut refusal = Text::<256>::new("");
        let join = |reply| JoinTeam { team, index: index as u64, first_run, runs, reply };
        let answer = bytemuck::bytes_of_mut(&mut refusal);
        attachment.round_trip(context.rank(), join, bytemuck::cast_slice(some), answer)?;
        if !refusal.is_empty() {
            return Err(Error::Refused(refusal.to_string()));
        }
    }
    Ok(())
}

impl Drop for Membership {
    fn drop(&mut self) {
        let attachment = &self.resources.context.attachment;
        let header = Header::new::<LeaveTeam>(attachment.rank, 0);
        // This fails only if the job has ended, and then the daemon has forgotten its teams.
        if attachment.connection.is_some()
            && !attachment.is_inherited()
            && let Ok(slot) = attachment.reserve(header)
        {
            slot.send(&LeaveTeam { team: self.id, index: self.index as u64 }, |_| {});
        }
    }
}
