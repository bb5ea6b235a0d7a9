//! Teams.

use weft::Team;

use super::handles::{Handles, Slots};
use super::{Call, collective, context, settings, setup};
use crate::arguments::Pointer;
use crate::runtime::fail;

/// `SHMEM_TEAM_NUM_CONTEXTS`.
const NUM_CONTEXTS: i64 = 1;

static SLOTS: Slots<(Team, TeamConfig)> = Slots::new();
static TEAMS: Handles<(Team, TeamConfig)> = Handles::new(&SLOTS);

/// `shmem_team_t`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct TeamHandle(usize);

/// `shmem_team_config_t`. Contexts need no reservation, so it is only kept to be read back.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct TeamConfig {
    num_contexts: i32,
}

impl TeamHandle {
    pub const INVALID: Self = Self(0);
    pub const WORLD: Self = Self(1);
    const SHARED: Self = Self(2);

    /// The team, unless the handle is `SHMEM_TEAM_INVALID`.
    #[inline]
    pub fn get(self, call: Call) -> Option<&'static Team> {
        let job = setup::job(call);
        match self {
            Self::INVALID => None,
            Self::WORLD => Some(job.world()),
            Self::SHARED => Some(job.node_team()),
            _ => Some(&TEAMS.get(self.0).unwrap_or_else(|| self.is_unknown(call)).0),
        }
    }

    fn is_unknown(self, call: Call) -> ! {
        fail(call, format_args!("team {:#x} has been destroyed, or was never made", self.0))
    }
}

/// What the program passes to name a team: a handle, or an active set.
pub trait TeamName {
    /// The team, for a routine that needs one.
    fn valid(self, call: Call) -> &'static Team;
}

impl TeamName for TeamHandle {
    #[inline]
    fn valid(self, call: Call) -> &'static Team {
        self.get(call).unwrap_or_else(|| fail(call, "the team is SHMEM_TEAM_INVALID"))
    }
}

pub fn my_pe(team: TeamHandle, call: Call) -> i32 {
    team.get(call).map_or(-1, |team| team.index() as i32)
}

pub fn n_pes(team: TeamHandle, call: Call) -> i32 {
    team.get(call).map_or(-1, |team| team.size() as i32)
}

pub fn translate_pe(from: TeamHandle, pe: i32, to: TeamHandle, call: Call) -> i32 {
    let teams = from.get(call).zip(to.get(call));
    teams.and_then(|(from, to)| from.translate(pe as usize, to)).map_or(-1, |pe| pe as i32)
}

pub fn get_config(team: TeamHandle, mask: i64, config: Pointer<TeamConfig>, call: Call) -> i32 {
    if team.get(call).is_none() {
        return 1;
    }
    if mask & NUM_CONTEXTS != 0 {
        let kept = TEAMS.get(team.0).map(|team| team.1).unwrap_or_default();
        config.write(call, "config", kept);
    }
    0
}

fn read_config(config: Pointer<TeamConfig>, mask: i64, call: Call) -> TeamConfig {
    if mask & NUM_CONTEXTS == 0 { TeamConfig::default() } else { config.read(call, "config") }
}

/// Splits `parent` into this PE's `N` teams. Either every PE of the parent succeeds, or none does.
fn split<const N: usize>(
    parent: TeamHandle,
    outputs: [(Pointer<TeamHandle>, TeamConfig); N],
    make: impl FnOnce(&Team) -> weft::Result<[Option<Team>; N]>,
    call: Call,
) -> i32 {
    let mut handles = [TeamHandle::INVALID; N];
    let succeeded = parent.get(call).is_some_and(|parent| {
        let made =
            make(parent).inspect_err(|error| settings::debug(format_args!("{call}: {error}")));
        let mut failed = made.is_err();
        for (index, team) in made.into_iter().flatten().enumerate() {
            match team.map(|team| TEAMS.insert((team, outputs[index].1))) {
                Some(Some(handle)) => handles[index] = TeamHandle(handle),
                Some(None) => failed = true,
                None => {}
            }
        }
        collective::greatest(parent, [failed.into()], call) == [0]
    });
    for (mut handle, (output, _)) in handles.into_iter().zip(outputs) {
        if !succeeded {
            destroy(std::mem::replace(&mut handle, TeamHandle::INVALID), call);
        }
        output.write(call, "the new team", handle);
    }
    (!succeeded).into()
}

#[expect(clippy::too_many_arguments, reason = "the specification's signature")]
pub fn split_strided(
    parent: TeamHandle,
    start: i32,
    stride: i32,
    size: i32,
    config: Pointer<TeamConfig>,
    mask: i64,
    new_team: Pointer<TeamHandle>,
    call: Call,
) -> i32 {
    let make =
        |parent: &Team| Ok([parent.strided(start as usize, stride as isize, size as usize)?]);
    split(parent, [(new_team, read_config(config, mask, call))], make, call)
}

#[expect(clippy::too_many_arguments, reason = "the specification's signature")]
pub fn split_2d(
    parent: TeamHandle,
    xrange: i32,
    row_config: Pointer<TeamConfig>,
    row_mask: i64,
    row: Pointer<TeamHandle>,
    column_config: Pointer<TeamConfig>,
    column_mask: i64,
    column: Pointer<TeamHandle>,
    call: Call,
) -> i32 {
    let make = |parent: &Team| {
        let (row, column) = parent.grid(parent.size().min(xrange.max(0) as usize))?;
        Ok([Some(row), Some(column)])
    };
    let row = (row, read_config(row_config, row_mask, call));
    split(parent, [row, (column, read_config(column_config, column_mask, call))], make, call)
}

pub fn destroy(team: TeamHandle, call: Call) {
    match team {
        TeamHandle::INVALID => {}
        TeamHandle::WORLD | TeamHandle::SHARED => {
            fail(call, "a predefined team cannot be destroyed")
        }
        _ if crate::runtime::is_over() => {}
        _ => {
            context::destroy_if(|of| of == team);
            TEAMS.remove(team.0).unwrap_or_else(|| team.is_unknown(call));
        }
    }
}

pub fn destroy_all() {
    TEAMS.remove_if(|_| true);
}
