//! Sleeping until an RDMA device or one of its ports changes.

use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::{Context, device_names};

/// A subscription to the next change.
pub struct PortChanges {
    /// Each hears of its ports' states, GIDs, LIDs and partition keys.
    devices: Vec<Context>,
    /// Hears of devices that come or go, and of udev giving access to them.
    device_files: nix::Result<Inotify>,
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

fn watch_device_files() -> nix::Result<Inotify> {
    let files = Inotify::init(InitFlags::IN_CLOEXEC)?;
    let changes = AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE | AddWatchFlags::IN_ATTRIB;
    let watch_devices = || files.add_watch("/dev/infiniband", changes);
    if watch_devices().is_err() {
        // The folder comes with the first device, which may be just now.
        files.add_watch("/dev", AddWatchFlags::IN_CREATE)?;
        let _ = watch_devices();
    }
    Ok(files)
}
