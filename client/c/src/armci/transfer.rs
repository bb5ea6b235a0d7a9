//! What all puts, gets and accumulates share, and their contiguous forms.

use std::ffi::c_int;

use weft::{Completion, Complex32, Complex64, Place, Rank, Scale, Shape};

use super::completion::{Handle, Mode};
use super::{Armci, amount, armci};
use crate::arguments::non_null;
use crate::runtime::{OrFail, fail};

#[derive(Clone, Copy)]
pub enum Action {
    Put,
    Get,
    Accumulate(Scale),
}

impl Action {
    /// # Safety
    /// `scale` is null or points to a number of that type.
    #[inline]
    pub unsafe fn accumulate(call: &str, datatype: c_int, scale: *mut u8) -> Self {
        let scale = non_null(call, "the scale", scale);
        // SAFETY: `scale` is not null, so it points to a number of `datatype`.
        Self::Accumulate(unsafe {
            match datatype {
                0 => scale.cast::<i32>().read_unaligned().into(),
                1 => scale.cast::<i64>().read_unaligned().into(),
                2 => scale.cast::<f32>().read_unaligned().into(),
                3 => scale.cast::<f64>().read_unaligned().into(),
                4 => scale.cast::<Complex32>().read_unaligned().into(),
                5 => scale.cast::<Complex64>().read_unaligned().into(),
                _ => fail(call, format_args!("{datatype} is no ARMCI_ACC_ type")),
            }
        })
    }

    /// What belongs to the source and to the destination, as the local and the remote side.
    #[inline]
    pub fn local_and_remote<T>(self, source: T, destination: T) -> (T, T) {
        if let Self::Get = self { (destination, source) } else { (source, destination) }
    }
}

/// One call that moves data.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub call: &'static str,
    pub action: Action,
    proc: c_int,
    mode: Mode,
}

impl Transfer {
    #[inline]
    pub fn blocking(call: &'static str, action: Action, proc: c_int) -> Self {
        Self { call, action, proc, mode: Mode::Blocking }
    }

    #[inline]
    pub fn started(call: &'static str, action: Action, proc: c_int, handle: *mut Handle) -> Self {
        Self { call, action, proc, mode: Mode::Started(handle) }
    }

    /// Has `start` begin the call's operations, and completes them as the call promises.
    ///
    /// # Safety
    /// The call's handle is null or valid.
    #[inline]
    pub unsafe fn run(self, start: impl FnOnce(&Armci, Rank, Completion)) -> c_int {
        let armci = armci(self.call);
        let rank = armci.rank(self.call, self.proc);
        let start = |completion: Completion| start(armci, rank, completion);
        // The source of an accumulate is free on return, as is everything on this node.
        if armci.is_on_node(rank) || matches!(self.action, Action::Accumulate(_)) {
            start(Completion::Now);
        } else {
            // SAFETY: the call's handle is null or points to an `armci_hdl_t`.
            unsafe { armci.completing(self.call, self.mode, start) };
        }
        0
    }

    /// # Safety
    /// The local shape must be valid until `completion`.
    #[inline(always)]
    pub unsafe fn shaped(
        self,
        Armci { context, .. }: &Armci,
        (local, local_shape): (*mut u8, Shape),
        (remote, remote_shape): (Place, Shape),
        completion: Completion,
    ) {
        let local = non_null(self.call, "the local buffer", local).as_ptr();
        // SAFETY: the bytes of the local shape stay valid until `completion`.
        let started = unsafe {
            match self.action {
                Action::Put => {
                    context.put_shaped_raw(remote, remote_shape, local, local_shape, completion)
                }
                Action::Get => {
                    context.get_shaped_raw(remote, remote_shape, local, local_shape, completion)
                }
                Action::Accumulate(scale) => {
                    context.accumulate_raw(remote, remote_shape, scale, local, local_shape)
                }
            }
        };
        started.or_fail(self.call)
    }

    /// # Safety
    /// The local side has that many bytes until the call is complete, and its handle is valid.
    #[inline]
    pub unsafe fn contiguous(self, source: *mut u8, destination: *mut u8, bytes: c_int) -> c_int {
        let (call, (local, remote)) =
            (self.call, self.action.local_and_remote(source, destination));
        let len = amount(call, "the size", bytes);
        // SAFETY: the local side has `len` bytes until completion, and the handle is null or valid.
        unsafe {
            self.run(|armci, rank, completion| {
                if len == 0 {
                    return;
                }
                let remote = armci.place(call, rank, remote);
                let local = non_null(call, "the local buffer", local).as_ptr();
                let whole = Shape::contiguous(len);
                match self.action {
                    Action::Put => {
                        armci.context.put_raw(remote, local, len, completion).or_fail(call)
                    }
                    Action::Get => {
                        armci.context.get_raw(remote, local, len, completion).or_fail(call)
                    }
                    _ => self.shaped(armci, (local, whole), (remote, whole), completion),
                }
            })
        }
    }
}

/// Exports the six transfers of one form: the method `$form`, which takes the `$argument`s.
macro_rules! transfers {
    ($form:ident($($argument:ident: $type:ty),*):
     $put:ident $get:ident $accumulate:ident $nb_put:ident $nb_get:ident $nb_accumulate:ident) => {
        profiled! { "P";
            fn $put($($argument: $type,)* proc: c_int) -> c_int {
                Transfer::blocking(CALL, Action::Put, proc).$form($($argument),*)
            }
            fn $get($($argument: $type,)* proc: c_int) -> c_int {
                Transfer::blocking(CALL, Action::Get, proc).$form($($argument),*)
            }
            fn $accumulate(datatype: c_int, scale: *mut u8, $($argument: $type,)* proc: c_int) -> c_int {
                let action = Action::accumulate(CALL, datatype, scale);
                Transfer::blocking(CALL, action, proc).$form($($argument),*)
            }
            fn $nb_put($($argument: $type,)* proc: c_int, handle: *mut Handle) -> c_int {
                Transfer::started(CALL, Action::Put, proc, handle).$form($($argument),*)
            }
            fn $nb_get($($argument: $type,)* proc: c_int, handle: *mut Handle) -> c_int {
                Transfer::started(CALL, Action::Get, proc, handle).$form($($argument),*)
            }
            fn $nb_accumulate(
                datatype: c_int, scale: *mut u8, $($argument: $type,)* proc: c_int, handle: *mut Handle
            ) -> c_int {
                let action = Action::accumulate(CALL, datatype, scale);
                Transfer::started(CALL, action, proc, handle).$form($($argument),*)
            }
        }
    };
}
pub(super) use transfers;

transfers! {
    contiguous(source: *mut u8, destination: *mut u8, bytes: c_int):
    ARMCI_Put ARMCI_Get ARMCI_Acc ARMCI_NbPut ARMCI_NbGet ARMCI_NbAcc
}
