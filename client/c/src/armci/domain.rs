//! Domains: runs of consecutive ranks on one node.
//!
//! Global Arrays computes a node's ranks from the first one, so a node whose ranks are not
//! consecutive has to count as several domains.

use std::ffi::c_int;
use std::ops::Range;

use itertools::Itertools;
use weft::{Context, Rank};

use super::{armci, index};
use crate::runtime::fail;

pub struct Domains {
    ranks: Vec<Range<u32>>,
    own: usize,
}

impl Domains {
    pub fn new(context: &Context) -> Self {
        let node = |rank| context.roster().node_of(Rank(rank));
        let is_bound = |&rank: &u32| rank == 0 || node(rank) != node(rank - 1);
        let bounds = (0..=context.size() as u32).filter(is_bound);
        let ranks = bounds.tuple_windows().map(|(first, end)| first..end).collect_vec();
        Self { own: ranks.partition_point(|run| run.end <= context.rank().0), ranks }
    }

    pub fn of(&self, rank: Rank) -> usize {
        self.ranks.partition_point(|run| run.end <= rank.0)
    }

    pub fn is_own(&self, rank: Rank) -> bool {
        self.ranks[self.own].contains(&rank.0)
    }

    /// The ranks of the domain that a program names.
    fn named(&self, call: &str, id: c_int) -> &Range<u32> {
        &self.ranks[if id < 0 { self.own } else { index(call, "domain", id, self.ranks.len()) }]
    }
}

fn domains(call: &str, kind: c_int) -> &'static Domains {
    if kind != 0 {
        fail(call, format_args!("the kind of domain is {kind}, not ARMCI_DOMAIN_SMP"));
    }
    &armci(call).domains
}

local_routines! {
    fn armci_domain_count(kind: c_int) -> c_int { domains(CALL, kind).ranks.len() as c_int }
    fn armci_domain_my_id(kind: c_int) -> c_int { domains(CALL, kind).own as c_int }
    fn armci_domain_id(kind: c_int, proc: c_int) -> c_int {
        domains(CALL, kind).of(armci(CALL).rank(CALL, proc)) as c_int
    }
    fn armci_domain_same_id(kind: c_int, proc: c_int) -> c_int {
        domains(CALL, kind).is_own(Rank(proc.cast_unsigned())).into()
    }
    fn armci_domain_nprocs(kind: c_int, id: c_int) -> c_int {
        domains(CALL, kind).named(CALL, id).len() as c_int
    }
    fn armci_domain_glob_proc_id(kind: c_int, id: c_int, position: c_int) -> c_int {
        let ranks = domains(CALL, kind).named(CALL, id);
        (ranks.start as usize + index(CALL, "position", position, ranks.len())) as c_int
    }
    fn ARMCI_Same_node(proc: c_int) -> c_int { armci(CALL).is_on_node(Rank(proc.cast_unsigned())).into() }
    fn armci_sameclusnode(proc: c_int) -> c_int { armci(CALL).is_on_node(armci(CALL).rank(CALL, proc)).into() }
}
