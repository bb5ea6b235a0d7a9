//! Groups: a team each, and under MPI a communicator too.

use std::collections::{HashMap, HashSet};
use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use itertools::Itertools;
use weft::{Job, Team};

use super::start::{Comm, Mpi};
use super::{Armci, amount, armci, array, index};
use crate::arguments::Pointer;
use crate::runtime::{self, OrFail, fail, lock};

/// The start of an `ARMCI_Group`. Whatever the size of an `MPI_Comm`, its third word is private.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Fields {
    for_the_shim: [u64; 2],
    /// Identifies the group, and is never reused. It is 0 in a rank that is not a member.
    number: u64,
}

/// `ARMCI_Group *`.
pub type Handle = Pointer<Fields>;

pub struct Group {
    number: u64,
    pub team: Team,
    comm: Option<(&'static Mpi, Comm)>,
    /// The members in this rank's domain.
    domain: OnceLock<Option<Team>>,
    /// The first member in each domain, if this rank is one.
    masters: OnceLock<Option<Team>>,
}

pub struct Groups {
    pub world: Arc<Group>,
    default: Mutex<Arc<Group>>,
    all: Mutex<HashMap<u64, Arc<Group>>>,
}

impl Group {
    fn new(team: Team, comm: Option<(&'static Mpi, Comm)>) -> Arc<Self> {
        static LAST_NUMBER: AtomicU64 = AtomicU64::new(0);
        let number = LAST_NUMBER.fetch_add(1, Ordering::Relaxed) + 1;
        Arc::new(Self { number, team, comm, domain: OnceLock::new(), masters: OnceLock::new() })
    }

    /// The group of `members`, if this rank is among them.
    fn child(&self, call: &str, members: &[c_int]) -> Option<Arc<Self>> {
        let position = |&member| index(call, "group rank", member, self.team.size());
        let team = self.team.subset(&members.iter().map(position).collect_vec()).or_fail(call)?;
        // SAFETY: the parent's communicator has these ranks, and each of them makes this call.
        let comm = self.comm.map(|(mpi, parent)| unsafe {
            (mpi, (mpi.create)(parent, members.len() as c_int, members.as_ptr()))
        });
        Some(Self::new(team, comm))
    }

    /// The rank in the world of the group's rank `member`.
    pub fn world_rank(&self, call: &str, member: c_int) -> c_int {
        let rank = self.team.rank(index(call, "group rank", member, self.team.size()));
        rank.map_or(-1, |rank| rank.0.cast_signed())
    }

    /// The team of the members that a `SCOPE_` constant selects, if this rank is among them.
    pub fn scope(&self, call: &str, Armci { domains, .. }: &Armci, scope: c_int) -> Option<&Team> {
        let subset = |chosen: &mut dyn FnMut(weft::Rank) -> bool| {
            let members = self.team.members().positions(|member| chosen(member.rank));
            self.team.subset(&members.collect_vec()).or_fail(call)
        };
        match scope {
            0 => Some(&self.team),
            1 => self.domain.get_or_init(|| subset(&mut |rank| domains.is_own(rank))).as_ref(),
            2 => {
                let mut seen = HashSet::new();
                self.masters
                    .get_or_init(|| subset(&mut |rank| seen.insert(domains.of(rank))))
                    .as_ref()
            }
            _ => fail(call, format_args!("{scope} is no SCOPE_ constant")),
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // SAFETY: the communicator was made for this group.
        self.comm.inspect(|(mpi, comm)| unsafe { (mpi.free)(*comm) });
    }
}

impl Groups {
    pub fn new(call: &str, job: &Job, shim: Option<(&'static Mpi, Comm)>) -> Self {
        // SAFETY: the shim has passed this communicator, on all of its ranks.
        let comm = shim.map(|(mpi, comm)| (mpi, unsafe { (mpi.duplicate)(comm) }));
        let world = Group::new(job.world().duplicate().or_fail(call), comm);
        let all = Mutex::new([(world.number, world.clone())].into());
        Self { default: Mutex::new(world.clone()), all, world }
    }

    /// The group that `handle` names, or none if this rank is no member.
    fn find(&self, call: &str, handle: Handle) -> Option<Arc<Group>> {
        let number = handle.read(call, "the group").number;
        let group = lock(&self.all).get(&number).cloned();
        if group.is_none() && number != 0 {
            fail(call, "the group has been freed, or was never made");
        }
        group
    }

    pub fn get(&self, call: &str, handle: Handle) -> Arc<Group> {
        self.find(call, handle)
            .unwrap_or_else(|| fail(call, "this rank is no member of the group, or has freed it"))
    }

    pub fn or_world(&self, call: &str, handle: Option<Handle>) -> Arc<Group> {
        handle.map_or_else(|| self.world.clone(), |handle| self.get(call, handle))
    }

    fn describe(&self, call: &str, handle: Handle, group: Option<&Group>) {
        let number = group.map_or(0, |group| group.number);
        let comm = group.and_then(|group| group.comm.as_ref()).map(|(_, comm)| comm);
        handle.write(call, "the group", Fields { for_the_shim: [0; 2], number });
        if let Some((mpi, _)) = self.world.comm {
            // SAFETY: the handle is not null, so it points to an `ARMCI_Group` of the shim's layout.
            unsafe { (mpi.describe)(handle, comm) };
        }
    }

    fn create(&self, call: &str, parent: Option<Arc<Group>>, members: &[c_int], handle: Handle) {
        let parent = parent.filter(|_| !members.is_empty());
        let group = parent.and_then(|parent| parent.child(call, members));
        self.describe(call, handle, group.as_deref());
        lock(&self.all).extend(group.map(|group| (group.number, group)));
    }

    fn free(&self, call: &str, group: &Group) {
        if group.number == self.world.number {
            fail(call, "the world group cannot be freed");
        }
        lock(&self.all).remove(&group.number);
        let mut default = lock(&self.default);
        if default.number == group.number {
            *default = self.world.clone();
        }
    }
}

fn groups(call: &str) -> &'static Groups {
    &armci(call).groups
}

fn member_list(call: &str, members: *mut c_int, size: c_int) -> NonNull<[c_int]> {
    array(call, "the list of members", members, amount(call, "the size", size))
}

routines! {
    fn ARMCI_Group_create(size: c_int, members: *mut c_int, group: Handle) {
        let parent = lock(&groups(CALL).default).clone();
        groups(CALL).create(CALL, Some(parent), member_list(CALL, members, size).as_ref(), group)
    }
    fn ARMCI_Group_create_child(size: c_int, members: *mut c_int, group: Handle, parent: Handle) {
        let parent = groups(CALL).find(CALL, parent);
        groups(CALL).create(CALL, parent, member_list(CALL, members, size).as_ref(), group)
    }
    fn ARMCIX_Group_split(parent: Handle, colour: c_int, key: c_int, group: Handle) -> c_int {
        let parent = groups(CALL).get(CALL, parent);
        let all = (0..).zip(parent.gather(CALL, [colour, key]));
        let alike = all.filter(|(_, [theirs, _])| colour >= 0 && *theirs == colour);
        let members = alike.sorted_by_key(|&(_, [_, key])| key).map(|(index, _)| index).collect_vec();
        groups(CALL).create(CALL, Some(parent), &members, group);
        0
    }
    fn ARMCIX_Group_dup(parent: Handle, group: Handle) -> c_int {
        let parent = groups(CALL).get(CALL, parent);
        let members: Vec<c_int> = (0..parent.team.size() as c_int).collect();
        groups(CALL).create(CALL, Some(parent), &members, group);
        0
    }
    fn ARMCI_Group_free(group: Handle) {
        if !runtime::is_over() {
            groups(CALL).find(CALL, group).inspect(|group| groups(CALL).free(CALL, group));
            groups(CALL).describe(CALL, group, None);
        }
    }
}

local_routines! {
    fn ARMCI_Group_rank(group: Handle, rank: Pointer<c_int>) -> c_int {
        let own = groups(CALL).find(CALL, group).map(|group| group.team.index() as c_int);
        rank.write(CALL, "the result", own.unwrap_or(-1));
        own.is_none().into()
    }
    fn ARMCI_Group_size(group: Handle, size: Pointer<c_int>) {
        let members = groups(CALL).find(CALL, group).map_or(0, |group| group.team.size());
        size.write(CALL, "the result", members as c_int)
    }
    fn ARMCI_Group_set_default(group: Handle) {
        *lock(&groups(CALL).default) = groups(CALL).get(CALL, group)
    }
    fn ARMCI_Group_get_default(group: Handle) {
        groups(CALL).describe(CALL, group, Some(&lock(&groups(CALL).default)))
    }
    fn ARMCI_Group_get_world(group: Handle) {
        groups(CALL).describe(CALL, group, Some(&groups(CALL).world))
    }
    fn ARMCI_Absolute_id(group: Handle, member: c_int) -> c_int {
        groups(CALL).get(CALL, group).world_rank(CALL, member)
    }
}
