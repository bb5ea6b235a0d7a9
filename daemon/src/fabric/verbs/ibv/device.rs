//! Devices, their ports and events, and protection domains.

use std::ffi::{CStr, c_int};
use std::net::Ipv6Addr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{io, mem, slice};

use rdma_sys::*;
use weft_proto::shm::mapping::Mapping;

use super::{Owned, check, netlink, set_nonblocking};
use crate::fabric::verbs::infiniband::PartitionKey;
use crate::memory::Keys;

const LINK_LAYER_ETHERNET: u8 = 2;
const PORT_NEEDS_GRH: u8 = 1;
const SPEED_NDR: u8 = 128;
/// `IBV_ACCESS_RELAXED_ORDERING`. Devices and kernels that lack it ignore it.
const RELAXED_ORDERING: u32 = 1 << 20;
/// No verb tells whether a device heeds that flag. NVIDIA's do; these are its OUI and its PCI id.
const RELAXING_VENDORS: [u32; 2] = [0x02c9, 0x15b3];

unsafe extern "C" {
    // The function behind the header's inline `ibv_query_gid_ex`, which rdma-sys leaves out.
    fn _ibv_query_gid_ex(
        context: *mut std::ffi::c_void,
        port: u32,
        index: u32,
        entry: *mut std::ffi::c_void,
        flags: u32,
        entry_size: usize,
    ) -> c_int;
}

/// Calls `visit` with the name and handle of each InfiniBand or RoCE device. Other kinds connect
/// their queue pairs differently, or have no reliable ones.
fn each_device(mut visit: impl FnMut(String, *mut ibv_device)) {
    let mut count = 0;
    // SAFETY: the list holds `count` devices with C strings as names, until it is freed.
    unsafe {
        let list = ibv_get_device_list(&mut count);
        if list.is_null() {
            return;
        }
        for &device in slice::from_raw_parts(list, count as usize) {
            if (*device).transport_type == ibv_transport_type::IBV_TRANSPORT_IB {
                visit(CStr::from_ptr(ibv_get_device_name(device)).to_string_lossy().into(), device);
            }
        }
        ibv_free_device_list(list);
    }
}

/// Calls `visit` with the handle of the device `name`, if there is one.
fn with_device<T>(name: &str, visit: impl Fn(*mut ibv_device) -> T) -> Option<T> {
    let mut result = None;
    each_device(|found, device| result = result.take().or((found == name).then(|| visit(device))));
    result
}

/// The names of the InfiniBand and RoCE devices, sorted.
pub fn device_names() -> Vec<String> {
    let mut names = Vec::new();
    each_device(|name, _| names.push(name));
    names.sort();
    names
}

/// Whether the device is one through which a subnet manager sees the planes of a multi-plane NIC.
pub fn is_subnet_management_interface(name: &str) -> bool {
    // SAFETY: the device is valid while it is visited.
    let index = with_device(name, |device| unsafe { ibv_get_device_index(device) });
    index.and_then(|index| netlink::device_type(index.try_into().ok()?)) == Some(netlink::TYPE_SMI)
}

/// A port's rate, from the codes of ibv_query_port(3). An unknown code counts as the least.
fn megabits(speed: u8, width: u8) -> u32 {
    let lane = match speed {
        2 => 5_000,
        4 | 8 => 10_000,
        16 => 14_000,
        32 => 25_000,
        64 => 50_000,
        SPEED_NDR => 100_000,
        _ => 2_500,
    };
    let lanes = match width {
        16 => 2,
        2 => 4,
        4 => 8,
        8 => 12,
        _ => 1,
    };
    lane * lanes
}

/// What a device can hold.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub ports: u8,
    /// Requests in a shared receive queue, if the device has such queues.
    pub shared_receives: Option<usize>,
    /// Requests in a queue pair's send queue, and in its own receive queue.
    pub requests: usize,
    /// Entries in a completion queue.
    pub completions: usize,
    /// READs that a queue pair may have under way, and that it may serve, at once.
    pub reads: u8,
    /// Whether it may reorder its accesses to memory that is registered for that.
    pub relaxed_ordering: bool,
}

/// The state of a port.
#[derive(Clone, Copy, Debug)]
pub struct PortState {
    pub active: bool,
    /// RoCE, as opposed to InfiniBand.
    pub ethernet: bool,
    /// Whether packets are addressed by GID.
    pub global: bool,
    pub lid: u16,
    /// In bytes.
    pub mtu: u32,
    /// The longest transfer.
    pub max_message: u32,
    /// The rate of all lanes together.
    pub megabits: u32,
    /// The classic call reports every speed above NDR as NDR.
    pub may_be_faster: bool,
    /// The lengths of its tables.
    pub gids: u32,
    pub partition_keys: u16,
}

/// An entry in a port's table of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
    pub roce_v2: bool,
}

