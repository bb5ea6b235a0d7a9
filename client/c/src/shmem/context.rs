//! Contexts, and the ordering and completion of their operations.

use std::sync::atomic::{self, Ordering};

use weft::{Context, Rank, Team, Tracker};
use weft_proto::shm::mapping::Shared;

use super::handles::{Handles, Slots};
use super::symmetric::Remote;
use super::team::{TeamHandle, TeamName};
use super::{Call, require, setup};
use crate::arguments::Pointer;
use crate::runtime::{self, OrFail, fail};

static SLOTS: Slots<Created> = Slots::new();
static CONTEXTS: Handles<Created> = Handles::new(&SLOTS);

struct Created {
    context: Context,
    team: TeamHandle,
    /// Absent for the world team, whose numbers need no translation.
    members: Option<Team>,
}

/// `shmem_ctx_t`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct ContextHandle(usize);

impl ContextHandle {
    const INVALID: Self = Self(0);
    pub const DEFAULT: Self = Self(1);

    /// The context, and the world team's name for `address` on `pe` of the context's team.
    #[inline(always)]
    pub fn resolve<T>(self, address: *const T, pe: i32, call: Call) -> (&'static Context, Remote) {
        let (job, remote) = (runtime::job(call), Remote::new(address, pe));
        if self == Self::DEFAULT {
            return (job, remote);
        }
        let Created { context, members, .. } = self.created(call);
        match members {
            None => (context, remote),
            Some(team) => (context, Remote { pe: translate(team, remote, call), ..remote }),
        }
    }

    /// The `count` elements at `address` on `pe`, if [`Remote::plain`] grants them. All other cases,
    /// errors included, are left to the general path.
    #[inline(always)]
    pub fn plain<T>(self, address: *const T, count: usize, pe: i32) -> Option<Shared<'static>> {
        if self != Self::DEFAULT {
            return None;
        }
        let bytes = runtime::attached().and(count.checked_mul(size_of::<T>()));
        bytes.and_then(|len| Remote::new(address, pe).plain(len)).or_else(unlikely)
    }

    /// Whether a fence or a quiet needs nothing but the processor's own.
    #[inline(always)]
    fn is_plain(self) -> bool {
        self == Self::DEFAULT
            && setup::is_initialized()
            && runtime::attached().is_some_and(|job| job.stays_on_node())
    }

    /// The context, unless the handle is `SHMEM_CTX_INVALID`.
    #[inline(always)]
    fn get(self, call: Call) -> Option<&'static Context> {
        let job = setup::job(call);
        match self {
            Self::DEFAULT => Some(job),
            Self::INVALID => None,
            _ => Some(&self.created(call).context),
        }
    }

    #[inline(always)]
    fn created(self, call: Call) -> &'static Created {
        CONTEXTS.get(self.0).unwrap_or_else(|| self.is_unknown(call))
    }

    fn team(self, call: Call) -> TeamHandle {
        match self {
            Self::INVALID => TeamHandle::INVALID,
            Self::DEFAULT => TeamHandle::WORLD,
            _ => self.created(call).team,
        }
    }

    #[cold]
    fn is_unknown(self, call: Call) -> ! {
        match self {
            Self::INVALID => fail(call, "the context is SHMEM_CTX_INVALID"),
            _ => fail(
                call,
                format_args!("context {:#x} has been destroyed, or was never made", self.0),
            ),
        }
    }
}

/// Keeps the shortcut free of jumps.
#[cold]
#[inline(always)]
fn unlikely<T>() -> Option<T> {
    None
}

fn translate(team: &Team, remote: Remote, call: Call) -> i32 {
    match team.rank(remote.pe as usize) {
        Some(rank) => rank.0 as i32,
        None => {
            remote.fail(format_args!("the context's team has PEs 0 to {}", team.size() - 1), call)
        }
    }
}

pub fn create(team: TeamHandle, handle: Pointer<ContextHandle>, call: Call) -> i32 {
    let made = team.get(call).and_then(|members| {
        let members = (team != TeamHandle::WORLD).then(|| members.clone());
        CONTEXTS.insert(Created { context: setup::job(call).new_context(), team, members })
    });
    handle.write(call, "ctx", made.map_or(ContextHandle::INVALID, ContextHandle));
    made.is_none().into()
}

pub fn destroy(handle: ContextHandle, call: Call) {
    match handle {
        ContextHandle::INVALID => {}
        ContextHandle::DEFAULT => fail(call, "the default context cannot be destroyed"),
        _ if runtime::is_over() => {}
        _ => {
            quiet(handle, call);
            CONTEXTS.remove(handle.0);
        }
    }
}

/// Quiets and destroys the contexts of the `chosen` teams.
pub fn destroy_if(chosen: impl Fn(TeamHandle) -> bool) {
    CONTEXTS.remove_if(|created| chosen(created.team));
}

pub fn get_team(handle: ContextHandle, team: Pointer<TeamHandle>, call: Call) -> i32 {
    team.write(call, "team", handle.team(call));
    (handle == ContextHandle::INVALID).into()
}

/// Starts or stops a session. That asks for batching, which the daemon always does.
pub fn session(handle: ContextHandle, call: Call) {
    handle.get(call);
}

macro_rules! ordering {
    ($($name:ident: $order:ident;)*) => {$(
        #[inline(always)]
        pub fn $name(handle: ContextHandle, call: Call) {
            #[inline(never)]
            fn general(handle: ContextHandle, call: Call) {
                measured!(below_entry *call, {
                    handle.get(call).map_or(Ok(()), |context| context.$name()).or_fail(call)
                })
            }
            if handle.is_plain() { atomic::fence(Ordering::$order) } else { general(handle, call) }
        }
    )*};
}
ordering! {
    fence: Release;
    quiet: SeqCst;
}

pub unsafe fn pe_quiet(pes: *const i32, count: usize, handle: ContextHandle, call: Call) {
    let Some(context) = handle.get(call).filter(|_| count > 0) else { return };
    require(pes, "target_pes", call);
    let (team, tracker) = (handle.team(call).valid(call), Tracker::new());
    // SAFETY: `pes` is not null, so it has `count` entries.
    for &pe in unsafe { std::slice::from_raw_parts(pes, count) } {
        let rank: Rank = team.rank(pe as usize).unwrap_or_else(|| {
            fail(call, format_args!("there is no PE {pe} in a team of {}", team.size()))
        });
        context.flush_to(rank, &tracker).or_fail(call);
    }
    context.wait(&tracker).or_fail(call);
}
