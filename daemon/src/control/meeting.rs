//! The star in which a job's daemons meet: what they tell its home, and what it tells them.
//!
//! The home's own ranks take the same path as a peer's, without the connection.

use std::collections::HashMap;

use weft_proto::Rank;
use weft_proto::control::attach::{Answer, Welcome};
use weft_proto::control::peer::{Arrive, PeerMessage, Placement};

use super::Control;
use super::attach::check_rank;
use super::clients::Handled;
use super::events::Timer;
use super::peers::Purpose;
use super::registry::{Entry, Home, Meeting, Phase, Site, SiteFacts, failure};
use super::table::Key;
use crate::text;

impl Control {
    pub(super) fn tell_home(&mut self, job: Key, say: PeerMessage) {
        match self.jobs.get(job).map(|entry| &entry.meeting) {
            Some(Meeting::Home(_)) => self.heard_at_home(job, Site::Here, say),
            Some(&Meeting::Away(home)) => self.say(home, say),
            None => {}
        }
    }

    /// Handles the first rank of a daemon that has dialled this one.
    pub(super) fn first_from_peer(&mut self, peer: Key, arrive: Arrive) {
        let job = self.by_name.get(&arrive.job).copied();
        let refusal = match job.and_then(|job| Some((job, self.jobs.get(job)?))) {
            Some((job, Entry { meeting: Meeting::Home(_), phase: Phase::Gathering, .. })) => {
                self.assign(peer, Purpose::FromSite(job));
                return self.heard_at_home(job, Site::Peer(peer), PeerMessage::Arrive(arrive));
            }
            Some((_, Entry { meeting: Meeting::Home(_), .. })) => {
                failure(format!("rank {} has already attached to this job", arrive.rank))
            }
            _ => failure(self.unknown_ticket(arrive.job.uid)),
        };
        self.part(peer, Some(PeerMessage::End(self.verdict_on(&arrive.job).unwrap_or(refusal))));
    }

    pub(super) fn heard_at_home(&mut self, job: Key, site: Site, say: PeerMessage) {
        let Some(entry) = self.jobs.get_mut(job).filter(|entry| !entry.is_ending()) else { return };
        let Meeting::Home(home) = &mut entry.meeting else { return };
        match say {
            PeerMessage::Arrive(arrive) => {
                if let Err(reason) = self.arrive(job, site, arrive) {
                    self.fail(job, failure(reason));
                }
            }
            PeerMessage::Prepared(()) if home.unprepared.remove(&site) => {
                if home.unprepared.is_empty() {
                    let fabric = home.sites.get(&site).filter(|_| home.sites.len() > 1);
                    let fabric = fabric.map(|facts| facts.fabric.clone()).unwrap_or_default();
                    if let Some(launcher) = entry.launcher {
                        let welcome = Welcome { fabric, ..Welcome::default() };
                        self.answer(launcher, Some(Answer::Welcome(welcome)), &[]);
                    }
                    self.announce(job, PeerMessage::Start(()));
                }
            }
            PeerMessage::Left(()) if home.staying.remove(&site) => {
                if home.staying.is_empty() {
                    self.end(job, None);
                }
            }
            PeerMessage::Failed(failed) if failed.consequent => self.suspect(job, failed.verdict),
            PeerMessage::Failed(failed) => self.fail(job, failed.verdict),
            _ => self.fail(job, failure("a peer daemon spoke out of turn")),
        }
    }

    pub(super) fn heard_from_home(&mut self, job: Key, say: PeerMessage) {
        let Some(entry) = self.jobs.get(job).filter(|entry| !entry.is_ending()) else { return };
        match (say, &entry.phase) {
            (PeerMessage::Placement(placement), Phase::Gathering) => {
                if let Err(reason) = self.prepare(job, placement) {
                    self.fail(job, failure(reason));
                }
            }
            (PeerMessage::Start(()), Phase::Preparing) => self.start(job),
            (PeerMessage::Finish(()), Phase::Running) if entry.staying == 0 => self.end(job, None),
            (PeerMessage::End(verdict), _) => self.end(job, Some(verdict)),
            _ => self.fail(job, failure("the job's home daemon spoke out of turn")),
        }
    }

    fn arrive(&mut self, job: Key, site: Site, arrive: Arrive) -> Handled {
        let Arrive { rank, size, program, address, fabric, .. } = arrive;
        self.first_arrival(job, size, &program);
        let Some(entry) = self.jobs.get_mut(job) else { return Ok(()) };
        let agreed = check_rank(Rank(rank), size).and(entry.check_size(Rank(rank), size));
        let Meeting::Home(home) = &mut entry.meeting else { return Ok(()) };
        // Even a site that is refused is entered, so that it hears the verdict.
        home.sites.entry(site).or_insert(SiteFacts { address, fabric });
        agreed?;
        if let Some(first) = home.arrivals.insert(Rank(rank), site) {
            let (first, second) = (&home.sites[&first].address, &home.sites[&site].address);
            return Err(format!("rank {rank} attached twice, at {first} and at {second}"));
        }
        if home.arrivals.len() == size as usize {
            let placement = home.place(job.serial() as u32)?;
            if entry.suspicion.is_none() {
                self.events.cancel(Timer::Job(job));
            }
            self.announce(job, PeerMessage::Placement(placement));
        }
        Ok(())
    }

    fn announce(&mut self, job: Key, say: PeerMessage) {
        for peer in self.jobs.get(job).map(Entry::peers).unwrap_or_default() {
            self.say(peer, say.clone());
        }
        self.heard_from_home(job, say);
    }
}

impl Home {
    /// Numbers the sites in the order of their lowest ranks.
    fn place(&mut self, rail: u32) -> Result<Placement, String> {
        let (mut numbers, mut sites) = (HashMap::new(), Vec::new());
        let number = |site| {
            *numbers.entry(site).or_insert_with(|| {
                sites.push(&self.sites[site]);
                sites.len() as u32 - 1
            })
        };
        let nodes = self.arrivals.values().map(number).collect();
        if let Some([one, other]) = sites.windows(2).find(|pair| pair[0].fabric != pair[1].fabric) {
            return Err(format!(
                "the daemon at {} uses {} and the one at {} uses {}: give both the same `fabric`",
                one.address, one.fabric, other.address, other.fabric
            ));
        }
        let addresses = sites.iter().map(|facts| facts.address.clone());
        let addresses = addresses.filter(|address| !address.is_empty()).collect();
        self.unprepared = self.sites.keys().copied().collect();
        self.staying = self.unprepared.clone();
        Ok(Placement { nodes, addresses, rail })
    }

    /// The ranks of a job of `size` that have not attached.
    pub fn missing(&self, size: u32) -> impl Iterator<Item = u32> {
        (0..size).filter(|&rank| !self.arrivals.contains_key(&Rank(rank)))
    }

    /// Names a site for people: "10.0.0.2:7471 (ranks 4-7)".
    pub fn describe(&self, site: Site) -> String {
        let ranks = self.arrivals.iter().filter(|(_, at)| **at == site).map(|(rank, _)| rank.0);
        let address = self.sites.get(&site).map_or("", |facts| &facts.address);
        format!("{address} ({})", text::ranks(ranks))
    }
}

impl Entry {
    /// The connections of the job's star that end here.
    pub fn peers(&self) -> Vec<Key> {
        let peer = |site: &Site| match *site {
            Site::Here => None,
            Site::Peer(peer) => Some(peer),
        };
        match &self.meeting {
            Meeting::Home(home) => home.sites.keys().filter_map(peer).collect(),
            Meeting::Away(home) => vec![*home],
        }
    }
}
