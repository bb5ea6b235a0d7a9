//! The process's one client, which owns its endpoints and its first team.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;

use weft::team::Op;

use super::constants::Flags;
use super::endpoint::Endpoint;
use super::member::Member;
use super::segment::{self, Segment};
use super::status::{NOT_INIT, OK, refuse};
use super::{Out, exit, give};
use crate::arguments::Text;
use crate::runtime::{self, OrFail};

/// `gex_Client_t`.
pub struct Client {
    name: CString,
    pub flags: Flags,
    data: AtomicPtr<c_void>,
    pub world: Member,
    /// The least of the ranks' limits on a segment's size.
    pub largest_segment: usize,
}

static CLIENT: OnceLock<Client> = OnceLock::new();

/// The client, which `call` needs.
#[inline]
pub fn client(call: &str) -> &'static Client {
    CLIENT.get().unwrap_or_else(|| runtime::not_initialized(call))
}

#[unsafe(no_mangle)]
extern "C" fn gex_Client_Init(
    client: Out<&Client>,
    endpoint: Out<&Endpoint>,
    world: Out<&Member>,
    name: Text,
    _argc: *mut c_int,
    _argv: *mut c_void,
    flags: Flags,
) -> c_int {
    const CALL: &str = "gex_Client_Init";
    if CLIENT.get().is_some() {
        return refuse(NOT_INIT, CALL, "a process has one client, and this one has made it");
    }
    let job = runtime::init(CALL);
    // Teams of its own keep these collectives apart from those of other interfaces.
    let [team, exit_team] = [(); 2].map(|()| job.world().duplicate().or_fail(CALL));
    exit::prepare(exit_team);
    let largest_segment =
        team.all_reduce_value(segment::size_limit(job) as u64, Op::Min).or_fail(CALL);
    CLIENT.get_or_init(|| Client {
        name: name.get().unwrap_or_default().into(),
        flags,
        data: AtomicPtr::default(),
        world: Member::of_team(Endpoint::add(0, 0), team, 0, None),
        largest_segment: largest_segment as usize,
    });
    gasnet_QueryGexObjects(client, endpoint, world, None);
    OK
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_QueryGexObjects(
    made: Out<&Client>,
    endpoint: Out<&Endpoint>,
    world: Out<&Member>,
    segment: Out<Option<&Segment>>,
) {
    let client = client("gasnet_QueryGexObjects");
    give(made, client);
    give(endpoint, client.world.endpoint);
    give(world, &client.world);
    give(segment, client.world.endpoint.segment());
}

#[unsafe(no_mangle)]
extern "C" fn weft_gex_world() -> &'static Member {
    &client("GASNet").world
}

client_data!(Client: gex_Client_QueryCData, gex_Client_SetCData);
queries! { Client, |client|
    gex_Client_QueryName -> *const c_char = client.name.as_ptr();
    gex_Client_QueryFlags -> Flags = client.flags;
}
