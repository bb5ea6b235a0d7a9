//! What a rank of a running job asks: adding, opening and withdrawing segments, and leaving.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use weft_proto::control::attach::{AddSegment, Answer, Ask, Opened};
use weft_proto::control::peer::PeerMessage;
use weft_proto::shm::mapping::{Mapping, sealed_len};
use weft_proto::wire::record::Extent;
use weft_proto::{Rank, SegmentId};

use super::Control;
use super::clients::{Handled, Role};
use super::registry::{Entry, Member, Offered, failure};
use super::table::Key;
use crate::fabric::Domain;
use crate::memory::Memory;
use crate::settings::Resource;
use crate::shard::Segment;

impl Control {
    pub(super) fn serve_rank(
        &mut self,
        job: Key,
        rank: Rank,
        ask: Ask,
        descriptors: &mut Vec<OwnedFd>,
    ) -> Handled {
        // The verdict on a job that is ending will be the answer.
        let Some(entry) = self.jobs.get(job).filter(|entry| !entry.is_ending()) else {
            return Ok(());
        };
        let Some(&Member { client: Some(client), asking: false, .. }) = entry.members.get(&rank)
        else {
            return Err("the previous request has not been answered yet".into());
        };
        match ask {
            Ask::AddSegment(ask) => return self.add_segment(job, rank, ask, descriptors),
            Ask::OpenSegment(ask) => {
                let Offered { memfd, extent, .. } =
                    entry.segment(Rank(ask.rank), SegmentId(ask.segment))?;
                let opened = Opened { owner_address: extent.owner_address, len: extent.len };
                self.answer(client, Some(Answer::Opened(opened)), &[memfd.as_fd()]);
                return Ok(());
            }
            Ask::WithdrawSegment(ask) => {
                let id = entry.segment(rank, SegmentId(ask.segment))?.id;
                if id == SegmentId::QUEUE {
                    return Err("a rank's queue segment cannot be withdrawn".into());
                }
                self.forget_segment(job, rank, id);
                self.apply(job, move |job| job.withdraw_segment(rank, id));
            }
            Ask::Leave(_) => self.leave(job, rank, client),
            _ => return Err("a rank cannot ask for that".into()),
        }
        self.answer(client, None, &[]);
        Ok(())
    }

    /// Checks the one memfd that came with a request, and charges it to `uid`.
    pub(super) fn offer(
        &mut self,
        uid: u32,
        id: SegmentId,
        extent: Extent,
        descriptors: &mut Vec<OwnedFd>,
    ) -> Result<Offered, String> {
        let bytes = only_memfd_len(descriptors)?;
        if bytes == 0 || extent.len > bytes as u64 {
            return Err(format!("a memfd of {bytes} bytes cannot be a segment of {}", extent.len));
        }
        let charges = [
            self.ledger.charge(uid, Resource::Segments, 1)?,
            self.ledger.charge(uid, Resource::Bytes, bytes as u64)?,
        ];
        let memfd = Arc::new(descriptors.remove(0));
        Ok(Offered { id, memfd, extent, bytes, _charges: charges })
    }

