//! Registering the handlers of active messages, and running them.

use std::cell::RefCell;
use std::ffi::{c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::sync::Mutex;

use weft::{Error, Incoming, Payload, Waiter};

use super::client::client;
use super::constants::{AM_LONG, AM_MEDIUM, AM_REPLY, AM_REQUEST, AM_SHORT, Flags};
use super::endpoint::Endpoint;
use super::status::{BAD_ARG, OK, RESOURCE, refuse};
use super::{exit, items_mut, segment, valid};
use crate::arguments::Text;
use crate::runtime::{OrFail, fail, job, lock};

/// `GEX_AM_INDEX_BASE`.
const FIRST_INDEX: u8 = 128;
/// GASNet-1 does not say how many arguments a handler has.
const ANY_COUNT: c_uint = c_uint::MAX;
/// `GEX_TI_ALL`.
const ALL_INFO: u32 = 0b11111;

/// `gex_AM_Entry_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Entry {
    index: u8,
    function: Option<unsafe extern "C" fn()>,
    flags: Flags,
    count: c_uint,
    data: *const c_void,
    name: Text<'static>,
}

// SAFETY: `data` is only handed back to the program, and `name` is a string that nobody changes.
unsafe impl Send for Entry {}
// SAFETY: nothing here writes through the pointers.
unsafe impl Sync for Entry {}

/// `gex_Token_t`.
pub struct Token<'a, 'b> {
    pub incoming: &'a mut Incoming<'b>,
    entry: &'a Entry,
}

/// Calls `function` with `fixed` and then with as many more arguments as `arguments` holds.
macro_rules! call_with {
    ($function:expr, $fixed:tt, $arguments:expr) => {
        call_with!(@arms $function, $fixed, $arguments, [] [] a b c d e f g h i j k l m n o p)
    };
    (@arms $function:expr, $fixed:tt, $arguments:expr, [$($lists:tt)*] [$($taken:ident)*] $next:ident $($rest:ident)*) => {
        call_with!(@arms $function, $fixed, $arguments, [$($lists)* [$($taken)*]] [$($taken)* $next] $($rest)*)
    };
    (@arms $function:expr, $fixed:tt, $arguments:expr, [$($lists:tt)*] $all:tt) => {
        call_with!(@match $function, $fixed, $arguments, $($lists)* $all)
    };
    (@match $function:expr, $fixed:tt, $arguments:expr, $([$($name:ident)*])*) => {
        match *$arguments {
            $([$($name),*] => call_with!(@call $function, $fixed $($name)*),)*
            _ => unreachable!("a message has at most 16 arguments"),
        }
    };
    (@call $function:expr, ($($value:ident: $type:ty),*) $($name:ident)*) => {
        std::mem::transmute::<unsafe extern "C" fn(), unsafe extern "C" fn($($type,)* $(call_with!(@type $name)),*)>(
            $function,
        )($($value,)* $($name as i32),*)
    };
    (@type $name:ident) => { i32 };
}

