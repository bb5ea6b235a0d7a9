//! Lets MPI start after Weft under `srun --mpi=pmi2`.
//!
//! Slurm answers one `init` of a task, and leaves a second without an answer. So `PMI_FD` is made to
//! lead to a thread, which answers MPI's `init` itself and passes everything else on.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use weft_proto::signals::uninterrupted;

use super::wire::{Inherited, Wire, field, read_line};

pub fn start(inherited: &Inherited, slurm: Wire) -> io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    inherited.replace(&theirs)?;
    // The copy never takes the number of a closed standard stream.
    let mpi = ours.try_clone()?;
    // A failure closes both sockets, and MPI reports that.
    crate::threads::spawn("weft-pmi", move || drop(serve(&mpi, &slurm.socket))).map(drop)
}

fn serve(mut mpi: &UnixStream, slurm: &UnixStream) -> io::Result<()> {
    // A step has one version of PMI, so a library that speaks only PMI-2 has to be refused.
    let status = if field(&read_line(mpi)?, "pmi_version") == Some("1") { 0 } else { -1 };
    let answer = format!("cmd=response_to_init rc={status} pmi_version=1 pmi_subversion=1\n");
    mpi.write_all(answer.as_bytes())?;
    // Slurm takes each read for one request, so the buffer holds any request whole.
    let mut buffer = vec![0; 64 << 10];
    loop {
        let mut ends = [mpi, slurm].map(|end| PollFd::new(end.as_fd(), PollFlags::POLLIN));
        uninterrupted(|| poll(&mut ends, PollTimeout::NONE))?;
        let (mut from, mut to) =
            if ends[0].any() == Some(false) { (slurm, mpi) } else { (mpi, slurm) };
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            len => to.write_all(&buffer[..len])?,
        }
    }
}