    fn add_segment(
        &mut self,
        job: Key,
        rank: Rank,
        ask: AddSegment,
        descriptors: &mut Vec<OwnedFd>,
    ) -> Handled {
        let Some(entry) = self.jobs.get(job) else { return Ok(()) };
        let id = SegmentId(ask.segment);
        if let Some(held) = entry.members.get(&rank).and_then(|it| it.segments.get(&id.slot())) {
            return Err(format!("the slot of segment {id} still holds segment {}", held.id));
        }
        // The library never passes such a descriptor, so this rank cannot be relied on.
        if let Err(cause) = only_memfd_len(descriptors) {
            self.fail(job, failure(format!("rank {rank} offered a bad segment: {cause}")));
            return Ok(());
        }
        let domain = entry.running.as_ref().and_then(|running| running.domain.clone());
        let extent = Extent { owner_address: ask.owner_address, len: ask.len };
        let offered = self.offer(entry.name.uid, id, extent, descriptors)?;
        let (memfd, bytes) = (offered.memfd.clone(), offered.bytes);
        if let Some(member) = self.member(job, rank) {
            member.segments.insert(id.slot(), offered);
            member.asking = true;
        }
        self.worker.run(
            move || register(&memfd, bytes, domain.as_deref()),
            move |control, memory| match memory {
                Ok(memory) => control.publish(job, rank, id, Segment { memory, extent }),
                Err(error) => {
                    control.forget_segment(job, rank, id);
                    let reason = format!("cannot register a segment of {bytes} bytes: {error}");
                    control.settle(job, rank, Err(reason));
                }
            },
        );
        Ok(())
    }

    /// The rank is answered only once the engine has the segment, or a peer could get there first.
    fn publish(&mut self, key: Key, rank: Rank, id: SegmentId, segment: Segment) {
        if self.jobs.get(key).is_none_or(Entry::is_ending) {
            return self.worker.discard(segment);
        }
        let mailbox = self.events.mailbox.clone();
        self.apply(key, move |job| {
            job.add_segment(rank, id, segment)?;
            mailbox.post(move |control| control.settle(key, rank, Ok(())));
            Ok(())
        });
    }

    fn settle(&mut self, job: Key, rank: Rank, outcome: Handled) {
        let Some(member) = self.member(job, rank) else { return };
        member.asking = false;
        match (member.client, outcome) {
            (Some(client), Ok(())) => self.answer(client, None, &[]),
            (Some(client), Err(reason)) => self.refuse(client, reason),
            (None, _) => {}
        }
    }

    fn forget_segment(&mut self, job: Key, rank: Rank, id: SegmentId) {
        let offered = self.member(job, rank).and_then(|member| member.segments.remove(&id.slot()));
        self.worker.discard(offered.map(|offered| offered.memfd));
    }

    fn leave(&mut self, job: Key, rank: Rank, client: Key) {
        if let Some(client) = self.clients.get_mut(client) {
            client.role = Role::Idle;
        }
        if let Some(member) = self.member(job, rank) {
            member.client = None;
        }
        let Some(entry) = self.jobs.get_mut(job) else { return };
        entry.staying -= 1;
        if entry.staying == 0 {
            self.tell_home(job, PeerMessage::Left(()));
        }
    }

    fn member(&mut self, job: Key, rank: Rank) -> Option<&mut Member> {
        self.jobs.get_mut(job)?.members.get_mut(&rank)
    }
}

impl Entry {
    fn segment(&self, rank: Rank, id: SegmentId) -> Result<&Offered, String> {
        let owner = self.members.get(&rank).ok_or(format!("rank {rank} is not on this node"))?;
        let offered = owner.segments.get(&id.slot()).filter(|offered| offered.id == id);
        offered.ok_or_else(|| format!("segment {id} of rank {rank} was freed or never made"))
    }
}

fn only_memfd_len(descriptors: &[OwnedFd]) -> Result<usize, String> {
    let [memfd] = descriptors else {
        return Err(format!("the request needs one descriptor, not {}", descriptors.len()));
    };
    sealed_len(memfd).map_err(|error| error.to_string())
}

/// Maps a memfd that was charged as `bytes`, and makes it reachable for the job's links.
pub fn register(
    memfd: &OwnedFd,
    bytes: usize,
    domain: Option<&dyn Domain>,
) -> io::Result<Arc<Memory>> {
    let mapping = Mapping::new(memfd)?;
    if mapping.bytes().len() != bytes {
        return Err(io::Error::other("its memfd grew meanwhile"));
    }
    Ok(Arc::new(match domain {
        Some(domain) => domain.register(mapping)?,
        None => Memory::unregistered(mapping),
    }))
}