impl Entry {
    #[inline(always)]
    fn run(&self, function: unsafe extern "C" fn(), incoming: &mut Incoming) -> weft::Result<()> {
        let arguments = incoming.arguments();
        let (kind, payload, len) = match incoming.payload() {
            Payload::None => (AM_SHORT, 0, 0),
            Payload::Medium(bytes) => (AM_MEDIUM, bytes.as_ptr().expose_provenance(), bytes.len()),
            Payload::Long { at, len } => {
                let segment = Endpoint::get(incoming.endpoint()).and_then(Endpoint::segment);
                let base = segment
                    .filter(|_| len > 0)
                    .map_or(0, |segment| segment.window().owner_address());
                (AM_LONG, base + at.address().offset as usize, len)
            }
        };
        let kinds = if kind == AM_SHORT { AM_SHORT } else { AM_MEDIUM | AM_LONG };
        if self.flags & kinds == 0 || ![arguments.len() as c_uint, ANY_COUNT].contains(&self.count)
        {
            return Err(self.mismatch(incoming, kind));
        }
        if exit::is_exiting() {
            return Ok(());
        }
        let token = &mut Token { incoming, entry: self };
        // SAFETY: the function has the parameters that it was registered with, as checked above.
        unsafe {
            match kind {
                AM_SHORT => call_with!(function, (token: &mut Token), arguments),
                _ => {
                    call_with!(function, (token: &mut Token, payload: usize, len: usize), arguments)
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn mismatch(&self, incoming: &Incoming, kind: Flags) -> Error {
        let describe = |flags| if flags & AM_SHORT != 0 { "no payload" } else { "a payload" };
        let name = self.name.get().unwrap_or(c"unnamed");
        Error::Invalid(format!(
            "rank {} sent {} arguments and {} to handler {} ({name:?}), which takes {} arguments and {}",
            incoming.source().rank,
            incoming.arguments().len(),
            describe(kind),
            self.index,
            self.count,
            describe(self.flags),
        ))
    }
}

/// Registers the entries with a fixed index, and then gives the others the highest free ones.
fn register(call: &str, endpoint: &Endpoint, table: &mut [Entry]) -> c_int {
    static REGISTERING: Mutex<()> = Mutex::new(());
    let _registering = lock(&REGISTERING);
    let endpoint = job(call).endpoint(endpoint.index).or_fail(call);
    let mut free: Vec<u8> =
        (FIRST_INDEX..=u8::MAX).filter(|&index| !endpoint.has_handler(index.into())).collect();
    for &Entry { index, function, count, .. } in table.iter() {
        if function.is_none() || (count > 16 && count != ANY_COUNT) {
            let cause = format_args!("handler {index} is null, or has over 16 arguments");
            return refuse(BAD_ARG, call, cause);
        }
        if index != 0 {
            let Ok(position) = free.binary_search(&index) else {
                let cause = format_args!("handler index {index} is taken, or below {FIRST_INDEX}");
                return refuse(BAD_ARG, call, cause);
            };
            free.remove(position);
        }
    }
    if table.iter().filter(|entry| entry.index == 0).count() > free.len() {
        return refuse(RESOURCE, call, "an endpoint has room for 128 handlers");
    }
    for entry in table {
        if entry.index == 0 {
            entry.index = free.pop().expect("counted above");
        }
        let (entry, function) = (*entry, entry.function.expect("checked above"));
        endpoint
            .register(entry.index.into(), move |incoming| entry.run(function, incoming))
            .or_fail(call);
    }
    OK
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_EP_RegisterHandlers(
    endpoint: Option<&Endpoint>,
    table: *mut Entry,
    count: usize,
) -> c_int {
    const CALL: &str = "gex_EP_RegisterHandlers";
    // SAFETY: `table` has `count` entries, which nothing else uses during this call.
    register(CALL, valid(CALL, endpoint), unsafe { items_mut(table, count) })
}

/// `gasnet_handlerentry_t`.
#[repr(C)]
struct LegacyEntry {
    index: u8,
    function: Option<unsafe extern "C" fn()>,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnet_attach(
    table: *mut LegacyEntry,
    count: c_int,
    len: usize,
    _heap_offset: usize,
) -> c_int {
    const CALL: &str = "gasnet_attach";
    let world = &client(CALL).world;
    // SAFETY: `table` has `count` entries, which nothing else uses during this call.
    let table = unsafe { items_mut(table, count.try_into().unwrap_or(0)) };
    let flags = AM_SHORT | AM_MEDIUM | AM_LONG | AM_REQUEST | AM_REPLY;
    let any = Entry { flags, count: ANY_COUNT, ..Entry::default() };
    let upgrade = |&LegacyEntry { index, function }: &_| Entry { index, function, ..any };
    let mut entries: Vec<_> = table.iter().map(upgrade).collect();
    let registered = register(CALL, world.endpoint, &mut entries);
    for (legacy, entry) in table.iter_mut().zip(entries).filter(|(legacy, _)| legacy.index == 0) {
        legacy.index = entry.index;
    }
    let attached = measured!(CALL, segment::attach(CALL, world, (len > 0).then_some(len)));
    if registered != OK { registered } else { attached.err().unwrap_or(OK) }
}

/// `gex_Token_Info_t`.
#[repr(C)]
struct TokenInfo {
    source: u32,
    endpoint: Option<&'static Endpoint>,
    entry: *const Entry,
    is_request: c_int,
    is_long: c_int,
}

#[unsafe(no_mangle)]
extern "C" fn gex_Token_Info(
    token: Option<&Token>,
    info: &mut MaybeUninit<TokenInfo>,
    _wanted: u32,
) -> u32 {
    let Token { incoming, entry } = valid("gex_Token_Info", token);
    info.write(TokenInfo {
        source: incoming.source().rank.0,
        endpoint: Endpoint::get(incoming.endpoint()),
        entry: *entry,
        // The notice of a shaped put travels as a request, and its handler is one for replies.
        is_request: (incoming.is_request() && entry.flags & AM_REQUEST != 0).into(),
        is_long: matches!(incoming.payload(), Payload::Long { .. }).into(),
    });
    ALL_INFO
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_AMPoll() -> c_int {
    measured!("gasnet_AMPoll", {
        job("gasnet_AMPoll").relax().or_fail("gasnet_AMPoll");
        OK
    })
}

#[unsafe(no_mangle)]
extern "C" fn weft_gex_pause(wait_is_new: c_int) {
    const CALL: &str = "GASNET_BLOCKUNTIL";
    measured!(CALL, {
        thread_local! {
            static WAITER: RefCell<Option<Waiter>> = const { RefCell::new(None) };
        }
        let job = job(CALL);
        WAITER.with(|waiter| {
            let Ok(mut waiter) = waiter.try_borrow_mut() else {
                fail(CALL, "a handler must not wait")
            };
            if wait_is_new != 0 {
                *waiter = None;
            }
            job.pause(waiter.get_or_insert_with(|| job.waiter())).or_fail(CALL);
        });
    })
}
