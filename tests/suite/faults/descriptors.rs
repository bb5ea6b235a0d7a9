//! Clients that pass wrong descriptors.

use std::fs::File;
use std::io::{IoSlice, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, RawFd};

use nix::libc::linger;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg, setsockopt, sockopt};
use weft_tests::{Daemon, Result, Signal};

use super::rogue::Rogue;
use crate::control::raw::{Raw, add_segment};

pub fn pass_wrong_ones(daemons: &[Daemon]) -> Result<()> {
    let unsealed = memfd_create(c"unsealed", MFdFlags::MFD_CLOEXEC)?;
    for wrong in [unsealed.as_fd(), File::open("/dev/null")?.as_fd()] {
        let rogue = Rogue::new(daemons)?;
        rogue.ranks[0].send(add_segment(1, 8), &[wrong])?;
        rogue.await_end(daemons, "rank 0 offered a bad segment: the descriptor is not a memfd")?;
    }
    let (garbage, empty): (&[u8], &[u8]) = (&[0xff; 16], &[]);
    [&[garbage][..], &[empty], &[empty, empty, garbage]]
        .into_iter()
        .try_for_each(|packets| pass_one_that_is_slow_to_close(&daemons[0], packets))
}

/// The last of the bad `packets` carries a socket with unsent data, whose last close waits for that.
fn pass_one_that_is_slow_to_close(daemon: &Daemon, packets: &[&[u8]]) -> Result<()> {
    let deaf = TcpListener::bind("127.0.0.1:0")?;
    let mut slow = TcpStream::connect(deaf.local_addr()?)?;
    setsockopt(&slow, sockopt::SndBuf, &4096)?;
    setsockopt(&slow, sockopt::Linger, &linger { l_onoff: 1, l_linger: 600 })?;
    slow.set_nonblocking(true)?;
    while slow.write(&[0; 64 << 10]).is_ok() {}

    // The daemon's copy must be the last.
    daemon.process.signal(Signal::SIGSTOP)?;
    nix::sys::wait::waitpid(daemon.process.pid(), Some(nix::sys::wait::WaitPidFlag::WUNTRACED))?;
    let client = Raw::connect(&daemon.socket)?;
    for (index, packet) in packets.iter().enumerate() {
        let passed: &[RawFd] = if index + 1 == packets.len() { &[slow.as_raw_fd()] } else { &[] };
        let (data, rights) = ([IoSlice::new(packet)], [ControlMessage::ScmRights(passed)]);
        sendmsg::<()>(client.socket.as_raw_fd(), &data, &rights, MsgFlags::empty(), None)?;
    }
    drop(slow);
    daemon.process.signal(Signal::SIGCONT)?;
    client.refusal("the client")?;
    Raw::launcher(daemon).map(drop)
}
