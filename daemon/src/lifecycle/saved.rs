//! A node's jobs across a reload: when they can be saved, and making them again.

use std::io;

use super::job::{Phase, Role};
use super::quota::Held;
use super::{Config, Lifecycle, Plan, Registry};
use crate::settings::Quotas;
use crate::state::{Encoded, providing};

impl Registry {
    /// Ends the jobs that have failed and only wait for a better reason, so that none is saved.
    pub fn end_suspects(&mut self) {
        let suspects = self.iter().filter_map(|job| Some((job.id, job.suspicion.clone()?)));
        for (job, verdict) in suspects.collect::<Vec<_>>() {
            self.update(job, |job, cx| job.end(Some(verdict), cx));
        }
    }

    /// The jobs that were `saved` with no task under way. `quotas` are those of the settings.
    pub fn restore(saved: &Encoded, config: Config, quotas: Quotas) -> io::Result<Self> {
        let mut registry: Self = providing(config, || {
            providing(quotas, || providing(Held::default(), || saved.decode()))
        })?;
        registry.by_name = registry.iter().map(|job| (job.name.clone(), job.id)).collect();
        registry.usage().set_again();
        Ok(registry)
    }

    /// Goes on after the shards were paused, in this daemon or the one before it.
    pub fn resume(&mut self) {
        for job in self.iter().map(|job| job.id).collect::<Vec<_>>() {
            self.update(job, Lifecycle::reconnect_all);
        }
    }
}

impl Lifecycle {
    /// What its shards were made from, if it has any.
    pub fn running_plan(&self) -> Option<Plan> {
        let (Phase::Ready(layout, _) | Phase::Running(layout, _)) = &self.phase else {
            return None;
        };
        Some(self.plan(layout, 0))
    }

    /// The daemons that it has to reach, if it has or may still get another node.
    pub fn other_daemons(&self) -> Option<Vec<std::net::SocketAddr>> {
        let nodes = self.layout().into_iter().flat_map(|layout| layout.addresses.iter().copied());
        match &self.role {
            Role::Member(_, home) => Some(nodes.chain([*home]).collect()),
            Role::Home(..) => {
                (self.is_in_rendezvous() || !self.peers().is_empty()).then(|| nodes.collect())
            }
        }
    }
}