/// An event after which a queue, or the device, does no more work.
pub struct FatalEvent {
    /// The number of the queue pair, if it concerns one.
    pub pair: Option<u32>,
    pub harm: Harm,
    pub cause: &'static str,
}

/// What such an event leaves of a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Harm {
    /// A new queue pair may work.
    PairLost,
    /// Another device may work.
    DeviceLost,
    Fatal,
}

/// An open device. Asynchronous events reach only the context whose objects they concern.
pub struct Context(pub(super) Owned<ibv_context>);

impl Context {
    pub fn open(name: &str) -> io::Result<Self> {
        // SAFETY: the device is listed, and an open device outlives its list.
        let opened = with_device(name, |device| unsafe {
            Owned::new("open the RDMA device", ibv_open_device(device), ibv_close_device)
        });
        let context = Self(opened.ok_or_else(|| io::Error::other("there is no such device"))??);
        set_nonblocking(context.events())?;
        Ok(context)
    }

    pub fn limits(&self) -> io::Result<Limits> {
        // SAFETY: zeros are a valid value of this C struct.
        let mut device: ibv_device_attr = unsafe { mem::zeroed() };
        // SAFETY: both pointers are valid.
        check("query the device", unsafe { ibv_query_device(self.0.as_ptr(), &mut device) })?;
        Ok(Limits {
            ports: device.phys_port_cnt,
            shared_receives: (device.max_srq > 0).then_some(device.max_srq_wr as usize),
            requests: device.max_qp_wr as usize,
            completions: device.max_cqe as usize,
            reads: device.max_qp_rd_atom.min(device.max_qp_init_rd_atom).clamp(1, 16) as u8,
            relaxed_ordering: RELAXING_VENDORS.contains(&device.vendor_id),
        })
    }

    pub fn port(&self, number: u8) -> io::Result<PortState> {
        // SAFETY: zeros are a valid value of this C struct.
        let mut port: ibv_port_attr = unsafe { mem::zeroed() };
        // SAFETY: the exported call fills a prefix of `ibv_port_attr`.
        let status = unsafe { ibv_query_port(self.0.as_ptr(), number, (&raw mut port).cast()) };
        check("query the port", status)?;
        let ethernet = port.link_layer == LINK_LAYER_ETHERNET;
        Ok(PortState {
            active: port.state == ibv_port_state::IBV_PORT_ACTIVE,
            ethernet,
            global: ethernet || port.flags & PORT_NEEDS_GRH != 0,
            lid: port.lid,
            mtu: 128 << port.active_mtu.clamp(ibv_mtu::IBV_MTU_256, ibv_mtu::IBV_MTU_4096),
            max_message: port.max_msg_sz,
            megabits: megabits(port.active_speed, port.active_width),
            may_be_faster: port.active_speed == SPEED_NDR,
            gids: port.gid_tbl_len as u32,
            partition_keys: port.pkey_tbl_len,
        })
    }

    /// The entry at `index`, unless it is empty.
    pub fn gid(&self, port: u8, index: u8) -> Option<Gid> {
        // SAFETY: zeros are a valid entry, the call is told its size, and a GID is any 16 bytes.
        unsafe {
            let mut entry: ibv_gid_entry = mem::zeroed();
            let (context, into) = (self.0.as_ptr().cast(), (&raw mut entry).cast());
            let status =
                _ibv_query_gid_ex(context, port.into(), index.into(), into, 0, size_of_val(&entry));
            let roce_v2 = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
            (status == 0).then(|| Gid { index, address: entry.gid.raw.into(), roce_v2 })
        }
    }

    /// The entry at `index` of a port's partition keys.
    pub fn partition_key(&self, port: u8, index: u16) -> Option<PartitionKey> {
        let mut value = 0;
        // SAFETY: the context is open, and the call writes one key.
        let status = unsafe { ibv_query_pkey(self.0.as_ptr(), port, index.into(), &mut value) };
        (status == 0).then_some(PartitionKey { index, value: u16::from_be(value) })
    }

    /// Readable when there is an asynchronous event.
    pub fn events(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the context.
        unsafe { BorrowedFd::borrow_raw((*self.0.as_ptr()).async_fd) }
    }

