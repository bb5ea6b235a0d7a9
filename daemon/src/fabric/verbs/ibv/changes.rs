//! Sleeping until an RDMA device or one of its ports changes.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc::{self, IN_ATTRIB, IN_CLOEXEC, IN_CREATE, IN_DELETE};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{Context, device_names};

/// A subscription to the next change.
pub struct PortChanges {
    /// Each hears of its ports' states, GIDs, LIDs and partition keys.
    devices: Vec<Context>,
    /// Hears of devices that come or go, and of udev giving access to them.
    device_files: nix::Result<OwnedFd>,
}

impl PortChanges {
    /// Begins to listen.
    pub fn subscribe() -> Self {
        let device_files = watch_device_files();
        if let Err(error) = &device_files {
            log::warn!("cannot watch /dev, so a new RDMA device needs a restart: {error}");
        }
        let devices = device_names().iter().flat_map(|name| Context::open(name)).collect();
        Self { devices, device_files }
    }

    /// Returns once something may have changed. It closes the devices, since some drivers cannot
    /// remove a device that is open.
    pub fn wait(self) {
        let files = self.device_files.iter().map(AsFd::as_fd);
        let sources = self.devices.iter().map(Context::events).chain(files);
        let mut sources: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        // An interruption only makes the caller look once more.
        let _ = poll(&mut sources, PollTimeout::NONE);
    }
}

/// An inotify descriptor.
fn watch_device_files() -> nix::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    let files = unsafe { OwnedFd::from_raw_fd(Errno::result(libc::inotify_init1(IN_CLOEXEC))?) };
    let watch = |folder: &CStr, events| {
        // SAFETY: the call only reads the string.
        Errno::result(unsafe {
            libc::inotify_add_watch(files.as_raw_fd(), folder.as_ptr(), events)
        })
    };
    let watch_devices = || watch(c"/dev/infiniband", IN_CREATE | IN_DELETE | IN_ATTRIB);
    if watch_devices().is_err() {
        // The folder comes with the first device, which may be just now.
        watch(c"/dev", IN_CREATE)?;
        let _ = watch_devices();
    }
    Ok(files)
}
