//! Team members and pairs: what names a local endpoint and, with a rank, a remote one.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;

use itertools::Itertools;
use weft::{Peer, Rank, Team, team};

use super::barrier::NamedBarrier;
use super::client::{Client, client};
use super::constants::{
    Flags, RANK_INVALID, RANK_IS_JOBRANK, TM_GLOBAL_SCRATCH, TM_LOCAL_SCRATCH, TM_NO_SCRATCH,
    TM_SCRATCH_SIZE_QUERY,
};
use super::directory::{self, Entry};
use super::endpoint::Endpoint;
use super::{Out, give, items, items_mut, valid};
use crate::runtime::{OrFail, fail, job};

/// Collectives need no scratch space, but the size that programs are told must not be 0.
const NOMINAL_SCRATCH: usize = 64;

/// `gex_TM_t`.
#[repr(C)]
pub struct Member {
    layout: Layout,
    pub endpoint: &'static Endpoint,
    /// Absent for a pair, whose members are all in order.
    team: Option<Team>,
    /// A count and an endpoint index. Below that count, member `i` is that endpoint of job rank `i`.
    in_order: (u32, u16),
    /// Whether some member is not its rank's endpoint 0.
    has_further_endpoints: bool,
    flags: Flags,
    data: AtomicPtr<c_void>,
    /// The address and length of the program's scratch space, which `gex_TM_Destroy` returns.
    scratch: Option<[usize; 2]>,
    pub barrier: Mutex<NamedBarrier>,
}

/// `struct weft_gex_member`: where the header finds each rank's entry in the directory.
#[repr(C)]
struct Layout {
    first: &'static Entry,
    stride: isize,
    /// 0 if the entries lie at no regular distance.
    count: u32,
}

/// `gex_EP_Location_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Location {
    rank: u32,
    endpoint: u16,
}

impl Layout {
    fn new(members: &[team::Member]) -> Self {
        let entry = |it: &team::Member| &directory::entries(it.endpoint)[it.rank.index()];
        let addresses = members.iter().map(|member| std::ptr::from_ref(entry(member)).addr());
        let mut distances = addresses.tuple_windows().map(|(from, to)| to.wrapping_sub(from));
        let stride = distances.next().unwrap_or(0);
        let count = if distances.all(|distance| distance == stride) { members.len() } else { 0 };
        Self { first: entry(&members[0]), stride: stride.cast_signed(), count: count as u32 }
    }
}

impl Member {
    fn new(endpoint: &'static Endpoint, members: &[team::Member]) -> Self {
        let (data, barrier) = Default::default();
        let remote = members[0].endpoint;
        let is_in_order = |&(index, &member): &(u32, &team::Member)| {
            member == team::Member { rank: Rank(index), endpoint: remote }
        };
        Self {
            layout: Layout::new(members),
            in_order: ((0..).zip(members).take_while(is_in_order).count() as u32, remote),
            endpoint,
            team: None,
            has_further_endpoints: members.iter().any(|member| member.endpoint != 0),
            flags: 0,
            data,
            scratch: None,
            barrier,
        }
    }

    pub fn of_team(
        endpoint: &'static Endpoint,
        team: Team,
        flags: Flags,
        scratch: Option<[usize; 2]>,
    ) -> Self {
        let members: Vec<_> = team.members().collect();
        Self { team: Some(team), flags, scratch, ..Self::new(endpoint, &members) }
    }

    pub fn pair(endpoint: &'static Endpoint, remote: u16) -> Self {
        let member = |rank| team::Member { rank, endpoint: remote };
        let members: Vec<_> = job("gex_TM_Pair").ranks().map(member).collect();
        Self::new(endpoint, &members)
    }

    /// The team, which `call` needs.
    #[inline]
    pub fn team(&self, call: &str) -> &Team {
        match &self.team {
            Some(team) => team,
            None => fail(call, "it needs a team, and was given a result of gex_TM_Pair"),
        }
    }

    /// The endpoint that `call` names with `rank`.
    #[inline(always)]
    pub fn peer(&self, call: &str, rank: u32) -> Peer {
        let (count, endpoint) = self.in_order;
        if rank < count { Peer { rank: Rank(rank), endpoint } } else { self.look_up(call, rank) }
    }

    fn look_up(&self, call: &str, rank: u32) -> Peer {
        let (member, size) = match &self.team {
            Some(team) => (team.member(rank as usize), team.size()),
            None => (None, self.in_order.0 as usize),
        };
        let Some(team::Member { rank, endpoint }) = member else {
            fail(call, format_args!("there is no rank {rank} in a team of {size}"))
        };
        Peer { rank, endpoint }
    }