    /// Takes asynchronous events up to the first fatal one. A port that goes down is not fatal:
    /// queue pairs outlast a short outage, and report a long one themselves.
    pub fn take_fatal_event(&self) -> Option<FatalEvent> {
        use Harm::*;
        use ibv_event_type::*;
        /// `ibv_async_event`, with an integer for the enum to which newer libraries add values.
        #[repr(C)]
        struct Event {
            element: *mut ibv_qp,
            kind: u32,
        }
        type Meaning = (u32, Harm, &'static str);
        const OF_PAIR: [Meaning; 3] = [
            (IBV_EVENT_QP_FATAL as u32, PairLost, "its queue pair went into the error state"),
            (IBV_EVENT_QP_REQ_ERR as u32, Fatal, "the peer sent an invalid request"),
            (IBV_EVENT_QP_ACCESS_ERR as u32, Fatal, "the peer named memory that is not registered"),
        ];
        const OTHERS: [Meaning; 3] = [
            (IBV_EVENT_CQ_ERR as u32, Fatal, "the completion queue failed"),
            (IBV_EVENT_SRQ_ERR as u32, Fatal, "the shared receive queue failed"),
            (IBV_EVENT_DEVICE_FATAL as u32, DeviceLost, "the device failed or was removed"),
        ];
        let mut event = Event { element: std::ptr::null_mut(), kind: 0 };
        // SAFETY: the layouts agree, and a queue pair lives until its events are acknowledged.
        unsafe {
            while ibv_get_async_event(self.0.as_ptr(), (&raw mut event).cast()) == 0 {
                let is_it = move |(kind, ..): &Meaning| *kind == event.kind;
                let pair = OF_PAIR.iter().any(is_it).then(|| (*event.element).qp_num);
                ibv_ack_async_event((&raw mut event).cast());
                if let Some((_, harm, cause)) = OF_PAIR.into_iter().chain(OTHERS).find(is_it) {
                    return Some(FatalEvent { pair, harm, cause });
                }
            }
        }
        None
    }
}

/// A protection domain, with a context of its own. A job's shards on one device share it.
pub struct ProtectionDomain {
    pub(super) domain: Owned<ibv_pd>,
    pub context: Context,
    pub limits: Limits,
}

/// Pinned pages. They stay valid for the NIC even if their mapping goes first.
pub struct Registration {
    pub keys: Keys,
    _regions: (Owned<ibv_mr>, Option<Owned<ibv_mr>>),
    _protection: Arc<ProtectionDomain>,
}

impl ProtectionDomain {
    pub fn open(device: &str) -> io::Result<Arc<Self>> {
        let context = Context::open(device)?;
        let limits = context.limits()?;
        // SAFETY: the context is kept, and dropped after the domain.
        let domain = unsafe {
            Owned::new("make a protection domain", ibv_alloc_pd(context.0.as_ptr()), ibv_dealloc_pd)
        }?;
        Ok(Arc::new(Self { domain, context, limits }))
    }

    /// Opens `mapping` to this domain's queue pairs and their peers: in strict order, and in relaxed
    /// order too if the device grants that.
    pub fn share(self: &Arc<Self>, mapping: &Mapping) -> io::Result<Registration> {
        let remote =
            ibv_access_flags::IBV_ACCESS_REMOTE_READ | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE;
        Ok(self.registration(self.region(mapping, remote.0)?, self.relaxed(mapping, remote.0)))
    }

    /// Registers buffers that no peer can name. Only completions order them, which holds in relaxed
    /// order too.
    pub(super) fn register(self: &Arc<Self>, mapping: &Mapping) -> io::Result<Registration> {
        let region = self.relaxed(mapping, 0).map_or_else(|| self.region(mapping, 0), Ok)?;
        Ok(self.registration(region, None))
    }

    fn relaxed(&self, mapping: &Mapping, access: u32) -> Option<Owned<ibv_mr>> {
        self.limits
            .relaxed_ordering
            .then(|| self.region(mapping, access | RELAXED_ORDERING).ok())?
    }

    fn region(&self, mapping: &Mapping, access: u32) -> io::Result<Owned<ibv_mr>> {
        let (start, len) = (mapping.bytes().as_ptr(), mapping.bytes().len());
        let what = format!("register {} KiB with the RDMA device", len.div_ceil(1024));
        let (domain, access) =
            (self.domain.as_ptr(), ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 | access);
        // SAFETY: a mapping may be written by anybody at any time, and a `Registration` keeps the
        // domain.
        unsafe {
            let region = match access & RELAXED_ORDERING {
                0 => ibv_reg_mr(domain, start.cast(), len, access as c_int),
                // Only this call passes optional flags on.
                _ => ibv_reg_mr_iova2(domain, start.cast(), len, start.addr() as u64, access),
            };
            Owned::new(&what, region, ibv_dereg_mr)
        }
    }

    fn registration(
        self: &Arc<Self>,
        first: Owned<ibv_mr>,
        relaxed: Option<Owned<ibv_mr>>,
    ) -> Registration {
        // SAFETY: the region is valid.
        let keys =
            |region: &Owned<ibv_mr>| unsafe { ((*region.as_ptr()).lkey, (*region.as_ptr()).rkey) };
        let (local, remote) = keys(&first);
        let (relaxed_local, relaxed_remote) = keys(relaxed.as_ref().unwrap_or(&first));
        let keys = Keys { local, remote, relaxed_local, relaxed_remote };
        Registration { keys, _regions: (first, relaxed), _protection: self.clone() }
    }
}