    /// The lowest rank in the team that belongs to the job rank `rank`.
    pub fn rank_of(&self, call: &str, rank: Rank) -> Option<u32> {
        let team = self.team(call);
        let search = || team.members().position(|member| member.rank == rank);
        let index = team.index_of(rank).or_else(|| self.has_further_endpoints.then(search)?);
        index.map(|index| index as u32)
    }
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_Split(
    made: Out<Box<Member>>,
    parent: Option<&Member>,
    colour: c_int,
    key: c_int,
    scratch: usize,
    scratch_len: usize,
    flags: Flags,
) -> usize {
    const CALL: &str = "gex_TM_Split";
    measured!(CALL, {
        let parent = valid(CALL, parent);
        if flags & TM_SCRATCH_SIZE_QUERY != 0 {
            return if made.is_some() { NOMINAL_SCRATCH } else { 0 };
        }
        let colour = made.is_some().then_some(colour as u64);
        if let Some(team) = parent.team(CALL).split(colour, key.into()).or_fail(CALL) {
            let scratch = (flags & TM_NO_SCRATCH == 0).then_some([scratch, scratch_len]);
            give(made, Box::new(Member::of_team(parent.endpoint, team, flags, scratch)));
        }
        0
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_TM_Create(
    made: *mut MaybeUninit<Box<Member>>,
    made_count: usize,
    parent: Option<&Member>,
    locations: *const Location,
    count: usize,
    scratches: *const usize,
    scratch_len: usize,
    flags: Flags,
) -> usize {
    const CALL: &str = "gex_TM_Create";
    measured!(CALL, {
        let parent = valid(CALL, parent);
        if count == 0 || flags & TM_SCRATCH_SIZE_QUERY != 0 {
            return if count > 0 { NOMINAL_SCRATCH } else { 0 };
        }
        let locate = |&Location { rank, endpoint }: &Location| {
            if usize::from(endpoint) >= weft::Endpoint::MAX {
                fail(CALL, format_args!("endpoint index {endpoint} is not below GASNET_MAXEPS"));
            }
            let rank = if flags & RANK_IS_JOBRANK != 0 {
                Rank(rank)
            } else {
                parent.peer(CALL, rank).rank
            };
            team::Member { rank, endpoint }
        };
        // SAFETY: `made` has room for `made_count` handles, and `locations` has `count` entries.
        let (made, locations) = unsafe { (items_mut(made, made_count), items(locations, count)) };
        let members: Vec<_> = locations.iter().map(locate).collect();
        let teams = parent.team(CALL).with_members(&members).or_fail(CALL);
        if teams.len() != made_count {
            fail(
                CALL,
                format_args!(
                    "{} members are this rank's, but num_new_tms is {made_count}",
                    teams.len()
                ),
            );
        }
        if flags & TM_LOCAL_SCRATCH != 0 {
            let barriers: Vec<_> = teams.iter().map(Team::start_sync).collect();
            barriers.into_iter().for_each(|barrier| barrier.wait().or_fail(CALL));
        }
        for (position, (slot, team)) in made.iter_mut().zip(teams).enumerate() {
            let index = members[team.index()].endpoint;
            let endpoint = Endpoint::get(index)
                .unwrap_or_else(|| fail(CALL, format_args!("this rank has no endpoint {index}")));
            let at = match flags & (TM_GLOBAL_SCRATCH | TM_LOCAL_SCRATCH) {
                TM_GLOBAL_SCRATCH => team.index(),
                TM_LOCAL_SCRATCH => position,
                _ => 0,
            };
            // SAFETY: `scratches` has an address for each member with `TM_GLOBAL_SCRATCH`, for each new
            // handle with `TM_LOCAL_SCRATCH`, and otherwise one.
            let scratch =
                (flags & TM_NO_SCRATCH == 0).then(|| [unsafe { *scratches.add(at) }, scratch_len]);
            slot.write(Box::new(Member::of_team(endpoint, team, flags, scratch)));
        }
        0
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_TM_Destroy(
    member: *mut Member,
    scratch: Out<[usize; 2]>,
    _flags: Flags,
) -> c_int {
    const CALL: &str = "gex_TM_Destroy";
    measured!(CALL, {
        // SAFETY: `member` is null, or a member that has not been destroyed.
        valid(CALL, unsafe { member.as_ref() }).team(CALL);
        if std::ptr::eq(member, &client(CALL).world) {
            fail(CALL, "the team of gex_Client_Init cannot be destroyed");
        }
        // SAFETY: every other team's member is a box, which the caller gives up.
        let original = unsafe { Box::from_raw(member) }.scratch;
        scratch.zip(original).map(|(scratch, original)| scratch.write(original)).is_some().into()
    })
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_TranslateRankToEP(
    member: Option<&Member>,
    rank: u32,
    _flags: Flags,
) -> Location {
    const CALL: &str = "gex_TM_TranslateRankToEP";
    let Peer { rank, endpoint } = valid(CALL, member).peer(CALL, rank);
    Location { rank: rank.0, endpoint }
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_TranslateRankToJobrank(member: Option<&Member>, rank: u32) -> Rank {
    const CALL: &str = "gex_TM_TranslateRankToJobrank";
    valid(CALL, member).peer(CALL, rank).rank
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_TranslateJobrankToRank(member: Option<&Member>, rank: Rank) -> u32 {
    const CALL: &str = "gex_TM_TranslateJobrankToRank";
    valid(CALL, member).rank_of(CALL, rank).unwrap_or(RANK_INVALID)
}

client_data!(Member: gex_TM_QueryCData, gex_TM_SetCData);
queries! { Member, |member|
    gex_TM_QueryRank -> u32 = member.team("gex_TM_QueryRank").index() as u32;
    gex_TM_QuerySize -> u32 = member.team("gex_TM_QuerySize").size() as u32;
    gex_TM_QueryEP -> &'static Endpoint = member.endpoint;
    gex_TM_QueryClient -> &'static Client = client("GASNet");
    gex_TM_QueryFlags -> Flags = member.flags;
}
